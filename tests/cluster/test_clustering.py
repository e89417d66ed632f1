import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal, zscore
from sklearn.datasets import load_digits, load_iris, load_wine, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import itlearn as itl
from itlearn import DivergenceClustering
from itlearn._cluster import embedding
from itlearn._cluster.density_dip import compute_dip_statistic, compute_dip_z_score
from itlearn._cluster.gaussian_candidates import GaussianModel
from itlearn._cluster.neighbor_graph import (
    NeighborTable,
    compute_affinities,
    find_nearest_neighbors,
)
from itlearn._cluster.partition import (
    PartitionScorer,
    compute_pairwise_cauchy_schwarz,
    compute_pairwise_symmetric_kl,
)
from itlearn._cluster.selection import compute_normalized_mi


def make_gaussian_clusters(rng, centers, sizes=150, stds=1.0):
    centers = np.array(centers, dtype=float)
    y = np.repeat(np.arange(len(centers)), sizes)
    stds = np.broadcast_to(stds, len(centers))[y, None]
    return centers[y] + stds * rng.normal(size=centers[y].shape), y


def make_three_clusters(rng, sizes=100):
    return make_gaussian_clusters(rng, [[0, 0], [9, 0], [3, 9]], sizes)


def make_spirals(rng):
    y, t = np.repeat(np.arange(3), 250), np.tile(np.linspace(0.3, 1.5, 250), 3)
    z = t * np.exp(2j * np.pi * (t + y / 3))
    return np.column_stack([z.real, z.imag]) + 0.01 * rng.normal(size=(750, 2)), y


def make_parallel_clusters(rng):
    x, y = make_gaussian_clusters(rng, [[0, 0], [0, 6], [0, 12]], 200)
    return x * [1, 1 / 12] @ [[1, 1], [-1, 1]], y


PROBLEMS = {
    "moons": lambda rng: make_moons(600, noise=0.07, random_state=0),
    "rings": lambda rng: make_circles(800, noise=0.04, factor=0.5, random_state=0),
    "spirals": make_spirals,
    "long parallel clusters": make_parallel_clusters,
    "adjacent blobs": lambda rng: make_gaussian_clusters(rng, 5 * np.argwhere(np.ones((4, 4))), 60),
    "unequal sizes": lambda rng: make_gaussian_clusters(
        rng, [[0, 0], [9, 0], [0, 9]], [1000, 100, 10]
    ),
    "unequal densities": lambda rng: make_gaussian_clusters(
        rng, [[0, 0], [1, 0], [9, 0]], 200, [0.1, 0.1, 2]
    ),
    "one column": lambda rng: make_gaussian_clusters(rng, [[0], [7], [15]]),
    "64 columns": lambda rng: make_gaussian_clusters(rng, 6 * np.eye(64)[:5]),
}


