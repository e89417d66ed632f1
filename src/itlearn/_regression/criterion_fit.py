"""The minimum of a criterion on a `Design` whose residuals are divided by their local scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from itlearn._regression.design import Design, LeastSquaresSolution
from itlearn._regression.shrinkage import ResidualSummary
from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats
from itlearn._utils.progress import ProgressCallback
from itlearn.criteria import Criterion, ErrorEntropy, InformationPotential
from itlearn.criteria._base import evaluate_symmetrized
from itlearn.training import TrainingResult, train
from itlearn.training._bandwidth import BandwidthScore, score_bandwidth
from itlearn.training._loop import TrainingProblem, compute_step_tolerance, run_lbfgs

_MAX_PILOT_SAMPLES = 2**15
_MAX_LEVERAGE = 0.9
_DIFFERENCE_STEP = 0.1  # in bandwidths
_MIN_VARIANCE_RATIO = 1e-6
_MAX_NEWTON_ITER = 6
_EXPECTED_CONTRACTION, _MAX_CONTRACTION = 0.2, 0.6  # of a Newton step, relative to the last


@dataclass(frozen=True)
class _SymmetrizedCriterion(Criterion):
    inner: Criterion

    @property
    def width_range(self) -> tuple[float, float]:  # type: ignore[override]
        return self.inner.width_range

    def evaluate(self, errors: Floats, width: float, weights: Floats) -> tuple[float, Floats]:
        return evaluate_symmetrized(self.inner.evaluate, errors, width, weights)


def symmetrize_criterion(criterion: Criterion) -> Criterion:
    """Return the criterion of the residuals and their negatives, which determines the location."""
    if isinstance(criterion, ErrorEntropy | InformationPotential):
        return replace(criterion, symmetric=True)  # the same, at half the cost
    return _SymmetrizedCriterion(criterion) if criterion.ignores_shifts else criterion


@dataclass(frozen=True)
class _CenteredCriterion(Criterion):
    """A shift-invariant criterion plus a quadratic penalty on the mean residual."""

    inner: Criterion
    precision: float

    def evaluate(self, errors: Floats, width: float, weights: Floats) -> tuple[float, Floats]:
        value, gradient = self.inner.evaluate(errors, width, weights)
        mean = float(weights @ errors)
        return value + self.precision * mean**2 / 2, gradient + self.precision * mean * weights


def compute_variance_ratio(score: BandwidthScore, mean_square: float) -> float:
    """Return the weight of the mean residual, relative to the criterion: their precision ratio."""
    return min(max(score.asymptotic_variance / mean_square, _MIN_VARIANCE_RATIO), 1.0)


def _run_centered_newton(
    mean_row: Floats, problem: TrainingProblem, fit: TrainingResult, score: BandwidthScore
) -> TrainingResult:
    """Minimise a shift-invariant criterion plus a penalty on the mean residual.

    On whitened parameters the expected Hessian is known, given their `mean_row`. Steps with it
    need the fewest passes over the rows; L-BFGS takes over if they do not contract quickly.
    """
    weights, bandwidth = problem.weights, score.bandwidth
    mean_square = float(weights @ fit.errors**2)
    ratio = compute_variance_ratio(score, mean_square)
    has_curvature = score.curvature > 0
    precision = score.curvature * ratio if has_curvature else 1 / mean_square
    problem = replace(problem, criterion=_CenteredCriterion(problem.criterion, precision))
    if not has_curvature:
        return run_lbfgs(problem, fit, score)
    # The Hessian is the curvature times I - (1 - ratio) m m'; this is its Sherman-Morrison inverse.
    factor = (1 - ratio) / max(1 - (1 - ratio) * float(mean_row @ mean_row), ratio)
    tolerance = compute_step_tolerance(score, weights) * math.sqrt(len(mean_row))
    params, previous_value, previous_size = fit.params, np.inf, 0.0
    for iteration in range(_MAX_NEWTON_ITER):
        problem.report(f"bandwidth {bandwidth:.3g}, iteration {fit.n_iter}")
        residuals, vjp = problem.mapper(params)
        value, gradient = problem.criterion.evaluate(residuals, bandwidth, weights)
        if not value < previous_value:
            break
        fit = TrainingResult(params, residuals, bandwidth, fit.n_iter + bool(iteration), True)
        step = vjp(gradient) / score.curvature
        size = math.sqrt(step @ step)
        contraction = size / previous_size if iteration else _EXPECTED_CONTRACTION
        if size > bandwidth or contraction > _MAX_CONTRACTION:
            break
        params = params - step - factor * (mean_row @ step) * mean_row
        if size * contraction <= tolerance:
            return TrainingResult(
                params, problem.mapper(params)[0], bandwidth, fit.n_iter + 1, True
            )
        previous_value, previous_size = value, size
    return run_lbfgs(problem, fit, score)


@dataclass(frozen=True)
class ScaledProblem:
    """Weighted least squares on residuals that are divided by their local scale."""

    design: Design
    weights: Floats  # they sum to 1
    scales: Floats
    solution: LeastSquaresSolution
    residuals: Floats  # of `solution`, scaled; 0 in rows without weight
    mean_row: Floats  # of x / scale

    @classmethod
    def from_scales(cls, design: Design, weights: Floats, scales: Floats) -> Self:
        solution = design.solve(weights / scales**2)
        residuals = design.compute_residuals(solution.coefficients) / scales * (weights > 0)
        mean_row = design.multiply_transposed(weights / scales)
        return cls(design, weights, scales, solution, residuals, mean_row)

    def take_rows(self, rows: slice) -> "ScaledProblem":
        design, weights = self.design.take_rows(rows), self.weights[rows] / self.weights[rows].sum()
        scales, residuals = self.scales[rows], self.residuals[rows]
        return replace(self, design=design, weights=weights, scales=scales, residuals=residuals)


class _DesignMapper:
    """Scaled residuals of the rows with weight, for whitened offsets from least squares."""

    def __init__(self, problem: ScaledProblem) -> None:
        self.design, self.solution = problem.design, problem.solution
        self.rows = slice(None) if problem.weights.all() else np.flatnonzero(problem.weights)
        self.weights, self.scales = problem.weights[self.rows], problem.scales[self.rows]
        self._cache = np.zeros(self.solution.basis.shape[1]).tobytes(), problem.residuals[self.rows]

    def get_coefficients(self, params: Floats) -> Floats:
        return self.solution.coefficients + self.solution.basis @ params

    def expand_rows(self, values: Floats) -> Floats:
        """Insert 0 for the rows without weight."""
        if isinstance(self.rows, slice):
            return values
        expanded = np.zeros(len(self.design.y))
        expanded[self.rows] = values
        return expanded

    def __call__(self, params: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        # The training loop often evaluates the same parameters twice.
        if self._cache[0] != params.tobytes():
            residuals = self.design.compute_residuals(self.get_coefficients(params))[self.rows]
            self._cache = params.tobytes(), np.divide(residuals, self.scales, out=residuals)
        return self._cache[1], self._compute_vjp

    def _compute_vjp(self, gradient: Floats) -> Floats:
        values = self.expand_rows(gradient / self.scales)
        return -self.design.multiply_transposed(values) @ self.solution.basis


class CriterionFit(NamedTuple):
    coefficients: Floats
    residuals: Floats  # scaled; 0 in rows without weight
    bandwidth: float
    n_iter: int
    converged: bool


def minimize_criterion(
    problem: ScaledProblem,
    criterion: Criterion,
    bandwidth: float | None,
    min_bandwidth: float,
    report: ProgressCallback,
) -> CriterionFit:
    """Continue the least-squares solution; with many rows, select the bandwidth on a subsample."""
    optimizer = partial(_run_centered_newton, problem.mean_row @ problem.solution.basis)

    def train_from(mapper: _DesignMapper, params: Floats, anneal: bool) -> TrainingResult:
        return train(
            mapper,
            criterion,
            [params],
            weights=mapper.weights,
            width=bandwidth,
            anneal=anneal,
            min_width=min_bandwidth,
            descent=optimizer if criterion.ignores_shifts else None,
            report=report,
        )

    mapper = _DesignMapper(problem)
    params, n_iter = np.zeros(problem.solution.basis.shape[1]), 0
    rows = subsample_strided(len(problem.weights), max(_MAX_PILOT_SAMPLES, 200 * len(params)))
    if rows.step > 1:
        sample = _DesignMapper(problem.take_rows(rows))
        pilot = train_from(sample, params, anneal=True)
        bandwidth, n_iter = pilot.width, pilot.n_iter
        # Least squares on all the rows may well be nearer than any fit to a sample of them.
        score = score_bandwidth(criterion, pilot.errors, bandwidth, sample.weights)
        if (
            score.asymptotic_variance * rows.step < pilot.errors.var()
            or not criterion.ignores_shifts
        ):
            params = pilot.params
    fit = train_from(mapper, params, anneal=rows.step == 1)
    coefficients, residuals = mapper.get_coefficients(fit.params), mapper.expand_rows(fit.errors)
    return CriterionFit(coefficients, residuals, fit.width, n_iter + fit.n_iter, fit.converged)


def compute_criterion_scores(
    criterion: Criterion, fit: CriterionFit, weights: Floats, leverages: Floats
) -> tuple[Floats, float]:
    """Return psi / E[psi'] for each row, and the ratio of its variance to the mean square.

    In-sample residuals are too small, so psi is taken at their approximate leave-one-out values.
    The scores are NaN if the criterion has no positive curvature.
    """
    rows = slice(None) if weights.all() else np.flatnonzero(weights)
    residuals, scores, weights = fit.residuals[rows], np.zeros(len(weights)), weights[rows]
    score = score_bandwidth(criterion, residuals, fit.bandwidth, weights)
    ratio = compute_variance_ratio(score, float(weights @ residuals**2))
    scores[rows] = criterion.evaluate(residuals, fit.bandwidth, weights)[1] / weights
    scores /= score.curvature
    if np.isfinite(score.curvature):
        leverages = np.minimum(leverages[rows], _MAX_LEVERAGE)
        residuals = residuals + scores[rows] * leverages / (1 - leverages)
        n_probes = min(max(20_000 // len(residuals), 1), 6)
        gradient, diagonal = criterion.bends(residuals, fit.bandwidth, weights, n_probes)
        curvature = min(max(diagonal.sum(), score.curvature / 4), score.curvature)
        scores[rows] = gradient / (weights * curvature)
    return scores, ratio


def interpolate_criterion_scores(
    criterion: Criterion, summary: ResidualSummary, bandwidth: float, residuals: Floats
) -> tuple[Floats, float]:
    """As `compute_criterion_scores`, at some of the very many residuals in a histogram."""
    knots, weights, _ = summary
    psi = criterion.evaluate(knots, bandwidth, weights)[1] / weights
    curvature = float(weights @ np.gradient(psi, knots))
    psi /= curvature if curvature > 0 else np.nan
    variance = float(np.nan_to_num(weights @ psi**2, nan=np.inf))
    score = BandwidthScore(bandwidth, curvature, variance, 0.0)
    return np.interp(residuals, knots, psi), compute_variance_ratio(
        score, float(weights @ knots**2)
    )


def estimate_symmetric_location(
    criterion: Criterion, summary: ResidualSummary, bandwidth: float
) -> tuple[float, float]:
    """Return the offset of the centre of symmetry from the mean residual, and its variance."""
    criterion, (residuals, weights, squared_weights) = symmetrize_criterion(criterion), summary
    residuals, location = residuals - weights @ residuals, 0.0
    offset = _DIFFERENCE_STEP * bandwidth
    for _ in range(_MAX_NEWTON_ITER):
        gradient, shifted = (
            criterion.evaluate(residuals - location + s, bandwidth, weights)[1] for s in (0, offset)
        )
        if not (curvature := (shifted - gradient).sum() / offset) > 0:
            return 0.0, 0.0
        step = min(max(gradient.sum() / curvature, -bandwidth), bandwidth)
        location += step
        if abs(step) < offset:
            break
    influence = residuals - gradient / (weights * curvature)
    return float(location), float(squared_weights @ influence**2)
