"""`itlearn cluster`: cluster the rows of a table."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import itlearn
from itlearn.cli._commands import options
from itlearn.cli._report.formatting import print_blocks, print_json
from itlearn.utils import atomic_outputs


class Method(StrEnum):
    DIVERGENCE = "divergence"
    MIXTURE = "mixture"
    MAP = "map"
    QUANTIZER = "quantizer"


# Each method's estimator, and the parameter that --clusters sets.
_ESTIMATORS = {
    Method.DIVERGENCE: ("DivergenceClustering", "n_clusters"),
    Method.MIXTURE: ("AutoMixture", "n_components"),
    Method.MAP: ("TopographicMap", "n_units"),
    Method.QUANTIZER: ("VectorQuantizer", "n_centers"),
}


def cluster(
    path: options.TablePath,
    method: Annotated[
        Method, typer.Option("--method", "-m", help="The clustering method.")
    ] = Method.DIVERGENCE,
    clusters: Annotated[
        int | None,
        typer.Option("--clusters", "-n", metavar="N", min=1, help="The number of clusters."),
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option(metavar="ROWSxCOLUMNS", help="The lattice shape of a map, as 15x10."),
    ] = None,
    features: options.Features = None,
    ignore: options.Ignore = None,
    criterion: Annotated[
        str | None, typer.Option(metavar="NAME", help="The method's criterion parameter.")
    ] = None,
    scale: Annotated[
        bool | None,
        typer.Option(help="Divide columns by their ranges; by default, if those differ tenfold."),
    ] = None,
    seed: options.Seed = 0,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    output: Annotated[Path | None, options.make_output_option("the table with its labels")] = None,
    plot: options.Plot = None,
    json: options.Json = False,
    save: options.Save = None,
    report: options.Report = None,
) -> None:
    """Cluster the rows of a table, and select the number of clusters."""
    from itlearn.cli._io.cluster_columns import read_features, suggest_ignoring_column
    from itlearn.cli._io.column_selection import copy_with_column_names
    from itlearn.cli._io.table import open_table
    from itlearn.cli._io.table_writer import get_delimiter, write_table
    from itlearn.cli._report.cluster import RESULT_TYPES
    from itlearn.cli._report.html import get_figure_format

    delimiter, figure_format = get_delimiter(output), get_figure_format(plot) if plot else ""
    model = _build_estimator(method, clusters, shape, criterion, scale).set_params(
        random_state=seed
    )
    with atomic_outputs(output, plot, save, report, inputs=[path]) as temporary_paths:
        output_path, plot_path, model_path, report_path = temporary_paths
        with open_table(path, decimal, encoding) as table:
            allow_text = method is Method.DIVERGENCE
            frame = read_features(table, features or [], ignore or [], allow_text=allow_text)
            input_columns = table.read_passthrough(table.columns if output else [])
            with suggest_ignoring_column(table):
                model.fit(frame if allow_text else frame.to_numpy())
        result = RESULT_TYPES[method](model, frame)
        if output_path:
            write_table(result.append_columns(input_columns), output_path, delimiter)
        if plot_path:
            result.write_figure(plot_path, figure_format)
        if model_path:
            itlearn.save(copy_with_column_names(model, list(frame)), model_path)
        if report_path:
            result.build_report(path.name).write(report_path)
    if json:
        print_json({"method": method} | result.to_dict())
        return
    print_blocks(*result.summarize())
    if not any(temporary_paths):
        print_blocks("Write the labels with --output FILE.csv, and draw them with --plot FILE.png.")


def _build_estimator(
    method: Method,
    n_clusters: int | None,
    shape: str | None,
    criterion: str | None,
    scale: bool | None,
) -> Any:
    """Return the estimator of `method`; reject an option that it has no parameter for."""
    name, count_parameter = _ESTIMATORS[method]
    model = getattr(itlearn, name)()
    if "scale" in model.get_params():
        model.set_params(scale="auto")
    overrides = {
        "--clusters": (count_parameter, n_clusters),
        "--shape": ("shape", None if shape is None else _parse_shape(shape)),
        "--criterion": ("criterion", criterion),
        "--scale": ("scale", scale),
    }
    for option, (parameter, value) in overrides.items():
        if value is not None and parameter not in model.get_params():
            raise typer.BadParameter(f"{option} does not apply to --method {method}")
        if value is not None:
            model.set_params(**{parameter: value})
    return model


def _parse_shape(text: str) -> tuple[int, ...]:
    sides = text.lower().replace(",", "x").split("x")
    if len(sides) != 2 or not all(side.strip().isdecimal() for side in sides):
        raise typer.BadParameter(f"--shape takes rows and columns such as 15x10, not {text!r}")
    return tuple(map(int, sides))
