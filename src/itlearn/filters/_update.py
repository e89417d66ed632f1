"""One update of the weights, from a complete window of residuals.

The residuals are standardised and whitened, and the criterion maps them to scores. Their
cross-correlation with the input is the stochastic information gradient. The step is that gradient
times the inverse precision matrix, shortened if it would overshoot on this window.
"""

import numpy as np

from itlearn._gauss.simd import load, store
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters import _change_detection as change_detection
from itlearn.filters import _noise_model as noise_model
from itlearn.filters import _precision as precision
from itlearn.filters import _prior as prior
from itlearn.filters import _regressors as regressors
from itlearn.filters._autocorrelation import compute_autocorrelation
from itlearn.filters._bandwidth import select_bandwidth_index
from itlearn.filters._likelihood import (
    compute_likelihood_scores,
    count_inliers,
    standardize_residuals,
    update_noise_spectrum,
)
from itlearn.filters._noise_model import NOISE_AR_ORDER
from itlearn.filters._regressors import FIRST_INPUT, get_inputs, get_taps
from itlearn.filters._scores import SQUARED_ERROR
from itlearn.filters._state import (
    CHANGE_STATISTIC,
    PRECISION,
    VALUE,
    Scalars,
    Settings,
    State,
    Workspace,
)
from itlearn.filters._vector_ops import (
    WINDOW_LANES,
    WINDOW_SIZE,
    compute_dot,
    compute_mean,
    cross_correlate,
    is_constant,
    scale_and_add,
)

_RELATIVE_ROUNDING_ERROR = 1e-13  # of the output
# An EWMA control chart of the mean standardised residual.
_BIAS_CHANGE_TIME_CONSTANT, _BIAS_CHANGE_LIMIT = 32, 0.4
_BIAS_WINDOWS_AFTER_CHANGE = 4  # the precision of the bias is reset to that of so many windows
# A few lags miss the harmonic structure of speech, and so overestimate its information.
_COLORED_NOISE_INFORMATION_FACTOR = 0.5
_LINE_SEARCH_THRESHOLD = 2.0  # a smaller predicted decrease, in noise variances, is not checked


@jit_inline
def update_weights(state: State, scalars: Scalars, settings: Settings, work: Workspace) -> None:
    """Adapt to one window, whose centred input, output and residuals are in `work`."""
    is_excited = regressors.is_excited(work.centered_lines)
    if not is_excited and is_constant(state.desired):
        return  # digital silence would imply infinite precision
    scalars.n_updates += 1
    n_weights, input_power = len(state.weights), regressors.compute_input_power(work.centered_lines)
    if is_excited:
        previous_scale, scalars.transient_scale = scalars.transient_scale, 0.0
        if noise_model.has_transients(state.delay_lines):
            scalars.transient_scale = noise_model.estimate_transient_scale(
                previous_scale, work.residuals
            )
    min_scale = _compute_min_scale(state, scalars, input_power)

    window_scale = noise_model.estimate_window_scale(work.residuals, settings.criterion)
    scalars.residual_scale = noise_model.smooth_scale(
        scalars.residual_scale, window_scale, min_scale
    )
    scale = _standardize_residuals(state, work, settings, scalars.residual_scale, input_power)
    mean_residual, bias_gain = _estimate_bias_correction(state.bias, work, scale)
    prior.update_prior(state, scalars, work, input_power)
    shrinkage_factor = prior.validate_weights(scalars, work, scale)

    # Several inputs are typically noisy measurements, and whitening would emphasise their noise.
    is_colored = len(state.delay_lines) == 1 and _whiten_if_colored(state, work)
    lines = work.whitened_lines if is_colored else work.centered_lines
    whitened_power = regressors.compute_input_power(lines) if is_colored else input_power
    if is_colored:
        window_scale = noise_model.estimate_window_scale(work.residuals, settings.criterion)
    scalars.whitened_scale = noise_model.smooth_scale(
        scalars.whitened_scale, window_scale, min_scale
    )
    scale = _standardize_residuals(state, work, settings, scalars.whitened_scale, whitened_power)

    misadjustment = n_weights * whitened_power / state.precision_lags[0] / scale**2
    if is_excited:
        scalars.n_excited_updates += 1
        excitation = whitened_power * scalars.total_weight / state.precision_lags[0]
        if change_detection.is_change_test_due(scalars, n_weights):
            change_detection.update_change_statistics(scalars, work, lines, state.momentum)
        forgetting_factor = change_detection.compute_forgetting_factor(
            scalars, settings.forgetting, n_weights, misadjustment, excitation
        )
        prior.apply_forgetting(state, scalars, work, forgetting_factor)

    # A small bandwidth assumes independent noise, and can amplify residuals of any other kind.
    bandwidth_index = 0
    is_fixed = settings.bandwidth or settings.criterion == SQUARED_ERROR
    if not (is_fixed or is_colored or scalars.transient_scale):
        bandwidth_index = select_bandwidth_index(
            state.bandwidth_statistics, scalars, settings, work, misadjustment
        )
    information = compute_likelihood_scores(
        state.bandwidth_statistics, scalars, settings, work, scale, bandwidth_index, bias_gain
    )
    regressors.correlate_scores(lines, work.scores, work.gradient)
    energy = information * count_inliers(work) * whitened_power
    scalars.total_weight += information * count_inliers(work)
    if len(state.precision_cholesky):
        _compute_cholesky_step(state, work, lines, energy, information, bias_gain)
    else:
        _compute_toeplitz_step(state, scalars, work, energy, is_colored)
    step_size = _compute_step_size(work, lines, n_weights, information, scale, bias_gain)
    if is_excited:
        change_detection.update_momentum(state, scalars, work.step[:n_weights])
    _apply_step(state, work, step_size, mean_residual, bias_gain)
    if shrinkage_factor < 1:
        prior.shrink_weights(state, work, shrinkage_factor, input_power, min_scale)


