"""Accuracy and speed of entropy, information and density estimates, against their peers."""

import warnings
from collections import defaultdict
from functools import partial
from itertools import islice

import ennemi
import infomeasure
import numpy as np
from scipy.stats import differential_entropy
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.neighbors import KernelDensity

import itlearn as itl
from benchmarks.distributions import (
    generate_coverage_tasks,
    generate_entropy_tasks,
    generate_information_tasks,
)
from benchmarks.harness import format_duration, format_target, print_header, print_row, time_call
from benchmarks.information_peers import estimate_gaussian_copula, estimate_infonce
from itlearn._measures.neighbors import compute_ksg_terms

N_SAMPLES = 5000
KS = (1, 2, 3, 5, 10, 20)


def estimate_ksg_by_k(x, y):
    """Run KSG on standardised columns, as scikit-learn and ennemi do for one column a side."""
    values = compute_ksg_terms([x / x.std(axis=0), y / y.std(axis=0)], x[:, :0], KS).mean(axis=1)
    return {f"KSG, k={k}": max(value, 0) for k, value in zip(KS, values, strict=True)}


def estimate_peer_information(x, y):
    peers = {"Gaussian copula": estimate_gaussian_copula, "InfoNCE": estimate_infonce}
    return estimate_ksg_by_k(x, y) | {name: estimate(x, y) for name, estimate in peers.items()}


def estimate_peer_entropies(x):
    """Run the peers. SciPy's methods take one column, so they run on the 1-D tasks alone."""
    values = {f"infomeasure kl, k={k}": infomeasure.entropy(x, approach="kl", k=k) for k in (1, 4)}
    values["infomeasure kl, Euclidean"] = infomeasure.entropy(x, approach="kl", minkowski_p=2)
    values["infomeasure renyi"] = infomeasure.entropy(x, approach="renyi", alpha=1)
    factor = len(x) ** (-1 / (x.shape[1] + 4))
    values["infomeasure kernel"] = infomeasure.entropy(
        x, approach="kernel", kernel="gaussian", bandwidth=factor
    )
    if x.shape[1] == 1:
        for method in ("vasicek", "van es", "ebrahimi", "correa"):
            values[f"SciPy {method}"] = differential_entropy(x[:, 0], method=method)
    return values


def compute_errors(tasks, measure, methods, peers, stride):
    """Return the absolute error of each method on one task in `stride`, by family."""
    errors = defaultdict(lambda: defaultdict(list))
    for seed, (family, _, draw) in islice(enumerate(tasks), 0, None, stride):
        *samples, truth = draw(np.random.default_rng([2027, seed]), N_SAMPLES)
        values = {method: measure(*samples, method=method) for method in methods}
        for name, value in (values | peers(*samples)).items():
            for group in [family, "all", *["one column"] * (sum(s.shape[1] for s in samples) == 1)]:
                errors[group][name].append(abs(value - truth))
    errors["all"] = errors.pop("all")
    return errors


def print_accuracy(title, errors, methods, target, named_peers=()):
    def select_best_peer(group, names):
        count = len(group["auto"])
        peers = [name for name in names if name not in methods and len(group[name]) == count]
        return min(peers, key=lambda name: np.mean(group[name]))

    overall = select_best_peer(errors["all"], errors["all"])
    best_other = select_best_peer(errors["all"], set(errors["all"]) - set(named_peers))
    shown = [*methods, best_other, *named_peers]
    print_header(title, "family", "tasks", *shown, "best peer for the family")
    for family, group in errors.items():
        best = select_best_peer(group, group)
        means = [np.mean(group[name]) for name in shown]
        print_row(family, len(group["auto"]), *means, f"{np.mean(group[best]):.3g} ({best})")
    ratio = np.mean(errors["all"]["auto"]) / np.mean(errors["all"][overall])
    verdict = (
        format_target(f"at most {target}", ratio <= target) if target else "a part of the tasks"
    )
    print(f"\nauto / peer: {ratio:.3f} ({verdict})")


