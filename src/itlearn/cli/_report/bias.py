"""Text and figure output of a bias field correction."""

import math
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from itlearn import plot
from itlearn.cli._io.stored_image import sitk
from itlearn.imaging import BiasCorrection


def describe_correction(result: BiasCorrection) -> str:
    """Return one sentence on the field, which is a SimpleITK image."""
    if math.isinf(result.stiffness):
        return "Found no bias field; the intensities are unchanged."
    gains = sitk.GetArrayViewFromImage(result.field)
    return (
        f"Removed a bias field of {gains.min():.3g} to {gains.max():.3g}, "
        f"with a stiffness of {result.stiffness:g}."
    )


def draw_correction(image: Any, result: BiasCorrection, path: Path) -> None:
    """Save the SimpleITK image, its field and the corrected image as a PNG file."""
    n_rows = 1 if image.GetDimension() == 2 else 3
    with matplotlib.style.context("default"):
        figure = Figure(figsize=(12, 1 + 3.4 * n_rows), layout="constrained")
        panels = figure.subplots(n_rows, 3, squeeze=False)
        for axis, (before, field, after) in enumerate(panels):
            # The overlay of an image on itself is grey.
            plot.overlay(before, image, image, axis=axis)
            plot.bias_field(field, result, axis=axis)
            plot.overlay(after, result.corrected, result.corrected, axis=axis)
        for ax, title in zip(panels[0], ("Before", "Field", "After"), strict=True):
            ax.set_title(title)
        figure.suptitle(describe_correction(result))
        figure.savefig(path, format="png", dpi=100)
