"""Networks, time-delay models and curves against MLPRegressor and SciPy: accuracy and time.

The recordings are read from ITLEARN_DATA. `python -m benchmarks.networks plants` runs one part.
"""

import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import optimize
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from benchmarks.harness import (
    format_duration,
    format_target,
    measure_peak_bytes,
    print_header,
    print_row,
    time_call,
)
from itlearn import NetworkRegressor, TimeDelayRegressor, curve_fit
from itlearn._regression.delays import Delays
from itlearn._utils.threads import disable_threads

PLANT_LAGS, PLANT_UNITS = 5, 8
DAISY = "ball_beam", "cd_player_arm", "hair_dryer", "heat_exchanger", "robot_arm", "wing_flutter"


def read_data(name):
    path = Path(os.environ["ITLEARN_DATA"], f"{name}.csv")
    return np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)


def compute_nmse(predicted, truth):
    return float(np.mean(np.square(predicted - truth).mean(axis=0) / truth.var(axis=0)))


def compute_geometric_mean(values):
    return np.exp(np.mean(np.log(values), axis=0))


def make_mlp(units, seed, solver="lbfgs", **settings):
    return MLPRegressor(
        hidden_layer_sizes=units, activation="tanh", solver=solver, random_state=seed, **settings
    )


def report_laser():
    series = read_data("timeseries/santafe_laser")[:5000, 0]
    test, seeds = series[1000:], range(10)
    starts = np.random.default_rng(0).integers(1000, 5000 - 60, 1000)
    print_header(
        "Laser, 14:4:1: NMSE, as the median (range) of 10 seeds",
        *("criterion", "one step", "target", "60 steps", "target"),
    )
    targets = {"entropy": (0.004, 0.4), "fisher": (None, 1.07), "mse": (None, None)}
    for criterion, limits in targets.items():
        one_step, closed_loop, cells = [], [], []
        for seed in seeds:
            model = TimeDelayRegressor(14, 4, criterion, random_state=seed, verbose=False)
            one_step.append(compute_nmse(model.fit(series[:1000]).predict(series[986:]), test))
            residuals = [
                model.forecast(series[t - 14 : t], 60) - series[t : t + 60] for t in starts
            ]
            closed_loop.append(np.mean(np.square(residuals)) / test.var())
        for values, limit in zip((one_step, closed_loop), limits, strict=True):
            low, median, high = np.percentile(values, [0, 50, 100])
            cells += [f"{median:.3g} ({low:.2g} to {high:.2g})"]
            cells += [format_target(limit, median <= limit) if limit else ""]
        print_row(criterion, *cells)


def iter_plant_records():
    """Yield the name, the training inputs and outputs, and the test inputs and outputs."""
    yield "cascaded tanks", *np.hsplit(read_data("sysid/cascaded_tanks"), 4)
    for name in DAISY:
        training, test = np.array_split(read_data(f"sysid/daisy_{name}"), 2)
        yield name.replace("_", " "), *np.hsplit(training, 2), *np.hsplit(test, 2)
    record = read_data("sysid/silverbox")
    yield "silverbox", *np.hsplit(record[60_000:64_000], 2), *np.hsplit(record[70_000:74_000], 2)


def simulate_with_mlp(solver, seed, u, y, u_test, y_test):
    """Simulate on standardised signals, clipped to the training range to prevent divergence."""
    delays, center, scale = Delays(PLANT_LAGS, PLANT_LAGS), y.mean(axis=0), y.std(axis=0)
    u, u_test = ((signal - u.mean(axis=0)) / u.std(axis=0) for signal in (u, u_test))
    y, run = (y - center) / scale, (y_test - center) / scale
    model = make_mlp(PLANT_UNITS, seed, solver, max_iter=1000)
    model.fit(delays.build_rows(y, u), y[PLANT_LAGS:].squeeze())
    (hidden, last), (hidden_bias, last_bias) = model.coefs_, model.intercepts_
    limits = y.min(axis=0), y.max(axis=0)
    for t in range(PLANT_LAGS, len(run)):
        window = delays.build_rows(run[t - PLANT_LAGS : t + 1], u_test[t - PLANT_LAGS : t + 1])
        run[t] = np.clip(np.tanh(window @ hidden + hidden_bias) @ last + last_bias, *limits)
    return run * scale + center


def simulate_with_itlearn(criterion, seed, u, y, u_test, y_test):
    model = TimeDelayRegressor(PLANT_LAGS, PLANT_UNITS, criterion, random_state=seed, verbose=False)
    return model.fit(y, u).simulate(u_test, y_test[:PLANT_LAGS])


def report_plants(targets=((0.05, 0.5), (0.0, 1.0))):
    methods = [partial(simulate_with_itlearn, criterion) for criterion in ("entropy", "mse")]
    methods += [partial(simulate_with_mlp, solver) for solver in ("lbfgs", "adam")]
    for fraction, limit in targets:
        title = (
            f"Plants with {fraction:.0%} spikes: NMSE of the simulation, geometric mean of 3 seeds"
        )
        print_header(
            title,
            "plant",
            "itlearn",
            'itlearn, "mse"',
            "MLPRegressor, L-BFGS",
            "MLPRegressor, Adam",
        )
        results = []
        for name, u, y, u_test, y_test in iter_plant_records():
            errors = []
            for seed in range(3):
                rng = np.random.default_rng([2027, seed])
                spikes = (rng.random(y.shape) < fraction) * rng.normal(
                    0, 5 * y.std(axis=0), y.shape
                )
                runs = (method(seed, u, y + spikes, u_test, y_test) for method in methods)
                errors.append([compute_nmse(run[PLANT_LAGS:], y_test[PLANT_LAGS:]) for run in runs])
            results.append(compute_geometric_mean(errors))
            print_row(name, *results[-1])
        itlearn_error, mse_error, *peer_errors = compute_geometric_mean(results)
        print_row("geometric mean", itlearn_error, mse_error, *peer_errors)
        ratio = itlearn_error / min(peer_errors)
        target = format_target(f"at most {limit}", ratio <= limit)
        print(f"\nOver the better peer: {ratio:.2f} ({target})", end="; ")
        print(f'with "mse", {mse_error / min(peer_errors):.2f}')


