import pickle
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from head_phantom import (
    TISSUE_INTENSITIES,
    add_shared_artifacts,
    compute_registration_error,
    make_affine,
    make_bias_field,
    make_tissue_labels,
    simulate_scan,
    transform_image,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from itlearn import register

LABELS = make_tissue_labels((128, 112))
HEAD, T1, T2 = LABELS > 0, simulate_scan(LABELS, "t1"), simulate_scan(LABELS, "t2")
TRUE_MATRIX = make_affine(LABELS.shape, 140, (6, -8))
MOVING = transform_image(T2, TRUE_MATRIX)
VOLUME = make_tissue_labels((48, 52, 44))


@pytest.fixture(scope="module")
def result():
    return register(T1, MOVING)


def assert_registered(result, true_matrix=TRUE_MATRIX, mask=HEAD, tolerance=0.15):
    assert result.trusted
    assert compute_registration_error(result.matrix, true_matrix, mask) < tolerance


@settings(max_examples=10)
@given(st.floats(-180, 180), st.floats(-10, 10), st.floats(-10, 10))
def test_any_rotation_is_recovered(degrees, row_shift, column_shift):
    true_matrix = make_affine(LABELS.shape, degrees, (row_shift, column_shift))
    assert_registered(register(T1, transform_image(T2, true_matrix)), true_matrix)


@pytest.mark.parametrize(
    ("options", "degrees", "scale"),
    [
        ({"transform": "translation"}, 0, 1),
        ({"transform": "similarity"}, -100, 0.7),
        ({"transform": "affine"}, 65, (1.08, 0.9)),
        ({"features": "edges"}, 170, 1),
        ({"metric": "mutual_information"}, 90, 1),
    ],
)
def test_each_option_recovers_the_transform(options, degrees, scale):
    true_matrix = make_affine(LABELS.shape, degrees, (4.3, -5.6), scale)
    registration = register(T1, transform_image(T2, true_matrix), **options)
    assert_registered(registration, true_matrix, tolerance=0.2)
    if not degrees:
        assert registration.matrix[:2, :2] == pytest.approx(np.eye(2), abs=1e-12)


@pytest.mark.parametrize(("transform", "scale"), [("rigid", 1), ("affine", (1.05, 0.94, 1))])
def test_volumes_are_registered(transform, scale):
    true_matrix = make_affine(VOLUME.shape, 155, (2, -3, 1), scale)
    registration = register(
        simulate_scan(VOLUME, "t1"),
        transform_image(simulate_scan(VOLUME, "t2"), true_matrix),
        transform=transform,
    )
    assert_registered(registration, true_matrix, VOLUME > 0, tolerance=0.2)


def test_registration_is_robust_to_a_strong_bias_field():
    assert_registered(register(T1 * make_bias_field(T1.shape, 2.0), MOVING), tolerance=0.3)


@pytest.mark.parametrize(("shape", "shift"), [((260, 240), (1, 3)), ((132, 140, 124), (3, 1, 1))])
def test_quarter_pixel_shifts_are_unbiased(shape, shift, rng):
    fine = np.float32(TISSUE_INTENSITIES["t1"])[make_tissue_labels(shape)]
    # Each pixel is the mean of 4 along each axis, so the shift is exact and the images are aliased.
    means = ndimage.uniform_filter(fine, 4)
    fixed, moving = (
        means[tuple(slice(start, None, 4) for start in starts)]
        + rng.normal(0, 1.5, np.array(shape) // 4)
        for starts in (np.zeros_like(shift), shift)
    )
    center = np.array(fixed.shape) / 2
    estimate = center - register(fixed, moving).to_moving(center)
    assert estimate == pytest.approx(np.divide(shift, 4), abs=0.01)


def test_header_pose_stands_unless_another_is_clearly_better(rng):
    mask = np.zeros(T1.shape, bool)
    mask[60:66, 50:56] = True
    tiny = ndimage.gaussian_filter(rng.normal(size=(9, 9)), 1)
    with pytest.warns(UserWarning, match="cannot be trusted"):
        aligned, rotated = register(T1, T2, fixed_mask=mask), register(tiny, np.rot90(tiny))
    assert compute_registration_error(aligned.matrix, np.eye(3), mask) < 0.5
    assert rotated.rotation_degrees == pytest.approx(90, abs=2)


def test_matrix_follows_scipy_convention(result):
    expected = ndimage.affine_transform(MOVING, result.matrix, order=1, cval=np.nan)
    mask = ~np.isnan(expected)
    np.testing.assert_allclose(result.warped[mask], expected[mask], atol=1e-9)
    assert result.rotation_degrees == pytest.approx(140, abs=0.1)
    point = np.array([30.0, 70.0])
    assert result.to_moving(point) == pytest.approx((TRUE_MATRIX @ [*point, 1])[:2], abs=0.2)
    assert result.to_fixed(result.to_moving([point])) == pytest.approx(point[None])
    assert pickle.loads(pickle.dumps(result)).to_moving(point) == pytest.approx(
        result.to_moving(point)
    )


def test_label_resampling_preserves_values(result):
    labels = ndimage.affine_transform(LABELS * 10, np.linalg.inv(TRUE_MATRIX), order=0).astype(
        np.int16
    )
    resampled = result.resample(labels, labels=True)
    assert resampled.dtype == np.int16
    assert set(np.unique(resampled)) == set(range(0, 60, 10))
    assert np.mean(resampled == LABELS * 10) > 0.95
    assert result.resample(labels > 0).dtype == bool
    large_labels = result.resample(labels.astype(np.int64) + 2**60, labels=True, fill=2**60)
    assert np.array_equal(large_labels - 2**60, resampled)
    for fill in np.nan, 0.5, 40_000:
        with pytest.raises(ValueError, match="does not fit labels of type int16"):
            result.resample(labels, labels=True, fill=fill)
    with pytest.raises(ValueError, match="the moving image has"):
        result.resample(labels[1:])


def test_oblique_grids_agree_with_simpleitk():
    fixed, other = (sitk.GetImageFromArray(simulate_scan(VOLUME, c)) for c in ("t1", "t2"))
    for image in fixed, other:
        image.SetSpacing((2.0, 2.2, 2.5))
        image.SetOrigin((-40, 900, 15))
        image.SetDirection(np.diag([1.0, -1, 1]).ravel())
    center = fixed.TransformContinuousIndexToPhysicalPoint((22, 26, 24))
    true_transform = sitk.Euler3DTransform(
        center, 0.9, -0.4, 2.0, (700, -300, 40)
    )  # no overlap at first
    axes, spacing, size = make_affine(VOLUME.shape, 25)[:3, :3], (1.7, 1.9, 3.5), (70, 64, 36)
    origin = true_transform.TransformPoint(center) - axes @ np.multiply(spacing, size) / 2
    grid = size, true_transform.GetInverse(), sitk.sitkBSpline, origin, spacing, axes.ravel()
    moving = sitk.Resample(other, *grid)

    registration = register(fixed, moving)
    points = center + 30 * np.eye(3)
    assert registration.trusted
    np.testing.assert_allclose(
        registration.to_moving(points), [*map(true_transform.TransformPoint, points)], atol=0.3
    )
    expected = sitk.Resample(moving, fixed, registration.to_itk())
    assert np.abs(sitk.GetArrayFromImage(expected - registration.warped)).max() < 1e-6
    coarse = sitk.Cast(moving[::2, ::2, :], sitk.sitkUInt8)
    expected = sitk.Resample(coarse, fixed, registration.to_itk(), sitk.sitkNearestNeighbor)
    assert sitk.Hash(expected) == sitk.Hash(registration.resample(coarse, labels=True))


def test_spacing_of_arrays():
    subsampled_matrix = np.diag([0.5, 1, 1]) @ TRUE_MATRIX
    assert_registered(register(T1, MOVING[::2], moving_spacing=(2, 1)), subsampled_matrix)
    flip = np.array([[-1.0, 0, 127], [0, 1, 0], [0, 0, 1]])
    registration = register(T1, MOVING[::-1], fixed_spacing=np.eye(3), moving_spacing=flip)
    assert_registered(registration, flip @ TRUE_MATRIX)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9), (1e300, 0)])
