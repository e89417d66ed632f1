"""The scatter plot with marked outliers, and the labels, that regression plots share."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from itlearn._utils.arrays import Mask

_MAX_POINTS = 5000
_N_EXTREME_POINTS = 10  # at each end of each axis


def as_outlier_mask(outliers: ArrayLike | None, n_samples: int) -> Mask:
    return np.zeros(n_samples, bool) if outliers is None else np.asarray(outliers, dtype=bool)


def draw_scatter(ax: Axes, x: ArrayLike, y: ArrayLike, outliers: ArrayLike | None) -> None:
    """Scatter a subsample of the points, with outliers marked and clipped to the limits."""
    points = np.column_stack([np.asarray(x, dtype=float), np.asarray(y, dtype=float)])
    is_outlier = as_outlier_mask(outliers, len(points))
    inliers = points if is_outlier.all() else points[~is_outlier]
    # Outliers extend the limits only so far, or they would compress the inliers.
    margin = 1.5 * np.ptp(inliers, axis=0)
    visible = np.clip(points, inliers.min(axis=0) - margin, inliers.max(axis=0) + margin)
    is_clipped = (visible != points).any(axis=1)

    fraction = min(1.0, _MAX_POINTS / len(points))
    is_sampled = np.random.default_rng(0).random(len(points)) < fraction
    # The few extreme rows of a heavy tail are what a diagnostic plot is read for.
    order = np.argsort(points, axis=0)
    is_sampled[order[:_N_EXTREME_POINTS]] = is_sampled[order[-_N_EXTREME_POINTS:]] = True
    groups = (
        (~is_outlier, "rows", "o", "0.45"),
        (is_outlier & ~is_clipped, "outliers", "x", "C3"),
        (is_clipped, "outliers beyond the edge", "D", "C3"),
    )
    for selection, name, marker, color in groups:
        if n_points := selection.sum():
            # Subsampling would lose the few outliers of a long table.
            is_shown = selection if n_points <= _MAX_POINTS // 10 else selection & is_sampled
            label = f"{name}: {n_points:,}" + (" (sampled)" if is_shown.sum() < n_points else "")
            xs, ys = visible[is_shown].T
            ax.scatter(xs, ys, 12, color, marker=marker, alpha=0.5, label=label, rasterized=True)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # lines drawn later must not move the view


def label_axes(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """Add labels and a legend, without parsing dollar signs as mathematics."""
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    for text in ax.legend(loc="best", fontsize="small").get_texts():
        text.set_parse_math(False)
    return ax
