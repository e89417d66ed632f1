"""Statistics for a dip in the density between two clusters.

Each row gets a depth: its geodesic distance from the other cluster in the neighbour graph. This
maps two clusters of any shape and dimension to a line, with their boundary at 0. The scan statistic
is the Poisson log-likelihood ratio for an interval around 0 having a lower density than some
interval on each side of it. The z-score tests at one bandwidth, and has more power for a wide dip.
"""

import heapq
import math

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csr_array

from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.jit import jit_kernel

_NULL_DENSITY_RATIO = 0.8  # a shallower dip does not count, whatever the sample size
_MAX_LENGTH_RATIO = 50.0  # of a dip to a dense interval; limits the effect of nearly tied depths
_MIN_SAMPLES = 3  # on each side
_EXTENT_QUANTILE, _BANDWIDTH_PER_EXTENT = 0.8, 0.3  # of the depths of the narrower cluster
_BINS_PER_BANDWIDTH, _N_BINS_PER_SIDE = 4, 160


def compute_dip_statistic(
    graph: csr_array, labels: Integers, first: int, second: int, grid_spacing: float = 0.0
) -> float:
    """Return the log-likelihood ratio, in nats, for a dip between clusters `first` and `second`.

    `grid_spacing` is added to the length of each dense interval, so that one layer of a regular
    grid does not count as dense.
    """
    return _scan_dip_intervals(*_compute_both_depths(graph, labels, first, second), grid_spacing)


def compute_dip_z_score(
    graph: csr_array, labels: Integers, first: int, second: int, grid_spacing: float = 0.0
) -> float:
    """Return the lower peak of the kernel density estimate less its value at the boundary.

    The unit is the standard error of that difference.
    """
    left, right = _compute_both_depths(graph, labels, first, second)
    if min(len(left), len(right)) < _MIN_SAMPLES:
        return 0.0
    extent = min(side[int(_EXTENT_QUANTILE * len(side))] - side[0] for side in (left, right))
    extent += max(left[0] + right[0], 0.0) / 2
    bandwidth = max(_BANDWIDTH_PER_EXTENT * extent, grid_spacing / 2, 1e-100)
    positions = np.append(-left, right) * (_BINS_PER_BANDWIDTH / bandwidth)
    bins = positions[np.abs(positions) < _N_BINS_PER_SIDE].round().astype(np.intp)
    histogram = np.bincount(bins + _N_BINS_PER_SIDE, minlength=2 * _N_BINS_PER_SIDE + 1)
    # This factor makes the variance equal to the mean, as for a Poisson count.
    factor = 2 * math.sqrt(math.pi) * _BINS_PER_BANDWIDTH
    counts = gaussian_filter1d(factor * histogram, _BINS_PER_BANDWIDTH, mode="constant")
    start = _N_BINS_PER_SIDE - _BINS_PER_BANDWIDTH
    dip = start + counts[start : len(counts) - start].argmin()
    peak = min(counts[: dip + 1].max(), counts[dip:].max())
    # Anscombe's transform gives each count a variance of 1/4.
    return math.sqrt(2) * (math.sqrt(peak + 3 / 8) - math.sqrt(counts[dip] + 3 / 8))


def _compute_both_depths(
    graph: csr_array, labels: Integers, first: int, second: int
) -> tuple[Floats, Floats]:
    arrays = graph.indptr, graph.indices, graph.data, labels
    return _compute_depths(*arrays, first, second), _compute_depths(*arrays, second, first)


