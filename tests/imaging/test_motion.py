import dask.array as da
import numpy as np
import pytest
import SimpleITK as sitk
from head_phantom import (
    compute_registration_error,
    make_affine,
    make_tissue_labels,
    simulate_scan,
    transform_image,
)
from matplotlib.figure import Figure
from scipy import ndimage

from itlearn import apply_transform, correct_motion, plot

LABELS = make_tissue_labels((72, 64))
IMAGE = simulate_scan(LABELS, "t1", noise_std=0)
SHIFTS = np.array([[0, 0], [0.25, -0.75], [1.5, 2]])
SHIFTED = np.array([ndimage.shift(IMAGE, shift) for shift in SHIFTS])


def test_jumps_contrast_changes_and_blank_frames():
    motions = [(0, 0), (1, 0.3), (2, (1, -1)), (120, (4, 2)), (0, 0), (121, (4, 2))]
    matrices = [make_affine(LABELS.shape, *motion) for motion in motions]
    series = [transform_image(IMAGE, matrix) for matrix in matrices]
    series[2] = transform_image(simulate_scan(LABELS, "t2"), matrices[2])
    series[4] = np.zeros(LABELS.shape)
    series[5][30, 30] = np.nan
    with pytest.warns(UserWarning, match="cannot be trusted in 1 of 6 frames: 4$"):
        result = correct_motion(series, fill=-7)
    assert result.trusted.tolist() == [True] * 4 + [False, True]
    for index in np.flatnonzero(result.trusted):
        assert compute_registration_error(result.matrices[index], matrices[index], LABELS > 0) < 0.1
    assert np.array_equal(result.corrected[0], series[0])
    assert np.abs(result.corrected[3] - IMAGE)[LABELS > 0].mean() < 1
    assert result.corrected[3, 0, 0] == -7
    assert 0 < np.isnan(result.corrected[5]).sum() <= 6

    ax = plot.motion_parameters(Figure().subplots(), result, "rotation")
    # x is the last axis, so the angle about z is opposite to that of the indices.
    assert ax.lines[0].get_ydata() == pytest.approx([0, -1, -2, -120, -120, -121], abs=0.2)
    assert ax.get_legend_handles_labels()[1] == ["z", "not trusted"]


def test_parameters_of_volumes_are_those_of_simpleitk():
    labels = make_tissue_labels((30, 36, 32))
    first = sitk.GetImageFromArray(simulate_scan(labels, "t1", noise_std=0))
    first.SetSpacing((3.0, 3.0, 3.5))
    first.SetOrigin((-40, 15, 200))
    center = first.TransformContinuousIndexToPhysicalPoint((15.5, 17.5, 14.5))
    motion = sitk.Euler3DTransform(center, *np.radians([4, -6, 8]), (1.0, -2.0, 0.8))
    motion.SetComputeZYX(True)
    series = sitk.JoinSeries(sitk.Resample(first, motion.GetInverse(), sitk.sitkBSpline), first)
    result = correct_motion(series, reference=-1)
    assert result.parameters.iloc[0, :6].tolist() == pytest.approx([1, -2, 0.8, 4, -6, 8], abs=0.08)
    assert result.corrected.GetOrigin() == series.GetOrigin()
    indices = np.argwhere(labels > 0)[::7, ::-1].tolist()
    points = [first.TransformIndexToPhysicalPoint(index) for index in indices]
    displacements = np.subtract([motion.TransformPoint(point) for point in points], points)
    expected = np.sqrt(np.square(displacements).sum(axis=1).mean())
    assert result.parameters.framewise_displacement.tolist() == pytest.approx([0, expected], 0.1)


def test_lazy_series_is_written_to_out():
    out = np.empty((*IMAGE.shape, 3), np.float32)
    series = da.from_array(np.moveaxis(SHIFTED, 0, -1), chunks=(-1, -1, 1))
    result = correct_motion(
        series, axis=-1, reference=IMAGE, spacing=2, transform="translation", out=out
    )
    assert result.corrected is out
    translations = result.parameters[["translation_y", "translation_x"]].to_numpy()
    assert translations == pytest.approx(2 * SHIFTS, abs=0.02)
    assert np.abs(out[..., 2] - IMAGE).mean() < 0.1 * np.abs(SHIFTED[2] - IMAGE).mean()


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (IMAGE, {}, "needs an axis of 2-D or 3-D frames"),
        ([], {}, "no frames"),
        ("series.nii", {}, "not str"),
        ([IMAGE, IMAGE[1:]], {}, r"frame 1 has shape \(71, 64\)"),
        ([IMAGE, IMAGE], {"axis": 1}, "only if series is an array"),
        ([0 * IMAGE, IMAGE], {}, "the reference is constant"),
        (SHIFTED, {"reference": 3}, "reference must be at most 2"),
        (SHIFTED, {"reference": IMAGE.T}, "reference has shape"),
        (SHIFTED, {"spacing": -1}, "^spacing must be"),
        (SHIFTED, {"transform": "affine"}, "transform must be one of"),
        (SHIFTED, {"out": SHIFTED[1:]}, "out has shape"),
        (SHIFTED, {"out": SHIFTED.astype(int)}, "out must hold floats"),
    ],
)
def test_invalid_input_raises(series, options, message):
    with pytest.raises(ValueError, match=message):
        correct_motion(series, **options)


@pytest.mark.parametrize("invert", [False, True])
def test_apply_transform_agrees_with_simpleitk(invert, rng):
    pixels, grid = rng.random((9, 10, 11)), sitk.Image(12, 8, 7, sitk.sitkFloat64)
    image = sitk.GetImageFromArray(pixels)
    image.SetSpacing((1.0, 1.5, 2.0))
    grid.SetOrigin((1, -2, 3))
    transform = sitk.Euler3DTransform((5, 5, 5), 0.2, -0.1, 0.4, (1.1, 0.3, -0.6))
    applied = transform.GetInverse() if invert else transform
    for options, interpolator in [
        ({"labels": True}, sitk.sitkNearestNeighbor),
        ({"interpolation": "cubic"}, sitk.sitkBSpline),
        ({}, sitk.sitkLinear),
    ]:
        expected = sitk.GetArrayFromImage(sitk.Resample(image, grid, applied, interpolator, -1))
        actual = apply_transform(image, transform, grid, invert=invert, fill=-1, **options)
        assert sitk.GetArrayFromImage(actual) == pytest.approx(expected, abs=1e-4)
    # The same grids as nibabel gives them: x first, and in RAS coordinates
    spacing, reference_spacing = np.diag([-1, -1.5, 2, 1]), np.diag([-1.0, -1, 1, 1])
    reference_spacing[:3, 3] = -1, 2, 3
    actual = apply_transform(
        pixels.T, transform, expected.T, invert=invert, fill=-1,
        spacing=spacing, reference_spacing=reference_spacing,
    )  # fmt: skip
    assert actual == pytest.approx(expected.T)
    with pytest.raises(ValueError, match=r"has shape \(3, 3\), but image is 3-D"):
        apply_transform(image, np.eye(3), grid)
