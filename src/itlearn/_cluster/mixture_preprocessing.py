"""The coordinates in which a Gaussian mixture is fitted, and the map back to the input's."""

import math
from dataclasses import replace

import numpy as np
from scipy import linalg

from itlearn._cluster.mixture_criteria import ScoredMixture
from itlearn._cluster.mixture_ties import resolve_ties
from itlearn._density.mixture import Mixture, MixtureData
from itlearn._density.mixture_covariances import COVARIANCE_TYPES, make_mixture_data
from itlearn._stats.subsample import subsample_random
from itlearn._utils.arrays import Floats

_RANK_TOLERANCE = 2e-7  # a smaller standard deviation of standardised data is rounding error
_NULL_SPACE_STD = 1e-3  # given to the density along such axes
_MIN_VARIANCE = 1e-13
_BACKGROUND_WEIGHT = 0.1  # of the uniform outlier component, in rows
_MIN_BACKGROUND_EXTENT = 8  # in standard deviations


class MixturePreprocessor:
    """Standardises rows, drops their null space, and lists the `covariance_types` to compare.

    Full covariances are fitted on the principal axes, where thin directions keep their precision,
    and the other types on the columns. Neither is whitened, so that a variance floor is relative
    to the features' scales.
    """

    def __init__(
        self, x: Floats, covariance_type: str, max_samples: int, rng: np.random.Generator
    ) -> None:
        ties = resolve_ties(x)
        x, self.n_distinct = ties.x, ties.n_distinct
        centered = x - x[0]
        self.mean = x[0] + centered.mean(axis=0)
        centered -= centered.mean(axis=0)
        scales = centered.std(axis=0)
        is_constant = scales == 0
        scales[is_constant] = scales.max() or 1.0
        n_varying = int(np.count_nonzero(~is_constant))
        # With no more rows than columns, the sample's null space is not that of the distribution.
        if self.n_distinct <= n_varying and covariance_type in ("auto", "diag"):
            covariance_type, self.rank = "diag", n_varying
            rotation = np.eye(len(scales))[np.argsort(is_constant, kind="stable")]
        else:
            roundoff = _estimate_roundoff(x) / scales
            rotation, self.rank = _find_principal_axes(centered / scales, roundoff)
        self.covariance_types = (
            COVARIANCE_TYPES if covariance_type == "auto" else (covariance_type,)
        )
        self.axes = rotation.T / scales[:, None]
        self.axes[:, self.rank :] /= _NULL_SPACE_STD
        self._axes_to_columns = _select_independent_columns(rotation[: self.rank])
        self._centered, self._resolutions = centered, ties.resolutions
        self.n_samples = len(x)
        self._subsample = centered
        if len(x) > max_samples:
            self._subsample = centered[subsample_random(len(x), max_samples, rng)]

    def make_data(self, covariance_type: str, *, all_rows: bool = False) -> MixtureData:
        """Return the subsample, or all the rows, in the coordinates of `covariance_type`."""
        basis = self.axes[:, : self.rank] @ self._get_rotation(covariance_type)
        projected = (self._centered if all_rows else self._subsample) @ basis
        # A tied value is uniform over an interval; otherwise components collapse onto one level.
        noise_covariance = (basis.T * self._resolutions**2 / 12) @ basis
        # A uniform component on the bounding box absorbs the rows that no Gaussian should fit.
        min_extents = _MIN_BACKGROUND_EXTENT * np.maximum(projected.std(axis=0), _RANK_TOLERANCE)
        log_volume = float(np.log(np.maximum(np.ptp(projected, axis=0), min_extents)).sum())
        log_background = math.log(_BACKGROUND_WEIGHT / self.n_samples) - log_volume
        settings = noise_covariance, log_background, _MIN_VARIANCE
        return make_mixture_data(covariance_type, projected, None, *settings)

    def add_log_jacobian(self, fit: ScoredMixture) -> ScoredMixture:
        """Convert the log-likelihood of a fit on the subsample to the units of the input."""
        nullity = len(self.axes) - self.rank
        offset = np.linalg.slogdet(self.axes)[1] - nullity * math.log(2 * math.pi) / 2
        return replace(fit, log_likelihood=fit.log_likelihood + fit.n_samples * offset)

    def restore_parameters(self, mixture: Mixture) -> tuple[Floats, Floats, Floats]:
        """Return weights, means and covariances in the input's units."""
        basis, null_basis = np.split(np.linalg.inv(self.axes), [self.rank])
        basis = np.linalg.solve(self._get_rotation(mixture.covariance_type), basis)
        covariances = basis.T @ mixture.covariances @ basis + null_basis.T @ null_basis
        if mixture.covariance_type == "diag" and not len(null_basis):
            covariances *= np.eye(self.rank)  # removes rounding error
        return mixture.weights, self.mean + mixture.means @ basis, covariances

    def _get_rotation(self, covariance_type: str) -> Floats:
        return np.eye(self.rank) if covariance_type == "full" else self._axes_to_columns


def _find_principal_axes(standardized: Floats, roundoff: Floats) -> tuple[Floats, int]:
    """Return the principal axes as rows, and how many of them exceed the columns' `roundoff`."""
    # Not from the covariance, whose rounding error would hide the axes of least variance.
    _, singular_values, rotation = np.linalg.svd(np.linalg.qr(standardized, mode="r"))
    axis_stds = singular_values / math.sqrt(len(standardized))
    noise_stds = np.abs(rotation[: len(axis_stds)]) @ roundoff
    is_informative = axis_stds > np.maximum(noise_stds, _RANK_TOLERANCE)
    return rotation, int(np.flatnonzero(is_informative).max(initial=0)) + 1


def _select_independent_columns(axes: Floats) -> Floats:
    """Return the map from coordinates on `axes` to as many linearly independent columns.

    It is scaled to preserve volume, so that likelihoods are comparable between the two.
    """
    pivots = linalg.qr(axes, mode="r", pivoting=True)[1]
    matrix = axes[:, np.sort(pivots[: len(axes)])]
    return np.asarray(matrix / math.exp(np.linalg.slogdet(matrix)[1] / len(matrix)))


def _estimate_roundoff(x: Floats) -> Floats:
    """Return each feature's floating-point error; that of float32 if the values are float32."""
    largest = np.abs(x).max(axis=0)
    is_float32 = largest.max() < 1e38 and np.array_equal(x[:1000], x[:1000].astype(np.float32))
    return np.asarray(largest * 2.0 ** (-24 if is_float32 else -53))
