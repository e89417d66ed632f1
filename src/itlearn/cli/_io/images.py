"""Read and write images, each format through the library of its ecosystem."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngImageFile

from itlearn.cli._io.dicom import read_dicom
from itlearn.cli._io.nifti import read_nifti, write_nifti
from itlearn.cli._io.stored_image import (
    StoredImage,
    UnsupportedImageError,
    check_stored_shape,
    sitk,
)
from itlearn.cli._io.tiff import read_tiff, write_tiff


def _read_png(path: Path) -> StoredImage:
    """Verify with Pillow, and decode with ITK, which keeps 16-bit colour and the pixel size."""
    with PngImageFile(path) as file:
        check_stored_shape(file.size, 1, path)
        file.verify()
    with stage_with_suffix(".png") as staged_path:  # ITK aborts on a name that is not UTF-8
        image = sitk.ReadImage(shutil.copyfile(path, staged_path))
    pixels = sitk.GetArrayFromImage(image).reshape(1, *image.GetSize()[::-1], -1)
    return StoredImage(path, pixels, np.diag([*image.GetSpacing(), 1.0, 1.0]))


def _write_png(pixels: NDArray[Any], reference: StoredImage, path: Path) -> None:
    sitk.WriteImage(replace(reference, pixels=pixels).to_itk(), path)


_READERS_AND_WRITERS = {
    ".nii.gz": (read_nifti, write_nifti),
    ".nii": (read_nifti, write_nifti),
    ".png": (_read_png, _write_png),
    ".tif": (read_tiff, write_tiff),
    ".tiff": (read_tiff, write_tiff),
}


def get_image_suffix(path: Path) -> str:
    """Return the suffix of `path` if it names a writable image format, or else ''."""
    return next(filter(path.name.lower().endswith, _READERS_AND_WRITERS), "")


def list_image_files(*paths: Path | None) -> list[Path]:
    """List the files that `read_image` may open for `paths`."""
    return [f for p in filter(None, paths) for f in (p.iterdir() if p.is_dir() else [p])]


def read_image(path: Path) -> StoredImage:
    """Read a PNG, TIFF, NIfTI or DICOM file, or a directory of one DICOM series."""
    path.stat()
    if not (path.is_file() or path.is_dir()):
        raise ValueError(f"cannot read {path}: it is not a regular file")
    suffix = "" if path.is_dir() else get_image_suffix(path)
    with name_unreadable_file(path):
        image = _READERS_AND_WRITERS[suffix][0](path) if suffix else read_dicom(path)
    return validate_image(image)


@contextmanager
def name_unreadable_file(path: Path) -> Iterator[None]:
    """Replace the exception of a format's library with one that names `path`."""
    try:
        yield
    except (UnsupportedImageError, MemoryError, PermissionError):
        raise
    except Exception:  # a corrupt file can raise almost any type of exception
        raise ValueError(
            f"cannot read {path}: it is truncated, damaged, or not PNG, TIFF, NIfTI or DICOM"
        ) from None


def validate_image(image: StoredImage) -> StoredImage:
    """Check the geometry, and convert the pixels to a type that SimpleITK has."""
    axes = image.affine[:3, : image.ndim]
    if not np.isfinite(image.affine).all() or np.linalg.matrix_rank(axes) < image.ndim:
        raise ValueError(f"{image.path} has an invalid geometry: its affine is not invertible")
    dtype = image.pixels.dtype.newbyteorder("=")
    itk_dtype = {"bool": np.uint8, "float16": np.float32}.get(dtype.name, dtype)
    return replace(image, pixels=image.pixels.astype(itk_dtype, copy=False))


def find_format_conflict(suffix: str, reference: StoredImage, dtype: np.dtype[Any]) -> str | None:
    """Return why the format of `suffix` cannot store `dtype` or the grid of `reference`."""
    if not suffix:
        return f"images are written as {', '.join(_READERS_AND_WRITERS)}"
    if suffix.startswith(".nii"):
        return None
    affine = reference.compute_grid_affine()
    is_axis_aligned = np.allclose(affine, np.diag(np.abs(affine.diagonal())))
    if not is_axis_aligned or (suffix == ".png" and reference.ndim == 3):
        return "this format would lose the image's physical geometry; use .nii.gz"
    if dtype.name not in ("uint8", "uint16", *(("int16", "float32") if suffix != ".png" else ())):
        return f"this format cannot hold {dtype} pixels; use .nii.gz"
    return None


def write_image(
    image: Any, reference: StoredImage, dtype: np.dtype[Any], suffix: str, path: Path
) -> None:
    """Write the pixels of a SimpleITK `image` as `dtype`, with the geometry of `reference`.

    No other field of an input's header is copied.
    """
    pixels = sitk.GetArrayViewFromImage(image).reshape(*reference.pixels.shape[:3], -1)
    with stage_with_suffix(suffix, path) as staged_path:
        _READERS_AND_WRITERS[suffix][1](convert_pixels(pixels, dtype), reference, staged_path)


def convert_pixels(pixels: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Cast to `dtype`, with rounding and clipping if it is an integer type."""
    if dtype.kind in "iu" and pixels.dtype != dtype:
        pixels = np.rint(pixels).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return pixels.astype(dtype, copy=False)


@contextmanager
def stage_with_suffix(suffix: str, destination: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, whose `suffix` selects the format; then copy it to `destination`."""
    with TemporaryDirectory(prefix="itlearn-") as directory:
        staged_path = Path(directory, "image" + suffix)
        try:
            yield staged_path
        except RuntimeError:
            raise ValueError(f"cannot write a {suffix} file in {directory}; is it full?") from None
        if destination:
            shutil.copyfile(staged_path, destination)
