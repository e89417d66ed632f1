"""Mutual information between pairs of columns of a table."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from itlearn._data.columns import NAN_POLICIES, TooFewRowsError
from itlearn._measures.auto.pair import compute_saturation_level
from itlearn._measures.chunked.refinement import refine_information
from itlearn._measures.divergence_options import SHANNON
from itlearn._measures.entropies import estimate_entropies
from itlearn._measures.entropy_estimator import EntropyEstimator
from itlearn._measures.estimate import Estimate, convert_base_and_warn, update_estimate
from itlearn._measures.information_estimator import InformationEstimator
from itlearn._measures.ranked_pairs import RankedPairs
from itlearn._measures.serial_rows import Serial, check_serial
from itlearn._measures.table import NO_COLUMNS, Table
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.parameter_validation import check_choice
from itlearn._utils.progress import show_progress
from itlearn._utils.threads import limit_blas_threads, map_in_threads

MAX_MATRIX_COLUMNS = 5000
_MAX_SERIAL_SAMPLES = 3000  # on shorter columns Python dominates, and threads contend for the GIL


def mutual_information_scores(
    X: Any,
    y: Any,
    *,
    method: str = "auto",
    base: float | None = None,
    discrete: Any = None,
    nan_policy: str = "raise",
    serial: Serial = "auto",
    **options: Any,
) -> Floats:
    """Estimate the mutual information of each column of `X` with `y`, for feature selection.

    This is a `score_func` for scikit-learn's `SelectKBest`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Continuous or categorical features, in memory or on Dask.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The target.
    method : {"auto", "knn", "parzen", "gaussian", "mixture", "discrete"}, default="auto"
        The estimator. Dask input takes "auto", "parzen" and "discrete".
    base : float, optional
        The base of the logarithm: 2 gives bits, and the default is nats.
    discrete : bool or list, optional
        As for `mutual_information`, but a flat list applies to the columns of `X`.
    nan_policy : {"raise", "omit"}, default="raise"
        With "omit", each estimate omits only the rows that lack one of its own columns, and is
        NaN if too few remain.
    serial : "auto" or bool, default="auto"
        Whether the rows may be serially dependent, and so count for less. "auto" measures that,
        unless a column is sorted. Pass False for a table that is merely sorted or grouped.
    **options : dict
        As for `mutual_information`.

    Returns
    -------
    ndarray of shape (n_features,)
        The non-negative Shannon information of each feature.

    References
    ----------
    A. Kraskov, H. Stoegbauer and P. Grassberger, "Estimating mutual information", Physical Review E
    69, 066138, 2004.
    """
    if np.iterable(discrete) and not any(map(np.iterable, discrete)):
        discrete = [list(discrete), None]
    table = Table({"X": X, "y": y}, discrete, nan_policy, method, options)
    features, target = table.argument_indices
    pairs = [(feature, target[0] if len(target) == 1 else target) for feature in features]
    return np.array(_estimate_pairs(table, pairs, base, method, options, serial))


def mutual_information_matrix(
    table: Any,
    *,
    method: str = "auto",
    base: float | None = None,
    discrete: Any = None,
    nan_policy: str = "raise",
    serial: Serial = "auto",
    **options: Any,
) -> Any:
    """Estimate the mutual information of every pair of columns.

    Parameters
    ----------
    table : array-like of shape (n_samples, n_features)
        Up to 5,000 continuous or categorical columns, in memory or on Dask.
    method : {"auto", "knn", "parzen", "gaussian", "mixture", "discrete"}, default="auto"
        The estimator. Dask input takes "auto", "parzen" and "discrete".
    base : float, optional
        The base of the logarithm: 2 gives bits, and the default is nats.
    discrete : bool or list of bool, optional
        Whether numeric columns are categorical, as for `entropy`.
    nan_policy : {"raise", "omit"}, default="raise"
        With "omit", each estimate omits only the rows that lack one of its own columns, and is
        NaN if too few remain.
    serial : "auto" or bool, default="auto"
        Whether the rows may be serially dependent, and so count for less. "auto" measures that,
        unless a column is sorted. Pass False for a table that is merely sorted or grouped.
    **options : dict
        As for `mutual_information`.

    Returns
    -------
    DataFrame or ndarray of shape (n_features, n_features)
        A DataFrame if `table` is one. On the diagonal, a categorical column has its entropy. A
        continuous column, whose information with itself is infinite, has the largest value that
        the sample can show: log(n_samples) under the default method.

    References
    ----------
    A. Kraskov, H. Stoegbauer and P. Grassberger, "Estimating mutual information", Physical Review E
    69, 066138, 2004.
    """
    data = Table({"table": table}, discrete, nan_policy, method, options)
    n_columns = len(data.columns)
    if n_columns > MAX_MATRIX_COLUMNS:
        raise ValueError(
            f"table has {n_columns:,} columns, past the limit of {MAX_MATRIX_COLUMNS:,}; "
            "use mutual_information_scores to select some"
        )
    rows, columns = np.triu_indices(n_columns)
    pairs = list(zip(rows.tolist(), columns.tolist(), strict=True))
    estimates = _estimate_pairs(data, pairs, base, method, options, serial)
    matrix = np.empty((n_columns, n_columns))
    matrix[rows, columns] = matrix[columns, rows] = estimates
    if not data.is_fully_sampled:  # the saturation level is that of all rows, not of the sample
        for index in np.flatnonzero(~data.flag_categorical_columns(method, strict=False)):
            n_complete = data.dataset.n_samples * np.isfinite(data.columns[index].values).mean()
            level = Estimate(compute_saturation_level(n_complete))
            matrix[index, index] = convert_base_and_warn(level, base)
    if hasattr(table, "get_columns"):  # a polars DataFrame, which has no index
        return type(table)(dict(zip(table.columns, matrix.T, strict=True)))
    if not (hasattr(table, "iloc") and hasattr(table, "columns")):
        return matrix
    from pandas import DataFrame

    return DataFrame(matrix, index=table.columns, columns=table.columns)


class TableMeasures:
    """Entropies of a table's columns and mutual information of chosen pairs, with standard errors.

    The table is read and validated once. On Dask, each method takes two passes for all its
    estimates. Every estimate uses `method="auto"`, and none emits a `SaturationWarning`.

    Parameters
    ----------
    table : array-like of shape (n_samples, n_features), or mapping of names to vectors
        Continuous or categorical columns, in memory or on Dask.
    base : float, optional
        The base of the logarithm: 2 gives bits, and the default is nats.
    discrete : bool or list of bool, optional
        Whether numeric columns are categorical, as for `entropy`.
    nan_policy : {"raise", "omit"}, default="raise"
        With "omit", each estimate omits only the rows that lack one of its own columns, and is
        NaN if too few remain.
    serial : "auto" or bool, default="auto"
        Whether the rows may be serially dependent, and so count for less. "auto" measures that,
        unless a column is sorted. Pass False for a table that is merely sorted or grouped.

    Attributes
    ----------
    n_samples : int
        The number of rows, including those with missing values.

    Examples
    --------
    >>> measures = TableMeasures({"coin": ["a", "b"] * 500, "bit": [0, 1] * 500}, base=2)
    >>> [round(estimate, 3) for estimate in measures.estimate_mutual_information([(0, 1)])]
    [1.0]
    """

    def __init__(
        self,
        table: Any,
        *,
        base: float | None = None,
        discrete: Any = None,
        nan_policy: str = "raise",
        serial: Serial = "auto",
    ) -> None:
        check_serial(serial)
        arguments = {"table": table}
        if isinstance(table, Mapping) and table:
            arguments = {f"column {name!r}": values for name, values in table.items()}
        self._table, self._base = Table(arguments, discrete, nan_policy), base
        self._serial, self.n_samples = serial, self._table.n_samples

    def estimate_entropies(self) -> list[Estimate]:
        """Estimate the Shannon entropy of each column.

        Returns
        -------
        list of Estimate
            One for each column, with its `entropy_type`.
        """
        index_sets = list(np.arange(len(self._table.columns))[:, None])
        estimator = EntropyEstimator.from_options("auto", 1, {}, self._serial)
        estimates = estimate_entropies(self._table, index_sets, estimator)
        return [convert_base_and_warn(estimate, self._base) for estimate in estimates]

    def estimate_mutual_information(self, pairs: Sequence[tuple[int, int]]) -> list[Estimate]:
        """Estimate the Shannon mutual information of each pair of columns.

        Parameters
        ----------
        pairs : sequence of (int, int)
            Column indices.

        Returns
        -------
        list of Estimate
            One for each pair; NaN where missing values leave too few rows.
        """
        if not len(pairs):
            return []
        return _estimate_pairs(self._table, pairs, self._base, "auto", {}, self._serial)


def _estimate_pairs(
    table: Table,
    pairs: Sequence[tuple[Any, Any]],
    base: float | None,
    method: str,
    options: Mapping[str, Any],
    serial: Serial,
) -> list[Estimate]:
    """Estimate the information of each pair, whose members are column indices or arrays of them."""
    estimator = InformationEstimator.from_options(SHANNON, method, options, serial)
    check_choice("nan_policy", table.nan_policy, NAN_POLICIES)
    ranked_pairs, counter = RankedPairs(table.columns, serial), count(1)

    def make_query(pair: tuple[Any, Any]) -> list[Integers]:
        return [*map(np.atleast_1d, pair), NO_COLUMNS]

    def estimate_on_sample(query: list[Integers]) -> Estimate:
        try:
            *parts, given = table.select_columns(query)
            return estimator.estimate_columns([(part[0].name, part) for part in parts], given)
        except TooFewRowsError:
            values = [table.columns[index].values for index in np.concatenate(query)]
            if (is_complete := np.isfinite(values).all(axis=0)).all():
                raise
            estimate = Estimate(math.nan, "", math.nan)
            return update_estimate(estimate, n_samples=int(is_complete.sum()), n_effective=0.0)

    def report_pair() -> None:
        report_progress(f"{next(counter):,} of {len(pairs):,} pairs")

    def estimate_in_memory(pair: tuple[Any, Any]) -> Estimate:
        report_pair()
        is_ranked = estimator.method == "auto" and not isinstance(pair[1], np.ndarray)
        if not is_ranked or (estimate := ranked_pairs.estimate(*pair)) is None:
            estimate = estimate_on_sample(make_query(pair))
        # Converted at once, since an estimate in nats refers to arrays of every row.
        return convert_base_and_warn(estimate, base)

    def report_and_estimate(query: list[Integers]) -> Estimate:
        report_pair()
        return estimate_on_sample(query)

    with show_progress("Measuring") as report_progress:
        if table.is_fully_sampled:
            cost_ns = np.inf if table.n_samples > _MAX_SERIAL_SAMPLES else 0
            with limit_blas_threads():
                return list(map_in_threads(estimate_in_memory, pairs, cost_ns))
        queries = list(map(make_query, pairs))
        estimates = refine_information(
            table, queries, report_and_estimate, SHANNON, method, options.get("bandwidth")
        )
    return [
        convert_base_and_warn(table.annotate_estimate(estimate, np.concatenate(query)), base)
        for estimate, query in zip(estimates, queries, strict=True)
    ]
