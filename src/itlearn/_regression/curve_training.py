"""The fit of a curve: the screen and the estimate of every regressor, on its linearisation."""

from dataclasses import replace

import numpy as np

from itlearn._regression.covariance import Dependence, Sampling
from itlearn._regression.curve_initialization import search_robust_fits
from itlearn._regression.curve_least_squares import minimize_least_squares
from itlearn._regression.curve_model import Curve
from itlearn._regression.pipeline import Estimate, FitSettings, RowWeights, estimate_coefficients
from itlearn._regression.screening import Observations, TargetTies, WeightedFit, screen_outliers
from itlearn._utils.arrays import Floats

_MAX_SEARCH_SAMPLES = 4096
_COST_TOLERANCE = 1e-12
_MAX_REFIT_ITER = 20
_MAX_FOLLOWED_RESIDUAL_RATIO = 0.3
_MIN_FOLLOWED_OUTLIERS = 3


def fit_curve(
    curve: Curve, settings: FitSettings, sampling: Sampling, max_iter: int, absolute_sigma: bool
) -> tuple[Estimate, Floats]:
    """Return the estimate and the inlier weights.

    With `absolute_sigma`, the covariance is that for noise of unit variance.
    """
    ones, observations = np.ones(curve.y.size), _build_observations(curve, settings)
    sample = curve.subsample(_MAX_SEARCH_SAMPLES) or curve
    plain_params, converged = _solve(sample, np.ones(sample.y.size), curve.initial_params, max_iter)
    if not np.isfinite(curve.compute_residuals(plain_params)).all():
        sample = curve
        plain_params, converged = _solve(curve, ones, curve.initial_params, max_iter)
    starts, inlier_weights, scales = [plain_params], ones, ones
    if not settings.is_least_squares and observations.can_screen(len(plain_params)):
        settings.report("looking for outliers")
        params, inlier_weights, scales = _screen_curve(sample, plain_params, settings, max_iter)
        if sample is not curve:
            params = params if np.isfinite(curve.predict(params)).all() else plain_params
            robust_fit = WeightedFit(params, curve.predict(params))
            _, inlier_weights, scales, *_ = screen_outliers(observations, robust_fit, 0)
        starts += [params, curve.initial_params] if sample is curve else [params]

    # Least squares on the inliers, from every start, so that no known point is better.
    mean_params = plain_params
    if len(starts) > 1 or sample is not curve:
        fits = [(plain_params, converged)] if sample is curve and inlier_weights.min() == 1 else []
        starts = starts[1:2] if fits else starts
        fits += [_solve(curve, inlier_weights, start, max_iter) for start in starts]
        mean_params, converged = min(fits, key=lambda f: _sum_squares(curve, inlier_weights, f[0]))
    params, scales = mean_params, ones if settings.is_independent else scales
    if np.ptp(scales) > 0:
        params = _solve(curve, inlier_weights / scales**2, params, max_iter)[0]

    # A criterion with its own estimand is not shrunk, so it takes the scaled problem as given.
    divisors = ones if settings.estimates_mean else scales
    design = curve.linearize(params, divisors)
    is_dependent = sampling.is_serial or sampling.groups is not None
    dependence = Dependence(np.arange(len(ones)), ones, sampling.groups) if is_dependent else None
    estimate = estimate_coefficients(
        *(design, RowWeights(ones, ones, ones, dependence), inlier_weights, scales / divisors),
        *(observations.ties, curve.rounding_error, settings),
    )
    solution = design.solve(inlier_weights)
    if weight := estimate.entropy_weight:
        # The estimate is a change of the fitted values. The parameters that give it may lie along
        # a curve, so they are found by least squares and not by the linear step.
        step = estimate.coefficients - (1 - weight) * solution.coefficients
        fitted = weight * curve.predict(params) + (1 - weight) * curve.predict(mean_params)
        target = curve.replace_targets(fitted + design.multiply(step) * divisors)
        start = params if weight > 0.5 else mean_params
        mean_params = _solve(target, inlier_weights / scales**2, start, max_iter)[0]
    covariance = estimate.covariance
    if absolute_sigma:
        solution = curve.linearize(mean_params, ones).solve(inlier_weights)
        covariance = solution.basis @ solution.basis.T
    if solution.basis.shape[1] < len(params):
        covariance = np.full_like(covariance, np.nan)
    estimate = estimate._replace(
        coefficients=mean_params, covariance=covariance, converged=converged and estimate.converged
    )
    return estimate, inlier_weights


def _solve(curve: Curve, weights: Floats, start: Floats, max_iter: int) -> tuple[Floats, bool]:
    return minimize_least_squares(curve, weights, start, max_iter, None, _COST_TOLERANCE)


def _sum_squares(curve: Curve, weights: Floats, params: Floats) -> float:
    return float(np.nan_to_num(weights @ curve.compute_residuals(params) ** 2, nan=np.inf))


def _build_observations(curve: Curve, settings: FitSettings) -> Observations:
    counts = np.ones(curve.y.size)
    ties = TargetTies.from_samples(curve.targets, counts)
    resolution = max(100 * curve.rounding_error, 1e-9 * float(np.median(np.abs(curve.targets))))
    return Observations(
        curve.covariates,
        curve.targets,
        counts,
        ties,
        resolution,
        bool(settings.is_symmetric),
        is_pure_noise=True,
    )


def _screen_curve(
    curve: Curve, plain_params: Floats, settings: FitSettings, max_iter: int
) -> tuple[Floats, Floats, Floats]:
    """Return the robust parameters, the inlier weights and the local scales."""
    observations, ones = _build_observations(curve, settings), np.ones(curve.y.size)
    searched = replace(curve, min_residual=observations.ties.step / 2)
    params = search_robust_fits(searched, observations.reference_counts, plain_params, max_iter)

    def refit(weights: Floats, params: Floats) -> WeightedFit:
        params = minimize_least_squares(curve, weights, params, min(max_iter, _MAX_REFIT_ITER))[0]
        design = curve.linearize(params, ones)
        variances = design.compute_variances(design.solve(weights))
        return WeightedFit(params, curve.predict(params), variances)

    start = WeightedFit(params, curve.predict(params))
    screening = screen_outliers(observations, start, len(params), refit)
    params = screening.fit.params
    # A formula that does not quite describe the data can fit most values closely by abandoning a
    # peak or a tail. Unlike recording errors, those values are then followed by least squares.
    is_outlier = screening.inlier_weights < 0.5
    plain, robust = (abs(curve.compute_residuals(p)[is_outlier]) for p in (plain_params, params))
    if (
        len(plain) >= _MIN_FOLLOWED_OUTLIERS
        and np.median(plain / robust) < _MAX_FOLLOWED_RESIDUAL_RATIO
        and np.linalg.norm(plain) < _MAX_FOLLOWED_RESIDUAL_RATIO * np.linalg.norm(robust)
    ):
        return plain_params, ones, ones
    return params, screening.inlier_weights, screening.scales
