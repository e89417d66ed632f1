"""Selection of the samples of a real or complex signal that inform a blind equaliser."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from itlearn._utils.arrays import Mask
from itlearn._utils.complex_signals import Signal, from_coordinates, to_coordinates

MIN_WINDOWS_PER_TAP = 3
_MIN_SEARCH_SAMPLES, _SEARCH_SAMPLES_PER_TAP = 10_000, 200
_MAX_IMPULSE_FRACTION, _IMPULSE_MARGIN = 0.02, 4
_MIN_IMPULSE_RATIO = 2.5  # to the magnitude that bounds the other samples
_ENERGY_WINDOW_LENGTH = 32
_MIN_ACTIVE_ENERGY = 0.05  # relative to that of the windows which hold most of the energy


class Segment(NamedTuple):
    """Samples of a signal from which some were removed."""

    samples: Signal  # (n_samples,)
    is_contiguous: Mask  # (n_samples - n_taps + 1,): whether no sample was removed from a window

    @classmethod
    def from_mask(cls, signal: Signal, is_kept: Mask, n_taps: int) -> Self:
        indices = np.flatnonzero(is_kept)
        n_windows = max(len(indices) - n_taps + 1, 0)
        return cls(signal[indices], indices[n_taps - 1 :] - indices[:n_windows] == n_taps - 1)

    @property
    def n_taps(self) -> int:
        return len(self.samples) - len(self.is_contiguous) + 1

    def is_sufficient(self, windows_per_tap: int) -> bool:
        """Return whether the samples vary, and fill `windows_per_tap` windows for each tap."""
        has_windows = self.is_contiguous.sum() >= windows_per_tap * self.n_taps
        return bool(self.is_contiguous.any() and has_windows and np.ptp(self.samples))

    def standardize(self) -> Self:
        return self._replace(samples=(self.samples - self.samples.mean()) / self.samples.std())

    def apply_filter(self, weights: Signal) -> Signal:
        """Return the output of each contiguous window."""
        return np.convolve(self.samples, weights, "valid")[self.is_contiguous]


def flag_impulses(signal: Signal) -> Mask:
    """Flag the few samples of far greater magnitude than the others, and their neighbours."""
    changed = signal[np.diff(signal, prepend=np.nan) != 0]  # a digital silence counts once
    center = _compute_median(changed)
    bound = np.quantile(np.abs(changed - center), 1 - _MAX_IMPULSE_FRACTION)
    is_impulse = np.abs(signal - center) > _MIN_IMPULSE_RATIO * bound
    return np.asarray(maximum_filter1d(is_impulse, 2 * _IMPULSE_MARGIN + 1))


def flag_active_samples(signal: Signal, is_kept: Mask, n_taps: int) -> Mask:
    """Flag the kept samples within `n_taps` of a window that is not far weaker than the strongest.

    Between sparse spikes there is only noise, and minimising its entropy does not equalise them.
    """
    magnitudes = np.abs(signal - _compute_median(signal[is_kept])) * is_kept
    powers = np.square(magnitudes / (magnitudes.max() or 1))
    energies = np.convolve(powers, np.ones(min(_ENERGY_WINDOW_LENGTH, len(powers))), "same")
    squares = np.square(energies)
    is_strong = energies * squares.sum() >= _MIN_ACTIVE_ENERGY * (squares @ energies)
    return np.asarray(is_kept & maximum_filter1d(is_strong, 2 * n_taps + 1))


def select_search_segment(segment: Segment) -> Segment:
    """Select the part of `segment` of greatest total variation, to compare initialisations on."""
    x, n_taps = segment.samples, segment.n_taps
    length = max(_MIN_SEARCH_SAMPLES, _SEARCH_SAMPLES_PER_TAP * n_taps)
    edges = np.linspace(0, len(x), max(len(x) // length, 1) + 1).astype(int)
    best = max(map(slice, edges, edges[1:]), key=lambda span: np.abs(np.diff(x[span])).mean())
    part = Segment(x[best], segment.is_contiguous[best.start : best.stop - n_taps + 1])
    return part if part.is_sufficient(MIN_WINDOWS_PER_TAP) else segment


def _compute_median(signal: Signal) -> Signal:
    return from_coordinates(np.median(to_coordinates(signal), axis=0), signal.dtype)
