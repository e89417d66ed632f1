"""Plots of models made of Gaussian kernels: densities, mixtures, maps and codebooks."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.utils.validation import check_is_fitted

from itlearn._cluster import AutoMixture, TopographicMap, VectorQuantizer
from itlearn._cluster.mixture_projection import find_separating_plane
from itlearn._density.parzen import ParzenDensity
from itlearn._stats.scale import compute_weighted_quantiles
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats, as_matrix
from itlearn.plot._clustering import (
    MAX_POINTS,
    PROJECTION_NAMES,
    clip_outliers,
    cluster_scores,
    clusters,
    compute_marker_area,
    compute_separating_axes,
    get_feature_names,
)

_MAX_ELLIPSES = 100
_N_CURVE_POINTS = 81
_COMPONENT_LABEL_STYLE: dict[str, Any] = {
    "ha": "center",
    "va": "center",
    "fontsize": "small",
    "path_effects": [withStroke(linewidth=2.5, foreground="white")],
    "zorder": 4,
}


def mixture_components(
    ax: Axes, model: AutoMixture, X: ArrayLike, *, names: list[str] | None = None
) -> Axes:
    """Draw the rows by component, with each one's index and ellipse at two standard deviations.

    With one feature, each component's weighted density is drawn instead.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    model : AutoMixture
        A fitted estimator.
    X : array-like of shape (n_samples, n_features)
        The data. More than two features are projected onto a plane that separates the components.
    names : list of str, optional
        Feature names. The default is the column names of `X`, or "x0", "x1".

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    labels = model.predict(X)
    if model.n_features_in_ > 2 and model.n_components_ > 2:
        projection = find_separating_plane(model.weights_, model.means_, model.covariances_)
        x, names = as_matrix(X, "X") @ projection, PROJECTION_NAMES
    else:
        x, projection, names = _project_to_plane(X, names, labels)
    clusters(ax, x, labels, names=names)
    means, covariances = model.means_ @ projection, projection.T @ model.covariances_ @ projection
    # As in the scatter plot, whose colours skip a component that has no row in X.
    colors = {label: colormaps["tab10"](i % 10) for i, label in enumerate(np.unique(labels))}
    for label, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        if len(mean) == 1:
            z_scores, std = np.linspace(-3.5, 3.5, _N_CURVE_POINTS), np.sqrt(covariance[0, 0])
            curve = [mean + z_scores * std, model.weights_[label] * norm.pdf(z_scores) / std]
        else:
            curve = list(_compute_ellipse(mean, 4 * covariance))
        ax.plot(*curve, color=colors.get(label, "0.3"), linewidth=1.5, zorder=3)
        position = mean if len(mean) == 2 else (mean[0], curve[1].max())
        ax.text(position[0], position[1], str(label), **_COMPONENT_LABEL_STYLE)
    return ax


