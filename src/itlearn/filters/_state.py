"""The state of a time-domain filter, as plain arrays that kernels share and model files contain.

The kernels know only real numbers. They adapt one vector of weights to one or more *equations*,
each of which predicts a desired signal from several input *lines*. A real filter has one equation,
and a line for each reference. A complex filter has an equation for each part of the desired
signal, and a line for each part of each reference.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from itlearn._utils.arrays import Floats
from itlearn.filters._noise_model import NOISE_AR_ORDER
from itlearn.filters._regressors import LINE_PADDING
from itlearn.filters._scores import PAIRS_SHAPE
from itlearn.filters._vector_ops import WINDOW_SIZE, jit_expand

#: Candidates, in residual scales. On Gaussian noise the largest is close to least squares.
BANDWIDTHS = (4.0, 2.0, 1.0, 0.5, 0.25, 0.125)
#: The columns of `State.bandwidth_statistics`, which are running means.
CURVATURE, SQUARED_SCORE, SQUARED_CURVATURE, N_BANDWIDTH_STATISTICS = range(4)
#: The columns of `State.bias`. Idle windows precede the first in which both signals vary.
VALUE, PRECISION, CHANGE_STATISTIC, N_IDLE_WINDOWS, N_BIAS_FIELDS = range(5)

# Model files store these by position, so their order is fixed.
_SCALAR_NAMES = (
    "n_updates",
    "n_excited_updates",  # those in which the input varied
    "n_bandwidth_evaluations",
    "bandwidth",  # at the last update, in the units of the desired signal
    "total_weight",  # of the samples in the precision matrix
    "residual_scale",
    "whitened_scale",  # of the whitened residuals
    "min_scale",
    "transient_scale",
    "log_prior_precision",  # of a weight, given only the power of the two signals
    "pending_ridge",  # the part of the prior not yet added back to the Cholesky factor
    "fast_change_statistic",  # positive if the weights lag behind the system
    "slow_change_statistic",
    "output_residual_product",  # a running sum, divided by the residual variance
    "output_energy",  # likewise
    "weights_enabled",  # 1 once the weights have predicted significantly better than zeros
)
SCALARS_DTYPE = np.dtype((np.record, [(name, np.float64) for name in _SCALAR_NAMES]))
Scalars = Any  # `State.scalars`, viewed as one record of SCALARS_DTYPE

Shapes = dict[str, tuple[int, ...]]


class Layout(NamedTuple):
    """The dimensions of a filter."""

    n_taps: int
    n_references: int
    n_parts: int  # 2 for complex signals, and otherwise 1
    recursive: bool

    @property
    def is_scalar(self) -> bool:
        """Whether the input is one real signal, as a Toeplitz precision matrix requires."""
        return self.n_references * self.n_parts == 1


class Settings(NamedTuple):
    """The parameters of `AdaptiveFilter`, in types that a kernel accepts."""

    criterion: int  # ENTROPY, CORRENTROPY or SQUARED_ERROR
    alpha: float
    bandwidth: float  # 0 for "auto"
    forgetting: float  # 0 for "auto"


class State(NamedTuple):
    """The arrays that persist from one block to the next.

    The first five have a leading axis over the equations, which `select_equation` removes.
    """

    delay_lines: Floats  # for each line, past input and then the current window
    input_means: Floats  # of each line
    desired: Floats  # the current window
    bias: Floats  # VALUE is the output while the input equals `input_means`
    residual_history: Floats  # two windows, with outliers attenuated
    scalars: Floats
    weights: Floats  # of the scaled input; in each line oldest tap first, like `delay_lines`
    input_gains: Floats  # the factor of each line that gives the references a common scale
    noise_autocorrelation: Floats
    bandwidth_statistics: Floats  # one row for each of BANDWIDTHS
    precision_lags: Floats  # of the Toeplitz matrix; if recursive, only the mean diagonal at lag 0
    input_lags: Floats  # a ring buffer of the autocorrelations of the last windows
    precision_cholesky: Floats  # empty unless recursive
    momentum: Floats  # a decaying sum of the directions of past steps
    pending_momentum: Floats  # the sum of the directions not yet added to `momentum`


@jit_expand
def select_equation(state: State, index: int) -> State:
    """Return a view of `state` with the signals of one equation."""
    return State(
        state.delay_lines[index],
        state.input_means[index],
        state.desired[index],
        state.bias[index],
        state.residual_history[index],
        state.scalars,
        state.weights,
        state.input_gains,
        state.noise_autocorrelation,
        state.bandwidth_statistics,
        state.precision_lags,
        state.input_lags,
        state.precision_cholesky,
        state.momentum,
        state.pending_momentum,
    )


def get_common_shapes(n_references: int, n_parts: int) -> Shapes:
    """Return the shapes of the arrays that time-domain and frequency-domain filters both have."""
    return {
        "first_inputs": (n_references, n_parts),  # this and the next are for `find_onsets`
        "input_peaks": (2, n_references),
        "scalars": (len(_SCALAR_NAMES),),
        "residual_history": (n_parts, 2 * WINDOW_SIZE),
        "noise_autocorrelation": (NOISE_AR_ORDER + 1,),
        "bandwidth_statistics": (len(BANDWIDTHS), N_BANDWIDTH_STATISTICS),
    }


def get_state_shapes(layout: Layout) -> Shapes:
    n_taps, n_references, n_parts, recursive = layout
    n_lines = n_references * n_parts
    n_weights = n_lines * n_taps
    return get_common_shapes(n_references, n_parts) | {
        "delay_lines": (n_parts, n_lines, n_taps + 2 * WINDOW_SIZE),
        "input_means": (n_parts, n_lines),
        "desired": (n_parts, WINDOW_SIZE),
        "bias": (n_parts, N_BIAS_FIELDS),
        "weights": (n_weights,),
        "input_gains": (n_lines,),
        "precision_lags": (WINDOW_SIZE,),
        "input_lags": (-(-n_taps // WINDOW_SIZE), WINDOW_SIZE),
        "precision_cholesky": (n_weights, n_weights) if recursive else (0, 0),
        "momentum": (n_weights,),
        "pending_momentum": (n_weights,),
    }


def convert_legacy_state(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arrays of `State`, given the state that release 0.1 saved of a real filter."""
    numbers = np.ravel(stored["numbers"])
    mean_index, bias_indices = 5, [6, 7, 17, 0]
    return {
        "first_inputs": np.zeros((1, 1)),
        "input_peaks": np.zeros((2, 1)),
        "delay_lines": np.reshape(stored["line"], (1, 1, -1)),
        "input_means": numbers[mean_index].reshape(1, 1),
        "desired": np.reshape(stored["desired"], (1, -1)),
        "bias": numbers[None, bias_indices],
        "residual_history": np.reshape(stored["past_errors"], (1, -1)),
        "scalars": np.delete(numbers, [mean_index, *bias_indices]),
        "weights": stored["weights"],
        "input_gains": np.ones(1),
        "noise_autocorrelation": stored["noise_lags"],
        "bandwidth_statistics": stored["scores"],
        "precision_lags": stored["lags"],
        "input_lags": stored["recent_lags"],
        "precision_cholesky": stored["factor"],
        "momentum": stored["trend"],
        "pending_momentum": stored["new_trend"],
    }


class Workspace(NamedTuple):
    """Temporary arrays of one window, padded for whole SIMD vectors."""

    centered_lines: Floats  # `State.delay_lines` minus the input means, times the input gains
    whitened_lines: Floats
    gradient: Floats
    step: Floats
    scratch: Floats
    output: Floats  # of the weights alone, without the bias
    residuals: Floats
    standardized: Floats  # the residuals divided by their scale
    inlier_weights: Floats  # near 1, or near 0 for an outlier
    scores: Floats
    response: Floats  # the output of some other filter than the weights
    whitening_filter: Floats
    pairs: Floats
    regressors: Floats  # (n_weights, WINDOW_SIZE) if recursive


def allocate_workspace(n_taps: int, n_lines: int, recursive: bool) -> Workspace:
    n_weights = n_taps * n_lines
    return Workspace._make(
        [
            *np.zeros((2, n_lines, n_taps + LINE_PADDING)),
            *np.zeros((3, n_weights + LINE_PADDING)),
            *np.zeros((6, WINDOW_SIZE)),
            np.zeros(NOISE_AR_ORDER + 1),
            np.zeros(PAIRS_SHAPE),
            np.zeros((n_weights * recursive, WINDOW_SIZE)),
        ]
    )
