"""Selection of the cheapest engine that meets the tolerance."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import NamedTuple

import numpy as np

from itlearn._gauss import direct, grid_1d, grid_2d, sparse_grid, taylor
from itlearn._gauss import neighbors as neighbours
from itlearn._gauss.job import Job, Plan, make_job
from itlearn._gauss.splines import select_grid
from itlearn._gauss.variable_bandwidth import BandwidthExpansion
from itlearn._utils.arrays import Floats
from itlearn._utils.limits import check_run_time

METHODS = ("auto", "direct", "fgt", "ifgt", "neighbours")
MIN_TOL, DEFAULT_TOL, MAX_TOL = 1e-15, 1e-6, 1e-2
_GRID_ENGINES_BY_DIMS = {1: [grid_1d], 2: [grid_2d, sparse_grid], 3: [sparse_grid]}
_SETUP_COST_FACTOR = 2  # an engine is tried if the best plan costs this many times its set-up
_NARROW_SUPPORT, _FINE_GRID_SETUP_NS = 8, 5e5
_SLOW_TREE_SETUP_NS = 1e8
_MIN_TAYLOR_BUDGET_NS = 1e9
# The typical cost of one fixed-bandwidth transform, for per-source bandwidths.
_LEVEL_SETUP_NS = 1e5
_LEVEL_NS_PER_TARGET_BY_DIMS = {1: 12.0, 2: 150.0, 3: 1200.0}


class _Candidate(NamedTuple):
    setup_cost: float
    make_plan: Callable[[float], Plan | None]  # takes the cost of the best plan so far


def plan_sum(
    points: Floats,
    sigma: Floats,
    at: Floats | None,
    weights: Floats,
    order: int = 0,
    tol: float = DEFAULT_TOL,
    method: str = "auto",
) -> Plan:
    """Plan a sum of shape terms x columns x targets, with derivatives in the points' units.

    `sigma` is (n_dims,) or (n_points, n_dims), and `weights` is columns x points. The arguments
    are not validated.
    """
    if method == "auto" and sigma.shape == (1,):
        fast_path = grid_1d.plan_fast_path(points, at, sigma[0], weights, order, tol)
        if fast_path is not None:
            return fast_path
    job = make_job(points, at, sigma, weights, order, tol)
    if sigma.ndim == 2:
        return _plan_variable_bandwidth(job, sigma, method)
    plan = _plan_method(job, method)
    if order == 0:
        return plan

    def run_and_rescale() -> Floats:
        sums = plan.run()
        sums[1:] /= np.append(sigma, 1.0)[job.derivative_axes[1:]].prod(axis=1)[:, None, None]
        return sums

    return plan._replace(run=run_and_rescale)


def _plan_method(job: Job, method: str) -> Plan:
    if method == "neighbours":
        return neighbours.make_plan(job)
    if method in ("auto", "direct"):
        direct_plan = direct.make_plan(job)
        candidates = _list_candidates(job) if method == "auto" else []
        best = _select_cheapest(candidates, direct_plan.cost) or direct_plan
        _check_cost(job, best.cost)
        return best
    if method == "fgt":
        plan = _select_cheapest(_list_grid_candidates(job), np.inf)
        requirement = "1 to 3 dimensions and a tol above rounding error"
    else:
        plan = taylor.make_plan(job, max(direct.make_plan(job).cost, _MIN_TAYLOR_BUDGET_NS))
        requirement = "a larger sigma"
    if plan is None:
        raise ValueError(f"method={method!r} needs {requirement}; use method='auto'")
    return plan


def _select_cheapest(candidates: Iterable[_Candidate], max_cost: float) -> Plan | None:
    """Return the cheapest plan below `max_cost`, skipping engines whose set-up costs too much."""
    best = None
    for setup_cost, make_plan in candidates:
        if max_cost > _SETUP_COST_FACTOR * setup_cost:
            plan = make_plan(max_cost)
            if plan is not None and plan.cost < max_cost:
                best, max_cost = plan, plan.cost
    return best


def _list_candidates(job: Job) -> list[_Candidate]:
    tree = _Candidate(neighbours.estimate_setup_cost(job), partial(_plan_tree, job))
    if job.inverse_bandwidths.size:
        return [tree]
    series = _Candidate(taylor.estimate_setup_cost(job), partial(taylor.make_plan, job))
    return [*(_list_grid_candidates(job) or [series]), tree]


def _list_grid_candidates(job: Job) -> list[_Candidate]:
    def plan_grid(engine: ModuleType, support: int | None, _: float) -> Plan | None:
        grid = select_grid(job.n_dims, len(job.sources), job.order, job.tol, support)
        return None if grid is None else engine.make_plan(job, grid)

    candidates = [
        _Candidate(engine.estimate_setup_cost(job), partial(plan_grid, engine, None))
        for engine in _GRID_ENGINES_BY_DIMS.get(job.n_dims, [])
    ]
    if job.n_dims == 2:  # a narrow window on a finer grid is cheaper where the points are dense
        plan_fine_grid = partial(plan_grid, grid_2d, _NARROW_SUPPORT)
        candidates.insert(1, _Candidate(_FINE_GRID_SETUP_NS, plan_fine_grid))
    return candidates


def _plan_tree(job: Job, best_cost: float) -> Plan:
    is_setup_slow = neighbours.estimate_setup_cost(job) > _SLOW_TREE_SETUP_NS
    if is_setup_slow and not job.inverse_bandwidths.size:
        # Reject an infeasible job before spending seconds on its tree.
        min_tree_cost = direct.make_plan(job).cost * neighbours.estimate_neighbor_fraction(job)
        _check_cost(job, min(best_cost, min_tree_cost))
    return neighbours.make_plan(job)


def _check_cost(job: Job, cost: float) -> None:
    description = f"a Gauss sum of {len(job.sources):,} points in {job.n_dims} dimensions"
    check_run_time(cost, description, "use a sample of the rows, or fewer columns")


def _plan_variable_bandwidth(job: Job, sigma: Floats, method: str) -> Plan:
    if method in ("direct", "neighbours"):
        return _plan_method(job, method)
    factors = sigma[:, 0] / sigma[0, 0]
    if not np.allclose(sigma, factors[:, None] * sigma[0], rtol=1e-14, atol=0):
        if method != "auto":
            raise ValueError(
                f"method={method!r} needs the rows of sigma to be proportional; use method='auto'"
            )
        return _plan_method(job, method)
    expansion = BandwidthExpansion(factors, job.tol, job.order)
    run = partial(_sum_over_bandwidth_levels, job, sigma[0], expansion, method)
    if method != "auto":
        return Plan(method, np.nan, run)
    if job.n_dims not in _LEVEL_NS_PER_TARGET_BY_DIMS:
        return _plan_method(job, method)
    n_outputs = len(job.derivative_axes) * len(job.weights)
    target_cost = _LEVEL_NS_PER_TARGET_BY_DIMS[job.n_dims] * n_outputs
    level_cost = _LEVEL_SETUP_NS + target_cost * (len(job.targets) + len(job.sources) / 4)
    plan = Plan("fgt", len(expansion) * level_cost, run)
    tree_threshold = _SETUP_COST_FACTOR * neighbours.estimate_setup_cost(job)
    if plan.cost < min(tree_threshold, direct.make_plan(job).cost):
        return plan
    return min(plan, _plan_method(job, method), key=attrgetter("cost"))


def _sum_over_bandwidth_levels(
    job: Job, sigma: Floats, expansion: BandwidthExpansion, method: str
) -> Floats:
    out = job.allocate_output()
    for factor, indices, coefficients in expansion:
        weights = job.weights[:, indices] * coefficients
        tol = expansion.tol * len(indices) / len(job.sources)
        out += plan_sum(
            job.sources[indices], sigma * factor, job.targets, weights, job.order, tol, method
        ).run()
    return out
