"""The process noise of the Kalman filters, from tests of whether past steps were long enough.

If they were, the error is uncorrelated with the output of their momentum, for any noise. Double
talk therefore leaves the tests unchanged, whereas a change of the system raises them. The process
noise grows exponentially with a CUSUM of that correlation. One CUSUM pools all bins and reacts
quickly; one for each group of bins finds a change that only a narrow band reveals.
"""

from typing import Any

import numpy as np

from itlearn._gauss.simd import sum_lanes
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_inline

# The fraction of a complete change of the response that is expected in each hop.
_MIN_RATE, _MAX_RATE = 1e-8, 0.2
_MAX_CUSUM = np.log(_MAX_RATE / _MIN_RATE)
_ROUNDING_RATE = 1e-13  # without forgetting; it keeps the covariance matrices positive definite
_POOLED_ALLOWANCE = 2.5  # standard deviations
_GROUP_ALLOWANCE, _GROUP_FACTOR = 0.4, 0.6


@jit_inline
def compute_correlation(
    score_re: Any, score_im: Any, response_re: Any, response_im: Any, precision: Any
) -> float:
    """Return the component of a group's standardised error along the output of the momentum."""
    product = sum_lanes(score_re * response_re + score_im * response_im)
    information = sum_lanes(precision * (response_re * response_re + response_im * response_im))
    return float(product / np.sqrt(information)) if information > 0 else 0.0


@jit_inline
def compute_process_noise_rate(
    cusums: Floats, group: int, activity: float, forgetting: float
) -> float:
    """Return the rate for a group whose `activity` is from 0 to 1. The last CUSUM is pooled."""
    if forgetting == 1:
        return _ROUNDING_RATE
    return float(_MIN_RATE * max(activity * np.exp(cusums[group]), np.exp(cusums[-1])))


@jit_inline
def update_group_cusum(cusums: Floats, group: int, correlation: float, activity: float) -> None:
    _accumulate(cusums, group, activity * _GROUP_FACTOR * (correlation - _GROUP_ALLOWANCE))


@jit_inline
def update_pooled_cusum(cusums: Floats, total: float, sum_of_squares: float) -> None:
    """Add the self-normalised sum of the weighted correlations of all groups."""
    z_score = total / np.sqrt(sum_of_squares) if sum_of_squares else 0.0
    _accumulate(cusums, len(cusums) - 1, z_score - _POOLED_ALLOWANCE)


@jit_inline
def _accumulate(cusums: Floats, index: int, increment: float) -> None:
    cusums[index] = min(max(cusums[index] + increment, 0.0), _MAX_CUSUM)
