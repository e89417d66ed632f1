"""Removal of duplicate rows, as from resampling or a join, which would be mistaken for structure.

Rounding also makes rows equal, but a rounded row is then as likely to have another in the adjacent
cell as in its own. Copies show as repeated rows with no neighbour, in excess of single rows that
have one.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from itlearn._data.columns import Column
from itlearn._measures.estimate import Estimate, update_estimate
from itlearn._measures.variables import encode_jointly
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats, Integers, Mask

_PROBE_FACTOR = 30  # times sqrt(n_samples); so many rows have a tie if 1% of all rows are copies
_MIN_LEVELS = 8
_MAX_SPLIT_RATIO = 1.25  # of distinct rows to the distinct values of the two finest columns
_MAX_CODE_RANGE_RATIO = 1.25  # of the range of whole numbers to their count, if they are codes
_MIN_ROWS_PER_CODE = 2  # distinct rows
_MAX_BOOTSTRAP_COUNT = 2  # the mean multiplicity of a row in a bootstrap sample is 1.6
_Z_THRESHOLD = 2.0
_POINT_MASS_RATIO = 20  # of a point mass's multiplicity to the median one
_GRID_TOLERANCE = 0.05  # relative difference between gaps of one grid
_STEP_DECIMALS, _MIN_STEP_FRACTION = 4, 0.1


class DistinctRows(NamedTuple):
    """The rows to keep, and for every row the index among them of one that equals it."""

    kept: Integers
    inverse: Integers

    def expand_terms(self, estimate: Estimate) -> Estimate:
        """Return an `estimate` of the kept rows whose terms are those of all rows."""
        compute = estimate.compute_terms
        if compute is None:
            return estimate

        def compute_terms() -> Floats:
            return np.broadcast_to(compute(), len(self.kept))[self.inverse]

        return update_estimate(estimate, compute_terms=compute_terms)


def find_distinct_rows(columns: list[Column]) -> DistinctRows | None:
    """Reduce each set of copies to one row, or return None if there are no copies.

    Equal rows of labels, counts and codes alone are frequencies, and are all kept.
    """
    is_measured = [not (c.is_categorical and c.is_discrete) for c in columns]
    measured = [c for c, flag in zip(columns, is_measured, strict=True) if flag]
    if not measured or not all(has_ties(column.values) for column in measured):
        return None
    measured.sort(key=lambda column: -len(column.distinct_values))
    if len(measured[0].distinct_values) < _MIN_LEVELS:
        return None
    others = [c.codes for c, flag in zip(columns, is_measured, strict=True) if not flag]
    codes = encode_jointly([column.codes for column in measured] + others)
    counts, example_rows = np.bincount(codes), np.empty(codes.max() + 1, dtype=np.intp)
    example_rows[codes] = np.arange(len(codes))
    finest = [column.codes[example_rows] for column in measured[:2]]
    if (
        len(counts) == len(codes)
        or len(counts) > _MAX_SPLIT_RATIO * (encode_jointly(finest).max() + 1)
        or _are_codes(measured[0], others, len(counts))
        or (all(c.is_discrete for c in columns) and _are_frequencies(measured[0], counts))
    ):
        return None
    # Without a second column to tell, repeats of round values alone, as of prices, are rounding.
    if len(columns) == 1 and _share_a_step(measured[0].distinct_values[counts > 1]):
        return None
    labels = encode_jointly([np.zeros_like(example_rows), *(c[example_rows] for c in others)])
    if len(measured) > 1:
        adjacent_counts = _count_adjacent_rows(finest[0], finest[1], counts, diagonal=True)
    else:
        positions = _compute_grid_positions(measured[0].distinct_values)[finest[0]]
        adjacent_counts = _count_adjacent_rows(positions, labels, counts, diagonal=False)
    is_isolated = adjacent_counts == 0
    n_isolated_repeats = np.count_nonzero(is_isolated & (counts > 1))
    n_adjacent_singles = np.count_nonzero(~is_isolated & (counts == 1))
    excess = n_isolated_repeats - n_adjacent_singles
    if excess <= _Z_THRESHOLD * math.sqrt(n_isolated_repeats + n_adjacent_singles):
        return None
    is_shared = np.bincount(finest[0])[finest[0]] > 1
    return _select_rows(codes, _count_originals(counts, adjacent_counts * is_shared, is_isolated))


def has_ties(values: Floats) -> bool:
    """Return whether a random subset of `values` has a tie; it does unless ties are rare."""
    ordered = np.sort(values[_select_probe_rows(len(values))])
    return bool((ordered[1:] == ordered[:-1]).any())


@lru_cache(maxsize=8)
def _select_probe_rows(n_samples: int) -> Integers | slice:
    return subsample_random(n_samples, _PROBE_FACTOR * math.isqrt(n_samples))


def _are_codes(finest: Column, labels: list[Integers], n_cells: int) -> bool:
    """Return whether the rows look up a table: by a label, or by consecutive whole numbers."""
    if any(codes.max() + 1 == n_cells for codes in labels):
        return True
    levels = finest.distinct_values
    is_dense = len(levels) == n_cells and levels[-1] - levels[0] < _MAX_CODE_RANGE_RATIO * n_cells
    return bool(is_dense and not (levels % 1).any())


def _are_frequencies(finest: Column, counts: Integers) -> bool:
    """Return whether whole numbers recur in several distinct rows, which repeat irregularly."""
    return bool(
        len(counts) > _MIN_ROWS_PER_CODE * len(finest.distinct_values)
        and counts.mean() > _MAX_BOOTSTRAP_COUNT
        and np.gcd.reduce(counts) == 1
    )


def _share_a_step(levels: Floats) -> bool:
    """Return whether many gaps between sorted `levels` are equal, though the grid may vary."""
    counts = np.unique(np.log(np.diff(levels)).round(_STEP_DECIMALS), return_counts=True)[1]
    return bool(counts.max(initial=0) > 2 + _MIN_STEP_FRACTION * len(levels))


def _compute_grid_positions(levels: Floats) -> Integers:
    """Number sorted `levels` so that only those one rounding step apart are consecutive."""
    gaps = np.diff(levels)
    equals_next = np.abs(np.diff(gaps)) < _GRID_TOLERANCE * gaps[1:]
    is_step = gaps < (1 + _GRID_TOLERANCE) * gaps.min()
    is_step[1:] |= equals_next
    is_step[:-1] |= equals_next
    return np.append(0, np.cumsum(np.where(is_step, 1, 2)))


def _count_adjacent_rows(
    first: Integers, second: Integers, counts: Integers, diagonal: bool
) -> Integers:
    """Return the larger count of each cell's two neighbours, in the direction that has the most.

    The direction is along `first`, or with `diagonal` along either coordinate or both.
    """
    stride = second.max() + 2
    cells = first * stride + second
    order = np.argsort(cells)
    cells, counts, candidates = cells[order], counts[order], []
    for step in (1, stride - 1, stride, stride + 1) if diagonal else (stride,):
        indices = np.minimum(np.searchsorted(cells, cells + step), len(cells) - 1)
        sources = np.flatnonzero(cells[indices] == cells + step)
        adjacent_counts = np.zeros_like(counts)
        adjacent_counts[sources] = counts[indices[sources]]
        np.maximum.at(adjacent_counts, indices[sources], counts[sources])
        candidates.append(adjacent_counts)
    result = np.empty_like(counts)
    result[order] = max(candidates, key=np.count_nonzero)
    return result


def _count_originals(counts: Integers, adjacent_counts: Integers, is_isolated: Mask) -> Integers:
    """Estimate how many rows each cell held before the rows were copied.

    A cell holds several if its neighbours do, or if it is a point mass, which keeps its fraction.
    """
    point_mass_count = _POINT_MASS_RATIO * np.median(counts[is_isolated])
    n_copies = counts[is_isolated & (counts <= point_mass_count)].mean()
    n_rows = np.maximum(
        np.minimum(counts, 2 * adjacent_counts),
        counts * np.clip(counts / point_mass_count - 1, 0, 1),
    )
    return np.asarray(np.maximum(np.round(n_rows / n_copies), 1).astype(np.intp))


def _select_rows(codes: Integers, n_kept: Integers) -> DistinctRows:
    """Keep `n_kept` rows of each code, spread evenly over its rows."""
    order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(counts) - counts
    ranks = np.arange(len(codes)) - starts.repeat(counts)
    is_kept = np.empty(len(codes), dtype=bool)
    is_kept[order] = ranks * n_kept.repeat(counts) % counts.repeat(counts) < n_kept.repeat(counts)
    return DistinctRows(np.flatnonzero(is_kept), (np.cumsum(is_kept) - 1)[order[starts]][codes])
