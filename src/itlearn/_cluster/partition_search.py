"""Search over candidate partitions from spectral embeddings and Gaussian mixtures."""

import numpy as np
from scipy.sparse import csr_array

from itlearn._cluster.embedding import (
    compute_spectral_embedding,
    normalize_affinity,
    refine_by_kmeans,
    run_spherical_kmeans,
)
from itlearn._cluster.gaussian_candidates import GaussianModel
from itlearn._cluster.neighbor_graph import NeighborTable, compute_affinities
from itlearn._cluster.partition import PairwiseDivergence, Partition, PartitionScorer
from itlearn._cluster.selection import MAX_LOW_DIMENSION, CandidatePool
from itlearn._utils.arrays import Floats
from itlearn._utils.progress import ProgressCallback
from itlearn._utils.threads import map_in_threads

# In one dimension, one random gap disconnects every path, so kernels need more neighbours.
_N_NEIGHBORS, _MAX_NEIGHBORS_1D, _SAMPLES_PER_NEIGHBOR_1D = 5, 20, 20
# The quantiles of neighbour distances that give the global and the narrow bandwidth.
_GLOBAL_QUANTILE, _NARROW_QUANTILE = 0.7, 0.8
_INITIAL_N_SEGMENTS, _MIN_SAMPLES_PER_SEGMENT = 12, 10
_MAX_SPLITTING_COMPONENTS = 6
_MIN_MIXTURE_SAMPLES = 20
_MIN_DIMENSION, _MAX_DIMENSION = 0.5, 20.0  # the range over which the coefficients were fitted
_SEARCH_MARGIN = 2.0  # log-odds that a better candidate may gain over those found so far
_COUNT_MARGIN = 2  # counts proposed above the best, since the next one alone may score poorly


def get_overclustering_size(n_clusters: int) -> int:
    """Return the number of segments that are merged to obtain `n_clusters` clusters."""
    return 2 * n_clusters + 3


