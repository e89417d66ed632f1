"""Predictions of a linear model for rows that hold a sentinel code, such as 999, in a feature.

The outlier screen keeps such rows out of the slopes. But unlike a typing error a code recurs in new
rows, where the slope would multiply it. So it is treated as a category with its own additive term.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats, Integers, Mask

SentinelTerms = dict[tuple[int, float], float]
"""Maps a column index and a code to the term that replaces the slope times that code."""

_MAX_RANGE_SAMPLES = 2**12


def fit_sentinel_terms(
    x: Floats,
    y: Floats,
    weights: Floats,
    is_outlier: Mask,
    slopes: Floats,
    intercept: float,
    is_frequency: bool,
) -> tuple[SentinelTerms, Integers]:
    """Find the codes among the outliers, and fit their terms by least squares at fixed `slopes`.

    A code is a value far outside the inliers' range that recurs in rows whose targets are not.
    Also return the indices of those rows.
    """
    rows = np.flatnonzero(is_outlier)
    if not len(rows) or not len(inliers := np.flatnonzero(~is_outlier & (weights > 0))):
        return {}, rows[:0]
    rows = rows[~_is_far_outside(y[rows], y[inliers])]
    # A value near the range of a subsample is near that of all rows, which spares a full pass.
    subsample = x[inliers[subsample_strided(len(inliers), _MAX_RANGE_SAMPLES)]]
    counts, codes = weights[rows] if is_frequency else None, []
    for column in range(x.shape[1]):
        if not _is_far_outside(x[rows, column], subsample[:, column]).any():
            continue
        values, indices = np.unique(x[rows, column], return_inverse=True)
        is_code = (np.bincount(indices, counts) > 1) & _is_far_outside(values, x[inliers, column])
        codes += [(column, float(value)) for value in values[is_code]]
    if not codes:
        return {}, rows[:0]

    # The solution of minimum norm, from the terms of typical values, separates codes that coincide.
    typical_terms = (np.median(subsample, axis=0) * slopes)[[column for column, _ in codes]]
    indices, uncoded, indicators = _split_codes(x[rows], codes)
    residuals = y[rows[indices]] - uncoded @ slopes - intercept - indicators @ typical_terms
    roots = np.sqrt(weights[rows[indices]])
    offsets = lsqr(indicators.multiply(roots[:, None]), residuals * roots, atol=1e-12, btol=1e-12)
    return dict(zip(codes, (typical_terms + offsets[0]).tolist(), strict=True)), rows[indices]


def predict_coded_rows(
    x: Floats, terms: SentinelTerms, slopes: Floats, intercept: float
) -> tuple[Integers, Floats]:
    """Return the indices of the rows of `x` that hold a code, and their predictions."""
    indices, uncoded, indicators = _split_codes(x, list(terms))
    return indices, uncoded @ slopes + intercept + indicators @ np.array(list(terms.values()))


def _is_far_outside(values: Floats, reference: Floats) -> Mask:
    """Flag the `values` that are further from the range of `reference` than that range is wide."""
    low, high = reference.min(), reference.max()
    return np.asarray(np.maximum(low - values, values - high) > high - low)


def _split_codes(
    x: Floats, codes: list[tuple[int, float]]
) -> tuple[Integers, Floats, sparse.csr_array]:
    """Return the indices of the coded rows, those rows with 0 for each code, and its indicator."""
    columns, values = map(np.array, zip(*codes, strict=True))
    cells = []
    for column in np.unique(columns):
        code_indices = np.flatnonzero(columns == column)
        matches = pd.Index(values[code_indices]).get_indexer(pd.Index(x[:, column]))
        cells.append((np.flatnonzero(matches >= 0), code_indices[matches[matches >= 0]]))
    rows, code_indices = np.hstack(cells)
    indices, rows = np.unique(rows, return_inverse=True)
    uncoded, shape = x[indices], (len(indices), len(codes))
    uncoded[rows, columns[code_indices]] = 0
    return indices, uncoded, sparse.csr_array((np.ones(len(rows)), (rows, code_indices)), shape)