@parametrize_with_checks([DivergenceClustering(max_clusters=4)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize(
    ("is_specified", "criterion"),
    [(True, "cauchy_schwarz"), (False, "cauchy_schwarz"), (False, "symmetric_kl")],
)
def test_defaults_recover_clusters_of_every_shape(rng, problem, is_specified, criterion):
    x, y = PROBLEMS[problem](rng)
    model = DivergenceClustering(y.max() + 1 if is_specified else "auto", criterion=criterion).fit(
        x
    )
    assert model.n_clusters_ == y.max() + 1
    assert adjusted_rand_score(y, model.labels_) > 0.93


def test_intersecting_clusters_match_bayes_classifier(rng):
    x = rng.normal(size=(800, 2)) * np.repeat([[1, 0.1], [0.1, 1]], 400, axis=0)
    bayes_labels = np.abs(x[:, 0]) > np.abs(x[:, 1])
    assert adjusted_rand_score(bayes_labels, DivergenceClustering(2).fit_predict(x)) > 0.9


@pytest.mark.parametrize("n_clusters", [2, "auto"])
def test_dense_cluster_nested_in_sparse_cluster(rng, n_clusters):
    x, y = make_gaussian_clusters(rng, [[0, 0], [0.5, 0]], 250, [0.12, 2])
    assert adjusted_rand_score(y, DivergenceClustering(n_clusters).fit_predict(x)) > 0.85


def make_grid(rng, shape, jitter):
    x = np.argwhere(np.ones(shape))
    return x + jitter * rng.normal(size=x.shape)


def test_narrow_gap_in_regular_grid_is_detected(rng):
    x = make_grid(rng, (30, 24), 0.15)
    is_right = x[:, 0] > 14.5
    labels = DivergenceClustering().fit_predict(x + np.outer(is_right, [0.7, 0]))
    assert adjusted_rand_score(is_right, labels) > 0.95


@pytest.mark.parametrize(("shape", "jitter"), [((16, 16), 0), ((30, 30), 0.15), ((6, 6, 6), 0.1)])
def test_regular_grid_is_one_cluster(rng, shape, jitter):
    assert DivergenceClustering().fit(make_grid(rng, shape, jitter)).n_clusters_ == 1


@pytest.mark.parametrize("n_dims", [1, 2, 3])
def test_regularity_distinguishes_grid_from_random_points(rng, n_dims):
    assert NeighborTable(rng.exponential(size=(2000, n_dims)), 4).estimate_regularity(n_dims) == 0
    assert (
        NeighborTable(
            make_grid(rng, [round(2000 ** (1 / n_dims))] * n_dims, 0.02), 4
        ).estimate_regularity(n_dims)
        > 0.4
    )


def test_normalized_mi_matches_scikit_learn(rng):
    first = rng.integers(4, size=300)
    second = np.where(rng.random(300) < 0.6, first, rng.integers(6, size=300))
    expected = normalized_mutual_info_score(first, second)
    assert compute_normalized_mi(first, second) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(60, 2), (1000, 1), (1500, 2), (400, 20)])
@pytest.mark.parametrize("distribution", ["normal", "uniform", "exponential"])
def test_unimodal_sample_is_one_cluster(rng, distribution, shape):
    model = DivergenceClustering().fit(getattr(rng, distribution)(size=shape))
    assert (model.n_clusters_, model.divergence_) == (1, 0)


def test_n_clusters_maximizes_scores(rng):
    x, _ = make_three_clusters(rng, [50, 150, 100])
    model = DivergenceClustering().fit(x)
    assert model.counts_.tolist() == list(range(1, len(model.scores_) + 1))
    assert model.counts_[model.scores_.argmax()] == 3 < model.counts_[-1]
    assert model.scores_[0] == 0
    assert np.bincount(model.labels_).tolist() == [150, 100, 50]
    assert DivergenceClustering(max_clusters=2).fit(x).counts_.tolist() == [1, 2]
    assert DivergenceClustering(3).fit(x).divergence_ > DivergenceClustering(6).fit(x).divergence_


def test_divergence_is_negative_log_cosine_of_cluster_means(rng):
    x, y = make_gaussian_clusters(rng, [[0, 0], [3, 0]], 20)
    graph = NeighborTable(x, 39).build_graph(39)
    affinity = embedding.normalize_affinity(compute_affinities(graph, np.full(40, 3.0)))
    dense = np.exp(-cdist(x, x, "sqeuclidean") / 9) - np.eye(40)
    dense /= np.sqrt(np.outer(dense.sum(axis=0), dense.sum(axis=0)))
    a, b = y == 0, y == 1
    cosine = (a @ dense @ b) / np.sqrt((a @ dense @ a) * (b @ dense @ b))
    actual = (
        PartitionScorer(graph, (affinity,), compute_pairwise_cauchy_schwarz)
        .evaluate_labels(y)
        .divergence
    )
    assert actual == pytest.approx(-np.log(cosine), abs=1e-5)


def test_symmetric_kl_matches_bernoulli_formula():
    p, q = np.array([0.9, 0.1]), np.array([0.25, 0.75])
    expected = (p @ np.log(p / q) + q @ np.log(q / p)) / 2
    assert compute_pairwise_symmetric_kl(np.array([[9.0, 1.0], [1.0, 3.0]]))[0, 1] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("max_mean_offset", [0, 10**6])
