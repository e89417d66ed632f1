"""The adaptive filter estimator: validation and state handling around the compiled loop."""

from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from itlearn._utils.complex_signals import (
    Signal,
    as_real_or_complex_channels,
    as_real_or_complex_signal,
)
from itlearn._utils.parameter_validation import validate_integer, validate_positive_or_auto
from itlearn._utils.progress import show_progress
from itlearn._utils.threads import split_range
from itlearn.criteria import (
    BY_NAME,
    Correntropy,
    Criterion,
    ErrorEntropy,
    InformationPotential,
    SquaredError,
)
from itlearn.criteria._formulas import CONVOLVED_BANDWIDTH_FACTOR
from itlearn.filters._engines import Engine, make_engine
from itlearn.filters._scores import CORRENTROPY, ENTROPY, SQUARED_ERROR
from itlearn.filters._state import Layout, Settings

MAX_TAPS = 2**20
MAX_RECURSIVE_WEIGHTS = 2**13  # real numbers; their matrix then takes 512 MiB

_MAX_AUTO_RECURSIVE_WEIGHTS = 256
_OPERATIONS_PER_PROGRESS_REPORT = 2**28
_FIXED_OPERATIONS_PER_SAMPLE = 256


class FilterResult(NamedTuple):
    """The result of filtering one block.

    Attributes
    ----------
    output : ndarray of shape (n_samples,)
        The a priori prediction of `d`: each value is computed before its sample of `d` is used.
    error : ndarray of shape (n_samples,)
        The residual `d - output`: the noise, or the signal without its echo.
    """

    output: Signal
    error: Signal


def validate_signals(x: ArrayLike, d: ArrayLike) -> tuple[Signal, Signal]:
    """Return `x` as a matrix and `d` as a vector of the same length."""
    inputs, desired = as_real_or_complex_channels(x, "x"), as_real_or_complex_signal(d, "d")
    if len(inputs) != len(desired):
        raise ValueError(f"x has {len(inputs)} samples, but d has {len(desired)}")
    return inputs, desired


