"""The spectral (Laplacian) embedding of an affinity matrix, and k-means to partition it."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from itlearn._cluster.labels import build_indicator_matrix, relabel_consecutively
from itlearn._utils.arrays import Floats, Integers

_N_OVERSAMPLING_VECTORS = 6
_N_SUBSPACE_ITERATIONS = 4
# Of the non-zeros from the diagonal, after reordering. Beyond it, LU factors have too much fill-in.
_MAX_MEAN_OFFSET = 200
_LAPLACIAN_SHIFT = 1e-7  # makes the Laplacian non-singular
_CHEBYSHEV_DEGREE, _CHEBYSHEV_CUTOFF = 13, 0.9  # eigenvalues below the cutoff are damped
_MAX_KMEANS_ITER = 30


def normalize_affinity(affinity: csr_array) -> csr_array:
    """Return D^(-1/2) A D^(-1/2), which weights each point by its inverse root density."""
    weights = diags_array(affinity.sum(axis=1) ** -0.5)
    return csr_array(weights @ affinity @ weights)


def compute_spectral_embedding(affinity: csr_array, n_eigenvectors: int) -> Floats:
    """Return the leading eigenvectors of a normalised affinity matrix, as columns.

    This is subspace iteration, because separate clusters give repeated eigenvalues, which the
    Lanczos method can miss. SciPy's `lobpcg` takes about 8 times as long on 3,000 rows.
    """
    n_samples = affinity.shape[0]
    block_size = min(n_eigenvectors + _N_OVERSAMPLING_VECTORS, n_samples)
    basis = np.random.default_rng(0).normal(size=(n_samples, block_size))
    apply_filter = _make_spectral_filter(affinity)
    for _ in range(_N_SUBSPACE_ITERATIONS):
        basis = qr(apply_filter(basis), mode="economic", check_finite=False)[0]
    ritz_vectors = np.linalg.eigh(basis.T @ (affinity @ basis))[1]
    return np.asarray(basis @ ritz_vectors[:, ::-1][:, :n_eigenvectors])


def _make_spectral_filter(affinity: csr_array) -> Callable[[Floats], Floats]:
    """Return a shift-invert or Chebyshev operator that amplifies the eigenvalues near 1."""
    indices = np.argsort(reverse_cuthill_mckee(affinity, symmetric_mode=True))
    rows, columns = affinity.nonzero()
    if np.abs(indices[rows] - indices[columns]).mean() < _MAX_MEAN_OFFSET:
        laplacian = (eye_array(affinity.shape[0]) * (1 + _LAPLACIAN_SHIFT) - affinity).tocsc()
        options = {"SymmetricMode": True}
        factorization = splu(laplacian, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
        return lambda block: factorization.solve(block)

    def apply_chebyshev_filter(block: Floats) -> Floats:
        scaled, previous = affinity * (2 / _CHEBYSHEV_CUTOFF), block
        block = scaled @ block / 2
        for _ in range(_CHEBYSHEV_DEGREE - 1):
            previous, block = block, scaled @ block - previous
        return block

    return apply_chebyshev_filter


def run_spherical_kmeans(embedding: Floats) -> Integers:
    """Cluster the rows by angle, into as many clusters as `embedding` has columns."""
    n_clusters = embedding.shape[1]
    directions = _normalize_rows(embedding)
    # Column pivoting selects rows that are nearly orthogonal to each other.
    pivots = qr(directions.T, mode="r", pivoting=True, check_finite=False)[1][:n_clusters]
    labels = (directions @ directions[pivots].T).argmax(axis=1)
    labels[pivots] = np.arange(n_clusters)
    for _ in range(_MAX_KMEANS_ITER):
        centroids = _normalize_rows(build_indicator_matrix(labels) @ directions)
        new_labels = (directions @ centroids.T).argmax(axis=1)
        has_empty_cluster = not np.bincount(new_labels, minlength=n_clusters).all()
        if has_empty_cluster or np.array_equal(new_labels, labels):
            break
        labels = new_labels
    return np.asarray(labels)


def refine_by_kmeans(x: Floats, labels: Integers) -> Integers:
    """Run Lloyd's iteration from `labels`, and drop any cluster that becomes empty."""
    for _ in range(_MAX_KMEANS_ITER):
        centroids = build_indicator_matrix(labels) @ x / np.bincount(labels)[:, None]
        similarities = x @ centroids.T - np.square(centroids).sum(axis=1) / 2
        previous, labels = labels, relabel_consecutively(similarities.argmax(axis=1))
        if np.array_equal(labels, previous):
            break
    return labels


def _normalize_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300))
