"""AutoMixture against a BIC sweep, TopographicMap against MiniSom, VectorQuantizer against k-means.

`python -m benchmarks.mixtures selection maps` runs only those parts.
"""

import os
import sys
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from minisom import MiniSom
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks.harness import format_duration, format_target, print_header, print_row, time_call
from itlearn import AutoMixture, TopographicMap, VectorQuantizer, gauss_sum
from itlearn._density.bandwidth import compute_silverman_factor

DATA_DIRECTORY = Path(os.environ.get("ITLEARN_DATA", "."))
SINGLE_CALL_BUDGET = 1e-9


def sample_random_mixture(rng, n_components, n_rows, n_features, separation):
    """Sample a mixture with unequal weights and random covariances; components may overlap."""
    components = []
    for count in rng.multinomial(n_rows, rng.dirichlet(np.full(n_components, 5))):
        rotation = np.linalg.qr(rng.normal(size=(n_features, n_features)))[0]
        mean = rng.uniform(-1, 1, n_features) * separation * n_components ** (1 / n_features)
        components.append(
            mean
            + rng.normal(size=(count, n_features)) * rng.uniform(0.4, 1.5, n_features) @ rotation
        )
    return rng.permutation(np.vstack(components))


def load_real_dataset(name, n_columns):
    path = DATA_DIRECTORY / "classification" / f"{name}.csv"
    if not path.exists():
        return {}
    x = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(n_columns))
    return {name: standardize(x)}


