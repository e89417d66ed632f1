"""Sums on a device. Without a GPU, Triton's interpreter runs the kernels on small inputs."""

import os
import subprocess
import sys
from pathlib import Path

import naive
import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax

import itlearn as itl
from itlearn._gauss.tensors import compute_tensor_log_sums, compute_tensor_sums

HAS_CUDA = torch.cuda.is_available()
requires_cuda = pytest.mark.skipif(not HAS_CUDA, reason="no CUDA device")
N_POINTS = 3001 if HAS_CUDA else 40
TOL_BY_DTYPE = {np.float32: 1e-4, np.float64: 1e-6}
# Each engine with a dimension and a bandwidth that suit it. Some are slow in the interpreter.
COMMON_ENGINES = [("tiled", 3, 0.7), ("fused", 3, 1.0), ("grid", 1, 0.1)]
SLOW_ENGINES = [("grid", 2, 0.3 if HAS_CUDA else 1.5), ("grid", 3, 0.5 if HAS_CUDA else 4.0)]
QUICK_ENGINES = COMMON_ENGINES + (SLOW_ENGINES if HAS_CUDA else [])
ENGINES = [*COMMON_ENGINES, *SLOW_ENGINES, ("tensor_cores", 20, 2.0)]


def parametrize_engines(*cases):
    return pytest.mark.parametrize(("engine", "n_dims", "sigma"), cases)


@pytest.fixture
def assert_within_tolerance(to_device, select_engine):
    def check(engine, points, sigma, dtype=np.float32, tol=None, n_checked=60, **options):
        """Assert the error bound of `gauss_sum` at the first `n_checked` targets."""
        method = "auto" if engine == "auto" else select_engine(engine)
        arrays = {"points": points, "sigma": sigma}
        arrays |= {name: options.pop(name) for name in ("at", "weights") if name in options}
        arrays = {name: np.asarray(values, dtype) for name, values in arrays.items()}
        tensors = {name: to_device(values) for name, values in arrays.items()}
        result = itl.gauss_sum(**tensors, method=method, tol=tol, **options)
        assert (result.device, result.dtype) == (tensors["points"].device, tensors["points"].dtype)
        arrays["at"] = arrays.get("at", arrays["points"])[:n_checked]
        arrays = {name: values.astype(float) for name, values in arrays.items()}
        expected, error_bounds = naive.compute_gauss_sum(**arrays, **options)
        errors = np.abs(result[:n_checked].cpu().numpy().reshape(expected.shape) - expected)
        assert np.max(errors / error_bounds) <= (tol or TOL_BY_DTYPE[dtype])

    return check


@parametrize_engines(*QUICK_ENGINES, ("tensor_cores", 20, 2.0))
def test_gradients_of_signed_weight_columns(rng, assert_within_tolerance, engine, n_dims, sigma):
    points, at = rng.normal(size=(N_POINTS, n_dims)), rng.normal(size=(N_POINTS - 9, n_dims))
    weights = rng.normal(size=(N_POINTS, 2)) * [1e6, 1e-6]
    assert_within_tolerance(engine, points, sigma, at=1.5 * at, weights=weights, derivative=1)


@parametrize_engines(*ENGINES)
def test_leave_one_out_with_distant_groups(rng, assert_within_tolerance, engine, n_dims, sigma):
    units, points = np.geomspace(1e-3, 1e3, n_dims), rng.normal(size=(N_POINTS, n_dims))
    points[::3] += 1e4
    points[1] = -1e15
    options = {"weights": rng.random(N_POINTS), "leave_one_out": True}
    assert_within_tolerance(engine, points * units, sigma * units, **options)


@parametrize_engines(*QUICK_ENGINES, ("grid", 2, 1.5))
def test_hessians(rng, assert_within_tolerance, engine, n_dims, sigma):
    points, sigma = rng.normal(size=(N_POINTS, n_dims)), sigma * np.arange(1, n_dims + 1)
    assert_within_tolerance(engine, points, sigma, derivative=2, leave_one_out=True)


