"""Mutual information between two columns, from their ranks."""

import math

import numpy as np

from itlearn._measures.auto.rank_bias import estimate_rank_bias
from itlearn._measures.auto.rank_ksg import estimate_rank_ksg_information
from itlearn._measures.auto.rank_regression import RankRegression, fit_rank_regression
from itlearn._measures.estimate import Estimate, update_estimate
from itlearn._measures.ksg import KSG_NOISE_FACTOR
from itlearn._measures.selection import (
    add_smoothing_bias,
    average_candidates,
    blend_estimates,
    compute_weight,
)
from itlearn._measures.ties import compute_normal_quantiles, invert_permutation
from itlearn._utils.arrays import Floats, Integers

CORRELATION_TOLERANCE = 1e-12
_MIN_SAMPLES = 12  # with fewer, ranks can agree by chance, and neighbours are not local
_REGRESSION_NOISE_FACTOR = 1.2  # relative to a chi-squared statistic, for the better direction
# The neighbour search is skipped where the regression's residuals pass their test. The test is
# weak in short samples, so its threshold grows as the logarithm of n_samples over this count.
_SCREEN_SAMPLES, _MAX_SCREEN_Z_THRESHOLD = 135, 2.0


def estimate_pair_information(x_order: Integers, y_rank_by_row: Integers) -> Estimate:
    """Choose among the Gaussian copula, a smooth regression and the KSG estimator.

    `x_order` is the argsort of one column, and `y_rank_by_row` has the ranks of the other.
    """
    n_samples, y_ranks = len(x_order), y_rank_by_row[x_order]
    fit = fit_rank_regression(y_ranks)
    if fit.correlation**2 > 1 - CORRELATION_TOLERANCE:
        return estimate_equal_rank_information(n_samples)
    gaussian = _estimate_by_gaussian_copula(fit.correlation, x_order, y_rank_by_row)
    if n_samples < _MIN_SAMPLES:
        return add_smoothing_bias(gaussian, KSG_NOISE_FACTOR / math.sqrt(n_samples))
    regression = _estimate_by_regression(fit, x_order, y_rank_by_row)
    estimate = average_candidates(gaussian, regression)
    largest: float = max(estimate, regression)
    z_score = fit.test_residuals()
    threshold = min(math.log(n_samples / _SCREEN_SAMPLES), _MAX_SCREEN_Z_THRESHOLD)
    if (screen_weight := min(z_score - threshold, 1)) > 0:
        ksg = estimate_rank_ksg_information(x_order, y_ranks)
        if ksg.saturated:
            return ksg
        gain = max(ksg - estimate, 0)  # both are lower bounds
        largest = max(largest, estimate + screen_weight * gain)
        weight = screen_weight * max(
            compute_weight(gain, math.hypot(estimate.noise, ksg.noise)), compute_weight(z_score, 1)
        )
        ksg = update_estimate(ksg, estimate + gain)
        estimate = blend_estimates(estimate, ksg, weight, screen_weight * gain)
    return add_smoothing_bias(estimate, *estimate_rank_bias(estimate, gaussian, largest, n_samples))


def estimate_equal_rank_information(n_samples: int) -> Estimate:
    """Return the estimate for two columns of equal ranks, which is saturated unless by chance."""
    level = compute_saturation_level(n_samples)
    if n_samples < _MIN_SAMPLES:
        return update_estimate(Estimate(level, "ranks", level), may_be_biased=True)
    return Estimate(level, "ranks", saturated=True)


def compute_saturation_level(n_samples: int) -> float:
    """Return approximately the largest information that a neighbour estimate can reach."""
    return math.log(n_samples)


def _estimate_by_gaussian_copula(
    correlation: float, x_order: Integers, y_rank_by_row: Integers
) -> Estimate:
    n_samples, squared = len(x_order), correlation**2

    def compute_terms() -> Floats:
        x, y = compute_normal_quantiles(n_samples)[[invert_permutation(x_order), y_rank_by_row]]
        return np.asarray((correlation * x * y - squared * (x**2 + y**2) / 2) / (1 - squared))

    estimate = Estimate(
        -math.log1p(-squared) / 2 - 1 / (2 * n_samples),
        "gaussian copula",
        math.sqrt((squared + 0.5 / n_samples) / n_samples),
    )
    estimate.noise, estimate.compute_terms = math.sqrt(0.5) / n_samples, compute_terms
    return estimate


def _estimate_by_regression(
    fit: RankRegression, x_order: Integers, y_rank_by_row: Integers
) -> Estimate:
    n_samples, n_terms, variance = len(x_order), fit.n_nonlinear_terms, fit.residual_variance
    overfit_bias = (1 + n_terms + math.sqrt(n_terms)) / (2 * n_samples - n_terms - 4)
    noise = _REGRESSION_NOISE_FACTOR * math.sqrt(n_terms / 2) / (n_samples - n_terms)

    def compute_terms() -> Floats:
        ranks = [invert_permutation(x_order), y_rank_by_row]
        regressor, response = ranks[::-1] if fit.is_reversed else ranks
        scores = compute_normal_quantiles(n_samples)[response]
        return np.asarray((scores**2 - fit.residuals[regressor] ** 2 / variance) / 2)

    stderr = math.sqrt((1 - variance) / n_samples + noise**2)
    estimate = Estimate(-math.log(variance) / 2 - overfit_bias, "regression", stderr)
    estimate.noise, estimate.compute_terms = noise, compute_terms
    return estimate
