import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from sklearn.base import clone

import itlearn
from itlearn import AdaptiveFilter, plot
from itlearn.criteria import ErrorEntropy

N_TAPS = 24
IMPULSE_RESPONSE = np.random.default_rng(1).normal(size=N_TAPS) * 0.85 ** np.arange(N_TAPS)
parametrize_recursive = pytest.mark.parametrize("recursive", [False, True])


def make_signals(rng, n_samples, impulse_probability=0.0, response=IMPULSE_RESPONSE):
    x = lfilter([0.6], [1, -0.8], rng.normal(size=n_samples))
    noise = 0.03 * rng.normal(size=n_samples) + 5 * rng.normal(size=n_samples) * (
        rng.random(n_samples) < impulse_probability
    )
    return x, lfilter(response, 1, x) + noise


def compute_misalignment_db(weights, response=IMPULSE_RESPONSE):
    return 10 * np.log10(np.sum((weights - response) ** 2) / np.sum(response**2))


def fit_least_squares(x, d):
    design = np.column_stack([toeplitz(x, np.zeros(N_TAPS)), np.ones(len(x))])
    return np.linalg.lstsq(design, d)[0][:-1]


def assert_same_state(actual, expected):
    assert actual.n_samples_seen_ == expected.n_samples_seen_
    for name, array in actual.state_.items():
        assert_array_equal(array, expected.state_[name], err_msg=name)


@parametrize_recursive
@pytest.mark.parametrize("criterion", ["entropy", "renyi", "correntropy", "mse", ErrorEntropy(0.5)])
def test_matches_least_squares_on_gaussian_noise(criterion, recursive, rng):
    x, d = make_signals(rng, 20_000)
    model = AdaptiveFilter(N_TAPS, criterion, recursive=recursive).fit(x, d + 7)
    assert (
        compute_misalignment_db(model.weights_)
        < compute_misalignment_db(fit_least_squares(x, d)) + 1.5
    )
    assert model.intercept_ == pytest.approx(7, abs=0.003)
    assert_allclose(model.predict(x), lfilter(IMPULSE_RESPONSE, 1, x) + 7, atol=0.02)


@parametrize_recursive
@pytest.mark.parametrize("criterion", ["entropy", "renyi", "correntropy"])
def test_is_robust_to_impulsive_noise(criterion, recursive, rng):
    x, d = make_signals(rng, 20_000, impulse_probability=0.05)
    model = AdaptiveFilter(N_TAPS, criterion, recursive=recursive).fit(x, d)
    assert (
        compute_misalignment_db(model.weights_)
        < compute_misalignment_db(fit_least_squares(x, d)) - 25
    )


def test_selects_a_small_bandwidth_for_bimodal_noise(rng):
    x, d = make_signals(rng, 20_000)
    d += 0.3 * rng.choice([-1, 1], len(d))
    model = AdaptiveFilter(N_TAPS).fit(x, d)
    assert model.width_ < 0.3
    assert (
        compute_misalignment_db(model.weights_)
        < compute_misalignment_db(fit_least_squares(x, d)) - 10
    )


def test_fixed_bandwidth_and_forgetting_factor_are_used(rng):
    x, d = make_signals(rng, 20_000)
    without_forgetting, with_forgetting = (
        AdaptiveFilter(N_TAPS, width=0.2, forgetting=f).fit(x, d) for f in (1, 0.995)
    )
    assert without_forgetting.width_ == 0.2
    assert (
        compute_misalignment_db(without_forgetting.weights_) + 10
        < compute_misalignment_db(with_forgetting.weights_)
        < -20
    )


@parametrize_recursive
@pytest.mark.parametrize(
    "response",
    [
        -IMPULSE_RESPONSE,
        np.roll(IMPULSE_RESPONSE, 3),
        1.1 * IMPULSE_RESPONSE,
        10 * IMPULSE_RESPONSE,
    ],
)
def test_recovers_after_the_system_changes(response, recursive, rng):
    model = AdaptiveFilter(N_TAPS, recursive=recursive).fit(*make_signals(rng, 50_000, 0.05))
    model.process(*make_signals(rng, 6000, 0.05, response))
    assert compute_misalignment_db(model.weights_, response) < -35


@parametrize_recursive
@pytest.mark.parametrize(
    ("x_scale", "d_scale"), [(1e-9, 1e-9), (1e9, 1e9), (1e-9, 1e9), (1e9, 1e-9)]
)
def test_weights_are_scale_equivariant(x_scale, d_scale, recursive, rng):
    x, d = make_signals(rng, 3000, impulse_probability=0.05)
    model = AdaptiveFilter(N_TAPS, recursive=recursive)
    expected = model.fit(x, d).weights_
    assert_allclose(
        model.fit(x_scale * x, d_scale * d).weights_ * x_scale / d_scale, expected, atol=1e-8
    )


