"""Split-and-merge EM: a Gaussian mixture of one covariance type for each number of components."""

import copy
import math
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from itlearn._cluster.mixture_criteria import (
    ScoredMixture,
    compute_default_penalty,
    get_score,
)
from itlearn._density.mixture import Mixture, MixtureData, run_em
from itlearn._density.mixture_covariances import make_mixture_data
from itlearn._density.mixture_splits import SplitKind, propose_splits
from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import Floats
from itlearn._utils.progress import ProgressCallback

_EM_TOLERANCE_DIVISOR = 5.0
_MAX_CANDIDATES = 3  # splits or merges evaluated for one number of components
_SPLIT_MAX_SAMPLES, _SPLIT_SAMPLES_PER_FEATURE = 1500, 20  # the larger limit applies
_SPLIT_KINDS = {
    "full": [SplitKind.PRINCIPAL, SplitKind.BIMODAL, SplitKind.RADIAL],
    "tied": [SplitKind.PRINCIPAL, SplitKind.BIMODAL, SplitKind.COLUMN],
    "diag": [SplitKind.PRINCIPAL, SplitKind.RADIAL, SplitKind.COLUMN],
}
_SHAPE_SPLIT_KINDS = [SplitKind.CURVED, SplitKind.CROSSED]  # for full covariances
_MAX_SHAPE_SPLIT_DIMS = 16  # beyond this their directions are mostly sampling error
_MIN_RELATIVE_RESPONSIBILITY = 0.02  # of the rows that a split is fitted to
# A split is reused while its component's weight and squared Mahalanobis position change by less.
_REUSE_WEIGHT_TOLERANCE, _REUSE_MEAN_TOLERANCE = 0.1, 0.02
# EM iteration limits.
_SPLIT_SCREENING_ITER, _SPLIT_REFINEMENT_ITER, _MERGE_SCREENING_ITER, _RESTART_ITER = 4, 20, 2, 10
_MAX_ITER = 100
_MIN_MERGE_IMPROVEMENT = 1.0  # nats
_MIN_RESTART_COMPONENTS = 8  # from which splitting alone may end in a poor local optimum
_RESTART_FACTORS = (1.5, 4)  # k-means cells per component of the best fit
_MIN_RESTART_GROWTH = 1.1  # of the best order, for a further restart
_KMEANS_SAMPLES_PER_CELL = 50
_N_MERGES_NO_CHANGE = 3


@dataclass(frozen=True)
class _Split:
    """Two components that could replace the one with `weight` and `mean`."""

    weight: float
    mean: Floats
    children: Mixture
    improvement: float  # of the log-likelihood


