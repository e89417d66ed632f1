"""Filters that adapt in the frequency domain."""

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy.signal import fftconvolve, lfilter

from itlearn import AdaptiveFilter
from itlearn.filters._frequency import fft

N_TAPS = 600


def make_response(rng, n_taps=N_TAPS):
    response = rng.normal(size=n_taps) * np.exp(-5 * np.arange(n_taps) / n_taps)
    return response / np.linalg.norm(response)


def convolve(x, response):
    return fftconvolve(x, response)[: len(x)]


def compute_ratio_db(signal, error):
    return 20 * np.log10(np.linalg.norm(signal) / np.linalg.norm(error))


def measure_accuracy_db(model, response):
    return compute_ratio_db(response, model.weights_ - response)


@pytest.mark.parametrize("n_parts", [1, 2])
@pytest.mark.parametrize("size", [32, 64, 1024])
def test_transforms_match_numpy(size, n_parts, rng):
    frame, plan = rng.normal(size=(n_parts, size)), fft.make_fft_plan(size, n_parts)
    spectrum, restored = np.zeros((2, fft.count_bins(size, n_parts))), np.empty_like(frame)
    fft.compute_spectrum(frame, spectrum, plan)
    fft.compute_frame(spectrum, restored, plan)
    expected = np.fft.rfft(frame[0]) if n_parts == 1 else np.fft.fft(frame[0] + 1j * frame[1])
    assert_allclose((spectrum[0] + 1j * spectrum[1])[: len(expected)], expected, atol=1e-12)
    assert_allclose(restored, frame, atol=1e-14)


@pytest.mark.parametrize("criterion", ["entropy", "renyi", "correntropy", "mse"])
def test_is_near_the_cramer_rao_bound_under_gaussian_noise(criterion, rng):
    x, noise = rng.normal(size=(2, 60_000))
    response = make_response(rng)
    model = AdaptiveFilter(N_TAPS, criterion).fit(
        x + 1e9, convolve(x, response) + 0.1 * noise - 1e9
    )
    assert measure_accuracy_db(model, response) > 10 * np.log10(len(x) / N_TAPS / 0.1**2) - 2


@pytest.mark.parametrize("kind", ["impulsive", "bimodal"])
def test_entropy_beats_squared_error(kind, rng):
    x, noise = rng.normal(size=(2, 100_000))
    other = rng.choice([-0.3, 0.3], len(x))
    if kind == "impulsive":
        other = 5 * rng.normal(size=len(x)) * (rng.random(len(x)) < 0.05)
    response = make_response(rng)
    d = convolve(x, response) + 0.03 * noise + other
    entropy, mse = (AdaptiveFilter(N_TAPS, name).fit(x, d) for name in ("entropy", "mse"))
    margin_db = measure_accuracy_db(entropy, response) - measure_accuracy_db(mse, response)
    assert margin_db > (20 if kind == "impulsive" else 6)


@pytest.mark.parametrize("change", ["other", "small", "louder", "muted"])
def test_recovers_after_the_system_changes(change, rng):
    x, noise = rng.normal(size=(2, 60_000))
    before, other = make_response(rng), make_response(rng)
    after = {"other": other, "small": before + 0.1 * other, "louder": 10 * before}.get(
        change, other
    )
    d = np.r_[convolve(x, before)[:45_000], convolve(x, after)[45_000:]] + 0.01 * noise
    if change == "other":
        d += rng.choice([-0.1, 0.1], len(d))  # selects a small bandwidth before the change
    if change == "muted":
        d[20_000:45_000] = 0
    assert measure_accuracy_db(AdaptiveFilter(N_TAPS).fit(x, d), after) > (
        28 if change == "other" else 40
    )
    if change == "other":
        assert measure_accuracy_db(AdaptiveFilter(N_TAPS, forgetting=1).fit(x, d), after) < 10


