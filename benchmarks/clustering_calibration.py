"""Fit the coefficients of `itlearn._cluster.separation`, and print them.

The objective is the mean adjusted Rand index with the count chosen, smoothed by a softmax over the
candidates' scores. The fit starts from zero, and uses no data that `benchmarks.clustering` reports
on. Each problem's candidates are cached in `CACHE_DIRECTORY`; delete it after changing a problem,
the search or a statistic.
"""

import pickle
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from benchmarks import clustering, shapes
from itlearn import DivergenceClustering
from itlearn._cluster import divergence, partition_search
from itlearn._cluster.separation import DENSITY_COEFFICIENTS, GAUSSIAN_COEFFICIENTS

MODELS = (DENSITY_COEFFICIENTS, GAUSSIAN_COEFFICIENTS)
TEMPERATURES = (0.4, 0.15)
L2_PENALTY = 1e-4
MIN_LOG_ODDS = -8  # a candidate with a weaker boundary cannot be selected
CACHE_DIRECTORY = Path("build/clustering_calibration")
# These guide the search for candidates, so that the result does not depend on the values in
# `MODELS`. They are rounded from an earlier fit to generated problems alone.
SEARCH_COEFFICIENTS = ((-5, 0.8, 0.7, 5.5, -0.4, 11, 2), (-5, 0.7, 0.9, 3, 9, -7, 0.5, 0.6))
COUNT_MARGIN = 1  # below the estimator's, which shortens the search on each problem
DEFAULT_N_SEEDS = 6
N_SEEDS = {
    shapes.make_isotropic_gaussians: 4,
    shapes.make_overlapping_gaussians: 4,
    shapes.make_3d_manifolds: 4,
    shapes.make_single_cluster: 20,
    shapes.make_adjacent_clusters: 80,
    shapes.make_structureless_sample: 80,
    shapes.make_touching_shapes: 25,
    shapes.make_sparse_shapes: 30,
    shapes.make_many_small_clusters: 10,
    shapes.make_multivariate_classes: 40,
    shapes.make_single_grid: 25,
    shapes.make_single_skewed_cluster: 40,
    shapes.make_small_gaussians: 30,
}
# In the format of `clustering.SMALL_TABLES`.
TRAINING_TABLES = (
    ("dslabs", "olive", "area", []),
    ("MASS", "crabs", "sp", ["index"]),
    ("MASS", "fgl", "type", []),
    ("MASS", "Cushings", "Type", []),
    ("heplots", "Diabetes", "group", []),
    ("ISLR", "Auto", "cylinders", ["year", "origin"]),
    ("modeldata", "leaf_id_flavia", "species", []),
    (
        "Stat2Data",
        "Hawks",
        "Species",
        ["Month", "Day", "Year", "StandardTail", "Tarsus", "WingPitFat", "KeelFat", "Crop"],
    ),
)


class Candidate(NamedTuple):
    n_clusters: int
    rand_index: float  # of the partition that is returned if this count is selected
    density_statistics: np.ndarray  # (n_boundaries, n_coefficients)
    gaussian_statistics: np.ndarray  # likewise; 0 where that model does not apply


def generate_problems():
    """Yield the name, the rows and the labels of each training problem."""
    for family in shapes.FAMILIES:
        for seed in range(N_SEEDS.get(family, DEFAULT_N_SEEDS)):
            yield f"{family.__name__}-{seed}", *shapes.make_problem(family, seed)
    for name, (x, y) in clustering.load_r_tables(TRAINING_TABLES).items():
        yield f"unscaled-{name}", x, y
        yield f"standardised-{name}", scale(x), y


def load_candidates(name, x, y):
    """Return the candidates under `SEARCH_COEFFICIENTS`, from the cache if it has `name`."""
    path = CACHE_DIRECTORY / f"{name}.pickle"
    if not path.exists():
        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(partition_search, "_COUNT_MARGIN", COUNT_MARGIN))
            for model, values in zip(MODELS, SEARCH_COEFFICIENTS, strict=True):
                stack.enter_context(mock.patch.dict(model, zip(model, values, strict=True)))
            candidates = collect_candidates(x, y)
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(list(map(tuple, candidates))))
    return list(map(Candidate._make, pickle.loads(path.read_bytes())))


