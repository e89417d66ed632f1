"""Serial dependence in two sets of centred features, which have the samples on their last axis."""

import math

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.ndimage import median_filter
from scipy.optimize import minimize_scalar

from itlearn._data.columns import Column
from itlearn._utils.arrays import Floats

_MIN_Z_SCORE = 2.0
_MIN_AUTOCORRELATION = 0.25  # a short series cannot show that it is significant, but it matters
_MIN_CYCLE_COUNT, _MIN_LINE_FRACTION = 2, 0.3
_MAX_COSPECTRUM_RATIO = 2.0  # to the power of the weaker series
_MAX_PERIOD_DRIFT = 0.02  # in cycles, over the whole series
_OVERSAMPLING, _BACKGROUND_BINS = 2, 31
_MAX_PERIOD_CANDIDATES = 64


def is_autocorrelated(features: Floats) -> bool:
    """Test the first feature, and all together, for autocorrelation."""
    n_samples, spectra = features.shape[1], rfft(features)
    power = np.square(spectra.real) + np.square(spectra.imag)
    covariances = irfft(np.array([power[0], power.sum(axis=0)]), n_samples)
    norms = np.array([[covariances[0, 0]], [np.linalg.norm(features @ features.T)]]) + 1e-300
    correlations = np.abs(covariances[:, 1 : n_samples // 2 + 1]) / norms
    z_scores = correlations * math.sqrt(n_samples)
    return bool(
        correlations[0, 0] > _MIN_AUTOCORRELATION
        or z_scores[1, 0] > _MIN_Z_SCORE
        or z_scores.max() > math.sqrt(2 * math.log(n_samples)) + 1
    )


def find_shared_cycle(first: Floats, second: Floats) -> list[Column]:
    """Return the cosine and sine of a cycle that both sets of features follow, if there is one.

    A weak spectral line counts only if it carries much of the covariance of the features.
    """
    n_samples = first.shape[1]
    length = next_fast_len(_OVERSAMPLING * n_samples, real=True)
    spectra = rfft(np.array([first[0], second[0]]), length)
    power = np.square(spectra.real) + np.square(spectra.imag)
    medians = [
        median_filter(row[::_OVERSAMPLING], _BACKGROUND_BINS, mode="mirror") for row in power
    ]
    background = np.repeat(medians, _OVERSAMPLING, axis=1)[:, : power.shape[1]] / math.log(2)
    whitened = spectra / np.sqrt(background + 1e-12 * power.mean() + 1e-300)
    # The cospectrum is what a line adds to the covariance. The cap discounts a line in one series.
    cospectrum = np.abs((whitened[0] * whitened[1].conj()).real)
    weaker = np.square(np.abs(whitened)).min(axis=0)
    ratios = cospectrum.clip(weaker, _MAX_COSPECTRUM_RATIO * weaker)
    ratios[: _MIN_CYCLE_COUNT * length // n_samples] = 0
    peak = int(ratios.argmax())
    line_covariance = 2 * math.sqrt(power[:, peak].prod()) / n_samples
    is_influential = line_covariance > _MIN_LINE_FRACTION * abs(first[0] @ second[0])
    # For independent white noise, the ratio exceeds the lower bound in about 5% of samples.
    if ratios[peak] < (0.5 if is_influential else 2) * (math.log(n_samples) + 5):
        return []
    times, signals = np.arange(n_samples), np.array([first[0], second[0]])

    def compute_error(offset: float) -> float:
        phases = 2 * np.pi * (peak + offset) / length * times
        waves = np.array([np.ones(n_samples), np.cos(phases), np.sin(phases)]).T
        return float(np.square(signals.T - waves @ np.linalg.lstsq(waves, signals.T)[0]).sum())

    offset = minimize_scalar(compute_error, bounds=(-_OVERSAMPLING, _OVERSAMPLING)).x
    period = length / (peak + offset)
    if abs(1 / period - 1 / round(period)) * n_samples < _MAX_PERIOD_DRIFT:
        period = round(period)  # each phase is then a stratum
    phases = 2 * np.pi * (times % period) / period
    return [Column("phase", wave(phases).round(12)) for wave in (np.cos, np.sin)]


def is_exactly_periodic(columns: list[Column]) -> bool:
    """Return whether the rows repeat in a fixed order, as in a calendar or an experiment."""
    values = np.array([column.values for column in columns])
    repeats = np.flatnonzero((values == values[:, :1]).all(axis=0)[: values.shape[1] // 2 + 1])
    return any(
        np.array_equal(values[:, period:], values[:, :-period])
        for period in repeats[1:_MAX_PERIOD_CANDIDATES]
    )