@jit_inline
def _compute_min_scale(state: State, scalars: Scalars, input_power: float) -> float:
    output_rms = np.sqrt(compute_dot(state.weights, state.weights) * input_power)
    rounding_error = _RELATIVE_ROUNDING_ERROR * output_rms
    return float(max(rounding_error, scalars.min_scale, scalars.transient_scale))


@jit_inline
def _standardize_residuals(
    state: State, work: Workspace, settings: Settings, scale: float, input_power: float
) -> float:
    input_energy = len(state.weights) * input_power
    prediction_std = np.sqrt(input_energy * prior.get_prior_factor(state) / state.precision_lags[0])
    return standardize_residuals(work, settings, scale, prediction_std)


@jit_inline
def _estimate_bias_correction(bias: Floats, work: Workspace, scale: float) -> tuple[float, float]:
    """Return the robust mean residual, to which entropy is invariant, and its Kalman gain."""
    n_inliers = count_inliers(work)
    mean = compute_dot(work.inlier_weights, work.standardized) / n_inliers
    mean_precision = n_inliers / scale**2
    innovation = mean - bias[CHANGE_STATISTIC]
    bias[CHANGE_STATISTIC] += innovation / _BIAS_CHANGE_TIME_CONSTANT
    if abs(bias[CHANGE_STATISTIC]) > _BIAS_CHANGE_LIMIT:
        max_precision = _BIAS_WINDOWS_AFTER_CHANGE * mean_precision
        bias[PRECISION] = min(bias[PRECISION], max_precision)
    bias[PRECISION] += mean_precision
    return mean * scale, mean_precision / bias[PRECISION]


