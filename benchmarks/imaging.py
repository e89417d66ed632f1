"""Registration against elastix and ANTs, and motion correction against SimpleITK.

Needs the real images in ITLEARN_DATA. Times are CPU times on one thread.
`python -m benchmarks.imaging` runs more trials and all pairs, and takes about half an hour.
"""

import multiprocessing
import os
import re
import tempfile
import warnings
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from benchmarks.harness import format_duration, format_target, print_header, print_row
from benchmarks.imaging_data import (
    PAIRS,
    compute_pixel_error,
    make_moving_series,
    make_shifted_pair,
    make_transformed_pair,
    read_image,
)
from benchmarks.imaging_peers import (
    MEAN_SQUARES_SETTINGS,
    measure_cpu_time,
    run_ants,
    run_elastix,
    run_mean_squares,
)
from examples.head_phantom import ARTIFACTS, add_shared_artifacts, make_tissue_labels, simulate_scan

LARGE_PAIR = "ICBM T1-GM, 1 mm"
SHORT_RUN_PAIRS = "BrainWeb T1-PD, 2-D", "Atlas 16 CT-MR, 2-D", "ICBM T1-PD, 2 mm"
HEAD_VOLUMES = "subject_t1.nii.gz", "icbm2009a_t1_1mm.nii.gz"
SUCCESS_PIXELS = 3


def run_itlearn(fixed, moving, transform="rigid"):
    import itlearn  # here, so that the process which measures elastix's memory is without it

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return itlearn.register(fixed, moving, transform=transform, verbose=False)


