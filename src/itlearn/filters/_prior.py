"""A zero-mean Gaussian prior on the weights, whose variance follows from the signals' powers.

It is a ridge on the precision matrix, set at initialisation and restored after forgetting.
"""

import numpy as np

from itlearn._utils.jit import jit_inline
from itlearn.filters._noise_model import estimate_window_scale
from itlearn.filters._precision import add_ridge, scale_precision
from itlearn.filters._regressors import FIRST_INPUT, compute_input_power, count_taps, is_excited
from itlearn.filters._state import (
    N_IDLE_WINDOWS,
    PRECISION,
    VALUE,
    Scalars,
    Settings,
    State,
    Workspace,
)
from itlearn.filters._vector_ops import (
    WINDOW_SIZE,
    compute_dot,
    compute_mean,
    compute_mean_square,
    compute_rms,
    copy_with_offset,
    is_constant,
    scale_and_add,
    select_order_statistic,
)

_RECURSIVE_PRIOR_FACTOR = 0.03  # the full matrix is stable with little regularisation
MIN_RELATIVE_SCALE = 1e-15  # relative to the first residual scale
_MAX_RMS_TO_SCALE_RATIO = 100  # bounds the effect of an impulse in the first window
_MAX_SCALED_INPUT = 8.0  # standard deviation above which the gain of a reference is reduced
# Time constants of running means, in windows.
_PRIOR_TIME_CONSTANT = 256
_ENABLED_TIME_CONSTANT, _DISABLED_TIME_CONSTANT = 64, 1024
_Z_THRESHOLD = 4.0  # of the tests of the weights against zeros


