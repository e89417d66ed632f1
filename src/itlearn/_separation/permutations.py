"""Alignment of the order of the outputs across the bins of an STFT.

Mutual information within a bin does not depend on the order of its outputs. What ties the bins
of one source together is that it dominates in the same frames.
"""

from itertools import permutations

import numpy as np

from itlearn._separation.spectra import FULL_BANDWIDTH, Array, compute_power, smooth_over_bins
from itlearn._utils.arrays import Integers

_BANDWIDTHS = FULL_BANDWIDTH, 0.2, 0.05  # of the centroids, in turn
_MAX_STEPS = 6  # at each bandwidth
_ACTIVITY_FLOOR = 0.03  # of a bin's mean power; quieter frames count less


def align_permutations(powers: Array, mixing: Array) -> Integers:
    """Return, in shape (n_bins, n_sources), which output of each bin belongs to each source.

    `powers` has shape (n_bins, n_sources, n_frames), and `mixing` (n_bins, n_channels, n_sources).
    """
    n_bins, n_sources, _ = powers.shape
    features = _compute_dominance(powers, mixing)
    orders = np.tile(np.arange(n_sources), (n_bins, 1))
    for bandwidth in _BANDWIDTHS:
        orders = _permute_bins(features, orders, bandwidth)
    return _permute_bins(features, _permute_bands(features, orders), _BANDWIDTHS[-1])


def _permute_bins(features: Array, orders: Integers, bandwidth: float) -> Integers:
    """Give each bin the order that best matches the centroids of the bins around it."""
    for _ in range(_MAX_STEPS):
        centroids = smooth_over_bins(_reorder(features, orders), bandwidth)
        previous, (orders, _) = orders, _match_sources(centroids, features)
        if np.array_equal(orders, previous):
            break
    return orders


def _permute_bands(features: Array, orders: Integers) -> Integers:
    """Permute all bins above a frequency at which the order changes, which no single bin can undo.

    Vowels and fricatives alternate in time, so the two halves of the spectrum can each be
    consistent, and yet be swapped.
    """
    half_window = max(int(_BANDWIDTHS[-1] * len(features)) // 2, 1)
    for _ in range(_MAX_STEPS):
        centroids = smooth_over_bins(_reorder(features, orders), _BANDWIDTHS[-1])
        changes, gains = _match_sources(centroids[: -2 * half_window], centroids[2 * half_window :])
        if gains[best := gains.argmax()] <= 0:
            break
        boundary = best + half_window
        orders = np.vstack([orders[:boundary], orders[boundary:, changes[best]]])
    return orders


def _reorder(features: Array, orders: Integers) -> Array:
    return features[np.arange(len(features))[:, None], orders]


def _match_sources(centroids: Array, features: Array) -> tuple[Integers, Array]:
    """Return the order of `features` nearest to `centroids` in each bin, and its gain in score."""
    sources = np.arange(features.shape[1])
    candidates = np.array(list(permutations(sources)))  # the first is the identity
    scores = (centroids @ features.mT)[:, sources, candidates].sum(axis=2)
    return candidates[scores.argmax(axis=1)], scores.max(axis=1) - scores[:, 0]


def _compute_dominance(powers: Array, mixing: Array) -> Array:
    """Return each output's fraction of the power, centred and normalised over the frames."""
    gains = compute_power(mixing).sum(axis=1)
    fractions = powers * (gains / gains.sum(axis=1, keepdims=True))[..., None].astype(np.float32)
    total = fractions.sum(axis=1, keepdims=True)
    activity = total / (total + _ACTIVITY_FLOOR * total.mean(axis=2, keepdims=True))
    fractions *= activity / total
    fractions -= activity * (fractions.sum(2, keepdims=True) / activity.sum(2, keepdims=True))
    return np.asarray(fractions / (np.linalg.norm(fractions, axis=2, keepdims=True) + 1e-9))
