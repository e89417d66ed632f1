"""`itlearn predict`: apply a saved model to a table."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import itlearn
from itlearn.cli._commands import options
from itlearn.utils import atomic_outputs

if TYPE_CHECKING:
    from itlearn.cli._io.table import Table


def run_predict(
    model_path: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model.")],
    path: options.TablePath,
    output: Annotated[Path | None, options.make_output_option("the predictions")] = None,
    keep: Annotated[
        list[str] | None, options.make_columns_option(help="Copy these columns to the output.")
    ] = None,
    forecast: Annotated[
        int | None,
        typer.Option(metavar="STEPS", min=1, help="Forecast this many steps past the last row."),
    ] = None,
    future: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="Forecast with these future exogenous inputs."),
    ] = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Simulate a time series model from its inputs alone.")
    ] = False,
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Add the limits of a prediction interval, such as 0.9."),
    ] = None,
    omit_missing: Annotated[
        bool, typer.Option("--omit-missing", help="Leave an incomplete row's prediction empty.")
    ] = False,
    ignore_unknown: Annotated[
        bool, typer.Option("--ignore-unknown", help="Predict an unseen level at the average level.")
    ] = False,
    plot: options.Plot = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Print a saved model's prediction for each row of a table, or its forecast, as CSV."""
    from itlearn.cli._commands import predict_series
    from itlearn.cli._io.table import open_table
    from itlearn.cli._io.table_writer import append_columns, get_delimiter, write_table

    if simulate and (forecast or future):
        raise typer.BadParameter("--simulate cannot be used with --forecast or --future")
    if keep and forecast and not future:
        raise typer.BadParameter("--keep with --forecast needs --future, whose rows it copies")
    if plot and not (forecast or future):
        raise typer.BadParameter("--plot needs --forecast or --future")
    if interval is not None and not 0 < interval < 1:
        raise typer.BadParameter(
            f"--interval must be between 0 and 1, such as 0.9, not {interval:g}"
        )
    delimiter = get_delimiter(output)
    input_paths = filter(None, [model_path, path, future])
    with atomic_outputs(output, plot, inputs=input_paths) as (temporary_output, temporary_plot):
        model = itlearn.load(model_path)
        if not (hasattr(model, "predict") or hasattr(model, "transform")):
            raise ValueError(f"{model_path}: {type(model).__name__} makes no predictions")
        is_regressor = hasattr(model, "predict_interval")
        if not is_regressor:
            if omit_missing or ignore_unknown:
                raise ValueError(
                    "--omit-missing and --ignore-unknown need a linear or network regression, "
                    f"but {model_path} is a {type(model).__name__}"
                )
            if interval is not None and not (forecast or future):
                raise ValueError("--interval needs a regression, or --forecast or --future")
        with (
            open_table(path, decimal, encoding) as table,
            open_table(future, decimal, encoding) if future else nullcontext() as future_table,
        ):
            source = future_table or table
            columns = source.read_passthrough(source.resolve_columns(keep or []))
            passthrough = {name: column[:forecast] for name, column in columns.items()}
            if not hasattr(model, "forecast"):
                if forecast or future or simulate:
                    raise ValueError(
                        f"{model_path} has no lags; --forecast, --future and --simulate need a "
                        "model fitted with --lags"
                    )
                if is_regressor:
                    model.missing = "drop" if omit_missing else model.missing
                    model.handle_unknown = "ignore" if ignore_unknown else model.handle_unknown
                    columns = _predict_regression(model, table, passthrough, interval)
                    write_table(columns, temporary_output, delimiter)
                    return
                values = _predict_rows(model, table, list(passthrough))
            elif forecast or future:
                request = predict_series.read_forecast_request(model, table, forecast, future_table)
                columns = request.build_columns(passthrough, interval)
                if plot and temporary_plot:
                    request.write_plot(temporary_plot, plot, interval)
                write_table(columns, temporary_output, delimiter)
                return
            elif simulate:
                values = predict_series.simulate_series(model, table)
            else:
                values = predict_series.predict_one_step(model, table)
        values = values.reshape(len(values), -1)
        names = _make_output_names(model, values.shape[1])
        write_table(append_columns(passthrough, names, values), temporary_output, delimiter)


def _predict_regression(
    model: Any, table: "Table", passthrough: dict[str, Any], level: float | None
) -> dict[str, Any]:
    """Return `passthrough`, the predictions and, given a `level`, the limits of their intervals."""
    from itlearn.cli._io.regression_columns import read_model_features, translate_column_errors
    from itlearn.cli._io.table_writer import append_columns

    X = read_model_features(table, _match_feature_columns(model, table, list(passthrough)), model)
    with translate_column_errors(table):
        parts = {"prediction": model.predict(X).reshape(len(X), -1)}
        if level is not None:
            limits = model.predict_interval(X, level).reshape(len(X), -1, 2)
            parts["lower"], parts["upper"] = limits[..., 0], limits[..., 1]
    columns = passthrough
    for prefix, values in parts.items():
        columns = append_columns(
            columns, _make_output_names(model, values.shape[1], prefix), values
        )
    return columns


def _predict_rows(model: Any, table: "Table", passthrough: list[str]) -> Any:
    from itlearn.cli._io.cluster_columns import read_mixed_columns

    names = _match_feature_columns(model, table, passthrough)
    if categories := getattr(model, "categories_", None):
        keys = list(model.coding_.factors)
        text_names = [name for name, key in zip(names, keys, strict=True) if key in categories]
        frame = read_mixed_columns(table, names, text_names)
        return model.predict(frame.set_axis(keys, axis="columns"))
    X = table.read_numbers(names)
    # The columns are already matched; scikit-learn would warn that `X` has no feature names.
    vars(model).pop("feature_names_in_", None)
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


def _match_feature_columns(model: Any, table: "Table", passthrough: list[str]) -> list[str]:
    """Match columns by name or, for a model fitted without feature names, by position."""
    if hasattr(model, "feature_names_in_"):
        return table.resolve_distinct_columns([str(name) for name in model.feature_names_in_])
    for names in table.columns, [name for name in table.columns if name not in passthrough]:
        if len(names) == model.n_features_in_:
            return names
    raise ValueError(
        f"the model has no column names, so {table.path} must hold its "
        f"{model.n_features_in_} features in order, not {len(table.columns)} columns"
    )


def _make_output_names(model: Any, n_outputs: int, prefix: str = "prediction") -> list[str]:
    if not hasattr(model, "predict"):
        return options.make_component_names(n_outputs)
    if n_outputs == 1:
        return [prefix]
    targets = getattr(model, "target_names_", getattr(model, "series_names_", None) or ())
    if len(targets) != n_outputs:
        targets = range(1, n_outputs + 1)
    return [f"{prefix}_{target}" for target in targets]
