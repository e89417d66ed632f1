"""Variables as the estimators take them: continuous columns, and one joint code for the labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from itlearn._data.columns import (
    Column,
    TooFewRowsError,
    apply_discrete,
    read_columns,
    select_complete_rows,
)
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.lazy import check_in_memory

MIN_ROWS_PER_LEVEL = 4  # on average, for numbers to be tried as labels
_MIN_ROWS_PER_CELL, _MIN_ROWS_PER_PAIR_CELL, _SMALL_TABLE_CELLS = 10, 3, 8
_MAX_COUNTED_CODES_PER_ROW = 4  # with more, a sort is faster than a table of counts


@dataclass(frozen=True)
class Variable:
    """A sample of one variable, which may have continuous and categorical columns."""

    continuous: Floats  # (n_samples, n_continuous), where n_continuous may be 0
    codes: Integers  # consecutive from 0; all 0 if there is no categorical column

    @classmethod
    def from_continuous(cls, x: Floats) -> Self:
        """Return a variable without categorical columns."""
        return cls(x, np.zeros(len(x), dtype=np.intp))

    def make_constant(self) -> "Variable":
        """Return a constant variable with the same number of rows."""
        return Variable.from_continuous(self.continuous[:, :0])

    def __getitem__(self, rows: Integers | slice) -> "Variable":
        if isinstance(rows, slice) and rows == slice(None):
            return self
        return Variable(self.continuous[rows], encode_jointly([self.codes[rows]]))

    @property
    def n_continuous(self) -> int:
        return int(self.continuous.shape[1])

    @property
    def has_categorical(self) -> bool:
        return bool(self.codes.any())

    @property
    def is_constant(self) -> bool:
        return not (self.n_continuous or self.has_categorical)


def concatenate_variables(*variables: Variable) -> Variable:
    """Return the joint variable of all columns."""
    return Variable(
        np.hstack([v.continuous for v in variables]), encode_jointly([v.codes for v in variables])
    )


def encode_jointly(columns: Sequence[Integers]) -> Integers:
    """Return consecutive codes for the distinct combinations of the codes in `columns`."""
    codes = np.zeros(len(columns[0]), dtype=np.intp)
    for column in filter(np.count_nonzero, columns):
        codes = codes * (column.max() + 1) + column
        if codes.max() < _MAX_COUNTED_CODES_PER_ROW * len(codes):
            codes = np.cumsum(np.bincount(codes) > 0)[codes] - 1
        else:
            codes = np.unique(codes, return_inverse=True)[1]
    return codes


def read_columns_by_argument(arguments: Mapping[str, Any], discrete: Any) -> list[list[Column]]:
    """Return the columns of each argument, with missing values in place."""
    columns = {name: read_columns(values, name) for name, values in arguments.items()}
    return apply_discrete_by_argument(columns, discrete)


def check_arguments_in_memory(arguments: Mapping[str, Any], function_name: str) -> None:
    """Raise ValueError if an argument is a Dask collection."""
    for name, values in arguments.items():
        check_in_memory(values, name, function_name)


def apply_discrete_by_argument(
    arguments: Mapping[str, list[Column]], discrete: Any
) -> list[list[Column]]:
    """Apply `discrete`: one value for all, or an entry for each argument or for each column."""
    column_sets = list(arguments.values())
    entries = [discrete] * len(column_sets)
    if len(column_sets) > 1 and np.iterable(discrete) and not isinstance(discrete, str):
        entries, ends = list(discrete), np.cumsum([len(columns) for columns in column_sets])
        if len(entries) == ends[-1]:
            entries = [
                entries[end - len(columns) : end] if len(columns) > 1 else entries[end - 1]
                for columns, end in zip(column_sets, ends, strict=True)
            ]
        elif len(entries) != len(column_sets):
            raise ValueError(
                f"discrete needs one entry for each of {', '.join(arguments)}, or for each of "
                f"their {ends[-1]} columns"
            )
    return [apply_discrete(*pair) for pair in zip(column_sets, entries, strict=True)]


def select_jointly_complete_rows(
    column_sets: list[list[Column]], nan_policy: str
) -> list[list[Column]]:
    """Apply `nan_policy` to all sets of columns together, so that their rows stay paired."""
    complete = iter(
        select_complete_rows([column for columns in column_sets for column in columns], nan_policy)
    )
    return [[next(complete) for _ in columns] for columns in column_sets]


def read_complete_columns(
    arguments: Mapping[str, Any], discrete: Any, nan_policy: str
) -> list[list[Column]]:
    """Return the validated columns of each argument, without missing values."""
    return select_jointly_complete_rows(read_columns_by_argument(arguments, discrete), nan_policy)


def resolve_column_types(columns: list[Column], method: str, strict: bool = True) -> list[Column]:
    """Set the type of the numeric columns that `discrete` left open.

    A named `method` may imply the type. A measure is `strict` if its value depends on the type, as
    an entropy does: measurements are then continuous, however few their values. Otherwise a column
    with few values is counted, by the methods that take both types.
    """
    if not strict and method in ("auto", "knn", "parzen"):
        return columns

    def resolve(column: Column) -> Column:
        if method != "auto":
            return replace(column, discrete=method == "discrete")
        if not column.is_discrete:
            return replace(column, discrete=False)
        if len(columns) == 1 and column.has_few_levels:
            return replace(column, discrete=True)
        # A discrete entropy is the differential one of values that are jittered over a step of 1.
        n_levels = len(column.distinct_values)
        if MIN_ROWS_PER_LEVEL * n_levels > len(column.values) and not column.has_few_levels:
            return column
        return replace(column, values=column.codes.astype(float))

    return [c if c.discrete is not None or c.levels is not None else resolve(c) for c in columns]


def may_hold_codes(column: Column) -> bool:
    """Return whether a column's whole numbers repeat often enough to be taken as labels."""
    return column.is_discrete and column.has_few_levels


