"""`itlearn filter`: identify a system or cancel an echo, in constant memory."""

from pathlib import Path
from typing import Annotated

import typer

import itlearn
from itlearn.cli._commands import options
from itlearn.cli._report.formatting import print_blocks, print_json
from itlearn.utils import atomic_outputs


def filter_signals(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A table or WAV file with both signals, or the input's WAV file."
        ),
    ],
    desired_path: Annotated[
        Path | None,
        typer.Argument(metavar="[DESIRED.wav]", help="The desired signal, such as a microphone's."),
    ] = None,
    input_names: Annotated[
        options.ColumnNames,
        options.make_columns_option("--input", help="The columns, or WAV channels, of the inputs."),
    ] = None,
    desired_name: Annotated[
        str | None,
        typer.Option(
            "--desired",
            "--target",
            "-t",
            metavar="COLUMN",
            help="The column, or WAV channel, of the desired signal.",
        ),
    ] = None,
    taps: Annotated[
        int | None,
        typer.Option(help="The length of the impulse response.", show_default="from the data"),
    ] = None,
    delay: Annotated[
        int | None,
        typer.Option(
            help="The samples of delay before the first tap.", show_default="from the data"
        ),
    ] = None,
    criterion: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="entropy (default), renyi, correntropy or mse."),
    ] = None,
    recursive: Annotated[
        bool | None,
        typer.Option(
            help="Keep the full correlation matrix, as RLS does.",
            show_default="up to 512 taps in all",
        ),
    ] = None,
    forgetting: Annotated[
        float | None, typer.Option(help="The forgetting factor per sample, such as 0.999.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the error as .wav, or the output and the error as .csv or .tsv.",
        ),
    ] = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Continue from a saved filter.")
    ] = None,
    save: options.Save = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
    report: options.Report = None,
) -> None:
    """Identify a system or cancel an echo with an adaptive filter."""
    from itlearn.cli._commands.filter_run import load_filter, make_filter, run_filter
    from itlearn.cli._io.column_selection import copy_with_column_names
    from itlearn.cli._io.filter_signals import open_filter_signals, open_result_writer

    signal_paths = [path, desired_path] if desired_path else [path]
    params = {
        "taps": taps,
        "delay": delay,
        "criterion": criterion,
        "recursive": recursive,
        "forgetting": forgetting,
    }
    params = {name: value for name, value in params.items() if value is not None}
    input_paths = [*signal_paths, resume] if resume else signal_paths
    with atomic_outputs(output, save, report, inputs=input_paths) as temporary_paths:
        temporary_output, temporary_model, temporary_report = temporary_paths
        with (
            open_filter_signals(
                signal_paths, input_names or [], desired_name, decimal, encoding
            ) as signals,
            open_result_writer(output, temporary_output, signals) as write_result,
        ):
            model = load_filter(resume, signals, params) if resume else make_filter(signals, params)
            result = run_filter(model, signals, write_result)
        if temporary_model:
            if not signals.wav_file:
                model = copy_with_column_names(model, signals.input_names)
            itlearn.save(model, temporary_model)
        if temporary_report:
            result.build_report().write(temporary_report)
    if json:
        print_json(result.to_dict())
    else:
        print_blocks(*result.summarize())
