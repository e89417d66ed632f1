"""Shannon entropy of a short vector in one kernel, where NumPy's call overhead would dominate."""

import math
from functools import lru_cache

import numpy as np

from itlearn._gauss.grid_1d import (
    _N_LANES,
    _accumulate_cell_moments,
    _compute_cell_polynomials,
    _convolve,
    _evaluate_cell_polynomials,
    _spread_moments,
)
from itlearn._gauss.splines import select_grid
from itlearn._utils.arrays import Floats, as_contiguous
from itlearn._utils.jit import jit_kernel

_MIN_SAMPLES, _MAX_SAMPLES = 16, 2**15
_MAX_CELLS = 4000
_TOL = 1e-6


def is_fusible(residuals: Floats) -> bool:
    is_vector = isinstance(residuals, np.ndarray) and residuals.ndim == 1
    return is_vector and _MIN_SAMPLES <= len(residuals) <= _MAX_SAMPLES


def compute_shannon_terms(
    residuals: Floats, bandwidth: float, weights: Floats, order: int
) -> tuple[float, Floats] | None:
    """Return the entropy, without the kernel's constant, and its terms; None if no grid suits.

    The rows of the terms are the density, the sensitivity, and then `order` derivatives each of
    the density and of the entropy.
    """
    if not is_fusible(residuals):
        return None
    residuals, weights = as_contiguous(residuals), as_contiguous(weights)
    value, terms = _evaluate_on_grid(
        residuals, weights, float(bandwidth), *_get_grid(len(residuals), order)
    )
    return (value, terms) if len(terms) else None


def evaluate_shannon_entropy(residuals: Floats) -> tuple[float, Floats] | None:
    """Return `ErrorEntropy().evaluate` at unit bandwidth and equal weights, if one grid suits."""
    result = compute_shannon_terms(residuals, 1.0, np.full(len(residuals), 1 / len(residuals)), 1)
    return result and (result[0] + math.log(2 * math.pi) / 2, result[1][-1])


@lru_cache
def _get_grid(n_samples: int, order: int) -> tuple[float, Floats, Floats]:
    grid = select_grid(1, n_samples, order, _TOL)
    assert grid is not None
    return grid.spacing, grid.windows[: order + 1], grid.taps


@jit_kernel
def _evaluate_on_grid(
    residuals: Floats,
    weights: Floats,
    bandwidth: float,
    spacing: float,
    windows: Floats,
    taps: Floats,
) -> tuple[float, Floats]:
    low, high, total = np.inf, -np.inf, 0.0
    for value in residuals:
        low, high, total = min(low, value), max(high, value), total + value
    scale, order = 1 / (spacing * bandwidth), len(windows) - 1
    if not (high - low) * scale < _MAX_CELLS or np.isnan(total):
        return 0.0, np.empty((0, 0))
    n_nodes = (int((high - low) * scale) + 8 + _N_LANES) // _N_LANES * _N_LANES
    points, terms = residuals.reshape(-1, 1), np.empty((2 + 2 * order, len(residuals)))
    density, sensitivity, entropy = terms[0], terms[1], 0.0
    # The first sum, of the weights, gives the density; the second is of the sensitivities.
    for stage in range(2):
        sources = sensitivity if stage else weights
        moments = _accumulate_cell_moments(points, sources, low, scale, n_nodes - 7)
        nodes = _convolve(_spread_moments(moments, windows), taps)
        for k in range(stage, order + 1):
            polynomials = _compute_cell_polynomials(nodes, windows[k], 1 / bandwidth**k)
            out = terms[1 + stage * order + k] if k else density
            _evaluate_cell_polynomials(points, low, scale, polynomials, out)
            if k and stage:
                own = terms[1 + k]
                for i in range(len(out)):
                    out[i] = -(sensitivity[i] * own[i] + weights[i] * out[i])
        if not stage:
            for i in range(len(density)):
                density[i] = max(density[i], weights[i])
                sensitivity[i] = weights[i] / density[i]
                entropy -= weights[i] * math.log(density[i])
    return entropy, terms
