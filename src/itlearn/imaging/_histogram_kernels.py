"""Compiled joint histograms of two images, and their vector-Jacobian product.

`points` has one row for each axis. `sample_cache[pose]` has four rows: the fractional target bin of
each sample, and its z, y and x derivatives. `start` and `stop` give one thread's range of samples.

Interpolation runs on tiles of samples, in separate loops for arithmetic and for scattered memory
access, so that the arithmetic is vectorised. Indices are unsigned where that avoids Numba's check
for negative ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.jit import jit_inline, jit_kernel
from itlearn.imaging._image import Pixels
from itlearn.imaging._kernels import interpolate_bilinear

_TILE = 256  # samples; also the length of a row in the flat buffers
_ZERO, _HALF, _NAN = np.float32(0), np.float32(0.5), np.float32(np.nan)


@jit_inline
def _locate_on_axis(row: Any, z: Any, y: Any, x: Any, length: int) -> tuple[Any, Any]:
    """Return the lower index along an axis, and the weight of the upper one, or NaN outside."""
    position, last = row[0] * z + row[1] * y + row[2] * x + row[3], np.float32(length - 1)
    clamped = min(last, max(_ZERO, position))
    lower = min(np.int32(clamped), np.int32(max(length - 2, 0)))
    return lower, clamped - np.float32(lower) if abs(position - clamped) <= _HALF else _NAN


@jit_inline
def _get_row(matrix: Pixels, index: int) -> tuple[Any, Any, Any, Any]:
    return matrix[index, 0], matrix[index, 1], matrix[index, 2], matrix[index, 3]


@jit_inline
def _locate_points(
    shape: tuple[int, ...], matrix: Pixels, zs: Pixels, ys: Pixels, xs: Pixels,
    offsets: NDArray[np.uint32], weights: Pixels,
) -> None:  # fmt: skip
    """Write the flat index of the first corner of each point's cell, and three rows of weights."""
    z_row, y_row, x_row = _get_row(matrix, 0), _get_row(matrix, 1), _get_row(matrix, 2)
    for n in range(len(zs)):
        z, y, x = zs[n], ys[n], xs[n]
        k, weights[n] = _locate_on_axis(z_row, z, y, x, shape[0])
        j, weights[_TILE + n] = _locate_on_axis(y_row, z, y, x, shape[1])
        i, weights[2 * _TILE + n] = _locate_on_axis(x_row, z, y, x, shape[2])
        offsets[n] = (k * shape[1] + j) * shape[2] + i


@jit_inline
def _gather_corners(
    pixels: Pixels, shape: tuple[int, ...], offsets: NDArray[np.uint32], corners: Pixels
) -> None:
    """Write eight rows of `corners`. `pixels` is a flat volume with at least 2 x 2 in a slice."""
    slice_stride = shape[1] * shape[2] if shape[0] > 1 else 0
    for n in range(len(offsets)):
        for corner in range(8):
            step = (corner >> 2) * slice_stride + (corner >> 1 & 1) * shape[2] + (corner & 1)
            corners[corner * _TILE + n] = pixels[np.uint64(offsets[n] + step)]


@jit_inline
def _interpolate_bins(
    corners: Pixels, weights: Pixels, offset: Any, scale: Any, max_bin: Any,
    bins: Pixels, dzs: Pixels, dys: Pixels, dxs: Pixels,
) -> None:  # fmt: skip
    """Update the four rows of a tile of the sample cache."""
    c = corners
    for n in range(len(bins)):
        tz, ty, tx = weights[n], weights[_TILE + n], weights[2 * _TILE + n]
        f0, dy0, dx0 = interpolate_bilinear(
            c[n], c[_TILE + n], c[2 * _TILE + n], c[3 * _TILE + n], ty, tx
        )
        f1, dy1, dx1 = interpolate_bilinear(
            c[4 * _TILE + n], c[5 * _TILE + n], c[6 * _TILE + n], c[7 * _TILE + n], ty, tx
        )
        unclipped, previous = (f0 + tz * (f1 - f0) - offset) * scale, bins[n]
        clipped = min(max_bin, max(_ZERO, unclipped))
        retained = previous if previous >= 0 else _NAN
        bins[n] = retained if np.isnan(unclipped + previous) else clipped
        is_differentiable = clipped == unclipped
        # A weight of 0 or 1 is clamped: the volume is constant in its outermost half pixel.
        dzs[n] = scale * (f1 - f0) if is_differentiable & (tz > 0) & (tz < 1) else _ZERO
        dy, dx = dy0 + tz * (dy1 - dy0), dx0 + tz * (dx1 - dx0)
        dys[n] = scale * dy if is_differentiable & (ty > 0) & (ty < 1) else _ZERO
        dxs[n] = scale * dx if is_differentiable & (tx > 0) & (tx < 1) else _ZERO


