"""The sample loop. Windows are aligned to the start of the stream, not to that of a block."""

from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline, jit_kernel
from itlearn.filters._prior import center_delay_lines, try_initialize_state, update_input_gains
from itlearn.filters._regressors import apply_weights, count_taps
from itlearn.filters._state import (
    PRECISION,
    VALUE,
    Scalars,
    Settings,
    State,
    Workspace,
    select_equation,
)
from itlearn.filters._update import update_weights
from itlearn.filters._vector_ops import WINDOW_SIZE, copy_with_offset, drop_oldest_window


@jit_kernel
def filter_block(
    state: State,
    scalars: Scalars,
    settings: Settings,
    work: Workspace,
    n_samples_seen: int,
    x: Floats,
    d: Floats,
    output: Floats,
) -> None:
    """Write the output for one block, and update the weights after each complete window.

    `x` has shape (n_equations, n_lines, n_samples), and `d` and `output` (n_equations, n_samples).
    """
    n_equations, n_lines, n_samples = x.shape
    n_taps, n_processed = count_taps(work.centered_lines), 0
    while n_processed < n_samples:
        start = (n_samples_seen + n_processed) % WINDOW_SIZE
        stop = min(WINDOW_SIZE, start + n_samples - n_processed)
        for index in range(n_equations):
            equation = select_equation(state, index)
            for line in range(n_lines):
                window = equation.delay_lines[line][n_taps + WINDOW_SIZE :]
                copy_with_offset(window[start:stop], x[index, line][n_processed:], 0.0)
            copy_with_offset(equation.desired[start:stop], d[index][n_processed:], 0.0)
            _compute_output(equation, work)
            for i in range(start, stop):
                output[index, n_processed + i - start] = (
                    scalars.weights_enabled * work.output[i] + equation.bias[VALUE]
                )
        n_processed += stop - start
        if stop < WINDOW_SIZE:
            return
        # The input before the first sample is unknown, so adaptation waits for a full delay line.
        is_full = n_samples_seen + n_processed >= n_taps + WINDOW_SIZE - 1
        for index in range(n_equations):
            equation = select_equation(state, index)
            if n_lines > 1:
                update_input_gains(equation, work, n_equations)
                _compute_output(equation, work)
            for i in range(WINDOW_SIZE):
                work.residuals[i] = equation.desired[i] - equation.bias[VALUE] - work.output[i]
            if equation.bias[PRECISION] or (
                is_full and try_initialize_state(equation, scalars, settings, work)
            ):
                update_weights(equation, scalars, settings, work)
            for line in range(n_lines):
                drop_oldest_window(equation.delay_lines[line])


@jit_inline
def _compute_output(equation: State, work: Workspace) -> None:
    center_delay_lines(equation, work)
    apply_weights(work.centered_lines, equation.weights, work.output)
