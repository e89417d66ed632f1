"""Estimates from the spacings between sorted values."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import digamma, entr

from itlearn._measures.estimate import Estimate, select_by_lepski, update_estimate
from itlearn._measures.neighbors import estimate_entropy_from_volumes
from itlearn._measures.ties import dequantize_sorted, invert_permutation, sort_rows_by_code
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.jit import jit_kernel

_MAX_WINDOW_RATIO = 40  # of the widest window to the narrowest
_EDGE_DIVISOR = 4  # a half window is at most the distance in rank to the nearer end over this
_MIN_DENSITY_HALF_WINDOW = 4
_LOCAL_WINDOW_STEPS = 2  # a local value is not averaged over rows, so it needs a wider window
_SKEW_ERROR = 2.5  # times n_samples; in short samples the error has a long upper tail
_MIN_RELATIVE_LENGTH = 1e-16  # of a window, to the range
_TINY = np.finfo(float).tiny


@lru_cache(maxsize=2)
def tabulate_digamma(largest: int) -> Floats:
    """Return digamma at 0, 1, ..., `largest`, with 0 in place of the pole at 0."""
    return np.concatenate([[0.0], digamma(np.arange(1, largest + 1))])


def estimate_spacing_entropy(
    values: Floats, alpha: float = 1.0, window: int | None = None
) -> Estimate:
    """Estimate the entropy of one column from its m-spacings.

    The windows narrow at both ends, where the density changes fastest.
    """
    ordered, n_samples = dequantize_sorted(np.sort(values)), len(values)
    ordered.sort(kind="stable")  # in linear time, since it is nearly sorted
    min_half_window = max(math.floor(alpha), 1)  # with narrower windows the variance is infinite
    half_windows = (
        [max(window // 2, 1)] if window else _list_half_windows(n_samples, min_half_window)
    )
    rows = np.arange(n_samples)
    edge_limits = np.maximum(np.minimum(rows, rows[::-1]) // _EDGE_DIVISOR, 2 * min_half_window - 1)
    min_length = _MIN_RELATIVE_LENGTH * (ordered[-1] - ordered[0])
    estimates = []
    for half_window in half_windows:
        local_half_window = np.minimum(edge_limits, half_window)
        first = np.maximum(rows - local_half_window, 0)
        last = np.minimum(rows + local_half_window, n_samples - 1)
        log_lengths = np.log(np.maximum(ordered[last] - ordered[first], min_length))
        estimates.append(
            estimate_entropy_from_volumes(
                log_lengths, last - first, n_samples + 1, alpha, "spacing"
            )
        )
    noises = _compute_null_stderrs(np.array(half_windows), n_samples)
    best = select_by_lepski(-np.array(estimates), noises)
    # The choice of window adds noise of the order of the narrowest one's.
    stderr = math.hypot(estimates[best].stderr, noises[0] * (best > 0) / 2)
    return update_estimate(estimates[best], stderr=stderr, noise=noises[best])


def estimate_spacing_log_density(values: Floats) -> Floats:
    """Estimate the log density at each of `values`, which have no ties."""
    order, rows = np.argsort(values), np.arange(len(values))
    half_window = np.clip(
        np.minimum(rows, rows[::-1]) // 2,
        _MIN_DENSITY_HALF_WINDOW,
        max(math.isqrt(len(values)), _MIN_DENSITY_HALF_WINDOW),
    )
    first, last = np.maximum(rows - half_window, 0), np.minimum(rows + half_window, len(values) - 1)
    lengths, logs = values[order[last]] - values[order[first]], np.empty(len(values))
    logs[order] = digamma(last - first) - np.log(len(values) * np.maximum(lengths, _TINY))
    return logs


def estimate_rank_spacing_information(order: Integers, codes: Integers) -> Estimate:
    """Estimate the information between `codes` and a column whose argsort is `order`.

    The stronger the dependence, the closer in rank the rows of one class lie. With digamma in place
    of the logarithm, the estimate is unbiased under independence.
    """
    n_samples, psi = len(order), tabulate_digamma(len(order) + 1)
    sorted_codes, sizes = codes[order], np.bincount(codes)
    positions = sort_rows_by_code(sorted_codes, np.arange(n_samples))
    half_windows = _list_half_windows(max(int(sizes @ sizes) // n_samples, 2), 1)
    sums = (
        np.array(
            [
                _sum_rank_spacing_terms(positions, sizes, half_window, psi, np.empty(0))
                for half_window in half_windows
            ]
        )
        / n_samples
    )
    label_std = math.sqrt(1 - sizes @ sizes / n_samples**2)
    null_stderrs = label_std * _compute_null_stderrs(np.array(half_windows), n_samples)
    best = select_by_lepski(sums[:, 0], null_stderrs)
    # The variance of the terms, less the part that is due to the windows' own noise.
    label_entropy = float(entr(sizes / n_samples).sum())
    uncertain_fraction = min(max(1 - sums[best, 0] / label_entropy, 0), 1)
    window_variance = (uncertain_fraction * label_std) ** 2 / (2 * half_windows[best])
    variance = max(sums[best, 1] - sums[best, 0] ** 2 - window_variance, 0)
    stderr = math.hypot(
        math.sqrt(variance / n_samples), null_stderrs[best], _SKEW_ERROR / n_samples
    )

    def compute_terms() -> Floats:
        terms = np.zeros(n_samples)
        half_window = half_windows[min(best + _LOCAL_WINDOW_STEPS, len(half_windows) - 1)]
        _sum_rank_spacing_terms(positions, sizes, half_window, psi, terms)
        return np.asarray(terms[invert_permutation(order)])

    estimate = Estimate(sums[best, 0], "spacing", stderr)
    return update_estimate(estimate, noise=null_stderrs[best], compute_terms=compute_terms)


def _list_half_windows(n_samples: int, min_half_window: int) -> list[int]:
    max_half_window = max(math.sqrt(n_samples) / 2, min_half_window)
    # Among many rows, the narrowest windows add only noise and time.
    return [
        half_window
        for step in range(n_samples.bit_length())
        if max_half_window / _MAX_WINDOW_RATIO
        < (half_window := min_half_window * 2**step)
        <= max_half_window
    ]


def _compute_null_stderrs(half_windows: Integers, n_samples: int) -> Floats:
    return np.asarray(np.sqrt(1 / (6 * half_windows * n_samples)))


@jit_kernel
def _sum_rank_spacing_terms(
    positions: Integers, sizes: Integers, half_window: int, psi: Floats, terms: Floats
) -> tuple[float, float]:
    """Return the sum of the rows' terms, and the sum of their squares.

    Unless `terms` is empty, it receives each term at its row's position.
    """
    total, squares, start = 0.0, 0.0, 0
    for size in sizes:
        class_positions = positions[start : start + size]
        offset = psi[len(positions) + 1] - psi[size + 1]
        for i in range(size if size > 1 else 0):
            local_half_window = min(max(min(i, size - 1 - i) // _EDGE_DIVISOR, 1), half_window)
            first, last = max(i - local_half_window, 0), min(i + local_half_window, size - 1)
            term = offset + psi[last - first] - psi[class_positions[last] - class_positions[first]]
            total, squares = total + term, squares + term * term
            if len(terms):
                terms[class_positions[i]] = term
        start += size
    return total, squares
