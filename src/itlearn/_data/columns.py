"""Conversion of an array, list or DataFrame to continuous and categorical columns."""

import datetime
import numbers
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.lazy import check_in_memory
from itlearn._utils.parameter_validation import check_choice

MAX_DISCRETE_LEVELS = 32
NAN_POLICIES = ("raise", "omit")
_MAX_SMALL_INTEGER, _ROUNDING_STEP = 100, 10  # larger multiples of it are rounded measurements
_PREFIX_LENGTH = 256  # rows that show most continuous columns to be so, without a full sort
_MAX_EXACT_INTEGER = 2**53  # in a float
_MAX_MAGNITUDE = 1e150  # squares of larger values overflow


@dataclass(frozen=True)
class Column:
    """One column. `values` are numbers, or codes into `levels`; NaN marks a missing value."""

    name: str
    values: Floats
    levels: list[Any] | None = None
    discrete: bool | None = None  # None: infer from the values

    def __getitem__(self, rows: Mask | Integers | slice) -> "Column":
        return replace(self, values=self.values[rows])

    def concatenate(self, other: "Column") -> "Column":
        """Return the rows of this column and then of `other`, with one code for each level."""
        if (self.levels is None) != (other.levels is None):
            raise ValueError(f"{self.name} and {other.name} must both be numbers or both be labels")
        if self.levels is not None and other.levels is not None:
            other = other.recode(list(dict.fromkeys(self.levels + other.levels)))
        return replace(self, values=np.append(self.values, other.values), levels=other.levels)

    def recode(self, levels: list[Any]) -> "Column":
        """Return this categorical column with codes into `levels`, a superset of its own."""
        new_codes = {level: code for code, level in enumerate(levels)}
        lookup = np.array([*(new_codes[level] for level in self.levels or []), np.nan])
        codes = np.nan_to_num(self.values, nan=-1).astype(np.intp)
        return replace(self, values=lookup[codes], levels=levels)

    @cached_property
    def is_valid(self) -> bool:
        """Whether no value is missing, infinite or too large."""
        return bool(np.abs(self.values).max(initial=0) < _MAX_MAGNITUDE)

    @property
    def is_constant(self) -> bool:
        return bool(self.values[0] == self.values[-1] and not np.ptp(self.values))

    @cached_property
    def is_categorical(self) -> bool:
        """Whether to count the values: by default, if at most min(32, sqrt(2 N)) are distinct.

        This selects an estimator. Whether an entropy is discrete depends on `is_discrete`.
        """
        if self.levels is not None or self.discrete is not None:
            return self.levels is not None or bool(self.discrete)
        return self._has_few_levels(MAX_DISCRETE_LEVELS)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether the values are labels, counts or codes, and not measurements.

        Whole numbers are, unless they are large and all round, like prices in thousands. The
        number of distinct values does not matter.
        """
        if self.levels is not None or self.discrete is not None:
            return self.is_categorical
        if self.is_constant:
            return True
        prefix_and_all = self.values[:_PREFIX_LENGTH], self.values
        if any((rows != np.rint(rows)).any() for rows in prefix_and_all):
            return False
        is_small = np.abs(self.values).max() <= _MAX_SMALL_INTEGER
        return bool(is_small or any(np.any(rows % _ROUNDING_STEP) for rows in prefix_and_all))

    @cached_property
    def has_few_levels(self) -> bool:
        """Whether at most sqrt(2 N) values are distinct, so that counts estimate their entropy."""
        return self._has_few_levels(np.inf)

    def _has_few_levels(self, max_levels: float) -> bool:
        max_levels = min(max_levels, np.sqrt(2 * len(self.values)))
        return (
            len(np.unique(self.values[:_PREFIX_LENGTH])) <= max_levels
            and len(self.distinct_values) <= max_levels
            and (len(self.values) > 2 or self.is_constant)
        )

    @cached_property
    def distinct_values(self) -> Floats:
        return np.unique(self.values)

    @cached_property
    def codes(self) -> Integers:
        return np.searchsorted(self.distinct_values, self.values)


def read_columns(table: Any, name: str) -> list[Column]:
    """Split `table` into columns; a vector is one column. `name` is for error messages."""
    check_in_memory(table, name)
    if hasattr(table, "columns") and hasattr(table, "iloc"):
        titles, raw = list(table.columns), [table.iloc[:, j] for j in range(table.shape[1])]
    elif hasattr(table, "get_columns"):  # a polars DataFrame
        titles, raw = list(table.columns), table.get_columns()
    elif hasattr(table, "isna") or hasattr(table, "is_null"):
        return [_read_column(table, name)]
    else:
        array = _as_array(table, name)
        if array.ndim == 1:
            return [_read_column(array, name)]
        titles, raw = list(range(array.shape[1])), list(array.T)
    if not raw:
        raise ValueError(f"{name} has no columns")
    return [_read_column(v, format_column_name(name, t)) for t, v in zip(titles, raw, strict=True)]


def format_column_name(argument: str, title: Any) -> str:
    """Return the name of one column of an argument, as the subject of an error message."""
    return f"{argument}, column {title!r},"


class TooFewRowsError(ValueError):
    """Too few complete rows remain for an estimate."""


def select_complete_rows(columns: list[Column], nan_policy: str) -> list[Column]:
    """Validate the columns' lengths and values, and apply `nan_policy`."""
    check_choice("nan_policy", nan_policy, NAN_POLICIES)
    first, missing = columns[0], np.zeros(len(columns[0].values), dtype=bool)
    for column in columns:
        if len(column.values) != len(missing):
            raise ValueError(
                f"{column.name} has {len(column.values)} rows, but {first.name} has {len(missing)}"
            )
        if column.is_valid:
            continue
        is_nan, is_too_large = np.isnan(column.values), np.abs(column.values) >= _MAX_MAGNITUDE
        if is_too_large.any():
            cause = (
                "infinity"
                if np.isinf(column.values[is_too_large.argmax()])
                else f"a value past {_MAX_MAGNITUDE:g}"
            )
            raise ValueError(f"{column.name} contains {cause} (row {is_too_large.argmax()})")
        if is_nan.any() and nan_policy == "raise":
            raise ValueError(
                f"{column.name} contains NaN or a missing value (row {is_nan.argmax()}); "
                "pass nan_policy='omit' to omit such rows"
            )
        missing |= is_nan
    n_samples = len(missing) - np.count_nonzero(missing)
    if n_samples < 2:
        complete = "complete " * bool(missing.any())
        raise TooFewRowsError(
            f"{first.name} has {n_samples} {complete}row(s); at least 2 are needed"
        )
    return [column[~missing] for column in columns] if missing.any() else columns


