"""The one rule by which `method="auto"` chooses among estimators.

Each candidate is a model with a log likelihood per row, corrected for overfitting. Information is
a gain in log likelihood and entropy is a loss, so the estimate is usually its own score. A more
flexible candidate gets a weight that grows from 0 to 1 with the z-score of its gain over the
simpler ones. The result is the weighted mean, so it is continuous in the data.
"""

import math

from itlearn._measures.estimate import Estimate, combine_estimates, update_estimate

_ZERO_WEIGHT_Z_SCORE, _FULL_WEIGHT_Z_SCORE = 1.5, 3.5
# A gain of a few times its noise can go unnoticed. With this much of the noise in the standard
# error, 1.96 standard errors cover any such gain 90% of the time.
_UNDETECTED_GAIN = 0.7
_MIN_NOISE = 1e-12


def compute_weight(gain: float, noise: float) -> float:
    """Return the weight of a candidate whose `gain` in log likelihood has this standard error."""
    excess = gain / max(noise, _MIN_NOISE) - _ZERO_WEIGHT_Z_SCORE
    return min(max(excess / (_FULL_WEIGHT_Z_SCORE - _ZERO_WEIGHT_Z_SCORE), 0.0), 1.0)


def average_candidates(simple: Estimate, flexible: Estimate, gain: float | None = None) -> Estimate:
    """Return the weighted mean of two estimates, under the name of the one that weighs more.

    `gain` is that of `flexible` in log likelihood, by default the difference of the estimates. The
    standard error includes the error that would remain if `flexible` were right.
    """
    gain = flexible - simple if gain is None else gain
    noise = max(math.hypot(simple.noise, flexible.noise), _MIN_NOISE)
    weight = compute_weight(gain, noise)
    if weight == 1 or (flexible.saturated and gain > 0):
        return flexible
    if gain < -_FULL_WEIGHT_Z_SCORE * noise or simple.saturated:
        return simple
    if gain > 0:
        selection_error = math.hypot(_UNDETECTED_GAIN * flexible.noise, flexible - simple)
    else:
        plausibility = 1 + gain / (_FULL_WEIGHT_Z_SCORE * noise)
        selection_error = _UNDETECTED_GAIN * flexible.noise * plausibility
    return blend_estimates(simple, flexible, weight, selection_error)


def blend_estimates(
    simple: Estimate, flexible: Estimate, weight: float, selection_error: float
) -> Estimate:
    """Give `weight` to `flexible`; `selection_error` is that of `simple` if `flexible` is right."""
    stderr = (1 - weight) * simple.stderr + weight * flexible.stderr
    mean = combine_estimates((1 - weight, simple), (weight, flexible)) if weight else simple
    return update_estimate(
        flexible if weight > 1 / 2 else simple,
        mean,
        stderr=math.hypot(stderr, math.sqrt(1 - weight) * selection_error),
        noise=mean.noise,
        compute_terms=mean.compute_terms,
    )


def add_smoothing_bias(estimate: Estimate, bias: float, possible_bias: float = 0.0) -> Estimate:
    """Widen the standard error by the likely size of a `bias`, and flag one that is the larger.

    An estimate that is itself smaller than `bias` is consistent with 0, and is not flagged. A
    larger `possible_bias`, for which the sample gives no evidence, only widens the standard error.
    """
    return update_estimate(
        estimate,
        stderr=math.hypot(estimate.stderr, max(bias, possible_bias)),
        may_be_biased=estimate.may_be_biased or bool(estimate.stderr < bias < abs(estimate)),
    )
