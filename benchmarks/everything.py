"""Every public name and command, with each named method, at three sizes that nobody tuned on.

Growth is the time at ten times the reference size over the time at that size: 10 is linear.
Peers run at the reference size with their defaults, whatever their accuracy.
"""

import contextlib
import io
import re
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import mne
import numpy as np
import pandas as pd
import SimpleITK as sitk
import soundfile
import torch
from scipy import ndimage

import itlearn as itl
from benchmarks.calls import CASES
from benchmarks.harness import (
    format_duration,
    measure_peak_bytes,
    print_header,
    print_row,
    time_call,
)
from itlearn.cli import main as run_cli
from itlearn.cli._errors import UNTRUSTED_EXIT_STATUS

REFERENCE_SIZE = 10_000


class Data:
    """Four skewed clusters in four columns, a nonlinear target, and inputs derived from them."""

    def __init__(self, n_rows, directory):
        rng = np.random.default_rng(n_rows)
        self.labels = rng.integers(4, size=n_rows)
        self.X = rng.gamma(4, size=(n_rows, 4)) + 9 * rng.normal(size=(4, 4))[self.labels]
        self.x = self.X[:, 0].copy()
        self.y = np.sin(self.x / 4) + self.X[:, 1] / 9 + rng.gumbel(size=n_rows) / 4
        self.mixed = rng.standard_t(5, (n_rows, 4)) @ rng.normal(size=(4, 4))
        self.raw = mne.io.RawArray(self.mixed.T, mne.create_info(4, 100, "eeg"), verbose=False)
        self.signal = self.mixed[:, 0].copy()
        self.echo = np.convolve(self.signal, [0.2, 1, -0.4])[:n_rows] + rng.laplace(size=n_rows) / 9
        self.frame = pd.DataFrame(self.X, columns=list("abcd")).assign(y=self.y, label=self.labels)
        self.tensor = torch.tensor(self.X, dtype=torch.float32, requires_grad=True)
        self.lazy_X, self.lazy_y = (da.from_array(a, {0: n_rows // 4}) for a in (self.X, self.y))
        side = 2 * int(n_rows**0.5)
        self.image = (
            np.digitize(
                ndimage.gaussian_filter(rng.normal(size=(side, side)), side / 25), [-1e-3, 0, 2e-3]
            )
            + 1.0
        )
        self.moved = ndimage.rotate(5 - self.image, 25, reshape=False, order=1)
        self.directory = Path(directory)
        self.frame.to_csv(self.directory / "t.csv", index=False)
        self.frame.to_parquet(self.directory / "t.parquet")
        (self.directory / "parts").mkdir()
        for part in range(4):
            self.frame[part::4].to_parquet(self.directory / f"parts/{part}.parquet", index=False)
        sound = self.mixed / np.abs(self.mixed).max()
        soundfile.write(self.directory / "mixed.wav", sound, 8000, "FLOAT")
        for name, image in ("fixed", self.image), ("moving", self.moved):
            image = sitk.GetImageFromArray(image.astype(np.float32))
            sitk.WriteImage(image, self.directory / f"{name}.tif")
        sitk.WriteTransform(sitk.Euler2DTransform((0, 0), 0.1), self.directory / "t.tfm")
        self.density = itl.ParzenDensity(1.0).fit(self.X)
        itl.save(
            itl.LinearRegressor("mse").fit(self.frame[list("abcd")], self.y),
            self.directory / "m.itl",
        )

    def save_and_load(self):
        itl.save(self.density, self.directory / "d.itl")
        return itl.load(self.directory / "d.itl")

    def run_command(self, line):
        with (
            contextlib.chdir(self.directory),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            assert run_cli(line.split()) in (0, UNTRUSTED_EXIT_STATUS), err.getvalue()


def main(pattern=""):
    warnings.simplefilter("ignore")
    sizes = (REFERENCE_SIZE // 30, REFERENCE_SIZE, 10 * REFERENCE_SIZE)
    print_header(
        "Everything", "call", *(f"{n:,} rows" for n in sizes), "growth", "peak MB", "peer", "speed"
    )
    with contextlib.ExitStack() as stack:
        datasets = [Data(n, stack.enter_context(tempfile.TemporaryDirectory())) for n in sizes]
        for name, call, peer in (case for case in CASES if re.search(pattern, case[0])):
            call(datasets[0]), call(datasets[1])
            times = [time_call(partial(call, data), 0.05)[1] for data in datasets]
            memory = measure_peak_bytes(partial(call, datasets[2])) / 1e6
            peer_time = time_call(partial(peer, datasets[1]), 0.05)[1] if peer else None
            comparison = (
                (format_duration(peer_time), f"{peer_time / times[1]:.2g}x") if peer else ("", "")
            )
            print_row(
                name,
                *map(format_duration, times),
                f"{times[2] / times[1]:.1f}",
                f"{memory:.0f}",
                *comparison,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
