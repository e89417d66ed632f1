import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import HuberRegressor, LinearRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from itlearn import LinearRegressor
from itlearn.criteria import BY_NAME, ErrorEntropy

SLOPES = np.array([1.0, -2.0, 0.5])


def make_problem(rng, n_samples=400, distribution="exponential"):
    x = rng.normal(size=(n_samples, 3))
    return x, x @ SLOPES + 3 + getattr(rng, distribution)(size=n_samples)


def fit_model(x, y, sample_weight=None, **settings):
    return LinearRegressor(**settings).fit(x, y, sample_weight)


@parametrize_with_checks([LinearRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("distribution", "max_ratio"),
    [("normal", 1.15), ("uniform", 0.5), ("exponential", 0.4), ("lognormal", 0.4)],
)
def test_slope_error_relative_to_least_squares_and_huber(rng, distribution, max_ratio):
    models = LinearRegressor(noise="independent"), LinearRegression(), HuberRegressor()
    trials = [make_problem(rng, 1000, distribution) for _ in range(20)]
    actual, *baseline = (
        sum(np.sum((m.fit(*t).coef_ - SLOPES) ** 2) for t in trials) for m in models
    )
    assert actual < max_ratio * min(baseline)


@pytest.mark.parametrize("distribution", ["normal", "exponential", "laplace"])
def test_confidence_interval_coverage(rng, distribution):
    models = [
        fit_model(*make_problem(rng, 300, distribution), noise="independent") for _ in range(80)
    ]
    covered = np.mean([np.abs(m.coef_ - SLOPES) < 1.96 * m.coef_stderr_ for m in models])
    assert 0.9 < covered < 0.99
    intercept = 4 if distribution == "exponential" else 3
    assert np.mean([abs(m.intercept_ - intercept) < 2 * m.intercept_stderr_ for m in models]) > 0.87


@pytest.mark.parametrize("criterion", [*BY_NAME, ErrorEntropy(0.5), ErrorEntropy(symmetric=True)])
def test_every_criterion_recovers_the_coefficients(rng, criterion):
    model = fit_model(*make_problem(rng, 1000, "laplace"), criterion=criterion)
    assert_allclose([*model.coef_, model.intercept_], [*SLOPES, 3], atol=0.15)
    assert (np.abs(model.coef_stderr_ - 0.04) < 0.02).all()


def test_user_defined_criterion(rng):
    def compute_quartic_loss(errors, width, weights):
        return weights @ errors**4, 4 * weights * errors**3

    x, y = make_problem(rng, distribution="uniform")
    model = fit_model(x, y, criterion=compute_quartic_loss)
    assert_allclose((y - model.predict(x)) ** 3 @ np.c_[x, np.ones(len(x))] / len(x), 0, atol=1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_mse_is_least_squares(rng, fit_intercept):
    x, y = make_problem(rng)
    x, weights = x + 2, rng.integers(0, 4, len(y))
    actual = fit_model(x, y, weights, criterion="mse", fit_intercept=fit_intercept)
    baseline = LinearRegression(fit_intercept=fit_intercept).fit(x, y, weights)
    assert_allclose(actual.predict(x), baseline.predict(x), atol=1e-9)


def test_through_the_origin(rng):
    x = rng.normal(3, 1, size=(500, 3))
    model = fit_model(x, x @ SLOPES + rng.laplace(size=500), fit_intercept=False)
    assert model.intercept_ == 0
    assert_allclose(model.coef_, SLOPES, atol=0.15)


@pytest.mark.parametrize("n_samples", [200, 50_000])
def test_fit_is_robust_to_leverage_points(rng, n_samples):
    x, y = make_problem(rng, n_samples, "normal")
    is_outlier = np.arange(n_samples) < 0.3 * n_samples
    x[is_outlier], y[is_outlier] = 10 + x[is_outlier] / 3, 60 + y[is_outlier] / 5
    model = fit_model(x, y)
    assert_allclose([*model.coef_, model.intercept_], [*SLOPES, 3], atol=4 / np.sqrt(n_samples))
    assert (model.outliers_ != is_outlier).sum() <= 2


def test_the_intercept_ignores_outliers_but_not_skew(rng):
    x, y = make_problem(rng, 3000, "lognormal")
    assert np.mean(y - fit_model(x, y).predict(x)) == pytest.approx(0, abs=0.03)
    x, y = make_problem(rng, 3000, "normal")
    y[:900] += rng.normal(10, 2, 900)
    assert fit_model(x, y).intercept_ == pytest.approx(3, abs=0.1)


def test_slopes_are_unbiased_under_skewed_heteroscedastic_noise(rng):
    x = rng.uniform(1, 5, size=(4000, 1))
    model = fit_model(x, 2 * x[:, 0] + x[:, 0] * (rng.exponential(size=4000) - 1))
    assert model.coef_[0] == pytest.approx(2, abs=0.12)


def test_mean_residual_is_zero_under_a_misspecified_mean(rng):
    x = rng.uniform(0, 4, size=(2000, 1))
    y = x[:, 0] ** 2 + (0.2 + x[:, 0]) * rng.normal(size=2000)
    assert np.mean(y - fit_model(x, y).predict(x)) == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("n_samples", [300, 60_000])
def test_a_rare_category_keeps_its_coefficient(rng, n_samples):
    x, y = make_problem(rng, n_samples, "normal")
    rare = np.arange(n_samples) < 4
    model = fit_model(np.c_[x, rare], y + 100 * rare)
    assert model.coef_[-1] == pytest.approx(100, abs=2)
    assert not model.outliers_[rare].any()


@settings(max_examples=15)
@given(
    st.sampled_from([1e-9, 1.0, 1e9]),
    st.sampled_from([1e-9, 1e9]),
    st.booleans(),
    st.integers(0, 9),
)
def test_fit_is_invariant_to_units_offsets_and_row_order(x_unit, y_unit, offset, seed):
    rng = np.random.default_rng(seed)
    x, y = make_problem(rng)
    y[:10] += 200
    order = rng.permutation(len(y))
    reference = fit_model(x, y)
    transformed = fit_model((x[order] + 1e9 * offset) * x_unit, (y[order] + 1e9 * offset) * y_unit)
    assert_allclose(transformed.coef_ * x_unit / y_unit, reference.coef_, atol=1e-4)
    assert_array_equal(transformed.outliers_, reference.outliers_[order])


def test_containers_give_the_same_fit_and_are_not_modified(rng):
    x, y = (np.round(values * 100) for values in make_problem(rng))
    x.flags.writeable = y.flags.writeable = False
    frame, expected = pd.DataFrame(x, columns=list("abc")), fit_model(x, y).coef_
    for given_x in (x.astype(int), x.astype("f4"), x.tolist(), np.repeat(x, 2, 1)[:, ::2], frame):
        assert_allclose(fit_model(given_x, y.tolist()).coef_, expected, atol=1e-9)
    assert list(fit_model(frame, y).feature_names_in_) == ["a", "b", "c"]


def test_frequency_weights_equal_repeated_rows(rng):
    x, y = make_problem(rng)
    weights = rng.integers(0, 4, len(y))
    weighted, repeated = (
        fit_model(x, y, weights, weight_type="frequency"),
        fit_model(x.repeat(weights, axis=0), y.repeat(weights)),
    )
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-9)
    assert_allclose(weighted.coef_stderr_, repeated.coef_stderr_, atol=1e-9)


def test_sampled_scores_of_a_long_table_give_the_covariance_of_all_rows(rng):
    x, y = make_problem(rng, 100_000, "laplace")
    x[:, 2] = np.arange(len(y)) > 0  # the reference level has one row
    model = fit_model(x, x[:, :2] @ SLOPES[:2] + rng.laplace(size=len(y)), noise="independent")
    assert_allclose(model.coef_stderr_[:2], len(y) ** -0.5, rtol=0.15)  # the Cramer-Rao bound
    assert model.coef_stderr_[2] == pytest.approx(np.sqrt(2), rel=0.1)


def test_fit_is_independent_of_thread_count(rng, monkeypatch):
    x, y = make_problem(rng, 300_000)
    fits = []
    for threads in ("1", "3"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        fits.append(fit_model(x, y).coef_)
    assert_array_equal(*fits)
    assert_allclose(fits[0], SLOPES, atol=2e-3)


def test_several_targets_are_fitted_one_by_one(rng):
    x, y = make_problem(rng)
    both = fit_model(x, np.c_[y, -2 * y])
    assert_allclose(both.coef_, [fit_model(x, y).coef_, fit_model(x, -2 * y).coef_])
    assert both.outliers_.shape == both.predict(x).shape == (len(y), 2)


@pytest.mark.parametrize("criterion", BY_NAME)
def test_degenerate_problems(rng, criterion):
    x, y = make_problem(rng)
    assert_allclose(fit_model(x, x @ SLOPES, criterion=criterion).coef_, SLOPES, atol=1e-9)
    assert_allclose(fit_model(x, np.full(len(y), 7.0), criterion=criterion).predict(x), 7)
    assert_allclose(fit_model(0 * x, y, criterion=criterion).coef_, 0)
    collinear = np.c_[x, 2 * x[:, 0], x[:, 1] - x[:, 2], np.ones(len(y))]
    reference = fit_model(x, y, criterion=criterion).predict(x)
    assert_allclose(
        fit_model(collinear, y, criterion=criterion).predict(collinear), reference, atol=0.1
    )
    wide = rng.normal(size=(8, 30))
    assert_allclose(fit_model(wide, y[:8], criterion=criterion).predict(wide), y[:8], atol=1e-8)


def test_precision_with_nearly_collinear_columns():
    x = np.vander(np.linspace(1, 2, 200), 8)[:, :-1]
    assert_allclose(fit_model(x, x.sum(axis=1)).coef_, 1, atol=1e-4)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1.0], [np.nan], [2]], [1, 2, 3], "X contains NaN .row 1"),
        ([[1.0], [3], [2]], [1, np.inf, 3], "y contains infinity .row 1"),
        (np.empty((0, 2)), [], "X has 0 sample"),
        ([[1.0]], [1], "X has 1 sample"),
        ([[1.0], [2]], [1, 2, 3], "X has 2 rows, but y"),
        ([[1j], [2]], [1, 2], "X has complex"),
    ],
)
def test_invalid_input_raises(x, y, message):
    with pytest.raises(ValueError, match=message):
        fit_model(x, y)


