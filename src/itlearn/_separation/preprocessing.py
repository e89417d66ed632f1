"""Rank checks, dimensionality reduction and the removal of digital silence."""

import numpy as np

from itlearn._stats.whitening import Whitening
from itlearn._utils.arrays import Floats, Mask

_MIN_RUN_LENGTH = 8
_MIN_ACTIVE_ROWS_PER_CHANNEL, _MIN_ACTIVE_ROWS_PER_RUN = 20, 10


def check_rank(whitening: Whitening, n_components: int | None) -> None:
    """Raise ValueError unless the data has a rank of at least `n_components`, and at least 1."""
    n_features = len(whitening.mean)
    if not whitening.rank:
        raise ValueError("every column of X is constant; at least one must vary")
    if (n_components or 0) > whitening.rank:
        cause = ": some are constant or linearly dependent, or there are too few rows"
        raise ValueError(
            f"n_components is {n_components}, but the {n_features} column(s) have rank "
            f"{whitening.rank}{cause if whitening.rank < n_features else ''}"
        )


def reduce_dimension(whitening: Whitening, n_components: int | None) -> Whitening:
    """Keep the leading `n_components` principal axes, or return `whitening` if it has no more."""
    if n_components is None or n_components >= whitening.rank:
        return whitening
    return whitening.to_principal_axes(n_components)


def flag_silence(x: Floats) -> Mask:
    """Flag digital silence: runs of identical rows in a signal that otherwise varies.

    Silence carries no information about the mixing, and adds a point mass to every output.
    """
    is_constant, n_runs = flag_constant_runs(x)
    return is_constant & are_runs_silence(n_runs, int(np.count_nonzero(~is_constant)), x.shape[1])


def are_runs_silence(n_runs: int, n_active_rows: int, n_channels: int) -> bool:
    """Distinguish silence from square waves, which have few rows outside their constant runs."""
    return n_active_rows >= max(
        _MIN_ACTIVE_ROWS_PER_CHANNEL * n_channels, _MIN_ACTIVE_ROWS_PER_RUN * n_runs
    )


def flag_constant_runs(x: Floats) -> tuple[Mask, int]:
    """Return a mask of the rows in long runs of identical rows, and the number of such runs."""
    repeats = np.flatnonzero(x[1:, -1] == x[:-1, -1])  # one column rules out most rows cheaply
    if len(repeats) < _MIN_RUN_LENGTH - 1:
        return np.zeros(len(x), bool), 0
    repeats = repeats[(x[repeats] == x[repeats + 1]).all(axis=1)]
    is_run_start = np.ones(len(x), bool)
    is_run_start[repeats + 1] = False
    run_lengths = np.diff(np.flatnonzero(is_run_start), append=len(x))
    is_long = run_lengths >= _MIN_RUN_LENGTH
    return np.repeat(is_long, run_lengths), int(is_long.sum())


def drop_silence(whitened: Floats, is_silent: Mask) -> tuple[Floats, Floats]:
    """Return the other rows, whitened again, and the matrix of that whitening.

    Every row is kept if the other rows are rank deficient.
    """
    rank = whitened.shape[1]
    if is_silent.any():
        active = whitened[~is_silent]
        if (whitening := Whitening.from_samples(active)).rank == rank:
            return whitening.transform(active), whitening.matrix
    return whitened, np.eye(rank)
