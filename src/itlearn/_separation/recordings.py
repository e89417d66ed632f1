"""Tools for sound: the dependence between channels, and a bounded excerpt of a long recording."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from itlearn._separation.spectra import Array, compute_stft, floor_to_power_of_two
from itlearn._utils.arrays import Floats, as_matrix
from itlearn._utils.parameter_validation import validate_integer
from itlearn._utils.threads import limit_blas_threads, split_range

MAX_EXCERPT_SAMPLES = 2**20
_N_SEGMENTS = 8
_MAX_FRAME_LENGTH, _MIN_FRAME_LENGTH, _MIN_FRAMES = 1024, 4, 32
_TREND_BINS, _TREND_FRAMES, _MAX_LAG_FRAMES = 65, 17, 8


def envelope_correlation(X: ArrayLike, *, pairwise: bool = False) -> Any:
    """Measure the dependence between sound signals, whatever their relative delay and phase.

    An envelope is the square root of the magnitude in one bin of the short-time Fourier transform,
    less its moving averages over time and frequency, so that shared pauses and rhythm do not count.
    Two signals score the correlation of their envelopes over all bins and frames, at the best delay
    of up to 4,096 samples (less in a short signal). Two nearby microphones in a room score about
    0.8, and independent signals about 0.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_signals)
        One column for each signal.
    pairwise : bool, default=False
        Whether to return the score of every pair instead of their mean.

    Returns
    -------
    float or ndarray of shape (n_signals, n_signals)
        The mean score, in which a pair's weight is the product of its variances; or a matrix whose
        diagonal is 0. Scores lie between 0 and 1.

    References
    ----------
    N. Murata, S. Ikeda and A. Ziehe, "An approach to blind source separation based on temporal
    structure of speech signals", Neurocomputing 41, 2001.

    Examples
    --------
    >>> a, b = np.random.default_rng(0).normal(size=(2, 50_000))
    >>> X = np.column_stack([a, b, np.roll(a, 1030)])
    >>> envelope_correlation(X, pairwise=True)[0].round(1)
    array([0., 0., 1.])
    """
    x = as_matrix(X, "X")
    frame_length = floor_to_power_of_two(
        np.clip(len(x) / _MIN_FRAMES, _MIN_FRAME_LENGTH, _MAX_FRAME_LENGTH)
    )
    envelopes = np.array([_compute_envelopes(values, frame_length) for values in x.T])
    n_signals, n_frames, _ = envelopes.shape
    correlations = np.zeros((n_signals, n_signals))
    with limit_blas_threads():
        for lag in range(min(_MAX_LAG_FRAMES + 1, n_frames)):
            earlier, later = envelopes[:, : n_frames - lag], envelopes[:, lag:]
            products = earlier.reshape(n_signals, -1) @ later.reshape(n_signals, -1).T
            correlations = np.maximum(correlations, np.maximum(products, products.T))
    np.fill_diagonal(correlations, 0)
    correlations = np.minimum(correlations, 1)
    return correlations if pairwise else average_pairs(correlations, x)


def average_pairs(correlations: Floats, x: Floats) -> float:
    """Average over the pairs of columns of `x`, weighted by the products of their variances."""
    variances = (x / (np.abs(x).max() or 1)).var(axis=0)
    weights = np.triu(np.outer(variances, variances), 1)
    return float(np.vdot(weights, correlations) / (weights.sum() or 1))


def _compute_envelopes(values: Floats, frame_length: int) -> Array:
    """Return detrended envelopes of shape (n_frames, n_bins) and norm 1; 0 for a constant."""
    standardized = (values - np.median(values)) / (np.ptp(values) or 1)
    spectra = compute_stft(standardized[:, None], frame_length, frame_length // 2)[:, 0]
    # Frames beyond the ends see a step, which all signals share.
    envelopes = np.sqrt(np.abs(spectra[:, 1:-1] if len(values) >= 2 * frame_length else spectra))
    envelopes -= uniform_filter1d(envelopes, _TREND_FRAMES, axis=1)
    envelopes -= uniform_filter1d(envelopes, _TREND_BINS, axis=0)
    return np.asarray(envelopes.T / (np.linalg.norm(envelopes) or 1))


def select_excerpt(X: Any, max_samples: int) -> list[slice]:
    """Return the loudest segment of each stratum; see `ConvolutiveICA.select_excerpt`."""
    if len(X) <= validate_integer(max_samples, "max_samples", _N_SEGMENTS):
        return [slice(0, len(X))]
    segments = split_range(len(X), max_samples // _N_SEGMENTS)
    blocks = (np.asarray(X[segment], dtype=float) for segment in segments)
    loudness = np.array([np.abs(block - block.mean(axis=0)).sum() for block in blocks])
    strata = np.array_split(np.arange(len(segments)), _N_SEGMENTS)
    return [segments[stratum[loudness[stratum].argmax()]] for stratum in strata]
