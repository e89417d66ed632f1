"""The scikit-learn estimator for independent component analysis."""

import numbers
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from itlearn._data import as_dataset, map_over_chunks
from itlearn._separation.artifacts import (
    confirm_candidates,
    find_artifacts,
    format_artifact_warning,
)
from itlearn._separation.methods import (
    MAX_COMPONENTS,
    METHODS,
    STOCHASTIC_ORDERS,
    LinearFit,
    Solver,
    make_initial_matrix,
)
from itlearn._separation.outlier_candidates import flag_tail_candidates
from itlearn._separation.post_nonlinear import apply_curves, fit_curves
from itlearn._separation.preprocessing import check_rank, flag_silence, reduce_dimension
from itlearn._separation.refinement import refine_on_dataset
from itlearn._separation.streaming import process_block
from itlearn._stats.whitening import Moments, Whitening, compute_peak_signs
from itlearn._utils.arrays import Floats, Integers, Mask, as_matrix
from itlearn._utils.estimator_validation import check_feature_block, validate_features
from itlearn._utils.lazy import is_dask_collection
from itlearn._utils.parameter_validation import (
    RandomStateLike,
    as_generator,
    check_choice,
    validate_integer,
)
from itlearn._utils.progress import ProgressCallback, show_progress
from itlearn._utils.threads import limit_blas_threads


class ICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Separate sources by independent component analysis, with a learned density for each.

    The objective is the outputs' Shannon mutual information, sum H(y_i) - log |det W|, with kernel
    density estimates of the entropies. An iteration takes O(n_samples n_components^2) time. The
    class is a drop-in replacement for scikit-learn's `FastICA`.

    Parameters
    ----------
    n_components : int, optional
        Number of sources, at most 512. The default is the rank of the data. Fewer sources are
        estimated within the span of the leading principal components.
    method : str, default="parzen"
        "parzen" minimises the objective above over all matrices. "msmi" and "mrmi" minimise
        Shannon's or Renyi's quadratic mutual information over Givens rotations. "msmi-sig" and
        "mrmi-sig" do so by the stochastic information gradient, and provide `partial_fit`.
        "infomax" and "extended-infomax" use fixed score functions.
    post_nonlinear : bool, default=False
        Whether to also estimate and invert an increasing nonlinearity in each channel.
    algorithm : {"parallel", "deflation"}, default="parallel"
        Ignored; accepted for compatibility with `FastICA`. All sources are estimated together.
    fun : str or callable, default="logcosh"
        Ignored; each source's density is learned.
    fun_args : dict, optional
        Ignored, like `fun`.
    whiten : {"unit-variance", "arbitrary-variance"} or bool, default="unit-variance"
        Ignored; the sources always have unit variance.
    whiten_solver : {"svd", "eigh"}, default="svd"
        Ignored, like `whiten`.
    w_init : array-like of shape (n_components, n_components), optional
        Initial unmixing matrix for the whitened data.
    max_iter : int, default=1000
        Maximum number of iterations.
    tol : float, default=0.1
        Stop when the squared Newton step is below this fraction of its sampling variance.
    random_state : int or numpy.random.Generator, optional
        Seed of the initialisation. None is a fixed seed, so fits are reproducible.
    verbose : bool, default=True
        Whether to show the progress of long fits when standard error is a terminal.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The unmixing matrix: `sources = (X - mean_) @ components_.T`. Sources are in decreasing
        order of explained variance of the standardised channels, and the largest loading of each
        is positive.
    mixing_ : ndarray of shape (n_features, n_components)
        The mixing matrix, which maps sources to centred channels.
    mean_ : ndarray of shape (n_features,)
        Mean of the rows that are not artifacts.
    covariance_ : ndarray of shape (n_features, n_features)
        Covariance of those rows.
    whitening_ : ndarray of shape (n_components, n_features)
        The whitening matrix.
    rank_ : int
        Rank of the channels' correlation matrix.
    dependence_ : ndarray of shape (n_components, n_components)
        Remaining mutual information of each pair of sources, in nats, from a coarse histogram.
    gaussian_ : ndarray of bool, of shape (n_components,)
        Which sources are indistinguishable from Gaussian. Two or more of them remain mixed.
    glitches_ : ndarray of int, of shape (n_artifacts,)
        Indices of the artifacts: outlying rows that match no single source, and that are excluded
        from the fit.
    curves_ : list of ndarray of shape (2, n_knots), or None
        With `post_nonlinear`, each channel's observed values and their linearised values. The
        other attributes then refer to the linearised channels.
    n_iter_ : int
        Number of iterations.
    n_samples_seen_ : int
        Number of rows in `mean_` and `covariance_`.
    n_features_in_ : int
        Number of channels.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had any.

    References
    ----------
    P. Ablin, J.-F. Cardoso and A. Gramfort, "Faster independent component analysis by
    preconditioning with Hessian approximations", IEEE Transactions on Signal Processing 66(15),
    2018. (The optimiser of "parzen".)

    K. E. Hild II, D. Erdogmus and J. C. Principe, "Blind source separation using Renyi's mutual
    information", IEEE Signal Processing Letters 8(6), 2001.

    D. Erdogmus, J. C. Principe and K. E. Hild II, "On-line entropy manipulation: stochastic
    information gradient", IEEE Signal Processing Letters 10(8), 2003.

    A. Bell and T. Sejnowski, "An information-maximization approach to blind separation and blind
    deconvolution", Neural Computation 7, 1995.

    T.-W. Lee, M. Girolami and T. Sejnowski, "Independent component analysis using an extended
    infomax algorithm for mixed subgaussian and supergaussian sources", Neural Computation 11(2),
    1999.

    A. Taleb and C. Jutten, "Source separation in post-nonlinear mixtures", IEEE Transactions on
    Signal Processing, 1999.

    Examples
    --------
    >>> sources = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    >>> mixing = ICA().fit(sources @ [[2.0, 1.0], [1.0, 1.0]]).mixing_
    >>> np.sort(mixing[0] / mixing[1]).round(1)
    array([1., 2.])
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        method: str = "parzen",
        post_nonlinear: bool = False,
        algorithm: str = "parallel",
        fun: str | Callable[..., Any] = "logcosh",
        fun_args: dict[str, Any] | None = None,
        whiten: str | bool = "unit-variance",
        whiten_solver: str = "svd",
        w_init: ArrayLike | None = None,
        max_iter: int = 1000,
        tol: float = 0.1,
        random_state: RandomStateLike = None,
        verbose: bool = True,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.post_nonlinear = post_nonlinear
        self.algorithm = algorithm
        self.fun = fun
        self.fun_args = fun_args
        self.whiten = whiten
        self.whiten_solver = whiten_solver
        self.w_init = w_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the unmixing matrix.

        Parameters
        ----------
        X : array-like or Dask collection of shape (n_samples, n_features)
            One column for each channel. Dask needs `method="parzen"` and no `post_nonlinear`.
        y : None
            Ignored.

        Returns
        -------
        ICA
            The fitted estimator.
        """
        self._validate_parameters()
        if is_dask_collection(X) and (self.method != "parzen" or self.post_nonlinear):
            raise ValueError("ICA takes Dask input only with method='parzen' and no post_nonlinear")
        dataset = as_dataset({"X": X})
        x = validate_features(self, *dataset.sample(check_feature_block), fitting=True)
        with limit_blas_threads(), show_progress("Separating", self.verbose) as report:
            rng, is_silent = as_generator(self.random_state), flag_silence(x)
            solver = Solver(self.method, self.max_iter, self.tol, report)
            curves, artifact_indices = None, None
            if self.post_nonlinear:
                curves, artifact_indices = self._fit_nonlinear_stage(x, is_silent, rng, report)
                x = apply_curves(x, curves)
            fit = self._fit_linear_stage(x, is_silent, artifact_indices, solver, rng)
            if not dataset.is_fully_sampled:
                fit = refine_on_dataset(dataset, x, fit, self.n_components, solver)
            self.curves_ = curves
            self._store_fit(fit)
        self._warn_about_fit(fit)
        return self

    @available_if(lambda self: self.method in tuple(STOCHASTIC_ORDERS) and not self.post_nonlinear)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Update the unmixing matrix with one block of a stream, keeping source order and signs.

        Rows are buffered in `pending_` until they fill a batch of 256, and in `held_` until there
        are enough to test whether an outlier is an artifact.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The next rows of the stream.
        y : None
            Ignored.

        Returns
        -------
        ICA
            The updated estimator, without `dependence_` and `gaussian_`.
        """
        self._validate_parameters()
        x = validate_features(self, X, fitting=not hasattr(self, "components_"))
        with limit_blas_threads():
            process_block(self, x)
        self._delete_attributes("dependence_", "gaussian_")
        return self

    @map_over_chunks
    def transform(self, X: ArrayLike, copy: bool = True) -> Floats:
        """Recover the sources.

        Parameters
        ----------
        X : array-like or Dask collection of shape (n_samples, n_features)
            The channels.
        copy : bool, default=True
            Ignored; `X` is never modified.

        Returns
        -------
        ndarray or Dask array of shape (n_samples, n_components)
            The sources.
        """
        check_is_fitted(self, "components_")
        x = validate_features(self, X, fitting=False)
        x = apply_curves(x, self.curves_) if self.curves_ else x
        return np.asarray((x - self.mean_) @ self.components_.T)

    @map_over_chunks
    def inverse_transform(self, X: ArrayLike, copy: bool = True) -> Floats:
        """Mix sources back into channels.

        Parameters
        ----------
        X : array-like or Dask collection of shape (n_samples, n_components)
            The sources. Set a column to 0 to remove that source from the channels.
        copy : bool, default=True
            Ignored; `X` is never modified.

        Returns
        -------
        ndarray or Dask array of shape (n_samples, n_features)
            The channels.
        """
        check_is_fitted(self, "components_")
        sources = as_matrix(X, "X")
        if sources.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {sources.shape[1]} columns, but there are {len(self.components_)} sources"
            )
        x: Floats = sources @ self.mixing_.T + self.mean_
        return apply_curves(x, self.curves_, inverse=True) if self.curves_ else x

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _validate_parameters(self) -> None:
        if self.n_components is not None:
            validate_integer(self.n_components, "n_components", maximum=MAX_COMPONENTS)
        validate_integer(self.max_iter, "max_iter")
        check_choice("method", self.method, METHODS)
        check_choice("algorithm", self.algorithm, ("parallel", "deflation"))
        check_choice("whiten_solver", self.whiten_solver, ("svd", "eigh"))
        if not (isinstance(self.tol, numbers.Real) and 0 <= self.tol < np.inf):
            raise ValueError(f"tol must be a non-negative number, not {self.tol!r}")
        if self.whiten not in ("unit-variance", "arbitrary-variance", True, False):
            raise ValueError(
                f"whiten must be unit-variance, arbitrary-variance or False, not {self.whiten!r}"
            )

    def _fit_nonlinear_stage(
        self, x: Floats, is_silent: Mask, rng: np.random.Generator, report: ProgressCallback
    ) -> tuple[list[Floats], Integers]:
        """Return the curves and the artifact indices, which need a pilot fit of the curves."""
        active = x[~is_silent]
        if (is_candidate := flag_tail_candidates(active)).any():
            curves = self._fit_curves(active[~is_candidate], rng, report)
            linearized = apply_curves(active, curves)
            whitening = Whitening.from_samples(linearized)
            if len(confirm_candidates(linearized, whitening, is_candidate, self.n_components)):
                return curves, np.flatnonzero(~is_silent)[is_candidate]
        return self._fit_curves(active, rng, report), np.empty(0, np.intp)

    def _fit_curves(
        self, x: Floats, rng: np.random.Generator, report: ProgressCallback
    ) -> list[Floats]:
        moments = Moments.from_samples(x)
        whitening, n_varying = Whitening.from_moments(moments), np.count_nonzero(moments.std)
        check_rank(whitening, self.n_components)
        if (n_sources := self.n_components or whitening.rank) < n_varying:
            raise ValueError(
                f"post_nonlinear needs as many sources as channels, but there are {n_sources} for "
                f"{n_varying}; drop some channels"
            )
        return fit_curves(x, make_initial_matrix(n_sources, self.w_init, rng), rng, report)

    def _fit_linear_stage(
        self,
        x: Floats,
        is_silent: Mask,
        artifact_indices: Integers | None,
        solver: Solver,
        rng: np.random.Generator,
    ) -> LinearFit:
        """Whiten and unmix `x` without its artifacts, which are detected unless they are given."""
        moments = Moments.from_samples(x)
        full_whitening = Whitening.from_moments(moments)
        whitened = full_whitening.transform(x)
        if artifact_indices is None:
            artifact_indices = find_artifacts(
                x, full_whitening, whitened, is_silent, self.n_components
            )
        if len(artifact_indices):
            x = np.delete(x, artifact_indices, axis=0)
            is_silent = np.delete(is_silent, artifact_indices)
            moments = Moments.from_samples(x)
            full_whitening = Whitening.from_moments(moments)
        check_rank(full_whitening, self.n_components)
        whitening = reduce_dimension(full_whitening, self.n_components)
        if len(artifact_indices) or whitening is not full_whitening:
            whitened = whitening.transform(x)
        initial_matrix = make_initial_matrix(whitening.rank, self.w_init, rng)
        unmixing = solver.unmix_rows(whitened, is_silent, initial_matrix, rng)
        return LinearFit(artifact_indices, moments, full_whitening.rank, whitening, unmixing)

    def _store_fit(self, fit: LinearFit) -> None:
        matrix, (outputs, n_iter, _, information), subsample = fit.unmixing
        self.glitches_, self.rank_, self.n_iter_ = fit.artifact_indices, fit.rank, max(n_iter, 1)
        if information is None:
            information = outputs.estimate_pairwise_information(subsample)
        self.dependence_ = information
        self.gaussian_ = outputs.flag_gaussian(len(matrix))
        matrix = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        self._store_matrices(fit.moments, fit.whitening, matrix)
        self._sort_sources(fit.moments.std)
        self._delete_attributes("pending_", "held_", "starting_")

    def _store_matrices(self, moments: Moments, whitening: Whitening, matrix: Floats) -> None:
        self.n_samples_seen_, self.mean_, self.covariance_ = moments
        self.whitening_ = whitening.matrix
        self.components_: Floats = matrix @ whitening.matrix
        self.mixing_: Floats = whitening.inverse @ np.linalg.inv(matrix)

    def _sort_sources(self, channel_stds: Floats) -> None:
        """Order the sources by explained variance, and make each one's largest loading positive."""
        loadings = self.mixing_[channel_stds > 0] / channel_stds[channel_stds > 0, None]
        order = np.argsort(-np.square(loadings).sum(axis=0), kind="stable")
        signs = compute_peak_signs(loadings.T[order])
        self.components_ = self.components_[order] * signs[:, None]
        self.mixing_ = self.mixing_[:, order] * signs
        self.dependence_ = self.dependence_[np.ix_(order, order)]
        self.gaussian_ = self.gaussian_[order]

    def _delete_attributes(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _warn_about_fit(self, fit: LinearFit) -> None:
        if len(fit.artifact_indices):
            warnings.warn(format_artifact_warning(fit.artifact_indices), stacklevel=3)
        if self.n_components is None and fit.rank < np.count_nonzero(fit.moments.std):
            message = (
                f"The {self.n_features_in_} channels have rank {fit.rank}: some are linearly "
                f"dependent, or there are too few rows. Found {fit.rank} source(s)"
            )
            warnings.warn(message, stacklevel=3)
        if (n_gaussian := self.gaussian_.sum()) > 1:
            message = (
                f"{n_gaussian} of the {len(self.gaussian_)} sources look Gaussian, and Gaussian "
                "sources cannot be separated from one another"
            )
            warnings.warn(message, stacklevel=3)
        elif not fit.unmixing.result.converged:
            message = f"ICA did not converge in max_iter={self.max_iter} iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
