import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from itlearn._unmixing import BlockReducer, Outputs, make_block_reducer, select_subsample, unmix
from itlearn._unmixing.marginals import fit_kernels
from itlearn._unmixing.objective import InformationObjective


@pytest.mark.parametrize(
    "distribution", [stats.norm(), stats.laplace(), stats.t(3), stats.expon(), stats.uniform()]
)
def test_entropies_match_closed_forms(distribution, rng):
    y = distribution.rvs(50_000, random_state=rng)
    data = make_block_reducer((y[:, None] - y.mean()) / y.std())
    initial = Outputs.from_matrix(data, np.eye(1))
    _, grid, counts = Outputs.from_matrix(
        data, np.eye(1), initial.grid.recenter(initial.counts, 2048)
    )
    kernels, _ = fit_kernels(grid, counts, np.array([100.0]))
    assert kernels.compute_entropies(counts)[0] + np.log(y.std()) == pytest.approx(
        distribution.entropy(), abs=0.03
    )


@pytest.mark.parametrize("entropy_weight", [1.0, 0.2])
def test_gradient_matches_finite_differences(entropy_weight, rng):
    rows = rng.exponential(size=(2000, 3)) - 1
    data, covariance = make_block_reducer(rows), rows.T @ rows / len(rows)
    objective = InformationObjective(
        data, covariance, Outputs.from_matrix(data, np.eye(3)), np.array([10.0]), entropy_weight
    )
    iterate = objective.evaluate(np.eye(3) + 0.2 * rng.normal(size=(3, 3)))
    matrix, steps = iterate.outputs.matrix, 1e-8 * np.eye(9).reshape(9, 3, 3)
    differences = [
        objective.evaluate(matrix + step @ matrix).value
        - objective.evaluate(matrix - step @ matrix).value
        for step in steps
    ]
    assert_allclose(
        objective.compute_gradient(iterate).ravel(), np.array(differences) / 2e-8, atol=1e-5
    )


def test_solver_needs_only_sums_over_blocks(rng):
    whitened = rng.laplace(size=(12_000, 3)) / np.sqrt(2) @ stats.ortho_group.rvs(3, random_state=1)
    blocks, sizes = [part.T.copy() for part in np.array_split(whitened, 7)], []

    def sum_blocks(statistic):
        parts = [statistic(block) for block in blocks]
        sizes.append(parts[0].size)
        return sum(parts)

    blockwise = unmix(
        BlockReducer(len(whitened), sum_blocks), select_subsample(whitened), np.eye(3)
    )
    expected_result = unmix(make_block_reducer(whitened), select_subsample(whitened), np.eye(3))
    assert_allclose(blockwise.outputs.matrix, expected_result.outputs.matrix, atol=1e-9)
    assert max(sizes) < whitened.size / 10


def test_pairwise_information_matches_gaussian_closed_form(rng):
    data = make_block_reducer(rng.normal(size=(50_000, 3)))
    information = Outputs.from_matrix(
        data, np.array([[1, 0, 0], [0.6, 0.8, 0], [0, 0, 1]])
    ).estimate_pairwise_information(data)
    expected = -np.log(1 - 0.6**2) / 2
    assert (
        0.8 * expected < information[0, 1] == information[1, 0] < expected
    )  # bins can only lose information
    assert information[2].max() < 5e-4


def test_solver_escapes_the_local_minimum_of_two_bimodal_sources(rng):
    sources = rng.choice([-1, 1], (4000, 2)) + 0.15 * rng.normal(size=(4000, 2))
    data, diagonal = make_block_reducer(sources), np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    escaped, unchanged = (
        outputs.escape_local_minimum(data, outputs.estimate_pairwise_information(data))
        for outputs in (Outputs.from_matrix(data, matrix) for matrix in (diagonal, np.eye(2)))
    )
    assert np.abs(escaped).max(axis=1).min() > 0.99
    assert unchanged is None
    assert np.abs(unmix(data, data, diagonal).outputs.matrix).min(axis=1).max() < 0.01
