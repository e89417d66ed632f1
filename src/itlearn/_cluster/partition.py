"""A partition of the rows, and the statistics of the boundaries between its clusters."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from itlearn._cluster.density_dip import compute_dip_statistic, compute_dip_z_score
from itlearn._cluster.labels import build_indicator_matrix
from itlearn._cluster.separation import DENSITY_COEFFICIENTS, Statistics, compute_log_odds
from itlearn._utils.arrays import Floats, Integers
from itlearn.criteria._formulas import compute_cauchy_schwarz_divergence

PairwiseDivergence = Callable[[Floats], Floats]
"""Maps the affinity sums between each two clusters to the divergences between them."""

_MIN_CLUSTER_SIZE = 3  # an outlier is better separated from the rest than any true cluster is
_UNDERSIZE_PENALTY = 40  # merges smaller clusters into their neighbours before any others
_MAX_DIVERGENCE = 9.2  # nats; an overlap below 1e-4 is equivalent to none
_ISOLATION_ONSET, _ISOLATION_RANGE = 5, 4  # divergences over which size ceases to matter


def compute_pairwise_cauchy_schwarz(affinity_sums: Floats) -> Floats:
    """Return minus the log cosine between each two clusters in the kernel's feature space."""
    log_self = np.log(np.maximum(np.diag(affinity_sums), 1e-12))
    log_cross = np.log(np.maximum(affinity_sums, 1e-300))
    divergences = compute_cauchy_schwarz_divergence(log_self[:, None], log_cross, log_self)
    return np.asarray(np.maximum(divergences, 0))


def compute_pairwise_symmetric_kl(affinity_sums: Floats) -> Floats:
    """Return a lower bound on the mean of both Kullback-Leibler divergences of each two clusters.

    A row drawn from one cluster's kernel density estimate falls in that cluster or in the other.
    The divergence between these Bernoulli variables is a lower bound, by the data processing
    inequality, and needs only a sparse affinity matrix.
    """
    totals = np.maximum(affinity_sums + np.diag(affinity_sums)[:, None], 1e-300)
    crossover = np.clip(affinity_sums / totals, 1e-300, 1 - 1e-12)
    log_odds = np.log((1 - crossover) / crossover)
    return np.asarray((1 - crossover - crossover.T) * (log_odds + log_odds.T) / 2)


DIVERGENCES = {
    "cauchy_schwarz": compute_pairwise_cauchy_schwarz,
    "symmetric_kl": compute_pairwise_symmetric_kl,
}


@dataclass(frozen=True)
class PartitionScorer:
    """The graph and affinities that evaluate every candidate, whichever model proposed it."""

    graph: csr_array
    affinities: tuple[csr_array, ...]  # with a global, a wide local and a narrow local bandwidth
    compute_divergences: PairwiseDivergence
    sample_statistics: Statistics = field(default_factory=dict)  # equal for every boundary
    grid_spacing: float = 0.0  # approximate, for rows on a regular grid

    def evaluate_labels(self, labels: Integers) -> "Partition":
        """Compute the statistics between each two clusters of `labels`."""
        indicators = build_indicator_matrix(labels).tocsr()
        sums = np.array(
            [(indicators @ affinity @ indicators.T).toarray() for affinity in self.affinities]
        )
        dip_statistics = np.full(sums.shape[1:], np.inf)
        self.update_dip_statistics(labels, np.argwhere(np.triu(sums[0], 1)), dip_statistics)
        return Partition(self, labels, sums, dip_statistics)

    def update_dip_statistics(self, labels: Integers, pairs: Iterable[Any], out: Floats) -> None:
        """Write the dip statistic of each of the cluster `pairs` to the symmetric matrix `out`."""
        for first, second in pairs:
            out[first, second] = out[second, first] = compute_dip_statistic(
                self.graph, labels, first, second, self.grid_spacing
            )


