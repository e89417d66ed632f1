"""The means of the signals, and the ratio of their amplitudes, which scales the prior."""

import numpy as np

from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._frequency.state import (
    BIAS_PRECISION,
    GAIN,
    MEAN_POWER,
    MEAN_PRODUCT,
    RETENTION,
    SPAN_POWER,
    SpectralState,
)
from itlearn.filters._frequency.vector_ops import add_constant, compute_moments
from itlearn.filters._vector_ops import WINDOW_SIZE, jit_expand, select_order_statistic

_TIME_CONSTANT = 256  # hops
_OFFSET_STEP_RATIO = 2  # of the mean residual to its standard deviation, after a step in the offset
_MIN_GAIN_RATIO = 0.8  # between two hops
_MIN_POWER = 1e-200


@jit_inline
def initialize_means(inputs: Floats, input_means: Floats, desired: Floats, bias: Floats) -> None:
    """Centre the first hop, before which the input is taken to equal its mean."""
    for part in range(len(desired)):
        bias[part] = select_order_statistic(desired[part], WINDOW_SIZE // 2, False)
        for reference in range(len(inputs)):
            samples = inputs[reference, part][WINDOW_SIZE:]
            mean = compute_moments(samples)[0]
            add_constant(samples, -mean, samples)
            input_means[reference, part] += mean


@jit_inline
def update_levels(levels: Floats, inputs: Floats, desired: Floats, n_partitions: int) -> None:
    """Regress the RMS of the desired signal on that of each reference.

    A hop without input has no weight in the regression, and causes no forgetting. The gain falls
    sharply when the far end starts after a near talker. What was learned under the earlier, far
    too wide prior is then mostly noise, and RETENTION is the factor by which to shrink it.
    """
    desired_rms = np.sqrt(compute_moments(desired)[1] / len(inputs))
    for reference in range(len(inputs)):
        level, power = levels[reference], compute_moments(inputs[reference])[1]
        level[SPAN_POWER] += (power - level[SPAN_POWER]) / n_partitions
        power, level[RETENTION] = level[SPAN_POWER], 1.0
        if power > _MIN_POWER:
            decay = 1 - power / max(power, level[MEAN_POWER]) / _TIME_CONSTANT
            product = np.sqrt(power) * desired_rms
            level[MEAN_POWER] = decay * level[MEAN_POWER] + power / _TIME_CONSTANT
            level[MEAN_PRODUCT] = decay * level[MEAN_PRODUCT] + product / _TIME_CONSTANT
            gain = level[MEAN_PRODUCT] / level[MEAN_POWER]
            if gain < _MIN_GAIN_RATIO * level[GAIN]:
                level[RETENTION] = np.sqrt(gain / level[GAIN])
            level[GAIN] = gain


@jit_expand
def update_means(state: SpectralState, residuals: Floats) -> None:
    """Update the bias and the input means, weighting this hop by its inverse residual variance."""
    n_references, n_parts, hop_size = state.past_inputs.shape
    variance, squared_mean = 0.0, 0.0
    for part in range(n_parts):
        mean, mean_square = compute_moments(residuals[part])
        variance, squared_mean = variance + mean_square - mean**2, squared_mean + mean**2
    rate = 1.0  # for a constant desired signal
    if variance > _MIN_POWER:
        max_hops = 1 if squared_mean > _OFFSET_STEP_RATIO**2 * variance else _TIME_CONSTANT
        precision = min(state.tracking[BIAS_PRECISION], max_hops / variance)
        state.tracking[BIAS_PRECISION] = precision + 1 / variance
        rate = 1 / (1 + precision * variance)
    for part in range(n_parts):
        past_residuals = state.past_residuals[part]
        step = rate * compute_moments(past_residuals)[0]
        add_constant(past_residuals, -step, past_residuals)
        state.bias[part] += step
        # Shifting an input mean and the bias together leaves the output unchanged.
        for reference in range(n_references):
            inputs = state.past_inputs[reference, part]
            shift = rate * compute_moments(inputs)[0]
            add_constant(inputs, -shift, inputs)
            state.input_means[reference, part] += shift
            for slot in range(state.input_spectra.shape[1]):
                state.input_spectra[reference, slot, part, 0] -= 2 * hop_size * shift
            for lag in range(state.weight_spectra.shape[1]):
                for weight_part in range(n_parts):
                    sign = -1.0 if part and weight_part else 1.0  # i^2 = -1
                    weight_sum = state.weight_spectra[reference, lag, weight_part, 0]
                    state.bias[part ^ weight_part] += sign * shift * weight_sum
