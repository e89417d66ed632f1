"""Detection of a reference whose level rises far above anything that it has reached before.

While one reference is nearly silent, its weights fit the noise and can be very large. The others
keep the filter enabled, so those weights must be dropped before they meet the louder input.
"""

import numpy as np

from itlearn._utils.arrays import Floats

_ONSET_RATIO = 30.0
_PERIOD = 2048  # samples, after which the peaks so far become the reference for the ratio


def find_onsets(magnitudes: Floats, peaks: Floats, n_samples_seen: int) -> list[tuple[int, int]]:
    """Return the sample index and the reference of each onset, in order of time.

    `magnitudes` has shape (n_samples, n_references). `peaks` is updated; its rows hold the peaks
    up to the last period or onset, and up to the last sample.
    """
    onsets, start = [], 0
    while start < len(magnitudes):
        period_end = start + _PERIOD - (n_samples_seen + start) % _PERIOD
        segment = magnitudes[start:period_end]
        is_onset = segment > _ONSET_RATIO * peaks[0]
        if is_onset.any():
            index, reference = map(int, np.argwhere(is_onset)[0])
            peaks[0, reference] = segment[index, reference]
            onsets.append((start + index, reference))
            segment = segment[:index]
        peaks[1] = np.maximum(peaks[1], segment.max(axis=0, initial=0))
        start += len(segment)
        if start == period_end:
            peaks[0] = peaks[1]
    return onsets
