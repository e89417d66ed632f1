"""The conditional independence test: false positives, and power and speed against its peers.

The peers' p-values are cached in the temporary directory. `report_slow_cases` adds long tables and
CMIknn, which take over ten minutes.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from causallearn.utils.cit import CIT
from joblib import Memory

import itlearn as itl
from benchmarks.conditional_families import (
    DEVELOPMENT_FAMILIES,
    HELD_OUT_FAMILIES,
    LINKS,
    ROUGH_FAMILIES,
    draw_sample,
)
from benchmarks.harness import format_duration, print_header, print_row

LEVEL = 0.05
N_CONDITIONS = (1, 2, 3, 4, 5, 6, 3)  # for each family of a set, in the power comparison
cache = Memory(Path(tempfile.gettempdir()) / "itlearn-benchmarks", verbose=0).cache


def compute_pvalue(method, x, y, z):
    if method == "itlearn":
        return itl.independence_test(x, y, given=z).pvalue
    if method.startswith("CMIknn"):
        from tigramite.independence_tests.cmiknn import CMIknn

        options = {"sig_samples": 99} if method == "CMIknn, 99 shuffles" else {}
        return CMIknn(workers=1, seed=0, **options).run_test_raw(x[:, None], y[:, None], z)[1]
    return CIT(np.column_stack([x, y, z]), method.lower())(0, 1, range(2, 2 + z.shape[1]))


@cache
def compute_peer_pvalue(method, *case):
    return compute_pvalue(method, *draw_sample(*case))


@cache
def find_strength(family, n_samples, n_dims, link):
    """Return the strength at which KCI has 50% power, by 40 Robbins-Monro steps."""
    strength = 0.3
    for step in range(40):
        sample = draw_sample(family, 10_000 + step, n_samples, n_dims, link, strength)
        is_rejected = compute_pvalue("KCI", *sample) < LEVEL
        strength = np.clip(strength * np.exp((0.5 - is_rejected) * 4 / (step + 4)), 0.02, 3)
    return float(strength)


def collect_pvalues(method, family, n_trials, *case):
    if method == "itlearn":
        samples = (draw_sample(family, seed, *case) for seed in range(n_trials))
        return np.array([compute_pvalue(method, *sample) for sample in samples])
    return np.array([compute_peer_pvalue(method, family, seed, *case) for seed in range(n_trials)])


def report_power(families, n_samples, trial_counts):
    """Print each method's rejection rates, without a link and with each kind of link."""
    print_header(f"Rejections, {n_samples} rows", "Method", "Trials", "No link", *LINKS, "Mean")
    for method, n_trials in trial_counts.items():
        rates = np.zeros(1 + len(LINKS))
        for family, n_dims in zip(families, N_CONDITIONS, strict=True):
            cases = [("mean", 0.0)]
            cases += [(link, find_strength(family, n_samples, n_dims, link)) for link in LINKS]
            rates += [
                np.mean(
                    collect_pvalues(method, family, n_trials, n_samples, n_dims, *case) <= LEVEL
                )
                for case in cases
            ]
        rates /= len(families)
        print_row(method, n_trials * len(families), *rates, rates[1:].mean())


def collect_null_pvalues(method, family, n_samples, seeds):
    """Return a p-value for each seed; the seeds cycle through 1 to 6 conditions."""
    samples = (draw_sample(family, seed, n_samples, 1 + seed % 6) for seed in seeds)
    return np.array([compute_pvalue(method, *sample) for sample in samples])


def report_false_positives(families, trial_counts, method="itlearn"):
    titles = (f"{n:,} rows, {count} trials" for n, count in trial_counts.items())
    print_header(f"False positives at 5%, {method}", "Family", *titles)
    for family in families:
        rates = (
            np.mean(collect_null_pvalues(method, family, n, range(30_000, 30_000 + count)) <= LEVEL)
            for n, count in trial_counts.items()
        )
        print_row(family, *rates)


def report_long_tables(families, n_samples, n_trials):
    """Print the distribution of the pooled null p-values; a bias would skew it towards 0."""
    print_header(f"Null p-values, {n_samples:,} rows", "Family", "At most 0.05", "Smallest")
    pooled = []
    for index, family in enumerate(families):
        seeds = range(60_000 + index * n_trials, 60_000 + (index + 1) * n_trials)
        pooled.append(pvalues := collect_null_pvalues("itlearn", family, n_samples, seeds))
        print_row(family, f"{np.sum(pvalues <= LEVEL)} of {n_trials}", pvalues.min())
    for level in (0.01, 0.05, 0.2, 0.5):
        print_row(f"All, at most {level}", float(np.mean(np.ravel(pooled) <= level)), "")


def report_speed(repeat_counts, strength=0.0):
    title = f"CPU time of one test, 1,000 rows, 3 conditions, a link of strength {strength}"
    print_header(title, "Method", "Time", "Ratio")
    times = {method: [] for method in repeat_counts}
    for seed in range(max(repeat_counts.values())):  # interleaved, so that load affects all alike
        sample = draw_sample("nonlinear", seed, 1000, 3, "mean", strength)
        for method in (method for method, count in repeat_counts.items() if seed < count):
            if not seed:
                compute_pvalue(method, *(values[:40] for values in sample))
            start = time.process_time()
            compute_pvalue(method, *sample)
            times[method].append(time.process_time() - start)
    for method, durations in times.items():
        mean = np.mean(durations)
        print_row(method, format_duration(mean), mean / np.mean(times["itlearn"]))


def report_slow_cases():
    for n_samples, n_trials in {20_000: 12, 100_000: 2}.items():
        report_long_tables(DEVELOPMENT_FAMILIES + HELD_OUT_FAMILIES, n_samples, n_trials)
        report_long_tables(ROUGH_FAMILIES, n_samples, n_trials)
    report_power(HELD_OUT_FAMILIES, 200, {"CMIknn, 99 shuffles": 3, "itlearn": 3})
    report_speed({"itlearn": 100, "CMIknn": 1})


def main():
    report_false_positives(HELD_OUT_FAMILIES + ROUGH_FAMILIES, {200: 204, 1000: 204})
    report_false_positives(ROUGH_FAMILIES, {200: 24, 1000: 24}, "RCIT")
    report_power(HELD_OUT_FAMILIES, 200, {"itlearn": 40, "KCI": 40, "RCIT": 40})
    for strength in (0.0, 0.5):
        report_speed({"itlearn": 100, "RCIT": 100, "KCI": 2}, strength)
