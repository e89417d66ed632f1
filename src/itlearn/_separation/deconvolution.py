"""Minimum entropy deconvolution: a blind FIR equaliser for real or complex signals."""

import warnings
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.signal import correlate, oaconvolve
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from itlearn._separation.entropy_minimization import compute_standardized_entropy
from itlearn._separation.equalizer_search import EqualizerSearch
from itlearn._separation.signal_segments import (
    MIN_WINDOWS_PER_TAP,
    Segment,
    flag_active_samples,
    flag_impulses,
)
from itlearn._stats.subsample import subsample_random
from itlearn._unmixing import Outputs, make_block_reducer
from itlearn._utils.arrays import Mask
from itlearn._utils.complex_signals import Signal, as_real_or_complex_signal, to_coordinates
from itlearn._utils.parameter_validation import validate_integer
from itlearn._utils.progress import ProgressCallback, show_progress
from itlearn._utils.threads import limit_blas_threads
from itlearn.criteria import Criterion, ErrorEntropy

MAX_TAPS = 1024
_CHANCE_GAIN_PER_PARAMETER = 2.5  # in nats; a fit to Gaussian noise gains up to 2
_N_PHASES, _MAX_PHASE_SAMPLES, _PHASE_BANDWIDTH = 30, 4000, 0.08


class _Equalizer(NamedTuple):
    weights: Signal
    delay: int
    mean: float | complex
    entropy: float
    log_likelihood_gain: float  # over no filter
    output: Signal  # of the samples that were fitted


