"""Distributions whose mutual information or entropy is known exactly.

A task is a family, a name and a function of a generator and a size that gives the samples and the
true value. Defaults were chosen on `tuning=True`; the other tasks have other sizes, strengths and
transforms, and are the ones reported.
"""

from functools import cache, partial

import numpy as np
from scipy import stats
from scipy.special import digamma, gammaln, logsumexp, ndtr


def make_dense_correlation(dx, dy, rho):
    return np.full((dx + dy, dx + dy), rho) + (1 - rho) * np.eye(dx + dy)


def make_sparse_correlation(dx, dy, rho, pairs):
    matrix, i = np.eye(dx + dy), np.arange(min(pairs, dx, dy))
    matrix[i, dx + i] = matrix[dx + i, i] = rho
    return matrix


def make_factor_correlation(dx, dy, strength, rank):
    loadings = strength * np.random.default_rng([dx, dy, rank]).normal(size=(dx + dy, rank))
    matrix = loadings @ loadings.T + np.eye(dx + dy)
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


def compute_elliptical_entropy(scatter, df):
    n_dims, half_log_det = len(scatter), np.linalg.slogdet(scatter)[1] / 2
    if df is None:
        return half_log_det + n_dims / 2 * np.log(2 * np.pi * np.e)
    shape = gammaln(df / 2) - gammaln((df + n_dims) / 2) + n_dims / 2 * np.log(df * np.pi)
    return half_log_det + shape + (df + n_dims) / 2 * (digamma((df + n_dims) / 2) - digamma(df / 2))


def draw_elliptical(scatter, df, rng, n_samples):
    x = rng.normal(size=(n_samples, len(scatter))) @ np.linalg.cholesky(scatter).T
    x /= 1 if df is None else np.sqrt(rng.chisquare(df, (n_samples, 1)) / df)
    return x, compute_elliptical_entropy(scatter, df)


def draw_elliptical_pair(scatter, dx, df, rng, n_samples):
    both, joint = draw_elliptical(scatter, df, rng, n_samples)
    marginals = compute_elliptical_entropy(scatter[:dx, :dx], df) + compute_elliptical_entropy(
        scatter[dx:, dx:], df
    )
    return both[:, :dx], both[:, dx:], marginals - joint


def draw_uniform_noise_pair(n_dims, size, rng, n_samples):
    x = rng.uniform(size=(n_samples, n_dims))
    per_column = size - np.log(2 * size) if size <= 0.5 else 1 / (4 * size)
    return x, x + rng.uniform(-size, size, (n_samples, n_dims)), n_dims * per_column


def draw_nonlinear_pair(curve, n_dims, active, noise, rng, n_samples):
    """Draw y as Gaussian noise, plus `curve(x)` in the first `active` columns."""
    x, y = rng.normal(size=(2, n_samples, n_dims))
    y[:, :active] = curve(x[:, :active]) + noise * y[:, :active]
    return x, y, active * compute_curve_information(curve, noise)


@cache
def compute_curve_information(curve, noise):
    """Integrate the information between a standard normal x and `curve(x)` plus Gaussian noise."""
    heights = curve(stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000))
    grid, step = np.linspace(
        heights.min() - 6 * noise, heights.max() + 6 * noise, 1500, retstep=True
    )
    density = np.array([np.exp(-0.5 * ((g - heights) / noise) ** 2).mean() for g in grid])
    density /= density.sum() * step
    return -step * density @ np.log(density + 1e-300) - stats.norm.entropy(scale=noise)


def draw_clusters(n_dims, count, distance, rng, n_samples):
    """Draw Gaussian clusters; also return a Monte Carlo entropy function of any columns."""
    centers = distance * np.random.default_rng([n_dims, count]).normal(size=(count, n_dims))

    def compute_log_density(x, columns):
        squares = np.square(x[:, None, columns] - centers[:, columns]).sum(axis=2)
        return logsumexp(-squares / 2, axis=1) - np.log(count * (2 * np.pi) ** (len(columns) / 2))

    x = centers[rng.integers(count, size=n_samples + 200_000)] + rng.normal(
        size=(n_samples + 200_000, n_dims)
    )
    return x[:n_samples], lambda columns: -compute_log_density(x[n_samples:], columns).mean()


