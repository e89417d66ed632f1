"""The discrete entropy of whole numbers that take too many values to count.

Counting needs most rows to have a value that repeats. Where few do, the distribution is taken to be
smooth, and its discrete entropy is then the differential entropy of the values plus uniform noise.
The estimate moves from one to the other with the number of singletons.
"""

import math

import numpy as np

from itlearn._data.columns import Column
from itlearn._measures.counts import estimate_discrete_entropy
from itlearn._measures.estimate import Estimate, combine_estimates, update_estimate
from itlearn._measures.selection import add_smoothing_bias, blend_estimates
from itlearn._measures.spacings import estimate_spacing_entropy

_SMOOTH_SINGLETON_FRACTION = 0.45  # with more, counts underestimate a smooth distribution


def convert_to_discrete_entropy(
    estimate: Estimate, column: Column, resolved: Column, alpha: float
) -> Estimate:
    """Correct an `estimate` that took whole numbers, `column`, as the measurements `resolved`.

    A joint or conditional entropy differs from the column's own by an information, which does not
    depend on the type. So the correction is that of the column's own entropy.
    """
    if len(column.distinct_values) == len(column.values) or not math.isfinite(estimate):
        return estimate
    discrete = _estimate_discrete_entropy(column, alpha)
    differential = estimate_spacing_entropy(resolved.values, alpha)
    other_variance = max(estimate.stderr**2 - differential.stderr**2, 0)
    return update_estimate(
        combine_estimates((1, estimate), (1, discrete), (-1, differential)),
        stderr=math.sqrt(discrete.stderr**2 + other_variance),
    )


def _estimate_discrete_entropy(column: Column, alpha: float) -> Estimate:
    n_samples, counted = len(column.values), estimate_discrete_entropy(column.codes, alpha)
    min_singletons = math.sqrt(2 * n_samples)  # the most that a column of few levels has
    excess = np.count_nonzero(np.bincount(column.codes) == 1) - min_singletons
    if excess <= 0:
        return counted
    weight = min(excess / (_SMOOTH_SINGLETON_FRACTION * (n_samples - min_singletons)), 1)
    jitter = np.random.default_rng(0).random(n_samples)
    smooth = estimate_spacing_entropy(np.sort(column.values) + jitter, alpha)
    if weight == 1:
        return smooth
    # Either could be right, as far as it has weight.
    bias = math.sqrt(weight * (1 - weight)) * abs(counted - smooth)
    return add_smoothing_bias(blend_estimates(counted, smooth, weight, 0.0), bias)
