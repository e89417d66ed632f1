"""One type for arrays and SimpleITK images: pixels in NumPy's axis order, and their geometry."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from itlearn._utils.arrays import Floats, Mask, as_floats
from itlearn._utils.extras import import_extra
from itlearn._utils.lazy import check_in_memory

Pixels = NDArray[np.float32]

_MAX_PIXELS = 2**29
_MIN_AXIS_LENGTH = 4
_MAX_CHANNELS = 4
_GRID_TOLERANCE = 0.1  # in pixels
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def import_simpleitk() -> Any:
    """Import SimpleITK, or raise an error that names the extra to install."""
    return import_extra("SimpleITK", "images")


def is_itk_image(image: object) -> bool:
    module = sys.modules.get("SimpleITK")  # a caller that has such an image has imported it
    return module is not None and isinstance(image, module.Image)


@dataclass(frozen=True)
class Grid:
    """A pixel grid. The homogeneous `affine` maps a NumPy index to a physical point (x, y[, z])."""

    shape: tuple[int, ...]
    affine: Floats
    is_itk: bool = False
    is_ras: bool = False  # whether points are in nibabel's RAS coordinates, not in ITK's LPS

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def spacing(self) -> Floats:
        return np.asarray(np.linalg.norm(self.affine[:-1, :-1], axis=0))

    @property
    def lps_affine(self) -> Floats:
        """`affine` in ITK's coordinates."""
        return _RAS_TO_LPS @ self.affine if self.is_ras else self.affine

    def wrap_pixels(self, pixels: NDArray[Any]) -> Any:
        """Return `pixels` as a SimpleITK image if this grid came from one, or else unchanged."""
        if not self.is_itk:
            return pixels
        stored = pixels.view(np.uint8) if pixels.dtype == bool else pixels
        image = import_simpleitk().GetImageFromArray(stored, isVector=pixels.ndim > self.ndim)
        image.SetSpacing(self.spacing[::-1].tolist())
        image.SetOrigin(self.affine[:-1, -1].tolist())
        image.SetDirection((self.affine[:-1, :-1] / self.spacing)[:, ::-1].ravel().tolist())
        return image


@dataclass(frozen=True)
class Image:
    """`pixels` may be a view of the caller's data, and may have a last axis of channels."""

    pixels: NDArray[Any]
    grid: Grid

    @property
    def has_channels(self) -> bool:
        return self.pixels.ndim > self.grid.ndim

    @property
    def has_alpha(self) -> bool:
        return self.has_channels and self.pixels.shape[-1] in (2, 4)

    @property
    def float_dtype(self) -> np.dtype[Any]:
        """The smaller of float32 and float64 that represents every pixel exactly."""
        return np.dtype(np.float32 if np.can_cast(self.pixels.dtype, np.float32) else np.float64)

    def to_grayscale(self) -> NDArray[Any]:
        """Return one intensity for each pixel: the luma of a colour image."""
        if not self.has_channels:
            return self.pixels
        if self.pixels.shape[-1] < 3:  # greyscale, with or without alpha
            return self.pixels[..., 0]
        return np.asarray(np.einsum("...c,c", self.pixels[..., :3], _LUMA_WEIGHTS))


def as_image(
    image: Any, name: str, spacing: ArrayLike | None = None, spacing_name: str | None = None
) -> Image:
    """Validate an array or a SimpleITK image. Error messages call it `name`."""
    is_itk = is_itk_image(image)
    if is_itk:
        if spacing is not None:
            raise ValueError(f"{name} is a SimpleITK image, which has a spacing of its own")
        pixels, shape = import_simpleitk().GetArrayViewFromImage(image), image.GetSize()[::-1]
    else:
        pixels = _as_pixel_array(image, name)
        has_channels = pixels.ndim in (3, 4) and pixels.shape[-1] <= _MAX_CHANNELS
        shape = pixels.shape[: pixels.ndim - has_channels]
    check_image_shape(shape, name)
    if pixels.dtype.kind == "c":
        raise ValueError(f"{name} has complex values; pass their magnitude")
    if pixels.dtype.kind == "f" and np.isinf(pixels).any():
        raise ValueError(f"{name} contains infinity; mark missing pixels with NaN")
    if is_itk:
        affine = _build_itk_affine(image)
    else:
        affine = _build_array_affine(spacing, len(shape), spacing_name or f"{name}_spacing")
    return Image(pixels, Grid(shape, affine, is_itk, is_ras=np.asarray(spacing).shape == (4, 4)))


