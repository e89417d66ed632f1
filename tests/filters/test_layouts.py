"""The promises of `process` for every kind of filter: references, number types, domains, delays."""

import copy
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.signal import find_peaks, lfilter

import itlearn
from itlearn import AdaptiveFilter, plot
from itlearn.criteria import ErrorEntropy

parametrize_layout = pytest.mark.parametrize(
    ("n_references", "is_complex"), [(1, False), (3, False), (1, True), (2, True)]
)
parametrize_method = pytest.mark.parametrize(
    ("taps", "recursive"), [(10, "auto"), (10, False), (600, "auto")]
)


def draw_normal(rng, shape, is_complex):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


def make_problem(rng, n_samples, n_taps, n_references, is_complex):
    """Return coloured, correlated references with offsets, their noisy echo, and its responses."""
    x = draw_normal(rng, (n_samples, n_references), is_complex)
    x = lfilter([1], [1, -0.5], x + x[:, :1], axis=0) + draw_normal(rng, n_references, is_complex)
    envelope = np.exp(-3 * np.arange(n_taps) / n_taps)[:, None] / np.sqrt(n_taps)
    responses = draw_normal(rng, (n_taps, n_references), is_complex) * envelope
    d = sum(lfilter(h, 1, column) for h, column in zip(responses.T, x.T, strict=True))
    return x, d + 0.01 * draw_normal(rng, n_samples, is_complex), responses


def compute_misalignment_db(weights, responses):
    errors = weights.reshape(responses.shape) - responses
    return 20 * np.log10(np.linalg.norm(errors) / np.linalg.norm(responses))


@parametrize_layout
@parametrize_method
def test_identifies_the_system_under_impulses(taps, recursive, n_references, is_complex, rng):
    x, d, responses = make_problem(rng, 8000 + 60 * taps, taps, n_references, is_complex)
    intercept = 3 - 2j if is_complex else 3
    impulses = 20 * draw_normal(rng, len(d), is_complex) * (rng.random(len(d)) < 0.02)
    model = AdaptiveFilter(taps, recursive=recursive).fit(x, d + intercept + impulses)
    assert model.weights_.shape == ((taps, n_references) if n_references > 1 else (taps,))
    assert compute_misalignment_db(model.weights_, responses) < -45
    assert model.intercept_ == pytest.approx(intercept, abs=0.02)
    assert_allclose(model.predict(x), d + intercept, atol=0.07)


@parametrize_layout
def test_short_filter_matches_least_squares(n_references, is_complex, rng):
    x, d, responses = make_problem(rng, 4000, 10, n_references, is_complex)
    design = (
        sliding_window_view(x, 10, axis=0)[..., ::-1].transpose(0, 2, 1).reshape(len(x) - 9, -1)
    )
    solution = np.linalg.lstsq(np.c_[design, np.ones(len(design))], d[9:])[0][:-1]
    actual = compute_misalignment_db(AdaptiveFilter(10).fit(x, d).weights_, responses)
    assert actual < compute_misalignment_db(solution, responses) + 2


@given(
    st.lists(st.integers(1, 899), unique=True, max_size=12),
    st.integers(1, 40) | st.integers(513, 1100),
    st.booleans(),
    st.integers(1, 2),
    st.booleans(),
    st.sampled_from([0, 0, 7, 200]),
)
def test_any_block_split_is_bit_identical(splits, taps, recursive, n_references, is_complex, delay):
    x, d, _ = make_problem(np.random.default_rng(taps), 900, 8, n_references, is_complex)
    params = {"delay": delay, "recursive": recursive and taps < 513}
    whole, split = (AdaptiveFilter(taps, **params) for _ in range(2))
    blocks = [slice(*bounds) for bounds in pairwise([0, *sorted(splits), 900])]
    results = [split.process(x[block], d[block]) for block in blocks]
    assert_array_equal(np.hstack(results), whole.process(x, d))
    assert_equal(vars(split), vars(whole))
    assert_array_equal(split.process(x, d), whole.process(x, d))


@parametrize_layout
@parametrize_method
def test_output_is_the_a_priori_prediction(taps, recursive, n_references, is_complex, rng):
    x, d, _ = make_problem(rng, 3000, taps, n_references, is_complex)
    d, model = np.roll(d, 5), AdaptiveFilter(taps, delay=5, recursive=recursive)
    assert model.fit(x[:2900], d[:2900]).weights_.any()
    for k in range(2900, 2950):  # across the end of a window and of a hop
        past = x[k - 5 : k - 5 - taps : -1]
        expected = np.sum(model.weights_.reshape(past.shape) * past) + model.intercept_
        assert_allclose(model.process(x[k, None], d[k]), [[expected], [d[k] - expected]], atol=1e-9)


