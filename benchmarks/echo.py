"""Acoustic echo cancellation with 4,096 taps at 16 kHz, against frequency-domain filters."""

import time
from functools import partial
from itertools import product

import numpy as np
import soundfile
from scipy.signal import fftconvolve

from benchmarks.echo_peers import run_aec3, run_kalman, run_nlms
from benchmarks.filters import DATA_DIRECTORY, compute_power_ratio_db
from benchmarks.harness import format_target, print_header, print_row
from benchmarks.rooms import SAMPLE_RATE, simulate_room
from itlearn import AdaptiveFilter

N_TAPS = 4096
DURATION, CHANGE_TIME = 20, 15  # seconds
INTERVALS = {"3 to 5 s": (3, 5), "10 to 15 s": (10, 15), "2 to 5 s after a change": (17, 20)}
NOISE_LEVEL = 0.01  # relative to the echo

# Far-end clips, near-end clips and RT60. No constant of the filter was tuned on them.
SCENES = {
    "speech, 0.15 s": ("speech_libri_3436 speech_speedenza", "speech_kennysvoice", 0.15),
    "speech, 0.3 s": ("speech_kennysvoice speech_libri_5703", "speech_blaukreuz_german", 0.3),
    "speech, 0.4 s": ("speech_blaukreuz_german speech_libri_3436", "speech_libri_5703", 0.4),
    "music, 0.25 s": ("music_fishin_song music_sugar_plum", "speech_libri_3436", 0.25),
    "speech, measured": ("speech_libri_5703 speech_kennysvoice", "speech_speedenza", None),
}
# After the taps: block size, step, smoothing, regularisation, and decay over the partitions.
NLMS_SETTINGS = {
    False: [
        *((512, 1.6, 0.9, floor, decay) for floor, decay in product((1e-3, 1e-2), (2, 5))),
        *((256, 1.6, 0.95, floor, 3) for floor in (1e-3, 1e-2)),
    ],
    True: [(512, 0.5, 0.9, 1.0, 4), (512, 0.2, 0.98, 0.1, 4)],
}
# Block size, transition factor, smoothing, prior, and decay over the partitions.
KALMAN_SETTINGS = [
    *((512, a, 0.5, prior, 4) for a, prior in product((0.97, 0.995, 0.9999), (3, 10))),
    (512, 0.995, 0.2, 3, 7),
    (256, 0.995, 0.8, 3, 4),
]


def load_clips(names):
    clips = [soundfile.read(DATA_DIRECTORY / f"audio/{name}.wav")[0] for name in names.split()]
    return np.resize(np.concatenate(clips), DURATION * SAMPLE_RATE)


def convolve(signal, response):
    return fftconvolve(signal, response)[: len(signal)]


def make_scene(seed, far_names, near_names, reverberation, n_references=1):
    """Return the far end, its echo, the noise, and a near talker with the power of the echo.

    At `CHANGE_TIME` the loudspeakers move to another place in the room; the measured response is
    delayed by 12 samples instead. Two references are one talker at two microphones in a far room.
    """
    rng, x = np.random.default_rng([2028, seed]), load_clips(far_names)[:, None]
    if n_references > 1:
        x = np.transpose([convolve(x[:, 0], h) for (h,) in simulate_room(rng, 1, n_references)])
    if reverberation:
        near_response, *responses = simulate_room(rng, 1 + 2 * n_references, 1, reverberation)[0]
    else:
        measured = np.loadtxt(DATA_DIRECTORY / "sysid/room_impulse_response_16k.csv", skiprows=1)
        near_response, responses = [1.0], [measured, np.pad(measured, (12, 0))]
    before, after = (sum(map(convolve, x.T, responses[i::2])) for i in (0, 1))
    echo = np.where(np.arange(len(x)) < CHANGE_TIME * SAMPLE_RATE, before, after)
    near = convolve(load_clips(near_names), near_response)
    noise = NOISE_LEVEL * rng.normal(size=len(x))
    return x, echo, noise * echo.std(), near * (echo.std() / near.std())


