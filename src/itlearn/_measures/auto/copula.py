"""Mutual information between continuous variables, from the normal scores of their columns.

The candidates are the Gaussian copula, a Student copula, a sum over independent sets of columns,
and a Gaussian mixture or the KSG estimator on a few reduced columns of each variable.
"""

import math
from typing import NamedTuple

import numpy as np

from itlearn._density.mixture import Mixture, select_mixture
from itlearn._measures.auto.pair import (
    CORRELATION_TOLERANCE,
    estimate_equal_rank_information,
    estimate_pair_information,
)
from itlearn._measures.auto.rank_bias import estimate_rank_bias
from itlearn._measures.auto.reduction import PairwiseDependence, reduce_variables
from itlearn._measures.auto.residuals import regress_out_nonlinear_effects
from itlearn._measures.auto.student import fit_student_copula
from itlearn._measures.covariance import compute_covariance, whiten
from itlearn._measures.estimate import (
    Estimate,
    combine_estimates,
    estimate_mean,
    estimate_on_subsample,
    update_estimate,
)
from itlearn._measures.gaussian import (
    compute_gaussian_log_density,
    compute_log_det_bias,
    estimate_gaussian_information,
)
from itlearn._measures.ksg import KSG_NOISE_FACTOR
from itlearn._measures.neighbors import compute_ksg_terms
from itlearn._measures.parametric import MAX_MIXTURE_COLUMNS, MAX_MIXTURE_SAMPLES, MIXTURE_PENALTY
from itlearn._measures.selection import add_smoothing_bias, average_candidates, compute_weight
from itlearn._measures.ties import argsort_random_ties, compute_normal_scores, invert_permutation
from itlearn._measures.variable_index import GIVEN, VariableIndex
from itlearn._utils.arrays import Floats, Integers

MIN_EXTRA_SAMPLES = 4  # beyond one for each continuous column
_MAX_KSG_COLUMNS, _MIN_KSG_SAMPLES = 4, 50
_KSG_NEIGHBOR_COUNTS, _KSG_SATURATION_DROP = (1, 2, 4), 0.2  # in nats, between the last two
_SMOOTHING_BIAS = 0.5  # relative to the non-Gaussian information, times n_samples^(-1 / n_dims)
_STUDENT_NOISE = 2.0  # the standard error of one parameter's gain in total log likelihood
_WEAK_DEPENDENCE_RATIO = 4  # of a mixture's information to its overfitting bias
_COMPONENT_OVERFIT_FACTOR = 2.5  # the bias from each further component, relative to the first


def estimate_continuous_information(x: Floats, variable_index: VariableIndex) -> Estimate:
    """Estimate the information between the variables of `x` that `variable_index` defines."""
    is_varying = np.ptp(x, axis=0) > 0
    x, variable_index = x[:, is_varying], variable_index[is_varying]
    if len(variable_index.parts) < 2:
        return Estimate(0.0)
    if x.shape[1] == 2:
        return _estimate_pair(x)
    if len(x) < x.shape[1] + MIN_EXTRA_SAMPLES:
        raise ValueError(
            f"{len(x)} rows are too few for {x.shape[1]} continuous columns; use fewer columns, "
            "or method='knn'"
        )
    scores = compute_normal_scores(x)
    has_same_ranks = np.abs(compute_covariance(scores)) > (1 - CORRELATION_TOLERANCE) * scores[
        :, 0
    ].var(ddof=1)
    ids = variable_index.variable_ids
    is_given = ids == GIVEN
    # A column is redundant if it repeats an earlier one of its variable, or a conditioning column.
    is_earlier = np.tri(len(ids), k=-1, dtype=bool) & (ids == ids[:, None])
    is_redundant = (has_same_ranks & (is_earlier | (is_given & ~is_given[:, None]))).any(axis=1)
    if is_redundant.any():
        return estimate_continuous_information(x[:, ~is_redundant], variable_index[~is_redundant])
    if has_same_ranks.sum() > len(has_same_ranks):
        return estimate_equal_rank_information(len(x))
    if is_given.any():
        residuals = regress_out_nonlinear_effects(
            scores[:, ~is_given], scores[:, is_given], x[:, is_given]
        )
        if residuals is not None:
            scores[:, ~is_given] = compute_normal_scores(residuals)
    estimate = _estimate_from_scores(scores, variable_index)
    # Ranks hide an exact linear relation among several columns, but the values show it.
    is_exactly_linear = (
        estimate_gaussian_information(x, variable_index).saturated
        and np.abs(whiten(x)[0]).max() ** 2 < len(x) / 2
    )
    return update_estimate(estimate, saturated=bool(estimate.saturated or is_exactly_linear))


