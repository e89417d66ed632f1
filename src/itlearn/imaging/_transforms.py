"""The transform families as Lie groups: a step multiplies a pose by the exponential of a generator.

A pose is a 4 x 4 homogeneous matrix from points of the source image to points of the target.
"""

from itertools import combinations, product

import numpy as np

from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats
from itlearn.imaging._sampling import Samples

TRANSFORMS = ("translation", "rigid", "similarity", "affine")
_MAX_PRECONDITIONER_SAMPLES = 2000
_DISPLACEMENT_WEIGHT = 0.1  # bounds motions that hardly change the image, as rotating a disc does
_TAYLOR_ORDER, _SCALING_FACTOR = 7, 16


def build_generators(transform: str, ndim: int) -> Floats:
    """Return a basis of the Lie algebra of `transform`, of shape (n_params, 4, 4)."""
    axes, unit_matrices = range(3 - ndim, 3), np.eye(16).reshape(4, 4, 4, 4)
    generators = [unit_matrices[i, 3] for i in axes]
    if transform == "affine":
        generators += [unit_matrices[i, j] for i, j in product(axes, axes)]
    elif transform != "translation":
        generators += [unit_matrices[i, j] - unit_matrices[j, i] for i, j in combinations(axes, 2)]
    if transform == "similarity":
        generators.append(np.sum([unit_matrices[i, i] for i in axes], axis=0))
    return np.array(generators)


def precondition_generators(generators: Floats, samples: Samples, pixel_size: float) -> Floats:
    """Combine `generators` so that each changes the image about as much as a one-pixel shift."""
    indices = subsample_strided(len(samples.points), _MAX_PRECONDITIONER_SAMPLES)
    points, gradients = samples.points[indices], samples.gradients[indices]
    displacements = points @ generators[:, :3, :3].transpose(0, 2, 1) + generators[:, None, :3, 3]
    jacobian = np.einsum("knd,nd->kn", displacements, gradients)
    displacements = displacements.reshape(len(generators), -1)
    hessian = 2 * jacobian @ jacobian.T / (np.square(gradients).sum() or 1.0)  # Gauss-Newton
    hessian += _DISPLACEMENT_WEIGHT * displacements @ displacements.T / len(points)
    return pixel_size * np.tensordot(np.linalg.inv(np.linalg.cholesky(hessian)), generators, 1)


def compute_matrix_exponential(matrices: Floats) -> Floats:
    """Exponentiate a stack of 4 x 4 matrices by scaling and squaring.

    `scipy.linalg.expm` takes a hundred times as long on a stack of small matrices.
    """
    scaled, series = matrices / _SCALING_FACTOR, np.eye(4)
    for order in range(_TAYLOR_ORDER, 0, -1):
        series = np.eye(4) + scaled @ series / order
    return np.asarray(np.linalg.matrix_power(series, _SCALING_FACTOR))


def compute_pose_distances(poses: Floats, reference_pose: Floats, points: Floats) -> Floats:
    """Return the RMS distance between `points` under each of `poses` and under `reference_pose`."""
    homogeneous = np.column_stack([points, np.ones(len(points))])
    moments, differences = homogeneous.T @ homogeneous / len(points), poses - reference_pose
    return np.asarray(np.sqrt(np.abs((differences @ moments * differences).sum(axis=(1, 2)))))
