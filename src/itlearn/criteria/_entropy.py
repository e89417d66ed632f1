"""Entropy of a kernel density estimate of the residuals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itlearn._gauss import sums_at_points
from itlearn._gauss.planner import plan_sum
from itlearn._utils.arrays import Floats, get_namespace
from itlearn.criteria._base import Criterion, evaluate_symmetrized
from itlearn.criteria._formulas import (
    CONVOLVED_BANDWIDTH_FACTOR,
    as_scalar,
    compute_escort_weights,
    compute_renyi_entropy,
)
from itlearn.criteria._fused_entropy import compute_shannon_terms, is_fusible


@dataclass(frozen=True)
class ErrorEntropy(Criterion):
    """Minimum error entropy (MEE): the Renyi or Shannon entropy of the residuals, in nats.

    The cost is log(mean p(e)^(alpha - 1)) / (1 - alpha), or -mean log p(e) if `alpha` is 1, where
    p is the Gaussian kernel density estimate (Parzen window) of the residuals e.

    Parameters
    ----------
    alpha : float, default=1.0
        Order of the entropy; positive.
    symmetric : bool, default=False
        Evaluate on the residuals and their negatives, so that the minimum is centred on zero.

    References
    ----------
    D. Erdogmus and J. C. Principe, "Generalized information potential criterion for adaptive
    system training", IEEE Trans. Neural Networks 13(5), 2002.
    """

    alpha: float = 1.0
    symmetric: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.alpha < math.inf:
            raise ValueError(f"alpha must be positive and finite, not {self.alpha!r}")

    def evaluate(self, errors: Floats, width: float, weights: Floats) -> tuple[float, Floats]:
        """Compute the entropy and its gradient.

        Parameters
        ----------
        errors : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The residuals.
        width : float
            Bandwidth: the standard deviation of the Gaussian kernel, in the units of `errors`.
        weights : ndarray of shape (n_samples,)
            Positive sample weights that sum to 1.

        Returns
        -------
        value : float
            The cost.
        gradient : ndarray of the shape of `errors`
            Its gradient with respect to `errors`.
        """
        if self.symmetric and self.alpha == 1 and is_fusible(errors):
            return evaluate_symmetrized(ErrorEntropy().evaluate, errors, width, weights)
        terms = self._compute_terms(errors, width, weights, order=1)
        log_volume = len(terms.density_derivatives) * math.log(width * math.sqrt(2 * math.pi))
        return terms.entropy + log_volume, terms.entropy_derivatives.T.reshape(errors.shape)

    def bends(
        self, errors: Floats, width: float, weights: Floats, n_probes: int
    ) -> tuple[Floats, Floats]:
        """Compute the gradient and a closed-form approximation of the Hessian's diagonal.

        Parameters
        ----------
        errors : ndarray of shape (n_samples,)
            The residuals.
        width : float
            Bandwidth: the standard deviation of the Gaussian kernel, in the units of `errors`.
        weights : ndarray of shape (n_samples,)
            Positive sample weights that sum to 1.
        n_probes : int
            Ignored.

        Returns
        -------
        gradient, hessian_diagonal : ndarray of shape (n_samples,)
            The first and second derivatives of the cost with respect to each residual.
        """
        _, density, sensitivity, density_derivatives, (gradient, second_derivative) = (
            self._compute_terms(errors, width, weights, order=2)
        )
        # A residual's own kernel moves with it. That of its mirror image is negligible.
        own_weight = weights / 2 if self.symmetric else weights
        self_term = sensitivity * own_weight / width**2
        # Its squared effect on the densities of its neighbours, assumed uniform around it.
        neighbor_term = self_term * (1 - own_weight / density) / math.sqrt(8)
        squared_terms = sensitivity * density_derivatives[0] ** 2 / density + neighbor_term
        return gradient, second_derivative - 2 * self_term + (2 - self.alpha) * squared_terms

    @property
    def ignores_shifts(self) -> bool:
        """Whether the cost is invariant to adding a constant to the residuals."""
        return not self.symmetric

    def _compute_terms(
        self, residuals: Floats, bandwidth: float, weights: Floats, order: int
    ) -> "_EntropyTerms":
        """Compute the entropy and its derivatives up to `order`, in at most two Gauss sums."""
        is_shannon = self.alpha == 1 and not self.symmetric
        if is_shannon and (fused := compute_shannon_terms(residuals, bandwidth, weights, order)):
            value, rows = fused
            return _EntropyTerms(value, rows[0], rows[1], rows[2:-order], rows[-order:])
        xp = get_namespace(residuals)
        compute_sums = _compute_mirrored_sums if self.symmetric else sums_at_points
        sums = compute_sums(residuals, bandwidth, weights, order)
        # A sample's own kernel bounds its density where the sum's absolute error would dominate.
        density = xp.maximum(sums[0], weights / 2 if self.symmetric else weights)
        log_density = xp.log(density)
        entropy = compute_renyi_entropy(log_density, self.alpha, weights)
        sensitivity = compute_escort_weights(log_density, self.alpha, entropy, weights) / density
        # A residual changes its own density and that of all others; at alpha=2, equally.
        cross_term = own_term = sensitivity * sums[1:]
        if self.alpha != 2:
            cross_term = weights * compute_sums(residuals, bandwidth, sensitivity, order)[1:]
        return _EntropyTerms(
            as_scalar(entropy), density, sensitivity, sums[1:], -(own_term + cross_term)
        )


class _EntropyTerms(NamedTuple):
    entropy: float  # without the kernel's normalising constant
    density: Floats
    sensitivity: Floats  # -d entropy / d density
    density_derivatives: Floats  # (n_derivatives, n_samples)
    entropy_derivatives: Floats  # likewise, with `sensitivity` held constant


def _compute_mirrored_sums(
    residuals: Floats, bandwidth: float, weights: Floats, order: int
) -> Floats:
    """Compute Gauss sums over {e, -e} at e only; those at -e follow by symmetry."""
    concatenate = get_namespace(residuals).concatenate
    points = residuals.reshape(len(residuals), -1)
    sources, source_weights = concatenate([points, -points]), concatenate([weights, weights]) / 2
    if not isinstance(residuals, np.ndarray):
        return sums_at_points(sources, bandwidth, source_weights, order)[:, : len(residuals)]
    bandwidths = np.full(points.shape[1], bandwidth)
    return plan_sum(sources, bandwidths, points, source_weights[None], order).run()[:, 0]


@dataclass(frozen=True)
class InformationPotential(Criterion):
    """Renyi's quadratic entropy -log V, where V integrates the squared kernel density estimate.

    Parameters
    ----------
    symmetric : bool, default=False
        Evaluate on the residuals and their negatives, so that the minimum is centred on zero.

    References
    ----------
    D. Erdogmus and J. C. Principe, "An error-entropy minimization algorithm for supervised
    training of nonlinear adaptive systems", IEEE Trans. Signal Processing 50(7), 2002.
    """

    symmetric: bool = False

    def evaluate(self, errors: Floats, width: float, weights: Floats) -> tuple[float, Floats]:
        """Compute the quadratic entropy and its gradient.

        Parameters
        ----------
        errors : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The residuals.
        width : float
            Bandwidth: the standard deviation of the Gaussian kernel, in the units of `errors`.
        weights : ndarray of shape (n_samples,)
            Positive sample weights that sum to 1.

        Returns
        -------
        value : float
            The cost.
        gradient : ndarray of the shape of `errors`
            Its gradient with respect to `errors`.
        """
        return ErrorEntropy(2, self.symmetric).evaluate(
            errors, width * CONVOLVED_BANDWIDTH_FACTOR, weights
        )

    def bends(
        self, errors: Floats, width: float, weights: Floats, n_probes: int
    ) -> tuple[Floats, Floats]:
        """Compute the gradient and a closed-form approximation of the Hessian's diagonal.

        Parameters
        ----------
        errors : ndarray of shape (n_samples,)
            The residuals.
        width : float
            Bandwidth: the standard deviation of the Gaussian kernel, in the units of `errors`.
        weights : ndarray of shape (n_samples,)
            Positive sample weights that sum to 1.
        n_probes : int
            Ignored.

        Returns
        -------
        gradient, hessian_diagonal : ndarray of shape (n_samples,)
            The first and second derivatives of the cost with respect to each residual.
        """
        quadratic = ErrorEntropy(2, self.symmetric)
        return quadratic.bends(errors, width * CONVOLVED_BANDWIDTH_FACTOR, weights, n_probes)