def read_table(data_directory, name):
    table = pd.read_csv(data_directory / "regression" / f"{name}.csv")
    return table.drop(columns="target"), table["target"]


def test_stars_cyg_leverage_points_are_flagged(real_data):
    model = fit_model(*read_table(real_data, "stars_cyg"))
    assert model.coef_[0] > 1.5
    assert model.outliers_[[10, 19, 29, 33]].all()


@pytest.mark.parametrize("name", ["abalone", "airfoil", "concrete"])
def test_real_tables_are_predicted_as_well_as_by_least_squares(real_data, name):
    x, y = read_table(real_data, name)
    folds = KFold(5, shuffle=True, random_state=0)
    actual, baseline = (
        y - cross_val_predict(m, x, y, cv=folds) for m in (LinearRegressor(), LinearRegression())
    )
    assert np.abs(actual).mean() < 1.02 * np.abs(baseline).mean()
    assert abs(actual.mean()) < 0.06 * actual.std()


@pytest.mark.parametrize("nonzero_fraction", [0.3, 0.45])
def test_zero_inflated_target_gives_the_conditional_mean(rng, nonzero_fraction):
    x = rng.random(6000)
    y = (rng.random(6000) < nonzero_fraction) * rng.exponential(1 + 4 * x)
    y[:20] = 1e4
    model = LinearRegressor().fit(x[:, None], y)
    np.testing.assert_allclose(
        model.predict([[0.2], [0.8]]), nonzero_fraction * np.array([1.8, 4.2]), rtol=0.12
    )
