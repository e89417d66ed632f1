"""Gauss sums at the points on a GPU, in float32 at tol=1e-4, against the peers that are installed.

Times include the launches and the validation. An error is the largest over 300 random and the 20
outermost targets, relative to the bound of `gauss_sum`: the sum plus the largest weight.
"""

import math
import re
import sys
from functools import partial
from importlib.util import find_spec

import torch

from benchmarks.harness import format_duration, print_header, print_row, time_call
from benchmarks.sums_data import (
    compute_gaussian_spectrum,
    compute_silverman_bandwidth,
    generate_points,
)
from itlearn import gauss_sum

TOL = 1e-4


def sum_with_keops(points, sigma):
    from pykeops.torch import LazyTensor

    x = points / (sigma * math.sqrt(2))
    return (-LazyTensor(x[:, None]).sqdist(LazyTensor(x[None]))).exp().sum(1)[:, 0]


def sum_with_flash(points, sigma, precision_mode):
    from flash_sd_kde.kde import kde_eval_16d_splitk

    return kde_eval_16d_splitk(
        points,
        points,
        sigma,
        device=points.device,
        precision_mode=precision_mode,
        use_precomputed_norms=True,
        autotune=True,
    )


def prepare_nufft(points, sigma, eps):
    """Return a type 1 and a type 2 transform about the Gaussian's spectrum, planned in advance."""
    from cufinufft import Plan

    radius = math.sqrt(2 * math.log(len(points) / TOL))
    low, high = points.aminmax(dim=0)
    periods, spectrum = compute_gaussian_spectrum(((high - low) / sigma).tolist(), radius, 3e8)
    dtype = torch.float32 if eps >= 1e-6 else torch.float64
    periods, spectrum = (torch.tensor(a).to(points.device, dtype) for a in (periods, spectrum))
    shape = tuple(spectrum.shape)
    name = "complex64" if dtype == torch.float32 else "complex128"
    forward, backward = (Plan(t, shape, eps=eps, isign=2 * t - 3, dtype=name) for t in (1, 2))
    weights = torch.ones(len(points), device=points.device, dtype=dtype.to_complex())
    center, scale = ((low + high) / 2).to(dtype), 2 * math.pi / sigma / periods

    def compute_sums():
        angles = ((points - center) * scale).T.contiguous()
        forward.setpts(*angles)
        backward.setpts(*angles)
        return backward.execute(forward.execute(weights) * spectrum).real

    return compute_sums


def list_peers(points, sigma):
    """Yield each installed peer's name, and a function that prepares its call."""
    n_dims = points.shape[1]
    if find_spec("pykeops"):
        yield "KeOps", lambda: partial(sum_with_keops, points, sigma)
    if n_dims <= 3 and find_spec("cufinufft"):
        for eps in (1e-4, 1e-6, 1e-8):
            yield f"cuFINUFFT, eps={eps:.0e}", partial(prepare_nufft, points, sigma, eps)
    if n_dims == 16 and find_spec("flash_sd_kde"):
        for mode in ("fast_tf32", "fp32_ieee"):
            yield f"flash-sd-kde, {mode}", partial(partial, sum_with_flash, points, sigma, mode)


def measure(function, rows, expected):
    """Return the shortest time of `function` after a first call, and its error at `rows`."""

    def run():
        sums = function()
        torch.cuda.synchronize()
        return sums

    run()
    sums, seconds = time_call(run, 0.3)
    return seconds, float(((sums[rows] - expected).abs() / (expected + 1)).max())


def main(pattern=""):
    if not torch.cuda.is_available():
        print("\nNo CUDA device; the GPU benchmark is skipped.")
        return
    print_header(
        f"Gauss sums on {torch.cuda.get_device_name()}",
        *("d", "N", "data", "itlearn", "error", "peer", "time", "error", "ratio"),
    )
    for n_dims in (1, 2, 3, 16, 32, 64, 128):
        for kind in ("gaussian", "skewed", "clustered"):
            if not re.search(pattern, f"{n_dims} {kind}"):
                continue
            array = generate_points(kind, 10**6 if n_dims <= 3 else 10**5, n_dims)
            sigma = float(compute_silverman_bandwidth(array))
            points = torch.tensor(array, dtype=torch.float32, device="cuda")
            rows = [*range(300), *points.norm(dim=1).topk(20).indices.tolist()]
            x = points.double() / sigma
            expected = torch.stack([(-0.5 * (x - y).square().sum(1)).exp().sum() for y in x[rows]])
            seconds, error = measure(partial(gauss_sum, points, sigma, tol=TOL), rows, expected)
            print_row(
                n_dims, f"{len(x):,}", kind, format_duration(seconds), f"{error:.0e}", *[""] * 4
            )
            for name, prepare in list_peers(points, sigma):
                try:
                    peer_seconds, peer_error = measure(prepare(), rows, expected)
                except (MemoryError, RuntimeError) as failure:
                    print_row(*[""] * 5, name, f"failed: {failure}", "", "")
                    continue
                cells = format_duration(peer_seconds), f"{peer_error:.0e}"
                print_row(*[""] * 5, name, *cells, f"{peer_seconds / seconds:.3g}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
