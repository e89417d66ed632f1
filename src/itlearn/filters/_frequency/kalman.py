"""A Kalman filter in each frequency bin, over the knots of all references.

The entropy rate of the error is the mean of its log spectrum. The gradient of that divides each
bin of the error by its own short-time power, so a bin that holds a near talker counts for little,
and the gaps between the talker's harmonics and syllables count for much. The covariance matrix
accumulates the same weights, and turns the gradient into a Gauss-Newton step.

Because the matrix is full, a sustained tone or two correlated references reduce the uncertainty
only in the direction that they excite. The lanes of a vector are a *group* of adjacent bins.
"""

from typing import Any

import numpy as np

from itlearn._gauss.simd import load, store, sum_lanes, zeros
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._frequency import change_detection
from itlearn.filters._frequency.fft import LANES, N_LANES
from itlearn.filters._frequency.state import (
    GAIN,
    PREDICTION_STD,
    RETENTION,
    SpectralState,
    SpectralWorkspace,
)
from itlearn.filters._vector_ops import jit_expand

_PAIR = 2 * N_LANES  # the values of one complex vector

_NOISE_DECAY = 0.3  # per hop
_GROUP_NOISE_WEIGHT = 0.4  # of the group's mean in the noise power of a bin
# The interpolation between knots shortens each step, and adjacent frames and bins share their data.
_PREDICTED_VARIANCE_WEIGHT, _INFORMATION_WEIGHT = 0.8, 0.6
_MOMENTUM_RATE = 0.25  # of decay, per active hop
_POWER_TIME_CONSTANT = 64  # hops
_ACTIVITY_GAIN = 10  # a group is fully active above 1 / 10 of its mean input power
_CHANGE_PRIOR_WEIGHT = 0.05  # lets a change reach knots and bins where the response is now 0
_MIN_FORGETTING_FACTOR = 0.5  # per hop
_MIN_VARIANCE = 1e-300


