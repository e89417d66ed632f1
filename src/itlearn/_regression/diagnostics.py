"""Residuals and leverages of a fit, and sentences on what they show.

The thresholds here only decide which sentences are shown. They do not affect any estimate.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from itlearn._regression.distribution import Leverage
from itlearn._regression.inference import compute_r_squared
from itlearn._utils.arrays import Floats, Integers, Mask

_SIGNIFICANCE_LEVEL = 1e-3
_MIN_R_SQUARED = 0.2
_MIN_CURVATURE_GAIN = 0.02  # as a fraction of the residual variance
_MIN_SCALE_RATIO = 1.5
_MIN_AUTOCORRELATION = 0.2
_MAX_LEVERAGE = 0.5
_MAX_VARIANCE_INFLATION = 100
_MAX_EXCLUDED_FRACTION = 0.05  # of the rows, or of the target's total
_MAX_NEGATIVE_FRACTION = 0.02
_MIN_ROWS_PER_COEFFICIENT = 5
_MAX_NAMES_SHOWN = 5


class RegressionDiagnostics(NamedTuple):
    """The result of a regressor's `diagnose`. Each array has a value for each complete row.

    Attributes
    ----------
    indices : ndarray of int
        The indices of those rows.
    fitted, residuals : ndarray
        The predictions, and the targets minus them.
    standardized_residuals : ndarray
        The residuals over `sigma * sqrt(1 - leverage)`, where sigma is that of the inliers.
    leverage : ndarray
        The diagonal of the hat matrix of least squares on the inliers. For an outlier, it is the
        value that the row would have if it were added.
    findings : list of str
        A few sentences on each way in which the fit is poor or needs care; empty if there is none.
    """

    indices: Integers
    fitted: Floats
    residuals: Floats
    standardized_residuals: Floats
    leverage: Floats
    findings: list[str]


def diagnose_fit(
    model: Any, x: Floats, y: Floats, fitted: Floats, weights: Floats, is_outlier: Mask
) -> RegressionDiagnostics:
    """Diagnose one target. `x` is the design matrix."""
    is_frequency = model.weight_type == "frequency"
    weights = weights if is_frequency else weights / weights[weights > 0].mean()
    rows = ~is_outlier & (weights > 0)
    if np.count_nonzero(rows) < 2:
        raise ValueError("diagnose needs two complete rows that are not outliers")
    hat = Leverage.from_samples(x[rows], weights[rows])
    leverage = hat.evaluate(x) * (1 if is_frequency else weights)
    leverage = np.where(is_outlier, leverage / (1 + leverage), np.minimum(leverage, 1))
    residuals = y - fitted
    variance_ratios = np.where(is_outlier, 1, 1 - leverage)
    variance = (
        weights[rows] @ residuals[rows] ** 2 / max(weights[rows] @ variance_ratios[rows], 1e-9)
    )
    std = np.sqrt(variance * variance_ratios)
    standardized = np.divide(residuals, std, out=np.zeros(len(y)), where=std > 1e-4 * std.max())

    findings = list(_check_excluded_rows(model, y, weights, is_outlier))
    x, y, weights = x[rows], y[rows], weights[rows]
    findings += _check_predictions(y, fitted[rows], weights)
    if np.sqrt(variance) > 1e-9 * np.ptp(y) > 0:  # otherwise the residuals are rounding errors
        findings += _check_curvature(model, x, fitted[rows], residuals[rows], weights, hat)
        findings += _check_scale(fitted[rows], residuals[rows])
        if model._is_linear and model.cov_type != "hac" and model.n_groups_ is None:
            findings += _check_autocorrelation(residuals[rows])
    if model._is_linear:
        findings += _check_design(model, x, weights, leverage[rows], hat)
        findings += _check_sentinel_codes(model)
    indices = np.arange(len(fitted))
    return RegressionDiagnostics(indices, fitted, residuals, standardized, leverage, findings)


def _check_excluded_rows(model: Any, y: Floats, weights: Floats, is_outlier: Mask) -> Iterator[str]:
    magnitudes = weights * np.abs(y)
    share = magnitudes[is_outlier].sum() / max(magnitudes.sum(), 1e-300)
    if max(share, is_outlier.mean()) > _MAX_EXCLUDED_FRACTION:
        yield (
            f"The outliers are {is_outlier.mean():.1%} of the rows and hold {share:.1%} of the "
            "target's total. Check that they are errors: the fit and its predictions describe only "
            "the other rows."
        )
    if (
        fraction := model.n_dropped_ / (model.n_dropped_ + model.n_samples_)
    ) > _MAX_EXCLUDED_FRACTION:
        yield (
            f"{fraction:.0%} of the rows were dropped for missing values. If they differ from the "
            "rest, the fit does not describe them."
        )


def _check_predictions(y: Floats, fitted: Floats, weights: Floats) -> Iterator[str]:
    r_squared = compute_r_squared(y, fitted, weights)
    if r_squared <= 0:
        yield "The fit is poor: its predictions are no closer to the target than the mean is."
    elif r_squared < _MIN_R_SQUARED:
        yield (
            f"The fit is poor: the features explain only {r_squared:.1%} of the target's variance, "
            "so the prediction for one row is little better than the mean."
        )
    negative_fraction = np.mean(fitted < -1e-9 * y.max())
    if y.min() >= 0 and negative_fraction > _MAX_NEGATIVE_FRACTION:
        zero_fraction = np.mean(y == 0)
        zeros = f" and is 0 in {zero_fraction:.0%} of the rows" * bool(zero_fraction >= 0.005)
        yield (
            f"The target is never negative{zeros}, but {negative_fraction:.0%} of the predictions "
            "are negative. Its mean is not linear in the features; predicted quantiles suit it "
            "better."
        )


def _check_curvature(
    model: Any, x: Floats, fitted: Floats, residuals: Floats, weights: Floats, hat: Leverage
) -> Iterator[str]:
    """Test the square of each column, and of the fit, as an added variable with a robust error."""
    values = np.column_stack([x, fitted])
    values = np.clip(values, *np.quantile(values, [0.01, 0.99], axis=0))
    values -= values[0]  # so that a constant column is exactly 0
    values -= values.mean(axis=0)
    squares = np.square(values / (values.std(axis=0) + 1e-300))
    orthonormal = (x - hat.center) @ hat.matrix
    squares -= weights @ squares / weights.sum()
    squares -= orthonormal @ ((orthonormal.T * weights) @ squares)
    norms, products = weights @ squares**2, (weights * residuals) @ squares
    stderr = np.sqrt((weights * residuals**2) @ squares**2)
    z_threshold = -ndtri(_SIGNIFICANCE_LEVEL / 2 / len(norms))
    is_significant = (np.abs(products) > z_threshold * stderr) & (norms > 1e-6 * weights.sum())
    gains = np.where(is_significant, products**2, 0) / (norms + 1e-300) / (weights @ residuals**2)
    if gains.max() > _MIN_CURVATURE_GAIN:
        names = [*map(repr, model._list_design_names()), "the fitted value"]
        curved = [names[i] for i in np.argsort(-gains) if gains[i] > _MIN_CURVATURE_GAIN]
        remedy = "a transform, an interaction or a network" if model._is_linear else "more units"
        yield (
            f"The fit misses curvature in {_join_names(curved)}: one squared term would remove "
            f"{gains.max():.0%} of the residual variance. Try {remedy}."
        )


def _check_scale(fitted: Floats, residuals: Floats) -> Iterator[str]:
    low, high = np.quantile(fitted, [1 / 3, 2 / 3])
    thirds = {
        "lowest": np.abs(residuals[fitted <= low]),
        "highest": np.abs(residuals[fitted >= high]),
    }
    (small_name, small), (large_name, large) = sorted(thirds.items(), key=lambda x: x[1].mean())
    stderr = np.append(small, large).std() * np.sqrt(1 / len(small) + 1 / len(large))
    is_significant = large.mean() - small.mean() > -ndtri(_SIGNIFICANCE_LEVEL / 2) * stderr
    if is_significant and large.mean() > _MIN_SCALE_RATIO * small.mean() > 0:
        yield (
            f"The residuals are heteroscedastic: {large.mean() / small.mean():.1f} times as large "
            f"in the {large_name} third of the fitted values as in the {small_name}. Standard "
            "errors and prediction intervals allow for this."
        )


def _check_autocorrelation(residuals: Floats) -> Iterator[str]:
    clipped = np.clip(residuals, *np.quantile(residuals, [0.02, 0.98]))
    clipped -= clipped.mean()
    correlation = clipped[1:] @ clipped[:-1] / (clipped @ clipped + 1e-300)
    if correlation > max(_MIN_AUTOCORRELATION, -ndtri(_SIGNIFICANCE_LEVEL) / np.sqrt(len(clipped))):
        yield (
            f"The residuals of consecutive rows have a correlation of {correlation:.2f}. Unless "
            "the table is merely sorted by the target, the standard errors may be too small: give "
            "the groups of a panel, or choose the covariance type 'hac' for a time series."
        )


def _check_design(
    model: Any, x: Floats, weights: Floats, leverage: Floats, hat: Leverage
) -> Iterator[str]:
    if weights.sum() < _MIN_ROWS_PER_COEFFICIENT * (x.shape[1] + 1):
        yield (
            f"There are only {len(x):,} rows for {x.shape[1] + 1:,} coefficients, so the fit looks "
            "better than it will predict."
        )
    elif n_rows := np.count_nonzero(leverage > _MAX_LEVERAGE):
        yield (
            f"{n_rows:,} {'row has' if n_rows == 1 else 'rows have'} a leverage over "
            f"{_MAX_LEVERAGE}, up to {leverage.max():.2f}. Such a row nearly decides a coefficient "
            "alone: look for a rare level or a mistyped feature."
        )
    names, is_aliased = np.array(list(map(repr, model._list_design_names()))), model.aliased_
    inflation = (weights @ np.square(x - hat.center)) * np.square(hat.matrix).sum(axis=1)
    inflation[is_aliased | (not model.fit_intercept)] = 0
    if is_aliased.any():
        yield (
            "The rows do not determine the coefficients of "
            f"{_join_names(list(names[is_aliased]))}: each column is constant or a linear "
            "combination of others. Remove the redundant ones."
        )
    if (is_inflated := inflation > _MAX_VARIANCE_INFLATION).any():
        yield (
            f"Nearly collinear: {_join_names(list(names[is_inflated]))}, with a variance inflation "
            f"factor of up to {inflation.max():,.0f}. Their separate coefficients are unreliable, "
            "though the predictions are not affected."
        )


def _check_sentinel_codes(model: Any) -> Iterator[str]:
    names = model._list_design_names()
    if codes := sorted(set().union(*model._list_sentinel_terms())):
        yield (
            "Treated as a code and not as a quantity: "
            f"{_join_names([f'{value:g} in {names[column]!r}' for column, value in codes])}. Rows "
            "with a code are left out of the slopes, and predicted with a separate term for it."
        )


def _join_names(names: list[str]) -> str:
    if len(names) > _MAX_NAMES_SHOWN:
        names = [*names[:_MAX_NAMES_SHOWN], f"{len(names) - _MAX_NAMES_SHOWN:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
