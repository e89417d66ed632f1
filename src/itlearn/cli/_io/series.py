"""Series of images, read and written one frame at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itlearn.cli._io.images import (
    convert_pixels,
    get_image_suffix,
    name_unreadable_file,
    read_image,
    validate_image,
)
from itlearn.cli._io.nifti import open_nifti_series, open_nifti_writer
from itlearn.cli._io.stored_image import StoredImage, StoredSeries
from itlearn.cli._io.tiff import open_tiff_series, open_tiff_writer


@contextmanager
def open_series(paths: Sequence[Path]) -> Iterator[StoredSeries]:
    """Open one file for each frame, or one file whose frames are its volumes or else its slices.

    A single DICOM file or directory is read whole.
    """
    path, suffix = paths[0], get_image_suffix(paths[0])
    with ExitStack() as stack:
        series = None
        if len(paths) > 1:
            series = StoredSeries(read_image(path), len(paths), lambda i: read_image(paths[i]))
        elif path.is_file() and suffix not in ("", ".png"):
            open_file = open_nifti_series if suffix.startswith(".nii") else open_tiff_series
            with name_unreadable_file(path):
                series = stack.enter_context(open_file(path))
            series = series and _validate_frames(series)
        yield series or _split_slices(read_image(path))


@contextmanager
def open_images(path: Path, ndim: int) -> Iterator[StoredSeries]:
    """Open a series whose frames have `ndim` axes, or else one image as a series of one frame."""
    with open_series([path]) as series:
        if series.first_frame.ndim == ndim:
            yield series
            return
    image = read_image(path) if series.first_frame.ndim < ndim else series.first_frame
    if image.ndim != ndim:
        raise ValueError(f"{path} is {image.ndim}-D, but the transform is {ndim}-D")
    yield StoredSeries(image, 1, lambda _: image)


def _validate_frames(series: StoredSeries) -> StoredSeries:
    def read_frame(index: int) -> StoredImage:
        with name_unreadable_file(series.first_frame.path):
            frame = series.read_frame(index)
        return validate_image(frame)

    return replace(series, first_frame=validate_image(series.first_frame), read_frame=read_frame)


def _split_slices(image: StoredImage) -> StoredSeries:
    def read_frame(index: int) -> StoredImage:
        return replace(image, pixels=image.pixels[index : index + 1])

    return StoredSeries(read_frame(0), len(image.pixels), read_frame, is_slice_stack=True)


@contextmanager
def open_series_writer(
    series: StoredSeries, reference: StoredImage, dtype: np.dtype[Any], suffix: str, path: Path
) -> Iterator[Callable[[NDArray[Any]], object]]:
    """Yield a function that appends the next frame of `series`, on the grid of `reference`."""
    shape = *reference.pixels.shape[:3], series.first_frame.pixels.shape[-1]
    template = replace(reference, pixels=np.broadcast_to(np.zeros((), dtype), shape))
    if suffix.startswith(".nii"):
        writer = open_nifti_writer(series, template, path, is_compressed=suffix.endswith(".gz"))
    else:
        writer = open_tiff_writer(series, template, path)
    with writer as append_frame:
        yield lambda pixels: append_frame(convert_pixels(pixels.reshape(shape), dtype))
