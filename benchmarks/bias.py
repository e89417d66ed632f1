"""Bias field correction against N4, in CPU time on one thread. Needs the images in ITLEARN_DATA.

Of these images only the ICBM template took part in choosing the constants of `correct_bias`, and
none of the fields did.
"""

import os
import time
from functools import partial

import numpy as np
import SimpleITK as sitk

from benchmarks.harness import format_duration, format_target, print_header, print_row
from benchmarks.imaging_data import find_foreground, read_image
from itlearn import correct_bias

IMAGES = {
    "BrainWeb PD, 2-D": "brainweb_pd.png",
    "Atlas 41, 2-D": "atlas_case41_slice08_mr.png",
    "ICBM T2, 2 mm": "mni152_t2_2mm.nii.gz",
    "One subject's PD, 3-D": "subject_pd.nii.gz",
    "ICBM T1, 1 mm": "icbm2009a_t1_1mm.nii.gz",
}
VOLUME_SHRINK_FACTOR = 4  # N4 takes minutes on a whole volume


def make_random_profile(axes, rng):
    """Return a ramp plus three Gaussians, which is not a polynomial."""
    profile = sum(0.3 * rng.normal() * axis for axis in axes)
    for _ in range(3):
        distance = sum(np.square(axis - rng.uniform(-1, 1)) for axis in axes)
        profile = profile + rng.normal() * np.exp(-distance / (2 * rng.uniform(0.4, 0.9) ** 2))
    return profile


def make_central_profile(axes, rng):
    """Return a Gaussian near the centre, as of dielectric resonance."""
    distance = sum(np.square(axis - rng.uniform(-0.15, 0.15)) for axis in axes)
    return np.exp(-distance / (2 * rng.uniform(0.4, 0.6) ** 2))


def make_coil_profile(axes, rng):
    """Return the fall-off of a circular loop that lies outside the image, in any direction."""
    direction = rng.normal(size=len(axes))
    position = 1.2 * direction / np.linalg.norm(direction)
    distance = sum(np.square(axis - value) for axis, value in zip(axes, position, strict=True))
    return (1 + distance / rng.uniform(0.5, 0.8) ** 2) ** -1.5


# The profile, and the ratio of the largest gain to the smallest.
FIELDS = {
    "none": (make_random_profile, 1.0),
    "20%": (make_random_profile, 1.2),
    "50%": (make_random_profile, 1.5),
    "2x, central": (make_central_profile, 2.0),
    "3x, surface coil": (make_coil_profile, 3.0),
}


def make_field(mask, make_profile, ratio, rng):
    axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in mask.shape), indexing="ij", sparse=True)
    profile = make_profile(axes, rng)
    return np.maximum(
        1 + (ratio - 1) * (profile - profile[mask].min()) / np.ptp(profile[mask]), 0.2
    )


def compute_field_error(estimate, truth, mask):
    """Return the coefficient of variation of their ratio on `mask`, which ignores a scale."""
    ratio = estimate[mask] / truth[mask]
    return ratio.std() / ratio.mean()


def run_n4(image, mask):
    """Estimate the field with default settings; for a volume, on a downsampled copy."""
    mask_image = sitk.GetImageFromArray(mask.astype(np.uint8))
    mask_image.CopyInformation(image)
    factors = [1 if mask.ndim == 2 else VOLUME_SHRINK_FACTOR] * mask.ndim
    method = sitk.N4BiasFieldCorrectionImageFilter()
    method.Execute(sitk.Shrink(image, factors), sitk.Shrink(mask_image, factors))
    return np.exp(sitk.GetArrayFromImage(method.GetLogBiasFieldAsImage(image)))


def run_itlearn(image, mask):
    return sitk.GetArrayFromImage(correct_bias(image, mask=mask, verbose=False).field)


def evaluate_method(method, image, mask, truth):
    """Return the error of the method's field, and its CPU time in seconds."""
    start = time.process_time()
    estimate = method(image, mask)
    duration = time.process_time() - start
    return compute_field_error(estimate, truth, mask), duration


def main():
    if not os.environ.get("ITLEARN_DATA"):
        print("\nSkipped bias: ITLEARN_DATA names no directory of real data")
        return
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    correct_bias(read_image("brainweb_t1.png"), verbose=False)  # loads the kernels
    columns = "image", "field", "uncorrected", "itlearn", "N4", "time", "N4", "ratio", "target"
    print_header("Error of the recovered field", *columns)
    rng = np.random.default_rng(2028)
    for image_name, file_name in IMAGES.items():
        clean = read_image(file_name)
        mask = find_foreground(clean)
        for field_name, (make_profile, ratio) in FIELDS.items():
            truth = make_field(mask, make_profile, ratio, rng)
            image = sitk.GetImageFromArray(np.float32(sitk.GetArrayFromImage(clean) * truth))
            image.CopyInformation(clean)
            evaluate = partial(evaluate_method, image=image, mask=mask, truth=truth)
            (error, duration), (n4_error, n4_duration) = map(evaluate, (run_itlearn, run_n4))
            uncorrected = compute_field_error(np.ones_like(truth), truth, mask)
            is_met = error <= n4_error and n4_duration >= 10 * duration
            print_row(
                *(image_name, field_name, *(f"{e:.1%}" for e in (uncorrected, error, n4_error))),
                *map(format_duration, (duration, n4_duration)),
                f"{n4_duration / duration:.0f}x",
                format_target("no larger, at 10x", is_met),
            )
