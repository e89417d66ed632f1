"""Features of x and y from which their regressions on the conditions have been removed.

The first stage fits the conditional mean and scale of each column. Functions of the standardised
residuals then depend little on the conditions, and a second regression removes the remainder.
All arrays have the samples on their last axis.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from itlearn._data.columns import Column
from itlearn._measures.conditional.basis import Conditions, FourierBasis, Group, make_spline_basis
from itlearn._measures.conditional.encoding import (
    compress_tails,
    compute_harmonics,
    compute_ranks,
    convert_to_normal_scores,
    encode_labels,
    is_nominal,
    limit_features,
    standardize,
)
from itlearn._measures.conditional.ridge import (
    RidgeDesign,
    Singles,
    Smoother,
    compute_inverse_factor,
)
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats, Integers

_MAX_FEATURES = (12, 4, 8)  # of each kind
_MAX_METRIC_SAMPLES = 5000
_INITIAL_PRIOR_VARIANCE = 0.1
# Shrinkage biases the residuals of x and y alike, so the second stage is undersmoothed.
_UNDERSMOOTHING_FACTOR = 10.0
_WHITENING_RIDGE = 0.1
_MIN_RESIDUAL_VARIANCE = 1e-8  # below this, the conditions determine the column
_APPROXIMATION_ERROR = 2e-5  # residual variances that are all smaller may be the basis's error


class Kind(IntEnum):
    """The aspect of a conditional distribution that a feature measures."""

    LOCATION = 0
    SCALE = 1
    SHAPE = 2
    INTERACTION = 3


class Features(NamedTuple):
    values: Floats
    kinds: Integers


class Residuals(NamedTuple):
    x: Features
    y: Features
    inputs: Floats  # the standardised conditions
    metric: Floats  # on `inputs`: large along the directions in which x and y vary
    design: RidgeDesign
    smoother: Smoother


class _Response(NamedTuple):
    """Two encodings of a variable, between which the fit decides. The numeric rows come first."""

    values: Floats
    scores: Floats
    ranks: Floats  # of the numeric rows


def compute_residual_features(x: list[Column], y: list[Column], given: list[Column]) -> Residuals:
    """Return whitened features of `x` and `y` whose means given the conditions are 0."""
    conditions, responses = Conditions(given), (_encode_response(x), _encode_response(y))
    n_x, n_samples = responses[0].values.shape
    targets, metric, mean_prior, scale_prior = _learn_metric(responses, conditions.inputs)
    n_features = round(math.sqrt(n_samples * min(len(conditions.inputs), 3)))
    design = RidgeDesign(
        FourierBasis(conditions.inputs, metric, n_features).list_functions()
        + conditions.list_additive_functions(),
        conditions.strata,
    )
    mean_fit = design.fit(targets, mean_prior, 2)
    leverages = design.compute_leverages(mean_fit.smoother)
    variances = np.vecdot(mean_fit.residuals, mean_fit.residuals) / n_samples
    is_random = (variances > _MIN_RESIDUAL_VARIANCE) & (variances.max() > _APPROXIMATION_ERROR)
    residuals = standardize(mean_fit.residuals / np.sqrt(1 - leverages)) * is_random[:, None]
    magnitudes = _compute_magnitudes(residuals)
    scale_fit = design.fit(magnitudes, scale_prior, 2)
    # The leverages of the scale fit are about proportional to those of the mean fit.
    leverages *= (scale_fit.smoother.dof.sum() + len(design.counts)) / leverages.sum()
    held_out = magnitudes - scale_fit.residuals / np.maximum(1 - leverages, 0.05)
    scaled = _divide_by_scale(residuals, magnitudes, held_out)

    # These are in-sample fits: a leave-one-out fit would reveal each sample's own noise.
    fits, sides = (
        (targets - mean_fit.residuals, magnitudes - scale_fit.residuals),
        np.s_[:n_x, n_x:],
    )
    indices = np.array([_extract_leading_component(fit[side]) for fit in fits for side in sides])
    design.append([(Group.INDEX, _make_index_basis(standardize(indices)))])
    prior = _UNDERSMOOTHING_FACTOR * np.maximum(mean_fit.prior_variances, scale_fit.prior_variances)
    prior[Group.INDEX] = 1.0
    smoother = design.factorize(prior)
    first, second = (
        _make_features(residuals[side], scaled[side], response)
        for response, side in zip(responses, sides, strict=True)
    )
    values = design.compute_residuals(np.concatenate([first.values, second.values]), smoother)
    return Residuals(
        Features(_whiten(values[: len(first.kinds)]) * is_random[:n_x].any(), first.kinds),
        Features(_whiten(values[len(first.kinds) :]) * is_random[n_x:].any(), second.kinds),
        conditions.inputs,
        metric,
        design,
        smoother,
    )


def _encode_response(columns: list[Column]) -> _Response:
    labels = [encode_labels(c, _MAX_FEATURES[Kind.LOCATION]) for c in columns if is_nominal(c)]
    numeric = np.array([c.values for c in columns if not is_nominal(c)])
    numeric = numeric.reshape(len(numeric), len(columns[0].values))
    ranks = np.array([compute_ranks(values) for values in numeric]).reshape(numeric.shape)
    values = np.concatenate([compress_tails(numeric), *labels])
    return _Response(values, np.concatenate([convert_to_normal_scores(ranks), *labels]), ranks)


def _learn_metric(
    responses: tuple[_Response, _Response], inputs: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Find the directions of the conditions along which the means and scales vary.

    The metric is the mean outer product of the gradients of a fit under the previous metric.
    Returns the better predicted encoding of each row of the responses, the metric, and the prior
    variances for the means and for the scales.
    """
    encodings = np.concatenate([r.values for r in responses] + [r.scores for r in responses])
    rows, n_targets = subsample_random(inputs.shape[1], _MAX_METRIC_SAMPLES), len(encodings) // 2
    n_iterations = 1 if len(inputs) == 1 else max(round(2 * math.log10(inputs.shape[1]) - 4), 2)
    inputs, identity = inputs[:, rows], np.eye(len(inputs))
    metric, strata = identity, np.zeros(inputs.shape[1], np.intp)
    mean_prior = scale_prior = np.full(len(Group), _INITIAL_PRIOR_VARIANCE)
    for _ in range(n_iterations):
        basis = FourierBasis(inputs, metric, round(1.2 * math.sqrt(len(strata))))
        design = RidgeDesign(basis.list_functions(), strata)
        mean_fit = design.fit(encodings[:, rows], mean_prior, 2)
        errors = np.vecdot(mean_fit.residuals, mean_fit.residuals).reshape(2, n_targets)
        selected = np.arange(n_targets) + n_targets * (errors[1] < errors[0])
        magnitudes = standardize(_compute_magnitudes(standardize(mean_fit.residuals[selected])))
        scale_fit = design.fit(magnitudes, scale_prior, 2)
        mean_prior, scale_prior = mean_fit.prior_variances, scale_fit.prior_variances
        coefficients = np.concatenate([mean_fit.coefficients[selected], scale_fit.coefficients])
        metric = basis.compute_gradient_outer_product(coefficients) + 1e-12 * identity
    mean_prior[Group.SMOOTH_ADDITIVE :] = _INITIAL_PRIOR_VARIANCE / 10
    scale_prior[Group.SMOOTH_ADDITIVE :] = _INITIAL_PRIOR_VARIANCE / 100
    return encodings[selected], metric, mean_prior, scale_prior


