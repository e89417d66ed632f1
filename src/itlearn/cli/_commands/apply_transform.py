"""`itlearn apply-transform`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import itlearn
from itlearn.cli._commands.image_options import (
    FillOption,
    Interpolation,
    InterpolationOption,
    make_file_option,
    resolve_output_path,
    select_output_dtype,
)
from itlearn.cli._report.formatting import print_blocks
from itlearn.utils import atomic_outputs, show_progress

_IMAGE_HELP = "An image or series in the moving image's space; with --invert, the fixed image's."
_REFERENCE_HELP = "The image whose grid the output has: the fixed one; with --invert, the moving."


def apply_transform(
    transform_path: Annotated[
        Path, typer.Argument(metavar="TRANSFORM", help="A linear ITK transform, as of `register`.")
    ],
    image_path: Annotated[Path, typer.Argument(metavar="IMAGE", help=_IMAGE_HELP)],
    reference_path: Annotated[Path, make_file_option(_REFERENCE_HELP, "--reference", "-r")],
    output: Annotated[
        Path | None,
        make_file_option("The result; by default IMAGE_transformed.", "--output", "-o"),
    ] = None,
    invert: Annotated[bool, typer.Option("--invert", help="Apply the inverse.")] = False,
    labels: Annotated[
        bool, typer.Option("--labels", help="Take the nearest neighbour, which keeps labels.")
    ] = False,
    interpolation: InterpolationOption = Interpolation.LINEAR,
    fill: FillOption = 0.0,
) -> None:
    """Resample an image, labels or a series by a saved transform."""
    from itlearn.cli._io import images as image_io
    from itlearn.cli._io.series import open_images
    from itlearn.cli._io.transforms import convert_from_itk_geometry, read_transform

    matrix = read_transform(transform_path)
    with open_images(reference_path, len(matrix) - 1) as references:
        reference = references.first_frame
    with open_images(image_path, len(matrix) - 1) as series:
        first = series.first_frame
        fixed, moving = (first, reference) if invert else (reference, first)
        resample = partial(
            itlearn.apply_transform, transform=convert_from_itk_geometry(matrix, fixed, moving),
            reference=reference.to_itk(), invert=invert, labels=labels, fill=fill,
            interpolation=interpolation.value,
        )  # fmt: skip
        dtype = first.pixels.dtype if labels else select_output_dtype(first.pixels.dtype, fill)
        is_series = series.n_frames > 1
        output = resolve_output_path(output, image_path, "transformed", reference, dtype, is_series)
        suffix = image_io.get_image_suffix(output)
        inputs = image_io.list_image_files(transform_path, image_path, reference_path)
        with atomic_outputs(output, inputs=inputs) as (temporary_path,):
            assert temporary_path is not None
            if is_series:
                _resample_series(resample, series, reference, dtype, suffix, temporary_path)
            else:
                resampled = resample(first.to_itk())
                image_io.write_image(resampled, reference, dtype, suffix, temporary_path)
    print_blocks(f"Wrote {output}")


def _resample_series(
    resample: Callable[[Any], Any], series: Any, reference: Any, dtype: Any, suffix: str, path: Path
) -> None:
    from itlearn.cli._io.series import open_series_writer
    from itlearn.cli._io.stored_image import sitk

    with (
        open_series_writer(series, reference, dtype, suffix, path) as append_frame,
        show_progress("Resampling") as report_progress,
    ):
        for index in range(series.n_frames):
            report_progress(f"frame {index + 1:,} of {series.n_frames:,}")
            append_frame(sitk.GetArrayFromImage(resample(series.read_frame(index).to_itk())))