def benchmark_information_accuracy(
    stride=1, tuning=False, methods=("auto", "gaussian", "mixture", "parzen")
):
    errors = compute_errors(
        generate_information_tasks(tuning),
        itl.mutual_information,
        methods,
        estimate_peer_information,
        stride,
    )
    print_accuracy(
        f"Mean absolute error of mutual information, N = {N_SAMPLES:,}",
        errors,
        methods,
        0.25 if stride == 1 else None,
        ("Gaussian copula", "InfoNCE"),
    )


def benchmark_entropy_accuracy(
    stride=1, tuning=False, methods=("auto", "gaussian", "mixture", "parzen", "knn", "mst")
):
    errors = compute_errors(
        generate_entropy_tasks(tuning), itl.entropy, methods, estimate_peer_entropies, stride
    )
    print_accuracy(
        f"Mean absolute error of entropy, N = {N_SAMPLES:,}",
        errors,
        methods,
        0.5 if stride == 1 else None,
    )


def benchmark_coverage(sizes=(30, 100, 1000), n_trials=200):
    print_header(
        "Coverage of 1.96 standard errors, and their mean over the root mean squared error",
        *("task", *(f"N = {size:,}" for size in sizes)),
    )
    for name, (measure, draw) in generate_coverage_tasks():
        cells = []
        for size in sizes:
            rng, results = np.random.default_rng([2028, size]), []
            for _ in range(n_trials):
                *samples, truth = draw(rng, size)
                estimate = getattr(itl, measure)(*samples)
                results.append((abs(estimate - truth), estimate.stderr))
            errors, stderrs = np.transpose(results)
            ratio = stderrs.mean() / np.sqrt(np.mean(errors**2))
            cells.append(f"{np.mean(errors <= 1.96 * stderrs):.0%} ({ratio:.1f})")
        print_row(name, *cells)


def draw_gaussian_pair(n_samples):
    x, noise = np.random.default_rng(n_samples).normal(size=(2, n_samples))
    return x, 0.6 * x + 0.8 * noise


def draw_parabola(n_samples):
    x, noise = np.random.default_rng(n_samples).normal(size=(2, n_samples))
    return x, x**2 + noise / 2


def draw_labeled(n_samples, n_columns):
    rng = np.random.default_rng(n_samples)
    labels = rng.integers(3, size=n_samples)
    return rng.normal(size=(n_samples, n_columns)) + labels[:, None] * rng.random(n_columns), labels


def estimate_infomeasure_kernel(kernel, x, y):
    bandwidth = len(x) ** (-1 / 6) * (1 if kernel == "gaussian" else 12**0.5)
    return infomeasure.mutual_information(
        x, y, approach="kernel", kernel=kernel, bandwidth=bandwidth
    )


def bind_method(method):
    return partial(itl.mutual_information, method=method)


# The work, its data and rows, itlearn, the peer and its name, and the target.
SPEED_CASES = [
    (
        "two columns",
        draw_gaussian_pair,
        10**5,
        bind_method("auto"),
        lambda x, y: mutual_info_regression(x[:, None], y),
        "mutual_info_regression",
        20,
    ),
    (
        "two columns, a parabola",
        draw_parabola,
        10**5,
        bind_method("auto"),
        lambda x, y: mutual_info_regression(x[:, None], y),
        "mutual_info_regression",
        20,
    ),
    (
        "20 columns against labels",
        partial(draw_labeled, n_columns=20),
        10**5,
        itl.mutual_information_scores,
        mutual_info_classif,
        "mutual_info_classif",
        20,
    ),
    (
        "neighbours",
        draw_gaussian_pair,
        10**5,
        bind_method("knn"),
        lambda x, y: ennemi.estimate_mi(y, x),
        "ennemi",
        2,
    ),
    (
        "Parzen",
        draw_gaussian_pair,
        20_000,
        bind_method("parzen"),
        partial(estimate_infomeasure_kernel, "gaussian"),
        "infomeasure, Gaussian kernel",
        1000,
    ),
    (
        "Parzen",
        draw_gaussian_pair,
        20_000,
        bind_method("parzen"),
        partial(estimate_infomeasure_kernel, "box"),
        "infomeasure, box kernel",
        1000,
    ),
]


