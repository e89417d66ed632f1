"""Products with the regressors of one window, which are delayed copies of several input lines.

`lines` is `Workspace.centered_lines` or `Workspace.whitened_lines`, with one row for each line.
A vector of weights is the concatenation of the taps of each line.
"""

from itlearn._gauss.simd import store, zeros
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._vector_ops import (
    WINDOW_LANES,
    WINDOW_SIZE,
    compute_mean_square,
    correlate_window,
    cross_correlate,
    is_constant,
    jit_expand,
)

LINE_PADDING = 5 * WINDOW_SIZE  # the length of a line, less the number of taps
#: The index in a line of the oldest sample on which an output of the current window depends.
FIRST_INPUT = WINDOW_SIZE + 1


@jit_inline
def count_taps(lines: Floats) -> int:
    return int(lines.shape[1] - LINE_PADDING)


@jit_expand
def get_inputs(lines: Floats, line: int) -> Floats:
    """Return the part of one line on which the outputs of the current window depend."""
    row: Floats = lines[line]
    return row[FIRST_INPUT : count_taps(lines) + 2 * WINDOW_SIZE]


@jit_expand
def get_taps(weights: Floats, lines: Floats, line: int) -> Floats:
    """Return the part of `weights` that belongs to one line."""
    return weights[line * count_taps(lines) : (line + 1) * count_taps(lines)]


@jit_inline
def apply_weights(lines: Floats, weights: Floats, out: Floats) -> None:
    """Write the output of `weights` for the current window."""
    sums = zeros(WINDOW_LANES)
    for line in range(len(lines)):
        sums = sums + correlate_window(lines[line], get_taps(weights, lines, line), FIRST_INPUT)
    store(out, 0, sums)


@jit_inline
def correlate_scores(lines: Floats, scores: Floats, gradient: Floats) -> None:
    """Write the product of each regressor with `scores`. `gradient` needs a window of padding."""
    n_taps = count_taps(lines)
    for line in range(len(lines)):
        cross_correlate(lines[line][FIRST_INPUT:], scores, gradient[line * n_taps :], n_taps)


@jit_inline
def compute_input_power(lines: Floats) -> float:
    """Return the mean square of the inputs of all lines."""
    total = 0.0
    for line in range(len(lines)):
        total += compute_mean_square(get_inputs(lines, line))
    return total / len(lines)


@jit_inline
def is_excited(lines: Floats) -> bool:
    """Return whether the input of any line varies."""
    for line in range(len(lines)):  # noqa: SIM110 (Numba compiles no generators)
        if not is_constant(get_inputs(lines, line)):
            return True
    return False