def test_embedding_spans_leading_eigenvectors(rng, monkeypatch, max_mean_offset):
    monkeypatch.setattr(embedding, "_MAX_MEAN_OFFSET", max_mean_offset)
    neighbors = NeighborTable(make_gaussian_clusters(rng, 9 * np.eye(6), 50)[0], 10)
    affinity = embedding.normalize_affinity(
        compute_affinities(neighbors.build_graph(10), neighbors.get_kth_distances(5))
    )
    exact = np.linalg.eigh(affinity.toarray())[1][:, -6:]
    assert (
        np.linalg.svd(exact.T @ embedding.compute_spectral_embedding(affinity, 6))[1].min() > 0.9999
    )


@pytest.mark.parametrize("n_features", [2, 30])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_nearest_neighbors_are_exact(rng, n_features, offset):
    points, queries = offset + rng.normal(size=(2, 200, n_features))
    assert np.array_equal(
        find_nearest_neighbors(points, queries, 4)[1], cdist(queries, points).argsort(axis=1)[:, :4]
    )


@pytest.mark.parametrize(
    ("compute", "null_bound", "dip_bound"),
    [(compute_dip_statistic, 4, 15), (compute_dip_z_score, 2, 4)],
)
def test_dip_statistics_increase_with_cluster_distance(rng, compute, null_bound, dip_bound):
    statistics = []
    for distance in (0, 4, 6):
        x, _ = make_gaussian_clusters(rng, [[-distance / 2, 0], [distance / 2, 0]], 500)
        statistics.append(compute(NeighborTable(x, 10).build_graph(10), (x[:, 0] > 0) * 1, 0, 1))
    assert statistics[0] < null_bound < dip_bound < statistics[1] < statistics[2]


def test_description_length_matches_gaussian_densities(rng):
    x, y = make_gaussian_clusters(rng, [[0, 0], [19, 0], [3, 19]], [150, 100, 50], [1, 2, 3])
    model = GaussianModel(x)
    log_likelihood = sum(
        np.sum(multivariate_normal(z.mean(axis=0), np.cov(z.T, bias=True)).logpdf(z))
        + len(z) * np.log(len(z) / 300)
        for z in (model.x[y == label] for label in range(3))
    )
    expected = (0.7 * 17 * np.log(300) / 2 - log_likelihood) / 300 - np.log(2 * np.pi)
    assert model.compute_description_length(y) == pytest.approx(expected, abs=1e-4)
    assert model.measure_fit(y) == pytest.approx((0, 0), abs=0.1)


def test_uniform_square_differs_from_gaussian_by_closed_form(rng):
    fit = GaussianModel(rng.random((3000, 2))).measure_fit(np.zeros(3000, np.intp))
    assert fit == pytest.approx((np.log(np.pi * np.e / 6), np.log(5.6 / 8)), abs=0.05)


@pytest.mark.parametrize("n_dims", [1, 2, 4])
def test_intrinsic_dimension_of_a_subspace(rng, n_dims):
    x = rng.normal(size=(1000, n_dims)) @ np.eye(n_dims, 6)
    assert NeighborTable(x, 10).estimate_dimension(10) == pytest.approx(n_dims, rel=0.1)


def test_incremental_merge_matches_recomputation(rng):
    x, _ = make_three_clusters(rng)
    neighbors = NeighborTable(x, 10)
    graph = neighbors.build_graph(10)
    scorer = PartitionScorer(
        graph,
        tuple(compute_affinities(graph, neighbors.get_kth_distances(k)) for k in (5, 10, 2)),
        compute_pairwise_cauchy_schwarz,
        {"log_n_samples": np.log(300), "regularity": 0.0, "log_dimension": np.log(2)},
    )
    merged = (
        scorer.evaluate_labels(cdist(x, x[::30]).argmin(axis=1))
        .merge_closest_pair()
        .merge_closest_pair()
    )
    assert np.allclose(merged.log_odds, scorer.evaluate_labels(merged.labels).log_odds)


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x * 1e-9,
        lambda x: x * 1e9,
        lambda x: x + 1e9,
        lambda x: x * [1, 1e4],
        lambda x: x.astype(np.float32),
        lambda x: x.tolist(),
        lambda x: np.broadcast_to(np.repeat(x, 2, axis=1)[:, ::2], x.shape),
        lambda x: pd.DataFrame(x, columns=["a", "b"]),
        lambda x: np.column_stack([x, np.full(len(x), 7.0), 2 * x[:, 0]]),
        lambda x: np.round(x).astype(int),
        lambda x: np.column_stack([np.round(x[:, 0]), x[:, 1]]),
    ],
)
def test_labels_are_invariant_to_units_and_input_type(rng, transform):
    x, y = make_three_clusters(rng, [150, 100, 50])
    assert np.array_equal(DivergenceClustering().fit_predict(transform(x)), y)


