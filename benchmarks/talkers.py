"""ConvolutiveICA against AuxIVA and ILRMA, on talkers in simulated rooms."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyroomacoustics as pra
import soundfile
from scipy.linalg import solve_toeplitz
from scipy.optimize import linear_sum_assignment
from scipy.signal import ShortTimeFFT, fftconvolve, get_window
from threadpoolctl import threadpool_limits

import itlearn as itl
from benchmarks.harness import format_duration, format_target, print_header, print_row
from benchmarks.rooms import SAMPLE_RATE, simulate_room

#: The defaults, and the peers' frame lengths, were chosen on the first talkers and seeds.
DEVELOPMENT = ("libri_198", "libri_3436", "arctic_aew", "acclivity", "corsica"), 1
EVALUATION = ("libri_5703", "arctic_axb", "blaukreuz_german", "speedenza", "kennysvoice"), 2
N_ROOMS, N_SAMPLES = 6, 10 * SAMPLE_RATE
NOISE_LEVEL = 0.01  # of each microphone: -40 dB
N_DISTORTION_TAPS = 512


def make_recording(split, n_talkers, index, n_microphones=None):
    """Return the microphones' signals, and each talker's image in the first microphone."""
    names, seed = split
    rng = np.random.default_rng([seed, n_talkers, index])
    directory = Path(os.environ["ITLEARN_DATA"]) / "audio"
    speech = [
        np.resize(soundfile.read(directory / f"speech_{name}.wav")[0], N_SAMPLES)
        for name in rng.choice(names, n_talkers, replace=False)
    ]
    responses = simulate_room(rng, n_talkers, n_microphones or n_talkers)
    images = fftconvolve(responses, np.array([speech]), axes=2)[..., :N_SAMPLES]
    images /= images[0].std(axis=1, keepdims=True)
    x = images.sum(axis=1).T
    return x + NOISE_LEVEL * x.std() * rng.normal(size=x.shape), images[0].T


def compute_sdr(estimates, references):
    """Return the mean of BSS Eval's signal-to-distortion ratio, under the best assignment."""
    n_fft = 2 * len(references)
    spectra, reference_spectra = (np.fft.rfft(y.T, n_fft) for y in (estimates, references))
    ratios = []
    for reference in reference_spectra:
        autocorrelation = np.fft.irfft(np.abs(reference) ** 2)[:N_DISTORTION_TAPS]
        correlations = np.fft.irfft(spectra * reference.conj())[:, :N_DISTORTION_TAPS].T
        explained = (correlations * solve_toeplitz(autocorrelation, correlations)).sum(axis=0)
        ratios.append(10 * np.log10(explained / (np.square(estimates).sum(axis=0) - explained)))
    return np.array(ratios)[linear_sum_assignment(ratios, maximize=True)].mean()


def run_peer(method, frame_length, x, **options):
    np.random.seed(0)  # noqa: NPY002 (ILRMA draws from the global generator)
    stft = ShortTimeFFT(get_window("hann", frame_length), frame_length // 4, SAMPLE_RATE)
    outputs = method(stft.stft(x.T).T, **options)
    return stft.istft(outputs.T, k1=len(x)).T


# On the development rooms, frames of 4,096 samples beat 2,048 and 8,192, the Gaussian model beat
# Laplace's, and ILRMA gained under 0.6 dB from 60 to 100 iterations.
METHODS = {
    "itlearn": lambda x: itl.ConvolutiveICA(verbose=False).fit_transform(x),
    "AuxIVA": partial(run_peer, pra.bss.auxiva, 4096, n_iter=50, model="gauss"),
    "ILRMA": partial(run_peer, pra.bss.ilrma, 4096, n_iter=100),
}


def measure_method(method, x, references):
    """Return the SDR and the CPU time on one thread."""
    with threadpool_limits(1):
        start = time.process_time()
        estimates = method(x)
        elapsed = time.process_time() - start
    return compute_sdr(estimates, references), elapsed


def compare_methods(n_talkers, n_rooms, split=EVALUATION):
    recordings = (make_recording(split, n_talkers, index) for index in range(n_rooms))
    sdrs, times = np.array(
        [[measure_method(method, *each) for method in METHODS.values()] for each in recordings]
    ).T
    columns = "method", "mean SDR (dB)", "least SDR", "CPU time", "itlearn's speed"
    print_header(f"{n_talkers} talkers, {n_rooms} rooms", *columns)
    speedups = times.mean(axis=1) / times[0].mean()
    for name, sdr, elapsed, speedup in zip(METHODS, sdrs, times, speedups, strict=True):
        print_row(name, sdr.mean(), sdr.min(), format_duration(elapsed.mean()), f"{speedup:.2g}x")
    gains = sdrs[0] - sdrs[1:].max(axis=0)
    print(
        f"\nOver the better peer in each room: {gains.mean():.1f} dB, from {gains.min():.1f} to "
        f"{gains.max():.1f} ({format_target('at least 1', gains.mean() >= 1)})"
    )
    print(f"Against ILRMA: {speedups[2]:.2g}x ({format_target('at least 2x', speedups[2] >= 2)})")


def main():
    if not os.environ.get("ITLEARN_DATA"):
        print("Set ITLEARN_DATA for the speech.")
        return
    for n_talkers in 2, 3:
        compare_methods(n_talkers, N_ROOMS)