@parametrize_engines(*QUICK_ENGINES)
def test_double_precision(rng, assert_within_tolerance, engine, n_dims, sigma):
    points = rng.normal(size=(N_POINTS, n_dims)) + 1e9
    assert_within_tolerance(engine, points, sigma, np.float64, derivative=1)


@pytest.mark.parametrize("engine", ["tiled", "fused"])
def test_per_point_bandwidths(rng, assert_within_tolerance, engine):
    points, sigma = rng.normal(size=(N_POINTS, 2)), rng.uniform(0.1, 1, (N_POINTS, 2))
    assert_within_tolerance(engine, points, sigma, derivative=2, leave_one_out=True)


def test_fused_sum_adds_several_chunks_of_sources(rng, assert_within_tolerance):
    assert_within_tolerance("fused", rng.normal(size=530), 0.2, at=[0.0, 1.0], tol=1e-6)


def test_grid_covers_data_wider_than_its_region(rng, assert_within_tolerance):
    assert_within_tolerance("grid", rng.uniform(0, 150, 100), 0.5, n_checked=100)


@pytest.mark.parametrize("n_dims", [16, 40, 128, 130] if HAS_CUDA else [16, 130])
def test_tensor_cores_resolve_clusters_far_from_the_center(rng, assert_within_tolerance, n_dims):
    centers = rng.normal(size=(8, n_dims))
    centers *= (np.linspace(10, 60, 8) / np.linalg.norm(centers, axis=1))[:, None]
    offsets = rng.normal(size=(N_POINTS, n_dims)) / np.sqrt(n_dims)
    assert_within_tolerance("tensor_cores", centers[np.arange(N_POINTS) % 8] + offsets, 1.0)


@pytest.mark.parametrize("engine", ["tiled", "fused"])
def test_log_sums_do_not_underflow(rng, to_device, select_engine, engine):
    select_engine(engine)
    points = rng.normal(size=(40, 2)) * np.geomspace(0.1, 1e6, 40)[:, None]
    log_weights = 100 * rng.normal(size=40)
    log_sums, means = compute_tensor_log_sums(
        to_device(points), 0.5, order=1, leave_one_out=True, log_weights=to_device(log_weights)
    )
    offsets = points - points[:, None]
    exponents = log_weights - 2 * (offsets**2).sum(axis=2) - np.diag(np.full(40, np.inf))
    np.testing.assert_allclose(log_sums.cpu(), logsumexp(exponents, axis=1), rtol=1e-12)
    gradients = np.einsum("mn,mna->am", softmax(exponents, axis=1), 4 * offsets)
    np.testing.assert_allclose(means[1:, 0].cpu(), gradients, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from the interpreter
@pytest.mark.parametrize("value", [np.nan, np.inf])
@parametrize_engines(*QUICK_ENGINES, ("tensor_cores", 16, 2.0))
def test_unvalidated_sums_propagate_nan(
    rng, to_device, select_engine, engine, n_dims, sigma, value
):
    points = rng.normal(size=(20, n_dims)).astype(np.float32)
    points[3] = value
    assert compute_tensor_sums(to_device(points), sigma, method=select_engine(engine)).isnan().any()


def test_cpu_tensors_use_the_compiled_engines(rng):
    points, weights = rng.normal(size=(50, 1)), rng.normal(size=(50, 2))
    sums = compute_tensor_sums(
        torch.tensor(points), 0.4, None, torch.tensor(weights.T), 2, None, True
    )
    for order in range(3):
        expected, _ = naive.compute_gauss_sum(points, 0.4, None, weights, True, order)
        np.testing.assert_allclose(sums[order].T, expected[..., 0], atol=1e-5)


def test_output_shapes_match_those_on_the_host(rng, to_device):
    x, weights = rng.normal(size=(7, 3)), np.ones((7, 2))
    for points, options in (
        (x[:, 0], {"derivative": 2}),
        (x, {"derivative": 1, "weights": weights[:, 0]}),
        (x, {"derivative": 2, "weights": weights, "at": x[:4].tolist()}),
    ):
        result = itl.gauss_sum(to_device(points), np.arange(1, 8), **options).cpu().numpy()
        expected = itl.gauss_sum(points, np.arange(1, 8), **options)
        np.testing.assert_allclose(result, expected, atol=1e-9, strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": [1, np.nan]}, r"points contains NaN \(row 1\)"),
        ({"at": [np.inf]}, "at contains infinity"),
        ({"points": []}, "points has 0 rows"),
        ({"points": [1j, 2]}, "points has complex"),
        ({"weights": [1]}, "weights has 1 rows, but points has 2"),
        ({"at": [[1, 2]]}, "at has 2 columns"),
        ({"sigma": [0]}, "sigma must be positive"),
        ({"sigma": [1, 2, 3]}, "sigma has shape"),
        ({"method": "ifgt"}, "on a GPU, method must be one of"),
    ],
)
def test_invalid_input_raises(to_device, options, message):
    arguments = {"points": [0, 1], "sigma": 1, **options}
    arguments = {k: to_device(v) if isinstance(v, list) else v for k, v in arguments.items()}
    with pytest.raises(ValueError, match=message):
        itl.gauss_sum(**arguments)


