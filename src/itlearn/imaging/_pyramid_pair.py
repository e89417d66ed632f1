"""The pyramids of two images, and local optimisation of poses on one of their levels."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from itlearn._utils.arrays import Floats, Mask
from itlearn.imaging._bfgs import maximize_bfgs
from itlearn.imaging._image import invert_affine
from itlearn.imaging._pyramid import Pyramid
from itlearn.imaging._sampling import Samples, draw_gradient_weighted_samples, draw_uniform_samples
from itlearn.imaging._similarity import BinnedSamples, HistogramMetric, bin_samples
from itlearn.imaging._transforms import build_generators, precondition_generators

_COARSEST_LEVEL_WIDTH = {2: 22, 3: 14}  # in pixels, by the number of dimensions
_FIELD_OF_VIEW_IN_RADII = 4.5  # the width of a tight field of view, in radii of gyration
# Where one field of view crops the object, the other image often has an edge of padding.
_BORDER_MARGIN = 2.0  # in pixels
_MIN_KEPT_FRACTION = 0.1  # a restriction of the samples that would keep less is skipped


@dataclass(frozen=True)
class Stage:
    """The settings of one local optimisation."""

    level_index: int  # 0 is the coarsest
    n_samples: int
    n_bins: int
    max_iter: int
    tolerance: float  # on the step, in pixels of the level
    interior_only: bool = False  # whether to exclude the boundary of the foreground
    n_regions_per_axis: int = 1  # each region has its own joint histogram
    is_final: bool = False  # whether to trade speed for accuracy within a pixel


@dataclass
class PyramidPair:
    """Samples are drawn in `source`, and poses map them into `target`."""

    source: Pyramid
    target: Pyramid
    transform: str
    metric_name: str
    _sample_cache: dict[tuple[float, int, bool], Samples] = field(default_factory=dict)
    _binned_cache: dict[tuple[Stage, float, str], BinnedSamples] = field(default_factory=dict)

    @property
    def ndim(self) -> int:
        return self.source.ndim

    @property
    def header_pose(self) -> Floats:
        """The pose that is the identity in physical coordinates."""
        pose, to_target = np.eye(4), invert_affine(self.target.point_to_physical)
        pose[:3, 3] = (to_target @ self.source.point_to_physical)[:3, 3]
        return pose

    def convert_to_indices(self, pose: Floats) -> Floats:
        """Return the matrix of `pose` from source indices to target indices, in `ndim` axes."""
        matrix = invert_affine(self.target.base_level.affine) @ pose @ self.source.base_level.affine
        return matrix[-1 - self.ndim :, -1 - self.ndim :]

    @cached_property
    def pixel_sizes(self) -> list[float]:
        """The pixel size of each level, from coarse to fine."""
        finest = max(self.source.min_spacing, self.target.min_spacing)
        extent = min(
            self.source.valid_volume ** (1 / self.ndim),
            _FIELD_OF_VIEW_IN_RADII * self.source.foreground_moments.radius,
        )
        n_halvings = max(0, round(math.log2(extent / _COARSEST_LEVEL_WIDTH[self.ndim] / finest)))
        return [finest * 2**k for k in range(n_halvings, -1, -1)]

    def get_pixel_size(self, stage: Stage) -> float:
        """Return the pixel size of the stage's level, or of the finest if there are fewer."""
        return self.pixel_sizes[min(stage.level_index, len(self.pixel_sizes) - 1)]

    def get_samples(self, stage: Stage) -> Samples:
        """Return the sample points of `stage` in the source image, which are drawn once."""
        key = self.get_pixel_size(stage), stage.n_samples, stage.is_final
        if key not in self._sample_cache:
            draw = draw_uniform_samples if stage.is_final else draw_gradient_weighted_samples
            self._sample_cache[key] = draw(self.source, *key[:2])
        return self._sample_cache[key]

    def build_metric(self, stage: Stage, features: str) -> HistogramMetric:
        """Build the similarity metric of `stage` on intensities or on edge strengths."""
        pixel_size = self.get_pixel_size(stage)
        if (key := (stage, pixel_size, features)) not in self._binned_cache:
            self._binned_cache[key] = self._bin_source_samples(stage, features)
        target = self.target.get_masked_level(pixel_size, features)
        target = target.suppress_aliasing() if stage.is_final else target
        return HistogramMetric(self._binned_cache[key], target, self.metric_name)

    def _bin_source_samples(self, stage: Stage, features: str) -> BinnedSamples:
        source = self.source.get_level(self.get_pixel_size(stage), features)
        points = self.get_samples(stage).points
        if stage.interior_only:
            is_interior = self.source.foreground_moments.is_interior(points, self.ndim)
            points = _restrict_points(points, is_interior)
        if stage.is_final:
            points = _restrict_points(points, source.is_away_from_border(points, _BORDER_MARGIN))
            values = source.suppress_aliasing().average_over_pixels(points)
        else:
            values = source.interpolate(points)[0]
        return bin_samples(points, values, source, stage.n_bins, stage.n_regions_per_axis)

    def optimize_poses(self, poses: Floats, stage: Stage, metric: HistogramMetric) -> Floats:
        """Maximise `metric` from each pose, within the pair's family of transforms."""
        generators = build_generators(self.transform, self.ndim)
        samples, pixel_size = self.get_samples(stage), self.get_pixel_size(stage)
        basis = precondition_generators(generators, samples, pixel_size)
        return maximize_bfgs(metric, basis, poses, stage.max_iter, stage.tolerance)


def _restrict_points(points: Floats, is_kept: Mask) -> Floats:
    return points.compress(is_kept, axis=0) if is_kept.mean() > _MIN_KEPT_FRACTION else points
