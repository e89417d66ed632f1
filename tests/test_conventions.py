"""Conventions that every estimator follows."""

import json
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import itlearn as itl

RNG = np.random.default_rng(0)
LABELS = np.arange(300) % 3
X = RNG.laplace(size=(300, 3)) + 8 * np.eye(3)[LABELS]
Y = X @ [1, -1, 0.5] + RNG.exponential(size=300)

# Each estimator, the arguments that it learns from, and a call that shows what it learned.
MODELS = {
    "LinearRegressor": (itl.LinearRegressor(), (X, Y), lambda m: m.predict(X)),
    "NetworkRegressor": (
        itl.NetworkRegressor(2, n_init=1, random_state=0),
        (X, Y),
        lambda m: m.predict(X),
    ),
    "TimeDelayRegressor": (
        itl.TimeDelayRegressor(3, 2, n_init=1, random_state=0),
        (Y,),
        lambda m: m.forecast(Y, 5),
    ),
    "AdaptiveFilter": (itl.AdaptiveFilter(4), (X[:, 0], Y), lambda m: m.process(X[:, 1], Y).output),
    "ParzenDensity": (itl.ParzenDensity(variable=True), (X,), lambda m: m.score_samples(X)),
    "ICA": (itl.ICA(random_state=0), (X,), lambda m: m.transform(X)),
    "ProjectionPursuit": (itl.ProjectionPursuit(random_state=0), (X,), lambda m: m.transform(X)),
    "ConvolutiveICA": (itl.ConvolutiveICA(), (X,), lambda m: m.transform(X)),
    "BlindDeconvolution": (itl.BlindDeconvolution(5), (X[:, 0],), lambda m: m.transform(Y)),
    "DiscriminantProjection": (
        itl.DiscriminantProjection(2, random_state=0),
        (X, LABELS),
        lambda m: m.transform(X),
    ),
    "InformationSelector": (itl.InformationSelector(2), (X, Y), lambda m: m.transform(X)),
    "DivergenceClustering": (
        itl.DivergenceClustering(random_state=0),
        (X,),
        lambda m: m.predict(X),
    ),
    "AutoMixture": (itl.AutoMixture(random_state=0), (X,), lambda m: m.score_samples(X)),
    "TopographicMap": (itl.TopographicMap((3, 3), random_state=0), (X,), lambda m: m.transform(X)),
    "VectorQuantizer": (itl.VectorQuantizer(5, random_state=0), (X,), lambda m: m.predict(X)),
}
UNRELEASED_MODELS = ("ConvolutiveICA", "InformationSelector")
SIGNAL_MODELS = ("TimeDelayRegressor", "AdaptiveFilter", "BlindDeconvolution", "ConvolutiveICA")


def fit_model(name):
    model, data = clone(MODELS[name][0]), MODELS[name][1]
    (model.process if name == "AdaptiveFilter" else model.fit)(*data)
    return model


def test_every_estimator_is_listed_here():
    public = (getattr(itl, name) for name in itl.__all__)
    classes = {
        item.__name__
        for item in public
        if isinstance(item, type) and issubclass(item, BaseEstimator)
    }
    assert classes == set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_results_are_identical_after_loading_and_for_any_thread_count(name, tmp_path, monkeypatch):
    results = []
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        itl.save(model := fit_model(name), tmp_path / "model.itl")
        results += [MODELS[name][2](each) for each in (itl.load(tmp_path / "model.itl"), model)]
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


@pytest.mark.parametrize("release", ["0.1.0", "8b2be52"])
@pytest.mark.parametrize("name", [name for name in MODELS if name not in UNRELEASED_MODELS])
def test_released_file_gives_the_released_result(name, release):
    directory = Path(__file__).parent / "models" / release
    with np.load(directory / "results.npz") as results:
        result = MODELS[name][2](itl.load(directory / f"{name}.itl"))
        np.testing.assert_allclose(result, results[name], rtol=1e-5, atol=1e-6)


def list_key_paths(node, path=()):
    children = (
        node.items()
        if isinstance(node, dict)
        else enumerate(node[:3])
        if isinstance(node, list)
        else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from list_key_paths(child, (*path, key))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_a_tampered_file_is_refused_or_usable(name, tmp_path, rng):
    itl.save(fit_model(name), path := tmp_path / "model.itl")
    with zipfile.ZipFile(path) as archive:
        original = {member: archive.read(member) for member in archive.namelist()}
    invalid_values = [
        None,
        -1,
        0,
        10**12,
        0.5,
        "x",
        [],
        [[1]],
        {"float": "nan"},
        {"class": "eval", "params": {}, "fitted": {}},
    ]
    n_refused = 0
    for _ in range(150):
        members, manifest = dict(original), json.loads(original["model.json"])
        *parents, key = (key_paths := list(list_key_paths(manifest["model"])))[
            rng.integers(len(key_paths))
        ]
        node = manifest["model"]
        for parent in parents:
            node = node[parent]
        if key == "shape" and "array" in node and node["shape"]:  # fewer rows, or very large values
            if rng.random() < 0.5:
                members[node["array"]], node["shape"][0] = b"", 0
            else:
                members[node["array"]] = b"\x7e" * len(members[node["array"]])
        else:
            node[key] = invalid_values[rng.integers(len(invalid_values))]
        members["model.json"] = json.dumps(manifest)
        with zipfile.ZipFile(path, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
        try:
            MODELS[name][2](itl.load(path))
        except ValueError:
            n_refused += 1
    assert n_refused > 30


@pytest.mark.parametrize("name", [name for name in MODELS if name not in SIGNAL_MODELS])
def test_pipelines_and_searches_with_several_jobs(name):
    model, data, _ = MODELS[name]
    pipeline = make_pipeline(StandardScaler(), clone(model))
    scoring = None if hasattr(model, "score") else lambda *_: 0.0
    search = GridSearchCV(
        pipeline,
        {"standardscaler__with_mean": [True, False]},
        scoring=scoring,
        cv=2,
        n_jobs=2,
        error_score="raise",
    )
    assert np.isfinite(search.fit(*data).best_score_)
    if hasattr(model, "transform"):
        # Before the fit, or the scaler would add column names that the model has not seen.
        pipeline.set_output(transform="pandas")
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*feature names")
            assert isinstance(pipeline.fit(*data).transform(X), pd.DataFrame)


def test_excessive_run_time_is_refused_before_the_work_starts(rng):
    x = rng.random((1000, 12))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("itlearn._utils.limits.MAX_CORE_HOURS", 1e-9)
        for call in lambda: itl.gauss_sum(x, 1.0), lambda: itl.entropy(x, method="knn"):
            with pytest.raises(ValueError, match=r"past the limit.*sample"):
                call()
