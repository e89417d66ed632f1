"""A polynomial basis for smooth fields over the bounding box of a foreground."""

from itertools import product
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy import linalg

from itlearn._utils.arrays import Floats, Integers, Mask

_MAX_DEGREE_BY_N_DIMS = {2: 10, 3: 7}  # 65 and 119 polynomials
_MAX_EXTRAPOLATION_FACTOR = 1.5  # times the range of the field at the samples
_GRAM_RIDGE = 1e-6  # for samples that do not determine every polynomial, such as a single slice


class PolynomialBasis:
    """Polynomials that are orthonormal on the samples and diagonalise the bending energy.

    Each has zero mean on the samples. `bending_energies` holds the diagonal. `variances` is 1,
    or less for a polynomial that the samples do not determine.
    """

    def __init__(self, foreground: Mask, sample_indices: tuple[Integers, ...]) -> None:
        self.n_dims, max_degree = foreground.ndim, _MAX_DEGREE_BY_N_DIMS[foreground.ndim]
        self.n_samples = len(sample_indices[0])
        self._axis_bases = [
            _build_legendre_basis(
                np.asarray(foreground.any(axis=tuple(np.delete(range(self.n_dims), axis)))),
                max_degree,
            )
            for axis in range(self.n_dims)
        ]
        all_degrees = product(range(max_degree + 1), repeat=self.n_dims)
        self._degrees = np.array([d for d in all_degrees if 0 < sum(d) <= max_degree]).T
        # Single precision halves the memory traffic, which dominates each evaluation.
        design = np.ones((self._degrees.shape[1], self.n_samples), np.float32)
        for axis_basis, indices, degrees in zip(
            self._axis_bases, sample_indices, self._degrees, strict=True
        ):
            values = axis_basis.T.astype(np.float32).take(indices, axis=1)
            for row, degree in zip(design, degrees, strict=True):
                row *= values[degree]
        self._means = design.mean(axis=1)
        design -= self._means[:, None]
        self._design = design
        gram = np.asarray(design @ design.T, float) / design.shape[1]
        eigenvalues, self._eigenvectors = linalg.eigh(
            _build_bending_matrix(self._degrees), gram + _GRAM_RIDGE * np.eye(len(gram))
        )
        self.bending_energies: Floats = np.maximum(eigenvalues, 0)
        self.variances: Floats = 1 - _GRAM_RIDGE * np.square(self._eigenvectors).sum(axis=0)

    def evaluate_at_samples(self, coefficients: Floats) -> Floats:
        """Return the field at each sample."""
        return np.asarray((self._eigenvectors @ coefficients).astype(np.float32) @ self._design)

    def compute_vjp(self, grad_field: Floats) -> Floats:
        """Return the vector-Jacobian product of `evaluate_at_samples`."""
        return np.asarray(self._design @ grad_field.astype(np.float32) @ self._eigenvectors)

    def evaluate_on_grid(self, coefficients: Floats, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the field at every pixel, clipped because polynomials extrapolate badly."""
        legendre_coefficients = self._eigenvectors @ coefficients
        field: NDArray[Any] = np.zeros(self._degrees.max(axis=1) + 1, dtype)
        field[tuple(self._degrees)] = legendre_coefficients
        field.flat[0] = -legendre_coefficients @ self._means
        for axis_basis in self._axis_bases:
            field = np.tensordot(field, axis_basis.astype(dtype), (0, 1))
        bounds = _MAX_EXTRAPOLATION_FACTOR * self.evaluate_at_samples(coefficients)
        return np.asarray(np.clip(field, bounds.min(), bounds.max(), out=field))


def _build_legendre_basis(is_occupied: Mask, max_degree: int) -> Floats:
    """Evaluate Legendre polynomials over the occupied extent of an axis, constant outside it."""
    first, last = np.flatnonzero(is_occupied)[[0, -1]]
    positions = 2 * (np.arange(len(is_occupied)) + 0.5 - first) / (last + 1 - first) - 1
    return np.asarray(legendre.legvander(np.clip(positions, -1, 1), max_degree), float)


def _build_bending_matrix(degrees: Integers) -> Floats:
    """Return the quadratic form of the mean squared second derivatives over the bounding box."""
    nodes, weights = legendre.leggauss(degrees.max() + 1)
    identity = np.eye(len(nodes))
    derivatives = (legendre.legval(nodes, legendre.legder(identity, order)) for order in range(3))
    grams = [values * weights / 2 @ values.T for values in derivatives]
    matrix = np.zeros((degrees.shape[1],) * 2)
    for axis_pair in product(range(len(degrees)), repeat=2):
        factors = [grams[axis_pair.count(axis)][np.ix_(d, d)] for axis, d in enumerate(degrees)]
        matrix += np.prod(factors, axis=0)
    return matrix
