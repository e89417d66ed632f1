"""Validation of a match, mainly by a statistic that the search did not optimise.

Where two images match, their normalised gradient fields are parallel (Haber and Modersitzki 2006).
A pose must exceed each alternative on that measure, by several standard errors across the regions
of the image.
"""

from dataclasses import replace

import numpy as np

from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn.criteria._formulas import ContingencyTable
from itlearn.imaging._global_agreement import is_agreement_global
from itlearn.imaging._initialization import generate_flipped_poses
from itlearn.imaging._level import Level
from itlearn.imaging._pyramid_pair import PyramidPair, Stage
from itlearn.imaging._transforms import compute_pose_distances

Z_THRESHOLD = 4.0
_PREFERENCE_Z_THRESHOLD, _MIN_PREFERENCE_REGIONS = 3.0, 60
_RESOLUTION_PIXELS = 0.5
_MIN_OVERLAP_FRACTION = 0.2
_MIN_REGION_PIXELS = {2: 3, 3: 6}  # along each side, by the number of dimensions
_MAX_REGION_DOUBLINGS = 4
_MAX_REGION_AUTOCORRELATION = 0.4  # of the normalised gradients in adjacent regions
_AUTOCORRELATION_STRIDE = 7
_SHIFT_PIXELS = 6
_MIN_ALTERNATIVE_DISTANCE = 2  # in pixels of the coarsest level
_GRADIENT_NOISE_FLOOR = 0.03  # of the mean gradient norm
_N_BINS = 12
_PSEUDOCOUNT = 0.5
_MI_WEIGHT = 0.15  # low, because the search has already maximised the mutual information
_MAX_PROFILE_LINES = 64  # along each of the other axes
_PERIODIC_AUTOCORRELATION = 0.5  # of the edge profile


