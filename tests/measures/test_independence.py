"""The independence test: conditional, and on serially dependent rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import chi2

import itlearn as itl
from itlearn._measures.conditional.covariance_test import _compute_tail_probability
from itlearn._measures.conditional.ridge import RidgeDesign


def draw_autoregressions(rng, coefficient, n_series, n_samples):
    return lfilter([1], [1, -coefficient], rng.normal(size=(n_series, n_samples + 300)))[:, 300:]


def compute_rejection_rate(draw_sample, n_trials):
    pvalues = [
        itl.independence_test(*draw_sample(), n_permutations=99).pvalue for _ in range(n_trials)
    ]
    return np.mean(np.less_equal(pvalues, 0.05))


def test_a_common_cause_is_explained_by_the_condition(rng):
    z, x_noise, y_noise = rng.normal(size=(3, 600))
    x, y = z**2 + x_noise, abs(z) + 0.5 * y_noise
    assert itl.independence_test(x, y).pvalue < 0.001
    assert itl.independence_test(x, y, given=z).pvalue > 0.01
    assert itl.independence_test(x, y + 0.2 * x, given=z).pvalue < 0.001


@pytest.mark.parametrize("coefficient", [0, 0.8])
def test_nonlinear_heteroscedastic_null_is_rejected_at_the_nominal_rate(rng, coefficient):
    def draw_sample():
        *z, x_noise, y_noise = draw_autoregressions(rng, coefficient, 5, 300)
        index = np.mean(z, axis=0) * np.sqrt(3 * (1 - coefficient**2))
        scale = np.exp(index / 2)
        return np.sin(index) + scale * x_noise, index**2 + scale * y_noise, np.transpose(z)

    assert compute_rejection_rate(draw_sample, 100) <= 0.1


def test_rare_labels_are_not_dependent_because_they_never_coincide(rng):
    def draw_sample():
        return *(rng.random((2, 300)) < 0.03), rng.normal(size=300)

    assert compute_rejection_rate(draw_sample, 50) <= 0.1


def test_each_kind_of_link_is_detected(rng):
    x, other, z, noise = rng.normal(size=(4, 500))
    labels = rng.integers(3, size=(2, 500))
    cases = {
        "scale": (x, z + noise * np.exp(x / 2), z),
        "non-monotone": (x, z + np.cos(2 * x) + noise, z),
        "sign varies with the condition": (x, x * z + noise, z),
        "vector": (np.c_[x, other], x * other + noise, z),
        "exclusive or": (x > 0, (x > 0) ^ (z > 0), z > 0),
        "text": (labels[0].astype(str), labels[0] % 2 + z + noise, np.c_[labels[1], z]),
    }
    for name, arguments in cases.items():
        assert itl.independence_test(*arguments).pvalue < 1e-3, name


def test_result_is_independent_of_units_and_label_names(rng):
    x, y, z = rng.normal(size=(3, 300)).cumsum(axis=0)
    labels = rng.integers(3, size=300)
    expected = itl.independence_test(x, y, pd.DataFrame({"z": z, "c": labels.astype(str)}))
    given = pd.DataFrame({"z": z * 1e9, "c": np.array(["z", "b", "k"])[labels]})
    result = itl.independence_test(x * 1e-9, y + 1e6, given)
    assert result.statistic == pytest.approx(expected.statistic, rel=0.01)


def test_a_variable_that_the_condition_determines_is_independent(rng):
    z, labels = rng.normal(size=500), rng.integers(4, size=500)
    assert itl.independence_test(z, 2 * z + 1, z).pvalue == 1
    assert itl.independence_test(labels % 2, labels > 0, labels).pvalue == 1


def test_copies_of_a_row_count_once(rng):
    x, y, z = rng.normal(size=(3, 300))[:, rng.permutation(np.repeat(np.arange(300), 5))]
    assert itl.independence_test(x, y).pvalue > 0.01
    assert itl.independence_test(x, y, z).pvalue > 0.01


def test_long_input_is_tested_in_segments(rng, monkeypatch):
    monkeypatch.setattr("itlearn._measures.independence._MAX_SEGMENT_LENGTH", 400)
    z, x_noise, y_noise = rng.normal(size=(3, 1000))
    assert itl.independence_test(z + x_noise, z + y_noise, z).pvalue > 0.01
    assert itl.independence_test(z + x_noise, x_noise / 3 + y_noise, z).pvalue < 1e-6


@pytest.mark.filterwarnings("ignore:x and y are both serially dependent")
def test_short_autoregressions_are_rejected_at_the_nominal_rate(rng):
    assert compute_rejection_rate(lambda: draw_autoregressions(rng, 0.9, 2, 20), 300) <= 0.075


@pytest.mark.parametrize("period", [12, 17.3])
def test_a_shared_cycle_is_not_dependence(rng, period):
    cycle = np.sin(2 * np.pi * np.arange(200) / period)
    assert compute_rejection_rate(lambda: cycle + 0.5 * rng.normal(size=(2, 200)), 50) <= 0.12
    x = cycle + rng.normal(size=200)
    assert itl.independence_test(x, x + rng.normal(size=200)).pvalue < 0.01


def test_a_shared_function_that_the_regressions_miss_is_not_dependence(rng):
    z, (a, b) = rng.normal(size=(5000, 6)), 0.5 * rng.normal(size=(2, 5000))
    shared = np.abs(z).max(axis=1) * 3
    assert itl.independence_test(shared + a, shared + b, z).pvalue > 0.05
    smooth = z[:, 0] * z[:, 1]
    assert itl.independence_test(smooth + a, smooth + b + 0.15 * a, z).pvalue < 1e-3


def test_dependence_on_a_calendar_is_detected(rng):
    weekday = np.arange(210) % 7
    assert itl.independence_test(weekday, (weekday > 4) + rng.normal(size=210)).pvalue < 0.01


def test_invalid_conditions_are_refused_by_name(rng):
    x, y, z = rng.normal(size=(3, 50))
    for given, message in (
        (z[:40], "given has 40 rows"),
        (np.append(z[1:], np.nan), "given contains NaN"),
        (z.astype(str), "every label in given is unique"),
        (rng.normal(size=(50, 201)), "given has 201 columns"),
    ):
        with pytest.raises(ValueError, match=message):
            itl.independence_test(x, y, given)


def test_ridge_regression_matches_the_normal_equations(rng):
    basis, targets = rng.normal(size=(5, 90)), rng.normal(size=(2, 90))
    strata = np.arange(90) % 3
    design = RidgeDesign([(0, basis[:2])], strata)
    design.append([(1, basis[2:])])
    smoother = design.factorize(np.array([0.1, 0.01]))
    full = np.vstack([basis, np.eye(3)[strata].T])
    hat = full.T @ np.linalg.solve(full @ full.T + np.diag([10, 10, 100, 100, 100, 0, 0, 0]), full)
    residuals = design.compute_residuals(targets, smoother)
    np.testing.assert_allclose(residuals, targets - targets @ hat, atol=1e-4)
    np.testing.assert_allclose(design.compute_leverages(smoother), hat.diagonal(), atol=1e-4)


def test_tail_probability_is_chi_squared_for_equal_variances():
    pvalue = _compute_tail_probability(np.array([8.0, 4, 6]), 2 * np.eye(3), np.ones(3))
    assert pvalue == pytest.approx(chi2.sf(9, 3))
