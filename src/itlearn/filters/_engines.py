"""The two implementations of `AdaptiveFilter`, behind one interface on real or complex arrays."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from itlearn._utils.arrays import Floats, as_contiguous
from itlearn._utils.complex_signals import Signal
from itlearn.filters import _state, _stream
from itlearn.filters._frequency import state as spectral_state
from itlearn.filters._frequency import stream as spectral_stream
from itlearn.filters._frequency.state import SpectralState
from itlearn.filters._onsets import find_onsets
from itlearn.filters._state import SCALARS_DTYPE, VALUE, Layout, Settings, Shapes
from itlearn.filters._vector_ops import allocate_aligned

MAX_STATE_BYTES = 2**30
_MAX_TOEPLITZ_TAPS = 512


class Engine(ABC):
    """A copy of the state of a filter, and the kernel that advances it."""

    #: The names of arrays that any overflow reaches.
    accumulator_names: tuple[str, ...]
    #: The names of arrays that are linear in the weights, and ordered by reference.
    weight_names: tuple[str, ...]

    def __init__(
        self, layout: Layout, stored: Mapping[str, Any] | None, written: Collection[str] | None
    ) -> None:
        """Validate `stored` and copy the arrays in `written` (None for all), or start a stream."""
        self.layout, shapes = layout, self.get_shapes(layout)
        if stored is None:
            n_bytes = 8 * sum(map(math.prod, shapes.values()))
            if n_bytes > MAX_STATE_BYTES:
                raise ValueError(
                    f"taps={layout.n_taps} with {layout.n_references} references needs "
                    f"{n_bytes / 2**30:.1f} GiB of state; the limit is {MAX_STATE_BYTES >> 30} GiB"
                )
            self.arrays = {name: allocate_aligned(shape) for name, shape in shapes.items()}
        else:
            # Kernels check no bounds, and `stored` may come from a file.
            if {name: np.shape(array) for name, array in stored.items()} != shapes:
                raise ValueError(
                    f"the state is not that of a filter with taps={layout.n_taps} and "
                    f"recursive={layout.recursive}; call reset() after changing either"
                )
            self.arrays = {}
            for name, array in stored.items():
                if written is None or name in written:
                    self.arrays[name] = allocate_aligned(shapes[name])
                    self.arrays[name][...] = array
                else:
                    self.arrays[name] = as_contiguous(np.asarray(array, np.float64))
        self.scalars = self.arrays["scalars"].view(SCALARS_DTYPE)[0]

    @staticmethod
    @abstractmethod
    def get_shapes(layout: Layout) -> Shapes:
        """Return the shape of each array of the state."""

    def filter_block(self, x: Signal, d: Signal, settings: Settings, n_samples_seen: int) -> Signal:
        """Adapt to `x` of shape (n_samples, n_references) and `d`, and return the output."""
        if self.layout.n_references == 1:
            return self._run_kernel(x, d, settings, n_samples_seen)
        parts, first_inputs = self._split_parts(x), self.arrays["first_inputs"]
        if not n_samples_seen:
            first_inputs[:] = parts[..., 0]
        magnitudes = np.abs(parts - first_inputs[..., None]).max(axis=1).T
        onsets = find_onsets(magnitudes, self.arrays["input_peaks"], n_samples_seen)
        outputs, start = [], 0
        for stop, reference in [*onsets, (len(d), None)]:
            if stop > start:
                block = x[start:stop], d[start:stop]
                outputs.append(self._run_kernel(*block, settings, n_samples_seen + start))
            if reference is not None:
                self._clear_weights(reference)
            start = stop
        return np.concatenate(outputs)

    def _clear_weights(self, reference: int) -> None:
        for name in self.weight_names:
            self.arrays[name] = self.arrays[name].copy()  # it may be shared with the stored state
            self.arrays[name].reshape(self.layout.n_references, -1)[reference] = 0

    @abstractmethod
    def _run_kernel(self, x: Signal, d: Signal, settings: Settings, n_samples_seen: int) -> Signal:
        """Implement `filter_block` between two onsets."""

    @abstractmethod
    def compute_coefficients(self) -> tuple[Signal, Signal]:
        """Return the weights, of shape (n_taps, n_references), and the scalar intercept."""

    @abstractmethod
    def count_operations(self) -> int:
        """Return the approximate number of multiplications for each sample."""

    def _split_parts(self, signal: Signal) -> Floats:
        """Return an array of shape (..., n_parts, n_samples), given one of (n_samples, ...)."""
        parts = np.empty((*signal.shape[1:], self.layout.n_parts, len(signal)))
        parts[..., 0, :] = signal.real.T
        if self.layout.n_parts == 2:
            parts[..., 1, :] = signal.imag.T
        return parts


def _join_parts(parts: Floats) -> Signal:
    """Return the real or complex array whose parts lie along the first axis."""
    return np.asarray(parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1])


class TimeDomainEngine(Engine):
    """A Toeplitz or full precision matrix, and an update for every window."""

    accumulator_names = "scalars", "weights", "bias", "precision_lags"
    weight_names = "weights", "momentum", "pending_momentum"
    get_shapes = staticmethod(_state.get_state_shapes)

    def _run_kernel(self, x: Signal, d: Signal, settings: Settings, n_samples_seen: int) -> Signal:
        n_taps, n_references, n_parts, recursive = self.layout
        state, n_lines = (
            _state.State(*map(self.arrays.__getitem__, _state.State._fields)),
            n_references * n_parts,
        )
        lines = self._split_parts(x).reshape(1, n_lines, -1)
        if n_parts == 2:
            # The imaginary part of w x is the real part of w (-i x).
            lines = np.vstack([lines, self._split_parts(-1j * x).reshape(lines.shape)])
            settings = settings._replace(forgetting=math.sqrt(settings.forgetting))
        if not n_samples_seen:
            state.delay_lines[:] = lines[..., :1]  # after zeros, a DC offset would act as a step
            state.input_gains[:] = n_lines == 1
        work = _state.allocate_workspace(n_taps, n_lines, recursive)
        desired, output = self._split_parts(d), np.empty((n_parts, len(d)))
        _stream.filter_block(
            state, self.scalars, settings, work, n_samples_seen, lines, desired, output
        )
        return _join_parts(output)

    def compute_coefficients(self) -> tuple[Signal, Signal]:
        arrays, (n_taps, n_references, n_parts, _) = self.arrays, self.layout
        gains = arrays["input_gains"] * self.scalars["weights_enabled"]
        weights = arrays["weights"].reshape(-1, n_taps)[:, ::-1] * gains[:, None]
        intercept = arrays["bias"][:, VALUE] - arrays["input_means"] @ weights.sum(axis=1)
        parts = weights.reshape(n_references, n_parts, n_taps).transpose(1, 2, 0)
        return _join_parts(parts).conj(), _join_parts(intercept)

    def count_operations(self) -> int:
        n_values = self.arrays["weights"].size + self.arrays["precision_cholesky"].size
        return self.layout.n_parts * n_values


class FrequencyDomainEngine(Engine):
    """A covariance matrix for each frequency bin, and an update for every hop."""

    accumulator_names = "scalars", "weights", "bias", "tracking"
    weight_names = "weights", "head_weights", "weight_spectra", "steps", "momentum"
    get_shapes = staticmethod(spectral_state.get_state_shapes)

    def _run_kernel(self, x: Signal, d: Signal, settings: Settings, n_samples_seen: int) -> Signal:
        state, inputs = (
            SpectralState(*map(self.arrays.__getitem__, SpectralState._fields)),
            self._split_parts(x),
        )
        work = spectral_state.allocate_spectral_workspace(state, self.layout.n_taps)
        if not n_samples_seen:
            state.input_means[:] = inputs[..., 0]
            spectral_state.initialize_covariances(state, work.prior_variances)
        window = _state.allocate_workspace(0, 0, recursive=False)
        desired, output = self._split_parts(d), np.empty((self.layout.n_parts, len(d)))
        spectral_stream.filter_block(
            state, self.scalars, settings, work, window, n_samples_seen, inputs, desired, output
        )
        return _join_parts(output)

    def compute_coefficients(self) -> tuple[Signal, Signal]:
        n_taps, n_references, n_parts, _ = self.layout
        parts = self.arrays["weights"].transpose(2, 1, 3, 0).reshape(n_parts, -1, n_references)
        parts = parts[:, :n_taps] * self.scalars["weights_enabled"]
        weights, means = _join_parts(parts), _join_parts(self.arrays["input_means"].T)
        return weights, _join_parts(self.arrays["bias"]) - weights.sum(axis=0) @ means

    def count_operations(self) -> int:
        n_parts, hop_size = self.arrays["desired"].shape
        n_direct_products = n_parts * self.arrays["past_inputs"].size // 2
        return int(n_direct_products + 8 * self.arrays["covariances"].size // hop_size)


def make_engine(
    layout: Layout, stored: Mapping[str, Any] | None, n_samples_seen: int, n_samples: int
) -> Engine:
    """Return the engine that continues from `stored` for `n_samples`, or that suits `layout`."""
    if stored is None:
        is_short = layout.n_taps <= _MAX_TOEPLITZ_TAPS
        is_spectral = not layout.recursive and not (is_short and layout.is_scalar)
    else:
        stored = _state.convert_legacy_state(stored) if "numbers" in stored else stored
        is_spectral = not layout.recursive and ("covariances" in stored or not layout.is_scalar)
    if not is_spectral:
        return TimeDomainEngine(layout, stored, None)
    hop_size = spectral_state.compute_hop_size(layout.n_taps)
    ends_within_hop = n_samples_seen % hop_size + n_samples < hop_size
    return FrequencyDomainEngine(
        layout, stored, spectral_state.HOP_BUFFERS if ends_within_hop else None
    )
