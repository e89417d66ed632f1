"""Detection of a change in the system, and the variable forgetting factor that follows from it."""

import numpy as np

from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._regressors import apply_weights
from itlearn.filters._state import Scalars, State, Workspace
from itlearn.filters._vector_ops import (
    WINDOW_SIZE,
    compute_dot,
    compute_mean,
    scale_and_add,
)

# Two EWMA control charts of a standard normal statistic, with limits at 3.3 and 2.5 sigma.
_FAST_RATE, _SLOW_RATE = 1 / 8, 1 / 128
_FAST_LIMIT, _SLOW_LIMIT = 0.85, 0.156
_FAST_WARNING_LIMIT = 0.3
_LONG_FILTER_TEST_INTERVAL = 3  # windows, below the warning limit
_RESIDUAL_CLIP = 2.0  # in residual scales

_FORGETTING_RATE = 0.3  # in log precision per window, for each unit above a limit
_REFERENCE_TAPS = 128  # longer filters converge more slowly, so they must forget more slowly
_EXCITATION_GAIN = 30  # forgetting slows below 1 / 30 of the mean input power
_MISADJUSTMENT_DAMPING = 4

_MOMENTUM_INTERVAL = 8  # windows
_MOMENTUM_DECAY_RATE = 0.5  # per interval, for a short filter


@jit_inline
def is_change_test_due(scalars: Scalars, n_weights: int) -> bool:
    """Return whether to test this window. The test is a large part of a long filter's cost."""
    return bool(
        n_weights <= 2 * _REFERENCE_TAPS
        or scalars.n_excited_updates % _LONG_FILTER_TEST_INTERVAL == 0
        or scalars.fast_change_statistic > _FAST_WARNING_LIMIT
    )


@jit_inline
def update_change_statistics(
    scalars: Scalars, work: Workspace, lines: Floats, momentum: Floats
) -> None:
    """Correlate the residuals with the derivative of the output along `momentum`.

    If past steps were long enough, the correlation is 0 for any noise. Double talk therefore
    leaves the statistics unchanged, whereas a change of the system raises them.
    """
    apply_weights(lines, momentum, work.response)
    mean_response = compute_mean(work.response)
    product, response_energy, residual_energy = 0.0, 0.0, 0.0
    for i in range(WINDOW_SIZE):
        residual = min(max(work.standardized[i], -_RESIDUAL_CLIP), _RESIDUAL_CLIP)
        response = work.response[i] - mean_response
        product += residual * response
        response_energy += response * response
        residual_energy += residual * residual
    stderr = np.sqrt(response_energy * residual_energy / WINDOW_SIZE)
    z_score = product / stderr if stderr > 0 else 0.0
    scalars.fast_change_statistic += _FAST_RATE * (z_score - scalars.fast_change_statistic)
    scalars.slow_change_statistic += _SLOW_RATE * (z_score - scalars.slow_change_statistic)


@jit_inline
def compute_forgetting_factor(
    scalars: Scalars, forgetting: float, n_weights: int, misadjustment: float, excitation: float
) -> float:
    """Return the forgetting factor of this window: that of `forgetting`, or less after a change.

    `misadjustment` is the fraction of the residual variance attributed to weight error, and
    `excitation` is the input power divided by its mean. Silence adds no information to replace
    what is forgotten, so it suspends forgetting unless the change is highly significant.
    """
    activity = min(1.0, _EXCITATION_GAIN * excitation)
    factor = float(forgetting ** (WINDOW_SIZE * activity)) if forgetting else 1.0
    excess = max(0.0, scalars.fast_change_statistic - _FAST_LIMIT)
    excess += max(0.0, scalars.slow_change_statistic - _SLOW_LIMIT)
    if not excess or forgetting == 1:
        return factor
    if scalars.fast_change_statistic > 2 * _FAST_LIMIT:
        activity = 1.0
    rate = min(1.0, _REFERENCE_TAPS / n_weights) / (1 + _MISADJUSTMENT_DAMPING * misadjustment)
    return factor * float(np.exp(-_FORGETTING_RATE * excess * activity * rate))


@jit_inline
def update_momentum(state: State, scalars: Scalars, step: Floats) -> None:
    """Add the direction of `step` to the momentum along which the change test looks."""
    norm = np.sqrt(compute_dot(step, step))
    if norm > 0:
        scale_and_add(state.pending_momentum, 1.0, step, 1 / norm)
    # In batches, because the noise of adjacent windows is too correlated for a valid test.
    if scalars.n_excited_updates % _MOMENTUM_INTERVAL == 0:
        decay = 1 - _MOMENTUM_DECAY_RATE * min(1.0, _REFERENCE_TAPS / len(step))
        scale_and_add(state.momentum, decay, state.pending_momentum, 1.0)
        state.pending_momentum[:] = 0.0