@jit_inline
def update_bins(
    state: SpectralState, work: SpectralWorkspace, slot: int, forgetting: float
) -> None:
    """Write `state.steps` for the error in `work.spectrum`, and update the covariances."""
    n_bins, hop_size, cusums = len(state.noise_spectrum), state.desired.shape[1], state.cusums
    forgetting_factor = max((forgetting or 1.0) ** hop_size, _MIN_FORGETTING_FACTOR)
    evidence_sum, squared_evidence_sum, predicted_sum = 0.0, 0.0, 0.0
    for group in range(n_bins // N_LANES):
        covariance, first_bin = state.covariances[group], group * N_LANES
        error_re, error_im = _load_complex(work.spectrum, first_bin, n_bins)
        noise = _update_noise(state.noise_spectrum, first_bin, error_re, error_im)
        response_re, response_im = _load_regressors(state, work, slot, first_bin)
        predicted = _compute_gains(covariance, work.regressors, work.gains)
        predicted_sum += sum_lanes(predicted)
        precision = _invert(_PREDICTED_VARIANCE_WEIGHT * predicted + noise, work.lanes)
        score_re, score_im = precision * error_re, precision * error_im
        echo_power, max_trace = _estimate_change_variances(state, work, first_bin)
        activity = _measure_activity(state.mean_powers, group, work.regressors)
        _store_steps(state, work, first_bin, score_re, score_im, 1 - _MOMENTUM_RATE * activity)

        inflation = _limit_inflation(covariance, work, max_trace, forgetting_factor)
        rate = change_detection.compute_process_noise_rate(cusums, group, activity, forgetting)
        weight = _INFORMATION_WEIGHT * precision
        _update_covariance(covariance, work.gains, weight, inflation, rate, work.change_variances)

        correlation = change_detection.compute_correlation(
            score_re, score_im, response_re, response_im, precision
        )
        change_detection.update_group_cusum(cusums, group, correlation, activity)
        # A group shows a change only to the extent that its echo exceeds its noise.
        echo_to_noise = sum_lanes(echo_power * precision) / N_LANES
        evidence = correlation * echo_to_noise / (1 + echo_to_noise)
        evidence_sum += evidence
        squared_evidence_sum += evidence**2
    change_detection.update_pooled_cusum(cusums, evidence_sum, squared_evidence_sum)
    state.tracking[PREDICTION_STD] = np.sqrt(max(predicted_sum, 0.0) / (n_bins * hop_size))


@jit_inline
def restore_prior(covariances: Floats, levels: Floats, prior_variances: Floats) -> None:
    """Move the covariances of each reference whose RETENTION is below 1 back towards the prior."""
    n_knots, index = len(prior_variances), 0
    for row in range(len(levels) * n_knots):
        for column in range(row + 1):
            factor = levels[row // n_knots, RETENTION] * levels[column // n_knots, RETENTION]
            variance = (1 - factor) * prior_variances[row % n_knots] * (row == column)
            for group in range(len(covariances) if factor < 1 else 0):
                covariance = covariances[group]
                real, imag = _load_complex(covariance, index, N_LANES)
                store(covariance, index, factor * real + variance)
                store(covariance, index + N_LANES, factor * imag)
            index += _PAIR


@jit_expand
def _update_noise(noise_spectrum: Floats, first_bin: int, error_re: Any, error_im: Any) -> Any:
    """Return the short-time power of the error, smoothed over time and frequency."""
    power = error_re * error_re + error_im * error_im
    noise = _NOISE_DECAY * load(noise_spectrum, first_bin, LANES) + (1 - _NOISE_DECAY) * power
    store(noise_spectrum, first_bin, noise)
    return (1 - _GROUP_NOISE_WEIGHT) * noise + _GROUP_NOISE_WEIGHT / N_LANES * sum_lanes(noise)


@jit_inline
def _measure_activity(mean_powers: Floats, group: int, regressors: Floats) -> float:
    """Return 1, or less while a group has little input. Its evidence of a change is then kept."""
    squares = zeros(LANES)
    for i in range(0, regressors.size, N_LANES):
        squares = squares + load(regressors, i, LANES) * load(regressors, i, LANES)
    power = sum_lanes(squares)
    mean_powers[group] += (power - mean_powers[group]) / _POWER_TIME_CONSTANT
    return float(min(_ACTIVITY_GAIN * power / mean_powers[group], 1.0)) if power else 0.0


@jit_inline
def _invert(values: Any, lanes: Floats) -> Any:
    """Return 1 / values, or 0 where they are not positive."""
    store(lanes, 0, values)
    for lane in range(N_LANES):
        lanes[lane] = 1 / lanes[lane] if lanes[lane] > _MIN_VARIANCE else 0.0
    return load(lanes, 0, LANES)


@jit_expand
def _limit_inflation(
    covariance: Floats, work: SpectralWorkspace, max_trace: float, forgetting_factor: float
) -> Any:
    """Return 1 / `forgetting_factor`, or less where that would wind the covariance up."""
    trace = zeros(LANES)
    for row in range(len(work.gains)):
        trace = trace + load(covariance, row * (row + 3) * N_LANES, LANES)
    store(work.lanes, 0, trace * (1 / max_trace))
    for lane in range(N_LANES):
        work.lanes[lane] = 1 / max(work.lanes[lane], forgetting_factor)
    return load(work.lanes, 0, LANES)


@jit_expand
def _store_steps(
    state: SpectralState,
    work: SpectralWorkspace,
    first_bin: int,
    score_re: Any,
    score_im: Any,
    momentum_decay: float,
) -> None:
    """Add the last steps to the momentum, and write the new ones.

    The momentum lags by a hop, because adjacent frames overlap and so share their noise.
    """
    n_references, n_knots, _, n_bins = state.steps.shape
    for reference in range(n_references):
        level = state.levels[reference, GAIN]
        scaled_re, scaled_im = level * score_re, level * score_im
        for i in range(reference * n_knots, (reference + 1) * n_knots):
            gain_re, gain_im = _load_complex(work.gains, i * _PAIR, N_LANES)
            index = 2 * i * n_bins + first_bin
            for part_index in index, index + n_bins:
                momentum = momentum_decay * load(state.momentum, part_index, LANES)
                momentum = momentum + load(state.steps, part_index, LANES)
                store(state.momentum, part_index, state.levels[reference, RETENTION] * momentum)
            store(state.steps, index, gain_re * scaled_re - gain_im * scaled_im)
            store(state.steps, index + n_bins, gain_re * scaled_im + gain_im * scaled_re)


@jit_expand
def _estimate_change_variances(
    state: SpectralState, work: SpectralWorkspace, first_bin: int
) -> tuple[Any, float]:
    """Write `work.change_variances`, taking a new response to resemble the present one in power.

    Return the echo power that they imply, and the trace of the covariance after such a change.
    """
    n_references, n_knots, _, n_bins = state.steps.shape
    echo_power, trace = zeros(LANES), 0.0
    for reference in range(n_references):
        level, previous_energy = state.levels[reference, GAIN], 0.0
        inverse_level = 1 / level if level else 0.0
        for knot in range(n_knots):
            i, energy = reference * n_knots + knot, 0.0
            if knot < n_knots - 1:
                index = 2 * (i - reference) * n_bins + first_bin
                weight_re, weight_im = _load_complex(state.weight_spectra, index, n_bins)
                energy = sum_lanes(weight_re * weight_re + weight_im * weight_im) * inverse_level**2
            # The mean over the group, and over the partitions on either side of the knot.
            variance = (previous_energy + energy) / (2 * N_LANES)
            trace += 2 * variance + work.prior_variances[knot]
            variance += _CHANGE_PRIOR_WEIGHT * work.prior_variances[knot]
            work.change_variances[i], previous_energy = variance, energy
            x_re, x_im = _load_complex(work.regressors, i * _PAIR, N_LANES)
            echo_power = echo_power + (x_re * x_re + x_im * x_im) * variance
    return echo_power, trace


@jit_inline
def _load_complex(array: Floats, index: int, imag_offset: int) -> tuple[Any, Any]:
    return load(array, index, LANES), load(array, index + imag_offset, LANES)


@jit_expand
def _load_regressors(
    state: SpectralState, work: SpectralWorkspace, newest_slot: int, first_bin: int
) -> tuple[Any, Any]:
    """Write `work.regressors`, and return the output of the momentum."""
    n_references, n_knots, _, n_bins = state.steps.shape
    response_re, response_im = zeros(LANES), zeros(LANES)
    for reference in range(n_references):
        level, slot = state.levels[reference, GAIN], newest_slot
        spectra, momentum = state.tapered_spectra[reference], state.momentum[reference]
        for knot in range(n_knots):
            x_re, x_im = _load_complex(spectra, 2 * slot * n_bins + first_bin, n_bins)
            store(work.regressors, (reference * n_knots + knot) * _PAIR, level * x_re)
            store(work.regressors, (reference * n_knots + knot) * _PAIR + N_LANES, level * x_im)
            index = 2 * knot * n_bins + first_bin
            momentum_re, momentum_im = _load_complex(momentum, index, n_bins)
            response_re = response_re + x_re * momentum_re - x_im * momentum_im
            response_im = response_im + x_re * momentum_im + x_im * momentum_re
            slot = (slot or n_knots) - 1
    return response_re, response_im


@jit_inline
def _compute_gains(covariance: Floats, regressors: Floats, gains: Floats) -> Any:
    """Write g = C conj(x), and return x' g: the variance that the error of the weights causes."""
    index = 0
    for i in range(0, regressors.size, _PAIR):
        x_re, x_im = _load_complex(regressors, i, N_LANES)
        sum_re, sum_im = zeros(LANES), zeros(LANES)
        for j in range(0, i, _PAIR):
            c_re, c_im = _load_complex(covariance, index + j, N_LANES)
            other_re, other_im = _load_complex(regressors, j, N_LANES)
            sum_re = sum_re + (c_re * other_re + c_im * other_im)
            sum_im = sum_im + (c_im * other_re - c_re * other_im)
            gain_re, gain_im = _load_complex(gains, j, N_LANES)
            store(gains, j, gain_re + c_re * x_re - c_im * x_im)
            store(gains, j + N_LANES, gain_im - c_re * x_im - c_im * x_re)
        diagonal = load(covariance, index + i, LANES)
        store(gains, i, sum_re + diagonal * x_re)
        store(gains, i + N_LANES, sum_im - diagonal * x_im)
        index += i + _PAIR
    variance = zeros(LANES)
    for i in range(0, regressors.size, _PAIR):
        x_re, x_im = _load_complex(regressors, i, N_LANES)
        gain_re, gain_im = _load_complex(gains, i, N_LANES)
        variance = variance + (x_re * gain_re - x_im * gain_im)
    return variance


@jit_inline
def _update_covariance(
    covariance: Floats,
    gains: Floats,
    precision: Any,
    inflation: Any,
    rate: float,
    variances: Floats,
) -> None:
    """Set C = inflation (C - precision g g^H) + diag(process noise)."""
    index, factor = 0, inflation * precision
    for i in range(0, gains.size, _PAIR):
        gain_re, gain_im = _load_complex(gains, i, N_LANES)
        row_re, row_im = factor * gain_re, factor * gain_im
        for j in range(0, i + _PAIR, _PAIR):
            c_re, c_im = _load_complex(covariance, index + j, N_LANES)
            gain_re, gain_im = _load_complex(gains, j, N_LANES)
            store(covariance, index + j, inflation * c_re - row_re * gain_re - row_im * gain_im)
            c_im = inflation * c_im - row_im * gain_re + row_re * gain_im
            store(covariance, index + j + N_LANES, c_im)
        diagonal = load(covariance, index + i, LANES) + rate * variances[i // _PAIR]
        store(covariance, index + i, diagonal)
        store(covariance, index + i + N_LANES, zeros(LANES))
        index += i + _PAIR