@pytest.mark.parametrize("forgetting", ["auto", 0.9999])
@pytest.mark.parametrize("noise_floor", [0, 0.01])
def test_leading_zeros_and_a_long_silence(noise_floor, forgetting, rng):
    model = AdaptiveFilter(N_TAPS, forgetting=forgetting)
    for n_silent_samples in 5000, 200_000:
        response = make_response(rng)
        x = np.r_[np.zeros(n_silent_samples), rng.normal(size=20_000), np.zeros(N_TAPS)]
        noise = rng.normal(size=len(x)) * np.where(x, 0.01, noise_floor)
        model.process(x, convolve(x, response) + noise)
        assert all(np.isfinite(array).all() for array in model.state_.values())
        assert measure_accuracy_db(model, response) > 40


@pytest.mark.parametrize("forgetting", ["auto", 0.9999])
def test_low_power_input_neither_misleads_nor_causes_drift(forgetting, rng):
    x = rng.normal(size=160_000) * np.repeat([1e-5, 1, 1e-5], [20_000, 20_000, 120_000])
    response = make_response(rng)
    d = convolve(x, response) + 0.03 * rng.normal(size=len(x))
    model = AdaptiveFilter(N_TAPS, forgetting=forgetting)
    assert np.abs(model.process(x[:41_000], d[:41_000]).error).max() < 2 * np.abs(d).max()
    assert measure_accuracy_db(model, response) > 35
    before = model.weights_
    model.process(x[41_000:], d[41_000:])
    assert measure_accuracy_db(model, before) > 45


@pytest.mark.parametrize("kind", ["tone", "square wave", "impulses", "steps"])
def test_predicts_after_a_change_without_persistent_excitation(kind, rng):
    t = np.arange(80_000)
    x = {
        "tone": np.sin(0.3 * t),
        "square wave": np.sign(np.sin(t / 30)),
        "impulses": 7.0 * (rng.random(len(t)) < 0.005),
        "steps": rng.choice([-1.0, 1.0], len(t) // 100).repeat(100),
    }[kind]
    before, after = (np.pad(make_response(rng, n), (0, N_TAPS - n)) for n in (N_TAPS, 100))
    echo = np.r_[convolve(x, before)[:30_000], convolve(x, after)[30_000:]]
    output = AdaptiveFilter(N_TAPS).process(x, echo + 0.01 * rng.normal(size=len(t))).output
    assert (output - echo)[-8000:].std() < 0.01


def test_converges_when_a_near_talker_precedes_the_far_end(rng):
    x = lfilter([0.3], [1, -0.95], rng.normal(size=14_000)) * np.repeat([1e-3, 1], [4000, 10_000])
    echo = convolve(x, make_response(rng))
    noise = rng.normal(size=len(x)) * np.repeat([1, 0.01], [4000, 10_000])
    output = AdaptiveFilter(N_TAPS).process(x, echo + noise).output
    assert (output - echo)[-3000:].std() < 0.01


def test_exact_and_unrelated_signals(rng):
    x, other = rng.normal(size=(2, 60_000))
    model, response = AdaptiveFilter(N_TAPS), make_response(rng)
    assert measure_accuracy_db(model.fit(x, convolve(x, response)), response) > 120
    assert not model.fit(x, other).weights_.any()
    assert not model.fit(x, lfilter([1], [1, -0.9], other)).weights_.any()
    assert_allclose(model.reset().process(x, np.full(len(x), 3)).error[128:], 0)


def test_intercept_tracks_a_step_in_the_desired_signal(rng):
    x, noise = rng.normal(size=(2, 60_000))
    d = convolve(x, make_response(rng)) + 0.03 * noise + 0.3 * (np.arange(len(x)) > 30_000)
    assert AdaptiveFilter(N_TAPS).fit(x, d).intercept_ == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(("near_level", "min_attenuation_db"), [(0, 40), (1, 24)])
def test_cancels_the_echo_of_speech_in_a_room(near_level, min_attenuation_db, real_data, rng):
    x, near = (soundfile.read(real_data / f"audio/speech_libri_{n}.wav")[0] for n in (3436, 5703))
    echo = convolve(x, make_response(rng, 4096))
    noise = near_level * near / near.std() + 0.01 * rng.normal(size=len(x))
    output = AdaptiveFilter(4096).process(x, echo + echo.std() * noise).output
    assert compute_ratio_db(echo[-32_000:], (echo - output)[-32_000:]) > min_attenuation_db
