"""The arguments of a measure as typed columns, whether they are in memory or in Dask chunks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from itlearn._data import Dataset, as_dataset
from itlearn._data.categorical import Levels, encode_categorical_columns
from itlearn._data.columns import Column, format_column_name, read_columns, select_complete_rows
from itlearn._measures.estimate import Estimate, update_estimate
from itlearn._measures.variables import (
    apply_discrete_by_argument,
    resolve_column_types,
    select_jointly_complete_rows,
)
from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.lazy import is_dask_collection

_DASK_METHODS = ("auto", "parzen", "discrete")
NO_COLUMNS = np.arange(0)


class Table:
    """The columns of named arguments whose rows are paired.

    `method` and `options` are checked for Dask support before any data are read. Tables that share
    `levels` give equal labels equal codes.

    Attributes
    ----------
    columns : list of Column
        Every column at the rows of the dataset's sample, with its missing values.
    argument_indices : list of ndarray
        The indices into `columns` of each argument.
    is_fully_sampled : bool
        Whether `columns` hold every row.
    """

    def __init__(
        self,
        arguments: Mapping[str, Any],
        discrete: Any,
        nan_policy: str,
        method: str = "auto",
        options: Collection[str] = (),
        levels: Levels | None = None,
    ) -> None:
        self.nan_policy, self.is_fully_sampled = nan_policy, True
        if any(map(is_dask_collection, arguments.values())):
            _check_dask_support(method, options)
            self.dataset, columns = _sample_columns(arguments, nan_policy, levels)
            self.is_fully_sampled = self.dataset.is_fully_sampled
        else:
            columns = {n: _read_with_levels(v, n, levels) for n, v in arguments.items()}
        by_argument = apply_discrete_by_argument(columns, discrete)
        self.columns = [column for argument in by_argument for column in argument]
        stops = np.cumsum([len(argument) for argument in by_argument])
        self.argument_indices: list[Integers] = np.split(np.arange(stops[-1]), stops[:-1])

    @property
    def n_samples(self) -> int:
        """The number of rows, whether sampled or not."""
        return len(self.columns[0].values) if self.is_fully_sampled else self.dataset.n_samples

    @cached_property
    def dataset(self) -> Dataset:
        """All rows, with codes for labels. For Dask input, the constructor sets it."""
        return as_dataset({"columns": self.sample})

    @cached_property
    def sample(self) -> Floats:
        """The values of `columns`, as a matrix."""
        return np.column_stack([column.values for column in self.columns])

    def select_columns(self, index_sets: Sequence[Integers]) -> list[list[Column]]:
        """Return each set of columns at the sampled rows where no set has a missing value."""
        column_sets = [[self.columns[index] for index in indices] for indices in index_sets]
        return select_jointly_complete_rows(column_sets, self.nan_policy)

    def annotate_estimate(self, estimate: Estimate, indices: Integers | None = None) -> Estimate:
        """Give an estimate on Dask the number of rows that have the columns at `indices`.

        The fraction of complete rows is that of the sample, and they are taken as independent.
        """
        if self.is_fully_sampled:
            return estimate
        sample = self.sample if indices is None else self.sample[:, indices]
        n_samples = round(self.n_samples * float(np.isfinite(sample).all(axis=1).mean()))
        return update_estimate(estimate, n_samples=n_samples, n_effective=float(n_samples))

    def flag_categorical_columns(self, method: str, strict: bool) -> Mask:
        """Return which columns `method` treats as categorical; see `resolve_column_types`."""
        columns = [select_complete_rows([column], "omit")[0] for column in self.columns]
        return np.array(
            [resolve_column_types([c], method, strict)[0].is_categorical for c in columns]
        )


def _check_dask_support(method: str, options: Collection[str]) -> None:
    if method not in _DASK_METHODS:
        raise ValueError(f"Dask input takes method='parzen' or 'auto', not {method!r}")
    for option in options:
        if option != "bandwidth":
            raise ValueError(f"Dask input takes no option but bandwidth, not {option!r}")


def _read_with_levels(values: Any, name: str, levels: Levels | None) -> list[Column]:
    """Read columns in memory, with the codes of `levels`, which gains their new levels."""
    columns = read_columns(values, name)
    for index, column in enumerate(columns):
        if levels is not None and column.levels is not None:
            levels[index] = list(dict.fromkeys(levels.get(index, []) + column.levels))
            columns[index] = column.recode(levels[index])
    return columns


def _sample_columns(
    arguments: Mapping[str, Any], nan_policy: str, shared_levels: Levels | None
) -> tuple[Dataset, dict[str, list[Column]]]:
    """Put all arguments into one dataset, validate every row, and return the sampled columns."""
    encoded, schemas = {}, {}
    for name, values in arguments.items():
        if is_dask_collection(values):
            levels = {} if shared_levels is None else shared_levels
            encoded[name] = encode_categorical_columns(values, levels)
            schemas[name] = _make_empty_columns(values, name, levels)
        else:
            schemas[name] = _read_with_levels(values, name, shared_levels)
            encoded[name] = np.column_stack([column.values for column in schemas[name]])
    dataset = as_dataset(encoded)
    names = [column.name for columns in schemas.values() for column in columns]
    sample = iter(np.column_stack(dataset.sample(partial(_validate_chunk, names, nan_policy))).T)
    return dataset, {
        name: [replace(column, values=next(sample)) for column in columns]
        for name, columns in schemas.items()
    }


def _make_empty_columns(values: Any, name: str, levels: Levels) -> list[Column]:
    """Return the names and levels of the columns of a Dask collection, without any rows."""
    if not hasattr(values, "to_dask_array"):
        titles = range(values.shape[1]) if values.ndim == 2 else None
        dtypes = [np.dtype(float)] * len(titles or [name])
    elif values.ndim == 2:
        titles, dtypes = values.columns, list(values.dtypes)
    else:
        titles, dtypes = None, [values.dtype]
    names = [name] if titles is None else [format_column_name(name, title) for title in titles]
    return [
        Column(column_name, np.empty(0), None if dtype.kind in "iufcmM" else levels[index])
        for index, (column_name, dtype) in enumerate(zip(names, dtypes, strict=False))
    ]


def _validate_chunk(names: list[str], nan_policy: str, *blocks: Any) -> None:
    # Two complete rows are appended, because only the whole table needs to have that many.
    padded = np.vstack([np.column_stack(blocks), np.zeros((2, len(names)))])
    select_complete_rows([Column(*pair) for pair in zip(names, padded.T, strict=True)], nan_policy)
