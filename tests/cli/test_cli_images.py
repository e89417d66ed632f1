import json
import locale
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from head_phantom import (
    compute_registration_error,
    make_affine,
    make_tissue_labels,
    simulate_scan,
    transform_image,
)

from itlearn.cli import main

LABELS, VOLUME = make_tissue_labels((128, 112)), make_tissue_labels((56, 52, 40))
TRUE_MATRIX = make_affine(LABELS.shape, -120, (5, 3))
PATIENT = "Doe^Jane"


@pytest.fixture(autouse=True)
def _write_input_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pixels("fixed.png", simulate_scan(LABELS, "t1").astype(np.uint8))
    write_pixels(
        "moving.png",
        (200 * transform_image(simulate_scan(LABELS, "t2"), TRUE_MATRIX).clip(0)).astype(np.uint16),
    )


def write_pixels(name, pixels):
    sitk.WriteImage(sitk.GetImageFromArray(pixels), name)


def read_pixels(name):
    return sitk.GetArrayFromImage(sitk.ReadImage(name))


def write_series(directory, pixels, series=1):
    Path(directory).mkdir(exist_ok=True)
    writer, before = sitk.ImageFileWriter(), locale.setlocale(locale.LC_ALL)
    writer.KeepOriginalImageUIDOn()
    for k, name in enumerate(np.random.default_rng(0).permutation(len(pixels))):
        image = sitk.GetImageFromArray(pixels[k].astype(np.int16))
        tags = {
            "0008|0060": "MR",
            "0010|0010": PATIENT,
            "0020|000e": f"1.2.3.{series}",
            "0020|0032": f"10\\-20\\{k}",
            "0020|0037": "1\\0\\0\\0\\1\\0",
        }
        for tag, value in tags.items():
            image.SetMetaData(tag, value)
        writer.SetFileName(f"{directory}/{series}_{name}.dcm")
        writer.Execute(image)
    locale.setlocale(locale.LC_ALL, before)  # the writer resets it to ASCII, for every later test


def compute_resampling_error(fixed, moving, stem, suffix):
    transform = sitk.ReadTransform(f"{stem}.tfm")
    expected = sitk.Resample(moving, fixed, transform, outputPixelType=sitk.sitkFloat64)
    actual = sitk.Cast(sitk.ReadImage(stem + suffix), sitk.sitkFloat64)
    return np.abs(sitk.GetArrayFromImage(expected - actual)).max()  # raises if the grids differ


def run_expecting_error(capfd, *args):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert main(args) == 1
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
    (line,) = capfd.readouterr().err.splitlines()
    return line


def test_register_with_default_options(capfd):
    assert main(["register", "fixed.png", "moving.png", "--json"]) == 0
    summary = json.loads(capfd.readouterr().out)
    assert (
        compute_registration_error(np.array(summary["index_matrix"]), TRUE_MATRIX, LABELS > 0)
        < 0.15
    )
    assert read_pixels("moving_registered.png").dtype == np.uint16
    assert read_pixels("moving_registered_overlay.png").std() > 0
    images = map(sitk.ReadImage, ("fixed.png", "moving.png"))
    assert compute_resampling_error(*images, "moving_registered", ".png") < 0.51


def test_saved_transform_is_applied_and_inverted(run_command):
    run_command("register fixed.png moving.png -o warped.png --save saved.mat")
    run_command("apply-transform saved.mat moving.png -r fixed.png")
    assert np.array_equal(read_pixels("moving_transformed.png"), read_pixels("warped.png"))

    write_pixels("labels.nii", np.int32(LABELS * 70_001))
    run_command("apply-transform saved.mat labels.nii -r moving.png --invert --labels --fill -1")
    inverse = sitk.ReadTransform("saved.mat").GetInverse()
    images = sitk.ReadImage("labels.nii"), sitk.ReadImage("moving.png")
    expected = sitk.Resample(*images, inverse, sitk.sitkNearestNeighbor, -1)
    assert sitk.Hash(sitk.ReadImage("labels_transformed.nii")) == sitk.Hash(expected)

    run_command("apply-transform saved.mat moving.png -r fixed.png --fill nan -o floats.tif")
    assert np.isnan(tifffile.imread("floats.tif")[0, 0])


@pytest.mark.parametrize(
    ("transform", "arguments", "message"),
    [
        (sitk.Euler3DTransform(), "moving.png", "is 2-D, but the transform is 3-D"),
        (sitk.BSplineTransform(2), "moving.png", "must be linear"),
        (sitk.ScaleTransform(2, (0, 1)), "moving.png", "not an invertible"),
        (sitk.Euler2DTransform(), "moving.png --labels --fill -1", "does not fit labels"),
        (sitk.Euler2DTransform(), "moving.png -o fixed.png", "also an input"),
        (None, "moving.png", "damaged, or not an ITK transform"),
    ],
)
def test_unusable_transform_is_rejected(transform, arguments, message, capfd):
    Path("saved.tfm").write_text("no transform")
    if transform is not None:
        sitk.WriteTransform(transform, "saved.tfm")
    command = f"apply-transform saved.tfm {arguments} --reference fixed.png"
    assert message in run_expecting_error(capfd, *command.split())


