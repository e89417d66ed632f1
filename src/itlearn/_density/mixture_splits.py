"""Ways to split the rows of one mixture component in two."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

import numpy as np

from itlearn._utils.arrays import Floats, Mask

_MAX_THIRD_MOMENT_DIMS = 64  # the full third-moment tensor costs too much beyond this
_MIN_RELATIVE_WEIGHT = 1e-3  # of the rows that enter a third moment


class SplitKind(Enum):
    CURVED = auto()  # along the direction of largest curvature
    BIMODAL = auto()  # across the direction of least kurtosis
    RADIAL = auto()  # the centre from the tails
    CROSSED = auto()  # two components that intersect
    PRINCIPAL = auto()  # across the principal axis
    COLUMN = auto()  # across the most bimodal column


def propose_splits(
    centered: Floats, covariance: Floats, weights: Floats, kinds: Iterable[SplitKind]
) -> tuple[float, list[Mask]]:
    """Return a component's non-Gaussianity in moments 3 and 4, and a mask for each split kind."""
    variances, axes = np.linalg.eigh(covariance)
    white = centered @ (axes / np.sqrt(np.maximum(variances, 1e-15 * variances[-1])))
    n_dims, squared_norms = len(variances), np.square(white).sum(axis=1)
    skewness = (weights * (squared_norms - n_dims)) @ white
    excess_kurtosis, directions = np.linalg.eigh(
        (white.T * (weights * (squared_norms - n_dims - 2))) @ white
    )

    def compute_split_scores(kind: SplitKind) -> Any:
        match kind:
            case SplitKind.CURVED if n_dims <= _MAX_THIRD_MOMENT_DIMS:
                is_member = weights > _MIN_RELATIVE_WEIGHT * weights.max()
                return white @ _find_third_moment_direction(white[is_member], weights[is_member])
            case SplitKind.CURVED:
                return white @ skewness
            case SplitKind.BIMODAL:
                return white @ directions[:, 0]
            case SplitKind.RADIAL:
                return squared_norms - n_dims
            case SplitKind.CROSSED if n_dims > 1:
                return np.square(white[:, -1]) - np.square(white[:, 0])
            case SplitKind.COLUMN:
                return _score_most_bimodal_column(
                    centered / np.sqrt(covariance.diagonal()), weights
                )
            case _:
                return white[:, -1]

    non_gaussianity = float(skewness @ skewness + excess_kurtosis @ excess_kurtosis / 2)
    return non_gaussianity, [compute_split_scores(kind) > 0 for kind in kinds]


def _find_third_moment_direction(white: Floats, weights: Floats) -> Floats:
    third_moments = np.vstack([(white.T * (weights * column)) @ white for column in white.T])
    return np.asarray(np.linalg.eigh(third_moments.T @ third_moments)[1][:, -1])


def _score_most_bimodal_column(standardized: Floats, weights: Floats) -> Floats:
    """Return the column that is closest to two point masses, centred on their midpoint.

    Kurtosis minus squared skewness is at least 1, with equality for two point masses.
    """
    squares = np.square(standardized)
    skewness, kurtosis = weights @ (squares * standardized), weights @ np.square(squares)
    # A column whose variance is mostly regularisation has small moments, but is not bimodal.
    column = np.argmin(np.where(weights @ squares > 0.5, kurtosis - skewness**2, np.inf))
    return np.asarray(standardized[:, column] - skewness[column] / 2)