def _compute_magnitudes(residuals: Floats) -> Floats:
    return np.asarray(np.log(1 + np.abs(residuals)))


def _divide_by_scale(residuals: Floats, magnitudes: Floats, predicted: Floats) -> Floats:
    """Divide by the predicted scale, shrunk by the slope of `magnitudes` on `predicted`."""
    means, predicted = magnitudes.mean(axis=1, keepdims=True), standardize(predicted)
    slopes = np.maximum(np.vecdot(magnitudes, predicted)[:, None] / predicted.shape[1], 0)
    scales = np.exp(np.maximum(means + slopes * predicted, means / 3) + 1e-9) - 1
    return standardize(residuals / scales)


def _extract_leading_component(fitted: Floats) -> Floats:
    """Return the scores of the first principal component of the rows of `fitted`."""
    if len(fitted) == 1:
        return np.asarray(fitted[0])
    return np.asarray(np.linalg.eigh(np.cov(fitted))[1][:, -1] @ fitted)


def _make_index_basis(indices: Floats) -> Singles:
    """Return smooth functions of the fitted means (rows 0 and 1) and scales (rows 2 and 3)."""
    n_samples = indices.shape[1]
    n_harmonics = max(round(1.1 * n_samples**0.25), 2)
    harmonics, n_joint = make_spline_basis(indices, n_harmonics), max(n_harmonics // 3, 1)
    products = harmonics[:n_joint, None, :2] * harmonics[None, :n_joint, 2:] / 2
    parts = indices[:2], harmonics[:, :2], harmonics[: n_harmonics // 2, 2:], products
    return np.concatenate([part.reshape(-1, n_samples) for part in parts], dtype=np.float32)


def _make_features(residuals: Floats, scaled: Floats, response: _Response) -> Features:
    """Return bounded functions of a variable's residuals and of its ranks."""
    n_numeric, n_samples = response.ranks.shape
    numeric, squares = scaled[:n_numeric], np.square(scaled[:n_numeric])
    location = np.concatenate([numeric / np.sqrt(1 + squares / 4), residuals[n_numeric:]])
    shape = [
        np.sin(2 * numeric) * np.exp(-squares / 8),
        compute_harmonics(response.ranks, 4)[1:].reshape(-1, n_samples),
    ]
    if len(location) > 1 and (n_numeric or len(residuals) < _MAX_FEATURES[Kind.LOCATION]):
        # For dependence that no single column shows.
        scores = limit_features(response.scores, _MAX_FEATURES[Kind.LOCATION])
        first, second = np.triu_indices(len(scores), 1)
        shape.append(scores[first] * scores[second])
    parts = location, squares / (2 + squares), np.concatenate(shape)
    limited = list(map(limit_features, parts, _MAX_FEATURES))
    kinds = np.arange(len(limited)).repeat(list(map(len, limited)))
    return Features(standardize(np.concatenate(limited)), kinds)


def _whiten(features: Floats) -> Floats:
    """Orthogonalise the features in order, and shrink those that the earlier ones explain."""
    covariance = features @ features.T / features.shape[1]
    ridge = _WHITENING_RIDGE * covariance.diagonal() + 1e-6
    return np.asarray(compute_inverse_factor(covariance + np.diag(ridge)) @ features)
