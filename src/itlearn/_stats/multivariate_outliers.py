"""Screens for outlying rows of a matrix.

Each `flag_*` function returns a boolean mask of shape (n_samples,). Whether a flagged row is
dropped, downweighted or kept is the caller's policy.
"""

import numpy as np

from itlearn._stats.scale import estimate_robust_scale
from itlearn._stats.subsample import subsample_random, subsample_strided
from itlearn._stats.whitening import Whitening
from itlearn._utils.arrays import Floats, Mask

#: Rows that hold less than this fraction of the variance in every direction do not bias a fit.
_MIN_VARIANCE_FRACTION = 0.5
_MAX_TRIMMED_FRACTION = 0.05
_MAX_TRIMMING_ROUNDS = 8
_MIN_MASKED_FRACTION = 0.01  # fewer outliers are found by iterative trimming
_SUPPORT_FRACTION = 0.55  # of the rows, in the minimum covariance determinant (MCD) subset
_N_CONCENTRATION_STEPS = 2
_MIN_QUANTILE_RATIO = 1.5
_MIN_FENCE_RATIO = 3.0
_MAX_EXTREMES_PER_TAIL = 3
_MIN_SAMPLES_PER_EXTREME = 15
_MAX_EXTREME_FRACTION = 0.1
_RANGE_FENCE = 3.0  # in trimmed ranges
_WINSORIZING_LIMIT = 50.0  # in robust standard deviations from the median
_SCALE_LEVEL = 0.9  # the quantile of the absolute deviations that gives the scale
_MAX_QUANTILE_SAMPLES = 4096
_NORMAL_MAD = 0.6744897501960817  # the median absolute deviation of a standard normal


def compute_min_samples(n_features: int) -> int:
    """Return the number of rows below which the Mahalanobis and tail screens flag nothing."""
    return 50 + 10 * n_features