def test_large_integers_are_not_rounded(to_device):
    sums = itl.gauss_sum(to_device([2**40, 2**40 + 1]), 1)
    np.testing.assert_allclose(sums.cpu(), 1 + np.exp(-0.5), rtol=1e-12)


def test_gradients_are_not_dropped_silently(to_device):
    with pytest.raises(ValueError, match="points requires a gradient"):
        itl.gauss_sum(to_device([0.0, 1.0]).requires_grad_(), 1)


@pytest.mark.parametrize("variable", [False, True])
@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 1e-4), (np.float64, 1e-6)])
def test_parzen_density_agrees_with_the_host(rng, to_device, variable, dtype, tol):
    x, weights = rng.standard_t(3, (400, 2)).astype(dtype), rng.random(400)
    at = (rng.normal(size=(100, 2)) * np.geomspace(0.1, 1000, 100)[:, None]).astype(dtype)
    expected = itl.ParzenDensity(variable=variable).fit(x, sample_weight=weights).score_samples(at)
    model = itl.ParzenDensity(variable=variable, tol=tol)
    result = model.fit(to_device(x), sample_weight=to_device(weights)).score_samples(to_device(at))
    assert result.device == to_device(at).device
    assert result.cpu().numpy().dtype == dtype
    np.testing.assert_allclose(result.cpu(), expected, atol=20 * tol, rtol=tol / 100)
    assert model.score(to_device(at)) == pytest.approx(expected.sum(), rel=tol)
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.score_samples(to_device(at[:, :1]))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: itl.entropy(x),
        lambda x, y: itl.conditional_entropy(y, x),
        lambda x, y: itl.divergence(x, x),
        lambda x, y: itl.mutual_information(x, y),
        lambda x, y: itl.mutual_information_matrix(x),
        lambda x, y: itl.mutual_information_scores(x, y),
        lambda x, y: itl.independence_test(x, y),
        lambda x, y: itl.entropy_rate(y),
        lambda x, y: itl.transfer_entropy(y, y),
        lambda x, y: itl.correntropy(y, y),
        lambda x, y: itl.fisher_information(y),
        lambda x, y: itl.curve_fit(lambda x, a: a * x, y, y),
        lambda x, y: itl.LinearRegressor().fit(x, y),
        lambda x, y: itl.LinearRegressor().fit(np.eye(64, 2), y),
        lambda x, y: itl.NetworkRegressor().fit(x, y),
        lambda x, y: itl.TimeDelayRegressor(2).fit(y),
        lambda x, y: itl.AdaptiveFilter(4).process(y, y),
        lambda x, y: itl.ICA().fit(x),
        lambda x, y: itl.ProjectionPursuit().fit(x),
        lambda x, y: itl.BlindDeconvolution().fit(y),
        lambda x, y: itl.signal_to_interference(x[:2], x[:2]),
        lambda x, y: itl.DiscriminantProjection().fit(x, y),
        lambda x, y: itl.DiscriminantProjection().fit(np.eye(64, 2), y),
        lambda x, y: itl.DivergenceClustering().fit(x),
        lambda x, y: itl.AutoMixture().fit(x),
        lambda x, y: itl.TopographicMap().fit(x),
        lambda x, y: itl.VectorQuantizer(2).fit(x),
        lambda x, y: itl.register(x, x),
        lambda x, y: itl.correct_bias(x),
    ],
)
def test_other_functions_refuse_device_arrays(call):
    x = torch.ones(64, 2, device="cuda" if HAS_CUDA else "meta")
    with pytest.raises(ValueError, match=r"is in GPU memory.*\.cpu\(\)"):
        call(x, x[:, 0])