@parametrize_layout
@parametrize_method
def test_copies_resume_exactly(taps, recursive, n_references, is_complex, rng, tmp_path):
    x, d, _ = make_problem(rng, 2000, taps, n_references, is_complex)
    model = AdaptiveFilter(taps, ErrorEntropy(1.5), delay=3, recursive=recursive)
    itlearn.save(model.fit(x[:777], d[:777]), tmp_path / "filter.itl")
    for length in 5, 500:  # neither may write to the state that the copy shares
        copy.copy(model).process(x[:length], d[:length])
    loaded = itlearn.load(tmp_path / "filter.itl")
    assert_array_equal(loaded.process(x[777:], d[777:]), model.process(x[777:], d[777:]))


@parametrize_method
def test_each_reference_may_have_its_own_units(taps, recursive, rng):
    x, d, _ = make_problem(rng, 5000, taps, 3, False)
    model, scales = AdaptiveFilter(taps, recursive=recursive), np.array([1e-9, 1, 1e9])
    expected = model.fit(x, d).weights_
    assert_allclose(model.fit(x * scales, d * 1e9).weights_ * scales / 1e9, expected, atol=1e-7)


@parametrize_method
@pytest.mark.parametrize("initial_level", [0, 1e-5])
def test_reference_may_start_late_or_be_redundant(initial_level, taps, recursive, rng):
    x, _, responses = make_problem(rng, 12_000 + 40 * taps, taps, 2, False)
    x[:3000, 1] *= initial_level
    echo = sum(lfilter(h, 1, column) for h, column in zip(responses.T, x.T, strict=True))
    x = np.c_[x, x[:, 0], np.zeros(len(x))]
    model = AdaptiveFilter(taps, recursive=recursive)
    output = model.process(x, echo + 0.01 * rng.normal(size=len(x))).output
    assert (output - echo)[-2000:].std() < 0.005
    assert np.abs(output - echo).max() < 2 * np.abs(echo).max()


def test_equalizes_real_symbols_from_a_complex_channel(rng):
    symbols = rng.choice([-1.0, 1.0], 3000)
    received = lfilter([1j, 0.4 - 0.2j, 0.1], 1, symbols) + 0.01 * draw_normal(rng, 3000, True)
    model = AdaptiveFilter(15)
    result = model.process(received, np.roll(symbols, 3))
    assert np.abs(result.error[1000:]).max() < 0.1
    left, right = Figure().subplots(1, 2)
    assert plot.learning_curve(left, result).lines[1].get_ydata()[-1] < -30
    stems = plot.impulse_response(right, model.weights_, delay=2).containers[0].markerline
    assert_array_equal(stems.get_data(), [np.arange(2, 17), np.abs(model.weights_)])


def test_stream_keeps_its_references_and_number_type(rng):
    x, d, _ = make_problem(rng, 100, 4, 2, False)
    model = AdaptiveFilter(4).fit(x, d)
    for method in model.predict, lambda x: model.process(x, d):
        with pytest.raises(ValueError, match="x has 1 columns, but the filter has 2"):
            method(x[:, 0])
    with pytest.raises(ValueError, match="the filter is real"):
        model.process(x, 1j * d)
    with pytest.raises(ValueError, match="x contains NaN"):
        model.fit(x + complex(0, np.nan), d)
    with pytest.raises(ValueError, match="GiB of state"):
        AdaptiveFilter(2**20).process(np.ones((1, 20)), [1])


def test_cancels_the_maternal_qrs_from_three_leads(real_data):
    leads = pd.read_csv(real_data / "biosignals/daisy_foetal_ecg.csv").to_numpy()[:, 1:]
    abdominal, thoracic = leads[:, :5], leads[:, 5:]
    magnitudes = np.abs(thoracic[:, 0])
    peaks = find_peaks(magnitudes, magnitudes.max() / 2, distance=100)[0]
    qrs = (peaks[(peaks > 1250) & (peaks < 2490), None] + np.arange(-10, 11)).ravel()
    errors = np.transpose([AdaptiveFilter(4).process(thoracic, d).error for d in abdominal.T])
    reductions = np.sum(abdominal[qrs] ** 2, axis=0) / np.sum(errors[qrs] ** 2, axis=0)
    assert np.mean(10 * np.log10(reductions)) > 17.6  # RLS gives 17.8