class AdaptiveFilter(BaseEstimator):  # type: ignore[misc]
    """A streaming FIR filter that adapts by minimum error entropy, with no step size to tune.

    The model is d[k] = intercept + sum_i weights[i] x[k - delay - i] + noise, summed over the
    references if `x` has several columns. The signals may be complex. Each sample is filtered
    without latency, and the weights follow the gradient of the entropy of the error. The step
    size decreases while the system is stationary, and increases when it changes. A filter of more
    than 512 taps adapts in the frequency domain, with a step for each bin.

    Parameters
    ----------
    taps : int
        Length of the impulse response of each reference: at most 2**20.
    criterion : {"entropy", "renyi", "correntropy", "mse"} or Criterion, default="entropy"
        The cost to minimise. `ErrorEntropy(alpha)` gives the Renyi entropy of any order.
    delay : int, default=0
        Number of samples by which `x` is delayed before the first tap.
    recursive : bool or "auto", default="auto"
        Whether to keep the full correlation matrix of the input, as recursive least squares (RLS)
        does. This converges faster on speech and on short records, at a cost per sample that is
        quadratic in the number of weights. That is `taps` times the number of references, doubled
        for complex signals, and at most 8,192. "auto" is True for several references or complex
        signals with up to 256 weights.
    width : "auto" or float, default="auto"
        Bandwidth (standard deviation) of the Gaussian kernel, in the units of `d`.
    forgetting : "auto" or float, default="auto"
        Forgetting factor per sample, such as 0.999, which sets the minimum step size; 1 disables
        forgetting. Below 1, and with "auto", a detected change causes further forgetting.
    verbose : bool, default=True
        Whether to show the progress of long blocks, if standard error is a terminal.

    Attributes
    ----------
    weights_ : ndarray of shape (taps,) or (taps, n_references)
        The impulse response, newest tap first. It is zero until it predicts better than zeros.
    intercept_ : float or complex
        The output for zero input.
    width_ : float
        The latest bandwidth; NaN for "mse", and before the first update.
    n_samples_seen_ : int
        Number of samples processed since the last reset.
    n_features_in_ : int
        Number of references.
    pending_inputs_ : ndarray of shape (delay, n_references)
        The inputs that have not yet reached the first tap.
    state_ : dict of ndarray
        The arrays from which `process` continues.

    References
    ----------
    .. [1] D. Erdogmus, J. C. Principe and K. E. Hild II, "On-line entropy manipulation:
       stochastic information gradient", IEEE Signal Processing Letters 10(8), 242-245, 2003.
    .. [2] D. Erdogmus and J. C. Principe, "From linear adaptive filtering to nonlinear
       information processing", IEEE Signal Processing Magazine, 2006.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=2000)
    >>> d = np.convolve(x, [0.5, -0.25])[:2000]
    >>> d[::50] = 100
    >>> model = AdaptiveFilter(2)
    >>> result = model.process(x, d)
    >>> model.weights_.round(6)
    array([ 0.5 , -0.25])
    """

    def __init__(
        self,
        taps: int,
        criterion: str | Criterion = "entropy",
        *,
        delay: int = 0,
        recursive: bool | Literal["auto"] = "auto",
        width: float | Literal["auto"] = "auto",
        forgetting: float | Literal["auto"] = "auto",
        verbose: bool = True,
    ) -> None:
        self.taps = taps
        self.criterion = criterion
        self.delay = delay
        self.recursive = recursive
        self.width = width
        self.forgetting = forgetting
        self.verbose = verbose

    def process(self, x: ArrayLike, d: ArrayLike) -> FilterResult:
        """Filter the next block of a stream, and adapt the weights.

        Any split into blocks gives bit-identical results. A call that raises an exception leaves
        the state unchanged.

        Parameters
        ----------
        x : array-like of shape (n_samples,) or (n_samples, n_references)
            The input (reference) signals.
        d : array-like of shape (n_samples,)
            The desired signal.

        Returns
        -------
        FilterResult
            `output` and `error`, each of shape (n_samples,).
        """
        settings = self._validate_settings()
        inputs, desired = validate_signals(x, d)
        engine = self._make_engine(inputs, desired)
        inputs, pending_inputs = self._delay_inputs(inputs)
        n_samples_seen = int(getattr(self, "n_samples_seen_", 0))
        output = np.empty(len(inputs), complex if engine.layout.n_parts == 2 else float)
        cost_per_sample = _FIXED_OPERATIONS_PER_SAMPLE + engine.count_operations()
        chunk_size = max(_OPERATIONS_PER_PROGRESS_REPORT // cost_per_sample, 1)
        chunks = split_range(len(inputs), chunk_size)
        with show_progress("Filtering", self.verbose and len(chunks) > 1) as report_progress:
            for chunk in chunks:
                output[chunk] = engine.filter_block(
                    inputs[chunk], desired[chunk], settings, n_samples_seen + chunk.start
                )
                report_progress(f"{chunk.stop / len(inputs):.0%}")
        if not all(np.isfinite(engine.arrays[name]).all() for name in engine.accumulator_names):
            raise ValueError("x and d span too many orders of magnitude; rescale them")

        weights, intercept = engine.compute_coefficients()
        has_bandwidth = engine.scalars["n_updates"] and settings.criterion != SQUARED_ERROR
        self.state_, self.pending_inputs_ = engine.arrays, pending_inputs
        self.weights_ = (weights if inputs.shape[1] > 1 else weights[:, 0]) + 0.0  # avoids -0.0
        self.intercept_ = intercept.item()
        self.width_ = float(engine.scalars["bandwidth"]) if has_bandwidth else np.nan
        self.n_samples_seen_ = n_samples_seen + len(inputs)
        self.n_features_in_ = inputs.shape[1]
        return FilterResult(output, desired - output)

    def reset(self) -> Self:
        """Delete the fitted state, so that the next block starts a new stream.

        Returns
        -------
        AdaptiveFilter
            This estimator, unfitted.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return self

    def fit(self, x: ArrayLike, d: ArrayLike) -> Self:
        """Adapt to one complete record, starting from the initial state.

        Parameters
        ----------
        x : array-like of shape (n_samples,) or (n_samples, n_references)
            The input (reference) signals.
        d : array-like of shape (n_samples,)
            The desired signal.

        Returns
        -------
        AdaptiveFilter
            This estimator.
        """
        fitted = type(self)(**self.get_params())  # an exception must leave `self` unchanged
        fitted.process(x, d)
        self.reset().__dict__.update(vars(fitted))
        return self

    def predict(self, x: ArrayLike) -> Signal:
        """Filter a new record with the current weights, without adapting them.

        Parameters
        ----------
        x : array-like of shape (n_samples,) or (n_samples, n_references)
            The input signal, which is taken to be 0 before its first sample.

        Returns
        -------
        ndarray of shape (n_samples,)
            The prediction of the desired signal.
        """
        from scipy.signal import convolve  # slow to import

        check_is_fitted(self)
        inputs = as_real_or_complex_channels(x, "x")
        self._check_reference_count(inputs)
        responses = self.weights_.reshape(len(self.weights_), -1).T
        outputs = (convolve(*pair)[: len(inputs)] for pair in zip(inputs.T, responses, strict=True))
        delayed = np.pad(sum(outputs), (len(self._get_pending_inputs(inputs)), 0))
        return np.asarray(delayed[: len(inputs)] + self.intercept_)

    def _check_state(self) -> None:
        """Raise ValueError if the attributes loaded from a model file are inconsistent."""
        validate_integer(self.n_samples_seen_, "n_samples_seen_", maximum=2**62)
        validate_integer(self.n_features_in_, "n_features_in_", maximum=self.weights_.size)
        inputs = np.zeros((1, self.n_features_in_))
        self._make_engine(inputs, inputs[:, 0])
        if not np.isfinite(self.predict(inputs)).all():
            raise ValueError("its weights are not finite")

    def _get_pending_inputs(self, inputs: Signal) -> Signal:
        """Return the last `delay` inputs. Those before a stream are taken to equal its first."""
        delay = validate_integer(self.delay, "delay", minimum=0, maximum=MAX_TAPS)
        if not hasattr(self, "state_"):
            return np.repeat(inputs[:1], delay, axis=0)
        pending = np.asarray(getattr(self, "pending_inputs_", inputs[:0]))
        if pending.shape != (delay, inputs.shape[1]):
            raise ValueError(
                f"the state is not that of a filter with delay={delay}; call reset() first"
            )
        return pending

    def _delay_inputs(self, inputs: Signal) -> tuple[Signal, Signal]:
        """Return the inputs that reach the taps during this block, and those still pending."""
        pending = self._get_pending_inputs(inputs)
        samples = np.vstack([pending, inputs]) if len(pending) else inputs
        return samples[: len(inputs)], samples[len(inputs) :].copy()

    def _check_reference_count(self, inputs: Signal) -> None:
        if inputs.shape[1] != self.n_features_in_:
            raise ValueError(
                f"x has {inputs.shape[1]} columns, but the filter has {self.n_features_in_} "
                "reference(s)"
            )

    def _validate_settings(self) -> Settings:
        criterion = (
            BY_NAME.get(self.criterion) if isinstance(self.criterion, str) else self.criterion
        )
        bandwidth = validate_positive_or_auto(self.width, "width") or 0.0
        forgetting = validate_positive_or_auto(self.forgetting, "forgetting", maximum=1) or 0.0
        # Exact types only: the compiled loop would ignore the overrides of a subclass.
        if type(criterion) is ErrorEntropy and not criterion.symmetric:
            return Settings(ENTROPY, float(criterion.alpha), bandwidth, forgetting)
        if type(criterion) is InformationPotential and not criterion.symmetric:
            return Settings(ENTROPY, 2.0, bandwidth * CONVOLVED_BANDWIDTH_FACTOR, forgetting)
        if type(criterion) is Correntropy:
            return Settings(CORRENTROPY, 1.0, bandwidth, forgetting)
        if type(criterion) is SquaredError:
            return Settings(SQUARED_ERROR, 1.0, bandwidth, forgetting)
        raise ValueError(
            "criterion must be entropy, renyi, correntropy, mse or ErrorEntropy(alpha), "
            f"not {self.criterion!r}"
        )

    def _make_engine(self, inputs: Signal, desired: Signal) -> Engine:
        """Return an engine for one block, with a copy of the state if there is one."""
        is_complex = "c" in (inputs.dtype.kind, desired.dtype.kind)
        if (stored := getattr(self, "state_", None)) is not None:
            self._check_reference_count(inputs)
            if is_complex and self.weights_.dtype.kind != "c":
                raise ValueError("x or d is complex, but the filter is real; call reset() first")
            is_complex = self.weights_.dtype.kind == "c"
        n_taps = validate_integer(self.taps, "taps", maximum=MAX_TAPS)
        if stored is not None and n_taps != len(self.weights_):
            raise ValueError(
                f"the filter has {len(self.weights_)} taps, not taps={n_taps}; call reset() first"
            )
        n_references, n_parts = inputs.shape[1], 1 + is_complex
        recursive = self._is_recursive(n_taps, n_references * n_parts)
        layout = Layout(n_taps, n_references, n_parts, recursive)
        return make_engine(layout, stored, int(getattr(self, "n_samples_seen_", 0)), len(inputs))

    def _is_recursive(self, n_taps: int, n_real_inputs: int) -> bool:
        if isinstance(self.recursive, str):
            if self.recursive != "auto":
                raise ValueError(f"recursive must be True, False or 'auto', not {self.recursive!r}")
            return n_real_inputs > 1 and n_taps * n_real_inputs <= _MAX_AUTO_RECURSIVE_WEIGHTS
        if self.recursive:
            max_taps = MAX_RECURSIVE_WEIGHTS // n_real_inputs
            validate_integer(n_taps, "a recursive filter's taps", maximum=max_taps)
        return bool(self.recursive)
