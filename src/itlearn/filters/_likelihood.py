"""From one window of residuals to the scores of a log-likelihood, in either domain."""

import numpy as np

from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline
from itlearn.filters._noise_model import fit_whitening_filter
from itlearn.filters._scores import SQUARED_ERROR, compute_kernel_weights, compute_scores
from itlearn.filters._state import (
    BANDWIDTHS,
    CURVATURE,
    SQUARED_SCORE,
    Scalars,
    Settings,
    Workspace,
)
from itlearn.filters._vector_ops import (
    WINDOW_SIZE,
    compute_dot,
    compute_mean,
    drop_oldest_window,
    scale_and_add,
)

_OUTLIER_THRESHOLD = 4  # in residual scales
_MIN_CURVATURE = 0.5
_HUBER_WEIGHT, _HUBER_THRESHOLD = 0.2, 2.0


@jit_inline
def standardize_residuals(
    work: Workspace, settings: Settings, scale: float, prediction_std: float
) -> float:
    """Write the standardised residuals and their inlier weights, and return the scale used.

    `scale` is raised so that no residual that weight error can explain counts as an outlier.
    """
    scale = max(scale, prediction_std / 2)
    scale_and_add(work.standardized, 0.0, work.residuals, 1 / scale)
    bandwidth = np.inf if settings.criterion == SQUARED_ERROR else BANDWIDTHS[0]
    compute_kernel_weights(work.standardized, bandwidth, work.inlier_weights)
    return scale


@jit_inline
def count_inliers(work: Workspace) -> float:
    return max(WINDOW_SIZE * compute_mean(work.inlier_weights), 1.0)


@jit_inline
def update_noise_spectrum(history: Floats, autocorrelation: Floats, work: Workspace) -> bool:
    """Append the residuals to `history`, outliers attenuated; return whether they are coloured."""
    drop_oldest_window(history)
    for i in range(WINDOW_SIZE):
        is_outlier = abs(work.standardized[i]) > _OUTLIER_THRESHOLD
        weight = work.inlier_weights[i] if is_outlier else 1.0
        history[WINDOW_SIZE + i] = work.residuals[i] * weight
    return fit_whitening_filter(history, autocorrelation, work.whitening_filter, work.scratch)


@jit_inline
def compute_likelihood_scores(
    statistics: Floats,
    scalars: Scalars,
    settings: Settings,
    work: Workspace,
    scale: float,
    bandwidth_index: int,
    bias_gain: float,
) -> float:
    """Write scores in log-likelihood units, and return the Fisher information per sample."""
    residuals, weights, scores = work.standardized, work.inlier_weights, work.scores
    scalars.bandwidth = settings.bandwidth or BANDWIDTHS[bandwidth_index] * scale
    curvature = compute_scores(
        residuals, scalars.bandwidth / scale, settings.criterion, settings.alpha, scores, work.pairs
    )
    means = statistics[bandwidth_index]
    if bandwidth_index and means[CURVATURE] > 0:
        score_factor = means[CURVATURE] / means[SQUARED_SCORE]
        information = score_factor * means[CURVATURE]
    else:
        score_factor, information = 1 / max(curvature, _MIN_CURVATURE), 1.0
    # Pairwise differences omit the mean residual, and with it the input's lowest frequencies.
    mean_term = (1 - bias_gain) * compute_dot(weights, residuals) - (
        score_factor * WINDOW_SIZE * compute_mean(scores)
    )
    mean_term /= count_inliers(work)
    for i in range(WINDOW_SIZE):
        # Outliers keep a small Huber score, so that a change that causes them is still detected.
        huber_weight = _HUBER_WEIGHT * (1 - weights[i]) / max(abs(residuals[i]), _HUBER_THRESHOLD)
        scores[i] = (
            score_factor * scores[i] + weights[i] * mean_term + huber_weight * residuals[i]
        ) / scale
        weights[i] += huber_weight  # a score without its curvature would overshoot
    return float(information / scale**2)
