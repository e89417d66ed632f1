"""Compiled loops over pixels. A 2-D image is a volume of one slice, and NaN is a missing pixel.

`matrix` is homogeneous, and maps into the indices of `volume`. `start` and `stop` give
one thread's range. Indices are unsigned where that avoids Numba's check for negative ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline, jit_kernel
from itlearn.imaging._image import Pixels

Triple = tuple[float, float, float]


@jit_inline
def _transform_point(matrix: Floats, z: float, y: float, x: float) -> Triple:
    return (
        matrix[0, 0] * z + matrix[0, 1] * y + matrix[0, 2] * x + matrix[0, 3],
        matrix[1, 0] * z + matrix[1, 1] * y + matrix[1, 2] * x + matrix[1, 3],
        matrix[2, 0] * z + matrix[2, 1] * y + matrix[2, 2] * x + matrix[2, 3],
    )


@jit_inline
def _find_adjacent_pixels(position: float, length: int) -> tuple[Any, Any, float]:
    """Return the indices below and above `position`, and the interpolation weight of the upper."""
    position = min(max(position, 0.0), length - 1.0)
    lower = int(position)
    return np.uint32(lower), np.uint32(min(lower + 1, length - 1)), position - lower


@jit_inline
def interpolate_bilinear(
    f00: float, f01: float, f10: float, f11: float, ty: float, tx: float
) -> Triple:
    """Return the value and its y and x derivatives at (ty, tx), given the corners f[y, x]."""
    top, bottom = f00 + tx * (f01 - f00), f10 + tx * (f11 - f10)
    return top + ty * (bottom - top), bottom - top, f01 - f00 + ty * (f11 - f10 - f01 + f00)


@jit_inline
def _is_inside(shape: tuple[int, ...], z: float, y: float, x: float) -> bool:
    """Return whether a point is in the volume, which extends half a pixel as it does in ITK."""
    return -0.5 <= z < shape[0] - 0.5 and -0.5 <= y < shape[1] - 0.5 and -0.5 <= x < shape[2] - 0.5


@jit_inline
def _interpolate_trilinear(
    volume: NDArray[Any], z: float, y: float, x: float
) -> tuple[float, float, float, float]:
    """Return the interpolated value and its z, y and x derivatives."""
    z0, z1, tz = _find_adjacent_pixels(z, volume.shape[0])
    y0, y1, ty = _find_adjacent_pixels(y, volume.shape[1])
    x0, x1, tx = _find_adjacent_pixels(x, volume.shape[2])
    f0, dy0, dx0 = interpolate_bilinear(
        volume[z0, y0, x0], volume[z0, y0, x1], volume[z0, y1, x0], volume[z0, y1, x1], ty, tx
    )
    if volume.shape[0] == 1:
        return f0, 0.0, dy0, dx0
    f1, dy1, dx1 = interpolate_bilinear(
        volume[z1, y0, x0], volume[z1, y0, x1], volume[z1, y1, x0], volume[z1, y1, x1], ty, tx
    )
    return f0 + tz * (f1 - f0), f1 - f0, dy0 + tz * (dy1 - dy0), dx0 + tz * (dx1 - dx0)


@jit_kernel
def interpolate_points(volume: Pixels, matrix: Floats, points: Floats, out: Floats) -> None:
    """Write the value and the gradient at each transformed point into a row of `out`."""
    for n in range(len(points)):
        z, y, x = _transform_point(matrix, points[n, 0], points[n, 1], points[n, 2])
        out[n, 0], out[n, 1], out[n, 2], out[n, 3] = _interpolate_trilinear(volume, z, y, x)
        if not _is_inside(volume.shape, z, y, x):
            out[n, 0] = np.nan


@jit_kernel
def warp_rows(
    volume: NDArray[Any], matrix: Floats, fill: float, out: NDArray[Any], start: int, stop: int
) -> None:
    """Resample `volume` into a range of rows of `out`, counted across its slices."""
    for row in range(start, stop):
        k, j = divmod(row, out.shape[1])
        for i in range(out.shape[2]):
            z, y, x = _transform_point(matrix, float(k), float(j), float(i))
            is_inside = _is_inside(volume.shape, z, y, x)
            out[k, j, i] = _interpolate_trilinear(volume, z, y, x)[0] if is_inside else fill


@jit_kernel
def convolve_middle_axis(
    volume: Pixels, taps: Pixels, stride: int, out: Pixels, start: int, stop: int
) -> None:
    """Filter axis 1 and keep every `stride`-th pixel. Missing pixels have zero weight."""
    length, half_window = volume.shape[1], (len(taps) - stride) // 2
    for row in range(start, stop):
        k, j = divmod(row, out.shape[1])
        for i in range(out.shape[2]):
            total = weight = np.float32(0)
            for tap in range(len(taps)):
                value = volume[k, min(max(stride * j + tap - half_window, 0), length - 1), i]
                if not np.isnan(value):
                    total += taps[tap] * value
                    weight += taps[tap]
            out[k, j, i] = total / weight if weight >= 0.5 else np.nan
