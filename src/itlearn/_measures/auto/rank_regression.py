"""A lower bound on the information between two columns, from a smooth regression.

A normal score has a known entropy, and its conditional entropy is at most that of a Gaussian with
the variance of the residuals. So I >= -log(1 - R^2) / 2 for any regression on the other column.
The bound has far less noise than a neighbour estimate, and so finds curves in short samples. It is
attained if the residuals are Gaussian and independent of the regressor, which is tested here too.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from itlearn._measures.ties import compute_normal_quantiles
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.jit import jit_kernel

_MAX_BINS = 256
_TERMS_PER_CUBE_ROOT, _MAX_NONLINEAR_TERMS = 1.2, 10
_MIN_RESIDUAL_VARIANCE = 1e-12
_MAX_GRID_LEVEL, _MAX_CELLS_PER_ROW = 9, 2
_CDF_LIMIT, _CDF_STEPS_PER_UNIT = 6, 128
_NORMAL_CDF = ndtr(np.linspace(-_CDF_LIMIT, _CDF_LIMIT, 2 * _CDF_LIMIT * _CDF_STEPS_PER_UNIT + 1))


class RankRegression(NamedTuple):
    """The better of the regressions of each column's normal score on the other's rank."""

    correlation: float  # of the normal scores
    residual_variance: float
    n_nonlinear_terms: int
    is_reversed: bool  # whether x is the response
    residuals: Floats  # in the order of the regressor

    def test_residuals(self) -> float:
        """Return a z-score against residuals that are Gaussian and independent of the regressor."""
        n_samples = len(self.residuals)
        level = min(round(1 + math.log2(n_samples) / 2), _MAX_GRID_LEVEL)
        scale = 1 / math.sqrt(self.residual_variance)
        quantiles = compute_normal_quantiles(n_samples)
        return _compute_max_z_score(self.residuals, scale, quantiles, level, _NORMAL_CDF)


def fit_rank_regression(y_ranks: Integers) -> RankRegression:
    """Fit both directions. `y_ranks` are the ranks of y in ascending order of x."""
    edges, basis = _make_basis(len(y_ranks))
    quantiles, residuals = compute_normal_quantiles(len(y_ranks)), np.empty((2, len(y_ranks)))
    correlation, *explained = _fit_both_directions(y_ranks, quantiles, edges, basis, residuals)
    is_reversed = explained[1] > explained[0]
    variance = max(1 - correlation**2 - explained[is_reversed], _MIN_RESIDUAL_VARIANCE)
    return RankRegression(
        correlation, variance, len(basis) - 2, is_reversed, residuals[int(is_reversed)]
    )


@lru_cache(maxsize=256)
def _make_basis(n_samples: int) -> tuple[Integers, Floats]:
    """Return the edges of bins of ranks, and functions of the bin that are orthonormal over rows.

    They span a parabola in the normal score and a few cosines of the rank.
    """
    edges = np.linspace(0, n_samples, min(n_samples, _MAX_BINS) + 1).round().astype(np.intp)
    edges = np.union1d(edges, n_samples - edges)  # so that reversing the ranks changes nothing
    starts, sizes = edges[:-1], np.diff(edges)
    scores = np.add.reduceat(compute_normal_quantiles(n_samples), starts) / sizes
    n_terms = min(round(_TERMS_PER_CUBE_ROOT * n_samples ** (1 / 3)), _MAX_NONLINEAR_TERMS)
    cosines = np.cos(np.outer((starts + sizes / 2) / n_samples, np.pi * np.arange(n_terms)))
    root_sizes = np.sqrt(sizes)[:, None]
    basis = np.linalg.qr(np.c_[cosines, scores, scores**2] * root_sizes)[0] / root_sizes
    return edges, np.ascontiguousarray(basis.T)


@jit_kernel
def _fit_both_directions(
    y_ranks: Integers, quantiles: Floats, edges: Integers, basis: Floats, residuals: Floats
) -> tuple[float, float, float]:
    """Return the correlation, and the further variance of y and of x that `basis` explains.

    `residuals` receives those of y in the order of x, and those of x in the order of y.
    """
    n_samples, n_bins, correlation = len(y_ranks), len(edges) - 1, 0.0
    for i in range(n_samples):
        correlation += quantiles[i] * quantiles[y_ranks[i]]
    correlation /= n_samples
    for i in range(n_samples):
        x, y = quantiles[i], quantiles[y_ranks[i]]
        residuals[0, i], residuals[1, y_ranks[i]] = y - correlation * x, x - correlation * y
    sums, fitted = np.zeros((2, n_bins)), np.zeros((2, n_bins))
    for j in range(n_bins):
        for i in range(edges[j], edges[j + 1]):
            sums[0, j] += residuals[0, i]
            sums[1, j] += residuals[1, i]
    y_explained = x_explained = 0.0
    for term in range(len(basis)):
        y_coefficient = x_coefficient = 0.0
        for j in range(n_bins):
            y_coefficient += basis[term, j] * sums[0, j]
            x_coefficient += basis[term, j] * sums[1, j]
        for j in range(n_bins):
            fitted[0, j] += basis[term, j] * y_coefficient
            fitted[1, j] += basis[term, j] * x_coefficient
        y_explained += y_coefficient * y_coefficient
        x_explained += x_coefficient * x_coefficient
    for j in range(n_bins):
        for i in range(edges[j], edges[j + 1]):
            residuals[0, i] -= fitted[0, j]
            residuals[1, i] -= fitted[1, j]
    return correlation, y_explained / n_samples, x_explained / n_samples


@jit_kernel
def _compute_max_z_score(
    residuals: Floats, scale: float, quantiles: Floats, level: int, normal_cdf: Floats
) -> float:
    """Return the largest z-score of Pearson's test on dyadic grids of up to 2^level bins a side.

    The axes are the regressor's rank and the residual's normal probability. Grids miss dependence
    in the tails, so a Breusch-Pagan test on the squared regressor is included.
    """
    n_samples, side, moment = len(residuals) // 2 * 2, 1 << level, 0.0
    counts, merged = np.zeros(side * side, np.int64), np.empty(side * side, np.int64)
    for i in range(n_samples // 2):  # from both ends, so that reversing the ranks changes nothing
        strip = int((i + 0.5) * (side / n_samples))
        for row, offset in ((i, strip), (len(residuals) - 1 - i, side - 1 - strip)):
            score = residuals[row] * scale
            moment += (quantiles[row] * quantiles[row] - 1) * (score * score - 1)
            position = min(max(score + _CDF_LIMIT, 0), 2 * _CDF_LIMIT - 1e-9) * _CDF_STEPS_PER_UNIT
            low, high = normal_cdf[int(position)], normal_cdf[int(position) + 1]
            probability = low + (position - int(position)) * (high - low)
            counts[offset * side + int(probability * side)] += 1
    max_z_score = moment / math.sqrt(4 * n_samples)
    for strip_level in range(level, -1, -1):
        n_strips, source = 1 << strip_level, counts
        for bin_level in range(level, 0, -1):
            n_cells = n_strips << bin_level
            if n_cells <= _MAX_CELLS_PER_ROW * n_samples:
                squares, df = 0, n_cells - n_strips
                for cell in range(n_cells):
                    squares += source[cell] * source[cell]
                ratio = max(squares * n_cells / n_samples - n_samples, 0) / df
                variance = 2 / (9 * df)  # of its cube root, by Wilson and Hilferty's approximation
                z_score = (ratio ** (1 / 3) - 1 + variance) / math.sqrt(variance)
                max_z_score = max(max_z_score, z_score)
            for cell in range(n_cells // 2):
                merged[cell] = source[2 * cell] + source[2 * cell + 1]
            source = merged
        for strip in range(n_strips // 2):
            for cell in range(side):
                first = 2 * strip * side + cell
                counts[strip * side + cell] = counts[first] + counts[first + side]
    return max_z_score