@parametrize_recursive
def test_weights_are_shift_invariant(recursive, rng):
    x, d = make_signals(rng, 3000, impulse_probability=0.05)
    model = AdaptiveFilter(N_TAPS, recursive=recursive)
    expected = model.fit(x, d).weights_
    assert_allclose(model.fit(x + 1e9, d - 1e9).weights_, expected, atol=1e-4)


def make_read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "convert",
    [
        np.int16,
        np.float32,
        list,
        pd.Series,
        pd.DataFrame,
        make_read_only,
        lambda v: v.repeat(2)[::2],
    ],
)
def test_accepts_array_likes_without_modifying_them(convert, rng):
    x, d = (np.round(100 * signal) for signal in make_signals(rng, 500))
    converted_x, converted_d = convert(x.copy()), convert(d.copy())
    result = AdaptiveFilter(N_TAPS).process(converted_x, converted_d)
    assert_array_equal(result, AdaptiveFilter(N_TAPS).process(x, d))
    assert_array_equal([np.ravel(converted_x), np.ravel(converted_d)], [x, d])


@pytest.mark.parametrize(
    ("x", "d", "message"),
    [
        ([1, np.nan], [1, 2], r"x contains NaN \(row 1"),
        ([1, 2], [np.inf, 2], "d contains infinity"),
        ([], [], "x has 0 rows"),
        ([1, 2], [1], "x has 2 samples, but d has 1"),
        ([1], [[1, 2]], "d must be one signal"),
        ([1], [1e200], "d has a value past"),
    ],
)
def test_invalid_block_leaves_the_state_unchanged(x, d, message, rng):
    model = AdaptiveFilter(N_TAPS).fit(*make_signals(rng, 500))
    before = copy.deepcopy(model)
    for method in model.process, model.fit:
        with pytest.raises(ValueError, match=message):
            method(x, d)
        assert_same_state(model, before)


@pytest.mark.parametrize(
    "params",
    [
        {"taps": 0},
        {"taps": 2.5},
        {"taps": 10**9},
        {"taps": 10**5, "recursive": True},
        {"criterion": "fisher"},
        {"width": 0},
        {"delay": -1},
        {"recursive": "yes"},
        {"forgetting": 1.1},
        {"forgetting": np.nan},
    ],
)
def test_error_names_the_invalid_parameter(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))} must be"):
        AdaptiveFilter(**{"taps": 4} | params).process([1], [1])


@pytest.mark.parametrize("taps", [4, 600])
@pytest.mark.parametrize("change", [{"taps": 601}, {"delay": 3}, {"recursive": True}])
def test_changing_the_shape_requires_reset(change, taps, rng):
    x, d = make_signals(rng, 100)
    model = AdaptiveFilter(taps).fit(x, d).set_params(**change)
    with pytest.raises(ValueError, match="call reset"):
        model.process(x, d)
    assert_array_equal(model.reset().process(x, d), clone(model).process(x, d))


@parametrize_recursive
@pytest.mark.parametrize("forgetting", ["auto", 0.999])
@pytest.mark.parametrize("noise_floor", [0, 0.03])
def test_leading_zeros_and_a_long_silence(noise_floor, forgetting, recursive, rng):
    model = AdaptiveFilter(N_TAPS, recursive=recursive, forgetting=forgetting)
    for n_silent_samples, response in (5000, IMPULSE_RESPONSE), (1_000_000, -IMPULSE_RESPONSE):
        x = np.r_[np.zeros(n_silent_samples), rng.normal(size=10_000), np.zeros(N_TAPS)]
        noise = rng.normal(size=len(x)) * np.where(x, 0.03, noise_floor)
        model.process(x, lfilter(response, 1, x) + noise)
        assert all(np.isfinite(array).all() for array in model.state_.values())
        assert compute_misalignment_db(model.weights_, response) < -40


@parametrize_recursive
@pytest.mark.parametrize("forgetting", ["auto", 0.999])
def test_weights_do_not_drift_without_excitation(forgetting, recursive, rng):
    x = rng.normal(size=210_000) * np.repeat([1, 1e-5], [10_000, 200_000])
    d = lfilter(IMPULSE_RESPONSE, 1, x) + 0.03 * rng.normal(size=len(x))
    model = AdaptiveFilter(N_TAPS, recursive=recursive, forgetting=forgetting)
    before = model.fit(x[:10_100], d[:10_100]).weights_
    model.process(x[10_100:], d[10_100:])
    assert compute_misalignment_db(model.weights_, before) < -60


@parametrize_recursive
def test_error_is_bounded_after_low_power_initial_input(recursive, rng):
    x = rng.normal(size=30_000) * np.repeat([1e-5, 1], [20_000, 10_000])
    d = lfilter(IMPULSE_RESPONSE, 1, x) + 0.03 * rng.normal(size=len(x))
    model = AdaptiveFilter(N_TAPS, recursive=recursive)
    assert np.abs(model.process(x, d).error).max() < 2 * np.abs(d).max()
    assert compute_misalignment_db(model.weights_) < -40