def test_result_is_invariant_to_units(result, scale, offset):
    registration = register(
        T1 * scale + offset, MOVING * scale + offset, fixed_spacing=1e-6, moving_spacing=1e-6
    )
    assert_registered(registration, result.matrix, tolerance=0.01)


def test_result_is_independent_of_thread_count(result, monkeypatch):
    for threads in "13":
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        assert np.array_equal(register(T1, MOVING).matrix, result.matrix)


def test_dtypes_layouts_channels_and_hot_pixels():
    big_endian = np.asfortranarray((T1 * 250).astype(">u2"))
    big_endian.flags.writeable = False
    color = np.dstack([MOVING, 255 - MOVING / 2, MOVING / 3]).clip(0, 255).astype(np.uint8)
    registration = register(big_endian, color)
    assert_registered(registration)
    assert registration.warped.shape == (*T1.shape, 3)
    assert np.array_equal(big_endian, (T1 * 250).astype(int))

    padded = np.pad(MOVING, ((0, 90), (0, 40)), constant_values=np.nan)
    with_hot_pixels = np.where(np.random.default_rng(0).random(T1.shape) < 3e-4, 1e12, T1)
    assert_registered(register(with_hot_pixels.tolist(), padded))


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_only_a_small_mask_is_compared(side):
    labels = make_tissue_labels((220, 220))
    mask = np.zeros(labels.shape, bool)
    mask[60:109, 100:149] = True  # 5%
    # Outside the mask, the image matches another pose.
    patched = np.where(mask, simulate_scan(labels, "t1"), simulate_scan(labels, "t1")[::-1, ::-1])
    true_matrix = make_affine(labels.shape, 50, (7, -5))
    other = transform_image(simulate_scan(labels, "t2"), true_matrix)
    if side == "fixed":
        matrix = register(patched, other, fixed_mask=mask).matrix
    else:
        matrix = np.linalg.inv(register(other, patched, moving_mask=mask).matrix)
    assert compute_registration_error(matrix, true_matrix, mask) < 0.3


