"""The divergence between two fitted Gaussians, and the evidence against that model."""

import math

import numpy as np
from scipy.special import chdtri

from itlearn._density.mixture import Mixture
from itlearn._measures.counts import compute_log_frequencies
from itlearn._measures.covariance import compute_whitening
from itlearn._measures.estimate import (
    Estimate,
    update_estimate,
)
from itlearn._measures.gaussian import compute_gaussian_renyi_divergence
from itlearn._measures.plug_in_divergence import estimate_plug_in_divergence
from itlearn._measures.selection import compute_weight
from itlearn._measures.spacings import estimate_rank_spacing_information
from itlearn._measures.ties import argsort_random_ties
from itlearn._measures.two_sample_densities import LogDensities, evaluate_mixtures
from itlearn._utils.arrays import Floats, Mask
from itlearn.criteria._divergence import Divergence

_SCORE_STDERR_FACTOR = 1.15
_N_MONTE_CARLO_SAMPLES = 20_000
_OUTLIER_SIGNIFICANCE = 1e-5


def estimate_gaussian_divergence(
    formula: Divergence,
    x: Floats,
    is_q: Mask,
    models: list[Mixture],
    log_volume: float,
    uses_scores: bool,
) -> Estimate:
    """Estimate from the Gaussian `models`; with `uses_scores`, `x` has fitted normal scores."""
    logs, overfit_bias = evaluate_mixtures(x, is_q, models)
    plug_in = estimate_plug_in_divergence(
        formula, LogDensities(logs - log_volume, overfit_bias), is_q, "gaussian"
    )
    if formula.kind in ("kl", "symmetric_kl"):
        stderr = _compute_gaussian_kl_stderr(models, is_q, formula.kind == "symmetric_kl")
        # Normal scores that are fitted to both samples add noise of their own.
        inflation = _SCORE_STDERR_FACTOR if uses_scores else 1.0
        return update_estimate(plug_in, stderr=inflation * stderr)
    p, q = _shrink_by_sampling_bias(models[0], models[1], overfit_bias)
    if formula.kind == "renyi":
        value = compute_gaussian_renyi_divergence(
            p.means[0] - q.means[0], p.covariances[0], q.covariances[0], formula.order
        )
    else:
        draws = (model.sample(_N_MONTE_CARLO_SAMPLES, np.random.default_rng(0)) for model in (p, q))
        value = formula.compute_divergence(
            *([m.compute_log_density(rows) - log_volume for m in (p, q)] for rows in draws)
        )
    return Estimate(value, "gaussian", plug_in.stderr, math.isinf(value))


def weigh_non_gaussianity(
    x: Floats, is_q: Mask, gaussians: list[Mixture], mixtures: list[Mixture]
) -> float:
    """Return the weight of a flexible estimate against that of one Gaussian for each sample.

    It grows with the gain in log likelihood of a sample under its mixture, or of the sample labels
    under one column's spacings. An outlier, which would distort a Gaussian, gives 1.
    """
    logs, weight = np.array([gaussian.compute_log_density(x) for gaussian in gaussians]), 0.0
    for log_density, gaussian, mixture, rows in zip(
        logs, gaussians, mixtures, (~is_q, is_q), strict=True
    ):
        if 2 * np.ptp(log_density[rows]) > chdtri(x.shape[1], _OUTLIER_SIGNIFICANCE / len(x)):
            return 1.0
        if n_parameters := mixture.n_parameters - gaussian.n_parameters:
            gain = mixture.compute_log_density(x[rows]).sum() - log_density[rows].sum()
            weight = max(weight, compute_weight(gain - n_parameters / 2, math.sqrt(n_parameters)))
    if weight == 1:
        return weight
    logs += np.log([[1 - is_q.mean()], [is_q.mean()]])
    codes = is_q.astype(np.intp)
    information = (
        logs[codes, np.arange(len(x))] - np.logaddexp(*logs) - compute_log_frequencies(codes)
    ).mean()
    column_estimates = (
        estimate_rank_spacing_information(argsort_random_ties(column), codes) for column in x.T
    )
    best = max(column_estimates)
    noise = best.noise * math.sqrt(1 + math.log(x.shape[1]))
    return max(weight, compute_weight(best - information, noise))


def _shrink_by_sampling_bias(p: Mixture, q: Mixture, overfit_bias: float) -> list[Mixture]:
    """Shrink two Gaussians together by the fraction of their divergence that is sampling bias."""
    shift, (a,), (b,) = p.means[0] - q.means[0], p.covariances, q.covariances
    divergence = (
        compute_gaussian_renyi_divergence(shift, a, b, 1)
        + compute_gaussian_renyi_divergence(shift, b, a, 1)
    ) / 2
    shrinkage = (
        1 - math.sqrt(max(1 - overfit_bias / max(divergence, np.finfo(float).tiny), 0))
    ) / 2
    return [
        Mixture(
            p.weights,
            model.means + shrinkage * (other.means - model.means),
            model.covariances + shrinkage * (other.covariances - model.covariances),
        )
        for model, other in ((p, q), (q, p))
    ]


def _compute_gaussian_kl_stderr(models: list[Mixture], is_q: Mask, is_symmetric: bool) -> float:
    """Return the delta-method standard error of the divergence between two fitted Gaussians."""
    sizes, variance = (len(is_q) - is_q.sum(), is_q.sum()), 0.0
    for index, size in enumerate(sizes):
        own, other = models[index], models[1 - index]
        # In coordinates where this sample is white, the gradients by its mean and its covariance.
        matrix = compute_whitening(own.covariances[0])[0]
        shift = (other.means[0] - own.means[0]) @ matrix
        covariance = matrix.T @ other.covariances[0] @ matrix
        identity, by_mean, by_covariance = np.eye(len(shift)), 0 * shift, 0 * covariance
        if is_symmetric or index == 0:
            precision = np.linalg.pinv(covariance, hermitian=True)
            by_mean, by_covariance = precision @ shift, precision - identity
        if is_symmetric or index == 1:
            by_mean = by_mean + shift
            by_covariance = by_covariance + identity - covariance - np.outer(shift, shift)
        variance += (by_mean @ by_mean + np.square(by_covariance).sum() / 2) / size
    null_variance = models[0].n_parameters / 2 * (1 / sizes[0] + 1 / sizes[1]) ** 2
    return math.sqrt(variance + (1 + is_symmetric) ** 2 * null_variance)
