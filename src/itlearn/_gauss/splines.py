"""The grid on which the fast Gauss transform runs.

Sources are spread onto a uniform grid with a B-spline, the grid is convolved along each axis, and
targets interpolate it with the same B-spline. The convolution taps are the Gaussian deconvolved by
both splines. The spacing is the coarsest whose maximum error, over every position of one source
and one target, is within the tolerance; so the bound holds for any sum of sources.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import hermite_e, polynomial

from itlearn._gauss import simd
from itlearn._gauss.job import Job
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.jit import jit_kernel

_ERROR_SAFETY_FACTOR = 0.8  # the error is measured at finitely many offsets
_SPACING_RATIO, _MAX_SPACING_TRIALS = 0.94, 45
_QUADRATURE = hermite_e.hermegauss(12)


@dataclass(frozen=True)
class Grid:
    spacing: float
    taps: Floats  # symmetric, of odd length
    windows: Floats  # derivative x power (highest first) x node, about the middle of a cell

    @property
    def support(self) -> int:
        return int(self.windows.shape[2])

    def estimate_point_cost(self, n_dims: int) -> float:
        """Estimate the nanoseconds to spread one point, or to interpolate one term at it."""
        return float(0.1 * self.support**2 + 0.13 * self.support**n_dims)

    def spread(self, points: Floats, weights: Floats, origin: Floats, patch: Floats) -> None:
        """Add points to `patch`, whose first node has the grid coordinates `origin`."""
        lanes = simd.make_lane_tuple(self.support)
        _spread(points, weights, 1 / self.spacing, origin, self.windows, lanes, patch)

    def interpolate(
        self, patch: Floats, origin: Floats, points: Floats, orders: Integers, out: Floats
    ) -> None:
        """Evaluate `patch` at points, differentiated `orders[axis]` times along each axis."""
        lanes = simd.make_lane_tuple(self.support)
        _interpolate(points, orders, 1 / self.spacing, origin, self.windows, lanes, patch, out)


def count_axis_derivatives(job: Job) -> Integers:
    """Return the derivative order of each term along each axis."""
    return np.asarray((job.derivative_axes[:, :, None] == np.arange(job.n_dims)).sum(axis=1))


def select_grid(
    n_dims: int, n_sources: int, order: int, tol: float, support: int | None = None
) -> Grid | None:
    """Return the coarsest grid that meets `tol`, or None if `tol` is near rounding error."""
    # Rounded, so that similar jobs share a design.
    tol = 2.0 ** math.floor(math.log2(tol / n_dims))
    error_floor = 10.0 ** -math.ceil(math.log10(n_sources + 1))
    if support is None:  # in more dimensions, a fine grid costs more than a wide window
        support = (8 if n_dims == 1 else 12) + (0 if tol > 1e-9 else 4)
    return _design_grid(support, tol, error_floor, order)


@cache
def _design_grid(support: int, tol: float, error_floor: float, order: int) -> Grid | None:
    windows = _compute_spline_windows(support)
    cutoff_radius = math.sqrt(2 * math.log(1e3 / (tol * error_floor)))

    def is_accurate(spacing: float, n_taps: int) -> bool:
        taps = _compute_taps(support, spacing, n_taps)
        return (
            _compute_max_error(windows, spacing, taps, error_floor, order)
            < _ERROR_SAFETY_FACTOR * tol
        )

    spacings = (
        1.7 / math.sqrt(support) * _SPACING_RATIO**step for step in range(_MAX_SPACING_TRIALS)
    )
    spacing = next((h for h in spacings if is_accurate(h, int(cutoff_radius / h))), None)
    if spacing is None:
        return None
    n_taps = int(cutoff_radius / spacing)
    while n_taps > 1 and is_accurate(spacing, n_taps - 1):
        n_taps -= 1
    per_unit_length = spacing ** -np.arange(3.0)[:, None, None]
    return Grid(spacing, _compute_taps(support, spacing, n_taps), windows * per_unit_length)


@cache
def _compute_spline_windows(support: int) -> Floats:
    """Return the polynomial pieces of the cardinal B-spline and its first two derivatives."""
    degree = support - 1
    # Integers keep the alternating sum of truncated powers exact.
    pieces = np.array(
        [
            [
                sum(
                    (-1) ** knot
                    * math.comb(support, knot)
                    * (2 * (piece - knot) + 1) ** (degree - power)
                    for knot in range(piece + 1)
                )
                * math.comb(degree, power)
                / (2 ** (degree - power) * math.factorial(degree))
                for piece in range(degree, -1, -1)
            ]
            for power in range(support)
        ]
    )
    windows = np.zeros((3, support, support))
    for order in range(3):
        windows[order, order:] = polynomial.polyder(pieces, order)[::-1]
    return windows


def _compute_taps(support: int, spacing: float, n_taps: int) -> Floats:
    """Compute the inverse Fourier transform of Gaussian / sinc^(2 support) at +-`n_taps` nodes.

    Integrating through each tap's saddle point keeps its relative accuracy far into the tail.
    """
    variance = spacing**-2 - support / 6
    nodes, weights = _QUADRATURE
    offsets = np.arange(n_taps + 1)
    frequency = nodes / math.sqrt(variance) + 1j * offsets[:, None] / variance
    correction = np.sinc(frequency / (2 * np.pi)) ** (-2 * support) * np.exp(
        -support / 12 * frequency**2
    )
    half_taps = (correction * weights).sum(axis=1).real * np.exp(-0.5 * offsets**2 / variance)
    half_taps /= spacing * math.sqrt(2 * np.pi * variance)
    return np.concatenate([half_taps[:0:-1], half_taps])


def _compute_max_error(
    windows: Floats, spacing: float, taps: Floats, error_floor: float, order: int
) -> float:
    """Return the largest error for one source and one target, relative to the error bound."""
    support = windows.shape[2]
    offsets = np.linspace(-0.5, 0.5, 9)
    values = np.vander(offsets, support) @ windows
    cells = np.arange(len(taps) // 2 + support + 1)
    nodes = np.arange(support)
    padded = np.pad(taps, 2 * support)
    tap_matrices = padded[len(padded) // 2 + cells[:, None, None] + nodes[:, None] - nodes]
    distance = (cells[:, None, None] + offsets[:, None] - offsets) * spacing
    gaussian = np.exp(-0.5 * distance**2)
    max_error = 0.0
    for k, factor in enumerate((1.0, -distance, distance**2 - 1)[: order + 1]):
        error = values[k] @ tap_matrices @ values[0].T / spacing**k - factor * gaussian
        allowed = gaussian * (1 + distance**2) ** (k / 2) + error_floor
        max_error = max(max_error, float(np.max(np.abs(error) / allowed)))
    return max_error


@jit_kernel
def _evaluate_window(position: float, n_nodes: int, windows: Floats, order: int, lanes: simd.Lanes):  # type: ignore[no-untyped-def]
    """Return the first node in the spline's support at `position`, and the spline's values."""
    support = len(lanes)
    cell = max(min(int(position), n_nodes - support), 0)
    offset = position - cell - 0.5
    # Odd and even powers separately: two short dependency chains have lower latency than one.
    square, first = offset * offset, order * support * support
    odd, even = simd.load(windows, first, lanes), simd.load(windows, first + support, lanes)
    for power in range(2, support, 2):
        odd = odd * square + simd.load(windows, first + power * support, lanes)
        even = even * square + simd.load(windows, first + (power + 1) * support, lanes)
    return cell, odd * offset + even


@jit_kernel
def _spread(
    points: Floats,
    weights: Floats,
    scale: float,
    origin: Floats,
    windows: Floats,
    lanes: simd.Lanes,
    patch: Floats,
) -> None:
    support, side, last = len(lanes), len(patch), patch.ndim - 1
    outer_windows = np.ones((2, support))
    for i in range(len(points)):
        first = 0
        for axis in range(last):
            cell, window = _evaluate_window(
                points[i, axis] * scale - origin[axis], side, windows, 0, lanes
            )
            simd.store(outer_windows, (last - 1 - axis) * support, window)
            first = (first + cell) * side
        cell, window = _evaluate_window(
            points[i, last] * scale - origin[last], side, windows, 0, lanes
        )
        window = window * weights[i]
        for plane in range(support if last > 1 else 1):
            in_plane = window * outer_windows[1, plane] if last > 1 else window
            for row in range(support if last > 0 else 1):
                node = first + cell + (plane * side + row) * side
                in_row = in_plane * outer_windows[0, row] if last > 0 else in_plane
                simd.store(patch, node, simd.load(patch, node, lanes) + in_row)


@jit_kernel
def _interpolate(
    points: Floats,
    orders: Integers,
    scale: float,
    origin: Floats,
    windows: Floats,
    lanes: simd.Lanes,
    patch: Floats,
    out: Floats,
) -> None:
    support, side, last = len(lanes), len(patch), patch.ndim - 1
    outer_windows = np.ones((2, support))
    for i in range(len(points)):
        first = 0
        for axis in range(last):
            position = points[i, axis] * scale - origin[axis]
            cell, window = _evaluate_window(position, side, windows, orders[axis], lanes)
            simd.store(outer_windows, (last - 1 - axis) * support, window)
            first = (first + cell) * side
        position = points[i, last] * scale - origin[last]
        cell, window = _evaluate_window(position, side, windows, orders[last], lanes)
        total = simd.load(patch, cell, lanes) if last == 0 else simd.zeros(lanes)
        for plane in range(support if last > 1 else last):
            in_plane = simd.zeros(lanes)
            for row in range(support):
                node = first + cell + (plane * side + row) * side
                in_plane = in_plane + simd.load(patch, node, lanes) * outer_windows[0, row]
            total = total + in_plane * outer_windows[1, plane]
        out[i] = simd.sum_lanes(total * window)
