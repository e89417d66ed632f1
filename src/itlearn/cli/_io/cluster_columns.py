"""A table's columns as the input of a clustering estimator."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pandas as pd

from itlearn.cli._io.column_selection import (
    drop_identifier_columns,
    read_class_labels,
    select_feature_columns,
)
from itlearn.cli._io.regression_columns import find_label_columns, translate_column_errors
from itlearn.cli._io.table import Table


def read_features(
    table: Table, features: Sequence[str], ignore: Sequence[str], *, allow_text: bool
) -> Any:
    """Return a DataFrame of the columns to cluster on."""
    requested, ignored = table.resolve_columns(features), table.resolve_columns(ignore)
    names = [name for name in requested or table.columns if name not in ignored]
    if not names:
        raise ValueError(f"{table.path} has no column left to cluster on")
    text_names = find_label_columns(table, names) if allow_text else []
    numeric_names = select_feature_columns(table, requested, [*ignored, *text_names])
    if not features:
        numeric_names = drop_identifier_columns(table, numeric_names, keep_trends=False)
    selected = {*numeric_names, *text_names}
    frame = read_mixed_columns(table, [name for name in names if name in selected], text_names)
    if len(frame) < 2:
        raise ValueError(f"{table.path} has one row; clustering needs at least two")
    return frame


def read_mixed_columns(table: Table, names: Sequence[str], text_names: Collection[str]) -> Any:
    """Return a DataFrame of `names`, all numeric but `text_names`. An empty cell is an error."""
    numeric_names = [name for name in names if name not in text_names]
    if len(numeric_names) == len(names):
        return pd.DataFrame(table.read_numbers(names), columns=list(names), copy=False)
    values: Any = table.read_numbers(numeric_names).T if numeric_names else []
    columns = dict(zip(numeric_names, values, strict=True))
    columns |= {name: read_class_labels(table, name, "remove the row") for name in text_names}
    return pd.DataFrame({name: columns[name] for name in names})


def suggest_ignoring_column(table: Table) -> AbstractContextManager[None]:
    """Reword a ColumnError with its location in the file, and with --ignore as the remedy."""
    return translate_column_errors(table, lambda _, name: f"correct it, or pass --ignore {name}")
