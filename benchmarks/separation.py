"""ICA against FastICA, Picard and AMICA: interference, time, and dependence left in an EEG."""

import os
import timeit
import warnings
from functools import partial
from itertools import combinations, islice
from pathlib import Path
from time import process_time

import numpy as np
import soundfile
from amica import AMICA
from picard import picard
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_limits

import itlearn as itl
from benchmarks.harness import (
    format_duration,
    format_target,
    measure_peak_bytes,
    print_header,
    print_row,
    time_call,
)

N_SAMPLES, N_MIXINGS, N_AMICA_MIXINGS, N_EEG_INITIALIZATIONS = 20_000, 20, 3, 5
EEG_PAIR_STRIDE = 32  # all 496 pairs take about ten minutes
SOURCE_FAMILIES = {
    "skewed": [
        lambda rng, n: rng.exponential(size=n),
        lambda rng, n: rng.chisquare(4, n),
        lambda rng, n: rng.lognormal(0, 0.5, n),
    ],
    "bounded": [
        lambda rng, n: rng.uniform(size=n),
        lambda rng, n: rng.beta(1.5, 1.5, n),
        lambda rng, n: rng.beta(1, 2, n),
    ],
    "bimodal": [
        lambda rng, n: rng.choice([-1, 1], n) + 0.4 * rng.normal(size=n),
        lambda rng, n: rng.choice([-1, 1], n, p=[0.7, 0.3]) + 0.35 * rng.normal(size=n),
    ],
    "heavy-tailed": [lambda rng, n: rng.laplace(size=n), lambda rng, n: rng.standard_t(4, n)],
}


def draw_synthetic_sources(rng, n_sources, n_samples=N_SAMPLES):
    families = list(SOURCE_FAMILIES.values())
    return [rng.choice(families[k % 4])(rng, n_samples) for k in range(n_sources)]


def draw_audio_sources(data_directory, rng, n_sources):
    """Draw a segment from each of several clips, of which a third are music."""
    music, speech = (
        sorted(data_directory.glob(f"audio/{kind}_*.wav")) for kind in ("music", "speech")
    )
    n_music = n_sources // 3
    paths = [*rng.choice(music, n_music, False), *rng.choice(speech, n_sources - n_music, False)]
    clips = [soundfile.read(path)[0] for path in paths]
    return [clip[rng.integers(len(clip) - N_SAMPLES) :][:N_SAMPLES] for clip in clips]


def make_mixture(draw_sources, seed, n_sources=None):
    rng = np.random.default_rng([2027, seed])
    sources = np.column_stack(draw_sources(rng, n_sources or 6 + seed % 5))
    mixing = rng.normal(size=(sources.shape[1],) * 2)
    return sources / sources.std(axis=0) @ mixing.T, mixing


def fit_picard(x, seed=0, **options):
    whitening, unmixing, _ = picard(x.T, random_state=seed, **options)
    return unmixing @ whitening


def fit_itlearn(x, seed=None):
    return itl.ICA(random_state=seed, verbose=False).fit(x).components_


def fit_amica(x):
    return AMICA(random_state=0, verbose=0).fit(x).components_


EXTENDED, ORTHOGONAL = "extended Picard", "Picard-O (the package's default)"
PEERS = {
    "FastICA": lambda x: FastICA(random_state=0).fit(x).components_,
    "Picard": partial(fit_picard, ortho=False, extended=False),
    ORTHOGONAL: fit_picard,
    EXTENDED: partial(fit_picard, ortho=False, extended=True),
}


def measure_best_time(method, x, budget=0.05):
    """Return the result and the lesser time of serial and threaded BLAS; Picard prefers serial."""
    with threadpool_limits(1, "blas"):
        serial = time_call(partial(method, x), budget)[1]
    result, time = time_call(partial(method, x), budget)
    return result, min(time, serial)


def compare_methods(methods, draw_sources, n_mixings):
    """Print and return each method's median SIR and median time."""
    results = {name: [] for name in methods}
    for seed in range(n_mixings):
        x, mixing = make_mixture(draw_sources, seed)
        for name, method in methods.items():
            unmixing, time = measure_best_time(method, x)
            results[name].append((itl.signal_to_interference(unmixing, mixing), time))
    medians = {name: np.median(measurements, axis=0) for name, measurements in results.items()}
    for name, (sir, time) in medians.items():
        print_row(name, f"{sir:.1f}", format_duration(time), f"{time / medians['itlearn'][1]:.3g}x")
    return medians


def compare_with_picard(title, draw_sources, target_speedup):
    print_header(f"{title}, {N_MIXINGS} mixings", "method", "SIR (dB)", "time", "itlearn's speed")
    medians = compare_methods({"itlearn": fit_itlearn} | PEERS, draw_sources, N_MIXINGS)
    sir_gain = medians["itlearn"][0] - max(medians[name][0] for name in PEERS)
    ratio = medians[EXTENDED][1] / medians["itlearn"][1]
    print(f"\nOver the best peer: {sir_gain:.1f} dB ({format_target('at least 8', sir_gain >= 8)})")
    speed_status = format_target(f"at least {target_speedup}x", ratio >= target_speedup)
    print(f"Against {EXTENDED}: {ratio:.2g}x ({speed_status})")


def compare_with_amica(title, draw_sources):
    print_header(
        f"{title}, {N_AMICA_MIXINGS} mixings", "method", "SIR (dB)", "time", "itlearn's speed"
    )
    (sir, time), (amica_sir, amica_time) = compare_methods(
        {"itlearn": fit_itlearn, "AMICA": fit_amica}, draw_sources, N_AMICA_MIXINGS
    ).values()
    print(
        "\n"
        + format_target("At least its SIR, at 20x", sir >= amica_sir and amica_time >= 20 * time)
    )


