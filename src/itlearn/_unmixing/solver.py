"""Minimisation of the outputs' mutual information by preconditioned relative L-BFGS.

A fixed-point initialisation and a large bandwidth locate the basin on a subsample. The last stage
uses every row, and the bandwidths that score matching selects. Within a stage, rounds of L-BFGS
steps alternate with refitting the kernels.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from itlearn._optimize import anneal_bandwidth
from itlearn._unmixing.initialization import run_fixed_point_ica
from itlearn._unmixing.objective import InformationObjective, Iterate, scale_to_unit_variance
from itlearn._unmixing.outputs import Outputs
from itlearn._unmixing.reductions import BlockReducer, sum_outer_products
from itlearn._utils.arrays import Floats
from itlearn._utils.progress import ProgressCallback, ignore_progress
from itlearn._utils.threads import limit_blas_threads

_MAX_ESCAPES = 4
_MIN_NODES, _MAX_NODES = 256, 4096
_INITIAL_STEPS_PER_ROUND, _EXTRA_STEPS_PER_ROUND = 8, 4
_HISTORY_LENGTH = 7
_MAX_STEP_NORM = 0.5
_MAX_LINE_SEARCH_STEPS, _BACKTRACKING_FACTOR = 6, 0.3

#: L-BFGS's curvature pairs: the step, the change of gradient, and their inner product.
_History = deque[tuple[Floats, Floats, float]]


class UnmixingResult(NamedTuple):
    outputs: Outputs
    n_iter: int
    converged: bool
    information: Floats | None = None  # of each pair of outputs, if the solver has estimated it


class _Stage(NamedTuple):
    resolutions: Floats  # the candidates; see `fit_kernels`
    tol: float
    max_rounds: int = 5
    entropy_weight: float = 1.0


_COARSE_STAGE = _Stage(np.array([6.0]), tol=0.3, entropy_weight=0.2)
_ADAPTIVE_STAGE = _Stage(5.0 * 1.5 ** np.arange(14), tol=3.0)


def unmix(
    data: BlockReducer,
    subsample: BlockReducer,
    initial_matrix: Floats,
    *,
    max_iter: int = 1000,
    tol: float = 0.1,
    report: ProgressCallback = ignore_progress,
) -> UnmixingResult:
    """Find the square matrix that minimises the mutual information of whitened `data`.

    The fit ends when no pair of outputs has a squared Newton step above `tol` times its sampling
    variance.
    """
    final_stage = _ADAPTIVE_STAGE._replace(tol=tol, max_rounds=max_iter)
    is_subsampled = subsample.n_samples != data.n_samples
    stage = _ADAPTIVE_STAGE if is_subsampled else final_stage
    with limit_blas_threads():
        optimizer = _Optimizer(subsample, max_iter, report)
        matrix = run_fixed_point_ica(subsample, optimizer.covariance, initial_matrix, report)
        state = optimizer.initialize_state(matrix, n_iter=0)
        state = anneal_bandwidth(optimizer.minimize, state, [_COARSE_STAGE, stage])
        for _ in range(_MAX_ESCAPES):
            information = state.outputs.estimate_pairwise_information(subsample)
            if (rotated := state.outputs.escape_local_minimum(subsample, information)) is None:
                state = state._replace(information=information)
                break
            state = optimizer.minimize(optimizer.initialize_state(rotated, state.n_iter), stage)
        if not is_subsampled:
            return state
        optimizer = _Optimizer(data, max_iter, report)
        state = optimizer.initialize_state(state.outputs.matrix, state.n_iter)
        return optimizer.minimize(state, final_stage)


class _Optimizer:
    """Relative L-BFGS on one set of rows. SciPy's has no multiplicative update W <- (I + E) W."""

    def __init__(self, data: BlockReducer, max_iter: int, report: ProgressCallback) -> None:
        self._data, self._max_iter, self._report = data, max_iter, report
        covariance = data.compute_mean(sum_outer_products)
        # A subsample is only approximately white, and may be rank deficient.
        self.covariance = covariance + 1e-10 * np.eye(len(covariance))

    def initialize_state(self, matrix: Floats, n_iter: int) -> UnmixingResult:
        """Return the state at `matrix`, after `n_iter` earlier iterations."""
        matrix = scale_to_unit_variance(matrix, self.covariance)
        return UnmixingResult(Outputs.from_matrix(self._data, matrix), n_iter, False)

    def minimize(self, state: UnmixingResult, stage: _Stage) -> UnmixingResult:
        """Iterate until refitting the kernels changes the outputs by less than sampling error."""
        data, outputs, n_iter = self._data, state.outputs, state.n_iter
        n_nodes = min(max(2 * int(4 * math.sqrt(data.n_samples)), _MIN_NODES), _MAX_NODES)
        for round_index in range(stage.max_rounds):
            if n_iter >= self._max_iter:
                break
            grid = outputs.grid.recenter(outputs.counts, n_nodes)
            outputs = Outputs.from_matrix(data, outputs.matrix, grid)
            objective = InformationObjective(
                data, self.covariance, outputs, stage.resolutions, stage.entropy_weight
            )
            max_steps = _INITIAL_STEPS_PER_ROUND + _EXTRA_STEPS_PER_ROUND * round_index
            final, n_iter, is_stationary = self._run_lbfgs(
                objective, n_iter, min(n_iter + max_steps, self._max_iter), stage.tol
            )
            outputs = final.outputs
            # The increase of the log likelihood, per parameter.
            improvement = (
                (objective.initial.value - final.value) * data.n_samples / outputs.matrix.size
            )
            if improvement < (1 if is_stationary else stage.tol / 10):
                return UnmixingResult(outputs, n_iter, True)
        return UnmixingResult(outputs, n_iter, False)

    def _run_lbfgs(
        self, objective: InformationObjective, n_iter: int, max_iter: int, tol: float
    ) -> tuple[Iterate, int, bool]:
        """Return the last iterate, the new `n_iter`, and whether the iterate is stationary."""
        iterate, gradient = objective.initial, objective.initial_gradient
        history: _History = deque(maxlen=_HISTORY_LENGTH)
        while n_iter < max_iter:
            decrements = gradient * objective.solve_hessian(gradient)
            if (decrements + decrements.T).max() * self._data.n_samples < tol:
                return iterate, n_iter, True
            n_iter += 1
            self._report(f"iteration {n_iter}, on {self._data.n_samples:,} rows")
            step = -_apply_inverse_hessian(objective, gradient, history)
            if (accepted := _run_line_search(objective, iterate, step)) is None:
                if not history:
                    return iterate, n_iter, True
                history.clear()
                continue
            iterate, step = accepted
            previous_gradient, gradient = gradient, objective.compute_gradient(iterate)
            if (curvature := float(np.vdot(step, gradient - previous_gradient))) > 0:
                history.append((step, gradient - previous_gradient, curvature))
        return iterate, n_iter, False


def _apply_inverse_hessian(
    objective: InformationObjective, gradient: Floats, history: _History
) -> Floats:
    """Run L-BFGS's two-loop recursion, with the block Hessian as the preconditioner."""
    coefficients = []
    for step, gradient_change, curvature in reversed(history):
        coefficients.append(np.vdot(step, gradient) / curvature)
        gradient = gradient - coefficients[-1] * gradient_change
    direction = objective.solve_hessian(gradient)
    for step, gradient_change, curvature in history:
        direction += (coefficients.pop() - np.vdot(gradient_change, direction) / curvature) * step
    return direction


def _run_line_search(
    objective: InformationObjective, iterate: Iterate, step: Floats
) -> tuple[Iterate, Floats] | None:
    """Backtrack until the objective decreases; return the new iterate and the step, or None."""
    matrix = iterate.outputs.matrix
    step = step / max(1, math.sqrt((step * step).sum(axis=1).max()) / _MAX_STEP_NORM)
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        if (trial := objective.evaluate(matrix + step @ matrix)).value < iterate.value:
            return trial, step
        step = _BACKTRACKING_FACTOR * step
    return None
