"""Test whether two aligned images agree over their whole overlap, or only in a few regions.

A caption, logo, border or field of view that unrelated images share matches almost exactly, and
raises any statistic that is summed over the image. The other regions reveal it, because their
gradient orientations agree only by chance.
"""

import numpy as np

from itlearn._utils.arrays import Floats, Integers
from itlearn.imaging._image import invert_affine
from itlearn.imaging._pyramid_pair import PyramidPair

_EXACT_AGREEMENT = 0.7  # on a scale from 0 for random orientations to 1 for parallel ones
# Of the number of regions, so that a few outlying ones, or noise, cannot reject a correct match.
_PSEUDOCOUNT_FRACTION = 0.05
_GRADIENT_THRESHOLD_IN_NOISE_STDS = 3.0
_MAX_DISAGREEMENT_AXIS_ALIGNED, _MAX_DISAGREEMENT_ROTATED = 0.25, 0.375
_AXIS_ALIGNED_COSINE = np.cos(np.radians(1.5))


def is_agreement_global(
    pair: PyramidPair, pose: Floats, pixel_size: float, points: Floats, region_ids: Integers
) -> bool:
    """Return whether few enough regions disagree under `pose`.

    Burnt-in annotations are aligned with the pixel grid, so the limit is stricter for a pose that
    does not rotate the grid.
    """
    source_affine, target_affine = pair.source.base_level.affine, pair.target.base_level.affine
    linear = (invert_affine(target_affine) @ pose @ source_affine)[:3, :3]
    is_aligned = (np.diag(linear) > _AXIS_ALIGNED_COSINE * np.linalg.norm(linear, axis=0)).all()
    limit = _MAX_DISAGREEMENT_AXIS_ALIGNED if is_aligned else _MAX_DISAGREEMENT_ROTATED
    return _compute_disagreeing_region_fraction(pair, pose, pixel_size, points, region_ids) < limit


def _compute_disagreeing_region_fraction(
    pair: PyramidPair, pose: Floats, pixel_size: float, points: Floats, region_ids: Integers
) -> float:
    """Return the fraction of inexactly matched regions whose gradient orientations disagree.

    It is 1/2 for unrelated images. A region's weight is the fraction of its points at which the
    gradients of both images exceed their noise level.
    """
    target_level = pair.target.get_masked_level(pixel_size, "intensity")
    target_values, target_gradients = target_level.interpolate(points, pose)
    overlaps = ~np.isnan(target_values)
    source_gradients = pair.source.get_level(pixel_size).interpolate(points[overlaps])[1]
    target_gradients, region_ids = target_gradients[overlaps], region_ids[overlaps]
    weights = np.ones(len(source_gradients))
    cosines = np.einsum("ij,ij->i", source_gradients, target_gradients)
    for pyramid, gradients in (pair.source, source_gradients), (pair.target, target_gradients):
        norms = np.linalg.norm(gradients, axis=1) + 1e-30
        noise_std = pyramid.estimate_noise_std(pixel_size)
        threshold = 1e-20 + _GRADIENT_THRESHOLD_IN_NOISE_STDS * noise_std / pixel_size
        weights *= norms**4 / (norms**4 + threshold**4)
        cosines /= norms
    agreements = weights * (pair.ndim * np.square(cosines) - 1) / (pair.ndim - 1)
    region_sizes = np.maximum(np.bincount(region_ids), 1)
    region_weights = np.bincount(region_ids, weights) / region_sizes
    region_agreements = np.bincount(region_ids, agreements) / region_sizes
    is_inexact = region_agreements < _EXACT_AGREEMENT * region_weights
    total_weight = region_weights[is_inexact].sum() + _PSEUDOCOUNT_FRACTION * len(region_weights)
    return float(region_weights[region_agreements < 0].sum() / total_weight)