@jit_inline
def _whiten_if_colored(state: State, work: Workspace) -> bool:
    """Apply one whitening filter to residuals and input if the noise is coloured, as speech is."""
    history, taps = state.residual_history, work.whitening_filter
    if not update_noise_spectrum(history, state.noise_autocorrelation, work):
        for i in range(len(taps)):
            taps[i] = i == 0
        return False
    for i in range(len(taps) // 2):
        taps[i], taps[-1 - i] = taps[-1 - i], taps[i]
    start = WINDOW_SIZE - NOISE_AR_ORDER
    whitened, n_inputs = work.whitened_lines[0][FIRST_INPUT:], len(state.weights) + WINDOW_SIZE - 1
    cross_correlate(work.centered_lines[0][start + 1 :], taps, whitened, n_inputs)
    cross_correlate(history[start:], taps[:-1], work.response, WINDOW_SIZE)
    scale_and_add(work.residuals, 1.0, work.response, 1.0)
    return True


@jit_inline
def _compute_cholesky_step(
    state: State,
    work: Workspace,
    lines: Floats,
    energy: float,
    information: float,
    bias_gain: float,
) -> None:
    """Add this window to the full precision matrix, and solve for `work.step`."""
    n_taps = regressors.count_taps(lines)
    state.precision_lags[0] += energy
    # As in Welford's algorithm, the part of the mean that the bias absorbs is subtracted.
    absorbed_fraction = 1 - np.sqrt(1 - bias_gain)
    for j in range(WINDOW_SIZE):
        work.response[j] = np.sqrt(work.inlier_weights[j] * information)
    sqrt_weights = load(work.response, 0, WINDOW_LANES)
    for line in range(len(lines)):
        inputs = get_inputs(lines, line)
        absorbed_mean = compute_mean(inputs) * absorbed_fraction
        for i in range(n_taps):
            regressor = sqrt_weights * (load(inputs, i, WINDOW_LANES) - absorbed_mean)
            store(work.regressors, (line * n_taps + i) * WINDOW_SIZE, regressor)
    precision.update_cholesky(state.precision_cholesky, work.regressors)
    precision.solve_cholesky(
        state.precision_cholesky, work.gradient[: len(state.weights)], work.step
    )


@jit_inline
def _compute_toeplitz_step(
    state: State, scalars: Scalars, work: Workspace, energy: float, is_colored: bool
) -> None:
    """Add this window to the Toeplitz precision matrix, and solve for `work.step`."""
    n_taps, lags = len(state.weights), state.precision_lags
    newest_lags = state.input_lags[int(scalars.n_updates) % len(state.input_lags)]
    compute_autocorrelation(work.centered_lines[0][n_taps:], newest_lags, work.scratch)
    energy *= _COLORED_NOISE_INFORMATION_FACTOR if is_colored else 1.0
    precision.update_toeplitz(lags, state.input_lags, work.whitening_filter, energy, work.scratch)
    precision.solve_toeplitz(lags, work.gradient[:n_taps], work.step, work.scratch)


@jit_inline
def _compute_step_size(
    work: Workspace,
    lines: Floats,
    n_weights: int,
    information: float,
    scale: float,
    bias_gain: float,
) -> float:
    """Return the exact line search step of this window, capped at 1, which ensures stability."""
    step, response, n_inliers = work.step[:n_weights], work.response, count_inliers(work)
    derivative = compute_dot(step, work.gradient)
    if 0 < derivative < _LINE_SEARCH_THRESHOLD:
        return 1.0
    regressors.apply_weights(lines, step, response)
    mean_response = compute_dot(work.inlier_weights, response) / n_inliers
    curvature = (1 - bias_gain) * n_inliers * (mean_response / scale) ** 2
    for i in range(WINDOW_SIZE):
        curvature += information * work.inlier_weights[i] * (response[i] - mean_response) ** 2
    return min(1.0, derivative / curvature) if curvature > 0 and derivative > 0 else 0.0


@jit_inline
def _apply_step(
    state: State,
    work: Workspace,
    step_size: float,
    mean_residual: float,
    bias_gain: float,
) -> None:
    """Update the weights, the bias and the input means."""
    lines = work.centered_lines
    scale_and_add(state.weights, 1.0, work.step, step_size)
    for lag in range(1, NOISE_AR_ORDER + 1):
        work.response[lag] = 0.0
    mean_response, mean_output = 0.0, 0.0
    for line in range(len(lines)):
        step, drift = get_taps(work.step, lines, line), compute_mean(get_inputs(lines, line))
        mean_response += drift * len(step) * compute_mean(step)
        mean_output += drift * len(step) * compute_mean(get_taps(state.weights, lines, line))
        if state.input_gains[line]:
            state.input_means[line] += bias_gain * drift / state.input_gains[line]
        else:
            state.input_means[line] = state.delay_lines[line, -1]
        for lag in range(1, NOISE_AR_ORDER + 1):
            work.response[lag] += compute_dot(step, lines[line][FIRST_INPUT + WINDOW_SIZE - lag :])
    bias_step = bias_gain * (mean_residual - step_size * mean_response)
    # The next window is whitened with the last residuals, so convert them to a posteriori ones.
    for lag in range(1, NOISE_AR_ORDER + 1):
        state.residual_history[-lag] -= step_size * work.response[lag] + bias_step
    # Shifting the input means and the bias together leaves the output unchanged.
    state.bias[VALUE] += bias_step + bias_gain * mean_output
