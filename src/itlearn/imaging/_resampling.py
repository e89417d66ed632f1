"""`apply_transform`: a transform between physical points, applied to an image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itlearn._utils.arrays import Floats, as_floats
from itlearn._utils.parameter_validation import check_choice
from itlearn.imaging._image import as_image_pair, check_affine, invert_affine
from itlearn.imaging._warping import INTERPOLATIONS, warp_image, warp_labels


def apply_transform(
    image: Any,
    transform: Any,
    reference: Any,
    *,
    invert: bool = False,
    labels: bool = False,
    fill: float = 0.0,
    interpolation: str = "linear",
    spacing: ArrayLike | None = None,
    reference_spacing: ArrayLike | None = None,
) -> Any:
    """Resample an image onto the grid of another by a saved transform.

    Parameters
    ----------
    image : array-like or SimpleITK.Image
        An image in the moving image's space, or with `invert` in the fixed image's, on any grid.
    transform : array-like of shape (ndim + 1, ndim + 1) or SimpleITK.Transform
        From fixed to moving points: a `Registration.physical_matrix`, or a linear transform in
        ITK's coordinates, such as `SimpleITK.ReadTransform` gives for the file that
        ``itlearn register`` writes.
    reference : array-like or SimpleITK.Image
        The image whose grid the result has: the fixed image, or with `invert` the moving one.
    invert : bool, default=False
        Whether to apply the inverse of `transform`.
    labels : bool, default=False
        Whether to take the nearest neighbour and keep the dtype, as is always done for booleans.
    fill : float, default=0.0
        The value outside the field of view of `image`.
    interpolation : {"linear", "cubic"}, default="linear"
        How an image that holds no labels is resampled, to floats.
    spacing, reference_spacing : array-like of shape (ndim,) or (ndim + 1, ndim + 1), optional
        For arrays only: the geometry of `image` and of `reference`, as `register` takes it.

    Returns
    -------
    ndarray or SimpleITK.Image
        With the container type and grid of `reference`, and the channels of `image`.

    References
    ----------
    The convention is that of `SimpleITK.Resample`: the transform maps a point of the output to a
    point of the input.
    """
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    source, target = as_image_pair(
        (image, "image", spacing, "spacing"), (reference, "reference", reference_spacing)
    )
    is_itk = hasattr(transform, "TransformPoint")
    matrix = convert_itk_transform(transform) if is_itk else as_floats(transform, "transform")
    if matrix.shape != (source.grid.ndim + 1,) * 2:
        description = f"is {len(matrix) - 1}-D" if is_itk else f"has shape {matrix.shape}"
        raise ValueError(f"transform {description}, but image is {source.grid.ndim}-D")
    check_affine(matrix, "transform")
    source_affine, target_affine = (
        grid.lps_affine if is_itk else grid.affine for grid in (source.grid, target.grid)
    )
    matrix = invert_affine(matrix) if invert else matrix
    matrix = invert_affine(source_affine) @ matrix @ target_affine
    if labels or source.pixels.dtype == bool:
        pixels = warp_labels(source, matrix, target.grid.shape, fill)
    else:
        pixels = warp_image(source, matrix, target.grid.shape, fill, interpolation)
    return target.grid.wrap_pixels(pixels)


def convert_itk_transform(transform: Any) -> Floats:
    """Convert a linear SimpleITK transform to a matrix.

    Parameters
    ----------
    transform : SimpleITK.Transform
        Any linear transform, or a composite of them.

    Returns
    -------
    ndarray of shape (ndim + 1, ndim + 1)
        The homogeneous matrix that maps points (x, y[, z]) as `transform` does.
    """
    if not transform.IsLinear():
        raise ValueError(f"transform must be linear, but is a {transform.GetName()}")
    ndim = transform.GetDimension()
    # The unit vectors, and then the origin
    points = np.array([transform.TransformPoint(p) for p in np.eye(ndim + 1, ndim).tolist()])
    matrix = np.eye(ndim + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = (points[:-1] - points[-1]).T, points[-1]
    return matrix
