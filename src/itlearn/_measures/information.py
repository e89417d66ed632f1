"""`mutual_information`."""

from typing import Any

import numpy as np

from itlearn._measures.chunked.refinement import refine_information
from itlearn._measures.divergence_options import resolve_information_kind
from itlearn._measures.estimate import Estimate, convert_base_and_warn, scatter_local_values
from itlearn._measures.information_estimator import DETERMINISM_MESSAGE, InformationEstimator
from itlearn._measures.serial_rows import Serial
from itlearn._measures.table import NO_COLUMNS, Table
from itlearn._measures.variables import check_arguments_in_memory
from itlearn._utils.arrays import Integers
from itlearn._utils.threads import limit_blas_threads


def mutual_information(
    x: Any,
    y: Any,
    *more: Any,
    kind: str = "shannon",
    given: Any = None,
    method: str = "auto",
    alpha: float | None = None,
    base: float | None = None,
    discrete: Any = None,
    nan_policy: str = "raise",
    serial: Serial = "auto",
    local: bool = False,
    **options: Any,
) -> Any:
    """Estimate the divergence of a joint distribution from the product of its marginals.

    Parameters
    ----------
    x, y : array-like of shape (n_samples,) or (n_samples, n_features)
        Paired samples of continuous or categorical columns, in memory or on Dask.
    *more : array-like of shape (n_samples,) or (n_samples, n_features)
        Further variables. Three or more give their total correlation.
    kind : {"shannon", "renyi", "euclidean", "cauchy_schwarz"}, default="shannon"
        The divergence.
    given : array-like of shape (n_samples,) or (n_samples, n_features), optional
        Gives the conditional mutual information. Needs `kind="shannon"`.
    method : {"auto", "knn", "parzen", "gaussian", "mixture", "discrete"}, default="auto"
        The estimator. Dask input takes "auto", "parzen" and "discrete".
    alpha : float, optional
        The order for `kind="renyi"`; 2 by default.
    base : float, optional
        The base of the logarithm: 2 gives bits, and the default is nats.
    discrete : bool or list, optional
        Whether numeric columns are categorical, as for `entropy`. A list has an entry for each
        column or for each argument, in order.
    nan_policy : {"raise", "omit"}, default="raise"
        Whether a row with a missing value raises ValueError or is omitted.
    serial : "auto" or bool, default="auto"
        Whether the rows may be serially dependent, and so count for less. "auto" measures that,
        unless a column is sorted. Pass False for a table that is merely sorted or grouped.
    local : bool, default=False
        Whether to return the local (pointwise) information log p(x, y) / (p(x) p(y)) of each row.
        Needs `kind="shannon"` and data in memory.
    **options : dict
        `k` for "knn"; `bandwidth` for "parzen" and the two quadratic kinds. Each also selects its
        method.

    Returns
    -------
    Estimate or ndarray of shape (n_samples,)
        A non-negative float that also has `stderr`, `method` and other attributes. Local values
        have its `raw` value as their mean, and are NaN at omitted rows.

    References
    ----------
    D. Erdogmus and J. C. Principe, "From linear adaptive filtering to nonlinear information
    processing", IEEE Signal Processing Magazine, 2006.

    A. Kraskov, H. Stoegbauer and P. Grassberger, "Estimating mutual information", Physical Review E
    69, 066138, 2004.

    Examples
    --------
    >>> round(mutual_information(["a", "b"] * 500, [0, 1] * 500, base=2), 3)
    1.0
    """
    formula = resolve_information_kind(kind, alpha, given is not None)
    estimator = InformationEstimator.from_options(formula, method, options, serial)
    variables = {"x": x, "y": y, **{f"variable {i}": v for i, v in enumerate(more, 3)}}
    arguments = variables if given is None else variables | {"given": given}
    if local:
        if kind != "shannon":
            raise ValueError(f"local=True requires kind='shannon', not kind={kind!r}")
        check_arguments_in_memory(arguments, "mutual_information(local=True)")
    table = Table(arguments, discrete, nan_policy, method, options)

    def estimate_on_sample(query: list[Integers]) -> Estimate:
        *parts, given_columns = table.select_columns(query)
        with limit_blas_threads():
            return estimator.estimate_columns(
                list(zip(variables, parts, strict=True)), given_columns
            )

    query = table.argument_indices + [NO_COLUMNS] * (given is None)
    if table.is_fully_sampled:
        estimate = estimate_on_sample(query)
    else:
        (estimate,) = refine_information(
            table, [query], estimate_on_sample, formula, method, options.get("bandwidth")
        )
    base = None if kind == "euclidean" else base
    result = convert_base_and_warn(table.annotate_estimate(estimate), base, DETERMINISM_MESSAGE)
    if not local:
        return result
    rows = np.flatnonzero(~np.isnan(table.sample).any(axis=1))
    with limit_blas_threads():
        return scatter_local_values(estimate, base, rows, table.n_samples)
