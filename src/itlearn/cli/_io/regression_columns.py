"""A table's columns as the DataFrame that a regressor takes, and its errors in the file's terms."""

import re
import shlex
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from itlearn.cli._io.number_format import is_number
from itlearn.cli._io.table import MISSING_VALUE_MARKERS, Table
from itlearn.utils import ColumnError

_MAX_COUNTS_SHOWN = 5
_NUMERIC_LEVEL = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9])?")


def find_label_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Return those of `names` in which most filled cells are not numbers.

    In any other column, a cell that is not a number is an error when it is read.
    """
    table.find_text_columns(names)  # parses them all in one pass
    label_columns = []
    for name in names:
        is_parsed = ~np.isnan(table.read_unchecked(name))
        if not is_parsed.all():
            cells = pd.Series(table.read_strings(name)[~is_parsed])
            cells = cells[~cells.isin(MISSING_VALUE_MARKERS)]
            # A number whose decimal mark is ambiguous has not been parsed, but is no label.
            n_labels = sum(n for cell, n in cells.value_counts().items() if not is_number(cell))
            label_columns += [name] if n_labels >= max(is_parsed.sum(), 1) else []
    return label_columns


def read_frame(table: Table, names: Sequence[str], label_columns: Collection[str]) -> Any:
    """Read `label_columns` as text and the other `names` as numbers, with NaN where missing."""
    numeric = [name for name in names if name not in label_columns]
    values = table.read_numbers(numeric, allow_missing=True) if numeric else None
    columns = {} if values is None else dict(zip(numeric, values.T, strict=True))
    for name in names:
        if name in label_columns:
            labels = pd.Series(table.read_strings(name), dtype=object).str.strip()
            columns[name] = labels.where(labels != "")
    return pd.DataFrame({name: columns[name] for name in names}, copy=False)


def read_model_features(table: Table, names: Sequence[str], model: Any) -> Any:
    """Read the columns `names` as a regressor's features, in the types that it was fitted on."""
    # Levels that are all numbers are read as numbers, so that "1,0" matches the level 1.
    text_columns = {
        name
        for name in model.label_columns_
        if not all(map(_NUMERIC_LEVEL.fullmatch, model.categories_.get(name, [""])))
    }
    pairs = zip(names, getattr(model, "feature_names_in_", names), strict=True)
    frame = read_frame(table, names, [name for name, key in pairs if key in text_columns])
    if model.missing != "drop":
        check_complete(table, frame)
    if hasattr(model, "feature_names_in_"):
        return frame.set_axis(model.feature_names_in_, axis="columns")
    return frame.to_numpy()


def warn_of_missing_markers(frame: Any, label_columns: Sequence[str]) -> None:
    """Warn if a level, such as "NA", may stand for a missing value."""
    for name in label_columns:
        if markers := sorted(set(frame[name].dropna()) & set(MISSING_VALUE_MARKERS)):
            message = f"{markers[0]!r} is a level of {name!r}; if it means missing, empty its cells"
            warnings.warn(message, stacklevel=2)


def check_complete(table: Table, frame: Any) -> None:
    """Raise ValueError with the first missing cell of `frame`, and the count in each column."""
    is_missing = frame.isna()
    if not (is_incomplete := is_missing.any(axis="columns").to_numpy()).any():
        return
    row = int(is_incomplete.argmax())
    location = table.format_location(row, is_missing.iloc[row].idxmax())
    counts = is_missing.sum().sort_values(ascending=False, kind="stable")
    counts = counts[counts > 0]
    shown = [f"{count:,} in {name!r}" for name, count in counts[:_MAX_COUNTS_SHOWN].items()]
    raise ValueError(
        f"{location} is empty or marked as missing; pass --omit-missing to omit the "
        f"{is_incomplete.sum():,} of {len(frame):,} rows that are incomplete "
        f"({', '.join(shown + ['...'] * (len(counts) > _MAX_COUNTS_SHOWN))})"
    )


def _translate_remedy(remedy: str, name: str) -> str:
    """Return `remedy` with a regression command's options in place of Python's parameters."""
    if "handle_unknown" in remedy:
        return "pass --ignore-unknown to predict such rows at the average level"
    if "categorical dtype" in remedy:
        return f"pass --ignore {name}, or --categorical {name} if its values are levels"
    return remedy


@contextmanager
def translate_column_errors(
    table: Any, translate_remedy: Callable[[str, str], str] = _translate_remedy
) -> Iterator[None]:
    """Reword a ColumnError with its location in the file.

    `translate_remedy` takes the error's remedy and the column's name, quoted for a shell.
    """
    try:
        yield
    except ColumnError as error:
        location = f"{table.path}: column {error.column!r}"
        if error.row is not None:
            location = table.format_location(error.row, error.column)
        remedy = translate_remedy(error.remedy, shlex.quote(error.column))
        raise ValueError(f"{location}: {error.cause}; {remedy}") from None
