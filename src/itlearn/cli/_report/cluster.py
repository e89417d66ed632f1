"""The result of `itlearn cluster`, as table columns, JSON, text and a figure."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from itlearn import plot
from itlearn.cli._errors import escape_control_characters
from itlearn.cli._report.formatting import TextTable, format_number
from itlearn.cli._report.html import HtmlReport, open_figure
from itlearn.cli._typing import Floats

Columns = Mapping[str, NDArray[Any]]
_MAX_LISTED_CLUSTERS, _MAX_LISTED_FEATURES = 30, 6  # in the text summary
_FIGURE_HEIGHT = 4.2


class ClusteringResult(ABC):
    """The output for a `model` that was fitted to the rows of `frame`."""

    n_panels = 2

    def __init__(self, model: Any, frame: Any) -> None:
        self.model, self.frame = model, frame
        self.text_features = list(getattr(model, "categories_", {}))
        self.numeric_features = [name for name in frame if name not in self.text_features]
        self.x = frame[self.numeric_features].to_numpy(float)
        self.display_names = [escape_control_characters(name) for name in self.numeric_features]
        self.labels, self.sizes = np.unique(model.labels_, return_counts=True)

    @abstractmethod
    def describe(self) -> list[str | TextTable]:
        """Describe the fitted model, and how its size was selected."""

    @abstractmethod
    def get_details(self) -> dict[str, Any]:
        """Return the method-specific fields of the JSON output."""

    @abstractmethod
    def draw(self, axes: list[Axes]) -> None:
        """Draw on `n_panels` axes."""

    def get_output_columns(self) -> Columns:
        """Return the output columns, with one value for each row."""
        return {"cluster": self.model.labels_}

    def append_columns(self, input_columns: Columns) -> Columns:
        """Return `input_columns` and the output columns, with a suffix if their names collide."""
        output_columns = self.get_output_columns()
        existing_names = {name.casefold() for name in input_columns}
        suffixes = (f"_{n}" if n > 1 else "" for n in count(1))
        suffix = next(
            s for s in suffixes if existing_names.isdisjoint(name + s for name in output_columns)
        )
        return {
            **input_columns,
            **{name + suffix: values for name, values in output_columns.items()},
        }

    @cached_property
    def medians(self) -> Floats:
        """The median of each cluster, with shape (n_clusters, n_features)."""
        by_label = self.x[np.argsort(self.model.labels_, kind="stable")]
        return np.array(
            [np.median(x, axis=0) for x in np.split(by_label, self.sizes.cumsum()[:-1])]
        )

    @cached_property
    def level_fractions(self) -> dict[str, Any]:
        """For each text feature, the fraction of each cluster (row) that has each level."""
        return {
            name: pd.crosstab(self.model.labels_, self.frame[name], normalize="index")
            for name in self.text_features
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output, which lists the non-empty clusters."""
        summaries = zip(
            self.labels.tolist(), self.sizes.tolist(), self.medians.tolist(), strict=True
        )
        clusters = [
            {
                "cluster": label,
                "rows": size,
                "median": dict(zip(self.numeric_features, row, strict=True)),
                "mode": {name: f.loc[label].idxmax() for name, f in self.level_fractions.items()},
            }
            for label, size, row in summaries
        ]
        fields = {"rows": len(self.x), "features": list(self.frame), "n_clusters": len(clusters)}
        return fields | self.get_details() | {"clusters": clusters}

    def summarize(self) -> list[str | TextTable]:
        """Return the description, followed by the size and the typical values of each cluster."""
        blocks = self.describe()
        if np.ptp(getattr(self.model, "scale_", 1)):
            blocks.insert(
                1, "The columns were rescaled; --no-scale keeps the units of measurements."
            )
        if len(self.labels) > _MAX_LISTED_CLUSTERS:
            return [*blocks, "--json gives the size and the medians of each."]
        cells, effect_sizes = self._summarize_features()
        largest = sorted(effect_sizes, key=lambda name: -effect_sizes[name])[:_MAX_LISTED_FEATURES]
        shown = [name for name in self.frame if name in largest]
        caption = "Medians" + " and most frequent levels" * bool(self.text_features)
        qualifier = "" if len(shown) == len(cells) else ", in the columns that differ most"
        rows = [
            [str(label), f"{size:,}", *(cells[name][index] for name in shown)]
            for index, (label, size) in enumerate(zip(self.labels, self.sizes, strict=True))
        ]
        return [*blocks, f"{caption}{qualifier}:", TextTable(["cluster", "rows", *shown], rows)]

    def _summarize_features(self) -> tuple[dict[str, list[str]], dict[str, float]]:
        """Return each feature's cell for each cluster, and its between-cluster over total std."""
        cells, effect_sizes = {}, {}
        for name, medians, std in zip(
            self.numeric_features, self.medians.T, self.x.std(axis=0), strict=True
        ):
            cells[name] = list(map(format_number, medians))
            effect_sizes[name] = medians.std() / (std or np.inf)
        for name, fractions in self.level_fractions.items():
            cells[name] = [f"{row.idxmax()} ({row.max():.0%})" for _, row in fractions.iterrows()]
            total_variance = 1 - np.square(fractions.mean()).sum()
            effect_sizes[name] = (fractions.var(ddof=0).sum() / (total_variance or np.inf)) ** 0.5
        return cells, effect_sizes

    def write_figure(self, path: Path, figure_format: str) -> None:
        """Write the figure to `path`."""
        with open_figure(path, figure_format, self.n_panels, _FIGURE_HEIGHT) as axes:
            self.draw(axes)

    def build_report(self, source: str) -> HtmlReport:
        """Build the HTML report for the input named `source`."""
        report, (caption, *rest) = HtmlReport(f"Clusters in {source}"), self.summarize()
        with report.add_figure(self.n_panels, str(caption), _FIGURE_HEIGHT) as axes:
            self.draw(axes)
        report.add_blocks(*rest)
        return report


