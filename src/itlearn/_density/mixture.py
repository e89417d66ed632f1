"""Gaussian mixtures, fitted by EM and grown by splitting components.

The algorithm is deterministic, so a fit does not depend on the order of rows or columns, nor on
their signs. The data should be approximately centred and of unit scale.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from itlearn._density.mixture_splits import SplitKind, propose_splits
from itlearn._density.mixture_steps import (
    compute_column_products,
    compute_quadratic_forms,
    estimate_parameters,
    normalize_responsibilities,
)
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.threads import split_range

_MAX_CACHED_VALUES = 2**23  # stored between EM iterations
_BLOCK_VALUES = 2**17  # about what the processor's cache holds
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 128, 2048
_TRIAL_MAX_ITER, _FINAL_MAX_ITER = 12, 60
_TOLERANCE_NATS, _TOLERANCE_NATS_PER_PARAMETER = 0.3, 2e-3
_MAX_STEPS_TO_TARGET = 25  # at the current gain per step
_FIRST_SPLIT_KINDS = [SplitKind.CURVED, SplitKind.BIMODAL, SplitKind.RADIAL, SplitKind.CROSSED]


@dataclass(frozen=True)
class Mixture:
    """The weights, means and covariances of a Gaussian mixture.

    `covariances` holds a full matrix for each component, whatever the `covariance_type`.
    """

    weights: Floats
    means: Floats
    covariances: Floats
    covariance_type: str = "full"

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def n_parameters(self) -> int:
        n_dims = int(self.means.shape[1])
        n_entries = n_dims if self.covariance_type == "diag" else n_dims * (n_dims + 1) // 2
        n_matrices = 1 if self.covariance_type == "tied" else len(self)
        return len(self) * (n_dims + 1) - 1 + n_matrices * n_entries

    def marginalize(self, columns: Integers) -> "Mixture":
        """Return the marginal distribution of `columns`."""
        covariances = self.covariances[:, columns][:, :, columns]
        return Mixture(self.weights, self.means[:, columns], covariances)

    def compute_quadratic_forms(self) -> Floats:
        """Return the coefficients of each log(weight * density) in the products of (x, 1)."""
        parameters = (self.weights, self.means, self.covariances)
        return compute_quadratic_forms(*map(np.ascontiguousarray, parameters))

    def compute_log_density(self, x: Floats) -> Floats:
        return np.concatenate([log for _, log, _ in MixtureData(x).iter_posteriors(self)])

    def compute_responsibilities(self, x: Floats) -> Floats:
        """Return the responsibilities, as components x rows."""
        return MixtureData(x).compute_responsibilities(self)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Floats:
        """Draw `n_rows` rows, stratified by component."""
        counts = np.diff(np.round(n_rows * np.cumsum(self.weights)), prepend=0).astype(int)
        cholesky_factors = np.linalg.cholesky(self.covariances)
        return np.vstack(
            [
                mean + rng.normal(size=(count, len(mean))) @ factor.T
                for count, mean, factor in zip(counts, self.means, cholesky_factors, strict=True)
            ]
        )


class MixtureData:
    """Rows with the two steps of EM for full covariances.

    The features are the products of each pair of columns of (x, 1), with which both steps are BLAS
    calls. Subclasses have other features, for other covariance types.

    Each row has a weight in `weights`, and additive noise of covariance `noise_covariance`.
    `log_background` is the log density of a uniform outlier component, and `variance_floor` is
    added to every variance. A component needs `scale_prior_rows` rows beyond its dimension to be
    regularised on its own scale, and not on that of the pooled covariance.
    """

    def __init__(
        self,
        x: Floats,
        weights: Floats | None = None,
        noise_covariance: Floats | None = None,
        log_background: float = -math.inf,
        variance_floor: float = 1e-9,
        scale_prior_rows: float = math.inf,
    ) -> None:
        self.scale_prior_rows = scale_prior_rows
        n_rows, n_dims = x.shape
        self.x, self.log_background, self.variance_floor = x, log_background, variance_floor
        self.weights = np.ones(n_rows) if weights is None else weights
        self.noise_covariance = (
            np.zeros((n_dims, n_dims)) if noise_covariance is None else noise_covariance
        )
        self.columns = np.ones((n_dims + 1, n_rows))
        self.columns[:n_dims] = x.T
        n_features = self._count_features(n_dims)
        self.blocks = split_range(
            n_rows, min(max(_BLOCK_VALUES // n_features, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
        )
        is_cached = n_rows * n_features <= _MAX_CACHED_VALUES
        self.cached_features = list(map(self._compute_features, self.blocks)) if is_cached else None

    def __iter__(self) -> Iterator[tuple[slice, Floats]]:
        features = self.cached_features or map(self._compute_features, self.blocks)
        return zip(self.blocks, features, strict=True)

    @property
    def min_count(self) -> int:
        """The fewest rows that a component may have."""
        return int(self.x.shape[1]) + 1

    def iter_posteriors(self, mixture: Mixture) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield each block's features, weighted log densities and weighted responsibilities."""
        compute_log_densities = self._bind_log_densities(mixture)
        for block, features in self:
            responsibilities, weights = compute_log_densities(features), self.weights[block]
            log_densities = normalize_responsibilities(
                responsibilities, self.log_background, weights
            )
            yield features, log_densities * weights, responsibilities

    def compute_responsibilities(self, mixture: Mixture) -> Floats:
        """Return the weighted responsibilities, as components x rows."""
        return np.hstack(
            [responsibilities for _, _, responsibilities in self.iter_posteriors(mixture)]
        )

    def estimate_mixture(self, responsibilities: Floats) -> Mixture:
        """Estimate a mixture from weighted responsibilities (the M-step)."""
        sums: Any = sum(
            self.compute_sums(responsibilities[:, block], features) for block, features in self
        )
        return self.estimate_from_sums(sums)

    def compute_sums(self, responsibilities: Floats, features: Floats) -> Floats:
        """Return the sufficient statistics of one block."""
        return responsibilities @ features.T

    def estimate_from_sums(self, sums: Floats) -> Mixture:
        """Estimate a mixture from sufficient statistics, without components under `min_count`."""
        sums = self._drop_small_components(sums)
        return Mixture(
            *estimate_parameters(sums, self.x.shape[1], self.variance_floor, self.scale_prior_rows)
        )

    def _drop_small_components(self, sums: Floats) -> Floats:
        counts = sums[:, -1].tolist()
        if min(counts) >= self.min_count:
            return sums
        return np.asarray(sums[sums[:, -1] >= min(self.min_count, max(counts))])

    def _count_features(self, n_dims: int) -> int:
        return (n_dims + 1) * (n_dims + 2) // 2

    def _compute_features(self, block: slice) -> Floats:
        return compute_column_products(self.columns, self.noise_covariance, block.start, block.stop)

    def _bind_log_densities(self, mixture: Mixture) -> Callable[[Floats], Floats]:
        """Return a function from features to log(weight * density), as components x rows."""
        return partial(np.matmul, mixture.compute_quadratic_forms())


