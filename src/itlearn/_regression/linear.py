"""The scikit-learn estimator for linear regression."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itlearn._regression.base import BaseRegressor
from itlearn._regression.estimator_fit import fit_linear_regressor
from itlearn._regression.inference import INTERCEPT_NAME, Estimates, WaldTest, find_aliased_columns
from itlearn._regression.sentinels import SentinelTerms, fit_sentinel_terms, predict_coded_rows
from itlearn._regression.summary import RegressionSummary, summarize_fit
from itlearn._regression.table_input import TrainingInput
from itlearn._regression.training_sample import TrainingSample
from itlearn._utils.arrays import Floats, Mask
from itlearn.criteria import CriterionLike


class LinearRegressor(BaseRegressor):
    """Robust linear regression by minimum error entropy, with no parameter to tune.

    It estimates the conditional mean of the rows that are not recording errors. Those are found on
    their local scale, from a high-breakdown fit. The minimum of the criterion is then shrunk
    towards least squares, as far as the two disagree.

    Several targets are fitted separately. Each fitted attribute then gains a leading axis of
    targets, except `outliers_`, which has the shape of `y`.

    Parameters
    ----------
    criterion : {"entropy", "renyi", "fisher", "correntropy", "mse"}, Criterion or callable
        The cost to minimise; see `itlearn.criteria`. "mse" is ordinary least squares on every row.
        A criterion that is not shift-invariant, such as correntropy, fits its own intercept.
    fit_intercept : bool, default=True
        If false, the fit passes through the origin.
    width : "auto" or float, default="auto"
        The final bandwidth, in the units of the target.
    noise : {"auto", "independent"}, default="auto"
        "auto" estimates the conditional mean, however the errors depend on the features.
        "independent" states that they do not, and gives the pure minimum of the criterion.
    weight_type : {"relative", "frequency"}, default="relative"
        Whether `sample_weight` gives relative importance, in any unit, or counts of repeated rows.
    cov_type : {"robust", "hac"}, default="robust"
        "robust" standard errors allow for heteroscedasticity. "hac" also allows for serial
        correlation between rows, in the order given.
    missing : {"raise", "drop"}, default="raise"
        Whether a missing value is an error, or its row is dropped in `fit` and predicted as NaN.
    handle_unknown : {"error", "ignore"}, default="error"
        Whether a level that was not in the training rows is an error, or is predicted at the
        average level: with each indicator at its training frequency.
    verbose : bool, default=True
        Show the progress of long fits, when standard error is a terminal.

    Attributes
    ----------
    coef_names_ : list of str
        The name of each slope. A categorical feature has one for each level but its reference, so
        `n_slopes` can exceed `n_features_in_`.
    coef_, coef_stderr_ : ndarray of shape (n_slopes,)
        The slopes and their sandwich standard errors, which are NaN if they cannot be estimated.
    intercept_, intercept_stderr_ : float
        The intercept and its standard error.
    covariance_ : ndarray of shape (n_slopes + 1, n_slopes + 1)
        The covariance of the slopes and, last, the intercept.
    df_resid_ : float
        The degrees of freedom of the t distribution for intervals and tests.
    aliased_ : ndarray of bool of shape (n_slopes,)
        The slopes of constant or exactly collinear columns. They have no confidence interval.
    sentinel_terms_ : dict of (int, float) to float
        For the index of a slope and a code in its column, such as 999, the term that `predict`
        adds instead of the slope times the code. The training rows with a code are outliers.
    n_groups_ : int or None
        The number of clusters, if `groups` was given.
    r_squared_ : float
        The share of the target's variance that the fit explains, in the rows that are not outliers.
    width_ : float
        The final bandwidth; NaN for "mse".
    outliers_ : ndarray of bool of shape (n_samples,)
        The training rows that were excluded as gross outliers.
    n_outliers_ : int
        The number of those rows.
    outlier_target_fraction_ : float
        Their share of the weighted sum of the absolute targets.
    n_iter_ : int
        One for the initialisation, plus the optimiser's iterations.
    n_samples_, n_dropped_ : int
        The number of training rows that were complete, and of those that were dropped.
    categories_ : dict of str to list of str
        The levels of each categorical feature, with the reference level first.
    formula_ : str or None
        The formula, if `fit_formula` fitted the model.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had string column names.

    References
    ----------
    D. Erdogmus and J. C. Principe, "An error-entropy minimization algorithm for supervised
    training of nonlinear adaptive systems", IEEE Trans. Signal Processing 50(7), 2002.

    P. J. Rousseeuw and K. Van Driessen, "Computing LTS regression for large data sets", Data Mining
    and Knowledge Discovery 12, 2006.

    Examples
    --------
    >>> x = np.arange(20.0)[:, None]
    >>> y = np.where(x[:, 0] == 19, -100, 2 * x[:, 0] + 1)
    >>> model = LinearRegressor().fit(x, y)
    >>> model.coef_.round(6), np.flatnonzero(model.outliers_)
    (array([2.]), array([19]))
    """

    _is_linear = True

    def __init__(
        self,
        criterion: CriterionLike = "entropy",
        *,
        fit_intercept: bool = True,
        width: float | Literal["auto"] = "auto",
        noise: Literal["auto", "independent"] = "auto",
        weight_type: Literal["relative", "frequency"] = "relative",
        cov_type: Literal["robust", "hac"] = "robust",
        missing: Literal["raise", "drop"] = "raise",
        handle_unknown: Literal["error", "ignore"] = "error",
        verbose: bool = True,
    ) -> None:
        self.criterion = criterion
        self.fit_intercept = fit_intercept
        self.width = width
        self.noise = noise
        self.weight_type = weight_type
        self.cov_type = cov_type
        self.missing = missing
        self.handle_unknown = handle_unknown
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, DataFrame or Dask collection of shape (n_samples, n_features)
            The features. A pandas or polars DataFrame may have text and categorical columns.
        y : array-like or Dask collection of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like or Dask collection of shape (n_samples,), optional
            Non-negative weights; see `weight_type`.
        groups : array-like of shape (n_samples,), optional
            A cluster label for each row. The standard errors then allow for any correlation
            within a cluster.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit_table(X, y, sample_weight, groups)
        return self

    @property
    def coef_names_(self) -> list[str]:
        """The name of each slope, such as "age" or "region[south]"."""
        self._check_attribute("coef_", "coef_names_")
        return self._list_design_names()

    def conf_int(self, level: float = 0.95) -> Floats:
        """Compute confidence intervals from the t distribution with `df_resid_` degrees of freedom.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        ndarray of shape (n_slopes + 1, 2) or (n_targets, n_slopes + 1, 2)
            The lower and upper limits of the slopes and, last, the intercept.
        """
        intervals = [each.compute_intervals(level) for each in self._list_estimates("conf_int")]
        return np.array(intervals) if self.coef_.ndim == 2 else intervals[0]

    def wald_test(
        self, term_or_matrix: Any, value: ArrayLike = 0.0, *, target: int | str | None = None
    ) -> WaldTest:
        """Test whether a term has no effect, or whether linear constraints hold.

        Parameters
        ----------
        term_or_matrix : str, list of str or array-like of shape (n_constraints, n_slopes [+ 1])
            A feature or term, such as "region" or "age:sex", for all its coefficients; one of
            `coef_names_`; an equation in those, such as "region[south] = region[west]"; a list of
            any of these, to test jointly; or a matrix R of contrasts, with the intercept last.
        value : float or array-like of shape (n_constraints,), default=0
            The value of the constraints under the null hypothesis.
        target : int or str, optional
            The index or name of the target, if there are several.

        Returns
        -------
        WaldTest
            The fields `statistic` (F), `pvalue`, `df_num`, `df_denom`, and the `estimate` and
            `stderr` of each constraint.
        """
        estimates = self._list_estimates("wald_test")
        return estimates[self._find_target_index(target)].test_hypothesis(term_or_matrix, value)

    def summary(self, level: float = 0.95, *, target: int | str | None = None) -> RegressionSummary:
        """Tabulate the coefficients with their intervals and tests, for a terminal or a notebook.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level.
        target : int or str, optional
            The index or name of the target, if there are several.

        Returns
        -------
        RegressionSummary
            It prints as a table; `coefficients` and `term_tests` are pandas DataFrames.
        """
        self._check_attribute("r_squared_", "summary")
        index = self._find_target_index(target)
        return summarize_fit(self, self._list_estimates("summary")[index], index, level)

    def _fit_matrix(self, data: TrainingInput) -> tuple[TrainingSample, Mask, Mask]:
        sample, outliers = fit_linear_regressor(
            self, data.X, data.y, data.sample_weight, data.groups
        )
        self.n_groups_ = None if data.groups is None else len(pd.unique(np.ravel(data.groups)))
        self.aliased_ = find_aliased_columns(sample.x, sample.weights, self.fit_intercept)
        terms, is_unpredicted = [], outliers.copy()
        for index, line in enumerate(self._list_lines()):
            arrays = sample.x, sample.y[:, index], sample.weights, outliers[:, index]
            target_terms, coded_rows = fit_sentinel_terms(*arrays, *line, sample.is_frequency)
            terms.append(target_terms)
            is_unpredicted[coded_rows, index] = False
        self.sentinel_terms_ = terms if sample.is_multioutput else terms[0]
        return sample, outliers, is_unpredicted

    def _predict_matrix(self, x: Floats) -> Floats:
        predictions = np.asarray(x @ self.coef_.T + self.intercept_)
        columns = np.atleast_2d(predictions.T)
        for index, terms in enumerate(self._list_sentinel_terms()):
            if terms:
                rows, values = predict_coded_rows(x, terms, *self._list_lines()[index])
                columns[index, rows] = values
        return predictions

    def _list_lines(self) -> list[tuple[Floats, float]]:
        """Return the slopes and the intercept of each target."""
        return list(zip(np.atleast_2d(self.coef_), np.ravel(self.intercept_), strict=True))

    def _list_sentinel_terms(self) -> list[SentinelTerms]:
        terms = getattr(self, "sentinel_terms_", [])  # absent from the files of earlier releases
        return terms if isinstance(terms, list) else [terms]

    def _list_estimates(self, method: str) -> list[Estimates]:
        self._check_attribute("covariance_", method)
        names = [*self.coef_names_, INTERCEPT_NAME]
        counts = coding.count_term_columns() if (coding := self._get_coding()) else {}
        term_indices, start = {}, 0
        for term, count in counts.items():
            term_indices[term], start = list(range(start, start + count)), start + count
        values = np.column_stack([np.atleast_2d(self.coef_), np.ravel(self.intercept_)])
        covariances = np.reshape(self.covariance_, (len(values), len(names), len(names)))
        return [
            Estimates(
                names,
                term_indices,
                row,
                covariance,
                float(df_resid),
                np.append(self.aliased_, False),
            )
            for row, covariance, df_resid in zip(
                values, covariances, np.ravel(self.df_resid_), strict=True
            )
        ]
