"""Conversion of a table to distinct, standardised rows in a canonical order."""

from dataclasses import dataclass

import numpy as np

from itlearn._regression.design import Design
from itlearn._stats.scale import estimate_robust_scale
from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.jit import jit_kernel
from itlearn._utils.threads import map_in_threads, run_in_threads, split_range

_EPSILON = float(np.finfo(float).eps)
_BLOCK_SIZE = 2**16
_MAX_SCALE_SAMPLES = 2048
_SCALE_LEVEL = 0.6


@dataclass(frozen=True)
class Standardization:
    """The centre and scale of each column of x, and then of y."""

    center: Floats  # 0 without an intercept
    scale: Floats
    fit_intercept: bool

    @property
    def rounding_errors(self) -> Floats:
        """The floating-point error of each standardised column, and then of y."""
        return 8 * _EPSILON * (1 + np.abs(self.center) / self.scale)

    @property
    def column_errors(self) -> Floats:
        errors = self.rounding_errors[:-1]
        return np.append(errors, 0) if self.fit_intercept else errors

    @property
    def target_zero(self) -> float:
        return float((0.0 - self.center[-1]) / self.scale[-1])

    def build_design(self, x: Floats, y: Floats, destinations: Integers, n_rows: int) -> Design:
        """Standardise each row into its destination, or skip it if that is negative."""
        scaled, targets = np.empty((n_rows, x.shape[1] + 1)), np.empty(n_rows)
        run_in_threads(
            lambda rows: _scatter_standardized_rows(
                x, y, rows.start, destinations[rows], self.center, self.scale, scaled, targets
            ),
            split_range(len(y), _BLOCK_SIZE),
            3.0 * x.size,
        )
        scaled = scaled if self.fit_intercept else np.ascontiguousarray(scaled[:, :-1])
        return Design(scaled, targets, self.column_errors)

    def unscale(self, coefficients: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """Return the slopes and then the intercept, and their covariance, in the user's units."""
        jacobian = np.diag(self.scale[-1] / np.append(self.scale[:-1], 1))
        jacobian[-1, :-1] = -self.center[:-1] * jacobian.diagonal()[:-1]
        jacobian = jacobian[:, : len(coefficients)]
        coefficients = jacobian @ coefficients
        coefficients[-1] += self.center[-1]
        return coefficients, jacobian @ covariance @ jacobian.T


@dataclass(frozen=True)
class DistinctRows:
    """Equal rows merged, in an order that depends only on their values.

    A fit is therefore invariant to row order, and to whether a row is repeated or counted; and
    duplicate rows are not mistaken for a peak in the residual density.
    """

    indices: Integers  # one input row for each distinct row
    inverse_indices: Integers  # the distinct row of each input row; -1 for those of weight 0

    def sum_duplicates(self, values: Floats | None) -> Floats:
        """Sum `values` over the input rows of each distinct row; None counts them."""
        if values is None and len(self.indices) == len(self.inverse_indices):
            return np.ones(len(self.indices))
        totals = np.bincount(self.inverse_indices + 1, values, len(self.indices) + 1)
        return np.asarray(totals[1:], dtype=float)


def find_distinct_rows(x: Floats, y: Floats, weights: Floats) -> DistinctRows:
    """Merge duplicate rows, and drop those of weight 0."""
    order, is_new = _group_equal_rows(x, y, weights)
    inverse_indices = np.full(len(y), -1)
    inverse_indices[order] = np.cumsum(is_new) - 1
    return DistinctRows(order[is_new], inverse_indices)


def fit_standardization(
    x: Floats, y: Floats, rows: Integers, fit_intercept: bool
) -> Standardization:
    """Estimate a robust centre and scale of each column from `rows`."""
    rows = rows[subsample_strided(len(rows), _MAX_SCALE_SAMPLES)]
    table = np.asfortranarray(np.column_stack([x[rows], y[rows]]))
    center = np.median(table, axis=0) * fit_intercept
    scale = estimate_robust_scale(table, center, _SCALE_LEVEL)
    scale = np.where(scale > 0, scale, np.where(center != 0, np.abs(center), 1.0))
    return Standardization(center, scale, fit_intercept)


def _group_equal_rows(x: Floats, y: Floats, weights: Floats) -> tuple[Integers, Mask]:
    """Return an order that makes equal rows adjacent, and a mask of each group's first row."""
    blocks = split_range(len(y), _BLOCK_SIZE)
    ranges = np.array(
        list(
            map_in_threads(
                lambda rows: _compute_ranges(x, y, rows.start, weights[rows]), blocks, x.size
            )
        )
    )
    low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    # A random projection, on which distinct rows almost surely differ.
    direction = np.random.default_rng(0).uniform(1, 2, len(low)) / np.where(
        high > low, high - low, 1
    )
    keys = np.empty(len(y))
    run_in_threads(
        lambda rows: _compute_sort_keys(x, y, rows.start, low, direction, keys[rows]),
        blocks,
        x.size,
    )
    keys[weights == 0] = np.inf
    order, is_new = _sort_keys(keys)
    n_rows = np.count_nonzero(weights)
    order, is_new = order[:n_rows], is_new[:n_rows]
    tied = np.flatnonzero(~is_new)
    for part in split_range(len(tied), 2**13):
        current, previous = order[tied[part]], order[tied[part] - 1]
        is_new[tied[part]] = (y[current] != y[previous]) | (x[current] != x[previous]).any(axis=1)
    return order, is_new


def _sort_keys(keys: Floats) -> tuple[Integers, Mask]:
    """Return the order of non-negative `keys`, and a mask of those clearly above the one before.

    Each index replaces the last bits of its key, since a sort is many times faster than an argsort.
    """
    index_mask = (1 << len(keys).bit_length()) - 1
    packed = keys.view(np.int64) & ~index_mask
    packed |= np.arange(len(keys))
    packed.sort()
    order, is_new = packed & index_mask, np.append(True, packed[1:] ^ packed[:-1] > index_mask)
    tied = np.flatnonzero(~(is_new & np.append(is_new[1:], True)))
    order[tied] = order[tied][np.argsort(keys[order[tied]])]
    return order, is_new


@jit_kernel
def _compute_ranges(x: Floats, y: Floats, offset: int, weights: Floats) -> Floats:
    n_columns = x.shape[1]
    low, high = np.full(n_columns + 1, np.inf), np.full(n_columns + 1, -np.inf)
    for i in range(offset, offset + len(weights)):
        if weights[i - offset] > 0:
            row = x[i]
            for j in range(n_columns):
                low[j] = row[j] if row[j] < low[j] else low[j]
                high[j] = row[j] if row[j] > high[j] else high[j]
            low[-1], high[-1] = min(low[-1], y[i]), max(high[-1], y[i])
    return np.vstack((low, high))


@jit_kernel
def _compute_sort_keys(
    x: Floats, y: Floats, offset: int, low: Floats, direction: Floats, keys: Floats
) -> None:
    for i in range(len(keys)):
        row, key = x[offset + i], (y[offset + i] - low[-1]) * direction[-1]
        for j in range(len(row)):
            key += (row[j] - low[j]) * direction[j]
        keys[i] = key


@jit_kernel
def _scatter_standardized_rows(
    x: Floats,
    y: Floats,
    offset: int,
    destinations: Integers,
    center: Floats,
    scale: Floats,
    scaled: Floats,
    targets: Floats,
) -> None:
    """Copy rows to `destinations`; sequential reads are fast in either memory layout."""
    for i in range(len(destinations)):
        if destinations[i] >= 0:
            row, out = x[offset + i], scaled[destinations[i]]
            for j in range(len(row)):
                out[j] = (row[j] - center[j]) / scale[j]
            out[len(row)] = 1.0
            targets[destinations[i]] = (y[offset + i] - center[-1]) / scale[-1]
