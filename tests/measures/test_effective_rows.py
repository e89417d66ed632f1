"""Duplicate and serially dependent rows, and the standard errors that allow for them."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter
from sklearn.datasets import load_iris

import itlearn as itl
from itlearn._measures.selection import average_candidates


def draw_autoregressions(rng, coefficient, shape):
    noise = rng.normal(size=(*shape[:-1], shape[-1] + 500))
    return lfilter([1], [1, -coefficient], noise)[..., 500:]


def compute_coverage(estimates, expected):
    return np.mean([abs(value - expected) <= 1.96 * value.stderr for value in estimates])


@pytest.mark.parametrize("n_copies", [2, 20, 21, 100])
def test_copies_count_once(rng, n_copies):
    x, y = rng.normal(size=(2, 500))
    rows = rng.permutation(np.arange(500).repeat(n_copies))
    for measure, samples in [
        (itl.mutual_information, (x, y)),
        (itl.mutual_information, (x, x + y)),
        (itl.mutual_information, (x, y > 0)),
        (itl.entropy, (x,)),
        (itl.divergence, (x, y + 1)),
    ]:
        expected = measure(*samples, serial=False)
        value = measure(*(sample[rows] for sample in samples), serial=False)
        assert (value, value.stderr) == pytest.approx((expected, expected.stderr), abs=1e-6)
        assert value.n_samples == n_copies * value.n_effective


def test_copies_of_few_rounded_or_unequally_repeated_rows(rng):
    x, y = rng.normal(size=(2, 500))
    for rows in np.arange(500).repeat(rng.geometric(0.1, 500)), np.tile(np.arange(30), 100):
        value = itl.mutual_information(x[rows], y[rows])
        assert value < min(0.1, 1.96 * value.stderr)
    assert itl.mutual_information(*(np.tile(v.round(1), 21) for v in (x, y))) < 0.03


def test_point_mass_keeps_its_fraction_among_copies(rng):
    x, y = np.tile(rng.normal(size=(2, 2000)) * (rng.random(2000) < 0.5), 5)
    assert itl.mutual_information(x, y) == pytest.approx(math.log(2), abs=0.08)


def test_unrelated_slow_series_are_within_their_error_bars(rng):
    series = draw_autoregressions(rng, 0.99, (40, 2, 200))
    estimates = [itl.mutual_information(*pair) for pair in series]
    assert compute_coverage(estimates, 0) >= 0.9
    assert np.mean(estimates) < 0.2
    assert all(value.may_be_biased for value in estimates if value.n_effective < 20)
    assert compute_coverage([itl.divergence(*pair) for pair in series[:10]], 0) >= 0.9


def test_related_series_keep_their_information(rng):
    series = draw_autoregressions(rng, 0.9, (20, 2, 1000))
    estimates = [itl.mutual_information(x, x + noise) for x, noise in series]
    assert np.mean(estimates) == pytest.approx(math.log(2) / 2, abs=0.04)
    assert compute_coverage(estimates, math.log(2) / 2) >= 0.9
    bartlett_rows = 1000 * (1 - 0.9**2) / (1 + 0.9**2)
    assert np.mean([v.n_effective for v in estimates]) == pytest.approx(bartlett_rows, rel=0.25)
    entropies = [itl.entropy(x) for x in series.reshape(40, -1)]
    assert np.mean([v.stderr for v in entropies]) == pytest.approx(np.std(entropies), rel=0.4)


def test_outputs_of_unrelated_systems(real_data):
    tanks = pd.read_csv(real_data / "sysid/cascaded_tanks.csv")["y_est"]
    beam = pd.read_csv(real_data / "sysid/daisy_ball_beam.csv")["y"]
    value = itl.mutual_information(tanks[:1000], beam[:1000])
    assert value < min(0.2, 1.96 * value.stderr)


def test_sorted_tables_keep_their_estimates(rng):
    x, noise = rng.normal(size=(2, 1000))
    y, expected = x**2 + noise, itl.mutual_information(x, x**2 + noise)
    by_x, by_sum = np.argsort(x), np.argsort(x + y)
    for rows, serial in (by_x, "auto"), (by_sum, False):
        value = itl.mutual_information(x[rows], y[rows], serial=serial)
        assert (value, value.stderr) == pytest.approx((expected, expected.stderr))
    petals = load_iris().data[:, 2:].T  # grouped by species
    assert itl.mutual_information(*petals) == itl.mutual_information(*petals, serial=False)
    with pytest.raises(ValueError, match="serial must be"):
        itl.entropy(x, serial="no")


@pytest.mark.parametrize("n_samples", [30, 100, 1000])
def test_coverage_for_a_parabola(rng, n_samples):
    draws = rng.normal(size=(100, 2, n_samples))
    estimates = [itl.mutual_information(x, x**2 + noise / 2) for x, noise in draws]
    assert compute_coverage(estimates, 0.803) >= 0.9


@pytest.mark.parametrize(("n_samples", "n_dims"), [(100, 1), (1000, 1), (100, 2)])
@pytest.mark.parametrize("half_width", [0.15, 0.5])
def test_coverage_under_uniform_noise(rng, n_samples, n_dims, half_width):
    draws = rng.random((60 // n_dims**2, 2, n_samples, n_dims))
    estimates = [itl.mutual_information(x, x + 2 * half_width * noise) for x, noise in draws]
    assert compute_coverage(estimates, n_dims * (half_width - math.log(2 * half_width))) >= 0.9


def test_coverage_of_divergence_between_shifted_gaussians(rng):
    estimates = [itl.divergence(p, q + 1) for p, q in rng.normal(size=(60, 2, 300))]
    assert compute_coverage(estimates, 0.5) >= 0.9


@pytest.mark.parametrize("is_dependent", [False, True])
def test_stderr_of_conditional_information_between_counts(rng, is_dependent):
    estimates = [
        itl.mutual_information(a, (b + is_dependent * a).clip(0, 4), given=z)
        for z, a, b in rng.binomial(4, 0.4, (60, 3, 2000))
    ]
    spread = np.std([value.raw for value in estimates])
    assert np.mean([value.stderr for value in estimates]) == pytest.approx(spread, rel=0.4)


def test_likely_bias_is_flagged(rng):
    x, noise = rng.normal(size=(2, 200))
    assert itl.mutual_information(x, np.abs(x) + 0.05 * noise).may_be_biased
    assert not itl.entropy(x).may_be_biased
    assert not itl.mutual_information(x, noise > 0).may_be_biased


@given(st.floats(-6, 6))
def test_choice_of_estimator_is_continuous(z_score):
    def average_at(gain):
        flexible = itl.Estimate(gain, "flexible", 1.0)
        flexible.noise = 1.0
        return average_candidates(itl.Estimate(0.0, "simple", 0.5), flexible)

    value, shifted = average_at(z_score), average_at(z_score + 1e-4)
    assert 0 <= value <= max(z_score, 0)
    assert (value, value.stderr) == pytest.approx((shifted, shifted.stderr), abs=0.1)


def test_no_jump_at_the_33rd_code(rng):
    for n_codes in 32, 33:
        codes = rng.integers(n_codes, size=3000)
        means = rng.permutation(np.linspace(-2, 2, n_codes))
        grid = np.linspace(-4, 4, 2001)
        density = stats.norm.pdf(grid[:, None], means, 0.3).mean(axis=1)
        expected = -0.004 * density @ np.log(density) - stats.norm.entropy(scale=0.3)
        value = itl.mutual_information(codes, means[codes] + 0.3 * rng.normal(size=3000))
        assert value == pytest.approx(expected, abs=0.035)


def test_heaped_prices_are_not_copies(rng):
    steps = rng.choice([1, 500, 5000], 3000)
    prices = (rng.lognormal(12, 0.4, 3000) / steps).round() * steps
    assert itl.entropy(prices, serial=False).n_effective == 3000
