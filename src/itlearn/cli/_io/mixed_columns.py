"""Reading of columns that may hold numbers, text and missing values."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itlearn.cli._errors import format_names
from itlearn.cli._io.column_selection import drop_identifier_columns, read_class_labels
from itlearn.cli._io.table import Table


def drop_mixed_identifiers(table: Table, names: list[str], text_names: list[str]) -> list[str]:
    """Remove numeric identifiers, and text that never repeats, with a warning."""
    texts = table.read_passthrough(text_names)
    if unique := [name for name, cells in texts.items() if len(set(cells)) == len(cells)]:
        warnings.warn(f"excluded {format_names(unique)} as an identifier or a date", stacklevel=2)
    remaining = [name for name in names if name not in unique]
    return drop_identifier_columns(table, remaining, keep_trends=False)


def read_mixed_columns(
    table: Table, names: Sequence[str], text_names: Sequence[str], remedy: str | None = None
) -> NDArray[Any]:
    """Return an (n_rows, len(names)) array, with strings in the columns `text_names`.

    A missing value raises a ValueError that suggests `remedy`, or is NaN or None without one.
    """
    is_numeric = np.array([name not in text_names for name in names])
    label_names = [name for name in names if name in text_names]
    table.prefetch_strings(label_names)
    labels = [read_class_labels(table, name, remedy) for name in label_names]
    if not is_numeric.any():
        return np.column_stack(labels)
    numbers = table.read_numbers([name for name in names if name not in text_names], not remedy)
    if not labels:
        return numbers
    values = np.empty((len(numbers), len(names)), dtype=object)
    values[:, is_numeric], values[:, ~is_numeric] = numbers, np.column_stack(labels)
    return values
