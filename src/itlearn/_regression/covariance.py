"""The meat of a sandwich covariance, for independent, clustered or serially correlated rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import dct
from scipy.sparse import csr_array

from itlearn._utils.arrays import Floats, Integers
from itlearn._utils.parameter_validation import check_choice
from itlearn._utils.threads import map_in_threads

ScoreFunction = Callable[[slice], Floats]
"""Returns the scores of a block of distinct rows, of shape (n_rows, n_scores)."""

MAX_SCORE_SAMPLES = 2**15
_MAX_AUTOCORRELATION = 0.97
_MIN_FREQUENCIES = 4.0


@dataclass(frozen=True)
class Sampling:
    """What the sample weights mean, and which rows may be correlated."""

    is_frequency: bool = False
    groups: Integers | None = None  # cluster codes
    is_serial: bool = False


def validate_sampling(
    cov_type: object, groups: ArrayLike | None, n_rows: int, is_frequency: bool = False
) -> Sampling:
    check_choice("cov_type", cov_type, ("robust", "hac"))
    if groups is None:
        return Sampling(is_frequency, None, cov_type == "hac")
    if cov_type == "hac":
        raise ValueError('groups cannot be combined with cov_type="hac"; pass only one of them')
    labels = np.asarray(groups)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has shape {labels.shape}, but there are {n_rows} rows")
    try:
        distinct, codes = np.unique(labels.ravel(), return_inverse=True)
        has_missing = (distinct != distinct).any()
    except TypeError:  # labels that cannot be compared, such as text and None
        has_missing = True
    if has_missing:
        raise ValueError("groups has missing labels, or labels of mixed types")
    if len(distinct) < 2:
        raise ValueError("groups must have at least 2 distinct labels")
    return Sampling(is_frequency, codes)


@dataclass(frozen=True)
class Dependence:
    """The user's rows, in order, where the noise of one may be correlated with that of others."""

    row_indices: Integers  # the distinct row of each; -1 for a weight of 0
    weights: Floats
    groups: Integers | None  # cluster codes; None for serial correlation

    def sum_score_products(self, scores: Floats) -> tuple[Floats, float]:
        """Return the covariance of the weighted sum of `scores`, and its degrees of freedom."""
        rows = np.flatnonzero(self.row_indices >= 0)
        indices, weights = self.row_indices[rows], self.weights[rows]
        if self.groups is None:
            return _estimate_long_run_covariance(scores[indices] * weights[:, None])
        labels, codes = np.unique(self.groups[rows], return_inverse=True)
        if (n_groups := len(labels)) < 2:
            raise ValueError("groups must have at least 2 distinct labels in rows with weight")
        totals = csr_array((weights, (codes, indices)), (n_groups, len(scores))) @ scores
        return totals.T @ totals * (n_groups / (n_groups - 1)), n_groups - 1.0


def sample_influential_rows(sizes: Floats) -> tuple[Integers, Floats]:
    """Return a sample of rows and their probabilities, which grow with their squared scores.

    The rows that matter most, such as those of a rare category, are all included.
    """
    fraction = MAX_SCORE_SAMPLES / len(sizes)
    probabilities = np.fmin(
        fraction + sizes * (fraction / (np.median(sizes[::16]) * 4 + 1e-300)), 1
    )
    totals = (np.cumsum(probabilities) + 0.5).astype(np.intp)
    rows = np.flatnonzero(np.append(totals[0] > 0, totals[1:] > totals[:-1]))
    return rows, probabilities[rows]


def sum_independent_products(
    compute_scores: ScoreFunction, squared_weights: Floats, blocks: list[slice]
) -> Floats:
    """Return the covariance of the weighted sum of the scores of independent rows."""

    def compute_products(block: slice) -> Floats:
        scores = compute_scores(block)
        scores *= np.sqrt(squared_weights[block, None])
        return scores.T @ scores

    return np.asarray(sum(map_in_threads(compute_products, blocks, 200.0 * len(squared_weights))))


def _estimate_long_run_covariance(scores: Floats) -> tuple[Floats, float]:
    """Average the cosine periodogram near frequency 0, after prewhitening by an AR(1) model.

    The number of frequencies grows as n^(2/3), and is smaller for more persistent scores.
    """
    n_rows = len(scores)
    squares = np.einsum("ij,ij->j", scores, scores)
    correlations = np.einsum("ij,ij->j", scores[1:], scores[:-1]) / (squares + 1e-300)
    correlations = np.clip(correlations, 0, _MAX_AUTOCORRELATION)
    persistence = correlations / (1 - correlations) ** 2
    n_frequencies = max(n_rows ** (2 / 3) / (1 + persistence.max()) ** (1 / 3), _MIN_FREQUENCIES)
    orders = np.arange(1, min(n_rows, int(3 * n_frequencies)))
    taper = np.exp(-((orders / n_frequencies) ** 2) * np.pi / 2)
    taper /= taper.sum()
    inverse_spectra = 1 + np.outer(4 * np.sin(np.pi * orders / (2 * n_rows)) ** 2, persistence)
    cosines = dct(scores, norm="ortho", axis=0)[orders] * np.sqrt(taper[:, None] * inverse_spectra)
    return n_rows * cosines.T @ cosines, float(1 / (taper @ taper))
