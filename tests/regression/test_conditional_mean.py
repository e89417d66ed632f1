"""The estimand of the regressors, their outlier screen, their weights and their covariances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from itlearn import LinearRegressor, NetworkRegressor, curve_fit, load, save


def fit_model(x, y, sample_weight=None, groups=None, **settings):
    return LinearRegressor(**settings).fit(np.reshape(x, (len(y), -1)), y, sample_weight, groups)


def fit_hc3(x, y):
    """Return the least-squares slopes and intercept, and their HC3 standard errors."""
    design = np.column_stack([x, np.ones(len(y))])
    inverse = np.linalg.pinv(design)
    residuals = (y - design @ inverse @ y) / (1 - np.einsum("ij,ji->i", design, inverse))
    return inverse @ y, np.sqrt(inverse**2 @ residuals**2)


def get_estimates(model):
    return np.append(model.coef_, model.intercept_), np.sqrt(model.covariance_.diagonal())


def read_table(real_data, name, target, features=None):
    table = pd.read_csv(real_data / "tables" / f"{name}.csv")
    x = table.drop(columns=target) if features is None else table[features]
    return pd.get_dummies(x, drop_first=True).astype(float), table[target].to_numpy(float)


def draw_drifting_scale(rng):
    x = rng.normal(size=1000)
    return x, x + np.exp(0.1 * x) * (rng.exponential(size=1000) - 1), 1


def draw_multiplicative(rng):
    x = rng.random(1000)
    return x, (1 + 2 * x) * rng.lognormal(-1.125, 1.5, 1000), 2


def draw_noisy_subgroup(rng):
    x = np.arange(2000) < 80
    return x, rng.lognormal(0, 1.5, 2000) * (1 + 2 * x), 2 * np.exp(1.125)


@pytest.mark.parametrize("draw", [draw_drifting_scale, draw_multiplicative, draw_noisy_subgroup])
def test_slope_is_that_of_the_mean_where_errors_depend_on_features(rng, draw):
    scores = []
    for _ in range(20):
        x, y, slope = draw(rng)
        estimates = get_estimates(fit_model(x, y)), fit_hc3(x, y)
        scores.append(
            [((b[0] - slope) ** 2, abs(b[0] - slope) < 1.96 * s[0]) for b, s in estimates]
        )
    (error, coverage), (peer_error, peer_coverage) = np.mean(scores, axis=0)
    assert error < 1.5 * peer_error
    assert coverage >= min(peer_coverage, 0.9) - 0.05


@pytest.mark.parametrize(("noise", "max_ratio"), [("auto", 0.6), ("independent", 0.25)])
def test_entropy_is_efficient_under_independent_skewed_noise(rng, noise, max_ratio):
    errors = np.zeros(2)
    for x in rng.normal(size=(10, 1000, 4)):
        y = rng.exponential(size=1000)
        errors += np.square([fit_model(x, y, noise=noise).coef_, fit_hc3(x, y)[0][:-1]]).sum(axis=1)
    assert errors[0] < max_ratio * errors[1]


def test_symmetric_noise_gives_the_pure_estimate(rng):
    x, y = rng.normal(size=(1000, 3)), rng.choice([-4, 4], 1000) + rng.normal(size=1000)
    shrunk, pure = fit_model(x, y), fit_model(x, y, noise="independent")
    assert_allclose([shrunk.coef_, shrunk.coef_stderr_], [pure.coef_, pure.coef_stderr_], 1e-6)


@pytest.mark.parametrize("value", [0, 0.5])
def test_sweep_of_a_point_mass_has_no_jump(rng, value):
    x, noise = rng.normal(size=(2, 2000))
    # Zeros are data at any share; another value is a sentinel code until it nears a majority.
    for count in (0, 1, 2, 20, 200, 799, 800, 1000, 1640, 1990)[7 if value else 0 :]:
        y = np.where(np.arange(2000) < count + 5 * bool(value), value, 100 + 10 * x + 5 * noise)
        (actual, stderr), (expected, _) = get_estimates(fit_model(x, y)), fit_hc3(x, y)
        assert (np.abs(actual - expected) < 2 * stderr).all()


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "uniform"])
@pytest.mark.parametrize("n_samples", [12, 40, 300])
def test_one_ordinary_row_moves_no_coefficient_beyond_its_stderr(rng, distribution, n_samples):
    for x in rng.normal(size=(2, n_samples + 1, 2)):
        y = 10 + x @ [2, -1] + getattr(rng, distribution)(size=len(x))
        before, stderr = get_estimates(fit_model(x[1:], y[1:]))
        zeroed, repeated = np.append(0, y[2:]), np.r_[1, 1 : len(y)]
        for changed in (x, y), (x[repeated], y[repeated]), (x[1:], zeroed):
            after, changed_stderr = get_estimates(fit_model(*changed))
            assert (np.abs(after - before) <= np.maximum(stderr, changed_stderr)).all()


def test_recording_errors_are_counted(rng):
    x = rng.normal(size=(300, 2))
    y = 50 + x @ [4, -2] + rng.normal(size=300)
    y[:3], y[3:40], x[40, 0] = 100 * y[:3], -999, 1000
    model = fit_model(x, y)
    assert np.flatnonzero(model.outliers_).tolist() == list(range(41))
    assert model.n_outliers_ == 41
    assert model.outlier_target_fraction_ == pytest.approx(np.abs(y[:41]).sum() / np.abs(y).sum())


def test_rows_beyond_a_bend_of_the_mean_are_kept(rng):
    x = np.repeat([0, 1, 2, 3, 4, 5, 6, 7, 20, 40], 10)
    model = fit_model(x, x / (1 + x / 30) + 0.1 * rng.normal(size=100))
    assert model.n_outliers_ == 0


def test_short_wide_tables_with_heavy_tails_give_finite_fits(rng):
    for x in rng.lognormal(0, 2, (15, 24, 9)):
        assert np.isfinite(fit_model(x, x[:, 0] + rng.lognormal(0, 2, 24)).coef_).all()


def test_one_gross_error_among_five_rows(rng):
    x = np.arange(1.0, 6.0)
    for y in 2 * x + 0.1 * rng.normal(size=(20, 5)) + [0, 0, 0, 0, 20]:
        assert fit_model(x, y).coef_[0] == pytest.approx(2, abs=0.2)
        assert curve_fit(lambda x, a, b: a * x + b, x, y).params[0] == pytest.approx(2, abs=0.2)


def test_stderr_of_a_category_of_one_row_is_that_of_the_noise(rng):
    x = np.column_stack([rng.normal(size=200), np.arange(200) == 0])
    assert fit_model(x, x[:, 0] + rng.normal(size=200)).coef_stderr_[1] == pytest.approx(1, abs=0.3)


def test_intervals_cover_without_a_needed_intercept(rng):
    samples = [(x, x + 5 + 0.1 * rng.normal(size=300)) for x in rng.normal(3, 1, (20, 300))]
    models = [fit_model(*sample, fit_intercept=False) for sample in samples]
    assert np.mean([abs(m.coef_[0] - 2.5) < 1.96 * m.coef_stderr_[0] for m in models]) >= 0.85


def test_relative_weights_have_no_unit(rng):
    x, y, weights = rng.normal(size=(300, 2)), rng.laplace(size=300), rng.integers(1, 900, 300)
    expected = get_estimates(fit_model(x, y, weights))
    assert_allclose(get_estimates(fit_model(x, y, weights * 1e-7)), expected, rtol=1e-5)
    assert_allclose(expected[1], fit_hc3(x, y)[1], rtol=0.6)


def test_mse_has_hc3_errors(rng):
    x, y = rng.normal(size=(50, 3)), rng.lognormal(size=50)
    assert_allclose(get_estimates(fit_model(x, y, criterion="mse")), fit_hc3(x, y))


def draw_clustered(rng):
    groups = np.arange(1000) // 20
    x, noise = rng.normal(size=(2, 1000)) + rng.normal(size=(2, 50))[:, groups]
    return x, x + noise, {"groups": groups}


def draw_autoregressive(rng):
    x, noise = (
        np.convolve(row, 0.8 ** np.arange(60), "valid") for row in rng.normal(size=(2, 559))
    )
    return x, x + noise, {"cov_type": "hac"}


@pytest.mark.parametrize("draw", [draw_clustered, draw_autoregressive])
def test_dependent_rows_are_covered(rng, draw):
    scores = []
    for _ in range(40):
        x, y, options = draw(rng)
        model = fit_model(x, y, **options)
        scores.append((model.coef_[0] - 1) / model.coef_stderr_[0])
    assert 0.7 < np.std(scores) < 1.3
    assert 5 < model.df_resid_ <= 80
    assert_allclose(model.coef_, fit_model(x, y).coef_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1] * 10}, "at least 2"),
        ({"groups": [1, 2]}, "groups"),
        ({"groups": [1, 2] * 5, "cov_type": "hac"}, "only one"),
        ({"cov_type": "cluster"}, "cov_type must be"),
        ({"noise": "iid"}, "noise must be"),
        ({"weight_type": "counts"}, "weight_type must be"),
    ],
)
def test_invalid_options_raise(rng, options, message):
    with pytest.raises(ValueError, match=message):
        fit_model(*rng.normal(size=(2, 10)), **options)


@pytest.mark.parametrize(
    ("name", "target", "features"),
    [("medexp", "med", ["health", "age"]), ("credit_data", "Debt", ["Age"])],
)
def test_real_heavy_tails_and_zeros_give_the_mean(real_data, name, target, features):
    x, y = read_table(real_data, name, target, features)
    x, y = x.to_numpy()[~np.isnan(y)], y[~np.isnan(y)]
    (actual, stderr), (expected, peer_stderr) = get_estimates(fit_model(x, y)), fit_hc3(x, y)
    assert (np.abs(actual - expected) < 1.2 * peer_stderr).all()
    assert_allclose(stderr, peer_stderr, rtol=0.8)
    predictions = NetworkRegressor(4, n_init=1).fit(x, y).predict(x)
    assert predictions.mean() == pytest.approx(y.mean(), rel=0.05)
    assert predictions.std() > 0.3 * (x @ expected[:-1]).std()


@pytest.mark.parametrize(
    ("name", "target"), [("credit", "Balance"), ("k401ksubs", "nettfa"), ("forbes2000", "assets")]
)
def test_real_tables_match_least_squares_and_their_totals(real_data, name, target):
    x, y = read_table(real_data, name, target)
    is_complete, folds = x.notna().all(axis=1).to_numpy(), KFold(3, shuffle=True, random_state=0)
    x, y = x.to_numpy()[is_complete], y[is_complete]
    actual, baseline = (
        cross_val_predict(model, x, y, cv=folds)
        for model in (LinearRegressor(), LinearRegression())
    )
    assert np.sum((actual - y) ** 2) < 1.05 * np.sum((baseline - y) ** 2)
    assert actual.sum() == pytest.approx(y.sum(), rel=0.03)


def test_network_on_wide_inputs_is_at_least_as_good_as_the_line(rng):
    x = rng.normal(size=(1000, 200))
    y = np.sin(x[:, 0]) + x[:, 1]
    actual, baseline = (
        model.fit(x[:400], y[:400]).score(x[400:], y[400:])
        for model in (NetworkRegressor(max_iter=20), LinearRegression())
    )
    assert actual > baseline


def test_network_follows_the_mean_of_multiplicative_noise(rng):
    x = rng.uniform(-2, 2, (2000, 1))
    mean = 1 + x[:, 0] ** 2
    model = NetworkRegressor(4, n_init=1).fit(x, mean * rng.lognormal(-0.5, 1, 2000))
    assert np.mean((model.predict(x) - mean) ** 2) < 0.1 * mean.var()


@pytest.mark.parametrize("code", [999, -99999, 1e20, -3.4e38])
def test_sentinel_code_in_a_feature_is_predicted_as_a_category(rng, code, tmp_path):
    x = rng.uniform(20, 60, (2000, 2))
    y = x @ [2, -1] + rng.normal(size=2000)
    is_coded = rng.random(x.shape) < 0.08
    y += 15 * is_coded[:, 0]
    x[is_coded] = code
    y[np.flatnonzero(is_coded[:, 0])[0]] = 1e5  # a typing error must not enter the term
    model = fit_model(x[:1000], y[:1000])
    assert_allclose(model.coef_, [2, -1], atol=0.02)
    assert model.outliers_[is_coded[:1000].any(axis=1)].all()
    assert model.sentinel_terms_ == pytest.approx({(0, code): 95, (1, code): -40}, abs=7)
    assert "Treated as a code" in model.diagnose(x[:1000], y[:1000]).findings[-1]

    design = np.column_stack([np.where(is_coded, 0, x), is_coded])
    is_training = (np.arange(2000) < 1000) & (y < 1e5)
    expected = LinearRegression().fit(design[is_training], y[is_training]).predict(design[1000:])
    x, y, is_coded = x[1000:], y[1000:], is_coded[1000:].any(axis=1)
    assert np.mean((model.predict(x) - y) ** 2) < 1.1 * np.mean((expected - y) ** 2)
    lower, upper = model.predict_interval(x).T
    for rows in is_coded, ~is_coded:
        assert np.mean(((lower < y) & (y < upper))[rows]) == pytest.approx(0.9, abs=0.09)
    assert np.median((upper - lower)[~is_coded]) < 4.5
    save(model, tmp_path / "model.itl")
    assert_allclose(load(tmp_path / "model.itl").predict(x), model.predict(x))


def test_sentinel_code_must_recur_with_ordinary_targets(rng):
    x = rng.normal(size=(100, 1))
    y = x * [3, -3] + 0.1 * rng.normal(size=(100, 2))
    x[:4, 0], y[:3, 1] = [999, 999, 999, 500], 999
    model = fit_model(x, y)
    assert model.sentinel_terms_ == [{(0, 999): pytest.approx(y[:3, 0].mean(), abs=0.1)}, {}]
    expected = x @ model.coef_.T + model.intercept_
    expected[:3, 0] = y[:3, 0].mean()
    assert_allclose(model.predict(x), expected)
    counted = fit_model(x, y[:, 0], 1 + (x[:, 0] == 500), weight_type="frequency")
    assert list(counted.sentinel_terms_) == [(0, 500), (0, 999)]


@pytest.mark.parametrize("reference_level", [0, 1, 5])
def test_unseen_level_is_predicted_at_the_average_level(rng, reference_level):
    levels, x = np.append(0, rng.choice([1, 2, 4, 5], 299)), rng.normal(size=300)
    y = x + np.array([-50, 1, 2, 0, 3, 4])[levels] + 0.1 * rng.normal(size=300)
    indicators = np.delete(np.eye(6), reference_level, axis=1)
    design = np.column_stack([rng.random(300) < 0.5, indicators[levels], 0 * x, x])
    model, is_seen = fit_model(design, y), design.any(axis=0)
    unseen = design.copy()
    unseen[:, 1:6] = indicators[3]
    assert model.predict(unseen).mean() == pytest.approx(model.predict(design).mean())
    assert model.aliased_.tolist() == (~is_seen).tolist()
    assert model.coef_[-2] == 0  # this zero column is not within the factor
    actual, expected = (
        np.array(get_estimates(fit_model(columns, y, criterion="mse")))
        for columns in (design, design[:, is_seen])
    )
    assert_allclose(actual[:, np.append(is_seen, True)], expected)
