"""The information that an estimate on ranks may miss, as a part of its standard error."""

import math
from collections.abc import Sequence

from itlearn._measures.estimate import Estimate

_EDGE_BIAS = 1.1  # at a discontinuity of the density, over sqrt(exp(information) / n_samples)
_MAX_HIDDEN_RATIO = 1.5  # of what a discontinuity hides to the detected non-Gaussian information
_UNDETECTED_BIAS, _UNDETECTED_EXPONENT = 200.0, -1.5  # times this power of n_samples
_MAX_UNDETECTED_RATIO = 6  # of undetected information to the detected
_MAX_PAIRS = 2  # of columns; an allowance for each of many would hide the sampling error
_RESOLUTION_BIAS = 3.0  # along a narrow ridge, relative to exp(information) / n_samples


def estimate_rank_bias(
    estimate: float,
    gaussian: Estimate,
    largest: float,
    n_samples: int,
    column_counts: Sequence[int] = (1, 1),
) -> tuple[float, float]:
    """Return the likely and the possible bias of `estimate`, for variables of `column_counts`.

    `gaussian` is the Gaussian copula's estimate, and `largest` the largest of any candidate. A
    discontinuity of the density hides the most, but only in proportion to their difference, plus
    what is too little to detect.
    """
    n_pairs = min(sum(column_counts) - max(column_counts), _MAX_PAIRS)
    # Structure is harder to detect and to resolve in more dimensions.
    dimension_factor = min(sum(column_counts) / 2, _MAX_PAIRS)
    # The sum over many pairs can exceed what the ranks of one can show.
    detected, selected = (
        min(max(v, 0) / n_pairs, math.log(n_samples)) for v in (largest, estimate)
    )
    edge_bias = _EDGE_BIAS * math.sqrt(dimension_factor * math.exp(detected) / n_samples)
    hidden = _MAX_HIDDEN_RATIO * max(largest - gaussian, 0) / n_pairs
    undetected = min(
        dimension_factor * _UNDETECTED_BIAS * n_samples**_UNDETECTED_EXPONENT,
        _MAX_UNDETECTED_RATIO * (detected + gaussian.noise),
    )
    resolution_bias = _RESOLUTION_BIAS * math.expm1(selected) / n_samples
    return (
        n_pairs * math.hypot(min(edge_bias, hidden), resolution_bias),
        n_pairs * math.hypot(min(edge_bias, hidden + undetected), resolution_bias),
    )
