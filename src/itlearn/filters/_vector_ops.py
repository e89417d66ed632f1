"""The vectorised loops that account for most of the filter's run time."""

import math
from typing import Any, cast

import numba
import numpy as np

from itlearn._gauss.simd import load, make_lane_tuple, store, sum_lanes, zeros
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import Kernel, jit_inline

#: Samples between two weight updates, which are also the sample of the kernel density estimate.
WINDOW_SIZE = 32
WINDOW_LANES = make_lane_tuple(WINDOW_SIZE)

_CONSTANT_TOLERANCE = 1e-70
_CACHE_LINE_BYTES = 64
_MIN_ALIGNED_SIZE = 256  # aligning a smaller array takes longer than it saves


def jit_expand(function: Kernel) -> Kernel:
    """Expand `function` in the kernels that call it, before they are compiled.

    Unlike with `jit_inline`, it may return a view, and its callees are not optimised once more.
    """
    return cast(Kernel, numba.njit(inline="always")(function))


def allocate_aligned(shape: tuple[int, ...]) -> Floats:
    """Return zeros that start on a cache line, so that no SIMD vector straddles two."""
    size = math.prod(shape)
    if size < _MIN_ALIGNED_SIZE:
        return np.zeros(shape)
    values = np.zeros(size + _CACHE_LINE_BYTES // 8)
    start = -values.ctypes.data % _CACHE_LINE_BYTES // 8
    return values[start : start + size].reshape(shape)


@jit_inline
def correlate_window(signal: Floats, taps: Floats, start: int) -> Any:
    """Return the vector of sum_i taps[i] signal[start + j + i], for the j of one window.

    Each output has its own SIMD lane, so its rounding does not depend on later samples.
    """
    sums, n_unrolled = zeros(WINDOW_LANES), len(taps) - len(taps) % 16
    # Taps four apart share most of their signal registers, and loads are the bottleneck.
    for group in range(n_unrolled // 4):
        i = 16 * (group // 4) + group % 4
        for offset in range(0, 16, 4):
            sums = sums + taps[i + offset] * load(signal, start + i + offset, WINDOW_LANES)
    for i in range(n_unrolled, len(taps)):
        sums = sums + taps[i] * load(signal, start + i, WINDOW_LANES)
    return sums


@jit_inline
def cross_correlate(signal: Floats, taps: Floats, out: Floats, n_outputs: int) -> None:
    """Set out[j] = sum_i taps[i] signal[j + i], with `n_outputs` rounded up to whole windows."""
    for start in range(0, n_outputs, WINDOW_SIZE):
        store(out, start, correlate_window(signal, taps, start))


@jit_inline
def compute_dot(a: Floats, b: Floats) -> float:
    """Return the inner product over the length of `a`."""
    sums, remainder, n_vectorized = zeros(WINDOW_LANES), 0.0, len(a) - len(a) % WINDOW_SIZE
    for start in range(0, n_vectorized, WINDOW_SIZE):
        sums = sums + load(a, start, WINDOW_LANES) * load(b, start, WINDOW_LANES)
    for i in range(n_vectorized, len(a)):
        remainder += a[i] * b[i]
    return float(sum_lanes(sums) + remainder)


@jit_inline
def compute_mean(values: Floats) -> float:
    sums, remainder = zeros(WINDOW_LANES), 0.0
    n_vectorized = len(values) - len(values) % WINDOW_SIZE
    for start in range(0, n_vectorized, WINDOW_SIZE):
        sums = sums + load(values, start, WINDOW_LANES)
    for i in range(n_vectorized, len(values)):
        remainder += values[i]
    return float(sum_lanes(sums) + remainder) / len(values)


@jit_inline
def compute_mean_square(values: Floats) -> float:
    return compute_dot(values, values) / len(values)


@jit_inline
def compute_rms(values: Floats) -> float:
    """Return the root mean square."""
    return float(np.sqrt(compute_mean_square(values)))


@jit_inline
def select_order_statistic(values: Floats, rank: int, use_absolute: bool) -> float:
    """Return element `rank` of the sorted window. Counting is branch-free, so beats sorting."""
    selected = -np.inf
    for i in range(WINDOW_SIZE):
        value, n_smaller = abs(values[i]) if use_absolute else values[i], 0
        for j in range(WINDOW_SIZE):
            n_smaller += (abs(values[j]) if use_absolute else values[j]) < value
        selected = max(selected, value if n_smaller <= rank else -np.inf)
    return float(selected)


@jit_inline
def is_constant(values: Floats) -> bool:
    for value in values:  # noqa: SIM110 (Numba compiles no generators)
        if abs(value - values[0]) > _CONSTANT_TOLERANCE:
            return False
    return True


@jit_inline
def scale_and_add(
    target: Floats, target_factor: float, source: Floats, source_factor: float
) -> None:
    """Set target = target_factor * target + source_factor * source, over the length of `target`."""
    for i in range(len(target)):
        target[i] = target_factor * target[i] + source_factor * source[i]


@jit_inline
def copy_with_offset(target: Floats, source: Floats, offset: float) -> None:
    """Set target = source + offset. Numba's slice assignment is slower to run and to compile."""
    for i in range(len(target)):
        target[i] = source[i] + offset


@jit_inline
def drop_oldest_window(values: Floats) -> None:
    """Shift `values` by one window towards index 0."""
    last_start = len(values) - 2 * WINDOW_SIZE
    for start in range(0, last_start, WINDOW_SIZE):
        store(values, start, load(values, start + WINDOW_SIZE, WINDOW_LANES))
    store(values, last_start, load(values, last_start + WINDOW_SIZE, WINDOW_LANES))
