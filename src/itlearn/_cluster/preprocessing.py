"""Outlier removal, subsampling, feature scaling and dequantisation before clustering."""

import math

import numpy as np

from itlearn._cluster.categorical import (
    MAX_NUMERIC_LEVELS,
    compute_association_weights,
    draw_level_jitter,
    find_categorical_variables,
)
from itlearn._cluster.neighbor_graph import find_nearest_neighbors
from itlearn._stats.discrete import detect_rounding_step
from itlearn._stats.multivariate_outliers import flag_isolated_extremes
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats, Integers

_MAX_SAME_UNIT_RATIO = 10.0  # features whose ranges differ by more are assumed to differ in unit
_RANGE_QUANTILES = (0.005, 0.995)
_MAX_INTERDECILE_RANGES = 10  # limits the effect of outliers on a range
_MAX_ROUNDED_SPACING = 1.5  # of neighbouring rows, in diagonals of a rounding cell
_MAX_POINT_MASSES = 20  # with fewer distinct rows, each may be a cluster
_POINT_MASS_JITTER = 1e-3  # relative to their spacing


def drop_outliers(x: Floats) -> Floats:
    """Remove the few rows that are distant enough to distort any fit."""
    is_outlier = flag_isolated_extremes(x)
    return x[~is_outlier] if is_outlier.any() else x


def subsample_keeping_distinct(
    x: Floats, max_samples: int, min_distinct: int, rng: np.random.Generator
) -> Floats:
    """Draw `max_samples` rows, and add distinct ones if it has fewer than `min_distinct`."""
    subsample = x[subsample_random(len(x), max_samples, rng)]
    if len(subsample) < len(x) and len(np.unique(subsample, axis=0)) < min_distinct:
        return np.vstack([subsample, np.unique(x, axis=0)[:min_distinct]])
    return subsample


def compute_feature_scales(x: Floats, scale: bool | str) -> Floats:
    """Return each feature's robust range if `scale` applies, or else the largest for all."""
    if scale not in ("auto", True, False):
        raise ValueError(f"scale must be 'auto', True or False, not {scale!r}")
    low, high = np.quantile(x, _RANGE_QUANTILES, axis=0, method="nearest")
    ranges = np.where(high > low, high - low, np.ptp(x, axis=0))
    max_ranges = _MAX_INTERDECILE_RANGES * np.subtract(*np.quantile(x, [0.9, 0.1], axis=0))
    ranges = np.where(max_ranges > 0, np.minimum(ranges, max_ranges), ranges)
    positive_ranges = ranges[ranges > 0]
    if not len(positive_ranges):
        return np.ones(x.shape[1])
    if scale == "auto":
        scale = positive_ranges.max() > _MAX_SAME_UNIT_RATIO * positive_ranges.min()
    return np.asarray(np.where(bool(scale) & (ranges > 0), ranges, positive_ranges.max()))


def select_categorical_variables(x: Floats, distinct_rows: Floats) -> list[slice]:
    """Return the columns of each categorical variable, or none if the rows are point masses.

    Few distinct rows are point masses, unless they are every combination of several variables.
    """
    variables = find_categorical_variables(x)
    if len(distinct_rows) >= _MAX_POINT_MASSES:
        return variables
    n_combinations = math.prod(len(np.unique(distinct_rows[:, v], axis=0)) for v in variables)
    return variables if len(variables) > 1 and n_combinations <= len(distinct_rows) else []


def compute_mixed_scales(x: Floats, scale: bool | str, variables: list[slice]) -> Floats:
    """Return `compute_feature_scales` for the numeric columns, and weight the categorical ones."""
    is_numeric, scales = np.ones(x.shape[1], bool), np.ones(x.shape[1])
    weights = compute_association_weights(x, variables) if variables else []
    for columns, weight in zip(variables, weights, strict=True):
        for index in range(columns.start, columns.stop):
            gaps = np.diff(np.unique(x[:, index]))
            jittered_range = gaps.sum() + gaps.max() if len(gaps) else 1.0
            is_numeric[index], scales[index] = False, jittered_range / weight
    scales[is_numeric] = compute_feature_scales(x[:, is_numeric], scale)
    return scales


def dequantize_rows(
    distinct_rows: Floats,
    multiplicities: Integers,
    variables: list[slice],
    rng: np.random.Generator,
) -> tuple[Floats, Integers]:
    """Return points without ties, and the index into `distinct_rows` of each.

    Rounding leaves empty intervals between the levels of a feature, which would be detected as
    density dips, so rounded values get uniform jitter over their step. So do the categorical
    `variables`. Duplicates that neither explains count once.
    """
    n_samples = multiplicities.sum()
    steps = np.array([_detect_dense_rounding_step(column, n_samples) for column in distinct_rows.T])
    indices = np.arange(len(distinct_rows))
    if multiplicities.max() > 1 and len(distinct_rows) > 1:
        spacing = np.median(find_nearest_neighbors(distinct_rows, distinct_rows, 2)[0][:, 1])
        level_ranges = [np.ptp(distinct_rows[:, columns], axis=0) for columns in variables]
        if spacing <= _MAX_ROUNDED_SPACING * np.linalg.norm(np.hstack([steps, *level_ranges])):
            indices = np.repeat(indices, multiplicities)
        elif len(distinct_rows) < _MAX_POINT_MASSES:
            indices = np.repeat(indices, multiplicities)
            steps = np.maximum(steps, _POINT_MASS_JITTER * spacing)
    points = distinct_rows[indices] + rng.uniform(-0.5, 0.5, (len(indices), len(steps))) * steps
    for columns in variables:
        points[:, columns] += draw_level_jitter(distinct_rows[indices, columns], rng)
    return points, indices


def _detect_dense_rounding_step(column: Floats, n_samples: int) -> float:
    """Return the rounding step if most levels are consecutive, and 0 otherwise.

    Jitter on a sparsely occupied grid would fill true density dips.
    """
    gaps = np.diff(np.unique(column))
    if not MAX_NUMERIC_LEVELS <= len(gaps) < n_samples / 2:
        return 0.0
    step = detect_rounding_step(column)
    return step if np.mean(gaps < 1.5 * step) >= 0.5 else 0.0