def measure(run, x, d, echo):
    """Return the echo attenuation in dB in each interval, and the CPU seconds."""
    start = time.process_time()
    residual = echo - run(x, d)
    seconds = time.process_time() - start
    slices = (slice(a * SAMPLE_RATE, b * SAMPLE_RATE) for a, b in INTERVALS.values())
    return [*(compute_power_ratio_db(echo[s], residual[s]) for s in slices), seconds]


def measure_peer(run, settings, *signals):
    """Return the best attenuation of any setting in each interval (oracle tuning).

    The time is that of the setting with the best mean.
    """
    results = np.array(
        [measure(lambda x, d, s=s: run(x, d, N_TAPS, *s), *signals) for s in settings]
    )
    return [*results[:, :-1].max(axis=0), results[results[:, :-1].mean(axis=1).argmax(), -1]]


def run_itlearn(x, d):
    return AdaptiveFilter(N_TAPS, verbose=False).process(x, d).output


def format_attenuations(results):
    return " / ".join(f"{value:.1f}" for value in results[:-1])


def benchmark_scenes(scenes, has_near_talker):
    """Print a table, and return results of shape (scene, method, interval or time)."""
    title = f"Echo removed in dB, {'with a near talker' if has_near_talker else 'far end only'}: "
    print_header(title + " / ".join(INTERVALS), "scene", "itlearn", "NLMS", "Kalman", "AEC3")
    results = []
    for name, (x, echo, noise, near) in scenes.items():
        signals = x, echo + noise + has_near_talker * near, echo
        results.append(
            [
                measure(run_itlearn, *signals),
                measure_peer(run_nlms, NLMS_SETTINGS[has_near_talker], *signals),
                measure_peer(run_kalman, KALMAN_SETTINGS, *signals),
                measure(partial(run_aec3, sample_rate=SAMPLE_RATE), *signals),
            ]
        )
        print_row(name, *map(format_attenuations, results[-1]))
    results = np.array(results)
    print_row("mean", *map(format_attenuations, results.mean(axis=0)))
    margins, target = results[:, 0] - results[:, 1:3].max(axis=1), 3 * has_near_talker
    status = format_target(f"at least {target}", margins.mean(axis=0)[:-1].min() >= target)
    print(
        f"\nAbove the better of NLMS and Kalman by {format_attenuations(margins.mean(axis=0))} dB "
        f"({status}), and by {format_attenuations(margins.min(axis=0))} in the worst scene"
    )
    return results


def benchmark_stereo():
    print_header("Stereo echo removed in dB", "near talker", "itlearn", "NLMS", "Kalman")
    x, echo, noise, near = make_scene(len(SCENES), *SCENES["speech, 0.3 s"], n_references=2)
    for has_near_talker in False, True:
        signals = x, echo + noise + has_near_talker * near, echo
        results = (
            measure(run_itlearn, *signals),
            measure_peer(run_nlms, NLMS_SETTINGS[has_near_talker][:4], *signals),
            measure_peer(run_kalman, KALMAN_SETTINGS[:6], *signals),
        )
        print_row("yes" if has_near_talker else "no", *map(format_attenuations, results))


def main():
    if not (DATA_DIRECTORY / "audio").is_dir():
        print("\nITLEARN_DATA has no audio, so acoustic echo is not measured.")
        return
    run_itlearn(np.arange(1000.0), np.arange(1000.0))  # compiles
    scenes = {name: make_scene(seed, *spec) for seed, (name, spec) in enumerate(SCENES.items())}
    results = np.vstack([benchmark_scenes(scenes, flag) for flag in (False, True)])
    benchmark_stereo()
    print_header("CPU time", "method", "ms per second of sound", "over itlearn", "target")
    times = 1000 * np.median(results[..., -1], axis=0) / DURATION
    for name, value in zip(("itlearn", "NLMS", "Kalman", "AEC3"), times, strict=True):
        status = format_target("2x", value >= 2 * times[0]) if name in ("NLMS", "Kalman") else ""
        print_row(name, value, value / times[0], status)
