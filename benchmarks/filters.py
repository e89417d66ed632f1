"""AdaptiveFilter against padasip: misalignment, echo cancellation in double talk, and speed."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from padasip import filters as padasip
from scipy.signal import find_peaks, lfilter, resample_poly

from benchmarks.harness import format_target, print_header, print_row, time_call
from benchmarks.noise import MAIN_DISTRIBUTIONS
from itlearn import AdaptiveFilter

N_SAMPLES = 30_000
DATA_DIRECTORY = Path(os.environ.get("ITLEARN_DATA", "."))


def make_step_grid(low, high):
    """Return the powers of two from 2**low to 2**high."""
    return 2.0 ** np.arange(low, high + 1)


# Input and echo have unit power. The second parameter of a robust filter is searched too.
NLMS = [partial(padasip.FilterNLMS, mu=mu) for mu in make_step_grid(-7, 0)]
ROBUST_PEERS = {
    "GMCC": [
        partial(padasip.FilterGMCC, mu=mu / (2 * lambd), lambd=lambd)
        for lambd in (0.5, 2, 8)
        for mu in make_step_grid(-11, -6)
    ],
    "Llncosh": [
        partial(padasip.FilterLlncosh, mu=mu, lambd=lambd)
        for lambd in (3, 10, 30)
        for mu in make_step_grid(-14, -9)
    ],
    "SSLMS": [partial(padasip.FilterSSLMS, mu=mu) for mu in make_step_grid(-15, -10)],
    "NSSLMS": [partial(padasip.FilterNSSLMS, mu=mu) for mu in make_step_grid(-8, -3)],
}


def load_echo_paths():
    files = sorted(DATA_DIRECTORY.glob("sysid/g168_echo_path_*.csv"))
    if files:
        return {f.stem[-2:]: np.genfromtxt(f, delimiter=",", names=True)["h"] for f in files}
    print("\nITLEARN_DATA has no G.168 echo paths, so these are generated.")
    rng = np.random.default_rng(168)
    return {f"{n} taps": rng.normal(size=n) * np.exp(-6 * np.arange(n) / n) for n in (64, 96, 128)}


def make_problem(path, impulse_probability, seed, n_samples=N_SAMPLES):
    """Return autoregressive input, its noisy echo, and the echo path scaled to unit output power.

    The background noise is 30 dB below the echo, and impulses have 5 times its standard deviation.
    """
    rng = np.random.default_rng([2027, seed])
    x = lfilter([0.6], [1, -0.8], rng.normal(size=n_samples))
    path = path / lfilter(path, 1, x).std()
    noise = 10**-1.5 * rng.normal(size=n_samples)
    noise += 5 * rng.normal(size=n_samples) * (rng.random(n_samples) < impulse_probability)
    return x, lfilter(path, 1, x) + noise, path


def make_delay_matrix(x, n_taps):
    return sliding_window_view(np.r_[np.zeros(n_taps - 1), x], n_taps)[:, ::-1].copy()


def compute_power_ratio_db(numerator, denominator):
    return float(
        np.nan_to_num(
            10 * np.log10((numerator @ numerator) / (denominator @ denominator)), nan=np.inf
        )
    )


def find_best_peer_misalignment(candidates, regressors, d, path):
    """Return the lowest final misalignment of any candidate (oracle tuning)."""
    peers = [make_peer(len(path), w="zeros") for make_peer in candidates]
    with np.errstate(all="ignore"):  # large step sizes diverge
        for peer in peers:
            peer.run(d, regressors)
        return min(compute_power_ratio_db(peer.w - path, path) for peer in peers)


def benchmark_misalignment(paths, impulse_probability):
    peer_grids = {"NLMS": NLMS} | (ROBUST_PEERS if impulse_probability else {})
    noise = f"{impulse_probability:.0%} impulses" if impulse_probability else "Gaussian noise"
    print_header(f"Final misalignment in dB, {noise}", "path", "itlearn", "recursive", *peer_grids)
    results = []
    for seed, (name, raw_path) in enumerate(paths.items()):
        x, d, path = make_problem(raw_path, impulse_probability, seed)
        models = (AdaptiveFilter(len(path), recursive=r).fit(x, d) for r in (False, True))
        regressors = make_delay_matrix(x, len(path))
        results.append([compute_power_ratio_db(model.weights_ - path, path) for model in models])
        results[-1] += [
            find_best_peer_misalignment(candidates, regressors, d, path)
            for candidates in peer_grids.values()
        ]
        print_row(name, *results[-1])
    print_row("mean", *np.mean(results, axis=0))
    itlearn_result, _, nlms, *robust = np.transpose(results)
    print_margin("NLMS", nlms - itlearn_result, 15 if impulse_probability else -1)
    if robust:
        print_margin("the best robust filter", np.min(robust, axis=0) - itlearn_result, 3)


def print_margin(peer_name, margins_db, target):
    target_status = format_target(f"at least {target}", margins_db.min() >= target)
    print(
        f"\nBelow {peer_name} by {margins_db.mean():.1f} dB, "
        f"and by {margins_db.min():.1f} at least ({target_status})"
    )


def benchmark_noise_distributions(n_taps=32, n_trials=10):
    print_header(
        'Misalignment in dB, less that of criterion="mse"', "noise", "entropy", "correntropy"
    )
    for name, sample_noise in MAIN_DISTRIBUTIONS.items():
        results = []
        for seed in range(n_trials):
            rng = np.random.default_rng([2027, seed])
            x, path = rng.normal(size=N_SAMPLES), rng.normal(size=n_taps)
            d = lfilter(path, 1, x) + sample_noise(rng, N_SAMPLES)
            models = (
                AdaptiveFilter(n_taps, c).fit(x, d) for c in ("entropy", "correntropy", "mse")
            )
            results.append(
                [compute_power_ratio_db(model.weights_ - path, path) for model in models]
            )
        *robust, squared = np.mean(results, axis=0)
        print_row(name, *(robust - squared))


def benchmark_double_talk(paths, n_taps=128):
    clips = sorted(DATA_DIRECTORY.glob("audio/speech*.wav"))[::2]  # RLS is slow
    if len(clips) < 2:
        print("\nITLEARN_DATA has no speech, so double talk is not measured.")
        return
    speech_signals = [resample_poly(x, 8000, rate) for x, rate in map(soundfile.read, clips)]
    title = "Echo attenuation in dB over the second half, with near-end speech of equal power"
    print_header(title, "far-end clip", "itlearn", "recursive", "NLMS, best step", "RLS")
    results = []
    for k, (clip, x) in enumerate(zip(clips, speech_signals, strict=True)):
        echo = lfilter(list(paths.values())[k % len(paths)], 1, x)
        near = np.resize(speech_signals[k - 1], len(x))
        d, regressors = echo + near * (echo.std() / near.std()), make_delay_matrix(x, n_taps)
        outputs = [AdaptiveFilter(n_taps, recursive=r).process(x, d).output for r in (False, True)]
        peers = [make_peer(n_taps, w="zeros") for make_peer in NLMS]
        peers += [padasip.FilterNLMS(n_taps, mu, 1.0, w="zeros") for mu in make_step_grid(-6, 0)]
        outputs += [peer.run(d, regressors)[0] for peer in peers]
        outputs.append(padasip.FilterRLS(n_taps, mu=1.0, w="zeros").run(d, regressors)[0])
        second_half = slice(len(x) // 2, None)
        itlearn_result, recursive, *nlms, rls = (
            -compute_power_ratio_db((echo - y)[second_half], echo[second_half]) for y in outputs
        )
        results.append([itlearn_result, recursive, max(nlms), rls])
        print_row(clip.stem, *results[-1])
    print_row("mean", *np.mean(results, axis=0))


def benchmark_maternal_ecg():
    path = DATA_DIRECTORY / "biosignals/daisy_foetal_ecg.csv"
    if not path.exists():
        print("\nITLEARN_DATA has no ECG, so several references are not measured.")
        return
    leads = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]
    abdominal, thoracic = leads[:, :5].T, leads[:, 5:]
    magnitudes = np.abs(thoracic[:, 0])
    peaks = find_peaks(magnitudes, magnitudes.max() / 2, distance=100)[0]
    qrs = (peaks[peaks > len(leads) // 2, None] + np.arange(-2, 3)).ravel()

    def measure(errors):
        return compute_power_ratio_db(abdominal[:, qrs].ravel(), np.array(errors)[:, qrs].ravel())

    title = "Mother's QRS removed in dB, within 8 ms of the R peaks of the second half"
    print_header(title, "taps for each of three leads", "itlearn", "RLS, best forgetting")
    for n_taps in 4, 8, 16:
        regressors = np.hstack([make_delay_matrix(lead, n_taps) for lead in thoracic.T])
        rls = max(
            measure(
                [
                    padasip.FilterRLS(3 * n_taps, mu, w="zeros").run(d, regressors)[1]
                    for d in abdominal
                ]
            )
            for mu in (0.999, 1.0)
        )
        errors = [AdaptiveFilter(n_taps).process(thoracic, d).error for d in abdominal]
        print_row(n_taps, measure(errors), rls)


def benchmark_speed():
    print_header(
        "Thousands of samples a second", "taps", "peer", "itlearn", "padasip", "ratio", "target"
    )
    AdaptiveFilter(2).fit(np.ones(9), np.ones(9))
    for recursive, name, target in (False, "NLMS", 20), (True, "RLS", 5):
        for n_taps in 32, 64, 128, 256, 512:
            x, d, _ = make_problem(np.random.default_rng(n_taps).normal(size=n_taps), 0.05, n_taps)
            model = AdaptiveFilter(n_taps, recursive=recursive, verbose=False)
            itlearn_result = len(x) / time_call(partial(model.fit, x, d), 0.3)[1]
            # The peer's delay matrix is built outside the timing, and fits in the CPU cache.
            n_peer_samples = 2**15 // n_taps if recursive else 2**17 // n_taps
            peer = padasip.AdaptiveFilter(name, n=n_taps, mu=0.999 if recursive else 0.1, w="zeros")
            peer_result = (
                n_peer_samples
                / time_call(
                    partial(
                        peer.run, d[:n_peer_samples], make_delay_matrix(x[:n_peer_samples], n_taps)
                    ),
                    0.3,
                )[1]
            )
            target_status = format_target(f"{target}x", itlearn_result >= target * peer_result)
            print_row(
                n_taps,
                name,
                f"{itlearn_result / 1e3:,.0f}",
                peer_result / 1e3,
                f"{itlearn_result / peer_result:.1f}x",
                target_status,
            )


def main():
    paths = load_echo_paths()
    benchmark_misalignment(paths, 0.05)
    benchmark_misalignment(paths, 0)
    benchmark_noise_distributions()
    benchmark_double_talk(paths)
    benchmark_maternal_ecg()
    benchmark_speed()