def as_image_pair(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Image, Image]:
    """Return `as_image` of two tuples of its arguments, in one coordinate system."""
    first_image, second_image = as_image(*first), as_image(*second)
    if first_image.grid.ndim != second_image.grid.ndim:
        raise ValueError(
            f"{first[1]} is {first_image.grid.ndim}-D and {second[1]} is "
            f"{second_image.grid.ndim}-D; a 2-D image cannot be registered with a volume"
        )
    first_image = _match_coordinate_system(first_image, second_image)
    second_image = _match_coordinate_system(second_image, first_image)
    has_affine = [np.asarray(spacing).ndim == 2 for spacing in (first[2], second[2])]
    if has_affine == [True, False]:
        second_image = _match_handedness(second_image, first_image)
    elif has_affine == [False, True]:
        first_image = _match_handedness(first_image, second_image)
    return first_image, second_image


def _match_coordinate_system(image: Image, reference: Image) -> Image:
    """Convert an array with a nibabel affine to LPS if `reference` is a SimpleITK image."""
    if not (image.grid.is_ras and reference.grid.is_itk):
        return image
    return Image(image.pixels, Grid(image.grid.shape, image.grid.lps_affine))


def _match_handedness(image: Image, reference: Image) -> Image:
    """Give an array that has only a spacing the handedness of `reference`.

    A spacing does not define a handedness, and no transform of `register` is a reflection.
    """
    grid = image.grid
    if grid.is_itk or np.linalg.det(grid.affine) * np.linalg.det(reference.grid.affine) > 0:
        return image
    return Image(
        image.pixels, Grid(grid.shape, np.diag([*grid.spacing, 1.0]), is_ras=reference.grid.is_ras)
    )


def check_image_shape(shape: tuple[int, ...], name: str = "image", n_channels: int = 1) -> None:
    """Check that `register` and `correct_bias` accept an image of this shape.

    Call it with the shape in a file's header to reject the file before reading any pixel.

    Parameters
    ----------
    shape : tuple of int
        The number of pixels along each spatial axis, in any order.
    name : str, default="image"
        What the error message calls the image.
    n_channels : int, default=1
        The number of values in each pixel.

    Raises
    ------
    ValueError
        Unless there are 2 or 3 axes of at least 4 pixels each, at most 2**29 pixels in total, and
        at most 4 channels.
    """
    shape_text = " x ".join(map(str, shape))
    if len(shape) not in (2, 3):
        raise ValueError(
            f"{name} must be a 2-D image or a volume, not {len(shape)}-D ({shape_text})"
        )
    if math.prod(shape) > _MAX_PIXELS:
        raise ValueError(f"{name} has {shape_text} pixels; the limit is {_MAX_PIXELS:,} in total")
    if min(shape) < _MIN_AXIS_LENGTH:
        hint = "; pass a single slice as a 2-D image" if len(shape) == 3 else ""
        raise ValueError(
            f"{name} has {shape_text} pixels; each axis needs {_MIN_AXIS_LENGTH}{hint}"
        )
    if n_channels > _MAX_CHANNELS:
        raise ValueError(f"{name} has {n_channels} channels; the limit is {_MAX_CHANNELS}")


