"""The estimate on screened rows: least squares, the criterion, shrinkage, and the covariance.

It works on a `Design`, which is a linear model or the linearisation of any other.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from itlearn._regression.binned_loss import ResidualGrid
from itlearn._regression.covariance import (
    MAX_SCORE_SAMPLES,
    Dependence,
    sample_influential_rows,
    sum_independent_products,
)
from itlearn._regression.criterion_fit import (
    ScaledProblem,
    compute_criterion_scores,
    estimate_symmetric_location,
    interpolate_criterion_scores,
    minimize_criterion,
)
from itlearn._regression.design import Design, LeastSquaresSolution
from itlearn._regression.screening import TargetTies
from itlearn._regression.shrinkage import (
    ResidualSummary,
    combine_covariances,
    compute_entropy_weight,
    estimate_symmetry,
    measure_discrepancy,
)
from itlearn._stats.scale import compute_weighted_std
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.parameter_validation import check_choice
from itlearn._utils.progress import ProgressCallback, ignore_progress
from itlearn._utils.threads import split_range
from itlearn.criteria import Criterion, SquaredError

_MIN_ROWS_PER_PARAMETER = 1000  # for the leverage of the criterion's fit to be negligible
_SATURATED_LEVERAGE = 1 - 1e-6
_BANDWIDTH_PER_TIED_FRACTION, _BANDWIDTH_PER_FITTED_FRACTION = 5.0, 6.0
_MAX_MIN_BANDWIDTH = 3.0  # in standard deviations of the residuals
_LOCATION_THRESHOLD = 3.0  # of a chi-squared statistic with one degree of freedom
_MAX_UNBINNED_RESIDUALS = 2**14


@dataclass(frozen=True)
class FitSettings:
    criterion: Criterion
    bandwidth: float | None = None  # None is selected from the residuals
    is_independent: bool = False  # whether the errors are known not to depend on the features
    is_symmetric: bool | None = None  # None is tested
    report: ProgressCallback = ignore_progress

    @property
    def is_least_squares(self) -> bool:
        return isinstance(self.criterion, SquaredError)

    @property
    def estimates_mean(self) -> bool:
        """Whether to shrink; a criterion that fixes the location defines its own estimand."""
        return not self.is_independent and self.criterion.ignores_shifts


@dataclass(frozen=True)
class RowWeights:
    totals: Floats  # the sample weight of each distinct row, in effective rows
    squares: Floats  # the sum of the squared weights of the rows merged into it
    multiplicities: Floats  # the number of those rows
    dependence: Dependence | None = None


class Estimate(NamedTuple):
    coefficients: Floats
    covariance: Floats
    degrees_of_freedom: float
    bandwidth: float = np.nan
    n_iter: int = 0
    converged: bool = True
    entropy_weight: float = 0.0
    symmetry: float = 0.0
    criterion_coefficients: Floats | None = None  # before shrinkage


@dataclass(frozen=True)
class EstimatorPair:
    """Least squares and the criterion's minimum, with the map from score sums to their errors."""

    mean_solution: LeastSquaresSolution
    weighted_solution: LeastSquaresSolution  # with the inverse squared scales
    criterion_coefficients: Floats
    mean_row: Floats  # of x
    scaled_mean_row: Floats  # of x / scale; 0 for a criterion that fixes the location
    variance_ratio: float = 1.0  # see `compute_variance_ratio`
    scale_spread: float = 0.0  # the standard deviation of the log scales
    tied_fraction: float = 0.0  # of the targets, at their most frequent value

    def compute_scores(
        self, x: Floats, residuals: Floats, psi: Floats, location_scores: Floats
    ) -> Floats:
        """Return the whitened scores of both estimators; `psi` is divided by the local scale."""
        whitened = x @ self.mean_solution.basis
        rank = whitened.shape[1]
        scores = np.empty((len(x), rank + self.weighted_solution.basis.shape[1] + 1))
        np.multiply(whitened, residuals[:, None], out=scores[:, :rank])
        if self.weighted_solution is not self.mean_solution:
            whitened = x @ self.weighted_solution.basis
        np.multiply(whitened, psi[:, None], out=scores[:, rank:-1])
        scores[:, -1] = location_scores
        return scores

    def compute_joint_covariance(self, meat: Floats) -> Floats:
        basis = self.weighted_solution.basis
        mean = self.scaled_mean_row @ basis
        hessian = np.eye(len(mean)) - (1 - self.variance_ratio) * np.outer(mean, mean)
        n_params, rank = self.mean_solution.basis.shape
        bread = np.zeros((2 * n_params, len(meat)))
        bread[:n_params, :rank] = self.mean_solution.basis
        bread[n_params:, rank:-1] = np.linalg.solve(hessian, basis.T).T
        bread[n_params:, -1] = bread[n_params:, rank:-1] @ mean
        return np.asarray(bread @ meat @ bread.T)

    def shrink(
        self, meat: Floats, dependent_meat: Floats, symmetry: float
    ) -> tuple[Floats, Floats, float]:
        """Return the coefficients, their covariance and the weight of the criterion's estimate."""
        mean_coefficients, _, root = self.mean_solution
        difference = self.criterion_coefficients - mean_coefficients
        joint_covariance = self.compute_joint_covariance(meat)
        discrepancy = measure_discrepancy(difference, joint_covariance, root)
        weight = compute_entropy_weight(discrepancy, symmetry, self.scale_spread)
        # Under skewness, the predicted total stays that of least squares.
        direction = self.weighted_solution.basis @ (self.mean_row @ self.weighted_solution.basis)
        overlap = self.mean_row @ self.mean_solution.basis
        total_weight = (1 - symmetry) * (overlap @ overlap) / (self.mean_row @ direction + 1e-300)
        operator = weight * (
            np.eye(len(root.T)) - total_weight * np.outer(direction, self.mean_row)
        )
        offset = operator @ difference
        if dependent_meat is not meat:
            joint_covariance = self.compute_joint_covariance(dependent_meat)
        # A kernel can align the residuals of correlated rows, so its own sandwich is too small.
        trust = symmetry * weight**2 if dependent_meat is meat else 0.0
        covariance = combine_covariances(joint_covariance, operator, offset, root, trust)
        return mean_coefficients + offset, covariance, weight


