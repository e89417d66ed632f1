"""Minimum Shannon or Renyi mutual information over Givens rotations of whitened data.

A rotation preserves the joint entropy, so the objective is the sum of the outputs' entropies.
`alpha` is Renyi's order: 1 for Shannon's entropy and 2 for quadratic entropy.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from itlearn._optimize import anneal_bandwidth
from itlearn._separation.entropy_minimization import (
    INITIAL_BANDWIDTH,
    compute_final_bandwidth,
    minimize_to_sampling_error,
)
from itlearn._utils.arrays import Floats
from itlearn._utils.jit import jit_kernel
from itlearn._utils.progress import ProgressCallback
from itlearn._utils.threads import split_range
from itlearn.criteria import ErrorEntropy

BATCH_SIZE = 256
_BATCHES_PER_CONTRAST = 16  # between updates of the signs and bandwidths
_WINDOW_LENGTH = 16  # preceding samples from which each sample's density is estimated
_MIN_STOCHASTIC_STEPS = 2000
_INITIAL_LEARNING_RATE, _RATE_DECAY_STEPS = 1.0, 50
_MAX_STAGES = 6
_SUB_GAUSSIAN_BANDWIDTH = 1.2
#: For each order, the excess kurtosis below which a sub-Gaussian output's entropy is not negated.
_MIN_NEGATED_KURTOSIS = {1: -1.0, 2: -np.inf}


class _Contrast(NamedTuple):
    """The objective sum(signs * entropies), with one bandwidth for each output."""

    signs: Floats
    bandwidths: Floats


class _BatchState(NamedTuple):
    rotation: Floats
    n_iter: int = 0
    contrasts: tuple[_Contrast, ...] = ()  # of the completed stages


def fit_batch_rotation(
    whitened: Floats, initial_rotation: Floats, alpha: int, max_iter: int, report: ProgressCallback
) -> tuple[Floats, int]:
    """Return the rotation and the iteration count of L-BFGS on the Givens angles."""
    (n_samples, n_outputs), criterion = whitened.shape, ErrorEntropy(alpha)
    weights = np.full(n_samples, 1 / n_samples)

    def evaluate_angles(
        outputs: Floats, contrast: _Contrast, angles: Floats
    ) -> tuple[float, Floats]:
        rotation = compose_givens_rotations(angles, n_outputs)
        evaluations = [
            criterion.evaluate(y, bandwidth, weights)
            for y, bandwidth in zip(rotation @ outputs, contrast.bandwidths, strict=True)
        ]
        entropies, gradients = zip(*evaluations, strict=True)
        grad_rotation = contrast.signs[:, None] * (np.array(gradients) @ outputs.T)
        grad_angles = compute_givens_vjp(angles, rotation, grad_rotation)
        return float(contrast.signs @ entropies), grad_angles

    def select_next_contrast(state: _BatchState) -> _Contrast | None:
        if len(state.contrasts) == _MAX_STAGES or state.n_iter >= max_iter or n_outputs == 1:
            return None
        bandwidth = compute_final_bandwidth(n_samples) if state.contrasts else INITIAL_BANDWIDTH
        if alpha == 1:
            contrast = _Contrast(np.ones(n_outputs), np.full(n_outputs, bandwidth))
        else:
            contrast = _select_contrast(state.rotation @ whitened.T, alpha)
        is_unchanged = state.contrasts and np.array_equal(contrast, state.contrasts[-1])
        return None if is_unchanged else contrast

    def minimize_contrast(state: _BatchState, contrast: _Contrast) -> _BatchState:
        report(f"iteration {state.n_iter}")
        minimum = minimize_to_sampling_error(
            partial(evaluate_angles, state.rotation @ whitened.T, contrast),
            np.zeros(n_outputs * (n_outputs - 1) // 2),
            n_samples,
            max_iter - state.n_iter,
        )
        rotation = compose_givens_rotations(minimum.params, n_outputs) @ state.rotation
        return _BatchState(rotation, state.n_iter + minimum.n_iter, (*state.contrasts, contrast))

    state = anneal_bandwidth(minimize_contrast, _BatchState(initial_rotation), select_next_contrast)
    return state.rotation, state.n_iter


def fit_stochastic_rotation(
    whitened: Floats,
    initial_rotation: Floats,
    alpha: int,
    rng: np.random.Generator,
    report: ProgressCallback,
) -> tuple[Floats, int]:
    """Return the rotation and the step count, after whole epochs of at least 2,000 steps in all."""
    rotation, n_steps = initial_rotation, 0
    while n_steps < _MIN_STOCHASTIC_STEPS:
        report(f"step {n_steps}")
        rotation, n_steps = run_stochastic_epoch(whitened, rotation, alpha, n_steps, rng)
    return rotation, n_steps


def run_stochastic_epoch(
    whitened: Floats, rotation: Floats, alpha: int, n_steps: int, rng: np.random.Generator
) -> tuple[Floats, int]:
    """Take one stochastic information gradient step per batch, after `n_steps` earlier steps.

    The rows are shuffled, because consecutive samples are not independent.
    """
    rows, pairs = rng.permutation(whitened), np.triu_indices(len(rotation), 1)
    for group in split_range(len(rows), _BATCHES_PER_CONTRAST * BATCH_SIZE):
        signs, bandwidths = _select_contrast(rotation @ rows[group].T, alpha)
        for batch in split_range(group.stop, BATCH_SIZE, group.start):
            outputs = rotation @ rows[batch].T
            moments = compute_windowed_gradient(outputs, bandwidths, alpha) @ outputs.T
            scatter = outputs @ outputs.T
            # A control variate: the rows are white, so a batch's correlations are sampling noise.
            moments -= (moments.diagonal() / (scatter.diagonal() + 1e-9))[:, None] * scatter
            moments *= signs[:, None]
            learning_rate = _INITIAL_LEARNING_RATE / (1 + n_steps / _RATE_DECAY_STEPS) / BATCH_SIZE
            angles = learning_rate * (moments.T - moments)[pairs]
            rotation = compose_givens_rotations(angles, len(rotation)) @ rotation
            n_steps += 1
    return rotation, n_steps


def _select_contrast(outputs: Floats, alpha: int) -> _Contrast:
    """Select the sign and the bandwidth of each output's entropy.

    Quadratic entropy is negated for a sub-Gaussian output: at a large bandwidth, mixing lowers it.
    A windowed estimate of Shannon's entropy has the same bias, which is linear in the kurtosis and
    so outweighs the entropy's own quadratic term, until the output is far from Gaussian.
    """
    squares = np.square(outputs)
    kurtoses = np.square(squares).mean(axis=1) / (squares.mean(axis=1) ** 2 + 1e-300) - 3
    is_negated = (kurtoses < 0) & (kurtoses > _MIN_NEGATED_KURTOSIS[alpha])
    return _Contrast(
        np.where(is_negated, -1.0, 1.0),
        np.where(is_negated, _SUB_GAUSSIAN_BANDWIDTH, INITIAL_BANDWIDTH),
    )


@jit_kernel
def _rotate_rows(matrix: Floats, i: int, j: int, angle: float) -> None:
    cos, sin = np.cos(angle), np.sin(angle)
    for k in range(matrix.shape[1]):
        a, b = matrix[i, k], matrix[j, k]
        matrix[i, k], matrix[j, k] = cos * a + sin * b, cos * b - sin * a


@jit_kernel
def compose_givens_rotations(angles: Floats, n_outputs: int) -> Floats:
    """Return the product of one plane rotation for each pair i < j."""
    rotation, pair = np.eye(n_outputs), 0
    for i in range(n_outputs):
        for j in range(i + 1, n_outputs):
            _rotate_rows(rotation, i, j, angles[pair])
            pair += 1
    return rotation


@jit_kernel
def compute_givens_vjp(angles: Floats, rotation: Floats, grad_rotation: Floats) -> Floats:
    """Backpropagate through `compose_givens_rotations`, inverting its rotations in reverse."""
    rotation, grad_rotation = rotation.copy(), grad_rotation.copy()
    grad_angles, pair = np.zeros(len(angles)), len(angles)
    for i in range(len(rotation) - 1, -1, -1):
        for j in range(len(rotation) - 1, i, -1):
            pair -= 1
            for k in range(len(rotation)):
                grad_angles[pair] += grad_rotation[i, k] * rotation[j, k]
                grad_angles[pair] -= grad_rotation[j, k] * rotation[i, k]
            _rotate_rows(rotation, i, j, -angles[pair])
            _rotate_rows(grad_rotation, i, j, -angles[pair])
    return grad_angles


@jit_kernel
def compute_windowed_gradient(outputs: Floats, bandwidths: Floats, alpha: int) -> Floats:
    """Return the gradient of n_samples * entropy, with densities from a sliding window."""
    n_samples = outputs.shape[1]
    window_length = min(_WINDOW_LENGTH, n_samples - 1)
    gradient, kernel_derivatives = np.zeros_like(outputs), np.empty(window_length)
    for k in range(len(outputs)):
        y, information_potential = outputs[k], 1e-9
        for i in range(n_samples):
            density = 0.0
            for lag in range(window_length):  # negative indices wrap around
                difference = (y[i] - y[i - lag - 1]) / bandwidths[k]
                kernel = np.exp(-0.5 * difference * difference)
                density += kernel
                kernel_derivatives[lag] = kernel * difference / bandwidths[k]
            information_potential += density / n_samples
            for lag in range(window_length):
                # Shannon's density includes the sample's own kernel, to bound an outlier's term.
                term = kernel_derivatives[lag]
                term = term / (density + 1) if alpha == 1 else term
                gradient[k, i] += term
                gradient[k, i - lag - 1] -= term
        for i in range(n_samples if alpha == 2 else 0):
            gradient[k, i] /= information_potential
    return gradient
