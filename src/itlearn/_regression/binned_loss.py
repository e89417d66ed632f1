"""A criterion of very many residuals, tabulated as a loss of each residual.

Workers count the residuals on a grid. Integrating the criterion's score function on that grid gives
a loss that is additive across chunks, and whose gradient is the criterion's.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.jit import jit_kernel
from itlearn.criteria import Criterion
from itlearn.training._bandwidth import estimate_residual_scale

_MIN_KNOTS, _MAX_KNOTS = 64, 4096
_KNOTS_PER_BANDWIDTH = 12
_MAX_SCALE_SAMPLES = 2**12
_SAMPLE_MARGIN = 3.0  # times the range of a sample's residuals
_LINEAR_RANGE = 3  # in residual scales


@dataclass(frozen=True)
class ResidualGrid:
    """Knots that are uniform in arcsinh((residual - center) / scale); outliers lie beyond them."""

    center: float
    scale: float
    knots: Floats

    @classmethod
    def from_bounds(
        cls, low: float, high: float, center: float, residual_scale: float, bandwidth: float
    ) -> Self:
        scale = _LINEAR_RANGE * residual_scale
        first, last = np.arcsinh((np.array([low, high]) - center) / scale)
        spacing = bandwidth / _KNOTS_PER_BANDWIDTH
        n_knots = int(np.clip((last - first) * scale / spacing, _MIN_KNOTS, _MAX_KNOTS))
        return cls(center, scale, center + scale * np.sinh(np.linspace(first, last, n_knots)))

    @classmethod
    def from_sample(cls, residuals: Floats, weights: Floats, bandwidth: float) -> Self:
        """Span the residuals of all rows but the most extreme, given those of a sample."""
        rows = subsample_strided(len(residuals), _MAX_SCALE_SAMPLES)
        sample = residuals[rows]
        scale = max(estimate_residual_scale(sample, weights[rows] + 1e-300), bandwidth / 3)
        center, radius = float(np.median(sample)), _SAMPLE_MARGIN * np.ptp(residuals) + scale
        return cls.from_bounds(center - radius, center + radius, center, scale, bandwidth)

    def count_residuals(self, residuals: Floats, weights: Floats) -> Floats:
        """Divide each inlier's weight between the two knots around it (linear binning)."""
        weights, indices = weights * self.contains(residuals), self.find_intervals(residuals)
        upper = weights * (residuals - self.knots[indices]) / np.diff(self.knots)[indices]
        lower, n_knots = weights - upper, len(self.knots)
        return np.asarray(
            np.bincount(indices, lower, n_knots) + np.bincount(indices + 1, upper, n_knots), float
        )

    def contains(self, residuals: Floats) -> Mask:
        return np.asarray((residuals >= self.knots[0]) & (residuals <= self.knots[-1]))

    def find_intervals(self, residuals: Floats) -> Integers:
        """Return the index of the knot below each residual, clipped to the grid."""
        first, last = np.arcsinh((self.knots[[0, -1]] - self.center) / self.scale)
        # The arcsinh by a single-precision logarithm, which is several times faster.
        offsets = (residuals.clip(*self.knots[[0, -1]]) - self.center) / self.scale
        magnitudes = np.abs(offsets, dtype=np.float32)
        coordinates = np.copysign(np.log(magnitudes + np.sqrt(magnitudes**2 + 1)), offsets)
        coordinates = (coordinates - first) * ((len(self.knots) - 1) / (last - first))
        return np.asarray(np.clip(coordinates, 0, len(self.knots) - 2).astype(np.intp))


@dataclass(frozen=True)
class BinnedLoss:
    """A piecewise quadratic loss in nats, whose mean second derivative is `precision`."""

    grid: ResidualGrid
    derivatives: Floats  # at the knots
    values: Floats
    precision: float

    @classmethod
    def from_counts(
        cls, criterion: Criterion, bandwidth: float, grid: ResidualGrid, counts: Floats
    ) -> Self:
        knots, is_occupied = grid.knots, counts > 1e-9 * counts.max()
        weights = counts[is_occupied] / counts[is_occupied].sum()
        psi = criterion.evaluate(knots[is_occupied], bandwidth, weights)[1] / weights
        psi = np.interp(knots, knots[is_occupied], psi)
        curvature = float(weights @ np.gradient(psi, knots)[is_occupied])
        mean_squared_score = float(weights @ psi[is_occupied] ** 2)
        factor = abs(curvature) / mean_squared_score if mean_squared_score else 0.0
        psi *= factor
        values = np.append(0, np.cumsum(np.diff(knots) * (psi[1:] + psi[:-1]) / 2))
        return cls(grid, psi, values - weights @ values[is_occupied], abs(curvature) * factor)

    def evaluate(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Return the loss of each residual and its exact derivative, which is 0 for an outlier."""
        indices = self.grid.find_intervals(residuals)
        return _interpolate_loss(residuals, indices, self.grid.knots, self.derivatives, self.values)

    def flag_inliers(self, residuals: Floats) -> Mask:
        return self.grid.contains(residuals)


@dataclass(frozen=True)
class QuadraticLoss:
    """The loss of least squares, which has no outliers and needs no table."""

    precision: float

    def evaluate(self, residuals: Floats) -> tuple[Floats, Floats]:
        return self.precision / 2 * residuals**2, self.precision * residuals

    def flag_inliers(self, residuals: Floats) -> Mask:
        return np.ones(len(residuals), dtype=bool)


AdditiveLoss = BinnedLoss | QuadraticLoss


@jit_kernel
def _interpolate_loss(
    residuals: Floats, indices: Integers, knots: Floats, derivatives: Floats, values: Floats
) -> tuple[Floats, Floats]:
    losses, gradient = np.empty(len(residuals)), np.empty(len(residuals))
    for i in range(len(residuals)):
        k, clipped = indices[i], min(max(residuals[i], knots[0]), knots[-1])
        offset = clipped - knots[k]
        increment = (derivatives[k + 1] - derivatives[k]) * offset / (knots[k + 1] - knots[k])
        losses[i] = values[k] + offset * (derivatives[k] + increment / 2)
        gradient[i] = (derivatives[k] + increment) * (clipped == residuals[i])
    return losses, gradient
