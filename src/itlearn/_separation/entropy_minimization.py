"""The scale-invariant entropy that the blind methods minimise, its bandwidths and its optimiser."""

from collections.abc import Callable, Iterable

import numpy as np

from itlearn._optimize import Minimum, Objective, anneal_bandwidth, minimize_lbfgs
from itlearn._utils.arrays import Floats
from itlearn.criteria import Criterion

#: In standard deviations. At this bandwidth the objectives have few spurious minima.
INITIAL_BANDWIDTH = 0.4
_FINAL_BANDWIDTH_FACTOR = 0.8  # on n_samples^(-1/5), the rate of Silverman's rule
_GRADIENT_TOLERANCE = 0.03  # in standard errors
_LOG_LIKELIHOOD_TOLERANCE = 1e-3


def compute_final_bandwidth(n_samples: int) -> float:
    """Return the last bandwidth of an annealing schedule, in standard deviations."""
    return min(INITIAL_BANDWIDTH, float(_FINAL_BANDWIDTH_FACTOR * n_samples**-0.2))


def compute_standardized_entropy(
    y: Floats, criterion: Criterion, bandwidth: float
) -> tuple[float, Floats]:
    """Return the entropy of y / std(y) and its gradient. That of `y` itself has no minimum.

    The columns of a matrix `y` share one standard deviation.
    """
    standardized = y - y.mean(axis=0)
    std = float(np.sqrt(np.vdot(standardized, standardized) / y.size)) or 1.0
    standardized /= std
    value, gradient = criterion.evaluate(standardized, bandwidth, np.full(len(y), 1 / len(y)))
    return value, (gradient - standardized * (np.vdot(gradient, standardized) / y.size)) / std


def minimize_to_sampling_error(
    objective: Objective, initial_params: Floats, n_samples: int, max_iter: int = 200
) -> Minimum:
    """Run L-BFGS on a mean over `n_samples` rows until its gradient is below sampling error."""
    value, gradient = objective(initial_params)
    return minimize_lbfgs(
        objective,
        initial_params,
        initial_evaluation=(value, gradient),
        gradient_tolerance=_GRADIENT_TOLERANCE / np.sqrt(n_samples),
        value_tolerance=_LOG_LIKELIHOOD_TOLERANCE / n_samples * max(abs(value), 1),
        max_iter=max_iter,
    )


def run_multistart(
    minimize: Callable[[Floats, float], Minimum],
    initial_vectors: Iterable[Floats],
    final_bandwidth: float,
) -> Floats:
    """Anneal `minimize(params, bandwidth)` from each initial vector; return the best parameters."""
    minima = (
        anneal_bandwidth(
            lambda previous, bandwidth: minimize(previous.params, bandwidth),
            Minimum(params, np.inf, 0, False),
            [INITIAL_BANDWIDTH, final_bandwidth],
        )
        for params in initial_vectors
    )
    return min(minima, key=lambda minimum: minimum.value).params
