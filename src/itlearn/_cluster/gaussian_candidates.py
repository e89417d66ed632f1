"""Partitions from Gaussian mixtures, and the fit of one Gaussian to each cluster of a partition."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from itlearn._cluster.labels import build_indicator_matrix, relabel_consecutively
from itlearn._density.mixture import Mixture, MixtureData, grow_mixtures, run_em
from itlearn._measures.neighbors import compute_log_volumes, estimate_entropy_from_volumes
from itlearn._stats.whitening import Moments, Whitening
from itlearn._utils.arrays import Floats, Integers

_MIN_AXES, _MAX_AXES, _SAMPLES_PER_AXIS = 3, 8, 40
# Few neighbours overestimate the entropy of evenly spaced rows, and many that of thin curves.
_ENTROPY_NEIGHBOR_COUNTS = (4, 16)
_MAX_EM_ITER = 60
_COVARIANCE_RIDGE = 1e-6  # relative to the variance of each axis
# The full penalty of the Bayesian information criterion misses small clusters.
_BIC_PENALTY_FRACTION = 0.7


class GoodnessOfFit(NamedTuple):
    """Statistics that are near 0 if every cluster is Gaussian."""

    kl_divergence: float  # cross-entropy of the mixture minus the entropy of the rows, in nats
    log_kurtosis_ratio: float  # of Mardia's kurtosis to a Gaussian's; negative for flat clusters


class GaussianModel:
    """Fits Gaussians on as many leading principal axes as the sample size supports."""

    def __init__(self, x: Floats) -> None:
        moments = Moments.from_samples(x)
        whitening = Whitening.from_covariance(moments.covariance, moments.mean, standardize=False)
        n_axes = min(_MAX_AXES, max(len(x) // _SAMPLES_PER_AXIS, _MIN_AXES))
        whitening = whitening.to_principal_axes(n_axes)
        # Restore the axes' relative scales, on which neighbour distances depend.
        axis_stds = np.linalg.norm(whitening.inverse, axis=0)
        self.x = whitening.transform(x) * (axis_stds / axis_stds[0])
        self.n_samples, self.n_dims = self.x.shape
        self.data = MixtureData(self.x)
        self.products = (self.x[:, :, None] * self.x[:, None]).reshape(len(x), -1)
        self.ridge = np.diag(_COVARIANCE_RIDGE * self.x.var(axis=0))
        log_volumes = compute_log_volumes(self.x, _ENTROPY_NEIGHBOR_COUNTS)
        self.entropy = min(
            float(estimate_entropy_from_volumes(volumes, n_neighbors, len(x), 1, "knn"))
            for n_neighbors, volumes in zip(_ENTROPY_NEIGHBOR_COUNTS, log_volumes, strict=True)
        )

    def propose_by_splitting(self, max_components: int) -> list[Integers]:
        """Return the labels of mixtures that each split one component of the previous one."""
        fits = islice(grow_mixtures(self.x, growth=1), 1, max_components)
        return [self._assign_labels(fit.mixture) for fit in fits]

    def refine_labels(self, labels: Integers) -> Integers:
        """Return the labels after EM from one component for each cluster of `labels`."""
        initial_mixture = self.data.estimate_mixture(build_indicator_matrix(labels).toarray())
        return self._assign_labels(run_em(self.data, initial_mixture, _MAX_EM_ITER).mixture)

    def compute_description_length(self, labels: Integers) -> float:
        """Return the code length of the parameters, the labels and the rows, in nats per row.

        The clusters have separate covariances or a tied one, whichever gives the shorter code.
        """
        mixture, scatters = self._estimate_clusters(labels)
        tied = scatters.sum(axis=0) / self.n_samples + self.ridge
        n_tied_parameters = (len(mixture) - 1) * self.n_dims * (self.n_dims + 1) // 2

        def compute_length(covariances: Floats, n_parameters: int) -> float:
            traces = np.einsum("kii->", np.linalg.solve(covariances, scatters))
            log_determinants = np.linalg.slogdet(covariances)[1]
            penalty = _BIC_PENALTY_FRACTION * n_parameters * np.log(self.n_samples)
            per_row = mixture.weights @ (log_determinants / 2 - np.log(mixture.weights))
            return float(per_row + (traces + penalty) / (2 * self.n_samples))

        return min(
            compute_length(mixture.covariances, mixture.n_parameters),
            compute_length(tied, mixture.n_parameters - n_tied_parameters),
        )

    def measure_fit(self, labels: Integers) -> GoodnessOfFit:
        """Compare the rows with the mixture that has one Gaussian for each cluster."""
        mixture, _ = self._estimate_clusters(labels)
        posteriors = self.data.iter_posteriors(mixture)
        log_likelihood = sum(log_densities.sum() for _, log_densities, _ in posteriors)
        offsets = self.x - mixture.means[labels]
        precisions = np.linalg.inv(mixture.covariances)[labels]
        squared_distances = np.einsum("ni,nij,nj->n", offsets, precisions, offsets)
        kurtoses = np.bincount(labels, squared_distances**2) / np.bincount(labels)
        ratios = np.maximum(kurtoses / (self.n_dims * (self.n_dims + 2)), 1e-9)
        return GoodnessOfFit(
            float(-log_likelihood / self.n_samples - self.entropy),
            float(mixture.weights @ np.log(ratios)),
        )

    def _estimate_clusters(self, labels: Integers) -> tuple[Mixture, Floats]:
        """Return one Gaussian for each cluster, and each cluster's scatter matrix."""
        indicators, sizes = build_indicator_matrix(labels), np.bincount(labels)[:, None, None]
        means = indicators @ self.x / sizes[:, 0]
        scatters = (indicators @ self.products).reshape(-1, self.n_dims, self.n_dims)
        scatters -= sizes * means[:, :, None] * means[:, None]
        # Too few rows give a nearly singular covariance, so they get one row of the pooled one.
        prior = (sizes < 2 * self.n_dims + 2) * scatters.sum(axis=0) / self.n_samples
        covariances = (scatters + prior) / sizes + self.ridge
        return Mixture(sizes.ravel() / self.n_samples, means, covariances), scatters

    def _assign_labels(self, mixture: Mixture) -> Integers:
        return relabel_consecutively(self.data.compute_responsibilities(mixture).argmax(axis=0))
