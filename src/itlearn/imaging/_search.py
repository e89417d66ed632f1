"""Multi-start search: many poses are optimised on a coarse level, and the best on finer ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from itlearn._utils.arrays import Floats
from itlearn._utils.progress import ProgressCallback, ignore_progress
from itlearn._utils.threads import split_range
from itlearn.imaging._initialization import (
    generate_centered_poses,
    generate_dense_rotation_poses,
    generate_random_poses,
)
from itlearn.imaging._pyramid_pair import PyramidPair, Stage
from itlearn.imaging._similarity import HistogramMetric, compute_overlap_weighted_mi
from itlearn.imaging._transforms import compute_pose_distances
from itlearn.imaging._validation import Z_THRESHOLD, MatchValidator

Schedule = list[tuple[Stage, int]]
"""Stages, each with the number of poses that are kept after it."""

_SCHEDULES: dict[int, Schedule] = {  # by the number of dimensions
    2: [
        (Stage(level_index=0, n_samples=400, n_bins=8, max_iter=8, tolerance=0.05), 40),
        (Stage(level_index=1, n_samples=1500, n_bins=12, max_iter=12, tolerance=0.05), 5),
        (Stage(level_index=2, n_samples=5000, n_bins=20, max_iter=15, tolerance=0.02), 4),
    ],
    3: [
        (Stage(level_index=0, n_samples=400, n_bins=8, max_iter=6, tolerance=0.05), 60),
        (Stage(level_index=0, n_samples=1500, n_bins=12, max_iter=12, tolerance=0.03), 12),
        (Stage(level_index=1, n_samples=4000, n_bins=16, max_iter=15, tolerance=0.03), 4),
        (Stage(level_index=2, n_samples=10_000, n_bins=24, max_iter=15, tolerance=0.02), 4),
    ],
}
_MAX_BATCH_SAMPLES = 800_000  # poses times samples; more poses are screened before optimisation
_N_REFINEMENT_SAMPLES = 20_000
_MIN_FINAL_SAMPLES, _MAX_FINAL_SAMPLES = 30_000, 120_000
_MIN_PIXELS_FOR_REGIONS = 20_000
_EARLY_STOP_Z_THRESHOLD = 2 * Z_THRESHOLD


@dataclass(frozen=True)
class Match:
    """A pose and the result of its validation. `score` is the metric on the finest level."""

    pose: Floats
    features: str
    confidence: float
    failure_reason: str | None
    score: float = np.nan


def find_match(
    pair: PyramidPair,
    header_pose: Floats,
    feature_candidates: tuple[str, ...],
    report_progress: ProgressCallback,
) -> Match:
    """Search all poses and refine the best. `header_pose` stands unless that is clearly better."""
    validator = MatchValidator(pair, _SCHEDULES[pair.ndim][-1][0])
    match = _search_poses(pair, validator, header_pose, feature_candidates, report_progress)
    pose, metric = _refine_pose(pair, match.pose, match.features, report_progress)
    if (
        match.failure_reason
        and validator.can_resolve(pose, header_pose)
        and not validator.is_clearly_better(pose, header_pose)
    ):
        pose = header_pose
    return replace(match, pose=pose, score=metric.compute_score(pose))


def track_pose(pair: PyramidPair, initial_poses: Floats) -> tuple[Floats, float]:
    """Return the best local optimum by intensity near one of `initial_poses`, and its score."""
    features, (coarse_stage, _), (last_stage, _) = "intensity", *_SCHEDULES[pair.ndim][-2:]
    metric = pair.build_metric(coarse_stage, features)
    poses = _sort_poses(metric, pair.optimize_poses(initial_poses, coarse_stage, metric))
    # The coarse level may lack the detail that holds a pose in position.
    poses = np.array([poses[0], initial_poses[0]])
    metric = pair.build_metric(last_stage, features)
    poses = _sort_poses(metric, pair.optimize_poses(poses, last_stage, metric))
    pose, metric = _refine_pose(pair, poses[0], features, ignore_progress)
    return pose, metric.compute_score(pose)


def _search_poses(
    pair: PyramidPair,
    validator: MatchValidator,
    header_pose: Floats,
    feature_candidates: tuple[str, ...],
    report_progress: ProgressCallback,
) -> Match:
    """Search from ever larger sets of initial poses, until a match passes validation."""
    best_poses = {features: np.empty((0, 4, 4)) for features in feature_candidates}
    for initial_poses, schedule in _generate_initializations(pair, header_pose):
        for features in feature_candidates:
            report_progress(f"searching {len(initial_poses):,} poses by {features}")
            poses = best_poses[features] = _run_successive_halving(
                pair, initial_poses, schedule, best_poses[features], features
            )
            if (
                features != feature_candidates[-1]
                and validator.validate_match(poses[0], poses)[0] > _EARLY_STOP_Z_THRESHOLD
            ):  # the other features only refine this pose
                initial_poses, schedule = poses[:1], schedule[-1:]
        match = _select_match(validator, best_poses)
        if match.failure_reason:
            match = _prefer_header_optimum(pair, validator, match, header_pose)
        if match.failure_reason is None:
            break
    return match


def _refine_pose(
    pair: PyramidPair, pose: Floats, features: str, report_progress: ProgressCallback
) -> tuple[Floats, HistogramMetric]:
    """Optimise `pose` on each level finer than those of the search. Also return the last metric."""
    poses, n_levels = pose[None], len(pair.pixel_sizes)
    search_stage, final_stage = _SCHEDULES[pair.ndim][-1][0], _build_final_stage(pair)
    stages = [
        replace(search_stage, level_index=index, n_samples=_N_REFINEMENT_SAMPLES)
        for index in range(search_stage.level_index + 1, n_levels - 1)
    ]
    for stage in [*stages, final_stage]:
        report_progress(f"refining on level {stage.level_index + 1} of {n_levels}")
        metric = pair.build_metric(stage, features)
        poses = pair.optimize_poses(poses, stage, metric)
    return poses[0], metric


def _build_final_stage(pair: PyramidPair) -> Stage:
    """Return the settings for the finest level.

    In 2-D, regional histograms keep a bias field from shifting the optimum.
    """
    n_pixels = pair.source.n_valid_pixels
    return Stage(
        level_index=len(pair.pixel_sizes) - 1,
        n_samples=min(max(2 * n_pixels, _MIN_FINAL_SAMPLES), _MAX_FINAL_SAMPLES),
        n_bins=32,
        max_iter=40,
        tolerance=0.002,
        n_regions_per_axis=3 if pair.ndim == 2 and n_pixels > _MIN_PIXELS_FOR_REGIONS else 1,
        is_final=True,
    )


def _generate_initializations(
    pair: PyramidPair, header_pose: Floats
) -> Iterator[tuple[Floats, Schedule]]:
    """Yield sets of initial poses with their schedules, cheapest first."""
    schedule = _SCHEDULES[pair.ndim]
    yield generate_centered_poses(pair, header_pose), schedule
    yield generate_random_poses(pair), schedule
    second_stage, n_kept = schedule[1]
    interior_stage = replace(second_stage, level_index=1, interior_only=True)
    yield generate_dense_rotation_poses(pair), [(interior_stage, n_kept), *schedule[2:]]


def _run_successive_halving(
    pair: PyramidPair, poses: Floats, schedule: Schedule, previous_poses: Floats, features: str
) -> Floats:
    """Optimise and prune `poses` at each stage, and return the remaining ones, best first.

    `previous_poses`, from an earlier search, are added before the last stage.
    """
    for index, (stage, n_kept) in enumerate(schedule):
        metric = pair.build_metric(stage, features)
        if len(poses) > (max_poses := _MAX_BATCH_SAMPLES // stage.n_samples):
            batches = split_range(len(poses), max_poses)
            scores = [compute_overlap_weighted_mi(metric, poses[batch]) for batch in batches]
            poses = poses[np.argsort(-np.concatenate(scores), kind="stable")[:max_poses]]
        if index == len(schedule) - 1:
            poses = np.concatenate([previous_poses, poses])
        poses = _sort_poses(metric, pair.optimize_poses(poses, stage, metric))
        points = pair.get_samples(stage).points
        poses = _select_distinct_poses(poses, points, pair.pixel_sizes[0], n_kept)
    return poses


def _sort_poses(metric: HistogramMetric, poses: Floats) -> Floats:
    return poses[np.argsort(-compute_overlap_weighted_mi(metric, poses), kind="stable")]


def _select_distinct_poses(
    sorted_poses: Floats, points: Floats, min_distance: float, max_poses: int
) -> Floats:
    """Apply non-maximum suppression: drop each pose within `min_distance` of a better one."""
    selected: list[Floats] = []
    while len(sorted_poses) and len(selected) < max_poses:
        selected.append(sorted_poses[0])
        distances = compute_pose_distances(sorted_poses, sorted_poses[0], points)
        sorted_poses = sorted_poses[distances > min_distance]
    return np.array(selected)


def _select_match(validator: MatchValidator, best_poses: dict[str, Floats]) -> Match:
    """Validate the best pose of the first features, unless another's is clearly better."""
    features, *other_features = best_poses
    for other in other_features:
        if validator.is_clearly_better(best_poses[other][0], best_poses[features][0]):
            features = other
    pose, candidates = best_poses[features][0], np.concatenate(list(best_poses.values()))
    return Match(pose, features, *validator.validate_match(pose, candidates))


def _prefer_header_optimum(
    pair: PyramidPair, validator: MatchValidator, match: Match, header_pose: Floats
) -> Match:
    """Return the local optimum next to `header_pose`, unless `match` is it or is clearly better."""
    stage = _SCHEDULES[pair.ndim][-1][0]
    poses = pair.optimize_poses(header_pose[None], stage, pair.build_metric(stage, match.features))
    is_distinct = validator.are_distinct(poses, match.pose)[0]
    if not is_distinct or validator.is_clearly_better(match.pose, poses[0]):
        return match
    return Match(poses[0], match.features, *validator.validate_match(poses[0], match.pose[None]))