@jit_inline
def try_initialize_state(
    state: State, scalars: Scalars, settings: Settings, work: Workspace
) -> bool:
    """Initialise means, scales and the prior if both signals vary; return whether they do."""
    median = select_order_statistic(state.desired, WINDOW_SIZE // 2, False)
    # Once another equation has started, a constant desired signal is informative too.
    if not (
        scalars.n_updates or (is_excited(work.centered_lines) and not is_constant(state.desired))
    ):
        state.bias[N_IDLE_WINDOWS] += 1
        state.bias[VALUE] += (median - state.bias[VALUE]) / state.bias[N_IDLE_WINDOWS]
        return False
    state.bias[VALUE] = median
    for line in range(len(state.delay_lines)):
        state.input_means[line] = compute_mean(state.delay_lines[line][FIRST_INPUT:])
    center_delay_lines(state, work)
    copy_with_offset(work.residuals, state.desired, -median)
    if scalars.n_updates:
        return True
    scale = estimate_window_scale(work.residuals, settings.criterion)
    scalars.residual_scale, scalars.whitened_scale = scale, scale
    scalars.min_scale = MIN_RELATIVE_SCALE * scale
    desired_rms = min(compute_rms(work.residuals), _MAX_RMS_TO_SCALE_RATIO * scale)
    prior_precision = len(state.weights) * compute_input_power(work.centered_lines) / desired_rms**2
    scalars.log_prior_precision = np.log(prior_precision)
    state.precision_lags[0] = prior_precision * get_prior_factor(state)
    add_ridge(state.precision_cholesky, state.precision_lags[0], work.regressors)
    return True


@jit_inline
def center_delay_lines(state: State, work: Workspace) -> None:
    """Write `work.centered_lines`."""
    for line in range(len(state.delay_lines)):
        samples, centered = state.delay_lines[line], work.centered_lines[line]
        mean, gain = state.input_means[line], state.input_gains[line]
        for i in range(len(samples)):
            centered[i] = (samples[i] - mean) * gain


@jit_inline
def update_input_gains(state: State, work: Workspace, n_parts: int) -> None:
    """Scale each reference to about unit peak power, so that one prior suits any units.

    A gain is 0 until its reference varies. After that, the weights and the precision matrix are
    rescaled with it, which leaves the output unchanged.
    """
    n_taps, cholesky = count_taps(work.centered_lines), state.precision_cholesky
    for first in range(0, len(state.delay_lines), n_parts):
        variance, gain = 0.0, state.input_gains[first]
        for line in range(first, first + n_parts):
            samples = state.delay_lines[line][FIRST_INPUT:]
            deviations = work.scratch[: len(samples)]
            copy_with_offset(deviations, samples, -samples[0])
            variance += compute_mean_square(deviations) - compute_mean(deviations) ** 2
        if not (variance * gain**2 > _MAX_SCALED_INPUT**2 if gain else variance > 0):
            continue
        new_gain = 1 / np.sqrt(variance)
        for line in range(first, first + n_parts):
            state.input_gains[line] = new_gain
        if gain:
            for j in range(first * n_taps, (first + n_parts) * n_taps):
                state.weights[j] *= gain / new_gain
                for i in range(j + 1):
                    cholesky[i, j] *= new_gain / gain
            trace = 0.0
            for i in range(len(cholesky)):
                trace += compute_dot(cholesky[i], cholesky[i])
            state.precision_lags[0] = trace / len(cholesky)


@jit_inline
def get_prior_factor(state: State) -> float:
    """Return the ratio of the ridge to the prior precision."""
    return _RECURSIVE_PRIOR_FACTOR if len(state.precision_cholesky) else 1.0


@jit_inline
def update_prior(state: State, scalars: Scalars, work: Workspace, input_power: float) -> None:
    """Track the prior precision that the powers of the two signals imply."""
    desired_power = 0.0
    for i in range(WINDOW_SIZE):
        desired_power += (work.residuals[i] + work.output[i]) ** 2 / WINDOW_SIZE
    has_power = input_power > 0 and desired_power > 0
    if has_power and is_excited(work.centered_lines) and not is_constant(state.desired):
        log_precision = np.log(len(state.weights) * input_power) - np.log(desired_power)
        n_windows = min(scalars.n_updates, _PRIOR_TIME_CONSTANT)
        scalars.log_prior_precision += (log_precision - scalars.log_prior_precision) / n_windows


@jit_inline
def validate_weights(scalars: Scalars, work: Workspace, scale: float) -> float:
    """Enable the weights once they predict better than zeros, and return a shrinkage factor.

    The factor is 1 unless they predict worse. Weights fitted to noise under a low-power input can
    be very large, and would amplify the input once its power rises.
    """
    product, energy = 0.0, 0.0
    for i in range(WINDOW_SIZE):
        output = work.output[i] / scale
        product += work.inlier_weights[i] * work.standardized[i] * output
        energy += work.inlier_weights[i] * output * output
    if scalars.weights_enabled:
        rate = energy / (energy + WINDOW_SIZE) / _ENABLED_TIME_CONSTANT
    else:
        rate = 1 / _DISABLED_TIME_CONSTANT
    total_product = (1 - rate) * scalars.output_residual_product + product
    total_energy = (1 - rate) * scalars.output_energy + energy
    scalars.output_residual_product, scalars.output_energy = total_product, total_energy
    critical_value = _Z_THRESHOLD * np.sqrt(total_energy)
    if total_energy + 2 * total_product > 2 * critical_value:
        scalars.weights_enabled = 1.0
    if -total_product <= max(total_energy / 2, critical_value):
        return 1.0
    factor = max(1 + total_product / total_energy, 0.0)
    scalars.output_residual_product, scalars.output_energy = 0.0, 0.0
    return float(factor)


@jit_inline
def shrink_weights(
    state: State,
    work: Workspace,
    factor: float,
    input_power: float,
    min_scale: float,
) -> None:
    """Multiply the weights by `factor`, and add the ridge that this window's powers imply."""
    scale_and_add(state.weights, factor, state.weights, 0.0)
    copy_with_offset(work.residuals, state.desired, -state.bias[VALUE])
    ridge = len(state.weights) * input_power / max(compute_rms(work.residuals), min_scale) ** 2
    state.precision_lags[0] += ridge
    add_ridge(state.precision_cholesky, ridge, work.regressors)


@jit_inline
def apply_forgetting(state: State, scalars: Scalars, work: Workspace, factor: float) -> None:
    """Decay the precision towards the prior. Decay towards 0 would cause covariance windup."""
    if factor < 1:
        prior_ridge = np.exp(scalars.log_prior_precision) * get_prior_factor(state)
        ridge = min(state.precision_lags[0], prior_ridge)
        scale_precision(state.precision_lags, state.precision_cholesky, factor)
        state.precision_lags[0] += (1 - factor) * ridge
        # Adding a ridge to a Cholesky factor costs O(n_taps^3), so it is deferred.
        scalars.pending_ridge += (1 - factor) * (ridge - scalars.pending_ridge)
        if scalars.pending_ridge > ridge / 2:
            add_ridge(state.precision_cholesky, scalars.pending_ridge, work.regressors)
            scalars.pending_ridge = 0.0
        state.bias[PRECISION] *= factor
        scalars.total_weight *= factor