def mixture_scores(ax: Axes, model: AutoMixture) -> Axes:
    """Draw the criterion's improvement over one Gaussian, by number of components.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    model : AutoMixture
        A fitted estimator. Its number of components is marked.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    check_is_fitted(model, "scores_")
    improvements = model.scores_[0] - model.scores_
    is_finite, label = np.isfinite(improvements), f"gain in the criterion {model.criterion!r}"
    cluster_scores(ax, model.orders_[is_finite], improvements[is_finite], label=label)
    ax.set_xlabel("number of components")
    ax.set_title(f"{model.covariance_type_} covariances", fontsize="medium")
    if model.n_components != "auto":
        ax.lines[-1].set_label("best of these")
        ax.axvline(model.n_components_, color="0.3", linestyle=":", label="given")
        ax.legend(loc="best", fontsize="small")
    return ax


def density(ax: Axes, model: ParzenDensity, *, names: Sequence[str] = ("x", "y")) -> Axes:
    """Draw a kernel density estimate of one feature as a curve, or of two as contours.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    model : ParzenDensity
        An estimator fitted to one or two features. The central 99% of each is shown.
    names : sequence of str, default=("x", "y")
        Feature names.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    check_is_fitted(model, "points_")
    n_features = model.points_.shape[1]
    if n_features > 2:
        raise ValueError(f"a density of one or two columns can be drawn, not of {n_features}")
    limits = np.outer(np.full(n_features, model.bandwidth_), [-3, 3]) + [
        compute_weighted_quantiles(column, model.weights_, [0.005, 0.995])
        for column in model.points_.T
    ]
    grids = np.meshgrid(*(np.linspace(low, high, 600 // n_features**2) for low, high in limits))
    with warnings.catch_warnings(action="ignore"):  # that the grid has no column names
        log_density = model.score_samples(np.column_stack([grid.ravel() for grid in grids]))
    heights = np.exp(log_density).reshape(grids[0].shape)
    if n_features == 1:
        ax.plot(grids[0], heights)
    else:
        ax.contourf(*grids, heights, 12, cmap="Blues")
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1] if n_features == 2 else "density", parse_math=False)
    return ax


def codebook(
    ax: Axes,
    model: VectorQuantizer | TopographicMap,
    X: ArrayLike,
    *,
    names: list[str] | None = None,
) -> Axes:
    """Draw the centres over the rows, with a map's lattice or a quantiser's bandwidths.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    model : VectorQuantizer or TopographicMap
        A fitted estimator.
    X : array-like of shape (n_samples, n_features)
        The data. More than two features are projected onto two principal axes.
    names : list of str, optional
        Feature names. The default is the column names of `X`, or "x0", "x1".

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    check_is_fitted(model, "centers_")
    x, projection, names = _project_to_plane(X, names, np.zeros(np.shape(X)[0]))
    x = clip_outliers(x[subsample_random(len(x), MAX_POINTS)])
    centers = model.centers_ @ projection
    ax.set_xlabel(names[0], parse_math=False)
    if x.shape[1] == 1:
        ax.hist(x[:, 0], min(int(2 * np.sqrt(len(x))), 80), density=True, color="0.8")
        ax.plot(centers.ravel(), np.zeros(model.widths_.size), "C3^", clip_on=False, zorder=3)
        ax.set_ylabel("density")
        return ax
    ax.set_ylabel(names[1], parse_math=False)
    ax.scatter(x[:, 0], x[:, 1], compute_marker_area(len(x)), "0.7", linewidths=0, rasterized=True)
    if isinstance(model, TopographicMap):
        for lines in (centers, centers.swapaxes(0, 1)):
            ax.plot(lines[..., 0], lines[..., 1], color="C0", linewidth=0.7)
    elif len(centers) <= _MAX_ELLIPSES:
        unit_covariance = (projection.T * model.scale_**2) @ projection
        for center, bandwidth in zip(centers, model.widths_, strict=True):
            ellipse = _compute_ellipse(center, bandwidth**2 * unit_covariance)
            ax.plot(*ellipse, color="C0", linewidth=0.7)
    ax.plot(*centers.reshape(-1, 2).T, "C3.", markersize=5)
    return ax


def topographic_map(ax: Axes, model: TopographicMap, X: ArrayLike | None = None) -> Axes:
    """Draw the U-matrix, which is dark where a unit is far from its neighbours: between clusters.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    model : TopographicMap
        A fitted estimator.
    X : array-like of shape (n_samples, n_features), optional
        Each unit gets a marker whose area is proportional to the number of rows of `X` assigned to
        it. The default is the rows last fitted.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    check_is_fitted(model, "centers_")
    u_matrix = _compute_u_matrix(model.centers_ / model.scale_)
    image = ax.imshow(u_matrix, cmap="Greys", vmin=0, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="distance to neighbouring units")
    counts = np.bincount(model.labels_ if X is None else model.predict(X), minlength=u_matrix.size)
    max_area = min(130 / max(u_matrix.shape), 20) ** 2
    rows, columns = np.indices(u_matrix.shape).reshape(2, -1)
    ax.scatter(columns, rows, max_area * counts / counts.max(), "C1", linewidths=0)
    ax.set(xlabel="map column", ylabel="map row")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def _compute_u_matrix(centers: Floats) -> Floats:
    """Return each unit's mean distance to its horizontal and vertical neighbours."""
    totals, n_neighbors = np.zeros((2, *centers.shape[:2]))
    for axis in (0, 1):
        distances = np.linalg.norm(np.diff(centers, axis=axis), axis=2)
        for side in ((0, 1), (1, 0)):
            padding = [side, (0, 0)] if axis == 0 else [(0, 0), side]
            totals += np.pad(distances, padding)
            n_neighbors += np.pad(np.ones_like(distances), padding)
    return np.asarray(totals / np.maximum(n_neighbors, 1))


def _project_to_plane(
    X: ArrayLike, names: list[str] | None, labels: ArrayLike
) -> tuple[Floats, Floats, list[str]]:
    """Return the rows in at most two dimensions, the projection matrix and the axis names."""
    x = as_matrix(X, "X")
    if x.shape[1] <= 2:
        return x, np.eye(x.shape[1]), names or get_feature_names(X, x.shape[1])
    projection = compute_separating_axes(clip_outliers(x), np.asarray(labels))
    return x @ projection, projection, PROJECTION_NAMES


def _compute_ellipse(center: Floats, covariance: Floats) -> Floats:
    """Return the points at Mahalanobis distance 1, with shape (2, n_points)."""
    angles, stds = np.linspace(0, 2 * np.pi, _N_CURVE_POINTS), np.sqrt(covariance.diagonal())
    correlation = covariance[0, 1] / (stds.prod() or 1.0)
    standardized = np.cos([angles, angles + np.arccos(np.clip(correlation, -1, 1))])
    return np.asarray(center[:, None] + stds[:, None] * standardized)
