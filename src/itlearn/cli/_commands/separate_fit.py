"""The choice between instantaneous and convolutive separation, and the check of the result."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itlearn import ICA, ConvolutiveICA, envelope_correlation
from itlearn.cli._commands.separate_data import Channels
from itlearn.cli._typing import Floats
from itlearn.utils import show_progress

_BLOCK_VALUES = 2**20
# Envelope correlations. Convolutive ICA must improve on ICA by more than it can by overfitting.
_MIN_IMPROVEMENT, _MAX_INDEPENDENT_CORRELATION = 0.03, 0.1
# Fractions of the channels' envelope correlation that remains between the sources. Decorrelation
# alone removes most of it, so outputs that keep a fifth are still mixtures.
_MAX_SEPARATED_FRACTION, _MAX_CLEAN_FRACTION = 1 / 5, 1 / 8


class Dependence(NamedTuple):
    """The envelope correlation of sound before and after separation."""

    channels: float
    sources: float

    @property
    def is_separated(self) -> bool:
        return self._is_reduced_to(_MAX_SEPARATED_FRACTION)

    @property
    def is_clean(self) -> bool:
        return self._is_reduced_to(_MAX_CLEAN_FRACTION)

    def describe_failure(self) -> str:
        return (
            f"the sound is {'only partly' if self.is_separated else 'not'} separated: the envelope "
            f"correlation is {self.channels:.2f} between the channels, and still "
            f"{self.sources:.2f} between the outputs. Separation needs two or more sources that "
            "stay still, a microphone for each, and a recording of several seconds"
        )

    def _is_reduced_to(self, fraction: float) -> bool:
        return self.sources <= max(fraction * self.channels, _MAX_INDEPENDENT_CORRELATION)


@dataclass(frozen=True)
class Separation:
    """A model that is fitted to the excerpt of `channels`."""

    channels: Channels
    model: ICA | ConvolutiveICA
    sources: Floats  # of the excerpt
    dependence: Dependence | None = None  # only for sound

    @property
    def names(self) -> list[str]:
        return [f"source{k + 1}" for k in range(self.sources.shape[1])]

    @property
    def artifact_indices(self) -> list[int]:
        """The rows of the whole recording that the fit excluded."""
        return list(self.channels.excerpt_indices[getattr(self.model, "glitches_", [])].tolist())

    def iter_blocks(self, progress_title: str) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield the rows, the channels and the sources of consecutive blocks."""
        values, overlap = self.channels.values, getattr(self.model, "frame_length_", 0)
        block_length = max(_BLOCK_VALUES // len(self.channels.names), 4 * overlap)
        with show_progress(progress_title) as report:
            for start in range(0, len(values), block_length):
                report(f"{start / len(values):.0%}")
                stop, first = min(start + block_length, len(values)), max(start - overlap, 0)
                block, inner = values[first : stop + overlap], slice(start - first, stop - first)
                yield slice(start, stop), block[inner], self.model.transform(block)[inner]


def fit_separation(
    channels: Channels, method: str, n_components: int | None, post_nonlinear: bool, seed: int
) -> Separation:
    """Fit `method`. For sound, "auto" keeps the model whose sources are more independent."""
    convolutive = ConvolutiveICA(n_components)
    if method == "convolutive":
        return _fit_model(channels, convolutive)
    ica_method = "parzen" if method == "auto" else method
    ica = ICA(n_components, method=ica_method, post_nonlinear=post_nonlinear, random_state=seed)
    if method != "auto" or post_nonlinear or not channels.recording:
        return _fit_model(channels, ica)
    best, best_warnings = _fit_deferring_warnings(channels, ica)
    assert best.dependence
    threshold = best.dependence.sources - _MIN_IMPROVEMENT
    (n_samples, n_channels), n_sources = channels.excerpt.shape, n_components or 0
    is_within_limits = (
        n_samples >= convolutive.MIN_SAMPLES
        and n_channels <= convolutive.MAX_CHANNELS
        and n_sources <= convolutive.MAX_SOURCES
    )
    if threshold > 0 and is_within_limits:
        candidate, candidate_warnings = _fit_deferring_warnings(channels, convolutive)
        if candidate.dependence and candidate.dependence.sources < threshold:
            best, best_warnings = candidate, candidate_warnings
    for warning in best_warnings:
        warnings.warn(warning.message, stacklevel=2)
    return best


def _fit_deferring_warnings(
    channels: Channels, model: ICA | ConvolutiveICA
) -> tuple[Separation, list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as caught_warnings:
        return _fit_model(channels, model), caught_warnings


def _fit_model(channels: Channels, model: ICA | ConvolutiveICA) -> Separation:
    x = channels.excerpt
    sources = images = model.fit_transform(x)
    if not channels.recording:
        return Separation(channels, model, sources)
    if isinstance(model, ICA):  # give each source its level in the channels
        images = np.delete(sources, model.glitches_, axis=0) * np.linalg.norm(model.mixing_, axis=0)
        x = np.delete(x, model.glitches_, axis=0)
    dependence = Dependence(envelope_correlation(x), envelope_correlation(images))
    return Separation(channels, model, sources, dependence)
