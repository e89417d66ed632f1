"""The DivergenceClustering estimator."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from itlearn._cluster.categorical import encode_columns, fit_indicator_coding, read_complete_columns
from itlearn._cluster.labels import assign_majority_labels, rank_descending
from itlearn._cluster.neighbor_graph import find_nearest_neighbors
from itlearn._cluster.partition import DIVERGENCES
from itlearn._cluster.partition_search import PartitionSearch, get_overclustering_size
from itlearn._cluster.preprocessing import (
    compute_mixed_scales,
    dequantize_rows,
    select_categorical_variables,
    subsample_keeping_distinct,
)
from itlearn._cluster.prototypes import Prototypes, fit_prototypes
from itlearn._cluster.separation import compute_score
from itlearn._data.coding import Coding
from itlearn._data.frames import has_non_numeric_columns, is_frame
from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.estimator_validation import check_magnitude, validate_features
from itlearn._utils.lazy import check_in_memory
from itlearn._utils.parameter_validation import (
    RandomStateLike,
    as_generator,
    check_choice,
    validate_integer,
)
from itlearn._utils.progress import ProgressCallback, show_progress
from itlearn._utils.threads import limit_blas_threads, split_range

MAX_CLUSTERS = 200
_PREDICTION_BLOCK_SIZE = 2**17
_N_VOTING_NEIGHBORS = 10


class DivergenceClustering(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Spectral clustering by divergence, with automatic bandwidth and number of clusters.

    Candidate partitions come from Laplacian embeddings at several bandwidths, with assignment by
    angle, and from k-means and Gaussian mixtures. Each boundary between two clusters has log-odds
    of being a true one, which increase with their divergence and with the dip in density between
    them. The number of clusters maximises that number less the odds against each boundary.

    A column of text, or of at most four numbers, is categorical. It is weighted by its multiple
    correlation with the other columns, and its levels alone do not form clusters.

    Parameters
    ----------
    n_clusters : "auto" or int, default="auto"
        Number of clusters, at most 200.
    max_clusters : int, default=60
        Upper bound for `n_clusters="auto"`.
    criterion : {"cauchy_schwarz", "symmetric_kl"}, default="cauchy_schwarz"
        The divergence between clusters.
    scale : "auto" or bool, default="auto"
        Whether to divide each numeric feature by its range. "auto" does so if one range is over
        ten times another.
    max_samples : int, default=6000
        Size of the random subsample that is clustered. Every other row gets the label of its
        nearest prototype; see `predict`.
    random_state : int, numpy.random.Generator or None, default=None
        Seeds the subsample and the jitter that breaks ties. None is a fixed seed.
    verbose : bool, default=True
        Whether to show the progress of long fits, when standard error is a terminal.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Cluster of each row, numbered from 0 in order of decreasing size.
    n_clusters_ : int
        Number of clusters found.
    divergence_ : float
        Divergence between the clusters, in nats; 0 for one cluster.
    counts_ : ndarray of shape (n_counts,)
        The numbers of clusters that were evaluated, in increasing order.
    scores_ : ndarray of shape (n_counts,)
        Score of the best partition for each of `counts_`; the highest is selected. One cluster
        scores 0. Each further cluster adds at most 1, and a negative amount if it is spurious.
    width_ : float
        Bandwidth of the kernel that measures the divergence, in units of `X / scale_`.
    scale_ : ndarray of shape (n_columns,)
        Divisor of each column. A text feature has one indicator column for each level.
    categories_ : dict of str to list of str
        The levels of each text feature, in the order of their indicator columns.
    points_ : ndarray of shape (n_points, n_columns)
        The distinct rows of the subsample. After `load`, the prototypes: a file holds no row.
    point_labels_ : ndarray of shape (n_points,)
        Cluster of each of `points_`.
    embedding_ : ndarray of shape (n_points, n_eigenvectors)
        Laplacian embedding of `points_`, with about two eigenvectors per cluster.
    prototype_sizes_ : ndarray of shape (n_points,)
        Only after `load`: the number of distinct rows that each prototype stands for.

    References
    ----------
    R. Jenssen, D. Erdogmus, J. C. Principe and T. Eltoft, "The Laplacian PDF distance: A cost
    function for clustering in a kernel feature space", Advances in NIPS, 2005, pp. 360-367.

    Examples
    --------
    >>> angles = np.linspace(0, 6.2, 100)
    >>> ring = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> np.bincount(DivergenceClustering().fit_predict(np.vstack([ring, 3 * ring])))
    array([100, 100])
    """

    point_labels_: Integers
    coding_: Coding | None  # of a DataFrame with text columns; older model files lack it
    _prototypes: Prototypes | None = None  # None after `load`: `points_` serve instead

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        max_clusters: int = 60,
        criterion: str = "cauchy_schwarz",
        scale: bool | Literal["auto"] = "auto",
        max_samples: int = 6000,
        random_state: RandomStateLike = None,
        verbose: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_clusters = max_clusters
        self.criterion = criterion
        self.scale = scale
        self.max_samples = max_samples
        self.random_state = random_state
        self.verbose = verbose

    @property
    def categories_(self) -> dict[str, list[str]]:
        """The levels of each text feature."""
        check_is_fitted(self, "labels_")
        factors = coding.factors.values() if (coding := self._get_coding()) else []
        return {factor.name: factor.levels for factor in factors if factor.levels is not None}

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data. A DataFrame may have text and categorical columns.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        x = self._encode_features(X, fitting=True)
        min_clusters = 1 if self.n_clusters == "auto" else self.n_clusters
        rng = as_generator(self.random_state)
        subsample = subsample_keeping_distinct(x, self.max_samples, min_clusters, rng)
        points, multiplicities = np.unique(subsample, axis=0, return_counts=True)
        if len(points) < min_clusters:
            raise ValueError(
                f"n_clusters is {min_clusters}, but X has only {len(points)} distinct row(s)"
            )
        with limit_blas_threads(), show_progress("Clustering", self.verbose) as report:
            variables = select_categorical_variables(subsample, points)
            self.points_ = points
            self.scale_ = compute_mixed_scales(subsample, self.scale, variables)
            self._cluster_points(multiplicities, variables, rng, report)
            self.__dict__.pop("prototype_sizes_", None)
            self._prototypes = self._fit_prototypes()
            labels = self._assign_labels(x, report)
        ranks = rank_descending(np.bincount(labels, minlength=self.n_clusters_))
        self.labels_, self.point_labels_ = ranks[labels], ranks[self.point_labels_]
        return self

    def predict(self, X: ArrayLike) -> Integers:
        """Assign each row to the cluster of its nearest prototype.

        A prototype is about the mean of a few of `points_` in one cluster. `save` writes the
        prototypes in place of the rows, so a loaded model predicts the same.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows to assign. With a level that `fit` did not see, the other columns decide.

        Returns
        -------
        ndarray of shape (n_samples,)
            Cluster labels.
        """
        check_is_fitted(self, "labels_")
        x = self._encode_features(X, fitting=False)
        with limit_blas_threads(), show_progress("Clustering", self.verbose) as report:
            return self._assign_labels(x, report)

    def _get_coding(self) -> Coding | None:
        return getattr(self, "coding_", None)

    def _encode_features(self, X: ArrayLike, *, fitting: bool) -> Floats:
        """Validate `X`, and replace each text column by its indicators."""
        check_in_memory(X, "X", type(self).__name__)
        if fitting:
            self.coding_ = None
        coding = self._get_coding()
        if coding is None and not (fitting and is_frame(X) and has_non_numeric_columns(X)):
            return validate_features(self, X, fitting=fitting)
        columns = read_complete_columns(X)
        validate_data(self, X, reset=fitting, skip_check_array=True)
        if (n_rows := len(next(iter(columns.values())).values)) < 1 + fitting:
            raise ValueError(f"X has {n_rows} row(s); the minimum is {1 + fitting}")
        if coding is None:
            coding = self.coding_ = fit_indicator_coding(columns)
        x = encode_columns(coding, dict(zip(coding.factors, columns.values(), strict=True)))
        check_magnitude(x, "X")
        return x

    def _predict_example(self) -> Integers:
        """Label one row, so that a damaged file fails as it loads."""
        n_columns = self.n_features_in_
        if coding := self._get_coding():
            n_columns = coding.encode(coding.make_example_columns()).shape[1]
        if n_columns != self.points_.shape[1]:
            raise ValueError("its prototypes do not match the number of features")
        return self._assign_labels(np.zeros((1, n_columns)), lambda _: None)

    def _cluster_points(
        self,
        multiplicities: Integers,
        variables: list[slice],
        rng: np.random.Generator,
        report: ProgressCallback,
    ) -> None:
        n_points = len(multiplicities)
        if n_points == 1:
            self.n_clusters_, self.divergence_, self.width_ = 1, 0.0, 0.0
            self.counts_, self.scores_ = np.array([1]), np.zeros(1)
            self.point_labels_, self.embedding_ = np.zeros(1, np.intp), np.array([[1.0, 0.0]])
            return
        points = self._scale_rows(self.points_)
        x, source_indices = dequantize_rows(points, multiplicities, variables, rng)
        search = PartitionSearch(x, DIVERGENCES[self.criterion], report)
        if self.n_clusters == "auto":
            best, scores = search.select_n_clusters(min(self.max_clusters, n_points))
            self.counts_, self.scores_ = np.arange(len(scores)) + 1, scores
        else:
            best = search.find_partition(self.n_clusters)
            self.counts_ = np.array([best.n_clusters])
            self.scores_ = np.array([compute_score(best.n_clusters, best.log_odds)])
        self.n_clusters_, self.divergence_ = best.n_clusters, best.divergence
        self.width_ = search.bandwidth
        votes, voted_indices = best.labels, source_indices
        if variables:  # their wide jitter can move a row to another cluster, so its neighbours vote
            neighbors = find_nearest_neighbors(x, points, min(_N_VOTING_NEIGHBORS, len(x)))[1]
            votes = np.append(votes, best.labels[neighbors])
            voted_indices = np.append(voted_indices, np.indices(neighbors.shape)[0])
        self.point_labels_ = assign_majority_labels(votes, voted_indices)
        first_indices = np.unique(source_indices, return_index=True)[1]
        n_eigenvectors = get_overclustering_size(best.n_clusters)
        self.embedding_ = search.get_embedding(n_eigenvectors)[first_indices]

    def _fit_prototypes(self) -> Prototypes:
        positions, groups = fit_prototypes(self._scale_rows(self.points_), self.point_labels_)
        return Prototypes(positions * self.scale_ + self.points_[len(self.points_) // 2], groups)

    def _get_saved_attributes(self) -> dict[str, Any]:
        """Return the fitted attributes that `save` writes in place of those with training rows."""
        if hasattr(self, "prototype_sizes_"):
            return {}
        prototypes = self._prototypes or self._fit_prototypes()
        return {
            "points_": prototypes.positions,
            "point_labels_": prototypes.get_labels(self.point_labels_),
            "embedding_": np.array([self.embedding_[g].mean(axis=0) for g in prototypes.groups]),
            "prototype_sizes_": np.array([len(group) for group in prototypes.groups]),
        }

    def _scale_rows(self, x: Floats) -> Floats:
        return np.asarray((x - self.points_[len(self.points_) // 2]) / self.scale_)

    def _assign_labels(self, x: Floats, report: ProgressCallback) -> Integers:
        points, point_labels = self.points_, self.point_labels_
        if self._prototypes:
            points, point_labels = (
                self._prototypes.positions,
                self._prototypes.get_labels(point_labels),
            )
        points, labels = self._scale_rows(points), np.empty(len(x), np.intp)
        for rows in split_range(len(x), _PREDICTION_BLOCK_SIZE):
            report(f"labelling row {rows.start:,} of {len(x):,}")
            _, indices = find_nearest_neighbors(points, self._scale_rows(x[rows]), 1)
            labels[rows] = point_labels[indices[:, 0]]
        return labels

    def _check_parameters(self) -> None:
        if self.n_clusters != "auto":
            validate_integer(self.n_clusters, "n_clusters", 1, MAX_CLUSTERS)
        validate_integer(self.max_clusters, "max_clusters", 1, MAX_CLUSTERS)
        validate_integer(self.max_samples, "max_samples", 10)
        check_choice("criterion", self.criterion, DIVERGENCES)
