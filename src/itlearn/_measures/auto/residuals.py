"""Removal of the nonlinear effects of the conditioning columns from the others.

Subtracting any function of the conditioning columns changes no conditional information. A nonlinear
trend that two columns share is far easier to fit than their joint density, and is mistaken for
dependence if it is missed.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from itlearn._measures.selection import compute_weight
from itlearn._optimize import minimize_lbfgs
from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats

_MAX_FEATURES = 400
_MAX_DESIGN_VALUES = 2**25
_KNOTS = np.linspace(-2, 2, 6)
_RIDGE_PENALTIES = np.geomspace(1e-6, 1, 9)
_N_RBF_CENTERS = 40
_MAX_JACOBIAN_SAMPLES = 2000
_MIN_SLOPE = 0.02
_TOLERANCE = 1e-5


def regress_out_nonlinear_effects(
    scores: Floats, given: Floats, raw_given: Floats
) -> Floats | None:
    """Replace each column of `scores` by its residuals, as far as a nonlinear fit gains.

    Return None if no column is replaced.
    """
    n_samples = len(scores)
    max_features = min(_MAX_FEATURES, n_samples // 4, _MAX_DESIGN_VALUES // n_samples)
    if max_features < 2 * given.shape[1]:
        return None
    linear, *nonlinear = (
        _RidgeRegression(features) for features in _make_nested_features(given, max_features)
    )
    levels = np.unique(raw_given[:, 0])
    if given.shape[1] == 1 and len(levels) <= max_features:  # the values may be unordered codes
        nonlinear.append(_RidgeRegression(np.equal.outer(raw_given[:, 0], levels).astype(float)))
    result = scores.copy()
    for column in result.T:
        linear_fit = linear.fit(column)
        fit = min((model.fit(column) for model in nonlinear), key=lambda fit: fit.loss)
        # The gain in total log likelihood is half a chi-squared statistic. The best of several
        # models gains about as much as one with twice the parameters.
        n_parameters = max(fit.degrees_of_freedom - linear_fit.degrees_of_freedom, 0) + len(_KNOTS)
        weight = compute_weight(linear_fit.loss - fit.loss, math.sqrt(n_parameters) / n_samples)
        if weight:  # the sum is again an increasing transform, less a function of `given`
            column[:] = weight * fit.residuals + (1 - weight) * linear_fit.residuals
    return None if np.array_equal(result, scores) else result


def _make_nested_features(z: Floats, max_features: int) -> list[Floats]:
    """Return nested designs: linear, quadratic, interactions, additive and joint radial bases."""
    n_samples, n_dims = z.shape
    first, second = np.triu_indices(n_dims, 1)
    features = [z, np.hstack([z, z**2])]
    expansions: list[tuple[int, Callable[[], Floats]]] = [
        (len(first), lambda: z[:, first] * z[:, second]),
        (
            n_dims * len(_KNOTS),
            lambda: np.exp(-np.square(z[..., None] - _KNOTS)).reshape(n_samples, -1),
        ),
        (
            _N_RBF_CENTERS,
            lambda: np.exp(
                -cdist(z, z[subsample_strided(n_samples, _N_RBF_CENTERS)], "sqeuclidean") / n_dims
            ),
        ),
    ]
    for count, make_features in expansions:
        if count and features[-1].shape[1] + count <= max_features:
            features.append(np.hstack([features[-1], make_features()]))
    return features


class _Fit(NamedTuple):
    residuals: Floats
    loss: float  # the negative log likelihood of a row, by generalised cross-validation
    degrees_of_freedom: float


class _RidgeRegression:
    """Ridge regression on fixed features, with the penalty selected by generalised
    cross-validation.
    """

    def __init__(self, features: Floats) -> None:
        self.features = features - features.mean(axis=0)
        eigenvalues, self.eigenvectors = np.linalg.eigh(self.features.T @ self.features)
        self.eigenvalues = np.maximum(eigenvalues, 0)

    def fit(self, column: Floats) -> _Fit:
        """Regress the increasing transform of `column` that fits best."""
        n_samples, sigmoids = len(column), expit(2 * (column[:, None] - _KNOTS))
        # Any positive combination of these softplus functions is increasing.
        basis = np.column_stack([column, np.logaddexp(0, 2 * (column[:, None] - _KNOTS)) / 2])
        basis = np.column_stack([basis, column[:, None] - basis[:, 1:]])
        derivatives = np.column_stack([np.ones(n_samples), sigmoids, 1 - sigmoids])[
            subsample_strided(n_samples, _MAX_JACOBIAN_SAMPLES)
        ]
        basis -= basis.mean(axis=0)
        projections = self.eigenvectors.T @ (self.features.T @ basis)
        coefficients, gram = np.eye(len(basis.T))[0], basis.T @ basis

        def compute_gcv_covariance(penalty: float) -> Floats:
            inverse_eigenvalues = 1 / (self.eigenvalues + penalty * n_samples)
            shrinkage = self.eigenvalues * inverse_eigenvalues
            residual_gram = (
                gram - (projections.T * (inverse_eigenvalues * (2 - shrinkage))) @ projections
            )
            return np.asarray(
                residual_gram / n_samples / (1 - (shrinkage.sum() + 1) / n_samples) ** 2
            )

        def compute_loss(coefficients: Floats, matrix: Floats) -> tuple[float, Floats]:
            variance = max(float(coefficients @ matrix @ coefficients), 1e-12)
            derivative = derivatives @ coefficients
            gradient = matrix @ coefficients / variance - (1 / derivative) @ derivatives / len(
                derivatives
            )
            return np.log(variance) / 2 - np.log(derivative).mean(), gradient

        lower_bounds = np.append(_MIN_SLOPE, np.zeros(len(coefficients) - 1))
        for _ in range(2):
            penalty = min(
                _RIDGE_PENALTIES,
                key=lambda penalty: float(
                    coefficients @ compute_gcv_covariance(penalty) @ coefficients
                ),
            )
            fit = minimize_lbfgs(
                partial(compute_loss, matrix=compute_gcv_covariance(penalty)),
                coefficients,
                lower_bounds=lower_bounds,
                gradient_tolerance=_TOLERANCE,
                value_tolerance=_TOLERANCE,
            )
            coefficients = fit.params
        weights = self.eigenvectors @ (
            projections @ coefficients / (self.eigenvalues + penalty * n_samples)
        )
        degrees_of_freedom = np.sum(self.eigenvalues / (self.eigenvalues + penalty * n_samples))
        return _Fit(basis @ coefficients - self.features @ weights, fit.value, degrees_of_freedom)
