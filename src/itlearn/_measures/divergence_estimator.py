"""In-memory estimation of a divergence between two pooled samples."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from itlearn._measures import two_sample_densities as densities
from itlearn._measures.covariance import whiten
from itlearn._measures.estimate import (
    Estimate,
    combine_estimates,
    shift_estimate,
    update_estimate,
)
from itlearn._measures.gaussian_divergence import (
    estimate_gaussian_divergence,
    weigh_non_gaussianity,
)
from itlearn._measures.parzen import (
    MAX_LINEAR_TIME_COLUMNS,
    MAX_QUADRATIC_TIME_SAMPLES,
    Bandwidth,
    compute_ratio_self_weights,
    compute_undersmoothing_factor,
    resolve_bandwidths,
)
from itlearn._measures.plug_in_divergence import estimate_plug_in_divergence
from itlearn._measures.selection import blend_estimates
from itlearn._measures.ties import dequantize, split_by_code
from itlearn._measures.two_sample_densities import LogDensities
from itlearn._measures.variables import Variable
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn.criteria._divergence import DENSITY_RATIO_KINDS, QUADRATIC_KINDS, Divergence
from itlearn.criteria._formulas import CONVOLVED_BANDWIDTH_FACTOR

_DEFAULT_NEIGHBORS = 4
_MIN_NEIGHBORS_PER_ORDER, _MIN_SAMPLES_PER_NEIGHBOR = 2, 20
_NORMALITY_TEST_COMPONENTS = 4  # enough to show that one Gaussian does not fit
_N_PERMUTATIONS, _SINGLE_PERMUTATION_MIN_SAMPLES = 8, 10**5
_DISJOINT_MIN_SAMPLES, _DISJOINT_SIGNIFICANCE = 10, 1e-4
_UNBOUNDED_KINDS = ("kl", "symmetric_kl", "renyi", "cauchy_schwarz")
_MAX_TREE_COLUMNS = 8  # with more, a neighbour search takes nearly quadratic time


@dataclass(frozen=True)
class DivergenceEstimator:
    """One choice of divergence, method and options, for continuous and categorical columns."""

    formula: Divergence
    method: str
    bandwidth: Bandwidth
    k: int | None

    def estimate(self, variable: Variable, is_q: Mask) -> Estimate:
        """Estimate the divergence of the rows outside `is_q` from the rows inside it."""
        if variable.is_constant:
            return Estimate(0.0, "constant")
        if self.formula.kind == "norm" and self.formula.order == 2:
            squared = replace(self, formula=Divergence("euclidean")).estimate(variable, is_q)
            return _take_square_root(squared)
        if not variable.n_continuous:
            return self._estimate_categorical(variable, is_q)
        x, log_volume = self._preprocess(variable.continuous, is_q)
        method = self.method.replace("discrete", "auto")
        if method not in ("auto", "gaussian") or variable.has_categorical:
            return self._estimate_nonparametric(variable, is_q, x, log_volume)
        gaussians = densities.fit_mixtures(x, is_q, 1)
        estimate_by_gaussians = partial(
            estimate_gaussian_divergence, self.formula, x, is_q, gaussians, log_volume
        )
        if method == "gaussian":
            return estimate_by_gaussians(uses_scores=False)
        # Neighbour estimates give a small density everywhere, which biases all but the
        # Kullback-Leibler kinds.
        uses_mixtures = self.formula.kind in DENSITY_RATIO_KINDS and (
            x.shape[1] > 2 or "kl" not in self.formula.kind
        )
        max_components = densities.MAX_COMPONENTS if uses_mixtures else _NORMALITY_TEST_COMPONENTS
        mixtures = densities.fit_mixtures(x, is_q, max_components)
        weight = weigh_non_gaussianity(x, is_q, gaussians, mixtures)
        if weight < 1:
            gaussian = estimate_by_gaussians(uses_scores=self.method == "auto")
            if weight == 0:
                return gaussian
        if uses_mixtures:
            log_densities = densities.evaluate_mixtures(x, is_q, mixtures)
            flexible = update_estimate(
                estimate_plug_in_divergence(self.formula, log_densities, is_q, "mixture"),
                saturated=self._has_disjoint_support(variable, is_q),
            )
        else:
            flexible = self._estimate_nonparametric(variable, is_q, x, log_volume)
        if weight == 1 or gaussian.saturated:
            return flexible
        return blend_estimates(gaussian, flexible, weight, abs(flexible - gaussian))

    def _estimate_nonparametric(
        self, variable: Variable, is_q: Mask, x: Floats, log_volume: float
    ) -> Estimate:
        """Estimate by neighbours or kernels, or within labels, from the preprocessed rows `x`."""
        method = self.method.replace("discrete", "auto")
        is_ratio_kind = self.formula.kind in DENSITY_RATIO_KINDS
        if method == "auto":
            method = "knn" if is_ratio_kind else "parzen"
        if method == "parzen" and not is_ratio_kind:
            # The bandwidth rules handle ties and point masses.
            x, log_volume = variable.continuous, 0.0
        variable = Variable(x, variable.codes)
        max_columns = _MAX_TREE_COLUMNS if is_ratio_kind else MAX_LINEAR_TIME_COLUMNS
        if self.method == "auto" and x.shape[1] > max_columns:
            rows = _subsample_both_samples(is_q)
            variable, is_q = variable[rows], is_q[rows]
        if method == "knn" and self.k is None and self.formula.kind not in ("kl", "symmetric_kl"):
            # Noise in the density ratios biases every function of them but the logarithm, in
            # proportion to 1 / k. Richardson extrapolation from k and 2 k removes that term.
            k = max(
                math.ceil(_DEFAULT_NEIGHBORS * self.formula.order), round(len(is_q) ** (1 / 3) / 2)
            )
            min_sample_size = min(is_q.sum(), (~is_q).sum())
            k = min(
                k,
                max(
                    min_sample_size // _MIN_SAMPLES_PER_NEIGHBOR,
                    math.ceil(_MIN_NEIGHBORS_PER_ORDER * self.formula.order),
                ),
            )
            at_k, at_2k = (
                replace(self, k=j)._estimate_by_label(variable, is_q, method) for j in (k, 2 * k)
            )
            return shift_estimate(at_2k, at_2k - at_k)
        return self._estimate_by_label(variable, is_q, method, log_volume)

    def _preprocess(self, x: Floats, is_q: Mask) -> tuple[Floats, float]:
        """Return the transformed rows, and the entropy that whitening removed."""
        if not isinstance(self.bandwidth, str):
            return x, 0.0
        if self.method == "auto" and self.formula.kind in DENSITY_RATIO_KINDS:
            return whiten(
                np.column_stack([densities.compute_binormal_scores(c, is_q) for c in x.T])
            )
        return whiten(x if self.method == "gaussian" else dequantize(x))

    def _estimate_categorical(self, variable: Variable, is_q: Mask) -> Estimate:
        """Subtract from the plug-in estimate its mean under permutation of the sample labels."""

        def estimate_plug_in(is_q: Mask) -> Estimate:
            logs = densities.estimate_by_counts(variable.codes, is_q, not self._is_unbounded).logs
            return estimate_plug_in_divergence(self.formula, LogDensities(logs), is_q, "discrete")

        value, rng = estimate_plug_in(is_q), np.random.default_rng(0)
        n_permutations = _N_PERMUTATIONS if len(is_q) < _SINGLE_PERMUTATION_MIN_SAMPLES else 1
        null_values = [estimate_plug_in(rng.permutation(is_q)) for _ in range(n_permutations)]
        null_mean = float(np.mean(null_values))
        stderr = math.hypot(value.stderr, np.std(null_values))
        # The sampling bias falls as the samples separate, to 0 when they share no label.
        frequencies = np.array(
            [
                np.bincount(variable.codes, in_sample) / in_sample.sum()
                for in_sample in (~is_q, is_q)
            ]
        )
        null_mean *= min(2 * frequencies.min(axis=0).sum(), 1.0)
        corrected = (
            math.sqrt(max(value**2 - null_mean**2, 0))
            if self.formula.kind == "norm"
            else value - null_mean
        )
        return Estimate(corrected, "discrete", stderr, self._has_disjoint_support(variable, is_q))

    def _estimate_by_label(
        self, variable: Variable, is_q: Mask, method: str, log_volume: float = 0.0
    ) -> Estimate:
        """Factor each density into a label's frequency and the density among that label's rows."""
        logs, overfit_bias = densities.estimate_by_counts(
            variable.codes, is_q, not self._is_unbounded
        )
        for rows in split_by_code(variable.codes):
            x, is_q_in_label = variable.continuous[rows], is_q[rows]
            if min(is_q_in_label.sum(), len(rows) - is_q_in_label.sum()) >= 2:
                conditional = self._estimate_log_densities(x, is_q_in_label, method)
                logs[:, rows] += conditional.logs - log_volume
                overfit_bias += conditional.overfit_bias * len(rows) / len(is_q)
        uses_dual_norm = method == "parzen" and isinstance(self.bandwidth, str)
        estimate = estimate_plug_in_divergence(
            self.formula, LogDensities(logs, overfit_bias), is_q, method, uses_dual_norm
        )
        return combine_estimates(
            (1, estimate), saturated=self._has_disjoint_support(variable, is_q)
        )

    def _estimate_log_densities(self, x: Floats, is_q: Mask, method: str) -> LogDensities:
        if method == "knn":
            return densities.estimate_by_neighbors(x, is_q, self.k or _DEFAULT_NEIGHBORS)
        if method != "parzen":
            models = densities.fit_mixtures(
                x, is_q, 1 if method == "gaussian" else densities.MAX_COMPONENTS
            )
            return densities.evaluate_mixtures(x, is_q, models)
        bandwidths, self_weights = resolve_bandwidths(x, self.bandwidth), (1.0, 0.0)
        is_quadratic = self.formula.kind in QUADRATIC_KINDS
        if isinstance(self.bandwidth, str):
            self_weights = compute_ratio_self_weights(self.formula, x.shape[1])
            bandwidths = bandwidths * (
                compute_undersmoothing_factor(*x.shape) if is_quadratic else 1.0
            )
        bandwidths = bandwidths * (CONVOLVED_BANDWIDTH_FACTOR if is_quadratic else 1.0)
        return densities.estimate_by_kernels(x, is_q, bandwidths, self_weights)

    @property
    def _is_unbounded(self) -> bool:
        return self.formula.kind in _UNBOUNDED_KINDS and (
            self.formula.kind != "renyi" or self.formula.order >= 1
        )

    def _has_disjoint_support(self, variable: Variable, is_q: Mask) -> bool:
        """Return whether one sample has significant mass outside the support of the other."""
        p, q = variable.continuous[~is_q], variable.continuous[is_q]
        if not self._is_unbounded or min(len(p), len(q)) < _DISJOINT_MIN_SAMPLES:
            return False
        is_separated = (p.max(axis=0) < q.min(axis=0)) | (q.max(axis=0) < p.min(axis=0))
        # A fixed bandwidth makes the supports overlap.
        if is_separated.any() and isinstance(self.bandwidth, str):
            return True
        counts = np.array([np.bincount(variable.codes, in_sample) for in_sample in (~is_q, is_q)])
        if self.formula.kind == "cauchy_schwarz":
            return not counts.all(axis=0).any()
        log_pvalues = counts * np.log(counts.sum(axis=1, keepdims=True) / len(is_q))
        missing = (
            (counts[::-1] == 0) & (log_pvalues < math.log(_DISJOINT_SIGNIFICANCE / counts.shape[1]))
        ).any(axis=1)
        return bool(missing[0] or (missing[1] and self.formula.kind == "symmetric_kl"))


def _subsample_both_samples(is_q: Mask) -> Integers:
    """Return the indices of a subsample of p and then of one of q."""
    samples, size = (np.flatnonzero(~is_q), np.flatnonzero(is_q)), MAX_QUADRATIC_TIME_SAMPLES // 2
    return np.concatenate([indices[subsample_random(len(indices), size)] for indices in samples])


def _take_square_root(squared: Estimate) -> Estimate:
    value = math.sqrt(max(squared, 0.0))
    return Estimate(value, squared.method, math.sqrt(value**2 + squared.stderr) - value)