def compute_squared_norms(rows: Floats) -> Floats:
    """Return each row's squared norm: the squared Mahalanobis distance, for whitened rows."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def standardize_robustly(x: Floats) -> Floats:
    """Return robust z-scores (median and MAD); 0 in a column that mostly equals its median."""
    centered = x - _compute_medians(x)
    scales = _compute_medians(np.abs(centered)) / _NORMAL_MAD
    return np.asarray(centered / np.where(scales > 0, scales, np.inf))


def flag_large_mahalanobis(whitened: Floats, n_samples: int) -> Mask:
    """Flag the rows of `whitened` whose squared Mahalanobis distance is implausibly large.

    The whitening was estimated from `n_samples` rows, which bounds every squared distance.
    """
    threshold = min(_compute_distance_threshold(whitened.shape[1]), n_samples / 2)
    return np.asarray(compute_squared_norms(whitened) > threshold)


def flag_by_iterative_trimming(x: Floats, whitened: Floats) -> Mask:
    """Flag a few rows that dominate the covariance of `x`; `whitened` is `x` after whitening.

    The covariance is re-estimated after each round, because the largest outliers mask the others.
    """
    is_outlier = np.zeros(len(x), bool)
    if len(x) < compute_min_samples(whitened.shape[1]):
        return is_outlier
    for _ in range(_MAX_TRIMMING_ROUNDS):
        is_distant = flag_large_mahalanobis(whitened, len(whitened))
        if not is_distant.any():
            break
        if np.linalg.norm(whitened[is_distant], 2) ** 2 <= _MIN_VARIANCE_FRACTION * len(whitened):
            break
        is_trimmed = is_outlier.copy()
        is_trimmed[~is_outlier] = is_distant
        whitening = Whitening.from_samples(x[~is_trimmed])
        if is_trimmed.mean() > _MAX_TRIMMED_FRACTION or not whitening.rank:
            break
        is_outlier, whitened = is_trimmed, whitening.transform(x[~is_trimmed])
    return is_outlier


def flag_masked_outliers(x: Floats) -> Mask:
    """Flag outliers that are numerous enough (over 1% of the rows) to mask one another.

    Distances come from concentration steps of the MCD estimator on a subsample, from one start.
    """
    no_outliers, min_samples = np.zeros(len(x), bool), compute_min_samples(x.shape[1])
    if len(x) < min_samples:
        return no_outliers
    subsample = x[subsample_random(len(x), 4 * min_samples)]
    squared_distances = compute_squared_norms(standardize_robustly(subsample))
    if not squared_distances.any():
        return no_outliers
    for _ in range(_N_CONCENTRATION_STEPS):
        support = squared_distances.argsort()[: int(_SUPPORT_FRACTION * len(subsample))]
        whitening = Whitening.from_samples(subsample[support])
        squared_distances = compute_squared_norms(whitening.transform(subsample))
    consistency_factor = _compute_medians(squared_distances) / max(whitening.rank, 1)
    threshold = _compute_distance_threshold(whitening.rank) * consistency_factor
    if not (threshold and (squared_distances > threshold).mean() > _MIN_MASKED_FRACTION / 2):
        return no_outliers
    is_outlier = compute_squared_norms(whitening.transform(x)) > threshold
    return is_outlier if is_outlier.mean() > _MIN_MASKED_FRACTION else no_outliers


def flag_beyond_extrapolated_tails(x: Floats) -> Mask:
    """Flag rows with a value beyond a fence extrapolated from its column's central quantiles.

    The fences are geometric, so they hold when a column is raised to any power.
    """
    deviations = np.abs(x - np.median(x, axis=0))
    fences = _extrapolate_quantiles(deviations, levels=(0.5, 0.8), n_steps=5)
    inliers = deviations[(deviations <= fences).all(axis=1)]
    if len(inliers) < compute_min_samples(x.shape[1]):
        return np.zeros(len(x), bool)
    fences = np.maximum(fences, _extrapolate_quantiles(inliers, levels=(0.9, 0.99), n_steps=3))
    fence_ratios = (deviations / fences).max(axis=1)
    is_outlier: Mask = fence_ratios > 1
    # A genuine tail that crosses its fence decays just beyond it.
    is_separated = np.log(fence_ratios[is_outlier] / _MIN_FENCE_RATIO).sum() > _MIN_FENCE_RATIO
    return is_outlier & bool(is_separated)


def flag_isolated_extremes(x: Floats) -> Mask:
    """Flag up to three rows in each tail of each column, if far outside the range of the others.

    This screen assumes no covariance structure, so it suits multimodal data and small samples.
    More than three such rows count as a cluster, and are not flagged.
    """
    n_trimmed = min(len(x) // _MIN_SAMPLES_PER_EXTREME, _MAX_EXTREMES_PER_TAIL)
    ranks = [n_trimmed, -n_trimmed - 1]
    low, high = np.partition(x, ranks, axis=0)[ranks]
    # A column that is constant but for a few rows takes the largest range of any column.
    margins = _RANGE_FENCE * np.where(high > low, high - low, (high - low).max() or np.inf)
    is_outlier: Mask = ((x < low - margins) | (x > high + margins)).any(axis=1)
    return is_outlier & bool(is_outlier.sum() <= _MAX_EXTREME_FRACTION * len(x))


def compute_winsorizing_factors(x: Floats) -> tuple[Floats, Floats]:
    """Return the column medians, and a divisor of at least 1 for each row's deviation from them.

    After division no value lies more than 50 robust standard deviations from its median. This
    bounds the leverage of outliers without dropping rows.
    """
    subsample = x[subsample_strided(len(x), _MAX_QUANTILE_SAMPLES)]
    median = np.median(subsample, axis=0)
    # The rare values of a sparse column are not outliers.
    is_sparse = (subsample == median).mean(axis=0) >= _SCALE_LEVEL
    scales = np.where(is_sparse, np.inf, estimate_robust_scale(subsample, median, _SCALE_LEVEL))
    return median, np.maximum((np.abs(x - median) / scales).max(axis=1) / _WINSORIZING_LIMIT, 1)


def _compute_medians(x: Floats) -> Floats:
    """Return each column's median; on a few hundred rows, several times as fast as `np.median`."""
    ordered = np.sort(x, axis=0)
    return np.asarray((ordered[len(x) // 2] + ordered[(len(x) - 1) // 2]) / 2)


def _compute_distance_threshold(rank: int) -> int:
    """Return a bound on squared distances, far above chi-squared's to allow for heavy tails."""
    return 100 + 10 * rank


def _extrapolate_quantiles(deviations: Floats, levels: tuple[float, float], n_steps: int) -> Floats:
    """Multiply each column's outer quantile `n_steps` times by its ratio to the inner one."""
    inner, outer = np.quantile(deviations, levels, axis=0)
    is_varying = inner > 1e-30 * outer  # otherwise the power could overflow
    ratios = np.divide(outer, inner, out=np.ones_like(inner), where=is_varying)
    return np.where(is_varying, outer * np.maximum(ratios, _MIN_QUANTILE_RATIO) ** n_steps, np.inf)
