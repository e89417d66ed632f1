"""LinearRegressor against least squares, Huber, Tukey and lmrob: accuracy, coverage and time.

`python -m benchmarks.regression PART...` runs single parts, and the long ones of `EXTRA_PARTS`.
"""

import os
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.linear_model import HuberRegressor, LinearRegression
from statsmodels.regression.linear_model import OLS
from statsmodels.robust.norms import HuberT, TukeyBiweight
from statsmodels.robust.robust_linear_model import RLM
from threadpoolctl import threadpool_limits

from benchmarks.harness import format_duration, measure_peak_bytes, print_header, print_row
from benchmarks.networks import CURVE_FITTERS, CURVES, draw_curve_sample
from benchmarks.nist import report_certified_fits
from benchmarks.noise import MAIN_DISTRIBUTIONS, OTHER_DISTRIBUTIONS
from benchmarks.regression_tables import report_rdatasets, report_tables, time_lmrob
from itlearn import LinearRegressor
from itlearn._utils.threads import disable_threads

DATA_DIRECTORY = Path(os.environ.get("ITLEARN_DATA", "data"))
N_ROWS, N_COLUMNS, N_TRIALS = 2000, 5, 40
TIMED_DISTRIBUTIONS = "Gaussian", "Student, 2 degrees", "log-normal"


def fit_m_estimator(norm, x, y):
    return RLM(y, np.column_stack([x, np.ones(len(x))]), M=norm).fit().params[:-1]


PEERS = {
    "least squares": lambda x, y: LinearRegression().fit(x, y).coef_,
    "Huber": partial(fit_m_estimator, HuberT()),
    "Huber (scikit-learn)": lambda x, y: HuberRegressor().fit(x, y).coef_,
    "Tukey": partial(fit_m_estimator, TukeyBiweight()),
}


def make_problem(draw_noise, n_rows, n_columns, seed):
    rng = np.random.default_rng([2027, seed])
    x, slopes = rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_columns)
    return x, x @ slopes + 1 + draw_noise(rng, n_rows), slopes


def report_accuracy(distributions, title):
    print_header(
        f"Slopes under {title} ({N_ROWS:,} x {N_COLUMNS}, {N_TRIALS} trials)",
        *("noise", "best peer", "squared error / the peer's", 'with noise="independent"'),
        *("95% intervals cover", 'with noise="independent"'),
    )
    ratios = []
    for name, draw_noise in distributions.items():
        errors, coverages, peer_errors = np.zeros(2), np.zeros(2), dict.fromkeys(PEERS, 0.0)
        for seed in range(N_TRIALS):
            x, y, slopes = make_problem(draw_noise, N_ROWS, N_COLUMNS, seed)
            for index, noise in enumerate(("auto", "independent")):
                model = LinearRegressor(noise=noise, verbose=False).fit(x, y)
                errors[index] += np.square(model.coef_ - slopes).sum()
                coverages[index] += np.mean(abs(model.coef_ - slopes) < 1.96 * model.coef_stderr_)
            for peer, fit in PEERS.items():
                peer_errors[peer] += np.square(fit(x, y) - slopes).sum()
        best = min(peer_errors, key=peer_errors.get)
        ratios.append(errors / peer_errors[best])
        print_row(name, best, *ratios[-1], *(f"{c / N_TRIALS:.0%}" for c in coverages))
    print_row("geometric mean", "", *np.exp(np.log(ratios).mean(axis=0)), "", "")


def draw_dependent_noise(rng, kind, level, n_rows):
    """Return x, y, the slope of the conditional mean, and our and statsmodels' options."""
    x, uniform = rng.normal(size=n_rows), rng.random(n_rows)
    robust = {}, {"cov_type": "HC3"}
    if kind == "growing scale":
        return x, x + (1 + level) ** x * (rng.exponential(size=n_rows) - 1), 1, *robust
    if kind == "multiplicative":
        return (
            uniform,
            (1 + 2 * uniform) * rng.lognormal(-(level**2) / 2, level, n_rows),
            2,
            *robust,
        )
    if kind == "zero-inflated":
        y = rng.exponential(1 + 4 * uniform) * (rng.random(n_rows) > level)
        return uniform, y, 4 * (1 - level), *robust
    if kind == "clusters":
        groups = np.arange(n_rows) % level
        x, noise = rng.normal(size=(2, n_rows)) + rng.normal(size=(2, level))[:, groups]
        options = {"groups": groups}
        return x, x + noise, 1, options, {"cov_type": "cluster", "cov_kwds": options}
    response = level ** np.arange(60)
    x, noise = (np.convolve(row, response, "valid") for row in rng.normal(size=(2, n_rows + 59)))
    lags = {"maxlags": int(4 * (n_rows / 100) ** (2 / 9))}
    return x, x + noise, 1, {"cov_type": "hac"}, {"cov_type": "HAC", "cov_kwds": lags}