@parametrize_recursive
@pytest.mark.parametrize("waveform", [np.sin, lambda t: np.sign(np.sin(t / 9)), np.ones_like])
def test_predicts_without_persistent_excitation(waveform, recursive, rng):
    x = waveform(0.3 * np.arange(20_000))
    clean = lfilter(IMPULSE_RESPONSE, 1, x)
    result = AdaptiveFilter(N_TAPS, recursive=recursive).process(
        x, clean + 0.01 * rng.normal(size=len(x))
    )
    assert np.abs(result.output - clean)[-2000:].mean() < 0.003


@parametrize_recursive
@pytest.mark.parametrize("impulse_probability", [0, 0.05])
@pytest.mark.parametrize("kind", ["steps", "impulses"])
def test_transients_are_not_rejected_as_outliers(kind, impulse_probability, recursive, rng):
    n_samples = 30_000
    x = (
        rng.integers(2, size=n_samples // 60).repeat(60)
        if kind == "steps"
        else rng.random(n_samples) < 0.02
    )
    noise = rng.normal(size=n_samples) * np.where(
        rng.random(n_samples) < impulse_probability, 5, 0.01
    )
    model = AdaptiveFilter(N_TAPS, recursive=recursive).fit(
        x, lfilter(IMPULSE_RESPONSE, 1, 1.0 * x) + noise
    )
    assert compute_misalignment_db(model.weights_) < -40


@pytest.mark.parametrize("forgetting", ["auto", 0.999])
def test_recursive_filter_tracks_a_sine_sweep(forgetting, rng):
    x = np.sin(1.5 * np.arange(20_000) ** 2 / 20_000)
    clean, model = (
        lfilter(IMPULSE_RESPONSE, 1, x),
        AdaptiveFilter(128, recursive=True, forgetting=forgetting),
    )
    result = model.process(x, clean + 0.01 * rng.normal(size=len(x)))
    assert np.abs(result.output - clean)[10_000:].mean() < 0.01


@parametrize_recursive
@pytest.mark.parametrize("forgetting", ["auto", 0.999])
def test_recovers_after_the_desired_signal_was_muted(forgetting, recursive, rng):
    x, d = make_signals(rng, 14_000)
    d[2000:6000] = 0
    model = AdaptiveFilter(N_TAPS, recursive=recursive, forgetting=forgetting).fit(x, d)
    assert compute_misalignment_db(model.weights_) < -35


@parametrize_recursive
def test_exact_and_unrelated_signals(recursive, rng):
    x, other = rng.normal(size=(2, 10_000))
    model = AdaptiveFilter(N_TAPS, recursive=recursive)
    assert_allclose(
        model.fit(x, lfilter(IMPULSE_RESPONSE, 1, x)).weights_, IMPULSE_RESPONSE, atol=1e-10
    )
    assert not model.fit(x, other).weights_.any()
    assert_allclose(model.reset().process(x, np.full(len(x), 3)).error[100:], 0)


def test_plots_show_learning_curve_and_weights(rng):
    model, (left, right) = AdaptiveFilter(100), Figure().subplots(1, 2)
    plot.learning_curve(left, model.process(*make_signals(rng, 8000, 0.05)), rate=8000)
    seconds, decibels = left.lines[1].get_data()
    assert seconds[-1] == pytest.approx(1, abs=0.01)
    assert decibels[-50:].mean() == pytest.approx(20 * np.log10(0.03 * 0.75), abs=1.5)
    assert_array_equal(
        plot.impulse_response(right, model.weights_).lines[1].get_ydata(), model.weights_
    )


def test_released_long_filter_continues_as_it_did():
    directory = Path(__file__).parents[1] / "models" / "8b2be52"
    rng = np.random.default_rng(0)
    x = rng.normal(size=12_000)
    d = lfilter(np.r_[np.zeros(900), 0.5, -0.25], 1, x) + 0.01 * rng.normal(size=len(x))
    output = itlearn.load(directory / "AdaptiveFilter4096.itl").process(x[11_000:], d[11_000:])[0]
    assert_allclose(output[::10], np.load(directory / "AdaptiveFilter4096_output.npy"), atol=1e-9)


@parametrize_recursive
def test_recovers_after_a_change_at_low_input_power(recursive, rng):
    model = AdaptiveFilter(N_TAPS, recursive=recursive).fit(*make_signals(rng, 10_000))
    x, d = make_signals(rng, 10_000, response=-IMPULSE_RESPONSE)
    model.process(0.01 * x, 0.01 * d)
    assert compute_misalignment_db(model.weights_, -IMPULSE_RESPONSE) < -35


@parametrize_recursive
def test_intercept_tracks_a_step_in_the_desired_signal(recursive, rng):
    x, d = make_signals(rng, 20_000)
    d[10_000:] += 0.3
    model = AdaptiveFilter(N_TAPS, recursive=recursive).fit(x, d)
    assert model.intercept_ == pytest.approx(0.3, abs=0.01)
