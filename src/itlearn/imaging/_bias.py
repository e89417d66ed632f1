"""Bias field correction by entropy minimisation."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats, Mask
from itlearn._utils.parameter_validation import check_positive
from itlearn._utils.progress import show_progress
from itlearn._utils.threads import limit_blas_threads
from itlearn.imaging._bias_path import fit_log_field, select_log_field
from itlearn.imaging._image import as_image, as_mask
from itlearn.imaging._intensities import (
    compute_central_quantile_range,
    compute_foreground_threshold,
    sample_intensities,
)
from itlearn.imaging._polynomial_basis import PolynomialBasis

_MAX_SAMPLES_BY_N_DIMS = {2: 10_000, 3: 40_000}
_MIN_FOREGROUND_PIXELS = 100
_MAX_BACKGROUND_FRACTION = 0.25  # of the threshold, for the darkest pixels of a background


@dataclass(frozen=True, eq=False)
class BiasCorrection:
    """The result of `correct_bias`: the input image equals `corrected * field`.

    Attributes
    ----------
    corrected : ndarray or SimpleITK.Image
        The image divided by `field`, as floats, with the container type and shape of the input.
    field : ndarray or SimpleITK.Image
        The multiplicative bias field, with the shape of the input less any channel axis. Its
        geometric mean over the foreground is 1.
    stiffness : float
        The weight of the smoothness penalty, as given or selected. It is infinite if no field was
        found; `field` is then 1.
    """

    corrected: Any = field(repr=False)
    field: Any = field(repr=False)
    stiffness: float


def correct_bias(
    image: Any,
    *,
    mask: Any = None,
    stiffness: float | Literal["auto"] = "auto",
    verbose: bool = True,
) -> BiasCorrection:
    """Remove a smooth multiplicative bias field, such as the intensity inhomogeneity of MR images.

    The log field is the polynomial that minimises the entropy of the corrected log intensities in
    the foreground, plus a penalty on its bending energy.

    Parameters
    ----------
    image : array-like or SimpleITK.Image
        A 2-D or 3-D image, with an optional last axis of up to four channels. Zero must mean no
        signal. NaN marks a missing pixel.
    mask : array-like or SimpleITK.Image, optional
        On the grid of `image`, and nonzero on the pixels to fit. By default, the pixels above a
        threshold that separates the foreground from a dark background, if there is one.
    stiffness : "auto" or float, default="auto"
        Weight of the smoothness penalty. Lower values fit fields that vary faster, and remove more
        anatomical contrast. "auto" selects it from the image, and shrinks to 1 a field that the
        image's own smooth variation could explain.
    verbose : bool, default=True
        Whether long calls show their progress on a terminal.

    Returns
    -------
    BiasCorrection
        The corrected image and the estimated field.

    References
    ----------
    D. Erdogmus and J. C. Principe, "From linear adaptive filtering to nonlinear information
    processing", IEEE Signal Processing Magazine, 2006, section "Multimodal image registration".
    """
    if stiffness != "auto":
        check_positive("stiffness", stiffness)
    observed = as_image(image, "image")
    grid, intensities = observed.grid, observed.to_grayscale()
    foreground = _find_foreground(intensities, as_mask(mask, grid, "mask"))
    flat_indices, max_samples = np.flatnonzero(foreground), _MAX_SAMPLES_BY_N_DIMS[grid.ndim]
    flat_indices = flat_indices[subsample_random(len(flat_indices), max_samples)]
    sample_indices = np.unravel_index(flat_indices, grid.shape)
    with limit_blas_threads(), show_progress("Correcting the bias", verbose) as report:
        basis = PolynomialBasis(foreground, sample_indices)
        log_intensities = np.log(intensities[sample_indices].astype(np.float64))
        log_intensities -= log_intensities.mean()
        if stiffness == "auto":
            coefficients, stiffness = select_log_field(log_intensities, basis, report)
        else:
            coefficients = fit_log_field(log_intensities, basis, stiffness, report)
        log_field = basis.evaluate_on_grid(coefficients, observed.float_dtype)
    bias_field = np.exp(log_field, out=log_field)
    corrected = observed.pixels / (bias_field[..., None] if observed.has_channels else bias_field)
    if observed.has_alpha:  # the field does not affect opacity
        corrected[..., -1] = observed.pixels[..., -1]
    return BiasCorrection(grid.wrap_pixels(corrected), grid.wrap_pixels(bias_field), stiffness)


def _find_foreground(intensities: NDArray[Any], mask: Mask | None) -> Mask:
    """Select the positive pixels inside `mask`, or without one those above the background."""
    if mask is None:
        sample = sample_intensities(intensities)
        foreground = intensities > (_compute_background_threshold(sample) if sample.size else 0)
    else:
        foreground = mask & (intensities > 0)
    if (n_pixels := np.count_nonzero(foreground)) < _MIN_FOREGROUND_PIXELS:
        raise ValueError(
            f"image has {n_pixels} positive pixels in its foreground, and "
            f"{_MIN_FOREGROUND_PIXELS} are needed; is it constant, or is the mask too small?"
        )
    return np.asarray(foreground)


def _compute_background_threshold(sample: Floats) -> float:
    """Return the intensity that separates a dark background, or 0 if the image has none.

    A threshold that cuts through tissue gives the histogram an edge, which hides any field.
    """
    threshold = max(compute_foreground_threshold(sample), 0.0)
    darkest, brightest = compute_central_quantile_range(sample)
    has_background = darkest < _MAX_BACKGROUND_FRACTION * threshold or darkest == brightest
    return threshold if has_background else 0.0
