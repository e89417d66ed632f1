import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.signal import lfilter

import itlearn as itl
from itlearn._separation.equalizer_search import _compute_kurtosis_contrast

CHANNEL = [0.4, 1, -0.7, 0.6, 0.3, -0.4, 0.1]  # with zeros on both sides of the unit circle
COMPLEX_CHANNEL = [0.25j, np.exp(0.5j), 0.3 - 0.3j, -0.1]


def compute_main_tap_fraction(channel, model):
    response_powers = np.square(np.abs(np.convolve(channel, model.weights_)))
    return response_powers.max() / response_powers.sum()


@pytest.mark.parametrize(
    "draw_source",
    [
        lambda rng, n: rng.choice([-1.0, 1.0], n),
        lambda rng, n: rng.uniform(-1, 1, n),
        lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.05),
    ],
)
def test_equalizer_inverts_a_mixed_phase_channel(draw_source, rng, tmp_path):
    source = draw_source(rng, 8000)
    received = lfilter(CHANNEL, 1, source)
    itl.save(itl.BlindDeconvolution().fit(received), tmp_path / "model")
    model = itl.load(tmp_path / "model")
    assert compute_main_tap_fraction(CHANNEL, model) > 0.998
    output = model.transform(received)
    assert np.corrcoef(output[1:], source[:-1])[0, 1] > 0.99  # at the channel's largest tap
    assert output.std() == pytest.approx(1, abs=0.01)
    rescaled_output = itl.BlindDeconvolution().fit_transform(1e9 * (received[:, None] + 5))
    assert_allclose(rescaled_output, output[:, None], atol=0.02)
    assert itl.plot.equalised_values(Figure().subplots(), received, output).get_legend()


@pytest.mark.parametrize(
    ("n_silent", "impulse_amplitude"), [(40_000, 0), (0, 80), (0, 1e4), (6000, 1e9)]
)
def test_equalizer_is_robust_to_silence_and_impulses(n_silent, impulse_amplitude, rng):
    received = lfilter(CHANNEL, 1, rng.choice([-3.0, -1, 1, 3], 8000))
    received[[700, 5000]] += impulse_amplitude
    model = itl.BlindDeconvolution().fit(np.insert(received, [0, 3000] * (n_silent // 2), 0))
    assert compute_main_tap_fraction(CHANNEL, model) > 0.998


def test_sparse_source_with_an_echo_is_not_excluded_as_impulses(rng):
    source, echo = 0.01 * rng.normal(size=8000), [1, 0, 0, 0, -0.4]
    source[rng.choice(8000, 10)] = 1
    model = itl.BlindDeconvolution().fit(lfilter(echo, 1, source))
    assert compute_main_tap_fraction(echo, model) > 0.99


@pytest.mark.parametrize(("n_spikes", "noise_std"), [(2, 0), (2, 0.002), (5, 0.002), (20, 0.005)])
def test_few_spikes_in_noise_are_equalized(n_spikes, noise_std, rng):
    source = np.zeros(4000)
    source[100 + 190 * np.arange(n_spikes)] = rng.uniform(0.2, 1, n_spikes)
    received = lfilter(CHANNEL, 1, source) + noise_std * rng.normal(size=4000)
    assert compute_main_tap_fraction(CHANNEL, itl.BlindDeconvolution().fit(received)) > 0.99


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("levels", [([-3, -1, 1, 3], [-3, -1, 1, 3]), ([-1, 1], [0])])
def test_complex_symbols_are_recovered_with_their_phase(levels, rng, tmp_path):
    source = rng.choice(levels[0], 1000) + 1j * rng.choice(levels[1], 1000)
    received = (lfilter(COMPLEX_CHANNEL, 1, source) + 5 - 2j).astype(np.complex64)
    itl.save(itl.BlindDeconvolution(15).fit(received), tmp_path / "model")
    output = itl.load(tmp_path / "model").transform(received)
    expected = (source - source.mean()) / source.std()
    assert_allclose(output[20:-20], expected[19:-21], atol=0.05)


@pytest.mark.parametrize("n_dims", [1, 2])
def test_kurtosis_contrast_matches_the_cumulant_and_finite_differences(n_dims, rng):
    y = rng.exponential(size=(20, n_dims))
    value, gradient = _compute_kurtosis_contrast(y)
    z = y @ [1, 1j][:n_dims]
    z = (z - z.mean()) / z.std()
    assert np.exp(-value) == pytest.approx(abs(np.mean(abs(z) ** 4) - 2 - abs(np.mean(z**2)) ** 2))
    expected = approx_fprime(y.ravel(), lambda v: _compute_kurtosis_contrast(v.reshape(y.shape))[0])
    assert_allclose(gradient.ravel(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_equalizer_records_and_checks_the_column_name(rng, tmp_path):
    table = pd.DataFrame({"line": lfilter([1, 0.5], 1, rng.choice([-1.0, 1.0], 1000))})
    itl.save(itl.BlindDeconvolution(8).fit(table), tmp_path / "model")
    model = itl.load(tmp_path / "model")
    assert list(model.feature_names_in_) == ["line"]
    assert_allclose(model.transform(table)[:, 0], model.transform(table["line"]))
    assert list(model.set_output(transform="pandas").transform(table)) == ["line"]
    with pytest.raises(ValueError, match="feature names"):
        model.transform(table.rename(columns={"line": "other"}))
    assert not hasattr(model.fit(table.to_numpy()), "feature_names_in_")


@pytest.mark.parametrize("dtype", [float, complex])
def test_gaussian_source_warns(dtype, rng):
    with pytest.warns(UserWarning, match="looks Gaussian"):
        itl.BlindDeconvolution(16).fit(lfilter(CHANNEL, 1, rng.normal(size=2000).view(dtype)))


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (itl.BlindDeconvolution(), np.ones(200), "constant"),
        (itl.BlindDeconvolution(), np.arange(50), "32 taps need 128"),
        (itl.BlindDeconvolution(), np.ones((200, 2)), "one signal"),
        (itl.BlindDeconvolution(), [1, np.nan], "NaN"),
        (itl.BlindDeconvolution(), np.full(200, 1 + 1j), "constant"),
        (itl.BlindDeconvolution(10**6), np.arange(50), "at most 1,024"),
    ],
)
def test_invalid_input_raises_value_error(model, x, message):
    with pytest.raises(ValueError, match=message):
        model.fit(x)


def test_equalizer_is_robust_to_leading_noise(rng):
    noise = 1e-3 * rng.normal(size=10_500)
    received = np.append(noise, lfilter(CHANNEL, 1, rng.laplace(size=10_000)))
    assert compute_main_tap_fraction(CHANNEL, itl.BlindDeconvolution().fit(received)) > 0.95
