"""Plots of regression fits and of the density of their errors."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from itlearn._gauss import gauss_sum
from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats, Integers
from itlearn.plot._scatter import draw_scatter, label_axes

_MAX_POINTS = 5000
_RANGE_IN_MADS = 7
_LINE_STYLES = ("-", "--", ":", "-.")


def observed_against_fitted(
    ax: Axes, y: ArrayLike, fitted: ArrayLike, *, outliers: ArrayLike | None = None, label: str = ""
) -> Axes:
    """Plot targets against predictions, with the diagonal of a perfect fit.

    Distant outliers are drawn at the edge, and a fixed subsample of a long table is drawn.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    y, fitted : array-like of shape (n_samples,)
        The targets and their predictions.
    outliers : array-like of bool of shape (n_samples,), optional
        The rows to mark, such as a regressor's `outliers_`.
    label : str, optional
        The name of the target.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    draw_scatter(ax, fitted, y, outliers)
    ax.plot(ax.get_xlim(), ax.get_xlim(), color="C0", label="perfect fit")
    return label_axes(ax, f"fitted {label}".strip(), f"observed {label}".strip())


def fitted_lines(
    ax: Axes,
    x: ArrayLike,
    y: ArrayLike,
    fitted: Mapping[str, ArrayLike],
    *,
    outliers: ArrayLike | None = None,
    labels: tuple[str, str] = ("x", "y"),
) -> Axes:
    """Plot `y` against one feature, with a straight line for each linear model.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    x, y : array-like of shape (n_samples,)
        The feature and the target.
    fitted : mapping of str to array-like of shape (n_samples,)
        The fitted values of each named model.
    outliers : array-like of bool of shape (n_samples,), optional
        The rows to mark, such as a regressor's `outliers_`.
    labels : tuple of str, default=("x", "y")
        The labels of the two axes.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    x = np.asarray(x, dtype=float)
    draw_scatter(ax, x, y, outliers)
    _draw_fitted_lines(ax, x, fitted, np.array([x.argmin(), x.argmax()]))
    return label_axes(ax, *labels)


def fitted_curves(
    ax: Axes,
    x: ArrayLike,
    y: ArrayLike,
    fitted: Mapping[str, ArrayLike],
    *,
    outliers: ArrayLike | None = None,
    labels: tuple[str, str] = ("x", "y"),
) -> Axes:
    """Plot `y` against one feature, with a curve through the fitted values of each model.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    x, y : array-like of shape (n_samples,)
        The feature and the target.
    fitted : mapping of str to array-like of shape (n_samples,)
        The fitted values of each named model.
    outliers : array-like of bool of shape (n_samples,), optional
        The rows to mark, such as a regressor's `outliers_`.
    labels : tuple of str, default=("x", "y")
        The labels of the two axes.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    x = np.asarray(x, dtype=float)
    draw_scatter(ax, x, y, outliers)
    _draw_fitted_lines(ax, x, fitted, np.argsort(x)[subsample_strided(len(x), _MAX_POINTS)])
    return label_axes(ax, *labels)


def _draw_fitted_lines(
    ax: Axes, x: Floats, fitted: Mapping[str, ArrayLike], selection: Integers
) -> None:
    """Draw a line through the selected rows of each named set of fitted values."""
    for (name, values), style in zip(fitted.items(), cycle(_LINE_STYLES)):
        ax.plot(x[selection], np.asarray(values)[selection], linestyle=style, label=name)


def error_densities(
    ax: Axes, errors: Mapping[str, ArrayLike], *, weights: ArrayLike | None = None
) -> Axes:
    """Plot a kernel density estimate of each named sample of residuals.

    The axis covers the central range of each sample; the legend gives the fraction outside it.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    errors : mapping of str to array-like of shape (n_samples,)
        The residuals of each model.
    weights : array-like of shape (n_samples,), optional
        Sample weights.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    samples = {name: np.asarray(values, dtype=float) for name, values in errors.items()}
    central_ranges = np.array([_compute_central_range(sample) for sample in samples.values()])
    low, high = central_ranges[:, 0].min(), central_ranges[:, 1].max()
    for (name, sample), central_range, style in zip(
        samples.items(), central_ranges, cycle(_LINE_STYLES)
    ):
        sample_weights = (
            np.ones(len(sample)) if weights is None else np.asarray(weights, dtype=float)
        )
        sample_weights = sample_weights / sample_weights.sum()
        # A second grid resolves a peak that is narrow beside the other samples.
        grid = np.union1d(
            np.linspace(low, high, 300), np.linspace(central_range[0], central_range[1], 300)
        )
        bandwidth = np.ptp(central_range) / 12 * len(sample) ** -0.2
        density = gauss_sum(sample, bandwidth, at=grid, weights=sample_weights) / (
            bandwidth * np.sqrt(2 * np.pi)
        )
        hidden_fraction = sample_weights[(sample < low) | (sample > high)].sum()
        label = f"{name} ({100 * hidden_fraction:.2g}% out of view)" if hidden_fraction else name
        (line,) = ax.plot(grid, density, linestyle=style, label=label)
        ax.fill_between(grid, density, color=line.get_color(), alpha=0.12, linewidth=0)
    xlabel = "error (observed - fitted)"
    if high - low > 20 * (narrowest := np.ptp(central_ranges, axis=1).min()):
        ax.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(narrowest / 2)), linscale=2)
        xlabel += ", logarithmic away from 0"
    ax.margins(x=0.04)
    ax.set_ylim(0, 1.2 * ax.get_ylim()[1])  # room for the legend
    return label_axes(ax, xlabel, "density")


def _compute_central_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """Return a range around the median that is robust to outliers."""
    center = np.median(values)
    distances = np.abs(values - center)
    radius = _RANGE_IN_MADS * np.median(distances) or 2 * distances.max() or abs(center) or 1.0
    radius = max(radius, 1e-9 * abs(center))
    return float(center - radius), float(center + radius)
