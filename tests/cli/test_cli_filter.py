import json
import sys
import tracemalloc
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import fftconvolve, lfilter, resample_poly

from itlearn import AdaptiveFilter
from itlearn.cli import main
from itlearn.cli._io import filter_signals

IMPULSE_RESPONSE = [0, 0.5, -0.25, 0.1]
TABLE_COMMAND = "filter data.csv --input u --desired y"


@pytest.fixture
def signals(rng, tmp_path, monkeypatch):
    """Write the same two signals to data.csv, to far.wav and mic.wav, and to both.wav."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(filter_signals, "_BLOCK_SIZE", 1000)
    x = 0.1 * rng.normal(size=4500)
    d = lfilter(IMPULSE_RESPONSE, 1, x) + 0.001 * rng.normal(size=len(x))
    d[::40] = 0.9
    x, d = stereo = np.round(np.array([x, d]) * 2**15) / 2**15
    pd.DataFrame({"note": "text", "u": x, "y": d}).to_csv("data.csv", index=False)
    for name, samples in ("far", x), ("mic", d), ("both", stereo.T):
        soundfile.write(f"{name}.wav", samples, 8000)
    return x, d


def run_command(capsys, command, status=0):
    assert main(command.split()) == status
    return capsys.readouterr()


def test_table_output_matches_the_library(signals, capsys):
    out, err = run_command(capsys, f"{TABLE_COMMAND} --taps 4 --json -o out.csv --report r.html")
    result = json.loads(out)
    assert (err, result["samples"]) == ("", 4500)
    assert_allclose(result["weights"], IMPULSE_RESPONSE, atol=0.001)
    assert result["median_reduction_db"] == pytest.approx(35, abs=1)
    written = np.loadtxt("out.csv", delimiter=",", skiprows=1).T
    assert_array_equal(written, AdaptiveFilter(4, recursive=True).process(*signals))
    assert "<img" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("files", ["far.wav mic.wav", "both.wav", "far.wav both.wav --desired 2"])
def test_wav_output_matches_the_library(files, signals, capsys):
    assert "256 taps" in run_command(capsys, f"filter {files} --no-recursive -o out.wav").out
    error, rate = soundfile.read("out.wav")
    assert (rate, soundfile.info("out.wav").subtype) == (8000, "PCM_16")
    assert_allclose(error, AdaptiveFilter(256).process(*signals).error.clip(-1, 1), atol=2**-14)


def test_resume_and_predict(signals, capsys):
    x, d = signals
    run_command(capsys, f"{TABLE_COMMAND} --taps 4 --save one.itl")
    out = run_command(capsys, "filter both.wav --resume one.itl --json").out
    expected = AdaptiveFilter(4, recursive=True).fit(np.tile(x, 2), np.tile(d, 2))
    assert_array_equal(json.loads(out)["weights"], expected.weights_)
    assert (
        "cannot change" in run_command(capsys, f"{TABLE_COMMAND} --resume one.itl --taps 5", 1).err
    )
    predictions = np.loadtxt(run_command(capsys, "predict one.itl data.csv").out.splitlines()[1:])
    assert_allclose(predictions, lfilter(IMPULSE_RESPONSE, 1, x), atol=0.001)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data.csv", "name two columns"),
        ("data.csv --input u --desired U", "cannot be both"),
        ("data.csv --input u --desired y -o out.wav", "from WAV input"),
        (
            "missing.csv --input u --desired y -o out.csv",
            "row 3001 (line 3002), column 'y' is empty",
        ),
        ("far.wav", "has one channel"),
        ("far.wav far.wav", "cannot be both"),
        ("far.wav both.wav", "--desired must be a channel"),
        ("far.wav data.csv", "as a WAV file"),
        ("far.wav absent.wav", "No such file"),
        ("far.wav fast.wav", "8,000 Hz, but fast.wav has 16,000"),
        ("both.wav mic.wav --input 1 --input 3", "--input must be a channel"),
        ("far.wav mic.wav --delay -1", "delay must be"),
        ("far.wav empty.wav", "has no samples"),
        ("far.wav nan.wav -o out.wav", "sample 3,001 of channel 1 is not finite"),
        ("far.wav mic.wav -o mic.wav", "also an input"),
        ("both.wav --taps 0 -o out.wav", "taps must be"),
    ],
)
def test_failures_name_the_cause_and_write_nothing(
    arguments, message, signals, run_failing_command
):
    x, d = signals
    with_nan = np.where(np.arange(len(d)) == 3000, np.nan, d)
    pd.DataFrame({"u": x, "y": with_nan}).to_csv("missing.csv", index=False)
    soundfile.write("nan.wav", with_nan, 8000, "FLOAT")
    for name, samples, rate in ("fast", d, 16000), ("empty", d[:0], 8000):
        soundfile.write(f"{name}.wav", samples, rate)
    assert message in run_failing_command(f"filter {arguments}")


def test_degenerate_input_is_reported(signals, capsys):
    x, d = signals
    soundfile.write("other.wav", x[::-1], 8000)
    assert "does not predict" in run_command(capsys, "filter other.wav mic.wav --taps 8").err
    Path("cut.wav").write_bytes(Path("both.wav").read_bytes()[:-4000])
    assert "shorter than its header" in run_command(capsys, "filter cut.wav --taps 8").err
    soundfile.write("loud.wav", np.where(d > 0.8, 0.999, d), 8000)
    assert "clipped" in run_command(capsys, "filter far.wav loud.wav --taps 8 -o out.wav").err
    with Path("data.csv").open("a") as file:
        file.write(f"Total,{x.sum()},{d.sum()}\n")
    assert "sum of the others" in run_command(capsys, f"{TABLE_COMMAND} -o never.csv", 1).err
    assert not Path("never.csv").exists()


@pytest.mark.parametrize("n_extra_samples", [-37, 37])
def test_finds_delay_and_length_of_a_stereo_echo(
    n_extra_samples, signals, rng, capsys, monkeypatch
):
    monkeypatch.setattr(filter_signals, "_EXCERPT_SECONDS", 4)
    far = 0.03 * rng.normal(size=(80_000, 2)) @ [[1, 0.8], [0, 0.6]]
    far[:34_000] = 0  # longer than an excerpt
    responses = rng.normal(size=(900, 2)) * np.exp(-np.arange(900) / 250)[:, None] / 15
    responses[0] = 0.5
    echo = fftconvolve(far, np.pad(responses, ((4000, 0), (0, 0))), axes=0).sum(axis=1)
    soundfile.write("far.wav", far, 8000)
    soundfile.write("mic.wav", echo[: len(far) + n_extra_samples], 8000)
    out, err = run_command(capsys, "filter far.wav mic.wav -o out.wav --json --report r.html")
    result = json.loads(out)
    assert (err, result["explanation"], result["taps"]) == ("", None, 1024)
    assert result["inputs"] == ["far.wav channel 1", "far.wav channel 2"]
    assert 3900 < result["delay"] <= 4000
    error = soundfile.read("out.wav")[0]
    assert len(error) == len(far) + n_extra_samples
    assert error[-8000:].std() < 0.003 * echo[-8000:].std()


def test_every_input_is_used(signals, rng, capsys):
    table = pd.DataFrame(rng.normal(size=(2000, 3)), columns=list("abc"))
    table.assign(y=table @ [1, 2, 3]).to_csv("data.csv", index=False)
    command = "filter data.csv --input a --input b --input c --desired y --taps 2"
    weights = json.loads(run_command(capsys, f"{command} --json --save m.itl").out)["weights"]
    assert_allclose(weights, [[1, 2, 3], [0, 0, 0]], atol=1e-6)
    assert "(intercept)" in run_command(capsys, command).out
    predictions = np.loadtxt(run_command(capsys, "predict m.itl data.csv").out.splitlines()[1:])
    assert_allclose(predictions, table @ [1, 2, 3], atol=1e-5)
    assert "3 input(s), not 1" in run_command(capsys, "filter both.wav --resume m.itl", 1).err


@pytest.mark.parametrize(
    ("arguments", "explanation"),
    [
        ("late.wav far.wav", "far.wav leads late.wav by 400 samples (50.0 ms)"),
        ("far.wav late.wav --delay 0", "the delay is 400 samples"),
        ("silent.wav mic.wav", "silent.wav is constant or silent"),
        ("far.wav short.wav", "100 samples are too few"),
        ("short.wav mic.wav", "short.wav ends after 100 of 4,500"),
        ("far.wav talk.wav", "such as a near talker"),
        ("far.wav noisy.wav", "no fixed linear function"),
    ],
)
def test_says_why_it_removed_little(arguments, explanation, signals, rng, capsys):
    x, noise = signals[0], 0.1 * rng.normal(size=4500)
    talk = x + noise * (np.arange(4500) % 1000 < 700)
    recordings = {"late": np.roll(x, 400), "silent": 0 * x, "short": x[:100], "talk": talk}
    for name, samples in (recordings | {"noisy": x + noise}).items():
        soundfile.write(f"{name}.wav", samples, 8000)
    assert explanation in " ".join(run_command(capsys, f"filter {arguments} --taps 8").out.split())


def test_wav_without_soundfile(signals, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    assert "itlearn[audio]" in run_command(capsys, "filter both.wav", 1).err


@pytest.mark.parametrize("command", [TABLE_COMMAND, "filter both.wav -o out.wav"])
def test_memory_is_a_fraction_of_the_signals(command, signals, capsys, monkeypatch):
    monkeypatch.setattr(filter_signals, "_MAX_EXCERPT_SAMPLES", 2000)
    monkeypatch.setattr(filter_signals, "_TABLE_EXCERPT_ROWS", 1000)
    run_command(capsys, command)  # imports and compiles
    stereo = np.tile(signals, 80).T
    soundfile.write("both.wav", stereo, 8000)
    duckdb.sql("SELECT sin(range) u, 2 * u y FROM range(360000)").write_parquet("data.parquet")
    tracemalloc.start()
    run_command(capsys, command.replace(".csv", ".parquet") + " --taps 4")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stereo.nbytes / 4


@pytest.mark.parametrize(
    ("options", "min_attenuation_db"), [("", 30), ("--no-recursive --taps 128", 20)]
)
def test_cancels_echo_during_double_talk(options, min_attenuation_db, real_data, signals, capsys):
    far, near = (
        resample_poly(soundfile.read(real_data / f"audio/speech_libri_{clip}.wav")[0], 1, 2)
        for clip in (198, 3436)
    )
    echo = lfilter(pd.read_csv(real_data / "sysid/g168_echo_path_d5.csv").h, 1, far)
    near *= echo.std() / near.std()
    soundfile.write("far.wav", far, 8000)
    soundfile.write("mic.wav", echo + near, 8000, "FLOAT")
    run_command(capsys, f"filter far.wav mic.wav -o clean.wav {options}")
    residual_echo = soundfile.read("clean.wav")[0] - near
    assert (
        10 * np.log10(np.sum(echo[40_000:] ** 2) / np.sum(residual_echo[40_000:] ** 2))
        > min_attenuation_db
    )