class _ModelSelectionResult(ClusteringResult):
    """The result of a method that can select its number of clusters."""

    def describe_selection(
        self, headline: str, counts: Any, scores: Any, rule: str | None
    ) -> list[str | TextTable]:
        """Return `headline` and the scores near the selected count, unless `rule` is None."""
        if rule is None:
            return [f"{headline}, as asked."]
        index = int(np.abs(counts - len(self.labels)).argmin())
        window = slice(max(index - 3, 0), index + 4)
        digits = max(len(f"{scores[index]:.0f}") + 1, 4)
        table = TextTable(
            ["clusters", *map(str, counts[window])],
            [["score", *(format_number(score, digits) for score in scores[window])]],
        )
        return [f"{headline}. That number has the {rule}.", table]

    def get_score_fields(self, counts: Any, scores: Any) -> dict[str, Any]:
        """Return the criterion and the score of each count, for the JSON output."""
        by_count = dict(zip(counts.tolist(), scores.tolist(), strict=True))
        return {"criterion": self.model.criterion, "scores": by_count}


class _DivergenceResult(_ModelSelectionResult):
    def describe(self) -> list[str | TextTable]:
        model = self.model
        headline = f"{len(self.x):,} rows form {_format_count(len(self.labels), 'cluster')}"
        if model.n_clusters_ > 1:
            headline += f", {format_number(model.divergence_, 3)} nats apart"
        rule = "highest score, which counts the clusters whose boundaries are likely to be real"
        return self.describe_selection(
            headline, model.counts_, model.scores_, rule if model.n_clusters == "auto" else None
        )

    def get_details(self) -> dict[str, Any]:
        model = self.model
        return self.get_score_fields(model.counts_, model.scores_) | {
            "divergence": model.divergence_
        }

    def draw(self, axes: list[Axes]) -> None:
        columns = pd.get_dummies(self.frame, columns=self.text_features, dtype=float)
        names = [escape_control_characters(name) for name in columns]
        plot.clusters(axes[0], columns.to_numpy(), self.model.labels_, names=names)
        if self.model.n_clusters == "auto":
            plot.cluster_scores(axes[1], self.model.counts_, self.model.scores_)
        else:
            plot.cluster_embedding(axes[1], self.model)