@dataclass(frozen=True, eq=False)
class Partition:
    """Cluster labels, with the statistics between each two clusters."""

    scorer: PartitionScorer
    labels: Integers
    affinity_sums: Floats  # (n_affinities, n_clusters, n_clusters)
    dip_statistics: Floats  # (n_clusters, n_clusters); infinite for clusters that are not adjacent

    @property
    def n_clusters(self) -> int:
        return len(self.dip_statistics)

    @cached_property
    def boundaries(self) -> tuple[Integers, Integers]:
        """The lower and the higher label of each two adjacent clusters."""
        first, second = np.nonzero(np.triu(self.affinity_sums[0], 1))
        return first, second

    @cached_property
    def min_sizes(self) -> Integers:
        """The number of rows in the smaller cluster at each boundary."""
        return np.asarray(np.bincount(self.labels)[np.array(self.boundaries)].min(axis=0))

    @property
    def has_undersized_cluster(self) -> bool:
        return bool((self.min_sizes < _MIN_CLUSTER_SIZE).any())

    @cached_property
    def statistics(self) -> Statistics:
        """The statistics of each boundary that assume no shape of the clusters.

        A large divergence alone may be a cut across a thin curve, and a dip alone may be random.
        """
        global_divergence, wide_divergence, narrow_divergence = (
            np.minimum(self.scorer.compute_divergences(sums)[self.boundaries], _MAX_DIVERGENCE)
            for sums in self.affinity_sums
        )
        # Tails contain many small candidate clusters, so size matters unless they are isolated.
        local_divergence = np.maximum(wide_divergence, narrow_divergence)
        isolation = np.clip((local_divergence - _ISOLATION_ONSET) / _ISOLATION_RANGE, 0, 1)
        size_ratios = np.minimum(self.min_sizes * self.n_clusters / len(self.labels), 1)
        return {
            **self.scorer.sample_statistics,
            "log_dip_statistic": np.log1p(self.dip_statistics[self.boundaries]),
            "global_divergence": global_divergence,
            "wide_divergence": wide_divergence,
            "log_size_ratio": np.log(size_ratios) * (1 - isolation),
        }

    @cached_property
    def log_odds(self) -> Floats:
        """The log-odds of each boundary under the density model."""
        penalties = _UNDERSIZE_PENALTY * (self.min_sizes < _MIN_CLUSTER_SIZE)
        return np.asarray(compute_log_odds(DENSITY_COEFFICIENTS, self.statistics) - penalties)

    def compute_dip_z_scores(self) -> Floats:
        """Return the z-score of a wide dip in density at each boundary."""
        graph, grid_spacing = self.scorer.graph, self.scorer.grid_spacing
        return np.array(
            [
                compute_dip_z_score(graph, self.labels, first, second, grid_spacing)
                for first, second in zip(*self.boundaries, strict=True)
            ]
        )

    @property
    def divergence(self) -> float:
        """Minus the log of the mean overlap; for Cauchy-Schwarz, of the mean cosine."""
        divergences = self.scorer.compute_divergences(self.affinity_sums[0])
        pairs = divergences[np.triu_indices(self.n_clusters, 1)]
        return float(-np.log(np.exp(-pairs).mean())) if len(pairs) else 0.0

    def merge_closest_pair(self) -> "Partition":
        """Return the partition without the boundary that has the lowest log-odds."""
        kept, removed = (labels[self.log_odds.argmin()] for labels in self.boundaries)
        mapping = np.arange(self.n_clusters)
        mapping = np.where(mapping == removed, kept, mapping - (mapping > removed))
        indicators = np.eye(self.n_clusters - 1)[mapping]
        labels, sums = mapping[self.labels], indicators.T @ self.affinity_sums @ indicators
        dip_statistics = np.delete(np.delete(self.dip_statistics, removed, axis=0), removed, axis=1)
        pairs = [(kept, other) for other in np.flatnonzero(sums[0, kept]) if other != kept]
        self.scorer.update_dip_statistics(labels, pairs, dip_statistics)
        return Partition(self.scorer, labels, sums, dip_statistics)
