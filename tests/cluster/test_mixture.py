import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist
from scipy.special import entr, logsumexp
from scipy.stats import multivariate_normal, norm
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import parametrize_with_checks

from itlearn import AutoMixture, plot

CRITERIA = ["auto", "bic", "icl", "nec", "li_barron"]
COVARIANCE_TYPES = ["full", "tied", "diag"]


def make_gaussian_clusters(rng, sizes=(300, 200, 100), n_features=2, separation=8.0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    means = separation * np.cos(np.outer(np.arange(len(sizes)), 1 + np.arange(n_features)))
    return rng.normal(size=(len(labels), n_features)) + means[labels] * 1.5, labels


@parametrize_with_checks([AutoMixture()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_criterion_selects_one_and_two_components(rng, criterion):
    assert AutoMixture(criterion=criterion).fit(rng.normal(size=(600, 2))).n_components_ == 1
    assert (
        AutoMixture(criterion=criterion)
        .fit(make_gaussian_clusters(rng, (400, 300), 3)[0])
        .n_components_
        == 2
    )


@pytest.mark.parametrize(
    ("n_samples", "n_features"), [(30, 1), (60, 4), (300, 12), (1000, 25), (30_000, 2)]
)
def test_single_gaussian_gets_one_component(rng, n_samples, n_features):
    x = rng.normal(size=(n_samples, n_features)) @ rng.normal(size=(n_features, n_features))
    assert AutoMixture().fit(x).n_components_ == 1


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("n_features", [3, 18])
def test_each_covariance_type_matches_scikit_learn(rng, covariance_type, n_features):
    x = make_gaussian_clusters(rng, (500, 400), n_features, 3)[0] * np.arange(1, n_features + 1)
    model = AutoMixture(n_components=2, covariance_type=covariance_type).fit(x)
    reference = GaussianMixture(2, covariance_type=covariance_type, means_init=model.means_).fit(x)
    expected = reference.covariances_
    if covariance_type == "diag":
        expected = expected[:, None] * np.eye(n_features)
    assert model.covariance_type_ == covariance_type
    assert model.covariances_ == pytest.approx(
        np.broadcast_to(expected, model.covariances_.shape), rel=0.01, abs=0.2
    )
    assert model.criteria_["bic"][1] == pytest.approx(reference.bic(x), abs=1)
    assert model.score(x) == pytest.approx(reference.score(x), abs=1e-3)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_covariance_type_is_selected(rng, covariance_type):
    factors = {
        "full": rng.normal(size=(3, 5, 5)),
        "tied": [rng.normal(size=(5, 5))] * 3,
        "diag": rng.uniform(0.2, 2, (3, 5, 1)) * np.eye(5),
    }[covariance_type]
    x = np.vstack([rng.normal(size=(200, 5)) @ f + 10 * rng.normal(size=5) for f in factors])
    model = AutoMixture().fit(x)
    assert (model.n_components_, model.covariance_type_) == (3, covariance_type)


@pytest.mark.parametrize("seed", range(3))
def test_thin_component_keeps_its_scale(seed):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    thin = rng.normal(size=(400, 3)) * [2, 1, 0.003] @ rotation
    model = AutoMixture().fit(np.vstack([thin, make_gaussian_clusters(rng, (300, 200), 3)[0]]))
    assert model.n_components_ == 3
    assert np.linalg.eigvalsh(model.covariances_[0]) ** 0.5 == pytest.approx([0.003, 1, 2], 0.15)


@pytest.mark.parametrize(
    ("n_samples", "n_features", "n_blobs"), [(400, 50, 4), (1500, 50, 15), (60, 120, 3)]
)
def test_blobs_in_a_wide_table(n_samples, n_features, n_blobs):
    x, labels = make_blobs(
        2 * n_samples, n_features, centers=n_blobs, cluster_std=3, random_state=0
    )
    model = AutoMixture().fit(x[::2])
    assert model.n_components_ == n_blobs
    assert adjusted_rand_score(labels, model.predict(x)) == 1
    assert model.score(x[1::2]) == pytest.approx(-n_features * norm(0, 3).entropy(), rel=0.05)

    ax = plot.mixture_components(Figure().subplots(), model, x)
    assert [text.get_text() for text in ax.texts] == list(map(str, range(n_blobs)))
    radius = max(np.ptp(line.get_xydata(), axis=0).max() for line in ax.lines) / 2
    assert pdist([text.get_position() for text in ax.texts]).min() > 1.5 * radius


@pytest.mark.parametrize("decimals", [2, 15])
def test_repeated_row_forms_a_component_only_if_isolated(rng, decimals):
    x = make_gaussian_clusters(rng)[0].round(decimals)
    model = AutoMixture().fit(np.vstack([x, x[[0] * 200]]))
    assert model.weights_ == pytest.approx([5 / 8, 2 / 8, 1 / 8], abs=0.01)
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.6
    model = AutoMixture().fit(np.vstack([x, [[-30, 30]] * 50]))
    assert model.n_components_ == 4
    assert np.linalg.eigvalsh(model.covariances_).min() > 1e-6


def test_densities_and_scores_match_their_definitions(rng):
    x = make_gaussian_clusters(rng, separation=3)[0] @ [[2.0, 1.0], [0.0, 30.0]]
    model = AutoMixture(covariance_type="full").fit(x)
    components = zip(model.weights_, model.means_, model.covariances_, strict=True)
    log_densities = np.array(
        [np.log(w) + multivariate_normal(m, c).logpdf(x) for w, m, c in components]
    ).T
    log_density = logsumexp(log_densities, axis=1)
    responsibilities = np.exp(log_densities - log_density[:, None])
    assert model.score_samples(x) == pytest.approx(log_density)
    assert model.predict_proba(x) == pytest.approx(responsibilities, abs=1e-9)

    reference = GaussianMixture(3, n_init=3, tol=1e-6, random_state=0).fit(x)
    improvement = log_density.sum() - GaussianMixture().fit(x).score(x) * len(x)
    assert model.n_components_ == model.orders_[model.scores_.argmin()] == 3
    assert model.criteria_["bic"][2] == pytest.approx(reference.bic(x), abs=1.5)
    assert model.criteria_["icl"][2] == pytest.approx(
        reference.bic(x) + 2 * entr(responsibilities).sum(), abs=8
    )
    assert model.criteria_["nec"][2] == pytest.approx(
        entr(responsibilities).sum() / improvement, rel=0.05
    )
    penalty = 2 * (3 * 6 * np.log(600 * np.e) + 2 * np.log(4))
    assert model.criteria_["li_barron"][2] == pytest.approx(
        (penalty - log_density.sum()) / 600, 1e-3
    )


@pytest.mark.parametrize("expected_count", [2, 3, 5])
def test_long_parallel_clusters(rng, expected_count):
    labels = np.repeat(np.arange(expected_count), 300)
    x = np.column_stack(
        [50 * rng.normal(size=len(labels)), 6 * labels + rng.normal(size=len(labels))]
    )
    model = AutoMixture().fit(x @ [[0.8, 0.6], [-0.6, 0.8]])
    assert model.n_components_ == expected_count
    assert adjusted_rand_score(labels, model.labels_) > 0.97


def test_grid_of_twenty_components(rng):
    means = 7.0 * np.indices((5, 4)).reshape(2, -1).T
    assert AutoMixture().fit(means.repeat(80, 0) + rng.normal(size=(1600, 2))).n_components_ == 20


@pytest.mark.parametrize(("sizes", "n_features"), [((2000, 30), 2), ((2850, 150), 8)])
def test_small_distant_component(rng, sizes, n_features):
    x, labels = make_gaussian_clusters(rng, sizes, n_features)
    x[labels == 1] += 10
    assert np.array_equal(AutoMixture().fit_predict(x), labels)


def test_distant_groups_keep_their_components(rng):
    x = np.vstack([make_gaussian_clusters(rng)[0], make_gaussian_clusters(rng)[0] + 1e6])
    assert AutoMixture().fit(x).n_components_ == 6


@pytest.mark.parametrize("distance", [30, 100, 1e4, 1e12])
def test_outlier_does_not_form_a_component(rng, distance):
    x, labels = make_gaussian_clusters(rng)
    model = AutoMixture().fit(np.vstack([x, [distance, -distance]]))
    assert model.n_components_ == 3
    assert model.covariances_ == pytest.approx(np.array([np.eye(2)] * 3), abs=0.4)
    assert adjusted_rand_score(labels, model.labels_[:-1]) > 0.99


@pytest.mark.parametrize(
    "transform",
    [
        np.round,
        lambda x: x.repeat(10, axis=0),
        lambda x: np.column_stack([x, np.full(len(x), 7.0)]),
        lambda x: np.column_stack([x, 3 * x[:, 0]]),
        lambda x: np.column_stack([x + 500, x.sum(axis=1)]).astype(np.float32),
        lambda x: x * [1e-9, 1e9],
    ],
    ids=["rounded", "duplicated", "constant", "collinear", "float32 sum", "units"],
)
def test_degenerate_features_and_duplicate_rows(rng, transform):
    x = transform(make_gaussian_clusters(rng)[0])
    model = AutoMixture().fit(x)
    assert model.n_components_ == 3
    assert np.isfinite(model.score_samples(x)).all()
    assert model.weights_ == pytest.approx([1 / 2, 1 / 3, 1 / 6], abs=0.01)


@pytest.mark.parametrize("distribution", ["exponential", "lognormal", "laplace", "normal"])
def test_components_are_grouped_into_clusters(rng, distribution):
    labels = np.repeat(np.arange(3), [1500, 1000, 500])
    model = AutoMixture().fit(
        getattr(rng, distribution)(size=(3000, 2)) + 40 * np.eye(3, 2)[labels]
    )
    assert (model.n_components_ > 3) == (distribution != "normal")
    assert model.n_clusters_ == 3
    assert np.mean(model.clusters_[model.labels_] == labels) > 0.99


@pytest.mark.parametrize(("separation", "expected_count"), [(2.6, 1), (3.5, 2)])
def test_gaussians_within_three_stds_are_one_cluster(rng, separation, expected_count):
    model = AutoMixture().fit(rng.normal(size=(8000, 1)) + np.tile([[0], [separation]], (4000, 1)))
    assert (model.n_components_, model.n_clusters_) == (2, expected_count)


@pytest.mark.parametrize("seed", range(4))
def test_no_component_collapses_onto_zeros(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=(2000, 3)) * (rng.random((2000, 3)) < 0.6)
    model = AutoMixture().fit(x)
    assert np.linalg.eigvalsh(model.covariances_).min() > 1e-6
    components = zip(model.weights_, model.means_, model.covariances_, strict=True)
    log_densities = [np.log(w) + multivariate_normal(m, c).logpdf(x) for w, m, c in components]
    assert model.score_samples(x) == pytest.approx(logsumexp(log_densities, axis=0), abs=1e-5)


def test_few_distinct_rows(rng):
    assert AutoMixture().fit(np.ones((50, 3))).n_components_ == 1
    assert AutoMixture().fit(rng.normal(size=(5, 12))).n_components_ == 1
    x = np.repeat([[0.0, 0.0], [5.0, 5.0], [10.0, 0.0]], 40, axis=0)
    assert AutoMixture().fit(x).n_components_ == 3
    with pytest.raises(ValueError, match="only 3 distinct"):
        AutoMixture(n_components=4).fit(x)


def test_n_components_can_be_bounded_or_specified(rng):
    x = make_gaussian_clusters(rng)[0]
    assert AutoMixture(2).fit(x).n_components_ == 2
    assert AutoMixture(n_components=5).fit(x).n_components_ == 5
    assert AutoMixture(9, patience=None).fit(x).orders_.tolist() == list(range(1, 10))
    assert AutoMixture(n_components=1).fit(x).means_[0] == pytest.approx(x.mean(axis=0), abs=0.01)


def test_subsample_fit_is_refined_on_all_rows(rng):
    x = make_gaussian_clusters(rng, (6000, 4000, 2000))[0]
    subsampled, full = (
        AutoMixture(max_samples=max_samples).fit(x) for max_samples in (400, 12_000)
    )
    assert subsampled.means_ == pytest.approx(full.means_, abs=0.005)


def test_samples_have_the_moments_of_the_data(rng):
    x = make_gaussian_clusters(rng)[0] @ [[2.0, 1.0], [0.0, 3.0]]
    samples = AutoMixture().fit(x).sample(50_000, random_state=0)
    assert samples.mean(axis=0) == pytest.approx(x.mean(axis=0), abs=0.5)
    assert np.cov(samples.T) == pytest.approx(np.cov(x.T), rel=0.03)


def test_invalid_parameter_raises(rng):
    for name, value in [
        ("criterion", "aic"),
        ("max_components", 0),
        ("patience", 1.5),
        ("covariance_type", "spherical"),
    ]:
        with pytest.raises(ValueError, match=name):
            AutoMixture(**{name: value}).fit(rng.normal(size=(20, 2)))
    with pytest.raises(ValueError, match="201 columns"):
        AutoMixture().fit(np.zeros((5, 201)))


@pytest.mark.parametrize(("name", "expected_count"), [("old_faithful", 2), ("galaxies", 3)])
def test_n_components_on_classic_datasets(real_data, name, expected_count):
    x = np.loadtxt(real_data / "mixtures" / f"{name}.csv", delimiter=",", skiprows=1, ndmin=2)
    assert AutoMixture().fit(x).n_components_ == expected_count


@pytest.mark.parametrize("side", [5, 6])
def test_n_components_on_square_grid(rng, side):
    centers = 8.0 * np.indices((side, side)).reshape(2, -1).T
    x = np.repeat(centers, 50, axis=0) + rng.normal(size=(50 * side**2, 2))
    assert AutoMixture().fit(x).n_components_ == side**2


@pytest.mark.parametrize(
    "points", [[[0.0], [1.0], [2.0]], np.random.default_rng(0).normal(size=(6, 2))]
)
def test_each_point_mass_gets_a_component(points):
    assert AutoMixture().fit(np.repeat(points, 40, axis=0)).n_components_ == len(points)


def test_nec_search_continues_while_the_fit_improves():
    means = 6.0 * np.indices((4, 4)).reshape(2, -1).T
    x = means.repeat(40, 0) + np.random.default_rng(1).normal(size=(640, 2))
    assert AutoMixture(criterion="nec").fit(x).n_components_ == 16


def test_background_takes_no_rows_of_a_small_gaussian_sample():
    x = np.random.default_rng(1).normal(size=(40, 12))
    assert AutoMixture().fit(x).means_[0] == pytest.approx(x.mean(axis=0), abs=0.01)
