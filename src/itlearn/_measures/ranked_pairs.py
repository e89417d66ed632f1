"""Information between many pairs of continuous columns, each of which is ranked and checked once.

For a pair without missing values, copies or serial dependence, the general estimator reduces to
`estimate_pair_information`. On short columns its checks cost many times more than that call.
"""

from functools import lru_cache, partial
from typing import NamedTuple

from itlearn._data.columns import Column
from itlearn._measures.auto.pair import estimate_pair_information
from itlearn._measures.auto.recoding import may_gain_by_recoding
from itlearn._measures.duplicate_rows import find_distinct_rows
from itlearn._measures.estimate import Estimate, update_estimate
from itlearn._measures.information_estimator import MIN_BOUNDED_INFORMATION
from itlearn._measures.serial_rows import Serial, measure_autocorrelation
from itlearn._measures.ties import argsort_random_ties, invert_permutation
from itlearn._measures.variables import as_variable, may_hold_codes
from itlearn._utils.arrays import Integers

_MAX_CACHED_VALUES = 2**23


class _RankedColumn(NamedTuple):
    order: Integers
    ranks: Integers
    has_ties: bool
    is_autocorrelated: bool


class RankedPairs:
    """The estimates of `method="auto"` for those pairs of `columns` that need only their ranks."""

    def __init__(self, columns: list[Column], serial: Serial) -> None:
        self._columns = columns
        cache_size = max(_MAX_CACHED_VALUES // max(len(columns[0].values), 1), 2)
        self._get_ranked_column = lru_cache(cache_size)(partial(_rank_column, columns, serial))

    def estimate(self, x_index: int, y_index: int) -> Estimate | None:
        """Return the pair's information, or None if it needs the general estimator."""
        if (y := self._get_ranked_column(y_index)) is None:
            return None
        if (x := self._get_ranked_column(x_index)) is None:
            return None
        n_samples = len(x.order)
        if (x.is_autocorrelated and y.is_autocorrelated) or n_samples != len(y.order):
            return None
        columns = [self._columns[x_index], self._columns[y_index]]
        if x.has_ties and y.has_ties and find_distinct_rows(columns) is not None:
            return None
        estimate = estimate_pair_information(x.order, y.ranks)
        if (x.has_ties or y.has_ties) and (
            estimate >= MIN_BOUNDED_INFORMATION or may_gain_by_recoding(estimate)
        ):
            return None
        return update_estimate(
            estimate,
            max(estimate, 0.0),
            raw=estimate.raw,
            n_samples=n_samples,
            n_effective=float(n_samples),
        )


def _rank_column(columns: list[Column], serial: Serial, index: int) -> _RankedColumn | None:
    """Rank a continuous column that has no missing value; return None for any other."""
    column = columns[index]
    if (
        len(column.values) < 2
        or not column.is_valid
        or column.is_categorical
        or may_hold_codes(column)
    ):
        return None
    variable, order = as_variable([column]), argsort_random_ties(column.values)
    ordered = column.values[order]
    return _RankedColumn(
        order,
        invert_permutation(order),
        bool((ordered[1:] == ordered[:-1]).any()),
        measure_autocorrelation([variable], variable.make_constant(), serial).time > 1,
    )
