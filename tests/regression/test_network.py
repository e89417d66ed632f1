import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neural_network import MLPRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import itlearn
from itlearn import NetworkRegressor
from itlearn.criteria import BY_NAME, FisherInformation
from itlearn.training import GaussNewton, Network, NetworkMapper, train
from itlearn.training._network import append_bias_input

GRID = np.random.default_rng(1).uniform(-1.8, 1.8, (500, 2))


def compute_surface(x):
    return np.sin(1.5 * x[:, 0]) + 0.5 * np.tanh(2 * x[:, 1])


def make_problem(rng, n_samples=400, noise=0.1):
    x = rng.uniform(-2, 2, (n_samples, 2))
    return x, compute_surface(x) + noise * rng.normal(size=n_samples)


def fit_model(x, y, sample_weight=None, hidden=5, **settings):
    model = NetworkRegressor(hidden, **{"random_state": 0, "n_init": 1} | settings)
    return model.fit(x, y, sample_weight)


def compute_rmse(model):
    return np.sqrt(np.mean((model.predict(GRID) - compute_surface(GRID)) ** 2))


@parametrize_with_checks([NetworkRegressor(3, n_init=1, max_iter=15)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("criterion", BY_NAME)
def test_every_criterion_recovers_the_surface(rng, criterion):
    assert compute_rmse(fit_model(*make_problem(rng), criterion=criterion)) < 0.04


@pytest.mark.parametrize("criterion", ["entropy", "fisher"])
def test_outliers_are_found_and_ignored(rng, criterion):
    x, y = make_problem(rng)
    y[:80] += rng.normal(8, 1, 80)
    model = fit_model(x, y, criterion=criterion)
    assert compute_rmse(model) < 0.05
    assert (model.outliers_ != (np.arange(400) < 80)).sum() <= 2
    peer = MLPRegressor(hidden_layer_sizes=5, solver="lbfgs", tol=1e-2, random_state=0)
    assert compute_rmse(peer.fit(x, y)) > 1


def test_entropy_is_efficient_and_unbiased_under_skewed_noise(rng):
    x, y = make_problem(rng, 1500, noise=0)
    y += 0.3 * (rng.exponential(size=1500) - 1)
    model = fit_model(x, y)
    assert compute_rmse(model) < 0.7 * compute_rmse(fit_model(x, y, criterion="mse"))
    assert np.mean(y - model.predict(x)) == pytest.approx(0, abs=0.01)


def test_fisher_information_does_not_diverge_without_its_safeguard(rng):
    x, y = make_problem(rng)
    assert compute_rmse(fit_model(x, y, criterion=FisherInformation(safeguard=0))) < 0.04
    # Beyond the peak of the information, where larger residuals lower it without limit.
    mapper = NetworkMapper(Network((2, 1)), append_bias_input(x), y[None], np.ones((1, 400)))
    descent, start = GaussNewton(), np.zeros(3)
    result = train(mapper, FisherInformation(0), [start], width=0.3, anneal=False, descent=descent)
    assert result.errors.std() < 2 * y.std()


@pytest.mark.parametrize(
    ("n_samples", "hidden", "max_rmse"), [(20_000, 6, 0.01), (1500, (24, 24), 0.05)]
)
def test_mini_batches_for_long_tables_and_large_networks(rng, n_samples, hidden, max_rmse):
    x, y = make_problem(rng, n_samples)
    y[::20] += 5
    assert compute_rmse(fit_model(x, y, hidden=hidden)) < max_rmse


def test_targets_of_different_scales(rng):
    x, y = make_problem(rng)
    model = fit_model(x, np.c_[y, 1e6 * x[:, 1] + rng.normal(0, 1e4, 400)], hidden=8)
    errors = model.predict(GRID) - np.c_[compute_surface(GRID), 1e6 * GRID[:, 1]]
    assert (errors.std(axis=0) < [0.05, 1e4]).all()


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_fit_is_invariant_to_units(rng, scale, offset):
    x, y = make_problem(rng)
    transformed = fit_model(x * scale + offset, y * scale + offset).predict(x * scale + offset)
    assert_allclose((transformed - offset) / scale, fit_model(x, y).predict(x), atol=1e-3)


def test_frames_weights_and_threads(rng, monkeypatch):
    x, y = make_problem(rng)
    counts = rng.integers(3, size=400)
    expected = fit_model(x.repeat(counts, 0), y.repeat(counts), hidden=16, n_init=2).predict(x)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    frame = pd.DataFrame(x, columns=["a", "b"])
    model = fit_model(frame, y.tolist(), counts, hidden=16, n_init=2)
    assert_allclose(model.predict(frame), expected, atol=1e-12)
    assert model.feature_names_in_.tolist() == ["a", "b"]


def test_frequency_weights_equal_repeated_rows_and_relative_ones_have_no_unit(rng):
    (x, y), counts = make_problem(rng, 150), rng.integers(4, size=150)
    expected = fit_model(x.repeat(counts, 0), y.repeat(counts)).predict(GRID)
    assert_allclose(fit_model(x, y, counts, weight_type="frequency").predict(GRID), expected, 1e-6)
    assert_allclose(fit_model(x, y, 1e-7 * counts).predict(GRID), expected, atol=1e-3)


def test_degenerate_tables(rng):
    x, y = make_problem(rng, 100, noise=0)
    assert_allclose(fit_model(x, np.full(100, 7.0)).predict(GRID), 7)
    assert_allclose(fit_model(x, 2 * x[:, 0]).predict(x), 2 * x[:, 0], atol=0.01)
    collinear = np.c_[x, 2 * x, np.ones(100)]
    assert fit_model(collinear, y).score(collinear, y) > 0.999
    wide = rng.normal(size=(10, 30))
    assert np.abs(fit_model(wide, y[:10]).predict(rng.normal(size=(50, 30)))).max() < 5


def test_pure_noise_is_not_overfitted(rng):
    x = rng.normal(size=(200, 5))
    assert (
        fit_model(x, rng.normal(size=200), hidden=16).predict(rng.normal(size=(500, 5))).std() < 0.3
    )


def test_saving(rng, tmp_path):
    model = fit_model(*make_problem(rng), hidden=(4, 3))
    itlearn.save(model, tmp_path / "model")
    assert_array_equal(itlearn.load(tmp_path / "model").predict(GRID), model.predict(GRID))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": (4, 0)}, "hidden_layer_sizes"),
        ({"hidden": 2.5}, "hidden_layer_sizes"),
        ({"hidden": (10**5, 10**5)}, "over 10,000,000 weights"),
        ({"n_init": 0}, "n_init"),
        ({"max_iter": "many"}, "max_iter"),
        ({"criterion": "entropie"}, "criterion"),
    ],
)
def test_invalid_parameters_raise(rng, settings, message):
    with pytest.raises(ValueError, match=message):
        fit_model(*make_problem(rng), **settings)