def validate_noise(noise: object) -> bool:
    """Return whether `noise` states that the errors are independent of the features."""
    check_choice("noise", noise, ("auto", "independent"))
    return noise == "independent"


def compute_min_bandwidth(ties: TargetTies, std: float, fitted_fraction: float) -> float:
    """Return the bandwidth below which a kernel resolves rounding, a point mass or overfitting."""
    relative = max(
        _BANDWIDTH_PER_TIED_FRACTION * ties.mode_fraction,
        _BANDWIDTH_PER_FITTED_FRACTION * fitted_fraction,
    )
    return max(ties.step / 2, std * min(relative, _MAX_MIN_BANDWIDTH))


def compute_loo_residuals(residuals: Floats, leverages: Floats, noise_std: float) -> Floats:
    """Return leave-one-out residuals (HC3); a row that is fitted exactly stands for the noise."""
    is_saturated = leverages > _SATURATED_LEVERAGE
    return np.where(is_saturated, noise_std, residuals / (1 - leverages + is_saturated))


def estimate_coefficients(
    design: Design,
    row_weights: RowWeights,
    inlier_weights: Floats,
    scales: Floats,
    ties: TargetTies,
    resolution: float,
    settings: FitSettings,
) -> Estimate:
    """Estimate the coefficients; residuals below `resolution` are rounding error."""
    total = float(row_weights.totals @ inlier_weights)
    weights = row_weights.totals * inlier_weights / total
    n_rows = float(row_weights.multiplicities @ inlier_weights)
    solution = design.solve(weights)
    n_params, rank = solution.basis.shape
    residuals = design.compute_residuals(solution.coefficients)
    residuals[weights == 0] = 0
    dof, std = max(n_rows - rank, 0.0), math.sqrt(weights @ residuals**2)
    covariance = np.full((n_params, n_params), 0.0 if dof > 1e-6 else np.nan)
    estimate = Estimate(solution.coefficients, covariance, dof)
    if dof <= 1e-6 or rank == 0 or std <= resolution:
        return estimate._replace(bandwidth=np.nan if settings.is_least_squares else resolution)

    mean_row, ones = design.multiply_transposed(weights), np.broadcast_to(1.0, len(weights))
    pair = EstimatorPair(solution, solution, solution.coefficients, mean_row, 0 * mean_row)
    problem, scaled_std = ScaledProblem(design, weights, ones, solution, residuals, mean_row), std
    if settings.estimates_mean and np.ptp(scales) > 0:
        problem = ScaledProblem.from_scales(design, weights, scales)
        scaled_std = math.sqrt(weights @ problem.residuals**2)
        spread = compute_weighted_std(np.log(scales), weights)
        pair = replace(pair, weighted_solution=problem.solution, scale_spread=spread)
    criterion, fit, summary = settings.criterion, None, None
    if not settings.is_least_squares:
        min_bandwidth = compute_min_bandwidth(ties, scaled_std, rank / n_rows)
        fit = minimize_criterion(
            problem, criterion, settings.bandwidth, min_bandwidth, settings.report
        )
        estimate = estimate._replace(
            bandwidth=fit.bandwidth, n_iter=fit.n_iter, converged=fit.converged
        )
        pair = replace(
            pair, criterion_coefficients=fit.coefficients, tied_fraction=ties.mode_fraction
        )
        squares = row_weights.squares * (inlier_weights / total) ** 2
        summary = summarize_residuals(fit.residuals, weights, squares, fit.bandwidth)
        del squares  # the peak of memory is still to come

    settings.report("standard errors")
    copy_weights, correction = weights / row_weights.multiplicities, math.sqrt(n_rows / dof)
    is_long = len(weights) > max(MAX_SCORE_SAMPLES, _MIN_ROWS_PER_PARAMETER * rank)
    rows: slice | Integers = slice(None)
    probabilities: Floats | float = 1.0
    if is_long and row_weights.dependence is None:
        sizes = residuals**2 + std**2 / 4
        sizes *= copy_weights
        sizes *= design.sketch_variances(solution)
        rows, probabilities = sample_influential_rows(sizes)
    sample, scales = design.take_rows(rows), problem.scales[rows]
    leverages = sample.compute_variances(solution) * copy_weights[rows]
    loo_residuals = compute_loo_residuals(residuals[rows], leverages, std * correction)
    psi = location_scores = loo_residuals
    if fit is not None and summary is not None:
        if problem.solution is not solution:
            leverages = sample.compute_variances(problem.solution) * copy_weights[rows] / scales**2
        scaled = fit.residuals[rows]
        if is_long:
            psi, ratio = interpolate_criterion_scores(criterion, summary, fit.bandwidth, scaled)
        else:
            psi, ratio = compute_criterion_scores(criterion, fit, weights, leverages)
        psi[leverages > _SATURATED_LEVERAGE] = scaled_std * correction
        if criterion.ignores_shifts:
            pair = replace(pair, scaled_mean_row=problem.mean_row, variance_ratio=ratio)
            psi += ratio * (weights @ fit.residuals)
            location_scores = ratio * compute_loo_residuals(scaled, leverages, scaled_std) - psi
        psi /= scales
    factors = inlier_weights[rows] / total

    def compute_scores(block: slice) -> Floats:
        arrays = (
            values[block] * factors[block] for values in (loo_residuals, psi, location_scores)
        )
        return pair.compute_scores(sample.x[block], *arrays)

    meat = dependent_meat = sum_independent_products(
        compute_scores, row_weights.squares[rows] / probabilities, sample.split_rows()
    )
    if row_weights.dependence is not None:
        dependent_meat, dof = row_weights.dependence.sum_score_products(compute_scores(slice(None)))
        estimate = estimate._replace(degrees_of_freedom=dof)
    return combine_estimates(estimate, pair, meat, dependent_meat, summary, settings)


