"""Plots of separated, projected and equalised signals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.signal import spectrogram

from itlearn._stats.subsample import subsample_strided
from itlearn._utils.arrays import as_matrix
from itlearn.plot._measures import truncate_labels

_MAX_POINTS = 5000
_MAX_TICKS = 32
_FRAME_LENGTH = 512


def stacked_signals(
    ax: Axes,
    signals: ArrayLike,
    names: Sequence[str] | None = None,
    *,
    times: ArrayLike | None = None,
    label: str = "sample",
) -> Axes:
    """Plot each column against time in a stack, each scaled to its own range.

    A long signal is decimated to the minimum and maximum of short windows, so spikes are kept.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    signals : array-like of shape (n_samples, n_signals) or (n_samples,)
        One column for each signal.
    names : sequence of str, optional
        Labels of the signals. The default numbers them from 1.
    times : array-like of shape (n_samples,), optional
        Time of each sample. The default is its index.
    label : str, default="sample"
        Label of the time axis.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    values = as_matrix(signals, "signals")
    sample_times = np.arange(len(values)) if times is None else np.asarray(times)
    if len(values) > _MAX_POINTS:
        starts = np.arange(len(values))[subsample_strided(len(values), _MAX_POINTS // 2)]
        extremes = [ufunc.reduceat(values, starts) for ufunc in (np.minimum, np.maximum)]
        values, sample_times = (
            np.hstack(extremes).reshape(2 * len(starts), -1),
            sample_times[starts].repeat(2),
        )
    ranges = np.ptp(values, axis=0)
    heights = (values - values.min(axis=0) - ranges / 2) / np.where(ranges > 0, ranges, 1)
    baselines = np.arange(values.shape[1])
    ax.plot(sample_times, baselines - 0.92 * heights, color="C0", linewidth=0.6, rasterized=True)
    ax.set_yticks(
        baselines, truncate_labels(baselines + 1 if names is None else names), parse_math=False
    )
    ax.set_xlabel(label, parse_math=False)
    ax.set_ylim(len(baselines) - 0.4, -0.6)
    ax.margins(x=0)
    return ax


def stacked_spectrograms(
    ax: Axes, signals: ArrayLike, names: Sequence[str] | None = None, *, sample_rate: float = 1.0
) -> Axes:
    """Plot the spectrogram of each column in a stack, over 60 dB below its own peak.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    signals : array-like of shape (n_samples, n_signals) or (n_samples,)
        One column for each signal. Each band runs upwards from 0 to half the sample rate.
    names : sequence of str, optional
        Labels of the signals. The default numbers them from 1.
    sample_rate : float, default=1.0
        Samples per second. With the default, the time axis counts samples.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    values = as_matrix(signals, "signals")
    duration, baselines = len(values) / sample_rate, np.arange(values.shape[1])
    for baseline, signal in zip(baselines, values.T, strict=True):
        power = spectrogram(signal, window="hann", nperseg=min(_FRAME_LENGTH, len(signal)))[2]
        decibels = 10 * np.log10(power / (power.max() or 1) + 1e-12)
        extent = 0, duration, baseline + 0.48, baseline - 0.48
        ax.imshow(decibels, "magma", aspect="auto", vmin=-60, vmax=0, origin="lower", extent=extent)
    ax.set_yticks(
        baselines, truncate_labels(baselines + 1 if names is None else names), parse_math=False
    )
    ax.set(xlabel="sample" if sample_rate == 1 else "seconds", ylim=(len(baselines) - 0.5, -0.5))
    return ax


def mixing_map(ax: Axes, mixing: ArrayLike, names: Sequence[str] | None = None) -> Axes:
    """Plot a mixing matrix as a heat map, with each row scaled to unit norm.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    mixing : array-like of shape (n_channels, n_sources)
        The matrix, such as `ICA.mixing_`.
    names : sequence of str, optional
        Labels of the channels. The default numbers them from 1.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    values = as_matrix(mixing, "mixing")
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    loadings = values / np.where(norms > 0, norms, 1)
    image = ax.imshow(loadings, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, label="weight of the source in the channel")
    channels, sources = (
        np.arange(size)[subsample_strided(size, _MAX_TICKS)] for size in values.shape
    )
    labels = channels + 1 if names is None else [names[k] for k in channels]
    ax.set_yticks(channels, truncate_labels(labels), parse_math=False)
    ax.set_xticks(sources, truncate_labels(sources + 1))
    ax.set_xlabel("source")
    return ax


def pursued_view(ax: Axes, projections: ArrayLike) -> Axes:
    """Plot the first two projections as a scatter plot, or a single one as a histogram.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    projections : array-like of shape (n_samples, n_components)
        The output of `ProjectionPursuit.transform`.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    values = as_matrix(projections, "projections")
    if values.shape[1] == 1:
        ax.hist(values[:, 0], bins="sqrt")
    else:
        first, second = values[subsample_strided(len(values), _MAX_POINTS), :2].T
        ax.scatter(first, second, 8, alpha=0.5, linewidths=0, rasterized=True)
    ax.set(xlabel="direction 1", ylabel="direction 2" if values.shape[1] > 1 else "rows")
    return ax


def equalised_values(ax: Axes, received: ArrayLike, equalised: ArrayLike) -> Axes:
    """Plot histograms of a standardised signal before and after blind deconvolution.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    received : array-like of shape (n_samples,)
        The input of `BlindDeconvolution.transform`.
    equalised : array-like of shape (n_samples,)
        Its output.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.
    """
    for name, signal, color in ("received", received, "0.6"), ("equalised", equalised, "C0"):
        values = as_matrix(signal, name)[:, 0]
        standardized = (values - values.mean()) / (values.std() or 1)
        ax.hist(standardized, 160, range=(-4, 4), density=True, color=color, alpha=0.7, label=name)
    ax.set(xlabel="value, in standard deviations", ylabel="density")
    ax.legend(fontsize="small")
    return ax
