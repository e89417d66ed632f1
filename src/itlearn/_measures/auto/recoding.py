"""Numbers as labels: a candidate where values repeat, since their order may be arbitrary."""

from itertools import product

import numpy as np

from itlearn._measures.auto.mixed import estimate_auto_information
from itlearn._measures.duplicate_rows import has_ties
from itlearn._measures.estimate import Estimate, update_estimate
from itlearn._measures.selection import average_candidates, compute_weight
from itlearn._measures.variables import MIN_ROWS_PER_LEVEL, Variable

_COUNT_BIAS_STDERRS = 3  # the most that a sparse table of counts falls short


def estimate_with_recoding(parts: list[Variable], given: Variable) -> Estimate:
    """Estimate the Shannon information; for two variables, also with either or both as labels."""
    estimate = estimate_auto_information(parts, given)
    if len(parts) > 2 or not given.is_constant or not may_gain_by_recoding(estimate):
        return estimate
    _, *recodings = product(*map(_list_encodings, parts))
    for pair in recodings:
        candidate = estimate_auto_information(list(pair), given)
        gain = candidate - estimate
        if not any(part.n_continuous for part in pair):
            # Counts are no lower bound: they also refute neighbours that overshoot on small cells.
            gain = max(gain, -gain - _COUNT_BIAS_STDERRS * candidate.stderr)
            estimate = update_estimate(estimate, saturated=False)
        estimate = average_candidates(estimate, candidate, gain)
    return estimate


def may_gain_by_recoding(estimate: Estimate) -> bool:
    """Return whether `estimate` shows dependence that is not that of a Gaussian copula."""
    return estimate.method != "gaussian copula" and compute_weight(estimate, estimate.noise) > 0


def _list_encodings(variable: Variable) -> list[Variable]:
    """Return `variable`, and its labels too if it is one numeric column whose values repeat."""
    values = variable.continuous
    if variable.has_categorical or values.shape[1] != 1 or not has_ties(values[:, 0]):
        return [variable]
    levels, codes = np.unique(values[:, 0], return_inverse=True)
    if MIN_ROWS_PER_LEVEL * len(levels) > len(codes):
        return [variable]
    return [variable, Variable(values[:, :0], codes)]
