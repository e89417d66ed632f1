"""One level of an image pyramid: interpolation and separable filters."""

import math
from dataclasses import dataclass

import numpy as np

from itlearn._utils.arrays import Floats, Mask
from itlearn._utils.threads import run_in_threads, split_range
from itlearn.imaging._image import Grid, Pixels, invert_affine
from itlearn.imaging._kernels import convolve_middle_axis, interpolate_points

_DOWNSAMPLING_TAPS = (np.array([1, 5, 10, 10, 5, 1]) / 32).astype(np.float32)
_SMOOTHING_TAPS = np.array([0.25, 0.5, 0.25], np.float32)
# By the number of dimensions. They attenuate the Nyquist frequency, where aliasing is strongest,
# and amplify low ones, because blur displaces an edge by an amount that depends on its contrast.
_ANTIALIASING_TAPS = {
    2: (np.array([-1, 3, 12, 3, -1]) / 16).astype(np.float32),
    3: (np.array([-1, 2, 6, 2, -1]) / 8).astype(np.float32),
}
# A quadrature of degree 2 on a unit cube: the vertices of a tetrahedron.
_QUADRATURE_NODES = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / math.sqrt(12)
_LOCAL_MEAN_TAPS = np.full(7, 1 / 7, np.float32)
_EDGE_NOISE_FLOOR = 0.3  # of the mean gradient norm
_PIXELS_PER_TASK, _POINTS_PER_TASK = 2**16, 2**14
_CONVOLUTION_NS, _INTERPOLATION_NS = 5.0, 20.0  # for each output value


@dataclass(frozen=True)
class Level:
    """A volume, and the 4 x 4 matrix from its indices to points."""

    values: Pixels
    affine: Floats

    @property
    def spacing(self) -> Floats:
        return Grid(self.values.shape, self.affine).spacing

    @property
    def spatial_axes(self) -> list[int]:
        """The axes that have more than one pixel."""
        return [axis for axis, length in enumerate(self.values.shape) if length > 1]

    def interpolate(self, points: Floats, pose: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the values at `pose(points)`, NaN outside, and their gradients in `points`."""
        matrix = invert_affine(self.affine) @ (np.eye(4) if pose is None else pose)
        out = np.empty((len(points), 4))
        run_in_threads(
            lambda rows: interpolate_points(self.values, matrix, points[rows], out[rows]),
            split_range(len(points), _POINTS_PER_TASK),
            _INTERPOLATION_NS * len(points),
        )
        return out[:, 0], out[:, 1:] @ matrix[:3, :3]

    def average_over_pixels(self, points: Floats) -> Floats:
        """Return the mean of the interpolant over a pixel centred on each point.

        Linear interpolation blurs more between pixel centres than at them. If both images show
        that pattern, the metric favours poses that align their grids. This mean hardly shows it.
        """
        axes, poses = self.spatial_axes, np.tile(np.eye(4), (len(_QUADRATURE_NODES), 1, 1))
        poses[:, :3, 3] = _QUADRATURE_NODES[:, axes] @ self.affine[:3, axes].T
        return np.asarray(np.mean([self.interpolate(points, pose)[0] for pose in poses], axis=0))

    def is_away_from_border(self, points: Floats, margin: float) -> Mask:
        """Return whether each point is `margin` pixels inside."""
        is_inside, point_to_index = np.ones(len(points), bool), invert_affine(self.affine)
        for axis in self.spatial_axes:
            length, row = self.values.shape[axis], point_to_index[axis]
            offsets = points @ row[:3] + (row[3] - (length - 1) / 2)
            is_inside &= np.abs(offsets) < length / 2 - margin
        return is_inside

    def downsample(self, axis: int) -> "Level":
        """Return the level with half as many pixels along `axis`."""
        scaling = np.eye(4)
        scaling[axis, [axis, 3]] = 2, 0.5
        values = _convolve_axis(self.values, axis, _DOWNSAMPLING_TAPS, stride=2)
        return Level(values, self.affine @ scaling)

    def convolve(self, taps: Pixels) -> "Level":
        """Return the level filtered along each axis."""
        values = self.values
        for axis in self.spatial_axes:
            values = _convolve_axis(values, axis, taps, stride=1)
        return Level(values, self.affine)

    def suppress_aliasing(self) -> "Level":
        """Return the level without the frequencies that do not shift with the object."""
        return self.convolve(_ANTIALIASING_TAPS[len(self.spatial_axes)])

    def compute_edge_strength(self, pixel_size: float) -> "Level":
        """Return the gradient norm normalised by its local mean: in [0, 1), and free of bias."""
        values, axis_scales = self.convolve(_SMOOTHING_TAPS).values, pixel_size / self.spacing
        norms = np.zeros_like(values)
        for axis in self.spatial_axes:
            norms += np.square(np.gradient(values, axis=axis) * float(axis_scales[axis]))
        np.sqrt(norms, out=norms)
        local_means = Level(norms, self.affine).convolve(_LOCAL_MEAN_TAPS).values
        noise_floor = _EDGE_NOISE_FLOOR * float(np.nansum(norms)) / norms.size or 1.0
        return Level(np.divide(norms, norms + local_means + noise_floor, out=norms), self.affine)


def _convolve_axis(values: Pixels, axis: int, taps: Pixels, stride: int) -> Pixels:
    shape = list(values.shape)
    volume = values.reshape(math.prod(shape[:axis]), shape[axis], -1)
    shape[axis] = -(-shape[axis] // stride)
    out = np.empty((len(volume), shape[axis], volume.shape[2]), np.float32)
    run_in_threads(
        lambda rows: convolve_middle_axis(volume, taps, stride, out, rows.start, rows.stop),
        split_range(len(out) * shape[axis], -(-_PIXELS_PER_TASK // out.shape[2])),
        _CONVOLUTION_NS * out.size,
    )
    return out.reshape(shape)
