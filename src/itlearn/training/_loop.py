"""The training loop: a mapper, a criterion and an optimiser, with annealing and restarts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from itlearn._optimize import anneal_bandwidth, minimize_lbfgs
from itlearn._utils.arrays import Floats
from itlearn._utils.progress import ProgressCallback, ignore_progress
from itlearn._utils.threads import map_in_threads
from itlearn.criteria import Criterion
from itlearn.training._bandwidth import (
    BANDWIDTH_RATIO,
    MAX_GRID_STEPS,
    BandwidthScore,
    estimate_residual_scale,
    score_bandwidth,
    select_bandwidth,
)
from itlearn.training._mapper import Mapper
from itlearn.training._prior import GaussianPrior

_TOLERANCE_IN_STDERRS, _MIN_RELATIVE_TOLERANCE = 1e-2, 1e-4  # of the parameters


@dataclass(frozen=True)
class TrainingProblem:
    mapper: Mapper
    criterion: Criterion
    weights: Floats  # of each residual; they sum to 1
    max_iter: int
    report: ProgressCallback


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train`.

    Attributes
    ----------
    params : ndarray of shape (n_params,)
        The fitted parameters.
    errors : ndarray of shape (n_residuals,)
        The residuals; approximate leave-one-out residuals from `GaussNewton` with a prior.
    width : float
        The final bandwidth.
    n_iter : int
        Iterations, summed over bandwidths and starts.
    converged : bool
        False if `max_iter` ended the search at the final bandwidth.
    prior : GaussianPrior or None
        The re-estimated weight decay, if the optimiser has one.
    """

    params: Floats
    errors: Floats
    width: float
    n_iter: int
    converged: bool
    prior: GaussianPrior | None = None


Optimizer = Callable[[TrainingProblem, TrainingResult, BandwidthScore], TrainingResult]
"""Continues a fit by minimising the criterion at the bandwidth of the score."""