class BlindDeconvolution(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Invert an unknown filter: find the FIR weights w that minimise the entropy of y / std(y).

    Here y is the convolution of w with the input. The source must be non-Gaussian and independent
    from sample to sample, such as symbols or sparse spikes. The unknown filter need not be minimum
    phase. Gain and delay are not identifiable, so the output has unit variance and is aligned with
    the input. A complex output is also rotated so that its constellation is parallel to the axes,
    which leaves its phase ambiguous by a symmetry of the constellation.

    Parameters
    ----------
    taps : int, default=32
        Length of the equaliser, at most 1,024. The signal must be at least four times as long.
    alpha : float, default=1.0
        Order of Renyi's entropy. Only Shannon's, 1, suits every source.
    verbose : bool, default=True
        Whether to show the progress of long fits when standard error is a terminal.

    Attributes
    ----------
    weights_ : ndarray of shape (taps,)
        The impulse response, in order of increasing lag; complex if `X` was.
    delay_ : int
        The lag at which the filtered signal best matches the input. `transform` removes it.
    mean_ : float or complex
        Mean of the signal, without impulsive outliers.
    entropy_ : float
        Entropy of the standardised output, in nats. That of a Gaussian is 1.42, or 2.84 if it is
        complex.
    feature_names_in_ : ndarray of shape (1,)
        The column's name, if `X` was a DataFrame.

    References
    ----------
    S. Haykin (ed.), Unsupervised Adaptive Filtering, Volume 2: Blind Deconvolution, Wiley, 2000.

    D. Erdogmus and J. C. Principe, "From linear adaptive filtering to nonlinear information
    processing", IEEE Signal Processing Magazine, 2006.
    """

    def __init__(self, taps: int = 32, *, alpha: float = 1.0, verbose: bool = True) -> None:
        self.taps = taps
        self.alpha = alpha
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the equaliser, without quiet intervals and impulsive outliers.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1)
            The received signal, real or complex, with one sample for each symbol.
        y : None
            Ignored.

        Returns
        -------
        BlindDeconvolution
            The fitted estimator.
        """
        validate_integer(self.taps, "taps", maximum=MAX_TAPS)
        signal = as_real_or_complex_signal(X, "X")
        if len(signal) < (min_samples := (MIN_WINDOWS_PER_TAP + 1) * self.taps):
            raise ValueError(f"X has {len(signal)} samples; {self.taps} taps need {min_samples}")
        if not np.ptp(signal):
            raise ValueError("X is constant; there is nothing to equalise")
        self._validate_column_name(X, fitting=True)
        criterion = ErrorEntropy(self.alpha)
        with limit_blas_threads(), show_progress("Equalising", self.verbose) as report:
            fit = partial(_fit_equalizer, signal, self.taps, criterion, report)
            best = fit(np.ones(len(signal), bool))
            assert best is not None
            # Impulses are either a sparse source or outliers, and only a fit of each tells which.
            if (is_impulse := flag_impulses(signal)).any() and (other := fit(~is_impulse)):
                chance_gain = _CHANCE_GAIN_PER_PARAMETER * to_coordinates(other.weights).size
                if other.log_likelihood_gain > best.log_likelihood_gain + chance_gain:
                    best = other
        self.weights_, self.delay_, self.mean_, self.entropy_ = best[:4]
        if _is_gaussian(best.output, self.taps):
            message = "The output looks Gaussian: either the source is, and its filter cannot be "
            warnings.warn(message + "found, or there are too few samples or taps", stacklevel=2)
        return self

    def transform(self, X: ArrayLike) -> Signal:
        """Equalise a signal.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1)
            The received signal. It is padded with `mean_` at both ends.

        Returns
        -------
        ndarray of the shape of `X`
            The equalised signal.
        """
        check_is_fitted(self, "weights_")
        x = as_real_or_complex_signal(X, "X") - self.mean_
        self._validate_column_name(X, fitting=False)
        output = oaconvolve(x, self.weights_)[self.delay_ : self.delay_ + len(x)]
        return np.asarray(output.reshape(np.shape(X)))

    def _validate_column_name(self, X: ArrayLike, *, fitting: bool) -> None:
        """Record or check a DataFrame's column name. A vector has none, and suits any model."""
        is_frame = hasattr(X, "columns")
        if fitting or (is_frame and hasattr(self, "feature_names_in_")):
            validate_data(self, X if is_frame else [[0.0]], reset=fitting, skip_check_array=True)


def _fit_equalizer(
    signal: Signal, n_taps: int, criterion: Criterion, report: ProgressCallback, is_kept: Mask
) -> _Equalizer | None:
    """Fit the samples that `is_kept` selects; return None if they are too few or constant."""
    kept = Segment.from_mask(signal, is_kept, n_taps)
    if not kept.is_sufficient(MIN_WINDOWS_PER_TAP):
        return None
    segment = Segment.from_mask(signal, flag_active_samples(signal, is_kept, n_taps), n_taps)
    segment = (segment if segment.is_sufficient(1) else kept).standardize()
    search = EqualizerSearch(segment, criterion)
    weights = search.find_weights(report)
    cross_covariance = search.covariance @ weights  # of the output with the input, at each lag
    delay = int(np.abs(cross_covariance).argmax())
    output = segment.apply_filter(weights)
    phase = np.sign(cross_covariance[delay]).conj()
    if np.iscomplexobj(output):
        phase *= _find_axis_rotation(phase * output / output.std())
    unfiltered = segment.apply_filter(np.eye(n_taps)[delay])
    cost_decrease = search.compute_cost(unfiltered) - search.compute_cost(output)
    gain = _count_effective_samples(output, n_taps) * cost_decrease
    entropy = compute_standardized_entropy(to_coordinates(output), criterion, search.bandwidth)[0]
    mean = kept.samples.mean().item()
    std = kept._replace(samples=kept.samples - mean).apply_filter(weights).std()
    return _Equalizer(weights * phase / std, delay, mean, entropy, gain, phase * output)


def _count_effective_samples(output: Signal, n_taps: int) -> float:
    """Discount the samples for autocorrelation: narrowband noise can have low entropy by chance."""
    centered = output - output.mean()
    powers = np.square(np.abs(correlate(np.pad(centered, n_taps), centered, "valid")))
    return float(len(output) * powers.max() / powers.sum())


def _find_axis_rotation(output: Signal) -> complex:
    """Find the rotation, of 45 degrees at most, that makes the two coordinates least dependent."""
    symbols = output[subsample_random(len(output), _MAX_PHASE_SAMPLES)]
    sample_weights = np.full(len(symbols), 1 / len(symbols))

    def sum_marginal_entropies(angle: float) -> float:
        rows = to_coordinates(symbols * np.exp(1j * angle)).T.copy()
        return sum(ErrorEntropy().evaluate(r, _PHASE_BANDWIDTH, sample_weights)[0] for r in rows)

    angles, step = np.linspace(-np.pi / 4, np.pi / 4, _N_PHASES, endpoint=False, retstep=True)
    best = min(angles, key=sum_marginal_entropies)
    bounds, options = (best - step, best + step), {"xatol": 1e-4}
    refined = minimize_scalar(sum_marginal_entropies, bounds=bounds, options=options)
    return complex(np.exp(1j * refined.x))


def _is_gaussian(output: Signal, n_taps: int) -> bool:
    """Return whether `n_taps` weights could have made each coordinate from Gaussian noise."""
    n_dims = to_coordinates(output).shape[1]
    standardized = to_coordinates((output - output.mean()) / output.std()) * np.sqrt(n_dims)
    binned = Outputs.from_matrix(make_block_reducer(standardized), np.eye(n_dims))
    return bool(binned.flag_gaussian(n_dims * n_taps).all())
