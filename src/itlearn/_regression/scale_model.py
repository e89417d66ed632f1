"""The local scale of the residuals: a robust log-linear model, shrunk to a constant.

It serves twice: outliers are judged on this scale, and the criterion sees residuals divided by it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

from itlearn._stats.scale import compute_weighted_quantiles
from itlearn._stats.subsample import subsample_strided
from itlearn._stats.whitening import Whitening
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.jit import jit_kernel

_SIGNIFICANCE_LEVEL = 1e-3
_MAX_SAMPLES = 8192
_MAX_KNOT_SAMPLES, _MAX_MEDIAN_SAMPLES = 2048, 1024
_KNOT_LEVELS = (0.004, 0.5, 0.996)
_LOG_OFFSET = 0.02  # of the distance from an end knot to the median
_N_FITTED_FEATURES = 4
_RANK_TOLERANCE, _MIN_RELATIVE_STD = 1e-7, 1e-9
_MAX_ITER = 25
_SCORE_SLOPE = 0.7  # about the largest mean derivative of tanh(log distance)
_MIN_TIED_FRACTION = 0.4  # of an indicator column, at its median


@dataclass(frozen=True)
class ScaleModel:
    """A log scale that is a linear spline in each covariate and in the fitted value."""

    covariate_knots: Floats  # (3, n_covariates); the spline is constant beyond the end knots
    covariate_coefficients: Floats  # (2, n_covariates)
    fitted_knots: Floats
    fitted_coefficients: Floats

    @property
    def is_constant(self) -> bool:
        return not (self.covariate_coefficients.any() or self.fitted_coefficients.any())

    def predict_scales(self, covariates: Floats, fitted: Floats) -> Floats:
        """Return the scale of each row, relative to that of a typical row."""
        log_scales = _expand_fitted(fitted, self.fitted_knots) @ self.fitted_coefficients[:-1]
        log_scales += self.fitted_coefficients[-1]
        if self.covariate_coefficients.any():
            _add_splines(covariates, self.covariate_knots, self.covariate_coefficients, log_scales)
        return np.asarray(np.exp(log_scales))


def fit_scale_model(
    covariates: Floats, fitted: Floats, distances: Floats, counts: Floats
) -> ScaleModel:
    """Fit the positive `distances`, first by the fitted value and then by all covariates."""
    rows = np.flatnonzero(counts > 1e-6 * counts.max())
    rows = rows[subsample_strided(len(rows), max(_MAX_SAMPLES, 20 * covariates.shape[1]))]
    covariates, fitted, counts = covariates[rows], fitted[rows], counts[rows]
    log_distances = np.log(distances[rows])
    stride = subsample_strided(len(rows), _MAX_KNOT_SAMPLES)
    sample = np.sort(covariates[stride], axis=0)
    knots = sample[np.round(np.multiply(_KNOT_LEVELS, len(sample) - 1)).astype(np.intp)]
    fitted_knots = compute_weighted_quantiles(fitted[stride], counts[stride], _KNOT_LEVELS)

    # Column-major, in which NumPy's loops run over the rows and not over the few columns.
    n_fitted, n_covariates = _N_FITTED_FEATURES, covariates.shape[1]
    features = np.empty((len(counts), n_fitted + 2 * n_covariates), order="F")
    features[:, :n_fitted] = _expand_fitted(fitted, fitted_knots)
    linear = features[:, n_fitted:-n_covariates]
    linear[:] = covariates
    np.clip(linear, knots[0], knots[2], out=linear)
    linear -= knots[1]
    np.abs(linear, out=features[:, -n_covariates:])
    means = counts @ features / counts.sum()
    features -= means
    weighted = features * np.sqrt(counts)[:, None]
    gram = weighted.T @ weighted
    is_varying = gram.diagonal() > (_MIN_RELATIVE_STD * means) ** 2 * counts.sum()
    gram *= np.outer(is_varying, is_varying)

    coefficients, residuals = np.zeros(len(means)), _subtract_median(log_distances, counts)
    for size in n_fitted, len(means):
        slopes = _fit_if_significant(features[:, :size], gram[:size, :size], residuals, counts)
        coefficients[:size] += slopes
        if slopes.any() and size == n_fitted:
            residuals = _subtract_median(residuals - features[:, :size] @ slopes, counts)
    offset = -means @ coefficients
    return ScaleModel(
        knots,
        coefficients[n_fitted:].reshape(2, -1),
        fitted_knots,
        np.append(coefficients[:n_fitted], offset),
    )


@dataclass(frozen=True)
class Subgroups:
    """The indicator columns of the covariates, and how much noisier each makes its rows.

    Unlike `ScaleModel` it is fitted to the outliers too, so most of a subgroup is never flagged.
    """

    columns: Integers
    baselines: Floats
    coefficients: Floats  # of the indicators, and then a constant

    @classmethod
    def from_covariates(cls, covariates: Floats) -> Self:
        sample = np.sort(covariates[subsample_strided(len(covariates), _MAX_KNOT_SAMPLES)], axis=0)
        medians = sample[len(sample) // 2]
        columns = np.flatnonzero((sample == medians).mean(axis=0) >= _MIN_TIED_FRACTION)
        # A constant column, such as the intercept's, marks no subgroup.
        columns = columns[[(covariates[:, j] != medians[j]).any() for j in columns]]
        return cls(columns, medians[columns], np.zeros(len(columns) + 1))

    def build_indicators(self, covariates: Floats) -> Floats:
        return np.asarray(covariates[:, self.columns] != self.baselines, dtype=float)

    def fit(self, covariates: Floats, distances: Floats, counts: Floats) -> "Subgroups":
        if not len(self.columns):
            return self
        features = self.build_indicators(covariates)
        mean = counts @ features / counts.sum()
        features -= mean
        # A ridge of one row keeps a single outlier from setting the scale of a small subgroup.
        inverse = np.linalg.inv((features.T * counts) @ features + np.eye(len(mean))).astype(float)
        log_distances = _subtract_median(np.log(distances), counts)
        slopes = _regress_log_distances(features, log_distances, counts, inverse, ridge=1.0)
        return Subgroups(self.columns, self.baselines, np.append(slopes, -mean @ slopes))

    def predict_factors(self, covariates: Floats) -> Floats | float:
        if not len(self.columns):
            return 1.0
        log_factors = self.build_indicators(covariates) @ self.coefficients[:-1]
        return np.asarray(np.exp(np.maximum(log_factors + self.coefficients[-1], 0)))


def _expand_fitted(fitted: Floats, knots: Floats) -> Floats:
    """Return a linear spline, and the logarithms in which power laws of the mean are linear."""
    low, median, high = knots
    span = high - low or 1.0
    values = (np.clip(fitted, low, high) - median) / span
    below, above = (median - low) / span + 1e-9, (high - median) / span + 1e-9
    features = np.empty((_N_FITTED_FEATURES, len(values)))
    features[0], features[1] = values, np.abs(values)
    features[2] = np.log(values + (1 + _LOG_OFFSET) * below)
    features[3] = np.log((1 + _LOG_OFFSET) * above - values)
    return features.T


def estimate_median(values: Floats, counts: Floats) -> float:
    """Return the weighted median of a subsample, which is precise enough to centre a screen."""
    rows = subsample_strided(len(values), _MAX_MEDIAN_SAMPLES)
    return float(compute_weighted_quantiles(values[rows], counts[rows], 0.5))


def _subtract_median(values: Floats, counts: Floats) -> Floats:
    return values - estimate_median(values, counts)


def _fit_if_significant(
    centered: Floats, gram: Floats, log_distances: Floats, counts: Floats
) -> Floats:
    """Return the slopes, shrunk by a score test: exactly 0 unless it rejects a constant scale."""
    total = counts.sum()
    basis = Whitening.from_covariance(gram, tolerance=_RANK_TOLERANCE).matrix.T
    scores = np.tanh(log_distances)
    scores -= counts @ scores / total
    explained = np.sum(((counts * scores) @ centered @ basis) ** 2)
    statistic = (
        explained / (counts @ scores**2 / total + 1e-300) * min(total / (counts @ counts), 1)
    )
    if not (basis.size and statistic > (critical := chdtri(basis.shape[1], _SIGNIFICANCE_LEVEL))):
        return np.zeros(len(gram))
    slopes = _regress_log_distances(centered, log_distances, counts, basis @ basis.T)
    return np.asarray(slopes * (1 - (critical / statistic) ** 2))


def _regress_log_distances(
    centered: Floats, log_distances: Floats, counts: Floats, inverse: Floats, ridge: float = 0.0
) -> Floats:
    """Solve the M-estimator with a tanh score, for `log_distances` of median 0.

    `inverse` is that of the Gram matrix.
    """
    slopes, residuals = np.zeros(centered.shape[1]), log_distances
    for _ in range(_MAX_ITER):
        scores = counts * np.tanh(residuals)
        step = inverse @ (scores @ centered - ridge * slopes) / _SCORE_SLOPE
        change = centered @ step + scores.sum() / counts.sum()
        slopes, residuals = slopes + step, residuals - change
        if np.abs(change).max() < 0.02:
            break
    return slopes


@jit_kernel
def _add_splines(covariates: Floats, knots: Floats, coefficients: Floats, out: Floats) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(covariates.shape[1]):
            value = min(max(covariates[i, j], knots[0, j]), knots[2, j]) - knots[1, j]
            total += coefficients[0, j] * value + coefficients[1, j] * abs(value)
        out[i] += total