@jit_kernel
def _compute_depths(
    indptr: Integers, indices: Integers, lengths: Floats, labels: Integers, label: int, other: int
) -> Floats:
    """Return the sorted geodesic distances from cluster `other` of the rows of cluster `label`.

    Each row's distance to its nearest neighbour in its own cluster is subtracted, so that the
    boundary is at 0.
    """
    rows = np.flatnonzero(labels == label)
    distances, neighbor_distances = np.full(len(labels), np.inf), np.full(len(labels), np.inf)
    for row in rows:
        for edge in range(indptr[row], indptr[row + 1]):
            if labels[indices[edge]] == other:
                distances[row] = min(distances[row], lengths[edge])
            elif labels[indices[edge]] == label:
                neighbor_distances[row] = min(neighbor_distances[row], lengths[edge])
    _run_dijkstra(indptr, indices, lengths, labels == label, rows, distances)
    # If only an outlying fragment is on the boundary, allow paths through third clusters.
    if 2 * np.isfinite(distances[rows]).sum() < len(rows):
        _run_dijkstra(indptr, indices, lengths, labels != other, rows, distances)
    depths = distances[rows] - neighbor_distances[rows]
    return np.sort(depths[np.isfinite(depths)])


@jit_kernel
def _run_dijkstra(
    indptr: Integers,
    indices: Integers,
    lengths: Floats,
    is_allowed: Mask,
    sources: Integers,
    distances: Floats,
) -> None:
    """Update `distances` along paths through allowed rows, from the finite ones of `sources`.

    SciPy's `dijkstra` needs a subgraph for each pair of clusters, and takes about 6 times as long.
    """
    queue = [(distances[row], row) for row in sources if distances[row] < np.inf]
    heapq.heapify(queue)
    while queue:
        distance, row = heapq.heappop(queue)
        if distance == distances[row]:
            for edge in range(indptr[row], indptr[row + 1]):
                target = np.intp(indices[edge])
                if is_allowed[target] and distance + lengths[edge] < distances[target]:
                    distances[target] = distance + lengths[edge]
                    heapq.heappush(queue, (distances[target], target))


@jit_kernel
def _scan_dip_intervals(left: Floats, right: Floats, grid_spacing: float) -> float:
    """Maximise the statistic over the intervals from a depth in `left` to one in `right`."""
    if min(len(left), len(right)) < _MIN_SAMPLES:
        return 0.0
    # The depths of both sides include the whole of any empty gap, which must count once.
    gap_length = max(left[0] + right[0], 0.0) / 2
    best = 0.0
    for i in _make_geometric_grid(0, len(left) - 2):
        for j in _make_geometric_grid(0, len(right) - 2):
            dip_length = (left[i] + right[j] - gap_length) * _NULL_DENSITY_RATIO
            if dip_length > 0:
                dip_count = i + j + 1
                left_ratio = _scan_dense_intervals(left, i, dip_count, dip_length, grid_spacing)
                if left_ratio > best:
                    right_ratio = _scan_dense_intervals(
                        right, j, dip_count, dip_length, grid_spacing
                    )
                    best = max(best, min(left_ratio, right_ratio))
    return best


@jit_kernel
def _make_geometric_grid(start: int, stop: int) -> list[int]:
    """Return `start` and the indices below `stop` whose offsets from it grow by a factor of 1.5."""
    indices, offset = [start], 1
    while start + offset < stop:
        indices.append(start + offset)
        offset += max(offset // 2, 1)
    return indices


@jit_kernel
def _scan_dense_intervals(
    depths: Floats, start: int, dip_count: int, dip_length: float, grid_spacing: float
) -> float:
    """Maximise the log-likelihood ratio for an interval from `start` on being denser than a dip."""
    best = 0.0
    grid = _make_geometric_grid(start, len(depths) - 1)
    grid.append(len(depths) - 1)
    for high in range(1, len(grid)):
        for low in range(high):
            count, length = grid[high] - grid[low], depths[grid[high]] - depths[grid[low]]
            if 2 * count >= grid[high] - start and count >= 2:
                length = max(length + grid_spacing, dip_length / _MAX_LENGTH_RATIO)
                if count * dip_length > dip_count * length:
                    pooled_rate = (count + dip_count) / (length + dip_length)
                    dense_term = count * math.log(count / length / pooled_rate)
                    dip_term = dip_count * math.log(dip_count / dip_length / pooled_rate)
                    best = max(best, dense_term + dip_term)
    return best
