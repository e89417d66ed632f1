"""The search for the FIR filter, real or complex, whose standardised output has minimum entropy.

Complex values are optimised as pairs of real coordinates, so each formula serves both types.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import toeplitz
from scipy.signal import correlate

from itlearn._optimize import Minimum
from itlearn._separation.entropy_minimization import (
    INITIAL_BANDWIDTH,
    compute_final_bandwidth,
    compute_standardized_entropy,
    minimize_to_sampling_error,
)
from itlearn._separation.signal_segments import Segment, select_search_segment
from itlearn._utils.arrays import Floats
from itlearn._utils.complex_signals import Signal, from_coordinates, to_coordinates
from itlearn._utils.progress import ProgressCallback
from itlearn.criteria import Criterion

_AUTOCORRELATION_RIDGE = 1e-8
_SPARSE_SPIKE_COUNT = 10
_INITIAL_DELAYS = (0.5, 0.0, 0.25, 0.75)  # as fractions of the filter's length

Contrast = Callable[[Floats], tuple[float, Floats]]
"""Maps the coordinates of an output to a cost and its gradient."""


class EqualizerSearch:
    """The equalisers of a standardised segment, as combinations of delayed whitening filters."""

    def __init__(self, segment: Segment, criterion: Criterion) -> None:
        x, n_taps = segment.samples, segment.n_taps
        self.segment, self.criterion = segment, criterion
        self.search_segment = select_search_segment(segment)
        self.bandwidth = compute_final_bandwidth(len(x))
        self.bandwidth_factor = _compute_sparsity_factor(x)
        self.covariance = toeplitz(correlate(np.pad(x, (0, n_taps - 1)), x, "valid") / len(x))
        eigenvalues, eigenvectors = np.linalg.eigh(self.covariance)
        # Column k is a zero-phase whitening filter with a delay of k samples.
        scaled = eigenvectors / np.sqrt(np.abs(eigenvalues) + _AUTOCORRELATION_RIDGE)
        self.whitening_filters = scaled @ eigenvectors.conj().T

    def find_weights(self, report: ProgressCallback) -> Signal:
        """Return the best impulse response that the search finds."""
        minima = []
        for number, delay_fraction in enumerate(_INITIAL_DELAYS, 1):
            report(f"initialisation {number} of {len(_INITIAL_DELAYS)}")
            minima.append(self._descend_from_impulse(int(delay_fraction * self.segment.n_taps)))
        report("refining")
        best = min(minima, key=lambda minimum: minimum.value)
        best = self._minimize(self.search_segment, self._make_entropy(self.bandwidth), best.params)
        best = self._optimize_delay(best)
        best = self._minimize(self.segment, self._make_entropy(self.bandwidth), best.params)
        return self._get_weights(best.params)

    def compute_cost(self, output: Signal) -> float:
        """Return the cost of `output` that the search minimises last."""
        return self._make_entropy(self.bandwidth)(to_coordinates(output))[0]

    def _descend_from_impulse(self, delay: int) -> Minimum:
        """Minimise the entropy from a whitening filter, or from an extremum of the kurtosis.

        The entropy has little gradient where the output is nearly Gaussian, or consists of a few
        isolated values. The kurtosis has, but outliers mislead it.
        """
        impulse = np.zeros_like(self.covariance[0])
        impulse[delay] = 1
        segment, entropy = self.search_segment, self._make_entropy(INITIAL_BANDWIDTH)
        starts = [to_coordinates(impulse).ravel()]
        starts.append(self._minimize(segment, _compute_kurtosis_contrast, starts[0]).params)
        start = min(starts, key=lambda params: self._evaluate(segment, entropy, params)[0])
        return self._minimize(segment, entropy, start)

    def _optimize_delay(self, best: Minimum) -> Minimum:
        """Shift the filter by one tap at a time while that lowers the entropy."""
        entropy = self._make_entropy(self.bandwidth)
        min_decrease = 1 / len(self.search_segment.samples)  # one nat of log-likelihood
        for step in (1, -1):
            shift, initial = np.eye(self.segment.n_taps, k=step), best
            while True:
                shifted = shift @ from_coordinates(best.params, self.covariance.dtype)
                if not shifted.any():
                    break
                trial = self._minimize(
                    self.search_segment, entropy, to_coordinates(shifted).ravel()
                )
                if trial.value > best.value - min_decrease:
                    break
                best = trial
            if best is not initial:
                break
        return best

    def _make_entropy(self, bandwidth: float) -> Contrast:
        scaled = bandwidth * self.bandwidth_factor
        return partial(compute_standardized_entropy, criterion=self.criterion, bandwidth=scaled)

    def _get_weights(self, params: Floats) -> Signal:
        return np.asarray(self.whitening_filters @ from_coordinates(params, self.covariance.dtype))

    def _minimize(self, segment: Segment, contrast: Contrast, params: Floats) -> Minimum:
        objective = partial(self._evaluate, segment, contrast)
        unit_params = params / np.linalg.norm(params)
        return minimize_to_sampling_error(objective, unit_params, len(segment.samples))

    def _evaluate(
        self, segment: Segment, contrast: Contrast, params: Floats
    ) -> tuple[float, Floats]:
        x = segment.samples
        value, gradient = contrast(to_coordinates(segment.apply_filter(self._get_weights(params))))
        grad_output = np.zeros(len(segment.is_contiguous), x.dtype)
        grad_output[segment.is_contiguous] = from_coordinates(gradient, x.dtype)
        grad_weights = np.correlate(x, grad_output, "valid")[::-1].conj()
        return value, to_coordinates(self.whitening_filters @ grad_weights).ravel()


def _compute_sparsity_factor(x: Signal) -> float:
    """Return the factor on the bandwidths for a standardised signal; about 1 unless it is sparse.

    If a few spikes hold the energy, it is their amplitude. A narrower kernel would resolve the
    noise between them, and the filter would suppress that noise instead of equalising the spikes.
    """
    kurtosis = np.mean(np.abs(x) ** 4)
    n_spikes = len(x) / kurtosis
    return float(np.sqrt(1 + kurtosis / (1 + n_spikes / _SPARSE_SPIKE_COUNT)))


def _compute_kurtosis_contrast(y: Floats) -> tuple[float, Floats]:
    """Return -log |excess kurtosis| and its gradient, for rows of one or two coordinates."""
    centered = y - y.mean(axis=0)
    covariance, powers = centered.T @ centered / len(y), np.vecdot(centered, centered)
    variance = covariance.trace()
    cumulant = powers @ powers / len(y) - variance**2 - 2 * np.vdot(covariance, covariance) + 1e-300
    grad_cumulant = centered * (powers - variance)[:, None] - 2 * centered @ covariance
    gradient = 4 * (centered / variance - grad_cumulant / cumulant) / len(y)
    return float(-np.log(abs(cumulant) / variance**2)), gradient - gradient.mean(axis=0)
