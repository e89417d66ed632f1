"""Selection among candidate partitions: of the number of clusters, and then of one partition."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np
from scipy.special import logsumexp

from itlearn._cluster.gaussian_candidates import GaussianModel
from itlearn._cluster.partition import Partition, PartitionScorer
from itlearn._cluster.separation import (
    GAUSSIAN_COEFFICIENTS,
    Statistics,
    compute_log_odds,
    compute_score,
)
from itlearn._stats.discrete import encode_by_appearance
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.threads import map_in_threads
from itlearn.criteria._formulas import ContingencyTable

# In more dimensions, neighbour distances hardly show a density dip or a departure from a Gaussian.
MAX_LOW_DIMENSION = 3
_MIN_EIGENVALUE = 1e-5  # of the Laplacian; smaller ones are equivalent to 0
# The ranges beyond which a statistic carries no further information.
_DIP_Z_SCORE_RANGE, _LOG_KURTOSIS_RANGE, _MISFIT_RANGE = (0, 5), (-0.5, 0), (0, 0.5)
# Relative to the log-odds of the weakest boundary, among partitions with equal counts.
_GAUSSIANITY_WEIGHT, _CONSENSUS_WEIGHT = 15.0, 5.0
_POOR_FIT_DIVERGENCE = 0.35  # about that of a uniform square from a Gaussian
_MAX_GAUSSIANITY = 0.6  # more means components that collapsed onto discrete values


class CandidatePool:
    """The distinct partitions that have been proposed, and how often each was."""

    def __init__(
        self, scorer: PartitionScorer, gaussian_model: GaussianModel | None, n_dims: int
    ) -> None:
        self.scorer, self.gaussian_model, self.n_dims = scorer, gaussian_model, n_dims
        self.eigenvalues: Floats = np.zeros(1)  # of a graph Laplacian, in increasing order
        self.by_count: dict[int, Counter[Partition]] = defaultdict(Counter)
        self._by_labels: dict[bytes, Partition] = {}
        self._description_lengths: dict[Partition, float] = {}
        self._gaussian_statistics: dict[Partition, Statistics] = {}

    def add_labels(self, labelings: Iterable[Integers]) -> None:
        """Add the partition of each of `labelings`, which number their clusters from 0."""
        keyed = [(_make_key(labels), labels) for labels in labelings]
        new = {key: labels for key, labels in keyed if key not in self._by_labels}
        partitions = map_in_threads(self.scorer.evaluate_labels, new.values())
        self._by_labels.update(zip(new, partitions, strict=True))
        self.add_partitions([self._by_labels[key] for key, _ in keyed])

    def add_partitions(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            distinct = self._by_labels.setdefault(_make_key(partition.labels), partition)
            self.by_count[distinct.n_clusters][distinct] += 1

    def compute_scores(self, max_count: int, margin: float = 0.0) -> Floats:
        """Return the best score for 1 to `max_count` clusters, with `margin` added to log-odds."""
        score = partial(self._score_partition, self.find_gaussian_partitions(max_count), margin)
        counts = range(1, max_count + 1)
        return np.array([max(map(score, self.by_count[count])) for count in counts])

    def select_scored_partition(self, n_clusters: int) -> Partition:
        """Return the partition for a count that was selected by its score.

        In many dimensions the candidates differ widely, so the score supports only its own.
        """
        if self.n_dims <= MAX_LOW_DIMENSION:
            return self.select_partition(n_clusters)
        score = partial(self._score_partition, self.find_gaussian_partitions(n_clusters), 0.0)
        return max(self.by_count[n_clusters], key=score)

    def _score_partition(
        self, gaussian_partitions: list[Partition], margin: float, partition: Partition
    ) -> float:
        log_odds = partition.log_odds
        if partition in gaussian_partitions:
            statistics = self.get_gaussian_statistics(partition)
            log_odds = np.maximum(log_odds, compute_log_odds(GAUSSIAN_COEFFICIENTS, statistics))
        return compute_score(partition.n_clusters, log_odds + margin)

    def find_gaussian_partitions(self, max_count: int) -> list[Partition]:
        """Return those with a shorter description than any other with no more clusters."""
        if self.gaussian_model is None:
            return []
        get_length = self._get_description_length
        shortest = list(self.by_count[1])
        for count in range(2, max_count + 1):
            best = min(self.by_count[count], key=get_length)
            if get_length(best) < get_length(shortest[-1]):
                shortest.append(best)
        return shortest[1:]

    def get_gaussian_statistics(self, partition: Partition) -> Statistics:
        """Return the statistics of the boundaries of `partition` for the Gaussian model."""
        assert self.gaussian_model is not None
        if partition not in self._gaussian_statistics:
            fit = self.gaussian_model.measure_fit(partition.labels)
            # The entropy estimate loses its accuracy quickly with the dimension.
            misfit = fit.kl_divergence * min(MAX_LOW_DIMENSION / self.gaussian_model.n_dims, 1) ** 6
            self._gaussian_statistics[partition] = {
                **partition.statistics,
                "dip_z_score": np.clip(partition.compute_dip_z_scores(), *_DIP_Z_SCORE_RANGE),
                "log_kurtosis_ratio": np.clip(fit.log_kurtosis_ratio, *_LOG_KURTOSIS_RANGE),
                "gaussian_misfit": np.sqrt(np.clip(misfit, *_MISFIT_RANGE)),
            }
        pair = self.eigenvalues[partition.n_clusters - 1 : partition.n_clusters + 1]
        eigengap = np.ptp(np.log(np.maximum(pair, _MIN_EIGENVALUE))) if len(pair) else 0.0
        return {**self._gaussian_statistics[partition], "log_eigengap": np.log1p(eigengap)}

    def select_partition(self, n_clusters: int) -> Partition:
        """Select by the weakest boundary, consensus with the other candidates, and Gaussianity."""
        candidates, model = self.by_count[n_clusters], self.gaussian_model
        if len(candidates) == 1:
            return next(iter(candidates))

        def score_candidate(partition: Partition) -> float:
            consensus = np.average(
                [compute_normalized_mi(partition.labels, other.labels) for other in candidates],
                weights=list(candidates.values()),
            )
            score = _CONSENSUS_WEIGHT * consensus - logsumexp(-partition.log_odds / 2)
            if model is not None:
                divergence = model.measure_fit(partition.labels).kl_divergence
                gaussianity = np.clip(_POOR_FIT_DIVERGENCE - divergence, 0, _MAX_GAUSSIANITY)
                score += _GAUSSIANITY_WEIGHT * gaussianity
            return float(score)

        if model is not None and self.n_dims > MAX_LOW_DIMENSION:
            # The Gaussians see only the leading axes, so boundaries with a clear dip come first.
            separated = max(candidates, key=lambda p: compute_score(n_clusters, p.log_odds))
            likeliest = min(
                candidates,
                key=lambda p: (p.has_undersized_cluster, model.measure_fit(p.labels).kl_divergence),
            )
            scores = [compute_score(n_clusters, p.log_odds) for p in (separated, likeliest)]
            return separated if scores[0] > 0 > scores[1] else likeliest
        return max(candidates, key=score_candidate)

    def _get_description_length(self, partition: Partition) -> float:
        assert self.gaussian_model is not None
        if partition.has_undersized_cluster:
            return np.inf
        if partition not in self._description_lengths:
            length = self.gaussian_model.compute_description_length(partition.labels)
            self._description_lengths[partition] = length
        return self._description_lengths[partition]


def _make_key(labels: Integers) -> bytes:
    """Return bytes that are equal for labels that differ only in their numbering."""
    return encode_by_appearance(labels).astype(np.int16).tobytes()


def compute_normalized_mi(first: Integers, second: Integers) -> float:
    """Return the mutual information of two labellings divided by their mean entropy."""
    # scikit-learn's normalized_mutual_info_score takes about 60 times as long on 1,000 rows.
    shape = first.max() + 1, second.max() + 1
    counts = np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)
    *marginal_entropies, joint_entropy = ContingencyTable.from_counts(counts).compute_entropies()
    return float(2 - 2 * joint_entropy / sum(marginal_entropies))
