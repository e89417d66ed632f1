"""Histograms of outputs, which are arrays of shape (n_outputs, n_samples), on a warped grid."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_kernel

_BATCH_SIZE = 512
_MIN_INTERQUARTILE_RANGE = 1e-4


class WarpedGrid(NamedTuple):
    """For each output y, nodes evenly spaced in x / (scale + |x|), where x = y - center.

    The nodes are densest near the centre and cover the whole real line.
    """

    centers: Floats  # (n_outputs,)
    scales: Floats  # (n_outputs,)
    n_nodes: int

    @classmethod
    def from_scale(cls, n_outputs: int, scale: float, n_nodes: int) -> Self:
        """Build the same grid, centred on 0, for every output."""
        return cls(np.zeros(n_outputs), np.full(n_outputs, scale), n_nodes)

    def compute_nodes(self) -> Floats:
        """Return the output value at each node, of shape (n_outputs, n_nodes)."""
        nodes, _ = compute_unit_grid(self.n_nodes)
        return np.asarray(self.centers[:, None] + self.scales[:, None] * nodes)

    def compute_volumes(self) -> Floats:
        """Return the length that each node represents, of shape (n_outputs, n_nodes)."""
        return np.asarray(self.scales[:, None] * compute_unit_grid(self.n_nodes)[1])

    def compute_quantiles(self, counts: Floats, levels: Floats) -> Floats:
        """Return the quantiles of binned outputs, of shape (n_outputs, n_levels)."""
        unit_values = _unwarp(_locate_quantiles(counts, levels), self.n_nodes)
        return np.asarray(self.centers[:, None] + self.scales[:, None] * unit_values)

    def recenter(self, counts: Floats, n_nodes: int) -> "WarpedGrid":
        """Centre a grid on the medians, with scales between the interquartile range and 1."""
        low, median, high = self.compute_quantiles(counts, np.array([0.25, 0.5, 0.75])).T
        scales = np.sqrt(np.maximum(high - low, _MIN_INTERQUARTILE_RANGE))
        return WarpedGrid(median.copy(), scales, n_nodes)


@lru_cache(maxsize=16)
def compute_unit_grid(n_nodes: int) -> tuple[Floats, Floats]:
    """Return the nodes, and the length that each represents, for a centre of 0 and a scale of 1."""
    nodes = _unwarp(np.arange(n_nodes, dtype=float), n_nodes)
    return nodes, np.gradient(nodes)


def _unwarp(coordinates: Floats, n_nodes: int) -> Floats:
    """Map fractional node indices to values on the unit grid."""
    warped = (2 * coordinates + 1) / n_nodes - 1
    return np.asarray(warped / (1 - np.abs(warped)))


@jit_kernel
def _locate_quantiles(counts: Floats, levels: Floats) -> Floats:
    """Return the fractional node index of each output's quantiles at the increasing `levels`."""
    n_outputs, n_nodes = counts.shape
    coordinates = np.empty((n_outputs, len(levels)))
    for k in range(n_outputs):
        total, node, cumulative = counts[k].sum(), 0, counts[k, 0]
        for index in range(len(levels)):
            while cumulative <= levels[index] * total and node < n_nodes - 1:
                node += 1
                cumulative += counts[k, node]
            coordinate = node + 0.5 - (cumulative - levels[index] * total) / counts[k, node]
            coordinates[k, index] = min(max(coordinate, 0.5), n_nodes - 1.0)
    return coordinates


@jit_kernel
def _locate_cells(
    values: Floats,
    center: float,
    scale: float,
    n_nodes: int,
    cells: NDArray[np.int32],
    offsets: Floats,
    jacobians: Floats,
) -> None:
    """Fill in each value's cell, its offset within the cell, and d(offset) / d(value).

    This loop is separate from its callers' so that it vectorises.
    """
    half, max_coordinate = n_nodes / 2, n_nodes - 2.000001
    for i in range(len(values)):
        x = values[i] - center
        reciprocal = 1 / (scale + abs(x))
        unclipped = half * x * reciprocal + (half - 1)
        coordinate = unclipped if unclipped > 0 else 0.0
        coordinate = coordinate if coordinate < max_coordinate else max_coordinate
        cells[i] = np.int32(coordinate)
        offsets[i] = coordinate - np.floor(coordinate)
        jacobians[i] = half * scale * reciprocal * reciprocal if coordinate == unclipped else 0.0


@jit_kernel
def bin_outputs(outputs: Floats, centers: Floats, scales: Floats, n_nodes: int) -> Floats:
    """Count each sample on three nodes by a quadratic B-spline, so gradients are continuous."""
    counts, cells = np.zeros((len(outputs), n_nodes)), np.empty(_BATCH_SIZE, np.int32)
    offsets, jacobians = np.empty(_BATCH_SIZE), np.empty(_BATCH_SIZE)
    for k in range(len(outputs)):
        node_counts = counts[k]
        for start in range(0, outputs.shape[1], _BATCH_SIZE):
            batch = outputs[k, start : start + _BATCH_SIZE]
            _locate_cells(batch, centers[k], scales[k], n_nodes, cells, offsets, jacobians)
            for i in range(len(batch)):
                cell, offset = np.intp(np.uint32(cells[i])), offsets[i]
                last_weight = 0.5 * offset * offset
                node_counts[cell] += 0.5 - offset + last_weight
                node_counts[cell + 1] += 0.5 + offset - 2 * last_weight
                node_counts[cell + 2] += last_weight
    return counts


@jit_kernel
def differentiate_on_grid(
    outputs: Floats, centers: Floats, scales: Floats, node_values: Floats
) -> Floats:
    """Return, at each sample, the derivative of the quadratic B-spline with these node values."""
    derivatives, cells = np.empty_like(outputs), np.empty(_BATCH_SIZE, np.int32)
    offsets, jacobians = np.empty(_BATCH_SIZE), np.empty(_BATCH_SIZE)
    for k in range(len(outputs)):
        nodes = node_values[k]
        for start in range(0, outputs.shape[1], _BATCH_SIZE):
            batch = outputs[k, start : start + _BATCH_SIZE]
            batch_derivatives = derivatives[k, start : start + _BATCH_SIZE]
            _locate_cells(batch, centers[k], scales[k], len(nodes), cells, offsets, jacobians)
            for i in range(len(batch)):
                cell = np.intp(np.uint32(cells[i]))
                left, right = nodes[cell + 1] - nodes[cell], nodes[cell + 2] - nodes[cell + 1]
                batch_derivatives[i] = (left + offsets[i] * (right - left)) * jacobians[i]
    return derivatives


@jit_kernel
def count_bin_pairs(outputs: Floats, bin_edges: Floats) -> Floats:
    """Return joint histograms of shape (n_pairs, n_bins, n_bins), in `np.triu_indices` order.

    `bin_edges` holds each output's inner edges, in shape (n_outputs, n_bins - 1).
    """
    n_outputs, n_bins = len(outputs), bin_edges.shape[1] + 1
    bins = np.zeros(outputs.shape, np.uint8)
    for k in range(n_outputs):
        for edge in bin_edges[k]:
            for sample in range(outputs.shape[1]):
                bins[k, sample] += outputs[k, sample] > edge
    counts, pair = np.zeros((n_outputs * (n_outputs - 1) // 2, n_bins, n_bins)), 0
    for i in range(n_outputs):
        for j in range(i + 1, n_outputs):
            for sample in range(outputs.shape[1]):
                counts[pair, bins[i, sample], bins[j, sample]] += 1
            pair += 1
    return counts
