"""Outlying rows that may be artifacts: those that do not resemble the activity of a source."""

import numpy as np

from itlearn._stats.multivariate_outliers import (
    compute_squared_norms,
    flag_beyond_extrapolated_tails,
    flag_by_iterative_trimming,
    flag_masked_outliers,
    standardize_robustly,
)
from itlearn._stats.subsample import subsample_random
from itlearn._stats.whitening import Whitening
from itlearn._utils.arrays import Floats, Mask

_MIN_DIRECTIONS = 20  # among fewer rows, some pairs are parallel by chance
_MAX_DIRECTIONS = 300
_MIN_PARALLEL_COSINE = 0.995
_MAX_PARALLEL_FRACTION = 0.9  # above it, the rows lie on one line
_KURTOSIS_Z_THRESHOLD = 4
_MIN_SENTINEL_FRACTION = 0.02  # of the outliers; quantised signals repeat a few rows by chance


def flag_trimmed_candidates(x: Floats, whitened: Floats) -> Mask:
    """Flag the few rows that dominate the covariance, unless they lie on mixing directions."""
    is_outlier = flag_by_iterative_trimming(x, whitened)
    if not is_outlier.any():
        return is_outlier
    is_sentinel = _flag_sentinels(x, is_outlier)
    return is_sentinel if _lie_on_mixing_directions(x, is_outlier & ~is_sentinel) else is_outlier


def flag_masked_candidates(x: Floats) -> Mask:
    """Flag outliers that mask one another, unless they resemble sources."""
    return _clear_if_source_activity(x, flag_masked_outliers(x))


def flag_tail_candidates(x: Floats) -> Mask:
    """Flag outliers in nonlinearly distorted channels, unless they resemble sources."""
    return _clear_if_source_activity(x, flag_beyond_extrapolated_tails(x))


def _clear_if_source_activity(x: Floats, is_outlier: Mask) -> Mask:
    """Keep only the sentinels if the other rows form non-Gaussian runs or lie on mixing directions.

    Intermittent sources over a low noise floor do one or the other.
    """
    if not is_outlier.any():
        return is_outlier
    is_sentinel = _flag_sentinels(x, is_outlier)
    is_varying = is_outlier & ~is_sentinel
    n_consecutive = (is_varying[1:] & is_varying[:-1]).sum()
    is_in_runs = n_consecutive > (1 + is_varying.mean()) / 2 * is_varying.sum()
    is_burst = is_in_runs and not _has_gaussian_kurtosis(x[is_varying])
    return is_sentinel if is_burst or _lie_on_mixing_directions(x, is_varying) else is_outlier


def _flag_sentinels(x: Floats, is_outlier: Mask) -> Mask:
    """Flag the outlying rows that recur exactly, like a code for missing data; a source varies."""
    _, groups, counts = np.unique(x[is_outlier], axis=0, return_inverse=True, return_counts=True)
    is_sentinel = is_outlier.copy()
    is_sentinel[is_outlier] = counts[groups.ravel()] > 1 + _MIN_SENTINEL_FRACTION * len(groups)
    return is_sentinel


def _has_gaussian_kurtosis(x: Floats) -> bool:
    """Test multivariate normality by Mardia's kurtosis."""
    whitened = Whitening.from_samples(x).transform(x)
    n_samples, rank = whitened.shape
    expected = rank * (rank + 2) * (n_samples - 1) / (n_samples + 1)
    excess = np.square(compute_squared_norms(whitened)).mean() - expected
    return bool(excess**2 <= _KURTOSIS_Z_THRESHOLD**2 * 8 * expected / n_samples)


def _lie_on_mixing_directions(x: Floats, is_outlier: Mask) -> bool:
    """Test whether the flagged rows lie on two or more lines other than the coordinate axes.

    One line may be a stuck value with noise, and an axis is a faulty sensor.
    """
    n_outliers = int(is_outlier.sum())
    if n_outliers < _MIN_DIRECTIONS:
        return False
    directions = standardize_robustly(x)[is_outlier][subsample_random(n_outliers, _MAX_DIRECTIONS)]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + np.finfo(float).tiny
    if np.median(np.abs(directions).max(axis=1)) > _MIN_PARALLEL_COSINE:
        return False
    cosines = (directions @ directions.T)[np.triu_indices(len(directions), 1)]
    parallel_fraction = (np.abs(cosines) > _MIN_PARALLEL_COSINE).mean()
    # If the rows lie on one line per channel, at least 1 / n_channels of the pairs are parallel.
    return bool(0.5 / x.shape[1] < parallel_fraction < _MAX_PARALLEL_FRACTION)
