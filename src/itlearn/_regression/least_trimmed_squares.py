"""Least trimmed squares, by concentration steps from many starts (FAST-LTS)."""

from functools import lru_cache

import numpy as np

from itlearn._utils.arrays import Floats, Integers

_MAX_RANDOM_STARTS = 200
_N_FINAL_CANDIDATES = 4
_CONVERGED_COST_RATIO = 0.97
_MIN_ROWS_PER_PARAMETER = 20  # in a subsample


def fit_least_trimmed_squares(x: Floats, y: Floats, coverage: float) -> Floats:
    """Minimise the sum of the smallest fraction `coverage` of the squared residuals.

    The search starts from central and from random subsets. `x` and `y` should be of unit scale.
    """
    table, (n_rows, n_params) = np.column_stack([x, y]), x.shape

    def subsample_rows(stride: int) -> Floats:
        """Return a strided subsample, which suffices to discard poor starts in early rounds."""
        return table[:: max(min(stride, n_rows // max(_MIN_ROWS_PER_PARAMETER * n_params, 100)), 1)]

    x_norms, y_norms = np.square(x).sum(axis=1), np.square(y)
    central = _select_smallest(
        np.array([x_norms, y_norms, x_norms + y_norms, np.abs(x).max(axis=1), y, -y]), coverage
    )
    fits = [_solve_stacked(table.take(central, 0)), _solve_stacked(table[None])]
    # Enough for one clean subset with 40% outliers; with many columns no number would be.
    n_random = min(8 / 0.6 ** min(n_params, 20), _MAX_RANDOM_STARTS, 2e7 / (n_rows * n_params**2))
    subsample = subsample_rows(4)
    subsets = _draw_subsets(int(n_random), len(subsample), n_params)
    candidates = np.vstack([*fits, _solve_stacked(subsample[subsets])])
    for stride in 4, 2, 1:
        n_kept = max(len(candidates) // 3 * (stride > 1), _N_FINAL_CANDIDATES)
        candidates, cost = _run_concentration_step(
            subsample_rows(stride), candidates, coverage, n_kept
        )
    for _ in range(20):
        previous = cost
        candidates, cost = _run_concentration_step(table, candidates, coverage, n_kept)
        if cost > _CONVERGED_COST_RATIO * previous:
            break
    return np.asarray(candidates[0])


@lru_cache(maxsize=16)
def _draw_subsets(n_subsets: int, n_rows: int, size: int) -> Integers:
    draws = np.random.default_rng(0).random((n_subsets, n_rows))
    return np.argpartition(draws, size - 1)[:, :size].copy()


def _select_smallest(values: Floats, coverage: float) -> Integers:
    count = _count_covered(values.shape[1], coverage)
    return np.argpartition(values, count - 1)[:, :count]


def _run_concentration_step(
    table: Floats, fits: Floats, coverage: float, n_kept: int
) -> tuple[Floats, float]:
    """Refit the best `n_kept` fits on their best rows; also return the least cost before that."""
    squares = np.square(table[:, -1] - fits @ table[:, :-1].T)
    # A sort of the values is several times faster than a partition of their indices.
    costs = np.sort(squares)[:, : _count_covered(len(table), coverage)].sum(axis=1)
    kept = np.argsort(costs, kind="stable")[:n_kept]
    return _solve_stacked(table.take(_select_smallest(squares[kept], coverage), 0)), costs[kept[0]]


def _count_covered(n_rows: int, coverage: float) -> int:
    return min(int(n_rows * coverage) + 1, n_rows)


def _solve_stacked(tables: Floats) -> Floats:
    """Solve least squares for a stack of tables [x y], with a tiny ridge for singular ones."""
    products = tables[..., :-1].transpose(0, 2, 1) @ tables
    gram, diagonal = products[..., :-1], np.arange(products.shape[1])
    gram[:, diagonal, diagonal] = gram[:, diagonal, diagonal] * (1 + 1e-12) + 1e-20
    return np.asarray(np.linalg.solve(gram, products[..., -1:])[..., 0], dtype=float)
