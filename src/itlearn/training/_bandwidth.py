"""Bandwidth selection by the asymptotic variance of the M-estimator.

With psi the derivative of the criterion with respect to a residual, the variance of the fitted
parameters is proportional to E[psi^2] / E[psi']^2. A large bandwidth gives least squares; a smaller
one is selected only if it lowers that ratio by more than its sampling error.
"""

import math
from operator import gt
from typing import NamedTuple

import numpy as np

from itlearn._stats.scale import compute_capped_std
from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats
from itlearn.criteria import Criterion

BANDWIDTH_RATIO = 1.6  # between neighbours on the geometric grid
MAX_GRID_STEPS = 3  # for each annealing stage; a longer jump could reach another basin
_MAX_SAMPLES, _MAX_SCALE_SAMPLES = 2**15, 2**12
_MAX_STDERR_MULTIPLIER = 5.0
_SINGLE_PROBE_MIN_SAMPLES = 8000
# Between separate modes one bandwidth can be unreliable while smaller ones are good, so the search
# ends only when two consecutive relative standard errors exceed these.
_STOPPING_STDERRS = 0.1, 0.3


class BandwidthScore(NamedTuple):
    bandwidth: float
    curvature: float  # E[psi']
    asymptotic_variance: float  # E[psi^2] / E[psi']^2
    relative_stderr: float  # of asymptotic_variance


def score_bandwidth(
    criterion: Criterion, residuals: Floats, bandwidth: float, weights: Floats
) -> BandwidthScore:
    """Estimate the asymptotic variance of the M-estimator at `bandwidth`."""
    indices = subsample_strided(len(residuals), _MAX_SAMPLES)
    residuals, weights = residuals[indices], weights[indices]
    weights = weights / weights.sum()
    n_probes = 2 if len(residuals) < _SINGLE_PROBE_MIN_SAMPLES else 1
    gradient, hessian_diagonal = criterion.bends(residuals, bandwidth, weights, n_probes)
    curvature = float(hessian_diagonal.sum())
    mean_squared_score = float(gradient @ (gradient / weights))
    if not (curvature > 0 and mean_squared_score > 0):
        return BandwidthScore(bandwidth, np.nan, np.inf, np.inf)
    curvature_stderr = math.sqrt(
        (deviations := hessian_diagonal - curvature * weights) @ deviations
    )
    variance = mean_squared_score / curvature**2
    return BandwidthScore(bandwidth, curvature, variance, 2 * curvature_stderr / curvature)


def estimate_residual_scale(residuals: Floats, weights: Floats) -> float:
    """Return the capped standard deviation of a subsample of the residuals."""
    indices = subsample_strided(len(residuals), _MAX_SCALE_SAMPLES)
    return compute_capped_std(residuals[indices], weights[indices])


def select_bandwidth(
    criterion: Criterion,
    residuals: Floats,
    weights: Floats,
    max_bandwidth: float,
    min_bandwidth: float,
) -> BandwidthScore:
    """Step down a geometric grid from `max_bandwidth`, towards the least penalised variance."""
    scale = estimate_residual_scale(residuals, weights)
    min_bandwidth = max(min_bandwidth, criterion.width_range[1] * scale)

    def compute_upper_bound(score: BandwidthScore) -> float:
        if not scale:
            return 0.0
        # A bandwidth as large as the residuals can hardly overfit them, so its penalty is smaller.
        multiplier = min(scale / score.bandwidth, _MAX_STDERR_MULTIPLIER)
        return float(np.log(score.asymptotic_variance) + multiplier * score.relative_stderr)

    scores = [score_bandwidth(criterion, residuals, max_bandwidth, weights)]
    bounds = [compute_upper_bound(scores[0])]
    while (bandwidth := scores[-1].bandwidth / BANDWIDTH_RATIO) >= min_bandwidth > 0:
        scores.append(score_bandwidth(criterion, residuals, bandwidth, weights))
        bounds.append(compute_upper_bound(scores[-1]))
        if len(scores) > MAX_GRID_STEPS and bounds[-1] < min(bounds[:-1]):
            return scores[MAX_GRID_STEPS]
        if len(scores) > 2 and all(
            map(gt, (s.relative_stderr for s in scores[-2:]), _STOPPING_STDERRS)
        ):
            break
    return scores[bounds.index(min(bounds))]
