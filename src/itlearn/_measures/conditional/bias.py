"""An allowance for a function of the conditions that both regressions have missed.

Such a function biases the sum of the products of the residuals, by more standard errors the more
samples there are. Unlike a direct link, it also correlates the residual of x with the residuals of
y at neighbouring conditions, which measures it without a basis. All arrays have the samples on
their last axis.
"""

import numpy as np
from scipy.spatial import KDTree

from itlearn._utils.arrays import Floats
from itlearn._utils.threads import map_in_threads, split_range

_N_NEIGHBORS, _MAX_DIMS, _MAX_SINGLE_METRIC_DIMS = 8, 6, 3
_SEARCH_TOLERANCE = 2.0  # a neighbour may be 3 times as far as the exact one
_CHUNK_LENGTH = 4096
_JITTER = 1e-6  # in standard deviations; a tree cannot split tied samples
# Weaker evidence of bias suffices as the samples grow, since a bias is then more likely to matter.
_Z_THRESHOLD_FACTOR, _Z_THRESHOLD_EXPONENT = 4.4, -0.15  # 2 for 200 samples, and 1 for 20,000
_SHARED_Z_MARGIN = 1.5  # a product that exceeds the threshold by more makes every product suspect
# Neighbours are further apart in more dimensions, and so share less of a rough function.
_ATTENUATION_PER_DIM = 1.5


def estimate_bias_allowance(
    first: Floats, second: Floats, inputs: Floats, metric: Floats
) -> Floats:
    """Return a generous estimate of the magnitude of the bias of `first @ second.T`.

    It is 0 unless neighbours correlate significantly, and with the sign of that sum.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(metric)
    coordinates = inputs.T @ eigenvectors[:, -_MAX_DIMS:]
    coordinates += np.random.default_rng(0).uniform(0, _JITTER, coordinates.shape)
    n_dims, signs = coordinates.shape[1], np.sign(first @ second.T)
    # The learnt metric gives closer neighbours than the Euclidean one, unless it has missed the
    # function too. In few dimensions their geometric mean serves for both.
    scales = np.sqrt(np.maximum(eigenvalues[-_MAX_DIMS:] / eigenvalues[-1], 0))
    exponents = (0.5,) if n_dims <= _MAX_SINGLE_METRIC_DIMS else (1, 0)
    threshold = _Z_THRESHOLD_FACTOR * len(coordinates) ** _Z_THRESHOLD_EXPONENT
    allowance = np.zeros_like(signs)
    for exponent in exponents:
        means = _average_over_neighbors(second, coordinates * scales**exponent)
        stderr = np.sqrt(np.square(first) @ np.square(means).T)
        z_scores = signs * (first @ means.T) / (stderr + 1e-30)
        excess = np.maximum(z_scores, z_scores.max() - _SHARED_Z_MARGIN) - threshold
        allowance = np.maximum(allowance, excess * stderr)
    return np.asarray(allowance * (1 + _ATTENUATION_PER_DIM * (n_dims - 1)))


def _average_over_neighbors(features: Floats, points: Floats) -> Floats:
    """Return the mean of `features` over the approximate nearest neighbours of each point."""
    tree, by_sample = KDTree(points, 16, balanced_tree=False), features.T.copy()
    order = tree.indices  # queries in this order reuse the cache
    parts = map_in_threads(
        lambda rows: tree.query(points[order[rows]], _N_NEIGHBORS + 1, _SEARCH_TOLERANCE)[1],
        split_range(len(points), _CHUNK_LENGTH),
    )
    neighbors = np.concatenate(list(parts))[:, 1:]  # the nearest is the point itself
    means = np.empty_like(by_sample)
    means[order] = sum(by_sample.take(indices, axis=0) for indices in neighbors.T) / _N_NEIGHBORS
    return means.T
