"""The sample loop, and the steps of an update. Hops are aligned to the start of the stream.

The error is always that of the exact convolution. The model in each bin is approximate, but it
only chooses the step, so its errors affect the rate of convergence and not the limit.
"""

from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_kernel
from itlearn.filters._frequency.convolution import convolve_head, multiply_partitions
from itlearn.filters._frequency.fft import compute_frame, compute_spectrum
from itlearn.filters._frequency.kalman import restore_prior, update_bins
from itlearn.filters._frequency.levels import initialize_means, update_levels, update_means
from itlearn.filters._frequency.residuals import compute_pseudo_residuals
from itlearn.filters._frequency.state import RETENTION, SpectralState, SpectralWorkspace
from itlearn.filters._frequency.vector_ops import (
    accumulate_product,
    add_constant,
    add_scaled,
    multiply,
)
from itlearn.filters._state import Scalars, Settings, Workspace
from itlearn.filters._vector_ops import WINDOW_SIZE, copy_with_offset, jit_expand


@jit_kernel
def filter_block(
    state: SpectralState,
    scalars: Scalars,
    settings: Settings,
    work: SpectralWorkspace,
    window: Workspace,
    n_samples_seen: int,
    x: Floats,
    d: Floats,
    output: Floats,
) -> None:
    """Write the output for one block, and update the weights after each complete hop.

    `x` has shape (n_references, n_parts, n_samples), and `d` and `output` (n_parts, n_samples).
    """
    n_references, n_parts, n_samples = x.shape
    hop_size, n_slots, n_processed = state.desired.shape[1], state.input_spectra.shape[1], 0
    while n_processed < n_samples:
        hop_index, start = divmod(n_samples_seen + n_processed, hop_size)
        stop = min(hop_size, start + n_samples - n_processed)
        for part in range(n_parts):
            copy_with_offset(state.desired[part][start:stop], d[part][n_processed:], 0.0)
            for reference in range(n_references):
                inputs = state.inputs[reference, part][WINDOW_SIZE:]
                mean = state.input_means[reference, part]
                copy_with_offset(inputs[start:stop], x[reference, part][n_processed:], -mean)
        for i in range(start - start % WINDOW_SIZE, stop, WINDOW_SIZE):
            convolve_head(state.inputs, state.head_weights, state.past_output, i, state.output)
        for part in range(n_parts):
            block, hop = output[part][n_processed:], state.output[part][start:stop]
            is_enabled, bias = scalars.weights_enabled, state.bias[part]
            for i in range(len(hop)):
                block[i] = is_enabled * hop[i] + bias
        n_processed += stop - start
        if stop < hop_size:
            return

        if not hop_index:
            initialize_means(state.inputs, state.input_means, state.desired, state.bias)
        slot = hop_index % n_slots
        shrinkage_factor = compute_pseudo_residuals(state, scalars, settings, work, window)
        _transform_inputs(state, work, slot)
        _transform_residuals(state, work)
        # Until the step is known, `past_residuals` holds the desired signal without its outliers.
        for part in range(n_parts):
            add_scaled(work.residuals[part], 1.0, state.output[part], state.past_residuals[part])
        update_levels(state.levels, state.past_inputs, state.past_residuals, n_slots - 1)
        update_bins(state, work, slot, settings.forgetting)
        restore_prior(state.covariances, state.levels, work.prior_variances)
        _apply_steps(state, work, shrinkage_factor)
        _convolve_hop(state, work, slot)
        for part in range(n_parts):
            residuals = state.past_residuals[part]
            add_scaled(residuals, -1.0, work.frame[part][hop_size:], residuals)
        update_means(state, work.residuals)
        _compute_past_output(state, work, (slot + 1) % n_slots)


@jit_expand
def _transform_inputs(state: SpectralState, work: SpectralWorkspace, slot: int) -> None:
    """Write the spectra of the frame that ends with the current hop, which then becomes past."""
    n_references, n_parts, hop_size = state.past_inputs.shape
    for reference in range(n_references):
        for part in range(n_parts):
            past_inputs = state.past_inputs[reference, part]
            add_constant(past_inputs, 0.0, work.frame[part])
            add_constant(state.inputs[reference, part][WINDOW_SIZE:], 0.0, past_inputs)
            add_constant(past_inputs, 0.0, work.frame[part][hop_size:])
        compute_spectrum(work.frame, state.input_spectra[reference, slot], work.plan)
        for part in range(n_parts):
            multiply(work.taper, work.frame[part], work.frame[part])
        compute_spectrum(work.frame, state.tapered_spectra[reference, slot], work.plan)


@jit_expand
def _transform_residuals(state: SpectralState, work: SpectralWorkspace) -> None:
    """Write the spectrum of the tapered error of the current weights to `work.spectrum`."""
    n_parts, hop_size = state.desired.shape
    for part in range(n_parts):
        multiply(state.past_residuals[part], work.taper, work.frame[part])
        multiply(work.residuals[part], work.taper[hop_size:], work.frame[part][hop_size:])
    compute_spectrum(work.frame, work.spectrum, work.plan)


@jit_expand
def _apply_steps(state: SpectralState, work: SpectralWorkspace, shrinkage_factor: float) -> None:
    """Interpolate the corrections between the knots with Hann windows, and add them."""
    n_references, n_knots = state.steps.shape[:2]
    n_parts, hop_size = state.desired.shape
    for reference in range(n_references):
        factor = shrinkage_factor * state.levels[reference, RETENTION]
        compute_frame(state.steps[reference, 0], work.frame, work.plan)
        for lag in range(n_knots - 1):
            # The halves of a frame hold the positive and the negative lags from its knot.
            weights = state.weights[reference, lag]
            for part in range(n_parts):
                accumulate_product(work.interpolation[0], work.frame[part], weights[part])
            compute_frame(state.steps[reference, lag + 1], work.frame, work.plan)
            for part in range(n_parts):
                taps, padded = weights[part], work.padded_frame[part]
                accumulate_product(work.interpolation[1], work.frame[part][hop_size:], taps)
                if lag == n_knots - 2:
                    multiply(work.last_partition_mask, taps, taps)
                if factor < 1:
                    add_scaled(taps, factor - 1, taps, taps)
                add_constant(taps, 0.0, padded)
                if not lag:
                    head_weights = state.head_weights[reference, part]
                    for i in range(hop_size):
                        head_weights[i] = taps[hop_size - 1 - i]
            compute_spectrum(work.padded_frame, state.weight_spectra[reference, lag], work.plan)


@jit_expand
def _convolve_hop(state: SpectralState, work: SpectralWorkspace, slot: int) -> None:
    """Write the output for the hop in `slot` to the second half of `work.frame`."""
    multiply_partitions(state.input_spectra, state.weight_spectra, slot, work.spectrum)
    compute_frame(work.spectrum, work.frame, work.plan)


@jit_expand
def _compute_past_output(state: SpectralState, work: SpectralWorkspace, slot: int) -> None:
    """Write the output that the next hop, in `slot`, would have if its own input were 0."""
    n_references, n_parts, hop_size = state.past_inputs.shape
    for reference in range(n_references):
        for part in range(n_parts):
            add_constant(state.past_inputs[reference, part], 0.0, work.padded_frame[part])
        compute_spectrum(work.padded_frame, state.input_spectra[reference, slot], work.plan)
    _convolve_hop(state, work, slot)
    for part in range(n_parts):
        add_constant(work.frame[part][hop_size:], 0.0, state.past_output[part])
