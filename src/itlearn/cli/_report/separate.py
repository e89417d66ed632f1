"""The result of `itlearn separate` as text, JSON, a figure and an HTML report."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from itlearn import ICA
from itlearn.cli._commands.separate_fit import Separation
from itlearn.cli._errors import format_names
from itlearn.cli._report.formatting import TextTable, format_number
from itlearn.cli._typing import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from itlearn.cli._report.html import HtmlReport

_MAX_PLOTTED_SIGNALS = 32
_MIN_PLOTTED_WINDOWS = 10_000
_MAX_SPECTROGRAM_SAMPLES = 2**17
_MIN_REPORTED_DEPENDENCE = 5e-4  # less rounds to 0


class Overview(NamedTuple):
    """What one pass over all rows gives. The signals are decimated, and exclude the artifacts."""

    peaks: dict[str, float]  # the largest magnitude of each source
    row_indices: Any
    channels: Floats
    sources: Floats


class SeparationResult:
    """The presentation of a `Separation`."""

    def __init__(self, separation: Separation) -> None:
        self.separation, self.names = separation, separation.names
        self.channels, self.model = separation.channels, separation.model
        self.method = self.model.method if isinstance(self.model, ICA) else "convolutive"

    @cached_property
    def overview(self) -> Overview:
        """Read every row, and keep the minimum and the maximum of short windows."""
        window_length = max(len(self.channels.values) // _MIN_PLOTTED_WINDOWS, 1)
        artifact_indices = self.separation.artifact_indices
        peaks, parts = np.zeros(len(self.names)), []
        for rows, values, sources in self.separation.iter_blocks("Scanning"):
            peaks = np.maximum(peaks, np.abs(sources).max(axis=0))
            indices = np.arange(rows.start, rows.stop)
            # An artifact would dominate the range of the axis.
            is_plotted = ~np.isin(indices, artifact_indices)
            columns = indices[:, None], values, sources
            parts.append(
                [_decimate(x[is_plotted, :_MAX_PLOTTED_SIGNALS], window_length) for x in columns]
            )
        indices, values, sources = map(np.concatenate, zip(*parts, strict=True))
        return Overview(dict(zip(self.names, peaks, strict=True)), indices[:, 0], values, sources)

    def to_dict(self) -> dict[str, Any]:
        model = self.model
        result = {
            "method": self.method,
            "samples": len(self.channels.values),
            "channels": self.channels.names,
            "time_columns": list(self.channels.time_columns),
            "sources": self.names,
            "mean": model.mean_.tolist(),
            "dependence": model.dependence_.tolist(),
        }
        if dependence := self.separation.dependence:
            result["envelope_correlation"] = dependence._asdict()
            result["separated"] = dependence.is_separated
        if not isinstance(model, ICA):
            return result | {"frame_length": model.frame_length_}
        return result | {
            "rank": model.rank_,
            "unmixing": model.components_.tolist(),
            "mixing": model.mixing_.tolist(),
            "gaussian": model.gaussian_.tolist(),
            "glitches": self.separation.artifact_indices,
            "iterations": model.n_iter_,
        }

    def summarize(self) -> list[str | TextTable]:
        model, channels, dependence = self.model, self.channels, self.separation.dependence
        noun = "source" if not dependence or dependence.is_separated else "unseparated output"
        text = (
            f"{len(self.names)} {noun}(s) from {len(channels.names)} channels of "
            f"{len(channels.values):,} samples, by {self.method}"
        )
        if isinstance(model, ICA):
            text, table = f"{text}.", self._tabulate_instantaneous(model)
        else:
            text += f" ICA with frames of {model.frame_length_:,} samples."
            table = self._tabulate_convolutive()
        if channels.time_columns:
            text += f" Taken for time, not a channel: {format_names(list(channels.time_columns))}."
        if dependence:
            text += (
                f" Envelope correlation: {dependence.channels:.2f} before, "
                f"{dependence.sources:.2f} after."
            )
        return [text, table]

    def _tabulate_instantaneous(self, model: ICA) -> TextTable:
        variances = model.covariance_.diagonal()
        # Each source's fraction of each channel's variance.
        fractions = model.mixing_.T**2 / np.where(variances > 0, variances, np.inf)
        rows = []
        for index, source in enumerate(self.separation.sources.T):
            excess_kurtosis = np.mean(np.square(np.delete(source, model.glitches_)) ** 2) - 3
            rows.append(
                (
                    self.names[index] + " (Gaussian)" * bool(model.gaussian_[index]),
                    f"{fractions[index].sum() / np.count_nonzero(variances):.1%}",
                    self.channels.names[fractions[index].argmax()],
                    format_number(excess_kurtosis, 3),
                    self._format_largest_dependence(index),
                )
            )
        header = ["", "variance", "strongest in", "excess kurtosis", "most dependence (nats)"]
        return TextTable(header, rows)

    def _tabulate_convolutive(self) -> TextTable:
        variances = self.separation.sources.var(axis=0)
        rows = [
            (name, f"{variances[k] / variances.sum():.1%}", self._format_largest_dependence(k))
            for k, name in enumerate(self.names)
        ]
        return TextTable(["", "variance", "largest envelope correlation"], rows)

    def _format_largest_dependence(self, index: int) -> str:
        dependence = self.model.dependence_[index]
        if dependence.max() <= _MIN_REPORTED_DEPENDENCE:
            return "0"
        return f"{dependence.max():.3f} with {self.names[dependence.argmax()]}"

    def save_figure(self, path: Path, figure_format: str) -> None:
        from itlearn.cli._report.html import open_figure

        with open_figure(path, figure_format, 2, self._figure_height) as axes:
            self._plot_signals(axes)

    def build_report(self) -> "HtmlReport":
        from itlearn.cli._report.html import HtmlReport

        report, dependence = HtmlReport("Independent sources"), self.separation.dependence
        if dependence and not dependence.is_clean:
            report.add_blocks(f"Warning: {dependence.describe_failure()}.")
        report.add_blocks(*self.summarize())
        caption = "Left: the channels. Right: the sources. Each is scaled to its own range."
        with report.add_figure(2, caption, self._figure_height) as axes:
            self._plot_signals(axes)
        if isinstance(self.model, ICA):
            self._add_matrices(report, self.model)
        else:
            self._add_spectrograms(report)
        return report

    def _add_matrices(self, report: "HtmlReport", model: ICA) -> None:
        from itlearn import plot

        caption = (
            "Left: the mixing matrix. Right: the remaining mutual information between the "
            "first sources, which is near 0 where they are independent."
        )
        plotted = slice(_MAX_PLOTTED_SIGNALS // 2)
        with report.add_figure(2, caption, max(4, self._figure_height * 0.6)) as (left, right):
            plot.mixing_map(left, model.mixing_, self.channels.names)
            left.tick_params(labelsize="x-small" if len(self.names) > 12 else "medium")
            plot.information_map(right, model.dependence_[plotted, plotted], self.names[plotted])

    def _add_spectrograms(self, report: "HtmlReport") -> None:
        from itlearn import plot

        channels, rows = self.channels, slice(_MAX_SPECTROGRAM_SAMPLES)
        sample_rate = channels.recording.sample_rate if channels.recording else 1
        caption = (
            "Spectrograms of the start of the fitted excerpt. Left: the channels. Right: the "
            "sources. Frequency runs upwards to half the sample rate, and the colours span 60 dB."
        )
        panels = (channels.excerpt, channels.names), (self.separation.sources, self.names)
        with report.add_figure(2, caption, self._figure_height) as axes:
            for ax, (values, names) in zip(axes, panels, strict=True):
                plot.stacked_spectrograms(ax, values[rows], names, sample_rate=sample_rate)

    @property
    def _figure_height(self) -> float:
        return max(4, 1.5 + 0.35 * min(len(self.channels.names), _MAX_PLOTTED_SIGNALS))

    def _plot_signals(self, axes: Sequence["Axes"]) -> None:
        from itlearn import plot

        channels, overview, dependence = self.channels, self.overview, self.separation.dependence
        label, times = "row", overview.row_indices
        if channels.recording:
            label, times = "seconds", times / channels.recording.sample_rate
        elif channels.time_columns:
            label, column = next(iter(channels.time_columns.items()))
            times = column[times]
        is_separated = not dependence or dependence.is_separated
        panels = (
            ("channels", overview.channels, channels.names),
            ("sources" if is_separated else "outputs, not separated", overview.sources, self.names),
        )
        for ax, (title, values, names) in zip(axes, panels, strict=True):
            n_plotted = values.shape[1]
            plot.stacked_signals(ax, values, names[:n_plotted], times=times, label=label)
            ax.set_title(title if n_plotted == len(names) else f"first {n_plotted} {title}")


def _decimate(values: Any, window_length: int) -> Any:
    """Return the minimum and then the maximum of each window of rows."""
    if window_length == 1 or not len(values):
        return values
    starts = np.arange(0, len(values), window_length)
    extremes = [ufunc.reduceat(values, starts) for ufunc in (np.minimum, np.maximum)]
    return np.hstack(extremes).reshape(2 * len(starts), -1)
