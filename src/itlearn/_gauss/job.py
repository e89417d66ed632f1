"""One Gauss sum in the form that every engine takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats, Integers, as_contiguous, map_over_rows

# In bandwidths. The kernel is below every tolerance at this distance, so larger gaps equal it.
_MAX_GAP = 14.0
_MIN_COMPRESSED_SPAN = 512.0  # in bandwidths
_MAX_COLUMNWISE_DIMS, _MAX_COLUMNWISE_SCALED_DIMS = 8, 3
MEDIAN_SAMPLE_SIZE = 255


@cache
def list_derivative_axes(n_dims: int, order: int) -> Integers:
    """Return, for each output term, the two axes of differentiation; -1 means none."""
    axes = [(-1, -1)]
    if order >= 1:
        axes += [(axis, -1) for axis in range(n_dims)]
    if order >= 2:
        axes += [(first, second) for first in range(n_dims) for second in range(first, n_dims)]
    return np.array(axes, dtype=np.intp)


def compute_cutoff_radius(n_sources: int, order: int, tol: float) -> float:
    """Return the distance beyond which all sources together contribute less than `tol`."""
    squared_radius = 2 * math.log(n_sources / tol)
    return math.sqrt(squared_radius + order * math.log(2 * squared_radius + 20))


@dataclass(frozen=True)
class Job:
    """Sources and targets as rows, in units of the bandwidth, with their bounding box.

    With per-source bandwidths the points keep their own units, and `inverse_bandwidths` has a row
    for each source; otherwise it is empty. Engines return an array of terms x columns x targets,
    with one term for each row of `derivative_axes`.
    """

    sources: Floats
    targets: Floats
    weights: Floats  # columns x sources
    inverse_bandwidths: Floats
    low: Floats
    high: Floats
    order: int
    tol: float

    @property
    def n_dims(self) -> int:
        return int(self.sources.shape[1])

    @property
    def targets_are_sources(self) -> bool:
        return self.targets is self.sources

    @property
    def derivative_axes(self) -> Integers:
        return list_derivative_axes(self.n_dims, self.order)

    @property
    def cutoff_radius(self) -> float:
        return compute_cutoff_radius(len(self.sources), self.order, self.tol)

    def allocate_output(self) -> Floats:
        return np.zeros((len(self.derivative_axes), len(self.weights), len(self.targets)))


class Plan(NamedTuple):
    """A prepared sum. `cost` is in approximate single-thread nanoseconds; only ratios matter."""

    engine: str
    cost: float
    run: Callable[[], Floats]


def make_job(
    points: Floats, at: Floats | None, sigma: Floats, weights: Floats, order: int, tol: float
) -> Job:
    """Build a job. `sigma` has shape (n_dims,), or (n_sources, n_dims) for per-source values."""
    all_points = points if at is None else np.concatenate([points, at])
    low, high = _compute_bounds(all_points)
    if sigma.ndim == 2:
        all_points, inverse_bandwidths = (
            np.array(all_points, order="C"),
            np.ascontiguousarray(1 / sigma),
        )
    else:
        all_points, high = _scale_to_bandwidths(all_points, sigma, low, high)
        low, inverse_bandwidths = np.zeros_like(low), np.empty((0, len(low)))
    sources = all_points[: len(points)]
    targets = sources if at is None else all_points[len(points) :]
    return Job(sources, targets, as_contiguous(weights), inverse_bandwidths, low, high, order, tol)


def _compute_bounds(points: Floats) -> tuple[Floats, Floats]:
    def bound_rows(rows: slice) -> tuple[ArrayLike, ArrayLike]:
        block = points[rows]
        if not 1 < block.shape[1] <= _MAX_COLUMNWISE_DIMS:
            return block.min(axis=0), block.max(axis=0)
        # With few columns, NumPy reduces each one separately many times faster than along axis 0.
        return [x.min() for x in block.T], [x.max() for x in block.T]

    bounds = np.array(map_over_rows(bound_rows, points))
    return bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)


def _scale_to_bandwidths(
    points: Floats, sigma: Floats, low: Floats, high: Floats
) -> tuple[Floats, Floats]:
    """Return coordinates that start at 0 and stay small despite outliers, and their maxima."""
    scaled = np.empty(points.shape)

    def scale_rows(rows: slice) -> None:
        # Few columns are scaled one at a time, since broadcasting over short rows is slow.
        for axes in range(len(low)) if len(low) <= _MAX_COLUMNWISE_SCALED_DIMS else [slice(None)]:
            block = np.subtract(points[rows, axes], low[axes], out=scaled[rows, axes])
            block *= 1 / sigma[axes]

    map_over_rows(scale_rows, points)
    spans = (high - low) * (1 / sigma)
    max_span = max(_MIN_COMPRESSED_SPAN, len(points) / 16)
    for axis in np.flatnonzero(spans > max_span):
        column = _compress_gaps(points[:, axis], sigma[axis], max_span / 4)
        column -= column.min()
        scaled[:, axis], spans[axis] = column, column.max()
    return scaled, spans


def _compress_gaps(values: Floats, sigma: float, core_radius: float) -> Floats:
    """Shorten the empty intervals beyond `core_radius` of the median; no kernel value changes.

    Distances within each run of close values are computed before scaling, to keep their precision.
    """
    sample = np.sort(values[subsample_strided(len(values), MEDIAN_SAMPLE_SIZE)])
    center = sample[len(sample) // 2]
    scaled: Floats = (values - center) / sigma
    outer_indices = np.flatnonzero(np.abs(scaled) > core_radius)
    for sign in (-1.0, 1.0):
        indices = outer_indices[sign * scaled[outer_indices] > 0]
        indices = indices[np.argsort(sign * values[indices])]
        signed_values = sign * values[indices]
        is_run_start = np.diff(signed_values, prepend=-np.inf) > _MAX_GAP * sigma
        run_starts = np.flatnonzero(is_run_start)
        if not len(run_starts):
            continue
        run_indices = np.cumsum(is_run_start) - 1
        run_offsets = (signed_values - signed_values[run_starts][run_indices]) / sigma
        run_lengths = np.maximum.reduceat(run_offsets, run_starts) + _MAX_GAP
        first_position = min(sign * scaled[indices[0]], core_radius + _MAX_GAP)
        scaled[indices] = sign * (
            (first_position + np.cumsum(run_lengths) - run_lengths)[run_indices] + run_offsets
        )
    return scaled
