"""Diagnostic plots of regression residuals."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtri
from scipy.stats import rankdata

from itlearn.plot._scatter import as_outlier_mask, draw_scatter, label_axes

_MAX_BINS = 15
_LABEL_OFFSETS = (-14, -3, 8)  # in points, so that labels of adjacent rows do not overlap


def residuals_against_fitted(
    ax: Axes, fitted: ArrayLike, residuals: ArrayLike, *, outliers: ArrayLike | None = None
) -> Axes:
    """Plot residuals against fitted values, with the local mean of the inliers.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    fitted, residuals : array-like of shape (n_samples,)
        As a regressor's `diagnose` returns.
    outliers : array-like of bool of shape (n_samples,), optional
        The rows to mark, such as a regressor's `outliers_`.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    draw_scatter(ax, fitted, residuals, outliers)
    ax.axhline(0, color="0.2", linewidth=0.8)
    _draw_local_means(ax, fitted, residuals, outliers)
    return label_axes(ax, "fitted value", "residual (observed - fitted)")


def scale_location(
    ax: Axes,
    fitted: ArrayLike,
    standardized_residuals: ArrayLike,
    *,
    outliers: ArrayLike | None = None,
) -> Axes:
    """Plot the root of each absolute residual against the fit, to show heteroscedasticity.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    fitted, standardized_residuals : array-like of shape (n_samples,)
        As a regressor's `diagnose` returns.
    outliers : array-like of bool of shape (n_samples,), optional
        The rows to mark, such as a regressor's `outliers_`.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    roots = np.sqrt(np.abs(np.asarray(standardized_residuals, dtype=float)))
    draw_scatter(ax, fitted, roots, outliers)
    _draw_local_means(ax, fitted, roots, outliers)
    return label_axes(ax, "fitted value", "square root of |standardised residual|")


def residuals_against_leverage(
    ax: Axes,
    leverage: ArrayLike,
    standardized_residuals: ArrayLike,
    *,
    outliers: ArrayLike | None = None,
    row_labels: ArrayLike | None = None,
) -> Axes:
    """Plot residuals against leverage, and label the three inliers of largest Cook's distance.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    leverage, standardized_residuals : array-like of shape (n_samples,)
        As a regressor's `diagnose` returns.
    outliers : array-like of bool of shape (n_samples,), optional
        The rows to mark, such as a regressor's `outliers_`.
    row_labels : array-like of shape (n_samples,), optional
        The label of each row; by default, its index.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    h, z = np.asarray(leverage, dtype=float), np.asarray(standardized_residuals, dtype=float)
    draw_scatter(ax, h, z, outliers)
    ax.axhline(0, color="0.2", linewidth=0.8)
    # A row of leverage 1 has the residual 0, but decides a coefficient alone.
    distances = np.where(h < 1 - 1e-6, z**2 * h / np.maximum(1 - h, 1e-6), np.inf)
    inliers = np.flatnonzero(~as_outlier_mask(outliers, len(h)))
    labels = np.arange(len(h)) if row_labels is None else np.asarray(row_labels)
    labeled = inliers[np.argsort(-distances[inliers])[: len(_LABEL_OFFSETS)]]
    for index, offset in zip(labeled[np.argsort(z[labeled])], _LABEL_OFFSETS, strict=False):
        ax.annotate(
            str(labels[index]),
            (h[index], z[index]),
            xytext=(28 if h[index] < np.mean(ax.get_xlim()) else -28, offset),
            textcoords="offset points",
            horizontalalignment="center",
            arrowprops={"arrowstyle": "-", "linewidth": 0.5},
            fontsize="small",
            parse_math=False,
        )
    return label_axes(ax, "leverage", "standardised residual")


def normal_quantiles(
    ax: Axes, standardized_residuals: ArrayLike, *, outliers: ArrayLike | None = None
) -> Axes:
    """Draw the normal Q-Q plot of residuals, with the line through their quartiles.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    standardized_residuals : array-like of shape (n_samples,)
        As a regressor's `diagnose` returns.
    outliers : array-like of bool of shape (n_samples,), optional
        The rows to mark, such as a regressor's `outliers_`.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    z = np.asarray(standardized_residuals, dtype=float)
    expected = ndtri((rankdata(z, method="ordinal") - 0.5) / len(z))
    draw_scatter(ax, expected, z, outliers)
    low, high = np.quantile(z, [0.25, 0.75])
    slope = (high - low) / (2 * ndtri(0.75))
    ax.axline((0, (low + high) / 2), slope=slope, color="C0", label="normal distribution")
    return label_axes(ax, "quantile of the normal distribution", "standardised residual")


def _draw_local_means(ax: Axes, x: ArrayLike, y: ArrayLike, outliers: ArrayLike | None) -> None:
    """Join the means of the inliers in bins of equal count along `x`."""
    points = np.column_stack([np.asarray(x, dtype=float), np.asarray(y, dtype=float)])
    points = points[~as_outlier_mask(outliers, len(points))]
    if len(points):
        levels = np.linspace(0, 1, min(int(np.sqrt(len(points)) / 2) + 2, _MAX_BINS + 1))
        bins = np.searchsorted(np.quantile(points[:, 0], levels[1:-1]), points[:, 0])
        means = np.array([points[bins == index].mean(axis=0) for index in np.unique(bins)])
        ax.plot(*means.T, color="C0", marker="o", markersize=3, label="local mean")
