import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from itlearn import curve_fit
from itlearn.criteria import BY_NAME

X, TRUE_PARAMS = np.linspace(0, 8, 200), np.array([5.0, 0.7, 1.0])


def compute_decay(x, a, b, c):
    return a * np.exp(-b * x) + c


def compute_jacobian(x, a, b, c):
    return np.c_[np.exp(-b * x), -a * x * np.exp(-b * x), np.ones(len(x))]


def draw_sample(rng, distribution="normal"):
    return compute_decay(X, *TRUE_PARAMS) + 0.1 * getattr(rng, distribution)(size=len(X))


def test_mse_is_scipys_fit(rng):
    sigma = np.linspace(1, 3, 200)
    y = compute_decay(X, *TRUE_PARAMS) + 0.1 * sigma * rng.normal(size=200)
    params, covariance = curve_fit(compute_decay, X, y, sigma=sigma, criterion="mse")
    expected = optimize.curve_fit(compute_decay, X, y, sigma=sigma)
    assert_allclose(params, expected[0], rtol=1e-5)
    assert_allclose(covariance.diagonal(), expected[1].diagonal(), rtol=0.4)


@pytest.mark.parametrize("criterion", [name for name in BY_NAME if name != "mse"])
@pytest.mark.parametrize("where", ["anywhere", "at the end"])
def test_fit_is_robust_to_outliers(rng, criterion, where):
    y, is_outlier = (
        draw_sample(rng, "laplace"),
        rng.random(200) < 0.3 if where == "anywhere" else X > 6,
    )
    y[is_outlier] = rng.normal(14, 2, is_outlier.sum())
    fit = curve_fit(compute_decay, X, y, [1, 1, 1], criterion=criterion)
    assert_allclose(fit.params, TRUE_PARAMS, atol=0.12)
    assert (fit.outliers != is_outlier).sum() <= 4


@pytest.mark.parametrize(
    ("outlier_range", "symmetric"),
    [
        ((1, 6), True),
        ((2, 10), "auto"),
        ((1, 6), "auto"),
        ((-12, 12), "auto"),
    ],
)
def test_outliers_in_a_small_sample_are_not_mistaken_for_skewness(rng, outlier_range, symmetric):
    x = np.linspace(0, 8, 40)
    truth = compute_decay(x, *TRUE_PARAMS)
    for y in truth + rng.laplace(0, 0.15, (40, 40)):
        y[rng.choice(np.arange(3, 40), 12, replace=False)] += rng.uniform(*outlier_range, 12)
        params = curve_fit(compute_decay, x, y, symmetric=symmetric).params
        assert np.abs(compute_decay(x, *params) - truth).mean() < 0.3


def test_a_narrow_peak_is_not_taken_for_outliers(rng):
    def compute_bump(x, height, center, width):
        return height * np.exp(-(((x - center) / width) ** 2))

    y = compute_bump(X, 10, 3, 0.3) + 0.1 * rng.normal(size=200)
    assert_allclose(
        np.abs(curve_fit(compute_bump, X, y, [5, 3.3, 0.6]).params), [10, 3, 0.3], rtol=0.03
    )


def test_counts_are_fitted_better_than_by_least_squares(rng):
    def compute_pure_decay(x, a, b):
        return compute_decay(x, a, b, 0)

    samples = rng.poisson(
        compute_pure_decay(X, 1000, 2.5), (12, 200)
    )  # most of the counts are zero
    fits = [curve_fit(compute_pure_decay, X, y, [500, 1]) for y in samples]
    errors = np.array([fit.params for fit in fits]) - [1000, 2.5]
    baseline_errors = np.array(
        [optimize.curve_fit(compute_pure_decay, X, y, [500, 1])[0] for y in samples]
    ) - [1000, 2.5]
    assert np.mean((errors**2).mean(axis=0) / (baseline_errors**2).mean(axis=0)) < 1
    assert np.mean([fit.outliers.sum() for fit in fits]) < 1