def iter_regression_problems():
    """Yield the name, the hidden units, the number of training rows, X and y."""
    series = read_data("timeseries/santafe_laser")[:5000]
    yield "laser", 4, 986, Delays(14, 0).build_rows(series, series[:, :0]), series[14:, 0]
    for name in "concrete", "airfoil", "abalone":
        rows = np.random.default_rng(0).permutation(read_data(f"regression/{name}"))
        yield name, 16, len(rows) * 2 // 3, rows[:, :-1], rows[:, -1]
    for n_rows in 2000, 50_000:
        yield "Friedman", 16, n_rows, *make_friedman1(n_rows + 5000, noise=0.5, random_state=1)


def compare_training_times(units, training, test, seed):
    """Return the test error and the CPU time of itlearn and then of the peer, with defaults."""
    results = []
    for model in NetworkRegressor(units, random_state=seed, verbose=False), make_mlp(units, seed):
        start = time.process_time()
        model.fit(*training)
        duration = time.process_time() - start
        results += [compute_nmse(model.predict(test[0]), test[1]), duration]
    return results


def report_speed():
    print_header(
        "Training the same network with the defaults: medians of 3 seeds, CPU time on one thread",
        *("data", "rows", "itlearn: NMSE", "time", "MLPRegressor: NMSE", "time", "speed"),
    )
    for name, units, n_rows, x, y in iter_regression_problems():
        x, y = (x - x.mean(axis=0)) / x.std(axis=0), (y - y.mean()) / y.std()
        training, test = (x[:n_rows], y[:n_rows]), (x[n_rows:], y[n_rows:])
        with threadpool_limits(1), disable_threads():
            comparisons = [compare_training_times(units, training, test, seed) for seed in range(3)]
        error, duration, peer_error, peer_duration = np.median(comparisons, axis=0)
        print_row(
            *(name, f"{n_rows:,}", error, format_duration(duration)),
            *(peer_error, format_duration(peer_duration), f"{peer_duration / duration:.2f}x"),
        )


def report_scaling():
    print_header("Growth with the rows: Friedman, 16 units", "rows", "time", "memory / input")
    for n_rows in 10**4, 10**5, 10**6:
        x, y = make_friedman1(n_rows, noise=0.5, random_state=2)
        fit = partial(NetworkRegressor(random_state=0, verbose=False).fit, x, y)
        memory = measure_peak_bytes(fit) / (x.nbytes + y.nbytes)
        print_row(f"{n_rows:,}", format_duration(time_call(fit, 0.1)[1]), memory)


CURVES = {  # the function on 0 to 10, its true parameters and a start
    "decay": (lambda x, a, b, c: a * np.exp(-b * x) + c, [5, 0.7, 1], [1, 1, 1]),
    "saturation": (lambda x, a, b: a * x / (b + x), [6, 1.5], [1, 1]),
    "Gompertz": (lambda x, a, b, c: a * np.exp(-b * np.exp(-c * x)), [5, 6, 0.7], [1, 1, 1]),
    "peak": (lambda x, a, m, s: a / (1 + ((x - m) / s) ** 2), [5, 6, 0.8], [2, 5.5, 1]),
    "wave": (lambda x, a, b, w: a * np.exp(-b * x) * np.cos(w * x), [4, 0.2, 2], [1, 0.5, 1.9]),
}
CURVE_FITTERS = (
    partial(curve_fit, verbose=False),
    partial(optimize.curve_fit, method="trf", loss="soft_l1"),
)


def draw_curve_sample(f, truth, n_rows, fraction, seed):
    rng = np.random.default_rng([2027, seed])
    x, is_outlier = rng.uniform(0, 10, n_rows), np.arange(n_rows) < fraction * n_rows
    return x, f(x, *truth) + rng.laplace(0, 0.15, n_rows) + is_outlier * rng.uniform(1, 10, n_rows)


def report_curve_failures():
    print_header(
        "Curves with 30% outliers: fits in 100 whose median error is over 0.3",
        *("curve", "40 rows", "140 rows"),
    )
    for name, (f, truth, start) in CURVES.items():
        cells = []
        for n_rows in 40, 140:
            samples = [draw_curve_sample(f, truth, n_rows, 0.3, seed) for seed in range(100)]
            errors = [f(x, *curve_fit(f, x, y, start).params) - f(x, *truth) for x, y in samples]
            cells.append(str(np.sum(np.median(np.abs(errors), axis=1) > 0.3)))
        print_row(name, *cells)


def main(parts=()):
    warnings.simplefilter("ignore", ConvergenceWarning)
    for part in (
        report_laser,
        report_plants,
        report_speed,
        report_scaling,
        report_curve_failures,
    ):
        if parts and part.__name__.removeprefix("report_") not in parts:
            continue
        if part not in (report_laser, report_plants, report_speed) or os.environ.get(
            "ITLEARN_DATA"
        ):
            part()
        else:
            print(f"Skipped {part.__name__}: set ITLEARN_DATA to the directory of recordings")


if __name__ == "__main__":
    main(sys.argv[1:])
