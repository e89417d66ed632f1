"""Entropy and information of categorical columns, with finite-sample bias corrections."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import digamma, exp1, gammaln, logsumexp

from itlearn._measures.estimate import Estimate, estimate_entropy_from_log_density
from itlearn._measures.selection import add_smoothing_bias
from itlearn._measures.ties import sort_rows_by_code
from itlearn._measures.variable_index import VariableIndex
from itlearn._measures.variables import encode_jointly
from itlearn._utils.arrays import Floats, Integers

MAX_SINGLETON_FRACTION = 0.05  # of the rows; with more, a table is sparse
_N_PERMUTATIONS = 4
_BIAS_PER_SINGLETON = 0.5  # the most that remains after the correction, times n_samples
_SPARSITY_BIAS = 0.5  # relative to the information, times the fraction of singletons
_CORRECTION_RELATIVE_STDERR = 0.5
_MIN_GAP = 1e-9  # in nats, between the mean under independence and the upper bound
_MAX_EXPONENT = 700  # exp overflows a little above it


def compute_log_frequencies(codes: Integers) -> Floats:
    """Return the log relative frequency of each row's label."""
    return np.asarray(np.log(np.bincount(codes)[codes] / len(codes)))


def estimate_discrete_entropy(codes: Integers, alpha: float = 1.0) -> Estimate:
    """Estimate the Renyi entropy of order `alpha` of integer `codes`."""
    counts = np.bincount(codes)
    plug_in = estimate_entropy_from_log_density(compute_log_frequencies(codes), alpha, "discrete")
    counts = counts[counts > 0]
    if len(counts) == 1:
        return Estimate(0.0, "discrete")
    value = (
        _estimate_chao_wang_jost_entropy(counts)
        if alpha == 1
        else _estimate_renyi_entropy(counts, alpha, plug_in)
    )
    # Without singletons, there is no evidence of unseen labels.
    upper_bound = math.log(len(counts)) if counts.min() > 1 else math.inf
    stderr = math.hypot(plug_in.stderr, math.sqrt((len(counts) - 1) / 2) / len(codes))
    estimate = Estimate(min(value, upper_bound), "discrete", stderr, len(counts) == len(codes))
    # The correction for unseen labels is an extrapolation.
    return add_smoothing_bias(estimate, _CORRECTION_RELATIVE_STDERR * max(estimate - plug_in, 0))


def estimate_discrete_information(parts: Sequence[Integers], given: Integers) -> Estimate:
    """Estimate the total correlation of the codes in `parts`, conditional on those in `given`."""
    columns, variable_index = [*parts, given], VariableIndex.from_column_counts([1] * len(parts), 1)

    def encode_subset(subset: Integers) -> Integers:
        return encode_jointly([columns[index] for index in subset])

    coefficients = np.array([coefficient for coefficient, _ in variable_index.terms])
    subsets = [subset for _, subset in variable_index.terms]
    codes = list(map(encode_subset, subsets))
    counts = list(map(np.bincount, codes))
    entropies = np.array(list(map(_estimate_chao_wang_jost_entropy, counts)))
    value, n_samples = float(coefficients @ entropies), len(given)
    terms = -coefficients @ np.array(list(map(compute_log_frequencies, codes)))
    # Under independence, 2 N times the plug-in estimate is chi-squared.
    degrees_of_freedom = max(-coefficients @ [len(count) - 1 for count in counts], 1)
    noise = math.sqrt(degrees_of_freedom / 2) / n_samples
    n_singletons = np.count_nonzero(counts[-1] == 1)
    if _BIAS_PER_SINGLETON * n_singletons / n_samples > noise:
        # Sparse cells leave a bias. A permutation measures it at independence,
        # and it shrinks as the information approaches its upper bound.
        upper_bound = entropies[0] - entropies[-2]
        rng, null_entropies, null_values = np.random.default_rng(0), entropies.copy(), []
        grouped_rows = sort_rows_by_code(given, np.arange(n_samples))
        for _ in range(_N_PERMUTATIONS):
            columns[0] = np.empty_like(given)
            columns[0][grouped_rows] = parts[0][
                sort_rows_by_code(given, rng.permutation(n_samples))
            ]
            null_counts = np.bincount(encode_subset(subsets[-1]))  # no other entropy changes
            null_entropies[-1] = _estimate_chao_wang_jost_entropy(null_counts)
            null_values.append(coefficients @ null_entropies)
        null_mean = float(np.mean(null_values))
        value -= null_mean * np.clip(
            (upper_bound - value) / max(upper_bound - null_mean, _MIN_GAP), 0, 1
        )
        # The correction for unseen labels has the Poisson noise of the singletons in each table.
        n_all_singletons = sum(np.count_nonzero(count == 1) for count in counts)
        noise = math.hypot(noise, math.sqrt(n_all_singletons) / n_samples)
        noise *= math.sqrt(1 + 1 / _N_PERMUTATIONS)
    # Sampling inflates the variance of the terms in the same proportion as their mean.
    signal_variance = terms.var() * np.clip(value / max(terms.mean(), _MIN_GAP), 0, 1)
    estimate = Estimate(value, "discrete", math.sqrt(signal_variance / n_samples + noise**2))
    estimate.noise, estimate.compute_terms = noise, lambda: terms
    return add_smoothing_bias(estimate, _SPARSITY_BIAS * max(value, 0) * n_singletons / n_samples)


def _estimate_chao_wang_jost_entropy(counts: Integers) -> float:
    """Sum an unbiased term for the observed labels and a series for the unseen ones."""
    n_samples = int(counts.sum())
    n_singletons = int((counts == 1).sum())
    n_doubletons = int((counts == 2).sum())
    value = float(counts @ (digamma(n_samples) - digamma(counts))) / n_samples
    if n_singletons == 0 or (n_singletons == 1 and n_doubletons == 0):
        return value
    numerator, denominator = (
        (2 * n_doubletons, n_singletons) if n_doubletons else (2, n_singletons - 1)
    )
    decay = math.log1p(numerator / ((n_samples - 1) * denominator))
    return value + n_singletons / n_samples * _sum_lerch_series(decay, n_samples - 1)


def _sum_lerch_series(decay: float, offset: int) -> float:
    """Return the sum over j >= 1 of exp(-decay j) / (offset + j), to a relative 1 / offset^2.

    It is the integral over t > 0 of exp(-offset t) / expm1(decay + t). The pole gives an
    exponential integral, and the nearly linear remainder is evaluated at the mean of t.
    """
    rate, center = decay * offset, decay + 1 / offset
    pole = math.exp(rate) * exp1(rate) if rate < _MAX_EXPONENT else 1 / (rate + 1)
    return float(pole + (1 / math.expm1(center) - 1 / center) / offset)


def _estimate_renyi_entropy(counts: Integers, alpha: float, plug_in: float) -> float:
    """Replace powers of counts by falling factorials, which are unbiased for integer `alpha`."""
    n_samples, usable_counts = counts.sum(), counts[counts + 1 > alpha]
    if not len(usable_counts):
        return plug_in
    log_powers = gammaln(usable_counts + 1) - gammaln(usable_counts + 1 - alpha)
    return float(
        logsumexp(log_powers) - gammaln(n_samples + 1) + gammaln(n_samples + 1 - alpha)
    ) / (1 - alpha)
