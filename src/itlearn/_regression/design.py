"""A linear model, or the Jacobian of another, and blockwise weighted least squares on it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.threads import map_in_threads, run_in_threads, split_range

_MIN_NORMAL_EQUATIONS_EIGENVALUE = 1e-4  # of the correlation matrix
_BLOCK_CELLS, _PRODUCT_BLOCK_CELLS = 2**15, 2**21
_SKETCH_SIZE = 4


class LeastSquaresSolution(NamedTuple):
    """A fit with weights W, for which `x @ basis` is orthonormal under W."""

    coefficients: Floats
    basis: Floats  # (n_columns, rank)
    root: Floats  # (rank, n_columns); root.T @ root is x'Wx

    @classmethod
    def from_factor(cls, r_factor: Floats, column_errors: Floats) -> "LeastSquaresSolution":
        """Solve from R of the weighted [x y]; if rank deficient, for the smallest scaled slopes."""
        norms = np.linalg.norm(r_factor[:, :-1], axis=0)
        inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > column_errors)
        left, singular_values, right = np.linalg.svd(
            r_factor[:, :-1] * inverse_norms, full_matrices=False
        )
        noise = np.linalg.norm(right * (column_errors * inverse_norms), axis=1)
        is_kept = singular_values > 1e-11 + noise
        right, singular_values = right[is_kept], singular_values[is_kept, None]
        basis = (right / singular_values * inverse_norms).T
        root = right * singular_values * (norms * (inverse_norms > 0))
        return cls(basis @ (r_factor[:, -1] @ left[:, is_kept]), basis, root)


@dataclass(frozen=True)
class Design:
    """The problem `y = x @ coefficients + noise`. An intercept is a column of ones."""

    x: Floats
    y: Floats
    column_errors: Floats  # the rounding error of an entry in each column of `x`

    def split_rows(self) -> list[slice]:
        n_rows, n_columns = self.x.shape
        return split_range(n_rows, max(_BLOCK_CELLS // n_columns, 8 * n_columns))

    def take_rows(self, rows: slice | Integers) -> "Design":
        return replace(self, x=np.ascontiguousarray(self.x[rows]), y=self.y[rows])

    def multiply(self, coefficients: Floats) -> Floats:
        """Return `x @ coefficients`."""
        if self.x.size <= _PRODUCT_BLOCK_CELLS:
            return self.x @ coefficients
        out = np.empty(len(self.x))
        run_in_threads(
            lambda rows: np.matmul(self.x[rows], coefficients, out=out[rows]),
            self._split_rows_for_products(),
            self.x.size,
        )
        return out

    def compute_residuals(self, coefficients: Floats) -> Floats:
        fitted = self.multiply(coefficients)
        return np.subtract(self.y, fitted, out=fitted)

    def multiply_transposed(self, values: Floats) -> Floats:
        """Return `values @ x`."""
        if self.x.size <= _PRODUCT_BLOCK_CELLS:
            return values @ self.x
        parts = map_in_threads(
            lambda rows: values[rows] @ self.x[rows], self._split_rows_for_products(), self.x.size
        )
        return np.asarray(sum(parts))

    def _split_rows_for_products(self) -> list[slice]:
        return split_range(len(self.x), 1 + _PRODUCT_BLOCK_CELLS // self.x.shape[1])

    def solve(self, weights: Floats) -> LeastSquaresSolution:
        """Solve weighted least squares."""
        column_errors = self.column_errors * np.sqrt(weights.sum())
        return LeastSquaresSolution.from_factor(self.compute_qr_factor(weights), column_errors)

    def compute_qr_factor(self, weights: Floats) -> Floats:
        """Return R of the QR factorisation of the weighted [x y]; its last row may be omitted."""
        root_weights = np.sqrt(weights)
        targets = root_weights * self.y

        def compute_products(rows: slice) -> Floats:
            block = self.x[rows] * root_weights[rows, None]
            return np.column_stack([block.T @ block, targets[rows] @ block])

        def factorize_block(rows: slice) -> Floats:
            block = np.column_stack([self.x[rows] * root_weights[rows, None], targets[rows]])
            return np.asarray(np.linalg.qr(block, mode="r"))

        products = np.asarray(
            sum(map_in_threads(compute_products, self.split_rows(), 2.0 * self.x.size))
        )
        gram, norms = products[:, :-1], np.sqrt(products.diagonal())
        # Normal equations are several times faster, but lose twice the digits to collinearity.
        if (
            norms.all()
            and np.linalg.eigvalsh(gram / norms / norms[:, None])[0]
            > _MIN_NORMAL_EQUATIONS_EIGENVALUE
        ):
            return np.linalg.solve(np.linalg.cholesky(gram), products)
        factors = map_in_threads(factorize_block, self.split_rows(), 5.0 * self.x.size)
        return np.asarray(np.linalg.qr(np.vstack(list(factors)), mode="r"))

    def compute_variances(self, solution: LeastSquaresSolution) -> Floats:
        """Return the diagonal of x (x'Wx)^-1 x'; times a row's weight, that is its leverage."""
        out, ones = np.empty(len(self.x)), np.ones(solution.basis.shape[1])

        def fill_block(rows: slice) -> None:
            whitened = self.x[rows] @ solution.basis
            np.matmul(np.square(whitened, out=whitened), ones, out=out[rows])

        run_in_threads(fill_block, self.split_rows(), 4.0 * self.x.size)
        return out

    def sketch_variances(self, solution: LeastSquaresSolution) -> Floats:
        """Return values roughly proportional to `compute_variances`, by a random projection."""
        projection = np.random.default_rng(0).normal(size=(solution.basis.shape[1], _SKETCH_SIZE))
        return self.compute_variances(solution._replace(basis=solution.basis @ projection))
