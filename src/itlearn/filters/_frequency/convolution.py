"""Partitioned convolution without delay.

The contribution of earlier hops to the output is computed in advance, by overlap-save. That of the
current hop is a direct sum, so each output is available with its input.
"""

from itlearn._gauss.simd import load, store, zeros
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._frequency.fft import LANES, N_LANES
from itlearn.filters._vector_ops import WINDOW_LANES, WINDOW_SIZE, correlate_window


@jit_inline
def convolve_head(
    inputs: Floats, head_weights: Floats, past_output: Floats, start: int, output: Floats
) -> None:
    """Write `output` for the window at `start` of the current hop."""
    n_references, n_parts, hop_size = head_weights.shape
    first_tap = hop_size - start - WINDOW_SIZE  # older taps meet no input of this hop
    for part in range(n_parts):
        sums = load(past_output[part], start, WINDOW_LANES)
        for reference in range(n_references):
            for weight_part in range(n_parts):
                input_part = part ^ weight_part
                sign = -1.0 if weight_part and input_part else 1.0  # i^2 = -1
                taps = head_weights[reference, weight_part][first_tap:]
                sums = sums + sign * correlate_window(inputs[reference, input_part], taps, 1)
        store(output[part], start, sums)


@jit_inline
def multiply_partitions(
    input_spectra: Floats, weight_spectra: Floats, newest_slot: int, spectrum: Floats
) -> None:
    """Write the spectrum of a frame whose second half is the output for the hop in a slot."""
    n_references, n_slots, _, n_bins = input_spectra.shape
    for re in range(0, n_bins, N_LANES):
        sum_re, sum_im, im = zeros(LANES), zeros(LANES), re + n_bins
        for reference in range(n_references):
            slot = newest_slot
            for lag in range(n_slots - 1):
                x, w = input_spectra[reference, slot], weight_spectra[reference, lag]
                x_re, x_im = load(x, re, LANES), load(x, im, LANES)
                w_re, w_im = load(w, re, LANES), load(w, im, LANES)
                sum_re = sum_re + (x_re * w_re - x_im * w_im)
                sum_im = sum_im + (x_re * w_im + x_im * w_re)
                slot = (slot or n_slots) - 1
        store(spectrum, re, sum_re)
        store(spectrum, im, sum_im)
