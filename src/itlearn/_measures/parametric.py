"""Entropy of a parametric model fitted to the rows."""

import math
from typing import Any

import numpy as np
from scipy.linalg import solve_toeplitz
from scipy.special import entr

from itlearn._density.mixture import select_mixture
from itlearn._measures.covariance import compute_covariance, whiten
from itlearn._measures.estimate import Estimate, estimate_entropy_from_log_density, shift_estimate
from itlearn._measures.gaussian import compute_gaussian_entropy, compute_gaussian_log_density
from itlearn._measures.ties import dequantize
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats
from itlearn._utils.parameter_validation import validate_integer

# A mixture overfits about twice as much as Akaike's criterion assumes.
MIXTURE_PENALTY = 2.0
MAX_MIXTURE_SAMPLES, MAX_MIXTURE_COLUMNS = 20_000, 24
_MAX_DEFAULT_AR_ORDER = 64
_MAX_GAP_RATIO = 10  # a model's resolution is relative to the spread of all rows
_SPAN_MARGIN = 1.2
_MIN_FREQUENCIES = 2**15
_MAX_EXPONENT = 700  # exp overflows a little above it


def estimate_gaussian_entropy(x: Floats, alpha: float) -> Estimate:
    """Estimate the entropy of the fitted Gaussian, corrected for finite-sample bias."""
    stderr = compute_gaussian_log_density(x).std() / math.sqrt(len(x))
    return Estimate(
        compute_gaussian_entropy(compute_covariance(x), len(x), alpha), "gaussian", stderr
    )


def estimate_mixture_entropy(x: Floats, alpha: float) -> Estimate:
    """Estimate the entropy of a Gaussian mixture whose size is selected from the data."""
    white, log_volume = whiten(dequantize(x, _MAX_GAP_RATIO))
    sample = white[subsample_random(len(x), MAX_MIXTURE_SAMPLES)]
    mixture = select_mixture(sample, MIXTURE_PENALTY)
    # The log likelihood is biased up on the fitted rows by as much as down on the others.
    overfit_bias = mixture.n_parameters / (2 * len(sample)) * (2 * len(sample) / len(x) - 1)
    return shift_estimate(
        estimate_entropy_from_log_density(mixture.compute_log_density(white), alpha, "mixture"),
        log_volume + overfit_bias,
    )


def estimate_family_entropy(family: Any, x: Floats, alpha: float) -> Estimate:
    """Estimate the entropy of the maximum-likelihood member of a SciPy family."""
    values = _get_single_column(x, f"the {family.name} family")
    # SciPy's optimiser has absolute tolerances, and every family has a location and a scale.
    scale = float(np.abs(values - np.median(values)).mean())
    values = (values - np.median(values)) / scale
    with np.errstate(all="ignore"):
        distribution = family(*family.fit(values))
        if alpha == 1:
            value = float(distribution.entropy())
        else:
            power = distribution.expect(
                lambda t: np.exp(min((alpha - 1) * distribution.logpdf(t), _MAX_EXPONENT))
            )
            value = math.log(power) / (1 - alpha)
        logs = distribution.logpdf(values)
    if math.isnan(value):
        raise ValueError(f"the {family.name} family could not be fitted; use method='auto'")
    stderr = logs[np.isfinite(logs)].std() / math.sqrt(len(values))
    return Estimate(value + math.log(scale), family.name, stderr)


def estimate_spectral_entropy(x: Floats, alpha: float, *, ar_order: int | None = None) -> Estimate:
    """Estimate entropy by modelling the density as an autoregressive power spectrum."""
    values = _get_single_column(dequantize(x, _MAX_GAP_RATIO), "method='spectral'")
    order = (
        min(round(1.5 * len(values) ** (1 / 3)), _MAX_DEFAULT_AR_ORDER)
        if ar_order is None
        else ar_order
    )
    validate_integer(order, "ar_order")
    span = _SPAN_MARGIN * float(np.ptp(values))  # the margin is needed since a spectrum is periodic
    phasors = np.exp(2j * np.pi * (values - values.min()) / span)
    correlations, powers = np.empty(order + 1, dtype=complex), np.ones(len(values), dtype=complex)
    for lag in range(order + 1):
        correlations[lag] = powers.mean()
        powers *= phasors
    correlations[0] += 0.3 / len(values)  # regularisation keeps the poles off the unit circle
    coefficients = solve_toeplitz(correlations[:-1], correlations[1:])
    density = (
        np.abs(np.fft.fft(np.append(1, -coefficients), max(_MIN_FREQUENCIES, 16 * order))) ** -2
    )
    density /= density.mean()
    value = entr(density).mean() if alpha == 1 else np.log(np.mean(density**alpha)) / (1 - alpha)
    log_density = np.log(density[((values - values.min()) / span * len(density)).astype(np.intp)])
    return Estimate(
        value + math.log(span),
        "spectral",
        estimate_entropy_from_log_density(log_density, alpha, "").stderr,
    )


def _get_single_column(x: Floats, method_name: str) -> Floats:
    if x.shape[1] != 1:
        raise ValueError(f"{method_name} takes one column, not {x.shape[1]}; use method='mixture'")
    return x[:, 0]