@jit_inline
def _find_support(source_bin: Any, target_bin: Any, n_columns: int) -> tuple[Any, Any, Any, Any]:
    """Locate a sample's 2 x 3 cells, for a linear and a quadratic B-spline.

    Return the flat index of the first cell in each row, the weight of the second row, and the
    offset from the middle column.
    """
    row, column = np.int32(source_bin), np.int32(target_bin + _HALF)
    first = row * n_columns + column
    fraction, offset = source_bin - np.float32(row), target_bin - np.float32(column)
    return np.uint32(first), np.uint32(first + n_columns), np.float64(fraction), np.float64(offset)


@jit_kernel
def accumulate_joint_histograms(
    volume: Pixels, intensity_offset: float, bins_per_intensity: float, matrices: Pixels,
    pose_indices: Integers, points: Pixels, source_bins: Pixels, start: int, stop: int,
    sample_cache: Pixels, histograms: Floats,
) -> None:  # fmt: skip
    """Add samples to one joint histogram per matrix: source bins are rows, target bins columns.

    A sample whose cached bin is NaN is excluded. One that leaves the volume keeps its last bin, so
    that the metric is continuous. A negative bin marks a new sample, which is included if it starts
    inside the volume.
    """
    pixels, n_columns = volume.reshape(-1), histograms.shape[2]
    offsets = np.empty(_TILE, np.uint32)
    weights, corners = np.empty(3 * _TILE, np.float32), np.empty(8 * _TILE, np.float32)
    offset, scale = np.float32(intensity_offset), np.float32(bins_per_intensity)
    for b in range(len(matrices)):
        cache, counts = sample_cache[pose_indices[b]], histograms[b].reshape(-1)
        for first in range(start, stop, _TILE):
            end = min(first + _TILE, stop)
            zs, ys, xs = points[0, first:end], points[1, first:end], points[2, first:end]
            rows, columns = source_bins[first:end], cache[0, first:end]
            _locate_points(volume.shape, matrices[b], zs, ys, xs, offsets, weights)
            _gather_corners(pixels, volume.shape, offsets[: end - first], corners)
            _interpolate_bins(
                corners, weights, offset, scale, np.float32(n_columns - 3),
                columns, cache[1, first:end], cache[2, first:end], cache[3, first:end],
            )  # fmt: skip
            for n in range(len(rows)):
                if np.isnan(columns[n]):
                    continue
                upper, lower, fraction, t = _find_support(rows[n], columns[n], n_columns)
                left, middle, right = 0.5 * (0.5 - t) ** 2, 0.75 - t * t, 0.5 * (0.5 + t) ** 2
                for cell, weight in ((upper, 1 - fraction), (lower, fraction)):
                    counts[cell] += weight * left
                    counts[cell + 1] += weight * middle
                    counts[cell + 2] += weight * right


@jit_kernel
def accumulate_histogram_vjp(
    grad_histograms: Floats, pose_indices: Integers, points: Pixels, source_bins: Pixels,
    start: int, stop: int, sample_cache: Pixels, grad_matrices: Floats,
) -> None:  # fmt: skip
    """Add the vector-Jacobian product of `accumulate_joint_histograms` to `grad_matrices`."""
    n_columns = grad_histograms.shape[2]
    for b in range(len(pose_indices)):
        cache, grad_counts = sample_cache[pose_indices[b]], grad_histograms[b].reshape(-1)
        z_row = y_row = x_row = (0.0, 0.0, 0.0, 0.0)
        for n in range(np.uint32(start), np.uint32(stop)):
            if np.isnan(cache[0, n]):
                continue
            upper, lower, fraction, t = _find_support(source_bins[n], cache[0, n], n_columns)
            grad_bin = 0.0
            for cell, weight in ((upper, 1 - fraction), (lower, fraction)):
                left, middle = grad_counts[cell], grad_counts[cell + 1]
                right = grad_counts[cell + 2]
                grad_bin += weight * ((t - 0.5) * left - 2 * t * middle + (t + 0.5) * right)
            point = points[0, n], points[1, n], points[2, n]
            z_row = _add_scaled_point(z_row, grad_bin * cache[1, n], point)
            y_row = _add_scaled_point(y_row, grad_bin * cache[2, n], point)
            x_row = _add_scaled_point(x_row, grad_bin * cache[3, n], point)
        for column in range(4):
            grad_matrices[b, 0, column] += z_row[column]
            grad_matrices[b, 1, column] += y_row[column]
            grad_matrices[b, 2, column] += x_row[column]


@jit_inline
def _add_scaled_point(row: Any, scale: float, point: Any) -> tuple[float, float, float, float]:
    """Return `row` plus `scale` times the homogeneous coordinates of `point`."""
    z, y, x = point
    return row[0] + scale * z, row[1] + scale * y, row[2] + scale * x, row[3] + scale
