import numpy as np
import pytest
from numpy.testing import assert_array_equal
from separation_helpers import add_artifacts, compute_sir, make_mixture

import itlearn as itl


@pytest.mark.parametrize("n_artifacts", [1, 5, 30])
@pytest.mark.parametrize("amplitude", [1e3, 1e12])
def test_artifacts_are_excluded(n_artifacts, amplitude):
    clean, mixing = make_mixture(7)
    x, indices = add_artifacts(clean, n_artifacts, amplitude)
    with pytest.warns(UserWarning, match=f"{n_artifacts} outlying row.*row {indices[0]}"):
        model = itl.ICA().fit(x)
    assert_array_equal(model.glitches_, indices)
    assert compute_sir(model, mixing) > compute_sir(itl.ICA().fit(clean), mixing) - 2


@pytest.mark.parametrize("fraction", [0.03, 0.06, 0.3])
@pytest.mark.parametrize("amplitude", [30, 1e9])
def test_masked_artifacts_are_excluded(fraction, amplitude):
    clean, mixing = make_mixture(8)
    x, indices = add_artifacts(clean, int(fraction * len(clean)), amplitude)
    with pytest.warns(UserWarning, match="outlying row"):
        model = itl.ICA().fit(x)
    assert len(np.setxor1d(model.glitches_, indices)) < 0.05 * len(indices)
    assert (
        compute_sir(model, mixing)
        > compute_sir(itl.ICA().fit(np.delete(clean, indices, axis=0)), mixing) - 3
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_sparse", [False, True])
def test_sentinel_rows_are_excluded_among_the_tails_of_sources(seed, is_sparse):
    (x, mixing), rng = make_mixture(seed), np.random.default_rng(seed)
    if is_sparse:
        x = rng.laplace(size=(4000, 4)) * np.where(rng.random((4000, 4)) < 0.02, 30, 1) @ mixing.T
    x[indices := np.sort(rng.choice(4000, 100, replace=False))] = -999
    with pytest.warns(UserWarning, match="outlying row"):
        model = itl.ICA().fit(x)
    assert_array_equal(model.glitches_, indices)
    assert compute_sir(model, mixing) > 35


def test_long_noise_burst_is_excluded(rng):
    x, mixing = make_mixture(3)
    x[1000:1400] += 1e3 * rng.normal(size=(400, 4))
    with pytest.warns(UserWarning, match="400 outlying row.*row 1000"):
        assert compute_sir(itl.ICA().fit(x), mixing) > 35


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rate", [None, 0.01, 0.05])
def test_intermittent_sources_over_a_low_noise_floor_are_kept(rate, rng):
    is_active = rng.random((6000, 3)) < rate if rate else np.arange(6000)[:, None] % 1000 < 200
    mixing, sources = rng.normal(size=(3, 3)), is_active * rng.laplace(size=(6000, 3))
    model = itl.ICA().fit(sources @ mixing.T + 1e-4 * rng.uniform(-1, 1, (6000, 3)))
    assert not len(model.glitches_)
    assert compute_sir(model, mixing) > 20


@pytest.mark.filterwarnings("ignore:.*outlying row")
def test_artifacts_do_not_occupy_a_principal_component(rng):
    sensor_matrix = rng.normal(size=(9, 4))
    clean, mixing = make_mixture(7)
    x, _ = add_artifacts(clean @ sensor_matrix.T + 1e-3 * rng.normal(size=(4000, 9)), 3, 1e4)
    assert compute_sir(itl.ICA(4).fit(x), sensor_matrix @ mixing) > 30


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("background", "n_channels"), [(0, 3), (1, 3), (0, 6)])
def test_rarely_active_source_is_kept(background, n_channels, rng):
    spikes = background * rng.normal(size=4000)
    spikes[[50, 900, 3000]] = 800, -500, 1000
    sources = np.column_stack([spikes, rng.uniform(size=4000), rng.laplace(size=4000)])
    mixing = rng.normal(size=(n_channels, 3)) / sources.std(axis=0)
    x = sources @ mixing.T + 1e-3 * (n_channels > 3) * rng.normal(size=(4000, n_channels))
    model = itl.ICA(3).fit(x)
    assert not len(model.glitches_)
    assert compute_sir(model, mixing * sources.std(axis=0)) > 25


def make_spike_mixture(rng, spike_values):
    """Mix two Gaussian sources, one with spikes, and a Laplace source; also return the matrix."""
    sources = np.column_stack([rng.normal(size=(4000, 2)), rng.laplace(size=4000)])
    sources[rng.choice(4000, len(spike_values)), 0] += spike_values
    mixing = rng.normal(size=(3, 3))
    return sources @ mixing.T, mixing * sources.std(axis=0)


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_spikes_on_one_of_two_gaussian_sources_are_kept(seed):
    x, mixing = make_spike_mixture(np.random.default_rng(seed), [7, -7, 8, 800, -500, 1000])
    model = itl.ICA().fit(x)
    assert not len(model.glitches_)
    assert compute_sir(model, mixing) > 30


def test_rarely_active_source_is_kept_in_a_reduced_fit_of_noisy_channels(rng):
    sources = np.column_stack([np.zeros(4000), rng.uniform(size=4000), rng.laplace(size=4000)])
    sources[[50, 900, 3000], 0] = 800, -500, 1000
    mixing = rng.normal(size=(6, 3))
    x = sources / sources.std(axis=0) @ mixing.T + 0.2 * rng.normal(size=(4000, 6))
    assert compute_sir(itl.ICA(3).fit(x), mixing) > 30


def test_heavy_tails_are_not_artifacts():
    sources = (rng := np.random.default_rng(2)).standard_t(1.5, (8000, 3))
    assert not len(itl.ICA().fit(sources @ rng.normal(size=(3, 3)).T).glitches_)


def make_spike_beyond_precision():
    x, mixing = make_mixture()
    x[9] += 1e14 * mixing[:, 0]
    return x, mixing


def make_artifacts_after_silence():
    clean, mixing = make_mixture(n_samples=1000)
    return np.vstack([np.zeros((30_000, 4)), add_artifacts(clean, 3, 1e3)[0]]), mixing


def make_single_channel_artifacts():
    (x, mixing), rng = make_mixture(), np.random.default_rng(0)
    x[rng.choice(4000, 120), rng.integers(4, size=120)] += 1e3 * rng.normal(size=120)
    return x, mixing


def make_sentinel_rows_and_artifacts():
    clean, mixing = make_mixture(1)
    x, _ = add_artifacts(clean, 2, 1e3)
    x[[5, 99, 700]] = -999
    return x, mixing


def make_many_small_artifacts():
    clean, mixing = make_mixture()
    return add_artifacts(clean, 1000, 20)[0], mixing


@pytest.mark.parametrize(
    "make_input",
    [
        make_spike_beyond_precision,
        make_artifacts_after_silence,
        make_single_channel_artifacts,
        make_sentinel_rows_and_artifacts,
        make_many_small_artifacts,
    ],
)
def test_each_kind_of_artifact_is_excluded(make_input):
    x, mixing = make_input()
    with pytest.warns(UserWarning, match="outlying row"):
        assert compute_sir(itl.ICA().fit(x), mixing) > 32


def test_artifact_in_a_small_sample_is_excluded():
    x, indices = add_artifacts(make_mixture(7, 100)[0], 1, 1e3)
    with pytest.warns(UserWarning, match="1 outlying row"):
        assert_array_equal(itl.ICA().fit(x).glitches_, indices)
