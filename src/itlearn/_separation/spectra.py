"""The short-time Fourier transform (STFT), and the FIR filters that act like a gain in each bin.

Signals have shape (n_samples, n_channels), and filters (n_outputs, n_channels, n_taps) with lag 0
at the central tap. Spectra are in single precision, so scale the signals to about unit variance.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage, signal

from itlearn._utils.arrays import Floats
from itlearn._utils.threads import split_range

#: An array whose precision, and whether it is complex, the docstring states.
Array = NDArray[Any]

#: A smoothing window, as a fraction of the spectrum, that covers every bin from any centre.
FULL_BANDWIDTH = 2.0
_MIN_BLOCK_SAMPLES = 2**18


def floor_to_power_of_two(value: float) -> int:
    return 1 << max(int(value), 1).bit_length() - 1


def compute_stft(x: Floats, frame_length: int, hop_length: int) -> Array:
    """Return complex64 spectra of Hann frames, in shape (n_bins, n_channels, n_frames)."""
    window = signal.get_window("hann", frame_length).astype(np.float32)
    shape = frame_length // 2 + 1, x.shape[1], len(x) // hop_length + 1
    spectra = np.empty(shape, np.complex64)
    for channel, values in enumerate(x.T):
        padded = np.pad(values.astype(np.float32), frame_length // 2)
        frames = sliding_window_view(padded, frame_length)[::hop_length]
        spectra[:, channel] = fft.rfft(frames * window).T
    return spectra


def compute_power(spectra: Array) -> Array:
    return np.asarray(np.square(spectra.real) + np.square(spectra.imag))


def smooth_over_bins(values: Array, bandwidth: float) -> Array:
    """Return the mean over the bins within a window of `bandwidth` times the spectrum."""
    if bandwidth >= FULL_BANDWIDTH:
        return np.asarray(values.mean(axis=0, keepdims=True))
    window_length = max(int(bandwidth * len(values)) | 1, 3)
    return np.asarray(ndimage.uniform_filter1d(values, window_length, axis=0))


def design_filters(gains: Array) -> Floats:
    """Convert complex `gains` of shape (n_bins, n_outputs, n_channels) to FIR filters.

    Analysis, a gain in each bin and overlap-add synthesis amount to this filter, plus aliasing: the
    periodic impulse response of the gains, tapered by the autocorrelation of the window.
    """
    responses = fft.irfft(np.moveaxis(gains, 0, -1))
    frame_length = responses.shape[-1]
    window = signal.get_window("hann", frame_length)
    taper = signal.correlate(window, window, method="fft") / (window @ window)
    return np.asarray(responses[..., np.arange(1 - frame_length, frame_length)] * taper)


def apply_filters(filters: Floats, x: Floats) -> Floats:
    """Filter `x`, which is 0 beyond its ends, by overlap-add; the outputs are aligned with it."""
    n_outputs, _, n_taps = filters.shape
    block_length = min(len(x), max(_MIN_BLOCK_SAMPLES, 2 * n_taps))
    n_fft = fft.next_fast_len(block_length + n_taps - 1, real=True)
    responses, outputs = fft.rfft(filters, n_fft), np.zeros((len(x) + n_taps - 1, n_outputs))
    for block in split_range(len(x), block_length):
        spectra = np.einsum("ocf,cf->of", responses, fft.rfft(x[block].T, n_fft))
        target = outputs[block.start : block.stop + n_taps - 1]
        target += fft.irfft(spectra, n_fft).T[: len(target)]
    return outputs[n_taps // 2 :][: len(x)]