def test_duplicate_rows(rng):
    x, y = make_three_clusters(rng, [80, 60, 40])
    assert np.array_equal(DivergenceClustering().fit_predict(x.repeat(7, axis=0)), y.repeat(7))
    point_masses = np.repeat([[0.0, 0], [1, 0], [0, 5]], [50, 40, 30], axis=0)
    assert np.bincount(DivergenceClustering().fit_predict(point_masses)).tolist() == [50, 40, 30]
    assert DivergenceClustering().fit(np.ones((30, 2))).n_clusters_ == 1


@pytest.mark.parametrize("n_clusters", [3, "auto"])
@pytest.mark.parametrize("distance", [30, 1e12])
def test_outlier_does_not_form_a_cluster(rng, n_clusters, distance):
    x, y = make_three_clusters(rng, [120, 100, 80])
    model = DivergenceClustering(n_clusters).fit(np.vstack([x, [distance, distance]]))
    assert model.n_clusters_ == 3
    assert np.array_equal(model.labels_[:-1], y)


@pytest.mark.parametrize("n_features", [2, 12])
def test_distant_clusters(rng, n_features):
    x, y = make_gaussian_clusters(rng, np.outer([0, 12, 1e7], np.ones(n_features)), [120, 100, 80])
    assert np.array_equal(DivergenceClustering().fit_predict(x), y)


def test_large_input_memory_and_prediction():
    x, y = make_moons(51_000, noise=0.07, random_state=0)
    DivergenceClustering(2).fit(x[:100])
    tracemalloc.start()
    model = DivergenceClustering(2).fit(x[:50_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    assert adjusted_rand_score(y, np.append(model.labels_, model.predict(x[50_000:]))) > 0.99


def test_result_is_independent_of_thread_count(rng, monkeypatch):
    x, fits = rng.normal(size=(1500, 2)), []
    for n_threads in "14":
        monkeypatch.setenv("NUMBA_NUM_THREADS", n_threads)
        fits.append(DivergenceClustering(5, max_samples=500, random_state=3).fit(x))
    assert np.array_equal(fits[0].labels_, fits[1].labels_)
    assert fits[0].divergence_ == fits[1].divergence_


@given(
    arrays(np.int8, st.tuples(st.integers(2, 60), st.integers(1, 3)), elements=st.integers(0, 9)),
    st.integers(0, 12),
)
def test_small_inputs_get_requested_n_clusters(x, n_clusters):
    n_clusters = min(n_clusters, len(np.unique(x, axis=0)))
    model = DivergenceClustering(n_clusters or "auto").fit(x)
    assert np.unique(model.labels_).tolist() == list(range(n_clusters or model.n_clusters_))
    assert np.array_equal(model.predict(x), model.labels_)
    assert np.isfinite([model.divergence_, *model.scores_]).all()


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, [[0.0], [np.nan]], "NaN .row 1"),
        ({}, [[0.0], [np.inf]], "infinity"),
        ({}, [[0.0]], "two rows"),
        ({}, [[1j], [2]], "complex"),
        ({"n_clusters": 3}, [[0], [1], [1], [0]], "only 2 distinct"),
        ({"n_clusters": 0}, [[0], [1]], "n_clusters must be"),
        ({"n_clusters": 2.5}, [[0], [1]], "n_clusters must be"),
        ({"n_clusters": 201}, [[0], [1]], "at most 200"),
        ({"criterion": "kl"}, [[0], [1]], "symmetric_kl"),
        ({"scale": "yes"}, [[0], [1]], "scale must be"),
        ({"max_samples": 0}, [[0], [1]], "max_samples must be"),
    ],
)
def test_invalid_input_raises(options, x, message):
    with pytest.raises(ValueError, match=message):
        DivergenceClustering(**options).fit(x)


