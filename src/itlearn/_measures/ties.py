"""Ranks, normal scores and dequantization.

A tied value stands for an interval. Distributing its rows at random over that interval changes no
mutual information, and gives rounded data the entropy that they had before rounding.
"""

import zlib
from functools import lru_cache

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import ndtri

from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.jit import jit_kernel

_SPACING_WINDOW = 15  # distinct values; a local median also follows a grid that is not uniform
_MAX_GAP_RATIO = 1e6


def argsort_random_ties(values: Floats) -> Integers:
    """Argsort with random tie breaking that is invariant under monotone transforms."""
    order = np.argsort(values)
    is_run_start = _flag_run_starts(values[order])
    if is_run_start.all() or not is_run_start[1:].any():
        return order
    levels = np.empty(len(values), dtype=np.intp)
    levels[order] = np.cumsum(is_run_start) - 1
    is_reversed = levels[0] > levels[np.argmax(levels != levels[0])]
    if is_reversed:
        levels = levels.max() - levels
    # The seed depends on the column alone, so columns get different permutations in any order.
    shuffled = np.random.default_rng(zlib.crc32(levels.data)).permutation(len(values))
    order = sort_rows_by_code(levels, shuffled)
    return order[::-1].copy() if is_reversed else order


@jit_kernel
def sort_rows_by_code(codes: Integers, rows: Integers) -> Integers:
    """Return `rows` stably sorted by their codes (a counting sort)."""
    offsets = np.zeros(codes.max() + 2, dtype=np.intp)
    for row in rows:
        offsets[codes[row] + 1] += 1
    for code in range(1, len(offsets)):
        offsets[code] += offsets[code - 1]
    grouped = np.empty_like(rows)
    for row in rows:
        grouped[offsets[codes[row]]] = row
        offsets[codes[row]] += 1
    return grouped


def split_by_code(codes: Integers) -> list[Integers]:
    """Return the row indices of each code that occurs."""
    ends = np.cumsum(np.bincount(codes))
    return np.split(sort_rows_by_code(codes, np.arange(len(codes))), np.unique(ends[ends > 0])[:-1])


def invert_permutation(order: Integers) -> Integers:
    """Return the inverse permutation; for an argsort, the ranks."""
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


@lru_cache(maxsize=2)
def compute_normal_quantiles(n_samples: int) -> Floats:
    """Return the standard normal quantile of each rank, scaled to unit variance."""
    half = ndtri((np.arange(n_samples // 2) + 0.5) / n_samples)
    quantiles = np.concatenate([half, np.zeros(n_samples % 2), -half[::-1]])
    return np.asarray(quantiles / (quantiles.std() or 1))


def compute_normal_scores(x: Floats) -> Floats:
    """Replace each column by the normal quantiles of its ranks."""
    scores = np.empty(x.shape, order="F")
    for column, out in zip(x.T, scores.T, strict=True):
        out[argsort_random_ties(column)] = compute_normal_quantiles(len(x))
    return scores


def dequantize(x: Floats, max_gap_ratio: float = _MAX_GAP_RATIO) -> Floats:
    """Centre each column, and jitter tied rows over the local spacing of its distinct values.

    A vast gap, as before a fill value, is narrowed to `max_gap_ratio` times the interquartile range
    of the distinct values. That changes no entropy, and keeps the other values resolvable.
    """
    out = np.empty(x.shape, order="F")
    for column, result in zip(x.T, out.T, strict=True):
        order = argsort_random_ties(column)
        result[order] = dequantize_sorted(column[order], max_gap_ratio)
    return out


def dequantize_sorted(ordered: Floats, max_gap_ratio: float = _MAX_GAP_RATIO) -> Floats:
    """Apply `dequantize` to one ascending column; the jitter may leave it slightly unsorted."""
    values = ordered - (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
    run_starts = np.flatnonzero(_flag_run_starts(values))
    _narrow_gaps(values, run_starts, max_gap_ratio)
    if 1 < len(run_starts) < len(values):
        counts, spacings = np.diff(run_starts, append=len(values)), np.diff(values[run_starts])
        spacings = (
            median_filter(spacings, _SPACING_WINDOW, mode="mirror")
            if len(spacings) > _SPACING_WINDOW // 2
            else np.minimum(spacings, np.median(spacings))
        )
        intervals = (np.append(spacings, spacings[-1]) + np.append(spacings[0], spacings)) / 2
        levels = np.arange(len(counts)).repeat(counts)
        offsets = np.sort(levels + np.random.default_rng(0).random(len(levels))) - levels
        values += (offsets - 0.5) * (intervals * (counts > 1))[levels]
    return np.asarray(values)


def _narrow_gaps(ordered: Floats, run_starts: Integers, max_gap_ratio: float) -> None:
    """Limit the gaps in `ordered` in place, keeping the position of its middle value."""
    quartile = len(run_starts) // 4
    max_gap = max_gap_ratio * (ordered[run_starts[-1 - quartile]] - ordered[run_starts[quartile]])
    if ordered[-1] - ordered[0] > max_gap > 0:
        gaps, middle = np.minimum(np.diff(ordered), max_gap), len(ordered) // 2
        ordered[middle + 1 :] = ordered[middle] + np.cumsum(gaps[middle:])
        ordered[:middle] = ordered[middle] - np.cumsum(gaps[:middle][::-1])[::-1]


def _flag_run_starts(ordered: Floats) -> Mask:
    is_run_start = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_run_start[1:])
    return is_run_start
