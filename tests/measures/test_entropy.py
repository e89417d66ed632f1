import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.special import digamma

import itlearn as itl
from itlearn._measures.neighbors import compute_log_volumes
from itlearn._measures.spanning_tree import compute_mst_edge_lengths
from itlearn.criteria import ErrorEntropy

CONTINUOUS_METHODS = ["auto", "parzen", "spacing", "knn", "mst", "gaussian", "mixture", "spectral"]
STANDARD_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


def compute_order_term(alpha):
    return 1 if alpha == 1 else math.log(alpha) / (alpha - 1)


def compute_normal_entropy(covariance, alpha=1):
    covariance = np.atleast_2d(covariance)
    return (
        np.linalg.slogdet(2 * np.pi * covariance)[1] + len(covariance) * compute_order_term(alpha)
    ) / 2


@pytest.mark.parametrize("alpha", [0.7, 1, 2, 3])
@pytest.mark.parametrize("method", [*CONTINUOUS_METHODS, stats.norm])
def test_one_gaussian_column(rng, method, alpha):
    x = 3 * rng.normal(size=5000)
    if method == "mst" and alpha > 1:
        with pytest.raises(ValueError, match="method='knn'"):
            itl.entropy(x, alpha=alpha, method=method)
        return
    value = itl.entropy(x, alpha=alpha, method=method)
    assert value == pytest.approx(compute_normal_entropy(9, alpha), abs=0.05)
    assert 0.005 < value.stderr < 0.06


@pytest.mark.parametrize("alpha", [0.8, 1, 2])
@pytest.mark.parametrize("method", ["auto", "parzen", "knn", "gaussian", "mixture"])
def test_correlated_columns(rng, method, alpha):
    covariance = np.array([[1, 0.9, 0], [0.9, 1, 3], [0, 3, 100]])
    x = rng.multivariate_normal(np.zeros(3), covariance, 5000)
    expected = compute_normal_entropy(covariance, alpha)
    assert itl.entropy(x, alpha=alpha, method=method) == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
@pytest.mark.parametrize("method", ["auto", "knn", "family"])
def test_closed_forms_of_non_gaussian_distributions(rng, method, alpha):
    k = compute_order_term(alpha)
    for family, expected in {
        stats.uniform: 0,
        stats.laplace: math.log(2) + k,
        stats.expon: k,
    }.items():
        x = family.rvs(size=8000, random_state=rng)
        value = itl.entropy(x, alpha=alpha, method=family if method == "family" else method)
        assert value == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("method", CONTINUOUS_METHODS)
def test_rounded_data_keep_their_entropy(rng, method):
    assert itl.entropy(rng.normal(size=4000).round(1), method=method) == pytest.approx(
        1.42, abs=0.06
    )


@pytest.mark.parametrize("method", [*CONTINUOUS_METHODS, stats.t])
def test_units_and_offsets(rng, method):
    x = rng.standard_t(6, 1000)
    expected = itl.entropy(x, method=method)
    for scale, offset in (1e-9, 0), (1e9, 0), (1, 1e9):
        transformed = itl.entropy(scale * x + offset, method=method)
        assert transformed == pytest.approx(expected + math.log(scale), abs=2e-3)


@pytest.mark.parametrize("norm", ["euclidean", "max", "l1"])
@pytest.mark.parametrize("shape", [(400, 2), (150, 6)])
def test_neighbor_volumes_match_pairwise_distances(rng, norm, shape):
    x, n_dims = rng.normal(size=shape), shape[1]
    metric, unit_ball = {
        "euclidean": ("euclidean", np.pi ** (n_dims / 2) / math.gamma(n_dims / 2 + 1)),
        "max": ("chebyshev", 2**n_dims),
        "l1": ("cityblock", 2**n_dims / math.factorial(n_dims)),
    }[norm]
    radii = np.sort(cdist(x, x, metric), axis=1)[:, 3]
    np.testing.assert_allclose(
        compute_log_volumes(x, [3], norm)[0], np.log(unit_ball * radii**n_dims)
    )


@given(st.integers(0, 999), st.integers(1, 4), st.integers(2, 300), st.integers(1, 12))
def test_spanning_tree_is_exact(seed, n_dims, n_samples, n_clusters):
    rng = np.random.default_rng(seed)
    x = (
        rng.normal(size=(n_samples, n_dims))
        + 30 * rng.normal(size=(n_clusters, n_dims))[rng.integers(n_clusters, size=n_samples)]
    )
    expected = minimum_spanning_tree(cdist(x, x)).data
    np.testing.assert_allclose(np.sort(compute_mst_edge_lengths(x)), np.sort(expected))