def collect_candidates(x, y):
    """Fit the estimator, and return the statistics of every candidate that it considered."""
    searches, jittered = [], []

    def record(function, results):
        return lambda *args: results.append(function(*args)) or results[-1]

    with mock.patch.multiple(
        divergence,
        PartitionSearch=record(divergence.PartitionSearch, searches),
        dequantize_rows=record(divergence.dequantize_rows, jittered),
    ):
        counts = DivergenceClustering(max_samples=len(x), verbose=False).fit(x).counts_
    pool, y = searches[0].pool, y[np.unique(x, axis=0, return_index=True)[1]][jittered[0][1]]
    gaussian_partitions, candidates = pool.find_gaussian_partitions(counts[-1]), []
    for count in counts:
        statistics = [
            (p, pool.get_gaussian_statistics(p) if p in gaussian_partitions else None)
            for p in pool.by_count[count]
            if p in gaussian_partitions or p.log_odds.min(initial=0) > MIN_LOG_ODDS
        ]
        if statistics:
            rand_index = adjusted_rand_score(y[y > 0], pool.select_partition(count).labels[y > 0])
        for partition, gaussian in statistics:
            n_boundaries = len(partition.log_odds)
            matrices = (
                build_matrix(model, values, n_boundaries)
                for model, values in zip(MODELS, (partition.statistics, gaussian), strict=True)
            )
            candidates.append(Candidate(count, rand_index, *matrices))
    return candidates


def build_matrix(model, statistics, n_boundaries):
    matrix = np.zeros((n_boundaries, len(model)))
    for column, name in enumerate(model if statistics else ()):
        matrix[:, column] = statistics.get(name, 1.0)
    return matrix


def fit_coefficients(problems):
    """Return the coefficients of both models, and the adjusted Rand index on each problem."""
    n_clusters, rand_indices, *matrices = zip(*(c for p in problems for c in p), strict=True)
    n_clusters, rand_indices = np.array(n_clusters), np.array(rand_indices)
    candidate_indices = np.repeat(np.arange(len(n_clusters)), list(map(len, matrices[0])))
    sizes = list(map(len, problems))
    starts = np.cumsum([0, *sizes[:-1]])
    density, gaussian = map(np.vstack, matrices)
    is_gaussian = gaussian[:, 0] > 0
    # Standardised statistics make the problem well conditioned, and the penalty meaningful.
    transforms = [make_standardizer(density), make_standardizer(gaussian[is_gaussian])]
    density, gaussian = density @ transforms[0], gaussian @ transforms[1]

    def reduce_by_problem(ufunc, values):
        return np.repeat(ufunc.reduceat(values, starts), sizes)

    def evaluate(parameters, temperature):
        first, second = np.split(parameters, [density.shape[1]])
        log_odds = np.array([density @ first, np.where(is_gaussian, gaussian @ second, -np.inf)])
        odds_against = np.exp(-np.maximum(log_odds.max(axis=0), -30))
        scores = n_clusters - np.bincount(candidate_indices, odds_against, len(n_clusters))
        probabilities = np.exp((scores - reduce_by_problem(np.maximum, scores)) / temperature)
        probabilities /= reduce_by_problem(np.add, probabilities)
        means = reduce_by_problem(np.add, probabilities * rand_indices)
        score_gradient = probabilities * (means - rand_indices) / (temperature * len(problems))
        gradient = score_gradient[candidate_indices] * odds_against
        uses_density = log_odds[0] >= log_odds[1]
        gradient = np.r_[(gradient * uses_density) @ density, (gradient * ~uses_density) @ gaussian]
        loss = L2_PENALTY * parameters @ parameters - means[starts].mean()
        return loss, gradient + 2 * L2_PENALTY * parameters, means[starts]

    parameters = np.zeros(sum(map(len, MODELS)))
    for temperature in TEMPERATURES:
        parameters = minimize(
            lambda *args: evaluate(*args)[:2], parameters, (temperature,), "L-BFGS-B", jac=True
        ).x
    parts = np.split(parameters, [density.shape[1]])
    return list(map(np.matmul, transforms, parts)), evaluate(parameters, 1e-6)[2]


def make_standardizer(matrix):
    """Return the matrix that standardises each column of `matrix` but the first, which is 1."""
    stds = matrix[:, 1:].std(axis=0)
    transform = np.diag(np.append(1, 1 / stds))
    transform[0, 1:] = -matrix[:, 1:].mean(axis=0) / stds
    return transform


def main():
    problems = [load_candidates(*problem) for problem in generate_problems()]
    coefficients, rand_indices = fit_coefficients(problems)
    for model, values in zip(MODELS, coefficients, strict=True):
        print(dict(zip(model, values.round(2).tolist(), strict=True)))
    print(f"Mean adjusted Rand index on {len(problems)} problems: {rand_indices.mean():.3f}")


if __name__ == "__main__":
    main()
