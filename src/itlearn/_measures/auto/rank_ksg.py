"""The KSG estimator on the ranks of two columns."""

import math

import numpy as np

from itlearn._measures.estimate import Estimate, update_estimate
from itlearn._measures.ksg import KSG_NOISE_FACTOR
from itlearn._measures.selection import compute_weight
from itlearn._measures.spacings import tabulate_digamma
from itlearn._measures.ties import sort_rows_by_code
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.jit import jit_kernel
from itlearn._utils.threads import map_in_threads, split_range

_NEIGHBOR_COUNTS, _MEAN_WEIGHTS = np.array([2, 4, 8]), np.array([0.25, 0.5, 0.25])
_MAX_SAMPLES_AT_LARGEST_K = 50_000  # with more, the middle k replaces it at half the cost
_N_LOCAL_NEIGHBORS = 16  # a local value is not averaged over rows, so it needs a larger k
_MIN_SATURATED_SAMPLES, _SATURATION_DROP = 50, 0.5
_RANK_BIAS = 0.55  # of KSG on discrete ranks, which is negative, times sqrt(k n_samples)
# The smoothing bias grows as k for a smooth density, and as sqrt(k) at a discontinuity. These are
# the weights of the estimates in the intercept of a line in the power between those.
_INTERCEPT_WEIGHTS = np.polyfit(_NEIGHBOR_COUNTS**0.75, np.eye(3), 1, w=_NEIGHBOR_COUNTS**0.5)[1]
_INTERCEPT_NOISE_FACTOR, _GAIN_NOISE_FACTOR = 2.2, 0.75  # relative to the noise at the middle k
_CELL_SIZE_FACTOR = 0.9  # times the side of a square that holds k independent points
_ROWS_PER_TASK, _NS_PER_NEIGHBOR = 2**12, 30.0


def estimate_rank_ksg_information(x_order: Integers, y_ranks: Integers) -> Estimate:
    """Average the estimates at three k, and extrapolate to k = 0 as far as that gains.

    `y_ranks` are the ranks of y in the order `x_order` of x.
    """
    n_samples = len(y_ranks)
    ks = _NEIGHBOR_COUNTS if n_samples <= _MAX_SAMPLES_AT_LARGEST_K else _NEIGHBOR_COUNTS[:-1]
    (means, mean_squares), _ = _compute_terms(y_ranks, ks)
    k = _NEIGHBOR_COUNTS[1]
    variance = max(mean_squares[1] - means[1] ** 2 - 1 / k, 0)
    means = (means + _RANK_BIAS / np.sqrt(ks * n_samples))[[0, 1, -1]]
    noise = KSG_NOISE_FACTOR / math.sqrt(k * n_samples)
    mean = _MEAN_WEIGHTS @ means
    gain = _INTERCEPT_WEIGHTS @ means - mean
    weight = compute_weight(gain, _GAIN_NOISE_FACTOR * noise)
    noise *= 1 + weight * (_INTERCEPT_NOISE_FACTOR - 1)
    # For a noiseless relation, each doubling of k lowers the estimate by log 2.
    saturated = n_samples > _MIN_SATURATED_SAMPLES and means[0] - means[1] > _SATURATION_DROP
    value = means[0] if saturated else mean + weight * gain

    def compute_terms() -> Floats:
        terms, ks = np.empty(n_samples), np.array([min(_N_LOCAL_NEIGHBORS, n_samples // 2)])
        terms[x_order] = _compute_terms(y_ranks, ks, keep_terms=True)[1]
        return terms

    estimate = Estimate(value, "knn", math.sqrt(variance / n_samples + noise**2), saturated)
    return update_estimate(estimate, noise=noise, compute_terms=compute_terms)


def _compute_terms(
    y_ranks: Integers, ks: Integers, keep_terms: bool = False
) -> tuple[Floats, Floats]:
    """Return the mean and mean square of the KSG terms of the points (i, y_ranks[i]), for each k.

    With `keep_terms`, the second result has the terms of the last k. On ranks the marginal counts
    are known, and a grid finds neighbours in constant time.
    """
    n_samples, terms = len(y_ranks), np.empty(len(y_ranks) * keep_terms)
    cell_size = max(int(_CELL_SIZE_FACTOR * math.sqrt(n_samples * ks[-1])), 1)
    xs = sort_rows_by_code(y_ranks // cell_size, np.arange(n_samples))
    ys = y_ranks[xs]
    n_cells = n_samples // cell_size + 1
    starts = np.append(
        0, np.cumsum(np.bincount(ys // cell_size * n_cells + xs // cell_size, minlength=n_cells**2))
    )
    xs, ys, psi = xs.astype(np.int32), ys.astype(np.int32), tabulate_digamma(n_samples + 1)
    sums = map_in_threads(
        lambda rows: _sum_terms(xs, ys, starts, cell_size, ks, psi, rows.start, rows.stop, terms),
        split_range(n_samples, _ROWS_PER_TASK),
        _NS_PER_NEIGHBOR * n_samples * ks[-1],
    )
    return np.asarray(sum(sums) / n_samples), terms


@jit_kernel
def _sum_terms(
    xs: Integers,
    ys: Integers,
    starts: Integers,
    cell_size: int,
    ks: Integers,
    psi: Floats,
    first: int,
    stop: int,
    terms: Floats,
) -> Floats:
    """Sum the KSG terms of points `first` to `stop`, and their squares, for each k."""
    n_samples, n_cells, max_k = len(xs), len(xs) // cell_size + 1, ks[-1]
    sums, distances = np.zeros((2, len(ks))), np.empty(n_samples, dtype=np.int32)
    nearest, radius = np.empty(max_k + 1, dtype=np.int32), cell_size
    for i in range(first, stop):
        x, y = xs[i], ys[i]
        # Start from the previous point's radius, and widen the box until it holds enough points.
        half_width, n_inside = radius + radius // 4 + 1, 0
        while True:
            left = max(x - half_width, 0) // cell_size
            right = min(x + half_width, n_samples - 1) // cell_size
            n_inside = 0
            for strip in range(
                max(y - half_width, 0) // cell_size,
                min(y + half_width, n_samples - 1) // cell_size + 1,
            ):
                for j in range(starts[strip * n_cells + left], starts[strip * n_cells + right + 1]):
                    distances[n_inside] = distance = max(abs(xs[j] - x), abs(ys[j] - y))
                    n_inside += distance <= half_width
            if n_inside > max_k:
                break
            half_width += half_width // 2 + 1
        nearest[:] = half_width
        for j in range(n_inside):
            distance = distances[j]
            for rank in range(len(nearest)):  # an insertion with no branch to mispredict
                current = nearest[rank]
                nearest[rank], distance = min(current, distance), max(current, distance)
        radius = nearest[max_k]
        for index in range(len(ks)):
            half_width = nearest[ks[index]]
            # The ranks on the box's edge count half.
            x_count = min(x + half_width, n_samples) - max(x - half_width, -1)
            y_count = min(y + half_width, n_samples) - max(y - half_width, -1)
            term = psi[ks[index]] + psi[n_samples + 1] - psi[x_count] - psi[y_count]
            sums[0, index] += term
            sums[1, index] += term * term
            if len(terms):
                terms[x] = term
    return sums
