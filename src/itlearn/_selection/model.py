"""An additive model with interactions, whose held-out likelihood estimates information."""

import numpy as np
from scipy.special import logsumexp

from itlearn._measures.conditional.ridge import Singles, compute_inverse_factor
from itlearn._optimize import minimize_lbfgs
from itlearn._selection.likelihoods import Likelihood
from itlearn._selection.terms import Term, concatenate_terms
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.threads import map_in_threads, split_range

_INTERCEPT_PRIOR_VARIANCE = 1e4
_MAX_ITER, _TOLERANCE_NATS = 25, 5e-4  # for each sample
_MAX_LEVERAGE = 0.9
_CHUNK_FUNCTIONS = 128
# The effect of a candidate on each output is 0 or Gaussian, with one of these variances, in units
# of the sampling variance of its estimate.
_EFFECT_VARIANCES = np.array([0.0, 3.0, 12.0, 50.0, 400.0])
_EFFECT_LOG_PRIOR = np.log([0.4, 0.2, 0.2, 0.1, 0.1])


class AdditiveModel:
    """The posterior mode of a model on `terms`, which start with those of `previous`."""

    def __init__(
        self,
        likelihood: Likelihood,
        n_samples: int,
        terms: list[Term],
        previous: "AdditiveModel | None" = None,
    ) -> None:
        intercept = Term(np.ones((1, n_samples), np.float32), np.array([_INTERCEPT_PRIOR_VARIANCE]))
        self.likelihood = likelihood
        self.basis, variances = concatenate_terms([intercept, *terms])[0]
        self.penalties = 1 / np.outer(likelihood.prior_variances, variances)
        self.coefficients = np.zeros((len(likelihood.initial_outputs), len(self.basis)))
        self.coefficients[:, 0] = likelihood.initial_outputs
        if previous:
            self.coefficients[:, : len(previous.basis)] = previous.coefficients
            self._extend_curvature(previous)
        else:
            self._update_curvature()
        if terms:
            self._maximize_posterior()
            self._update_curvature()

    def compute_held_out_log_likelihood(self) -> float:
        """Return the mean leave-one-out log-likelihood, by one Newton step for each sample."""
        whitened = self.inverse_factors @ self.basis
        variances = np.einsum("gij,gij->gj", whitened, whitened)
        leverages = np.minimum(variances * self.weights, _MAX_LEVERAGE)
        steps = leverages / (1 - leverages) / self.weights * self.gradient
        if len(self.weights) > 1:  # the step in a log variance is not small for an outlier
            steps[1] = np.minimum(steps[1], 1)
        return float(self.likelihood.evaluate(self.outputs - steps)[0].mean(dtype=float))

    def score_terms(self, candidates: Term, starts: Integers) -> tuple[Floats, Floats]:
        """Score the concatenated `candidates` against the gradient, without fitting them.

        Returns the log Bayes factor of each term, and the fraction of the variance of each that
        the model's own functions do not explain.
        """
        chunks = map_in_threads(
            lambda rows: self._compute_score_statistics(candidates.functions[rows]),
            split_range(len(candidates.functions), _CHUNK_FUNCTIONS),
        )
        squared_z_scores, unexplained = map(np.hstack, zip(*chunks, strict=True))
        priors = candidates.prior_variances
        ratios = _EFFECT_VARIANCES[:, None, None] * (priors * unexplained)
        log_factors = 0.5 * (squared_z_scores * ratios / (1 + ratios) - np.log1p(ratios))
        log_factors = np.add.reduceat(log_factors, starts, axis=2)
        evidence = logsumexp(log_factors + _EFFECT_LOG_PRIOR[:, None, None], axis=0).sum(axis=0)
        if self.likelihood.initial_outputs.size == 2 and len(self.weights) == 1:
            evidence /= 2  # the gradients of two classes are opposite
        fractions = np.add.reduceat(priors * unexplained[0], starts) / np.add.reduceat(
            priors, starts
        )
        return evidence, fractions

    def _compute_score_statistics(self, functions: Singles) -> tuple[Floats, Floats]:
        """Return the squared z-score for each output and function, and the unexplained fraction."""
        n_groups, n_outputs = len(self.weights), len(self.gradient)
        weights = np.vstack([self.weights, self.information, np.square(self.gradient)])
        moments = weights @ np.square(functions).T
        totals = moments[:n_groups] + 1e-20
        projections = self.basis @ (self.weights[:, None] * functions).mT
        explained = np.square(self.inverse_factors @ projections).sum(axis=1)
        unexplained = np.clip(1 - explained / totals, 1e-4, 1)
        unexplained = np.where(totals > 1e-6, unexplained, 1e-4).astype(float)
        # The empirical variance guards against misfit, and the model's against rare values.
        variances = moments[n_groups:].reshape(2, n_outputs, -1).max(axis=0)
        scores = (self.gradient @ functions.T).astype(float)
        return np.square(scores) / (variances * unexplained + 1e-9), unexplained

    def _update_curvature(self) -> None:
        self.outputs = self.coefficients.astype(np.float32) @ self.basis
        self.gradient = self.likelihood.evaluate(self.outputs)[1]
        self.information = self.weights = self.likelihood.compute_information(self.outputs)
        if len(self.penalties) == 1:
            # The curvature along the differences between classes.
            self.weights = self.information.sum(axis=0, keepdims=True) / max(
                len(self.information) - 1, 1
            )
        scaled = (np.sqrt(weights) * self.basis for weights in self.weights)
        self.hessians: Floats = np.array([rows @ rows.T for rows in scaled], dtype=float)
        self._factorize()

    def _extend_curvature(self, previous: "AdditiveModel") -> None:
        """Add the rows of the new functions. Their coefficients are 0, so the weights are equal."""
        n_old, n_functions = len(previous.basis), len(self.basis)
        self.hessians = np.empty((len(self.penalties), n_functions, n_functions))
        self.hessians[:, :n_old, :n_old] = previous.hessians
        self.hessians[:, n_old:] = (previous.weights[:, None] * self.basis[n_old:]) @ self.basis.T
        self.hessians[:, :n_old, n_old:] = self.hessians[:, n_old:, :n_old].mT
        self._factorize()

    def _factorize(self) -> None:
        self.inverse_factors = np.array(
            [
                compute_inverse_factor(hessian + np.diag(penalties + 1e-5 * hessian.diagonal()))
                for hessian, penalties in zip(self.hessians, self.penalties, strict=True)
            ],
            dtype=np.float32,
        )

    def _maximize_posterior(self) -> None:
        shape, factors = (len(self.penalties), -1, len(self.basis)), self.inverse_factors

        def to_coefficients(params: Floats) -> Floats:
            offsets = params.astype(np.float32).reshape(shape) @ factors
            return np.asarray(self.coefficients + offsets.reshape(self.coefficients.shape))

        def compute_loss(params: Floats) -> tuple[float, Floats]:
            coefficients = to_coefficients(params)
            values, gradient = self.likelihood.evaluate(
                coefficients.astype(np.float32) @ self.basis
            )
            shrinkage = self.penalties * coefficients
            loss = 0.5 * np.vdot(shrinkage, coefficients) - values.sum(dtype=float)
            slopes = (shrinkage - gradient @ self.basis.T).astype(np.float32).reshape(shape)
            return float(loss), (slopes @ factors.mT).ravel().astype(float)

        minimum = minimize_lbfgs(
            compute_loss,
            np.zeros(self.coefficients.size),
            preconditioner=1.0,
            value_tolerance=_TOLERANCE_NATS * self.basis.shape[1],
            max_iter=_MAX_ITER,
        )
        self.coefficients = to_coefficients(minimum.params)
