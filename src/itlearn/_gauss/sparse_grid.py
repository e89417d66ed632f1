"""The fast Gauss transform in two and three dimensions, on a sparse set of boxes.

A box is at least as wide as the cutoff radius, so only adjacent boxes interact. Dense boxes
interact through the grid, which is allocated only around them. The rest are summed directly.
"""

import itertools
import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from itlearn._gauss.job import Job, Plan
from itlearn._gauss.pairs import N_LANES, estimate_pair_cost, sum_tiles
from itlearn._gauss.splines import Grid, count_axis_derivatives
from itlearn._utils.arrays import Floats, Integers, map_over_rows
from itlearn._utils.threads import limit_blas_threads, map_in_threads, run_in_threads, split_range

_POINTS_PER_TASK = 8192
_TILE_SIZE = 128
_MAX_BOXES_PER_TASK = 2048
_MIN_THREADED_DIRECT_NS, _MIN_THREADED_TASK_NS = 1e6, 1.5e5
_NS_PER_BOX, _NS_PER_NODE = 3e4, 25.0


def estimate_setup_cost(job: Job) -> float:
    return 1e6 + 60.0 * (len(job.sources) + len(job.targets))


def make_plan(job: Job, grid: Grid) -> Plan | None:
    """Plan the transform, or return None if the box keys would overflow."""
    side = max(len(grid.taps) // 2, math.ceil(job.cutoff_radius / grid.spacing), grid.support)
    shape = [int(span / (side * grid.spacing)) + 6 for span in job.high]
    if math.prod(shape) > 2**62:
        return None
    transform = _Transform(job, grid, side, shape)
    return Plan("fgt", transform.grid_cost + transform.direct_cost, transform.run)


def _find_keys(sorted_keys: Integers, keys: Integers) -> Integers:
    """Return the indices of `keys`, or -1 if absent, which selects a table's last row of zeros."""
    if not len(sorted_keys):
        return np.full_like(keys, -1)
    indices = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == keys, indices, -1)


def _dilate(keys: Integers, offsets: Integers) -> Integers:
    """Return the keys of all boxes at `offsets` from `keys`."""
    return np.unique(keys[:, None] + offsets)


class _Boxes:
    """Points sorted by box. Keys leave a margin of two boxes, so neighbours never wrap around."""

    def __init__(self, points: Floats, box_width: float, strides: Integers) -> None:
        def compute_keys(rows: slice) -> tuple[NDArray[np.uint8], Integers]:
            keys = np.full(len(points[rows]), 2 * strides.sum())
            sub_box_keys = np.zeros(len(keys), np.uint8)
            for coordinate, stride in zip(points[rows].T, strides, strict=True):
                sub_boxes = (coordinate * (4 / box_width)).astype(np.intp)
                keys += (sub_boxes >> 2) * stride
                sub_box_keys = 4 * sub_box_keys + sub_boxes.astype(np.uint8) % 4
            # Short integers get NumPy's radix sort.
            return sub_box_keys, keys.astype(np.min_scalar_type(keys.max()))

        parts = map_over_rows(compute_keys, points)
        sub_box_keys, keys = map(np.concatenate, zip(*parts, strict=True))
        # In three dimensions a box's patch of grid exceeds the first-level cache, so points that
        # share nodes are made consecutive.
        self.order = np.lexsort((sub_box_keys, keys) if len(strides) > 2 else (keys,))
        keys = keys[self.order]
        self.edges = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        self.keys = keys[self.edges[:-1]].astype(np.intp)
        self.counts = np.diff(self.edges)
        self._unsorted = points

    @cached_property
    def points(self) -> Floats:
        points, order = np.empty_like(self._unsorted), self.order
        # The default mode would copy the output.
        map_over_rows(lambda s: self._unsorted.take(order[s], 0, points[s], "clip"), points)
        return points

    def list_tasks(self, boxes: Integers) -> list[tuple[int, slice]]:
        return [
            (int(self.keys[box]), rows)
            for box in boxes
            for rows in split_range(self.edges[box + 1], _POINTS_PER_TASK, self.edges[box])
        ]