def get_entropy_type(columns: list[Column], method: str) -> str:
    """Return whether the entropy of `columns` is "discrete", "differential" or "mixed"."""
    flags = {
        c.is_discrete
        for c in (columns if method == "auto" else resolve_column_types(columns, method))
    }
    return "mixed" if len(flags) > 1 else "discrete" if any(flags) else "differential"


def as_variable(columns: list[Column], keep_constants: bool = False) -> Variable:
    """Combine `columns`. A constant is dropped, unless it is continuous and `keep_constants`."""
    return as_variables([columns], keep_constants)[0]


def as_variables(column_sets: list[list[Column]], keep_constants: bool = False) -> list[Variable]:
    """Combine each set of columns, deciding their types jointly; see `as_variable`."""
    n_samples = len(column_sets[0][0].values)
    zeros = np.zeros(n_samples, dtype=np.intp)
    labels = [
        column.codes for columns in column_sets for column in columns if column.is_categorical
    ]
    # If the joint table is too sparse to count, numeric columns are treated as continuous.
    is_sparse = len(labels) > 1 and encode_jointly(labels).max() > max(
        n_samples / (_MIN_ROWS_PER_CELL if len(labels) > 2 else _MIN_ROWS_PER_PAIR_CELL),
        _SMALL_TABLE_CELLS,
    )

    def make_variable(columns: list[Column]) -> Variable:
        kept = [
            c for c in columns if not c.is_constant or (keep_constants and not c.is_categorical)
        ]
        flags = [
            c.is_categorical and (not is_sparse or c.levels is not None or bool(c.discrete))
            for c in kept
        ]
        continuous = [column.values for column, flag in zip(kept, flags, strict=True) if not flag]
        codes = encode_jointly(
            [zeros, *(c.codes for c, flag in zip(kept, flags, strict=True) if flag)]
        )
        return Variable(np.array(continuous).reshape(len(continuous), n_samples).T, codes)

    return list(map(make_variable, column_sets))


def check_not_identifier(variable: Variable, name: str) -> None:
    """Raise ValueError if no label of `variable` repeats."""
    if variable.codes.max() + 1 == len(variable.codes):
        raise TooFewRowsError(
            f"every label in {name} is unique, as in an identifier, so its information cannot be "
            "estimated; omit it, or pass numbers as numbers"
        )
