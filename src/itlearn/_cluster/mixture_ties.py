"""Duplicate rows and tied values, onto which a component of a mixture would collapse."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from itlearn._density.bandwidth import merge_duplicate_rows
from itlearn._stats.discrete import detect_rounding_step
from itlearn._utils.arrays import Floats

_MAX_EXACT_ROWS = 4  # so few distinct rows are treated as exact, not as rounded
_MAX_EXAMINED_ROWS = 200  # the most repeated; the others get the median of their limits
# Rounding explains a count of up to this many times the total of the adjacent cells or levels.
_MAX_COUNT_RATIO = 3
_ISOLATION_RATIO = 3  # of a row's distance to its nearest neighbours, and their radius
_POINT_MASS_WIDTH = 0.1  # as a fraction of the column's width, for a value in every row


@dataclass(frozen=True)
class ResolvedTies:
    x: Floats  # without the duplicates that are not independent observations
    resolutions: Floats  # each value is uniform over an interval of its column's resolution
    n_distinct: int


def resolve_ties(x: Floats) -> ResolvedTies:
    """Remove the duplicate rows that rounding does not explain, and measure each column's ties."""
    n_samples, n_features = x.shape
    if all(len(np.unique(column)) == n_samples for column in x.T):
        return ResolvedTies(x, np.zeros(n_features), n_samples)
    distinct, counts = merge_duplicate_rows(x, np.ones(n_samples))
    if len(distinct) <= _MAX_EXACT_ROWS:
        return ResolvedTies(x, np.zeros(n_features), len(distinct))
    steps = np.array([detect_rounding_step(column) for column in x.T])
    if np.median(counts) >= len(distinct):  # a few point masses, not copies of a sample
        return ResolvedTies(x, steps, len(distinct))
    if len(distinct) < n_samples:
        counts /= np.gcd.reduce(counts.astype(int))
        limited_counts = np.minimum(counts, _compute_count_limits(distinct, counts, steps))
        if limited_counts.sum() < n_samples:
            x = np.repeat(distinct, limited_counts.astype(int), axis=0)
    resolutions = np.maximum(steps, [_compute_tie_resolution(column) for column in x.T])
    return ResolvedTies(x, resolutions, len(distinct))


def _compute_count_limits(distinct: Floats, counts: Floats, steps: Floats) -> Floats:
    """Return the number of copies of each distinct row that count as observations.

    Among other rows, that is 1 plus what the adjacent rounding cells explain. An isolated row is a
    point mass, and keeps its count relative to the typical one.
    """
    examined = np.argsort(-counts, kind="stable")[:_MAX_EXAMINED_ROWS]
    examined = examined[counts[examined] >= min(counts.max(), 2)]
    scaled = distinct / np.where(np.ptp(distinct, axis=0) > 0, distinct.std(axis=0), 1.0)
    n_neighbors = min(2 * distinct.shape[1] + 6, len(distinct) - 1)
    tree = KDTree(scaled, balanced_tree=False)
    distances, neighbors = tree.query(scaled[examined], range(2, n_neighbors + 2))
    is_adjacent = (np.abs(distinct[neighbors] - distinct[examined, None]) <= 1.5 * steps).all(
        axis=2
    )
    rounding_limits = 1 + _MAX_COUNT_RATIO * (is_adjacent * counts[neighbors]).sum(axis=1)
    radii = np.sqrt(scaled[neighbors].var(axis=1).sum(axis=1))
    is_isolated = distances[:, 0] > _ISOLATION_RATIO * radii
    limits = np.full(len(counts), np.floor(np.median(rounding_limits)))
    point_mass_limits = is_isolated * np.ceil(counts[examined] / np.median(counts))
    limits[examined] = np.maximum(rounding_limits, point_mass_limits)
    return limits


def _compute_tie_resolution(column: Floats) -> float:
    """Return a width for the tied values of a column, which tends to 0 with their fraction.

    It is the typical gap between levels, or more for a point mass such as that of zero inflation.
    """
    levels, counts = np.unique(column, return_counts=True)
    if len(levels) == 1:
        return 0.0
    gap = float(np.median(np.diff(levels)))
    excess = np.max(counts - _MAX_COUNT_RATIO * np.convolve(counts, [1, 0, 1])[1:-1])
    tied_fraction, excess_fraction = 1 - len(levels) / len(column), float(excess) / len(column)
    return gap * max(tied_fraction, _POINT_MASS_WIDTH * len(levels) * excess_fraction)
