"""The linear fit of one target: a high-breakdown start, the outlier screen, and the estimate."""

from dataclasses import dataclass, replace

import numpy as np

from itlearn._regression.covariance import Dependence, Sampling
from itlearn._regression.design import Design
from itlearn._regression.distinct_rows import (
    Standardization,
    find_distinct_rows,
    fit_standardization,
)
from itlearn._regression.least_trimmed_squares import fit_least_trimmed_squares
from itlearn._regression.pipeline import Estimate, FitSettings, RowWeights, estimate_coefficients
from itlearn._regression.scale_model import Subgroups
from itlearn._regression.screening import (
    Observations,
    OutlierScreen,
    Screening,
    TargetTies,
    WeightedFit,
    normalize_counts,
    screen_outliers,
)
from itlearn._stats.subsample import subsample_strided
from itlearn._stats.tails import TailModel
from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.progress import ProgressCallback
from itlearn.criteria import Criterion

_EXACT_FIT_TOLERANCE = 1e-10  # relative to the targets; smaller residuals are rounding error
_MIN_SEARCH_SAMPLES = 600
_MAX_SCREEN_SAMPLES = 2**14
_MIN_SUBGROUP_SAMPLES = 64


@dataclass(frozen=True)
class LinearScreen:
    screen: OutlierScreen
    coefficients: Floats  # of the robust fit, from which outliers are judged


@dataclass(frozen=True)
class LinearFit:
    coefficients: Floats  # slopes, then the intercept
    covariance: Floats
    bandwidth: float
    inlier_weights: Floats
    standardization: Standardization
    estimate: Estimate  # in standardised units
    screen: LinearScreen | None

    @property
    def outliers(self) -> Mask:
        return self.inlier_weights < 0.5

    @property
    def n_iter(self) -> int:
        return self.estimate.n_iter


def fit_linear_model(
    x: Floats,
    y: Floats,
    weights: Floats,
    criterion: Criterion,
    bandwidth: float | None,
    through_origin: bool,
    report: ProgressCallback,
    *,
    is_independent: bool = True,
    sampling: Sampling | None = None,
) -> LinearFit:
    """Fit the vector `y`; `weights` are in effective rows, and a `bandwidth` of None is selected.

    `is_independent` states that the errors do not depend on `x`.
    """
    report("sorting rows")
    rows = find_distinct_rows(x, y, weights)
    standardization = fit_standardization(x, y, rows.indices, not through_origin)
    design = standardization.build_design(x, y, rows.inverse_indices, len(rows.indices))
    y_scale, sampling = standardization.scale[-1], sampling or Sampling()
    settings = FitSettings(
        criterion, bandwidth and bandwidth / y_scale, is_independent, None, report
    )
    is_unweighted = bool((weights == 1).all())
    totals = rows.sum_duplicates(None if is_unweighted else weights)
    is_dependent = sampling.is_serial or sampling.groups is not None
    is_counted = sampling.is_frequency or is_unweighted
    row_weights = RowWeights(
        totals,
        totals if is_counted else rows.sum_duplicates(weights**2),
        totals if is_counted else rows.sum_duplicates(None),
        Dependence(rows.inverse_indices, weights, sampling.groups) if is_dependent else None,
    )
    counts = normalize_counts(totals)
    ties = TargetTies.from_samples(design.y, counts, standardization.target_zero)
    resolution = max(16 * standardization.rounding_errors.max(), _EXACT_FIT_TOLERANCE)
    observations = Observations(design.x, design.y, counts, ties, 10 * resolution)

    ones = np.broadcast_to(1.0, len(totals))
    screen, inlier_weights, scales = None, ones, ones
    if not settings.is_least_squares and observations.can_screen(design.x.shape[1]):
        report("looking for outliers")
        screen, inlier_weights, scales = _screen_linear_model(design, observations)
    inverse_indices = rows.inverse_indices
    del rows, observations, counts  # each holds a value for every row
    estimate = estimate_coefficients(
        design, row_weights, inlier_weights, scales, ties, resolution, settings
    )
    return LinearFit(
        *standardization.unscale(estimate.coefficients, estimate.covariance),
        estimate.bandwidth * y_scale,
        np.append(inlier_weights, 1.0).take(inverse_indices),
        standardization,
        estimate,
        screen,
    )


def _screen_linear_model(
    design: Design, observations: Observations
) -> tuple[LinearScreen, Floats, Floats]:
    """Fit the screen to a bounded sample; return it, and all rows' inlier weights and scales."""
    rows = _select_screening_rows(design.x)
    sample = design.take_rows(rows)
    screening = _screen_sample(
        sample,
        replace(
            observations, covariates=sample.x, targets=sample.y, counts=observations.counts[rows]
        ),
    )
    screen, coefficients = screening.screen, screening.fit.params
    if len(rows) == len(design.y):
        return LinearScreen(screen, coefficients), screening.inlier_weights, screening.scales
    fitted = design.multiply(coefficients)
    standardized, scales = screen.standardize_residuals(design.x, fitted, design.y)
    standardized[rows] = screening.standardized_residuals
    core = screen.tail_model.core
    histograms = core.count_values(standardized, observations.reference_counts)
    screen = replace(
        screen, tail_model=TailModel.from_histograms(core, histograms, len(design.x.T))
    )
    inlier_weights = screen.compute_inlier_weights(standardized, design.y)
    return LinearScreen(screen, coefficients), inlier_weights, scales


def _select_screening_rows(x: Floats) -> Integers:
    """Return a strided sample, with enough rows of each rare indicator to judge its subgroup."""
    stride = subsample_strided(len(x), max(_MAX_SCREEN_SAMPLES, 40 * x.shape[1]))
    parts = [np.arange(len(x))[stride]]
    if stride.step > 1:
        subgroups = Subgroups.from_covariates(x[:, :-1])
        is_rare = subgroups.build_indicators(x[stride]).sum(axis=0) < _MIN_SUBGROUP_SAMPLES
        for column, baseline in zip(
            subgroups.columns[is_rare], subgroups.baselines[is_rare], strict=True
        ):
            members = np.flatnonzero(x[:, column] != baseline)
            parts.append(members[:: 1 + len(members) // (2 * _MIN_SUBGROUP_SAMPLES)])
    return np.unique(np.concatenate(parts)) if len(parts) > 1 else parts[0]


def _screen_sample(design: Design, observations: Observations) -> Screening:
    coefficients = fit_trimmed_subsample(design, observations.reference_counts)
    n_params = design.solve(observations.counts).basis.shape[1]

    def refit(weights: Floats, _: Floats) -> WeightedFit:
        solution = design.solve(weights)
        fitted = design.multiply(solution.coefficients)
        return WeightedFit(solution.coefficients, fitted, design.compute_variances(solution))

    start = WeightedFit(coefficients, design.multiply(coefficients))
    return screen_outliers(observations, start, n_params, refit)


def fit_trimmed_subsample(design: Design, weights: Floats) -> Floats:
    """Fit least trimmed squares to a systematic sample drawn in proportion to `weights`."""
    n_distinct, n_params = len(weights), design.x.shape[1]
    size = max(_MIN_SEARCH_SAMPLES, 12 * n_params)
    if n_distinct <= size and np.ptp(weights) == 0:
        size = n_distinct
    cumulative = np.cumsum(weights)
    rows = cumulative.searchsorted((np.arange(size) + 0.5) * (cumulative[-1] / size))
    coverage = (1 + n_params / min(np.minimum(weights, 1).sum(), size)) / 2
    return fit_least_trimmed_squares(design.x[rows], design.y[rows], coverage)