@dataclass(frozen=True)
class MixtureFit:
    mixture: Mixture
    log_likelihood: float  # of all the rows together
    n_assigned: float  # the weight of the rows, less that of the uniform background


def grow_mixtures(x: Floats, growth: float = 2.0) -> Iterator[MixtureFit]:
    """Yield one Gaussian, then mixtures with about `growth` times as many components each."""
    data = MixtureData(x)
    fit = run_em(data, data.estimate_mixture(np.ones((1, len(x)))), 1)
    while True:
        yield fit
        n_components, responsibilities = (
            len(fit.mixture),
            data.compute_responsibilities(fit.mixture),
        )
        # The first split matters most and is cheap, so several kinds are tried.
        kinds = _FIRST_SPLIT_KINDS if n_components == 1 else [SplitKind.CURVED]
        splits = (_split_components(x, fit.mixture, responsibilities, growth, k) for k in kinds)
        trials = [run_em(data, data.estimate_mixture(split), _TRIAL_MAX_ITER) for split in splits]
        best = max(trials, key=lambda trial: trial.log_likelihood)
        fit = run_em(
            data,
            data.estimate_mixture(data.compute_responsibilities(best.mixture)),
            _FINAL_MAX_ITER,
        )
        if len(fit.mixture) <= n_components:
            return


def select_mixture(x: Floats, penalty: float, max_components: int = 64) -> Mixture:
    """Return the mixture that maximises the log-likelihood minus `penalty` per parameter."""
    best, best_score, n_iter_no_change = None, -math.inf, 0
    for fit in grow_mixtures(x):
        score = fit.log_likelihood - penalty * fit.mixture.n_parameters
        n_iter_no_change = 0 if score > best_score else n_iter_no_change + 1
        if best is None or score > best_score:
            best, best_score = fit.mixture, score
        # Some shapes, such as a ring, gain nothing until there are more than two components.
        has_stalled = n_iter_no_change >= (2 if len(best) == 1 else 1)
        if (
            has_stalled
            or 2 * len(fit.mixture) > max_components
            or 4 * fit.mixture.n_parameters > len(x)
        ):
            break
    assert best is not None
    return best


def run_em(
    data: MixtureData,
    mixture: Mixture,
    max_iter: int,
    tolerance_divisor: float = 1.0,
    target: float = -math.inf,
) -> MixtureFit:
    """Run EM until a step gains less than the sampling error divided by `tolerance_divisor`.

    It also stops when its steps are too small to reach a log-likelihood of `target`.
    """
    previous_log_likelihood = -math.inf
    tolerance = (
        _TOLERANCE_NATS + _TOLERANCE_NATS_PER_PARAMETER * mixture.n_parameters
    ) / tolerance_divisor
    for step in range(1, max_iter + 1):
        sums: Any = 0
        log_likelihood = 0.0
        for features, log_density, responsibilities in data.iter_posteriors(mixture):
            log_likelihood += float(log_density.sum())
            sums = sums + data.compute_sums(responsibilities, features)
        min_gain = max(tolerance, (target - log_likelihood) / _MAX_STEPS_TO_TARGET)
        if log_likelihood - previous_log_likelihood < min_gain or step == max_iter:
            break
        previous_log_likelihood, mixture = log_likelihood, data.estimate_from_sums(sums)
    return MixtureFit(mixture, log_likelihood, float(sums[: len(mixture), -1].sum()))


def _split_components(
    x: Floats, mixture: Mixture, responsibilities: Floats, growth: float, kind: SplitKind
) -> Floats:
    """Return the responsibilities after splitting the least Gaussian components in two."""
    proposals = [
        propose_splits(x - mean, covariance, weights / weights.sum(), [kind])
        for mean, covariance, weights in zip(
            mixture.means, mixture.covariances, responsibilities, strict=True
        )
    ]
    priorities = np.array([non_gaussianity for non_gaussianity, _ in proposals]) * mixture.weights
    split_indices = np.argsort(-priorities)[: max(round(len(mixture) * (growth - 1)), 1)]
    halves = np.array([responsibilities[k] * proposals[k][1][0] for k in split_indices])
    remainders = responsibilities.copy()
    remainders[split_indices] -= halves
    return np.vstack([remainders, halves])
