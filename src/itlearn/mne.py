"""An adapter that fits itlearn's ICA to EEG or MEG data, and returns it as MNE-Python's own."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from itlearn._separation import ICA
from itlearn._stats.whitening import RANK_TOLERANCE, compute_peak_signs
from itlearn._utils.arrays import Floats
from itlearn._utils.extras import import_extra
from itlearn._utils.parameter_validation import RandomStateLike

__all__ = ["fit_ica"]


def fit_ica(
    inst: Any,
    n_components: int | float | None = None,
    *,
    picks: Any = None,
    start: int | float | None = None,
    stop: int | float | None = None,
    decim: int | None = None,
    reject: dict[str, float] | None = None,
    flat: dict[str, float] | None = None,
    tstep: float = 2.0,
    reject_by_annotation: bool = True,
    noise_cov: Any = None,
    allow_ref_meg: bool = False,
    max_iter: int = 1000,
    random_state: RandomStateLike = None,
    verbose: bool | str | int | None = None,
) -> Any:
    """Fit `itlearn.ICA` to a recording, in place of `mne.preprocessing.ICA(...).fit(inst)`.

    MNE selects the channels and the samples, applies the projectors, scales each channel type and
    finds the principal components, as for its own methods. itlearn then unmixes those components.

    Parameters
    ----------
    inst : mne.io.Raw or mne.Epochs
        The data, which should be high-pass filtered. It is not modified.
    n_components : int or float, optional
        Number of components, or the fraction of the variance that they explain. The default omits
        the dimensions that an average reference, projectors or interpolated channels removed.
    picks : str, list or slice, optional
        The channels, as in MNE. The default is every data channel that is not marked bad.
    start, stop : int or float, optional
        The part of a `Raw` to fit, as sample indices or, if floats, in seconds.
    decim : int, optional
        Use every `decim`-th sample.
    reject, flat : dict, optional
        For each channel type, the limits on the peak-to-peak amplitude in a segment of a `Raw`.
    tstep : float, default=2.0
        Length of those segments, in seconds.
    reject_by_annotation : bool, default=True
        Whether to omit the segments of a `Raw` whose annotation starts with "bad".
    noise_cov : mne.Covariance, optional
        Pre-whiten by this covariance, instead of by each channel type's standard deviation.
    allow_ref_meg : bool, default=False
        Whether MEG reference channels may be picked.
    max_iter : int, default=1000
        Maximum number of iterations.
    random_state : int or numpy.random.Generator, optional
        Seed of the initialisation. None is a fixed seed, so fits are reproducible.
    verbose : bool, str or int, optional
        MNE's logging level. False also hides itlearn's progress.

    Returns
    -------
    mne.preprocessing.ICA
        The fitted decomposition, with components in decreasing order of explained variance. Its
        `method` is "itlearn", which MNE cannot run: to fit again, call this function again.

    Raises
    ------
    ValueError
        If `n_components` exceeds the rank of the data.

    References
    ----------
    A. Gramfort et al., "MEG and EEG data analysis with MNE-Python", Frontiers in Neuroscience 7,
    2013.
    """
    mne = import_extra("mne", "mne")
    with nullcontext() if verbose is None else mne.use_log_level(verbose):
        # Without iterations, the sources of MNE's InfoMax are the whitened principal components.
        ica = mne.preprocessing.ICA(
            n_components,
            noise_cov=noise_cov,
            method="infomax",
            max_iter=0,
            allow_ref_meg=allow_ref_meg,
        )
        ica.fit(inst, picks, start, stop, decim, reject, flat, tstep, reject_by_annotation)
        variances = ica.pca_explained_variance_
        if ica.n_components_ > (rank := np.sum(variances > RANK_TOLERANCE * variances[0])):
            raise ValueError(
                f"n_components is {ica.n_components_}, but the {len(ica.ch_names)} channels have "
                f"rank {rank}: an average reference, a projector or an interpolated channel each "
                "removes a dimension"
            )
        if ica.current_fit == "raw":
            rows = _read_raw_sources(ica, inst, start, stop, decim, reject_by_annotation)
        else:
            rows = np.hstack(ica.get_sources(inst).get_data()[..., ::decim]).T
    model = ICA(max_iter=max_iter, random_state=random_state, verbose=verbose is not False)
    _store_unmixing(ica, model.fit(rows).components_ @ ica.unmixing_matrix_)
    ica.method, ica.fit_params, ica.max_iter = "itlearn", {"max_iter": max_iter}, max_iter
    ica.n_iter_, ica.converged_ = model.n_iter_, model.n_iter_ < max_iter
    return ica


def _read_raw_sources(
    ica: Any,
    raw: Any,
    start: int | float | None,
    stop: int | float | None,
    decim: int | None,
    reject_by_annotation: bool,
) -> Floats:
    """Return the sources, one per column, at the samples that `ica` was fitted to."""
    first, last = (
        int(raw.time_as_index(bound)[0]) if isinstance(bound, float) else bound
        for bound in (start or 0, stop)
    )
    rejection = "omit" if reject_by_annotation else None
    rows = ica.get_sources(raw).get_data("all", first, last, rejection)[:, ::decim].T
    is_kept = np.ones(len(rows), bool)
    for segment in getattr(ica, "drop_inds_", ()):  # those that failed `reject` or `flat`
        is_kept[slice(*segment)] = False
    return np.asarray(rows[is_kept][: ica.n_samples_])  # MNE drops an incomplete last segment


def _store_unmixing(ica: Any, unmixing: Floats) -> None:
    """Set the matrices, in MNE's order of components and with each one's peak loading positive."""
    mixing = np.linalg.inv(unmixing)
    order = np.argsort(-np.square(mixing).sum(axis=0), kind="stable")
    signs = compute_peak_signs(mixing.T[order] @ ica.pca_components_[: len(mixing)])
    ica.unmixing_matrix_ = unmixing[order] * signs[:, None]
    ica.mixing_matrix_ = mixing[:, order] * signs
