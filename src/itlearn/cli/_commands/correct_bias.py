"""`itlearn correct-bias`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import itlearn
from itlearn.cli._commands.image_options import (
    IMAGE_HELP,
    check_suffix,
    get_stem,
    make_file_option,
    resolve_output_path,
)
from itlearn.cli._report.formatting import print_blocks
from itlearn.utils import atomic_outputs


def correct_bias(
    path: Annotated[Path, typer.Argument(metavar="IMAGE", help=IMAGE_HELP)],
    output: Annotated[
        Path | None,
        make_file_option("The corrected image; by default IMAGE_corrected.", "--output", "-o"),
    ] = None,
    field: Annotated[
        Path | None, make_file_option("Also write the field, as NIfTI or TIFF.")
    ] = None,
    mask: Annotated[Path | None, make_file_option("Nonzero on the pixels to fit.")] = None,
    plot: Annotated[
        Path | None,
        make_file_option("Before and after; by default beside the output.", metavar="FILE.png"),
    ] = None,
    stiffness: Annotated[
        str, typer.Option(metavar="NUMBER|auto", help="Weight of the smoothness penalty.")
    ] = "auto",
) -> None:
    """Remove a smooth multiplicative bias field, as of an MR image."""
    import numpy as np

    from itlearn.cli._io import images as image_io
    from itlearn.cli._report import bias as bias_report

    smoothness_penalty = _parse_stiffness(stiffness)
    image_file = image_io.read_image(path)
    mask_image = mask and image_io.read_image(mask).to_itk(image_file.unit)
    float_dtype = np.dtype(np.float32)
    # Corrected values can exceed the range of the input's dtype; only PNG cannot store floats.
    is_png = image_io.get_image_suffix(output or path) == ".png"
    dtype = image_file.pixels.dtype if is_png else float_dtype
    output = resolve_output_path(output, path, "corrected", image_file, dtype)
    field = field and resolve_output_path(field, path, "field", image_file, float_dtype)
    plot = plot or output.with_name(f"{get_stem(output)}_comparison.png")
    check_suffix(plot, ".png")
    inputs = image_io.list_image_files(path, mask)
    with atomic_outputs(output, field, plot, inputs=inputs) as temporary_paths:
        temporary_image, temporary_field, temporary_figure = temporary_paths
        assert temporary_image is not None
        assert temporary_figure is not None
        image = image_file.to_itk()
        result = itlearn.correct_bias(image, mask=mask_image, stiffness=smoothness_penalty)
        bias_report.draw_correction(image, result, temporary_figure)
        image_io.write_image(
            result.corrected, image_file, dtype, image_io.get_image_suffix(output), temporary_image
        )
        if field and temporary_field:
            image_io.write_image(
                result.field,
                image_file,
                float_dtype,
                image_io.get_image_suffix(field),
                temporary_field,
            )
    print_blocks(bias_report.describe_correction(result))
    print_blocks(f"Wrote {', '.join(str(name) for name in (output, field, plot) if name)}")


def _parse_stiffness(text: str) -> float | Literal["auto"]:
    if text == "auto":
        return "auto"
    try:
        return float(text)
    except ValueError:
        message = f"{text!r} is neither a number nor 'auto'"
        raise typer.BadParameter(message, param_hint="'--stiffness'") from None
