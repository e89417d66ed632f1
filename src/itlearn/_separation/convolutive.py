"""The scikit-learn estimator for convolutive mixtures, and its choice of the frame length."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from itlearn._separation.preprocessing import check_rank, flag_silence
from itlearn._separation.recordings import (
    MAX_EXCERPT_SAMPLES,
    average_pairs,
    envelope_correlation,
    select_excerpt,
)
from itlearn._separation.spectra import apply_filters, floor_to_power_of_two
from itlearn._separation.vector_analysis import VectorAnalysis
from itlearn._stats.whitening import Moments, Whitening
from itlearn._utils.arrays import Floats
from itlearn._utils.estimator_validation import validate_features
from itlearn._utils.parameter_validation import validate_integer
from itlearn._utils.progress import ProgressCallback, show_progress
from itlearn._utils.threads import limit_blas_threads

_MAX_BACKGROUND_DIMENSIONS = 2
_MAX_INITIAL_FRAME_LENGTH, _MAX_FRAME_LENGTH = 2048, 2**16
# The recording's length, in frames, at the first and at the longest frame length.
_MIN_INITIAL_FRAMES, _MIN_FRAMES = 20, 5
#: Overfitting lowers the outputs' dependence by about this times frame_length / n_samples.
_OVERFIT_PENALTY = 0.2


class ConvolutiveICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Separate talkers, or other sounds, that several microphones recorded in a room.

    This is independent vector analysis: it minimises the outputs' mutual information in the
    short-time Fourier domain, while it learns each source's power over time and frequency. The
    result is a matrix of FIR filters, whose length is chosen from the data. Each output is one
    source as the first channel hears it, with its reverberation.

    Parameters
    ----------
    n_components : int, optional
        Number of sources, at most 4 and at most the number of channels. The default is as many as
        possible; outputs beyond the true number hold low-power reverberation and noise.
    verbose : bool, default=True
        Whether to show the progress of long fits when standard error is a terminal.

    Attributes
    ----------
    filters_ : ndarray of shape (n_components, n_features, 2 * frame_length_ - 1)
        The impulse response from each channel to each source, with lag 0 at the central tap.
        Sources are in decreasing order of power.
    frame_length_ : int
        The selected length of the Fourier transform's frames, in samples.
    mean_ : ndarray of shape (n_features,)
        The offset that is subtracted from each channel.
    dependence_ : ndarray of shape (n_components, n_components)
        The remaining `envelope_correlation` of each pair of sources.
    n_features_in_ : int
        Number of channels.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had any.

    References
    ----------
    T. Kim, H. T. Attias, S.-Y. Lee and T.-W. Lee, "Blind source separation exploiting higher-order
    frequency dependencies", IEEE Transactions on Audio, Speech, and Language Processing 15(1),
    2007.

    R. Scheibler and N. Ono, "Fast and stable blind source separation with rank-1 updates", IEEE
    International Conference on Acoustics, Speech and Signal Processing, 2020.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> a, b = rng.normal(size=(2, 16_000)) * rng.random((2, 16)).repeat(1000, axis=1) ** 3
    >>> X = np.column_stack([a + 0.8 * np.roll(b, 5), b + 0.8 * np.roll(a, 9)])
    >>> sources = ConvolutiveICA().fit_transform(X)
    >>> bool(max(np.corrcoef(a, y)[0, 1] for y in sources.T) > 0.99)
    True
    """

    #: The limits of `fit`.
    MAX_SOURCES, MAX_CHANNELS, MIN_SAMPLES = 4, 16, 256

    def __init__(self, n_components: int | None = None, *, verbose: bool = True) -> None:
        self.n_components = n_components
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the unmixing filters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The recording, with one column for each of at most 16 microphones. Of a long one, only
            the rows of `select_excerpt` are used.
        y : None
            Ignored.

        Returns
        -------
        ConvolutiveICA
            The fitted estimator.
        """
        if self.n_components is not None:
            validate_integer(self.n_components, "n_components", maximum=self.MAX_SOURCES)
        x = validate_features(self, X, fitting=True)
        if len(x) < self.MIN_SAMPLES or not 2 <= x.shape[1] <= self.MAX_CHANNELS:
            raise ValueError(
                f"convolutive separation needs at least {self.MIN_SAMPLES} samples (rows) of 2 to "
                f"{self.MAX_CHANNELS} channels (columns), but X has shape {x.shape}"
            )
        x = np.concatenate([x[segment] for segment in self.select_excerpt(x)])
        if len(active := x[~flag_silence(x)]) >= self.MIN_SAMPLES:
            x = active
        with limit_blas_threads(), show_progress("Separating", self.verbose) as report:
            moments = Moments.from_samples(x)
            whitening = Whitening.from_moments(moments)
            check_rank(whitening, self.n_components)
            n_sources = self.n_components or min(whitening.rank, self.MAX_SOURCES)
            scales = np.where(moments.std > 0, moments.std, 1)
            channel = int(np.flatnonzero(moments.std)[0])  # a dead microphone hears no source
            x -= moments.mean
            x /= scales
            fit = _fit_filters(x, n_sources, whitening.rank, channel, report)
        order = np.argsort(-fit.sources.var(axis=0), kind="stable")
        self.filters_: Floats = fit.filters[order] * (scales[channel] / scales)[:, None]
        self.frame_length_, self.mean_ = fit.frame_length, moments.mean
        self.dependence_ = fit.dependence[np.ix_(order, order)]
        if self.n_components is None and n_sources < min(x.shape[1], self.MAX_SOURCES):
            message = (
                f"The {x.shape[1]} channels have rank {whitening.rank}: some are constant or "
                f"linearly dependent. Found {n_sources} source(s)"
            )
            warnings.warn(message, stacklevel=2)
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Recover the sources.

        An output sample depends on the `frame_length_ - 1` rows before and after it, so give the
        blocks of a stream that much overlap.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A recording with the same positions of the sources and the microphones.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The sources, in the units of the first channel that is not constant. With as many
            sources as channels, they add up to that channel, less its mean.
        """
        check_is_fitted(self, "filters_")
        return apply_filters(self.filters_, validate_features(self, X, fitting=False) - self.mean_)

    @staticmethod
    def select_excerpt(X: Any, max_samples: int = MAX_EXCERPT_SAMPLES) -> list[slice]:
        """Select the rows of a long recording that `fit` uses.

        The excerpt is the loudest segment of each eighth of the recording, so it covers talkers
        who come and go, and avoids silence.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_channels)
            Any object with a length whose slices are arrays, such as a memory map or an HDF5
            dataset. It is read one segment at a time.
        max_samples : int, default=1048576
            The most rows in the excerpt.

        Returns
        -------
        list of slice
            The segments, in order. One slice covers `X` if it has at most `max_samples` rows.

        Examples
        --------
        >>> segments = ConvolutiveICA.select_excerpt(np.ones((10_000, 2)), 800)
        >>> [segment.stop - segment.start for segment in segments]
        [100, 100, 100, 100, 100, 100, 100, 100]
        """
        return select_excerpt(X, max_samples)

    @property
    def _n_features_out(self) -> int:
        return len(self.filters_)


