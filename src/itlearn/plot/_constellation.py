"""The constellation diagram of a complex signal."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from itlearn._stats.subsample import subsample_random
from itlearn._utils.complex_signals import as_real_or_complex_signal

_MAX_POINTS = 5000
_VISIBLE_QUANTILE = 0.95
_AXIS_MARGIN_FACTOR = 1.5


def constellation(ax: Axes, signal: ArrayLike, *, received: ArrayLike | None = None) -> Axes:
    """Plot the samples of a complex signal in the complex plane: a constellation diagram.

    At most 5,000 random samples of each signal are drawn. Outliers do not widen the axes.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    signal : array-like of shape (n_samples,)
        One sample for each symbol, such as the output of an equaliser.
    received : array-like of shape (n_received,), optional
        The signal before equalisation. It is drawn in grey behind `signal`, scaled to the same
        median magnitude.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    layers = {"equalised": (as_real_or_complex_signal(signal, "signal"), "C0")}
    if received is not None:
        layers = {"received": (as_real_or_complex_signal(received, "received"), "0.7"), **layers}
    medians = {
        label: np.median(np.abs(values[values != 0])) if values.any() else 1.0
        for label, (values, _) in layers.items()
    }
    limit = 0.0
    for label, (values, color) in layers.items():
        points = values[subsample_random(len(values), _MAX_POINTS)]
        points = points * (medians["equalised"] / medians[label])
        ax.scatter(
            points.real, points.imag, 5, color, alpha=0.5, lw=0, label=label, rasterized=True
        )
        extents = np.maximum(np.abs(points.real), np.abs(points.imag))
        limit = max(limit, _AXIS_MARGIN_FACTOR * float(np.quantile(extents, _VISIBLE_QUANTILE)))
    limits = (-limit, limit) if limit else (-1.0, 1.0)
    ax.set(xlim=limits, ylim=limits, xlabel="in-phase", ylabel="quadrature", aspect="equal")
    if received is not None:
        ax.legend(fontsize="small", loc="upper right", markerscale=3)
    return ax
