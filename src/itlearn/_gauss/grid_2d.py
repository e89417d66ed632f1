"""The fast Gauss transform in two dimensions on one dense grid, for compact point sets.

It needs no sorting into boxes, which would be most of the work.
"""

import operator
from functools import partial, reduce

import numpy as np
from scipy.linalg import convolution_matrix

from itlearn._gauss.job import Job, Plan
from itlearn._gauss.splines import Grid, count_axis_derivatives
from itlearn._utils.arrays import Floats
from itlearn._utils.threads import (
    limit_blas_threads,
    map_in_threads,
    run_in_threads,
    split_among_threads,
    split_range,
)

_POINTS_PER_TASK = 2**13
_MAX_GRID_SIDE = 1024
_ORIGIN = np.zeros(2)
_BAND_BLOCK_ROWS = 32
_NS_PER_NODE, _NS_PER_NODE_AND_TAP = 8.0, 0.12


def estimate_setup_cost(job: Job) -> float:
    return 6e4


def make_plan(job: Job, grid: Grid) -> Plan | None:
    """Plan the transform, or return None if the grid would be too large."""
    side = int(job.high.max() / grid.spacing) + grid.support
    if side > _MAX_GRID_SIDE:
        return None
    n_evaluations = len(job.sources) + len(job.targets) * len(job.derivative_axes)
    node_cost = _NS_PER_NODE + _NS_PER_NODE_AND_TAP * min(len(grid.taps) + _BAND_BLOCK_ROWS, side)
    cost = len(job.weights) * (
        estimate_setup_cost(job) + grid.estimate_point_cost(2) * n_evaluations + node_cost * side**2
    )
    return Plan("fgt", cost, partial(_run_transform, job, grid, side))


def _run_transform(job: Job, grid: Grid, side: int) -> Floats:
    out, orders = job.allocate_output(), count_axis_derivatives(job)

    def spread(weights: Floats, rows: slice) -> Floats:
        nodes = np.zeros((side, side))
        grid.spread(job.sources[rows], weights[rows], _ORIGIN, nodes)
        return nodes

    def interpolate(nodes: Floats, sums: Floats, rows: slice) -> None:
        for order, term_sums in zip(orders, sums, strict=True):
            grid.interpolate(nodes, _ORIGIN, job.targets[rows], order, term_sums[rows])

    # Each chunk fills its own grid, so its points must cost much more than the nodes.
    # A power of two of equal chunks divides evenly among the usual numbers of threads.
    n_chunks = 2 ** int(np.log2(max(len(job.sources) / max(_POINTS_PER_TASK, side**2 // 3), 1)))
    chunks = split_range(len(job.sources), -(-len(job.sources) // n_chunks))
    for column, weights in enumerate(job.weights):
        nodes = reduce(operator.iadd, map_in_threads(partial(spread, weights), chunks))
        _convolve_in_place(nodes, grid.taps)
        task = partial(interpolate, nodes, out[:, column])
        run_in_threads(task, split_among_threads(len(job.targets), _POINTS_PER_TASK))
    return out


def _convolve_in_place(nodes: Floats, taps: Floats) -> None:
    """Convolve both axes, as products with blocks of the banded matrix of `taps`."""
    side, radius = len(nodes), len(taps) // 2
    band = convolution_matrix(taps, _BAND_BLOCK_ROWS).T

    def convolve(source: Floats, destination: Floats, rows: slice) -> None:
        first = rows.start - radius
        start, stop = max(first, 0), min(rows.stop + radius, side)
        block = band[: rows.stop - rows.start, start - first : stop - first]
        np.matmul(block, source[start:stop], out=destination[rows])

    buffer, blocks = np.empty_like(nodes), split_range(side, _BAND_BLOCK_ROWS)
    cost = 0.5 * _NS_PER_NODE_AND_TAP * nodes.size * band.shape[1]
    with limit_blas_threads():
        run_in_threads(partial(convolve, nodes, buffer), blocks, cost)
        run_in_threads(partial(convolve, buffer.T, nodes.T), blocks, cost)
