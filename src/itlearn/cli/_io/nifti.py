"""NIfTI-1 and NIfTI-2 files, through nibabel."""

import gzip
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from numpy.typing import NDArray

from itlearn.cli._io.stored_image import StoredImage, StoredSeries, capture_log, check_stored_shape
from itlearn.utils import import_extra

nibabel = import_extra("nibabel", "images")

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # also its own inverse
_CHANNEL_AXIS = 4
_MAX_NIFTI1_LENGTH = 2**15 - 1
_COMPRESSION_LEVEL = 1  # as in nibabel
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def read_nifti(path: Path) -> StoredImage:
    """Read the scaled values and nibabel's affine: the sform if it is set, else the qform."""
    with nibabel.openers.ImageOpener(path) as file:
        image = _read_header(path, file)
        check_stored_shape(
            image.shape[:_CHANNEL_AXIS], math.prod(image.shape[_CHANNEL_AXIS:]), path
        )
        pixels = np.asarray(image.dataobj)
        file.read(1)  # reading past the end makes gzip verify its checksum
    return _build_stored_image(path, image, pixels)


@contextmanager
def open_nifti_series(path: Path) -> Iterator[StoredSeries | None]:
    """Open the frames along the last axis of a 3-D or 4-D file. Yield None for any other file."""
    with nibabel.openers.ImageOpener(path) as file:
        image = _read_header(path, file)
        shape = image.shape[:3] if image.shape[3:] == (1,) else image.shape
        if len(shape) not in (3, 4):
            yield None
            return
        check_stored_shape(shape[:-1], 1, path)

        def read_frame(index: int) -> StoredImage:
            pixels = np.asarray(image.dataobj[(*[slice(None)] * (len(shape) - 1), index)])
            if index == shape[-1] - 1:
                file.read(1)
            return _build_stored_image(path, image, pixels)

        yield StoredSeries(read_frame(0), shape[-1], read_frame, is_slice_stack=len(shape) == 3)


def _read_header(path: Path, file: Any) -> Any:
    """Return a nibabel image that reads its pixels from the open `file`."""
    with capture_log("nibabel.global"):
        return type(nibabel.load(path)).from_stream(file.fobj)


def _build_stored_image(path: Path, image: Any, pixels: NDArray[Any]) -> StoredImage:
    pixels = pixels.reshape(*(*pixels.shape, 1)[:3], -1)
    if pixels.dtype.names:  # RGB or RGBA
        pixels = structured_to_unstructured(pixels[..., 0])
    elif pixels.dtype.kind == "f" and np.can_cast(image.get_data_dtype(), np.float32):
        pixels = pixels.astype(np.float32, copy=False)  # nibabel scales in double precision
    affine, unit = _RAS_TO_LPS @ image.affine, image.header.get_xyzt_units()[0]
    return StoredImage(path, pixels.swapaxes(0, 2), affine, unit, image.header)


def write_nifti(pixels: NDArray[Any], reference: StoredImage, path: Path) -> None:
    """Write `pixels` of shape (z, y, x, channels) on the grid of `reference`."""
    source, values = reference.nifti_header, _pack_color(pixels.swapaxes(0, 2))
    if has_channels := values.shape[-1] > 1:
        values = values[:, :, :, None]
    else:
        n_axes = reference.ndim if source is None else len(source.get_data_shape())
        values = values.reshape(values.shape[: min(n_axes, 3)])
    header = _build_header(values.shape, values.dtype, reference)
    if has_channels:
        header.set_intent("vector")
    is_nifti2 = isinstance(header, nibabel.Nifti2Header)
    image_type = nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image
    image_type(values, None, header).to_filename(path)


@contextmanager
def open_nifti_writer(
    series: StoredSeries, template: StoredImage, path: Path, is_compressed: bool
) -> Iterator[Callable[[NDArray[Any]], object]]:
    """Write the header for `series`, and yield a function that appends a frame like `template`."""
    values = _pack_color(template.pixels.swapaxes(0, 2))
    if values.shape[-1] > 1:
        raise ValueError("a NIfTI series cannot hold these channels; use .tif")
    frame_shape = values.shape[: 2 if series.is_slice_stack else 3]
    header = _build_header((*frame_shape, series.n_frames), values.dtype, template)
    if (source := series.first_frame.nifti_header) is not None:
        header["pixdim"][4] = source["pixdim"][4]  # the time between frames
        header.set_xyzt_units(header.get_xyzt_units()[0], source.get_xyzt_units()[1])
    header.set_data_offset(header.single_vox_offset)
    with (
        path.open("wb") as raw_file,
        gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, raw_file, mtime=0)
        if is_compressed
        else nullcontext(raw_file) as file,
    ):
        header.write_to(file)
        yield lambda pixels: file.write(pixels.tobytes())  # x varies fastest in both orders


def _pack_color(values: NDArray[Any]) -> NDArray[Any]:
    """Convert a last axis of RGB or RGBA bytes to one channel of NIfTI's structured type."""
    if values.dtype != np.uint8 or values.shape[-1] not in (3, 4):
        return values
    return unstructured_to_structured(values, names="RGBA"[: values.shape[-1]])[..., None]


def _build_header(shape: tuple[int, ...], dtype: np.dtype[Any], reference: StoredImage) -> Any:
    """Return a header with the geometry of `reference`, and no other field of its file.

    Viewers differ in whether they prefer the sform or the qform, so both are copied.
    """
    source = reference.nifti_header
    is_nifti2 = isinstance(source, nibabel.Nifti2Header) or max(shape) > _MAX_NIFTI1_LENGTH
    header = nibabel.Nifti2Header() if is_nifti2 else nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    if source is None:
        header.set_qform(_RAS_TO_LPS @ reference.affine, "scanner")
        header.set_sform(_RAS_TO_LPS @ reference.affine, "scanner")
        header.set_xyzt_units(reference.unit)
    else:
        for field in _GEOMETRY_FIELDS:
            header[field] = source[field]
    return header
