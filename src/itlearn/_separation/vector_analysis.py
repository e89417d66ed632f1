"""Independent vector analysis (IVA) at one frame length.

Each STFT coefficient of a source is modelled as Gaussian, with a variance that is estimated from
the source's power in neighbouring bins of the same frame. Given the variances, the outputs' mutual
information is, up to a constant, the sum over bins of sum_n w_n^H V_n w_n - 2 log |det W|, where
V_n is the covariance of the channels weighted by source n's inverse variances.

Powers, variances and weights are float32 arrays of shape (n_bins, n_sources, n_frames).
"""

import numpy as np

from itlearn._separation.permutations import align_permutations
from itlearn._separation.spectra import (
    FULL_BANDWIDTH,
    Array,
    compute_power,
    compute_stft,
    design_filters,
    smooth_over_bins,
)
from itlearn._utils.arrays import Floats
from itlearn._utils.threads import split_range

_HOPS_PER_FRAME = 4
_BINS_PER_BLOCK = 128
_MIN_EIGENVALUE_RATIO = 1e-10  # to the largest in any bin; single precision resolves no less
_DIAGONAL_LOADING = 1e-6
#: Added to variances, whose mean is 1, so that the noise in pauses does not dominate the weights.
_VARIANCE_FLOOR = 0.01
_OWN_POWER_WEIGHT = 0.25  # in a coefficient's variance; this makes the model Student's t
_LOCAL_BANDWIDTH = 0.005  # of the spectrum, over which a variance is estimated
_N_FULL_BAND_STEPS, _N_LOCAL_STEPS = 12, 5
_N_SWEEPS = 2