class MatchValidator:
    """Compares poses by the agreement of gradient orientations on the level of `stage`."""

    def __init__(self, pair: PyramidPair, stage: Stage) -> None:
        self._pair, self._pixel_size = pair, pair.get_pixel_size(stage)
        self._source = pair.source.get_level(self._pixel_size)
        self._target = pair.target.get_masked_level(self._pixel_size, "intensity")
        samples = pair.get_samples(replace(stage, n_samples=2 * stage.n_samples))
        self._points = samples.points
        self._source_values = self._source.interpolate(self._points)[0]
        self._source_gradients = _normalize_gradients(samples.gradients)
        self._region_size = self._select_region_size()
        self._region_ids = self._assign_regions(self._region_size)
        min_shift = _SHIFT_PIXELS * self._pixel_size
        self._periodic_shifts = _find_periodic_shifts(pair.source.base_level, min_shift)
        self._score_cache: dict[bytes, Floats] = {}

    def _compare_poses(self, pose: Floats, alternative: Floats) -> float:
        """Return the z-score by which `pose` is better than `alternative`."""
        return _compute_z_score(self._score_regions(pose) - self._score_regions(alternative))

    def is_clearly_better(self, pose: Floats, alternative: Floats) -> bool:
        """Return whether `pose` should replace `alternative`.

        A small or smooth image has too few independent regions for any z-score to be high, so
        it is divided further.
        """
        ndim = self._pair.ndim
        volume = np.ptp(self._points, axis=0)[-ndim:].prod()
        size = min(self._region_size, (volume / _MIN_PREFERENCE_REGIONS) ** (1 / ndim))
        scores, other_scores = (np.nan_to_num(self._score_points(p)) for p in (pose, alternative))
        differences = _sum_by_region(self._assign_regions(size), scores - other_scores)
        return _compute_z_score(differences) > _PREFERENCE_Z_THRESHOLD

    def can_resolve(self, pose: Floats, alternative: Floats) -> bool:
        """Return whether the poses are far enough apart to be compared on this level."""
        distance = compute_pose_distances(alternative[None], pose, self._points)[0]
        return bool(distance > _RESOLUTION_PIXELS * self._pixel_size)

    def are_distinct(self, poses: Floats, pose: Floats) -> Mask:
        """Return whether each of `poses` is too far from `pose` to be the same optimum."""
        distances = compute_pose_distances(poses, pose, self._points)
        return distances > _MIN_ALTERNATIVE_DISTANCE * self._pair.pixel_sizes[0]

    def validate_match(self, pose: Floats, candidates: Floats) -> tuple[float, str | None]:
        """Return the confidence in `pose`, and the reason for rejecting it or None.

        The confidence is the smallest z-score against shifted and flipped copies of `pose`, and
        against those `candidates` that are distinct from it.
        """
        pair, ndim = self._pair, self._pair.ndim
        overlap_fraction = np.mean(~np.isnan(self._score_points(pose)))
        if overlap_fraction < _MIN_OVERLAP_FRACTION:
            limit = f"{_MIN_OVERLAP_FRACTION:.0%}"
            return 0.0, f"less than {limit} of the smaller image overlaps the other"
        shifts = np.tile(np.eye(4), (2 * ndim, 1, 1))
        directions = np.kron([[1], [-1]], np.eye(ndim))
        shifts[:, 3 - ndim : 3, 3] = directions * _SHIFT_PIXELS * self._pixel_size
        candidates = np.concatenate([candidates, generate_flipped_poses(pair, pose)])
        candidates = candidates[self.are_distinct(candidates, pose)]
        shift_z_score, candidate_z_score = (
            min((self._compare_poses(pose, other) for other in alternatives), default=np.inf)
            for alternatives in (pose @ shifts, candidates)
        )
        for shift, period in self._periodic_shifts:
            shift_z_score = min(shift_z_score, self._compare_periodic(pose, pose @ shift, period))
        confidence = min(shift_z_score, candidate_z_score)
        if shift_z_score < Z_THRESHOLD:
            return confidence, "the images share too little structure"
        if candidate_z_score < Z_THRESHOLD:
            return confidence, "another pose fits about as well"
        if not is_agreement_global(pair, pose, self._pixel_size, self._points, self._region_ids):
            return 0.0, "only a part agrees, such as a caption or a border; a mask can settle it"
        return confidence, None

    def _assign_regions(self, region_size: float) -> Integers:
        """Return the index of the cube of side `region_size` that contains each point."""
        coordinates = (self._points - self._points.min(axis=0)) // region_size
        return np.unique(coordinates @ [2.0**32, 2.0**16, 1], return_inverse=True)[1]

    def _select_region_size(self) -> float:
        """Double the side of the regions until adjacent ones are about independent."""
        ndim = self._pair.ndim
        size = _MIN_REGION_PIXELS[ndim] * self._pixel_size
        points = self._points[::_AUTOCORRELATION_STRIDE]
        gradients = self._source_gradients[::_AUTOCORRELATION_STRIDE]
        max_covariance = _MAX_REGION_AUTOCORRELATION * _dot_rows(gradients, gradients).sum()
        directions = np.eye(3)[3 - ndim + np.arange(len(points)) % ndim]
        for _ in range(_MAX_REGION_DOUBLINGS):
            adjacent = np.nan_to_num(self._source.interpolate(points + size * directions)[1])
            if _dot_rows(gradients, _normalize_gradients(adjacent)).sum() <= max_covariance:
                break
            size *= 2
        return size

    def _compare_periodic(self, pose: Floats, alternative: Floats, period: float) -> float:
        """Return `_compare_poses` on the common overlap, with regions of at least one `period`."""
        differences = self._score_points(pose) - self._score_points(alternative)
        region_ids = self._assign_regions(max(self._region_size, period))
        return _compute_z_score(_sum_by_region(region_ids, differences))

    def _score_regions(self, pose: Floats) -> Floats:
        return _sum_by_region(self._region_ids, self._score_points(pose))

    def _score_points(self, pose: Floats) -> Floats:
        """Return the squared cosine between the gradients at each point, less its null expectation.

        A small multiple of the pointwise mutual information is added, which is informative where
        there are no edges. Points outside the overlap score NaN.
        """
        if (key := pose.tobytes()) in self._score_cache:
            return self._score_cache[key]
        values, gradients = self._target.interpolate(self._points, pose)
        overlaps = ~np.isnan(values)
        gradients[~overlaps] = 0
        source, target = self._source_gradients, _normalize_gradients(gradients)
        null_expectation = _dot_rows(source, source) * _dot_rows(target, target) / self._pair.ndim
        scores = np.square(_dot_rows(source, target)) - null_expectation
        pointwise_mi = _estimate_pointwise_mi(self._source_values[overlaps], values[overlaps])
        scores[overlaps] += _MI_WEIGHT * pointwise_mi
        return self._score_cache.setdefault(key, np.where(overlaps, scores, np.nan))


