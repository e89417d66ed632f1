"""A connected k-nearest-neighbour graph, and sparse Gaussian affinities on it."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.threads import map_in_threads, split_range

# Smaller affinities would vanish in rounding, and no longer show which groups are nearest.
_MIN_AFFINITY = 1e-6
_MAX_KD_TREE_FEATURES = 8
_CANCELLATION_TOLERANCE = 1e-6  # a distance, relative to the norm of the query
# E[log(V_4 / V_1)] for a Poisson process of any intensity; V_k is the volume to the k-th neighbour.
_POISSON_LOG_VOLUME_RATIO = 11 / 6  # 1 + 1/2 + 1/3


def find_nearest_neighbors(
    points: Floats, queries: Floats, n_neighbors: int
) -> tuple[Floats, Integers]:
    """Return the distances and indices, (n_queries, n_neighbors), of the nearest `points`."""
    # scikit-learn's NearestNeighbors is faster by brute force, but wrong far from the origin.
    if points.shape[1] <= _MAX_KD_TREE_FEATURES:
        search = partial(KDTree(points).query, k=range(1, n_neighbors + 1))
    else:
        search = partial(_search_brute_force, points, n_neighbors)
    blocks = split_range(len(queries), 4096 if points.shape[1] <= 3 else 128)
    results = map_in_threads(lambda block: search(queries[block]), blocks)
    distances, indices = zip(*results, strict=True)
    return np.vstack(distances), np.vstack(indices)


def _search_brute_force(
    points: Floats, n_neighbors: int, queries: Floats
) -> tuple[Floats, Integers]:
    """Rank all points by one matrix product, then compute exact distances to the nearest."""
    keys = queries @ points.T
    np.subtract(np.einsum("ij,ij->i", points, points) / 2, keys, out=keys)
    if n_neighbors == 1:
        indices = keys.argmin(axis=1)[:, None]
    else:
        indices = keys.argpartition(n_neighbors - 1)[:, :n_neighbors]
    distances = np.linalg.norm(points[indices] - queries[:, None], axis=2)
    # Far from the origin, cancellation in the product hides which of some close points is nearest.
    resolution = _CANCELLATION_TOLERANCE * np.linalg.norm(queries, axis=1)
    for row in np.flatnonzero((distances[:, -1] > 0) & (distances[:, -1] < resolution)):
        exact_distances = np.linalg.norm(points - queries[row], axis=1)
        indices[row] = exact_distances.argsort()[:n_neighbors]
        distances[row] = exact_distances[indices[row]]
    order = distances.argsort(axis=1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)


class NeighborTable:
    """The distances and indices of the nearest neighbours of each of some distinct rows."""

    def __init__(self, x: Floats, max_neighbors: int) -> None:
        distances, indices = find_nearest_neighbors(x, x, min(max_neighbors + 1, len(x)))
        self.x = x
        self.distances, self.indices = np.maximum(distances[:, 1:], 1e-100), indices[:, 1:]

    def get_kth_distances(self, k: int) -> Floats:
        """Return each row's distance to its `k`-th neighbour, or to its last if it has fewer."""
        return self.distances[:, :k][:, -1]

    def estimate_dimension(self, k: int) -> float:
        """Return the maximum-likelihood intrinsic dimension from `k` neighbours of each row."""
        distances = self.distances[:, :k]
        log_ratios = np.log(distances[:, -1:] / distances[:, :-1])
        return float(log_ratios.size / max(log_ratios.sum(), 1e-100))

    def estimate_regularity(self, n_dims: int) -> float:
        """Return 0 for a random (Poisson) point pattern, and about 0.5 for a regular grid.

        A margin for sampling error is subtracted.
        """
        log_ratios = np.log(self.get_kth_distances(4) / self.get_kth_distances(1))
        dispersion = n_dims * log_ratios.mean() / _POISSON_LOG_VOLUME_RATIO
        return max(float(0.9 - len(self.x) ** -0.5 - dispersion), 0.0)

    def build_graph(self, n_neighbors: int) -> csr_array:
        """Return the symmetric distance graph, with the shortest edges that connect it added."""
        targets, n_samples = self.indices[:, :n_neighbors], len(self.x)
        sources = np.repeat(np.arange(n_samples), targets.shape[1])
        edges = np.array([self.distances[:, :n_neighbors].ravel(), sources, targets.ravel()])
        while True:
            graph = csr_array((edges[0], edges[1:].astype(np.int32)), shape=(n_samples, n_samples))
            n_components, labels = connected_components(graph, directed=False)
            if n_components == 1:
                return graph.maximum(graph.T)
            smaller = np.delete(np.arange(n_components), np.bincount(labels).argmax())
            new_edges = [self._find_shortest_outgoing_edge(labels == label) for label in smaller]
            edges = np.hstack([edges, np.transpose(new_edges)])

    def _find_shortest_outgoing_edge(self, is_inside: Mask) -> tuple[float, int, int]:
        inside, outside = np.flatnonzero(is_inside), np.flatnonzero(~is_inside)
        lengths, targets = find_nearest_neighbors(self.x[outside], self.x[inside], 1)
        shortest = lengths.argmin()
        return lengths[shortest, 0], inside[shortest], outside[targets[shortest, 0]]


def compute_affinities(graph: csr_array, bandwidths: Floats) -> csr_array:
    """Return exp(-distance^2 / (bandwidth_i bandwidth_j)) on each edge of `graph`."""
    products = np.repeat(bandwidths, np.diff(graph.indptr)) * bandwidths[graph.indices]
    values = np.maximum(np.exp(-np.square(graph.data) / products), _MIN_AFFINITY)
    return csr_array((values, graph.indices, graph.indptr), shape=graph.shape)