def draw_cluster_pair(n_dims, count, distance, rng, n_samples):
    x, entropy = draw_clusters(2 * n_dims, count, distance, rng, n_samples)
    first, second = np.arange(n_dims), np.arange(n_dims, 2 * n_dims)
    return (
        x[:, :n_dims],
        x[:, n_dims:],
        entropy(first) + entropy(second) - entropy(np.arange(2 * n_dims)),
    )


def apply_spiral(x, speed=1.0, plane=0):
    """Rotate one plane by an angle that grows with the distance from the origin."""
    angle, out = speed * np.square(x).mean(axis=1), x.copy()
    a, b = plane, (plane + 1) % x.shape[1]
    out[:, a] = np.cos(angle) * x[:, a] - np.sin(angle) * x[:, b]
    out[:, b] = np.sin(angle) * x[:, a] + np.cos(angle) * x[:, b]
    return out


def apply_shear(x, nonlinearity):
    """Add `nonlinearity` of each column to the next, which preserves volume."""
    return x + np.c_[np.zeros(len(x)), nonlinearity(x[:, :-1])]


def make_mixing_matrix(n_dims):
    rng = np.random.default_rng(n_dims)
    return stats.ortho_group.rvs(n_dims, random_state=rng) * rng.uniform(0.5, 2, n_dims)


def make_bimodal(x):
    return x + 3 * np.tanh(4 * (x - 0.4))


def draw_warped_pair(task, warp_x, warp_y, rng, n_samples):
    x, y, true_value = task(rng, n_samples)
    return warp_x(x), warp_y(y), true_value


def generate_information_tasks(tuning):
    sizes = (1, 3, 5, 25) if tuning else (1, 2, 4, 10, 20, 50)
    rho, df, noises = (0.8, 2, (0.1, 0.75)) if tuning else (0.7, 3, (0.05, 0.4))
    curves = [np.square] if tuning else [np.abs, lambda x: np.sin(2 * x)]
    by_column = (
        [ndtr, lambda x: x * np.abs(x) ** 0.5]
        if tuning
        else [np.exp, lambda x: x + np.sin(x) * 0.9]
    )
    nonlinearity = np.square if tuning else lambda x: 1.5 * np.sin(1.5 * x)
    for n_dims in sizes:
        scatters = {"sparse": make_sparse_correlation(n_dims, n_dims, rho, 2 if tuning else 3)}
        scatters["dense"] = make_dense_correlation(n_dims, n_dims, 0.5 if tuning else 0.35)
        if n_dims > 1:
            scatters["factors"] = make_factor_correlation(n_dims, n_dims, 0.6, 2 if tuning else 3)
        for name, scatter in scatters.items():
            yield (
                "Gaussian",
                f"{name} {n_dims}",
                partial(draw_elliptical_pair, scatter, n_dims, None),
            )
            yield "Student", f"{name} {n_dims}", partial(draw_elliptical_pair, scatter, n_dims, df)
        base = partial(draw_elliptical_pair, scatters["sparse"], n_dims, None)
        yield "warped columns", f"{n_dims}", partial(draw_warped_pair, base, *by_column)
        yield (
            "multimodal",
            f"margins {n_dims}",
            partial(draw_warped_pair, base, make_bimodal, make_bimodal),
        )
        if n_dims <= 10:
            yield (
                "multimodal",
                f"clusters {n_dims}",
                partial(draw_cluster_pair, n_dims, 4 + tuning, 2.0),
            )
        if n_dims <= 5:
            for size in noises:
                yield (
                    "additive noise",
                    f"uniform {size} {n_dims}",
                    partial(draw_uniform_noise_pair, n_dims, size),
                )
        for i, curve in enumerate(curves):
            task = partial(draw_nonlinear_pair, curve, n_dims, min(n_dims, 2), 0.3)
            yield "additive noise", f"curve {i} {n_dims}", task
        if n_dims > 1:
            speed = 1.0 if tuning else 0.8
            spirals = (
                partial(apply_spiral, speed=speed),
                partial(apply_spiral, speed=speed, plane=1),
            )
            sheared = partial(apply_shear, nonlinearity=nonlinearity)

            def apply_mixing(x, matrix=make_mixing_matrix(n_dims)):  # noqa: B008
                return np.sinh(x) @ matrix

            yield "warped vectors", f"spiral {n_dims}", partial(draw_warped_pair, base, *spirals)
            yield (
                "warped vectors",
                f"shear {n_dims}",
                partial(draw_warped_pair, base, sheared, sheared),
            )
            yield (
                "warped vectors",
                f"mixed {n_dims}",
                partial(draw_warped_pair, base, apply_mixing, apply_mixing),
            )


