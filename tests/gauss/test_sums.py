import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from itlearn import gauss_sum
from itlearn._gauss.planner import plan_sum
from itlearn._gauss.splines import Grid

# Each engine with a dimension and a bandwidth that suit it. 20 dimensions use BLAS.
ENGINES = [
    ("direct", 1, 0.3),
    ("direct", 5, 1.0),
    ("direct", 20, 3.0),
    ("fgt", 1, 0.1),
    ("fgt", 2, 0.3),
    ("fgt", 2, 0.02),  # too small for one dense grid
    ("fgt", 3, 0.8),
    ("ifgt", 2, 1.0),
    ("ifgt", 4, 4.0),
    ("neighbours", 1, 0.01),
    ("neighbours", 4, 0.15),
    ("auto", 1, 0.2),
    ("auto", 3, 0.4),
]
parametrize_engines = pytest.mark.parametrize(("method", "n_dims", "sigma"), ENGINES)


def assert_within_tolerance(points, sigma, *, method="auto", tol=1e-6, n_checked=150, **options):
    """Assert the error bound of `gauss_sum` at the first `n_checked` targets."""
    result = gauss_sum(points, sigma, method=method, tol=tol, **options)
    at = options.pop("at", points)[:n_checked]
    expected, error_bounds = naive.compute_gauss_sum(points, sigma, at=at, **options)
    assert (
        np.max(np.abs(result[:n_checked].reshape(expected.shape) - expected) / error_bounds) <= tol
    )


@parametrize_engines
@pytest.mark.parametrize("derivative", [0, 1, 2])
class TestEveryEngine:
    def test_at_the_points(self, rng, method, n_dims, sigma, derivative):
        points = rng.normal(size=(2501 if n_dims < 5 else 701, n_dims))
        assert_within_tolerance(points, sigma, method=method, derivative=derivative, n_checked=40)

    def test_signed_weight_columns_at_targets(self, rng, method, n_dims, sigma, derivative):
        points, at = rng.normal(size=(2000, n_dims)), 1.5 * rng.normal(size=(1111, n_dims))
        weights = rng.normal(size=(2000, 3)) * [1, 1e6, 1e-6]
        assert_within_tolerance(
            points,
            sigma,
            method=method,
            at=at,
            weights=weights,
            derivative=derivative,
            n_checked=20,
        )

    def test_leave_one_out_with_per_axis_bandwidths(self, rng, method, n_dims, sigma, derivative):
        units = np.geomspace(1e-3, 1e3, n_dims)
        points, weights = rng.normal(size=(900, n_dims)) * units, rng.random(900)
        options = {"weights": weights, "leave_one_out": True, "derivative": derivative}
        assert_within_tolerance(points, sigma * units, method=method, n_checked=30, **options)

    @pytest.mark.parametrize("n_distinct", [3, 400])
    def test_per_point_bandwidths(self, rng, method, n_dims, sigma, derivative, n_distinct):
        bandwidths = sigma * rng.choice(rng.uniform(1, 3, n_distinct), size=(400, 1))
        points = rng.normal(size=(400, n_dims))
        assert_within_tolerance(
            points,
            bandwidths,
            method=method,
            leave_one_out=True,
            derivative=derivative,
            n_checked=30,
        )


@parametrize_engines
@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-9, 1e-11])
def test_other_tolerances(rng, method, n_dims, sigma, tol):
    assert_within_tolerance(rng.normal(size=(3000, n_dims)), sigma, method=method, tol=tol)


@parametrize_engines
def test_tail_of_a_large_point_mass(rng, method, n_dims, sigma):
    """The worst case: errors do not average out, and the true sum is tiny relative to the mass."""
    cluster = np.vstack([np.full((20_000, n_dims), 0.37 * sigma), np.zeros((1, n_dims))])
    directions = rng.normal(size=(3000, n_dims))
    at = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    assert_within_tolerance(
        cluster, sigma, method=method, at=at * sigma * rng.uniform(0, 9, (3000, 1)), n_checked=100
    )


@parametrize_engines
def test_distant_groups_keep_precision(rng, method, n_dims, sigma):
    points = rng.normal(size=(1500, n_dims))
    points[::3] += 1e12
    points[1] = -1e15
    assert_within_tolerance(points, sigma, method=method)


@parametrize_engines
def test_result_is_independent_of_thread_count(rng, monkeypatch, method, n_dims, sigma):
    n_rows = {("fgt", 1): 500_000, ("fgt", 2): 60_000}.get((method, n_dims), 6000)
    points = rng.normal(size=(n_rows, n_dims))
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        results.append(gauss_sum(points, sigma, method=method))
    np.testing.assert_array_equal(*results)


@given(
    seed=st.integers(0, 2**32),
    size=st.integers(1, 4000),
    n_dims=st.integers(1, 4),
    log_sigma=st.floats(-3, 2),
    distribution=st.sampled_from(["standard_normal", "standard_cauchy", "lognormal", "poisson"]),
    method=st.sampled_from(["auto", "fgt", "neighbours"]),
    has_targets=st.booleans(),
)
def test_error_bound_holds_on_random_data(
    seed, size, n_dims, log_sigma, distribution, method, has_targets
):
    draw_samples = getattr(np.random.default_rng(seed), distribution)
    n_dims = min(n_dims, 3) if method == "fgt" else n_dims
    options = {"at": draw_samples(size=(seed % 3000 + 1, n_dims))} if has_targets else {}
    assert_within_tolerance(
        draw_samples(size=(size, n_dims)), 10**log_sigma, method=method, **options
    )