def test_crop_is_registered():
    corner = np.array([[1.0, 0, 20], [0, 1, 45], [0, 0, 1]])
    assert_registered(
        register(T1[20:80, 45:100], MOVING), TRUE_MATRIX @ corner, np.ones((60, 55)), 0.3
    )


@pytest.mark.parametrize("transform", ["rigid", "affine"])
@pytest.mark.parametrize("kind", ["noise", "clouds", "same outline"])
def test_unrelated_images_are_not_trusted(kind, transform):
    noise = np.random.default_rng(5).normal(size=T1.shape)
    other = {
        "noise": noise,
        "clouds": ndimage.gaussian_filter(noise, 4),
        "same outline": simulate_scan(make_tissue_labels(T1.shape, seed=1), "t2"),
    }[kind]
    with pytest.warns(UserWarning, match="cannot be trusted"):
        assert not register(T1, other, transform=transform).trusted


@pytest.mark.parametrize(
    "artifacts",
    ["caption", "logo", "fan", "frame+caption", "circle+logo", "padding+scale bar+logo"],
)
def test_shared_artifacts_do_not_validate_a_match(artifacts, rng):
    first, other = ndimage.gaussian_filter(rng.normal(size=(2, 160, 150)), (0, 4, 4))
    fixed, unrelated, related = add_shared_artifacts(
        [first, other, np.cos(15 * first)], artifacts.split("+"), rng
    )
    with pytest.warns(UserWarning, match="only a part agrees"):
        registration = register(fixed, unrelated)
    assert not registration.trusted
    assert registration.confidence < 4
    assert_registered(register(fixed, related), np.eye(3), np.ones(first.shape), 0.3)


def test_aligned_small_object_on_noise_is_trusted(rng):
    fixed, moving = (np.pad(image, 70) + rng.normal(0, 4, (268, 252)) for image in (T1, T2))
    assert_registered(register(fixed, moving), np.eye(3), np.pad(HEAD, 70))


