"""The output of `itlearn select`: JSON, text and a figure."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import itlearn
from itlearn.cli._errors import escape_control_characters
from itlearn.cli._report.formatting import TextTable

if TYPE_CHECKING:  # Matplotlib is slow to import, and only figures need it
    from matplotlib.axes import Axes

    from itlearn.cli._report.html import HtmlReport


class SelectionReport:
    """An `InformationSelector` that has been fitted to the columns `names`."""

    def __init__(
        self,
        selector: "itlearn.InformationSelector",
        names: list[str],
        target: str,
        n_rows: int,
        in_bits: bool,
    ) -> None:
        self.selector, self.names, self.target, self.n_rows = selector, names, target, n_rows
        self.selected_names = [names[index] for index in selector.selected_]
        self.unit, self._base = "bits" if in_bits else "nats", 2 if in_bits else None
        self.gains = selector.gains_ / math.log(self._base or math.e)
        self._figure_height = 1.2 + 0.25 * min(max(len(self.gains), 4), 40)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output, with the features in order of selection."""
        return {
            "target": self.target,
            "rows": self.n_rows,
            "candidates": len(self.names),
            "criterion": self.selector.criterion,
            "unit": self.unit,
            "selected": self.selected_names,
            "gains": self.gains.tolist(),
        }

    def summarize(self) -> list[str | TextTable]:
        """Return the gain of each step, for the terminal."""
        subject = f"{len(self.names):,} columns for {self.target}, from {self.n_rows:,} rows"
        if not self.selected_names:
            return [f"Selected none of {subject}: none has significant information about it."]
        steps = zip(self.selected_names, self.gains, self.gains.cumsum(), strict=True)
        rows = [[name, f"{gain:.3f}", f"{total:.3f}"] for name, gain, total in steps]
        return [
            f"Selected {len(rows)} of {subject}.",
            TextTable(["feature", f"gain ({self.unit})", "total"], rows),
            "Each gain is given the features above it. A pair's gain goes to its second feature.",
        ]

    def write_figure(self, path: Path, figure_format: str) -> None:
        """Write the bar chart of the gains."""
        from itlearn.cli._report.html import open_figure

        with open_figure(path, figure_format, 1, self._figure_height) as (ax,):
            self._plot_gains(ax)

    def build_report(self, table_name: str) -> "HtmlReport":
        """Build an HTML report with the figure and the summary."""
        from itlearn.cli._report.html import HtmlReport

        report = HtmlReport(f"Features of {table_name}")
        caption = f"The information about {self.target} that each feature adds"
        with report.add_figure(1, caption, self._figure_height) as (ax,):
            self._plot_gains(ax)
        report.add_blocks(*self.summarize())
        return report

    def _plot_gains(self, ax: "Axes") -> None:
        names = list(map(escape_control_characters, self.names))
        itlearn.plot.selection_gains(ax, self.selector, names, base=self._base)
