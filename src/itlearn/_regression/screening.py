"""The outlier screen of every regressor: a robust fit, its local scale, and the tail model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from itlearn._regression.scale_model import ScaleModel, Subgroups, estimate_median, fit_scale_model
from itlearn._stats.subsample import subsample_strided
from itlearn._stats.tails import Core, TailModel, interpolate_ramp
from itlearn._utils.arrays import Floats

_MAX_TIE_SAMPLES = 2**15
_MAX_POINT_MASS_RATIO = 0.1  # to the other rows, in the reference distribution
_POINT_MASS_MAJORITY_RANGE = (0.4, 0.5)
_MIN_RESIDUAL_DOF = 3
_MAX_ITER = 6
_HUBER_THRESHOLD = 2.0  # in standard deviations of the core
_EXTRAPOLATION_FRACTION = 0.1
_OUTLIER_WEIGHT = 1e-10
_CONVERGED_CHANGE = 0.3  # in standard deviations of the core
_OVERSHOOT_RANGE = (0.75, 0.9)  # of a residual, over its fitted value's distance from the median
_MAX_FOLLOWED_RESIDUAL_RATIO = 0.5
_MIN_FOLLOWED_ROWS = 1.5


class WeightedFit(NamedTuple):
    params: Floats
    fitted: Floats
    variances: Floats | float = 0.0  # the diagonal of J (J'WJ)^-1 J'


Refit = Callable[[Floats, Floats], WeightedFit]
"""Maps row weights W and initial parameters to the weighted least-squares fit."""


class TargetTies(NamedTuple):
    """The repeated values of a target: zeros, its most frequent value, and rounding."""

    zero: float  # the value that is 0 in the user's units
    zero_fraction: float
    mode: float
    mode_fraction: float
    step: float  # the typical difference between values, times the fraction that are tied

    @classmethod
    def from_samples(cls, targets: Floats, counts: Floats, zero: float = 0.0) -> Self:
        rows = subsample_strided(len(targets), _MAX_TIE_SAMPLES)
        values, indices = np.unique(targets[rows], return_inverse=True)
        totals, total = np.bincount(indices, counts[rows]), counts[rows].sum()
        repeats = np.maximum(totals - 1, 0) / total
        step = float(np.median(np.diff(values)) * repeats.sum()) if len(values) > 1 else 0.0
        mode = int(repeats.argmax())
        zero_fraction = float(repeats[values == zero].sum())
        return cls(zero, zero_fraction, float(values[mode]), float(repeats[mode]), step)

    def compute_reference_factors(self, targets: Floats) -> Floats | float:
        """Downweight point masses, which a constant fits exactly, and which have no scale."""
        factors: Floats | float = 1.0
        for value, fraction in (self.zero, self.zero_fraction), (self.mode, self.mode_fraction):
            if fraction > (limit := _MAX_POINT_MASS_RATIO * (1 - fraction)):
                factors = np.where(targets == value, limit / fraction, factors)
        return factors

    def restore_point_masses(self, targets: Floats, inlier_weights: Floats) -> Floats:
        """Keep zeros, and any value that fills most rows; a rarer one may be a sentinel code."""
        is_majority = interpolate_ramp(self.mode_fraction, *_POINT_MASS_MAJORITY_RANGE)
        weights, is_mode = inlier_weights.copy(), targets == self.mode
        weights[is_mode] = np.maximum(weights[is_mode], is_majority)
        weights[targets == self.zero] = 1
        return weights


@dataclass(frozen=True)
class Observations:
    """The rows of one target, in the units of the model that is fitted to them."""

    covariates: Floats  # on which the scale of the noise may depend
    targets: Floats
    counts: Floats  # 1 for a typical row
    ties: TargetTies
    resolution: float  # smaller residuals are rounding error
    is_symmetric: bool = False  # whether the noise is known to be
    is_pure_noise: bool = False  # whether the model is known to describe the mean

    @cached_property
    def reference_counts(self) -> Floats:
        return self.counts * self.ties.compute_reference_factors(self.targets)

    def can_screen(self, n_params: int) -> bool:
        """Return whether enough rows remain, after a fit, to tell one outlier from the others."""
        n_rows = np.minimum(self.reference_counts, 1).sum()
        return bool(n_rows > n_params + _MIN_RESIDUAL_DOF - 0.5)


def normalize_counts(weights: Floats) -> Floats:
    """Divide by the typical multiplicity, since copies of a whole table add no evidence."""
    return weights / max(np.median(weights[subsample_strided(len(weights), _MAX_TIE_SAMPLES)]), 1)


@dataclass(frozen=True)
class OutlierScreen:
    """A fitted screen, which also applies to rows that it has not seen."""

    ties: TargetTies
    scale_model: ScaleModel
    subgroups: Subgroups
    center: float  # of the residuals
    min_scale: float  # relative to the typical row's
    tail_model: TailModel

    def predict_scales(self, covariates: Floats, fitted: Floats) -> Floats:
        if self.scale_model.is_constant:
            return np.broadcast_to(1.0, len(fitted))
        return np.maximum(self.scale_model.predict_scales(covariates, fitted), self.min_scale)

    def standardize_residuals(
        self, covariates: Floats, fitted: Floats, targets: Floats
    ) -> tuple[Floats, Floats]:
        """Return the residuals as the tail model sees them, and `predict_scales`."""
        scales = self.predict_scales(covariates, fitted)
        residuals = targets - fitted
        residuals -= self.center
        residuals /= scales * self.subgroups.predict_factors(covariates)
        return residuals, scales

    def compute_inlier_weights(self, standardized: Floats, targets: Floats) -> Floats:
        weights = self.tail_model.compute_inlier_weights(standardized)
        return self.ties.restore_point_masses(targets, weights)


class Screening(NamedTuple):
    screen: OutlierScreen
    inlier_weights: Floats  # from 0 for an outlier to 1
    scales: Floats  # of the noise, relative to the typical row's
    standardized_residuals: Floats
    fit: WeightedFit  # from which the rows were judged


def screen_outliers(
    observations: Observations, start: WeightedFit, n_params: float, refit: Refit | None = None
) -> Screening:
    """Screen the rows from a high-breakdown `start`. Without `refit` that fit is final."""
    screening = _iterate_screen(observations, start, n_params, refit)
    if refit is not None and (fit := _refit_abandoned_rows(observations, screening, refit)):
        return _iterate_screen(observations, fit, n_params, refit)
    return screening


def _refit_abandoned_rows(
    observations: Observations, screening: Screening, refit: Refit
) -> WeightedFit | None:
    """Return a fit that includes the flagged rows that are only a lack of fit, if there are any.

    Where the mean bends, a robust fit follows the majority and abandons one end of the features.
    Unlike recording errors, those targets still deviate in the predicted direction, and they
    predict each other.
    """
    counts, targets = observations.reference_counts, observations.targets
    inlier_weights, fitted = screening.inlier_weights, screening.fit.fitted
    if counts @ (1 - inlier_weights) < _MIN_FOLLOWED_ROWS:
        return None
    distances = np.abs(targets - fitted)
    effects = np.abs(fitted - estimate_median(fitted, counts)) + observations.resolution
    has_predicted_sign = 1 - interpolate_ramp(distances / effects, *_OVERSHOOT_RANGE)
    candidates = (1 - inlier_weights) * has_predicted_sign
    if counts @ candidates < _MIN_FOLLOWED_ROWS:
        return None
    weights = inlier_weights + candidates + _OUTLIER_WEIGHT
    fit = refit(counts * weights, screening.fit.params)
    complements = 1 - np.minimum(counts, 1) * weights * fit.variances
    limits = _MAX_FOLLOWED_RESIDUAL_RATIO * complements * distances
    is_followed = np.abs(targets - fit.fitted) < limits  # by its leave-one-out residual
    n_followed = counts @ (candidates * is_followed)
    return fit if n_followed > max(_MIN_FOLLOWED_ROWS, float(counts @ candidates) / 2) else None


def _iterate_screen(
    observations: Observations, fit: WeightedFit, n_params: float, refit: Refit | None
) -> Screening:
    """Alternate between the scale model, the tail model and a Huber step on the inliers."""
    fitted = fit.fitted
    covariates, targets, ties = observations.covariates, observations.targets, observations.ties
    counts = observations.reference_counts
    resolution = max(observations.resolution, ties.step)
    subgroups = Subgroups.from_covariates(covariates)
    residuals = targets - fitted
    level = _estimate_level(targets - ties.zero, counts)
    prior_knowledge = (
        n_params,
        resolution,
        level,
        observations.is_symmetric,
        observations.is_pure_noise,
    )
    tail_model = TailModel.from_samples(residuals, counts, *prior_knowledge)
    inlier_weights, scales = tail_model.compute_inlier_weights(residuals), np.ones(len(targets))
    standardized = residuals
    studentizers: Floats | float = 1.0
    for iteration in range(_MAX_ITER):
        previous_fitted, previous_weights, core = fitted, inlier_weights, tail_model.core
        if refit is not None:
            weights = _compute_huber_weights(standardized, core, inlier_weights, studentizers)
            # Squared, they are Cauchy's: doubtful rows then cannot pull the fit and so look nearer.
            # A line keeps Huber's, which do not abandon the rows that it fits poorly.
            weights = weights ** (2 if observations.is_pure_noise else 1) / scales**2
            _, fitted, variances = fit = refit(counts * weights, fit.params)
            leverages = np.minimum(counts, 1) * weights * variances
            studentizers = _compute_studentizers(leverages, variances / scales**2, n_params, counts)
        residuals = targets - fitted
        inlier_counts = counts * inlier_weights + 1e-300
        center = estimate_median(residuals, inlier_counts / scales)
        residuals = (residuals - center) / studentizers
        distances = np.abs(residuals) + resolution / 2 + 1e-300
        scale_model = fit_scale_model(covariates, fitted, distances, inlier_counts)
        typical_scale = float(np.exp(inlier_counts @ np.log(distances) / inlier_counts.sum()))
        screen = OutlierScreen(
            ties, scale_model, subgroups, center, min(resolution / typical_scale, 1), tail_model
        )
        noise_scales = screen.predict_scales(covariates, fitted)
        subgroups = subgroups.fit(covariates, distances / noise_scales, counts)
        scales = noise_scales * subgroups.predict_factors(covariates)
        standardized = residuals / scales
        tail_model = TailModel.from_samples(standardized, counts, *prior_knowledge)
        inlier_weights = tail_model.compute_inlier_weights(standardized)
        changes = np.abs(fitted - previous_fitted) / scales * inlier_weights
        has_converged = (
            np.abs(inlier_weights - previous_weights) @ counts < 0.05 + 1e-3 * counts.sum()
            and counts @ changes / counts.sum() < _CONVERGED_CHANGE * tail_model.core.scale
        )
        if has_converged and (iteration or refit is None or inlier_weights.min() == 1):
            break
    return Screening(
        replace(screen, subgroups=subgroups, tail_model=tail_model),
        ties.restore_point_masses(targets, inlier_weights),
        noise_scales,
        standardized,
        fit,
    )


def _estimate_level(values: Floats, counts: Floats) -> float:
    """Return the median of a target that is not negative, and otherwise infinity."""
    return estimate_median(values, counts) if values.min() >= 0 else np.inf


def _compute_huber_weights(
    standardized: Floats, core: Core, inlier_weights: Floats, studentizers: Floats | float
) -> Floats:
    """Outliers keep a tiny weight, which matters only where no inlier determines a parameter.

    That weight falls with the squared residual before division by `studentizers`, so a row's
    leverage stays tiny however extreme its features are.
    """
    factors = 1 / np.hypot(1, (standardized - core.center) / (_HUBER_THRESHOLD * core.scale))
    floors = _OUTLIER_WEIGHT * np.square(factors / np.maximum(studentizers, 1))
    return np.asarray(factors * inlier_weights + floors)


def _compute_studentizers(
    leverages: Floats, variances: Floats, n_params: float, counts: Floats
) -> Floats:
    """Return the divisors that give leave-one-out residuals, on the scale of the noise.

    Far outside the other rows, the variance of extrapolation would excuse any residual, including
    that of a mistyped feature. So beyond a typical value only a fraction of it counts.
    """
    complements = np.maximum(1 - leverages, 1e-6)
    variances = variances / complements
    limit = 5 * n_params / max(counts.sum() - n_params, 1)
    variances = np.minimum(variances, np.maximum(limit, _EXTRAPOLATION_FRACTION * variances))
    return np.asarray(complements * np.sqrt(1 + variances))