def test_standard_errors_are_calibrated_under_proportional_noise(rng):
    truth = np.array([2, -0.9, 1])
    samples = compute_decay(X, *truth) * rng.normal(1, 0.05, (12, 200))
    fits = [curve_fit(compute_decay, X, y, [1, -0.5, 0]) for y in samples]
    assert 0.6 < np.std([(fit.params - truth) / fit.stderr for fit in fits]) < 1.5


def test_small_homoscedastic_sample_is_not_reweighted(rng):
    x = np.linspace(0, 1, 8)
    for y in 2 * x + 0.1 * rng.normal(size=(20, 8)):
        # A sigma that is not quite constant turns the heteroscedasticity test off.
        given, found = (
            curve_fit(lambda x, a, b: a * x + b, x, y, sigma=s) for s in (1 + 1e-9 * x, 1)
        )
        assert_allclose(found.params, given.params, atol=1e-3)


def test_binary_targets_give_probabilities(rng):
    def compute_logistic(x, slope, middle):
        return (1 + np.tanh(slope * (x - middle) / 2)) / 2

    for y in rng.random((8, 200)) < compute_logistic(X, 1, 4):
        expected = optimize.curve_fit(compute_logistic, X, y, [1, 3])[0]
        assert_allclose(curve_fit(compute_logistic, X, y, [1, 3]).params, expected, rtol=0.3)


def test_misspecified_peak_is_not_abandoned(rng):
    def compute_gaussian(x, height, width, level):
        return height * np.exp(-(((x - 4) / width) ** 2)) + level

    y = 10 / (1 + ((X - 4) / 0.15) ** 2) + 0.02 * rng.normal(size=200)
    expected = optimize.curve_fit(compute_gaussian, X, y, [5, 0.4, 0])[0]
    assert_allclose(curve_fit(compute_gaussian, X, y, [5, 0.4, 0]).params[:2], expected[:2], 0.15)


def test_scipys_keywords(rng):
    given = {"xdata": X, "ydata": draw_sample(rng), "sigma": 1 + X, "absolute_sigma": True}
    fit = curve_fit(compute_decay, **given, maxfev=5000, jac="3-point", criterion="mse")
    assert_allclose(fit.covariance, optimize.curve_fit(compute_decay, **given)[1], rtol=1e-3)


def test_error_is_below_least_squares_under_bounded_noise(rng):
    samples = [draw_sample(rng, "uniform") - 0.05 for _ in range(25)]
    fits = [curve_fit(compute_decay, X, y, jac=compute_jacobian) for y in samples]
    errors = np.array([fit.params for fit in fits]) - TRUE_PARAMS
    baseline_errors = (
        np.array([optimize.curve_fit(compute_decay, X, y)[0] for y in samples]) - TRUE_PARAMS
    )
    assert np.mean((errors**2).mean(axis=0) / (baseline_errors**2).mean(axis=0)) < 0.8


@pytest.mark.parametrize("distribution", ["normal", "laplace"])
def test_standard_errors_are_calibrated(rng, distribution):
    fits = [
        curve_fit(
            compute_decay, X, draw_sample(rng, distribution), TRUE_PARAMS, jac=compute_jacobian
        )
        for _ in range(30)
    ]
    scores = [(fit.params - TRUE_PARAMS) / fit.stderr for fit in fits]
    assert 0.75 < np.std(scores) < 1.25


def test_unsymmetrised_entropy_keeps_the_mean_of_skewed_noise(rng):
    fit = curve_fit(compute_decay, X, draw_sample(rng, "exponential") - 0.1, symmetric=False)
    assert fit.residuals[~fit.outliers].mean() == pytest.approx(0, abs=0.002)
    assert (np.abs(fit.params - TRUE_PARAMS) < 3 * fit.stderr).all()


