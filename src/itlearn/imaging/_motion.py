"""`correct_motion`: a series is read, registered and resampled one frame at a time."""

import warnings
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from itlearn._utils.arrays import Floats, Mask
from itlearn._utils.lazy import is_dask_collection
from itlearn._utils.parameter_validation import check_choice, validate_integer
from itlearn._utils.progress import show_progress
from itlearn._utils.threads import limit_blas_threads
from itlearn.imaging._image import (
    Grid,
    Image,
    as_image,
    as_mask,
    check_same_grid,
    import_simpleitk,
    invert_affine,
    is_itk_image,
)
from itlearn.imaging._tracking import FrameMatch, FrameTracker
from itlearn.imaging._warping import INTERPOLATIONS, warp_image

_MAX_LISTED_FRAMES = 10


@dataclass(frozen=True, eq=False)
class MotionCorrection:
    """The result of `correct_motion`.

    Attributes
    ----------
    corrected : ndarray or SimpleITK.Image
        The series with each frame aligned to the reference, or `out` if that was given.
    parameters : pandas.DataFrame
        One row for each frame. ``translation_x``, ``translation_y`` and ``translation_z`` give the
        motion of the grid's centre from the reference to the frame, in the units of the spacing.
        ``rotation_x``, ``rotation_y`` and ``rotation_z`` are degrees about those axes through the
        centre, applied in that order; 2-D frames have only the last. ``framewise_displacement`` is
        the RMS motion of the foreground since the previous frame. ``score`` is the normalised
        mutual information with the reference, and ``trusted`` whether the match is reliable.
    matrices : ndarray of shape (n_frames, ndim + 1, ndim + 1)
        Homogeneous, from an index of the reference to an index of each frame, as
        `Registration.matrix` is.
    """

    corrected: Any = field(repr=False)
    parameters: Any
    matrices: Floats = field(repr=False)

    @property
    def trusted(self) -> Mask:
        """Whether the match of each frame is reliable."""
        return np.asarray(self.parameters["trusted"])


def correct_motion(
    series: Any,
    *,
    reference: Any = 0,
    axis: int = 0,
    transform: str = "rigid",
    mask: Any = None,
    spacing: ArrayLike | None = None,
    interpolation: str = "cubic",
    fill: float = 0.0,
    out: Any = None,
    verbose: bool = True,
) -> MotionCorrection:
    """Align each frame of a series of images or volumes to one reference.

    Each frame is registered by normalised mutual information, so its brightness and contrast may
    change. It starts from the pose of the frame before, and a jump is found as by `register`.

    Parameters
    ----------
    series : array-like, sequence or SimpleITK.Image
        2-D or 3-D frames of one shape, as `register` takes them. They are read one at a time, so a
        memory map, an HDF5 or Dask array or nibabel's `dataobj` is never loaded whole. The frames
        of a SimpleITK image lie along its last axis.
    reference : int, array-like or SimpleITK.Image, default=0
        The index of a frame, or an image of a frame's shape, such as a mean.
    axis : int, default=0
        The axis of an array that counts the frames: -1 for nibabel's.
    transform : {"rigid", "translation"}, default="rigid"
        The family of transforms.
    mask : array-like or SimpleITK.Image, optional
        Nonzero on the pixels of the reference to compare.
    spacing : array-like of shape (ndim,) or (ndim + 1, ndim + 1), optional
        For arrays only: the geometry of a frame, as `fixed_spacing` of `register`.
    interpolation : {"cubic", "linear"}, default="cubic"
        How frames are resampled. "linear" is faster, but blurs by an amount that varies with the
        motion.
    fill : float, default=0.0
        The value where a frame has moved out of the field of view.
    out : array-like, optional
        A float array of the shape of `series`, such as a memory map, to which the corrected frames
        are assigned in order. Memory then does not grow with the length of the series.
    verbose : bool, default=True
        Whether long calls show their progress on a terminal.

    Returns
    -------
    MotionCorrection
        The corrected series and the table of motion parameters.

    Warns
    -----
    UserWarning
        If the match of a frame is not trusted.

    References
    ----------
    C. Studholme, D. L. G. Hill and D. J. Hawkes, "An overlap invariant entropy measure of 3D
    medical image alignment", Pattern Recognition 32(1), 71-86, 1999.
    """
    check_choice("transform", transform, ("rigid", "translation"))
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    frames = _FrameReader(series, axis, spacing)
    reference_index = None
    if isinstance(reference, Integral):
        n_frames = frames.n_frames
        reference_index = validate_integer(reference, "reference", -n_frames, n_frames - 1)
        reference_index %= n_frames
        reference_image = frames.read_frame(reference_index)
    else:
        reference_image = frames.convert_to_grid(reference, "reference")
    grid, corrected = frames.grid, frames.prepare_output(out)
    matches: list[FrameMatch] = []
    with limit_blas_threads(), show_progress("Correcting motion", verbose) as report_progress:
        tracker = FrameTracker(reference_image, as_mask(mask, grid, "mask"), transform)
        for index in range(frames.n_frames):
            report_progress(f"frame {index + 1:,} of {frames.n_frames:,}")
            frame = frames.read_frame(index)
            if index == reference_index:
                match, pixels = tracker.reference_match, frame.pixels
            else:
                match = tracker.register_frame(frame)
                pixels = warp_image(frame, match.matrix, grid.shape, fill, interpolation)
            corrected[frames.build_index(index)] = pixels
            matches.append(match)
    matrices = np.array([match.matrix for match in matches])
    parameters = _tabulate_parameters(matrices, grid).assign(
        framewise_displacement=tracker.compute_displacements(matrices),
        score=[match.score for match in matches],
        trusted=[match.is_trusted for match in matches],
    )
    _warn_about_untrusted_frames(np.flatnonzero(~parameters["trusted"]), frames.n_frames)
    if out is None and is_itk_image(series):
        corrected = import_simpleitk().GetImageFromArray(corrected, corrected.ndim > grid.ndim + 1)
        corrected.CopyInformation(series)
    return MotionCorrection(corrected, parameters, matrices)


