"""Measurements, counts, dates and missing values."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import itlearn as itl


def test_fractional_values_are_measurements(rng):
    for sample in rng.normal(37, 0.47, (12, 2000)).round(1):
        value = itl.entropy(sample)
        assert value == pytest.approx(0.666, abs=0.06)
        assert value.entropy_type == "differential"
    assert itl.entropy(rng.integers(6, size=2000) / 2) == pytest.approx(math.log(3), abs=0.02)


@pytest.mark.parametrize("n_levels", [2, 5, 32, 33, 77, 78, 200])
def test_type_does_not_depend_on_the_number_of_levels(rng, n_levels):
    codes = rng.integers(n_levels, size=3000)
    for values, step, entropy_type in [
        (codes, 1, "discrete"),
        (2 * codes, 1, "discrete"),
        (1000 + codes**2, 1, "discrete"),
        (500 * codes, 500, "differential"),
        (codes / 10, 0.1, "differential"),
    ]:
        value = itl.entropy(values)
        assert value == pytest.approx(math.log(n_levels * step), abs=0.03)
        assert value.entropy_type == entropy_type


def test_entropy_of_sparse_codes_has_no_jump(rng):
    """Rows take new values two at a time, from 10 codes to nearly all distinct."""
    identifiers = rng.choice(10**5, 400, replace=False)
    repeated = identifiers[rng.integers(10, size=400)]
    values = [itl.entropy(np.r_[identifiers[:i], repeated[i:]]) for i in range(0, 401, 2)]
    assert {value.entropy_type for value in values} == {"discrete"}
    assert np.abs(np.diff(values)).max() < 0.2
    assert (values[0], values[-1]) == pytest.approx(np.log([10, 10**5]), abs=0.05)


@pytest.mark.parametrize("zero_fraction", [0, 0.3, 0.9])
def test_entropy_of_whole_numbers_with_a_point_mass(rng, zero_fraction):
    values = rng.integers(1, 3000, 3000) * (rng.random(3000) >= zero_fraction)
    expected = stats.bernoulli.entropy(zero_fraction) + (1 - zero_fraction) * math.log(2999)
    assert itl.entropy(values) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("n_codes", [32, 33, 63, 64, 150])
def test_information_of_numeric_codes_is_that_of_labels(rng, n_codes):
    identifiers, codes = rng.permutation(10**5), rng.integers(n_codes, size=2000)
    response = rng.normal(size=n_codes)[codes] + rng.normal(size=2000) / 2
    successors = rng.permutation(n_codes)[(codes + rng.integers(3, size=2000)) % n_codes]
    for other in response, response > 0:
        expected = itl.mutual_information(codes.astype(str), other)
        assert itl.mutual_information(identifiers[codes], other) == pytest.approx(
            expected, abs=0.05
        )
    assert itl.mutual_information(identifiers[codes], identifiers[successors]) == pytest.approx(
        math.log(n_codes / 3), abs=0.1
    )


def test_matrix_equals_the_estimate_of_each_pair(rng):
    x, noise = rng.normal(size=(2, 400))
    walks = rng.normal(size=(2, 400)).cumsum(axis=1)
    copies = [v[:100].repeat(4)[np.random.default_rng(0).permutation(400)] for v in (x, noise)]
    rounded = [x.round(1), (x + noise / 20).round(2), (x**2 + noise).round(1), (5 * x).round()]
    gaps = np.where(noise > 2, np.nan, x + noise)
    columns = [x, x + noise, x**2 + noise, np.exp(x), noise > 0, gaps, *walks, *copies, *rounded]
    pairs = list(zip(*np.triu_indices(len(columns)), strict=True))
    measures = itl.TableMeasures(np.column_stack(columns), nan_policy="omit")
    with warnings.catch_warnings(action="ignore", category=itl.SaturationWarning):
        for (i, j), value in zip(pairs, measures.estimate_mutual_information(pairs), strict=True):
            expected = itl.mutual_information(columns[i] * 1.0, columns[j] * 1.0, nan_policy="omit")
            for name in "real", "stderr", "method", "saturated", "may_be_biased", "n_effective":
                assert getattr(value, name) == getattr(expected, name)


def test_entropy_type_of_several_columns(rng):
    x, counts = rng.normal(size=500), rng.poisson(2, 500)
    assert itl.entropy(np.c_[x, counts]).entropy_type == "mixed"
    assert itl.conditional_entropy(counts, x).entropy_type == "discrete"
    assert itl.entropy(counts, method="knn").entropy_type == "differential"
    assert itl.mutual_information(x, counts).entropy_type is None


@pytest.mark.parametrize("method", ["auto", "knn", "parzen", "mst", "mixture", "spectral"])
def test_fill_value(rng, method):
    value = itl.entropy(np.append(rng.normal(size=6000), 1e20), method=method)
    assert value == pytest.approx(1.42, abs=0.05)


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_dates_and_durations_are_seconds(rng, unit):
    p, q = (1.6e9 + 1e6 * (rng.normal(size=(2, 500)) + np.array([[0], [3]]))).round()
    for kind in "datetime64", "timedelta64":
        first, second = (
            v.astype(int).astype(f"{kind}[s]").astype(f"{kind}[{unit}]") for v in (p, q)
        )
        assert itl.divergence(first, pd.Series(second)) == pytest.approx(itl.divergence(p, q))
        for values in first, pd.Series(first), list(pd.Series(first)):
            assert itl.entropy(values) == pytest.approx(itl.entropy(p))


def test_polars_frame_equals_pandas_frame(rng):
    polars = pytest.importorskip("polars")
    x, noise = rng.normal(size=(2, 300))
    dates = np.datetime64("2020-01-01") + (100 * (x + noise)).astype("timedelta64[D]")
    labels = [None, *np.where(x[1:] > 0, "up", "down").tolist()]
    columns = {"text": labels, "x": x, "date": dates}
    first, second = (
        itl.mutual_information_matrix(library.DataFrame(columns), nan_policy="omit")
        for library in (polars, pd)
    )
    assert first.columns == list(columns)
    np.testing.assert_allclose(first.to_numpy(), second.to_numpy())


def test_columns_that_share_no_row(rng):
    table = rng.normal(size=(100, 3))
    table[:50, 0] = table[50:, 1] = np.nan
    matrix = itl.mutual_information_matrix(table, nan_policy="omit")
    assert np.argwhere(np.isnan(matrix)).tolist() == [[0, 1], [1, 0]]
    estimates = itl.TableMeasures(table, nan_policy="omit").estimate_mutual_information(
        [(0, 1), (0, 2)]
    )
    assert [value.n_samples for value in estimates] == [0, 50]
