"""`itlearn correct-motion`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import itlearn
from itlearn.cli._commands import options
from itlearn.cli._commands.image_options import (
    FillOption,
    Interpolation,
    InterpolationOption,
    check_suffix,
    get_stem,
    make_file_option,
    resolve_output_path,
    select_output_dtype,
)
from itlearn.cli._errors import UNTRUSTED_EXIT_STATUS, print_diagnostic
from itlearn.cli._report.formatting import print_blocks, print_json
from itlearn.utils import atomic_outputs

_SERIES_HELP = "A 4-D NIfTI or TIFF file, a stack of 2-D frames, or one image file for each frame."


class Transform(StrEnum):
    RIGID = "rigid"
    TRANSLATION = "translation"


@dataclass(frozen=True)
class _StreamedFrames:
    """The sequence that `itlearn.correct_motion` reads from one file and assigns to another."""

    series: Any
    append_frame: Callable[[Any], object]

    def __len__(self) -> int:
        return int(self.series.n_frames)

    def __getitem__(self, index: int) -> Any:
        return self.series.read_frame(index).to_itk(self.series.first_frame.unit)

    def __setitem__(self, index: int, pixels: Any) -> None:
        self.append_frame(pixels)  # frames are assigned in order


def correct_motion(
    paths: Annotated[list[Path], typer.Argument(metavar="SERIES...", help=_SERIES_HELP)],
    output: Annotated[
        Path | None,
        make_file_option("The corrected series; by default SERIES_realigned.", "--output", "-o"),
    ] = None,
    table: Annotated[
        Path | None,
        make_file_option("The parameters; by default beside the output.", metavar="FILE.csv"),
    ] = None,
    plot: Annotated[
        Path | None,
        make_file_option("Their picture; by default beside the output.", metavar="FILE.png"),
    ] = None,
    reference: Annotated[
        str, typer.Option(metavar="INDEX|FILE", help="A frame, counted from 0, or an image.")
    ] = "0",
    transform: Annotated[Transform, typer.Option(help="The transform family.")] = Transform.RIGID,
    mask: Annotated[
        Path | None, make_file_option("Nonzero on the reference's pixels to compare.")
    ] = None,
    interpolation: InterpolationOption = Interpolation.CUBIC,
    fill: FillOption = 0.0,
    json: options.Json = False,
) -> None:
    """Align each frame of a series to one reference, and tabulate the motion."""
    from itlearn.cli._io import images as image_io
    from itlearn.cli._io import series as series_io
    from itlearn.cli._io.table_writer import get_delimiter, write_table
    from itlearn.cli._report import motion as motion_report

    reference_path = None if reference.removeprefix("-").isdecimal() else Path(reference)
    with series_io.open_series(paths) as series:
        if series.n_frames < 2:
            raise ValueError(f"{paths[0]} holds one image; a series needs at least 2 frames")
        first = series.first_frame
        reference_image, mask_image = (
            path and image_io.read_image(path).to_itk(first.unit) for path in (reference_path, mask)
        )
        dtype = select_output_dtype(first.pixels.dtype, fill)
        output = resolve_output_path(output, paths[0], "realigned", first, dtype, is_series=True)
        table = table or output.with_name(f"{get_stem(output)}_motion.csv")
        plot = plot or output.with_name(f"{get_stem(output)}_motion.png")
        check_suffix(plot, ".png")
        delimiter, suffix = get_delimiter(table), image_io.get_image_suffix(output)
        inputs = image_io.list_image_files(*paths, reference_path, mask)
        with atomic_outputs(output, table, plot, inputs=inputs) as temporary_paths:
            temporary_series, temporary_table, temporary_figure = filter(None, temporary_paths)
            with (
                series_io.open_series_writer(
                    series, first, dtype, suffix, temporary_series
                ) as append_frame,
                warnings.catch_warnings(),
            ):
                warnings.filterwarnings("ignore", "the match cannot be trusted")
                frames = _StreamedFrames(series, append_frame)
                result = itlearn.correct_motion(
                    frames, reference=reference_image if reference_path else int(reference),
                    transform=transform.value, mask=mask_image,
                    interpolation=interpolation.value, fill=fill, out=frames,
                )  # fmt: skip
            columns = result.parameters.reset_index()
            write_table({c: columns[c].to_numpy() for c in columns}, temporary_table, delimiter)
            motion_report.draw_motion(result, first.unit, temporary_figure)
    summary = motion_report.summarize_motion(result, first)
    summary["files"] = {"corrected": str(output), "table": str(table), "picture": str(plot)}
    if json:
        print_json(summary)
    else:
        print_blocks(*motion_report.format_summary(summary))
    if n_untrusted := len(summary["untrusted_frames"]):
        problem = f"the match cannot be trusted in {n_untrusted:,} of {series.n_frames:,} frames"
        print_diagnostic("error", f"{problem}; look at {plot}")
        raise typer.Exit(UNTRUSTED_EXIT_STATUS)