DEPENDENT_NOISE = [
    *(("growing scale", level) for level in (0, 0.1, 0.25, 0.5)),
    *[("multiplicative", 1.5), ("zero-inflated", 0.8), ("clusters", 50), ("autoregressive", 0.8)],
]


def report_coverage(sizes=(100, 1000, 10_000), n_trials=50):
    print_header(
        f"Errors that depend on the features or on each other ({n_trials} trials)",
        *("noise", "rows", "squared error / least squares'", "95% intervals cover", "statsmodels'"),
    )
    for (kind, level), n_rows in product(DEPENDENT_NOISE, sizes):
        rng, rows = np.random.default_rng(2027), []
        for _ in range(n_trials):
            x, y, slope, options, peer_options = draw_dependent_noise(rng, kind, level, n_rows)
            model = LinearRegressor(cov_type=options.get("cov_type", "robust"), verbose=False)
            model.fit(x[:, None], y, groups=options.get("groups"))
            peer = OLS(y, np.column_stack([x, np.ones(n_rows)])).fit(**peer_options)
            errors = np.square([model.coef_[0] - slope, peer.params[0] - slope])
            intervals = model.conf_int()[0], peer.conf_int()[0]
            rows.append([*errors, *(low < slope < high for low, high in intervals)])
        error, peer_error, *coverages = np.mean(rows, axis=0)
        print_row(f"{kind} {level}", n_rows, error / peer_error, *(f"{c:.0%}" for c in coverages))


def compare_cpu_times(functions, n_repeats):
    """Return the least CPU time of each function; they alternate, to share any other load."""
    times = np.empty((n_repeats, len(functions)))
    for repeat, index in np.ndindex(times.shape):
        start = time.process_time()
        functions[index]()
        times[repeat, index] = time.process_time() - start
    return times.min(axis=0)


def report_speed():
    print_header(
        "CPU time of a fit on one thread",
        *("rows x columns", "noise", "itlearn", "HuberRegressor", "ratio", "lmrob", "ratio"),
        "memory / input",
    )
    shapes = (200, 3), (2000, 5), (5000, 20), (10**6, 20)
    for (n_rows, n_columns), name in product(shapes, TIMED_DISTRIBUTIONS):
        x, y, _ = make_problem(MAIN_DISTRIBUTIONS[name], n_rows, n_columns, 0)
        fits = [partial(m.fit, x, y) for m in (LinearRegressor(verbose=False), HuberRegressor())]
        is_small = n_rows < 10**5
        with threadpool_limits(1), disable_threads():
            itlearn_time, huber_time = compare_cpu_times(fits, 12 if is_small else 2)
        lmrob_time = time_lmrob(x, y) if is_small else np.nan
        print_row(
            *(f"{n_rows:,} x {n_columns}", name, format_duration(itlearn_time)),
            *format_peer_time(huber_time, itlearn_time),
            *format_peer_time(lmrob_time, itlearn_time),
            "" if is_small else measure_peak_bytes(fits[0]) / (x.nbytes + y.nbytes),
        )


def report_curve_speed():
    print_header(
        "CPU time to fit an exponential decay",
        *("values", "outliers", "itlearn", "SciPy, soft L1", "ratio"),
    )
    f, truth, start = CURVES["decay"]
    for n_values, fraction in product((200, 2000, 10**5), (0, 0.1)):
        x, y = draw_curve_sample(f, truth, n_values, fraction, 0)
        fits = [partial(fit, f, x, y, start) for fit in CURVE_FITTERS]
        with threadpool_limits(1), disable_threads():
            itlearn_time, peer_time = compare_cpu_times(fits, 12 if n_values < 10**5 else 3)
        cells = f"{n_values:,}", f"{fraction:.0%}", format_duration(itlearn_time)
        print_row(*cells, *format_peer_time(peer_time, itlearn_time))


def format_peer_time(peer_time, itlearn_time):
    if np.isnan(peer_time):
        return "", ""
    return format_duration(peer_time), f"{peer_time / itlearn_time:.2f}x"


PARTS = {
    "noise": partial(report_accuracy, MAIN_DISTRIBUTIONS, "eight noise distributions"),
    "other_noise": partial(report_accuracy, OTHER_DISTRIBUTIONS, "ten other distributions"),
    "tables": partial(report_tables, DATA_DIRECTORY / "tables", with_contamination=False),
    "nist": partial(report_certified_fits, DATA_DIRECTORY / "nist"),
    "speed": report_speed,
    "curve_speed": report_curve_speed,
}
EXTRA_PARTS = {
    "coverage": report_coverage,
    "contaminated": partial(report_tables, DATA_DIRECTORY / "tables", with_contamination=True),
    "rdatasets": report_rdatasets,
}


def main(names=()):
    for name in names or PARTS:
        if name in ("tables", "nist", "contaminated") and not DATA_DIRECTORY.is_dir():
            print(f"Skipped {name}: set ITLEARN_DATA to the directory of data sets")
        else:
            (PARTS | EXTRA_PARTS)[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
