"""Test data and scores for source separation."""

import numpy as np
from scipy.signal import fftconvolve


def make_mixture(seed=0, n_samples=4000):
    """Mix bimodal, skewed, bounded and heavy-tailed sources; return the mixture and the matrix."""
    rng = np.random.default_rng(seed)
    bimodal = rng.choice([-1, 1], n_samples) + 0.3 * rng.normal(size=n_samples)
    samplers = [rng.exponential, rng.uniform, rng.laplace]
    sources = np.column_stack([bimodal, *(sampler(size=n_samples) for sampler in samplers)])
    mixing = rng.normal(size=(4, 4))
    return sources / sources.std(axis=0) @ mixing.T, mixing


def compute_sir(model, mixing):
    """Return the signal-to-interference ratio; assert that each output has its own source."""
    powers = np.square(model.components_ @ mixing)
    assert len(set(powers.argmax(axis=1))) == len(powers)
    return np.mean(10 * np.log10(powers.max(axis=1) / (powers.sum(axis=1) - powers.max(axis=1))))


def add_artifacts(x, n_artifacts, amplitude, seed=0):
    """Add Gaussian noise to random rows of a copy of `x`; return it and the row indices."""
    rng, x = np.random.default_rng(seed), x.copy()
    indices = np.sort(rng.choice(len(x), n_artifacts, replace=False))
    x[indices] += amplitude * rng.normal(size=(n_artifacts, x.shape[1]))
    return x, indices


def make_room_mixture(n_sources=2, n_channels=2, n_samples=40_000, seed=0):
    """Convolve modulated noise with decaying random responses of 400 taps.

    Returns the channels, and each source's image in the first channel.
    """
    rng = np.random.default_rng(seed)
    envelopes = rng.random((n_sources, n_samples // 1000)).repeat(1000, axis=1) ** 3
    responses = 0.1 * rng.normal(size=(n_channels, n_sources, 400)) * np.exp(-np.arange(400) / 80)
    responses += np.arange(400) == rng.integers(12, size=(n_channels, n_sources, 1))
    sources = envelopes * rng.normal(size=envelopes.shape)
    images = fftconvolve(responses, sources[None], axes=2)[..., :n_samples]
    return images.sum(axis=1).T + 1e-3 * rng.normal(size=(n_samples, n_channels)), images[0].T


def compute_snr(estimates, references):
    """Return the least, over the references, of the best estimate's plain SNR in decibels."""
    errors = np.square(estimates[:, :, None] - references[:, None]).mean(axis=0).min(axis=0)
    return 10 * np.log10(references.var(axis=0) / errors).min()