def benchmark_speed(cases=SPEED_CASES):
    print_header(
        "Time (the Gaussian pairs share 0.223 nats, and the parabola 0.803)",
        *("work", "N", "itlearn", "mean result", "peer", "time", "mean result", "ratio", "target"),
    )
    for work, draw_data, n_samples, ours, peer, name, target in cases:
        peer(*draw_data(200))
        data = draw_data(n_samples)
        ours(*data)
        (our_value, our_time), (value, time) = (time_call(partial(f, *data)) for f in (ours, peer))
        print_row(
            *(work, f"{n_samples:,}", format_duration(our_time), float(np.mean(our_value))),
            *(name, format_duration(time), float(np.mean(value)), f"{time / our_time:.1f}x"),
            format_target(f"{target}x", time / our_time >= target),
        )


def draw_tables(n_samples, n_columns):
    rng = np.random.default_rng(n_columns)
    noise = rng.normal(size=(n_samples, n_columns))
    signal = rng.normal(size=(n_samples, 5)) @ rng.normal(size=(5, n_columns)) / 2
    return {
        "independent": noise,
        "five shared factors": signal + noise,
        "curves of the factors": np.where(np.arange(n_columns) % 2, np.abs(signal), signal)
        + noise / 2,
    }


def benchmark_matrix_speed(n_samples=1000, n_columns=200):
    print_header(
        f"mutual_information_matrix of {n_samples:,} rows and {n_columns} columns "
        "(the peer scores one column against all, and that time is scaled up)",
        *("columns", "itlearn", "mutual_info_regression", "ratio", "target"),
    )
    for name, table in draw_tables(n_samples, n_columns).items():
        itl.mutual_information_matrix(table[:, :20])
        our_time = time_call(partial(itl.mutual_information_matrix, table))[1]
        time = (
            n_columns / 2 * time_call(partial(mutual_info_regression, table[:, 1:], table[:, 0]))[1]
        )
        print_row(
            *(name, format_duration(our_time), format_duration(time), f"{time / our_time:.0f}x"),
            format_target("10x", time / our_time >= 10),
        )


def benchmark_density_speed(n_samples=10**5, stride=200):
    print_header(
        f"Fit and score of {n_samples:,} rows at tolerance 1e-6 "
        f"(the peer scores one row in {stride}, and that time is scaled up)",
        *("d", "itlearn", "KernelDensity", "largest difference", "ratio", "target"),
    )
    for n_dims in (1, 2, 3):
        x = np.random.default_rng(n_dims).normal(size=(n_samples, n_dims))
        bandwidth = (4 / ((n_dims + 2) * n_samples)) ** (1 / (n_dims + 4))
        ours, our_time = time_call(
            lambda x=x, w=bandwidth: itl.ParzenDensity(w).fit(x).score_samples(x)
        )
        peer, fit_time = time_call(
            partial(KernelDensity(bandwidth=bandwidth, rtol=1e-6).fit, x), 0.1
        )
        peer_scores, score_time = time_call(partial(peer.score_samples, x[::stride]))
        time = fit_time + stride * score_time
        print_row(
            *(
                n_dims,
                format_duration(our_time),
                format_duration(time),
                np.abs(ours[::stride] - peer_scores).max(),
            ),
            *(f"{time / our_time:.0f}x", format_target("100x", time / our_time >= 100)),
        )


def benchmark_all_tasks():
    """Run the accuracy and coverage tables in full, which takes about 15 minutes."""
    warnings.simplefilter("ignore", itl.SaturationWarning)
    benchmark_information_accuracy()
    benchmark_entropy_accuracy()
    benchmark_coverage()


def main():
    warnings.simplefilter("ignore", itl.SaturationWarning)
    benchmark_information_accuracy(stride=14)
    benchmark_entropy_accuracy(stride=9)
    benchmark_coverage(n_trials=25)
    benchmark_speed()
    benchmark_matrix_speed()
    benchmark_density_speed()
