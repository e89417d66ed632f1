"""The estimator of mutual information that each `method` names."""

import math
from collections.abc import Callable

import numpy as np

from itlearn._density.mixture import select_mixture
from itlearn._measures.auto.copula import estimate_mixture_information
from itlearn._measures.auto.recoding import estimate_with_recoding
from itlearn._measures.covariance import compute_covariance
from itlearn._measures.estimate import (
    Estimate,
    estimate_entropy_from_log_density,
    shift_estimate,
    update_estimate,
)
from itlearn._measures.gaussian import (
    are_linearly_dependent,
    compute_gaussian_renyi_divergence,
    estimate_gaussian_information,
)
from itlearn._measures.ksg import estimate_ksg_information
from itlearn._measures.parametric import MAX_MIXTURE_SAMPLES, MIXTURE_PENALTY
from itlearn._measures.parzen import (
    Bandwidth,
    compute_unbiased_self_weight,
    estimate_normal_score_log_density,
    estimate_parzen_log_density,
    resolve_bandwidths,
    subsample_if_quadratic,
)
from itlearn._measures.ties import compute_normal_scores, dequantize
from itlearn._measures.variable_index import VariableIndex
from itlearn._measures.variables import (
    Variable,
    concatenate_variables,
)
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats
from itlearn._utils.parameter_validation import validate_integer

_MIN_SELF_WEIGHT = 1e-9


def _estimate_auto(parts: list[Variable], given: Variable, alpha: float) -> Estimate:
    """Estimate by `method="auto"`. With labels, other orders are offsets from Shannon's."""
    if alpha == 1:
        return estimate_with_recoding(parts, given)
    if concatenate_variables(*parts).has_categorical:
        # Noise in the densities biases the difference between orders; permuted rows measure that
        # bias.
        rng, subsample = np.random.default_rng(0), subsample_if_quadratic(*parts)
        shuffled = [part[rng.permutation(len(part.codes))] for part in subsample]
        estimators = (
            _fit_parzen_estimator(variables, subsample[0].make_constant(), "silverman")
            for variables in (subsample, shuffled)
        )
        difference, null_difference = (estimate(alpha) - estimate(1) for estimate in estimators)
        shift = difference - null_difference
        has_valid_sign = shift * (alpha - 1) > 0  # information increases with its order
        return shift_estimate(estimate_with_recoding(parts, given), shift * has_valid_sign)
    return _estimate_by_mixture(parts, given, alpha)


def _estimate_by_neighbors(
    parts: list[Variable], given: Variable, alpha: float, *, k: int = 3
) -> Estimate:
    validate_integer(k, "k")
    if alpha != 1:
        raise ValueError("method='knn' gives Shannon's information only; use method='parzen'")

    def standardize(variable: Variable) -> Variable:
        continuous = dequantize(variable.continuous)
        return Variable(continuous / continuous.std(axis=0), variable.codes)

    *parts, given = map(standardize, [*parts, given])
    return estimate_ksg_information(parts, given, k)


def _estimate_by_kernels(
    parts: list[Variable], given: Variable, alpha: float, *, bandwidth: Bandwidth = "silverman"
) -> Estimate:
    return _fit_parzen_estimator(parts, given, bandwidth)(alpha)


def _fit_parzen_estimator(
    parts: list[Variable], given: Variable, bandwidth: Bandwidth
) -> Callable[[float], Estimate]:
    """Fit the kernel densities once, and return a function from the Renyi order to the estimate."""
    variables = [*parts, given]
    variable_index, saturated = VariableIndex.from_column_counts([1] * len(parts), 1), False
    if isinstance(bandwidth, str):
        variables = [Variable(compute_normal_scores(v.continuous), v.codes) for v in variables]
        saturated = _are_collinear(variables)
    else:
        all_bandwidths = resolve_bandwidths(concatenate_variables(*variables).continuous, bandwidth)
        bandwidths = np.split(all_bandwidths, np.cumsum([part.n_continuous for part in parts]))

    def compute_negative_log_density(subset: np.ndarray) -> Floats:
        variable = concatenate_variables(*(variables[index] for index in subset))
        if isinstance(bandwidth, str):
            return -estimate_normal_score_log_density(variable, bandwidth)
        return -estimate_parzen_log_density(
            variable, np.concatenate([bandwidths[index] for index in subset]), 1.0
        )

    terms = variable_index.compute_information(compute_negative_log_density)
    joint = concatenate_variables(*variables)

    def estimate_order(alpha: float) -> Estimate:
        logs = terms
        if alpha > 1 and not joint.n_continuous:
            # Otherwise a singleton in a rare cell would dominate the mean.
            counts = np.bincount(joint.codes)[joint.codes]
            logs = terms + np.log(
                (counts - 1 + max(compute_unbiased_self_weight(0, alpha), _MIN_SELF_WEIGHT))
                / counts
            )
        estimate = _reduce_pointwise(logs, alpha, "parzen")
        return update_estimate(estimate, saturated=saturated)

    return estimate_order


