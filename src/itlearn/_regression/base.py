"""What linear and network regressors share: tables as input, and predictions."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from itlearn._data import map_over_chunks
from itlearn._data.coding import Coding
from itlearn._data.formula import Formula
from itlearn._data.frames import as_frame, is_frame, read_frame_columns
from itlearn._regression.diagnostics import RegressionDiagnostics, diagnose_fit
from itlearn._regression.inference import compute_r_squared, validate_level
from itlearn._regression.residual_sample import ResidualSample
from itlearn._regression.table_input import (
    TrainingInput,
    encode_features,
    find_complete_rows,
    prepare_training_input,
    restore_rows,
    take_rows,
)
from itlearn._regression.training_sample import TrainingSample
from itlearn._utils.arrays import Floats, Mask, as_floats, as_sample_weights
from itlearn._utils.lazy import check_in_memory, is_dask_collection
from itlearn._utils.parameter_validation import check_choice, validate_integer

_BLOCK_ROWS = 2**14


class BaseRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass fits and evaluates a design matrix; this class builds it from a table."""

    missing: str
    handle_unknown: str
    outliers_: Any
    _is_linear: bool

    @property
    def categories_(self) -> dict[str, list[str]]:
        """The levels of each categorical feature, with the reference level first."""
        check_is_fitted(self)
        factors = coding.factors.values() if (coding := self._get_coding()) else []
        return {factor.name: factor.levels for factor in factors if factor.levels is not None}

    @property
    def label_columns_(self) -> list[str]:
        """The columns that held text or categories in the training rows."""
        check_is_fitted(self)
        return coding.label_columns if (coding := self._get_coding()) else []

    @cached_property
    def distributions_(self) -> list[Any]:
        """The predictive distribution of each target, which is fitted on first use."""
        distributions = self._residual_sample.fit_distributions(self)
        del self._residual_sample
        return distributions

    def predict(self, X: ArrayLike) -> Floats:
        """Predict the conditional mean of the targets.

        Parameters
        ----------
        X : array-like, DataFrame or Dask collection of shape (n_samples, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions; a Dask array if `X` is a Dask collection. With `missing="drop"`, an
            incomplete row gives NaN.
        """
        self._check_prediction_input(X)
        return self._predict_rows(X)

    def predict_quantiles(self, X: ArrayLike, quantiles: ArrayLike) -> Floats:
        """Predict quantiles of the target of a new row that is not an outlier.

        They come from a location, a scale and a density of the errors that together minimise the
        conditional entropy. They never cross, and respect a point mass at zero.

        Parameters
        ----------
        X : array-like, DataFrame or Dask collection of shape (n_samples, n_features)
            The features.
        quantiles : float or array-like of shape (n_quantiles,)
            Probabilities strictly between 0 and 1, in any order.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
            The quantiles; a Dask array if `X` is a Dask collection.
        """
        self._check_prediction_input(X)
        if not hasattr(self, "_residual_sample"):
            self._check_attribute("distributions_", "a prediction of quantiles or intervals")
        levels = np.atleast_1d(as_floats(quantiles, "quantiles"))
        if levels.ndim > 1 or not (len(levels) and levels.min() > 0 and levels.max() < 1):
            raise ValueError("quantiles must be a vector of numbers strictly between 0 and 1")
        if None in self.distributions_:
            raise ValueError(
                "the model has a coefficient for each training row, so it has no residuals from "
                "which to estimate quantiles; use more rows or fewer features"
            )
        return self._predict_rows(X, levels)

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> Floats:
        """Predict an equal-tailed interval for the target of a new row; see `predict_quantiles`.

        Parameters
        ----------
        X : array-like, DataFrame or Dask collection of shape (n_samples, n_features)
            The features.
        level : float, default=0.9
            The probability that the interval holds the target.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and upper limits.
        """
        tail = (1 - validate_level(level)) / 2
        return self.predict_quantiles(X, [tail, 1 - tail])

    def diagnose(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        outliers: ArrayLike | None = None,
        target: int | str | None = None,
    ) -> RegressionDiagnostics:
        """Compute residuals and leverages on the training rows, and say in words what is amiss.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The training features, or a sample of their rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), optional
            The targets. A model with a formula finds them in `X`.
        sample_weight : array-like of shape (n_samples,), optional
            The training weights.
        outliers : array-like of bool of shape (n_samples,), optional
            The rows that the fit set aside; by default `outliers_`, which needs every training row.
        target : int or str, optional
            The index or name of the target, if there are several.

        Returns
        -------
        RegressionDiagnostics
            `findings`, a list of sentences; and the arrays `indices`, `fitted`, `residuals`,
            `standardized_residuals` and `leverage`, for `itlearn.plot`.
        """
        self._check_prediction_input(X)
        self._check_attribute("n_dropped_", "diagnose")
        index = self._find_target_index(target)
        x, has_features = encode_features(self, X)
        x = restore_rows(x, has_features, np.nan)
        if y is None and self.formula_ is not None:
            y = Formula(self.formula_, list(as_frame(X).columns)).evaluate_targets(X)
        if y is None:
            raise ValueError("diagnose needs y, unless the model has a formula")
        if outliers is None and len(self.outliers_) != len(x):
            raise ValueError(
                f"X has {len(x):,} rows, but the model was fitted on {len(self.outliers_):,}; "
                "pass the training rows, or their mask as outliers"
            )
        if outliers is None:
            outliers = np.reshape(self.outliers_, (len(x), -1))[:, index]
        arrays = {"X": x, "y": y, "sample_weight": sample_weight, "outliers": outliers}
        is_complete = find_complete_rows({}, arrays, self.missing == "drop")
        x, y, weights, mask = (take_rows(values, is_complete) for values in arrays.values())
        diagnostics = diagnose_fit(
            self,
            x,
            as_floats(y, "y").reshape(len(x), np.size(self.n_outliers_))[:, index],
            self._predict_matrix(x).reshape(len(x), -1)[:, index],
            as_sample_weights(1 if weights is None else weights, len(x)),
            np.asarray(mask, dtype=bool),
        )
        if is_complete is None:
            return diagnostics
        return diagnostics._replace(indices=np.flatnonzero(is_complete))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the coefficient of determination, R squared, of the predictions.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights.

        Returns
        -------
        float
            The score; with `missing="drop"`, that of the complete rows.
        """
        arrays = {"X": self.predict(X), "y": y, "sample_weight": sample_weight}
        is_complete = find_complete_rows({}, arrays, True) if self.missing == "drop" else None
        fitted, y, sample_weight = (take_rows(values, is_complete) for values in arrays.values())
        return float(r2_score(y, fitted, sample_weight=sample_weight))

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))  # without `__getstate__`, which can be slow
        duplicate.__dict__.update(self.__dict__)
        return duplicate

    def __getstate__(self) -> Any:
        if hasattr(self, "_residual_sample"):  # so that no training row is saved or pickled
            self.__dict__["distributions_"] = self.distributions_
        return super().__getstate__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def _fit_matrix(self, data: TrainingInput) -> tuple[TrainingSample, Mask, Mask]:
        """Fit numeric input; return the rows in memory, their outliers, and those not predicted."""
        raise NotImplementedError

    def _predict_matrix(self, x: Floats) -> Floats:
        """Predict from a validated design matrix."""
        raise NotImplementedError

    def _fit_table(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any = None,
        formula: Formula | None = None,
    ) -> None:
        self._check_table_parameters()
        data = prepare_training_input(self, X, y, sample_weight, groups, formula)
        try:
            sample, outliers, is_unpredicted = self._fit_matrix(data)
        except ValueError as error:
            # Numeric input is searched for missing values only now, to save a pass over it.
            if "NaN" in str(error) and not any(map(is_dask_collection, data)):
                columns = read_frame_columns(f := as_frame(X), f.columns) if is_frame(X) else {}
                arguments = {"X": data.X, "y": data.y, "sample_weight": data.sample_weight}
                find_complete_rows(columns, arguments, drops_rows=False)
            raise
        fitted = self._predict_matrix(sample.x).reshape(sample.y.shape)
        self.__dict__.pop("distributions_", None)
        self._residual_sample = ResidualSample.from_fit(sample, fitted, is_unpredicted)
        r_squared = [
            compute_r_squared(target, mean, np.where(is_outlier, 0, sample.weights))
            for target, mean, is_outlier in zip(sample.y.T, fitted.T, outliers.T, strict=True)
        ]
        self.r_squared_ = np.array(r_squared) if sample.is_multioutput else r_squared[0]
        self.coding_, self.formula_ = data.coding, formula.text if formula else None
        self.n_dropped_ = 0 if data.is_complete is None else int(np.sum(~data.is_complete))
        self.n_samples_ = len(self.outliers_)
        self.outliers_ = restore_rows(self.outliers_, data.is_complete, False)
        if data.coding is not None:
            self.feature_names_in_ = np.array(data.coding.list_input_columns(), dtype=object)
            self.n_features_in_ = len(self.feature_names_in_)
        self.__dict__.pop("target_names_", None)
        if names := formula.target_names if formula else _find_target_names(y):
            self.target_names_ = np.array(names, dtype=object)

    @map_over_chunks
    def _predict_rows(self, X: Any, levels: Floats | None = None) -> Floats:
        x, is_complete = encode_features(self, X)
        values = self._predict_matrix(x) if levels is None else self._compute_quantiles(x, levels)
        return np.asarray(restore_rows(values, is_complete, np.nan))

    def _compute_quantiles(self, x: Floats, levels: Floats) -> Floats:
        fitted = self._predict_matrix(x)
        means = fitted.reshape(len(x), len(self.distributions_))
        quantiles = np.empty((*means.shape, len(levels)))
        for start in range(0, len(x), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for index, distribution in enumerate(self.distributions_):
                block = x[rows], means[rows, index]
                quantiles[rows, index] = distribution.compute_quantiles(*block, levels)
        return quantiles if fitted.ndim == 2 else quantiles[:, 0]

    def _get_coding(self) -> Coding | None:
        return getattr(self, "coding_", None)  # absent from the files of earlier releases

    def _list_design_names(self) -> list[str]:
        if (coding := self._get_coding()) is not None:
            return coding.list_column_names()
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", default_names))

    def _find_target_index(self, target: int | str | None) -> int:
        n_targets, names = np.size(self.n_outliers_), list(getattr(self, "target_names_", []))
        if target is None and n_targets == 1:
            return 0
        if target is None or (isinstance(target, str) and target not in names):
            raise ValueError(f"target must be one of {names or list(range(n_targets))}")
        if isinstance(target, str):
            return names.index(target)
        return validate_integer(target, "target", 0, n_targets - 1)

    def _check_table_parameters(self) -> None:
        check_choice("missing", self.missing, ("raise", "drop"))
        check_choice("handle_unknown", self.handle_unknown, ("error", "ignore"))

    def _check_prediction_input(self, X: Any) -> None:
        check_is_fitted(self, "n_iter_")
        self._check_table_parameters()
        if self._get_coding() is not None:
            check_in_memory(X, "X", "a model with a formula, categories or missing='drop'")

    def _check_attribute(self, attribute: str, method: str) -> None:
        check_is_fitted(self, "n_iter_")
        if not hasattr(self, attribute):
            raise ValueError(
                f"{method} needs {attribute}, which a model saved by an earlier release of itlearn "
                "does not hold; fit the model again"
            )

    def _predict_example(self) -> Floats:
        """Exercise every part of a loaded model, so that a damaged file fails as it loads."""
        self._check_table_parameters()
        n_columns = self.n_features_in_
        if (coding := self._get_coding()) is not None:
            if coding.list_input_columns() != list(self.feature_names_in_):
                raise ValueError("the column names do not match the coding")
            n_columns = coding.encode(coding.make_example_columns()).shape[1]
        x = np.zeros((1, n_columns))
        if None in getattr(self, "distributions_", [None]):
            return self._predict_matrix(x)
        return np.append(self._predict_matrix(x), self._compute_quantiles(x, np.array([0.5])))


def _find_target_names(y: Any) -> list[str] | None:
    """Return the names of a Series or of a DataFrame's columns, if they are all text."""
    names: list[Any] = [y.name] if hasattr(y, "to_frame") else list(getattr(y, "columns", []))
    return names if all(isinstance(name, str) and name for name in names) else None