def draw_independent_columns(distribution, n_dims, mix, rng, n_samples):
    matrix = make_mixing_matrix(n_dims) if mix else np.eye(n_dims)
    x = distribution.rvs((n_samples, n_dims), random_state=rng) @ matrix
    return x, n_dims * float(distribution.entropy()) + np.linalg.slogdet(matrix)[1]


def draw_warped(task, warp, rng, n_samples):
    x, true_value = task(rng, n_samples)
    return warp(x), true_value


def draw_clusters_with_entropy(n_dims, count, rng, n_samples):
    x, entropy = draw_clusters(n_dims, count, 3.0, rng, n_samples)
    return x, entropy(np.arange(n_dims))


def generate_entropy_tasks(tuning):
    distributions = (
        {"uniform": stats.uniform(), "exponential": stats.expon(), "Laplace": stats.laplace()}
        if tuning
        else {"beta": stats.beta(1, 3), "log-normal": stats.lognorm(1), "gamma": stats.gamma(2)}
    )
    nonlinearity = np.square if tuning else lambda x: 1.5 * np.sin(1.5 * x)
    for n_dims in (1, 3, 8) if tuning else (1, 2, 5, 10):
        scatter = make_dense_correlation(n_dims, 0, 0.5 if tuning else 0.7)
        gaussian = partial(draw_elliptical, scatter, None)
        yield "Gaussian", f"{n_dims}", gaussian
        yield "Student", f"{n_dims}", partial(draw_elliptical, scatter, 2 if tuning else 3)
        yield "multimodal", f"{n_dims}", partial(draw_clusters_with_entropy, n_dims, 4 + tuning)
        for name, distribution in distributions.items():
            yield (
                "independent columns",
                f"{name} {n_dims}",
                partial(draw_independent_columns, distribution, n_dims, False),
            )
            if n_dims > 1:
                yield (
                    "mixed columns",
                    f"{name} {n_dims}",
                    partial(draw_independent_columns, distribution, n_dims, True),
                )
        if n_dims > 1:
            yield "warped vectors", f"spiral {n_dims}", partial(draw_warped, gaussian, apply_spiral)
            yield (
                "warped vectors",
                f"shear {n_dims}",
                partial(draw_warped, gaussian, partial(apply_shear, nonlinearity=nonlinearity)),
            )


def draw_shifted_gaussians(n_dims, shift, rng, n_samples):
    p, q = rng.normal(size=(2, n_samples, n_dims))
    return p, q + shift, n_dims * shift**2 / 2


def generate_coverage_tasks():
    """Yield names, each with a measure and a task. Only the parabola informed the defaults."""
    information = {
        "Gaussian, correlation 0.7": partial(
            draw_elliptical_pair, make_dense_correlation(1, 1, 0.7), 1, None
        ),
        "Student, 4 degrees of freedom": partial(
            draw_elliptical_pair, make_dense_correlation(1, 1, 0.7), 1, 4
        ),
        "parabola": partial(draw_nonlinear_pair, np.square, 1, 1, 0.5),
        "cosine": partial(draw_nonlinear_pair, np.cos, 1, 1, 0.3),
        "exponential": partial(draw_nonlinear_pair, np.exp, 1, 1, 1.0),
        "uniform noise": partial(draw_uniform_noise_pair, 1, 0.3),
        "wide uniform noise": partial(draw_uniform_noise_pair, 1, 1.0),
        "uniform noise, two columns a side": partial(draw_uniform_noise_pair, 2, 0.3),
    }
    for name, task in information.items():
        yield f"Information: {name}", ("mutual_information", task)
    yield "Entropy: gamma", ("entropy", partial(draw_independent_columns, stats.gamma(2), 1, False))
    yield "Divergence: shifted Gaussians", ("divergence", partial(draw_shifted_gaussians, 1, 0.8))
