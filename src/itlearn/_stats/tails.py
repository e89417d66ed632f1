"""Outliers among standardised residuals: the values that no plausible tail of the others reaches.

On a logarithmic scale of distance from the centre, the hazard rate of the usual tails (Gaussian,
exponential, log-normal, Student, Pareto) does not decrease outwards. Contamination makes it drop,
at a gap or over a longer dip. The evidence for a drop, in nats, sets an inlier weight between 1
and 0 for the values beyond it, so that no value changes a fit abruptly.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammainc, log_ndtr, ndtri

from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats

_MAX_CORE_SAMPLES = 2**15
# The core exceeds one half, so that neither of two equal modes is taken for outliers.
_CORE_FRACTION = 0.6
_CORE_RADIUS = float(ndtri(0.5 + _CORE_FRACTION / 2))  # in Gaussian standard deviations
# Logarithms of distances, in standard deviations of the core.
_MIN_LOG_DISTANCE, _MAX_LOG_DISTANCE, _BIN_WIDTH = -1.0, 24.0, 0.02
_MIN_LOG_CUTOFF = math.log(3.0)
_SKEWED_CUTOFF = 9.0
_CUTOFF_HALF_WIDTH = 0.1
_MIN_LOG_GAP = 0.4  # smaller gaps arise from rounding and heaping
_MIN_LOG_STEEP_DISTANCE = math.log(2.0)
_N_BINS = round((_MAX_LOG_DISTANCE - _MIN_LOG_DISTANCE) / _BIN_WIDTH) + 1
_EVIDENCE_RANGE = (4.5, 6.5)  # nats, over which the inlier weight falls from 1 to 0
_GAP_HAZARD_RANGE = (1.5, 6.0)
_HAZARD_WINDOW = 12  # values
_DIP_HAZARD_RATIO = 0.75
_FINITE_MEAN_HAZARD = 1.0  # a tail whose hazard stays below this has no mean
_MAX_LOG_NORMAL_SHAPE = 2.2  # of the heaviest plausible tail
_SECOND_TEST_PENALTY = 1.0  # nats
_MAX_ROUNDS = 5
_MIN_MIXTURE_FRACTION, _MIN_MIXTURE_OUTLIERS = 0.15, 5  # fewer cannot mask themselves
_MAX_MIXTURE_SAMPLES, _N_MIXTURE_PARAMS = 64, 3
_MIN_MIXTURE_CUTOFF, _MIN_CONTAMINATION_WIDTH = 2.0, 10.0  # in standard deviations of the core
# The evidence, in nats, for a mixture that only ties with the other family, and the margin that it
# must gain on each row: if the residuals may hold a lack of fit, and if they are only noise.
_MIXTURE_PRIORS = (1.0, 0.15), (9.0, 0.07)
# The grid on which Johnson's SU family is fitted, in standard deviations of the core.
_JOHNSON_LOCATIONS = np.array(
    [-4, -2.5, -1.6, -1.2, -0.9, -0.6, -0.3, 0, 0.3, 0.6, 0.9, 1.2, 1.6, 2.5, 4]
)
_JOHNSON_SCALES = np.array([0.05, 0.15, 0.4, 1, 2.5, 10])


class Core(NamedTuple):
    """The centre and the Gaussian-equivalent scale of the shortest interval with most values."""

    center: float
    scale: float
    min_cutoff: float = 0.0  # in scales; nearer values are inliers, whatever the evidence

    @classmethod
    def from_samples(
        cls, values: Floats, counts: Floats, fitted_fraction: float = 0.0, min_scale: float = 0.0
    ) -> Self:
        """Find the core of residuals, of which the model can interpolate `fitted_fraction`."""
        rows = subsample_strided(len(values), _MAX_CORE_SAMPLES)
        order = np.argsort(values[rows])
        values, fractions = values[rows][order], counts[rows][order] / counts[rows].sum()
        coverage = min(_CORE_FRACTION + (1 - _CORE_FRACTION) * fitted_fraction, 1.0)
        cumulative = np.cumsum(fractions)
        last = cumulative.searchsorted(cumulative - fractions + coverage - 1e-9)
        first = np.flatnonzero(last < len(values))
        radii = (values[last[first]] - values[first]) / 2
        # Near-ties are averaged, since the position of the shortest interval alone is erratic.
        closeness = fractions[first] * np.maximum(1.1 * radii.min() + 1e-300 - radii, 0)
        center = np.average(values[first] + radii, weights=closeness / closeness.max() + 1e-300)
        return cls(float(center), max(float(radii.min()) / _CORE_RADIUS, min_scale, 1e-300))

    def compute_log_distances(self, values: Floats) -> Floats:
        distances = np.abs(values - self.center) / self.scale
        limits = math.exp(_MIN_LOG_DISTANCE), math.exp(_MAX_LOG_DISTANCE)
        return np.asarray(np.log(np.clip(distances, *limits, out=distances), out=distances))

    def count_values(self, values: Floats, counts: Floats) -> Floats:
        """Return the histograms of log distance below and above the centre; they are additive."""
        bins = (self.compute_log_distances(values) - _MIN_LOG_DISTANCE) / _BIN_WIDTH + 0.5
        indices = bins.astype(np.int16) + np.int16(_N_BINS) * (values > self.center)
        return np.asarray(np.bincount(indices, counts, 2 * _N_BINS), dtype=float).reshape(2, -1)


class TailModel(NamedTuple):
    """The inlier weight as a function of a standardised residual."""

    core: Core
    inlier_weights: Floats  # for each bin of `Core.count_values`

    @classmethod
    def from_samples(
        cls,
        values: Floats,
        counts: Floats,
        n_params: float = 0.0,
        min_scale: float = 0.0,
        level: float = math.inf,
        is_symmetric: bool = False,
        is_pure_noise: bool = False,
    ) -> Self:
        """Fit residuals; `level` is the typical value of a target that cannot be negative.

        Noise that is as large as `level` is necessarily skewed, even if few values show it.
        `is_pure_noise` states that the model describes the mean, as a user's formula should.
        """
        core = Core.from_samples(values, counts, n_params / counts.sum(), min_scale)
        core = core._replace(min_cutoff=_SKEWED_CUTOFF * (core.scale / max(level, core.scale)) ** 2)
        histograms = core.count_values(values, counts)
        weights = cls.from_histograms(core, histograms, n_params, is_pure_noise).inlier_weights
        if is_symmetric:
            below, above = histograms * weights
            weights = np.minimum(
                weights, [_weight_by_excess(below, above), _weight_by_excess(above, below)]
            )
        return cls(core, weights)

    @classmethod
    def from_histograms(
        cls, core: Core, histograms: Floats, n_params: float, is_pure_noise: bool = False
    ) -> Self:
        """Find the cutoffs from the outside in, since far outliers mask nearer ones."""
        weights = np.ones_like(histograms)
        for _ in range(_MAX_ROUNDS):
            previous, counts = weights, histograms * weights
            pooled = _weight_by_gaps(counts.sum(axis=0), n_params)
            sides = [
                np.minimum(_weight_by_gaps(side, n_params / 2), _weight_by_dip(side))
                for side in counts
            ]
            weights = np.minimum(previous, np.minimum(pooled, sides))
            if np.sum(histograms * (previous - weights)) < 0.01:
                break
        remaining = histograms * (weights > 0)
        weights = np.minimum(weights, _weight_by_mixture(remaining, n_params, is_pure_noise))
        start = math.log(core.min_cutoff + 1e-9)
        is_near = 1 - interpolate_ramp(_LOG_DISTANCES, start, start + _MIN_LOG_GAP)
        return cls(core, np.maximum(weights, is_near))

    def compute_inlier_weights(self, values: Floats) -> Floats:
        weights = np.ones(len(values))
        if not len(bins := np.flatnonzero(self.inlier_weights.min(axis=0) < 1)):
            return weights
        center, radius = self.core.center, self.core.scale * _DISTANCES[bins[0] - 1]
        rows = np.flatnonzero(np.abs(values - center) > radius)
        distances = self.core.compute_log_distances(values[rows])
        below, above = (np.interp(distances, _LOG_DISTANCES, side) for side in self.inlier_weights)
        weights[rows] = np.where(values[rows] > center, above, below)
        return weights


_LOG_DISTANCES = np.linspace(_MIN_LOG_DISTANCE, _MAX_LOG_DISTANCE, _N_BINS)
_DISTANCES = np.append(math.exp(_MIN_LOG_DISTANCE) / 2, np.exp(_LOG_DISTANCES[1:]))
_SIGNED_DISTANCES = np.concatenate([-_DISTANCES[::-1], _DISTANCES])


def interpolate_ramp(value: Floats | float, start: float, end: float) -> Floats:
    """Rise linearly from 0 at `start` to 1 at `end`."""
    return np.asarray(np.minimum(np.maximum((value - start) / (end - start), 0.0), 1.0))


def _weight_beyond(
    log_cutoff: float, evidence: float, min_log_cutoff: float = _MIN_LOG_CUTOFF
) -> Floats:
    if evidence <= _EVIDENCE_RANGE[0]:
        return np.ones(_N_BINS)
    start = max(log_cutoff - _CUTOFF_HALF_WIDTH, min_log_cutoff)
    is_beyond = interpolate_ramp(_LOG_DISTANCES, start, start + 2 * _CUTOFF_HALF_WIDTH)
    return 1 - is_beyond * interpolate_ramp(evidence, *_EVIDENCE_RANGE)


def _select_occupied_bins(histogram: Floats) -> tuple[Floats, Floats]:
    """Return the log distances and counts of the occupied bins, and of the innermost bin."""
    is_occupied = histogram > 1e-3
    is_occupied[0] = True
    return _LOG_DISTANCES[is_occupied], histogram[is_occupied]


def _weight_by_gaps(histogram: Floats, n_params: float) -> Floats:
    """Test each empty interval against a Pareto tail that is fitted to the values before it.

    Under a hazard h, the probability that m values all cross a gap of width w is exp(-h m w).
    """
    distances, counts = _select_occupied_bins(histogram)
    weights = np.ones(_N_BINS)
    widths, n_inner = np.diff(distances), np.cumsum(counts)
    integrals = np.cumsum(counts * distances)
    for index in np.flatnonzero((widths > _MIN_LOG_GAP) & (distances[1:] > _MIN_LOG_CUTOFF)):
        # Hill's estimator, on the outermost values before the gap.
        window = min(_HAZARD_WINDOW, n_inner[index] / 2)
        start = n_inner[index] - window
        total = integrals[index] - np.interp(start, np.append(0, n_inner), np.append(0, integrals))
        excess = total - window * np.interp(start, n_inner, distances)
        hazard = float(np.clip(window / max(excess, 1e-9), *_GAP_HAZARD_RANGE))
        # Studentised residuals have a Student tail, whose hazard is its degrees of freedom.
        hazard = min(hazard, max(n_inner[index] - n_params, 0.0))
        n_outer = n_inner[-1] - n_inner[index]
        exposure = n_outer * widths[index] - _MIN_LOG_GAP * max(n_outer - 1, 0)
        # A few values can end abruptly by chance, but near the core no tail is that steep.
        near_exposure = n_outer * max(_MIN_LOG_STEEP_DISTANCE - distances[index], 0)
        excess_hazard = max(hazard - _GAP_HAZARD_RANGE[0], 0)
        evidence = hazard * exposure - excess_hazard * min(near_exposure, exposure)
        if n_outer > 1:  # a tail would also spread those values out, where outliers often cluster
            spread = integrals[-1] - integrals[index] - n_outer * distances[index + 1]
            p_value = gammainc(n_outer - 1, hazard * (abs(spread) + n_outer * _BIN_WIDTH))
            evidence += min(max(-math.log(p_value + 1e-300) - _SECOND_TEST_PENALTY, 0), evidence)
        cutoff = (distances[index] + distances[index + 1]) / 2
        weights = np.minimum(weights, _weight_beyond(cutoff, evidence))
    return weights


def _weight_by_excess(histogram: Floats, opposite: Floats) -> Floats:
    """Under symmetry, the m outermost values all lie on one side with probability 2^-m."""
    last = int(np.flatnonzero(opposite > 1e-3).max(initial=0))
    return _weight_beyond(_LOG_DISTANCES[last], math.log(2) * histogram[last + 1 :].sum())


def _weight_by_dip(histogram: Floats) -> Floats:
    """Find, by a CUSUM test, an interval whose hazard is below that of the values before it."""
    distances, counts = _select_occupied_bins(histogram)
    if distances[-1] <= _MIN_LOG_CUTOFF:
        return np.ones(_N_BINS)
    n_inner = np.cumsum(counts)
    n_outer = n_inner[-1] - n_inner
    exposures = n_outer[:-1] * np.diff(distances)
    total_exposures = np.append(0, np.cumsum(exposures))
    # A lower confidence bound on the hazard over the last halving of the number of outer values.
    starts = np.maximum(n_inner - n_outer - _HAZARD_WINDOW, n_inner[0])
    n_events = n_inner - starts
    window_exposures = total_exposures - np.interp(starts, n_inner, total_exposures)
    hazards = (n_events - np.sqrt(n_events)) / np.maximum(window_exposures, 1e-9)
    scores = distances / _MAX_LOG_NORMAL_SHAPE
    min_hazards = np.exp(-(scores**2) / 2 - log_ndtr(-scores)) / math.sqrt(2 * math.pi)
    min_hazards *= interpolate_ramp(distances, 0, 2 * _MIN_LOG_CUTOFF) / _MAX_LOG_NORMAL_SHAPE
    hazards = np.maximum(np.maximum.accumulate(hazards), min_hazards + 1e-3)[:-1]
    hazards = np.minimum(hazards, _GAP_HAZARD_RANGE[1])
    thresholds = np.minimum(_DIP_HAZARD_RATIO * hazards, _FINITE_MEAN_HAZARD)
    # The Poisson log likelihood ratio that has no drift at a hazard of `thresholds`.
    increments = (hazards - thresholds**2 / hazards) * (exposures - counts[1:] / thresholds)
    sums = np.append(0, np.cumsum(increments))
    cusum = sums - np.minimum.accumulate(sums)
    last = int(np.argmax(cusum * (distances > _MIN_LOG_CUTOFF)))
    first = int(np.argmin(sums[: last + 1]))
    rise = np.maximum.accumulate(cusum[first : last + 1])
    cutoff = float(np.interp(rise[-1] / 2, rise, distances[first : last + 1]))
    is_wide = interpolate_ramp(distances[last] - distances[first], _MIN_LOG_GAP, 2 * _MIN_LOG_GAP)
    return _weight_beyond(cutoff, min(cusum[last], _EVIDENCE_RANGE[1]) * float(is_wide))


def _weight_by_mixture(histograms: Floats, n_params: float, is_pure_noise: bool) -> Floats:
    """Compare a symmetric core plus uniform contamination with one skewed, heavy-tailed family.

    When a third of the values are outliers, they lower the hazard of the core too, and so mask the
    drop. But a tail that heavy would come with a skewed or peaked core.
    """
    cumulative = np.cumsum(np.concatenate([histograms[0, ::-1], histograms[1]]))
    n_values = cumulative[-1]
    size = int(min(n_values, _MAX_MIXTURE_SAMPLES) + 0.5)
    values = _SIGNED_DISTANCES[cumulative.searchsorted((np.arange(size) + 0.5) * n_values / size)]
    values = values[np.argsort(np.abs(values), kind="stable")]
    distances, n_inner = np.abs(values), np.arange(1, size + 1)
    splits = np.flatnonzero(
        (distances[1:] > np.maximum(distances[:-1], _MIN_MIXTURE_CUTOFF))
        & (n_inner[:-1] >= _CORE_FRACTION * size)
        & (n_inner[:-1] <= size - max(_MIN_MIXTURE_FRACTION * size, _MIN_MIXTURE_OUTLIERS))
    )
    if not len(splits):
        return np.ones(_N_BINS)
    n_inner, n_outer, cutoffs = n_inner[splits], size - n_inner[splits], distances[splits]
    deviations = np.abs(values - np.sort(values[: n_inner[0]])[n_inner[0] // 2])
    laplace = 1 + np.log(2 * np.cumsum(deviations)[splits] / n_inner + 1e-9)
    variances = np.cumsum(values**2)[splits] / n_inner - (np.cumsum(values)[splits] / n_inner) ** 2
    gaussian = np.log(2 * math.pi * math.e * (variances + 1e-9)) / 2
    widths = np.maximum(values.max() - cutoffs, 0) + np.maximum(-values.min() - cutoffs, 0)
    costs = n_inner * (np.minimum(laplace, gaussian) - np.log(n_inner / size))
    costs += n_outer * np.log(np.maximum(widths, _MIN_CONTAMINATION_WIDTH) * size / n_outer)
    best = int(costs.argmin())
    gain = _compute_johnson_entropy(values) - costs[best] / size
    # The small-sample term of AICc: a robust fit to few rows makes their core look too narrow.
    n_fitted = n_params + _N_MIXTURE_PARAMS
    prior_evidence, margin = _MIXTURE_PRIORS[is_pure_noise]
    evidence = prior_evidence + n_values * (gain - margin)
    evidence -= n_fitted * (n_fitted + 1) / max(n_values - n_fitted - 1, 1)
    return _weight_beyond(math.log(cutoffs[best] * distances[splits[best] + 1]) / 2, evidence, 0.0)


def _compute_johnson_entropy(values: Floats) -> float:
    """Return the mean negative log likelihood of the best SU distribution, in nats.

    That family, the sinh of a Gaussian, spans the Gaussian, the log-normal and symmetric tails.
    """
    offsets, scales = values - _JOHNSON_LOCATIONS[:, None, None], _JOHNSON_SCALES[:, None]
    radii = np.sqrt(offsets**2 + scales**2)
    variances = np.arcsinh(offsets / scales).var(axis=-1) + 1e-12
    limited = np.minimum(variances, _MAX_LOG_NORMAL_SHAPE**2)
    entropies = (np.log(2 * math.pi * limited) + variances / limited) / 2
    return float((entropies + np.log(radii).mean(axis=-1)).min())
