"""Ridge regression with a fixed effect for each stratum and a prior variance for each group.

All arrays have the samples on their last axis.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf, dtrtri

from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.threads import map_in_threads, split_range

Singles = NDArray[np.float32]

_CHUNK_LENGTH = 2048  # sums within a chunk are in single precision
_TRIANGULAR_BLOCK_SIZE = 128  # products skip the zeros above each block of a triangular factor
_GRAM_JITTER = 1e-5  # relative; it exceeds the rounding error of those sums
# Relative to the noise variance; the minimum is also divided by the number of samples.
_MIN_PRIOR_VARIANCE, _MAX_PRIOR_VARIANCE = 1e-3, 1e3
_MAX_LEVERAGE = 0.98


class Smoother(NamedTuple):
    """The factorised normal equations."""

    inverse_factor: Floats  # the inverse Cholesky factor of the penalised Gram matrix
    dof: Floats  # the effective degrees of freedom of each basis function


class RidgeFit(NamedTuple):
    coefficients: Floats  # (n_targets, n_functions)
    residuals: Floats
    smoother: Smoother
    prior_variances: Floats  # of each group, after the last update


def compute_inverse_factor(matrix: Floats) -> Floats:
    """Return the inverse of the lower Cholesky factor of a positive definite `matrix`."""
    factor = dpotrf(matrix.T, lower=True)[0]
    return np.asarray(dtrtri(factor, lower=True, overwrite_c=True)[0])


class RidgeDesign:
    """Basis functions of the conditions, centred within each stratum, and their Gram matrix."""

    def __init__(self, functions: list[tuple[int, Any]], strata: Integers) -> None:
        self.strata, self.counts = strata, np.bincount(strata)
        self.basis: Singles = np.empty((0, len(strata)), np.float32)
        self.groups, self.gram = np.empty(0, np.intp), np.empty((0, 0))
        self.append(functions)

    def append(self, functions: list[tuple[int, Any]]) -> None:
        """Add basis functions, as pairs of a group and an array of them."""
        groups, arrays = zip(*functions, strict=True)
        n_old = len(self.basis)
        self.basis = np.concatenate([self.basis, *arrays], dtype=np.float32)
        self.groups = np.append(self.groups, np.repeat(groups, list(map(len, arrays))))
        self._center(self.basis[n_old:])
        gram = np.empty((len(self.basis),) * 2)
        gram[:n_old, :n_old] = self.gram
        gram[n_old:] = self._sum_chunks(lambda chunk, _: chunk[n_old:] @ chunk.T)
        gram[:n_old, n_old:] = gram[n_old:, :n_old].T
        self.gram = gram

    def fit(self, targets: Floats, prior_variances: Floats, n_iterations: int) -> RidgeFit:
        """Alternate between fitting `targets` and MacKay's update of `prior_variances`."""
        centered, moments = self._project(targets)
        totals = np.einsum("ij,ij->i", centered, centered)
        n_free, n_groups = max(len(self.strata) - len(self.counts), 1), len(prior_variances)
        for _ in range(n_iterations):
            smoother = self.factorize(prior_variances)
            coefficients = moments @ smoother.inverse_factor.T @ smoother.inverse_factor
            errors = np.maximum(totals - np.vecdot(coefficients, moments), 1e-6 * totals + 1e-30)
            power = (n_free / len(targets) / errors) @ np.square(coefficients)
            updated = np.bincount(self.groups, power, n_groups) / np.maximum(
                np.bincount(self.groups, smoother.dof, n_groups), 1e-9
            )
            prior_variances = updated.clip(_MIN_PRIOR_VARIANCE / n_free, _MAX_PRIOR_VARIANCE)
        residuals = centered - coefficients.astype(np.float32) @ self.basis
        return RidgeFit(coefficients, residuals, smoother, prior_variances)

    def factorize(self, prior_variances: Floats) -> Smoother:
        penalties = 1 / prior_variances[self.groups] + _GRAM_JITTER * self.gram.diagonal()
        penalized = self.gram.copy()
        penalized.flat[:: len(penalized) + 1] += penalties
        factor = compute_inverse_factor(penalized)
        return Smoother(factor, 1 - penalties * np.vecdot(factor.T, factor.T))

    def compute_residuals(self, targets: Floats, smoother: Smoother) -> Floats:
        centered, moments = self._project(targets)
        coefficients = moments @ smoother.inverse_factor.T @ smoother.inverse_factor
        return np.asarray(centered - coefficients.astype(np.float32) @ self.basis)

    def compute_leverages(self, smoother: Smoother) -> Floats:
        """Return the diagonal of the hat matrix."""
        factor, leverages = smoother.inverse_factor.astype(np.float32), 1 / self.counts[self.strata]

        def add_chunk(chunk: Singles, rows: slice) -> float:
            for block in split_range(len(factor), _TRIANGULAR_BLOCK_SIZE):
                whitened = factor[block, : block.stop] @ chunk[: block.stop]
                leverages[rows] += np.einsum("ij,ij->j", whitened, whitened)
            return 0.0

        self._sum_chunks(add_chunk)
        return np.asarray(np.minimum(leverages, _MAX_LEVERAGE))

    def _project(self, targets: Floats) -> tuple[Floats, Floats]:
        """Return the centred `targets`, and their inner products with the basis functions."""
        centered = self._center(targets.astype(float))
        singles = centered.astype(np.float32)
        return centered, self._sum_chunks(lambda chunk, rows: (chunk @ singles[:, rows].T).T)

    def _center(self, values: Any) -> Any:
        """Subtract the mean of each stratum, in place."""
        if len(self.counts) == 1:
            values -= values.sum(axis=1, keepdims=True) / len(self.strata)
        else:
            for row in values:
                row -= (np.bincount(self.strata, row) / self.counts)[self.strata]
        return values

    def _sum_chunks(self, function: Callable[[Singles, slice], Any]) -> Floats:
        chunks = split_range(len(self.strata), _CHUNK_LENGTH)
        parts = map_in_threads(
            lambda rows: function(self.basis[:, rows], rows), chunks, self.basis.size
        )
        return np.asarray(sum(np.asarray(part, float) for part in parts))
