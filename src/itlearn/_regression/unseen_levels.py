"""The coefficient of an indicator column whose level is in no training row.

Any value fits equally well. The minimum-norm solution, 0, predicts the level as the reference
level, which is arbitrary and may be one atypical row. The average level does not depend on it.
"""

from collections.abc import Iterator

import numpy as np

from itlearn._utils.arrays import Floats, Mask


def impute_unseen_levels(
    x: Floats, weights: Floats, coefficients: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """Give each zero column within a factor the mean coefficient of that factor's rows.

    `coefficients` end with the intercept. Those of other columns, and their covariance, are kept.
    """
    is_unseen = coefficients[:-1] == 0
    if not is_unseen[1:-1].any():
        return coefficients, covariance
    has_weight = weights > 0
    is_unseen[is_unseen] = [not x[has_weight, j].any() for j in np.flatnonzero(is_unseen)]
    operator = np.eye(len(coefficients))
    for factor in _iter_factors(x, has_weight, is_unseen):
        for column in factor.start + np.flatnonzero(is_unseen[factor]):
            operator[column, factor] = weights @ x[:, factor] / weights.sum()
    return operator @ coefficients, operator @ covariance @ operator.T


def _iter_factors(x: Floats, has_weight: Mask, is_unseen: Mask) -> Iterator[slice]:
    """Yield the runs of adjacent, mutually exclusive 0/1 columns, as dummy coding produces them.

    A zero column at either end of a run is left out, since it could be any other feature.
    """
    start = stop = 0
    n_active = np.zeros(np.count_nonzero(has_weight))
    for column in np.flatnonzero(~is_unseen).tolist():
        values = x[has_weight, column]
        if not ((values == 0) | (values == 1)).all():
            n_active[:] = np.inf
            continue
        n_active += values
        if start == stop or n_active.max() > 1:
            yield slice(start, stop)
            start, n_active = column, values
        stop = column + 1
    yield slice(start, stop)
