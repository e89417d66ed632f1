"""Plots of registered images, of motion and of bias fields."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import NDArray

from itlearn._utils.parameter_validation import check_choice
from itlearn.imaging import BiasCorrection, MotionCorrection
from itlearn.imaging._image import Grid, Image, as_image, check_same_grid
from itlearn.imaging._intensities import (
    compute_central_quantile_range,
    compute_foreground_threshold,
    sample_intensities,
)

_MIN_LOG_COLOR_LIMIT = 0.01
_MOTION_LABELS = {
    "translation": "translation",
    "rotation": "rotation (degrees)",
    "framewise_displacement": "framewise displacement",
}
_COLOR_BY_AXIS = {"x": "C0", "y": "C1", "z": "C2"}


def overlay(ax: Axes, fixed: Any, other: Any, *, axis: int = 0, index: int | None = None) -> Axes:
    """Draw two images on one grid as a false-colour overlay, in magenta and green.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    fixed : array-like or SimpleITK.Image
        The 2-D or 3-D image to draw in magenta.
    other : array-like or SimpleITK.Image
        The image to draw in green, such as `Registration.warped`, on the grid of `fixed`.
    axis : int, default=0
        For volumes, the NumPy axis that is normal to the slice.
    index : int, optional
        For volumes, the index of the slice along `axis`. The default is the middle slice.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    images = as_image(fixed, "fixed"), as_image(other, "other")
    check_same_grid(images[1].grid, images[0].grid, "other", "fixed")
    magenta, green = (_extract_normalized_slice(image, axis, index) for image in images)
    _draw_slice(ax, np.dstack([magenta, green, magenta]), images[0].grid, axis)
    return ax


def motion_parameters(ax: Axes, result: MotionCorrection, quantity: str = "translation") -> Axes:
    """Draw motion parameters against the frame index, and mark the frames that are not trusted.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    result : MotionCorrection
        The result of `correct_motion`.
    quantity : {"translation", "rotation", "framewise_displacement"}, default="translation"
        The columns of `result.parameters` to draw.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    check_choice("quantity", quantity, _MOTION_LABELS)
    for name, values in result.parameters.filter(like=quantity).items():
        axis_name = name.removeprefix(quantity).lstrip("_")
        color = _COLOR_BY_AXIS.get(axis_name, "0.2")
        ax.plot(values.to_numpy(), color=color, linewidth=1.2, label=axis_name)
    if not result.trusted.all():
        ax.vlines(
            np.flatnonzero(~result.trusted), 0, 1, transform=ax.get_xaxis_transform(),
            color="C3", alpha=0.3, linewidth=3, zorder=0, label="not trusted",
        )  # fmt: skip
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    ax.set(xlabel="frame", ylabel=_MOTION_LABELS[quantity])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def bias_field(
    ax: Axes, result: BiasCorrection, *, axis: int = 0, index: int | None = None
) -> Axes:
    """Draw a bias field in colour over the foreground of the corrected image, with a colour bar.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    result : BiasCorrection
        The result of `correct_bias`.
    axis : int, default=0
        For volumes, the NumPy axis that is normal to the slice.
    index : int, optional
        For volumes, the index of the slice along `axis`. The default is the middle slice.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    image = as_image(result.corrected, "corrected")
    field = _extract_slice(as_image(result.field, "field"), axis, index)
    intensities = _extract_normalized_slice(image, axis, index)
    foreground = intensities > compute_foreground_threshold(intensities.ravel())
    limit = float(np.exp(np.abs(np.log(field[foreground])).max(initial=_MIN_LOG_COLOR_LIMIT)))
    _draw_slice(ax, intensities, image.grid, axis, cmap="gray")
    style = {"cmap": "coolwarm", "norm": LogNorm(1 / limit, limit), "alpha": 0.8}
    artist = _draw_slice(ax, np.where(foreground, field, np.nan), image.grid, axis, **style)
    colorbar = ax.figure.colorbar(artist, ax=ax, label="gain", ticks=MaxNLocator(6), format="%.4g")
    colorbar.ax.yaxis.set_minor_locator(NullLocator())
    return ax


def _extract_slice(image: Image, axis: int, index: int | None) -> NDArray[Any]:
    values = image.to_grayscale()
    if values.ndim == 2:
        return values
    return np.asarray(values.take(values.shape[axis] // 2 if index is None else index, axis))


def _extract_normalized_slice(image: Image, axis: int, index: int | None) -> NDArray[Any]:
    """Return a slice scaled to [0, 1] by the intensity range of the whole image, with NaN as 0."""
    sample = sample_intensities(image.to_grayscale())
    low, high = compute_central_quantile_range(sample) if sample.size else (0.0, 1.0)
    values = _extract_slice(image, axis, index).astype(np.float64)
    return np.asarray(np.nan_to_num(np.clip((values - low) / (high - low or 1.0), 0, 1)))


def _draw_slice(ax: Axes, pixels: NDArray[Any], grid: Grid, axis: int, **style: Any) -> Any:
    row_axis, column_axis = range(2) if grid.ndim == 2 else np.delete(range(3), axis)
    # In ITK's LPS coordinates, superior (+z) and anterior (-y) belong at the top.
    row_direction = grid.affine[:-1, row_axis]
    rows_ascend = grid.is_itk and grid.ndim == 3 and row_direction @ [0, -1, 1] > 0
    ax.set_axis_off()
    aspect = grid.spacing[row_axis] / grid.spacing[column_axis]
    return ax.imshow(pixels, aspect=aspect, origin="lower" if rows_ascend else "upper", **style)