def test_outputs_omit_dicom_patient_fields(capfd):
    write_series("series", simulate_scan(VOLUME, "t1"))
    write_pixels(
        "moving.nii", transform_image(simulate_scan(VOLUME, "t2"), make_affine(VOLUME.shape, 70, 2))
    )
    assert main(["register", "series", "moving.nii", "-o", "out.nii"]) == 0
    assert sitk.ReadImage("out.nii").GetOrigin() == (10, -20, 0)
    assert (
        np.corrcoef(read_pixels("out.nii").ravel(), simulate_scan(VOLUME, "t2").ravel())[0, 1]
        > 0.97
    )
    assert main(["register", "moving.nii", "series", "-o", "out_back.nii"]) == 0
    assert PATIENT not in "".join(capfd.readouterr())
    assert not any(PATIENT.encode() in path.read_bytes() for path in Path().glob("out*"))


def test_color_images_keep_their_channels():
    color = np.dstack([read_pixels("moving.png") // 200] * 3).astype(np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(color, isVector=True), "color.png")
    assert main(["register", "fixed.png", "color.png"]) == 0
    assert read_pixels("color_registered.png").shape == (*LABELS.shape, 3)


def test_output_format_must_preserve_geometry(capfd):
    image = sitk.ReadImage("fixed.png")
    image.SetOrigin((5, 0))
    sitk.WriteImage(image, "shifted.nii")
    args = "register", "shifted.nii", "moving.png", "-o", "out.png"
    assert "physical geometry" in run_expecting_error(capfd, *args)


def test_unrelated_images_fail(capfd, rng):
    write_pixels("noise.tif", rng.random((90, 90), np.float32))
    assert main(["register", "fixed.png", "noise.tif"]) == 3
    assert "cannot be trusted" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.nii", "a.nii.gz", "a.dcm"])
def test_truncated_file_is_rejected(name, capfd):
    write_pixels(name, read_pixels("moving.png"))
    Path(name).write_bytes(Path(name).read_bytes()[:-3000])
    assert "truncated" in run_expecting_error(capfd, "register", "fixed.png", name)


def test_oversized_header_is_rejected(capfd):
    write_pixels("huge.nii", VOLUME.astype(np.uint8))
    content = bytearray(Path("huge.nii").read_bytes())
    struct.pack_into("<3h", content, 42, 30_000, 30_000, 30_000)
    Path("huge.nii").write_bytes(content)
    assert "the limit is 536,870,912" in run_expecting_error(
        capfd, "register", "huge.nii", "fixed.png"
    )


def test_invalid_series_is_rejected(capfd):
    args = "register", "series", "series"
    Path("series").mkdir()
    assert "no DICOM series" in run_expecting_error(capfd, *args)
    write_series("series", VOLUME[15:25])
    assert "cannot be registered with a volume" in run_expecting_error(
        capfd, "register", "fixed.png", "series"
    )
    slice_path = Path("series/1_2.dcm")
    slice_path.write_bytes(slice_path.read_bytes()[:-500])
    assert "truncated" in run_expecting_error(capfd, *args)
    slice_path.unlink()
    assert "unevenly spaced" in run_expecting_error(capfd, *args)
    write_series("series", VOLUME[15:25], series=2)
    assert "2 DICOM series" in run_expecting_error(capfd, *args)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "moving.png"], "also an input"),
        (["--plot", "fixed.png"], "also an input"),
        (["-o", "out.jpg"], "images are written as"),
        (["--save", "out.json"], "must end in .tfm"),
        (["-o", "nowhere/out.png"], "No such file"),
        (["--fixed-mask", "absent.png"], "No such file"),
    ],
)
def test_invalid_path_is_rejected(options, message, capfd):
    assert message in run_expecting_error(capfd, "register", "fixed.png", "moving.png", *options)


def test_a_missing_extra_is_named(capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    for module in "images", "dicom", "stored_image":
        monkeypatch.delitem(sys.modules, f"itlearn.cli._io.{module}", raising=False)
        monkeypatch.delattr(f"itlearn.cli._io.{module}", raising=False)
    assert "pip install 'itlearn[images]'" in run_expecting_error(
        capfd, "correct-bias", "fixed.png"
    )


def test_real_scans_match_a_reference_registration(real_data):
    paths = [str(real_data / "images" / f"subject_{name}.nii.gz") for name in ("t1", "pd")]
    assert main(["register", *paths]) == 0
    fixed, moving = map(sitk.ReadImage, paths)
    assert compute_resampling_error(fixed, moving, "subject_pd_registered", ".nii.gz") < 0.51
    # An independent fit by Mattes information, from PD points to T1 points
    center, angles = np.array([-0.23, 13.24, 15.9]), np.radians([-8.9, 0.25, 1.25])
    reference = sitk.Euler3DTransform(center, *angles, (0.7, 2.5, -10.2))
    actual = sitk.ReadTransform("subject_pd_registered.tfm")
    for point in center + 60 * np.vstack([np.eye(3), -np.eye(3)]):
        assert np.linalg.norm(actual.TransformPoint(reference.TransformPoint(point)) - point) < 1
