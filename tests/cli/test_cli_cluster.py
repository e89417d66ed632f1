import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from itlearn.cli import main


@pytest.fixture
def frame(rng):
    group = rng.choice(3, 400)
    x = rng.normal(size=(400, 2)) + np.array([[0, 0], [10, 0], [4, 10]])[group]
    return pd.DataFrame({"cluster": [f"g{g}" for g in group], "<b>": x[:, 0], "y": 1e4 * x[:, 1]})


@pytest.fixture
def run_cluster(frame, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("t.csv", index=False)

    def run_cluster(*args):
        status = main(["cluster", "t.csv", "--ignore", "cluster", *args])
        return status, *capsys.readouterr()

    return run_cluster


@pytest.mark.parametrize(
    ("options", "added_columns"),
    [
        ([], []),
        (["-n", "3"], []),
        (["-m", "mixture"], ["probability_2"]),
        (["-m", "mixture", "-n", "3", "--criterion", "nec"], ["probability_2"]),
        (["-m", "quantizer", "-n", "3"], []),
        (["-m", "map", "--shape", "1x3"], ["map_row_2", "map_column_2"]),
    ],
)
def test_output_appends_labels_to_input_columns(
    run_cluster, frame, tmp_path, options, added_columns
):
    status, stdout, _ = run_cluster(
        *options, "-o", "o.csv", "--report", "r.html", "--save", "m.itl", "--json"
    )
    written, result = pd.read_csv("o.csv"), json.loads(stdout)
    assert status == 0
    assert list(written) == [*frame, "cluster_2", *added_columns]
    pd.testing.assert_frame_equal(written[list(frame)], frame)
    assert adjusted_rand_score(frame["cluster"], written["cluster_2"]) == 1
    medians = written.groupby("cluster_2")["y"].median()
    assert [c["median"]["y"] for c in result["clusters"]] == pytest.approx(list(medians))
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<img" in html
    assert "<b>" not in html
    assert main(["predict", "m.itl", "t.csv", "-o", "p.csv"]) == 0
    assert pd.read_csv("p.csv")["prediction"].equals(written["cluster_2"])


def test_text_columns_are_clustered_and_predicted(frame, run_cluster, run_failing_command, capsys):
    assert main(["cluster", "t.csv", "-o", "o.csv", "--save", "m.itl", "--report", "r.html"]) == 0
    assert "g1 (100%)" in capsys.readouterr().out
    labels = pd.read_csv("o.csv")["cluster_2"]
    assert adjusted_rand_score(frame["cluster"], labels) == 1
    frame.iloc[:, ::-1].to_csv("reordered.csv", index=False)
    assert main(["predict", "m.itl", "reordered.csv", "-o", "p.csv"]) == 0
    assert pd.read_csv("p.csv")["prediction"].equals(labels)
    assert "--ignore cluster" in run_failing_command("cluster t.csv -m mixture")
    frame.assign(name=[f"n{i}" for i in range(400)]).to_csv("named.csv", index=False)
    assert "--ignore name" in run_failing_command("cluster named.csv")


def test_selection_scores_are_reported(run_cluster, tmp_path):
    assert "3 Gaussians. That number has the lowest score" in run_cluster("-m", "mixture")[1]
    scores = json.loads(run_cluster("--json", "--plot", "p.png")[1])["scores"]
    assert max(scores, key=scores.get) == "3"
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--shape 3x3", 2, "--shape does not apply"),
        ("-m map -n 3", 2, "--clusters does not apply"),
        ("-m map --shape big", 2, "such as 15x10"),
        ("-m mixture --criterion aic", 1, "criterion must be"),
        ("-m quantizer -n 500", 1, "only 400 distinct"),
        ("--ignore <b>,y", 1, "no column left"),
        ("--save t.csv", 1, "also an input"),
    ],
)
@pytest.mark.usefixtures("run_cluster")
def test_invalid_option_is_reported(run_failing_command, options, status, message):
    assert message in run_failing_command(
        f"cluster t.csv --ignore cluster -o o.csv {options}", status
    )


@pytest.mark.parametrize("method", ["divergence", "mixture"])
@pytest.mark.parametrize(("name", "sizes"), [("old_faithful", [175, 97]), ("galaxies", [72, 7, 3])])
def test_cluster_sizes_on_classic_datasets(real_data, capsys, method, name, sizes):
    main(["cluster", str(real_data / "mixtures" / f"{name}.csv"), "-m", method, "--json"])
    assert [c["rows"] for c in json.loads(capsys.readouterr().out)["clusters"]] == sizes
