"""In-memory estimation of mutual information: column types, copies and serial dependence."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from itlearn._data.columns import Column
from itlearn._measures.auto.recoding import estimate_with_recoding
from itlearn._measures.counts import (
    MAX_SINGLETON_FRACTION,
    estimate_discrete_entropy,
    estimate_discrete_information,
)
from itlearn._measures.duplicate_rows import find_distinct_rows
from itlearn._measures.estimate import (
    Estimate,
    clip_estimate,
    update_estimate,
)
from itlearn._measures.information_methods import INFORMATION_METHODS
from itlearn._measures.options import bind_options, infer_method
from itlearn._measures.parzen import (
    Bandwidth,
    estimate_quadratic_information,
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
from itlearn._measures.variables import (
    Variable,
    as_variables,
    check_not_identifier,
    encode_jointly,
    may_hold_codes,
    resolve_column_types,
)
from itlearn._utils.arrays import Integers
from itlearn._utils.parameter_validation import check_choice
from itlearn.criteria._divergence import QUADRATIC_KINDS, Divergence

DETERMINISM_MESSAGE = "one variable determines another"
MIN_BOUNDED_INFORMATION = 1  # in nats; a continuous column has enough levels for more entropy
NamedColumns = Sequence[tuple[str, list[Column]]]


@dataclass(frozen=True)
class InformationEstimator:
    """One choice of divergence, method and options, for continuous and categorical columns."""

    formula: Divergence
    method: str
    estimator: Callable[..., Estimate]
    has_fixed_bandwidth: bool
    serial: Serial

    @classmethod
    def from_options(
        cls, formula: Divergence, method: str, options: Mapping[str, Any], serial: Serial
    ) -> Self:
        """Validate the arguments of `mutual_information`, and resolve the method of `options`."""
        check_choice("method", method, INFORMATION_METHODS)
        check_serial(serial)
        if formula.kind not in QUADRATIC_KINDS:
            method = infer_method(method, options, INFORMATION_METHODS)
            estimator = bind_options(INFORMATION_METHODS[method], method, options)
        elif method in ("auto", "parzen", "discrete"):
            estimator = bind_options(_estimate_quadratic, method, options)
        else:
            raise ValueError(f"kind={formula.kind!r} needs method='parzen', not {method!r}")
        has_fixed_bandwidth = not isinstance(options.get("bandwidth", ""), str)
        return cls(formula, method, estimator, has_fixed_bandwidth, serial)

    @property
    def _is_quadratic(self) -> bool:
        return self.formula.kind in QUADRATIC_KINDS

    def estimate_columns(self, named: NamedColumns, given_columns: list[Column]) -> Estimate:
        """Estimate the information between the `named` variables, which have no missing values."""
        names, column_sets = zip(*named, ("given", given_columns), strict=True)
        strict = self.formula.kind == "euclidean" and self.method == "auto"
        resolved = [resolve_column_types(c, self.method, strict) for c in column_sets]
        columns = [column for columns in resolved for column in columns]
        distinct = None if self.has_fixed_bandwidth else find_distinct_rows(columns)
        if distinct is None:
            estimate = self._estimate_distinct_rows(names, resolved)
        else:
            resolved = [[column[distinct.kept] for column in columns] for columns in resolved]
            estimate = distinct.expand_terms(self._estimate_distinct_rows(names, resolved))
        return update_estimate(estimate, n_samples=len(columns[0].values))

    def _estimate_distinct_rows(
        self, names: Sequence[str], column_sets: list[list[Column]]
    ) -> Estimate:
        """Estimate on rows that are no copies of each other, but may be serially dependent."""
        is_auto, order = self.method == "auto" and not self._is_quadratic, self.formula.order
        if is_auto and list(map(len, column_sets)) == [1, 1, 0]:
            column_sets = _count_codes_of_pair(column_sets[0][0], column_sets[1][0])
        *parts, given = variables = _as_parts_and_given(column_sets)
        for name, variable in zip(names, variables, strict=True):
            check_not_identifier(variable, name)
        parts = [part for part in parts if not part.is_constant]
        if len(parts) < 2:
            return update_estimate(Estimate(0.0, "constant"), n_effective=float(len(given.codes)))
        codes = _encode_if_countable(column_sets, variables) if is_auto and order == 1 else None

        def estimate_rows(rows: Integers | slice) -> Estimate:
            estimate = self._estimate_variables([part[rows] for part in parts], given[rows])
            if codes is None:
                return estimate
            *part_codes, given_codes = (encode_jointly([code[rows]]) for code in codes)
            counted = estimate_discrete_information(part_codes, given_codes)
            return average_candidates(estimate, counted)

        autocorrelation = measure_autocorrelation(parts, given, self.serial)
        samples = autocorrelation.list_strided_rows(variables) if is_auto else [slice(None)]
        estimate = average_strided_estimates(estimate_rows, samples)
        n_rows = count_rows(samples[0], autocorrelation.n_samples)
        if (excess := 1 / autocorrelation.n_effective - 1 / n_rows) > 0:
            if self._is_quadratic:
                stderr = estimate.stderr * math.sqrt(n_rows / autocorrelation.n_effective)
                estimate = update_estimate(estimate, stderr=stderr)
            else:
                is_strided = is_auto and autocorrelation.is_smooth
                estimate = _allow_for_dependent_rows(estimate, parts, excess, is_strided)
        estimate = record_effective_rows(estimate, autocorrelation)
        if order <= 1 and not self._is_quadratic:
            return _clip_to_entropy_bound(estimate, parts)
        return clip_estimate(estimate, 0.0)

    def _estimate_variables(self, parts: list[Variable], given: Variable) -> Estimate:
        parts = [part for part in parts if not part.is_constant]
        if len(parts) < 2:
            return Estimate(0.0, "constant")
        if self._is_quadratic:
            if self.method == "auto" and not self.has_fixed_bandwidth:
                parts = subsample_if_quadratic(*parts)
            return self.estimator(parts, self.formula)
        if self.formula.order == 1 and not any(v.n_continuous for v in [*parts, given]):
            return estimate_discrete_information([part.codes for part in parts], given.codes)
        return self.estimator(parts, given, self.formula.order)


def _count_codes_of_pair(x: Column, y: Column) -> list[list[Column]]:
    """Against one continuous column, take whole numbers as labels even if they have many levels."""
    flags = [c.is_categorical or may_hold_codes(c) for c in (x, y)]
    if sum(flags) == 1 and not (x.is_categorical or y.is_categorical):
        x, y = (replace(c, discrete=flag) for c, flag in zip((x, y), flags, strict=True))
    return [[x], [y], []]


def _as_parts_and_given(column_sets: list[list[Column]]) -> list[Variable]:
    """Combine each set of columns. The last is that of `given`, which may be empty."""
    variables = as_variables([columns for columns in column_sets if columns])
    return variables if column_sets[-1] else [*variables, variables[0].make_constant()]


def _encode_if_countable(
    column_sets: list[list[Column]], variables: list[Variable]
) -> list[Integers] | None:
    """Return each set's joint codes, if only a sparse joint table made some columns continuous."""
    if not any(variable.n_continuous for variable in variables) or not all(
        column.is_categorical for columns in column_sets for column in columns
    ):
        return None
    zeros = np.zeros_like(variables[0].codes)
    return [encode_jointly([zeros, *(c.codes for c in columns)]) for columns in column_sets]


