"""Estimators of the log densities of two samples, p and q, each at the rows of both.

Each takes the pooled rows `x`, approximately whitened, and the mask `is_q` of the rows of q.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, ndtr, ndtri

from itlearn._density.kernels import compute_log_density
from itlearn._density.mixture import Mixture, select_mixture
from itlearn._measures.neighbors import compute_log_volumes
from itlearn._measures.parametric import MAX_MIXTURE_COLUMNS, MAX_MIXTURE_SAMPLES, MIXTURE_PENALTY
from itlearn._measures.ties import argsort_random_ties
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats, Integers, Mask

MAX_COMPONENTS = 64
_MIN_OVERLAPPING_SAMPLES = 10
_MAX_ABS_SCORE, _GRID_SIZE = 6.5, 1000
_ABSENT_COUNT = 1e-150  # keeps the logarithm finite
_MIN_STD_RATIO = 1e-3


class LogDensities(NamedTuple):
    logs: Floats  # log p and log q, of shape (2, n_pooled_samples)
    overfit_bias: float = 0.0  # of the Kullback-Leibler divergence of equal distributions


def estimate_by_counts(codes: Integers, is_q: Mask, plug_in: bool) -> LogDensities:
    """Use label frequencies. Unless `plug_in`, a label that a sample lacks counts half a row."""
    counts = np.array([np.bincount(codes[s], minlength=codes.max() + 1) for s in (~is_q, is_q)])
    sizes = counts.sum(axis=1, keepdims=True)
    degrees_of_freedom = max(int(counts.all(axis=0).sum()) - 1, 0)
    logs = np.log(np.maximum(counts, _ABSENT_COUNT if plug_in else 0.5) / sizes)
    return LogDensities(logs[:, codes], degrees_of_freedom * float((1 / sizes).sum()) / 2)


def fit_mixtures(x: Floats, is_q: Mask, max_components: int = MAX_COMPONENTS) -> list[Mixture]:
    """Fit a Gaussian mixture to each sample."""
    max_components = max_components if x.shape[1] <= MAX_MIXTURE_COLUMNS else 1
    samples = [x[in_sample] for in_sample in (~is_q, is_q)]
    if max_components > 1:
        samples = [sample[subsample_random(len(sample), MAX_MIXTURE_SAMPLES)] for sample in samples]
    return [select_mixture(sample, MIXTURE_PENALTY, max_components) for sample in samples]


def evaluate_mixtures(x: Floats, is_q: Mask, mixtures: list[Mixture]) -> LogDensities:
    """Evaluate the mixtures that were fitted to the two samples."""
    overfit_bias = 0.0
    for mixture, in_sample in zip(mixtures, (~is_q, is_q), strict=True):
        n_samples = (
            min(in_sample.sum(), MAX_MIXTURE_SAMPLES) if len(mixture) > 1 else in_sample.sum()
        )
        overfit_bias += mixture.n_parameters / (2 * max(n_samples - x.shape[1] - 2, 1))
    return LogDensities(
        np.array([mixture.compute_log_density(x) for mixture in mixtures]), float(overfit_bias)
    )


def estimate_by_neighbors(x: Floats, is_q: Mask, k: int) -> LogDensities:
    """Use the volume of the ball that reaches the `k`-th nearest neighbour."""
    logs = np.empty((2, len(x)))
    for out, in_sample in zip(logs, (~is_q, is_q), strict=True):
        sample = x[in_sample]
        n_neighbors = min(k, len(sample) - 1)
        out[in_sample] = -digamma(len(sample)) - compute_log_volumes(sample, [n_neighbors])[0]
        out[~in_sample] = (
            -digamma(len(sample) + 1)
            - compute_log_volumes(sample, [n_neighbors], at=x[~in_sample])[0]
        )
        out += digamma(n_neighbors)
    return LogDensities(logs)


def estimate_by_kernels(
    x: Floats, is_q: Mask, bandwidths: Floats, self_weights: tuple[float, float]
) -> LogDensities:
    """Use Parzen densities.

    `self_weights` are those of a row's own kernel in its sample's density and in the other's.
    """
    logs, (self_weight, out_of_sample_weight) = np.empty((2, len(x))), self_weights
    log_own_kernel = math.log(out_of_sample_weight) if out_of_sample_weight else -math.inf
    log_own_kernel -= np.log(bandwidths * math.sqrt(2 * math.pi)).sum()
    for out, in_sample in zip(logs, (~is_q, is_q), strict=True):
        sample = x[in_sample]
        out[in_sample] = compute_log_density(
            sample, bandwidths, self_weight=self_weight
        ) - math.log(len(sample) - 1 + self_weight)
        out[~in_sample] = np.logaddexp(
            compute_log_density(sample, bandwidths, at=x[~in_sample]), log_own_kernel
        ) - math.log(len(sample))
    return LogDensities(logs)


def compute_binormal_scores(values: Floats, is_q: Mask) -> Floats:
    """Return the increasing function of a column's ranks under which both samples are most
    Gaussian.

    Two Gaussian samples regain their values, up to scale and shift, after any monotone transform.
    Samples that hardly overlap keep their values, because their ranks are uninformative.
    """
    order = argsort_random_ties(values)
    sizes = np.array([[len(values) - is_q.sum()], [is_q.sum()]])
    is_q_sorted = is_q[order]
    n_below = np.array(
        [np.cumsum(in_sample) - in_sample / 2 for in_sample in (~is_q_sorted, is_q_sorted)]
    )
    is_overlapping = (np.minimum(n_below, sizes - n_below) >= 1).all(axis=0)
    if is_overlapping.sum() < _MIN_OVERLAPPING_SAMPLES:
        return values
    # For Gaussians, the two samples' normal scores at each threshold lie on a line.
    fractions = n_below[:, is_overlapping] / sizes
    scores = ndtri(fractions)
    weights = 1 / (fractions * (1 - fractions) * np.exp(scores**2) / sizes).sum(axis=0)
    # so that equal lengths of the line have equal weight
    weights *= np.exp(scores**2 / 2).min(axis=0)
    means = np.average(scores, axis=1, weights=weights)
    stds = np.sqrt(np.average(np.square(scores.T - means), axis=0, weights=weights))
    stds = np.maximum(stds, _MIN_STD_RATIO * stds.max())
    ends = (np.array([[-_MAX_ABS_SCORE], [_MAX_ABS_SCORE]]) - means) / stds
    grid = np.sort(np.linspace(ends[0], ends[1], _GRID_SIZE).ravel())
    counts = (sizes * ndtr(means[:, None] + stds[:, None] * grid)).sum(axis=0)
    result = np.empty(len(values))
    result[order] = np.interp(np.arange(len(values)) + 0.5, counts, grid)
    return result
