"""Partitioned frequency-domain echo cancellers in NumPy, and WebRTC's AEC3."""

import numpy as np
from scipy.fft import irfft, rfft
from scipy.signal import correlate


def run_partitioned(x, d, n_taps, block_size, compute_step):
    """Filter by overlap-save with the gradient constraint, and return the output.

    `compute_step(X, X2, E, W)` takes the spectra of the input, their powers, and the spectra of
    the error and the weights. All but `E` have shape (n_partitions, n_references, n_bins).
    """
    padded = np.pad(x.reshape(len(x), -1).T, ((0, 0), (block_size, block_size)))
    X, W = np.zeros((2, n_taps // block_size, len(padded), block_size + 1), complex)
    X2, error, output = np.zeros(X.shape), np.zeros(2 * block_size), np.zeros(len(d))
    for start in range(0, len(d), block_size):
        X[1:], X2[1:] = X[:-1], X2[:-1]
        X[0] = rfft(padded[:, start : start + 2 * block_size])
        X2[0] = X[0].real ** 2 + X[0].imag ** 2
        block = output[start : start + block_size]
        block[:] = irfft((X * W).sum(axis=(0, 1)))[block_size:][: len(block)]
        error[block_size:][: len(block)] = d[start : start + block_size] - block
        weights = irfft(W + compute_step(X, X2, rfft(error), W))
        weights[..., block_size:] = 0
        W = rfft(weights)
    return output


def make_partition_weights(n_partitions, decay):
    """Return weights with a mean of 1 that fall by exp(-decay) over the filter, as a room does."""
    weights = np.exp(-decay * np.arange(n_partitions) / n_partitions)
    return (weights / weights.mean())[:, None, None]


def run_nlms(x, d, n_taps, block_size, step, smoothing, regularization, decay):
    """The multidelay filter: each bin is normalised by its power over all partitions.

    The power rises at once and falls by `smoothing` per block. `regularization` is relative to the
    mean power of the whole recording.
    """
    partition_weights = make_partition_weights(n_taps // block_size, decay)
    floor, power = regularization * 2 * n_taps * x.var(axis=0).sum(), 0.0

    def compute_step(X, X2, E, _):
        nonlocal power
        latest = (partition_weights * X2).sum(axis=(0, 1))
        power = np.maximum(smoothing * power + (1 - smoothing) * latest, latest)
        return X.conj() * (partition_weights * (step * E / (power + floor)))

    return run_partitioned(x, d, n_taps, block_size, compute_step)


def run_kalman(x, d, n_taps, block_size, transition, smoothing, prior, decay):
    """The diagonalised state-space filter, whose noise spectrum is the smoothed error power.

    `prior` is the initial variance, relative to the power ratio of the whole recording.
    """
    partition_weights = make_partition_weights(n_taps // block_size, decay)
    variance = prior * d.var() / x.var(axis=0).sum() * partition_weights / len(partition_weights)
    noise = 1e-30

    def compute_step(X, X2, E, W):
        nonlocal variance, noise
        noise = smoothing * noise + (1 - smoothing) * (E.real**2 + E.imag**2)
        gain = variance / ((variance * X2).sum(axis=(0, 1)) + 2 * noise)
        variance = transition**2 * (1 - gain * X2 / 2) * variance
        variance += (1 - transition**2) * (W.real**2 + W.imag**2)
        return gain * X.conj() * E

    return run_partitioned(x, d, n_taps, block_size, compute_step)


def run_aec3(x, d, sample_rate):
    """Return `d` less the result of AEC3, which includes its suppressor, without its latency."""
    from pywebrtc_audio import EchoCanceller

    def cancel(far, near):
        return EchoCanceller(sample_rate).process(np.float32(near), np.float32(far))

    probe = 0.1 * np.random.default_rng(0).normal(size=sample_rate)
    latency = correlate(cancel(0 * probe, probe), probe).argmax() - len(probe) + 1
    scale = 0.5 / np.abs(d).max()
    return d - np.roll(cancel(x.ravel(), scale * d), -latency) / scale
