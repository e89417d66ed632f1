"""Gauss sums at the points, in float64, against the fastest peer for each dimension."""

from functools import partial

import finufft
import numpy as np
import torch
from KDEpy import FFTKDE
from pykeops.numpy import LazyTensor

from benchmarks.harness import format_duration, format_target, print_header, print_row, time_call
from benchmarks.sums_data import (
    compute_gaussian_spectrum,
    compute_silverman_bandwidth,
    generate_points,
)
from itlearn import gauss_sum

_MAX_FINUFFT_DIGITS = 12  # it refuses a smaller eps on large grids


def sum_with_kdepy(points, sigma):
    x = points[:, 0]
    grid, density = FFTKDE(bw=sigma).fit(x).evaluate()
    return np.interp(x, grid, density) * (len(x) * sigma * np.sqrt(2 * np.pi))


def sum_with_keops(points, sigma):
    x = points / (sigma * np.sqrt(2))
    squared_distances = LazyTensor(x[:, None]).sqdist(LazyTensor(x[None]))
    return (-squared_distances).exp().sum(1, backend="CPU")[:, 0]


def sum_with_pytorch(points, sigma):
    x = torch.from_numpy(points / sigma)
    log_factors = -0.5 * (x * x).sum(1)
    sums = [
        torch.addmm(log_factors, rows, x.T).add_(block_log_factors[:, None]).exp_().sum(1)
        for rows, block_log_factors in zip(x.split(128), log_factors.split(128), strict=True)
    ]
    return torch.cat(sums).numpy()


def prepare_finufft(points, sigma, eps):
    """Return a type 1 transform, the Gaussian's spectrum and a type 2 one, planned in advance."""
    low, high = points.min(axis=0), points.max(axis=0)
    radius = np.sqrt(-2 * np.log(eps))
    periods, spectrum = compute_gaussian_spectrum((high - low) / sigma, radius, 3e7)
    plan, weights = finufft.Plan(1, spectrum.shape, eps=eps), np.ones(len(points), complex)
    centers, scales = (low + high) / 2, 2 * np.pi / sigma / periods

    def compute_sums():
        plan.setpts(*((x - c) * s for x, c, s in zip(points.T, centers, scales, strict=True)))
        return plan.execute_adjoint(plan.execute(weights) * spectrum).real

    return compute_sums


def list_finufft_calls(points, sigma, compute_error, our_error):
    """Yield FINUFFT at the loosest `eps` that meets our default `tol`, then our actual error."""
    max_errors = {"finufft, to 1e-6": 1e-6, "finufft, to our error": our_error}
    for digits in range(5, _MAX_FINUFFT_DIGITS + 1):
        eps, is_last = 10.0**-digits, digits == _MAX_FINUFFT_DIGITS
        call = prepare_finufft(points, sigma, eps)
        error = compute_error(call())
        for name in [
            name for name, max_error in max_errors.items() if error <= max_error or is_last
        ]:
            del max_errors[name]
            yield name, call
        if not max_errors:
            return


def list_peer_calls(peer, points, sigma, compute_error, our_error):
    if peer is prepare_finufft:
        return list_finufft_calls(points, sigma, compute_error, our_error)
    peer(points[:100], 1.0)
    return [(peer.__name__.removeprefix("sum_with_"), partial(peer, points, sigma))]


CASES = [
    *[(1, 10**power, sum_with_kdepy, 5) for power in (4, 5, 6, 7)],
    *[(2, 10**power, prepare_finufft, 5) for power in (5, 6)],
    (3, 10**5, prepare_finufft, 3),
    (10, 10**4, sum_with_keops, 6),
    (64, 10**4, sum_with_pytorch, 2),
]


def compare_with_peer(n_dims, n_points, kind, peer, target):
    points = generate_points(kind, n_points, n_dims)
    sigma = compute_silverman_bandwidth(points)
    rows = np.r_[:50, np.argsort((points**2).sum(axis=1))[-10:]]
    expected = [np.exp(((points - y) ** 2).sum(1) / (-2 * sigma**2)).sum() for y in points[rows]]

    def compute_error(sums):
        return np.abs(sums[rows] / expected - 1).max()

    our_error = compute_error(gauss_sum(points, sigma))
    our_time = time_call(partial(gauss_sum, points, sigma), 0.5)[1]
    cells = n_dims, f"{n_points:,}", kind, format_duration(our_time), f"{our_error:.0e}"
    try:
        for name, call in list_peer_calls(peer, points, sigma, compute_error, our_error):
            sums, peer_time = time_call(call, 0.5)
            ratio = peer_time / our_time
            print_row(
                *(*cells, name, format_duration(peer_time), f"{compute_error(sums):.0e}"),
                f"{ratio:.1f}x",
                format_target(f"{target}x", ratio >= target and our_error < 1e-6),
            )
    except MemoryError as failure:
        print_row(*cells, f"finufft needs {failure}", *[""] * 4)


def main():
    print_header(
        "Gauss sums (error: largest relative error at 50 random and 10 outermost points)",
        *("d", "N", "data", "itlearn", "error", "peer", "time", "error", "ratio", "target"),
    )
    for n_dims, n_points, peer, target in CASES:
        for kind in ("gaussian", "skewed", "clustered"):
            compare_with_peer(n_dims, n_points, kind, peer, target)
