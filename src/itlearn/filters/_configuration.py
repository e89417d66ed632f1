"""Selection of a filter's delay and length from a recording."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itlearn._utils.complex_signals import (
    Signal,
)
from itlearn._utils.parameter_validation import check_positive, validate_integer
from itlearn.filters._adaptive import AdaptiveFilter, validate_signals

_MIN_PEAK_RATIO = 10.0  # in median magnitudes; Gaussian noise reaches about 7 over 10^6 lags
_TAPER_FRACTION = 0.1

_MIN_TAPS, _MAX_TAPS = 32, 2**14  # without a sample rate
_MIN_SECONDS, _MAX_SECONDS = 0.032, 1.5
_FIRST_AUDIO_TAPS = 1024  # most rooms need more, and shorter recursive filters are slow to try
_MIN_SAMPLES_PER_TAP = 8
_MAX_RECURSIVE_WEIGHTS = 512  # still faster than real time for speech
_FRAME_SIZE = 32
_MIN_IMPROVEMENT_DB = 0.1  # that justifies more taps or more delay
_MIN_RELATIVE_ERROR = 1e-6  # differences between smaller errors do not count


def estimate_delay(x: ArrayLike, d: ArrayLike, max_delay: int) -> int | None:
    """Estimate the lag of the strongest path from `x` to `d`, by generalised cross-correlation.

    The cross-spectrum is whitened by the phase transform (GCC-PHAT), so that the peak is sharp
    for speech and music, and in a reverberant room.

    Parameters
    ----------
    x : array-like of shape (n_samples,) or (n_samples, n_references)
        The input (reference) signals.
    d : array-like of shape (n_samples,)
        The desired signal.
    max_delay : int
        The largest magnitude of a lag to consider, in samples.

    Returns
    -------
    int or None
        The lag in samples, which is negative if `d` leads; the smallest over the references.
        None if no lag is significant.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=2000)
    >>> estimate_delay(x, np.roll(x, 120), max_delay=500)
    120
    """
    from scipy import fft  # slow to import
    from scipy.signal.windows import tukey

    inputs, desired = validate_signals(x, d)
    max_delay = min(validate_integer(max_delay, "max_delay", minimum=0), len(desired) - 1)
    size, lags = fft.next_fast_len(2 * len(desired)), np.arange(-max_delay, max_delay + 1)
    taper = tukey(len(desired), _TAPER_FRACTION)  # common edges would correlate at lag 0

    def compute_phases(signal: Signal) -> Signal:
        return np.asarray(np.sign(fft.fft((signal - signal.mean()) * taper, size)))

    desired_phases, peak_lags = compute_phases(desired), []
    for reference in inputs.T:
        magnitudes = np.abs(fft.ifft(desired_phases * compute_phases(reference).conj())[lags])
        # The median of a few lags is unreliable, and that of unrelated signals is known.
        noise_level = max(len(desired) ** -0.5 / 2, float(np.median(magnitudes)))
        if magnitudes.max() > _MIN_PEAK_RATIO * noise_level:
            peak_lags.append(int(lags[magnitudes.argmax()]))
    return min(peak_lags, default=None)


def configure_filter(
    x: ArrayLike, d: ArrayLike, *, rate: float | None = None, **params: Any
) -> AdaptiveFilter:
    """Return an unfitted filter whose `delay`, `taps` and `recursive` suit a recording.

    The candidate delays precede the lag from `estimate_delay`, and the candidate lengths double.
    Each is tried on the signals, and scored by the entropy of its a priori error in the second
    half. A filter with up to 512 weights is recursive.

    Parameters
    ----------
    x : array-like of shape (n_samples,) or (n_samples, n_references)
        The input (reference) signals. For sound, about 15 seconds are enough.
    d : array-like of shape (n_samples,)
        The desired signal.
    rate : float, optional
        Sample rate of sound, in Hz. Lengths are then from 32 ms to 1.5 s, and otherwise from 32
        to 16,384 taps.
    **params : dict
        Parameters of `AdaptiveFilter`. Those that are given are not selected.

    Returns
    -------
    AdaptiveFilter
        The filter, ready for `process`. Its delay is at most a quarter of the recording.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=4000)
    >>> model = configure_filter(x, np.roll(x, 120))
    >>> model.delay, model.taps
    (112, 32)
    """
    inputs, desired = validate_signals(x, d)
    n_real_inputs = inputs.shape[1] * (1 + (np.iscomplexobj(inputs) or np.iscomplexobj(desired)))

    def make_filter(n_taps: int, delay: int) -> AdaptiveFilter:
        recursive = n_taps * n_real_inputs <= _MAX_RECURSIVE_WEIGHTS
        return AdaptiveFilter(**{"taps": n_taps, "delay": delay, "recursive": recursive} | params)

    scores: dict[tuple[int, int], float] = {}

    def score(n_taps: int, delay: int) -> float:
        if (n_taps, delay) not in scores:
            error = make_filter(n_taps, delay).set_params(verbose=False).process(inputs, desired)[1]
            scores[n_taps, delay] = _compute_log_error_db(error, desired)
        return scores[n_taps, delay]

    lengths = _list_lengths(len(desired), rate)
    margin = lengths[0] // 4
    if "taps" in params:
        lengths = [validate_integer(params["taps"], "taps")]
        margin = min(margin, lengths[0] // 4)
    delays = [params["delay"]] if "delay" in params else _list_delays(inputs, desired, margin)
    first_lengths = [n for n in lengths if n >= _FIRST_AUDIO_TAPS] if rate else lengths
    n_taps, delay = (first_lengths or lengths[-1:])[0], delays[-1]
    for _ in range(2):
        delay = _select_first_best(delays, partial(score, n_taps))
        n_taps = _search_length(lengths, n_taps, partial(score, delay=delay))
    return make_filter(n_taps, delay)


def _list_lengths(n_samples: int, rate: float | None) -> list[int]:
    shortest, longest = _MIN_TAPS, _MAX_TAPS
    if rate is not None:
        check_positive("rate", rate)
        shortest, longest = math.ceil(_MIN_SECONDS * rate), math.ceil(_MAX_SECONDS * rate)
    longest = max(shortest, min(longest, n_samples // _MIN_SAMPLES_PER_TAP))
    return [shortest << shift for shift in range((longest // shortest).bit_length())]


def _list_delays(inputs: Signal, desired: Signal, margin: int) -> list[int]:
    """Return ascending delays. The strongest path need not be the first, so one starts early."""
    lag = estimate_delay(inputs, desired, len(desired) // 4) or 0
    return sorted({0, max(lag - 8 * margin, 0), max(lag - margin, 0)})


def _select_first_best(candidates: list[int], score: Callable[[int], float]) -> int:
    """Return the first candidate whose score is about as low as any."""
    if len(candidates) == 1:
        return candidates[0]
    threshold = min(map(score, candidates)) + _MIN_IMPROVEMENT_DB
    return next(candidate for candidate in candidates if score(candidate) <= threshold)


def _search_length(lengths: list[int], n_taps: int, score: Callable[[int], float]) -> int:
    """Descend from `n_taps` to a length that neither the previous nor the next two improve on."""
    index = lengths.index(n_taps)
    start, stop = index, index + 3
    while True:
        index = lengths.index(_select_first_best(lengths[start:stop], score))
        bounds = max(min(start, index - 1), 0), max(stop, index + 3)
        if bounds == (start, stop):
            return lengths[index]
        start, stop = bounds


def _compute_log_error_db(error: Signal, desired: Signal) -> float:
    """Return the mean log magnitude of short frames in the second half.

    Up to a constant, that is the entropy of an error whose scale varies with time. Unlike the
    power, it is not dominated by a near talker or by impulses.
    """
    magnitudes = np.abs(error[len(error) // 2 :])
    frame_sums = np.add.reduceat(magnitudes, np.arange(0, len(magnitudes), _FRAME_SIZE))
    floor = _MIN_RELATIVE_ERROR * _FRAME_SIZE * desired.std() or 1.0
    return float(20 * np.log10(frame_sums + floor).mean())