class _MixtureResult(_ModelSelectionResult):
    def describe(self) -> list[str | TextTable]:
        model = self.model
        headline = f"{len(self.x):,} rows fit {_format_count(model.n_components_, 'Gaussian')}"
        rule = f"lowest score by the criterion {model.criterion!r}"
        blocks = self.describe_selection(
            headline, model.orders_, model.scores_, rule if model.n_components == "auto" else None
        )
        if (n_groups := model.n_clusters_) < model.n_components_:
            groups = ", ".join(map(str, model.clusters_))
            blocks.append(
                f"They overlap to form {_format_count(n_groups, 'group')}; in order: {groups}."
            )
        return blocks

    def get_details(self) -> dict[str, Any]:
        model, attributes = self.model, ("weights", "means", "covariances")
        fitted = {name: getattr(model, name + "_").tolist() for name in attributes}
        return self.get_score_fields(model.orders_, model.scores_) | fitted

    def get_output_columns(self) -> Columns:
        probabilities = self.model.predict_proba(self.x).max(axis=1).round(6)
        return {**super().get_output_columns(), "probability": probabilities}

    def draw(self, axes: list[Axes]) -> None:
        plot.mixture_components(axes[0], self.model, self.x, names=self.display_names)
        plot.mixture_scores(axes[1], self.model)


class _QuantizerResult(ClusteringResult):
    n_panels = 1

    @cached_property
    def quantization_error(self) -> float:
        return float(self.model.quantization_error(self.x))

    def describe(self) -> list[str | TextTable]:
        centers = _format_count(self.model.n_centers, "centre")
        return [
            f"{len(self.x):,} rows are coded by {centers}, at a mean distance of "
            f"{format_number(self.quantization_error, 3)}. The number is set by --clusters."
        ]

    def get_details(self) -> dict[str, Any]:
        centers, bandwidths = self.model.centers_.tolist(), self.model.widths_.tolist()
        return {
            "quantization_error": self.quantization_error,
            "centers": centers,
            "widths": bandwidths,
        }

    def draw(self, axes: list[Axes]) -> None:
        plot.codebook(axes[0], self.model, self.x, names=self.display_names)


class _MapResult(_QuantizerResult):
    n_panels = 2

    def describe(self) -> list[str | TextTable]:
        rows, columns = self.model.widths_.shape
        return [
            f"{len(self.x):,} rows lie on {len(self.labels):,} units of a {rows} x {columns} map, "
            f"at a mean distance of {format_number(self.quantization_error, 3)}. For "
            f"{self.model.topographic_error(self.x):.1%}, the two nearest units are not adjacent. "
            "The size is set by --shape."
        ]

    def get_details(self) -> dict[str, Any]:
        return {"topographic_error": self.model.topographic_error(self.x)} | super().get_details()

    def get_output_columns(self) -> Columns:
        rows, columns = np.unravel_index(self.model.labels_, self.model.widths_.shape)
        return {**super().get_output_columns(), "map_row": rows, "map_column": columns}

    def draw(self, axes: list[Axes]) -> None:
        super().draw(axes)
        plot.topographic_map(axes[1], self.model)


def _format_count(n_items: int, noun: str) -> str:
    return f"{n_items:,} {noun}{'s' * (n_items != 1)}"


RESULT_TYPES: dict[str, type[ClusteringResult]] = {
    "divergence": _DivergenceResult,
    "mixture": _MixtureResult,
    "map": _MapResult,
    "quantizer": _QuantizerResult,
}