class PartitionSearch:
    """Proposes partitions of at least two distinct rows, for a `CandidatePool` to select from."""

    def __init__(self, x: Floats, divergence: PairwiseDivergence, report: ProgressCallback) -> None:
        n_dims = int(np.linalg.matrix_rank(x - np.median(x, axis=0), rtol=1e-13))
        k = _N_NEIGHBORS
        if n_dims == 1:
            k = min(max(len(x) // _SAMPLES_PER_NEIGHBOR_1D, k), _MAX_NEIGHBORS_1D)
        neighbors = NeighborTable(x, 6 * k)
        sparse_graph, graph, dense_graph = (neighbors.build_graph(n) for n in (k, 2 * k, 6 * k))
        distances, short_distances, long_distances = (
            neighbors.get_kth_distances(n) for n in (k, 2 * k // 5, 4 * k)
        )

        def build_affinity(graph: csr_array, bandwidths: Floats | float) -> csr_array:
            return normalize_affinity(
                compute_affinities(graph, np.broadcast_to(bandwidths, len(x)))
            )

        self.bandwidth = float(np.quantile(distances, _GLOBAL_QUANTILE))
        self.affinities = [
            build_affinity(graph, self.bandwidth),
            build_affinity(graph, distances),  # for unequal densities
            build_affinity(sparse_graph, np.quantile(short_distances, _NARROW_QUANTILE)),
        ]
        scoring_affinities = (
            self.affinities[0],
            build_affinity(dense_graph, long_distances),
            build_affinity(graph, 3 * short_distances),
        )
        self.x, self.report = x, report
        regularity = neighbors.estimate_regularity(n_dims) if n_dims <= MAX_LOW_DIMENSION else 0.0
        dimension = np.clip(neighbors.estimate_dimension(2 * k), _MIN_DIMENSION, _MAX_DIMENSION)
        sample_statistics = {
            "log_n_samples": np.log(len(x)),  # more rows give more chances of a random gap
            "regularity": regularity,  # regularly spaced rows have no random gaps
            "log_dimension": np.log(dimension),  # in more dimensions, a dip is less visible
        }
        grid_spacing = 2 * regularity * float(np.median(neighbors.get_kth_distances(1)))
        self.scorer = PartitionScorer(
            graph, scoring_affinities, divergence, sample_statistics, grid_spacing
        )
        self.gaussian_model = GaussianModel(x) if len(x) >= _MIN_MIXTURE_SAMPLES else None
        self.pool = CandidatePool(self.scorer, self.gaussian_model, n_dims)
        self.embeddings = [np.empty((len(x), 0))]
        self.proposed_counts = {1}

    def find_partition(self, n_clusters: int) -> Partition:
        """Return the best partition into `n_clusters` clusters."""
        self._segment_and_merge(get_overclustering_size(n_clusters), n_clusters)
        if n_clusters <= _MAX_SPLITTING_COMPONENTS:
            self._propose_by_splitting(n_clusters)
        self._propose_directly(n_clusters)
        return self.pool.select_partition(n_clusters)

    def select_n_clusters(self, max_clusters: int) -> tuple[Partition, Floats]:
        """Return the best partition, and the scores from 1 cluster to well beyond the best."""
        max_segments = min(max_clusters, len(self.x) / _MIN_SAMPLES_PER_SEGMENT)
        n_segments = _INITIAL_N_SEGMENTS
        self._propose_by_splitting(_MAX_SPLITTING_COMPONENTS)
        while True:  # double the number of segments until the best partition merges most of them
            self._segment_and_merge(n_segments, 1)
            max_count = min(max_clusters, n_segments, len(self.x))
            is_last = n_segments > max_segments
            if is_last or self._has_spare_segments(max_count, n_segments):
                self._propose_near_best(max_count)
                if is_last or self._has_spare_segments(max_count, n_segments):
                    break
            n_segments *= 2
        scores = self.pool.compute_scores(max_count)
        return self.pool.select_scored_partition(int(scores.argmax()) + 1), scores

    def get_embedding(self, n_eigenvectors: int) -> Floats:
        """Return the spectral embedding of the affinity that measures the divergence."""
        return self.embeddings[0][:, :n_eigenvectors]

    def _estimate_upper_count(self, max_count: int) -> int:
        """Return the best number of clusters if every boundary gains `_SEARCH_MARGIN`."""
        return int(self.pool.compute_scores(max_count, _SEARCH_MARGIN).argmax()) + 1

    def _has_spare_segments(self, max_count: int, n_segments: int) -> bool:
        """Return whether more than `n_segments` segments are unlikely to give a better count."""
        best_count = int(self.pool.compute_scores(max_count).argmax()) + 1
        upper_count = self._estimate_upper_count(max_count)
        return 2 * best_count < n_segments and upper_count < n_segments - 1

    def _propose_near_best(self, max_count: int) -> None:
        """Propose each count that could have the best score, which is below the count itself."""
        for n_clusters in range(int(self.pool.compute_scores(max_count).max()) + 1, max_count + 1):
            self._propose_directly(n_clusters)
            upper_count = self._estimate_upper_count(max_count)
            # Several overlapping clusters may have no good partition into fewer.
            if n_clusters >= (
                upper_count + _COUNT_MARGIN if upper_count > 1 else _MAX_SPLITTING_COMPONENTS
            ):
                return

    def _propose_directly(self, n_clusters: int) -> None:
        """Cluster each embedding into `n_clusters`, and refine the results by k-means and EM."""
        if n_clusters in self.proposed_counts:
            return
        self.proposed_counts.add(n_clusters)
        self.report(f"partitioning into {n_clusters} clusters")
        spectral = [run_spherical_kmeans(vectors[:, :n_clusters]) for vectors in self.embeddings]
        refined = [refine_by_kmeans(self.x, spectral[1])]
        if self.gaussian_model is not None:
            refined += map_in_threads(self.gaussian_model.refine_labels, spectral[:2])
        self.pool.add_labels([*spectral, *refined])

    def _propose_by_splitting(self, max_components: int) -> None:
        """Propose mixtures without an embedding; only these find clusters that intersect."""
        if self.gaussian_model is not None:
            self.pool.add_labels(self.gaussian_model.propose_by_splitting(max_components))

    def _segment_and_merge(self, n_segments: int, min_clusters: int) -> None:
        """Cluster each embedding into `n_segments`, then agglomerate down to `min_clusters`."""
        self.report(f"partitioning into {n_segments} segments")

        def build_hierarchy(affinity: csr_array) -> tuple[Floats, list[Partition]]:
            embedding = compute_spectral_embedding(affinity, n_segments)
            hierarchy = [self.scorer.evaluate_labels(run_spherical_kmeans(embedding))]
            while hierarchy[-1].n_clusters > min_clusters:
                hierarchy.append(hierarchy[-1].merge_closest_pair())
            return embedding, hierarchy

        results = list(map_in_threads(build_hierarchy, self.affinities))
        self.embeddings = [embedding for embedding, _ in results]
        vectors = self.embeddings[1]
        self.pool.eigenvalues = 1 - np.einsum("ij,ij->j", vectors, self.affinities[1] @ vectors)
        for _, hierarchy in results:
            self.pool.add_partitions(hierarchy)