class SplitMergeSearch:
    """Adds components by the best split, then merges backwards to correct early greedy errors.

    `fits[order]` is the best fit found with `order` components.
    """

    def __init__(self, data: MixtureData, report: ProgressCallback) -> None:
        self.data, self.report = data, report
        self.data_without_background = copy.copy(data)
        self.data_without_background.log_background = -math.inf
        self.splits: list[_Split] = []
        self.fits = {1: self._fit_mixture(data.estimate_mixture(data.weights[None]))}

    def try_splitting(self, order: int, score_to_beat: float) -> bool:
        """Split a component of the fit of `order`; return False if none can be split."""
        if (parent := self.fits.get(order)) is None:
            return False
        self.splits = [
            self._find_best_split(parent.mixture, index, responsibilities)
            for index, responsibilities in enumerate(
                parent.data.compute_responsibilities(parent.mixture)
            )
        ]
        predicted = np.array([split.improvement for split in self.splits])
        achieved = -math.inf
        for index in np.argsort(-predicted)[: min(np.isfinite(predicted).sum(), _MAX_CANDIDATES)]:
            if achieved > predicted[index] / 2:
                break
            initial_mixture = _replace_component(parent.mixture, index, self.splits[index].children)
            fit = self._fit_mixture(initial_mixture, score_to_beat=score_to_beat)
            if fit.n_components != len(initial_mixture):
                # EM dropped a component. Keep the unrefined split, so that no order is skipped.
                fit = self._fit_mixture(initial_mixture, max_iter=1)
            achieved = max(achieved, fit.log_likelihood - parent.log_likelihood)
            self._store_if_better(fit)
        return order + 1 in self.fits

    def try_initializing(self, responsibilities: Floats, score_to_beat: float) -> None:
        """Fit from the responsibilities of another covariance type."""
        initial_mixture = self.data.estimate_mixture(responsibilities)
        self._store_if_better(self._fit_mixture(initial_mixture, score_to_beat=score_to_beat))

    def refine_by_merging(self, max_components: int) -> None:
        """Improve each fit by merges in larger ones."""
        for order in sorted(self.fits, reverse=True):
            if order > 2 and not self._try_merging(order) and order <= self._find_best_order():
                break
        # On a grid of clusters, splitting leaves elongated components that span several clusters
        # and that no single split improves, so restart from more k-means cells and merge.
        order, restart_orders = _MIN_RESTART_COMPONENTS - 1, set()
        while self._find_best_order() > _MIN_RESTART_GROWTH * order:
            order = self._find_best_order()
            smaller, larger = (
                self._fit_from_kmeans(min(int(factor * order), 3 * max_components // 2))
                for factor in _RESTART_FACTORS
            )
            restart = larger if self._improves_best_score(larger) else smaller
            # Merging only lowers the likelihood, so a restart with a lower one cannot help.
            can_improve = restart.log_likelihood > self.fits[order].log_likelihood
            if can_improve and restart.n_components not in restart_orders:
                restart_orders.add(restart.n_components)
                self._merge_down_from(restart, max_components)

    def _find_best_order(self) -> int:
        return min(self.fits.values(), key=get_score).n_components

    def _get_best_score(self) -> float:
        return min(map(get_score, self.fits.values()))

    def _improves_best_score(self, fit: ScoredMixture) -> bool:
        return fit.score < self._get_best_score()

    def _store_if_better(self, fit: ScoredMixture) -> bool:
        stored = self.fits.get(fit.n_components)
        if is_better := stored is None or fit.log_likelihood > stored.log_likelihood:
            self.fits[fit.n_components] = fit
        return is_better

    def _fit_from_kmeans(self, n_cells: int) -> ScoredMixture:
        """Run EM from `n_cells` k-means cells, or from as many as the rows support."""
        x = self.data.x
        rows = subsample_strided(len(x), _KMEANS_SAMPLES_PER_CELL * n_cells)
        subsample = np.unique(x[rows], axis=0)
        n_cells = max(min(n_cells, len(subsample) // (2 * self.data.min_count)), 1)
        labels = KMeans(n_cells, n_init=1, random_state=0).fit(subsample).predict(x)
        responsibilities = 1.0 * (labels == np.unique(labels)[:, None])
        return self._fit_mixture(self.data.estimate_mixture(responsibilities), _RESTART_ITER)

    def _merge_down_from(self, initial_fit: ScoredMixture, max_components: int) -> None:
        """Merge components while the score improves, and store the fits that improve on `fits`."""
        path = [initial_fit]
        while path[-1].n_components > 1 and (
            path[-1].n_components > max_components
            or np.argmin([*map(get_score, path[::-1])]) < _N_MERGES_NO_CHANGE
        ):
            path.append(self._merge_best_pair(path[-1]))
        best = min(path, key=get_score)
        if self._improves_best_score(best):
            while path[-1].n_components > max(self.fits) + 1:  # so that no order is skipped
                path.append(self._merge_best_pair(path[-1]))
        max_order = min(max_components, max(*self.fits, best.n_components + _N_MERGES_NO_CHANGE))
        for fit in reversed(path):
            if fit.n_components <= min(max_order, max(self.fits) + 1):
                self._store_if_better(fit)

    def _fit_mixture(
        self, initial_mixture: Mixture, max_iter: int = _MAX_ITER, score_to_beat: float = math.inf
    ) -> ScoredMixture:
        """Run EM, without the uniform background if that takes enough rows for a component."""
        n_samples, n_components = len(self.data.x), len(initial_mixture)
        # Many components on many rows mostly approximate skewed clusters, where EM converges
        # slowly for little improvement, so the tolerance is relaxed.
        relaxation = max(n_samples / 1000 * (n_components / _MIN_RESTART_COMPONENTS - 1), 1)
        target = (compute_default_penalty(initial_mixture, n_samples) - score_to_beat) / 2
        for data in (self.data, self.data_without_background):
            fit = run_em(
                data, initial_mixture, max_iter, _EM_TOLERANCE_DIVISOR / relaxation, target
            )
            if n_samples - fit.n_assigned < min(data.min_count + 2, n_samples / 10):
                break
        return ScoredMixture(data, fit.mixture, fit.log_likelihood)

    def _find_best_split(self, mixture: Mixture, index: int, responsibilities: Floats) -> _Split:
        """Fit two components to the rows of component `index` alone (partial EM)."""
        weight, mean = mixture.weights[index], mixture.means[index]
        covariance, n_assigned = mixture.covariances[index], responsibilities.sum()
        for split in self.splits:  # of the previous mixture, in which most components were the same
            shift = split.mean - mean
            if abs(split.weight / weight - 1) < _REUSE_WEIGHT_TOLERANCE and (
                shift @ np.linalg.solve(covariance, shift) < _REUSE_MEAN_TOLERANCE
            ):
                return split
        if n_assigned < 2 * self.data.min_count:
            return _Split(weight, mean, mixture, -math.inf)
        threshold = _MIN_RELATIVE_RESPONSIBILITY * responsibilities.max()
        rows = np.flatnonzero(responsibilities >= threshold)
        max_samples = max(_SPLIT_MAX_SAMPLES, _SPLIT_SAMPLES_PER_FEATURE * len(mean))
        rows = rows[subsample_strided(len(rows), max_samples)]
        x, weights, covariance_type = (
            self.data.x[rows],
            responsibilities[rows],
            mixture.covariance_type,
        )
        noise_covariance, kinds = self.data.noise_covariance, _SPLIT_KINDS[covariance_type]
        centered, fractions = x - mean, weights / weights.sum()
        if covariance_type == "tied":  # the other components' rows also determine the covariance
            noise_covariance = noise_covariance + covariance * (1 - weight) * len(mean) / n_assigned
        if covariance_type != "full":
            covariance = (centered.T * fractions) @ centered + covariance * len(
                mean
            ) / n_assigned**2
        elif len(mean) <= _MAX_SHAPE_SPLIT_DIMS:
            kinds = kinds + _SHAPE_SPLIT_KINDS
        data = make_mixture_data(
            covariance_type, x, weights, noise_covariance, variance_floor=self.data.variance_floor
        )
        parent = run_em(data, data.estimate_mixture(weights[None]), 1)
        # The gain at which a split would nearly pay for its parameters.
        n_added = len(mean) + 1 if covariance_type == "tied" else parent.mixture.n_parameters + 1
        target = parent.log_likelihood + n_added * weights.sum() / n_assigned
        candidates = []
        for mask in propose_splits(centered, covariance, fractions, kinds)[1]:
            halves = data.estimate_mixture(weights * np.array([mask, ~mask]))
            candidates.append(run_em(data, halves, _SPLIT_SCREENING_ITER, target=target))
            target = max(target, candidates[-1].log_likelihood)
        best = max(candidates, key=lambda fit: (len(fit.mixture), fit.log_likelihood))
        best = run_em(data, best.mixture, _SPLIT_REFINEMENT_ITER, target=target)
        improvement = (best.log_likelihood - parent.log_likelihood) * n_assigned / weights.sum()
        is_valid = len(best.mixture) == 2
        return _Split(weight, mean, best.mixture, improvement if is_valid else -math.inf)

    def _try_merging(self, order: int) -> bool:
        """Merge two components of the fit of `order`; return whether that was much better."""
        fit = self._merge_best_pair(self.fits[order])
        stored = self.fits.get(fit.n_components)
        self._store_if_better(fit)
        return stored is None or fit.log_likelihood > stored.log_likelihood + _MIN_MERGE_IMPROVEMENT

    def _merge_best_pair(self, fit: ScoredMixture) -> ScoredMixture:
        """Merge the best of the pairs of components whose responsibilities are most similar."""
        self.report(f"checking {fit.n_components - 1} components")
        responsibilities = fit.data.compute_responsibilities(fit.mixture)
        cosines = responsibilities @ responsibilities.T
        cosines /= np.sqrt(np.outer(cosines.diagonal(), cosines.diagonal()))
        pairs = np.transpose(np.triu_indices(fit.n_components, 1))
        # Among many components, the most similar pair is nearly always the best.
        n_candidates = _MAX_CANDIDATES if fit.n_components < 2 * _MIN_RESTART_COMPONENTS else 1
        candidates = []
        for kept, removed in pairs[np.argsort(-cosines[*pairs.T])[:n_candidates]]:
            merged = np.delete(responsibilities, removed, axis=0)
            merged[kept] += responsibilities[removed]
            candidates.append(fit.data.estimate_mixture(merged))
        best = candidates[0]
        if len(candidates) > 1:
            trials = (run_em(fit.data, mixture, _MERGE_SCREENING_ITER) for mixture in candidates)
            best = max(trials, key=lambda trial: trial.log_likelihood).mixture
        return self._fit_mixture(best, score_to_beat=self._get_best_score())


def _replace_component(mixture: Mixture, index: int, children: Mixture) -> Mixture:
    is_kept = np.arange(len(mixture)) != index
    return Mixture(
        np.append(mixture.weights[is_kept], mixture.weights[index] * children.weights),
        np.vstack([mixture.means[is_kept], children.means]),
        np.vstack([mixture.covariances[is_kept], children.covariances]),
        mixture.covariance_type,
    )
