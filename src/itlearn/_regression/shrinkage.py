"""Shrinkage of the entropy estimate towards least squares, which is consistent for the mean.

Error entropy is consistent if the errors are independent of the features, or symmetric. Skewed
errors whose scale varies too little to detect still bias it by about a standard error of least
squares. So under skewness it is trusted only as far as a Stein rule allows, and the covariance
is widened to cover the mean.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri

from itlearn._stats.scale import compute_weighted_quantiles
from itlearn._stats.tails import interpolate_ramp
from itlearn._utils.arrays import Floats
from itlearn.criteria import Criterion

_SKEWNESS_Z_RANGE = (2.0, 3.5)  # over which symmetry goes from accepted to rejected
_TIED_FRACTION_RANGE = (0.1, 0.3)
_SYMMETRIC_SIGNIFICANCE_LEVEL = 3e-3
_WIDE_SCALE, _NARROW_SCALE = 4.0, 0.5  # in upper quartiles of the absolute residuals
_COVERAGE_Z_SCORE = 1.96
# Of the Hausman statistic over its mean: if the errors may be independent, and if they are not.
_STEIN_THRESHOLDS, _MAX_SCALE_SPREAD = (1.2, 0.65), 0.15
_SINGLE_DIRECTION_DISCOUNT = 0.35  # bounds the risk where no other direction offsets a bias


class Discrepancy(NamedTuple):
    """Mean squared differences between the fitted values of two estimators."""

    observed: float
    expected: float  # if both are consistent
    degrees_of_freedom: float
    optimal_weight: float = 1.0  # of the efficient estimator, if both are consistent


class ResidualSummary(NamedTuple):
    """The residuals, or a histogram of very many."""

    values: Floats
    weights: Floats  # they sum to 1
    squared_weights: Floats  # summed over the rows at each value

    @classmethod
    def from_histogram(cls, knots: Floats, counts: Floats, n_effective_rows: float) -> Self:
        is_occupied = counts > 1e-12 * counts.max()
        weights = counts[is_occupied] / counts.sum()
        return cls(knots[is_occupied], weights, weights / n_effective_rows)


@dataclass(frozen=True)
class ShrunkCriterion(Criterion):
    """A shift-invariant criterion mixed with the variance, for a model that is trained by descent.

    Its minimum lies the fraction `weight` of the way from least squares to that of `inner`.
    """

    inner: Criterion
    weight: float
    curvature: float  # the mean second derivative of `inner`

    def evaluate(self, errors: Floats, width: float, weights: Floats) -> tuple[float, Floats]:
        value, gradient = self.inner.evaluate(errors, width, weights)
        centered, factor = errors - weights @ errors, (1 - self.weight) * self.curvature
        return (
            self.weight * value + factor * float(weights @ centered**2) / 2,
            self.weight * gradient + factor * weights * centered,
        )


def estimate_symmetry(summary: ResidualSummary, tied_fraction: float) -> float:
    """Return 1 for residuals that may be symmetric, falling to 0 as a robust test rejects that.

    The test compares two M-estimators of location, with a wide and a narrow tanh score. A point
    mass of the targets, of size `tied_fraction`, also refutes symmetry: it ignores the features.
    """
    residuals, weights, squared_weights = summary
    residuals = residuals - compute_weighted_quantiles(residuals, weights, 0.5)
    scale = compute_weighted_quantiles(np.abs(residuals), weights, 0.75)
    residuals = residuals / (scale or 1.0)
    for _ in range(3):
        wide = np.tanh(residuals / _WIDE_SCALE)
        wide_slope = weights @ (1 - wide**2) / _WIDE_SCALE
        residuals = residuals - weights @ wide / wide_slope
    wide, narrow = np.tanh(residuals / _WIDE_SCALE), np.tanh(residuals / _NARROW_SCALE)
    influence = narrow - wide * (weights @ (1 - narrow**2) / _NARROW_SCALE / wide_slope)
    mean = weights @ influence
    z_score = abs(mean) / (np.sqrt(squared_weights @ (influence - mean) ** 2) + 1e-300)
    has_point_mass = interpolate_ramp(tied_fraction, *_TIED_FRACTION_RANGE)
    return float((1 - interpolate_ramp(z_score, *_SKEWNESS_Z_RANGE)) * (1 - has_point_mass))


def compute_entropy_weight(discrepancy: Discrepancy, symmetry: float, scale_spread: float) -> float:
    """Return the weight of the entropy estimate, from 0 to 1, by a Hausman statistic.

    `scale_spread` is the standard deviation of the log scale of the noise.
    """
    observed, expected, dof, optimal_weight = discrepancy
    stein_threshold = np.interp(scale_spread, (0, _MAX_SCALE_SPREAD), _STEIN_THRESHOLDS)
    test_threshold = chdtri(dof, _SYMMETRIC_SIGNIFICANCE_LEVEL) / dof
    stein_threshold *= 1 - _SINGLE_DIRECTION_DISCOUNT / dof
    # Unequal weights also bias the estimate if the mean is misspecified, whatever the symmetry.
    homogeneity = 1 - float(interpolate_ramp(scale_spread, 0, 2 * _MAX_SCALE_SPREAD))
    test_threshold = _STEIN_THRESHOLDS[0] + homogeneity * (test_threshold - _STEIN_THRESHOLDS[0])
    threshold = stein_threshold + symmetry**2 * max(test_threshold - stein_threshold, 0)
    ratio = min(threshold * expected / observed, 1.0) if observed > 0 else 1.0
    return float(np.clip(1.2 * optimal_weight, 0, 1) * ratio ** (1 + 3 * homogeneity * symmetry**2))


def measure_discrepancy(difference: Floats, joint_covariance: Floats, root: Floats) -> Discrepancy:
    """Compare two coefficient vectors, in the metric `root.T @ root` of their fitted values.

    `joint_covariance` is that of the least-squares estimate followed by the entropy estimate.
    """
    contrast = np.hstack([root, -root])
    products = joint_covariance @ contrast.T
    covariance = contrast @ products
    expected = float(np.trace(covariance))
    if not expected > 0:
        return Discrepancy(0.0, 0.0, 1.0, 0.0)
    return Discrepancy(
        float(np.sum((root @ difference) ** 2)),
        expected,
        1 / float(np.sum((covariance / expected) ** 2)),
        float(np.trace(root @ products[: len(difference)])) / expected,
    )


def combine_covariances(
    joint_covariance: Floats, operator: Floats, offset: Floats, root: Floats, trust: float
) -> Floats:
    """Return the covariance of least squares + `operator` @ (entropy - least squares).

    That is exact if both are consistent. With `trust` 0 it is instead the covariance of least
    squares, widened for the `offset` from it until each 95% interval contains that of least
    squares: for any t > 0, (s + d)^2 <= (1 + t) s^2 + (1 + 1 / t) d^2.
    """
    n_params = len(offset)
    mixture = np.hstack([np.eye(n_params) - operator, operator])
    widened, shift = joint_covariance[:n_params, :n_params], offset / _COVERAGE_Z_SCORE
    ratio = np.sqrt(np.sum((root @ shift) ** 2) / (np.sum((root @ widened) * root) + 1e-300))
    if (ratio := min(ratio, 1.0)) > 0:
        widened = (1 + ratio) * widened + (1 + 1 / ratio) * np.outer(shift, shift)
    return np.asarray(trust * mixture @ joint_covariance @ mixture.T + (1 - trust) * widened)
