"""ITK transform files, whose points are those at which ITK positions each image file."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from itlearn.cli._io.images import stage_with_suffix
from itlearn.cli._io.stored_image import StoredImage, sitk
from itlearn.cli._typing import Floats
from itlearn.imaging import convert_itk_transform

TRANSFORM_SUFFIXES = (".tfm", ".txt", ".mat")
_NIFTI1_HEADER_BYTES = 348
_MAX_TRANSFORM_BYTES = 2**20


def read_transform(path: Path) -> Floats:
    """Return the homogeneous matrix of a linear transform."""
    if path.stat().st_size > _MAX_TRANSFORM_BYTES or path.suffix not in TRANSFORM_SUFFIXES:
        suffixes = ", ".join(TRANSFORM_SUFFIXES)
        raise ValueError(f"cannot read {path}: it is not a linear ITK transform ({suffixes})")
    with stage_with_suffix(path.suffix) as staged_path:  # ITK aborts on a name that is not UTF-8
        try:
            transform = sitk.ReadTransform(shutil.copyfile(path, staged_path))
        except RuntimeError:
            raise ValueError(
                f"cannot read {path}: it is damaged, or not an ITK transform"
            ) from None
    return convert_itk_transform(transform)


def convert_from_itk_geometry(matrix: Floats, fixed: StoredImage, moving: StoredImage) -> Floats:
    """Convert the result of `read_transform` to a matrix between points of `StoredImage.to_itk`."""
    from_fixed, from_moving = (
        read_itk_affine(image) @ np.linalg.inv(image.compute_grid_affine())
        for image in (fixed, moving)
    )
    return np.asarray(np.linalg.solve(from_moving, matrix @ from_fixed), float)


def write_transform(
    index_matrix: Floats, fixed: StoredImage, moving: StoredImage, suffix: str, path: Path
) -> None:
    """Write a `Registration.matrix` as the transform that ITK applies to the two files."""
    order = [*reversed(range(fixed.ndim)), fixed.ndim]  # from NumPy's axis order to (x, y, z)
    point_to_index = np.linalg.inv(read_itk_affine(fixed))
    matrix = read_itk_affine(moving) @ index_matrix[np.ix_(order, order)] @ point_to_index
    transform = sitk.AffineTransform(matrix[:-1, :-1].ravel(), matrix[:-1, -1])
    with stage_with_suffix(suffix, path) as staged_path:
        sitk.WriteTransform(transform, staged_path)


def read_itk_affine(image: StoredImage) -> Floats:
    """Return the matrix from indices (x, y[, z]) to points by which ITK positions the file.

    ITK may prefer a NIfTI file's qform, converts units to millimetres, and ignores the spacing in
    ImageJ and OME metadata.
    """
    if image.itk_spacing:
        return np.diag([*image.itk_spacing[: image.ndim], 1.0])
    affine, header = image.compute_grid_affine().copy(), image.nifti_header
    if header is None or header["sizeof_hdr"] != _NIFTI1_HEADER_BYTES:
        return affine
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    reader = sitk.ImageFileReader()
    # ITK rejects some geometries, and would abort the process on a name that is not UTF-8.
    with suppress(RuntimeError, UnicodeError):
        reader.SetFileName(str(image.path).encode().decode())
        reader.SetImageIO("NiftiImageIO")
        reader.ReadImageInformation()
        ndim, file_ndim = image.ndim, reader.GetDimension()
        if ndim in (file_ndim, 3):  # a series of volumes has a fourth axis
            directions = np.reshape(reader.GetDirection(), (file_ndim, -1))
            affine[:-1, :-1] = (directions * reader.GetSpacing())[:ndim, :ndim]
            affine[:-1, -1] = reader.GetOrigin()[:ndim]
    return affine
