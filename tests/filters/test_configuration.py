import numpy as np
import pytest
from scipy.signal import fftconvolve, lfilter

from itlearn.filters import configure_filter, estimate_delay


def make_colored_noise(rng, n_samples):
    return lfilter([1], [1, -1.6, 0.8], rng.normal(size=n_samples))


@pytest.mark.parametrize("lag", [-700, 0, 1, 3000])
def test_finds_the_delay_under_louder_noise(lag, rng):
    x, noise = make_colored_noise(rng, 20_000), make_colored_noise(rng, 20_000)
    assert estimate_delay(x + 1e6, 3 * noise - np.roll(x, lag), 4000) == lag
    assert estimate_delay(np.c_[noise, 1j * x], np.roll(x, lag), 4000) == lag


@pytest.mark.parametrize("max_delay", [0, 5, 10**6])
def test_unrelated_or_constant_signals_have_no_delay(max_delay, rng):
    x, d = make_colored_noise(rng, 20_000), make_colored_noise(rng, 20_000)
    assert estimate_delay(x, d, max_delay) is None
    assert estimate_delay(np.ones(len(d)), d, max_delay) is None
    assert estimate_delay([1], [2], max_delay) is None


@pytest.mark.parametrize(("n_taps", "delay"), [(5, 0), (5, 300), (100, 0), (1500, 4000)])
def test_configured_filter_covers_the_response(n_taps, delay, rng):
    x = make_colored_noise(rng, 40_000)
    response = np.r_[
        np.zeros(delay), 3, rng.normal(size=n_taps - 1) * np.linspace(1, 0, n_taps - 1)
    ]
    echo = fftconvolve(x, response)[: len(x)]
    d = echo + 0.01 * echo.std() * rng.normal(size=len(x))
    model = configure_filter(x, d, rate=8000 if n_taps > 1000 else None)
    assert model.delay <= delay
    assert delay + n_taps <= model.delay + model.taps
    assert model.taps <= max(32, 2 * n_taps)


def test_given_parameters_are_kept(rng):
    x = rng.normal(size=4000)
    model = configure_filter(x, np.roll(x, 120), taps=8, criterion="mse", recursive=False)
    assert (model.taps, model.delay, model.criterion, model.recursive) == (8, 118, "mse", False)
    assert configure_filter(x, np.roll(x, 120), delay=70).taps == 64
    with pytest.raises(ValueError, match="rate must be"):
        configure_filter(x, x, rate=0)
