"""The log-odds that the boundary between two adjacent clusters is a true one.

Each of two logistic models is linear in a few statistics of the boundary. The coefficients are
fitted by `python -m benchmarks.clustering_calibration`, which prints these two tables and
uses no data that the benchmark reports on.
"""

from collections.abc import Mapping

import numpy as np

from itlearn._utils.arrays import Floats

Statistics = Mapping[str, Floats | float]
"""The value of each statistic, for all boundaries or for each."""

#: For clusters of any shape, with a dip in density between them.
DENSITY_COEFFICIENTS = {
    "intercept": -5.64,
    "log_dip_statistic": 2.47,
    "global_divergence": 0.88,
    "log_size_ratio": 1.25,
    "log_n_samples": -0.99,
    "regularity": 8.24,
    "log_dimension": 2.05,
}
#: For bell-shaped clusters, which may overlap too much for a significant dip.
GAUSSIAN_COEFFICIENTS = {
    "intercept": -4.99,
    "dip_z_score": 0.79,
    "wide_divergence": 0.9,
    "log_eigengap": 3.03,
    "log_kurtosis_ratio": 9.5,
    "gaussian_misfit": -8.31,
    "log_n_samples": 0.46,
    "log_dimension": 0.62,
}


def compute_log_odds(coefficients: Mapping[str, float], statistics: Statistics) -> Floats:
    """Return the log-odds of each boundary under the model with `coefficients`."""
    values = {"intercept": 1.0, **statistics}
    return np.asarray(sum(weight * values[name] for name, weight in coefficients.items()))


def compute_score(n_clusters: int, log_odds: Floats) -> float:
    """Return the number of clusters after the first, less the odds against each boundary.

    A negative score is on a logarithmic scale, which keeps the order and makes plots readable.
    """
    score = float(n_clusters - 1 - np.exp(-log_odds).sum())
    return score if score >= 0 else -float(np.log1p(-score))
