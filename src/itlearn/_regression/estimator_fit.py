"""The `fit` methods of the regressors: validation, the fit, and the fitted attributes."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from itlearn._data import Dataset, as_dataset
from itlearn._regression.covariance import validate_sampling
from itlearn._regression.linear_fit import fit_linear_model
from itlearn._regression.linear_refinement import ChunkReader, refine_linear_fit
from itlearn._regression.network_fit import fit_network, validate_network_settings
from itlearn._regression.pipeline import FitSettings, validate_noise
from itlearn._regression.refinement import refine_on_all_rows
from itlearn._regression.training_sample import TrainingSample, draw_training_sample
from itlearn._regression.unseen_levels import impute_unseen_levels
from itlearn._utils.arrays import Floats, Mask
from itlearn._utils.parameter_validation import validate_positive_or_auto
from itlearn._utils.progress import show_progress
from itlearn._utils.threads import limit_blas_threads
from itlearn.criteria import as_criterion


def fit_linear_regressor(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
) -> tuple[TrainingSample, Mask]:
    """Fit a `LinearRegressor` to numeric data, and set its fitted attributes.

    Return the rows in memory and their (n_samples, n_targets) outlier mask, for `BaseRegressor`.
    """
    criterion = as_criterion(estimator.criterion)
    bandwidth = validate_positive_or_auto(estimator.width, "width")
    is_independent = validate_noise(estimator.noise)
    dataset = as_dataset({"X": X, "y": y, "sample_weight": sample_weight})
    sample = draw_training_sample(estimator, dataset)
    x, targets, weights = sample.arrays
    if not dataset.is_fully_sampled and (groups is not None or estimator.cov_type == "hac"):
        raise ValueError('groups and cov_type="hac" need data in memory, not a Dask collection')
    sampling = validate_sampling(estimator.cov_type, groups, len(x), sample.is_frequency)

    with limit_blas_threads(), show_progress("Fitting", estimator.verbose) as report:
        fits = [
            fit_linear_model(
                *(x, column, weights, criterion, bandwidth, not estimator.fit_intercept, report),
                is_independent=is_independent,
                sampling=sampling,
            )
            for column in targets.T
        ]
        flag_outliers: Any = partial(_get_mask, np.column_stack([fit.outliers for fit in fits]))
        if not dataset.is_fully_sampled:
            settings = FitSettings(criterion, is_independent=is_independent, report=report)
            refined = [
                refine_linear_fit(dataset, sample, *item, settings) for item in enumerate(fits)
            ]
            fits = [fit for fit, _ in refined]
            flag_outliers = partial(_flag_chunk, [reader for _, reader in refined])
        _set_outlier_attributes(estimator, dataset, sample, flag_outliers)
    if not all(fit.estimate.converged for fit in fits):
        message = "The optimiser ran out of iterations; the fit may not be the best one"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)

    estimates = [impute_unseen_levels(x, weights, fit.coefficients, fit.covariance) for fit in fits]
    layer, covariance = map(np.array, zip(*estimates, strict=True))
    stderr = np.sqrt(np.maximum(covariance.diagonal(axis1=1, axis2=2), 0))
    attributes = {
        "coef_": layer[:, :-1],
        "intercept_": layer[:, -1],
        "coef_stderr_": stderr[:, :-1],
        "intercept_stderr_": stderr[:, -1],
        "covariance_": covariance,
        "df_resid_": np.array([fit.estimate.degrees_of_freedom for fit in fits]),
        "width_": np.array([fit.bandwidth for fit in fits]),
        "n_iter_": np.array([1 + fit.n_iter for fit in fits]),
    }
    for name, values in attributes.items():
        setattr(estimator, name, _squeeze_targets(sample, values))
    return sample, np.column_stack([fit.outliers for fit in fits])


def fit_network_regressor(
    estimator: Any, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[TrainingSample, Mask]:
    """Fit a `NetworkRegressor` to numeric data; see `fit_linear_regressor`."""
    is_independent = validate_noise(estimator.noise)
    dataset = as_dataset({"X": X, "y": y, "sample_weight": sample_weight})
    sample = draw_training_sample(estimator, dataset)
    x, targets, weights = sample.arrays
    with limit_blas_threads(), show_progress("Fitting", estimator.verbose) as report:
        settings = validate_network_settings(estimator, x.shape[1], targets.shape[1], report)
        settings = replace(settings, is_independent=is_independent, has_linear_path=True)
        fit = fit_network(x, targets, weights, settings)
        layers, n_passes = fit.layers, 0
        flag_outliers: Any = partial(_get_mask, fit.outliers)
        if not dataset.is_fully_sampled:
            refined = refine_on_all_rows(dataset, sample, fit, report, settings.max_iter)
            layers, flag_outliers, n_passes = refined
        _set_outlier_attributes(estimator, dataset, sample, flag_outliers)
    estimator.layers_, estimator.linear_path_ = layers, fit.linear_path
    estimator.width_ = _squeeze_targets(sample, fit.bandwidths)
    estimator.n_iter_ = fit.n_iter + n_passes
    return sample, fit.outliers


def _get_mask(mask: Mask, *_: Any) -> Mask:
    return mask


def _flag_chunk(readers: list[ChunkReader], _start: int, *chunk: Any) -> Mask:
    return np.column_stack([reader.flag_outliers(*chunk) for reader in readers])


def _sum_outliers(flag_outliers: Any, start: int, x: Any, y: Any, weights: Any) -> Floats:
    """Return the number of outliers, their sum of absolute targets, and that of all rows."""
    outliers = flag_outliers(start, x, y, weights)
    magnitudes = np.abs(np.asarray(y, dtype=float).reshape(outliers.shape))
    weights = np.ones(len(outliers)) if weights is None else weights
    return np.array([outliers.sum(axis=0), weights @ (magnitudes * outliers), weights @ magnitudes])


def _set_outlier_attributes(
    estimator: Any, dataset: Dataset, sample: TrainingSample, flag_outliers: Any
) -> None:
    """Set the mask and its totals, given a block function that returns the mask of a chunk."""
    if dataset.is_fully_sampled:
        outliers, sums = flag_outliers(), _sum_outliers(flag_outliers, 0, *sample.arrays)
    else:
        outliers = dataset.map_rows(flag_outliers, np.empty((0, sample.y.shape[1]), bool))
        sums = dataset.map_reduce(partial(_sum_outliers, flag_outliers))
    estimator.outliers_ = outliers if sample.is_multioutput else outliers[:, 0]
    estimator.n_outliers_ = _squeeze_targets(sample, sums[0].astype(int))
    estimator.outlier_target_fraction_ = _squeeze_targets(sample, sums[1] / (sums[2] + 1e-300))


def _squeeze_targets(sample: TrainingSample, values: NDArray[Any]) -> Any:
    """Remove the leading axis of targets, unless the user's y is two-dimensional."""
    if sample.is_multioutput:
        return values
    return values[0] if values.ndim > 1 else values.item()
