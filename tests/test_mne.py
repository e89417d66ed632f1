"""`itlearn.mne.fit_ica`, against known mixing matrices and MNE's own methods."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from separation_helpers import make_mixture

import itlearn as itl
from itlearn.mne import fit_ica

mne = pytest.importorskip("mne")

NAMES = ["Fp1", "Fp2", "C3", "C4", "O1", "O2"]
SAMPLE_RATE = 100


@pytest.fixture(autouse=True)
def silence_mne():
    with mne.use_log_level("error"):
        yield


def make_raw(types="eeg", units=1e-5):
    """Return six channels that mix four sources, and the mixing matrix."""
    x, mixing = make_mixture(1)
    sensors = np.random.default_rng(0).normal(size=(6, 4)) * np.reshape(units, (-1, 1))
    info = mne.create_info(NAMES, SAMPLE_RATE, types)
    return mne.io.RawArray(sensors @ x.T, info, first_samp=700), sensors @ mixing


def compute_sir(ica, raw, mixing):
    """Pass each source's topography through MNE's own transform."""
    probes = mne.io.RawArray(np.hstack([mixing, 0 * mixing[:, :1]]), raw.info)
    responses = ica.get_sources(probes).get_data()
    return itl.signal_to_interference(responses[:, :-1] - responses[:, -1:], np.eye(4))


def test_result_plots_labels_saves_and_applies(tmp_path):
    raw, mixing = make_raw()
    raw.set_montage("biosemi16")
    before, ica = raw.get_data(), fit_ica(raw)
    assert type(ica) is mne.preprocessing.ICA
    assert_array_equal(raw.get_data(), before)
    assert compute_sir(ica, raw, mixing) > 38
    assert (np.diff(np.linalg.norm(ica.get_components(), axis=0)) < 0).all()
    sources = np.linalg.lstsq(mixing, before)[0]
    ica.labels_["eog"] = ica.exclude = [int(np.abs(ica.score_sources(raw, sources[3])).argmax())]
    ica.save(tmp_path / "fit-ica.fif")
    loaded = mne.preprocessing.read_ica(tmp_path / "fit-ica.fif")
    assert (loaded.method, loaded.labels_) == ("itlearn", ica.labels_)
    error = loaded.apply(raw.copy()).get_data() - mixing[:, :3] @ sources[:3]
    assert error.std(axis=1).max() < 0.05 * before.std()
    assert len(loaded.plot_components(show=False, res=8).axes) == 4
    plt.close("all")


@pytest.mark.parametrize("projection", [False, True])
def test_average_reference_removes_one_component(projection):
    raw, mixing = make_raw()
    raw.pick(NAMES[:5]).apply_function(lambda x: x + 1e-5 * np.sin(np.arange(len(x))))
    raw.set_eeg_reference(projection=projection).apply_proj()
    ica = fit_ica(raw)
    assert ica.n_components_ == 4
    assert compute_sir(ica, raw, mixing[:5] - mixing[:5].mean(axis=0)) > 38
    with pytest.raises(ValueError, match="n_components is 5, but the 5 channels have rank 4"):
        fit_ica(raw, 5)


def test_channel_types_and_bad_channels(rng):
    types, units = ["eeg", "eeg", "grad", "mag", "mag", "eeg"], [1e-5, 1e-5, 1e-11, 1e-13, 1e-13, 1]
    raw, mixing = make_raw(types, units)
    raw[5], raw.info["bads"] = rng.normal(size=raw.n_times), ["O2"]
    for noise_cov in None, mne.make_ad_hoc_cov(raw.info):
        ica = fit_ica(raw, noise_cov=noise_cov)
        assert (ica.ch_names, ica.n_components_) == (NAMES[:5], 4)
        assert compute_sir(ica, raw, mixing) > 38


@pytest.mark.parametrize(
    "options",
    [{}, {"start": 1.5, "stop": 3777, "decim": 2}, {"reject": {"eeg": 5e-4}, "decim": 3}],
)
def test_exactly_the_samples_that_mne_selects_are_fitted(options, rng, monkeypatch):
    raw, mixing = make_raw()
    raw[:, 1000:1500] = 10 * mixing @ rng.normal(size=(4, 500))
    raw.set_annotations(mne.Annotations(10, 5, "BAD_noise", ch_names=[["C3"]]))
    if "reject" in options:
        raw[:, 3000:3020] = 1e-2
    fitted_rows, fit = [], itl.ICA.fit
    monkeypatch.setattr(itl.ICA, "fit", lambda self, x: fitted_rows.append(x) or fit(self, x))
    ica = fit_ica(raw, **options)
    assert len(fitted_rows[0]) == ica.n_samples_ <= 3500
    assert_allclose(np.cov(fitted_rows[0].T), np.eye(4), atol=1e-9)  # MNE whitened the same rows
    assert compute_sir(ica, raw, mixing) > 30


def test_epochs_are_fitted_without_the_dropped_ones(rng):
    raw, mixing = make_raw()
    raw[:, :500] = 10 * mixing @ rng.normal(size=(4, 500))
    epochs = mne.make_fixed_length_epochs(raw, 5, preload=True).drop([0])
    ica = fit_ica(epochs, decim=2)
    assert (ica.current_fit, ica.n_samples_) == ("epochs", 1750)
    assert compute_sir(ica, raw, mixing) > 32
    assert_allclose(ica.apply(epochs.copy()).get_data(), epochs.get_data(), atol=1e-15)
