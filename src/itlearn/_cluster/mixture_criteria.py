"""Model selection criteria for the order and the covariance type of a Gaussian mixture."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itlearn._density.mixture import Mixture, MixtureData
from itlearn._utils.arrays import Floats

_SCORE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class ScoredMixture:
    """A fitted mixture, with the statistics that the criteria need."""

    data: MixtureData
    mixture: Mixture
    log_likelihood: float

    @cached_property
    def score(self) -> float:
        """The default criterion; lower is better."""
        return compute_default_penalty(self.mixture, self.n_samples) - 2 * self.log_likelihood

    @cached_property
    def assignment_entropy(self) -> float:
        """The entropy of the responsibilities, summed over the rows."""
        if self.n_components == 1:
            return 0.0
        blocks = (block for *_, block in self.data.iter_posteriors(self.mixture))
        return -sum(float(np.vdot(block, np.log(block))) for block in blocks)

    @property
    def n_components(self) -> int:
        return len(self.mixture)

    @property
    def n_samples(self) -> int:
        return len(self.data.x)


def get_score(fit: ScoredMixture) -> float:
    """Return the default criterion of `fit`."""
    return fit.score


def compute_default_penalty(mixture: Mixture, n_samples: int) -> float:
    """Return 3 per parameter plus 2 log N per component.

    The likelihood gain of a redundant component grows with its parameters, but hardly with N. The
    log N that consistency needs is therefore charged per component, not per parameter.

    A covariance that is estimated from few rows overfits more, so as in AICc its parameters count
    1 + (d + 2) / n times, for n rows of d dimensions. A diagonal one has d = 1.
    """
    n_dims = 1 if mixture.covariance_type == "diag" else mixture.means.shape[1]
    weights = [1.0] if mixture.covariance_type == "tied" else mixture.weights.tolist()
    correction = sum(min((n_dims + 2) / (n_samples * weight), 1) for weight in weights)
    n_effective = mixture.n_parameters * (1 + correction / len(weights))
    return 3 * n_effective + 2 * len(mixture) * math.log(n_samples)


def _compute_bic(fit: ScoredMixture) -> float:
    return fit.mixture.n_parameters * math.log(fit.n_samples) - 2 * fit.log_likelihood


def _compute_icl(fit: ScoredMixture) -> float:
    return _compute_bic(fit) + 2 * fit.assignment_entropy


def _compute_nec(fit: ScoredMixture, single_component_fit: ScoredMixture) -> float:
    """Return the normalised entropy criterion, which is 1 by definition for one component."""
    if fit is single_component_fit:
        return 1.0
    improvement = fit.log_likelihood - single_component_fit.log_likelihood
    return fit.assignment_entropy / improvement if improvement > 0 else math.inf


def _compute_li_barron(fit: ScoredMixture) -> float:
    """Return Li and Barron's bound. Its constants are undefined for Gaussians, and set to 1."""
    complexity = (fit.mixture.n_parameters + 1) * (math.log(fit.n_samples) + 1)
    penalty = 2 * complexity + 4 * math.log(fit.n_components + 1)
    return (penalty - fit.log_likelihood) / fit.n_samples


# Each takes a fit and the fit with one component; lower is better.
CRITERIA: dict[str, Callable[[ScoredMixture, ScoredMixture], float]] = {
    "auto": lambda fit, _: fit.score,
    "bic": lambda fit, _: _compute_bic(fit),
    "icl": lambda fit, _: _compute_icl(fit),
    "nec": _compute_nec,
    "li_barron": lambda fit, _: _compute_li_barron(fit),
}


def compute_scores(criterion: str, fits: list[ScoredMixture]) -> Floats:
    """Evaluate `criterion` on each of `fits`, of which the first has one component."""
    return np.array([CRITERIA[criterion](fit, fits[0]) for fit in fits])


def select_by_order(criterion: str, fits: list[ScoredMixture]) -> list[ScoredMixture]:
    """Return the fit that `criterion` prefers for each number of components, from 1.

    NEC compares numbers of components only, so it takes the fits that "auto" prefers. Of fits
    with equal scores, such as a full and a tied single Gaussian, the first is returned.
    """
    compute_score = CRITERIA["auto" if criterion == "nec" else criterion]
    best: dict[int, tuple[float, ScoredMixture]] = {}
    for fit in fits:
        score = compute_score(fit, fit)
        if fit.n_components not in best or score < best[fit.n_components][0] - _SCORE_TOLERANCE:
            best[fit.n_components] = score, fit
    return [best[order][1] for order in sorted(best)]