def apply_discrete(columns: list[Column], discrete: Any) -> list[Column]:
    """Set each column's `discrete` from None, a boolean, or one of those for each column."""
    if isinstance(discrete, str) and discrete == "auto":
        discrete = None
    flags = list(discrete) if np.iterable(discrete) else [discrete] * len(columns)
    if len(flags) != len(columns) or not all(
        f is None or isinstance(f, bool | np.bool_) for f in flags
    ):
        raise ValueError(
            f"discrete must be True, False, None or {len(columns)} of those, not {discrete!r}"
        )
    return [replace(column, discrete=flag) for column, flag in zip(columns, flags, strict=True)]


def convert_to_seconds(values: Any) -> Any:
    """Convert a NumPy or Dask array of durations, or of dates since 1970, to seconds."""
    origin = np.datetime64(0, "s") if values.dtype.kind == "M" else np.timedelta64(0, "s")
    return (values - origin) / np.timedelta64(1, "s")


def _as_array(table: Any, name: str) -> np.ndarray[Any, Any]:
    try:
        array = np.asanyarray(table.toarray() if issparse(table) else table)
        if array.dtype.kind == "U" and isinstance(table, list | tuple):
            array = np.array(table, dtype=object)  # or NumPy would convert numbers to text
    except ValueError:
        raise ValueError(f"{name} has rows of unequal lengths") from None
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a vector or a matrix of rows, not of shape {array.shape}")
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def _convert_objects(values: np.ndarray[Any, Any], missing: Mask) -> np.ndarray[Any, Any]:
    """Convert objects that are all numbers, all dates or all durations to a numeric dtype."""
    types = set(map(type, values[~missing]))
    if all(issubclass(t, numbers.Number) and not issubclass(t, bool) for t in types):
        is_complex = any(issubclass(t, complex) for t in types)
        return np.where(missing, np.nan, values).astype(complex if is_complex else float)
    if any(all(issubclass(t, kind) for t in types) for kind in (datetime.date, datetime.timedelta)):
        pairs = zip(values, missing, strict=True)
        return np.array([np.nan if is_missing else _as_seconds(v) for v, is_missing in pairs])
    return values


def _as_seconds(value: datetime.date | datetime.timedelta) -> float:
    """Return a duration, or the time since 1970; a date without a time zone is taken as UTC."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if value != value:  # pandas' NaT
        return np.nan
    if not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return value.replace(tzinfo=value.tzinfo or datetime.UTC).timestamp()


def _read_column(raw: Any, name: str) -> Column:
    """Convert a vector to floats, or to codes and levels. Dates and durations become seconds."""
    is_categorical = str(raw.dtype) == "category"
    if hasattr(raw, "is_null"):  # polars has dtypes of its own, and converts null to NaN or None
        raw = np.asarray(raw)
    missing = np.array(raw.isna() if hasattr(raw, "isna") else np.ma.getmaskarray(raw))
    if raw.dtype.kind == "M" and hasattr(raw, "to_numpy"):
        raw = raw.to_numpy(dtype="datetime64[us]")
    values = np.asarray(raw)
    if values.dtype.kind in "mM" and not is_categorical:
        values = convert_to_seconds(values)
    if values.dtype.kind == "O":
        missing |= np.array([v is None or (isinstance(v, float) and v != v) for v in values], bool)
        values = values if is_categorical else _convert_objects(values, missing)
    if values.dtype.kind == "c":
        raise ValueError(f"{name} has complex values; pass real and imaginary parts as columns")
    # Larger identifiers could collide as floats.
    exceeds_float_precision = (
        values.dtype.kind in "iu" and values.size and values.max() > _MAX_EXACT_INTEGER
    )
    if exceeds_float_precision and len(np.unique(values.astype(float))) < len(np.unique(values)):
        is_categorical = True
    if values.dtype.kind in "iuf" and not is_categorical:
        floats = values.astype(float, copy=False)
        return Column(name, np.where(missing, np.nan, floats) if missing.any() else floats)
    level_codes: dict[Any, int] = {}
    codes = np.full(len(values), np.nan)
    try:
        codes[~missing] = [
            level_codes.setdefault(v, len(level_codes)) for v in values[~missing].tolist()
        ]
    except TypeError as error:
        raise ValueError(
            f"{name} holds a value that is neither number nor label: {error}"
        ) from None
    return Column(name, codes, list(level_codes))
