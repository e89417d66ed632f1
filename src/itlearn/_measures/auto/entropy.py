"""Differential entropy as the sum of the marginal entropies, minus the total correlation.

An estimator can only miss structure, which overstates entropy. The candidates are that sum on the
columns as given, on decorrelated columns and on independent components, and a Gaussian mixture.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from itlearn._density.mixture import select_mixture
from itlearn._measures.auto.copula import estimate_continuous_information
from itlearn._measures.covariance import whiten
from itlearn._measures.estimate import (
    Estimate,
    combine_estimates,
    estimate_entropy_from_log_density,
    estimate_mean,
    shift_estimate,
    update_estimate,
)
from itlearn._measures.gaussian import compute_log_det_bias
from itlearn._measures.parametric import MAX_MIXTURE_COLUMNS, MAX_MIXTURE_SAMPLES, MIXTURE_PENALTY
from itlearn._measures.selection import average_candidates
from itlearn._measures.spacings import estimate_spacing_entropy, estimate_spacing_log_density
from itlearn._measures.ties import compute_normal_scores, dequantize
from itlearn._measures.variable_index import VariableIndex
from itlearn._stats.subsample import subsample_random
from itlearn._unmixing import make_block_reducer, select_subsample, unmix
from itlearn._utils.arrays import Floats

_MAX_RANK_INFORMATION = 3  # in nats; estimates on ranks are too low above it
_MIN_MIXTURE_SAMPLES_PER_COLUMN = 20
_MAX_JOINT_COLUMNS = 8  # with more, a few rows would dominate the mean of a power of the density


def estimate_auto_entropy(x: Floats, alpha: float) -> Estimate:
    """Estimate the Renyi entropy of order `alpha` of continuous columns."""
    n_samples, n_dims = x.shape
    if n_dims == 1:
        return estimate_spacing_entropy(x[:, 0], alpha)
    x = dequantize(x)
    white, log_volume = whiten(x)
    best = _estimate_by_marginals(x)
    # Other orders follow the candidate of least entropy.
    order_differences: list[tuple[Estimate, Callable[[float], float]]] = [
        (best, partial(_estimate_order_difference, x))
    ]

    def add_candidate(
        estimate: Estimate, estimate_difference: Callable[[float], float]
    ) -> Estimate:
        order_differences.append((estimate, estimate_difference))
        return average_candidates(best, estimate, best - estimate)

    if np.log(x.std(axis=0)).sum() > log_volume + _MAX_RANK_INFORMATION:
        decorrelated = shift_estimate(
            _estimate_by_marginals(white), log_volume + compute_log_det_bias(n_samples + 2, n_dims)
        )
        best = add_candidate(decorrelated, partial(_estimate_order_difference, white))
    if (
        n_dims <= MAX_MIXTURE_COLUMNS
        and not best.saturated
        and n_samples >= _MIN_MIXTURE_SAMPLES_PER_COLUMN * n_dims
    ):
        sample = white[subsample_random(n_samples, MAX_MIXTURE_SAMPLES)]
        mixture = select_mixture(sample, MIXTURE_PENALTY)
        if len(mixture) > 1:
            unmixing = unmix(
                make_block_reducer(sample), select_subsample(sample), np.eye(n_dims)
            ).outputs.matrix.T
            log_jacobian = (
                log_volume
                - np.linalg.slogdet(unmixing)[1]
                + n_dims * (n_dims - 1) / (2 * len(sample))
            )
            components = white @ unmixing
            unmixed = combine_estimates(
                (1, Estimate(log_jacobian, "unmixing")), (1, _estimate_by_marginals(components))
            )
            best = add_candidate(unmixed, partial(_estimate_order_difference, components))
            log_density = mixture.compute_log_density(sample)
            overfit_bias = MIXTURE_PENALTY * mixture.n_parameters / (2 * len(sample))
            noise = math.sqrt(mixture.n_parameters) / len(sample)
            best = add_candidate(
                estimate_mean(-log_density, "mixture", log_volume + overfit_bias, noise),
                partial(_compute_order_difference, log_density),
            )
    if alpha == 1:
        return best
    return shift_estimate(best, min(order_differences, key=lambda pair: pair[0])[1](alpha))


def _compute_order_difference(log_density: Floats, alpha: float) -> float:
    """Return the entropy of order `alpha` minus Shannon's, from the log density at each row."""
    return estimate_entropy_from_log_density(log_density, alpha, "") + float(log_density.mean())


def _estimate_order_difference(x: Floats, alpha: float) -> float:
    """Estimate the entropy of order `alpha` minus Shannon's, from the spread of the log density."""
    marginal_difference = sum(
        estimate_spacing_entropy(column, alpha) - estimate_spacing_entropy(column) for column in x.T
    )
    if x.shape[1] > _MAX_JOINT_COLUMNS:
        return marginal_difference  # exact for independent columns, and for any Gaussian
    x = x[subsample_random(len(x), MAX_MIXTURE_SAMPLES)]
    scores = compute_normal_scores(x)
    marginals = np.array([estimate_spacing_log_density(column) for column in x.T])
    copula = (
        select_mixture(scores, MIXTURE_PENALTY).compute_log_density(scores)
        + np.square(scores).sum(axis=1) / 2
    )
    return (
        marginal_difference
        + _compute_order_difference(marginals.sum(axis=0) + copula, alpha)
        - sum(_compute_order_difference(marginal, alpha) for marginal in marginals)
    )


def _estimate_by_marginals(x: Floats) -> Estimate:
    total_correlation = estimate_continuous_information(x, VariableIndex(np.arange(x.shape[1])))
    total = combine_estimates(
        *((1, estimate_spacing_entropy(column)) for column in x.T), (-1, total_correlation)
    )
    return update_estimate(total, saturated=total_correlation.saturated)
