"""The outputs' mutual information up to a constant: the sum of their entropies - log |det W|."""

from functools import partial
from typing import NamedTuple

import numpy as np

from itlearn._unmixing.marginals import fit_kernels
from itlearn._unmixing.outputs import Outputs
from itlearn._unmixing.reductions import BlockReducer, sum_score_moments
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_kernel

_MIN_HESSIAN_EIGENVALUE = 0.05


class Iterate(NamedTuple):
    """An unmixing matrix with its binned outputs, objective value and potentials at the nodes."""

    outputs: Outputs
    value: float
    potentials: Floats


def scale_to_unit_variance(matrix: Floats, covariance: Floats) -> Floats:
    """Scale each row of `matrix` so that its output has unit variance."""
    return np.asarray(matrix / np.sqrt((matrix @ covariance * matrix).sum(axis=1, keepdims=True)))


class InformationObjective:
    """The objective with kernels and a Hessian approximation that are fixed at `initial_outputs`.

    Derivatives are relative: with respect to E in W <- (I + E) W. An `entropy_weight` below 1
    favours uncorrelated outputs.
    """

    def __init__(
        self,
        data: BlockReducer,
        covariance: Floats,
        initial_outputs: Outputs,
        resolutions: Floats,
        entropy_weight: float,
    ) -> None:
        self._data, self._covariance, self._entropy_weight = data, covariance, entropy_weight
        matrix, grid, counts = initial_outputs
        self._kernels, score_derivatives = fit_kernels(grid, counts, resolutions)
        self.initial = self._evaluate_outputs(initial_outputs)
        products, squared_products = self._compute_score_moments(self.initial, with_squares=True)
        self.initial_gradient = self._assemble_gradient(matrix, products)
        mean_squares = _sum_squared_scores(grid.compute_nodes(), counts, self.initial.potentials)
        mean_squares = np.maximum(mean_squares / data.n_samples, 1e-12)
        # This estimates mean(score_i' y_j^2), taking score_i' to be proportional to score_i^2.
        curvatures = (np.maximum(score_derivatives, 1) / mean_squares)[:, None] * squared_products
        self._hessian_diagonal = entropy_weight * curvatures + (1 - entropy_weight)

    def evaluate(self, matrix: Floats) -> Iterate:
        """Evaluate the objective at `matrix`, after scaling its outputs to unit variance."""
        matrix = scale_to_unit_variance(matrix, self._covariance)
        outputs = Outputs.from_matrix(self._data, matrix, self.initial.outputs.grid)
        return self._evaluate_outputs(outputs)

    def compute_gradient(self, iterate: Iterate) -> Floats:
        """Return the relative gradient at `iterate`."""
        (products,) = self._compute_score_moments(iterate, with_squares=False)
        return self._assemble_gradient(iterate.outputs.matrix, products)

    def solve_hessian(self, gradient: Floats) -> Floats:
        """Multiply by the inverse Hessian, which near a solution has a 2 x 2 block per pair."""
        min_eigenvalue = self._entropy_weight * _MIN_HESSIAN_EIGENVALUE
        return _solve_pair_blocks(self._hessian_diagonal, min_eigenvalue, gradient)

    def _evaluate_outputs(self, outputs: Outputs) -> Iterate:
        entropies, potentials = self._kernels.compute_entropies(outputs.counts)
        value = self._entropy_weight * entropies.sum() - np.linalg.slogdet(outputs.matrix)[1]
        return Iterate(outputs, float(value), potentials)

    def _compute_score_moments(self, iterate: Iterate, with_squares: bool) -> Floats:
        matrix, grid, _ = iterate.outputs
        statistic = partial(sum_score_moments, matrix, grid, iterate.potentials, with_squares)
        return self._data.compute_mean(statistic)

    def _assemble_gradient(self, matrix: Floats, products: Floats) -> Floats:
        products = self._entropy_weight * products
        # The second term comes from the unit-variance constraint.
        correlations = matrix @ self._covariance @ matrix.T
        gradient = products + (1 - products.diagonal())[:, None] * correlations
        gradient.flat[:: len(matrix) + 1] = 0
        return np.asarray(gradient)


@jit_kernel
def _sum_squared_scores(nodes: Floats, counts: Floats, potentials: Floats) -> Floats:
    """Sum the squared derivative of each output's potential over its binned samples."""
    sums = np.zeros(len(nodes))
    for k in range(len(nodes)):
        for i in range(1, nodes.shape[1]):
            score = (potentials[k, i] - potentials[k, i - 1]) / (nodes[k, i] - nodes[k, i - 1])
            sums[k] += score * score * (counts[k, i] + counts[k, i - 1]) / 2
    return sums


@jit_kernel
def _solve_pair_blocks(diagonal: Floats, min_eigenvalue: float, gradient: Floats) -> Floats:
    """Solve each block [[h_ij, 1], [1, h_ji]], shifted to have at least `min_eigenvalue`."""
    solution = np.empty_like(gradient)
    for i in range(len(gradient)):
        for j in range(len(gradient)):
            own, other = diagonal[i, j], diagonal[j, i]
            eigenvalue = (own + other - np.sqrt((own - other) ** 2 + 4)) / 2
            shift = max(min_eigenvalue - eigenvalue, 0.0)
            determinant = (own + shift) * (other + shift) - 1
            solution[i, j] = ((other + shift) * gradient[i, j] - gradient[j, i]) / determinant
    return solution
