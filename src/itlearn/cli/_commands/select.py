"""`itlearn select`: feature selection by conditional information."""

from pathlib import Path
from typing import Annotated

import typer

import itlearn
from itlearn.cli._commands import options
from itlearn.cli._report.formatting import prepare_printer
from itlearn.utils import atomic_outputs


def run_select(
    path: options.TablePath,
    target: Annotated[
        str,
        typer.Option("--target", "-t", metavar="COLUMN", help="The classes or numbers to predict."),
    ],
    count: Annotated[
        int | None,
        typer.Option(
            "--count", "-n", metavar="N", min=1, help="Select this many; by default, all that help."
        ),
    ] = None,
    criterion: Annotated[str, typer.Option(metavar="NAME", help="cmi, jmi, cmim or mrmr.")] = "cmi",
    features: options.Features = None,
    ignore: options.Ignore = None,
    discrete: options.Discrete = None,
    continuous: Annotated[
        bool, typer.Option("--continuous", help="The target's few values are numbers, not classes.")
    ] = False,
    bits: options.Bits = False,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    output: Annotated[
        Path | None, options.make_output_option("the selected columns and the target")
    ] = None,
    plot: options.Plot = None,
    json: options.Json = False,
    report: options.Report = None,
) -> None:
    """Select the columns that together say most about a target."""
    from itlearn.cli._io.mixed_columns import drop_mixed_identifiers, read_mixed_columns
    from itlearn.cli._io.table import open_table
    from itlearn.cli._io.table_writer import get_delimiter, write_table
    from itlearn.cli._report.select import SelectionReport

    delimiter, figure_format = get_delimiter(output), ""
    if plot:
        from itlearn.cli._report.html import get_figure_format  # Matplotlib is slow to import

        figure_format = get_figure_format(plot)
    with (
        atomic_outputs(output, plot, report, inputs=[path]) as temporary_paths,
        open_table(path, decimal, encoding) as table,
    ):
        temporary_output, temporary_plot, temporary_report = temporary_paths
        target = table.resolve_column(target)
        requested, ignored, categorical = (
            table.resolve_columns(names or []) for names in (features, ignore, discrete)
        )
        if target in requested:
            raise ValueError(f"{target!r} cannot be both the target and a feature")
        names = [name for name in requested or table.columns if name not in (*ignored, target)]
        text_names = table.find_text_columns(names)
        if not requested:
            names = drop_mixed_identifiers(table, names, text_names)
        if len(names) < (count or 1):
            raise ValueError(f"{path} has {len(names)} feature(s), too few to select {count or 1}")
        categorical += text_names + table.find_text_columns([target])
        X = read_mixed_columns(table, names, categorical)
        y = read_mixed_columns(table, [target], categorical, "remove the row")
        selector = itlearn.InformationSelector(
            count or "auto", criterion=criterion, discrete_target=False if continuous else None
        )
        try:
            selector.fit(X, y[:, 0])
        except ValueError as error:
            if not str(error).startswith(("y ", "every label in y ")):
                raise
            message = f" {error}".replace(" y ", f" column {target!r} ", 1)
            raise ValueError(f"{path}:{message}") from error
        result = SelectionReport(selector, names, target, len(y), bits)
        if temporary_output:
            columns = table.read_passthrough([*result.selected_names, target])
            write_table(columns, temporary_output, delimiter)
        if temporary_plot:
            result.write_figure(temporary_plot, figure_format)
        if temporary_report:
            result.build_report(path.name).write(temporary_report)
        print_result = prepare_printer(result, json)
    print_result()
