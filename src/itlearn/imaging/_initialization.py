"""Initial poses for the multi-start search."""

import numpy as np
from scipy.spatial.transform import Rotation

from itlearn._utils.arrays import Floats
from itlearn.imaging._pyramid import ForegroundMoments
from itlearn.imaging._pyramid_pair import PyramidPair
from itlearn.imaging._sampling import draw_jittered_points

# By the number of dimensions
_N_ROTATIONS = {2: 36, 3: 600}
_N_DENSE_ROTATIONS = {2: 180, 3: 15_000}
_N_RANDOM_POSES = {2: 12_000, 3: 60_000}
_N_POSITIONS = {2: 600, 3: 2000}

_SHIFT_STD_IN_RADII = 0.2
_N_CENTER_POINTS = 1000
_SUPER_FIBONACCI_PSI = 1.533751168755204  # the root of psi^4 = psi + 4


def generate_centered_poses(pair: PyramidPair, header_pose: Floats) -> Floats:
    """Return `header_pose`, the identity, and rotations that align the foreground centroids."""
    source, target = pair.source.foreground_moments, pair.target.foreground_moments
    linear_maps = _generate_rotations(pair, _N_ROTATIONS[pair.ndim])
    centered_poses = _build_poses(linear_maps, source.centroid, target.centroid)
    return np.concatenate([[header_pose, np.eye(4)], centered_poses])


def generate_dense_rotation_poses(pair: PyramidPair) -> Floats:
    """Return a fine grid of rotations, for objects whose outline does not determine the rotation.

    Under an affine transform that holds for every ellipsoid, so the whitened objects are rotated.
    """
    source, target = pair.source.foreground_moments, pair.target.foreground_moments
    linear_maps = _generate_rotations(pair, _N_DENSE_ROTATIONS[pair.ndim])
    if pair.transform == "affine":
        linear_maps = target.cholesky_factor @ linear_maps @ np.linalg.inv(source.cholesky_factor)
    return _build_poses(linear_maps, source.centroid, target.centroid)


def generate_flipped_poses(pair: PyramidPair, pose: Floats) -> Floats:
    """Rotate `pose` by 180 degrees about each principal axis of each image.

    The foreground moments cannot distinguish these poses from `pose`.
    """
    if pair.transform == "translation":
        return np.empty((0, 4, 4))
    source_flips = _build_principal_axis_flips(pair.source.foreground_moments, pair.ndim)
    target_flips = _build_principal_axis_flips(pair.target.foreground_moments, pair.ndim)
    return np.concatenate([pose @ source_flips, target_flips @ pose])


def _build_principal_axis_flips(moments: ForegroundMoments, ndim: int) -> Floats:
    axes = np.linalg.svd(moments.cholesky_factor)[0].T if ndim == 3 else np.eye(3)[:1]
    rotations = 2 * axes[:, :, None] * axes[:, None] - np.eye(3)
    return _build_poses(rotations, moments.centroid, moments.centroid)


def generate_random_poses(pair: PyramidPair) -> Floats:
    """Return random translations with and without a rotation, for partial views of an object."""
    rng, ndim, n_poses = np.random.default_rng(0), pair.ndim, _N_RANDOM_POSES[pair.ndim]
    source_center = draw_jittered_points(pair.source, _N_CENTER_POINTS, rng).mean(axis=0)
    positions = draw_jittered_points(pair.target, _N_POSITIONS[ndim], rng)
    translations = _build_poses(np.eye(3)[None], source_center, positions)
    if pair.transform == "translation":
        return translations
    linear_maps = rng.permutation(_generate_rotations(pair, n_poses))
    source, target = pair.source.foreground_moments, pair.target.foreground_moments
    n_local = n_poses // 2
    centroids = np.tile(target.centroid, (n_local, 1))
    centroids[:, -ndim:] += rng.normal(0, _SHIFT_STD_IN_RADII * target.radius, (n_local, ndim))
    local_poses = _build_poses(linear_maps[:n_local], source.centroid, centroids)
    positions = rng.choice(positions, n_poses - n_local)
    global_poses = _build_poses(linear_maps[n_local:], source_center, positions)
    return np.concatenate([translations, local_poses, global_poses])


def _build_poses(linear_maps: Floats, source_point: Floats, target_points: Floats) -> Floats:
    """Add the translations that map `source_point` to `target_points`."""
    translations = target_points - linear_maps @ source_point
    poses = np.tile(np.eye(4), (len(translations), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = linear_maps, translations
    return poses


def _generate_rotations(pair: PyramidPair, n_rotations: int) -> Floats:
    """Return evenly distributed rotation matrices. The first is the identity."""
    if pair.transform == "translation":
        return np.eye(3)[None]
    indices = np.arange(n_rotations)
    if pair.ndim == 2:
        rotations = Rotation.from_rotvec(np.outer(2 * np.pi * indices / n_rotations, [1, 0, 0]))
        return np.asarray(rotations.as_matrix())
    # A super-Fibonacci spiral of quaternions (Alexa 2022)
    inner, outer = np.sqrt(indices / n_rotations), np.sqrt(1 - indices / n_rotations)
    alpha, beta = 2 * np.pi * indices / np.sqrt(2), 2 * np.pi * indices / _SUPER_FIBONACCI_PSI
    quaternions = np.column_stack(
        [inner * np.sin(alpha), inner * np.cos(alpha), outer * np.sin(beta), outer * np.cos(beta)]
    )
    return np.asarray(Rotation.from_quat(quaternions).as_matrix())
