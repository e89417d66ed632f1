"""Plots of an adaptive filter."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from itlearn._utils.complex_signals import as_real_or_complex_channels
from itlearn.filters import FilterResult, LearningCurve

_MAX_STEMS = 64


def learning_curve(
    ax: Axes, history: FilterResult | LearningCurve, *, rate: float | None = None
) -> Axes:
    """Plot the median magnitudes of the desired signal and of the error against time, in dB.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    history : FilterResult or LearningCurve
        The result of `AdaptiveFilter.process`, or the summary of many blocks.
    rate : float, optional
        Sample rate in Hz. If given, time is in seconds instead of samples.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    curve = history if isinstance(history, LearningCurve) else LearningCurve().add(history)
    centers, desired, error = curve.points()
    for label, magnitudes, color in ("desired signal", desired, "0.6"), ("error", error, "C0"):
        decibels = 20 * np.log10(np.where(magnitudes > 0, magnitudes, np.nan))  # omits silence
        ax.plot(centers / (rate or 1), decibels, color=color, linewidth=1, label=label)
    ax.set(xlabel="seconds" if rate else "sample", ylabel="median magnitude (dB)")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")
    return ax


def impulse_response(
    ax: Axes,
    weights: ArrayLike,
    *,
    rate: float | None = None,
    delay: int = 0,
    labels: Sequence[str] | None = None,
) -> Axes:
    """Plot the weights of a filter against their delay.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    weights : array-like of shape (n_taps,) or (n_taps, n_references)
        The impulse responses, newest tap first, such as `AdaptiveFilter.weights_`. Complex
        weights are drawn by their magnitude.
    rate : float, optional
        Sample rate in Hz. If given, the delay is in milliseconds instead of samples.
    delay : int, default=0
        The delay of the first tap in samples, such as `AdaptiveFilter.delay`.
    labels : sequence of str, optional
        The names of several references, for the legend.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    responses = as_real_or_complex_channels(weights, "weights").T
    is_complex = np.iscomplexobj(responses)
    delays = (delay + np.arange(responses.shape[1])) * (1000 / rate if rate else 1)
    ax.axhline(0, color="0.8", linewidth=1)
    handles: list[Any] = []
    for index, response in enumerate(np.abs(responses) if is_complex else responses):
        if len(response) <= _MAX_STEMS:
            handles.append(
                ax.stem(delays, response, linefmt=f"C{index}", markerfmt=".", basefmt=" ")
            )
        else:
            alpha = 1 if len(responses) == 1 else 0.7
            handles += ax.plot(delays, response, linewidth=0.7, alpha=alpha)
    if len(responses) > 1:
        names = labels or [f"reference {index + 1}" for index in range(len(responses))]
        for text in ax.legend(handles, names, frameon=False, fontsize="small").get_texts():
            text.set_parse_math(False)
    ax.set_xlabel("delay (ms)" if rate else "delay (samples)")
    ax.set_ylabel("magnitude of the weight" if is_complex else "weight")
    return ax
