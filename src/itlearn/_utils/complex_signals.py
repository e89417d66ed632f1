"""Signals that are real or complex, and their view as real coordinates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from itlearn._utils.arrays import Floats, as_matrix
from itlearn._utils.estimator_validation import as_signal, check_magnitude
from itlearn._utils.lazy import check_in_memory

Signal = NDArray[Any]
"""Values of type float64 or complex128."""


def as_real_or_complex_signal(values: ArrayLike, name: str) -> Signal:
    """Validate as `as_signal` does, but convert complex values to complex128."""
    check_in_memory(values, name)
    if not np.iscomplexobj(values):
        return as_signal(values, name)
    array = np.atleast_1d(values)
    return as_signal(array.real, name) + 1j * as_signal(array.imag, name)


def as_real_or_complex_channels(values: ArrayLike, name: str) -> Signal:
    """Convert a scalar, a vector or a matrix to a matrix with one column for each signal."""
    check_in_memory(values, name)
    if np.iscomplexobj(values):
        array = np.atleast_1d(values)
        real, imag = (as_real_or_complex_channels(part, name) for part in (array.real, array.imag))
        return real + 1j * imag
    rows = as_matrix(np.atleast_1d(values) if np.isscalar(values) else values, name)
    check_magnitude(rows, name)
    return rows


def to_coordinates(signal: Signal) -> Floats:
    """View a vector as rows of one real coordinate, or of two if it is complex."""
    return np.ascontiguousarray(signal).view(np.float64).reshape(len(signal), -1)


def from_coordinates(coordinates: Floats, dtype: np.dtype[Any]) -> Signal:
    """Invert `to_coordinates`; `coordinates` may be flattened."""
    return np.ascontiguousarray(coordinates).reshape(-1).view(dtype)
