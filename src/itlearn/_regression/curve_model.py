"""The user's function as whitened residuals with a Jacobian."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from itlearn._regression.design import Design
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats

_EPSILON = float(np.finfo(float).eps)
_RELATIVE_STEPS = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 5e-2)
_SECOND_STEP_RATIO = 2.618  # far from any small fraction, so that rounding cannot look linear
_MAX_SMOOTH_DEVIATION = 1e-4
_JACOBIAN_ERROR = 1e-7  # relative; columns that agree this closely are redundant
_MAX_COVARIATES = 16


@dataclass(frozen=True)
class Curve:
    """A model function with its data; predictions and residuals are in units of `sigma`."""

    function: Callable[..., ArrayLike]
    jacobian_function: Callable[..., ArrayLike] | None
    x: Any
    y: Floats
    sigma: Floats  # a standard deviation for each value, or a lower Cholesky factor
    bounds: Floats
    initial_params: Floats
    method: str | None = None
    tolerances: dict[str, float] = field(default_factory=dict)  # the user's, for SciPy's solvers
    relative_steps: Floats | float = _RELATIVE_STEPS[0]  # of finite differences
    min_residual: float = 0.0  # smaller ones are the rounding of the targets
    evaluation_count: list[int] = field(default_factory=lambda: [0])  # shared by copies
    # Each stage begins where the last one ended, and the function may be costly.
    _cache: dict[str, tuple[bytes, Floats]] = field(default_factory=dict, init=False)

    @cached_property
    def targets(self) -> Floats:
        return self._whiten(self.y.ravel())

    @cached_property
    def covariates(self) -> Floats:
        """The columns of x, if it is a table with one row or column for each value."""
        if isinstance(self.x, np.ndarray) and 0 < self.x.size <= _MAX_COVARIATES * self.y.size:
            if self.x.shape[-self.y.ndim :] == self.y.shape:
                return np.ascontiguousarray(np.nan_to_num(self.x).reshape(-1, self.y.size).T)
            if self.x.shape[: self.y.ndim] == self.y.shape:
                return np.ascontiguousarray(np.nan_to_num(self.x).reshape(self.y.size, -1))
        return np.zeros((self.y.size, 1))

    @cached_property
    def rounding_error(self) -> float:
        """The size of residuals that the function's arithmetic alone can cause."""
        precision = max(256 * _EPSILON, float(np.min(self.relative_steps)) ** 2 / 100)
        return precision * float(np.median(np.abs(self.targets)) or 1.0)

    def _whiten(self, values: Floats) -> Floats:
        if self.sigma.ndim == 1:
            return np.asarray((values.T / self.sigma).T)
        return np.asarray(solve_triangular(self.sigma, values, lower=True, check_finite=False))

    def unwhiten(self, values: Floats) -> Floats:
        values = values * self.sigma if self.sigma.ndim == 1 else self.sigma @ values
        return values.reshape(self.y.shape)

    def replace_targets(self, targets: Floats) -> "Curve":
        return replace(self, y=self.unwhiten(targets))

    def predict(self, params: Floats) -> Floats:
        return self._call_cached(self._call_function, params)

    def compute_residuals(self, params: Floats) -> Floats:
        return self.targets - self.predict(params)

    def compute_jacobian(self, params: Floats) -> Floats:
        """Return the derivatives of the residuals, of shape (n_params, n_samples)."""
        return self._call_cached(self._call_jacobian, params)

    def linearize(self, params: Floats, divisors: Floats) -> Design:
        """Return the linear problem for a step from `params`, with rows divided by `divisors`."""
        x = np.ascontiguousarray((self.compute_jacobian(params) / -divisors).T)
        magnitudes = np.sort(np.abs(x[:: 1 + len(x) // 256].T))
        column_errors = _JACOBIAN_ERROR * magnitudes[:, magnitudes.shape[1] // 2]
        return Design(x, self.compute_residuals(params) / divisors, column_errors)

    def estimate_residual_median(self, residuals: Floats, weights: Floats) -> float:
        """Return the weighted median absolute residual, without those that a fit can zero."""
        rows = slice(None, None, 1 + len(residuals) // 4096)
        magnitudes, weights = np.abs(residuals[rows]), weights[rows] / weights.max()
        order = np.argsort(magnitudes)
        cumulative = np.cumsum(weights[order])
        rank = min((cumulative[-1] + len(self.initial_params)) / 2, cumulative[-1])
        median = float(magnitudes[order[cumulative.searchsorted(rank)]])
        return max(median, self.min_residual) + self.rounding_error

    def _call_cached(self, compute: Callable[[Floats], Floats], params: Floats) -> Floats:
        cached = self._cache.get(compute.__name__)
        if cached is None or cached[0] != params.tobytes():
            cached = self._cache[compute.__name__] = params.tobytes(), compute(params)
        return cached[1]

    def _call_function(self, params: Floats) -> Floats:
        self.evaluation_count[0] += 1
        try:
            values = np.asarray(self.function(self.x, *params))
        except ArithmeticError:  # what the math module raises where NumPy gives infinity
            values = np.array(np.nan)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"f must return real numbers, not {values.dtype}")
        if values.shape not in ((), self.y.shape, (self.y.size,)):
            raise ValueError(f"f(x) has shape {values.shape}, but y has shape {self.y.shape}")
        values = values.ravel() if values.ndim else np.full(self.y.size, values)
        return self._whiten(values.astype(float, copy=False))

    def _call_jacobian(self, params: Floats) -> Floats:
        if self.jacobian_function is None:
            return self._compute_finite_differences(params)
        jacobian = np.asarray(self.jacobian_function(self.x, *params), dtype=float)
        if jacobian.shape != (shape := (self.y.size, len(params))):
            raise ValueError(f"jac must return shape {shape}, not {jacobian.shape}")
        if not np.isfinite(jacobian).all():
            raise ValueError(f"jac returns NaN or infinity at the parameters {params.tolist()}")
        return np.asarray(-self._whiten(jacobian).T, order="C")

    def subsample(self, max_samples: int) -> "Curve | None":
        """Return a random subsample, or None if the data are fewer or f is not elementwise."""
        is_elementwise = self.y.ndim == self.sigma.ndim == 1 and isinstance(self.x, np.ndarray)
        if len(self.y) <= max_samples or not is_elementwise:
            return None
        rows = subsample_random(len(self.y), max_samples)
        try:
            x = self.x[..., rows] if self.x.shape[-1] == len(self.y) else self.x[rows]
            subsampled = replace(self, x=x, y=self.y[rows], sigma=self.sigma[rows])
            # Also near the start, where a zero parameter could hide dependence between samples.
            probes = self.initial_params, np.clip(1.01 * self.initial_params + 1e-3, *self.bounds)
            agrees = all(
                np.allclose(subsampled.predict(p), self.predict(p)[rows], 1e-9, 0) for p in probes
            )
            subsampled.compute_jacobian(self.initial_params)
        except Exception:  # the user's function may need all of x, and say so in any way
            return None
        return subsampled if agrees else None

    def check_initial_params(self) -> None:
        with np.errstate(all="ignore"):
            is_invalid = ~np.isfinite(self.predict(self.initial_params))
        if is_invalid.any():
            raise ValueError(
                f"f returns NaN or infinity for value {is_invalid.argmax()} of y at the starting "
                f"parameters {self.initial_params.tolist()}; choose another p0"
            )

    def select_difference_steps(self, steps: ArrayLike | None) -> "Curve":
        """Set the relative steps of finite differences; by default from the function's precision.

        That may be far below that of its result's type, as with a single-precision intermediate.
        """
        if steps is None and self.jacobian_function is None:
            probed = self.subsample(4096) or self
            with np.errstate(all="ignore"):
                found = np.array(list(map(probed._probe_step, range(len(self.initial_params)))))
            steps = np.where(found > 0, found, found.max() or _RELATIVE_STEPS[0])
        return self if steps is None else replace(self, relative_steps=np.asarray(steps, float))

    def _probe_step(self, index: int) -> float:
        """Return the step over which the function is most nearly linear; 0 if it is constant."""
        params = self.initial_params
        predictions, deviations = self.predict(params), {0.0: np.inf}
        for relative_step in _RELATIVE_STEPS:
            size = relative_step * (abs(params[index]) or 1.0)
            (near, near_step), (far, far_step) = (
                self._perturb_parameter(params, index, factor * size, predictions)
                for factor in (1, _SECOND_STEP_RATIO)
            )
            if not (change := np.abs(near).max()):
                continue
            deviation = np.abs(far * (near_step / far_step) - near).max()
            if deviation <= 64 * _EPSILON * np.abs(predictions).max():
                return _RELATIVE_STEPS[0]
            if deviation < _MAX_SMOOTH_DEVIATION * change:
                return relative_step
            deviations[relative_step] = deviation / change
        return min(deviations, key=deviations.__getitem__)

    def _compute_finite_differences(self, params: Floats) -> Floats:
        predictions, jacobian = self.predict(params), np.zeros((len(params), self.y.size))
        magnitude = float(np.abs(predictions).max())
        sizes = np.maximum(np.abs(params), 1e-3 * np.abs(self.initial_params))
        for index, relative_step in enumerate((self.relative_steps + 0 * params).tolist()):
            step = relative_step * (float(sizes[index]) or 1.0)
            min_change = relative_step * magnitude * min(max(100 * relative_step, 2e-3), 0.02)
            # A step whose effect is lost to rounding is repeated with a larger size.
            for _ in range(4):
                change, step = self._perturb_parameter(params, index, step, predictions)
                np.multiply(change, -1 / step, out=jacobian[index])
                if (largest := float(np.abs(change).max())) >= min_change:
                    break
                step = abs(step) * min(10 * min_change / (largest + 1e-300), 1e3)
        return jacobian

    def _perturb_parameter(
        self, params: Floats, index: int, step: float, predictions: Floats
    ) -> tuple[Floats, float]:
        """Return the change of the predictions and the step, to a side where both are valid."""
        low, high = self.bounds[:, index].tolist()
        value = float(params[index])
        perturbed = params.copy()
        for allowed in sorted(
            [min(step, high - value), max(-step, low - value)], key=abs, reverse=True
        ):
            perturbed[index] = end = min(max(value + allowed, low), high)
            change = self._call_function(perturbed) - predictions
            if end != value and np.isfinite(change).all():
                return change, end - value
        return np.zeros_like(predictions), step