@pytest.mark.parametrize("derivative", [0, 1, 2])
def test_dense_points_use_the_narrow_window(rng, monkeypatch, derivative):
    supports, spread = set(), Grid.spread

    def record_support(grid, *arguments):
        supports.add(grid.support)
        spread(grid, *arguments)

    monkeypatch.setattr(Grid, "spread", record_support)
    points, at = rng.uniform(size=(30_000, 2)), rng.uniform(-0.6, 1.6, size=(20_000, 2))
    assert_within_tolerance(points, 0.15, at=at, derivative=derivative, n_checked=40)
    assert supports == {8}


def test_per_point_and_per_axis_bandwidths(rng):
    assert_within_tolerance(
        rng.normal(size=(3000, 2)), rng.uniform(0.01, 0.1, (3000, 2)), derivative=2
    )


@pytest.mark.parametrize(
    ("shape", "sigma", "engine"),
    [
        ((30, 1), 0.3, "direct"),
        ((1000, 1), 0.2, "fgt"),
        ((100_000, 3), 0.2, "fgt"),
        ((50_000, 5), 0.01, "neighbours"),
        ((50_000, 5), 6.0, "ifgt"),
        ((5000, 30), 1.0, "direct"),
    ],
)
def test_planner_selects_expected_engine(rng, shape, sigma, engine):
    plan = plan_sum(rng.normal(size=shape), np.full(shape[1], sigma), None, np.ones((1, shape[0])))
    assert plan.engine == engine


@pytest.mark.parametrize("n_dims", [1, 2, 3])
@pytest.mark.parametrize("distribution", ["standard_normal", "standard_cauchy"])
def test_outliers_do_not_increase_memory(rng, n_dims, distribution):
    points = getattr(rng, distribution)(size=(50_000, n_dims))
    points[0] = 1e12
    assert_within_tolerance(points, 0.25, n_checked=60)
    tracemalloc.start()
    gauss_sum(points, 0.25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * len(points)


def test_float32_distance_is_exact():
    sums = gauss_sum(np.float32([700001, 700100]), 99.0)
    np.testing.assert_allclose(sums, 1 + np.exp(-0.5), rtol=1e-12)


def test_accepts_any_container_without_modifying_it(rng):
    values = rng.integers(0, 50, size=(600, 2))
    read_only = values.astype(float)
    read_only.flags.writeable = False
    expected = gauss_sum(read_only, 2.0, weights=read_only[:, 0])
    strided = np.repeat(read_only, 2, axis=0)[::2]
    for container in (values, values.tolist(), np.float32(values), pd.DataFrame(values), strided):
        np.testing.assert_array_equal(gauss_sum(container, 2.0, weights=values[:, 0]), expected)


def test_output_shapes(rng):
    x, w = rng.normal(size=(7, 3)), np.ones((7, 2))
    assert gauss_sum(x[:, 0], 1, derivative=2).shape == (7,)
    assert gauss_sum(x, 1, derivative=1).shape == (7, 3)
    assert gauss_sum(x, np.arange(1, 8), at=x[:4], weights=w, derivative=2).shape == (4, 2, 3, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": [1, np.nan]}, r"points contains NaN \(row 1\)"),
        ({"at": [np.inf]}, "at contains infinity"),
        ({"points": []}, "points has 0 rows"),
        ({"points": [1j, 2]}, "points has complex"),
        ({"points": ["a", "b"]}, "points must be an array of numbers"),
        ({"weights": [1]}, "weights has 1 rows, but points has 2"),
        ({"at": [[1, 2]]}, "at has 2 columns"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"sigma": [1, 2, 3]}, "sigma has shape"),
        ({"tol": -1}, "tol must"),
        ({"method": "fft"}, "method must be one of"),
        ({"at": [1], "leave_one_out": True}, "cannot go with at"),
        ({"points": np.eye(4), "method": "fgt"}, "1 to 3 dimensions"),
    ],
)
def test_invalid_input_raises(options, message):
    with pytest.raises(ValueError, match=message):
        gauss_sum(**{"points": [0, 1], "sigma": 1, **options})


def test_concurrent_callers(rng):
    points = rng.normal(size=(3000, 20))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: gauss_sum(points, 3.0), range(4)))
    np.testing.assert_array_equal(results, [gauss_sum(points, 3.0)] * 4)


def test_runs_without_cache_directory():
    # This locator serves only notebook cells, so Numba finds no cache directory.
    env = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    code = (
        "import itlearn; from itlearn._gauss.pairs import sum_tile;"
        "print(itlearn.gauss_sum([0, 0], 1).sum(), sum_tile.stats.cache_path)"
    )
    process = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert process.stdout.split() == ["4.0", "None"], process.stderr