def as_mask(mask: Any, grid: Grid, name: str) -> Mask | None:
    """Validate an optional mask on `grid`, and return where it is nonzero."""
    if mask is None:
        return None
    image = as_image(mask, name)
    check_same_grid(image.grid, grid, name, "its image")
    is_selected = np.nan_to_num(image.to_grayscale()) != 0
    if not is_selected.any():
        raise ValueError(f"{name} selects no pixel")
    return np.asarray(is_selected)


def check_same_grid(grid: Grid, expected: Grid, name: str, expected_name: str) -> None:
    """Raise ValueError if the shapes differ, or the geometries of two SimpleITK images do."""
    if grid.shape != expected.shape:
        raise ValueError(f"{name} has shape {grid.shape}, but {expected_name} has {expected.shape}")
    if grid.is_itk and expected.is_itk:
        difference = np.abs(invert_affine(grid.affine) @ expected.affine - np.eye(grid.ndim + 1))
        if not (difference @ [*grid.shape, 1]).max() < _GRID_TOLERANCE:
            raise ValueError(
                f"{name} differs from {expected_name} in spacing, origin or axis directions"
            )


def check_affine(matrix: Floats, name: str) -> None:
    """Raise ValueError unless the square `matrix` is homogeneous and invertible."""
    ndim = len(matrix) - 1
    is_homogeneous = np.allclose(matrix[-1], np.eye(ndim + 1)[-1], atol=1e-12)
    if not is_homogeneous or np.linalg.matrix_rank(matrix[:-1, :-1]) < ndim:
        raise ValueError(f"{name} is not an invertible homogeneous matrix")


def apply_affine(matrix: Floats, points: NDArray[Any]) -> Floats:
    """Map each row of `points` by a homogeneous matrix."""
    return np.asarray(points @ matrix[:-1, :-1].T + matrix[:-1, -1])


def invert_affine(matrix: Floats) -> Floats:
    """Invert a homogeneous matrix and keep its last row exact, as `scipy.ndimage` requires."""
    inverse = np.eye(len(matrix))
    inverse[:-1, :-1] = np.linalg.inv(matrix[:-1, :-1])
    inverse[:-1, -1] = -inverse[:-1, :-1] @ matrix[:-1, -1]
    return inverse


def embed_affine_in_3d(matrix: Floats) -> Floats:
    """Return a 4 x 4 homogeneous matrix. A 2-D one becomes the identity along a new first axis."""
    embedded = np.eye(4)
    embedded[-len(matrix) :, -len(matrix) :] = matrix
    return embedded


def as_volume(pixels: NDArray[Any]) -> NDArray[Any]:
    """View a 2-D image as a volume of one slice."""
    return pixels if pixels.ndim == 3 else pixels[None]


def _as_pixel_array(image: Any, name: str) -> NDArray[Any]:
    check_in_memory(image, name)
    if np.ma.is_masked(image):
        image = image.astype(np.result_type(image.dtype, np.float32)).filled(np.nan)
    try:
        pixels = np.asarray(image)
        return pixels if pixels.dtype.kind in "biufc" else pixels.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be an array of numbers or a SimpleITK image, not {type(image).__name__}"
        ) from None


def _build_itk_affine(image: Any) -> Floats:
    ndim = image.GetDimension()
    direction, affine = np.reshape(image.GetDirection(), (ndim, ndim)), np.eye(ndim + 1)
    affine[:-1, :-1] = (direction * image.GetSpacing())[:, ::-1]
    affine[:-1, -1] = image.GetOrigin()
    return affine


def _build_array_affine(spacing: ArrayLike | None, ndim: int, name: str) -> Floats:
    values, affine = as_floats(1.0 if spacing is None else spacing, name), np.eye(ndim + 1)
    if values.shape == affine.shape:
        check_affine(values, name)
        return values.copy()
    if values.shape not in ((), (ndim,)) or values.min() <= 0:
        raise ValueError(f"{name} must be {ndim} positive numbers or a homogeneous matrix")
    affine[:-1, :-1] = np.eye(ndim)[::-1] * values  # x is the last axis, as it is for SimpleITK
    return affine
