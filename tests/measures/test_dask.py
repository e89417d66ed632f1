import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_helpers import make_dask_array, make_dask_frame

import itlearn as itl

pytestmark = pytest.mark.usefixtures("small_dask_sample")


N_SAMPLES = 40_000


@pytest.mark.parametrize("bandwidth", [{}, {"bandwidth": 0.3}])
def test_measures_agree_with_numpy(rng, bandwidth):
    x, z, noise = rng.normal(size=(3, N_SAMPLES))
    y, kind = x + z + noise, np.where(x + noise > 0, "up", "down")
    cases = [
        (itl.entropy, [np.c_[x, y]], {}),
        (itl.entropy, [x.round(1)], {"alpha": 2}),
        (itl.conditional_entropy, [y, x], {}),
        (itl.mutual_information, [x, y], {}),
        (itl.mutual_information, [x, y > 0], {"kind": "cauchy_schwarz"}),
        *(
            (itl.divergence, [x, y[:30_000] / 1.5], {"kind": k})
            for k in ("kl", "jensen_shannon", "euclidean")
        ),
    ]
    tolerance = {"abs": 1e-4 if bandwidth else 6e-3}
    for function, inputs, keywords in cases:
        keywords |= {"method": "parzen", **bandwidth}
        value, expected = (
            function(*map(make_dask_array, inputs), **keywords),
            function(*inputs, **keywords),
        )
        assert value == pytest.approx(expected, **tolerance)
        assert value.stderr == pytest.approx(expected.stderr, rel=0.6)
    table = make_dask_frame(x=x, kind=kind, z=z)
    value = itl.mutual_information(table["x"], table["kind"], given=z, **bandwidth, method="parzen")
    assert value == pytest.approx(
        itl.mutual_information(x, kind, given=z, **bandwidth, method="parzen"), **tolerance
    )


def test_scores_and_matrix(rng):
    x, noise = rng.normal(size=(2, N_SAMPLES))
    table = pd.DataFrame({"x": x, "y": np.exp(x + noise), "sign": noise > 0, "one": 1.0})
    table.loc[:5000, "y"] = np.nan
    lazy = dd.from_pandas(table, npartitions=3)
    matrix = itl.mutual_information_matrix(lazy, nan_policy="omit")
    pd.testing.assert_frame_equal(
        matrix, itl.mutual_information_matrix(table, nan_policy="omit"), atol=0.015
    )
    scores = itl.mutual_information_scores(lazy[["x", "sign"]], lazy["y"], nan_policy="omit")
    np.testing.assert_allclose(scores, matrix.loc["y", ["x", "sign"]], atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "transform", "shift", "expected"),
    [
        ("kl", np.exp, 0, 0),
        ("renyi", np.exp, 0, 0),
        ("renyi", np.exp, 1, 1),
        ("kl", np.array, 6, 18),
    ],
)
def test_divergence_with_heavy_tails_or_little_overlap(rng, kind, transform, shift, expected):
    p, q = (da.from_array(transform(rng.normal(mean, size=100_000)), 50_000) for mean in (0, shift))
    assert itl.divergence(p, q, kind=kind) == pytest.approx(expected, rel=0.1, abs=0.01)


def test_auto_resolves_structure_that_kernels_oversmooth(rng):
    """Given x, y is Gaussian."""
    x, noise = rng.normal(size=(2, 100_000))
    y = np.sin(5 * x) + noise / 10
    noise_entropy = np.log(2 * np.pi * np.e / 100) / 2
    lazy = [da.from_array(column, 50_000) for column in (x, y)]
    assert itl.conditional_entropy(*lazy[::-1]) == pytest.approx(noise_entropy, abs=0.05)
    assert itl.mutual_information(*lazy) == pytest.approx(itl.entropy(y) - noise_entropy, abs=0.05)
    assert itl.mutual_information(*lazy, method="parzen").method == "parzen"


def reorder_by_set_index(frame):
    return frame.set_index("key")


def reorder_by_merge(frame):
    lookup = dd.from_pandas(pd.DataFrame({"key": np.arange(500), "extra": 1.0}), npartitions=2)
    return frame.merge(lookup, on="key", broadcast=False)


def reorder_by_shuffle(frame):
    return frame.shuffle("key")


def reorder_by_disk_shuffle(frame):
    return frame.shuffle("key", shuffle_method="disk")


@pytest.mark.parametrize(
    "reorder", [reorder_by_set_index, reorder_by_merge, reorder_by_shuffle, reorder_by_disk_shuffle]
)
def test_rows_stay_paired_after_a_shuffle(rng, reorder):
    x, noise = rng.normal(size=(2, 12_000))
    y, label = x + noise, np.where(x > 0, "up", "down")
    frame = reorder(make_dask_frame(x=x, y=y, label=label, key=rng.integers(500, size=len(x))))
    for name, values in {"x": x, "label": label}.items():
        assert itl.mutual_information(frame[name], frame["y"], bandwidth=0.3) == pytest.approx(
            itl.mutual_information(values, y, bandwidth=0.3), abs=1e-3
        )
    assert itl.conditional_entropy(frame["y"], frame["label"]) == pytest.approx(
        itl.conditional_entropy(y, label), abs=0.03
    )
    scores = itl.mutual_information_scores(frame[["x", "label"]], frame["y"])
    expected = [itl.mutual_information(values, y) for values in (x, label)]
    np.testing.assert_allclose(scores, expected, atol=0.03)


def test_fully_sampled_input_gives_the_in_memory_estimate(rng):
    x = rng.normal(size=(500, 4))
    assert itl.entropy(make_dask_array(x)) == pytest.approx(itl.entropy(x))


@pytest.mark.parametrize("is_q_lazy", [False, True])
def test_divergence_matches_labels_between_samples(rng, is_q_lazy):
    p = rng.choice(["b", "c"], 10_000, p=[0.8, 0.2])
    q = rng.choice(["c", "a", "b"], 10_000)
    lazy_p, lazy_q = (make_dask_frame(label=labels)["label"] for labels in (p, q))
    value = itl.divergence(lazy_p, lazy_q if is_q_lazy else q, kind="jensen_shannon")
    assert value == pytest.approx(itl.divergence(p, q, kind="jensen_shannon"), abs=0.01)


def test_dates_and_durations_are_seconds(rng):
    seconds = (1.6e9 + 1e6 * rng.normal(size=12_000)).round()
    dates = seconds.astype(int).astype("datetime64[s]").astype("datetime64[ms]")
    frame = make_dask_frame(date=pd.DatetimeIndex(dates, tz="UTC"), duration=dates - dates[0])
    for values in frame["date"], frame["duration"], make_dask_array(dates):
        assert itl.entropy(values) == pytest.approx(itl.entropy(seconds), abs=0.02)


def test_unsupported_option_is_rejected(rng):
    with pytest.raises(ValueError, match="leave_one_out"):
        itl.entropy(make_dask_array(rng.normal(size=100)), leave_one_out=True)