def _estimate_pair(x: Floats) -> Estimate:
    x_order, y_order = map(argsort_random_ties, x.T)
    return estimate_pair_information(x_order, invert_permutation(y_order))


class _Candidate(NamedTuple):
    estimate: Estimate
    likelihood_gain: float  # of the joint density over the Gaussian copula, for each row


def _estimate_from_scores(scores: Floats, variable_index: VariableIndex) -> Estimate:
    if scores.shape[1] == 2:
        return _estimate_pair(scores)
    gaussian = estimate_gaussian_information(scores, variable_index, "gaussian copula")
    dependence = PairwiseDependence(scores)
    best, largest = _Candidate(gaussian, 0.0), float(gaussian)
    for candidate in (
        _estimate_by_student_copula(scores, variable_index),
        _estimate_by_components(scores, variable_index, dependence, gaussian),
        _estimate_nonparametric(scores, variable_index, dependence, gaussian),
    ):
        if candidate is not None:
            best = _select_candidate(best, candidate, variable_index)
            largest = max(
                largest, best.estimate if len(variable_index.given) else candidate.estimate
            )
    column_counts = list(map(len, variable_index.parts))
    likely, possible = estimate_rank_bias(
        best.estimate, gaussian, largest, len(scores), column_counts
    )
    # The candidates' own allowances for bias overlap with this one.
    stderr = max(best.estimate.stderr, math.hypot(gaussian.stderr, possible))
    return update_estimate(add_smoothing_bias(best.estimate, likely), stderr=stderr)


def _select_candidate(
    simple: _Candidate, flexible: _Candidate, variable_index: VariableIndex
) -> _Candidate:
    """Average two candidates, by the likelihood of the joint density if there are conditions.

    A misspecified model can only underestimate information, but it can overestimate conditional
    information, which is a difference.
    """
    gain = flexible.likelihood_gain - simple.likelihood_gain if len(variable_index.given) else None
    return _Candidate(
        average_candidates(simple.estimate, flexible.estimate, gain),
        max(simple.likelihood_gain, flexible.likelihood_gain),
    )


def _correct_gaussian(gaussian: Estimate, *pairs: tuple[Estimate, Estimate]) -> Estimate:
    """Return `gaussian` with each (new, old) pair's old term replaced by the new."""
    terms = [term for new, old in pairs for term in ((1, new), (-1, old))]
    excess_variance = sum(max(new.stderr**2 - old.stderr**2, 0) for new, old in pairs)
    return update_estimate(
        combine_estimates((1, gaussian), *terms),
        stderr=math.sqrt(gaussian.stderr**2 + excess_variance),
        noise=math.hypot(*(new.noise for new, _ in pairs)),
    )


def _estimate_by_student_copula(scores: Floats, variable_index: VariableIndex) -> _Candidate | None:
    if (student := fit_student_copula(scores)) is None:
        return None
    n_samples, n_dims = scores.shape
    bias = variable_index.compute_information(
        lambda columns: compute_log_det_bias(n_samples, len(columns))
    )
    terms = -variable_index.compute_information(student.compute_log_density)
    gaussian_log_likelihood = (
        compute_gaussian_log_density(scores).mean() + n_dims * math.log(2 * math.pi * math.e) / 2
    )
    return _Candidate(
        estimate_mean(terms, "student copula", bias, _STUDENT_NOISE / n_samples),
        student.compute_log_density(np.arange(n_dims)).mean() - gaussian_log_likelihood,
    )


def _estimate_by_components(
    scores: Floats,
    variable_index: VariableIndex,
    dependence: PairwiseDependence,
    gaussian: Estimate,
) -> _Candidate | None:
    """Sum over independent sets of columns, in each of which less dependence is missed."""
    components = dependence.find_connected_components()
    if len(components) == 1:
        return None
    pairs = [
        (
            _estimate_from_scores(scores[:, columns], variable_index[columns]),
            estimate_gaussian_information(
                scores[:, columns], variable_index[columns], "gaussian copula"
            ),
        )
        for columns in components
        if len(variable_index[columns].parts) > 1
    ]
    estimate = _correct_gaussian(gaussian, *pairs)
    return _Candidate(estimate, estimate - gaussian)