class _FilterFit(NamedTuple):
    frame_length: int
    filters: Floats
    sources: Floats
    dependence: Floats

    @property
    def penalized_dependence(self) -> float:
        mean = average_pairs(self.dependence, self.sources)
        return float(mean + _OVERFIT_PENALTY * self.frame_length / len(self.sources))


def _fit_filters(
    x: Floats, n_sources: int, rank: int, channel: int, report: ProgressCallback
) -> _FilterFit:
    """Double the frame length while the outputs become more independent.

    Short frames are numerous enough for a blind fit, but only long ones span the reverberation. So
    each length starts from the sources of the one before.
    """
    n_dimensions = min(rank, n_sources + _MAX_BACKGROUND_DIMENSIONS)
    best: _FilterFit | None = None
    for frame_length in _generate_frame_lengths(len(x)):
        report(f"{n_sources} sources, frames of {frame_length:,} samples")
        analysis = VectorAnalysis(x, frame_length, n_sources, n_dimensions)
        if best:
            analysis.fit_from_estimates(best.filters, best.sources)
        else:
            analysis.fit_blindly()
        filters = analysis.compute_filters(channel)
        del analysis  # the largest object, which would otherwise coexist with the next one
        sources = apply_filters(filters, x)
        fit = _FilterFit(
            frame_length, filters, sources, envelope_correlation(sources, pairwise=True)
        )
        if best and fit.penalized_dependence >= best.penalized_dependence:
            break
        best = fit
    assert best
    return best


def _generate_frame_lengths(n_samples: int) -> Iterator[int]:
    length = min(floor_to_power_of_two(n_samples / _MIN_INITIAL_FRAMES), _MAX_INITIAL_FRAME_LENGTH)
    while length <= min(n_samples / _MIN_FRAMES, _MAX_FRAME_LENGTH):
        yield length
        length *= 2