def test_loaded_model_predicts_identically(rng, tmp_path):
    model = DivergenceClustering().fit(make_three_clusters(rng)[0])
    x_test = rng.uniform(-3, 12, (200, 2))
    itl.save(model, tmp_path / "model.itl")
    assert np.array_equal(itl.load(tmp_path / "model.itl").predict(x_test), model.predict(x_test))


@pytest.mark.parametrize(("load", "min_score"), [(load_iris, 0.75), (load_digits, 0.75)])
def test_accuracy_on_real_datasets(load, min_score):
    x, y = load(return_X_y=True)
    assert adjusted_rand_score(y, DivergenceClustering(y.max() + 1).fit_predict(x)) > min_score


@pytest.mark.parametrize(("name", "sizes"), [("old_faithful", [175, 97]), ("galaxies", [72, 7, 3])])
def test_cluster_sizes_on_classic_datasets(real_data, name, sizes):
    table = pd.read_csv(real_data / "mixtures" / f"{name}.csv")
    assert np.bincount(DivergenceClustering().fit_predict(table)).tolist() == sizes


@pytest.mark.parametrize("n_features", [1, 2, 5])
def test_plots_show_every_cluster(rng, n_features):
    x, _ = make_gaussian_clusters(rng, np.outer([0, 9, 20], np.ones(n_features)), [70, 60, 50])
    model, figure = DivergenceClustering().fit(x), Figure()
    left, middle, right = figure.subplots(1, 3)
    itl.plot.clusters(left, x, model.labels_, names=["$a^$"] * n_features)
    itl.plot.cluster_embedding(middle, model)
    itl.plot.cluster_scores(right, model.counts_, model.scores_)
    figure.draw_without_rendering()
    for ax in (left, middle):
        assert [len(collection.get_offsets()) for collection in ax.collections[-3:]] == [70, 60, 50]
    assert right.get_legend().get_texts()[0].get_text() == "chosen: 3"


@pytest.mark.parametrize(
    ("seed", "centers", "size"),
    [(1, 3.2 * np.eye(8)[:3], 70), (3, [[0, 0], [4, 0], [2, 3.5]], 100)],
    ids=["eight features", "two features"],
)
def test_overlapping_gaussian_clusters_are_counted(seed, centers, size):
    x, _ = make_gaussian_clusters(np.random.default_rng(seed), centers, size)
    assert DivergenceClustering().fit(x).n_clusters_ == 3


def test_small_adjacent_clusters_are_counted(rng):
    x, _ = make_gaussian_clusters(rng, 4 * np.argwhere(np.ones((2, 3))), 40)
    assert DivergenceClustering().fit(x).n_clusters_ == 6


def test_outliers_in_one_feature_do_not_set_its_scale(rng):
    x, y = make_gaussian_clusters(rng, [[0, 0], [8, 0]])
    x[:6, 0] = 1e4 * np.random.default_rng(0).normal(size=6)
    assert adjusted_rand_score(y[6:], DivergenceClustering().fit_predict(x)[6:]) > 0.8


@pytest.mark.parametrize("n_outliers", [1, 2])
def test_outliers_do_not_take_one_of_two_overlapping_clusters(rng, n_outliers):
    x, _ = make_gaussian_clusters(rng, [[0, 0], [2.5, 0], [30, 30]], [40, 40, n_outliers])
    assert np.bincount(DivergenceClustering(2).fit_predict(x)).min() > n_outliers


def test_sparsely_occupied_levels_are_not_jittered(rng):
    y = rng.integers(6, size=400)
    x = np.column_stack([np.array([0, 1, 3, 5, 7, 9])[y], 0.4 * rng.normal(size=400)])
    assert adjusted_rand_score(y, DivergenceClustering().fit_predict(x)) > 0.95


def test_standardized_wine_has_three_clusters():
    x, y = load_wine(return_X_y=True)
    assert adjusted_rand_score(y, DivergenceClustering().fit_predict(zscore(x))) > 0.8
