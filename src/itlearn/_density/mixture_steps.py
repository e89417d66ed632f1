"""The compiled parts of one step of EM.

Products of the columns of (x, 1) are listed as the upper triangle of their matrix, row by row.
"""

import math
from typing import Any

import numpy as np

from itlearn._gauss import simd
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline, jit_kernel

_N_LANES = 8
_LANES = simd.make_lane_tuple(_N_LANES)
_MAX_LOG_RATIO = 60.0  # bounds responsibilities from below, so that no component is empty


@jit_kernel
def compute_column_products(
    columns: Floats, noise_covariance: Floats, start: int, stop: int
) -> Floats:
    """Return products x rows, in expectation over noise of covariance `noise_covariance`."""
    table, row = np.empty((len(columns) * (len(columns) + 1) // 2, stop - start)), 0
    for first in range(len(columns)):
        for second in range(first, len(columns)):
            a, b, out = columns[first, start:stop], columns[second, start:stop], table[row]
            noise_term = noise_covariance[first, second] if second < len(noise_covariance) else 0.0
            for i in range(len(out)):
                out[i] = a[i] * b[i] + noise_term
            row += 1
    return table


@jit_kernel
def compute_quadratic_forms(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """Return components x products: the coefficients of each weighted log density."""
    n_components, n_dims = means.shape
    forms, precision = (
        np.empty((n_components, (n_dims + 1) * (n_dims + 2) // 2)),
        np.empty((n_dims, n_dims)),
    )
    for k in range(n_components):
        log_determinant = invert_positive_definite(covariances[k], precision)
        constant, index = log_determinant + n_dims * math.log(2 * math.pi), 0
        for a in range(n_dims):
            linear_term = 0.0
            for b in range(n_dims):
                linear_term += precision[a, b] * means[k, b]
                if b >= a:
                    forms[k, index] = -precision[a, b] * (0.5 if a == b else 1.0)
                    index += 1
            forms[k, index] = linear_term
            constant, index = constant + linear_term * means[k, a], index + 1
        forms[k, index] = math.log(weights[k]) - constant / 2
    return forms


@jit_kernel
def invert_positive_definite(matrix: Floats, out: Floats) -> float:
    """Invert a positive definite matrix, which needs no pivoting; return its log determinant."""
    n_dims, log_determinant = len(matrix), 0.0
    for a in range(n_dims):
        for b in range(n_dims):
            out[a, b] = matrix[a, b]
    for p in range(n_dims):
        pivot = max(out[p, p], 1e-15 * abs(matrix[p, p]))
        log_determinant, out[p, p] = log_determinant + math.log(pivot), 1.0
        for b in range(n_dims):
            out[p, b] /= pivot
        for a in range(n_dims):
            if a != p:
                factor, out[a, p] = out[a, p], 0.0
                for b in range(n_dims):
                    out[a, b] -= factor * out[p, b]
    return log_determinant


@jit_kernel
def normalize_responsibilities(
    log_densities: Floats, log_background: float, weights: Floats
) -> Floats:
    """Convert log densities, components x rows, to weighted responsibilities in place.

    The normaliser includes a uniform density of `exp(log_background)`. Returns each row's log sum.
    """
    n_components, n_rows = log_densities.shape
    log_maxima, totals = np.empty(n_rows), np.empty(n_rows)
    for i in range(n_rows):
        log_maxima[i] = log_background
    for k in range(n_components):
        for i in range(n_rows):
            log_maxima[i] = (
                log_densities[k, i] if log_densities[k, i] > log_maxima[i] else log_maxima[i]
            )
    for i in range(n_rows):
        totals[i] = log_background
    if log_background > -np.inf:
        _exponentiate(totals, log_maxima)
    else:
        totals[:] = 0.0
    for k in range(n_components):
        _exponentiate(log_densities[k], log_maxima)
        for i in range(n_rows):
            totals[i] += log_densities[k, i]
    for i in range(n_rows):
        log_maxima[i] += math.log(totals[i])
        totals[i] = weights[i] / totals[i]
    for k in range(n_components):
        for i in range(n_rows):
            log_densities[k, i] *= totals[i]
    return log_maxima


@jit_kernel
def _exponentiate(values: Floats, log_maxima: Floats) -> None:
    for i in range(len(values)):
        log_ratio = log_maxima[i] - values[i]
        values[i] = 2 * (log_ratio if log_ratio < _MAX_LOG_RATIO else _MAX_LOG_RATIO)
    n_vectorized = len(values) // _N_LANES * _N_LANES
    for i in range(0, n_vectorized, _N_LANES):
        simd.store(values, i, simd.compute_gaussian(simd.load(values, i, _LANES)))
    for i in range(n_vectorized, len(values)):
        values[i] = math.exp(-values[i] / 2)


@jit_kernel
def estimate_parameters(
    sums: Floats, n_dims: int, variance_floor: float, scale_prior_rows: float
) -> tuple[Floats, Floats, Floats]:
    """Return weights, means and covariances from each component's weighted product sums."""
    n_components, total = len(sums), 0.0
    weights, means = np.empty(n_components), np.empty((n_components, n_dims))
    covariances = np.empty((n_components, n_dims, n_dims))
    for k in range(n_components):
        total += sums[k, -1]
        for a in range(n_dims):
            means[k, a] = sums[k, (a + 1) * (2 * n_dims + 2 - a) // 2 - 1] / sums[k, -1]
    for k in range(n_components):
        weights[k] = sums[k, -1] / total
    pooled, scratch = np.empty((n_dims, n_dims)), np.empty((n_dims, n_dims))
    for a in range(n_dims):
        for b in range(a, n_dims):
            index, mean_value = a * (2 * n_dims + 3 - a) // 2 + b - a, 0.0
            for k in range(n_components):
                value = sums[k, index] / sums[k, -1] - means[k, a] * means[k, b]
                value += variance_floor if a == b else 0.0
                covariances[k, a, b] = covariances[k, b, a] = value
                mean_value += weights[k] * value
            pooled[a, b] = pooled[b, a] = mean_value
    for k in range(n_components if n_components > 1 else 0):
        scale, count = 1.0, sums[k, -1]
        if scale_prior_rows < np.inf:
            invert_positive_definite(covariances[k], scratch)
            trace = 0.0
            for a in range(n_dims):
                for b in range(n_dims):
                    trace += pooled[a, b] * scratch[a, b]
            scale = estimate_prior_scale(count, abs(trace), n_dims, scale_prior_rows)
        for a in range(n_dims):
            for b in range(n_dims):
                covariances[k, a, b] += (scale * pooled[a, b] - covariances[k, a, b]) / (count + 1)
    return weights, means, covariances


@jit_inline
def estimate_prior_scale(count: Any, trace: Any, n_dims: int, scale_prior_rows: float) -> Any:
    """Return the multiple c of the pooled covariance T that a component gets as one pseudo-row.

    `trace` is tr(T S^-1) for the sample covariance S of its `count` rows. The prior is an inverse
    Wishart whose scale c has a gamma hyperprior about 1. With b = `scale_prior_rows`, the
    posterior mode solves c (tr(T C^-1) + b) = n_dims + b for the regularised covariance C; here one
    direction is taken to dominate that trace, which gives a quadratic equation. So c follows the
    thinnest direction of a component with many rows, and stays near 1 for one with few.
    """
    b, thinness = scale_prior_rows, count / trace
    linear_term = count + 1 + b * thinness - n_dims - b
    constant_term = (n_dims + b) * thinness
    return ((linear_term**2 + 4 * b * constant_term) ** 0.5 - linear_term) / (2 * b)
