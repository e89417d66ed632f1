"""The result of `itlearn filter` as JSON, as text and as an HTML report."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from itlearn.cli._report.formatting import TextTable, format_number
from itlearn.filters import AdaptiveFilter, LearningCurve

if TYPE_CHECKING:
    from itlearn.cli._report.html import HtmlReport

_MAX_LISTED_WEIGHTS = 8


def format_delay(n_samples: int, sample_rate: int | None) -> str:
    duration = f" ({1000 * n_samples / sample_rate:.1f} ms)" if sample_rate else ""
    return f"{n_samples:,} samples{duration}"


@dataclass(frozen=True)
class FilterReport:
    """A filter after one pass over its signals, with its learning curve."""

    model: AdaptiveFilter
    curve: LearningCurve
    input_names: list[str]
    desired_name: str
    sample_rate: int | None
    explanation: str | None  # of a small reduction

    @property
    def input_name(self) -> str:
        return ", ".join(self.input_names)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `--json` prints."""
        model, (magnitude_db, power_db) = self.model, self.curve.reductions()
        return {
            "input": self.input_name,
            "inputs": self.input_names,
            "desired": self.desired_name,
            "samples": self.curve.samples,
            "criterion": str(model.criterion),
            "taps": model.taps,
            "delay": model.delay,
            "recursive": model.recursive,
            "weights": model.weights_.tolist(),
            "intercept": model.intercept_,
            "width": model.width_,
            "median_reduction_db": magnitude_db,
            "power_reduction_db": power_db,
            "explanation": self.explanation,
        }

    def summarize(self) -> list[str | TextTable]:
        """Return paragraphs of text, followed by a table of the largest weights."""
        model, weights = self.model, self.model.weights_.reshape(self.model.taps, -1)
        magnitudes = np.abs(weights).max(axis=1)
        indices = np.sort(np.argsort(-magnitudes, kind="stable")[:_MAX_LISTED_WEIGHTS])
        rows = [(str(model.delay + i), *map(format_number, weights[i])) for i in indices]
        headers = ["weight" if len(rows) == len(weights) else "largest weights"]
        if len(self.input_names) > 1:
            headers = self.input_names
        intercept_row = "(intercept)", format_number(model.intercept_), *[""] * (len(headers) - 1)
        delay = f" after a delay of {format_delay(model.delay, self.sample_rate)}"
        magnitude_db, power_db = (format_number(value, 3) for value in self.curve.reductions())
        remainder = "Noise and near-end speech remain in the error."
        if self.explanation:
            remainder = f"That is little: {self.explanation}."
        return [
            f"Filter from {self.input_name} to {self.desired_name} on {self.curve.samples:,} "
            f"samples by {model.criterion}: {model.taps:,} taps{delay if model.delay else ''}"
            f"{', recursive' if model.recursive is True else ''}.",
            "Reduction from the desired signal to the error, in dB over the second half: "
            f"{magnitude_db} in median magnitude, {power_db} in power. {remainder}",
            TextTable(["delay", *headers], [*rows, intercept_row]),
        ]

    def build_report(self) -> "HtmlReport":
        """Return the summary with plots of the learning curve and the impulse response."""
        from itlearn import plot
        from itlearn.cli._report.html import HtmlReport

        report = HtmlReport(f"Adaptive filter from {self.input_name} to {self.desired_name}")
        *paragraphs, weight_table = self.summarize()
        report.add_blocks(*paragraphs)
        caption = (
            "Left: the learning curve; the distance between the lines is the attenuation. "
            "Right: the final impulse response, which should decay before its last tap."
        )
        with report.add_figure(2, caption) as (left, right):
            plot.learning_curve(left, self.curve, rate=self.sample_rate)
            plot.impulse_response(
                right,
                self.model.weights_,
                rate=self.sample_rate,
                delay=self.model.delay,
                labels=self.input_names,
            )
        report.add_blocks(weight_table)
        return report