def test_spanning_tree_is_calibrated(rng):
    assert itl.entropy(3 * rng.random((3000, 2)), method="mst", alpha=0.5) == pytest.approx(
        math.log(9), abs=0.05
    )


@pytest.mark.parametrize("alpha", [1, 2])
def test_parzen_at_fixed_bandwidth_equals_training_criterion(rng, alpha):
    x = rng.normal(size=(300, 2))
    value = itl.entropy(x, alpha=alpha, method="parzen", bandwidth=0.3)
    assert value == pytest.approx(ErrorEntropy(alpha)(x, 0.3).value, abs=1e-6)


def test_leave_one_out_against_a_naive_sum(rng):
    x = rng.standard_t(4, size=(300, 1))
    kernels = stats.norm.pdf(cdist(x, x), scale=0.4)
    np.fill_diagonal(kernels, 0)
    value = itl.entropy(x, method="parzen", bandwidth=0.4, leave_one_out=True)
    assert value == pytest.approx(-np.log(kernels.sum(axis=1) / 299).mean(), abs=1e-5)


def test_counts_are_corrected_for_unseen_labels(rng):
    samples = rng.integers(200, size=(30, 300))
    values = [itl.entropy(sample, method="discrete") for sample in samples]
    assert np.mean(values) == pytest.approx(math.log(200), abs=0.05)
    assert np.mean([stats.entropy(np.bincount(s)) for s in samples]) < math.log(200) - 0.3
    quadratic_entropies = [itl.entropy(sample, alpha=2, discrete=True) for sample in samples]
    assert np.mean(quadratic_entropies) == pytest.approx(math.log(200), abs=0.05)


def test_column_type_depends_on_values_not_dtype(rng):
    dice, heights = rng.integers(6, size=2000), rng.normal(1700, 100, 2000).round()
    representations = [
        dice,
        dice * 10,
        dice.astype("f4"),
        dice.astype(str),
        pd.Categorical(dice),
        list(dice),
    ]
    for representation in representations:
        assert itl.entropy(representation) == pytest.approx(itl.entropy(dice))
    assert itl.entropy(dice, base=6) == pytest.approx(1, abs=0.01)
    assert itl.entropy(heights.astype(int)) == itl.entropy(heights)
    assert itl.entropy(heights) == pytest.approx(itl.entropy(heights, discrete=False), abs=0.03)
    assert itl.entropy(heights, discrete=True).method == "discrete"


@pytest.mark.parametrize(("method", "alpha"), [("auto", 1), ("knn", 1), ("auto", 2)])
def test_mixed_categorical_and_continuous_columns(rng, method, alpha):
    wide = rng.random(6000) < 0.5
    table = pd.DataFrame({"wide": wide, "value": rng.normal(size=6000) * np.where(wide, 4, 1)})
    component_entropies = np.array(
        [compute_normal_entropy(1, alpha), compute_normal_entropy(16, alpha)]
    )
    joint = math.log(2) + (
        component_entropies.mean() if alpha == 1 else -math.log(np.exp(-component_entropies).mean())
    )
    assert itl.entropy(table, method=method, alpha=alpha) == pytest.approx(joint, abs=0.05)
    value = itl.conditional_entropy(table["value"], wide, method=method, alpha=alpha)
    assert value == pytest.approx(component_entropies.mean(), abs=0.05)


@pytest.mark.parametrize("alpha", [1, 2])
@pytest.mark.parametrize("method", ["auto", "parzen", "gaussian"])
def test_conditional_entropy_of_additive_noise(rng, method, alpha):
    x, noise = rng.normal(size=(2, 5000))
    value = itl.conditional_entropy(x + 0.5 * noise, x, alpha=alpha, method=method)
    assert value == pytest.approx(compute_normal_entropy(0.25, alpha), abs=0.08)


def test_conditional_entropy_of_labels_is_not_negative(rng):
    x = rng.normal(size=3000)
    assert 0 <= itl.conditional_entropy(x > 0, x) < 0.02
    assert itl.conditional_entropy(x > 0, x > 0) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("method", ["auto", "spectral"])