def _estimate_nonparametric(
    scores: Floats,
    variable_index: VariableIndex,
    dependence: PairwiseDependence,
    gaussian: Estimate,
) -> _Candidate | None:
    """Replace the Gaussian information of the reduced columns by a mixture's or by KSG's."""
    reduced, index = reduce_variables(scores, variable_index, dependence)
    if reduced.shape[1] > MAX_MIXTURE_COLUMNS:
        return None
    likelihood_gains = []

    def estimate_rows(rows: Integers | slice) -> Estimate:
        sample = reduced[rows]
        baseline = gaussian
        if not isinstance(rows, slice) or reduced is not scores:
            baseline = estimate_gaussian_information(sample, index, "gaussian copula")
        estimate, likelihood_gain = _estimate_by_mixture_or_neighbors(sample, index, baseline)
        likelihood_gains.append(likelihood_gain)
        return _correct_gaussian(Estimate(0.0), (estimate, baseline))

    correction = estimate_on_subsample(estimate_rows, len(scores), MAX_MIXTURE_SAMPLES)
    return _Candidate(_correct_gaussian(gaussian, (correction, Estimate(0.0))), likelihood_gains[0])


def _estimate_by_mixture_or_neighbors(
    scores: Floats, variable_index: VariableIndex, gaussian: Estimate
) -> _Candidate:
    n_samples, n_dims = scores.shape
    best = _Candidate(gaussian, 0.0)
    mixture = select_mixture(scores, MIXTURE_PENALTY)
    if len(mixture) > 1:
        log_ratios = mixture.compute_log_density(scores) - compute_gaussian_log_density(scores)
        best = _Candidate(
            estimate_mixture_information(mixture, scores, variable_index),
            log_ratios.mean() - mixture.n_parameters / n_samples,
        )
    estimate = best.estimate
    if (
        n_dims <= _MAX_KSG_COLUMNS
        and n_samples >= _MIN_KSG_SAMPLES
        and not len(variable_index.given)
    ):
        parts = [whiten(scores[:, part])[0] for part in variable_index.parts]
        all_terms = compute_ksg_terms(parts, scores[:, :0], _KSG_NEIGHBOR_COUNTS)
        finest, fine, coarse = (
            estimate_mean(terms, "knn", noise=KSG_NOISE_FACTOR / math.sqrt(k * n_samples))
            for k, terms in zip(_KSG_NEIGHBOR_COUNTS, all_terms, strict=True)
        )
        ksg = update_estimate(
            average_candidates(coarse, finest),
            saturated=bool(
                fine - coarse > _KSG_SATURATION_DROP
                and compute_weight(coarse - estimate, coarse.stderr) == 1
            ),
            compute_terms=coarse.compute_terms,  # the least noisy
        )
        estimate = average_candidates(estimate, ksg)
    resolution = n_samples ** (-1 / min(n_dims, _MAX_KSG_COLUMNS))
    bias = _SMOOTHING_BIAS * resolution * max(estimate - gaussian, 0)
    return _Candidate(add_smoothing_bias(estimate, bias), best.likelihood_gain)


def estimate_mixture_information(
    mixture: Mixture, x: Floats, variable_index: VariableIndex
) -> Estimate:
    """Estimate the information under a `mixture` that was fitted to the rows of `x`."""
    terms = -variable_index.compute_information(
        lambda columns: mixture.marginalize(columns).compute_log_density(x[:, columns])
    )
    n_cross_covariances = -variable_index.compute_information(lambda columns: len(columns) ** 2 / 2)
    overfit_bias = (
        (1 + _COMPONENT_OVERFIT_FACTOR * (len(mixture) - 1)) * n_cross_covariances / (2 * len(x))
    )
    corrected = terms.mean() - overfit_bias
    # At its selected size, a mixture's underfit about cancels its overfit, so the correction
    # applies only where the dependence is weak.
    underfit_bias = (
        overfit_bias
        * np.clip(corrected / (_WEAK_DEPENDENCE_RATIO * overfit_bias), 0, 1)
        * (len(mixture) > 1)
    )
    noise = math.sqrt(2 * overfit_bias / len(x))  # that of a chi-squared statistic with this mean
    estimate = estimate_mean(terms, "mixture", underfit_bias - overfit_bias, noise)
    return update_estimate(estimate, stderr=math.hypot(estimate.stderr, overfit_bias / 2))
