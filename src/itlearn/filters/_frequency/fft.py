"""The fast Fourier transform of real or complex frames inside kernels, where Numba offers none.

A frame has shape (n_parts, frame_size): its real part and, if it is complex, its imaginary part.
A spectrum has shape (2, n_bins), so that loops over the bins vectorise. That of a real frame omits
the negative frequencies, and is padded to whole SIMD vectors.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from itlearn._gauss.simd import load, make_lane_tuple, store
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.jit import jit_inline, jit_kernel
from itlearn.filters._vector_ops import allocate_aligned

N_LANES = 8  # bins in a vector
LANES = make_lane_tuple(N_LANES)

_RADIX = 4
_RADIX_LANES = make_lane_tuple(_RADIX)


class FftPlan(NamedTuple):
    """Tables and buffers for a complex DFT of `size` points: a frame, or half of a real one."""

    twiddles: Floats  # the two parts of exp(-2 pi i j k / size) over k, for j = 1, 2, 3 and 1 / 2
    bit_reversal: Integers  # of the indices below size / 4
    buffers: Floats  # (4, size + N_LANES)


def count_bins(frame_size: int, n_parts: int) -> int:
    return frame_size if n_parts == 2 else frame_size // 2 + N_LANES


def make_fft_plan(frame_size: int, n_parts: int) -> FftPlan:
    """Return the plan for `frame_size`, a power of two that is at least 32."""
    size = frame_size * n_parts // 2
    return FftPlan(*_compute_tables(size), allocate_aligned((4, size + N_LANES)))


@lru_cache(maxsize=4)
def _compute_tables(size: int) -> tuple[Floats, Integers]:
    angles = -2 * np.pi / size * np.outer([1, 2, 3, 0.5], np.arange(size))
    bit_reversal = np.zeros(1, np.intp)
    while len(bit_reversal) < size // _RADIX:
        bit_reversal = np.concatenate([2 * bit_reversal, 2 * bit_reversal + 1])
    return np.hstack([np.cos(angles), np.sin(angles)]).reshape(8, size), bit_reversal


@jit_kernel
def compute_spectrum(frame: Floats, spectrum: Floats, plan: FftPlan) -> None:
    """Write the DFT of `frame`."""
    size = plan.twiddles.shape[1]
    if len(frame) == 2:
        _transform(frame[0], frame[1], spectrum[0], spectrum[1], plan)
        return
    # The even and odd samples are transformed as the two parts of one complex sequence.
    real, imag = plan.buffers[2], plan.buffers[3]
    for k in range(size):
        real[k], imag[k] = frame[0, 2 * k], frame[0, 2 * k + 1]
    _transform(real, imag, real, imag, plan)
    real[size], imag[size] = real[0], imag[0]
    _mix_mirrored_bins(real, imag, spectrum[0], spectrum[1], plan, -1.0, 0.5)
    spectrum[0, size], spectrum[1, size] = real[0] - imag[0], 0.0


@jit_kernel
def compute_frame(spectrum: Floats, frame: Floats, plan: FftPlan) -> None:
    """Write the inverse DFT of `spectrum`."""
    size = plan.twiddles.shape[1]
    real, imag = plan.buffers[2], plan.buffers[3]
    # Swapping the parts of input and output inverts the transform.
    if len(frame) == 2:
        _transform(spectrum[1], spectrum[0], imag, real, plan)
        for k in range(size):
            frame[0, k], frame[1, k] = real[k] * (1 / size), imag[k] * (1 / size)
        return
    _mix_mirrored_bins(spectrum[0], spectrum[1], real, imag, plan, 1.0, 0.5 / size)
    _transform(imag, real, imag, real, plan)
    for k in range(size):
        frame[0, 2 * k], frame[0, 2 * k + 1] = real[k], imag[k]


@jit_inline
def _mix_mirrored_bins(
    real: Floats,
    imag: Floats,
    out_real: Floats,
    out_imag: Floats,
    plan: FftPlan,
    sign: float,
    factor: float,
) -> None:
    """Convert the DFT of even + i odd samples to that of all (`sign` -1), or back (`sign` 1)."""
    size, cosines, sines = plan.twiddles.shape[1], plan.twiddles[6], plan.twiddles[7]
    for k in range(size):
        mirrored = np.uintp(size - k)
        cos, sin = sign * cosines[k], sines[k]
        odd_real, odd_imag = real[k] - real[mirrored], imag[k] + imag[mirrored]
        out_real[k] = factor * (real[k] + real[mirrored] + sin * odd_real - cos * odd_imag)
        out_imag[k] = factor * (imag[k] - imag[mirrored] + sin * odd_imag + cos * odd_real)


@jit_inline
def _transform(
    real: Floats, imag: Floats, out_real: Floats, out_imag: Floats, plan: FftPlan
) -> None:
    """Write the DFT of real + i imag, possibly in place.

    The four subsequences x[j::4] are transformed side by side by radix-2 steps, one in each SIMD
    lane, and a radix-4 step combines them.
    """
    twiddles, re, im = plan.twiddles, plan.buffers[0], plan.buffers[1]
    size = twiddles.shape[1]
    for i in range(0, size, 2 * _RADIX):
        even = _RADIX * plan.bit_reversal[np.uintp(i // _RADIX)]
        even_re, odd_re = load(real, even, _RADIX_LANES), load(real, even + size // 2, _RADIX_LANES)
        even_im, odd_im = load(imag, even, _RADIX_LANES), load(imag, even + size // 2, _RADIX_LANES)
        store(re, i, even_re + odd_re)
        store(im, i, even_im + odd_im)
        store(re, i + _RADIX, even_re - odd_re)
        store(im, i + _RADIX, even_im - odd_im)
    span = 2 * _RADIX
    while span < size:
        stride = size // (2 * span)
        for start in range(0, size, 2 * span):
            for offset in range(0, span, _RADIX):
                index, i = np.uintp(offset * stride), start + offset
                cos, sin = twiddles[0, index], twiddles[1, index]
                odd_re, odd_im = load(re, i + span, _RADIX_LANES), load(im, i + span, _RADIX_LANES)
                term_re, term_im = cos * odd_re - sin * odd_im, cos * odd_im + sin * odd_re
                even_re, even_im = load(re, i, _RADIX_LANES), load(im, i, _RADIX_LANES)
                store(re, i, even_re + term_re)
                store(im, i, even_im + term_im)
                store(re, i + span, even_re - term_re)
                store(im, i + span, even_im - term_im)
        span *= 2
    quarter = size // 4
    for k in range(quarter):
        a = complex(re[4 * k], im[4 * k])
        b = complex(re[4 * k + 1], im[4 * k + 1]) * complex(twiddles[0, k], twiddles[1, k])
        c = complex(re[4 * k + 2], im[4 * k + 2]) * complex(twiddles[2, k], twiddles[3, k])
        d = complex(re[4 * k + 3], im[4 * k + 3]) * complex(twiddles[4, k], twiddles[5, k])
        rotated = complex((b - d).imag, (d - b).real)
        outputs = (a + c) + (b + d), (a - c) + rotated, (a + c) - (b + d), (a - c) - rotated
        for j in range(4):
            index = np.uintp(k + j * quarter)
            out_real[index], out_imag[index] = outputs[j].real, outputs[j].imag
