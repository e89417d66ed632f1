"""The test that the residual features of x and y are uncorrelated.

All arrays have the samples on their last axis.
"""

import math

import numpy as np
from scipy.fft import rfft
from scipy.special import chdtrc

from itlearn._measures.conditional.bias import estimate_bias_allowance
from itlearn._measures.conditional.encoding import limit_features
from itlearn._measures.conditional.residuals import Kind, Residuals
from itlearn._utils.arrays import Floats
from itlearn._utils.threads import map_in_threads, split_range

_MAX_MODIFIERS = 12
_HALF_WEIGHT_LEVERAGE = 3.0  # relative to the mean leverage
_MAX_COMBINED_PVALUE = 0.9  # in the Cauchy combination, a p-value near 1 would cancel a small one
_SIZE_CORRECTION = 1.2  # uncorrected, the combination rejects about 6% at a level of 5%
_MAX_ADJUSTED_PVALUE = 0.2  # the bias allowance is costly, and could only raise a larger p-value
_CHUNK_LENGTH, _FFT_BATCH_SIZE = 4096, 64

# Weights on the features of each `Kind`.
_LOCATION, _SCALE, _INTERACTION = (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 0, 1)
_NONLINEAR, _ANY = (0.3, 1, 1, 0), (1, 0.7, 0.5, 0)
# The prior probability of each alternative, with its weights for x and for y.
_PRIORS, _X_WEIGHTS, _Y_WEIGHTS = map(
    np.array,
    zip(
        (0.34, _LOCATION, _LOCATION),
        (0.11, _NONLINEAR, _LOCATION),
        (0.11, _LOCATION, _NONLINEAR),
        (0.06, _SCALE, _LOCATION),
        (0.06, _LOCATION, _SCALE),
        (0.06, _SCALE, _SCALE),
        (0.06, _ANY, _SCALE),
        (0.06, _SCALE, _ANY),
        (0.04, _ANY, _ANY),
        (0.10, _INTERACTION, _LOCATION),
        strict=True,
    ),
)


def compute_covariance_pvalue(residuals: Residuals, is_serial: bool) -> float:
    """Return the p-value of the hypothesis that all products of features have mean 0."""
    x, y = residuals.x, residuals.y
    # Products with the conditions detect a correlation whose sign varies with them.
    modifiers = limit_features(residuals.inputs, _MAX_MODIFIERS)
    products = x.values[x.kinds == Kind.LOCATION, None] * (
        modifiers / np.sqrt(1 + modifiers**2 / 4)
    )
    interactions = limit_features(products.reshape(-1, x.values.shape[1]), _MAX_MODIFIERS)
    # The regressions err most where the conditions are extreme, so those samples count for less.
    leverages = residuals.design.compute_leverages(residuals.smoother)
    sample_weights = 1 / (1 + np.square(leverages / (_HALF_WEIGHT_LEVERAGE * leverages.mean())))
    first = np.concatenate([x.values, interactions]) * sample_weights
    covariance = _estimate_null_covariance(first, y.values, leverages, residuals, is_serial)
    squared_sums = np.square(first @ y.values.T).ravel()
    x_kinds = np.append(x.kinds, [Kind.INTERACTION] * len(interactions))
    weights = (_X_WEIGHTS[:, x_kinds, None] * _Y_WEIGHTS[:, None, y.kinds]).reshape(
        len(_PRIORS), -1
    )
    is_testable = weights @ covariance.diagonal() > 1e-9
    if not is_testable.any():
        return 1.0

    def compute_pvalue(statistics: Floats) -> float:
        tails = [_compute_tail_probability(statistics, covariance, w) for w in weights[is_testable]]
        return _combine_pvalues(np.array(tails), _PRIORS[is_testable])

    if (pvalue := compute_pvalue(squared_sums)) > _MAX_ADJUSTED_PVALUE:
        return pvalue
    allowance = estimate_bias_allowance(first, y.values, residuals.inputs, residuals.metric).ravel()
    variances = covariance.diagonal() + 1e-30
    return compute_pvalue(squared_sums * variances / (variances + np.square(allowance)))


def _estimate_null_covariance(
    first: Floats, second: Floats, leverages: Floats, residuals: Residuals, is_serial: bool
) -> Floats:
    """Return the covariance of the sums of all products of two features."""
    design, smoother = residuals.design, residuals.smoother
    weighted = first / np.sqrt(1 - leverages)
    left, right = weighted.astype(np.float32), second.astype(np.float32)
    covariance = np.zeros((len(first) * len(second),) * 2)
    for rows in split_range(first.shape[1], _CHUNK_LENGTH):
        products = (left[:, None, rows] * right[:, rows]).reshape(len(covariance), -1)
        covariance += products @ products.T
    # The empirical variance is too small where large values of both features happen not to
    # coincide, as for rare labels. The product of the conditional variances is a lower bound.
    squares = np.square(second)
    smoothed = squares - design.compute_residuals(squares, smoother)
    expected = (np.square(weighted) @ smoothed.T).ravel()
    inflation = np.maximum(expected / (covariance.diagonal() + 1e-30), 1)
    if is_serial:
        inflation *= _compute_serial_inflation(first, second, residuals).ravel()
    roots = np.sqrt(inflation)
    return np.asarray(covariance * roots * roots[:, None])


def _compute_serial_inflation(first: Floats, second: Floats, residuals: Residuals) -> Floats:
    """Return the factor by which serial dependence multiplies the variance of each sum.

    It is Bartlett's formula on the periodograms, corrected for the fraction of each frequency that
    the regression has removed.
    """
    basis, factor = residuals.design.basis, residuals.smoother.inverse_factor.astype(np.float32)
    powers = map_in_threads(
        lambda rows: np.square(np.abs(rfft(factor[rows] @ basis)[:, 1:])).sum(axis=0),
        split_range(len(factor), _FFT_BATCH_SIZE),
        10 * basis.size,
    )
    leverages = np.sum(list(powers), axis=0) / basis.shape[1]
    corrections = (1 - leverages.mean()) / np.maximum(1 - leverages, 0.05)
    first, second = (np.square(np.abs(rfft(features)[:, 1:])) for features in (first, second))
    independent = np.outer(first.mean(axis=1), second.sum(axis=1)) + 1e-300
    return np.asarray(np.maximum((first * corrections) @ second.T / independent, 1))


def _compute_tail_probability(squared_sums: Floats, covariance: Floats, weights: Floats) -> float:
    """Return the p-value of the weighted sum of squares, by a chi-squared with its 3 cumulants."""
    indices = weights.nonzero()[0]
    matrix = covariance[indices[:, None], indices] * weights[indices]
    trace, transposed = matrix.trace(), matrix.T.ravel()
    second, third = matrix.ravel() @ transposed, (matrix @ matrix).ravel() @ transposed
    dof = second**3 / third**2
    return float(chdtrc(dof, max(dof + (squared_sums @ weights - trace) * second / third, 0)))


def _combine_pvalues(pvalues: Floats, weights: Floats) -> float:
    """Return the Cauchy combination, whose tail is valid under any correlation of the tests."""
    quantiles = 1 / np.tan(np.pi * pvalues.clip(1e-300, _MAX_COMBINED_PVALUE))
    return min(_SIZE_CORRECTION * math.atan2(weights.sum(), weights @ quantiles) / math.pi, 1.0)
