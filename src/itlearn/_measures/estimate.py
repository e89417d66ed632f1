"""The result type of the measures, and arithmetic on it."""

import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats, Integers
from itlearn.criteria._formulas import compute_escort_weights, compute_renyi_entropy

_LEPSKI_Z_THRESHOLD, _LEPSKI_UNDERSMOOTHING_STEPS = 2, 2


class SaturationWarning(UserWarning):
    """Warns that the true value is infinite, or larger than the sample size can resolve."""


class Estimate(float):
    """A float that also records how it was estimated.

    Parameters
    ----------
    value : float
        The estimate.
    method : str, default=""
        See Attributes.
    stderr : float, default=0
        See Attributes.
    saturated : bool, default=False
        See Attributes.
    raw : float, optional
        See Attributes; `value` by default.

    Attributes
    ----------
    method : str
        The names of the estimators that ran, joined by " + ".
    stderr : float
        The standard error. It includes the uncertainty of the choice of estimator, and counts
        duplicate and serially dependent rows for what they are worth.
    raw : float
        The value before clipping to the range of the true value, so it may be negative.
    saturated : bool
        Whether the true value appears infinite; the estimate then only reflects the sample size.
    may_be_biased : bool
        Whether the bias may be larger than the sampling error, so that `stderr` is no sure guide.
    n_samples : int or None
        The number of complete rows; for a divergence, those of both samples.
    n_effective : float or None
        The number of independent rows that they are worth.
    entropy_type : {"discrete", "differential", "mixed"} or None
        The type of an entropy, and None for other measures. Only a discrete entropy is
        independent of the units.
    """

    method: str
    stderr: float
    raw: float
    saturated: bool
    may_be_biased: bool = False
    n_samples: int | None = None
    n_effective: float | None = None
    entropy_type: str | None = None
    # The estimators set these two for each other, and `convert_base_and_warn` removes them: the
    # part of `stderr` that is this estimator's own, and a function that gives each row's term.
    noise: float = 0.0
    compute_terms: Callable[[], Floats] | None = None

    def __new__(
        cls,
        value: float,
        method: str = "",
        stderr: float = 0.0,
        saturated: bool = False,
        raw: float | None = None,
    ) -> Self:
        self = super().__new__(cls, value)
        self.method, self.stderr, self.saturated = method, float(stderr), bool(saturated)
        self.raw = float(value if raw is None else raw)
        return self


def update_estimate(estimate: Estimate, value: float | None = None, **attributes: Any) -> Estimate:
    """Return a copy of `estimate` with other `attributes`; a new `value` also replaces `raw`."""
    updated = float.__new__(Estimate, estimate if value is None else value)
    raw = estimate.raw if value is None else float(value)
    updated.__dict__ = {**vars(estimate), "raw": raw, **attributes}
    return updated


def estimate_mean(terms: Floats, method: str, shift: float = 0.0, noise: float = 0.0) -> Estimate:
    """Return the mean of one term for each row plus `shift`, with its standard error."""
    mean = float(terms.sum()) / len(terms)
    variance = max(float(np.einsum("i,i", terms, terms)) / len(terms) - mean**2, 0.0)
    estimate = Estimate(mean + shift, method, math.sqrt(variance / len(terms)))
    estimate.noise, estimate.compute_terms = noise, lambda: terms
    return estimate


def estimate_on_subsample(
    estimate_rows: Callable[[Integers | slice], Estimate], n_samples: int, max_samples: int
) -> Estimate:
    """Estimate on at most `max_samples` rows; the terms come from random blocks of all rows."""
    estimate = estimate_rows(subsample_random(n_samples, max_samples))
    if n_samples <= max_samples:
        return estimate

    def compute_terms() -> Floats:
        terms, rows = np.empty(n_samples), np.random.default_rng(0).permutation(n_samples)
        for block in np.array_split(rows, math.ceil(n_samples / max_samples)):
            terms[block] = compute_local_values(estimate_rows(block))
        return terms

    return update_estimate(estimate, compute_terms=compute_terms)


