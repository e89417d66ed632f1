"""The solver's only access to the data: sums over blocks, whose size is independent of n_samples.

A block is a C-contiguous array of shape (n_channels, n_block_samples). The outputs of an unmixing
matrix are `y = matrix @ block`.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from itlearn._stats.multivariate_outliers import compute_squared_norms
from itlearn._unmixing.binning import (
    WarpedGrid,
    bin_outputs,
    count_bin_pairs,
    differentiate_on_grid,
)
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_kernel
from itlearn._utils.threads import map_in_threads, split_range

BlockStatistic = Callable[[Floats], Floats]

_BLOCK_VALUES = 2**16  # a block and its outputs stay in the cache
_MIN_BLOCK_SAMPLES = 1024
_BLOCKS_PER_TASK = 8
_MIN_SUBSAMPLE_SIZE, _SAMPLES_PER_CHANNEL, _SAMPLES_PER_PARAMETER = 3000, 150, 12
_MIN_SUBSAMPLING_RATIO = 1.5
_MIN_LEVERAGE = 0.05  # one row's fraction of the variance in some direction


class BlockReducer(NamedTuple):
    """Rows in any storage. `sum_blocks(statistic)` adds `statistic(block)` over their blocks."""

    n_samples: int
    sum_blocks: Callable[[BlockStatistic], Floats]

    def compute_mean(self, statistic: BlockStatistic) -> Floats:
        """Return the sum of `statistic` over the blocks, divided by the number of rows."""
        return self.sum_blocks(statistic) / self.n_samples


def make_block_reducer(rows: Floats) -> BlockReducer:
    """Split `rows`, of shape (n_samples, n_channels), into blocks that threads sum in order."""
    block_size = max(_BLOCK_VALUES // rows.shape[1], _MIN_BLOCK_SAMPLES)
    blocks = [rows[indices].T.copy() for indices in split_range(len(rows), block_size)]
    if len(blocks) == 1:
        return BlockReducer(len(rows), lambda statistic: statistic(blocks[0]))
    groups = [blocks[indices] for indices in split_range(len(blocks), _BLOCKS_PER_TASK)]

    def sum_blocks(statistic: BlockStatistic) -> Floats:
        sums = map_in_threads(lambda group: reduce(operator.iadd, map(statistic, group)), groups)
        return reduce(operator.iadd, sums)

    return BlockReducer(len(rows), sum_blocks)


def select_subsample(whitened: Floats) -> BlockReducer:
    """Select enough rows to locate the solution's basin, including every row of high leverage."""
    n_samples, n_channels = whitened.shape
    subsample_size = max(
        _MIN_SUBSAMPLE_SIZE,
        _SAMPLES_PER_CHANNEL * n_channels,
        _SAMPLES_PER_PARAMETER * n_channels**2,
    )
    if n_samples <= _MIN_SUBSAMPLING_RATIO * subsample_size:
        return make_block_reducer(whitened)
    # The golden-ratio sequence is evenly spread and, unlike a stride, cannot alias a period.
    indices = (np.arange(subsample_size) * (5**0.5 - 1) / 2 % 1 * n_samples).astype(np.intp)
    # The second term excludes typical rows, whose squared norm is about `n_channels`.
    is_selected = compute_squared_norms(whitened) > _MIN_LEVERAGE * n_samples + 4 * n_channels
    is_selected[indices] = True
    return make_block_reducer(whitened[is_selected])


def sum_outer_products(block: Floats) -> Floats:
    """Return the scatter matrix of `block` about 0."""
    return block @ block.T


def sum_contrast_moments(matrix: Floats, block: Floats) -> Floats:
    """Sum g(y_i) y_j, minus g'(y_i) where i = j, for an even and an odd nonlinearity g.

    The even g is sqrt(1 + y^2) and the odd g is its derivative. The sums vanish for Gaussian
    outputs. The shape is (2, n_outputs, n_outputs).
    """
    outputs = matrix @ block
    values, derivative_sums = _evaluate_contrasts(outputs)
    moments: Floats = values @ outputs.T
    moments.reshape(2, -1)[:, :: len(matrix) + 1] -= derivative_sums
    return moments


@jit_kernel
def _evaluate_contrasts(outputs: Floats) -> tuple[Floats, Floats]:
    """Return the even and the odd nonlinearity at each sample, and the sums of the derivatives."""
    n_outputs, n_samples = outputs.shape
    values, derivative_sums = np.empty((2, n_outputs, n_samples)), np.empty((2, n_outputs))
    odd_derivatives = np.empty(n_samples)
    for k in range(n_outputs):
        y, even, odd = outputs[k], values[0, k], values[1, k]
        for i in range(n_samples):  # without the sums, so that it vectorises
            root = np.sqrt(1 + y[i] * y[i])
            reciprocal = 1 / root
            even[i], odd[i] = root, y[i] * reciprocal
            odd_derivatives[i] = reciprocal * reciprocal * reciprocal
        even_sum = odd_sum = 0.0
        for i in range(n_samples):
            even_sum += odd[i]
            odd_sum += odd_derivatives[i]
        derivative_sums[0, k], derivative_sums[1, k] = even_sum, odd_sum
    return values, derivative_sums


def sum_fourth_moments(matrix: Floats, block: Floats) -> Floats:
    """Sum y_i^3 y_j."""
    outputs = matrix @ block
    return np.asarray((np.square(outputs) * outputs) @ outputs.T)


def sum_grid_counts(matrix: Floats, grid: WarpedGrid, block: Floats) -> Floats:
    """Bin each output on `grid`; the shape is (n_outputs, n_nodes)."""
    return bin_outputs(matrix @ block, *grid)


def sum_score_moments(
    matrix: Floats, grid: WarpedGrid, potentials: Floats, with_squares: bool, block: Floats
) -> Floats:
    """Sum score_i y_j and, `with_squares`, its square. The score is the potential's derivative."""
    outputs = matrix @ block
    scores = differentiate_on_grid(outputs, grid.centers, grid.scales, potentials)
    products = scores @ outputs.T
    if not with_squares:
        return products[None]
    return np.array([products, np.square(scores, out=scores) @ np.square(outputs, out=outputs).T])


def sum_pair_counts(matrix: Floats, bin_edges: Floats, block: Floats) -> Floats:
    """Return the joint histogram of each pair of outputs; see `count_bin_pairs`."""
    return count_bin_pairs(matrix @ block, bin_edges)
