"""The table reader: columns by name, as validated numbers or as strings."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from itlearn.cli._io.header import Header
from itlearn.cli._io.number_format import find_unit, is_number, parse_numbers
from itlearn.cli._io.sources import TableSchema, create_view
from itlearn.cli._typing import Floats, Mask

MISSING_VALUE_MARKERS = ["", "?", "#N/A", "N/A", "n/a", "NA", "NaN", "nan", "NULL", "null"]
# For each decimal mark, a fast cast of the plain numbers in text; `parse_numbers` reads the rest.
# DuckDB alone would read "2020_01" as 202001.
_CAST_SQL = {
    "point": "CASE WHEN NOT contains({0}, '_') THEN try_cast({0} AS DOUBLE) END",
    "comma": "CASE WHEN NOT contains({0}, '_') AND NOT contains({0}, '.') "
    "THEN try_cast(replace({0}, ',', '.') AS DOUBLE) END",
    None: "CASE WHEN NOT contains({0}, '_') AND NOT contains({0}, '.') "
    "THEN try_cast({0} AS DOUBLE) END",
}
_MAX_QUOTED_CELL_LENGTH = 40
_MIN_ROWS_ABOVE_TOTALS = 5
_TOTALS_RTOL = 1e-5
_TOTALS_ERROR_RATIO = 3  # of the last row to the largest other; too large to occur by chance


@contextmanager
def open_table(
    path: Path, decimal: str | None = None, encoding: str | None = None
) -> Iterator["Table"]:
    """Open a table file, or "-". `decimal` is "point", "comma" or None to detect the mark."""
    with TemporaryDirectory(prefix="itlearn-") as temporary_directory:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": temporary_directory,
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            schema = None
            try:
                schema = create_view(path, connection, Path(temporary_directory), encoding)
                yield Table(path, connection, schema, decimal)
            except duckdb.Error as error:
                cause = schema and schema.describe_malformed_row and schema.describe_malformed_row()
                cause = cause or "cannot be read: " + str(error).partition("\n")[0]
                raise ValueError(f"{path}: {cause}") from error
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                    raise KeyboardInterrupt from error
                raise


class Table(Header):
    """An open table. Its methods take exact names, as `resolve_column` returns them."""

    def __init__(
        self,
        path: Path,
        connection: duckdb.DuckDBPyConnection,
        schema: TableSchema,
        decimal: str | None,
    ) -> None:
        super().__init__(path, schema.names, schema.index_columns)
        self._connection = connection
        self._schema = schema
        self._decimal = decimal or schema.decimal
        self._parsed: dict[str, Floats] = {}
        self._strings: dict[str, NDArray[np.object_]] = {}

    def find_text_columns(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that contain no number: labels, dates or empty columns."""
        self._parse_columns(names)
        all_nan = (name for name in names if np.isnan(self._parsed[name]).all())
        if not self._schema.parses_text:
            return list(all_nan)
        return [name for name in all_nan if not is_number(self._read_cell(0, name))]

    def read_numbers(self, names: Sequence[str], allow_missing: bool = False) -> Floats:
        """Return an (n_rows, len(names)) array; raise ValueError at the first non-finite cell.

        With `allow_missing`, an empty cell or a missing value marker such as "NA" gives NaN.
        """
        self._parse_columns(names)
        columns = [self._parsed.pop(name) for name in names]
        values = np.stack(columns, axis=1)
        is_valid = np.isfinite(values)
        if allow_missing:
            incomplete = np.flatnonzero(~is_valid.all(axis=0)).tolist()
            markers = tuple(MISSING_VALUE_MARKERS)
            queries = [f"{self._build_string_sql(names[i])} IN {markers}" for i in incomplete]
            for column, is_missing in zip(incomplete, self._fetch_columns(queries), strict=True):
                is_valid[:, column] |= is_missing
        self._check_cells(is_valid, names)
        sums = np.array([column[:-1].sum() for column in columns])
        max_abs = np.array([_compute_max_abs(column[:-1]) for column in columns])
        self._check_totals_row(len(values) - 1, sums, max_abs, values[-1])
        return values

    def read_unchecked(self, name: str) -> Floats:
        """Return a column without validation, with NaN for each cell that is not a number."""
        self._parse_columns([name])
        return self._parsed[name]

    def iter_blocks(self, names: Sequence[str], block_size: int) -> Iterator[Floats]:
        """Yield the result of `read_numbers` in blocks of `block_size` rows, in constant memory."""
        expressions = [*map(self._build_number_sql, names), *map(self._build_uncast_sql, names)]
        n_rows, (sums, max_abs, last_row) = 0, np.zeros((3, len(names)))
        # A separate cursor leaves the connection free to describe an invalid cell.
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT {', '.join(expressions)} FROM cells")
            while batch := cursor.fetchmany(block_size):
                numbers, cells = np.hsplit(np.array(batch, object), 2)
                values = numbers.astype(float)
                if self._schema.parses_text:
                    self._parse_uncast_cells(values, cells)
                self._check_cells(np.isfinite(values), names, n_rows)
                body, last_row = np.vstack([last_row, values[:-1]]), values[-1]
                sums, max_abs = sums + body.sum(axis=0), np.fmax(max_abs, _compute_max_abs(body))
                n_rows += len(batch)
                yield values
        self._check_totals_row(n_rows - 1, sums, max_abs, last_row)

    def read_strings(self, name: str) -> NDArray[np.object_]:
        """Return a column as stripped strings, with "" for an empty cell."""
        return self._read_string_columns([name])[name]

    def prefetch_strings(self, names: Sequence[str]) -> None:
        """Cache columns in one pass over the file, until `read_strings` reads each."""
        pending = [name for name in names if name not in self._strings]
        arrays = self._fetch_columns([self._build_string_sql(name) for name in pending])
        self._strings.update(zip(pending, arrays, strict=True))

    def read_passthrough(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Return columns to copy to an output table, unchanged except for decimal commas."""
        columns = self._read_string_columns(names)
        if self._decimal == "point":
            return columns
        with_marks = [
            name for name in columns if any("," in cell or "." in cell for cell in columns[name])
        ]
        self._parse_columns(with_marks)
        for name in with_marks:
            if (np.isfinite(self._parsed[name]) | (columns[name] == "")).all():
                columns[name] = self._parsed[name]
        return columns

    def format_location(self, row: int, name: str) -> str:
        """Return the file, row, line and column of a cell for a message. `row` is zero-based."""
        find_line_number = self._schema.find_line_number
        line = f" (line {find_line_number(row)})" if find_line_number else ""
        return f"{self.path}: row {row + 1}{line}, column {name!r}"

    def _check_cells(self, is_valid: Mask, names: Sequence[str], row_offset: int = 0) -> None:
        if not is_valid.all():
            row, column = divmod(int(is_valid.argmin()), len(names))
            raise ValueError(self._describe_invalid_cell(row_offset + row, names[column]))

    def _check_totals_row(
        self, n_rows: int, sums: Floats, max_abs: Floats, last_row: Floats
    ) -> None:
        """Raise or warn if `last_row` equals the column `sums` of the `n_rows` rows above it."""
        if n_rows < _MIN_ROWS_ABOVE_TOTALS or not np.allclose(sums, last_row, _TOTALS_RTOL, atol=0):
            return
        # Centred or sparse columns can match by chance, but their last value is not the largest.
        if (np.abs(last_row) > max_abs).any():
            message = f"{self.path}: the last row is the sum of the others; if a total, remove it"
            if (np.abs(last_row) > _TOTALS_ERROR_RATIO * max_abs).any():
                raise ValueError(message)
            warnings.warn(message, stacklevel=3)

    def _fetch_columns(self, expressions: Sequence[str], view: str = "cells") -> list[NDArray[Any]]:
        """Evaluate SQL `expressions` in one query, since each query reads the whole file."""
        if not expressions:
            return []
        aliased = (f"{expression} AS result{i}" for i, expression in enumerate(expressions))
        arrays = self._connection.sql(f"SELECT {', '.join(aliased)} FROM {view}").fetchnumpy()
        return list(map(np.asarray, arrays.values()))

    def _read_string_columns(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        self.prefetch_strings(names)
        return {name: np.asarray(self._strings.pop(name), object) for name in dict.fromkeys(names)}

    def _parse_columns(self, names: Sequence[str]) -> None:
        """Cache the columns as floats, with NaN for each cell that is not a number."""
        pending = [name for name in dict.fromkeys(names) if name not in self._parsed]
        labels = [n for n in pending if self._column_index[n] in self._schema.label_columns]
        others = [name for name in pending if name not in labels]
        self._fetch_numbers_and_labels(others, labels)
        if not self._schema.parses_text:
            return
        uncast = [name for name in others if np.isnan(self._parsed[name]).any()]
        arrays = self._fetch_columns([self._build_uncast_sql(name) for name in uncast])
        cells = dict(zip(uncast, arrays, strict=True))
        for name in labels:  # these may still hold booleans, or numbers in later rows
            cells[name] = self._strings[name]
            self._parsed[name] = np.full(len(cells[name]), np.nan)
        for name, column_cells in cells.items():
            units = self._parse_uncast_cells(self._parsed[name], column_cells)
            if len(units - {""}) > 1 or units == {"%", ""}:
                warnings.warn(
                    f"{self.path}: the cells of {name!r} differ in their unit "
                    f"({', '.join(sorted(units - {''}))}); each was read as the number "
                    "that is written",
                    stacklevel=2,
                )

    def _fetch_numbers_and_labels(self, numeric: Sequence[str], labels: Sequence[str]) -> None:
        """Cache the plain numbers of `numeric` and the strings of `labels` in one pass."""
        strings, arrays = [self._build_string_sql(name) for name in labels], []
        if self._schema.has_typed_view and self._decimal == "point":
            doubles = [f"coalesce(c{self._column_index[name]}, 'nan'::DOUBLE)" for name in numeric]
            # The CSV reader converts faster than a cast, but fails at any other text.
            with suppress(duckdb.ConversionException):
                arrays = self._fetch_columns(doubles + strings, "typed_cells")
        arrays = arrays or self._fetch_columns([*map(self._build_number_sql, numeric), *strings])
        self._parsed.update(zip(numeric, arrays[: len(numeric)], strict=True))
        self._strings.update(zip(labels, arrays[len(numeric) :], strict=True))

    def _parse_uncast_cells(self, values: Floats, cells: NDArray[Any]) -> set[str]:
        """Replace each NaN in `values` by parsing its cell; return the units that occur."""
        is_uncast = np.isnan(values)
        uncast_cells = cells[is_uncast].tolist()
        if not (numbers := parse_numbers(set(uncast_cells), self._decimal)):
            return set()
        units = {find_unit(cell) for cell, number in numbers.items() if number}
        units |= {""} if values[~is_uncast].any() else set()
        values[is_uncast] = [numbers.get(cell, np.nan) for cell in uncast_cells]
        return units

    def _build_number_sql(self, name: str) -> str:
        """Return SQL for the stored number, else the fast cast of the text, else NaN."""
        index = self._column_index[name]
        attempts = [self._schema.stored_numbers.get(index, "NULL")]
        if self._schema.parses_text:
            attempts.append(_CAST_SQL[self._decimal].format(f"c{index}"))
        return f"coalesce({', '.join(attempts)}, 'nan'::DOUBLE)"

    def _build_uncast_sql(self, name: str) -> str:
        """Return SQL for the text of the cells in which `_build_number_sql` finds no number."""
        number, string = self._build_number_sql(name), self._build_string_sql(name)
        return f"CASE WHEN isnan({number}) THEN {string} END"

    def _build_string_sql(self, name: str) -> str:
        return f"coalesce(trim(c{self._column_index[name]}::VARCHAR), '')"

    def _read_cell(self, row: int, name: str) -> str:
        query = f"SELECT {self._build_string_sql(name)} FROM cells LIMIT 1 OFFSET {row}"
        return str(self._connection.sql(query).fetchall()[0][0])

    def _describe_invalid_cell(self, row: int, name: str) -> str:
        cell, location = self._read_cell(row, name), self.format_location(row, name)
        if not cell:
            return f"{location} is empty; fill it in or remove the row"
        if not (
            self._schema.parses_text or self._column_index[name] in self._schema.stored_numbers
        ):
            return f"{location}: {cell[:_MAX_QUOTED_CELL_LENGTH]!r} is not stored as a number"
        if not (is_number(cell) and {",", "."} & set(cell)):
            return f"{location}: {cell[:_MAX_QUOTED_CELL_LENGTH]!r} is not a finite number"
        if self._decimal:
            return f"{location}: {cell!r} is not a finite number with a decimal {self._decimal}"
        return f"{location}: {cell!r} is ambiguous; pass --decimal point or --decimal comma"


def _compute_max_abs(rows: Floats) -> Floats:
    return np.asarray(np.abs(rows).max(axis=0, initial=0))
