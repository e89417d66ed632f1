"""Elementwise operations on whole windows, written so that the kernel compiles quickly.

LLVM expands a scalar loop into several vectorised variants at every call site, and again in each
function that inlines it. These loops are vectors already.
"""

from itlearn._gauss.simd import load, store, sum_lanes, zeros
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._vector_ops import WINDOW_LANES, WINDOW_SIZE


@jit_inline
def add_constant(values: Floats, constant: float, out: Floats) -> None:
    """Write values + constant, over the length of `values`."""
    for start in range(0, len(values), WINDOW_SIZE):
        store(out, start, load(values, start, WINDOW_LANES) + constant)


@jit_inline
def add_scaled(values: Floats, factor: float, others: Floats, out: Floats) -> None:
    """Write values + factor * others, over the length of `values`."""
    for start in range(0, len(values), WINDOW_SIZE):
        scaled = factor * load(others, start, WINDOW_LANES)
        store(out, start, load(values, start, WINDOW_LANES) + scaled)


@jit_inline
def multiply(values: Floats, others: Floats, out: Floats) -> None:
    """Write values * others, over the length of `values`."""
    for start in range(0, len(values), WINDOW_SIZE):
        store(out, start, load(values, start, WINDOW_LANES) * load(others, start, WINDOW_LANES))


@jit_inline
def accumulate_product(values: Floats, others: Floats, out: Floats) -> None:
    """Add values * others to `out`, over the length of `values`."""
    for start in range(0, len(values), WINDOW_SIZE):
        product = load(values, start, WINDOW_LANES) * load(others, start, WINDOW_LANES)
        store(out, start, load(out, start, WINDOW_LANES) + product)


@jit_inline
def compute_moments(values: Floats) -> tuple[float, float]:
    """Return the mean and the mean square."""
    sums, squares = zeros(WINDOW_LANES), zeros(WINDOW_LANES)
    for start in range(0, values.size, WINDOW_SIZE):
        vector = load(values, start, WINDOW_LANES)
        sums, squares = sums + vector, squares + vector * vector
    return sum_lanes(sums) / values.size, sum_lanes(squares) / values.size
