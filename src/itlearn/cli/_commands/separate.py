"""`itlearn separate`: independent sources from the channels of recordings or of a table."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

import itlearn
from itlearn.cli._commands import options
from itlearn.cli._errors import UNTRUSTED_EXIT_STATUS, print_diagnostic
from itlearn.cli._report.formatting import print_blocks, print_json
from itlearn.utils import atomic_outputs, check_outputs


def separate(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="A table, a multichannel WAV file, or several."),
    ],
    output: Annotated[
        Path | None, options.make_output_option("the sources", ".wav, .csv or .tsv")
    ] = None,
    split: Annotated[
        bool, typer.Option("--split", help="Write a numbered WAV file for each source.")
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Plot the channels and the sources: .png, .svg or .pdf.",
            show_default="beside the output",
        ),
    ] = None,
    components: Annotated[
        int | None,
        typer.Option("--components", "-n", min=1, help="Number of sources.", show_default="all"),
    ] = None,
    features: options.Features = None,
    ignore: options.Ignore = None,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="convolutive, for sound in a room; or the instantaneous parzen, msmi, mrmi, "
            "msmi-sig, mrmi-sig, infomax or extended-infomax. auto is parzen for a table, and "
            "chooses between the first two for sound.",
        ),
    ] = "auto",
    post_nonlinear: Annotated[
        bool, typer.Option("--post-nonlinear", help="Also invert a nonlinearity in each channel.")
    ] = False,
    seed: options.Seed = 0,
    save: options.Save = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
    report: options.Report = None,
) -> None:
    """Separate mixed signals into independent sources."""
    from itlearn.cli._commands.separate_data import open_channels, write_sources
    from itlearn.cli._commands.separate_fit import fit_separation
    from itlearn.cli._io.column_selection import copy_with_column_names
    from itlearn.cli._io.wav import get_wav_template
    from itlearn.cli._report.html import get_figure_format
    from itlearn.cli._report.separate import SeparationResult

    if split and not (output and output.suffix.lower() == ".wav"):
        raise typer.BadParameter("--split needs --output FILE.wav")
    if post_nonlinear and method == "convolutive":
        raise typer.BadParameter("--post-nonlinear cannot be used with --method convolutive")
    plot = plot or (output.with_suffix(".png") if output and output.name else None)
    figure_format = get_figure_format(plot) if plot else ""
    check_outputs(output, plot, save, report, inputs=paths)
    with open_channels(paths, features or [], ignore or [], decimal, encoding) as channels:
        if output:
            get_wav_template(output, channels.recording)  # validates the suffix before the fit
        separation = fit_separation(channels, method, components, post_nonlinear, seed)
        result, model = SeparationResult(separation), separation.model
        source_paths = [output] if output else []
        if output and split:
            numbers = range(1, len(separation.names) + 1)
            source_paths = [output.with_stem(f"{output.stem}-{k}") for k in numbers]
        with atomic_outputs(plot, save, report, *source_paths, inputs=paths) as temporary_paths:
            temporary_plot, temporary_model, temporary_report, *temporary_sources = temporary_paths
            if output:
                peaks, files = result.overview.peaks, list(filter(None, temporary_sources))
                blocks = ((rows, sources) for rows, _, sources in separation.iter_blocks("Writing"))
                write_sources(blocks, peaks, channels, output, files)
            if temporary_plot:
                result.save_figure(temporary_plot, figure_format)
            if temporary_model:
                if not channels.recording:
                    model = copy_with_column_names(model, channels.names)
                itlearn.save(model, temporary_model)
            if temporary_report:
                result.build_report().write(temporary_report)
    if json:
        print_json(result.to_dict())
    else:
        print_blocks(
            *result.summarize(), *(f"Wrote {path}" for path in [*source_paths, plot] if path)
        )
    if (dependence := separation.dependence) and not dependence.is_clean:
        if not dependence.is_separated:
            print_diagnostic("error", dependence.describe_failure())
            raise typer.Exit(UNTRUSTED_EXIT_STATUS)
        warnings.warn(dependence.describe_failure(), stacklevel=1)
