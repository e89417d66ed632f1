"""Mutual information of two images under a batch of poses, from B-spline joint histograms."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.threads import run_in_threads, split_range
from itlearn.criteria._formulas import ContingencyTable
from itlearn.imaging._histogram_kernels import (
    accumulate_histogram_vjp,
    accumulate_joint_histograms,
)
from itlearn.imaging._image import Pixels, invert_affine
from itlearn.imaging._intensities import compute_central_quantile_range, sample_intensities
from itlearn.imaging._level import Level

METRICS = ("normalized_entropy", "mutual_information")
_SAMPLES_PER_BLOCK = 2**13
_SAMPLE_NS = 20.0  # the cost of one sample under one pose
_QUANTILE_STRIDE = 16
_MIN_JOINT_ENTROPY = 1e-12


@dataclass(frozen=True)
class BinnedSamples:
    """Points of the source image, and the fractional row of each in the joint histogram."""

    points: Pixels  # of shape (3, n_samples)
    bins: Pixels
    n_bins: int
    n_regions: int  # each has its own joint histogram, and these are stacked vertically


def bin_samples(
    points: Floats, values: Floats, source: Level, n_bins: int, n_regions_per_axis: int = 1
) -> BinnedSamples:
    """Bin the `values` that are not NaN. The regions of an axis have equal sample counts."""
    is_valid = ~np.isnan(values)
    points, values = points.compress(is_valid, axis=0), values[is_valid]
    offset, scale = _fit_bin_scale(values, n_bins)
    bins = np.clip((values - offset) * scale, 0, n_bins - 1)
    if n_regions_per_axis > 1:
        bins += _assign_regions(points, source, n_regions_per_axis) * (n_bins + 1)
    n_regions = n_regions_per_axis ** len(source.spatial_axes)
    coordinates = np.ascontiguousarray(points.T, np.float32)
    return BinnedSamples(coordinates, bins.astype(np.float32), n_bins, n_regions)


class HistogramMetric:
    """The data of a similarity metric: binned samples of the source, and the `target` level."""

    def __init__(self, samples: BinnedSamples, target: Level, name: str) -> None:
        self.points, self.source_bins = samples.points, samples.bins
        self.target, self.name, self.n_regions = target, name, samples.n_regions
        # With the support of each B-spline
        self.histogram_shape = samples.n_bins + 1, samples.n_bins + 2
        target_sample = sample_intensities(target.values)
        self.target_offset, self.target_scale = _fit_bin_scale(target_sample, samples.n_bins)
        self.point_to_index = invert_affine(target.affine)

    def compute_score(self, pose: Floats) -> float:
        """Return the metric of all regions together."""
        regional = self.compute_histograms(pose[None]).reshape(-1, *self.histogram_shape)
        return float(compute_similarity(regional.sum(axis=0, keepdims=True), self.name)[0][0])

    def compute_histograms(self, poses: Floats) -> Floats:
        """Return the joint histogram of the samples that overlap the target under each pose."""
        return BatchEvaluator(self, len(poses)).compute_histograms(poses, np.arange(len(poses)))


def _assign_regions(points: Floats, level: Level, n_regions_per_axis: int) -> Integers:
    region_ids = np.zeros(len(points), np.intp)
    quantile_levels = np.arange(1, n_regions_per_axis) / n_regions_per_axis
    for axis in level.spatial_axes:
        coordinates = points @ invert_affine(level.affine)[axis, :3]
        boundaries = np.quantile(coordinates[::_QUANTILE_STRIDE], quantile_levels)
        region_ids = region_ids * n_regions_per_axis + np.digitize(coordinates, boundaries)
    return region_ids


def _fit_bin_scale(values: Floats, n_bins: int) -> tuple[float, float]:
    """Return the offset and scale that map the central range of `values` to [0, n_bins - 1]."""
    low, high = compute_central_quantile_range(values) if values.size else (0.0, 0.0)
    return low, (n_bins - 1) / (high - low or 1.0)


class BatchEvaluator:
    """Evaluates a metric for `n_poses` poses during their optimisation.

    Each pose keeps the samples that overlapped the target at its first evaluation. The methods take
    a subset of the poses, with their indices in the batch.
    """

    def __init__(self, metric: HistogramMetric, n_poses: int) -> None:
        self._metric = metric
        self._sample_cache = np.full((n_poses, 4, len(metric.source_bins)), -1, np.float32)

    def compute_histograms(self, poses: Floats, pose_indices: Integers) -> Floats:
        """Return the joint histograms, of shape (n_poses, n_regions * n_rows, n_columns)."""
        metric = self._metric
        matrices = (metric.point_to_index @ poses).astype(np.float32)
        n_rows, n_columns = metric.histogram_shape

        def accumulate_counts(batch: slice, start: int, stop: int, out: Floats) -> None:
            accumulate_joint_histograms(
                metric.target.values, metric.target_offset, metric.target_scale,
                matrices[batch], pose_indices[batch], metric.points, metric.source_bins,
                start, stop, self._sample_cache, out,
            )  # fmt: skip

        shape = len(poses), metric.n_regions * n_rows, n_columns
        return self._sum_over_samples(accumulate_counts, shape)

    def evaluate(self, poses: Floats, pose_indices: Integers) -> tuple[Floats, Floats]:
        """Return the metric of each pose, and its gradient in `M` for `pose @ M` at `M = I`."""
        metric = self._metric
        histograms = self.compute_histograms(poses, pose_indices)
        regional = histograms.reshape(-1, *metric.histogram_shape)
        values, grad_regional = compute_similarity(regional, metric.name)
        region_sizes = regional.sum(axis=(1, 2)).reshape(len(poses), -1)
        region_weights = region_sizes / np.maximum(region_sizes.sum(axis=1, keepdims=True), 1)
        values = (values.reshape(region_weights.shape) * region_weights).sum(axis=1)
        grad_regional = grad_regional * region_weights.reshape(-1, 1, 1)
        grad_histograms = grad_regional.reshape(histograms.shape)

        def accumulate_gradients(batch: slice, start: int, stop: int, out: Floats) -> None:
            accumulate_histogram_vjp(
                grad_histograms[batch], pose_indices[batch], metric.points, metric.source_bins,
                start, stop, self._sample_cache, out,
            )  # fmt: skip

        grad_matrices = self._sum_over_samples(accumulate_gradients, (len(poses), 4, 4))
        return values, (metric.point_to_index @ poses).transpose(0, 2, 1) @ grad_matrices

    def _sum_over_samples(
        self, accumulate: Callable[[slice, int, int, Floats], None], shape: tuple[int, ...]
    ) -> Floats:
        """Run `accumulate` in threads: over poses if samples are few, and else over samples."""
        n_poses, n_points = shape[0], len(self._metric.source_bins)
        sample_blocks = split_range(n_points, _SAMPLES_PER_BLOCK)
        pose_batches = split_range(n_poses, max(1, 2 * _SAMPLES_PER_BLOCK // max(n_points, 1)))
        partial_sums = np.zeros((len(sample_blocks), *shape))

        def run_task(task: tuple[int, slice]) -> None:
            block_index, batch = task
            block = sample_blocks[block_index]
            accumulate(batch, block.start, block.stop, partial_sums[block_index, batch])

        tasks = product(range(len(sample_blocks)), pose_batches)
        run_in_threads(run_task, tasks, _SAMPLE_NS * n_points * n_poses)
        return np.asarray(partial_sums.sum(axis=0))


def compute_similarity(histograms: Floats, metric_name: str) -> tuple[Floats, Floats]:
    """Return the metric of each joint histogram, and its gradient at constant row sums."""
    table = ContingencyTable.from_counts(histograms)
    _, log_target, log_joint = logs = table.compute_log_probabilities()
    if metric_name == "mutual_information":
        return table.compute_mutual_information(logs), (log_joint - log_target) / table.total
    source_entropy, target_entropy, joint_entropy = table.compute_entropies(logs)
    joint_entropy = np.maximum(joint_entropy, _MIN_JOINT_ENTROPY)
    values = (source_entropy + target_entropy) / joint_entropy
    numerators = values[:, None, None] * log_joint - log_target
    return values, numerators / (joint_entropy[:, None, None] * table.total)


def compute_overlap_weighted_mi(metric: HistogramMetric, poses: Floats) -> Floats:
    """Return mutual information times the overlap fraction, to rank poses of unequal overlap."""
    histograms = metric.compute_histograms(poses)
    overlap_fractions = histograms.sum(axis=(1, 2)) / max(len(metric.source_bins), 1)
    table = ContingencyTable.from_counts(histograms)
    return np.asarray(table.compute_mutual_information() * overlap_fractions)
