"""Text, JSON and figure output of a motion correction."""

from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from itlearn import plot
from itlearn.cli._io.stored_image import StoredImage
from itlearn.cli._report.formatting import TextTable
from itlearn.imaging import MotionCorrection

_QUANTITIES = "translation", "rotation", "framewise_displacement"


def summarize_motion(result: MotionCorrection, frame: StoredImage) -> dict[str, Any]:
    """Return the fields that `--json` prints."""
    motion = result.parameters.filter(regex="|".join(_QUANTITIES))
    return {
        "n_frames": len(motion),
        "frame_size": frame.pixels.shape[2::-1][: frame.ndim],
        "unit": frame.unit,
        "untrusted_frames": np.flatnonzero(~result.trusted).tolist(),
        "parameters": motion.agg(["min", "mean", "max"]).to_dict(),
    }


def format_summary(summary: dict[str, Any]) -> list[str | TextTable]:
    """Format the result of `summarize_motion` for the terminal."""
    size, unit = " x ".join(map(str, summary["frame_size"])), summary["unit"]
    lengths = "" if unit == "unknown" else f"lengths are in {unit} and "
    rows = [
        [name, *(f"{value:z.3f}" for value in statistics.values())]
        for name, statistics in summary["parameters"].items()
    ]
    return [
        f"Aligned {summary['n_frames']:,} frames of {size}; {lengths}angles are in degrees.",
        TextTable(["parameter", "min", "mean", "max"], rows),
        f"Wrote {', '.join(summary['files'].values())}",
    ]


def draw_motion(result: MotionCorrection, unit: str, path: Path) -> None:
    """Save the motion parameters against the frame index as a PNG file."""
    with matplotlib.style.context("default"):
        figure = Figure(figsize=(10, 7.5), layout="constrained")
        for ax, quantity in zip(figure.subplots(3, sharex=True), _QUANTITIES, strict=True):
            plot.motion_parameters(ax, result, quantity).label_outer()
            if quantity != "rotation" and unit != "unknown":
                ax.set_ylabel(f"{ax.get_ylabel()} ({unit})")
        figure.suptitle("Motion from the reference to each frame")
        figure.savefig(path, format="png", dpi=110)
