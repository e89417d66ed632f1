"""The search over numbers of components and covariance types together."""

from collections.abc import Mapping

from itlearn._cluster.mixture_criteria import (
    ScoredMixture,
    compute_default_penalty,
    compute_scores,
    get_score,
    select_by_order,
)
from itlearn._cluster.mixture_search import SplitMergeSearch
from itlearn._density.mixture import MixtureData
from itlearn._utils.progress import ProgressCallback

# A covariance type keeps splitting while its score trails the best by less than the penalty of
# this many of its components, plus this many times its last improvement.
_MAX_DEFICIT_COMPONENTS, _MAX_DEFICIT_IMPROVEMENTS = 2, 2
_CONVERSION_GROWTH = 1.15  # of the order, before a type that does not split is initialised again
_MIN_ROWS_PER_PARAMETER = 5  # with more, full covariances alone find the partition


class MixtureSelector:
    """Grows a mixture of each covariance type, one component at a time.

    At each order the best fit also initialises the other types. So a type with few parameters
    finds the partition of a wide table, and a type that trails can stop splitting for itself.
    """

    def __init__(self, data_by_type: Mapping[str, MixtureData], report: ProgressCallback) -> None:
        self.report = report
        self.searches = {
            name: SplitMergeSearch(data, report) for name, data in data_by_type.items()
        }

    def get_fits(self) -> list[ScoredMixture]:
        """Return the best fit found of each covariance type and order."""
        return [fit for search in self.searches.values() for fit in search.fits.values()]

    def run(self, criterion: str, max_components: int, n_iter_no_change: float) -> None:
        """Fit every order up to `max_components`, or to `n_iter_no_change` beyond the best.

        Past that, a type continues while it is catching up: a few full covariances can explain
        many clusters better than a few tied ones do, and worse than the right number of them.
        """
        leader = self._find_leader(1)
        while (order := leader.n_components) < max_components:
            best_score = self._find_best_fit().score
            if order < self._find_best_order(criterion) + n_iter_no_change:
                active, fallbacks = self._find_active(leader), list(self.searches.values())
            else:
                fallbacks = []
                active = [
                    s for s in self.searches.values() if _is_catching_up(s, order, best_score)
                ]
            self.report(f"{order + 1} components")
            was_split = [search.try_splitting(order, best_score) for search in active]
            if not (any(was_split) or any(s.try_splitting(order, best_score) for s in fallbacks)):
                break
            leader = self._share_best_fit(order + 1)
        unrefined = dict(self.searches)
        while search := unrefined.pop(self._find_best_fit().mixture.covariance_type, None):
            search.refine_by_merging(max_components)
            self._share_best_fit(self._find_best_fit().n_components, is_final=True)

    def _find_best_fit(self) -> ScoredMixture:
        return min(self.get_fits(), key=get_score)

    def _find_best_order(self, criterion: str) -> int:
        # The other criteria can rise for long before they fall, while the fit still improves.
        fits = self.get_fits()
        return 1 + max(
            int(compute_scores(name, select_by_order(name, fits)).argmin())
            for name in {criterion, "auto"}
        )

    def _find_leader(self, order: int) -> ScoredMixture:
        fits = (search.fits[order] for search in self.searches.values() if order in search.fits)
        return min(fits, key=get_score)

    def _find_active(self, leader: ScoredMixture) -> list[SplitMergeSearch]:
        """Return the searches that should split a component of their fit of the same order."""
        active = {
            name: search for name, search in self.searches.items() if _can_lead(search, leader)
        }
        if full := active.get("full"):
            n_parameters = full.fits[leader.n_components].mixture.n_parameters
            if leader.n_samples > _MIN_ROWS_PER_PARAMETER * n_parameters:
                return [full]
        return list(active.values())

    def _share_best_fit(self, order: int, *, is_final: bool = False) -> ScoredMixture:
        """Initialise each other type from the best fit of `order`; return the best afterwards."""
        leader = self._find_leader(order)
        searches = [
            search
            for name, search in self.searches.items()
            if name != leader.mixture.covariance_type
            and (is_final or _is_conversion_due(search, order))
        ]
        if searches:
            responsibilities = leader.data.compute_responsibilities(leader.mixture)
            for search in searches:
                search.try_initializing(responsibilities, leader.score)
        return self._find_leader(order)


def _is_conversion_due(search: SplitMergeSearch, order: int) -> bool:
    """Return whether `search` has a fit of `order`, or has fallen far enough behind it."""
    last_order = max(search.fits)
    return last_order == order or order >= _CONVERSION_GROWTH * last_order


def _can_lead(search: SplitMergeSearch, leader: ScoredMixture) -> bool:
    """Return whether the covariance type of `search` may soon be better than that of `leader`."""
    order = leader.n_components
    fit = search.fits.get(order)
    if fit is None or order == 1:
        return fit is not None
    improvement = max(search.fits.get(order - 1, fit).score - fit.score, 0)
    last_penalty, first_penalty = (
        compute_default_penalty(item.mixture, fit.n_samples) for item in (fit, search.fits[1])
    )
    component_penalty = (last_penalty - first_penalty) / (order - 1)
    max_deficit = (
        _MAX_DEFICIT_COMPONENTS * component_penalty + _MAX_DEFICIT_IMPROVEMENTS * improvement
    )
    return fit.score - leader.score < max_deficit


def _is_catching_up(search: SplitMergeSearch, order: int, best_score: float) -> bool:
    """Return whether the scores of `search`, extrapolated, beat `best_score` by 3 * `order`."""
    orders = sorted(item for item in search.fits if item <= order)[-3:]
    if len(orders) < 2 or orders[-1] != order:
        return False
    score = search.fits[order].score
    slope = (score - search.fits[orders[0]].score) / (order - orders[0])
    return score + 2 * order * slope < best_score
