"""The plane in which the components of a mixture overlap least."""

import numpy as np

from itlearn._optimize import minimize_lbfgs
from itlearn._utils.arrays import Floats

# Of the total covariance, added to the pooled one so that thin directions are not magnified.
_SHRINKAGE = 1e-3


def find_separating_plane(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return a projection, as features x 2, that keeps every pair of three or more means apart.

    Linear discriminant analysis, the initial value, maximises the mean squared distance and so
    lets most of many components coincide. This minimises a soft maximum of the inverse distances.
    """
    centered = means - weights @ means
    within, between = np.tensordot(weights, covariances, 1), (centered.T * weights) @ centered
    total_variances = (within + between).diagonal()
    regularized = within + _SHRINKAGE * np.diag(total_variances)
    whitening = np.linalg.inv(np.linalg.cholesky(regularized)).T
    first, second = np.triu_indices(len(means), 1)
    white_means = centered @ whitening
    differences = white_means[first] - white_means[second]

    def evaluate_overlap(parameters: Floats) -> tuple[float, Floats]:
        plane = parameters.reshape(-1, 2)
        coordinates = differences @ np.linalg.pinv(plane).T
        projected = coordinates @ plane.T
        proximities = 1 / (1 + np.square(projected).sum(axis=1))
        overlap = float(proximities @ proximities)
        gradient = -4 / overlap * ((differences - projected).T * proximities**3) @ coordinates
        return float(np.log(overlap)), gradient.ravel()

    discriminant_axes = np.linalg.eigh(white_means.T @ white_means)[1][:, :-3:-1]
    minimum = minimize_lbfgs(
        evaluate_overlap, discriminant_axes.ravel(), preconditioner=0.1, value_tolerance=1e-5
    )
    return np.asarray(whitening @ np.linalg.qr(minimum.params.reshape(-1, 2))[0])