def test_bounds_are_never_crossed_and_a_jacobian_changes_nothing(rng):
    def compute_checked_decay(x, a, b, c):
        assert 0 <= b <= 0.68
        return compute_decay(x, a, b, c)

    y, bounds = draw_sample(rng), ([0, 0, -np.inf], [9, 0.68, np.inf])
    fit = curve_fit(compute_checked_decay, X, y, bounds=bounds)
    assert fit.params[1] == pytest.approx(0.68)
    assert_allclose(
        curve_fit(compute_checked_decay, X, y, bounds=bounds, jac=compute_jacobian).params,
        fit.params,
        1e-4,
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_fit_is_invariant_to_units(rng, scale, offset):
    y, units, shift = (
        draw_sample(rng),
        np.array([scale, 1 / scale, scale]),
        np.array([0, 0, offset]),
    )
    fit = curve_fit(compute_decay, X * scale, y * scale + offset, units + shift)
    assert_allclose((fit.params - shift) / units, curve_fit(compute_decay, X, y).params, rtol=1e-3)


def test_exact_constant_and_redundant_fits(rng):
    exact = curve_fit(compute_decay, X.tolist(), pd.Series(compute_decay(X, *TRUE_PARAMS)))
    assert_allclose(exact.params, TRUE_PARAMS, rtol=1e-9)
    assert not exact.outliers.any()
    assert curve_fit(lambda x, c: c, X, np.full(200, 4)).params == pytest.approx(4)
    redundant = curve_fit(lambda x, a, b: (a + b) * x, X, 2 * X + 0.1 * rng.normal(size=200))
    assert redundant.params.sum() == pytest.approx(2, abs=0.01)
    assert not (redundant.stderr < 100).any()


def test_steps_outside_the_domain_are_rejected(rng):
    y = np.log(X + 0.05) + 0.01 * rng.normal(size=200)
    assert curve_fit(lambda x, a: np.log(x + a), X, y, 9).params == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": lambda x, a: np.log(x - a)}, "f returns NaN or infinity for value 0"),
        ({"f": lambda x, a: 1j * a * x}, "real numbers"),
        ({"f": lambda x, *params: x}, "p0"),
        ({"ydata": X[1:]}, r"f\(x\) has shape \(200,\), but y has shape \(199,\)"),
        ({"ydata": np.where(X > 4, np.nan, 1)}, "ydata contains NaN"),
        ({"xdata": np.where(X > 4, np.inf, 1)}, "xdata contains infinity"),
        ({"xdata": [1], "ydata": [1]}, "too few for 3 parameters"),
        ({"p0": [1, 1, 5], "bounds": (0, 2)}, r"p0\[2\] = 5 is outside"),
        ({"bounds": (2, 1)}, "lower bound"),
        ({"bounds": ([0, 0], 1)}, "bounds must be"),
        ({"sigma": 0 * X}, "sigma"),
        ({"jac": lambda x, a, b, c: x}, "jac must return shape"),
    ],
)
def test_invalid_input_raises(changes, message):
    with pytest.raises(ValueError, match=message):
        curve_fit(**{"f": compute_decay, "xdata": X, "ydata": X} | changes)


@pytest.mark.parametrize("is_elementwise", [True, False])
def test_long_curves_with_and_without_an_elementwise_function(rng, is_elementwise):
    def f(x, a, b):
        return a * np.exp(-b * x) if is_elementwise else a * np.cumsum(np.exp(-b * x)) / 1000

    x = np.linspace(0, 4, 20_000)
    y = f(x, 3, 1.2) + 0.1 * rng.laplace(size=len(x)) + 9 * (rng.random(len(x)) < 0.1)
    assert_allclose(curve_fit(f, x, y, [1, 1]).params, [3, 1.2], rtol=0.005)


def test_long_curves_of_counts(rng):
    x = np.linspace(0, 8, 20_000)
    fit = curve_fit(compute_decay, x, rng.poisson(compute_decay(x, 1000, 2.5, 0.1)), [500, 1, 1])
    assert_allclose(fit.params[:2], [1000, 2.5], rtol=0.01)
    assert fit.outliers.mean() < 0.001