def benchmark_interpolation_bias(n_trials):
    """Report the largest mean error along an axis, at a shift of 1/4 or 3/4 of a pixel."""
    print_header("Exact shifts of block means", "image", "noise", "bias, pixels", "target")
    names = *HEAD_VOLUMES, "brainweb_pd.png", "atlas_case41_slice08_mr.png"
    for name, noise in product(names, (0.01, 0.05)):
        ndim = read_image(name).GetDimension()
        errors = np.empty((n_trials[ndim], 2, ndim))
        for seed, shift in product(range(len(errors)), (1, 3)):
            fixed, moving = make_shifted_pair(name, shift, 4 * seed + shift, noise)
            center = np.array(fixed.shape) / 2
            estimate = center - run_itlearn(fixed, moving).to_moving(center)
            errors[seed, shift // 2] = estimate - shift / 4
        bias = np.abs(errors.mean(axis=0)).max()
        print_row(name, f"{noise:.0%}", bias, format_target("0.01", bias < 0.01))


def benchmark_motion(n_frames):
    """Our time includes resampling. SimpleITK's does not, and it starts from its previous pose."""
    from itlearn import correct_motion

    columns = "image", "method", "mean error, mm", "time per frame", "ratio", "target"
    print_header("Motion of 64 x 64 x 36 volumes", *columns)
    for name in HEAD_VOLUMES:
        frames, truths = make_moving_series(name, n_frames, seed=1)

        def compute_mean_error(estimates, first=frames[0], truths=truths):
            pairs = zip(estimates, truths[1:], strict=True)
            return 3.3 * np.mean([compute_pixel_error(first, *pair) for pair in pairs])

        correct_motion(frames[:1], verbose=False)  # loads the kernels
        result, seconds = measure_cpu_time(correct_motion, frames, verbose=False)
        center = frames[0].TransformContinuousIndexToPhysicalPoint((31.5, 31.5, 17.5))
        estimates = []
        for row in result.parameters.to_numpy(float)[1:]:
            estimates.append(sitk.Euler3DTransform(center, *np.radians(row[3:6]), row[:3]))
            estimates[-1].SetComputeZYX(True)
        error, seconds = compute_mean_error(estimates), seconds / (n_frames - 1)
        print_row(name, "itlearn", error, format_duration(seconds), "", "")
        for settings in MEAN_SQUARES_SETTINGS:
            runs = [(None, 0.0)]
            for frame in frames[1:]:
                runs.append(run_mean_squares(frames[0], frame, runs[-1][0], settings))
            estimates, times = zip(*runs[1:], strict=True)
            peer_error, ratio = compute_mean_error(estimates), np.mean(times) / seconds
            print_row(
                *("", f"SimpleITK, {settings}", peer_error),
                *(format_duration(np.mean(times)), f"{ratio:.1f}x"),
                format_target("no larger, at 2x", error <= peer_error and ratio >= 2),
            )


def benchmark_against_peer(peer, pairs, max_degrees, n_trials, n_peer_trials, transform="rigid"):
    """Report successes, and medians of errors and times. Trials are given by the dimension."""
    peer_name = peer.__name__.removeprefix("run_")
    angles = f"within {max_degrees} degrees" if max_degrees else "any rotation"
    columns = "pair", "found", "trusted", peer_name, "error, pixels", peer_name, "time", "slowest"
    print_header(f"{transform.title()}, {angles}", *columns, peer_name, "ratio", "target")
    run_itlearn(*make_transformed_pair(SHORT_RUN_PAIRS[0], 0)[:2])  # loads the kernels
    for pair in pairs:
        runs, peer_runs, ndim = [], [], read_image(PAIRS[pair][0]).GetDimension()
        for seed in range(n_trials[ndim]):
            *images, truth = make_transformed_pair(pair, seed, max_degrees, transform == "affine")
            result, seconds = measure_cpu_time(run_itlearn, *images, transform)
            error = compute_pixel_error(images[0], result.to_itk(), truth)
            runs.append((error, seconds, result.trusted))
            if seed < n_peer_trials[ndim]:
                estimate, seconds = peer(*images, transform)
                peer_runs.append((compute_pixel_error(images[0], estimate, truth), seconds))
        (errors, times, trusted), (peer_errors, peer_times) = map(np.transpose, (runs, peer_runs))
        ratio = np.nanmedian(peer_times) / np.median(times)
        counts = errors < SUCCESS_PIXELS, trusted, peer_errors < SUCCESS_PIXELS
        print_row(
            *(pair, *(f"{int(sum(flags))}/{len(flags)}" for flags in counts)),
            *(np.median(errors), np.median(peer_errors)),
            *map(format_duration, (np.median(times), times.max(), np.nanmedian(peer_times))),
            *(f"{ratio:.1f}x", format_target("2x", ratio >= 2)),
        )


def warm_up(method):
    small = read_image(PAIRS["ICBM T1-PD, 2 mm"][0])[::3, ::3, ::3]
    method(small, small)


def _read_status_mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def _measure_memory(method, paths):
    warm_up(method)
    images = [sitk.ReadImage(path) for path in paths]
    before = _read_status_mebibytes("VmRSS")
    method(*images)
    return _read_status_mebibytes("VmHWM") - before, _read_status_mebibytes("VmHWM")


def benchmark_memory():
    print_header("Peak memory on the 1 mm volumes, in MiB", "", "itlearn", "elastix", "target")
    with tempfile.TemporaryDirectory() as directory:
        paths = [f"{directory}/{name}.nii" for name in ("fixed", "moving")]
        for image, path in zip(make_transformed_pair(LARGE_PAIR, 0, 20), paths, strict=False):
            sitk.WriteImage(image, path)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peaks = [
                pool.apply(_measure_memory, (method, paths))
                for method in (run_itlearn, run_elastix)
            ]
    for name, itlearn_mib, peer_mib in zip(
        ("added by the call", "whole process"), *peaks, strict=True
    ):
        print_row(name, itlearn_mib, peer_mib, format_target("no more", itlearn_mib <= peer_mib))


def benchmark_false_positives(n_trials):
    print_header("Unrelated images", "kind", "trusted", "highest confidence", "target")
    rng = np.random.default_rng(2027)

    def make_smooth_noise(shape):
        return ndimage.gaussian_filter(rng.normal(size=shape), shape[0] / rng.uniform(8, 80))

    def make_phantom(shape):
        return simulate_scan(
            make_tissue_labels(shape, rng.integers(2**31)),
            rng.choice(["ct", "t1", "t2"]),
            noise_std=0,
        )

    kinds = {
        "smooth noise": lambda shape: (make_smooth_noise(shape), make_smooth_noise(shape)),
        "phantoms of one outline": lambda shape: (make_phantom(shape), make_phantom(shape)),
        "smooth noise with two shared artifacts": lambda shape: add_shared_artifacts(
            [make_smooth_noise(shape), make_smooth_noise(shape)],
            rng.choice(ARTIFACTS, 2, replace=False),
            rng,
        ),
    }
    for (kind, make_pair), shape in product(kinds.items(), ((200, 180), (64, 60, 52))):
        transforms = ["rigid", "affine"] * (n_trials // (2 if len(shape) == 2 else 8))
        if not transforms:
            continue
        results = [run_itlearn(*make_pair(shape), transform) for transform in transforms]
        n_trusted = sum(result.trusted for result in results)
        max_confidence = max(result.confidence for result in results)
        print_row(
            f"{kind}, {len(shape)}-D",
            f"{n_trusted}/{len(results)}",
            max_confidence,
            format_target("none", not n_trusted),
        )


def main(is_full_run=False):
    if not os.environ.get("ITLEARN_DATA"):
        print("\nSkipped imaging: ITLEARN_DATA names no directory of real data")
        return
    os.environ["NUMBA_NUM_THREADS"] = os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    pairs = PAIRS if is_full_run else SHORT_RUN_PAIRS
    n_trials = {2: 25, 3: 10} if is_full_run else {2: 5, 3: 2}
    n_peer_trials = {2: 10, 3: 3} if is_full_run else {2: 3, 3: 1}
    benchmark_interpolation_bias({2: 10, 3: 5 if is_full_run else 1})
    benchmark_motion(100 if is_full_run else 15)
    for transform in ("rigid", "affine")[: 1 + is_full_run]:
        benchmark_against_peer(run_elastix, pairs, 20, n_trials, n_peer_trials, transform)
    if find_spec("ants"):
        benchmark_against_peer(run_ants, pairs, None, n_trials, n_peer_trials)
    else:
        print("\nSkipped any rotation: ANTs is absent. It pins older NumPy and SciPy, so run")
        print("`pip install --no-deps antspyx`, and add those of its imports that are missing.")
    benchmark_false_positives(40 if is_full_run else 2)
    if is_full_run:
        benchmark_memory()


if __name__ == "__main__":
    main(is_full_run=True)
