import json
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile
from head_phantom import make_tissue_labels, simulate_scan
from scipy import ndimage

from itlearn.cli import main
from itlearn.cli._io.series import open_series, open_series_writer

IMAGE = simulate_scan(make_tissue_labels((64, 56)), "t1", noise_std=0)
FRAMES = np.array([ndimage.shift(IMAGE, (0, shift)).clip(0) for shift in (0, 1.5)], np.uint8)
AFFINE = np.array([[-3, 0, 0, 40], [0, 3, 0, -50], [0, 0, 3.5, 7], [0, 0, 0, 1]])


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_nifti_series_is_corrected_and_transformed(run_command):
    volume = 10 * simulate_scan(make_tissue_labels((30, 34, 28)), "t1", noise_std=0)
    moved = ndimage.shift(volume, (0.25, 0, -1))
    series = nibabel.Nifti1Image(np.stack([moved, volume], -1).astype(np.int16), AFFINE)
    series.header.set_xyzt_units("mm", "sec")
    series.header["pixdim"][4], series.header["descrip"] = 2.5, "Doe^Jane"
    series.to_filename("bold.nii.gz")
    summary = json.loads(run_command("correct-motion bold.nii.gz --reference 1 --json"))
    assert (summary["frame_size"], summary["untrusted_frames"]) == ([30, 34, 28], [])
    table = pd.read_csv("bold_realigned_motion.csv", index_col="frame")
    assert table.iloc[0, :3].tolist() == pytest.approx([0.75, 0, -3.5], abs=0.03)  # LPS
    assert Path("bold_realigned_motion.png").stat().st_size
    corrected = nibabel.load("bold_realigned.nii.gz")
    assert np.abs(corrected.get_fdata() - volume[..., None]).mean() < 5
    assert np.array_equal(corrected.affine, AFFINE)
    assert (corrected.get_data_dtype(), corrected.header["descrip"]) == (np.int16, b"")

    nibabel.Nifti1Image(volume[:20], AFFINE).to_filename("grid.nii")
    sitk.WriteTransform(sitk.TranslationTransform(3, (6, 0, 0)), "shift.tfm")
    run_command("apply-transform shift.tfm bold_realigned.nii.gz -r grid.nii -o out.nii")
    transformed = nibabel.load("out.nii")
    assert np.array_equal(transformed.dataobj, corrected.dataobj[2:22])
    assert transformed.header.get_zooms()[3] == 2.5
    assert transformed.header.get_xyzt_units()[1] == "sec"


def test_image_files_are_frames_and_a_blank_one_fails(capsys):
    for index, frame in enumerate([*FRAMES, 0 * FRAMES[0]]):
        sitk.WriteImage(sitk.GetImageFromArray(frame), f"{index}.png")
    assert main(["correct-motion", "1.png", "2.png", "--reference", "0.png", "--fill", "nan"]) == 3
    assert "cannot be trusted in 1 of 2 frames" in capsys.readouterr().err
    table = pd.read_csv("1_realigned_motion.csv")
    assert table.translation_x[0] == pytest.approx(1.5, abs=0.02)
    assert table.trusted.tolist() == [True, False]
    assert np.isnan(tifffile.imread("1_realigned.tif")[0, :, -1]).all()


@pytest.mark.parametrize(
    ("axes", "shape", "options"),
    [
        ("TYX", (5, 8, 9), {"imagej": True, "truncate": True, "byteorder": ">"}),
        ("TZCYX", (5, 6, 2, 8, 9), {"imagej": True}),
        ("ZTYX", (6, 5, 8, 9), {"ome": True, "compression": "zlib"}),
        ("QYXS", (5, 8, 9, 3), {"photometric": "rgb"}),
    ],
)
def test_tiff_frames_survive_a_round_trip(axes, shape, options, rng):
    pixels = rng.integers(256, size=shape).astype(np.uint8 if "S" in axes else np.uint16)
    tifffile.imwrite("in.tif", pixels, metadata={"axes": axes}, **options)
    copy_series("in.tif", "out.tif")
    expected = np.moveaxis(pixels, max(axes.find("T"), 0), 0)
    assert np.array_equal(tifffile.imread("out.tif"), expected)


@pytest.mark.parametrize("suffix", [".nii.gz", ".tif"])
def test_memory_is_independent_of_series_length(suffix):
    pixels = np.zeros((100, 128, 128), np.float32) + np.arange(100, dtype=np.float32)[:, None, None]
    if suffix == ".tif":
        tifffile.imwrite("in.tif", pixels)
    else:
        nibabel.Nifti1Image(pixels.T, AFFINE).to_filename("in.nii.gz")
    tracemalloc.start()
    copy_series(f"in{suffix}", "out.nii.gz")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < pixels.nbytes / 4
    assert np.array_equal(np.squeeze(nibabel.load("out.nii.gz").dataobj), pixels.T)


def copy_series(input_name, output_name):
    with open_series([Path(input_name)]) as series:
        first, suffix = series.first_frame, output_name.removeprefix("out")
        writer = open_series_writer(series, first, first.pixels.dtype, suffix, Path(output_name))
        with writer as append_frame:
            for index in range(series.n_frames):
                append_frame(series.read_frame(index).pixels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("single.tif", "a series needs at least 2 frames"),
        ("stack.nii --reference 2", "reference must be at most 1"),
        ("stack.nii -o out.png", "a series needs NIfTI or TIFF"),
        ("stack.nii -o stack.nii", "also an input"),
        ("truncated.nii", "truncated"),
        ("truncated.tif", "truncated"),
        ("absent.nii", "No such file"),
    ],
)
def test_invalid_series_is_rejected(arguments, message, capfd):
    tifffile.imwrite("single.tif", FRAMES[0])
    tifffile.imwrite("stack.tif", FRAMES)
    nibabel.Nifti1Image(FRAMES.T, np.eye(4)).to_filename("stack.nii")
    for suffix in ".nii", ".tif":
        Path("truncated" + suffix).write_bytes(Path("stack" + suffix).read_bytes()[:-999])
    before = set(Path().iterdir())
    assert main(["correct-motion", *arguments.split()]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert set(Path().iterdir()) == before