class _Transform:
    def __init__(self, job: Job, grid: Grid, side: int, shape: list[int]) -> None:
        self.job, self.grid, self.side, self.shape = job, grid, side, shape
        n_dims = job.n_dims
        self.strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(n_dims)])
        self.neighbor_offsets = (
            np.array(list(itertools.product((-1, 0, 1), repeat=n_dims))) @ self.strides
        )
        self.sources = _Boxes(job.sources, side * grid.spacing, self.strides)
        self.targets = self.sources
        if not job.targets_are_sources:
            self.targets = _Boxes(job.targets, side * grid.spacing, self.strides)

        # A box's patch of grid overlaps the next box along each axis.
        self.patch_side = side + grid.support - 1
        steps = list(itertools.product((0, 1), repeat=n_dims))
        self.overlap_offsets = np.array(steps) @ self.strides
        in_patch, in_box = (slice(side), slice(side, None)), (slice(side), slice(grid.support - 1))
        self.overlap_slices = [
            (tuple(in_patch[s] for s in step), tuple(in_box[s] for s in step)) for step in steps
        ]

        # SIMD vectors hold targets, and about half of the adjacent sources are beyond the cutoff.
        padded_counts = -(-self.targets.counts // N_LANES) * N_LANES
        pair_cost = 0.5 * estimate_pair_cost(job)
        source_costs = (
            pair_cost
            * self.sources.counts
            * self._sum_over_neighbors(self.sources, self.targets, padded_counts)
        )
        target_costs = (
            pair_cost
            * padded_counts
            * self._sum_over_neighbors(self.targets, self.sources, self.sources.counts)
        )
        box_cost = len(job.weights) * (_NS_PER_BOX + _NS_PER_NODE * side**n_dims)
        point_cost = len(job.weights) * grid.estimate_point_cost(n_dims)
        spread_costs = box_cost + point_cost * self.sources.counts
        interpolation_costs = box_cost + point_cost * len(job.derivative_axes) * self.targets.counts
        self.is_dense_source = source_costs > spread_costs
        self.is_dense_target = target_costs > interpolation_costs
        self.grid_cost = float(
            spread_costs[self.is_dense_source].sum()
            + interpolation_costs[self.is_dense_target].sum()
        )
        self.direct_cost = float(
            source_costs[~self.is_dense_source].sum() + target_costs[~self.is_dense_target].sum()
        ) + 1e3 * len(padded_counts)

    def _sum_over_neighbors(self, boxes: _Boxes, others: _Boxes, amounts: Integers) -> Integers:
        table = np.append(amounts, 0)
        return np.asarray(
            sum(table[_find_keys(others.keys, boxes.keys + step)] for step in self.neighbor_offsets)
        )

    def run(self) -> Floats:
        weights = self.job.weights.take(self.sources.order, axis=1)
        sums = self.job.allocate_output()
        if self.is_dense_source.any() and self.is_dense_target.any():
            source_blocks = _dilate(self.sources.keys[self.is_dense_source], self.overlap_offsets)
            target_blocks = _dilate(self.targets.keys[self.is_dense_target], self.overlap_offsets)
            for column in range(len(weights)):
                nodes = self._spread(weights[column], source_blocks)
                nodes = self._convolve(nodes, source_blocks, target_blocks)
                self._interpolate(nodes, target_blocks, sums[:, column])
        job = replace(
            self.job, sources=self.sources.points, targets=self.targets.points, weights=weights
        )
        group_size = _MAX_BOXES_PER_TASK
        if self.direct_cost > _MIN_THREADED_DIRECT_NS:
            group_size = max(min(len(self.targets.keys) // 16, group_size), 1)
        groups = split_range(len(self.targets.keys), group_size)
        run_in_threads(lambda boxes: self._add_pairs(job, boxes, sums), groups, self.direct_cost)
        out = np.empty_like(sums)

        def restore_order(rows: slice) -> None:
            out[..., self.targets.order[rows]] = sums[..., rows]

        map_over_rows(restore_order, job.targets)
        return out

    def _compute_origin(self, key: int) -> Floats:
        indices = (
            key // stride % size for stride, size in zip(self.strides, self.shape, strict=True)
        )
        return np.array([(index - 2.0) * self.side for index in indices])

    def _spread(self, weights: Floats, blocks: Integers) -> Floats:
        points, n_dims = self.sources.points, self.job.n_dims

        def spread(task: tuple[int, slice]) -> tuple[int, Floats]:
            key, rows = task
            patch = np.zeros((self.patch_side,) * n_dims)
            self.grid.spread(points[rows], weights[rows], self._compute_origin(key), patch)
            return key, patch

        nodes = np.zeros((len(blocks) + 1, *(self.side,) * n_dims))
        tasks = self.sources.list_tasks(np.flatnonzero(self.is_dense_source))
        for key, patch in map_in_threads(spread, tasks, self._threaded_cost):
            block_indices = blocks.searchsorted(key + self.overlap_offsets)
            for block, (in_patch, in_box) in zip(block_indices, self.overlap_slices, strict=True):
                nodes[block][in_box] += patch[in_patch]
        return nodes

    @property
    def _threaded_cost(self) -> float:
        """The cost that decides threading: 0 if tasks are so short that the GIL would dominate."""
        n_tasks = self.is_dense_source.sum() + self.is_dense_target.sum()
        min_cost = _MIN_THREADED_TASK_NS * n_tasks * len(self.job.weights)
        return self.grid_cost if self.grid_cost > min_cost else 0.0

    def _convolve(self, nodes: Floats, blocks: Integers, target_blocks: Integers) -> Floats:
        """Convolve along each axis in turn, computing only the blocks that a target depends on."""
        steps = [stride * np.array([-1, 0, 1]) for stride in self.strides]
        required_blocks = [target_blocks]
        for step in steps[:0:-1]:
            required_blocks.insert(0, _dilate(required_blocks[0], step))
        taps = np.pad(self.grid.taps, 2 * self.side)
        offsets = np.arange(-self.side, 2 * self.side)[:, None] - np.arange(self.side)
        matrix = taps[len(taps) // 2 + offsets]
        with limit_blas_threads():
            for step, output_blocks in zip(steps, required_blocks, strict=True):
                if output_blocks is not target_blocks:
                    output_blocks = np.intersect1d(
                        output_blocks, _dilate(blocks, step), assume_unique=True
                    )
                nodes = _convolve_first_axis(
                    nodes, _find_keys(blocks, output_blocks[:, None] + step), matrix
                )
                blocks = output_blocks
        return nodes

    def _interpolate(self, nodes: Floats, blocks: Integers, sums: Floats) -> None:
        points, orders = self.targets.points, count_axis_derivatives(self.job)

        def interpolate(task: tuple[int, slice]) -> None:
            key, rows = task
            patch = np.empty((self.patch_side,) * self.job.n_dims)
            block_indices = blocks.searchsorted(key + self.overlap_offsets)
            for block, (in_patch, in_box) in zip(block_indices, self.overlap_slices, strict=True):
                patch[in_patch] = nodes[block][in_box]
            origin = self._compute_origin(key)
            for term, order in enumerate(orders):
                self.grid.interpolate(patch, origin, points[rows], order, sums[term, rows])

        run_in_threads(
            interpolate,
            self.targets.list_tasks(np.flatnonzero(self.is_dense_target)),
            self._threaded_cost,
        )

    def _add_pairs(self, job: Job, boxes: slice, sums: Floats) -> None:
        """Sum directly the adjacent pairs of boxes that the grid did not cover."""
        adjacent = _find_keys(
            self.sources.keys, self.targets.keys[boxes, None] + self.neighbor_offsets
        )
        on_grid = self.is_dense_target[boxes, None] & self.is_dense_source[adjacent]
        is_direct = (adjacent >= 0) & ~on_grid
        ranges = self.sources.edges[adjacent[is_direct][:, None] + np.arange(2)]
        n_ranges = is_direct.sum(axis=1)
        n_tiles = np.where(n_ranges > 0, -(-self.targets.counts[boxes] // _TILE_SIZE), 0)
        box = np.repeat(np.arange(len(n_tiles)), n_tiles)
        tile_in_box = np.arange(len(box)) - (np.cumsum(n_tiles) - n_tiles)[box]
        edges = self.targets.edges[boxes.start :]
        starts, range_stops = edges[box] + _TILE_SIZE * tile_in_box, np.cumsum(n_ranges)[box]
        stops = np.minimum(starts + _TILE_SIZE, edges[box + 1])
        sum_tiles(
            job,
            np.column_stack([starts, stops, range_stops - n_ranges[box], range_stops]),
            ranges,
            sums,
        )


def _convolve_first_axis(nodes: Floats, triples: Integers, matrix: Floats) -> Floats:
    """Compute each block from three adjacent ones, and move the convolved axis to the end."""
    side = nodes.shape[1]
    out = np.empty((len(triples) + 1, *nodes.shape[1:]))
    out[-1] = 0

    def convolve(part: slice) -> None:
        stacked = nodes[triples[part]].reshape(part.stop - part.start, 3 * side, -1)
        np.matmul(stacked.transpose(0, 2, 1), matrix, out=out[part].reshape(len(stacked), -1, side))

    run_in_threads(convolve, split_range(len(triples), 1 + 2**15 // out[0].size), 4.0 * out.size)
    return out
