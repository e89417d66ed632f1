import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from separation_helpers import add_artifacts, compute_sir, make_mixture

import itlearn as itl


@pytest.mark.parametrize("method", ["msmi-sig", "mrmi-sig"])
def test_partial_fit_separates_a_stream_that_starts_with_silence(method):
    x, mixing = make_mixture(n_samples=100_000)
    model = itl.ICA(method=method).partial_fit(np.tile(x.mean(axis=0), (300, 1)))
    for block_size in np.split(x, [1, 3, 100, *range(1000, len(x), 1000)]):
        model.partial_fit(block_size)
    assert compute_sir(model, mixing) > 22
    assert_allclose(model.mean_, x.mean(axis=0))
    assert_allclose(model.covariance_, np.cov(x.T) * (len(x) - 1) / (len(x) + 300))
    assert not hasattr(itl.ICA(), "partial_fit")


@pytest.mark.parametrize("block_size", [7, 50, 5000])
def test_partial_fit_excludes_artifacts(block_size, tmp_path):
    clean, mixing = make_mixture(n_samples=40_000)
    x, indices = add_artifacts(clean, 3000 if block_size == 50 else 60, 1e6)
    x[3], model = 1e6, itl.ICA(method="msmi-sig")
    # The first 300 blocks meet several artifacts; longer ones then complete the separation.
    boundaries = np.cumsum([block_size] * 300 + [2000] * 20)
    with pytest.warns(UserWarning, match="outlying row.*row 3"):  # noqa: PT031
        for rows_in_block in np.split(x, boundaries[boundaries < len(x)]):
            model.partial_fit(rows_in_block)
    n_processed = model.n_samples_seen_ + len(model.glitches_)
    assert n_processed + len(model.held_) == len(x)
    assert set(model.glitches_) >= {3, *indices[indices < n_processed]}
    assert_allclose(model.mean_, np.delete(x[:n_processed], model.glitches_, axis=0).mean(axis=0))
    assert len(model.glitches_) < len(indices) + 10
    assert compute_sir(model, mixing) > 20
    itl.save(model, tmp_path / "model")
    resumed = itl.load(tmp_path / "model").partial_fit(clean[:500])
    assert_array_equal(resumed.components_, model.partial_fit(clean[:500]).components_)


@pytest.mark.filterwarnings("error")
def test_partial_fit_keeps_rows_after_an_amplitude_increase():
    x, model = make_mixture(n_samples=3000)[0], itl.ICA(method="msmi-sig")
    for rows_in_block in np.split(np.vstack([x, 1e3 * x]), 60):
        model.partial_fit(rows_in_block)
    assert model.n_samples_seen_ == 6000


def test_reduced_partial_fit_excludes_an_artifact_outside_its_subspace(rng):
    x = np.column_stack([make_mixture(n_samples=3000)[0], 1e-4 * rng.normal(size=3000)])
    x[2500, 4] += 1e3
    model = itl.ICA(4, method="msmi-sig").partial_fit(x[:2000])
    with pytest.warns(UserWarning, match="outlying row.*row 2500"):
        model.partial_fit(x[2000:])


def test_partial_fit_separates_eight_sources():
    rng = np.random.default_rng(1)
    sources = np.hstack([rng.uniform(size=(40_000, 4)), rng.laplace(size=(40_000, 4))])
    mixing = rng.normal(size=(8, 8))
    model = itl.ICA(method="mrmi-sig").partial_fit(sources / sources.std(axis=0) @ mixing.T)
    assert itl.signal_to_interference(model.components_, mixing) > 23.5


def test_shannon_partial_fit_separates_eight_sub_gaussian_sources(rng):
    sources, mixing = rng.uniform(size=(40_000, 8)), rng.normal(size=(8, 8))
    model = itl.ICA(method="msmi-sig")
    for block in np.split(sources @ mixing.T, 10):
        model.partial_fit(block)
    assert compute_sir(model, mixing) > 20
