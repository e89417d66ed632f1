"""Measures of time series, whose rows are in order of time."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from scipy.linalg import solve_toeplitz
from scipy.signal import correlate

from itlearn._data.columns import Column
from itlearn._measures.divergence_options import SHANNON
from itlearn._measures.entropy_estimator import DEGENERACY_MESSAGE, EntropyEstimator
from itlearn._measures.estimate import Estimate, convert_base_and_warn, scatter_local_values
from itlearn._measures.history import History, select_history, summarize_memory
from itlearn._measures.independence import IndependenceResult, independence_test
from itlearn._measures.information_estimator import DETERMINISM_MESSAGE, InformationEstimator
from itlearn._measures.selection import compute_weight
from itlearn._measures.variables import (
    as_variable,
    check_arguments_in_memory,
    read_columns_by_argument,
    select_jointly_complete_rows,
)
from itlearn._utils.parameter_validation import validate_integer
from itlearn._utils.threads import limit_blas_threads

_MAX_AR_ORDER = 32
_MAX_SEARCHED_HISTORY = 8  # a longer history is tried only if it is the autoregressive order
_MIN_SAMPLES_PER_LAG, _MIN_SAMPLES_PER_STATE = 20, 10
_N_ITER_NO_CHANGE, _MIN_HISTORY_WEIGHT = 2, 0.25
_MIN_RESIDUAL_VARIANCE = 1e-300


class TransferEntropy(Estimate):
    """An `Estimate` of transfer entropy, which also has a p-value.

    Parameters
    ----------
    value : float
        The estimate.
    method : str, default=""
        As for `Estimate`.
    stderr : float, default=0
        As for `Estimate`.
    saturated : bool, default=False
        As for `Estimate`.
    raw : float, optional
        As for `Estimate`.

    Attributes
    ----------
    history : int
        The number of steps in the past of the target on which the estimate conditions.
    pvalue : float
        That of `independence_test` between the source's past and the target's next value, given
        that history. It is computed on first use.

    References
    ----------
    T. Schreiber, "Measuring information transfer", Physical Review Letters 85(2), 2000.
    """

    history: int
    _run_test: Callable[[], IndependenceResult]

    @cached_property
    def pvalue(self) -> float:
        return self._run_test().pvalue


def transfer_entropy(
    source: Any,
    target: Any,
    *,
    lag: int = 1,
    history: int | Literal["auto"] = "auto",
    source_history: int = 1,
    given: Any = None,
    method: str = "auto",
    base: float | None = None,
    discrete: Any = None,
    nan_policy: str = "raise",
    local: bool = False,
    **options: Any,
) -> Any:
    """Estimate the information in the source's past about the target's next value.

    It is conditional on the target's own past.

    Parameters
    ----------
    source, target : array-like of shape (n_samples,) or (n_samples, n_features)
        Time series of continuous or categorical columns.
    lag : int, default=1
        The source's past ends `lag` steps before the value to predict.
    history : int or "auto", default="auto"
        The number of steps in the past of the target. By default it is chosen to predict the
        target, up to 64; those beyond the latest four enter through linear predictions.
    source_history : int, default=1
        The number of steps in the past of the source.
    given : array-like of shape (n_samples,) or (n_samples, n_features), optional
        Further series on whose past, of `history` steps, to condition.
    method : str, default="auto"
        As for `mutual_information`.
    base : float, optional
        The base of the logarithm: 2 gives bits, and the default is nats.
    discrete : bool or list, optional
        Whether numeric columns are categorical, as for `entropy`. A list has an entry for each
        column or for each argument, in order.
    nan_policy : {"raise", "omit"}, default="raise"
        With "omit", windows that hold a missing value are omitted, so times stay aligned.
    local : bool, default=False
        Whether to return the local (pointwise) transfer entropy into each value of the target.
    **options : dict
        As for `mutual_information`.

    Returns
    -------
    TransferEntropy or ndarray of shape (n_samples,)
        A non-negative float that also has `pvalue`, `history`, `stderr` and other attributes. Local
        values have its `raw` value as their mean, and are NaN where a window is incomplete.

    References
    ----------
    T. Schreiber, "Measuring information transfer", Physical Review Letters 85(2), 2000.
    """
    validate_integer(lag, "lag")
    validate_integer(source_history, "source_history")
    if history != "auto":
        validate_integer(history, "history")
    estimator = InformationEstimator.from_options(SHANNON, method, options, "auto")
    arguments = {"source": source, "target": target} | ({} if given is None else {"given": given})
    check_arguments_in_memory(arguments, "transfer_entropy")
    sources, targets, *others = _read_series(arguments, discrete, nan_policy)
    conditioning = [column for columns in (targets, *others) for column in columns]
    n_samples, source_lags = len(targets[0].values), range(lag, lag + source_history)
    times = Column("time", np.arange(n_samples, dtype=float))
    with limit_blas_threads():
        lags = (
            select_history(targets, conditioning)
            if history == "auto"
            else History(history, history)
        )
        memory = []
        if lags.n_lags > lags.n_direct_lags:
            delayed = [_delay_column(column, delay) for delay in source_lags for column in sources]
            memory = summarize_memory(targets + delayed, conditioning, lags.n_lags)
        present, source_past, past, memory, (times,) = _embed_delays(
            (targets, [0]),
            (sources, source_lags),
            (conditioning, range(1, lags.n_direct_lags + 1)),
            (memory, [0]),
            ([times], [0]),
        )
        named = [("source", source_past), ("target", present)]
        estimate = estimator.estimate_columns(named, past + memory)
        converted = convert_base_and_warn(estimate, base, DETERMINISM_MESSAGE)
        if local:
            return scatter_local_values(estimate, base, times.values.astype(np.intp), n_samples)
    result = TransferEntropy(converted)
    vars(result).update(vars(converted), history=lags.n_lags)
    column_sets = source_past, present, past + memory
    result._run_test = partial(
        independence_test,
        *(np.column_stack([column.values for column in columns]) for columns in column_sets),
        discrete=[[c.discrete if c.levels is None else True for c in cs] for cs in column_sets],
    )
    return result


def _delay_column(column: Column, delay: int) -> Column:
    values = np.append(np.full(delay, np.nan), column.values)[: len(column.values)]
    return replace(column, values=values)


def entropy_rate(
    series: Any,
    *,
    history: int | Literal["auto"] = "auto",
    method: Any = "auto",
    base: float | None = None,
    discrete: Any = None,
    nan_policy: str = "raise",
    **options: Any,
) -> Estimate:
    """Estimate the entropy of a series' next value, given its earlier values.

    Parameters
    ----------
    series : array-like of shape (n_samples,) or (n_samples, n_features)
        A time series of continuous or categorical columns.
    history : int or "auto", default="auto"
        The number of earlier values. By default it grows while that significantly lowers the
        estimate.
    method : str or SciPy distribution family, default="auto"
        As for `entropy`, but "spectral" (or "gaussian") gives the rate of the Gaussian
        autoregression, which is an upper bound for any other series.
    base : float, optional
        The base of the logarithm: 2 gives bits, and the default is nats.
    discrete : bool or list of bool, optional
        Whether numeric columns are categorical, as for `entropy`.
    nan_policy : {"raise", "omit"}, default="raise"
        With "omit", windows that hold a missing value are omitted, so times stay aligned.
    **options : dict
        As for `entropy`.

    Returns
    -------
    Estimate
        A float that also has `stderr`, `method` and other attributes.

    References
    ----------
    T. Cover and J. Thomas, Elements of Information Theory, Wiley, 1991.
    """
    estimator = EntropyEstimator.from_options(
        "gaussian" if method == "spectral" else method, 1, options, "auto"
    )
    check_arguments_in_memory({"series": series}, "entropy_rate")
    (columns,) = _read_series({"series": series}, discrete, nan_policy)

    def embed_history(length: int) -> list[list[Column]]:
        return _embed_delays((columns, [0]), (columns, range(1, length + 1)))

    with limit_blas_threads():
        if history != "auto":
            validate_integer(history, "history")
            return convert_base_and_warn(
                estimator.estimate_conditional(*embed_history(history)), base, DEGENERACY_MESSAGE
            )
        best, n_no_change = estimator.estimate_conditional(*embed_history(1)), 0
        ar_order = max(map(_select_ar_order, columns))
        for length in sorted({*range(2, _MAX_SEARCHED_HISTORY + 1), ar_order} - {0, 1}):
            if (
                len(columns[0].values) < _MIN_SAMPLES_PER_LAG * length * len(columns)
                or best.saturated
            ):
                break
            if (
                n_no_change >= _N_ITER_NO_CHANGE
                and length != ar_order
                and not all(c.is_categorical for c in columns)
            ):
                continue
            present, past = embed_history(length)
            if as_variable(past).codes.max() > len(present[0].values) / _MIN_SAMPLES_PER_STATE:
                break
            candidate = estimator.estimate_conditional(present, past)
            # BIC has already preferred the autoregressive order.
            noise = 0 if length == ar_order else candidate.stderr
            is_better = compute_weight(best - candidate, noise) > _MIN_HISTORY_WEIGHT
            best, n_no_change = (candidate, 0) if is_better else (best, n_no_change + 1)
    return convert_base_and_warn(best, base, DEGENERACY_MESSAGE)


def _read_series(arguments: dict[str, Any], discrete: Any, nan_policy: str) -> list[list[Column]]:
    """Validate the series, and return their columns with missing values still in place."""
    tables = read_columns_by_argument(arguments, discrete)
    select_jointly_complete_rows(tables, nan_policy)
    return tables


def _embed_delays(*groups: tuple[list[Column], Iterable[int]]) -> list[list[Column]]:
    """Return each group's columns at each of its delays, omitting incomplete windows."""
    first = groups[0][0][0]
    n_samples, max_delay = len(first.values), max(max(delays) for _, delays in groups)
    if n_samples < max_delay + 2:
        raise ValueError(
            f"{first.name} has {n_samples} rows, too few to look {max_delay} steps back"
        )
    tables = [
        [column[max_delay - delay : n_samples - delay] for delay in delays for column in columns]
        for columns, delays in groups
    ]
    return select_jointly_complete_rows(tables, "omit")


def _select_ar_order(column: Column) -> int:
    """Select the autoregressive order by the Bayesian information criterion."""
    values = np.nan_to_num(column.values - np.nanmean(column.values))
    n_samples, max_order = len(values), min(_MAX_AR_ORDER, len(values) // _MIN_SAMPLES_PER_LAG)
    if column.is_categorical or not values.any():
        return 0
    covariances = correlate(values, values)[n_samples - 1 : n_samples + max_order] / (
        values @ values
    )
    bic_values = [0.0]
    for order in range(1, max_order + 1):
        lagged = covariances[1 : order + 1]
        residual_variance = max(
            1 - lagged @ solve_toeplitz(covariances[:order], lagged), _MIN_RESIDUAL_VARIANCE
        )
        bic_values.append(n_samples * np.log(residual_variance) + order * np.log(n_samples))
    return int(np.argmin(bic_values))
