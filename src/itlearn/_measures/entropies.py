"""`entropy` and `conditional_entropy`."""

from collections.abc import Sequence
from typing import Any

from itlearn._measures.chunked.refinement import refine_conditional_entropy, refine_entropies
from itlearn._measures.entropy_estimator import DEGENERACY_MESSAGE, EntropyEstimator
from itlearn._measures.estimate import Estimate, convert_base_and_warn, update_estimate
from itlearn._measures.serial_rows import Serial
from itlearn._measures.table import Table
from itlearn._measures.variables import get_entropy_type
from itlearn._utils.arrays import Integers
from itlearn._utils.threads import limit_blas_threads


def entropy(
    x: Any,
    *,
    alpha: float = 1,
    method: Any = "auto",
    base: float | None = None,
    discrete: Any = None,
    nan_policy: str = "raise",
    serial: Serial = "auto",
    **options: Any,
) -> Estimate:
    """Estimate the joint entropy of the columns of `x`.

    The entropy is differential for continuous columns and discrete for categorical ones; the
    result's `entropy_type` says which.

    Parameters
    ----------
    x : array-like of shape (n_samples,) or (n_samples, n_features)
        An array, list, Series or DataFrame, in memory or on Dask.
    alpha : float, default=1
        The Renyi order; 1 gives Shannon entropy.
    method : str or SciPy distribution family, default="auto"
        "auto", "parzen", "spacing", "knn", "mst", "gaussian", "mixture", "spectral", "discrete",
        or a family such as `scipy.stats.gamma`. Dask input takes "auto", "parzen" and "discrete".
    base : float, optional
        The base of the logarithm: 2 gives bits, and the default is nats.
    discrete : bool or list of bool, optional
        Whether numeric columns are categorical. Unless a method is named, whole numbers are;
        fractional values, and multiples of 10 that exceed 100, are not.
    nan_policy : {"raise", "omit"}, default="raise"
        Whether a row with a missing value raises ValueError or is omitted.
    serial : "auto" or bool, default="auto"
        Whether the rows may be serially dependent, and so count for less. "auto" measures that,
        unless a column is sorted. Pass False for a table that is merely sorted or grouped.
    **options : dict
        `bandwidth` and `leave_one_out` for "parzen"; `window` for "spacing"; `k` and `norm`
        ("euclidean", "max" or "l1") for "knn"; `ar_order` for "spectral". Each also selects its
        method.

    Returns
    -------
    Estimate
        A float that also has `stderr`, `method` and other attributes.

    References
    ----------
    Parzen and parametric estimates: D. Erdogmus and J. C. Principe, "From linear adaptive filtering
    to nonlinear information processing", IEEE Signal Processing Magazine, 2006.

    Spacings: O. Vasicek, "A test for normality based on the sample entropy", J. Royal Statistical
    Society B 38(1), 1976.

    Nearest neighbours: L. F. Kozachenko and N. N. Leonenko, "Sample estimate of the entropy of
    random vector", Problems of Information Transmission 23(2), 1987.

    Spanning trees: A. O. Hero, B. Ma, O. Michel and J. Gorman, "Applications of entropic spanning
    graphs", IEEE Signal Processing Magazine 19(5), 2002.

    Spectral estimate: J. F. Bercher and C. Vignat, "Estimating the entropy of a signal with
    applications", IEEE Transactions on Signal Processing 48(6), 2000.

    Counts: A. Chao, Y. T. Wang and L. Jost, "Entropy and the species accumulation curve", Methods
    in Ecology and Evolution 4(11), 2013.

    Examples
    --------
    >>> round(entropy(["heads", "tails"] * 500, base=2), 3)
    1.0
    """
    estimator = EntropyEstimator.from_options(method, alpha, options, serial)
    table = Table({"x": x}, discrete, nan_policy, estimator.method, options)
    (estimate,) = estimate_entropies(table, table.argument_indices, estimator)
    return convert_base_and_warn(estimate, base, f"every label is unique, or {DEGENERACY_MESSAGE}")


def estimate_entropies(
    table: Table, index_sets: Sequence[Integers], estimator: EntropyEstimator
) -> list[Estimate]:
    """Estimate the joint entropy of each set of columns, in nats."""

    def estimate_on_sample(indices: Integers) -> Estimate:
        return estimator.estimate_columns(*table.select_columns([indices]))

    if table.is_fully_sampled:
        with limit_blas_threads():
            return list(map(estimate_on_sample, index_sets))
    bandwidth = estimator.options.get("bandwidth")
    estimates = refine_entropies(
        table, index_sets, estimate_on_sample, estimator.alpha, estimator.method, bandwidth
    )
    return [
        _record_entropy_type(table.annotate_estimate(estimate, indices), table, indices, estimator)
        for estimate, indices in zip(estimates, index_sets, strict=True)
    ]


def _record_entropy_type(
    estimate: Estimate, table: Table, indices: Integers, estimator: EntropyEstimator
) -> Estimate:
    entropy_type = get_entropy_type(table.select_columns([indices])[0], estimator.method)
    return update_estimate(estimate, entropy_type=entropy_type)


def conditional_entropy(
    y: Any,
    given: Any,
    *,
    alpha: float = 1,
    method: Any = "auto",
    base: float | None = None,
    discrete: Any = None,
    nan_policy: str = "raise",
    serial: Serial = "auto",
    **options: Any,
) -> Estimate:
    """Estimate the entropy of `y` at each value of `given`, averaged over `given`.

    Parameters
    ----------
    y, given : array-like of shape (n_samples,) or (n_samples, n_features)
        Paired samples of continuous or categorical columns, in memory or on Dask.
    alpha : float, default=1
        The Renyi order; 1 gives Shannon entropy. Dask input that exceeds its sample needs 1.
    method : str or SciPy distribution family, default="auto"
        As for `entropy`.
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
    **options : dict
        As for `entropy`.

    Returns
    -------
    Estimate
        A float that also has `stderr`, `method` and other attributes.

    References
    ----------
    D. Erdogmus and J. C. Principe, "From linear adaptive filtering to nonlinear information
    processing", IEEE Signal Processing Magazine, 2006.
    """
    estimator = EntropyEstimator.from_options(method, alpha, options, serial)
    table = Table({"y": y, "given": given}, discrete, nan_policy, estimator.method, options)

    def estimate_on_sample() -> Estimate:
        with limit_blas_threads():
            return estimator.estimate_conditional(*table.select_columns(table.argument_indices))

    if table.is_fully_sampled:
        estimate = estimate_on_sample()
    elif alpha == 1:
        bandwidth = options.get("bandwidth")
        estimate = refine_conditional_entropy(
            table, estimate_on_sample, estimator.method, bandwidth
        )
        estimate = _record_entropy_type(
            table.annotate_estimate(estimate), table, table.argument_indices[0], estimator
        )
    else:
        raise ValueError(f"conditional_entropy takes Dask input only at alpha=1, not {alpha!r}")
    return convert_base_and_warn(estimate, base, DEGENERACY_MESSAGE)
