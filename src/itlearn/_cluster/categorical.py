"""Categorical variables: their coding as indicator columns, their weights and their jitter.

The empty interval between two levels is no evidence of two clusters. So jitter fills it, and a
variable is weighted by how well the other columns predict it.
"""

import warnings
from typing import Any

import numpy as np

from itlearn._data.coding import Coding
from itlearn._data.frames import Columns, as_frame, read_frame_columns
from itlearn._utils.arrays import Floats
from itlearn._utils.errors import ColumnError

MAX_NUMERIC_LEVELS = 4  # a numeric column with more is a rounded measurement
_CORRELATION_RIDGE = 1e-3
_MIN_WEIGHT = 0.02
# In distances between two levels. At 0.5, classes that show only in a few text columns are lost.
_NOMINAL_JITTER = 0.4


def read_complete_columns(table: Any) -> Columns:
    """Read every column of a DataFrame; raise ColumnError for a missing value."""
    frame = as_frame(table)
    columns = read_frame_columns(frame, frame.columns)
    for name, column in columns.items():
        if (is_missing := np.isnan(column.values)).any():
            row = int(is_missing.argmax())
            raise ColumnError(name, row, "the value is missing", "fill it in, or remove the row")
    return columns


def fit_indicator_coding(columns: Columns) -> Coding:
    """Return a coding with one indicator for every level, so that no level is a reference."""
    coding = Coding.from_columns(columns, None, intercept=True)
    return coding._replace(terms={name: [[(name, False)]] for name in coding.terms})


def encode_columns(coding: Coding, columns: Columns) -> Floats:
    """Encode `columns`. A new level gets the mean of the indicators, with a warning."""
    try:
        return coding.encode(columns)
    except ColumnError as error:
        x = coding.encode(columns, ignore_unknown=True)
        message = f"column {error.column!r}: {error.cause}, so the other columns decide"
        warnings.warn(message, stacklevel=4)
        return x


def find_categorical_variables(x: Floats) -> list[slice]:
    """Return the columns of each: one with few levels, or adjacent, mutually exclusive binaries."""
    variables: list[slice] = []
    is_claimed = np.ones(len(x), bool)  # by an earlier indicator of the last variable
    for index, column in enumerate(x.T):
        levels = np.unique(column)
        if len(levels) == 1:  # such as the indicator of a level that the subsample lacks
            continue
        is_set = column == levels[-1] if len(levels) == 2 else np.ones(len(x), bool)
        if len(levels) > min(MAX_NUMERIC_LEVELS, len(x) / 2):
            is_claimed = np.ones(len(x), bool)
        elif (is_claimed & is_set).any():
            variables.append(slice(index, index + 1))
            is_claimed = is_set
        else:
            variables[-1] = slice(variables[-1].start, index + 1)
            is_claimed |= is_set
    return variables


def compute_association_weights(x: Floats, variables: list[slice]) -> list[float]:
    """Return each variable's multiple correlation with the other columns, adjusted for chance."""
    stds = x.std(axis=0)
    standardized = (x - x.mean(axis=0)) / np.where(stds > 0, stds, np.inf)
    correlations = standardized.T @ standardized / len(x)
    precision = np.linalg.inv(correlations + _CORRELATION_RIDGE * np.eye(x.shape[1]))
    weights = []
    for columns in variables:
        residual_covariance = np.linalg.inv(precision[columns, columns])
        unexplained = np.trace(residual_covariance) / np.trace(correlations[columns, columns])
        n_predictors = int(np.count_nonzero(stds) - np.count_nonzero(stds[columns]))
        unexplained *= (len(x) - 1) / max(len(x) - 1 - n_predictors, 1)
        weights.append(max(1 - unexplained, _MIN_WEIGHT**2) ** 0.5)
    return weights


def draw_level_jitter(values: Floats, rng: np.random.Generator) -> Floats:
    """Return Gaussian noise that fills the empty intervals between the levels of one variable.

    Uniform noise would turn each cluster into a rod, which several Gaussians fit better than one.
    """
    levels = np.unique(values, axis=0)
    if values.shape[1] == 1 and len(levels) > 2:
        # Ordered levels. Two Gaussians that are two standard deviations apart have no dip.
        return rng.normal(0, np.diff(levels[:, 0]).max() / 2, values.shape)
    # The levels are the vertices of a simplex, and the noise is isotropic within it.
    coordinates = rng.normal(0, _NOMINAL_JITTER * 2**0.5, (len(values), len(levels)))
    return np.asarray(coordinates @ (levels - levels.mean(axis=0)))