def test_the_sparse_tails_of_an_input_are_not_taken_for_outliers(rng):
    x = rng.normal(size=(230, 1))
    model = fit_model(x, np.sin(x[:, 0]) + 0.03 * rng.normal(size=230), hidden=6)
    assert_allclose(model.predict(x), np.sin(x[:, 0]), atol=0.2)


def test_binary_targets_give_probabilities(rng):
    x = rng.uniform(-2, 2, (1500, 2))
    probabilities = 1 / (1 + np.exp(1.5 - x[:, 0]))
    models = [
        NetworkRegressor(random_state=0).fit(x, rng.random(1500) < probabilities) for _ in range(3)
    ]
    assert (
        np.mean([(model.predict(x) - probabilities) ** 2 for model in models])
        < 0.1 * probabilities.var()
    )


def test_many_columns_and_few_rows_are_not_overfitted(rng):
    errors = []
    for x in rng.uniform(-1.7, 1.7, (4, 1500, 25)):
        truth = x.sum(axis=1) / 5 + np.abs(x[:, 0])
        model = NetworkRegressor(random_state=0).fit(x[:500], rng.normal(truth[:500], 0.3))
        errors.append(np.mean((model.predict(x[500:]) - truth[500:]) ** 2))
    assert np.median(errors) < 0.3**2
