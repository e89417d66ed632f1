import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import ShortTimeFFT, get_window
from separation_helpers import compute_snr, make_room_mixture

import itlearn as itl
from itlearn._separation import spectra
from itlearn._separation.permutations import align_permutations


@pytest.mark.parametrize(("n_sources", "n_channels"), [(2, 2), (3, 3), (2, 5)])
def test_each_output_is_one_source_in_the_first_channel(n_sources, n_channels):
    x, images = make_room_mixture(n_sources, n_channels)
    sources = itl.ConvolutiveICA(n_sources).fit_transform(x)
    assert compute_snr(sources, images) > 10
    assert (np.diff(sources.var(axis=0)) < 0).all()
    if n_sources == n_channels:
        assert_allclose(sources.sum(axis=1), x[:, 0] - x[:, 0].mean(), atol=1e-9)


def test_units_offsets_and_redundant_channels_do_not_matter():
    x, _ = make_room_mixture(n_samples=10_000)
    expected = itl.ConvolutiveICA().fit_transform(x)
    rescaled = x * [1e9, 1e-9] + [1e12, 0]
    assert_allclose(itl.ConvolutiveICA().fit_transform(rescaled) / 1e9, expected, atol=1e-3)
    with pytest.warns(UserWarning, match="4 channels have rank 2"):
        sources = itl.ConvolutiveICA().fit_transform(np.column_stack([0 * x[:, 0], x, x[:, 1]]))
    assert compute_snr(sources, expected) > 20


def test_digital_silence_does_not_prevent_separation():
    x, images = make_room_mixture(n_samples=30_000)
    sources = itl.ConvolutiveICA().fit_transform(np.pad(x, [(30_000, 0), (0, 0)]))
    assert compute_snr(sources[30_000:], images) > 10


def test_filters_match_direct_convolution_across_blocks(rng, monkeypatch):
    monkeypatch.setattr(spectra, "_MIN_BLOCK_SAMPLES", 100)
    filters, x = rng.normal(size=(2, 3, 31)), rng.normal(size=(450, 3))
    expected = [sum(map(np.convolve, x.T, row, ["same"] * 3)) for row in filters]
    assert_allclose(spectra.apply_filters(filters, x).T, expected, atol=1e-12)


def test_designed_filter_is_the_time_invariant_part_of_stft_masking(rng):
    gains, impulses = np.fft.rfft(rng.normal(size=32)), np.eye(200)[100:108]
    stft = ShortTimeFFT(get_window("hann", 32), 8, 1)
    responses = stft.istft(stft.stft(impulses) * gains[:, None], k1=200)
    expected = np.mean([np.roll(y, -shift) for shift, y in enumerate(responses)], axis=0)
    assert_allclose(
        spectra.design_filters(gains[:, None, None])[0, 0], expected[69:132], atol=1e-12
    )


def test_alignment_undoes_a_swap_of_half_the_spectrum(rng):
    # Activity drifts with frequency until it is reversed, as from vowels to fricatives.
    angles = np.linspace(0, 1.2 * np.pi, 400)[:, None]
    activity = np.cos(angles) * rng.normal(size=200) + np.sin(angles) * rng.normal(size=200)
    powers = np.exp(np.stack([activity, -activity], axis=1)).astype(np.float32)
    is_swapped = (np.arange(400) >= 200) ^ (rng.random(400) < 0.1)
    powers[is_swapped] = powers[is_swapped, ::-1]
    orders = align_permutations(powers, np.ones((400, 2, 2)))
    assert len(set(orders[:, 0] ^ is_swapped)) == 1


def test_excerpt_is_the_loudest_segment_of_each_part(rng):
    x, loud_starts = 1e-3 * rng.normal(size=(8000, 2)) + 5, np.arange(8) * 1100
    for start in loud_starts:
        x[start : start + 100] += rng.normal(size=(100, 2))
    assert_array_equal([s.start for s in itl.ConvolutiveICA.select_excerpt(x, 800)], loud_starts)


def test_envelope_correlation_counts_delays_but_not_shared_pauses(rng):
    a, b = rng.normal(size=(2, 60_000)) * (np.arange(60_000) < 30_000)
    x = np.column_stack([a, 1e-9 * b, -np.roll(a, 2100)])
    correlations = itl.envelope_correlation(x, pairwise=True)
    assert correlations[0, 2] > 0.7
    assert correlations[0, 1] < 0.03
    assert itl.envelope_correlation(x) == pytest.approx(correlations[0, 2])  # `b` is weak
    assert itl.envelope_correlation(np.ones((3, 2))) == 0


@pytest.mark.parametrize(
    ("n_components", "shape", "message"),
    [
        (None, (2, 5000), r"2 to 16 channels.*shape \(2, 5000\)"),
        (None, (5000, 1), "2 to 16 channels"),
        (3, (5000, 2), "rank 2"),
        (5, (5000, 6), "at most 4"),
    ],
)
def test_invalid_input_raises_value_error(n_components, shape, message, rng):
    with pytest.raises(ValueError, match=message):
        itl.ConvolutiveICA(n_components).fit(rng.normal(size=shape))