def _allow_for_dependent_rows(
    estimate: Estimate, parts: list[Variable], excess: float, corrects_bias: bool
) -> Estimate:
    """Add a Gaussian estimate's variance, where `excess` is 1 / n_effective - 1 / n_rows."""
    rank = min(part.n_continuous + part.has_categorical for part in parts)
    squared_correlation = -math.expm1(-2 * max(estimate, 0) / rank)
    variance = rank * excess * (squared_correlation + excess / 2)
    return update_estimate(
        estimate,
        estimate - corrects_bias * rank * excess / 2,
        stderr=math.sqrt(estimate.stderr**2 + variance),
    )


def estimate_shannon_information(x: Variable, y: Variable) -> Estimate:
    """Estimate the Shannon mutual information of two variables by `method="auto"`."""
    return _clip_to_entropy_bound(estimate_with_recoding([x, y], x.make_constant()), [x, y])


def _clip_to_entropy_bound(estimate: Estimate, parts: list[Variable]) -> Estimate:
    """Clip `estimate` at the sum of the discrete entropies of all variables but the largest."""

    def compute_bound(part: Variable) -> float:
        if part.n_continuous and estimate < MIN_BOUNDED_INFORMATION and not estimate.saturated:
            return math.inf  # the bound cannot apply, so skip the sort
        if not (part.n_continuous or estimate.saturated):
            min_entropy = math.log(len(part.codes) / np.bincount(part.codes).max())
            if estimate < min_entropy:
                return math.inf
        levels = [np.unique(column, return_inverse=True)[1] for column in part.continuous.T]
        codes = encode_jointly([part.codes, *levels])
        n_singletons = np.count_nonzero(np.bincount(codes) == 1)
        if part.n_continuous and n_singletons > MAX_SINGLETON_FRACTION * len(codes):
            return math.inf
        return min(estimate_discrete_entropy(codes), math.log(codes.max() + 1))

    upper_bound = sum(sorted(map(compute_bound, parts))[:-1])
    saturated = estimate.saturated and math.isinf(upper_bound)
    return clip_estimate(update_estimate(estimate, saturated=saturated), 0.0, upper_bound)


def _estimate_quadratic(
    parts: list[Variable], formula: Divergence, *, bandwidth: Bandwidth = "silverman"
) -> Estimate:
    return estimate_quadratic_information(parts, formula, bandwidth)
