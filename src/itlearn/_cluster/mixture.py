"""The AutoMixture estimator."""

import math
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from itlearn._cluster.mixture_criteria import (
    CRITERIA,
    ScoredMixture,
    compute_scores,
    select_by_order,
)
from itlearn._cluster.mixture_merging import group_overlapping_components
from itlearn._cluster.mixture_preprocessing import MixturePreprocessor
from itlearn._cluster.mixture_selection import MixtureSelector
from itlearn._cluster.preprocessing import drop_outliers
from itlearn._density.mixture import Mixture, run_em
from itlearn._density.mixture_covariances import COVARIANCE_TYPES
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.estimator_validation import validate_features
from itlearn._utils.parameter_validation import (
    RandomStateLike,
    as_generator,
    check_choice,
    validate_integer,
)
from itlearn._utils.progress import ProgressCallback, show_progress
from itlearn._utils.threads import limit_blas_threads

MAX_COMPONENTS = 200
MAX_FEATURES = 200
_MAX_FINAL_ITER, _MAX_REFINEMENT_ITER = 100, 10  # on the search's rows, or on more


class AutoMixture(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """Gaussian mixture model that selects its number of components and its covariance type.

    Each mixture is initialised by splitting a component of the previous one (split-and-merge EM),
    so no random restarts are needed.

    Parameters
    ----------
    max_components : int, default=50
        Upper bound on the selected number of components, at most 200.
    criterion : {"auto", "bic", "icl", "nec", "li_barron"}, default="auto"
        The model selection criterion. "auto", which finds the true number most often, adds to
        -2 log L a penalty of 3 per parameter and 2 log N per component. The integrated completed
        likelihood (ICL) and the normalised entropy criterion (NEC) prefer components that do not
        overlap. Li and Barron's penalty is the largest.
    n_components : "auto" or int, default="auto"
        An integer overrides the criterion.
    covariance_type : {"auto", "full", "tied", "diag"}, default="auto"
        "full" gives each component its own covariance, "tied" gives all the same, and "diag" gives
        each its own diagonal one. "auto" selects among them by `criterion`.
    patience : int or None, default=3
        Stop after this many further components without improvement. None evaluates every number
        up to `max_components`.
    max_samples : int, default=20000
        Size of the random subsample used for model selection. The selected mixture is then
        refined on all rows.
    random_state : int, numpy.random.Generator or None, default=None
        Seeds the subsample, for which None is a fixed seed, and the `sample` method.
    verbose : bool, default=True
        Whether to show the progress of long fits, when standard error is a terminal.

    Attributes
    ----------
    n_components_ : int
        Number of components.
    weights_ : ndarray of shape (n_components,)
        Mixing weights, in decreasing order.
    means_ : ndarray of shape (n_components, n_features)
        Component means.
    covariances_ : ndarray of shape (n_components, n_features, n_features)
        Component covariances, as full matrices whatever their type.
    covariance_type_ : {"full", "tied", "diag"}
        The covariance type, as given or selected.
    labels_ : ndarray of shape (n_samples,)
        Most probable component of each row.
    n_clusters_ : int
        Number of groups of overlapping components. A non-Gaussian cluster needs several
        components, and more as the sample grows.
    clusters_ : ndarray of shape (n_components,)
        Group of each component; `clusters_[labels_]` is the cluster of each row.
    orders_ : ndarray of shape (n_orders,)
        The numbers of components that were fitted, from 1.
    scores_ : ndarray of shape (n_orders,)
        Value of `criterion` for each of `orders_`, with its best covariance type; the lowest is
        selected.
    criteria_ : dict of str to ndarray of shape (n_orders,)
        The scores of the same fits under every criterion.
    log_likelihoods_ : ndarray of shape (n_orders,)
        Log-likelihood of the subsample for each of `orders_`.
    axes_ : ndarray of shape (n_features, n_features)
        Orthogonal axes of the standardised data, as columns: the principal axes, unless there are
        no more rows than features.
    rank_ : int
        The mixture is fitted on the first `rank_` columns of `X @ axes_`; the others are constant.

    References
    ----------
    G. Celeux and G. Soromenho, "An entropy criterion for assessing the number of clusters in a
    mixture model", Journal of Classification 13, 1996, pp. 195-212.

    C. Biernacki, G. Celeux and G. Govaert, "An improvement of the NEC criterion for assessing the
    number of clusters in a mixture model", Pattern Recognition Letters 20(3), 1999, pp. 267-272.

    J. Q. Li and A. R. Barron, "Mixture density estimation", Advances in NIPS, 1999.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([0, 6, 12], 100)[:, None]
    >>> AutoMixture().fit(x).n_components_
    3
    """

    covariance_type_ = "full"  # that of a model file without this attribute

    def __init__(
        self,
        max_components: int = 50,
        *,
        criterion: str = "auto",
        n_components: int | Literal["auto"] = "auto",
        covariance_type: str = "auto",
        patience: int | None = 3,
        max_samples: int = 20_000,
        random_state: RandomStateLike = None,
        verbose: bool = True,
    ) -> None:
        self.max_components = max_components
        self.criterion = criterion
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.patience = patience
        self.max_samples = max_samples
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Select the number of components and the covariance type, and fit the mixture.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data, with at most 200 features.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        x = validate_features(self, X, fitting=True)
        if x.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"X has {x.shape[1]} columns, but AutoMixture fits at most "
                f"{MAX_FEATURES}; reduce the dimension first, for example by PCA"
            )
        rng = as_generator(self.random_state)
        with limit_blas_threads(), show_progress("Fitting mixtures", self.verbose) as report:
            inliers = drop_outliers(x)
            preprocessor = MixturePreprocessor(inliers, self.covariance_type, self.max_samples, rng)
            fits = list(map(preprocessor.add_log_jacobian, self._search(preprocessor, report)))
            fits_by_order = select_by_order(self.criterion, fits)
            criteria = {name: compute_scores(name, fits_by_order) for name in CRITERIA}
            best_order = 1 + criteria[self.criterion].argmin()
            fit = fits_by_order[
                (best_order if self.n_components == "auto" else self.n_components) - 1
            ]
            data, max_iter = fit.data, _MAX_FINAL_ITER
            if preprocessor.n_samples > self.max_samples:
                report("refining on all the rows")
                data = preprocessor.make_data(fit.mixture.covariance_type, all_rows=True)
                max_iter = _MAX_REFINEMENT_ITER
            # The search stops EM early on a fit that "auto" would not select.
            mixture = run_em(data, fit.mixture, max_iter).mixture
            if len(mixture) < fit.n_components:
                mixture = fit.mixture
        self.orders_ = np.arange(1, len(fits_by_order) + 1)
        self.criteria_, self.scores_ = criteria, criteria[self.criterion]
        self.log_likelihoods_ = np.array([fit.log_likelihood for fit in fits_by_order])
        self.axes_, self.rank_ = preprocessor.axes, preprocessor.rank
        self.covariance_type_ = mixture.covariance_type
        self.weights_, self.means_, self.covariances_ = preprocessor.restore_parameters(mixture)
        if preprocessor.n_samples < len(inliers):  # duplicates count towards the weights alone
            self.weights_ = self._compute_responsibilities(inliers).mean(axis=0)
        by_weight = np.argsort(-self.weights_.round(9), kind="stable")
        self.weights_, self.means_ = self.weights_[by_weight], self.means_[by_weight]
        self.covariances_ = self.covariances_[by_weight]
        self.n_components_ = len(self.weights_)
        self.labels_ = self._compute_responsibilities(x).argmax(axis=1)
        return self

    @property
    def clusters_(self) -> Integers:
        """The group of overlapping components that each component belongs to."""
        check_is_fitted(self, "weights_")
        with limit_blas_threads():
            return group_overlapping_components(self._project_mixture())

    @property
    def n_clusters_(self) -> int:
        """The number of groups of overlapping components."""
        return int(self.clusters_.max()) + 1

    def fit_predict(self, X: ArrayLike, y: None = None) -> Integers:
        """Fit the mixture and return the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            The same as `labels_`.
        """
        return np.asarray(self.fit(X).labels_)

    def predict(self, X: ArrayLike) -> Integers:
        """Return the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to assign.

        Returns
        -------
        ndarray of shape (n_samples,)
            Component indices.
        """
        return np.asarray(self.predict_proba(X).argmax(axis=1))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Compute the posterior probability (responsibility) of each component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to evaluate.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Probabilities that sum to 1 in each row.
        """
        check_is_fitted(self, "weights_")
        return self._compute_responsibilities(validate_features(self, X, fitting=False))

    def score_samples(self, X: ArrayLike) -> Floats:
        """Compute the log density at each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to evaluate.

        Returns
        -------
        ndarray of shape (n_samples,)
            Natural logarithms of the density.
        """
        check_is_fitted(self, "weights_")
        projected, null_part = self._project_rows(validate_features(self, X, fitting=False))
        null_log_density = -(np.square(null_part) + math.log(2 * math.pi)).sum(axis=1) / 2
        with limit_blas_threads():
            log_density = self._project_mixture().compute_log_density(projected)
            return np.asarray(log_density + null_log_density + np.linalg.slogdet(self.axes_)[1])

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Compute the mean log-likelihood, as scikit-learn's GaussianMixture does.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to evaluate.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean of `score_samples(X)`.
        """
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Draw random rows from the fitted mixture.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, numpy.random.Generator or None, default=None
            Seed. None uses the estimator's `random_state`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Independent draws.
        """
        check_is_fitted(self, "weights_")
        validate_integer(n_samples, "n_samples", 0)
        rng = np.random.default_rng(self.random_state if random_state is None else random_state)
        labels = rng.choice(len(self.weights_), n_samples, p=self.weights_)
        noise = rng.normal(size=(n_samples, self.rank_))
        for label, factor in enumerate(np.linalg.cholesky(self._project_mixture().covariances)):
            noise[labels == label] @= factor.T
        return np.asarray(self.means_[labels] + noise @ np.linalg.inv(self.axes_)[: self.rank_])

    def _search(
        self, preprocessor: MixturePreprocessor, report: ProgressCallback
    ) -> list[ScoredMixture]:
        """Return fits of each covariance type, for the numbers of components from 1."""
        data_by_type = {
            name: preprocessor.make_data(name) for name in preprocessor.covariance_types
        }
        selector = MixtureSelector(data_by_type, report)
        if self.n_components == "auto":
            max_components = min(self.max_components, preprocessor.n_distinct)
            selector.run(self.criterion, max_components, self.patience or math.inf)
            return selector.get_fits()
        if self.n_components > preprocessor.n_distinct:
            raise ValueError(
                f"n_components is {self.n_components}, but X has only {preprocessor.n_distinct} "
                "distinct row(s)"
            )
        selector.run(self.criterion, self.n_components + 1, math.inf)
        max_order = max(fit.n_components for fit in selector.get_fits())
        if max_order < self.n_components:
            raise ValueError(
                f"n_components is {self.n_components}, but X supports only {max_order}: each "
                f"needs {min(data.min_count for data in data_by_type.values())} rows"
            )
        return selector.get_fits()

    def _project_mixture(self) -> Mixture:
        """Return the mixture in the coordinates of the first result of `_project_rows`."""
        basis = self.axes_[:, : self.rank_]
        covariances = basis.T @ self.covariances_ @ basis
        return Mixture(self.weights_, (self.means_ - self.means_[0]) @ basis, covariances)

    def _project_rows(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the coordinates on the first `rank_` axes, and those in the null space."""
        coordinates = (x - self.means_[0]) @ self.axes_
        return coordinates[:, : self.rank_], coordinates[:, self.rank_ :]

    def _compute_responsibilities(self, x: Floats) -> Floats:
        with limit_blas_threads():
            return self._project_mixture().compute_responsibilities(self._project_rows(x)[0]).T

    def _check_parameters(self) -> None:
        validate_integer(self.max_components, "max_components", 1, MAX_COMPONENTS)
        if self.n_components != "auto":
            validate_integer(self.n_components, "n_components", 1, MAX_COMPONENTS)
        validate_integer(self.max_samples, "max_samples", 100)
        if self.patience is not None:
            validate_integer(self.patience, "patience", 1)
        check_choice("criterion", self.criterion, CRITERIA)
        check_choice("covariance_type", self.covariance_type, ("auto", *COVARIANCE_TYPES))
