"""In-memory estimation of entropy and conditional entropy."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from itlearn._data.columns import Column
from itlearn._measures.auto.copula import MIN_EXTRA_SAMPLES
from itlearn._measures.auto.entropy import estimate_auto_entropy
from itlearn._measures.auto.labels import estimate_class_information
from itlearn._measures.counts import estimate_discrete_entropy
from itlearn._measures.covariance import is_rank_deficient, whiten
from itlearn._measures.duplicate_rows import find_distinct_rows
from itlearn._measures.estimate import Estimate, combine_estimates, shift_estimate, update_estimate
from itlearn._measures.information_estimator import estimate_shannon_information
from itlearn._measures.neighbors import (
    NORMS,
    check_neighbor_search_time,
    compute_log_volumes,
    estimate_entropy_from_volumes,
)
from itlearn._measures.options import bind_options, infer_method
from itlearn._measures.parametric import (
    estimate_family_entropy,
    estimate_gaussian_entropy,
    estimate_mixture_entropy,
    estimate_spectral_entropy,
)
from itlearn._measures.parzen import (
    estimate_parzen_conditional_entropy,
    estimate_parzen_entropy,
    subsample_if_quadratic,
)
from itlearn._measures.selection import average_candidates
from itlearn._measures.serial_rows import (
    Serial,
    average_strided_estimates,
    check_serial,
    count_rows,
    measure_autocorrelation,
    record_effective_rows,
)
from itlearn._measures.spacings import estimate_spacing_entropy
from itlearn._measures.spanning_tree import estimate_mst_entropy
from itlearn._measures.ties import dequantize, split_by_code
from itlearn._measures.variables import (
    Variable,
    as_variable,
    check_not_identifier,
    concatenate_variables,
    get_entropy_type,
    resolve_column_types,
)
from itlearn._measures.whole_numbers import convert_to_discrete_entropy
from itlearn._utils.arrays import Floats
from itlearn._utils.parameter_validation import check_choice, check_positive, validate_integer

DEGENERACY_MESSAGE = "a column is constant, or a function of others"
_DEFAULT_NEIGHBORS, _MAX_GAP_RATIO = 4, 100
_MIN_UNRESOLVED_INFORMATION = 2  # in nats; ranks resolve less, so the chain rule cannot gain


def _estimate_auto(x: Floats, alpha: float) -> Estimate:
    return estimate_auto_entropy(x, alpha)


def _estimate_by_spacings(x: Floats, alpha: float, *, window: int | None = None) -> Estimate:
    if x.shape[1] > 1:
        raise ValueError(f"spacings need one column, not {x.shape[1]}; use method='knn' or 'auto'")
    if window is not None:
        validate_integer(window, "window")
    return estimate_spacing_entropy(x[:, 0], alpha, window)


def _estimate_by_neighbors(
    x: Floats, alpha: float, *, k: int | None = None, norm: str = "euclidean"
) -> Estimate:
    k = min(max(_DEFAULT_NEIGHBORS, math.ceil(2 * alpha)), len(x) - 1) if k is None else k
    validate_integer(k, "k")
    check_choice("norm", norm, NORMS)
    if k >= len(x):
        raise ValueError(f"k={k} neighbours need more than {len(x)} rows")
    check_neighbor_search_time(*x.shape)
    # Whitening by the variance of a fill value would distort the neighbourhoods.
    white, log_volume = whiten(dequantize(x, _MAX_GAP_RATIO) if x.shape[1] > 1 else dequantize(x))
    volumes = compute_log_volumes(white, [k], norm)[0] + log_volume
    return estimate_entropy_from_volumes(volumes, k, len(x), alpha, "knn")


_METHODS: dict[str, Callable[..., Estimate]] = {
    "auto": _estimate_auto,
    "parzen": estimate_parzen_entropy,
    "spacing": _estimate_by_spacings,
    "knn": _estimate_by_neighbors,
    "mst": estimate_mst_entropy,
    "gaussian": estimate_gaussian_entropy,
    "mixture": estimate_mixture_entropy,
    "spectral": estimate_spectral_entropy,
    "discrete": _estimate_auto,  # receives only the columns that `discrete` declares continuous
}


@dataclass(frozen=True)
class EntropyEstimator:
    """One choice of method, order and options, for continuous and categorical columns."""

    method: str
    alpha: float
    options: Mapping[str, Any]
    estimator: Callable[[Floats, float], Estimate]
    serial: Serial

    @classmethod
    def from_options(
        cls, method: Any, alpha: float, options: Mapping[str, Any], serial: Serial
    ) -> Self:
        """Validate the arguments of `entropy`, and resolve the method that `options` imply."""
        check_positive("alpha", alpha)
        check_serial(serial)
        if hasattr(method, "fit") and hasattr(method, "pdf"):
            method, function = method.name, partial(estimate_family_entropy, method)
            return cls(method, alpha, options, bind_options(function, method, options), serial)
        check_choice("method", method, _METHODS)
        method = infer_method(method, options, _METHODS)
        return cls(method, alpha, options, bind_options(_METHODS[method], method, options), serial)

    @property
    def _has_fixed_bandwidth(self) -> bool:
        """Whether the bandwidth is a number, in which case even a constant has a density."""
        return not isinstance(self.options.get("bandwidth", ""), str)

    def estimate_columns(self, columns: list[Column]) -> Estimate:
        """Estimate the joint entropy of `columns`, which have no missing values."""
        return self.estimate_conditional(columns, [])

    def estimate_conditional(
        self, y_columns: list[Column], given_columns: list[Column]
    ) -> Estimate:
        """Estimate the mean over `given_columns` of the entropy of `y_columns`."""
        n_samples, entropy_type = len(y_columns[0].values), get_entropy_type(y_columns, self.method)
        column_sets = [
            resolve_column_types(y_columns, self.method),
            resolve_column_types(given_columns, self.method, strict=self.method != "auto"),
        ]
        # Equal values of a single column of counts or codes are frequencies.
        is_counted = entropy_type == "discrete" and len(y_columns) + len(given_columns) == 1
        if not (self._has_fixed_bandwidth or is_counted) and (
            distinct := find_distinct_rows(column_sets[0] + column_sets[1])
        ):
            y_columns, *column_sets = (
                [column[distinct.kept] for column in columns]
                for columns in [y_columns, *column_sets]
            )
        y = as_variable(column_sets[0], keep_constants=True)
        given = as_variable(column_sets[1]) if given_columns else y.make_constant()
        check_not_identifier(given, "given")
        autocorrelation = measure_autocorrelation([y], given, self.serial)
        # A path through one dimension fills it, so its rows need no thinning.
        is_strided = self.method == "auto" and y.n_continuous + given.n_continuous > 1
        samples = autocorrelation.list_strided_rows([y, given]) if is_strided else [slice(None)]
        estimate = average_strided_estimates(
            lambda rows: self._estimate_conditional(y[rows], given[rows]), samples
        )
        inflation = count_rows(samples[0], len(y.codes)) / autocorrelation.n_effective
        estimate = update_estimate(estimate, stderr=estimate.stderr * math.sqrt(max(inflation, 1)))
        for column, resolved in zip(y_columns, column_sets[0], strict=True):
            if self.method == "auto" and column.is_discrete and not resolved.is_categorical:
                estimate = convert_to_discrete_entropy(estimate, column, resolved, self.alpha)
        return update_estimate(
            record_effective_rows(estimate, autocorrelation),
            n_samples=n_samples,
            entropy_type=entropy_type,
            compute_terms=None,
        )

    def estimate_variable(self, variable: Variable) -> Estimate:
        """Estimate the joint entropy of the continuous and categorical parts of `variable`."""
        if not variable.n_continuous:
            return estimate_discrete_entropy(variable.codes, self.alpha)
        if not variable.has_categorical:
            return self._estimate_continuous(variable.continuous)
        check_not_identifier(variable, "x")
        label_entropy = estimate_discrete_entropy(variable.codes, self.alpha)
        if self.method == "auto" and self.alpha == 1:
            information = estimate_class_information(variable.codes, variable.continuous)
            return combine_estimates(
                (1, label_entropy),
                (1, self._estimate_continuous(variable.continuous)),
                (-1, information),
            )
        weights, entropies = self._estimate_by_label(
            Variable.from_continuous(variable.continuous), variable
        )
        if self.alpha != 1:
            weights = softmax(self.alpha * np.log(weights))
        mean = combine_estimates((1, label_entropy), *zip(weights, entropies, strict=True))
        if self.alpha == 1 or not math.isfinite(mean):
            return mean
        offsets = np.array(entropies) - weights @ entropies
        return shift_estimate(
            mean, np.log(weights @ np.exp((1 - self.alpha) * offsets)) / (1 - self.alpha)
        )

    def _estimate_conditional(self, y: Variable, given: Variable) -> Estimate:
        if y.is_constant or given.is_constant:
            return self.estimate_variable(y)
        if self.method == "auto" and self.alpha == 1:
            return self._estimate_by_information(y, given)
        if not given.n_continuous:
            return combine_estimates(*zip(*self._estimate_by_label(y, given), strict=True))
        if self.alpha == 1 or (
            self.method == "gaussian" and not concatenate_variables(y, given).has_categorical
        ):
            return self._estimate_by_chain_rule(y, given)
        if self.method not in ("auto", "parzen"):
            raise ValueError(
                f"method={self.method!r} gives conditional entropy of order 1 only, unless given "
                "holds just labels; use method='auto' or 'parzen'"
            )
        # For other orders, H(y, given) - H(given) is a different quantity.
        if self.method == "parzen":
            return estimate_parzen_conditional_entropy(
                y, given, self.alpha, self.options.get("bandwidth", "auto")
            )
        shannon_estimator = EntropyEstimator.from_options("auto", 1, {}, serial=False)
        shannon = shannon_estimator._estimate_conditional(y, given)
        marginal = shannon_estimator.estimate_variable(y)
        y_subsample, given_subsample = subsample_if_quadratic(y, given)

        def estimate_order_difference(given_subsample: Variable) -> float:
            estimate_order = partial(
                estimate_parzen_conditional_entropy, y_subsample, given_subsample, bandwidth="auto"
            )
            return estimate_order(self.alpha) - estimate_order(1.0)

        # The weaker the dependence, the closer the bias of this difference is to that for y alone.
        bias = estimate_order_difference(y_subsample.make_constant()) - (
            self.estimate_variable(y) - marginal
        )
        bias *= math.exp(-2 * max(marginal - shannon, 0))
        return shift_estimate(shannon, estimate_order_difference(given_subsample) - bias)

    def _estimate_by_information(self, y: Variable, given: Variable) -> Estimate:
        """Subtract the mutual information from the entropy of `y`.

        Ranks underestimate very strong dependence, so the chain rule is then a candidate too.
        """
        information = estimate_shannon_information(y, given)
        by_ranks = combine_estimates((1, self.estimate_variable(y)), (-1, information))
        if information < _MIN_UNRESOLVED_INFORMATION or not (y.n_continuous and given.n_continuous):
            return update_estimate(by_ranks, saturated=by_ranks.saturated or information.saturated)
        by_chain_rule = self._estimate_by_chain_rule(y, given)
        if information.saturated or not math.isfinite(by_chain_rule):
            return by_chain_rule
        return average_candidates(by_ranks, by_chain_rule, by_ranks - by_chain_rule)

    def _estimate_by_chain_rule(self, y: Variable, given: Variable) -> Estimate:
        joint = self.estimate_variable(concatenate_variables(y, given))
        return combine_estimates((1, joint), (-1, self.estimate_variable(given)))

    def _estimate_continuous(self, x: Floats) -> Estimate:
        if not self._has_fixed_bandwidth:
            if len(x) <= x.shape[1]:
                raise ValueError(f"{len(x)} rows are too few for {x.shape[1]} continuous columns")
            if is_rank_deficient(x):
                return Estimate(-math.inf, self.method, saturated=True)
        return self.estimator(x, self.alpha)

    def _estimate_by_label(self, y: Variable, labels: Variable) -> tuple[Floats, list[Estimate]]:
        """Return the frequency of each label that has enough rows, and the entropy of `y` in it."""
        members = [
            rows
            for rows in split_by_code(labels.codes)
            if len(rows) >= y.n_continuous + MIN_EXTRA_SAMPLES * bool(y.n_continuous)
        ]
        sizes = np.array([len(rows) for rows in members])
        if sizes.sum() < len(y.codes) / 2:
            raise ValueError("most labels have too few rows to measure an entropy within them")
        return sizes / sizes.sum(), [self.estimate_variable(y[rows]) for rows in members]
