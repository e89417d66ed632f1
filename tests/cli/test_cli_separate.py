import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from separation_helpers import make_room_mixture

import itlearn as itl
from itlearn.cli import main

NAMES = ["<b>left</b>", "$\\right$"]


@pytest.fixture
def sources(rng, tmp_path, monkeypatch):
    """Return two sources, and write their mixture to data.csv, both.wav, a.wav and b.wav."""
    monkeypatch.chdir(tmp_path)
    sources = np.column_stack([rng.laplace(size=3000), rng.uniform(-2, 2, 3000)])
    x = sources @ [[0.05, 0.02], [0.03, 0.06]]
    pd.DataFrame(x, columns=NAMES).assign(t=np.arange(3000) / 8).to_csv("data.csv", index=False)
    for name, audio in ("a", x[:, 0]), ("b", x[:, 1]), ("both", x):
        soundfile.write(f"{name}.wav", audio, 8000)
    return sources


def run_separate(capsys, command, expected_status=0):
    assert main(["separate", *command.split()]) == expected_status
    return capsys.readouterr()


def assert_recovered(estimated, sources):
    assert np.abs(np.corrcoef(estimated.T, sources.T)[:2, 2:]).max(axis=0).min() > 0.999


def test_time_column_is_copied_to_the_output(sources, capsys):
    text = run_separate(capsys, "data.csv -o out.csv --report out.html --save model --json").out
    result, written, data = json.loads(text), pd.read_csv("out.csv"), pd.read_csv("data.csv")
    assert (result["channels"], result["time_columns"]) == (NAMES, ["t"])
    assert_allclose(written.pop("t"), data.pop("t"))
    assert_recovered(written.to_numpy(), sources)
    assert_allclose(written @ np.transpose(result["mixing"]) + result["mean"], data, atol=1e-12)
    assert_allclose(itl.load("model").transform(data), written, atol=1e-12)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert "&lt;b&gt;left" in Path("out.html").read_text(encoding="utf-8")
    assert main(["predict", "model", "data.csv", "-o", "again.csv"]) == 0
    assert_allclose(pd.read_csv("again.csv"), written, atol=1e-12)


@pytest.mark.parametrize("inputs", ["both.wav", "a.wav b.wav"])
def test_audio_is_written_without_clipping(inputs, sources, capsys):
    assert not run_separate(capsys, f"{inputs} -o out.wav").err
    audio, rate = soundfile.read("out.wav")
    assert rate == 8000
    assert_allclose(np.abs(audio).max(axis=0), 0.9, atol=1e-3)
    assert_recovered(audio, sources)


def test_artifact_is_reported_and_excluded_from_the_summary(sources, capsys):
    data = pd.read_csv("data.csv")
    data.loc[40, NAMES] = 1e7, -3e7
    data.to_csv("data.csv", index=False)
    result = run_separate(capsys, "data.csv -o out.csv")
    assert "1 outlying row" in result.err
    assert "e+" not in result.out
    assert_recovered(pd.read_csv("out.csv").to_numpy()[41:, 1:], sources[41:])


def test_split_writes_a_file_for_each_source(sources, capsys):
    run_separate(capsys, "both.wav -o out.wav --split")
    assert_recovered(np.column_stack([soundfile.read(f"out-{k}.wav")[0] for k in (1, 2)]), sources)
    assert not Path("out.wav").exists()


def test_long_room_recording_is_separated_block_by_block(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("itlearn.cli._commands.separate_data._MAX_EXCERPT_FRAMES", 32_000)
    monkeypatch.setattr("itlearn.cli._commands.separate_fit._BLOCK_VALUES", 1000)
    x, images = make_room_mixture(n_samples=40_000)
    soundfile.write("room.wav", x, 8000, "DOUBLE")
    output = run_separate(capsys, "room.wav -o out.wav --save model --report out.html --json")
    result, written = json.loads(output.out), soundfile.read("out.wav")[0]
    assert (result["method"], result["separated"], output.err) == ("convolutive", True, "")
    assert np.abs(np.corrcoef(written.T, images.T)[:2, 2:]).max(axis=0).min() > 0.95
    expected = itl.load("model").transform(x)
    assert_allclose(written, 0.9 * expected / np.abs(expected).max(axis=0), atol=1e-12)


def test_unseparated_sound_exits_with_3_but_a_table_does_not(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # The source moves every 2,000 samples, so no filter cancels it.
    x = np.vstack([make_room_mixture(1, 2, 2000, seed)[0] for seed in range(10)])
    soundfile.write("moving.wav", x, 8000, "DOUBLE")
    output = run_separate(capsys, "moving.wav -o out.csv", expected_status=3)
    assert "not separated" in output.err
    assert "2 unseparated output(s)" in output.out
    assert len(pd.read_csv("out.csv")) == len(x)
    pd.DataFrame(x, columns=["a", "b"]).to_csv("moving.csv", index=False)
    assert "by parzen" in run_separate(capsys, "moving.csv").out


def test_duplicate_channel_is_reported(sources, capsys):
    assert "3 channels have rank 2" in run_separate(capsys, "both.wav a.wav").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("a.wav fast.wav -o out.wav", "8,000 Hz, but fast.wav has 16,000"),
        ("a.wav short.wav -o out.wav", "3,000 samples, but short.wav has 10"),
        ("a.wav -o out.wav", "two or more channels"),
        ("both.wav -n 3 -o out.wav", "rank 2"),
        ("both.wav -o both.wav", "also an input"),
        ("both.wav --ignore x", "columns of one table"),
        ("both.wav --method jade", "method must be one of"),
        ("data.csv -o out.wav", "name a .csv"),
        ("data.csv a.wav", "as a WAV file"),
        ("text.csv", "--ignore note"),
    ],
)
def test_invalid_input_reports_an_error_and_writes_nothing(
    command, message, sources, run_failing_command
):
    soundfile.write("fast.wav", sources[:, 0] / 20, 16000)
    soundfile.write("short.wav", sources[:10, 0] / 20, 8000)
    pd.read_csv("data.csv").assign(note="text").to_csv("text.csv", index=False)
    assert message in run_failing_command(f"separate {command}")


def test_decimated_plot_preserves_spikes():
    signal = np.zeros(10**6)
    signal[123_457] = 1
    times, heights = itl.plot.stacked_signals(Figure().subplots(), signal).lines[0].get_data()
    assert len(times) <= 5000
    assert times[heights.argmin()] == pytest.approx(123_457, abs=400)
