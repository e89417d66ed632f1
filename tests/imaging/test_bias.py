import numpy as np
import pytest
import SimpleITK as sitk
from head_phantom import make_bias_field, make_tissue_labels, simulate_scan
from matplotlib.figure import Figure

from itlearn import correct_bias, plot

LABELS = make_tissue_labels((128, 112))
TRUE_FIELD = make_bias_field(LABELS.shape, 0.4)
BIASED = simulate_scan(LABELS, "t1") * TRUE_FIELD


@pytest.mark.parametrize("shape", [(160, 128), (64, 72, 60)])
@pytest.mark.parametrize("log_range", [0.0, 0.2, 0.4])
def test_phantom_bias_field_is_recovered(shape, log_range):
    labels, true_field = make_tissue_labels(shape), make_bias_field(shape, log_range)
    image = np.array([0, 200, 20, 60, 110, 160])[labels] * true_field
    result = correct_bias(image)
    assert np.log(result.field / true_field)[labels > 2].std() < 0.005
    np.testing.assert_allclose(result.corrected * result.field, image)
    assert np.log(result.field[labels > 2]).mean() == pytest.approx(0, abs=0.02)  # no darkening


def make_coil_field(mask, kind):
    """Return a field that spans a factor of 2 from the centre, or of 3 from one side."""
    axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in mask.shape), indexing="ij", sparse=True)
    if kind == "central":
        profile, ratio = np.exp(-sum(axis**2 for axis in axes) / 0.4), 2
    else:
        squared_distance = (axes[-1] - 1.1) ** 2 + sum(axis**2 for axis in axes[:-1])
        profile, ratio = (1 + squared_distance / 0.36) ** -1.5, 3
    return 1 + (ratio - 1) * (profile - profile[mask].min()) / np.ptp(profile[mask])


def read_pixels(real_data, name):
    return sitk.GetArrayFromImage(sitk.ReadImage(real_data / "images" / name))[::2, ::2, ::2]


def test_stiffness_follows_the_field():
    clean, true_field = simulate_scan(LABELS, "t1"), make_coil_field(LABELS > 2, "surface")
    ramp = np.exp(np.linspace(0, 0.5, 112))
    unbiased, linear, curved = (correct_bias(clean * gain) for gain in (1, ramp, true_field))
    assert (unbiased.field == 1).all()
    assert np.inf == unbiased.stiffness > linear.stiffness > curved.stiffness
    assert np.log(curved.field / true_field)[LABELS > 2].std() < 0.01


def test_given_stiffness_weights_the_bending_energy():
    true_field = make_coil_field(LABELS > 2, "surface")
    image = simulate_scan(LABELS, "t1") * true_field
    stiff, flexible = (correct_bias(image, stiffness=value) for value in (1e6, 0.05))
    assert (stiff.stiffness, flexible.stiffness) == (1e6, 0.05)
    assert np.diff(np.log(stiff.field[40:90, 40:70]), 2) == pytest.approx(0, abs=1e-6)  # a plane
    assert np.log(flexible.field / true_field)[LABELS > 2].std() < 0.01


def test_image_without_background(rng):
    tissues = np.where(np.indices(LABELS.shape).sum(axis=0) % 20 < 8, 150, 90)
    true_field = make_coil_field(tissues > 0, "surface")
    result = correct_bias(rng.normal(tissues, 3) * true_field)
    assert np.log(result.field / true_field).std() < 0.01


def test_mask_of_one_slice_in_a_volume():
    volume, mask = np.stack([BIASED] * 8), np.zeros((8, *LABELS.shape), bool)
    mask[3] = LABELS > 2
    assert np.log(correct_bias(volume, mask=mask).field / TRUE_FIELD)[mask].std() < 0.02


@pytest.mark.parametrize(("kind", "n4_error"), [("central", 0.049), ("surface", 0.051)])
def test_strong_field_on_a_real_scan(real_data, kind, n4_error):
    clean = read_pixels(real_data, "subject_t1.nii.gz")
    mask = clean > clean.mean()
    true_field = make_coil_field(mask, kind)
    ratio = (correct_bias(clean * true_field, mask=mask).field / true_field)[mask]
    assert ratio.std() / ratio.mean() < n4_error


def test_unbiased_template_is_left_alone(real_data):
    template = read_pixels(real_data, "icbm2009a_t1_1mm.nii.gz")
    assert correct_bias(template).field[template > 0].std() < 0.01


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_field_is_invariant_to_intensity_scale(scale):
    np.testing.assert_allclose(correct_bias(BIASED * scale).field, correct_bias(BIASED).field, 1e-3)


def test_alpha_channel_is_unchanged():
    corrected = correct_bias(np.dstack([BIASED] * 3 + [np.full(BIASED.shape, 255)])).corrected
    assert (corrected[..., 3] == 255).all()
    np.testing.assert_allclose(corrected[..., 0], correct_bias(BIASED).corrected, rtol=1e-3)


def test_pixels_outside_mask_are_ignored():
    mask = (LABELS > 3) & (np.arange(112) < 70)
    padded = correct_bias(np.where(mask, BIASED, np.nan), mask=LABELS > 3)
    np.testing.assert_array_equal(padded.field, correct_bias(BIASED, mask=mask).field)
    assert np.array_equal(np.isnan(padded.corrected), ~mask)


def test_geometry_and_channels_are_preserved():
    image = sitk.GetImageFromArray(np.dstack([BIASED] * 3).astype(np.uint16), isVector=True)
    image.SetSpacing((0.5, 2))
    image.SetOrigin((3, -4))
    result = correct_bias(image)
    assert result.corrected.GetNumberOfComponentsPerPixel() == 3
    assert (result.field.GetSpacing(), result.field.GetOrigin()) == ((0.5, 2), (3, -4))
    assert np.log(sitk.GetArrayFromImage(result.field) / TRUE_FIELD)[LABELS > 2].std() < 0.02


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.ones((30, 30)), {}, "is it constant"),
        (-BIASED, {}, "0 positive pixels"),
        (BIASED * np.nan, {}, "0 positive pixels"),
        (BIASED, {"mask": LABELS[1:]}, "mask has shape"),
        (BIASED, {"stiffness": 0}, "stiffness must be a positive"),
        (BIASED, {"stiffness": "high"}, "stiffness must be a positive"),
    ],
)
def test_invalid_input_raises(image, options, message):
    with pytest.raises(ValueError, match=message):
        correct_bias(image, **options)


def test_overlay_and_bias_field_plots():
    left, right = Figure().subplots(1, 2)
    colors = plot.overlay(left, LABELS == 4, LABELS == 5).images[0].get_array()
    assert (colors[LABELS == 4] == [1, 0, 1]).all()
    assert (colors[LABELS == 5] == [0, 1, 0]).all()
    result = correct_bias(BIASED)
    drawn = plot.bias_field(right, result).images[1].get_array()
    assert np.ma.allclose(drawn, result.field)
    assert drawn.mask[LABELS == 0].mean() > 0.95
    assert drawn.mask[LABELS > 2].mean() < 0.01