def _sum_by_region(region_ids: Integers, scores: Floats) -> Floats:
    return np.asarray(np.bincount(region_ids, np.where(np.isnan(scores), 0, scores)), float)


def _find_periodic_shifts(level: Level, min_shift: float) -> list[tuple[Floats, float]]:
    """Return a translation that preserves the edges, and its period, for each periodic axis.

    Upsampled pixels, tiles and ruled lines also agree between unrelated images.
    """
    shifts = []
    for axis in level.spatial_axes:
        lines, spacing = np.moveaxis(level.values, axis, 0), level.spacing[axis]
        strides = [-(-length // _MAX_PROFILE_LINES) for length in lines.shape[1:]]
        lines = lines[:, :: strides[0], :: strides[1]]
        profile = np.diff(np.nansum(np.abs(np.diff(lines, axis=0)), axis=(1, 2), dtype=float))
        power_spectrum = np.square(np.abs(np.fft.rfft(profile, 2 * len(profile))))
        autocovariance = np.fft.irfft(power_spectrum)[: len(profile)]
        is_peak = autocovariance > _PERIODIC_AUTOCORRELATION * autocovariance[0]
        lags = np.arange(int(np.ceil(min_shift / spacing)), len(profile) // 2)
        if len(lags) and is_peak[lag := lags[autocovariance[lags].argmax()]]:
            shift = np.eye(4)
            shift[:3, 3] = lag * level.affine[:3, axis]
            period = 2 + np.argmax(is_peak[2:])
            shifts.append((shift, float(period * spacing)))
    return shifts


def _estimate_pointwise_mi(source_values: Floats, target_values: Floats) -> Floats:
    """Return log(p(a, b) / (p(a) p(b))) of each pair, from a joint histogram on [0, 1]."""
    rows, columns = (
        np.clip(values * _N_BINS, 0, _N_BINS - 1).astype(np.intp)
        for values in (source_values, target_values)
    )
    counts = np.bincount(rows * _N_BINS + columns, minlength=_N_BINS**2).reshape(_N_BINS, -1)
    table = ContingencyTable.from_counts(counts + _PSEUDOCOUNT)
    return np.asarray(table.compute_pointwise_information()[rows, columns])


def _dot_rows(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", left, right))


def _normalize_gradients(gradients: Floats) -> Floats:
    """Scale gradients to a norm near 1 on any edge, and near 0 for rounding error or weak noise."""
    squared_norms = _dot_rows(gradients, gradients)
    noise_floor = _GRADIENT_NOISE_FLOOR * np.sqrt(squared_norms).mean() or 1.0
    return np.asarray(gradients / np.sqrt(squared_norms + noise_floor**2)[:, None])


def _compute_z_score(differences: Floats) -> float:
    """Return the self-normalised sum, which is at most sqrt(n): few regions cannot make it high."""
    return float(differences.sum() / (np.linalg.norm(differences) or 1.0))
