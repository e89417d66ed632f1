"""Pseudo-residuals, on which a linear update has the effect of the criterion's gradient.

A pseudo-residual is a score divided by the Fisher information: close to the residual under
Gaussian noise, and close to 0 for an impulse.
"""

import numpy as np

from itlearn._gauss.simd import load, store
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._bandwidth import select_bandwidth_index
from itlearn.filters._frequency.state import (
    MEAN_LOG_SCALE,
    N_TRANSIENT_HOPS,
    PREDICTION_STD,
    SpectralState,
    SpectralWorkspace,
)
from itlearn.filters._likelihood import (
    compute_likelihood_scores,
    standardize_residuals,
    update_noise_spectrum,
)
from itlearn.filters._noise_model import (
    estimate_transient_scale,
    estimate_window_scale,
    has_transients,
    smooth_scale,
)
from itlearn.filters._prior import MIN_RELATIVE_SCALE, validate_weights
from itlearn.filters._scores import SQUARED_ERROR
from itlearn.filters._state import BANDWIDTHS, Scalars, Settings, Workspace
from itlearn.filters._vector_ops import WINDOW_LANES, WINDOW_SIZE, compute_rms, jit_expand

_SCALE_TIME_CONSTANT = 256  # windows
_MAX_LOG_SCALE_CHANGE = 0.4  # beyond which the statistics of the bandwidths do not apply
_MAX_MISADJUSTMENT = 0.25  # above which only the largest bandwidth is admissible


@jit_inline
def compute_pseudo_residuals(
    state: SpectralState,
    scalars: Scalars,
    settings: Settings,
    work: SpectralWorkspace,
    window: Workspace,
) -> float:
    """Write `work.residuals` for a complete hop, and return the weights' shrinkage factor."""
    n_parts, hop_size = state.desired.shape
    tracking, shrinkage_factor = state.tracking, 1.0
    tracking[N_TRANSIENT_HOPS] = max(tracking[N_TRANSIENT_HOPS] - 1, 0)
    for reference in range(len(state.inputs)):
        if has_transients(state.inputs[reference]):
            tracking[N_TRANSIENT_HOPS] = state.input_spectra.shape[1]  # until they pass the taps
    for start in range(0, hop_size, WINDOW_SIZE):
        for part in range(n_parts):
            output = load(state.output[part], start, WINDOW_LANES)
            residuals = load(state.desired[part], start, WINDOW_LANES) - state.bias[part] - output
            store(window.output, 0, output)
            store(window.residuals, 0, residuals)
            store(window.scores, 0, residuals)
            window_scale = estimate_window_scale(window.residuals, settings.criterion)
            if window_scale:
                scale = _standardize_window(tracking, scalars, settings, window, window_scale)
                shrinkage_factor = min(shrinkage_factor, validate_weights(scalars, window, scale))
                _score_window(state, scalars, settings, window, part, scale)
            store(work.residuals[part], start, load(window.scores, 0, WINDOW_LANES))
    return shrinkage_factor


@jit_inline
def _standardize_window(
    tracking: Floats, scalars: Scalars, settings: Settings, window: Workspace, window_scale: float
) -> float:
    """Update the running scale, standardise the residuals, and return the scale used."""
    if not scalars.n_updates:
        scalars.residual_scale = window_scale
        scalars.min_scale = MIN_RELATIVE_SCALE * window_scale
        tracking[MEAN_LOG_SCALE] = np.log(window_scale)
    scalars.n_updates += 1
    scale = smooth_scale(scalars.residual_scale, window_scale, scalars.min_scale)
    scalars.residual_scale = scale
    if tracking[N_TRANSIENT_HOPS] and compute_rms(window.residuals) > 2 * scale:
        scale = max(scale, estimate_transient_scale(0.0, window.residuals))
    return standardize_residuals(window, settings, scale, tracking[PREDICTION_STD])


@jit_expand
def _score_window(
    state: SpectralState,
    scalars: Scalars,
    settings: Settings,
    window: Workspace,
    part: int,
    scale: float,
) -> None:
    """Write the pseudo-residuals of a standardised window to `window.scores`."""
    history, statistics = state.residual_history[part], state.bandwidth_statistics
    is_colored = update_noise_spectrum(history, state.noise_autocorrelation, window)
    log_scale_change = np.log(scale) - state.tracking[MEAN_LOG_SCALE]
    state.tracking[MEAN_LOG_SCALE] += log_scale_change / _SCALE_TIME_CONSTANT
    misadjustment, index = (state.tracking[PREDICTION_STD] / scale) ** 2, 0
    # A small bandwidth assumes independent, stationary noise. It would spread any other over the
    # bins that are free of it, and hide a change of the system.
    if not (
        (settings.bandwidth > 0)
        | (settings.criterion == SQUARED_ERROR)
        | is_colored
        | (state.tracking[N_TRANSIENT_HOPS] > 0)
        | (abs(log_scale_change) > _MAX_LOG_SCALE_CHANGE)
        | (misadjustment > _MAX_MISADJUSTMENT)
    ):
        index = select_bandwidth_index(statistics, scalars, settings, window, misadjustment)
    if index or settings.bandwidth:
        information = compute_likelihood_scores(
            statistics, scalars, settings, window, scale, index, 0.0
        )
        store(window.scores, 0, load(window.scores, 0, WINDOW_LANES) * (1 / information))
    else:  # the score of the largest bandwidth is about linear, except for outliers
        scalars.bandwidth = BANDWIDTHS[0] * scale
        store(window.scores, 0, load(history, WINDOW_SIZE, WINDOW_LANES))
