"""Integer codes for the categorical columns of a Dask DataFrame or Series."""

from typing import Any

from itlearn._data.columns import convert_to_seconds, read_columns

MAX_LEVELS = 1000

Levels = dict[int, list[Any]]
"""The levels of each categorical column, by column index. A level's code is its list index."""


def encode_categorical_columns(values: Any, levels: Levels) -> Any:
    """Replace non-numeric columns by codes, lazily, and add their new levels to `levels`.

    Dates and durations become seconds. A DataFrame or Series stays one, so that `as_dataset` can
    pair its rows after a shuffle.
    """
    if not hasattr(values, "to_dask_array"):
        return convert_to_seconds(values) if values.dtype.kind in "mM" else values
    frame = values.to_frame() if values.ndim == 1 else values.copy()
    for index, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind in "mM":
            frame[name] = frame[name].map_partitions(_read_partition, meta=(name, float))
        elif dtype.kind not in "iufc":
            observed = frame[name].dropna().unique().head(MAX_LEVELS + 1, -1).tolist()
            check_level_count(len(observed), f"column {name!r}")
            levels[index] = list(dict.fromkeys(levels.get(index, []) + sorted(observed, key=str)))
            codes = {level: float(code) for code, level in enumerate(levels[index])}
            frame[name] = frame[name].astype(object).map(codes, meta=(name, float))
    return frame


def _read_partition(series: Any) -> Any:
    return type(series)(
        read_columns(series, str(series.name))[0].values, series.index, name=series.name
    )


def check_level_count(n_levels: int, name: str) -> None:
    """Raise ValueError if `name` has more levels than Dask input supports."""
    if n_levels > MAX_LEVELS:
        raise ValueError(f"{name} has over {MAX_LEVELS:,} labels, too many for Dask input")
