"""Weighted nonlinear least squares by SciPy, optionally with a robust loss."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize import least_squares, leastsq

from itlearn._regression.curve_model import Curve
from itlearn._utils.arrays import Floats

Loss = Callable[[Floats], tuple[Floats, Floats]]
"""Maps residuals to the signed square roots of their losses, and to the derivatives of those."""

_INVALID_RESIDUAL = 1e100
_MAX_EVALUATIONS_STATUS = 5  # in MINPACK's codes


def apply_soft_l1_loss(residuals: Floats) -> tuple[Floats, Floats]:
    roots = np.sqrt(1 + residuals**2)
    factors = np.sqrt(2 / (1 + roots))
    return residuals * factors, 1 / (roots * factors)


def apply_cauchy_loss(residuals: Floats) -> tuple[Floats, Floats]:
    squares = residuals**2 + 1e-30
    factors = np.sqrt(np.log1p(squares) / squares)
    return residuals * factors, 1 / ((1 + squares) * factors)


class _OutOfBoundsError(Exception):
    pass


def _remember_last(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """Cache the last result: SciPy evaluates the start up to three times."""
    cached = lru_cache(maxsize=1)(lambda key: function(np.frombuffer(key)))
    return lambda values: cached(values.tobytes()).copy()


def minimize_least_squares(
    curve: Curve,
    weights: Floats,
    params: Floats,
    max_iter: int,
    loss: Loss | None = None,
    tolerance: float = 1e-3,
) -> tuple[Floats, bool]:
    """Iterate until the relative decrease is below `tolerance`; also return whether it was."""
    n_rows = np.count_nonzero(weights)
    rows = slice(None) if n_rows == len(weights) else np.flatnonzero(weights)
    residual_scale = 1.5 * curve.estimate_residual_median(curve.compute_residuals(params), weights)
    root_weights = np.sqrt(weights[rows] / weights.max())
    unit = np.where(params != 0, np.abs(params), 1.0)
    low, high = curve.bounds / unit
    is_bounded = np.isfinite(curve.bounds).any()

    def unscale_params(scaled: Floats) -> Floats:
        return np.asarray((scaled * unit).clip(*curve.bounds)) if is_bounded else scaled * unit

    @_remember_last
    def compute_values(scaled: Floats) -> Floats:
        if is_bounded and ((scaled < low).any() or (scaled > high).any()):
            raise _OutOfBoundsError
        residuals = curve.compute_residuals(unscale_params(scaled)) / residual_scale
        values = root_weights * (loss(residuals[rows])[0] if loss else residuals[rows])
        is_valid = math.isfinite(residuals.sum() + values.sum())
        return values if is_valid else np.full(n_rows, _INVALID_RESIDUAL)

    @_remember_last
    def compute_jacobian(scaled: Floats) -> Floats:
        current_params = unscale_params(scaled)
        derivatives: Floats = curve.compute_jacobian(current_params)[:, rows] * root_weights
        derivatives *= (unit / residual_scale)[:, None]
        if loss:
            derivatives *= loss(curve.compute_residuals(current_params)[rows] / residual_scale)[1]
        return derivatives if math.isfinite(derivatives.sum()) else np.zeros_like(derivatives)

    start, max_evaluations = params / unit, max_iter * len(params)
    options: dict[str, Any] = {"ftol": tolerance, "xtol": 1e-15} | curve.tolerances
    # MINPACK takes a fraction of the time of `least_squares`, but has no bounds and no losses.
    with suppress(_OutOfBoundsError):
        if n_rows >= len(params) and curve.method in (None, "lm"):
            scaled, *_, code = leastsq(
                *(compute_values, start, (), compute_jacobian),
                full_output=True,
                col_deriv=True,
                maxfev=max_evaluations,
                factor=1.0,
                **options,
            )
            return unscale_params(scaled), code != _MAX_EVALUATIONS_STATUS
    result = least_squares(
        *(compute_values, start, lambda scaled: compute_jacobian(scaled).T, (low, high)),
        method="dogbox" if curve.method == "dogbox" else "trf",
        x_scale="jac",
        max_nfev=max_evaluations,
        **options,
    )
    return unscale_params(result.x), bool(result.success)