class _FrameReader:
    """Random access to the frames of any kind of series, on the grid of the first."""

    def __init__(self, series: Any, axis: int, spacing: ArrayLike | None) -> None:
        self._series, self._axis = series, 0
        if is_itk_image(series):
            shape = series.GetSize()[::-1]
        elif hasattr(series, "shape"):
            shape = tuple(series.shape)
        elif hasattr(series, "__len__") and not isinstance(series, str):
            shape = len(series), -1, -1
        else:
            raise ValueError(
                f"series must be an array, a sequence of frames or a SimpleITK image, "
                f"not {type(series).__name__}"
            )
        if len(shape) < 3:
            raise ValueError(f"series has shape {shape}; it needs an axis of 2-D or 3-D frames")
        if hasattr(series, "shape"):
            self._axis = validate_integer(axis, "axis", -len(shape), len(shape) - 1) % len(shape)
        elif axis:
            raise ValueError(f"axis={axis} applies only if series is an array")
        self.n_frames = shape[self._axis]
        if not self.n_frames:
            raise ValueError("series has no frames")
        frame = self._get_frame(0)  # keeps the pixels of a SimpleITK image alive
        first = as_image(frame, "frame 0", spacing, "spacing")
        self.grid, self._frame_shape = first.grid, first.pixels.shape
        self._float_dtype = first.float_dtype

    def build_index(self, index: int) -> Any:
        """Return the subscript of a frame in the series, and in the output."""
        return (*[slice(None)] * self._axis, index) if self._axis else index

    def read_frame(self, index: int) -> Image:
        frame = self.convert_to_grid(self._get_frame(index), f"frame {index}")
        if frame.pixels.shape != self._frame_shape:
            raise ValueError(f"frame {index} and frame 0 differ in their number of channels")
        return frame

    def convert_to_grid(self, image: Any, name: str) -> Image:
        """Validate an image of the frames' shape, and return a copy with their geometry."""
        converted = as_image(image, name)
        check_same_grid(converted.grid, self.grid, name, "frame 0")
        return Image(converted.pixels.copy(), self.grid)

    def prepare_output(self, out: Any) -> Any:
        """Validate `out`, or allocate the corrected series."""
        before, after = self._frame_shape[: self._axis], self._frame_shape[self._axis :]
        shape = (*before, self.n_frames, *after)
        if out is None:
            return np.empty(shape, self._float_dtype)
        if tuple(getattr(out, "shape", shape)) != shape:
            raise ValueError(f"out has shape {out.shape}, but series has {shape}")
        if np.dtype(getattr(out, "dtype", float)).kind != "f":
            raise ValueError(f"out must hold floats, not {out.dtype}")
        return out

    def _get_frame(self, index: int) -> Any:
        if is_itk_image(self._series):
            return self._series[..., index]
        frame = self._series[self.build_index(index)]
        return frame.compute() if is_dask_collection(frame) else frame


def _tabulate_parameters(matrices: Floats, grid: Grid) -> Any:
    """Return a DataFrame of the translations and Euler angles of index `matrices`."""
    import pandas as pd  # here, so that `register` does not wait for it

    ndim, center = grid.ndim, np.append((np.array(grid.shape) - 1) / 2, 1)
    translations = (matrices @ center - center) @ grid.affine[:-1].T
    rotations = np.tile(np.eye(3), (len(matrices), 1, 1))
    rotations[:, :ndim, :ndim] = (grid.affine @ matrices @ invert_affine(grid.affine))[:, :-1, :-1]
    angles = Rotation.from_matrix(rotations).as_euler("xyz", degrees=True)
    columns = {f"translation_{'xyz'[i]}": translations[:, i] for i in range(ndim)}
    columns |= {f"rotation_{'xyz'[i]}": angles[:, i] for i in (range(3) if ndim == 3 else [2])}
    return pd.DataFrame(columns).rename_axis("frame")


def _warn_about_untrusted_frames(indices: NDArray[np.intp], n_frames: int) -> None:
    if len(indices):
        listed = ", ".join(map(str, indices[:_MAX_LISTED_FRAMES]))
        ellipsis = ", ..." if len(indices) > _MAX_LISTED_FRAMES else ""
        warnings.warn(
            f"the match cannot be trusted in {len(indices):,} of {n_frames:,} frames: "
            f"{listed}{ellipsis}",
            stacklevel=3,
        )
