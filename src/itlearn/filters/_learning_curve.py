"""A fixed-size summary of the error of a filter over time."""

from typing import Self

import numpy as np

from itlearn._utils.arrays import Floats
from itlearn.filters._adaptive import FilterResult

_MEDIAN_WINDOW_SIZE = 16
_MAX_BINS = 512


class LearningCurve:
    """The magnitudes of the desired signal and of the error over time, in constant memory.

    A magnitude is the mean of the medians of 16 absolute values at a time, so that impulses do
    not hide convergence. The median of its first block is subtracted from the desired signal.

    Attributes
    ----------
    samples : int
        Number of samples added so far.
    """

    def __init__(self) -> None:
        self.samples = 0
        self._desired_offset = 0j
        self._bin_size = _MEDIAN_WINDOW_SIZE
        # Rows: sample count, desired and error magnitude, desired and error energy.
        self._bin_sums = np.zeros((5, _MAX_BINS))

    def add(self, result: FilterResult) -> Self:
        """Append one block.

        Parameters
        ----------
        result : FilterResult
            The result of `AdaptiveFilter.process`.

        Returns
        -------
        LearningCurve
            This object.
        """
        signals = np.stack([result.output + result.error, result.error])
        if not self.samples:
            self._desired_offset = complex(np.median(signals[0].real), np.median(signals[0].imag))
        signals = np.abs([signals[0] - self._desired_offset, signals[1]])
        n_samples = signals.shape[1]
        while self.samples + n_samples > self._bin_size * _MAX_BINS:
            merged = self._bin_sums[:, ::2] + self._bin_sums[:, 1::2]
            self._bin_sums, self._bin_size = np.hstack([merged, 0 * merged]), 2 * self._bin_size

        starts = np.arange(0, n_samples, _MEDIAN_WINDOW_SIZE)
        lengths = np.minimum(n_samples - starts, _MEDIAN_WINDOW_SIZE)
        padding = (0, 0), (0, -n_samples % _MEDIAN_WINDOW_SIZE)
        padded = np.pad(signals, padding, constant_values=np.inf)
        sorted_windows = np.sort(padded.reshape(2, -1, _MEDIAN_WINDOW_SIZE))
        medians = sorted_windows[:, np.arange(len(starts)), lengths // 2]
        terms = np.vstack([lengths, lengths * medians, np.add.reduceat(signals**2, starts, axis=1)])
        for sums, term in zip(self._bin_sums, terms, strict=True):
            sums += np.bincount((self.samples + starts) // self._bin_size, term, _MAX_BINS)
        self.samples += n_samples
        return self

    def points(self) -> tuple[Floats, Floats, Floats]:
        """Return the curve, in at most 512 bins of time.

        Returns
        -------
        centers : ndarray of shape (n_bins,)
            Sample index at the centre of each bin.
        desired : ndarray of shape (n_bins,)
            Magnitude of the desired signal.
        error : ndarray of shape (n_bins,)
            Magnitude of the error.
        """
        counts, desired, error = self._bin_sums[:3, self._bin_sums[0] > 0]
        return np.cumsum(counts) - counts / 2, desired / counts, error / counts

    def reductions(self) -> tuple[float, float]:
        """Return the ratios of the desired signal to the error over the second half, in dB.

        Returns
        -------
        magnitude_db : float
            Ratio of the median magnitudes.
        power_db : float
            Ratio of the powers; for an echo, the echo return loss enhancement (ERLE).
        """
        sums = self._bin_sums[1:, self.samples // 2 // self._bin_size :].sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_magnitude_ratio, log_power_ratio = np.log10(sums[::2] / sums[1::2])
        return float(20 * log_magnitude_ratio), float(10 * log_power_ratio)
