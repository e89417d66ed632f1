"""An initial unmixing matrix, by FastICA's fixed-point iteration on skewness and tail weight.

A mixture of many sources is so nearly Gaussian that a kernel density estimate would fit only its
sampling noise.
"""

from functools import partial

import numpy as np

from itlearn._unmixing.reductions import BlockReducer, sum_contrast_moments, sum_fourth_moments
from itlearn._utils.arrays import Floats
from itlearn._utils.progress import ProgressCallback

_MAX_ITER = 30
# An iteration has converged when the cosine between each output and its update exceeds these.
_CONTRAST_MIN_COSINE, _KURTOSIS_MIN_COSINE = 0.99, 1 - 1e-6
_SPARSE_MOMENT_THRESHOLD = -0.5  # the odd moment is 0 for a Gaussian and -1 for rare spikes
#: Variances of the even and the odd nonlinearity under a Gaussian, without their linear parts.
_NULL_VARIANCES = np.array([[0.166], [0.025]])


def find_nearest_rotation(matrix: Floats) -> Floats:
    """Return the orthogonal matrix nearest to `matrix` in Frobenius norm."""
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)


def run_fixed_point_ica(
    data: BlockReducer, covariance: Floats, initial_matrix: Floats, report: ProgressCallback
) -> Floats:
    """Return an approximate unmixing matrix whose outputs are uncorrelated under `covariance`."""
    root = np.linalg.cholesky(covariance)
    matrix = find_nearest_rotation(initial_matrix @ root) @ np.linalg.inv(root)
    for iteration in range(_MAX_ITER):
        report(f"initialisation, iteration {iteration + 1}")
        moments = data.compute_mean(partial(sum_contrast_moments, matrix))
        # Each nonlinearity is weighted by the non-Gaussianity that it detects in the output.
        weights = moments.diagonal(axis1=1, axis2=2) / _NULL_VARIANCES
        rotation = _orthogonalize_update((weights[..., None] * moments).sum(axis=0))
        matrix = rotation @ matrix
        if np.abs(rotation.diagonal()).min() > _CONTRAST_MIN_COSINE:
            break
    if (is_sparse := moments[1].diagonal() < _SPARSE_MOMENT_THRESHOLD).sum() > 1:
        matrix[is_sparse] = _maximize_kurtosis(data, matrix[is_sparse])
    return np.asarray(matrix)


def _maximize_kurtosis(data: BlockReducer, matrix: Floats) -> Floats:
    """Iterate with the cubic nonlinearity; the others converge too slowly on sparse outputs."""
    for _ in range(_MAX_ITER):
        moments = data.compute_mean(partial(sum_fourth_moments, matrix))
        rotation = _orthogonalize_update(moments - 3 * np.eye(len(matrix)))
        matrix = rotation @ matrix
        if np.abs(rotation.diagonal()).min() > _KURTOSIS_MIN_COSINE:
            break
    return matrix


def _orthogonalize_update(update: Floats) -> Floats:
    return find_nearest_rotation(update / np.sqrt((update * update).sum(axis=1) + 1e-300)[:, None])