def compute_peak(x, area, center, width):
    return area * np.exp(-0.5 * ((x - center) / width) ** 2) / (width * np.sqrt(2 * np.pi))


def test_intervals_cover_the_mean_under_skewed_noise(rng):
    x = np.linspace(0, 8, 1000)
    samples = compute_decay(x, *TRUE_PARAMS) + 0.2 * (rng.exponential(size=(15, 1000)) - 1)
    fits = [curve_fit(compute_decay, x, y, TRUE_PARAMS, jac=compute_jacobian) for y in samples]
    assert np.mean([np.abs(fit.params - TRUE_PARAMS) < 1.96 * fit.stderr for fit in fits]) > 0.88


@pytest.mark.parametrize("n_draws", [50, 300])
def test_area_of_a_sparse_histogram_is_its_count(rng, n_draws):
    for draws in rng.normal(size=(8, n_draws)):
        counts, edges = np.histogram(draws, 120, (-12, 12))
        fit = curve_fit(compute_peak, edges[:-1] + 0.1, counts, [0.1 * n_draws, 0.3, 1.5])
        assert fit.params[0] / 0.2 == pytest.approx(n_draws, rel=0.15)


@pytest.mark.parametrize("result_type", [np.float32, np.float64])
def test_single_precision_function(rng, result_type):
    def compute_in_single_precision(x, *params):
        return compute_decay(x.astype(np.float32), *np.float32(params)).astype(result_type)

    y = draw_sample(rng)
    actual, expected = (
        curve_fit(f, X, y, [1, 1, 1]) for f in (compute_in_single_precision, compute_decay)
    )
    assert_allclose(actual.params, expected.params, rtol=2e-3)
    assert_allclose(actual.stderr, expected.stderr, rtol=0.1)


def test_default_start_is_the_middle_of_the_bounds(rng):
    x = np.linspace(400, 700, 150)
    y = compute_peak(x, 300, 560, 15) + 0.1 * rng.normal(size=150)
    fit = curve_fit(compute_peak, x, y, bounds=([0, 400, 1], [1000, 700, 60]))
    assert_allclose(fit.params, [300, 560, 15], rtol=0.03)


def test_scipys_solver_options_missing_values_and_covariance_matrix(rng):
    covariance = 0.01 * 0.6 ** np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    y = compute_decay(X, *TRUE_PARAMS) + np.linalg.cholesky(covariance) @ rng.normal(size=200)
    y[5] = np.nan
    options = {"method": "trf", "max_nfev": 500, "ftol": 1e-10, "nan_policy": "omit"}
    options |= {"sigma": covariance, "absolute_sigma": True, "full_output": True}
    params, actual, information, _, _ = curve_fit(compute_decay, X, y, criterion="mse", **options)
    expected = optimize.curve_fit(compute_decay, X, y, **options)
    assert_allclose(params, expected[0], rtol=1e-5)
    assert_allclose(actual, expected[1], rtol=1e-3)
    assert_allclose(information["fvec"], expected[2]["fvec"], atol=1e-3)
    with pytest.raises(TypeError, match="ftoll"):
        curve_fit(compute_decay, X, X, ftoll=1)


def test_dependent_covariances_allow_for_repeated_noise(rng):
    x = np.linspace(0, 8, 800)
    y = compute_decay(x, *TRUE_PARAMS) + 0.1 * rng.normal(size=200).repeat(4)
    naive = curve_fit(compute_decay, x, y, criterion="mse").stderr
    for options in {"groups": np.arange(800) // 4}, {"cov_type": "hac"}:
        ratios = curve_fit(compute_decay, x, y, **options).stderr / naive
        assert np.all((ratios > 1.5) & (ratios < 3.5))  # 2, and widened for the shrinkage
