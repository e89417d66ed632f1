import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.linear_model import LinearRegression

from itlearn import LinearRegressor, NetworkRegressor, load, save
from itlearn import _persistence as persistence
from itlearn.criteria import ErrorEntropy

VERSION_1 = Path(__file__).parent / "models" / "linear-v1.itl"


@pytest.fixture
def data(rng):
    X = rng.normal(size=(60, 2))
    return X, X @ [2, -1] + 3 + 0.1 * rng.exponential(size=60)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.itl"


def rewrite_model_file(path, edit=lambda manifest: None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(VERSION_1) as source, zipfile.ZipFile(path, "w", compression) as copy:
        members = {name: source.read(name) for name in source.namelist()}
        manifest = json.loads(members["model.json"])
        edit(manifest)
        for name, content in (members | {"model.json": json.dumps(manifest)}).items():
            copy.writestr(name, content)
    return path


def test_a_version_1_file_still_predicts():
    model = load(VERSION_1)
    rows = pd.DataFrame({"a": [0.0, 1.0, -2.0], "b": [0.0, 1.0, 5.0]})
    assert_allclose(model.predict(rows), [3.00056341, 3.99214475, -5.96439072], atol=1e-8)
    assert model.criterion == ErrorEntropy(alpha=2.0)


@pytest.mark.parametrize("criterion", ["mse", "entropy", ErrorEntropy(alpha=2.0, symmetric=True)])
@pytest.mark.parametrize("outputs", [1, 2])
def test_round_trip(data, path, criterion, outputs):
    X, y = pd.DataFrame(data[0], columns=["a", "\xe9"]), data[1]
    model = LinearRegressor(criterion).fit(X, y if outputs == 1 else np.c_[y, -y])
    save(model, path)
    loaded = load(path)
    assert_equal(vars(loaded), vars(model))
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_every_attribute_type_round_trips(data, path):
    model = LinearRegressor("mse").fit(*data)
    model.extra_ = {1: (None, [True, -np.inf]), "array": np.arange(6, dtype=">i2").reshape(2, 3).T}
    model.extra_["complex"] = [np.complex128(1 - 2j), np.array([1j, 3])]
    model.inner_ = LinearRegressor("mse").fit(*data)
    save(model, path)
    loaded = load(path)
    assert_equal(loaded.extra_, model.extra_)
    assert isinstance(loaded.extra_[1], tuple)
    assert loaded.extra_["array"].flags.writeable
    assert_array_equal(loaded.inner_.coef_, model.coef_)


def test_model_with_a_custom_criterion_keeps_its_coefficients(data, path):
    class CustomEntropy(ErrorEntropy):
        pass

    model = LinearRegressor(CustomEntropy()).fit(*data)
    save(model, path)
    loaded = load(path)
    assert_array_equal(loaded.predict(data[0]), model.predict(data[0]))
    with pytest.raises(ValueError, match="CustomEntropy"):
        loaded.fit(*data)


def test_only_fitted_itlearn_models_are_saved(data, path):
    with pytest.raises(ValueError, match="not fitted"):
        save(LinearRegressor(), path)
    with pytest.raises(ValueError, match="itlearn estimator"):
        save(LinearRegression().fit(*data), path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        ("version", 2, "upgrade itlearn"),
        ("format", "other", "not an itlearn model"),
        ("model", [1], "damaged"),
        ("model/class", "load", "has no model 'load'"),
        ("model/class", "pathlib.Path", "has no model"),
        ("model/params/unknown", 1, "damaged"),
        ("model/fitted", {}, "damaged"),
        ("model/fitted/predict", 1, "not a fitted attribute"),
        ("model/fitted/n_features_in_", 3, "do not match"),
        ("model/fitted/n_features_in_", 10**12, "claims"),
        ("model/fitted/intercept_", {"float": "nan"}, "not finite"),
        ("model/fitted/coef_/shape", [10**6, 10**6], "damaged"),
        ("model/fitted/coef_/dtype", "<f4", "damaged"),
        ("model/fitted/coef_/dtype", "O", "no known kind"),
    ],
)
def test_inconsistent_files_are_refused(path, keys, value, message):
    def edit(node):
        *parents, last = keys.split("/")
        for key in parents:
            node = node[key]
        node[last] = value

    with pytest.raises(ValueError, match=message):
        load(rewrite_model_file(path, edit))


def test_compressed_and_oversized_files_are_refused(path, monkeypatch):
    with pytest.raises(ValueError, match="compressed"):
        load(rewrite_model_file(path, compression=zipfile.ZIP_DEFLATED))
    monkeypatch.setattr(persistence, "MAX_FILE_BYTES", 100)
    with pytest.raises(ValueError, match="may hold"):
        load(VERSION_1)


def test_damage_is_refused_or_harmless(path):
    content, expected = VERSION_1.read_bytes(), vars(load(VERSION_1))
    for offset in range(0, len(content), 7):
        path.write_bytes(content[:offset])
        with pytest.raises(ValueError, match="damaged"):
            load(path)
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :])
        try:
            loaded = load(path)
        except ValueError:
            continue
        assert_equal(vars(loaded), expected)


@pytest.mark.parametrize("make_generator", [np.random.default_rng, np.random.RandomState])
def test_model_with_a_generator_as_random_state_is_saved(data, path, make_generator):
    model = NetworkRegressor(2, n_init=1, random_state=make_generator(0)).fit(*data)
    save(model, path)
    assert load(path).random_state is None
    assert_array_equal(load(path).predict(data[0]), model.predict(data[0]))