def standardize(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def sample_ill_conditioned_mixture(rng, n_components, n_rows, n_features, covariance_type):
    """Sample a mixture whose covariances have condition numbers from 1 to 1e6; some overlap."""

    def draw_factor():
        exponents = rng.permutation(np.r_[0, 1, rng.random(n_features - 2)])
        stds = rng.uniform(0.7, 2) * 10 ** (-rng.uniform(0, 3) * exponents)
        rotation = np.linalg.qr(rng.normal(size=(n_features, n_features)))[0]
        return np.diag(stds) if covariance_type == "diag" else stds[:, None] * rotation

    shared_factor, distance = draw_factor(), rng.uniform(4, 12)
    components = [
        rng.normal(size=n_features) * distance / np.sqrt(2 * n_features)
        + rng.normal(size=(count, n_features))
        @ (shared_factor if covariance_type == "tied" else draw_factor())
        for count in rng.multinomial(n_rows, rng.dirichlet(np.full(n_components, 5)))
    ]
    return rng.permutation(np.vstack(components))


def generate_selection_problems(n_repeats, seed=2028):
    """Yield tables and their orders; half of the mixtures have full covariances."""
    rng = np.random.default_rng(seed)
    for _, n_features, n_rows, covariance_type in product(
        range(n_repeats), (2, 5, 10, 20, 50), (400, 2000), ("full", "full", "tied", "diag")
    ):
        order = int(rng.integers(1, 7))
        yield sample_ill_conditioned_mixture(rng, order, n_rows, n_features, covariance_type), order


def select_by_bic_sweep(x, n_init):
    fits = (
        GaussianMixture(order, covariance_type=covariance_type, n_init=n_init, random_state=0).fit(
            x
        )
        for order, covariance_type in product(range(1, 9), ("full", "tied", "diag", "spherical"))
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return min(fits, key=lambda fit: fit.bic(x)).n_components


def measure_cpu_time(function, *args):
    """Return the result of one call on one thread, and its CPU time in seconds."""
    with threadpool_limits(1):
        start = time.process_time()
        return function(*args), time.process_time() - start


def benchmark_model_selection(n_repeats=1):
    results = {}
    for n_features in (2, 20):  # loads the kernels
        AutoMixture().fit(sample_random_mixture(np.random.default_rng(0), 3, 500, n_features, 4))
    for x, order in generate_selection_problems(n_repeats):
        model, fit_time = measure_cpu_time(AutoMixture(verbose=False).fit, x)
        sweeps = [measure_cpu_time(select_by_bic_sweep, x, n_init) for n_init in (3, 1)]
        selections = [1 + scores.argmin() for scores in model.criteria_.values()]
        is_correct = np.equal([*selections, *(selection for selection, _ in sweeps)], order)
        times = fit_time, *(duration for _, duration in sweeps)
        results.setdefault(x.shape[1], []).append([*is_correct, *times])
    results["All"] = np.vstack(list(results.values()))
    title = f"Fraction of {len(results['All'])} random mixtures whose order is selected correctly"
    peers = "BIC sweep", "with n_init=1"
    print_header(title, "Columns", *model.criteria_, *peers, "Time", "Faster by", peers[1])
    for name, values in results.items():
        *accuracies, fit_time, sweep_time, single_start_time = np.mean(values, axis=0)
        print_row(
            name,
            *(f"{accuracy:.2f}" for accuracy in accuracies),
            format_duration(fit_time),
            *(f"{duration / fit_time:.1f}x" for duration in (sweep_time, single_start_time)),
        )
    is_met = accuracies[0] >= accuracies[-2] and sweep_time >= 10 * fit_time
    print("\n" + format_target("As accurate, at 10x", is_met))


def benchmark_non_gaussian_clusters():
    """Fit four non-Gaussian clusters, and evaluate the density on as many held-out rows."""
    rng, corners = np.random.default_rng(2027), 8 * np.argwhere(np.ones((2, 2)))
    AutoMixture().fit(rng.normal(size=(500, 2)))
    header = ["Components", "Clusters", "Index of components", "Of clusters", "Gain", "Time"]
    print_header("Four clusters that are not Gaussian", "Distribution", "Rows", *header)
    distributions = {
        "gamma(4), 4 columns": lambda n: rng.gamma(4, size=(n, 4)) / 2,
        "log-normal, 2": lambda n: rng.lognormal(0, 0.6, (n, 2)),
        "Student(4), 3": lambda n: rng.standard_t(4, (n, 3)),
    }
    for name, sample_noise in distributions.items():
        for n_rows in (2000, 100_000):
            noise, y = sample_noise(2 * n_rows), rng.integers(4, size=2 * n_rows)
            x, x_test = np.split(noise + np.pad(corners, [(0, 0), (0, noise.shape[1] - 2)])[y], 2)
            model, duration = measure_cpu_time(AutoMixture(verbose=False).fit, x)
            improvement = model.score(x_test) - AutoMixture(n_components=4).fit(x).score(x_test)
            labellings = model.labels_, model.clusters_[model.labels_]
            scores = (adjusted_rand_score(y[:n_rows], labels) for labels in labellings)
            print_row(
                name,
                n_rows,
                model.n_components_,
                model.n_clusters_,
                *scores,
                improvement,
                format_duration(duration),
            )


def make_map_datasets(rng):
    latent, shape = rng.uniform(-1, 1, (20_000, 3)) * [1.5, 1.5, 0.4], (20_000, 12)
    generated = {
        "clusters": sample_random_mixture(rng, 8, *shape, 3),
        "curved sheet": np.cos(latent @ rng.normal(size=(3, 12)) + rng.uniform(0, 6, 12)),
        "Gaussian": rng.normal(size=shape) @ rng.normal(size=(12, 12)),
    }
    return {name: standardize(x) for name, x in generated.items()} | load_real_dataset("letter", 12)


def benchmark_maps():
    """Compare with MiniSom, computing the errors of both with MiniSom's functions."""
    data = make_map_datasets(np.random.default_rng(2027))
    TopographicMap((3, 3)).fit(data["clusters"][:100])
    print_header(
        "15 x 15 maps of 2e4 x 12: quantisation error / topographic error", "", *data, "Time"
    )

    def fit_itlearn(x, **settings):
        model, duration = time_call(partial(TopographicMap((15, 15), **settings).fit, x), 0.3)
        evaluator = MiniSom(15, 15, 12)
        evaluator.get_weights()[:] = model.centers_
        return evaluator, duration

    def fit_minisom(x, sigma):
        som = MiniSom(15, 15, 12, sigma=sigma, random_seed=0)
        som.pca_weights_init(x)
        return som, time_call(
            partial(som.train, x, 5, random_order=True, use_epochs=True), SINGLE_CALL_BUDGET
        )[1]

    methods = {
        "TopographicMap": fit_itlearn,
        "`radius=0.6, mending=3`": partial(fit_itlearn, radius=0.6, mending=3),
        "`radius=0.7, mending=0`": partial(fit_itlearn, radius=0.7, mending=0),
    } | {f"MiniSom, `sigma={sigma}`": partial(fit_minisom, sigma=sigma) for sigma in (1, 1.5, 2, 3)}
    results = {}
    for name, fit in methods.items():
        fits = [(x, *fit(x)) for x in data.values()]
        errors = [(som.quantization_error(x), som.topographic_error(x)) for x, som, _ in fits]
        results[name] = np.array(errors), np.mean([duration for *_, duration in fits])
        print_row(
            name, *(f"{q:.3f} / {t:.3f}" for q, t in errors), format_duration(results[name][1])
        )
    errors, duration = results["TopographicMap"]
    for name, (peer_errors, peer_time) in list(results.items())[-4:]:
        is_no_worse = (errors <= peer_errors).all(axis=1)
        speedup = peer_time / duration
        target = f"Against {name}: {speedup:.0f}x, and no worse on {is_no_worse.sum()} tables"
        print("\n" + format_target(target, is_no_worse.all() and speedup >= 10))


def compute_cauchy_schwarz(centers, x, bandwidth):
    sigma = bandwidth * 2**0.5
    log_self_potentials = np.log(gauss_sum(centers, sigma).sum()) + np.log(
        gauss_sum(x, sigma).sum()
    )
    return log_self_potentials / 2 - np.log(gauss_sum(x, sigma, at=centers).sum())


def benchmark_codebooks():
    rng, n_rows = np.random.default_rng(2027), 10_000
    data = {
        "log-normal, 1-D": rng.lognormal(0, 0.7, (n_rows, 1)),
        "uniform, 2-D": rng.random((n_rows, 2)),
        "mixture, 2-D": sample_random_mixture(rng, 5, n_rows, 2, 5),
        "Student, 3-D": rng.standard_t(4, (n_rows, 3)),
        "mixture, 10-D": sample_random_mixture(rng, 5, n_rows, 10, 2),
        **load_real_dataset("letter", 16),
        **load_real_dataset("landsat", 36),
        "digits": load_digits().data,
    }
    VectorQuantizer().fit(data["uniform, 2-D"])
    header = ["Data", "Centres", "Half", "Silverman's bandwidth", "Twice", "KL codebook"]
    print_header("Held-out divergence relative to that of k-means", *header, "Time", "k-means")
    reference_ratios = []
    for name, rows in data.items():
        x, x_test = np.array_split(rng.permutation(rows)[:n_rows], 2)
        bandwidth = np.sqrt(x.var(axis=0).mean()) * compute_silverman_factor(*x_test.shape)
        for n_centers in (20, 100):
            quantizer, duration = time_call(partial(VectorQuantizer(n_centers).fit, x), 0.2)
            kmeans, kmeans_time = time_call(partial(KMeans(n_centers, random_state=0).fit, x), 0.2)
            kl_quantizer = VectorQuantizer(n_centers, criterion="kl").fit(x)
            ratios = [
                compute_cauchy_schwarz(model.centers_, x_test, factor * bandwidth)
                / compute_cauchy_schwarz(kmeans.cluster_centers_, x_test, factor * bandwidth)
                for model, factor in (
                    (quantizer, 0.5),
                    (quantizer, 1),
                    (quantizer, 2),
                    (kl_quantizer, 1),
                )
            ]
            reference_ratios.append(ratios[1])
            print_row(
                name,
                n_centers,
                *(f"{r:.2f}" for r in ratios),
                format_duration(duration),
                format_duration(kmeans_time),
            )
    print(
        "\n"
        + format_target("Lower at Silverman's bandwidth on every table", max(reference_ratios) < 1)
    )


BENCHMARKS = {
    "selection": benchmark_model_selection,
    "non_gaussian": benchmark_non_gaussian_clusters,
    "maps": benchmark_maps,
    "codebooks": benchmark_codebooks,
}


def main(names=()):
    for name in names or BENCHMARKS:
        BENCHMARKS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
