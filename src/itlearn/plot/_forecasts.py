"""Plots of time series and their forecasts."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from numpy.typing import ArrayLike, NDArray

from itlearn.plot._regression import _LINE_STYLES
from itlearn.plot._scatter import label_axes


def forecasts(
    ax: Axes,
    series: ArrayLike,
    predicted: Mapping[str, ArrayLike],
    *,
    start: int | None = None,
    first: int = 0,
    label: str = "value",
    intervals: Mapping[str, ArrayLike] | None = None,
    times: ArrayLike | None = None,
) -> Axes:
    """Plot one channel of a series, and named forecasts of it.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    series : array-like of shape (n_times,)
        The recorded values.
    predicted : mapping of str to array-like of shape (n_steps,)
        The forecasts.
    start : int, optional
        The time of the first forecast value; by default, the end of the series.
    first : int, default=0
        The time of the first recorded value.
    label : str, default="value"
        The label of the vertical axis.
    intervals : mapping of str to array-like of shape (n_steps, 2), optional
        Named prediction intervals, as from `forecast_interval`, to draw as bands.
    times : array-like, optional
        The date or number of each time from `first` to the end of the forecasts.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    series = np.asarray(series, dtype=float)
    start = first + len(series) if start is None else start

    def get_times(begin: int, count: int) -> NDArray[Any]:
        indices = begin + np.arange(count)
        if times is None:
            return indices
        if begin < first or begin - first + count > np.size(times):
            raise ValueError(f"times has {np.size(times)} values, and does not cover the forecasts")
        return np.asarray(times).take(indices - first)

    ax.plot(get_times(first, len(series)), series, color="0.65", linewidth=2, label="recorded")
    for (name, values), style in zip(predicted.items(), cycle(_LINE_STYLES)):
        prediction = np.asarray(values, dtype=float)
        marker = "o" if len(prediction) == 1 else ""
        x = get_times(start, len(prediction))
        ax.plot(x, prediction, linestyle=style, linewidth=1, marker=marker, label=name)
    for name, limits in (intervals or {}).items():
        lower, upper = np.asarray(limits, dtype=float).T
        ax.fill_between(
            get_times(start, len(lower)), lower, upper, color="C0", alpha=0.2, label=name
        )
    ax.margins(x=0.01, y=0.15)  # room for the legend
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return label_axes(ax, "time, in samples" if times is None else "time", label)
