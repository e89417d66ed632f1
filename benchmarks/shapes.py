"""Random labelled problems, on which the clustering defaults were developed. Label 0 is noise."""

from functools import partial

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import special_ortho_group


def draw_log_uniform(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def to_unit_vectors(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def add_noise(rng, points, std):
    return points + std * rng.normal(size=points.shape)


def rotate_randomly(rng, points):
    return points @ special_ortho_group.rvs(points.shape[1], random_state=rng)


def draw_curve_positions(rng, n_samples):
    """Return parameters in [0, 1] along a curve, either random or evenly spaced."""
    return rng.random(n_samples) if rng.random() < 0.6 else np.linspace(0, 1, n_samples)


def draw_centers(rng, radii, n_features=2):
    """Return the centres of loosely packed, non-overlapping balls of the given `radii`."""
    centers, extent = [np.zeros(n_features)], 1.0
    while len(centers) < len(radii):
        candidate, extent = rng.uniform(-extent, extent, n_features), extent * 1.01
        clearances = np.linalg.norm(centers - candidate, axis=1) - radii[: len(centers)]
        if clearances.min() > radii[len(centers)]:
            centers.append(candidate)
    return np.array(centers)


def make_isotropic_gaussians(rng):
    n_clusters, separation = draw_log_uniform(rng, 2, 36), rng.uniform(1.7, 3.2)
    n_samples = draw_log_uniform(rng, 30, 4000 // n_clusters)
    stds = rng.uniform(0.8, 1.2, n_clusters)
    centers = draw_centers(rng, separation * stds)
    return [
        add_noise(rng, np.tile(center, (n_samples, 1)), std)
        for center, std in zip(centers, stds, strict=True)
    ]


def make_anisotropic_gaussians(rng):
    n_clusters, n_features = draw_log_uniform(rng, 2, 12), rng.choice([2, 2, 3])
    axes = np.exp(rng.uniform(-1.2, 0.3, (n_clusters, n_features)))
    centers = draw_centers(rng, rng.uniform(1.4, 2.4) * axes.max(axis=1), n_features)
    return [
        center
        + rotate_randomly(rng, a * rng.normal(size=(draw_log_uniform(rng, 80, 400), n_features)))
        for center, a in zip(centers, axes, strict=True)
    ]


def make_imbalanced_gaussians(rng):
    stds = np.exp(rng.uniform(-1.5, 0.5, draw_log_uniform(rng, 2, 9)))
    centers = draw_centers(rng, rng.uniform(2.5, 4) * stds)
    return [
        add_noise(rng, np.tile(center, (draw_log_uniform(rng, 20, 1500), 1)), std)
        for center, std in zip(centers, stds, strict=True)
    ]


def make_heavy_tailed_clusters(rng):
    n_clusters, n_samples = draw_log_uniform(rng, 2, 16), draw_log_uniform(rng, 80, 300)
    return [
        center + rotate_randomly(rng, rng.standard_t(4, (n_samples, 2)) * rng.uniform(0.6, 1, 2))
        for center in draw_centers(rng, np.full(n_clusters, rng.uniform(2, 3.5)))
    ]


def make_elongated_gaussians(rng):
    """Return elongated clusters that are parallel, intersecting or radial."""
    n_clusters = rng.integers(2, 6)
    n_samples = draw_log_uniform(rng, 80, 500)
    kind = rng.integers(3)
    clusters = [
        rng.normal(size=(n_samples, 2)) * [1, rng.uniform(0.06, 0.14)] for _ in range(n_clusters)
    ]
    if kind == 0:
        return [p + np.array([0, 0.6 * i]) for i, p in enumerate(clusters)]
    clusters, span, shift = (clusters[:2], np.pi, 0) if kind == 1 else (clusters, 2 * np.pi, 2.2)
    angles = span * np.arange(len(clusters)) / len(clusters)
    return [
        (p + np.array([shift, 0])) @ to_unit_vectors(np.array([a, a + np.pi / 2]))
        for p, a in zip(clusters, angles, strict=True)
    ]


def make_rings(rng):
    n_samples, std = draw_log_uniform(rng, 120, 700), rng.uniform(0.02, 0.15)
    clusters = [
        add_noise(
            rng,
            (r + 1)
            * to_unit_vectors(
                2 * np.pi * draw_curve_positions(rng, n_samples + n_samples * r // 2)
            ),
            std,
        )
        for r in range(rng.integers(1, 4))
    ]
    if len(clusters) == 1 or rng.random() < 0.4:
        clusters.append(0.17 * rng.normal(size=(n_samples, 2)))
    return clusters


def make_moons(rng):
    n_samples, std = draw_log_uniform(rng, 100, 600), rng.uniform(0.04, 0.14)
    upper, lower = (
        to_unit_vectors(np.pi * draw_curve_positions(rng, m))
        for m in (n_samples, draw_log_uniform(rng, n_samples, 3 * n_samples))
    )
    return [add_noise(rng, upper, std), add_noise(rng, [1, 0.5] - lower, std)]


def make_spirals(rng):
    n_clusters = rng.integers(2, 5)
    n_samples = draw_log_uniform(rng, 120, 700)
    turns = rng.uniform(0.8, 1.6)
    t = 0.25 + turns * draw_curve_positions(rng, n_samples) ** rng.uniform(0.5, 1)
    std = rng.uniform(0, 0.1) / n_clusters
    return [
        add_noise(rng, t[:, None] * to_unit_vectors(2 * np.pi * (t + i / n_clusters)), std)
        for i in range(n_clusters)
    ]


def sample_unit_ball(rng, n_samples, power, is_regular):
    """Sample uniformly from the two-dimensional unit ball of the L-`power` norm."""
    points = rng.uniform(-1, 1, (6 * n_samples, 2))
    if is_regular:
        side = np.linspace(-1, 1, int(np.sqrt(1.3 * n_samples)))
        points = add_noise(rng, np.dstack(np.meshgrid(side, side)).reshape(-1, 2), 0.4 / len(side))
    return points[np.linalg.norm(points, power, axis=1) <= 1][: None if is_regular else n_samples]


def make_uniform_regions(rng):
    """Return a row of uniform clusters, with narrow gaps or small contacts between them."""
    power = rng.choice([1, 2, np.inf])
    is_regular = rng.random() < 0.5
    n_samples = draw_log_uniform(rng, 150, 600)
    gap, clusters, edge = rng.uniform(0.2, 0.4) if power > 2 else rng.uniform(0, 0.15), [], 0.0
    for radius in rng.uniform(0.55, 1.2, rng.integers(2, 6)):
        clusters.append(
            radius * sample_unit_ball(rng, int(n_samples * radius**2), power, is_regular)
            + [edge + radius, 0]
        )
        edge += 2 * radius + gap
    return clusters


def sample_random_shape(rng):
    n_samples, kind = draw_log_uniform(rng, 60, 400), rng.integers(5)
    t, std = 2 * draw_curve_positions(rng, n_samples) - 1, rng.uniform(0.01, 0.08)
    if kind == 0:
        return rng.uniform(0.1, 0.4, 2) * rng.normal(size=(n_samples, 2))
    if kind == 1:
        return sample_unit_ball(rng, n_samples, rng.choice([1, 2, np.inf]), False) * rng.uniform(
            0.3, 1, 2
        )
    if kind == 2:
        return add_noise(rng, to_unit_vectors(rng.uniform(1, np.pi) * t), std)
    return add_noise(rng, np.column_stack([t, (kind - 3) * 0.4 * np.sin(5 * t)]), std)


def make_mixed_shapes(rng, gap_range=(0.2, 0.5)):
    clusters, gap, extent = [sample_random_shape(rng)], rng.uniform(*gap_range), 0.5
    for _ in range(rng.integers(1, 7)):
        shape, tree = rotate_randomly(rng, sample_random_shape(rng)), KDTree(np.vstack(clusters))
        while tree.query(moved := shape + rng.uniform(-extent, extent, 2))[0].min() < gap:
            extent *= 1.02
        clusters.append(moved)
    return clusters


def make_arc_with_gaussians(rng):
    """Return an arc with Gaussian clusters close inside it."""
    n_samples, n_clusters = draw_log_uniform(rng, 80, 300), rng.integers(1, 3)
    arc = add_noise(
        rng,
        to_unit_vectors(rng.uniform(1.2, 2.8) * (2 * draw_curve_positions(rng, n_samples) - 1)),
        0.06,
    )
    centers = [[0.25, 0]] if n_clusters == 1 else [[0, 0.38], [0, -0.38]]
    return [
        arc,
        *(
            add_noise(rng, np.tile(center, (n_samples, 1)), rng.uniform(0.12, 0.19))
            for center in centers
        ),
    ]


def make_3d_manifolds(rng):
    n_samples = draw_log_uniform(rng, 200, 700)
    if rng.random() < 0.5:
        shell = rng.normal(size=(n_samples, 3))
        shell /= np.linalg.norm(shell, axis=1, keepdims=True)
        return [
            add_noise(rng, shell, 0.05),
            rng.uniform(0.05, 0.2) * rng.normal(size=(n_samples, 3)),
        ]
    rings = [
        np.pad(to_unit_vectors(2 * np.pi * rng.random(n_samples)), [(0, 0), (0, 1)])
        for _ in range(3)
    ]
    links = [h[:, [0, 2, 1]] if i % 2 else h for i, h in enumerate(rings)]
    return [add_noise(rng, h + np.array([1.35 * i, 0, 0]), 0.07) for i, h in enumerate(links)]


def make_tiny_distant_clusters(rng):
    """Return large clusters and a few tiny, distant ones."""
    clusters = (make_rings, make_moons, make_mixed_shapes)[rng.integers(3)](rng)
    points = np.vstack(clusters)
    extent, angles = np.ptp(points, axis=0).max(), rng.permutation(6)[: rng.integers(1, 4)]
    for center in points.mean(axis=0) + extent * to_unit_vectors(angles):
        clusters.append(
            add_noise(rng, np.tile(center, (draw_log_uniform(rng, 3, 20), 1)), 0.015 * extent)
        )
    return clusters


def make_high_dimensional_clusters(rng):
    """Return skewed, anisotropic clusters with 4 to 64 features."""
    n_clusters = draw_log_uniform(rng, 2, 11)
    n_features = draw_log_uniform(rng, 4, 65)
    clusters = []
    for center in (
        rng.normal(size=(n_clusters, n_features)) * rng.uniform(3.5, 6) / np.sqrt(n_features)
    ):
        z = rng.normal(size=(draw_log_uniform(rng, 50, 400), n_features))
        z[:, 1] += rng.uniform(0, 0.5) * (z[:, 0] ** 2 - 1)
        clusters.append(
            center
            + rotate_randomly(rng, z * rng.uniform(1.2, 2.2) / np.arange(1, n_features + 1) ** 0.5)
        )
    return clusters


def make_overlapping_gaussians(rng):
    """Return large Gaussian clusters that overlap heavily."""
    n_clusters, separation = draw_log_uniform(rng, 2, 20), rng.uniform(1.4, 1.8)
    axes = rng.uniform(0.6, 1.1, (n_clusters, 2))
    n_samples = min(draw_log_uniform(rng, 2000, 5000) // n_clusters, 1500)
    centers = draw_centers(rng, separation * axes.max(axis=1))
    return [
        center + rotate_randomly(rng, a * rng.normal(size=(n_samples, 2)))
        for center, a in zip(centers, axes, strict=True)
    ]


def make_thin_curves(rng):
    """Return thin curves that are sampled at random, so that each has random gaps."""
    clusters = []
    for center in draw_centers(rng, np.full(rng.integers(2, 6), 1.2)):
        t = rng.random(draw_log_uniform(rng, 150, 900)) * rng.uniform(3, 9)
        clusters.append(add_noise(rng, center + to_unit_vectors(t), rng.choice([0.001, 0.01])))
    return clusters


def make_radial_clusters(rng):
    """Return radial clusters that start near one centre and have long tails."""
    n_clusters = rng.integers(2, 6)
    n_samples = draw_log_uniform(rng, 100, 600)
    std = rng.uniform(0.003, 0.05)
    lengths = rng.uniform(0, 0.2) + rng.gamma(rng.uniform(1.2, 3), 0.5, (n_clusters, n_samples, 1))
    directions = to_unit_vectors(
        2 * np.pi * (np.arange(n_clusters) + rng.uniform(0, 0.3, n_clusters)) / n_clusters
    )
    return [
        add_noise(rng, t * direction, std) for t, direction in zip(lengths, directions, strict=True)
    ]


def make_split_grid(rng):
    """Return a jittered grid, as in manually drawn data, divided by a narrow gap."""
    side = np.linspace(-1, 1, rng.integers(22, 45))
    step = side[1] - side[0]
    x = add_noise(
        rng, np.dstack(np.meshgrid(side, side)).reshape(-1, 2), rng.uniform(0.1, 0.25) * step
    )
    x = x[np.linalg.norm(x, axis=1) < 1]
    if rng.random() < 0.5:
        depth = np.linalg.norm(x - [0, rng.uniform(0.3, 0.7)], axis=1) - rng.uniform(0.55, 0.75)
    else:
        depth = x[:, 1] + rng.uniform(0, 0.3) * np.sin(3 * x[:, 0])
    is_kept = (np.abs(depth) > rng.uniform(0.45, 0.8) * step) | (rng.random(len(x)) < 0.1)
    return [x[is_kept & (depth < 0)], x[is_kept & (depth >= 0)]]


def make_skewed_clusters(rng):
    """Return adjacent gamma-distributed clusters."""
    n_clusters = draw_log_uniform(rng, 2, 9)
    n_features = rng.choice([2, 2, 3, 5])
    shape = rng.uniform(1.5, 6)
    return [
        center
        + rotate_randomly(
            rng,
            (rng.gamma(shape, size=(draw_log_uniform(rng, 80, 600), n_features)) - shape)
            / shape**0.5,
        )
        for center in draw_centers(rng, np.full(n_clusters, rng.uniform(1.8, 3)), n_features)
    ]


def make_curved_clusters(rng):
    """Return adjacent thick, parabolic clusters."""
    clusters, n_samples = [], draw_log_uniform(rng, 100, 500)
    for center in draw_centers(rng, np.full(rng.integers(2, 5), rng.uniform(1.2, 1.8))):
        t = rng.normal(size=n_samples) if rng.random() < 0.5 else rng.uniform(-1.7, 1.7, n_samples)
        curve = np.column_stack([t, rng.uniform(0.1, 0.5) * (t**2 - 1)])
        clusters.append(
            center + rotate_randomly(rng, add_noise(rng, curve, rng.uniform(0.15, 0.35)))
        )
    return clusters


def make_line_segments(rng):
    """Return line segments, uniform or unimodal along their length, that may intersect."""
    n_samples = draw_log_uniform(rng, 80, 600)
    std = rng.uniform(0.02, 0.12)
    concentration = rng.uniform(1, 4)
    return [
        center
        + rotate_randomly(
            rng,
            add_noise(
                rng, (4 * rng.beta(concentration, concentration, (n_samples, 1)) - 2) * [1, 0], std
            ),
        )
        for center in rng.uniform(-1, 1, (rng.integers(2, 5), 2)) * rng.uniform(0, 2)
    ]


def make_nested_gaussians(rng):
    """Return dense Gaussian clusters within or beside a sparse one."""
    centers = draw_centers(rng, np.full(rng.integers(1, 4), 0.7)) + rng.normal(size=2)
    dense = [
        add_noise(rng, np.tile(center, (draw_log_uniform(rng, 80, 300), 1)), rng.uniform(0.1, 0.2))
        for center in centers
    ]
    return [
        *dense,
        rng.uniform(1.2, 2, 2) * rng.normal(size=(draw_log_uniform(rng, 80, 300), 2)),
    ]


def make_single_cluster(rng):
    if rng.random() < 0.3:
        return [rng.normal(size=(draw_log_uniform(rng, 50, 2000), draw_log_uniform(rng, 2, 30)))]
    return [
        sample_random_shape(rng)
        if rng.random() < 0.6
        else sample_unit_ball(rng, draw_log_uniform(rng, 200, 3000), 2, False)
    ]


def make_adjacent_clusters(rng):
    """Return small, unequal clusters that overlap: Gaussian, uniform, heavy-tailed or skewed."""
    n_clusters, n_features = draw_log_uniform(rng, 2, 11), rng.choice([2, 2, 2, 2, 2, 3, 4, 7])
    mean_size, separation = draw_log_uniform(rng, 25, 200), rng.uniform(1.25, 2)
    stds = np.exp(rng.uniform(-1, 1, n_clusters) * rng.choice([0, 0.3, 0.7]))
    anisotropy, imbalance = rng.choice([0, 0.4, 1.2]), rng.choice([0, 0.5, 1])
    draw_noise = (
        rng.standard_normal,
        rng.standard_normal,
        lambda shape: rng.uniform(-1.6, 1.6, shape),
        lambda shape: 0.8 * rng.standard_t(6, shape),
        lambda shape: (rng.gamma(4, size=shape) - 4) / 2,
    )[rng.integers(5)]
    clusters = []
    for center, std in zip(draw_centers(rng, separation * stds, n_features), stds, strict=True):
        noise = draw_noise((int(mean_size * np.exp(imbalance * rng.uniform(-1, 1))), n_features))
        axes = std * np.exp(-anisotropy * rng.random(n_features))
        clusters.append(center + rotate_randomly(rng, noise * axes))
    return clusters


def make_structureless_sample(rng):
    """Return one Gaussian, uniform or skewed cluster, with equal or unequal axes."""
    shape = draw_log_uniform(rng, 20, 4000), rng.choice([1, 1, 2, 2, 2, 2, 3, 3, 5, 10, 40])
    distribution = rng.choice(["normal", "normal", "uniform", "uniform", "uniform", "exponential"])
    axes = np.exp(rng.choice([0, 1]) * rng.uniform(-1, 1, shape[1]))
    return [axes * getattr(rng, distribution)(size=shape)]


def make_touching_shapes(rng):
    """Return shapes whose gaps are about as wide as the distances between neighbouring rows."""
    return make_mixed_shapes(rng, gap_range=(0.04, 0.16))


def make_sparse_shapes(rng):
    """Return rings, curves or other shapes with at most 150 rows in the largest cluster."""
    families = make_rings, make_moons, make_arc_with_gaussians, make_mixed_shapes
    clusters = families[rng.integers(len(families))](rng)
    step = -(-max(map(len, clusters)) // draw_log_uniform(rng, 60, 150))
    return [points[::step] for points in clusters]


def make_many_small_clusters(rng):
    """Return 8 to 30 Gaussian or uniform clusters of 10 to 60 rows."""
    stds, n_features = rng.uniform(0.7, 1.3, draw_log_uniform(rng, 8, 31)), rng.choice([2, 2, 3, 5])
    draw_noise = rng.standard_normal if rng.random() < 0.6 else partial(rng.uniform, -1.6, 1.6)
    centers = draw_centers(rng, rng.uniform(1.7, 3) * stds, n_features)
    return [
        center + std * draw_noise((draw_log_uniform(rng, 10, 60), n_features))
        for center, std in zip(centers, stds, strict=True)
    ]


def make_multivariate_classes(rng):
    """Return unequal classes with 4 to 30 correlated features, heavy-tailed or skewed."""
    n_clusters, n_features = draw_log_uniform(rng, 2, 9), draw_log_uniform(rng, 4, 31)
    mean_size, degrees_of_freedom = draw_log_uniform(rng, 30, 200), rng.choice([4, 8, 100])
    axes = np.arange(1, n_features + 1) ** -rng.uniform(0.2, 0.8)
    skewness, clusters = rng.choice([0.01, 0.2, 0.4]), []
    centers = rng.normal(size=(n_clusters, n_features)) * axes
    centers *= rng.uniform(3, 7) / np.median(pdist(centers))
    for center in centers:
        n_samples = int(mean_size * np.exp(rng.uniform(-0.7, 0.7)))
        noise = np.expm1(skewness * rng.normal(size=(n_samples, n_features))) / skewness
        noise /= np.sqrt(rng.chisquare(degrees_of_freedom, (n_samples, 1)) / degrees_of_freedom)
        clusters.append(center + rng.uniform(0.6, 1.2) * rotate_randomly(rng, noise * axes))
    return clusters


def make_single_grid(rng):
    """Return one jittered grid in two or three dimensions."""
    n_features = rng.integers(2, 4)
    side = draw_log_uniform(rng, 80, 700) ** (1 / n_features)
    shape = np.round(side * rng.uniform(0.8, 1.25, n_features)).astype(int)
    return [add_noise(rng, np.argwhere(np.ones(shape)), rng.uniform(0.02, 0.25))]


def make_single_skewed_cluster(rng):
    """Return one gamma-distributed cluster, whose tails have random gaps."""
    shape = draw_log_uniform(rng, 30, 800), rng.choice([1, 1, 2, 2, 3, 5])
    return [rng.gamma(rng.uniform(1, 3), size=shape)]


def make_small_gaussians(rng):
    """Return adjacent Gaussian clusters of equal variance, with 20 to 80 rows each."""
    radii = np.full(rng.integers(2, 10), rng.uniform(1.7, 2.4))
    n_samples = draw_log_uniform(rng, 20, 80)
    return [center + rng.normal(size=(n_samples, 2)) for center in draw_centers(rng, radii)]


# A family's index is part of its random seed.
FAMILIES = (
    make_isotropic_gaussians,
    make_anisotropic_gaussians,
    make_imbalanced_gaussians,
    make_heavy_tailed_clusters,
    make_elongated_gaussians,
    make_rings,
    make_moons,
    make_spirals,
    make_uniform_regions,
    make_mixed_shapes,
    make_arc_with_gaussians,
    make_3d_manifolds,
    make_tiny_distant_clusters,
    make_high_dimensional_clusters,
    make_overlapping_gaussians,
    make_thin_curves,
    make_radial_clusters,
    make_split_grid,
    make_single_cluster,
    make_skewed_clusters,
    make_curved_clusters,
    make_line_segments,
    make_nested_gaussians,
    make_adjacent_clusters,
    make_structureless_sample,
    make_touching_shapes,
    make_sparse_shapes,
    make_many_small_clusters,
    make_multivariate_classes,
    make_single_grid,
    make_single_skewed_cluster,
    make_small_gaussians,
)
SINGLE_CLUSTER_FAMILIES = (make_single_cluster, make_structureless_sample)


def make_problem(family, seed):
    """Return points and labels. One problem in five has 4% of uniform noise."""
    rng = np.random.default_rng([FAMILIES.index(family), seed])
    clusters = family(rng)
    x, y = np.vstack(clusters), np.repeat(np.arange(len(clusters)) + 1, [len(p) for p in clusters])
    if seed % 5 == 4 and family is not make_tiny_distant_clusters:
        noise = rng.uniform(x.min(axis=0), x.max(axis=0), (len(x) // 25, x.shape[1]))
        x, y = np.vstack([x, noise]), np.pad(y, (0, len(noise)))
    order = rng.permutation(len(x))
    return x[order], y[order]
