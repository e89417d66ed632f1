"""The state of a frequency-domain filter, as plain arrays that kernels share and files contain.

The stream is cut into *hops*, and the weights into partitions of the same size. A *frame* is two
consecutive hops. In each frequency bin, a Kalman filter estimates the error of the response at
the *knots*, which are the ends of the partitions.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from itlearn._utils.arrays import Floats
from itlearn.filters._frequency.fft import N_LANES, FftPlan, count_bins, make_fft_plan
from itlearn.filters._state import Layout, Shapes, get_common_shapes
from itlearn.filters._vector_ops import WINDOW_SIZE, allocate_aligned

_MAX_PARTITIONS = 8  # the cost of the covariance matrices grows with their number
# The prior: the total variance in units of GAIN^2, and its log ratio between first and last knot.
_PRIOR_VARIANCE, _PRIOR_DECAY = 0.4, 5.0
#: The columns of `SpectralState.levels`.
SPAN_POWER, MEAN_POWER, MEAN_PRODUCT, GAIN, RETENTION, N_LEVELS = range(6)
#: The entries of `SpectralState.tracking`.
BIAS_PRECISION, PREDICTION_STD, MEAN_LOG_SCALE, N_TRANSIENT_HOPS, N_TRACKING_FIELDS = range(5)
#: The fields that change within a hop. The others change only at its end.
HOP_BUFFERS = "inputs", "desired", "output", "input_peaks"


class SpectralState(NamedTuple):
    """The arrays that persist from one block to the next; see `get_state_shapes`."""

    inputs: Floats  # of this hop, less `input_means`, after a window of zeros
    desired: Floats  # of this hop
    output: Floats  # of the weights alone, for this hop
    past_output: Floats  # the part of `output` that earlier hops cause
    past_inputs: Floats  # of the previous hop, less `input_means`
    past_residuals: Floats  # of the previous hop, a posteriori
    input_means: Floats
    bias: Floats  # the output while the input equals `input_means`
    weights: Floats  # by partition, newest tap first
    head_weights: Floats  # the first partition, oldest tap first
    weight_spectra: Floats  # of each partition, padded with zeros to a frame
    input_spectra: Floats  # a ring buffer of frames, for overlap-save convolution
    tapered_spectra: Floats  # the same frames, tapered, for adaptation
    covariances: Floats  # in units of GAIN^2; a packed lower triangle for each vector of bins
    noise_spectrum: Floats
    mean_powers: Floats  # of the input, in each group of bins
    cusums: Floats  # of the change tests of each group of bins, and of all
    steps: Floats  # the last correction at each knot
    momentum: Floats  # a decaying sum of those before it
    levels: Floats  # of each reference; GAIN is the ratio of the desired signal's RMS to its own
    tracking: Floats
    scalars: Floats  # these four are as in a time-domain filter
    residual_history: Floats
    noise_autocorrelation: Floats
    bandwidth_statistics: Floats


def compute_hop_size(n_taps: int) -> int:
    """Return the smallest power of two that gives at most `_MAX_PARTITIONS` partitions."""
    return max(WINDOW_SIZE, 1 << ((n_taps - 1) // _MAX_PARTITIONS).bit_length())


def get_state_shapes(layout: Layout) -> Shapes:
    n_taps, n_references, n_parts, _ = layout
    hop_size = compute_hop_size(n_taps)
    n_knots, n_bins = -(-n_taps // hop_size) + 1, count_bins(2 * hop_size, n_parts)
    n_states = n_references * n_knots
    return get_common_shapes(n_references, n_parts) | {
        "inputs": (n_references, n_parts, WINDOW_SIZE + hop_size),
        **dict.fromkeys(
            ["desired", "output", "past_output", "past_residuals"], (n_parts, hop_size)
        ),
        "past_inputs": (n_references, n_parts, hop_size),
        "input_means": (n_references, n_parts),
        "bias": (n_parts,),
        "weights": (n_references, n_knots - 1, n_parts, hop_size),
        "head_weights": (n_references, n_parts, hop_size),
        "weight_spectra": (n_references, n_knots - 1, 2, n_bins),
        **dict.fromkeys(
            ["input_spectra", "tapered_spectra", "steps", "momentum"],
            (n_references, n_knots, 2, n_bins),
        ),
        "covariances": (n_bins // N_LANES, n_states * (n_states + 1) // 2, 2, N_LANES),
        "noise_spectrum": (n_bins,),
        "mean_powers": (n_bins // N_LANES,),
        "cusums": (n_bins // N_LANES + 1,),
        "levels": (n_references, N_LEVELS),
        "tracking": (N_TRACKING_FIELDS,),
    }


class SpectralWorkspace(NamedTuple):
    """Constant tables, and temporary arrays of one hop."""

    plan: FftPlan
    taper: Floats  # a sine window over a frame
    interpolation: Floats  # over a partition, the weights of the knots at its start and its end
    last_partition_mask: Floats  # 0 beyond the last tap
    prior_variances: Floats  # of the response at each knot, in units of GAIN^2
    frame: Floats
    padded_frame: Floats  # its second half stays 0
    spectrum: Floats
    residuals: Floats  # pseudo-residuals of this hop
    regressors: Floats  # a complex vector of bins for each reference and knot
    gains: Floats  # likewise
    change_variances: Floats  # of the response at each reference and knot, were it to change
    lanes: Floats


def allocate_spectral_workspace(state: SpectralState, n_taps: int) -> SpectralWorkspace:
    n_parts, hop_size = state.desired.shape
    n_references, n_knots, _, n_bins = state.steps.shape
    return SpectralWorkspace._make(
        [
            make_fft_plan(2 * hop_size, n_parts),
            *_compute_tables(n_taps),
            *allocate_aligned((2, n_parts, 2 * hop_size)),
            allocate_aligned((2, n_bins)),
            np.zeros((n_parts, hop_size)),
            *allocate_aligned((2, n_references * n_knots, 2, N_LANES)),
            np.zeros(n_references * n_knots),
            np.zeros(N_LANES),
        ]
    )


@lru_cache(maxsize=4)
def _compute_tables(n_taps: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the constant fields of `SpectralWorkspace` that follow `plan`."""
    hop_size = compute_hop_size(n_taps)
    taper = np.sin(np.pi / (2 * hop_size) * (np.arange(2 * hop_size) + 0.5))
    interpolation = np.array([taper[hop_size:], taper[:hop_size]]) ** 2
    mask = (np.arange(hop_size) <= (n_taps - 1) % hop_size).astype(np.float64)
    variances = np.exp(-_PRIOR_DECAY * np.linspace(0, 1, -(-n_taps // hop_size) + 1))
    return taper, interpolation, mask, _PRIOR_VARIANCE * variances / variances.sum()


def initialize_covariances(state: SpectralState, prior_variances: Floats) -> None:
    variances = np.tile(prior_variances, len(state.steps))
    diagonal_indices = np.cumsum(np.arange(1, len(variances) + 1)) - 1
    state.covariances[:, diagonal_indices, 0] = variances[:, None]