def test_entropy_rate_of_an_autoregression(rng, method):
    series = lfilter([1], [1, -0.5, 0, 0, 0, -0.4], rng.normal(size=5000))
    assert itl.entropy_rate(series, method=method) == pytest.approx(
        STANDARD_NORMAL_ENTROPY, abs=0.04
    )
    assert itl.entropy_rate(series, method=method, history=1) > STANDARD_NORMAL_ENTROPY + 0.05


def test_entropy_rate_of_a_markov_chain(rng):
    states = np.cumsum(rng.random(20_000) < 0.1) % 2
    assert itl.entropy_rate(states) == pytest.approx(stats.entropy([0.1, 0.9]), abs=0.015)


def test_rank_deficient_data(rng):
    x = rng.normal(size=500)
    assert itl.entropy(np.ones(50)) == 0
    for degenerate, method in (np.ones(50), "knn"), (np.c_[x, 2 * x], "auto"):
        with pytest.warns(itl.SaturationWarning):
            assert itl.entropy(degenerate, method=method) == -np.inf


def test_robust_to_one_outlier(rng):
    x = rng.normal(size=(3000, 2))
    x[0] = 1e12
    assert itl.entropy(x) == pytest.approx(2 * STANDARD_NORMAL_ENTROPY, abs=0.1)
    assert itl.entropy(x[:, 0]) == pytest.approx(STANDARD_NORMAL_ENTROPY, abs=0.06)


def test_spacing_estimate_is_unbiased_for_uniform_distribution(rng):
    values = [itl.entropy(rng.random(50), method="spacing", window=6) for _ in range(300)]
    assert abs(np.mean(values)) < 0.015 < abs(digamma(6) - math.log(6))


@pytest.mark.parametrize(
    ("x", "keywords", "message"),
    [
        ([1.0, np.nan, 2.0], {}, "x contains NaN"),
        ([1.0, np.inf, 2.0], {"nan_policy": "omit"}, "x contains infinity"),
        ([], {}, "0 row"),
        ([1.0], {}, "1 row"),
        ([1j, 2, 3], {}, "complex"),
        ([[1, 2], [3]], {}, "unequal"),
        (np.arange(9.0), {"alpha": 0}, "alpha"),
        (np.arange(9.0), {"method": "kde"}, "method must be one of"),
        (np.arange(9.0), {"method": "knn", "bandwidth": 1}, "it takes k, norm"),
        (np.arange(9.0), {"base": 1}, "base"),
        (np.arange(18.0).reshape(9, 2) ** 2, {"method": "spacing"}, "method='knn'"),
    ],
)
def test_invalid_input(x, keywords, message):
    with pytest.raises(ValueError, match=message):
        itl.entropy(x, **keywords)


def test_fisher_information_against_closed_forms(rng):
    assert itl.fisher_information(2 * rng.normal(size=5000)) == pytest.approx(1 / 4, rel=0.06)
    assert itl.fisher_information(rng.logistic(size=5000)) == pytest.approx(1 / 3, rel=0.07)
    assert itl.fisher_information(rng.standard_cauchy(5000)) == pytest.approx(1 / 2, rel=0.1)
    assert itl.fisher_information(rng.laplace(size=20_000)) == pytest.approx(1, rel=0.12)
    covariance = [[1, 1.6], [1.6, 4]]
    x = rng.multivariate_normal([0, 0], covariance, 5000)
    assert itl.fisher_information(x) == pytest.approx(np.trace(np.linalg.inv(covariance)), rel=0.07)
    smoothed = itl.fisher_information(rng.normal(size=20_000), bandwidth=1)
    assert smoothed == pytest.approx(1 / 4, rel=0.02)


def test_correntropy(rng):
    x, y = rng.normal(size=(2, 5000))
    assert itl.correntropy(x, y, bandwidth=2) == pytest.approx(np.exp(-((x - y) ** 2) / 8).mean())
    assert itl.correntropy(x, y) == pytest.approx(2**-0.5, abs=0.02)
    assert itl.correntropy(x, x) == 1
    assert 0 < itl.correntropy(x, x + 1) < 1


def test_other_orders_of_skewed_columns(rng):
    component_entropies = math.log(4 * math.sqrt(math.pi)) - 1
    assert itl.entropy(rng.lognormal(0, 2, (5000, 3)), alpha=2) == pytest.approx(
        3 * component_entropies, abs=0.2
    )


def test_nearly_deterministic_relation_is_finite(rng):
    x, noise = rng.normal(size=(2, 3000))
    value = itl.conditional_entropy(x + 1e-4 * noise, x)
    assert value == pytest.approx(compute_normal_entropy(1e-8), abs=0.06)
