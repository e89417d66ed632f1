"""Known transforms for real images, and the errors of their estimates."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

PAIRS = {
    "BrainWeb T1-PD, 2-D": ("brainweb_t1_border20.png", "brainweb_pd_border20.png"),
    "Atlas 2 CT-MR, 2-D": ("atlas_case02_slice08_ct.png", "atlas_case02_slice08_mr.png"),
    "Atlas 16 CT-MR, 2-D": ("atlas_case16_slice15_ct.png", "atlas_case16_slice15_mr.png"),
    "Atlas 41 CT-MR, 2-D": ("atlas_case41_slice08_ct.png", "atlas_case41_slice08_mr.png"),
    "ICBM T1-PD, 2 mm": ("mni152_t1_2mm.nii.gz", "mni152_pd_2mm.nii.gz"),
    "ICBM T1-T2, 2 mm": ("mni152_t1_2mm.nii.gz", "mni152_t2_2mm.nii.gz"),
    "Template CT-MR, 2 mm": ("mni_ct_template_2mm.nii.gz", "mni152_t1_2mm.nii.gz"),
    "Atlas 16 CT-MR, 3-D": ("atlas_case16_stack_ct.nii.gz", "atlas_case16_stack_mr.nii.gz"),
    "ICBM T1-GM, 1 mm": ("icbm2009a_t1_1mm.nii.gz", "icbm2009a_gm_1mm.nii.gz"),
}


@cache
def read_image(name):
    return sitk.ReadImage(Path(os.environ["ITLEARN_DATA"], "images", name), sitk.sitkFloat32)


def make_transformed_pair(pair, seed, max_degrees=None, affine=False):
    """Return the fixed image, the moving image, and the true transform from fixed to moving.

    Without `max_degrees`, rotations are uniform. Shifts reach 10% of the field of view.
    """
    fixed, moving = map(read_image, PAIRS[pair])
    rng, ndim = np.random.default_rng([2027, seed]), fixed.GetDimension()
    linear = _draw_rotation(rng, ndim, max_degrees)
    if affine:
        linear = linear @ (np.eye(ndim) + rng.uniform(-0.08, 0.08, (ndim, ndim)))
    size = np.array(fixed.GetSize())
    extent = size * fixed.GetSpacing()
    center = fixed.TransformContinuousIndexToPhysicalPoint((size - 1) / 2)
    truth = sitk.AffineTransform(linear.ravel(), rng.uniform(-0.1, 0.1, ndim) * extent, center)
    grid = moving
    if extent.max() > 2 * extent.min():  # a thin slab would rotate out of its own grid
        grid = sitk.Image([round(extent.max() / 2)] * ndim, sitk.sitkFloat32)
        grid.SetSpacing([2.0] * ndim)
        grid.SetOrigin(center - extent.max() / 2)
    return fixed, sitk.Resample(moving, grid, truth.GetInverse(), sitk.sitkBSpline), truth


def make_moving_series(name, n_frames, seed, noise=0.01):
    """Return volumes of 64 x 64 x 36 voxels of 3.3 mm, and the true transform of each.

    The motion is a random walk with steps of 0.3 mm and 0.3 degrees along each axis. `noise` is
    relative to the mean of the foreground.
    """
    image, rng = read_image(name), np.random.default_rng([2027, seed])
    blurred = sitk.SmoothingRecursiveGaussian(image, 3.3 / np.sqrt(12))  # as a voxel's mean does
    center = image.TransformContinuousIndexToPhysicalPoint(np.array(image.GetSize()) / 2)
    grid = sitk.Image([64, 64, 36], sitk.sitkFloat32)
    grid.SetSpacing([3.3] * 3)
    grid.SetOrigin(center - 3.3 * np.array([32, 32, 16]))
    noise_std = noise * sitk.GetArrayViewFromImage(image)[find_foreground(image)].mean()
    steps = rng.normal(0, 0.3, (n_frames, 6))
    truths = [
        sitk.Euler3DTransform(center, *np.radians(parameters[:3]), parameters[3:])
        for parameters in np.cumsum(steps, axis=0) - steps[0]
    ]
    frames = [sitk.Resample(blurred, grid, truth.GetInverse()) for truth in truths]
    seeds = rng.integers(1, 2**31, n_frames).tolist()
    return [
        sitk.AdditiveGaussianNoise(frame, float(noise_std), 0, noise_seed)
        for frame, noise_seed in zip(frames, seeds, strict=True)
    ], truths


def make_shifted_pair(name, shift, seed, noise=0.01):
    """Return the means over blocks of 4 pixels a side, and over blocks `shift` pixels further."""
    pixels, rng = sitk.GetArrayFromImage(read_image(name)), np.random.default_rng([2027, seed])
    noise_std, shape = (
        noise * pixels[pixels > pixels.mean()].mean(),
        np.array(pixels.shape) // 4 - 1,
    )

    def average_blocks(start):
        cropped = pixels[tuple(slice(start, start + 4 * n) for n in shape)]
        blocks = cropped.reshape([length for n in shape for length in (n, 4)])
        return blocks.mean(tuple(range(1, blocks.ndim, 2))) + rng.normal(0, noise_std, shape)

    return average_blocks(0), average_blocks(shift)


def _draw_rotation(rng, ndim, max_degrees):
    if ndim == 3 and max_degrees is None:
        return Rotation.random(rng=rng).as_matrix()
    axis = rng.normal(size=3) if ndim == 3 else np.array([0.0, 0.0, 1.0])
    angle = np.radians(max_degrees or 180) * rng.uniform(-1, 1)
    return Rotation.from_rotvec(angle * axis / np.linalg.norm(axis)).as_matrix()[:ndim, :ndim]


def find_foreground(image):
    values = sitk.GetArrayViewFromImage(image)
    return values > values.mean()


def compute_pixel_error(fixed, estimate, truth):
    """Return the mean distance of two transforms over the foreground, in the smallest spacing."""
    indices = np.argwhere(find_foreground(fixed))[:, ::-1]
    indices = np.random.default_rng(0).choice(indices, 1000).tolist()
    points = map(fixed.TransformIndexToPhysicalPoint, indices)
    displacements = [
        np.subtract(estimate.TransformPoint(p), truth.TransformPoint(p)) for p in points
    ]
    return np.linalg.norm(displacements, axis=1).mean() / min(fixed.GetSpacing())