def test_padding_edge_does_not_bias_the_transform():
    labels = VOLUME[:30]  # the field of view crops the head, and the transform makes that an edge
    true_matrix = make_affine(labels.shape, 10, (-4, 1, 2))
    registration = register(
        simulate_scan(labels, "t1"), transform_image(simulate_scan(labels, "t2"), true_matrix)
    )
    assert_registered(registration, true_matrix, labels > 0, tolerance=0.07)


@pytest.mark.parametrize("factor", [5, 8])
def test_upsampled_pixels_do_not_validate_a_match(factor, rng):
    first, other = (
        np.kron(rng.uniform(size=(14, 14)), np.ones((factor, factor))) for _ in range(2)
    )
    with pytest.warns(UserWarning, match="cannot be trusted"):
        assert not register(first, other).trusted
    assert register(first, np.rot90(np.cos(4 * first))).trusted


@pytest.mark.parametrize(
    ("moving", "options", "message"),
    [
        (np.ones((40, 40)), {}, "moving is constant"),
        (np.full((40, 40), np.nan), {}, "moving is all NaN"),
        (np.where(HEAD, T2, np.inf), {}, "moving contains infinity"),
        (T2 + 0j, {}, "moving has complex"),
        (VOLUME, {}, "fixed is 2-D and moving is 3-D"),
        (T2[0], {}, "2-D image or a volume"),
        (T2[:1], {}, "each axis needs 4"),
        (np.empty((0, 9)), {}, "each axis needs 4"),
        ("scan.png", {}, "not str"),
        (np.broadcast_to(0.0, (10**5, 10**5)), {}, "the limit is"),
        (T2, {"transform": "elastic"}, "transform must be one of"),
        (T2, {"fixed_mask": HEAD[1:]}, "fixed_mask has shape"),
        (T2, {"moving_mask": HEAD & False}, "moving_mask selects no pixel"),
        (HEAD, {"moving_mask": HEAD}, "constant inside its mask"),
        (T2, {"moving_spacing": (1, 0)}, "2 positive numbers"),
    ],
)
def test_invalid_input_raises(moving, options, message):
    with pytest.raises(ValueError, match=message):
        register(T1, moving, **options)


def test_arrays_need_no_simpleitk(monkeypatch):
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    registration = register(T1, MOVING)
    assert_registered(registration)
    with pytest.raises(ImportError, match=r"pip install 'itlearn\[images\]'"):
        registration.to_itk()


def test_real_slices_are_registered(real_data):
    names = "brainweb_t1_border20.png", "brainweb_pd_rot10_13x_17y.png"
    registration = register(*(sitk.ReadImage(real_data / "images" / name) for name in names))
    assert registration.rotation_degrees == pytest.approx(10, abs=0.15)
    assert registration.to_moving([110, 128]) == pytest.approx([123.1, 143.9], abs=0.2)


def test_a_ramp_is_not_trusted():
    ramp = np.arange(6400.0).reshape(80, 80)  # it fits itself at any shift
    with pytest.warns(UserWarning, match="cannot be trusted"):
        register(ramp, ramp)


def test_affine_for_one_image_causes_no_reflection(rng):
    image = ndimage.gaussian_filter(rng.normal(size=(120, 120)), 3)
    for side in "fixed_spacing", "moving_spacing":
        for matrix in np.eye(3), np.eye(3)[[1, 0, 2]]:
            result = register(image, image, **{side: matrix})
            np.testing.assert_allclose(result.matrix, np.eye(3), atol=0.05)


def test_small_moving_image_is_registered():
    corner = np.array([[1.0, 0, -30], [0, 1, -40], [0, 0, 1]])
    assert_registered(register(T1, T2[30:75, 40:85]), corner)


def test_bias_field_does_not_shift_the_transform_of_a_large_image():
    labels = make_tissue_labels((180, 160))
    true_matrix = make_affine(labels.shape, 30, (4, -5))
    fixed = simulate_scan(labels, "t1") * make_bias_field(labels.shape, 2.0)
    registration = register(fixed, transform_image(simulate_scan(labels, "t2"), true_matrix))
    assert_registered(registration, true_matrix, labels > 0, tolerance=0.07)
