"""The regularisation path of a log bias field, and the selection of a fit on it.

Every degree of freedom lowers the entropy, because anatomy also varies smoothly. Anatomy is
therefore treated as noise, whose level is estimated on the rougher half of the basis, where a bias
field has almost no power. An F-statistic decides whether there is a field, and Mallows' Cp selects
its stiffness.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from itlearn._optimize import minimize_lbfgs
from itlearn._utils.arrays import Floats
from itlearn._utils.progress import ProgressCallback
from itlearn.criteria import ErrorEntropy
from itlearn.imaging._polynomial_basis import PolynomialBasis

_BANDWIDTH = 0.02  # in log intensity
_PATH_STIFFNESSES = (10.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
# Anatomy has most of its power at low spatial frequencies, so its F-statistic is far above 1: up
# to 11 on slices and 23 on volumes of heads without a field.
_F_THRESHOLD_BY_N_DIMS = {2: 13.0, 3: 28.0}
_COST_BY_N_DIMS = {2: 6.5, 3: 10.0}  # of a degree of freedom in Cp, in noise levels
_SHRINKAGE_EXPONENT = 4  # at twice the threshold, 94% of the field is kept
_MIN_FISHER_INFORMATION = 1.0  # that of log intensities with a standard deviation of 1


@dataclass(frozen=True)
class _PathPoint:
    stiffness: float
    coefficients: Floats
    entropy: float
    gradient: Floats  # of `entropy`, with respect to `coefficients`
    fisher_information: float  # approximates the second derivative for each coefficient


def fit_log_field(
    log_intensities: Floats, basis: PolynomialBasis, stiffness: float, report: ProgressCallback
) -> Floats:
    """Return the coefficients that minimise the entropy, with a penalty of weight `stiffness`."""
    stiffnesses = [*(value for value in _PATH_STIFFNESSES if value > stiffness), stiffness]
    *_, last = _trace_path(log_intensities, basis, stiffnesses, report)
    return last.coefficients


def select_log_field(
    log_intensities: Floats, basis: PolynomialBasis, report: ProgressCallback
) -> tuple[Floats, float]:
    """Return the coefficients and the stiffness of the best fit; 0 and infinity for no field."""
    no_field, *fits = _trace_path(log_intensities, basis, _PATH_STIFFNESSES, report)
    gains = no_field.entropy - np.array([fit.entropy for fit in fits])
    noise_levels = np.array([_estimate_noise_level(fit, basis) for fit in fits])
    degrees_of_freedom = np.array([_compute_degrees_of_freedom(fit, basis) for fit in fits])
    threshold = _F_THRESHOLD_BY_N_DIMS[basis.n_dims]
    f_statistic = np.max(gains / (noise_levels * degrees_of_freedom))
    if f_statistic <= threshold:
        return no_field.coefficients, no_field.stiffness
    costs = _COST_BY_N_DIMS[basis.n_dims] * np.median(noise_levels) * degrees_of_freedom
    best = fits[np.argmax(gains - costs)]
    # The field tends to zero at the threshold, so that the result is continuous there.
    shrinkage = 1 - (threshold / f_statistic) ** _SHRINKAGE_EXPONENT
    return shrinkage * best.coefficients, best.stiffness


def _estimate_noise_level(fit: _PathPoint, basis: PolynomialBasis) -> float:
    """Return the mean decrease of the entropy that one rough polynomial gives without a penalty.

    It is at least that of the sampling error, which a noise-free image would otherwise lack.
    """
    is_rough = basis.bending_energies >= np.median(basis.bending_energies[basis.variances > 0.5])
    unpenalized = fit.coefficients * basis.variances - fit.gradient / fit.fisher_information
    power = np.square(unpenalized[is_rough]).sum() / basis.variances[is_rough].sum()
    return float(max(fit.fisher_information * power, 1 / basis.n_samples)) / 2


def _compute_degrees_of_freedom(fit: _PathPoint, basis: PolynomialBasis) -> float:
    """Return the trace of the smoother matrix of the linearised fit."""
    shrinkages = 1 / (1 + fit.stiffness * basis.bending_energies / fit.fisher_information)
    return float(shrinkages @ basis.variances)


def _trace_path(
    log_intensities: Floats,
    basis: PolynomialBasis,
    stiffnesses: Iterable[float],
    report: ProgressCallback,
) -> Iterator[_PathPoint]:
    """Yield the zero field, then the fit at each stiffness, initialised by the one before.

    A flexible fit from zero can end in a local minimum that maps one tissue onto another.
    A global scale factor is a shift of the log intensities, to which entropy is invariant, so no
    fit can lower the entropy by darkening the image.
    """
    criterion, sample_weights = ErrorEntropy(), np.full(basis.n_samples, 1 / basis.n_samples)

    def evaluate_point(stiffness: float, coefficients: Floats) -> _PathPoint:
        corrected = log_intensities - basis.evaluate_at_samples(coefficients)
        entropy, grad_corrected = criterion.evaluate(corrected, _BANDWIDTH, sample_weights)
        score_variance = basis.n_samples * float(grad_corrected @ grad_corrected)
        information = max(score_variance, _MIN_FISHER_INFORMATION)
        gradient = -basis.compute_vjp(grad_corrected)
        return _PathPoint(stiffness, coefficients, entropy, gradient, information)

    def minimize_from(initial: _PathPoint, stiffness: float) -> Floats:
        penalties = stiffness * basis.bending_energies

        def add_penalty(point: _PathPoint) -> tuple[float, Floats]:
            penalty_gradient = penalties * point.coefficients
            penalty = float(point.coefficients @ penalty_gradient) / 2
            return point.entropy + penalty, point.gradient + penalty_gradient

        return minimize_lbfgs(
            lambda coefficients: add_penalty(evaluate_point(stiffness, coefficients)),
            initial.coefficients,
            preconditioner=(penalties + initial.fisher_information) ** -0.5,
            initial_evaluation=add_penalty(initial),
            gradient_tolerance=3e-3,
            value_tolerance=5e-5,
            max_iter=100,
        ).params

    point = evaluate_point(math.inf, np.zeros(len(basis.variances)))
    yield point
    for stiffness in stiffnesses:
        report(f"stiffness {stiffness:g}")
        point = evaluate_point(stiffness, minimize_from(point, stiffness))
        yield point
