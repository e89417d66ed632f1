"""`itlearn register`."""

import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import itlearn
from itlearn.cli._commands import options
from itlearn.cli._commands.image_options import (
    IMAGE_HELP,
    check_suffix,
    get_stem,
    make_file_option,
    resolve_output_path,
)
from itlearn.cli._errors import UNTRUSTED_EXIT_STATUS, print_diagnostic
from itlearn.cli._report.formatting import print_blocks, print_json
from itlearn.utils import atomic_outputs


class Transform(StrEnum):
    TRANSLATION = "translation"
    RIGID = "rigid"
    SIMILARITY = "similarity"
    AFFINE = "affine"


class Features(StrEnum):
    AUTO = "auto"
    INTENSITY = "intensity"
    EDGES = "edges"


class Metric(StrEnum):
    NORMALIZED_ENTROPY = "normalized_entropy"
    MUTUAL_INFORMATION = "mutual_information"


def register(
    fixed_path: Annotated[Path, typer.Argument(metavar="FIXED", help=IMAGE_HELP)],
    moving_path: Annotated[Path, typer.Argument(metavar="MOVING", help="The image to move.")],
    output: Annotated[
        Path | None,
        make_file_option("The warped image; by default MOVING_registered.", "--output", "-o"),
    ] = None,
    save: Annotated[
        Path | None,
        make_file_option("The transform; by default beside the output.", metavar="FILE.tfm"),
    ] = None,
    plot: Annotated[
        Path | None,
        make_file_option("Before and after; by default beside the output.", metavar="FILE.png"),
    ] = None,
    transform: Annotated[Transform, typer.Option(help="The transform family.")] = Transform.RIGID,
    features: Annotated[Features, typer.Option(help="The features to compare.")] = Features.AUTO,
    metric: Annotated[
        Metric, typer.Option(help="The metric to maximise.")
    ] = Metric.NORMALIZED_ENTROPY,
    fixed_mask: Annotated[
        Path | None, make_file_option("Nonzero on FIXED's pixels to compare.")
    ] = None,
    moving_mask: Annotated[Path | None, make_file_option("The same for MOVING.")] = None,
    json: options.Json = False,
) -> None:
    """Align two images of any modalities, from any initial rotation and shift."""
    from itlearn.cli._io import images as image_io
    from itlearn.cli._io.transforms import TRANSFORM_SUFFIXES, write_transform
    from itlearn.cli._report import images as image_report

    paths = fixed_path, moving_path, fixed_mask, moving_mask
    fixed_file, moving_file = image_io.read_image(fixed_path), image_io.read_image(moving_path)
    fixed, moving = fixed_file.to_itk(), moving_file.to_itk(fixed_file.unit)
    masks = [path and image_io.read_image(path).to_itk(fixed_file.unit) for path in paths[2:]]
    dtype = moving_file.pixels.dtype
    output = resolve_output_path(output, moving_path, "registered", fixed_file, dtype)
    save = save or output.with_name(f"{get_stem(output)}.tfm")
    plot = plot or output.with_name(f"{get_stem(output)}_overlay.png")
    check_suffix(save, *TRANSFORM_SUFFIXES)
    check_suffix(plot, ".png")
    inputs = image_io.list_image_files(*paths)
    with atomic_outputs(output, save, plot, inputs=inputs) as temporary_paths:
        temporary_image, temporary_transform, temporary_figure = filter(None, temporary_paths)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the match cannot be trusted")
            result = itlearn.register(
                fixed, moving, fixed_mask=masks[0], moving_mask=masks[1],
                transform=transform.value, features=features.value, metric=metric.value,
            )  # fmt: skip
        image_io.write_image(
            result.warped, fixed_file, dtype, image_io.get_image_suffix(output), temporary_image
        )
        write_transform(result.matrix, fixed_file, moving_file, save.suffix, temporary_transform)
        image_report.draw_before_and_after(fixed, moving, result, temporary_figure)
    summary = image_report.summarize_registration(result, fixed, transform.value, metric.value)
    summary["files"] = {"warped": str(output), "transform": str(save), "picture": str(plot)}
    if json:
        print_json(summary)
    else:
        print_blocks(*image_report.format_summary(summary))
    if not result.trusted:
        print_diagnostic("error", f"the match cannot be trusted: {result.doubt}; look at {plot}")
        raise typer.Exit(UNTRUSTED_EXIT_STATUS)
