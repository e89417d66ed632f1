"""Blind equalisation: intersymbol interference (ISI) against the constant modulus algorithm."""

import time

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import minimize
from scipy.signal import lfilter

import itlearn as itl
from benchmarks.harness import format_duration, print_header, print_row

N_TAPS, SNR_DB = 15, 25
CMA_STEP_SIZES = np.geomspace(1e-4, 3e-2, 11)


def make_square_constellation(n_levels):
    levels = np.arange(1 - n_levels, n_levels, 2)
    points = (levels + 1j * levels[:, None]).ravel()
    return points / points.std()


CONSTELLATIONS = {
    "16-QAM": make_square_constellation(4),
    "QPSK": make_square_constellation(2),
    "8-PSK": np.exp(2j * np.pi * np.arange(8) / 8),
    "64-QAM": make_square_constellation(8),
}


def draw_complex_normal(rng, size):
    return rng.normal(size=2 * size).view(complex) / np.sqrt(2)


def draw_transmission(seed, points, n_symbols):
    """Return a multipath channel and its noisy output.

    The channel has a direct path, and two earlier and three later Rayleigh paths.
    """
    rng = np.random.default_rng(seed)
    channel = draw_complex_normal(rng, 6) * [0.1, 0.3, 0, 0.35, 0.2, 0.1]
    channel[2] = np.exp(2j * np.pi * rng.random())
    channel /= np.linalg.norm(channel)
    noise = 10 ** (-SNR_DB / 20) * draw_complex_normal(rng, n_symbols)
    return channel, lfilter(channel, 1, rng.choice(points, n_symbols)) + noise


def compute_interference(channel, weights):
    """Return the power of the other taps of the combined response over its largest, in dB."""
    powers = np.square(np.abs(np.convolve(channel, weights)))
    return float(10 * np.log10(powers.sum() / powers.max() - 1))


def run_online_cma(windows, modulus):
    """Return the weights after one pass from a centre tap, for each of `CMA_STEP_SIZES`."""
    weights = np.tile(np.eye(N_TAPS, dtype=complex)[N_TAPS // 2], (len(CMA_STEP_SIZES), 1))
    with np.errstate(all="ignore"):  # the largest steps can diverge
        for window in windows:
            output = weights @ window
            steps = CMA_STEP_SIZES * output * (modulus - np.square(np.abs(output)))
            weights += steps[:, None] * window.conj()
    return weights[np.isfinite(weights).all(axis=1)]


def run_batch_cma(windows, modulus):
    """Return the minimum of the constant modulus cost, from an impulse at every other tap."""
    conjugate = windows.conj()

    def evaluate_cost(params):
        output = windows @ params.view(complex)
        errors = np.square(np.abs(output)) - modulus
        return np.mean(errors**2), (4 * (errors * output) @ conjugate / len(output)).view(float)

    starts = np.eye(N_TAPS, dtype=complex)[1::2].copy().view(float)
    return [minimize(evaluate_cost, s, jac=True, method="L-BFGS-B").x.view(complex) for s in starts]


def compute_wiener_filters(channel):
    """Return the minimum mean squared error equaliser of the known channel, for each delay."""
    matrix = np.array([np.convolve(channel, impulse) for impulse in np.eye(N_TAPS)]).T
    covariance = matrix.conj().T @ matrix + 10 ** (-SNR_DB / 10) * np.eye(N_TAPS)
    return np.linalg.solve(covariance, matrix.conj().T).T


def measure_interference(seed, points, n_symbols):
    """Return the ISI and CPU time of each method. The peers get their best step size or delay."""
    channel, received = draw_transmission(seed, points, n_symbols)
    windows = sliding_window_view(received, N_TAPS)[:, ::-1].copy()
    modulus, results = np.mean(np.abs(points) ** 4), []
    for find_filters in (
        lambda: [itl.BlindDeconvolution(N_TAPS).fit(received).weights_],
        lambda: run_online_cma(windows, modulus),
        lambda: run_batch_cma(windows, modulus),
        lambda: compute_wiener_filters(channel),
    ):
        start = time.process_time()
        filters = find_filters()
        duration = time.process_time() - start
        results.append((min(compute_interference(channel, w) for w in filters), duration))
    return results


def report_constellations(seeds):
    methods = ("itlearn", "Online CMA", "Batch CMA", "Known channel")
    title = f"Mean ISI in dB over {len(seeds)} channels, and CPU time"
    print_header(title, "Source", "Symbols", *methods, "Gain", "Standard error", *methods[:3])
    for name, points in CONSTELLATIONS.items():
        for n_symbols in (2000, 20_000):
            isi, times = np.transpose([measure_interference(s, points, n_symbols) for s in seeds])
            gains = isi[1 + isi[1:3].mean(axis=1).argmin()] - isi[0]
            stderr = gains.std(ddof=1) / np.sqrt(len(seeds))
            durations = map(format_duration, np.median(times[:3], axis=1))
            print_row(name, n_symbols, *isi.mean(axis=1), gains.mean(), stderr, *durations)


def measure_spike_interference(seed, n_spikes, noise_std):
    rng = np.random.default_rng(seed)
    channel, source = rng.normal(size=5) * [0.3, 0.5, 0, 0.5, 0.3] + np.eye(5)[2], np.zeros(8000)
    source[rng.choice(8000, n_spikes, replace=False)] = rng.normal(size=n_spikes)
    noise = noise_std * np.abs(source).max() * rng.normal(size=8000)
    model = itl.BlindDeconvolution().fit(lfilter(channel, 1, source) + noise)
    return compute_interference(channel, model.weights_)


def report_sparse_sources(seeds):
    noise_levels = (0, 0.001, 0.01)
    titles = (f"Noise {level:g} of the largest spike" for level in noise_levels)
    print_header("Spikes in 8,000 samples: median ISI in dB (fits above -10 dB)", "Spikes", *titles)
    for n_spikes in (2, 5, 20):
        isi = [[measure_spike_interference(s, n_spikes, n) for s in seeds] for n in noise_levels]
        cells = (
            f"{np.median(row):.1f} ({np.sum(row > -10)} of {len(row)})" for row in np.array(isi)
        )
        print_row(n_spikes, *cells)


def main():
    report_constellations(range(100, 112))  # seeds below 100 were used in development
    report_sparse_sources(range(100, 120))