class VectorAnalysis:
    """An unmixing matrix for each bin of the STFT of `x`, and the steps that improve them.

    Each bin is whitened onto its `n_dimensions` principal axes. The outputs after the first
    `n_sources` are modelled as stationary Gaussian background.
    """

    def __init__(self, x: Floats, frame_length: int, n_sources: int, n_dimensions: int) -> None:
        self._frame_length, self._n_sources = frame_length, n_sources
        self._pairs = rows, columns = np.triu_indices(n_dimensions, 1)
        spectra = compute_stft(x, frame_length, frame_length // _HOPS_PER_FRAME)
        n_bins, _, n_frames = spectra.shape
        self._whitening, self._coloring = _compute_whitening(spectra, n_dimensions)
        #: The real coordinates of each frame's z z^H, in which powers and covariances are linear.
        self._outer_products = np.empty((n_bins, n_dimensions**2, n_frames), np.float32)
        for bins in split_range(n_bins, _BINS_PER_BLOCK):
            whitened = self._whitening[bins].astype(np.complex64) @ spectra[bins]
            cross = whitened[:, rows] * whitened[:, columns].conj()
            parts = compute_power(whitened), cross.real, cross.imag
            np.concatenate(parts, axis=1, out=self._outer_products[bins])
        self._matrices: Array = np.tile(np.eye(n_dimensions, dtype=complex), (n_bins, 1, 1))

    def fit_blindly(self) -> None:
        """Fit one variance per frame, which ties the bins of a source together; then local ones."""
        self._minimize(FULL_BANDWIDTH, _N_FULL_BAND_STEPS, own_power_weight=0)
        for _ in range(2):
            self._minimize(_LOCAL_BANDWIDTH, _N_LOCAL_STEPS)
            orders = align_permutations(self._compute_output_powers(), self._compute_mixing())
            sources = self._matrices[:, : self._n_sources]
            sources[:] = np.take_along_axis(sources, orders[..., None], axis=1)

    def fit_from_estimates(self, filters: Floats, sources: Floats) -> None:
        """Start from the `filters` of half this frame length, and their outputs' variances."""
        gains = np.moveaxis(np.fft.rfft(filters, self._frame_length), -1, 0)
        # Orthonormal rows are never singular, and their complement is the background.
        self._matrices = np.linalg.qr((gains @ self._coloring).mT, "complete").Q.mT
        hop_length = self._frame_length // _HOPS_PER_FRAME
        powers = compute_power(compute_stft(sources, self._frame_length, hop_length)) + 1e-12
        powers *= powers / powers.sum(axis=1, keepdims=True)  # a Wiener gain suppresses crosstalk
        powers /= powers.mean(axis=2, keepdims=True)
        self._update_matrices(powers)
        self._minimize(_LOCAL_BANDWIDTH, _N_LOCAL_STEPS)

    def compute_filters(self, channel: int) -> Floats:
        """Return the filters whose outputs are the sources' images in `channel`."""
        unmixing = self._matrices[:, : self._n_sources] @ self._whitening
        return design_filters(self._compute_mixing()[:, channel, :, None] * unmixing)

    def _compute_mixing(self) -> Array:
        """Return the complex mixing matrices, in shape (n_bins, n_channels, n_sources)."""
        return np.asarray(self._coloring @ np.linalg.inv(self._matrices)[..., : self._n_sources])

    def _compute_output_powers(self) -> Array:
        (rows, columns), matrices = self._pairs, self._matrices[:, : self._n_sources]
        cross = 2 * matrices[..., rows] * matrices[..., columns].conj()
        parts = compute_power(matrices), cross.real, -cross.imag
        powers = np.concatenate(parts, axis=2, dtype=np.float32) @ self._outer_products
        return np.asarray(np.maximum(powers, 1e-6, out=powers))

    def _minimize(
        self, bandwidth: float, n_steps: int, own_power_weight: float = _OWN_POWER_WEIGHT
    ) -> None:
        """Alternate between estimating the variances and updating the matrices."""
        for _ in range(n_steps):
            variances = self._compute_output_powers()
            smoothed = smooth_over_bins(variances, bandwidth)
            variances *= own_power_weight
            variances += smoothed
            self._update_matrices(variances)

    def _update_matrices(self, variances: Array) -> None:
        """Run iterative source steering: subtract the best multiple of each output from the rest.

        `variances` is overwritten. The bins are the last axis here, so that NumPy's loops are long.
        """
        variances += _VARIANCE_FLOOR
        covariances = self._compute_covariances(np.reciprocal(variances, out=variances))
        matrices = np.moveaxis(self._matrices, 0, -1).copy()
        for _ in range(_N_SWEEPS):
            for index, row in enumerate(matrices):
                projected = (covariances * row.conj()).sum(axis=2)
                steps = (matrices * projected).sum(axis=1) / (row * projected).sum(axis=1).real
                steps[index] = 0
                matrices -= steps[:, None] * row
        matrices /= np.linalg.norm(matrices, axis=1, keepdims=True)
        self._matrices = np.moveaxis(matrices, -1, 0).copy()

    def _compute_covariances(self, weights: Array) -> Array:
        """Return each output's V, in shape (n_dimensions, n_dimensions, n_dimensions, n_bins)."""
        (rows, columns), (n_bins, size, _) = self._pairs, self._matrices.shape
        means = (weights @ self._outer_products.mT).transpose(1, 2, 0) / weights.shape[2]
        diagonal, real, imaginary = np.split(means, [size, size + len(rows)], axis=1)
        covariances = np.zeros((size, size, size, n_bins), complex)
        sources, indices = covariances[: self._n_sources], np.arange(size)
        loading = _DIAGONAL_LOADING * (1 + diagonal.mean(axis=1, keepdims=True))
        sources[:, indices, indices] = diagonal + loading
        sources[:, rows, columns] = real + 1j * imaginary
        sources[:, columns, rows] = real - 1j * imaginary
        covariances[self._n_sources :, indices, indices] = 1
        return covariances


def _compute_whitening(spectra: Array, n_dimensions: int) -> tuple[Array, Array]:
    """Return each bin's whitening matrix onto its leading principal axes, and the pseudoinverse."""
    blocks = (spectra[bins].astype(complex) for bins in split_range(len(spectra), _BINS_PER_BLOCK))
    covariances = np.concatenate([block @ block.conj().mT for block in blocks]) / spectra.shape[2]
    variances, axes = (part[..., ::-1][..., :n_dimensions] for part in np.linalg.eigh(covariances))
    stds = np.sqrt(np.maximum(variances, _MIN_EIGENVALUE_RATIO * variances.max()))[:, None]
    return (axes / stds).conj().mT, axes * stds
