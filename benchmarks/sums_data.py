"""The inputs of the benchmarks of Gauss sums."""

import math
from functools import reduce

import numpy as np

from itlearn._density.bandwidth import compute_silverman_factor, estimate_scale_and_step


def generate_points(kind, n_points, n_dims):
    rng = np.random.default_rng([n_points, n_dims])
    if kind == "skewed":
        return rng.lognormal(size=(n_points, n_dims))
    if kind == "clustered":
        centers, stds = 5 * rng.normal(size=(8, n_dims)), rng.uniform(0.2, 1, size=(8, 1))
        labels = rng.integers(8, size=n_points)
        return centers[labels] + stds[labels] * rng.normal(size=(n_points, n_dims))
    return rng.normal(size=(n_points, n_dims))


def compute_gaussian_spectrum(spans, radius, max_modes):
    """Return the periods and Fourier coefficients of a Gaussian that is cut off at `radius`.

    `spans` are the sides of the points' bounding box. All lengths are in bandwidths.
    """
    periods = np.asarray(spans, float) + radius
    shape = [2 * math.ceil(radius * period / (2 * math.pi)) for period in periods]
    if math.prod(shape) > max_modes:
        raise MemoryError(f"{math.prod(shape):.0e} modes")
    factors = [
        np.exp(-0.5 * ((np.arange(n_modes) - n_modes // 2) * 2 * np.pi / period) ** 2)
        * (math.sqrt(2 * math.pi) / period)
        for n_modes, period in zip(shape, periods, strict=True)
    ]
    return periods, reduce(np.multiply.outer, factors)


def compute_silverman_bandwidth(points):
    scale = points.std(axis=0).mean()
    if points.shape[1] == 1:
        scale = estimate_scale_and_step(points[:, 0], np.ones(len(points)))[0]
    return scale * compute_silverman_factor(*points.shape)