def train(
    mapper: Mapper,
    criterion: Criterion,
    starts: Sequence[Floats],
    *,
    weights: Floats | None = None,
    width: float | None = None,
    anneal: bool = True,
    min_width: float = 0.0,
    max_iter: int = 200,
    descent: Optimizer | None = None,
    report: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Minimise a criterion of a mapper's residuals from each start, and return the best fit.

    The bandwidth starts large, where the cost is smooth, and is reduced in stages.

    Parameters
    ----------
    mapper : Mapper
        Maps parameters to the residuals and their vector-Jacobian product.
    criterion : Criterion
        The cost of the residuals.
    starts : sequence of ndarray of shape (n_params,)
        Initial parameters, which are optimised in parallel.
    weights : ndarray of shape (n_residuals,), optional
        Positive weights of the residuals.
    width : float, optional
        The final bandwidth. By default it minimises the asymptotic variance of the parameters.
    anneal : bool, default=True
        If false and `width` is given, optimise at that bandwidth only.
    min_width : float, default=0.0
        Lower bound on a bandwidth that is selected automatically.
    max_iter : int, default=200
        Limit on the iterations at each bandwidth.
    descent : Optimizer, optional
        Such as `GaussNewton()` or `MiniBatches()`. The default is L-BFGS.
    report : callable, optional
        Called with a progress message at each iteration.

    Returns
    -------
    TrainingResult
        The fit with the lowest cost at the smallest bandwidth that any start reached.

    References
    ----------
    D. Erdogmus and J. C. Principe, "Generalized information potential criterion for adaptive
    system training", IEEE Trans. Neural Networks 13(5), 2002.
    """
    if weights is None:
        weights = np.ones(len(mapper(starts[0])[0]))
    problem = TrainingProblem(mapper, criterion, weights / weights.sum(), max_iter, report)

    def train_from(params: Floats) -> TrainingResult:
        return _run_annealing(problem, descent or run_lbfgs, params, width, anneal, min_width)

    # Threads are used only if a step is long enough not to queue for the GIL.
    step_cost = len(weights) * (100.0 + len(starts[0]))
    fits = list(map_in_threads(train_from, starts, step_cost))
    if len(fits) == 1:
        return fits[0]
    # Costs are comparable only at one bandwidth.
    bandwidth = min(fit.width for fit in fits)
    best = min(fits, key=lambda fit: criterion.evaluate(fit.errors, bandwidth, problem.weights)[0])
    return replace(best, n_iter=sum(fit.n_iter for fit in fits))


def _run_annealing(
    problem: TrainingProblem,
    optimizer: Optimizer,
    initial_params: Floats,
    final_bandwidth: float | None,
    anneal: bool,
    min_bandwidth: float,
) -> TrainingResult:
    """Optimise from one start at decreasing bandwidths."""
    criterion, weights = problem.criterion, problem.weights
    residuals = problem.mapper(initial_params)[0]
    if not np.isfinite(residuals).all():
        raise ValueError("the model gives NaN or infinite residuals at its initial parameters")
    max_bandwidth = criterion.width_range[0] * estimate_residual_scale(residuals, weights)
    max_bandwidth = max(max_bandwidth, final_bandwidth or min_bandwidth) or 1.0
    min_bandwidth = max(min_bandwidth, 1e-12 * max_bandwidth)

    def select_next_stage(fit: TrainingResult) -> BandwidthScore | None:
        if not final_bandwidth:
            score = select_bandwidth(criterion, fit.errors, weights, fit.width, min_bandwidth)
            return score if score.bandwidth < fit.width else None
        if final_bandwidth >= fit.width:
            return None
        bandwidth = max(final_bandwidth, fit.width / BANDWIDTH_RATIO**MAX_GRID_STEPS)
        return score_bandwidth(criterion, fit.errors, bandwidth, weights)

    bandwidth = final_bandwidth if final_bandwidth and not anneal else max_bandwidth
    fit = TrainingResult(initial_params, residuals, bandwidth, 0, True)
    fit = optimizer(problem, fit, score_bandwidth(criterion, residuals, bandwidth, weights))
    if final_bandwidth and not anneal:
        return fit
    return anneal_bandwidth(partial(optimizer, problem), fit, select_next_stage)


def compute_step_tolerance(score: BandwidthScore, weights: Floats) -> float:
    """Return a change of a whitened parameter that is far below its standard error."""
    relative = _TOLERANCE_IN_STDERRS * float(np.sqrt(weights @ weights))
    noise_scale = min(float(np.sqrt(score.asymptotic_variance)), score.bandwidth)
    return noise_scale * max(relative, _MIN_RELATIVE_TOLERANCE)


def run_lbfgs(
    problem: TrainingProblem, fit: TrainingResult, score: BandwidthScore
) -> TrainingResult:
    """Run L-BFGS until the distance to the minimum is far below the sampling error."""
    bandwidth, iterations = score.bandwidth, count(fit.n_iter)

    def report_iteration() -> None:
        problem.report(f"bandwidth {bandwidth:.3g}, iteration {next(iterations)}")

    def evaluate(params: Floats) -> tuple[float, Floats]:
        residuals, vjp = problem.mapper(params)
        if not np.isfinite(residuals).all():
            return np.inf, np.zeros_like(params)
        value, gradient = problem.criterion.evaluate(residuals, bandwidth, problem.weights)
        return value, vjp(gradient)

    report_iteration()
    value, gradient = evaluate(fit.params)
    gradient_norm = float(np.linalg.norm(gradient))
    if not np.isfinite(value + gradient_norm):
        raise ValueError(f"the criterion gives NaN or infinity at width {bandwidth:.3g}")
    curvature = score.curvature
    if not np.isfinite(score.asymptotic_variance):  # the first step is a tenth of the bandwidth
        curvature = gradient_norm / (0.1 * bandwidth)
    tolerance = curvature * compute_step_tolerance(score, problem.weights)
    if gradient_norm <= tolerance:
        return replace(fit, width=bandwidth)

    # The first step is the Newton step, shortened to one bandwidth.
    preconditioner = max(curvature, gradient_norm / bandwidth) ** -0.5
    minimum = minimize_lbfgs(
        evaluate,
        fit.params,
        preconditioner=preconditioner,
        initial_evaluation=(value, gradient),
        gradient_tolerance=tolerance * preconditioner,
        max_iter=problem.max_iter,
        max_line_search_steps=10,
        on_iteration=report_iteration,
    )
    residuals, n_iter = problem.mapper(minimum.params)[0], fit.n_iter + minimum.n_iter
    return TrainingResult(minimum.params, residuals, bandwidth, n_iter, minimum.converged)
