"""A model of the noise, from the residuals: a time-varying scale and an autoregressive spectrum."""

import numpy as np

from itlearn._gauss.simd import load, sum_lanes, zeros
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._autocorrelation import compute_autocorrelation, solve_levinson_durbin
from itlearn.filters._scores import SQUARED_ERROR
from itlearn.filters._vector_ops import (
    WINDOW_LANES,
    WINDOW_SIZE,
    compute_rms,
    scale_and_add,
    select_order_statistic,
)

#: A higher order would also predict, and so hide, the error that the weights cause.
NOISE_AR_ORDER = 4

_NORMAL_MAD = 0.6745
_MIN_SCALE_RATIO = 1e-3  # between one window's scale and the running scale
# The smoothing rate of the log scale is the base, plus a factor times the squared log change.
_BASE_SCALE_RATE, _SCALE_RISE_FACTOR, _SCALE_FALL_FACTOR = 0.1, 1.0, 0.15

_MIN_TRANSIENT_KURTOSIS = 15.0  # of the first differences of the input; 3 for a Gaussian
_N_TRIMMED_RESIDUALS = 4
_TRIMMED_MAX_FACTOR = 1.5
_TRANSIENT_SCALE_DECAY = 0.8  # per window

_AUTOCORRELATION_DECAY = 0.9  # per window
_MIN_AUTOCORRELATION_WEIGHT = 0.4
_DIAGONAL_LOADING = 0.01
_MAX_PREDICTION_ERROR_RATIO = 0.7  # of the power; above it, whitening brings no benefit


@jit_inline
def estimate_window_scale(residuals: Floats, criterion: int) -> float:
    """Return the normalised MAD about 0; or the RMS, for squared error or if the MAD is 0."""
    if criterion == SQUARED_ERROR:
        return compute_rms(residuals)
    mad = select_order_statistic(residuals, WINDOW_SIZE // 2, True)
    return mad / _NORMAL_MAD if mad else compute_rms(residuals)


@jit_inline
def smooth_scale(scale: float, window_scale: float, min_scale: float) -> float:
    """Return the updated running scale.

    Small changes are averaged and large ones tracked; a large rise, as at a speech onset, at once.
    """
    log_change = np.log(max(window_scale, min_scale, _MIN_SCALE_RATIO * scale) / scale)
    factor = _SCALE_RISE_FACTOR if log_change > 0 else _SCALE_FALL_FACTOR
    rate = _BASE_SCALE_RATE + factor * log_change * log_change
    return max(float(scale * np.exp(log_change * min(rate, 1.0))), min_scale)


@jit_inline
def estimate_transient_scale(previous: float, residuals: Floats) -> float:
    """Return a lower bound on the scale, for an input that consists of steps or impulses.

    With such input, weight error shows only in a few residuals after each transient. Those are
    not outliers, and the small residuals between them do not indicate convergence.
    """
    # A few of the residuals may still be impulsive noise.
    trimmed_max = select_order_statistic(residuals, WINDOW_SIZE - 1 - _N_TRIMMED_RESIDUALS, True)
    window_scale = min(compute_rms(residuals), _TRIMMED_MAX_FACTOR * trimmed_max)
    return max(window_scale, _TRANSIENT_SCALE_DECAY * previous)


@jit_inline
def has_transients(lines: Floats) -> bool:
    """Return whether any row of `lines` consists of steps or impulses."""
    for line in range(len(lines)):
        samples, squares, fourth_powers = lines[line], zeros(WINDOW_LANES), zeros(WINDOW_LANES)
        for start in range(len(samples) - WINDOW_SIZE, 0, -WINDOW_SIZE):
            steps = load(samples, start, WINDOW_LANES) - load(samples, start - 1, WINDOW_LANES)
            squares = squares + steps * steps
            fourth_powers = fourth_powers + (steps * steps) * (steps * steps)
        threshold = _MIN_TRANSIENT_KURTOSIS * sum_lanes(squares) ** 2
        if sum_lanes(fourth_powers) * len(samples) >= threshold > 0:
            return True
    return False


@jit_inline
def fit_whitening_filter(
    residual_history: Floats, autocorrelation: Floats, whitening_filter: Floats, scratch: Floats
) -> bool:
    """Update `autocorrelation` and `whitening_filter`; return whether the noise is coloured."""
    latest = scratch[3 * WINDOW_SIZE :]
    compute_autocorrelation(residual_history, latest, scratch)
    if not latest[0] > 1e-300:
        return False
    rate = (1 - _AUTOCORRELATION_DECAY) / latest[0]
    scale_and_add(autocorrelation, _AUTOCORRELATION_DECAY, latest, rate)
    # Lag 0 converges to 1, so it also measures how many windows have been averaged.
    if not autocorrelation[0] > _MIN_AUTOCORRELATION_WEIGHT:
        return False
    power = solve_levinson_durbin(autocorrelation, _DIAGONAL_LOADING, whitening_filter, scratch)
    return bool(power < _MAX_PREDICTION_ERROR_RATIO * autocorrelation[0])
