"""Random clustering problems that were not used to develop the defaults.

Their clusters are adjacent, small, unequal or elongated. Each family returns one array per cluster.
"""

import numpy as np
from sklearn import datasets

from benchmarks.shapes import (
    add_noise,
    draw_centers,
    draw_log_uniform,
    rotate_randomly,
    sample_unit_ball,
    to_unit_vectors,
)


def make_square_of_gaussians(rng):
    """Return four Gaussian clusters at the corners of a square, one up to ten times as large."""
    side, size = rng.uniform(3, 5), draw_log_uniform(rng, 50, 250)
    sizes = [size * draw_log_uniform(rng, 1, 11), size, size, size]
    corners = side * np.argwhere(np.ones((2, 2)))
    return [corner + rng.normal(size=(n, 2)) for corner, n in zip(corners, sizes, strict=True)]


def make_lattice_of_triangular_clusters(rng):
    """Return clusters with triangular marginal distributions, whose supports overlap."""
    spacing, size = rng.uniform(1.4, 1.9), draw_log_uniform(rng, 40, 150)
    centers = spacing * np.argwhere(np.ones(rng.integers(2, 4, 2)))
    return [center + rng.triangular(-1, 0, 1, (size, 2)) for center in centers]


def make_small_sample(rng):
    """Return clusters of 12 to 50 rows."""
    n_features, stds = rng.choice([2, 2, 3, 4]), rng.uniform(0.6, 1.4, rng.integers(2, 7))
    return [
        center + std * rng.normal(size=(draw_log_uniform(rng, 12, 50), n_features))
        for center, std in zip(draw_centers(rng, 2.2 * stds, n_features), stds, strict=True)
    ]


def make_random_ellipses(rng):
    """Return elongated Gaussian clusters at random positions, so that some overlap."""
    n_clusters = rng.integers(3, 11)
    return [
        center
        + rotate_randomly(
            rng, rng.normal(size=(draw_log_uniform(rng, 30, 300), 2)) * [1, rng.uniform(0.15, 0.6)]
        )
        for center in rng.uniform(0, 4 * n_clusters**0.5, (n_clusters, 2))
    ]


def make_adjacent_discs(rng):
    """Return uniform discs of unequal sizes and densities that nearly touch."""
    radii = rng.uniform(0.4, 1.5, rng.integers(2, 8))
    return [
        center + radius * sample_unit_ball(rng, draw_log_uniform(rng, 50, 400), 2, False)
        for center, radius in zip(draw_centers(rng, radii), radii, strict=True)
    ]


def make_face(rng):
    """Return two Gaussian clusters, a bar and a parabola, sometimes inside a ring."""
    size, std = draw_log_uniform(rng, 30, 250), rng.uniform(0.05, 0.13)
    t = rng.uniform(-1, 1, 2 * size)
    clusters = [
        *(add_noise(rng, np.tile([side, 1.0], (size, 1)), 1.5 * std) for side in (-0.8, 0.8)),
        add_noise(rng, np.outer(rng.uniform(0, 0.75, size), [0, 1]), std / 2),
        add_noise(rng, np.column_stack([t, t**2 - 1]), std),
    ]
    ring = add_noise(rng, 2.3 * to_unit_vectors(2 * np.pi * rng.random(4 * size)), std)
    return [*clusters, ring] if rng.random() < 0.5 else clusters


def make_waves(rng):
    """Return parallel sinusoidal bands."""
    size, std = draw_log_uniform(rng, 150, 600), rng.uniform(0.08, 0.2)
    return [
        add_noise(rng, np.column_stack([t, 0.6 * np.sin(t) + 1.3 * offset]), std)
        for offset, t in enumerate(rng.uniform(0, 7, (rng.integers(2, 5), size)))
    ]


def make_laplace_clusters(rng):
    """Return Laplace-distributed clusters with geometrically decreasing sizes."""
    n_features, n_clusters = rng.choice([2, 3, 6]), rng.integers(2, 7)
    centers = draw_centers(rng, np.full(n_clusters, rng.uniform(2.5, 4)), n_features)
    return [
        center + rng.laplace(size=(int(400 * 0.6**index), n_features))
        for index, center in enumerate(centers)
    ]


def make_hypercube_classes(rng):
    """Return scikit-learn's correlated classes on a hypercube, with uninformative features."""
    n_clusters = int(rng.integers(2, 7))
    x, y = datasets.make_classification(
        n_clusters * draw_log_uniform(rng, 40, 200),
        n_features=int(rng.integers(7, 20)),
        n_informative=5,
        n_classes=n_clusters,
        n_clusters_per_class=1,
        class_sep=rng.uniform(1.5, 2.5),
        flip_y=0,
        random_state=int(rng.integers(2**31)),
    )
    return [x[y == label] for label in range(n_clusters)]


def make_factor_model_clusters(rng):
    """Return clusters in three latent factors, observed through 6 to 30 nonlinear features."""
    loadings = rng.normal(size=(3, draw_log_uniform(rng, 6, 30)))
    centers = draw_centers(rng, np.full(rng.integers(2, 6), rng.uniform(1.8, 2.6)), 3)
    factors = [center + rng.normal(size=(draw_log_uniform(rng, 40, 250), 3)) for center in centers]
    return [np.logaddexp(0, add_noise(rng, z @ loadings, 1) / 4) for z in factors]


FAMILIES = (
    make_square_of_gaussians,
    make_lattice_of_triangular_clusters,
    make_small_sample,
    make_random_ellipses,
    make_adjacent_discs,
    make_face,
    make_waves,
    make_laplace_clusters,
    make_hypercube_classes,
    make_factor_model_clusters,
)


def make_problem(family, seed):
    """Return points, and labels that count from 1."""
    clusters = family(np.random.default_rng([FAMILIES.index(family), seed, 1]))
    sizes = [len(points) for points in clusters]
    return np.vstack(clusters), np.repeat(np.arange(len(clusters)) + 1, sizes)