def estimate_pairwise_information(sources, pair_stride):
    """Return the mean over some pairs of the KSG estimate, which is not clipped at 0."""
    pairs = islice(combinations((sources / sources.std(axis=0)).T, 2), 0, None, pair_stride)
    return np.mean([itl.mutual_information(a, b, method="knn").raw for a, b in pairs])


def shift_sources(sources):
    """Shift each source by its own lag, which keeps autocorrelation and removes dependence."""
    lags = np.arange(sources.shape[1]) * len(sources) // sources.shape[1]
    return np.column_stack(list(map(np.roll, sources.T, lags)))


def estimate_total_correlation(x, unmixing):
    """Estimate the components' total correlation, plus a constant, from k-NN entropies."""
    entropies = (itl.entropy(y, method="knn") for y in unmixing @ x.T)
    return sum(entropies) - np.linalg.slogdet(unmixing)[1]


def compare_on_eeg(data_directory, pair_stride=EEG_PAIR_STRIDE):
    """Compare medians over several initialisations, since real data have many local minima."""
    x = np.loadtxt(data_directory / "biosignals/eeglab_eeg_32ch.csv", delimiter=",", skiprows=1)
    title = f"32-channel EEG, {N_EEG_INITIALIZATIONS} starts, one pair in {pair_stride}"
    columns = "nats between two components", "once shifted apart", "among all, plus a constant"
    print_header(title, "method", *columns, "time")
    results = []
    for name, method in ("itlearn", fit_itlearn), (EXTENDED, PEERS[EXTENDED]):
        fits = [
            measure_best_time(partial(method, seed=seed), x)
            for seed in range(N_EEG_INITIALIZATIONS)
        ]
        pairs, total, time = zip(
            *(
                (
                    estimate_pairwise_information(x @ w.T, pair_stride),
                    estimate_total_correlation(x, w),
                    t,
                )
                for w, t in fits
            ),
            strict=True,
        )
        results.append(np.median([pairs, total, time], axis=1))
        pairwise_summary = f"{results[-1][0]:.4f} ({min(pairs):.4f} to {max(pairs):.4f})"
        null_information = np.median(
            [estimate_pairwise_information(shift_sources(x @ w.T), pair_stride) for w, _ in fits]
        )
        print_row(
            name,
            pairwise_summary,
            f"{null_information:.4f}",
            f"{results[-1][1]:.2f}",
            format_duration(results[-1][2]),
        )
    print("\n" + format_target("Less, in no more time", (results[0] < results[1]).all()))


def measure_cpu_time(method, x, n_repeats=10):
    """Return the least CPU time of a call on one thread."""
    with threadpool_limits(1):
        return min(
            timeit.repeat(partial(method, x), timer=process_time, repeat=n_repeats, number=1)
        )


def compare_on_small_inputs(n_mixings=8):
    methods = fit_itlearn, PEERS["FastICA"]
    columns = "rows x sources", "CPU time", "FastICA's", "itlearn's speed", "gain in SIR (dB)"
    print_header(f"Small inputs, medians of {n_mixings} mixings", *columns)
    for n_samples, n_sources in (1000, 4), (3000, 4), (2000, 8), (5000, 8), (5000, 16):
        results = []
        for seed in range(n_mixings):
            draw_sources = partial(draw_synthetic_sources, n_samples=n_samples)
            x, mixing = make_mixture(draw_sources, seed, n_sources)
            sir, peer_sir = (itl.signal_to_interference(method(x), mixing) for method in methods)
            results.append([*(measure_cpu_time(method, x) for method in methods), sir - peer_sir])
        time, peer_time, gain = np.median(results, axis=0)
        print_row(
            f"{n_samples:,} x {n_sources}",
            format_duration(time),
            format_duration(peer_time),
            f"{peer_time / time:.2g}x ({format_target('at least 1x', peer_time >= time)})",
            gain,
        )


def measure_scaling():
    print_header(
        "Other sizes", "rows x sources", "time", f"speed against {EXTENDED}", "memory / input"
    )
    for n_samples, n_sources in (500, 4), (200_000, 8), (50_000, 64):
        x, _ = make_mixture(partial(draw_synthetic_sources, n_samples=n_samples), 0, n_sources)
        time, picard_time = (
            measure_best_time(method, x)[1] for method in (fit_itlearn, PEERS[EXTENDED])
        )
        memory = measure_peak_bytes(partial(fit_itlearn, x)) / x.nbytes
        print_row(
            f"{n_samples:,} x {n_sources}",
            format_duration(time),
            f"{picard_time / time:.2g}x",
            memory,
        )


def main():
    warnings.simplefilter("ignore")
    fit_itlearn(make_mixture(draw_synthetic_sources, 0)[0])
    datasets = {"Synthetic sources": (draw_synthetic_sources, 2)}
    if data_directory := os.environ.get("ITLEARN_DATA"):
        datasets["Speech with music"] = partial(draw_audio_sources, Path(data_directory)), 1
        compare_on_eeg(Path(data_directory))
    else:
        print("Set ITLEARN_DATA for the audio and the EEG.")
    for title, (draw_sources, target_speedup) in datasets.items():
        compare_with_picard(title, draw_sources, target_speedup)
        compare_with_amica(title, draw_sources)
    compare_on_small_inputs()
    measure_scaling()
