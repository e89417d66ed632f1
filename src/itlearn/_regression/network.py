"""The scikit-learn estimator for a multilayer perceptron."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from itlearn._regression.base import BaseRegressor
from itlearn._regression.estimator_fit import fit_network_regressor
from itlearn._regression.table_input import TrainingInput
from itlearn._regression.training_sample import TrainingSample
from itlearn._utils.arrays import Floats, Mask
from itlearn._utils.parameter_validation import RandomStateLike
from itlearn.criteria import CriterionLike
from itlearn.training._network import predict_outputs


class NetworkRegressor(BaseRegressor):
    """A multilayer perceptron of tanh units, trained by minimum error entropy.

    Scaling, weight decay, the bandwidth and early stopping are automatic. Small networks take
    Gauss-Newton steps; large networks and long tables are trained in mini-batches.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(16,)
        The number of units in each hidden layer.
    criterion : {"entropy", "renyi", "fisher", "correntropy", "mse"}, Criterion or callable
        The cost to minimise; see `itlearn.criteria`.
    n_init : "auto" or int, default="auto"
        Random starts, of which the one with the lowest leave-one-out cost is kept. "auto" takes
        up to 4, and fewer if each is expensive.
    max_iter : int, default=100
        Limit on the steps, or mini-batch epochs, in each stage of training.
    noise : {"auto", "independent"}, default="auto"
        "auto" estimates the conditional mean, however the errors depend on the features.
        "independent" states that they do not, and gives the pure minimum of the criterion.
    weight_type : {"relative", "frequency"}, default="relative"
        Whether `sample_weight` gives relative importance, in any unit, or counts of repeated rows.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initial weights. None is a fixed seed.
    missing : {"raise", "drop"}, default="raise"
        Whether a missing value is an error, or its row is dropped in `fit` and predicted as NaN.
    handle_unknown : {"error", "ignore"}, default="error"
        Whether a level that was not in the training rows is an error, or is predicted at the
        average level: with each indicator at its training frequency.
    verbose : bool, default=True
        Show the progress of long fits, when standard error is a terminal.

    Attributes
    ----------
    layers_ : list of ndarray of shape (fan_out, fan_in + 1)
        The weights of each unit and then its bias, in the units of the data.
    linear_path_ : ndarray of shape (n_targets, n_features)
        The slopes of a linear model whose output is added to that of the layers.
    width_ : float or ndarray of shape (n_targets,)
        The final bandwidth; NaN for "mse".
    outliers_ : ndarray of bool of the shape of `y`
        The training targets that were flagged as gross outliers.
    n_outliers_ : int
        The number of those rows.
    outlier_target_fraction_ : float
        Their share of the weighted sum of the absolute targets.
    n_iter_ : int
        The steps taken from the start that was kept.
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

    D. J. C. MacKay, "A practical Bayesian framework for backpropagation networks", Neural
    Computation 4(3), 1992.

    Examples
    --------
    >>> x = np.linspace(-3, 3, 200)[:, None]
    >>> y = np.where(np.arange(200) == 50, 40, np.sin(x[:, 0]))
    >>> model = NetworkRegressor(random_state=0).fit(x, y)
    >>> model.predict([[-np.pi / 2]]).round(2)
    array([-1.])
    """

    _is_linear = False

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (16,),
        criterion: CriterionLike = "entropy",
        *,
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 100,
        noise: Literal["auto", "independent"] = "auto",
        weight_type: Literal["relative", "frequency"] = "relative",
        random_state: RandomStateLike = None,
        missing: Literal["raise", "drop"] = "raise",
        handle_unknown: Literal["error", "ignore"] = "error",
        verbose: bool = True,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.criterion = criterion
        self.n_init = n_init
        self.max_iter = max_iter
        self.noise = noise
        self.weight_type = weight_type
        self.random_state = random_state
        self.missing = missing
        self.handle_unknown = handle_unknown
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, DataFrame or Dask collection of shape (n_samples, n_features)
            The features. A pandas or polars DataFrame may have text and categorical columns.
        y : array-like or Dask collection of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like or Dask collection of shape (n_samples,), optional
            Non-negative weights; see `weight_type`.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit_table(X, y, sample_weight)
        return self

    def _fit_matrix(self, data: TrainingInput) -> tuple[TrainingSample, Mask, Mask]:
        sample, outliers = fit_network_regressor(self, data.X, data.y, data.sample_weight)
        return sample, outliers, outliers

    def _predict_matrix(self, x: Floats) -> Floats:
        outputs = predict_outputs(self.layers_, x)
        if hasattr(self, "linear_path_"):  # a saved model may have none
            outputs += x @ self.linear_path_.T
        return outputs if np.ndim(self.width_) else outputs[:, 0]
