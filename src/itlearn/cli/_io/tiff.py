"""TIFF images and stacks, through tifffile, with the spacing of ImageJ and OME metadata."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itlearn.cli._io.stored_image import StoredImage, StoredSeries, capture_log, check_stored_shape
from itlearn.utils import import_extra

tifffile = import_extra("tifffile", "images")

_MAX_CHANNELS = 4  # a longer axis "C" holds slices: it is ImageJ's default axis
_NIFTI_UNITS = {
    **dict.fromkeys(["um", "\xb5m", "\u03bcm", r"\u00b5m", "micron", "microns"], ("micron", 1.0)),
    **dict.fromkeys(["mm", "millimeter"], ("mm", 1.0)),
    **dict.fromkeys(["cm", "centimeter"], ("mm", 10.0)),
    **dict.fromkeys(["m", "meter"], ("meter", 1.0)),
    "micrometer": ("micron", 1.0),
    "nm": ("micron", 0.001),
    "inch": ("mm", 25.4),
}

_Spacing = tuple[tuple[float, ...], str]  # lengths along x, y and z, and their unit


def read_tiff(path: Path) -> StoredImage:
    """Read the first series, or all of them as a stack if they are slices of one shape."""
    with _open_file(path) as file:
        series, shape, axes = _find_series(file)
        _check_shape(shape, axes, path)
        with _raise_logged_errors():
            pixels = np.stack([item.asarray() for item in series])
        return _build_stored_image(path, pixels, axes, _read_geometry(file))


@contextmanager
def open_tiff_series(path: Path) -> Iterator[StoredSeries | None]:
    """Open the frames along the time axis, or else the first. Yield None for a single image."""
    with _open_file(path) as file:
        series, shape, axes = _find_series(file)
        page = series[0].keyframe
        outer_shape = shape[: len(shape) - len(page.shape)]
        channel_axes = _find_channel_axes(shape, axes)
        candidates = [i for i, n in enumerate(outer_shape) if n > 1 and i not in channel_axes]
        if not candidates:
            yield None
            return
        axis = next((i for i in candidates if axes[i] == "T"), candidates[0])
        frame_shape = *shape[:axis], 1, *shape[axis + 1 :]
        _check_shape(frame_shape, axes, path)
        page_indices = np.arange(math.prod(outer_shape)).reshape(outer_shape)
        geometry = _read_geometry(file)

        def read_page(index: int) -> Any:
            item, index = (series[index], 0) if len(series) > 1 else (series[0], index)
            if item.dataoffset is None:
                return item[index].asarray()
            # A contiguous file may list only its first page, as ImageJ's do above 4 GiB.
            file.filehandle.seek(item.dataoffset + index * page.nbytes)
            return file.filehandle.read_array(file.byteorder + page.dtype.char, page.size)

        def read_frame(index: int) -> StoredImage:
            pages = [read_page(i) for i in page_indices.take([index], axis).ravel().tolist()]
            return _build_stored_image(path, np.reshape(pages, frame_shape), axes, geometry)

        interval = (file.imagej_metadata or {}).get("finterval")
        yield StoredSeries(read_frame(0), shape[axis], read_frame, imagej_interval=interval)


def _open_file(path: Path) -> Any:
    with capture_log("tifffile"):
        return tifffile.TiffFile(path)


def _find_series(file: Any) -> tuple[list[Any], tuple[int, ...], str]:
    """Return the series to read, and the shape and axis codes of their stack."""
    with _raise_logged_errors():
        first = file.series[0]
        is_stack = all(len(s) == 1 and s.shape == first.shape for s in file.series)
    series = file.series if is_stack else [first]
    if len(series) < len(file.series):
        path = file.filehandle.name
        warnings.warn(f"{path}: read the first of {len(file.series)} series", stacklevel=2)
    return series, (len(series), *first.shape), "Z" + first.axes


@contextmanager
def _raise_logged_errors() -> Iterator[None]:
    """tifffile skips the pages that it cannot reach, and reports that only in its log."""
    with capture_log("tifffile") as records:
        yield
    if any(record.levelno >= logging.ERROR for record in records):
        raise EOFError


def _find_channel_axes(shape: tuple[int, ...], axes: str) -> list[int]:
    return [i for i, axis in enumerate(axes) if axis in "CS" and shape[i] <= _MAX_CHANNELS]


def _check_shape(shape: tuple[int, ...], axes: str, path: Path) -> None:
    channel_axes = _find_channel_axes(shape, axes)
    n_channels = math.prod(shape[index] for index in channel_axes)
    *outer_sizes, height, width = np.delete(shape, channel_axes).tolist()
    check_stored_shape((width, height, *(n for n in outer_sizes if n > 1)), n_channels, path)


def _build_stored_image(
    path: Path, pixels: NDArray[Any], axes: str, geometry: dict[str, Any]
) -> StoredImage:
    channel_axes = _find_channel_axes(pixels.shape, axes)
    n_channels = math.prod(pixels.shape[index] for index in channel_axes)
    *_, height, width = np.delete(pixels.shape, channel_axes).tolist()
    pixels = np.moveaxis(pixels, channel_axes, range(-len(channel_axes), 0))
    return StoredImage(path, pixels.reshape(-1, height, width, n_channels), **geometry)


def _read_geometry(file: Any) -> dict[str, Any]:
    """Return the fields of `StoredImage` that position the pixels."""
    baseline_spacing = _read_baseline_spacing(file.pages[0])
    spacing, unit = _read_calibration(file) or baseline_spacing
    itk_spacing = baseline_spacing[0] if baseline_spacing[1] == "mm" else (1.0, 1.0, 1.0)
    return {"affine": np.diag([*spacing, 1.0]), "unit": unit, "itk_spacing": itk_spacing}


def _read_baseline_spacing(page: Any) -> _Spacing:
    """Return the pixel size that the resolution tags give. They have no slice spacing."""
    if "XResolution" not in page.tags or not all(page.resolution):
        return (1.0, 1.0, 1.0), "unknown"
    unit_name = tifffile.RESUNIT(page.resolutionunit).name
    spacing, unit = _convert_unit([1 / value for value in page.resolution], unit_name)
    return (*spacing, 1.0), unit


def _read_calibration(file: Any) -> _Spacing | None:
    """Return the pixel size in the OME or ImageJ metadata, if it has one."""
    if file.is_ome:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        attributes = (images[0] if isinstance(images, list) else images)["Pixels"]
        if "PhysicalSizeX" in attributes:
            spacing = [attributes.get(f"PhysicalSize{axis}", 1.0) for axis in "XYZ"]
            return _convert_unit(spacing, attributes.get("PhysicalSizeXUnit", "um"))
    metadata = file.imagej_metadata or {}
    if not {"unit", "spacing"} & metadata.keys():
        return None
    spacing = [1 / (value or 1) for value in file.pages[0].resolution]
    return _convert_unit([*spacing, abs(metadata.get("spacing") or 1)], metadata.get("unit", ""))


def _convert_unit(lengths: list[float], unit_name: str) -> _Spacing:
    unit, scale = _NIFTI_UNITS.get(unit_name.lower(), ("unknown", 1.0))
    return tuple(scale * length for length in lengths), unit


def write_tiff(pixels: NDArray[Any], reference: StoredImage, path: Path) -> None:
    """Write `pixels` of shape (z, y, x, channels) with the spacing of `reference`."""
    resolution, n_channels = 1 / reference.spacing[:2], pixels.shape[-1]
    if reference.ndim == 2 and reference.unit in ("mm", "unknown") and n_channels != 2:
        is_calibrated = reference.unit == "mm"
        options = {
            "resolution": tuple(resolution * (10 if is_calibrated else 1)),
            "resolutionunit": "centimeter" if is_calibrated else "none",
            "photometric": "rgb" if n_channels > 1 else "minisblack",
        }
        tifffile.imwrite(path, pixels.squeeze(), metadata=None, **options)
        return
    # Baseline TIFF has no slice spacing and no micrometres; ImageJ's metadata has both.
    values, axes = _arrange_for_imagej(pixels)
    tifffile.imwrite(path, values, **_build_imagej_options(reference, axes))


@contextmanager
def open_tiff_writer(
    series: StoredSeries, template: StoredImage, path: Path
) -> Iterator[Callable[[NDArray[Any]], object]]:
    """Create an ImageJ hyperstack, and yield a function that appends a frame like `template`."""
    values, axes = _arrange_for_imagej(template.pixels)
    options = _build_imagej_options(template, "T" + axes)
    if series.imagej_interval:
        options["metadata"]["finterval"] = series.imagej_interval
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*truncating ImageJ")  # its layout above 4 GiB
        shape = series.n_frames, *values.shape
        offset, _ = tifffile.imwrite(
            path, shape=shape, dtype=values.dtype, returnoffset=True, **options
        )
    with path.open("r+b") as file:
        file.seek(offset)
        yield lambda pixels: file.write(_arrange_for_imagej(pixels)[0].tobytes())


def _arrange_for_imagej(pixels: NDArray[Any]) -> tuple[NDArray[Any], str]:
    """Return `pixels` of shape (z, y, x, channels) in ImageJ's order, and its axis codes."""
    is_rgb = pixels.shape[-1] == 3 and pixels.dtype == np.uint8
    return (pixels, "ZYXS") if is_rgb else (np.moveaxis(pixels, -1, 1), "ZCYX")


def _build_imagej_options(reference: StoredImage, axes: str) -> dict[str, Any]:
    metadata = {"axes": axes, "spacing": float(reference.spacing[2])}
    if reference.unit != "unknown":
        metadata["unit"] = reference.unit
    return {"imagej": True, "resolution": tuple(1 / reference.spacing[:2]), "metadata": metadata}
