"""Options and output paths that the image commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

IMAGE_HELP = "A PNG, TIFF, NIfTI or DICOM file, or a directory of one DICOM series."


class Interpolation(StrEnum):
    LINEAR = "linear"
    CUBIC = "cubic"


InterpolationOption = Annotated[Interpolation, typer.Option(help="How pixels are resampled.")]
FillOption = Annotated[float, typer.Option(help="The value outside the field of view; may be nan.")]


def select_output_dtype(input_dtype: Any, fill: float) -> Any:
    """Return `input_dtype`, or a float type if that cannot represent `fill`."""
    import numpy as np

    with np.errstate(invalid="ignore"):
        is_exact = np.asarray(fill).astype(input_dtype) == fill
    return input_dtype if is_exact else np.result_type(input_dtype, np.float32)


def make_file_option(help: str, *names: str, metavar: str = "FILE") -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def resolve_output_path(
    requested_path: Path | None,
    input_path: Path,
    name_suffix: str,
    reference_image: Any,
    dtype: Any,
    is_series: bool = False,
) -> Path:
    """Validate `requested_path`, or derive a name in the working directory from `input_path`.

    The default keeps the input's format if that can store `dtype` and the grid of
    `reference_image`.
    """
    from itlearn.cli._io.images import find_format_conflict, get_image_suffix

    suffix = get_image_suffix(requested_path or input_path)
    if is_series and suffix == ".png":  # a PNG file holds one frame
        if requested_path:
            raise ValueError(f"cannot write {requested_path}: a series needs NIfTI or TIFF")
        suffix = ".tif"
    conflict = find_format_conflict(suffix, reference_image, dtype)
    if requested_path and conflict:
        raise ValueError(f"cannot write {requested_path}: {conflict}")
    stem = f"{get_stem(input_path.absolute())}_{name_suffix}"
    return requested_path or Path(stem + (".nii.gz" if conflict else suffix))


def get_stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def check_suffix(path: Path, *suffixes: str) -> None:
    if path.suffix not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
