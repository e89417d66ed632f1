"""Resampling of an image by a homogeneous matrix from output indices to input indices."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from itlearn._utils.arrays import Floats
from itlearn._utils.threads import run_in_threads, split_range
from itlearn.imaging._image import Image, as_volume, embed_affine_in_3d
from itlearn.imaging._kernels import warp_rows

INTERPOLATIONS = ("linear", "cubic")
_PIXELS_PER_TASK = 2**16
_PIXEL_NS = 10.0


def warp_image(
    image: Image,
    matrix: Floats,
    output_shape: tuple[int, ...],
    fill: float = 0.0,
    interpolation: str = "linear",
) -> NDArray[Any]:
    """Resample each channel of `image`, as floats."""
    warp = _warp_linear if interpolation == "linear" else _warp_cubic

    def warp_channel(channel: NDArray[Any]) -> NDArray[Any]:
        return warp(np.require(channel, image.float_dtype, ["C", "W"]), matrix, output_shape, fill)

    if not image.has_channels:
        return warp_channel(image.pixels)
    return np.stack(list(map(warp_channel, np.moveaxis(image.pixels, -1, 0))), axis=-1)


def _warp_linear(
    pixels: NDArray[Any], matrix: Floats, output_shape: tuple[int, ...], fill: float
) -> NDArray[Any]:
    """`scipy.ndimage.affine_transform` takes 4 times as long on a volume, with one thread."""
    matrix, n_columns = embed_affine_in_3d(matrix), output_shape[-1]
    volume, out = as_volume(pixels), as_volume(np.empty(output_shape, pixels.dtype))
    run_in_threads(
        lambda rows: warp_rows(volume, matrix, float(fill), out, rows.start, rows.stop),
        split_range(out.size // n_columns, -(-_PIXELS_PER_TASK // n_columns)),
        _PIXEL_NS * out.size,
    )
    return out.reshape(output_shape)


def _warp_cubic(
    pixels: NDArray[Any], matrix: Floats, output_shape: tuple[int, ...], fill: float
) -> NDArray[Any]:
    """Interpolate by a cubic B-spline, with the field of view and the NaN of `_warp_linear`."""
    out = _warp_linear(pixels, matrix, output_shape, fill)
    is_defined = ~np.isnan(_warp_linear(pixels, matrix, output_shape, np.nan))
    if (is_missing := np.isnan(pixels)).any():  # the spline's filter would spread NaN everywhere
        nearest = ndimage.distance_transform_edt(is_missing, None, False, return_indices=True)
        pixels = pixels[tuple(nearest)]
    values = ndimage.affine_transform(pixels, matrix[:-1], 0, output_shape, mode="mirror")
    np.copyto(out, values, where=is_defined)
    return out


def warp_labels(
    image: Image, matrix: Floats, output_shape: tuple[int, ...], fill: float = 0.0
) -> NDArray[Any]:
    """Resample `image` by nearest-neighbour interpolation, and keep its dtype.

    SciPy would round large labels to float64, so it resamples their flat indices instead.
    """
    pixels, input_shape = image.pixels, image.grid.shape
    with np.errstate(invalid="ignore"):
        if pixels.dtype.kind != "f" and np.asarray(fill).astype(pixels.dtype) != fill:
            raise ValueError(f"fill={fill} does not fit labels of type {pixels.dtype}")
    flat_indices = np.arange(math.prod(input_shape), dtype=np.int32).reshape(input_shape)
    nearest_indices = ndimage.affine_transform(
        flat_indices, matrix[:-1], 0, output_shape, order=0, mode="grid-constant", cval=-1
    )
    warped = pixels.reshape(-1, *pixels.shape[len(input_shape) :])[nearest_indices]
    warped[nearest_indices < 0] = fill
    return np.asarray(warped)