def compute_local_values(estimate: Estimate) -> Floats | float:
    """Return the term of each row, shifted so that their mean is `estimate.raw`."""
    if estimate.compute_terms is None:
        return estimate.raw
    terms = estimate.compute_terms()
    return np.asarray(terms + (estimate.raw - np.mean(terms)))


def scatter_local_values(
    estimate: Estimate, base: float | None, rows: Integers, n_samples: int
) -> Floats:
    """Return the local values of `estimate` in `base` at their `rows`, and NaN at the others."""
    values = np.full(n_samples, np.nan)
    values[rows] = compute_local_values(estimate)
    return values if base is None else values / math.log(base)


def estimate_entropy_from_log_density(log_density: Floats, alpha: float, method: str) -> Estimate:
    """Estimate the Renyi entropy of order `alpha` from the log density at each sample."""
    if alpha == 1:
        return estimate_mean(-log_density, method)
    n_samples = len(log_density)
    value = compute_renyi_entropy(log_density, alpha)
    escort_weights = compute_escort_weights(log_density, alpha, value, 1 / n_samples)
    return Estimate(
        value, method, alpha * escort_weights.std() * math.sqrt(n_samples) / abs(1 - alpha)
    )


def combine_estimates(*terms: tuple[float, Estimate], saturated: bool = False) -> Estimate:
    """Return the sum of (weight, estimate) terms, treating their errors as independent."""
    names = (name for _, term in terms for name in term.method.split(" + ") if name)
    combined = Estimate(
        sum(weight * term for weight, term in terms),
        " + ".join(dict.fromkeys(names)),
        math.hypot(*(weight * term.stderr for weight, term in terms)),
        saturated or any(term.saturated for weight, term in terms if weight > 0),
    )
    combined.noise = math.hypot(*(weight * term.noise for weight, term in terms))
    combined.may_be_biased = any(term.may_be_biased for _, term in terms)
    combined.compute_terms = lambda: np.asarray(
        sum(weight * compute_local_values(term) for weight, term in terms)
    )
    return combined


def shift_estimate(estimate: Estimate, shift: float) -> Estimate:
    """Add a constant to `estimate`."""
    return update_estimate(estimate, estimate + shift)


def clip_estimate(estimate: Estimate, low: float, high: float = math.inf) -> Estimate:
    """Clip `estimate` to the range of the true value; `raw` keeps the unclipped value."""
    return update_estimate(estimate, min(max(estimate, low), high), raw=estimate.raw)


def convert_base_and_warn(
    estimate: Estimate, base: float | None, saturation_cause: str | None = None
) -> Estimate:
    """Convert from nats to `base`, and warn of `saturation_cause`, if given, when saturated."""
    if base is not None and not (isinstance(base, numbers.Real) and 1 < base < math.inf):
        raise ValueError(f"base must be a number over 1, or None for nats; not {base!r}")
    if estimate.saturated and saturation_cause:
        message = f"{saturation_cause}: the true value is infinite, and the estimate is saturated"
        warnings.warn(message, SaturationWarning, stacklevel=3)
    unit = 1.0 if base is None else math.log(base)
    result = update_estimate(
        estimate, estimate / unit + 0.0, stderr=estimate.stderr / unit, raw=estimate.raw / unit
    )
    for name in ("noise", "compute_terms"):
        vars(result).pop(name, None)
    return result


def select_by_lepski(values: Floats, stderrs: Floats) -> int:
    """Return the index of the smoothest estimate consistent with the less smooth ones.

    This is Lepski's method. `values` are in order of increasing smoothing, whose bias lowers them,
    and `stderrs` are their standard errors under the null.
    """
    for index in range(1, len(values)):
        margins = np.sqrt(np.square(stderrs[:index]) - stderrs[index] ** 2)
        if (values[:index] - values[index] > _LEPSKI_Z_THRESHOLD * margins).any():
            return max(index - _LEPSKI_UNDERSMOOTHING_STEPS, 0)
    return len(values) - 1