def _are_collinear(variables: list[Variable]) -> bool:
    *parts, given = variables
    if sum(part.n_continuous > 0 for part in parts) < 2:
        return False
    return are_linearly_dependent(
        compute_covariance(concatenate_variables(*variables).continuous),
        _make_variable_index(parts, given),
    )


def _estimate_by_gaussian(parts: list[Variable], given: Variable, alpha: float) -> Estimate:
    return _estimate_gaussian_renyi(
        _stack_continuous(parts, given, "gaussian"),
        _make_variable_index(parts, given),
        alpha,
        "gaussian",
    )


def _estimate_by_mixture(parts: list[Variable], given: Variable, alpha: float) -> Estimate:
    scores = compute_normal_scores(_stack_continuous(parts, given, "mixture"))
    variable_index = _make_variable_index(parts, given)
    gaussian = _estimate_gaussian_renyi(scores, variable_index, alpha, "gaussian copula")
    scores = scores[subsample_random(len(scores), MAX_MIXTURE_SAMPLES)]
    mixture = select_mixture(scores, MIXTURE_PENALTY)
    if len(mixture) == 1:
        return gaussian
    shannon = estimate_mixture_information(mixture, scores, variable_index)
    terms = -variable_index.compute_information(
        lambda subset: mixture.marginalize(subset).compute_log_density(scores[:, subset])
    )
    return shift_estimate(_reduce_pointwise(terms, alpha, "mixture"), shannon - terms.mean())


def _estimate_gaussian_renyi(
    x: Floats, variable_index: VariableIndex, alpha: float, method: str
) -> Estimate:
    """Estimate a Gaussian's information of order `alpha`, with Shannon's bias correction scaled."""
    shannon = estimate_gaussian_information(x, variable_index, method)
    if alpha == 1 or shannon.saturated:
        return shannon
    joint = compute_covariance(x)
    product = joint * (variable_index.variable_ids == variable_index.variable_ids[:, None])
    value, plug_in = (
        compute_gaussian_renyi_divergence(np.zeros(len(joint)), joint, product, a)
        for a in (alpha, 1)
    )
    value -= alpha * (plug_in - shannon)
    return Estimate(value, method, alpha * shannon.stderr, math.isinf(value))


def _reduce_pointwise(terms: Floats, alpha: float, method: str) -> Estimate:
    """Estimate the information of order `alpha` from the pointwise information at each row."""
    negated = estimate_entropy_from_log_density(terms, alpha, method)
    return update_estimate(negated, -negated, compute_terms=lambda: terms)


def _make_variable_index(parts: list[Variable], given: Variable) -> VariableIndex:
    return VariableIndex.from_column_counts(
        [part.n_continuous for part in parts], given.n_continuous
    )


def _stack_continuous(parts: list[Variable], given: Variable, method: str) -> Floats:
    joint = concatenate_variables(*parts, given)
    if joint.has_categorical:
        raise ValueError(f"method={method!r} takes no labels; use method='auto', 'knn' or 'parzen'")
    return joint.continuous


INFORMATION_METHODS: dict[str, Callable[..., Estimate]] = {
    "auto": _estimate_auto,
    "knn": _estimate_by_neighbors,
    "parzen": _estimate_by_kernels,
    "gaussian": _estimate_by_gaussian,
    "mixture": _estimate_by_mixture,
    "discrete": _estimate_auto,
}
