import numpy as np
import SimpleITK as sitk
from head_phantom import make_bias_field, make_tissue_labels, simulate_scan

from itlearn.cli import main

LABELS = make_tissue_labels((128, 112))


def write_pixels(name, pixels):
    sitk.WriteImage(sitk.GetImageFromArray(pixels), name)


def read_pixels(name):
    return sitk.GetArrayFromImage(sitk.ReadImage(name))


def test_correct_bias(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    true_field = make_bias_field(LABELS.shape, 0.4)
    write_pixels("shaded.nii.gz", (simulate_scan(LABELS, "t1") * true_field).astype(np.int16))
    assert main(["correct-bias", "shaded.nii.gz", "--field", "field.tif"]) == 0
    assert np.log(read_pixels("field.tif") / true_field)[LABELS > 2].std() < 0.02
    restored = read_pixels("shaded_corrected.nii.gz") * read_pixels("field.tif")
    np.testing.assert_allclose(restored, read_pixels("shaded.nii.gz"), rtol=1e-5)
    assert read_pixels("shaded_corrected_comparison.png").shape[:2] == (440, 1200)


def test_clean_image_and_stiffness_option(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_pixels("clean.png", simulate_scan(LABELS, "t1").clip(0, 255).astype(np.uint8))
    assert main(["correct-bias", "clean.png", "--plot", "figure.png"]) == 0
    assert "Found no bias field" in capsys.readouterr().out
    assert (tmp_path / "figure.png").exists()
    np.testing.assert_array_equal(read_pixels("clean_corrected.png"), read_pixels("clean.png"))
    assert main(["correct-bias", "clean.png", "--stiffness", "2"]) == 0
    assert "stiffness of 2" in capsys.readouterr().out
    assert main(["correct-bias", "clean.png", "--stiffness", "high"]) == 2
    assert main(["correct-bias", "clean.png", "--plot", "clean.png"]) == 1
