"""Binned outputs of an unmixing matrix, with tests of their dependence and Gaussianity."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr

from itlearn._unmixing.binning import WarpedGrid
from itlearn._unmixing.reductions import BlockReducer, sum_grid_counts, sum_pair_counts
from itlearn._utils.arrays import Floats, Mask
from itlearn._utils.jit import jit_kernel
from itlearn.criteria._formulas import ContingencyTable

_DEFAULT_N_NODES = 1024
_MAX_BINS = 8
_MAX_CELLS = 2**20  # in the joint histograms of all pairs
_MIN_SAMPLES_PER_CELL = 10
_TEST_FREQUENCY = 3  # at which the characteristic function is compared with a Gaussian's
_GAUSSIAN_THRESHOLD, _THRESHOLD_PER_DIMENSION = 20, 3
_TRIAL_ANGLES = np.pi / 12 * np.arange(6)
_TRIAL_GRID_SCALE, _TRIAL_N_NODES = 2.0, 64
_MIN_PAIR_INFORMATION, _MIN_ENTROPY_DECREASE = 0.01, 0.05  # nats


class Outputs(NamedTuple):
    """An unmixing matrix whose outputs have about unit variance, and their counts on `grid`."""

    matrix: Floats  # (n_outputs, n_channels)
    grid: WarpedGrid
    counts: Floats  # (n_outputs, n_nodes)

    @classmethod
    def from_matrix(
        cls, data: BlockReducer, matrix: Floats, grid: WarpedGrid | None = None
    ) -> Self:
        """Bin the outputs of `matrix` in one pass over `data`."""
        grid = grid or WarpedGrid.from_scale(len(matrix), 1.0, _DEFAULT_N_NODES)
        return cls(matrix, grid, data.sum_blocks(partial(sum_grid_counts, matrix, grid)))

    def estimate_pairwise_information(self, data: BlockReducer) -> Floats:
        """Estimate the mutual information of each pair of outputs from equal-frequency bins."""
        n_cells = min(data.n_samples / _MIN_SAMPLES_PER_CELL, 2 * _MAX_CELLS / self.matrix.size)
        n_bins = min(max(int(n_cells**0.5), 2), _MAX_BINS)
        bin_edges = self.grid.compute_quantiles(self.counts, np.arange(1, n_bins) / n_bins)
        pair_counts = data.sum_blocks(partial(sum_pair_counts, self.matrix, bin_edges))
        tables = ContingencyTable.from_counts(pair_counts)
        n_rows = (tables.row_marginal > 0).sum(axis=(1, 2))
        n_columns = (tables.column_marginal > 0).sum(axis=(1, 2))
        bias = (n_rows - 1) * (n_columns - 1) / (2 * data.n_samples)  # Miller-Madow
        information = np.zeros((len(self.matrix), len(self.matrix)))
        indices = np.arange(len(information))
        information[indices[:, None] < indices] = tables.compute_mutual_information() - bias
        return np.maximum(information + information.T, 0)

    def flag_gaussian(self, n_dimensions: int) -> Mask:
        """Flag the outputs that a search over `n_dimensions` could have found in Gaussian data.

        The statistic is Jarque-Bera's, plus a characteristic-function term that detects the
        multimodal distributions which moments miss.
        """
        threshold = _GAUSSIAN_THRESHOLD + _THRESHOLD_PER_DIMENSION * n_dimensions
        return _compute_normality_statistics(self.grid.compute_nodes(), self.counts) < threshold

    def escape_local_minimum(self, data: BlockReducer, information: Floats) -> Floats | None:
        """Rotate dependent pairs out of the spurious minima that multimodal sources create.

        `information` is that of each pair. Returns the new matrix, or None if no rotation clearly
        lowers a pair's entropy.
        """
        if information.max() <= _MIN_PAIR_INFORMATION:
            return None
        n_outputs, information = len(self.matrix), np.triu(information)
        candidates = np.argsort(-information, axis=None)[: 2 * n_outputs]
        candidates = candidates[information.flat[candidates] > _MIN_PAIR_INFORMATION]
        pairs = np.column_stack(np.unravel_index(candidates, information.shape))
        cos, sin = np.cos(_TRIAL_ANGLES), np.sin(_TRIAL_ANGLES)
        # The shape is (n_pairs, n_angles, 2, n_channels).
        rotated = np.einsum("ijt,pjc->ptic", [[cos, sin], [-sin, cos]], self.matrix[pairs])
        entropies = _estimate_histogram_entropies(data, rotated.reshape(-1, n_outputs))
        pair_entropies = entropies.reshape(len(pairs), -1, 2).sum(axis=2)
        decreases = pair_entropies[:, 0] - pair_entropies.min(axis=1)
        matrix, is_rotated = self.matrix.copy(), np.zeros(n_outputs, bool)
        for k in np.argsort(-decreases):
            if decreases[k] > _MIN_ENTROPY_DECREASE and not is_rotated[pairs[k]].any():
                matrix[pairs[k]] = rotated[k, pair_entropies[k].argmin()]
                is_rotated[pairs[k]] = True
        return matrix if is_rotated.any() else None


@jit_kernel
def _compute_normality_statistics(nodes: Floats, counts: Floats) -> Floats:
    statistics = np.empty(len(nodes))
    for k in range(len(nodes)):
        n_samples = mean = variance = skewness = kurtosis = real = imaginary = 0.0
        for i in range(nodes.shape[1]):
            n_samples += counts[k, i]
            mean += counts[k, i] * nodes[k, i]
        mean /= n_samples
        for i in range(nodes.shape[1]):
            variance += counts[k, i] * (nodes[k, i] - mean) ** 2 / n_samples
        for i in range(nodes.shape[1]):
            y, probability = (nodes[k, i] - mean) / np.sqrt(variance), counts[k, i] / n_samples
            if probability > 0:
                skewness += probability * y**3
                kurtosis += probability * y**4
                real += probability * np.cos(_TEST_FREQUENCY * y)
                imaginary += probability * np.sin(_TEST_FREQUENCY * y)
        real -= np.exp(-(_TEST_FREQUENCY**2) / 2)
        jarque_bera = skewness**2 / 6 + (kurtosis - 3) ** 2 / 24
        statistics[k] = n_samples * (jarque_bera + 2 * (real**2 + imaginary**2))
    return statistics


def _estimate_histogram_entropies(data: BlockReducer, matrix: Floats) -> Floats:
    grid = WarpedGrid.from_scale(len(matrix), _TRIAL_GRID_SCALE, _TRIAL_N_NODES)
    probabilities = Outputs.from_matrix(data, matrix, grid).counts / data.n_samples
    log_volumes = np.log(grid.compute_volumes())
    return np.asarray((entr(probabilities) + probabilities * log_volumes).sum(axis=1))