def summarize_residuals(
    residuals: Floats, weights: Floats, squared_weights: Floats, bandwidth: float
) -> ResidualSummary:
    if len(residuals) <= _MAX_UNBINNED_RESIDUALS:
        has_weight = weights > 0
        return ResidualSummary(*(a[has_weight] for a in (residuals, weights, squared_weights)))
    grid = ResidualGrid.from_sample(residuals, weights, bandwidth)
    blocks = split_range(len(residuals), _MAX_UNBINNED_RESIDUALS)
    counts = np.sum([grid.count_residuals(residuals[rows], weights[rows]) for rows in blocks], 0)
    return ResidualSummary.from_histogram(grid.knots, counts, 1 / squared_weights.sum())


def combine_estimates(
    estimate: Estimate,
    pair: EstimatorPair,
    meat: Floats,
    dependent_meat: Floats,
    summary: ResidualSummary | None,
    settings: FitSettings,
) -> Estimate:
    """Complete the least-squares `estimate`, or move it to or towards the criterion's minimum.

    `summary` holds the residuals at that minimum, and is None for least squares.
    """
    basis = pair.mean_solution.basis
    n_params, rank = basis.shape
    if summary is None or (settings.estimates_mean and not np.isfinite(meat).all()):
        return estimate._replace(covariance=basis @ dependent_meat[:rank, :rank] @ basis.T)
    estimate = estimate._replace(criterion_coefficients=pair.criterion_coefficients)
    if not settings.estimates_mean:
        covariance = pair.compute_joint_covariance(dependent_meat)[n_params:, n_params:]
        return estimate._replace(
            coefficients=pair.criterion_coefficients, covariance=covariance, entropy_weight=1.0
        )

    symmetry = (
        estimate_symmetry(summary, pair.tied_fraction) if settings.is_symmetric is None else 0.0
    )
    coefficients, covariance, weight = pair.shrink(meat, dependent_meat, symmetry)
    if symmetry * weight:
        # The centre of symmetry is a more precise location than the mean, if the two agree.
        shift, variance = estimate_symmetric_location(
            settings.criterion, summary, estimate.bandwidth
        )
        shift *= symmetry * weight * min(_LOCATION_THRESHOLD * variance / (shift**2 or 1), 1) ** 2
        basis = pair.weighted_solution.basis
        offset = shift * basis @ (pair.scaled_mean_row @ basis)
        coefficients, covariance = coefficients + offset, covariance + np.outer(offset, offset)
    return estimate._replace(
        coefficients=coefficients, covariance=covariance, entropy_weight=weight, symmetry=symmetry
    )
