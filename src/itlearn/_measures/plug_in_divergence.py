"""A divergence and its standard error, from estimates of the two log densities."""

import math

import numpy as np

from itlearn._measures.divergence_options import compute_kl_scale_factor, estimate_batch_stderr
from itlearn._measures.estimate import (
    Estimate,
    combine_estimates,
    estimate_mean,
)
from itlearn._measures.two_sample_densities import LogDensities
from itlearn._utils.arrays import Floats, Mask
from itlearn.criteria._divergence import Divergence


def estimate_plug_in_divergence(
    formula: Divergence,
    log_densities: LogDensities,
    is_q: Mask,
    method: str,
    uses_dual_norm: bool = False,
) -> Estimate:
    """Apply `formula` to the log densities at the rows of both samples."""
    samples = (log_densities.logs[:, ~is_q], log_densities.logs[:, is_q])
    value = (
        formula.compute_divergence(*samples)
        - compute_kl_scale_factor(formula) * log_densities.overfit_bias
    )
    if math.isnan(value):
        raise ValueError("function gave NaN for a ratio of densities")
    if formula.kind == "norm" and uses_dual_norm and value:
        # Noise inflates any norm of the densities, but not its dual form: the difference
        # between the samples' means of a witness function.
        differences = np.exp(log_densities.logs[0]) - np.exp(log_densities.logs[1])
        witness = np.sign(differences) * np.abs(differences / value) ** (formula.order - 1)
        return combine_estimates(
            (1, estimate_mean(witness[~is_q], method)),
            (-1, estimate_mean(witness[is_q], method)),
        )
    stderr = estimate_batch_stderr(formula, formula.compute_divergence, *samples)
    null_bias = compute_kl_scale_factor(formula) * log_densities.overfit_bias
    variance = stderr**2 + _estimate_density_variance(formula, samples) + null_bias**2 / 2
    return Estimate(value, method, math.sqrt(variance))


def _estimate_density_variance(formula: Divergence, samples: tuple[Floats, Floats]) -> float:
    """Return the variance that comes from estimating the densities, and not from averaging them.

    `samples` are log p and log q at the rows of p, and at those of q.
    """
    at_p, at_q = samples[0][0] - samples[0][1], samples[1][1] - samples[1][0]
    if formula.kind in ("kl", "symmetric_kl") or (formula.kind == "renyi" and formula.order >= 1):
        # A row of q has the influence p / q, whose variance is the mean of p / q under p, less 1.
        # Its geometric mean is free of the noise in the ratios, and sets the order of that.
        directions = [(at_p, at_q), (at_q, at_p)][: 1 + (formula.kind == "symmetric_kl")]
        order = formula.order if formula.kind == "renyi" else 1.0
        return sum(
            math.expm1(min(2 * order * max(own.mean(), 0), math.log(len(other))))
            * order
            / len(other)
            for own, other in directions
        )
    return 0.0
