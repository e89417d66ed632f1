"""The pixels and geometry of an image file, independent of its format."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itlearn.cli._typing import Floats
from itlearn.imaging import check_image_shape
from itlearn.utils import import_extra

sitk = import_extra("SimpleITK", "images")

MILLIMETERS_PER_UNIT = {"meter": 1000.0, "mm": 1.0, "micron": 0.001}  # keys as in nibabel


class UnsupportedImageError(ValueError):
    """A file that can be parsed holds no usable image; the message gives the cause."""


@dataclass(frozen=True)
class StoredImage:
    """An image as its file stores it. A 2-D image is a volume of one slice."""

    path: Path
    pixels: NDArray[Any]  # of shape (z, y, x, channels)
    affine: Floats  # 4 x 4, from an index (x, y, z) to a point in LPS coordinates
    unit: str = "unknown"  # of `affine`
    nifti_header: Any = None
    itk_spacing: tuple[float, ...] = ()  # the pixel size that ITK reads from a TIFF file

    @property
    def ndim(self) -> int:
        return 2 if len(self.pixels) == 1 else 3

    @property
    def spacing(self) -> Floats:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    def compute_grid_affine(self) -> Floats:
        """Return `affine`, or for a 2-D image the 3 x 3 matrix to coordinates within its plane."""
        if self.ndim == 3:
            return self.affine
        # Projecting along the axis nearest to the normal would shrink oblique pixels, so the
        # projected directions are replaced with the nearest orthonormal ones.
        axes = np.delete(range(3), np.abs(np.cross(*self.affine[:3, :2].T)).argmax())
        left, _, right = np.linalg.svd(self.affine[axes, :2] / self.spacing[:2])
        affine = np.eye(3)
        affine[:2, :2], affine[:2, 2] = left @ right * self.spacing[:2], self.affine[axes, 3]
        return affine

    def to_itk(self, unit: str = "unknown") -> Any:
        """Return a SimpleITK image, with lengths in `unit` if both it and the file's are known."""
        pixels = self.pixels[0] if self.ndim == 2 else self.pixels
        has_channels = pixels.shape[-1] > 1
        image = sitk.GetImageFromArray(pixels if has_channels else pixels[..., 0], has_channels)
        affine = self.compute_grid_affine()[:-1]
        if {unit, self.unit} <= MILLIMETERS_PER_UNIT.keys():
            affine = affine * (MILLIMETERS_PER_UNIT[self.unit] / MILLIMETERS_PER_UNIT[unit])
        spacing = np.linalg.norm(affine[:, :-1], axis=0)
        image.SetSpacing(spacing.tolist())
        image.SetOrigin(affine[:, -1].tolist())
        image.SetDirection((affine[:, :-1] / spacing).ravel().tolist())
        return image


@dataclass(frozen=True)
class StoredSeries:
    """Frames of one shape, which are read on demand."""

    first_frame: StoredImage
    n_frames: int
    read_frame: Callable[[int], StoredImage]
    is_slice_stack: bool = False  # whether the file stores the frames as the slices of a volume
    imagej_interval: float | None = None  # the time between frames


def check_stored_shape(size: tuple[int, ...], n_channels: int, path: Path) -> None:
    """Check the `size` (x, y, z, ...) in a header, so that no pixel of a rejected file is read."""
    while len(size) > 2 and size[-1] == 1:
        size = size[:-1]
    try:
        check_image_shape(size, str(path), n_channels)
    except ValueError as error:
        raise UnsupportedImageError(error) from None


@contextmanager
def capture_log(logger_name: str) -> Iterator[list[logging.LogRecord]]:
    """Collect the records of a library's logger, which would otherwise go to standard error."""
    logger, records = logging.getLogger(logger_name), list[logging.LogRecord]()

    def collect_record(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logger.addFilter(collect_record)
    try:
        yield records
    finally:
        logger.removeFilter(collect_record)
