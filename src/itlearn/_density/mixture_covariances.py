"""The steps of EM for tied and diagonal covariances, and for full ones in many dimensions."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from itlearn._density.mixture import Mixture, MixtureData
from itlearn._density.mixture_steps import estimate_prior_scale, invert_positive_definite
from itlearn._utils.arrays import Floats, Integers

COVARIANCE_TYPES = ("full", "tied", "diag")
_MAX_PRODUCT_DIMS = 16  # beyond this, the table of products is slower than a pass per component
_MIN_RESPONSIBILITY = 1e-12  # smaller ones are left out of a sum
_MIN_RESTRICTED_COUNT = 4  # rows of a tied or diagonal component; fewer are outliers
_SCALE_PRIOR_ROWS = 20.0
_LOG_TWO_PI = math.log(2 * math.pi)


def make_mixture_data(covariance_type: str, x: Floats, *args: Any, **kwargs: Any) -> MixtureData:
    """Return the `MixtureData` that fits `covariance_type`, given the arguments of that class."""
    full_class = MixtureData if x.shape[1] <= _MAX_PRODUCT_DIMS else _WideData
    data_class = {"full": full_class, "tied": _TiedData, "diag": _DiagonalData}[covariance_type]
    kwargs.setdefault("scale_prior_rows", _SCALE_PRIOR_ROWS)
    return data_class(x, *args, **kwargs)


class _ColumnData(MixtureData):
    """Has the columns of (x, 1) themselves as its features."""

    def _count_features(self, n_dims: int) -> int:
        return n_dims + 1

    def _compute_features(self, block: slice) -> Floats:
        return self.columns[:, block]


class _WideData(_ColumnData):
    """Full covariances, with an M-step that visits only each component's own rows."""

    @cached_property
    def _upper_triangle(self) -> Integers:
        return np.flatnonzero(np.tri(len(self.columns), dtype=bool).T)

    @cached_property
    def _noise_products(self) -> Floats:
        return np.pad(self.noise_covariance, (0, 1)).take(self._upper_triangle)

    def compute_sums(self, responsibilities: Floats, features: Floats) -> Floats:
        sums = np.empty((len(responsibilities), len(self._upper_triangle)))
        for component_sums, weights in zip(sums, responsibilities, strict=True):
            rows = np.flatnonzero(weights > _MIN_RESPONSIBILITY)
            scaled = features.take(rows, axis=1)
            scaled *= np.sqrt(weights[rows])
            component_sums[:] = (scaled @ scaled.T).take(self._upper_triangle)
        return sums + sums[:, -1:] * self._noise_products

    def _bind_log_densities(self, mixture: Mixture) -> Callable[[Floats], Floats]:
        forms, size = mixture.compute_quadratic_forms(), len(self.columns)
        matrices = np.zeros((len(mixture), size, size))
        matrices.reshape(len(mixture), -1)[:, self._upper_triangle] = forms
        matrices[:, -1, -1] += forms @ self._noise_products
        return lambda features: np.array(
            [np.einsum("ij,ij->j", matrix @ features, features) for matrix in matrices]
        )


class _TiedData(_ColumnData):
    """One covariance for all components.

    The sufficient statistics are a row of first moments for each component, above the rows of one
    matrix of second moments.
    """

    @property
    def min_count(self) -> int:
        return min(super().min_count, _MIN_RESTRICTED_COUNT)

    def compute_sums(self, responsibilities: Floats, features: Floats) -> Floats:
        scaled = features * np.sqrt(responsibilities.sum(axis=0))
        return np.vstack([responsibilities @ features.T, scaled @ scaled.T])

    def estimate_from_sums(self, sums: Floats) -> Mixture:
        n_dims = self.x.shape[1]
        first_moments, second_moments = sums[: -n_dims - 1], sums[-n_dims - 1 :]
        scaled = first_moments[:, :-1] / np.sqrt(np.maximum(first_moments[:, -1:], 1e-300))
        covariance = (second_moments[:-1, :-1] - scaled.T @ scaled) / second_moments[-1, -1]
        covariance += self.noise_covariance
        covariance.flat[:: n_dims + 1] += self.variance_floor
        first_moments = self._drop_small_components(first_moments)
        counts = first_moments[:, -1]
        covariances = covariance[None].repeat(len(counts), axis=0)
        means = first_moments[:, :-1] / counts[:, None]
        return Mixture(counts / counts.sum(), means, covariances, "tied")

    def _bind_log_densities(self, mixture: Mixture) -> Callable[[Floats], Floats]:
        """Pool the covariances, which differ after a component was replaced by two."""
        n_dims = self.x.shape[1]
        covariance = mixture.weights @ mixture.covariances.reshape(len(mixture), -1)
        precision = np.empty((n_dims, n_dims))
        constant = invert_positive_definite(covariance.reshape(n_dims, n_dims), precision)
        constant += n_dims * _LOG_TWO_PI + float(np.vdot(precision, self.noise_covariance))
        forms = np.empty((len(mixture), n_dims + 1))
        forms[:, :-1] = mixture.means @ precision
        squared_norms = np.einsum("ij,ij->i", forms[:, :-1], mixture.means)
        forms[:, -1] = np.log(mixture.weights) - (constant + squared_norms) / 2
        return lambda features: (
            forms @ features - np.einsum("ij,ij->j", precision @ features[:-1], features[:-1]) / 2
        )


class _DiagonalData(MixtureData):
    """Diagonal covariances. The features are the squares of x, then (x, 1)."""

    @property
    def min_count(self) -> int:
        return min(super().min_count, _MIN_RESTRICTED_COUNT)

    def estimate_from_sums(self, sums: Floats) -> Mixture:
        sums, n_dims = self._drop_small_components(sums), self.x.shape[1]
        counts = sums[:, -1:]
        moments, weights = sums / counts, counts[:, 0] / counts.sum()
        means = moments[:, n_dims:-1]
        variances = np.abs(moments[:, :n_dims] - np.square(means)) + self.variance_floor
        pooled = weights @ variances
        # Each column is regularised as a component of one dimension.
        scales = estimate_prior_scale(counts, pooled / variances, 1, self.scale_prior_rows)
        covariances = np.zeros((len(sums), n_dims * n_dims))
        covariances[:, :: n_dims + 1] = (counts * variances + scales * pooled) / (counts + 1)
        return Mixture(weights, means, covariances.reshape(-1, n_dims, n_dims), "diag")

    def _count_features(self, n_dims: int) -> int:
        return 2 * n_dims + 1

    def _compute_features(self, block: slice) -> Floats:
        columns = self.columns[:, block]
        squares = np.square(columns[:-1]) + self.noise_covariance.diagonal()[:, None]
        return np.vstack([squares, columns])

    def _bind_log_densities(self, mixture: Mixture) -> Callable[[Floats], Floats]:
        variances = mixture.covariances.diagonal(axis1=1, axis2=2)
        linear_terms = mixture.means / variances
        constants = (np.log(variances) + linear_terms * mixture.means + _LOG_TWO_PI).sum(axis=1)
        intercepts = np.log(mixture.weights) - constants / 2
        forms = np.concatenate([-0.5 / variances, linear_terms, intercepts[:, None]], axis=1)
        return partial(np.matmul, forms)
