"""Sampling of the points at which two images are compared."""

from dataclasses import dataclass

import numpy as np

from itlearn._utils.arrays import Floats, Integers
from itlearn.imaging._image import apply_affine
from itlearn.imaging._pyramid import Pyramid

_MAX_POINTS = 2**21
_MIN_VALID_POINTS = 32
_OVERSAMPLING = 3
_BASE_DENSITY = 0.2  # of samples where the image is constant; on an edge it is 1 more


@dataclass(frozen=True)
class Samples:
    """Points, and the intensity gradient at each. Both have shape (n_samples, 3)."""

    points: Floats
    gradients: Floats

    def take(self, indices: Integers) -> "Samples":
        return Samples(self.points.take(indices, 0), self.gradients.take(indices, 0))


def draw_jittered_points(pyramid: Pyramid, n_points: int, rng: np.random.Generator) -> Floats:
    """Draw about `n_points` points inside the mask from a jittered grid, in memory order.

    At pixel centres, interpolation artifacts would favour poses that align the two pixel grids.
    """
    ndim, (corner, box_shape) = pyramid.ndim, pyramid.bounding_box
    n_box_points = min(int(n_points * box_shape.prod() / pyramid.n_valid_pixels), _MAX_POINTS)
    n_strata = np.ones(3, int)
    n_strata[-ndim:] = np.ceil(box_shape[-ndim:] * (n_box_points / box_shape.prod()) ** (1 / ndim))
    indices = np.indices(n_strata.tolist(), float).reshape(3, -1)
    indices += rng.random(indices.shape)
    indices *= (box_shape / n_strata)[:, None]
    indices += (corner - 0.5)[:, None]
    indices[: 3 - ndim] = 0
    if pyramid.mask is not None:
        indices = indices[:, pyramid.mask[tuple((indices + 0.5).astype(np.intp))]]
    return np.ascontiguousarray(apply_affine(pyramid.base_level.affine, indices.T))


def draw_uniform_samples(pyramid: Pyramid, pixel_size: float, n_samples: int) -> Samples:
    """Draw about `n_samples` points inside the mask, less those at which the level is NaN."""
    points = draw_jittered_points(pyramid, n_samples, np.random.default_rng(0))
    values, gradients = pyramid.get_level(pixel_size).interpolate(points)
    is_valid = ~np.isnan(values)
    if np.count_nonzero(is_valid) < _MIN_VALID_POINTS:
        raise ValueError(
            f"{pyramid.name} has too few adjacent pixels that are unmasked and not NaN"
        )
    samples = Samples(points, gradients)
    return samples if is_valid.all() else samples.take(np.flatnonzero(is_valid))


def draw_gradient_weighted_samples(pyramid: Pyramid, pixel_size: float, n_samples: int) -> Samples:
    """Draw at most `n_samples` points, more densely on edges, by systematic resampling."""
    candidates = draw_uniform_samples(pyramid, pixel_size, _OVERSAMPLING * n_samples)
    norms = np.sqrt(np.einsum("ij,ij->i", candidates.gradients, candidates.gradients))
    weights = _BASE_DENSITY + np.minimum(norms / (norms.mean() or 1.0), 1.0)
    cumulative_counts = np.cumsum(weights * (n_samples / weights.sum()))
    return candidates.take(np.flatnonzero(np.diff(np.floor(cumulative_counts), prepend=0)))
