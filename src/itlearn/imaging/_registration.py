"""`register`: input validation, the search, and conversion to the caller's coordinates."""

import warnings
from typing import Any

from numpy.typing import ArrayLike

from itlearn._utils.arrays import Floats
from itlearn._utils.parameter_validation import check_choice
from itlearn._utils.progress import ProgressCallback, show_progress
from itlearn._utils.threads import limit_blas_threads
from itlearn.imaging._image import as_image_pair, as_mask, invert_affine
from itlearn.imaging._pyramid import Pyramid
from itlearn.imaging._pyramid_pair import PyramidPair
from itlearn.imaging._result import Registration
from itlearn.imaging._search import Match, find_match
from itlearn.imaging._similarity import METRICS
from itlearn.imaging._transforms import TRANSFORMS
from itlearn.imaging._warping import warp_image

_FEATURE_CANDIDATES = {
    "auto": ("intensity", "edges"),
    "intensity": ("intensity",),
    "edges": ("edges",),
}
_SWAP_VOLUME_RATIO = 0.7  # a moving image smaller than this, relative to the fixed, is the source


def register(
    fixed: Any,
    moving: Any,
    *,
    transform: str = "rigid",
    features: str = "auto",
    metric: str = "normalized_entropy",
    fixed_mask: Any = None,
    moving_mask: Any = None,
    fixed_spacing: ArrayLike | None = None,
    moving_spacing: ArrayLike | None = None,
    verbose: bool = True,
) -> Registration:
    """Align `moving` to `fixed` by multimodal registration, from any initial rotation and shift.

    A multi-start search maximises the metric from coarse to fine resolution. The match is then
    validated by the agreement of the two images' gradient orientations. The pose in the headers
    stands unless another is clearly better.

    Parameters
    ----------
    fixed, moving : array-like or SimpleITK.Image
        Both 2-D or both 3-D, with an optional last axis of up to four channels. Their shapes may
        differ. NaN marks a missing pixel.
    transform : {"translation", "rigid", "similarity", "affine"}, default="rigid"
        The family of transforms. None includes a reflection.
    features : {"auto", "intensity", "edges"}, default="auto"
        What is compared. "edges" is the normalised gradient magnitude, which a bias field does
        not affect. "auto" uses intensity unless edges give a significantly better match.
    metric : {"normalized_entropy", "mutual_information"}, default="normalized_entropy"
        The normalised mutual information (H(A) + H(B)) / H(A, B), or the mutual information
        H(A) + H(B) - H(A, B).
    fixed_mask, moving_mask : array-like or SimpleITK.Image, optional
        On the grid of their image, and nonzero on the pixels to compare.
    fixed_spacing, moving_spacing : array-like of shape (ndim,) or (ndim + 1, ndim + 1), optional
        For arrays only: the pixel size along each axis (a scalar applies to all), or a homogeneous
        matrix from indices to physical points. A 4 x 4 matrix is in RAS coordinates, as nibabel's
        `affine` is. The default is 1.
    verbose : bool, default=True
        Whether long calls show their progress on a terminal.

    Returns
    -------
    Registration
        The transform, the resampled moving image and the reliability of the match.

    Warns
    -----
    UserWarning
        If the match is not `trusted`.

    References
    ----------
    C. Studholme, D. L. G. Hill and D. J. Hawkes, "An overlap invariant entropy measure of 3D
    medical image alignment", Pattern Recognition 32(1), 71-86, 1999.

    P. Viola and W. M. Wells III, "Alignment by maximization of mutual information", International
    Conference on Computer Vision, 16-23, 1995.

    D. Erdogmus and J. C. Principe, "From linear adaptive filtering to nonlinear information
    processing", IEEE Signal Processing Magazine, 2006, equation 56.

    E. Haber and J. Modersitzki, "Intensity gradient based registration and fusion of multi-modal
    images", MICCAI, 726-733, 2006, for the normalised gradient fields of the validation.
    """
    check_choice("transform", transform, TRANSFORMS)
    check_choice("features", features, tuple(_FEATURE_CANDIDATES))
    check_choice("metric", metric, METRICS)
    fixed_image, moving_image = as_image_pair(
        (fixed, "fixed", fixed_spacing), (moving, "moving", moving_spacing)
    )
    fixed_grid, moving_grid = fixed_image.grid, moving_image.grid
    fixed_mask = as_mask(fixed_mask, fixed_grid, "fixed_mask")
    moving_mask = as_mask(moving_mask, moving_grid, "moving_mask")
    length_unit = float(fixed_grid.spacing.min())
    with limit_blas_threads(), show_progress("Registering", verbose) as report_progress:
        matrix, match = _align_pyramids(
            Pyramid(fixed_image, fixed_mask, "fixed", length_unit),
            Pyramid(moving_image, moving_mask, "moving", length_unit),
            transform,
            metric,
            _FEATURE_CANDIDATES[features],
            report_progress,
        )
    if match.failure_reason:
        warnings.warn(f"the match cannot be trusted: {match.failure_reason}", stacklevel=2)
    return Registration(
        matrix=matrix,
        warped=fixed_grid.wrap_pixels(warp_image(moving_image, matrix, fixed_grid.shape)),
        doubt=match.failure_reason,
        confidence=match.confidence,
        features=match.features,
        score=match.score,
        _fixed_grid=fixed_grid,
        _moving_grid=moving_grid,
    )


def _align_pyramids(
    fixed: Pyramid,
    moving: Pyramid,
    transform: str,
    metric_name: str,
    feature_candidates: tuple[str, ...],
    report_progress: ProgressCallback,
) -> tuple[Floats, Match]:
    """Return the matrix from fixed to moving indices, and the match.

    Samples are drawn in the smaller image, so that most of them can overlap the other.
    """
    is_swapped = moving.valid_volume < _SWAP_VOLUME_RATIO * fixed.valid_volume
    source, target = (moving, fixed) if is_swapped else (fixed, moving)
    pair = PyramidPair(source, target, transform, metric_name)
    match = find_match(pair, pair.header_pose, feature_candidates, report_progress)
    matrix = pair.convert_to_indices(match.pose)
    return invert_affine(matrix) if is_swapped else matrix, match
