"""`DivergenceClustering` on text columns, and on numeric columns with few levels."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score

from itlearn import DivergenceClustering, load, save
from itlearn._cluster.categorical import (
    compute_association_weights,
    draw_level_jitter,
    find_categorical_variables,
)

LEVELS = np.array(["red", "green", "blue"])
CLASSES = np.arange(240) % 3


def draw_noisy_classes(rng, fidelity):
    return np.where(rng.random(240) < fidelity, CLASSES, rng.integers(3, size=240))


@pytest.fixture(scope="module")
def survey():
    """Return a table whose classes show only in its text columns, and a model fitted to it."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"q{i}": LEVELS[draw_noisy_classes(rng, 0.8)] for i in range(6)})
    frame["q0"], frame["age"] = frame["q0"].astype("category"), rng.normal(40, 10, 240)
    return frame, DivergenceClustering().fit(frame)


@pytest.mark.parametrize(
    "draw_columns",
    [
        lambda rng: {"c": rng.integers(2, size=240), "d": rng.random(240) < 0.2},
        lambda rng: {"c": rng.choice([0, 10, 20, 50], 240)},
        lambda rng: {"c": draw_noisy_classes(rng, 0.7) == 0},
        lambda rng: {"c": LEVELS[draw_noisy_classes(rng, 0.7)]},
        lambda rng: pd.get_dummies(rng.choice(list("cdefg"), 240)),
    ],
    ids=["binary", "irregular levels", "associated binary", "associated text", "indicators"],
)
def test_levels_do_not_split_clusters(rng, draw_columns):
    x = np.array([[0, 0], [9, 0], [3, 9]])[CLASSES] + rng.normal(size=(240, 2))
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(**draw_columns(rng))
    assert adjusted_rand_score(CLASSES, DivergenceClustering().fit_predict(frame)) > 0.95


def test_associated_ordinal_column_leaves_most_rows_in_their_cluster(rng):
    """The rows that are two levels from their cluster's mode can still be split off."""
    x = np.array([[0, 0], [9, 0], [3, 9]])[CLASSES] + rng.normal(size=(240, 2))
    labels = DivergenceClustering().fit_predict(np.column_stack([x, draw_noisy_classes(rng, 0.7)]))
    assert adjusted_rand_score(CLASSES, labels) > 0.85


@pytest.mark.parametrize("n_numeric_columns", [0, 2])
def test_independent_columns_are_one_cluster(rng, n_numeric_columns):
    frame = pd.DataFrame(rng.normal(size=(240, n_numeric_columns))).add_prefix("x")
    frame = frame.assign(color=rng.choice(LEVELS, 240), flag=rng.integers(2, size=240))
    assert DivergenceClustering().fit(frame).n_clusters_ == 1


def test_text_columns_define_clusters(survey):
    frame, model = survey
    assert adjusted_rand_score(CLASSES, model.labels_) > 0.9
    assert model.categories_ == {f"q{i}": sorted(LEVELS) for i in range(6)}
    assert list(model.feature_names_in_) == list(frame)


def test_loaded_model_predicts_from_text(survey, tmp_path):
    frame, model = survey
    save(model, tmp_path / "model.itl")
    loaded = load(tmp_path / "model.itl")
    assert np.array_equal(loaded.predict(frame), model.labels_)
    assert loaded.predict(frame[5:6]) == model.labels_[5]


def test_new_level_warns_and_other_columns_decide(survey):
    frame, model = survey
    with pytest.warns(UserWarning, match="'q1'.*'pink'"):
        assert np.mean(model.predict(frame.assign(q1="pink")) == model.labels_) > 0.9


def test_invalid_table_raises(survey):
    frame, model = survey
    with pytest.raises(ValueError, match="'q1', row 7: the value is missing"):
        model.predict(frame.assign(q1=frame["q1"].where(frame.index != 7)))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame.drop(columns="age"))
    with pytest.raises(ValueError, match="names or identifiers"):
        DivergenceClustering().fit(frame.assign(name=[f"n{i}" for i in range(240)]))


def test_exclusive_indicators_form_one_variable(rng):
    indicators = np.eye(3)[CLASSES]
    x = np.column_stack([indicators, indicators[:, 1:], rng.random(240), CLASSES, CLASSES == 0])
    assert find_categorical_variables(x) == [slice(0, 3), slice(3, 5), slice(6, 7), slice(7, 8)]


def test_weight_is_adjusted_multiple_correlation(rng):
    others = rng.normal(size=(240, 4)) + CLASSES[:, None]
    r_squared = LinearRegression().fit(others, CLASSES).score(others, CLASSES)
    weights = compute_association_weights(np.column_stack([CLASSES, others]), [slice(0, 1)])
    assert weights == pytest.approx([np.sqrt(1 - (1 - r_squared) * 239 / 235)], abs=0.005)


def test_jitter_is_gaussian_and_isotropic_within_the_simplex(rng):
    jitter = draw_level_jitter(np.eye(3)[rng.integers(3, size=5000)], rng)
    assert np.abs(jitter.sum(axis=1)).max() < 1e-12
    for edge in np.eye(3) - np.roll(np.eye(3), 1, axis=0):
        assert kstest(jitter @ edge / (edge @ edge) / 0.4, "norm").pvalue > 0.001


@pytest.mark.parametrize("seed", range(3))
def test_text_column_that_names_the_clusters_does_not_split_them(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, size=200)
    frame = pd.DataFrame(rng.normal(size=(200, 2)) + 8 * classes[:, None], columns=["a", "b"])
    labels = DivergenceClustering().fit_predict(frame.assign(c=LEVELS[classes]))
    assert adjusted_rand_score(classes, labels) == 1
