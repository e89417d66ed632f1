"""Marginal entropies of binned outputs, by adaptive kernel density estimates.

The kernel is a cubic B-spline whose bandwidth varies along each output: small where samples are
dense, and proportional to the value in the tails. One bandwidth cannot fit both the pauses and the
peaks of speech. The density is evaluated at the spline's knots, so the cost is independent of the
number of samples.

Nodes are the points of the fine binning grid, and knots those of the coarser spline. A potential
is the negative log density, smoothed by the kernel; its derivative is the score function.
"""

from typing import NamedTuple

import numpy as np

from itlearn._unmixing.binning import WarpedGrid, compute_unit_grid
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_kernel

_TAIL_KNOT_FRACTION = 0.3  # knots per factor of e in a tail, over the knots in the centre
_MAX_KNOTS_PER_NODE = 1 / 3
_PSEUDOCOUNT = 0.3  # at each knot, so that an isolated sample does not create a local minimum
_SELF_TERM_PENALTY = 2.0  # multiplies the part of the score that a sample's own kernel causes
_SPLINE_CURVATURE = 2 / 3  # the mean squared derivative of a cubic B-spline
_N_PILOT_WINDOWS = 32
_MAX_TRIALS_NO_CHANGE = 2


class AdaptiveKernels(NamedTuple):
    """The spline of each output. Both arrays have shape (n_outputs, n_nodes)."""

    knot_coordinates: Floats  # of each node
    log_volumes: Floats  # of each knot, padded with zeros

    def compute_entropies(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return each output's entropy, and its derivative by each node's fraction of samples."""
        return _compute_entropies(counts, *self)


def fit_kernels(
    grid: WarpedGrid, counts: Floats, resolutions: Floats
) -> tuple[AdaptiveKernels, Floats]:
    """Select each output's resolution by score matching; also return the mean score derivatives.

    A resolution is an inverse bandwidth: about the number of knots in the centre of an output.
    """
    values, volumes = grid.compute_nodes(), grid.compute_volumes()
    knot_densities = _compute_knot_densities(counts, *compute_unit_grid(grid.n_nodes))
    coordinates, log_volumes, score_derivatives = _select_resolutions(
        counts, values, volumes, knot_densities, resolutions
    )
    return AdaptiveKernels(coordinates, log_volumes), score_derivatives


@jit_kernel
def _compute_knot_densities(counts: Floats, unit_nodes: Floats, unit_volumes: Floats) -> Floats:
    """Return the knots per node at a resolution of 1, from a pilot density of two box filters."""
    n_outputs, n_nodes = counts.shape
    radius = n_nodes // _N_PILOT_WINDOWS // 2
    densities, cumulative = counts.copy(), np.zeros(n_nodes + 1)
    for k in range(n_outputs):
        row, total = densities[k], 0.0
        for _ in range(2):
            for node in range(n_nodes):
                cumulative[node + 1] = cumulative[node] + row[node]
            for node in range(n_nodes):
                first, last = max(node - radius, 0), min(node + radius + 1, n_nodes)
                row[node] = (cumulative[last] - cumulative[first]) / (2 * radius + 1)
        # Abramson's rule: the bandwidth is proportional to the inverse square root of the density.
        for node in range(n_nodes):
            row[node] = np.sqrt(max(row[node] - 1e-9, 0.0) * unit_volumes[node])
            total += row[node]
        for node in range(n_nodes):
            tail = unit_volumes[node] / (1 + abs(unit_nodes[node]))
            row[node] = row[node] / total + _TAIL_KNOT_FRACTION * tail
    return densities


@jit_kernel
def _compute_spline_weights(coordinate: float) -> tuple[int, float, float, float, float]:
    """Return the first knot whose support holds `coordinate`, and the weights of four knots."""
    first_knot = int(coordinate)
    u = coordinate - first_knot
    v = 1 - u
    w0, w3 = v * v * v * (1 / 6), u * u * u * (1 / 6)
    return first_knot, w0, v - 2 * w0 + w3, u - 2 * w3 + w0, w3


@jit_kernel
def _spread_to_knots(node_masses: Floats, coordinates: Floats) -> Floats:
    """Distribute the mass of each node over four knots."""
    knot_masses = np.zeros(int(coordinates[-1]) + 4)
    for node in range(len(coordinates)):
        mass = node_masses[node]
        if mass > 0:
            knot, w0, w1, w2, w3 = _compute_spline_weights(coordinates[node])
            knot_masses[knot] += mass * w0
            knot_masses[knot + 1] += mass * w1
            knot_masses[knot + 2] += mass * w2
            knot_masses[knot + 3] += mass * w3
    return knot_masses


@jit_kernel
def _compute_entropy(
    counts: Floats, coordinates: Floats, log_volumes: Floats, potential: Floats
) -> float:
    """Return the entropy of one output, and write its potential at each node to `potential`."""
    knot_counts, n_samples = _spread_to_knots(counts, coordinates), counts.sum()
    negative_logs, total = np.empty(len(knot_counts)), 0.0  # of the density
    for knot in range(len(knot_counts)):
        negative_log = log_volumes[knot] - np.log((knot_counts[knot] + _PSEUDOCOUNT) / n_samples)
        value_if_empty = log_volumes[knot] - np.log(_PSEUDOCOUNT / n_samples)
        total += knot_counts[knot] * negative_log + _PSEUDOCOUNT * (negative_log - value_if_empty)
        negative_logs[knot] = negative_log
    for node in range(len(coordinates)):
        knot, w0, w1, w2, w3 = _compute_spline_weights(coordinates[node])
        potential[node] = (
            w0 * negative_logs[knot]
            + w1 * negative_logs[knot + 1]
            + w2 * negative_logs[knot + 2]
            + w3 * negative_logs[knot + 3]
        )
    return float(total / n_samples)


@jit_kernel
def _compute_entropies(
    counts: Floats, coordinates: Floats, log_volumes: Floats
) -> tuple[Floats, Floats]:
    entropies, potentials = np.empty(len(counts)), np.empty_like(counts)
    for k in range(len(counts)):
        entropies[k] = _compute_entropy(counts[k], coordinates[k], log_volumes[k], potentials[k])
    return entropies, potentials


@jit_kernel
def _evaluate_score_matching(
    counts: Floats, values: Floats, coordinates: Floats, potential: Floats
) -> tuple[float, float]:
    """Return the mean derivative of the score, and a lower bound on the Fisher information.

    The bound, mean(2 score' - score^2), is greatest for the true score. It omits the contribution
    of each sample's own kernel to the derivative, or it would always select the least bandwidth.
    """
    knot_counts, n_samples = _spread_to_knots(counts, coordinates), counts.sum()
    derivative_sum = square_sum = moment_sum = self_term_sum = 0.0
    for node in range(1, len(counts) - 1):
        count = counts[node]
        if count > 0:
            left_step, right_step = values[node] - values[node - 1], values[node + 1] - values[node]
            left_score = (potential[node] - potential[node - 1]) / left_step
            right_score = (potential[node + 1] - potential[node]) / right_step
            score, inverse_span = (left_score + right_score) / 2, 1 / (left_step + right_step)
            jacobian = (coordinates[node + 1] - coordinates[node - 1]) * inverse_span
            derivative_sum += count * 2 * (right_score - left_score) * inverse_span
            square_sum += count * score * score
            moment_sum += count * score * values[node]
            local_count = knot_counts[int(coordinates[node] + 1.5)] + _PSEUDOCOUNT
            self_term_sum += count * jacobian * jacobian * _SPLINE_CURVATURE / local_count
    # The unit-variance constraint adds this multiple of the output to the score.
    linear = 1 - moment_sum / n_samples
    penalized_derivative = (
        derivative_sum - _SELF_TERM_PENALTY * self_term_sum
    ) / n_samples + linear
    bound = 2 * penalized_derivative - (square_sum / n_samples + linear * (2 - linear))
    return (derivative_sum - self_term_sum) / n_samples + linear, bound


@jit_kernel
def _select_resolutions(
    counts: Floats, values: Floats, volumes: Floats, knot_densities: Floats, resolutions: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the knot coordinates, log volumes and mean score derivative of each best spline."""
    n_outputs, n_nodes = counts.shape
    coordinates, log_volumes = np.empty_like(counts), np.zeros_like(counts)
    score_derivatives = np.ones(n_outputs)
    potential, trial_coordinates = np.empty(n_nodes), np.empty(n_nodes)
    for k in range(n_outputs):
        best_bound, n_trials_no_change = -np.inf, 0
        for resolution in resolutions:
            coordinate = 0.0
            for node in range(n_nodes):
                step = min(resolution * knot_densities[k, node], _MAX_KNOTS_PER_NODE)
                trial_coordinates[node], coordinate = coordinate + step / 2, coordinate + step
            trial_log_volumes = np.log(_spread_to_knots(volumes[k], trial_coordinates) + 1e-300)
            _compute_entropy(counts[k], trial_coordinates, trial_log_volumes, potential)
            derivative, bound = _evaluate_score_matching(
                counts[k], values[k], trial_coordinates, potential
            )
            n_trials_no_change += 1
            if bound > best_bound:
                best_bound, n_trials_no_change, score_derivatives[k] = bound, 0, derivative
                for node in range(n_nodes):
                    coordinates[k, node] = trial_coordinates[node]
                for knot in range(len(trial_log_volumes)):
                    log_volumes[k, knot] = trial_log_volumes[knot]
            if n_trials_no_change == _MAX_TRIALS_NO_CHANGE:
                break
    return coordinates, log_volumes, score_derivatives