def test_numpy_input_imports_neither_pytorch_nor_triton():
    code = (
        "import sys, itlearn; itlearn.gauss_sum([0, 1], 1); itlearn.ParzenDensity;"
        "sys.exit(bool({'torch', 'triton'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_kernels_compile_for_hopper():
    pytest.importorskip("triton", minversion="3.6")
    script = Path(__file__).with_name("compile_kernels.py")
    subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "0"}, check=True)


@requires_cuda
class TestOnCuda:
    @pytest.mark.parametrize("distribution", ["standard_normal", "standard_cauchy", "poisson"])
    @pytest.mark.parametrize("n_dims", [1, 2, 3])
    def test_large_sums(self, rng, assert_within_tolerance, n_dims, distribution):
        points = getattr(rng, distribution)(size=(300_000, n_dims)).astype(float)
        points[:10] = points[np.argsort(np.abs(points).sum(axis=1))[-10:]]
        points[10] = 1e12
        for derivative in (0, 1):
            assert_within_tolerance("auto", points, 0.15, derivative=derivative, n_checked=25)

    @parametrize_engines(*ENGINES)
    def test_tail_of_a_large_point_mass(self, rng, assert_within_tolerance, engine, n_dims, sigma):
        n_points = 1000 if engine == "tiled" else 10**6 // n_dims
        directions = rng.normal(size=(40, n_dims))
        at = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        at *= sigma * np.linspace(0, 8, 40)[:, None]
        assert_within_tolerance(engine, np.full((n_points, n_dims), 0.37 * sigma), sigma, at=at)

    @pytest.mark.parametrize("shape", [(256, 1), (10**5, 1), (10**5, 3), (20_000, 20)])
    def test_a_graph_captures_the_sum(self, shape):
        points = torch.randn(shape, device="cuda")
        compute_tensor_sums(points, 0.5, order=1)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            sums = compute_tensor_sums(points, 0.5, order=1)
        points.cauchy_()
        graph.replay()
        expected = compute_tensor_sums(points, 0.5, order=1)
        torch.testing.assert_close(sums, expected, atol=1e-4, rtol=1e-5)

    def test_cupy_arrays(self, rng):
        cupy = pytest.importorskip("cupy")
        x = rng.normal(size=(500, 2))
        model, reversed_rows = itl.ParzenDensity().fit(cupy.asarray(x)), cupy.asarray(x)[::-1]
        for function in model.score_samples, lambda rows: itl.gauss_sum(rows, 0.3, derivative=1):
            np.testing.assert_allclose(function(reversed_rows).get(), function(x[::-1]), atol=1e-4)
        with pytest.raises(ValueError, match="is in GPU memory"):
            itl.entropy(reversed_rows)
