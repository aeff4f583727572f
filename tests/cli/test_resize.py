import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf import io
from mrisr_tf.inference.data_consistency import measure_data_consistency_error
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.jobs.upscaling import Job
from tests.io.dicom_files import classic, write
from tests.jobs.study.scans import SHAPE, names_in, read_json, write_scan
from tests.phantoms import acquire, head, relative_error, zero_fill


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_scan(tmp_path / "in.nii.gz", acquire(head((40, 48, 3)), SHAPE))


@pytest.fixture
def mask(scan):
    return write_scan(scan.with_name("mask.nii.gz"), 3 * (head(SHAPE) > 400).astype(np.uint8))


def read_voxels(path):
    return np.asanyarray(nib.load(path).dataobj)


def test_the_command_matches_python_and_records_what_it_did(mrisr, scan, tmp_path):
    outcome = mrisr("upscale", scan, "out.nii.gz")
    assert (outcome.status, outcome.out) == (0, "out.nii.gz\n")
    assert all(words in outcome.err for words in ("-> 40 x 48 x 3", "--voxel-size 1"))
    np.testing.assert_array_equal(read_voxels("out.nii.gz"), mrisr_tf.upscale(scan).dataobj)
    sidecar = read_json(tmp_path / "out.json")
    assert (sidecar["Model"], sidecar["Version"]) == ("fast", mrisr_tf.__version__)
    assert sidecar["Band"] == list(SHAPE)
    expected = 100 * relative_error(acquire(read_voxels("out.nii.gz"), SHAPE), read_voxels(scan))
    assert sidecar["MismatchPercent"] == pytest.approx(expected, abs=1e-3)
    assert mrisr_tf.upscale_file(scan, "duplicate.nii.gz").items() <= sidecar.items()


@pytest.mark.parametrize("factor", [2, (2, 2, 2)])
def test_the_mismatch_notices_a_changed_result(tmp_path, factor):
    measured = head((16, 16, 20))
    measured[0, 0, 0] = np.nan
    plan = plan_upscaling(io.load(write_scan(tmp_path / "in.nii", measured)), factor=factor)
    result = Job(plan=plan, model=mrisr_tf.Upscaler().open_model()).run().output
    brighter = replace(result, voxels=1.5 * result.voxels)
    assert measure_data_consistency_error(plan, result) < 5
    assert measure_data_consistency_error(plan, brighter) == pytest.approx(50, abs=3)


def test_a_models_path_stays_out_of_the_sidecar(scan, tmp_path):
    directory = tmp_path / "Hidden" / "tuned"
    directory.parent.mkdir()
    directory.symlink_to(mrisr_tf.presets.model_directory.list_presets()["fast"].path)
    assert (
        mrisr_tf.upscale_file(scan, "out.nii", mrisr_tf.Upscaler(model=directory))["Model"]
        == "tuned"
    )
    assert "Hidden" not in (tmp_path / "out.json").read_text()


def test_degrade_truncates_k_space_and_records_its_band(mrisr, scan, tmp_path):
    assert mrisr("degrade", scan, "low.nii", "--factor", "2").status == 0
    assert relative_error(read_voxels("low.nii"), acquire(read_voxels(scan), (10, 12, 3))) < 1e-4
    sidecar = read_json(tmp_path / "low.json")
    assert (sidecar["Operation"], sidecar["Band"]) == ("degrade", [10, 12, 3])


def test_an_acquired_matrix_sets_the_band_and_the_default_grid(mrisr, scan, tmp_path):
    filled = write_scan(tmp_path / "filled.nii", zero_fill(read_voxels(scan), (30, 36, 3)))
    outcome = mrisr("upscale", filled, "out.nii", "--acquired-matrix", "20x24")
    assert "zero-filled; restoring from its 20 x 24 x 3" in outcome.err
    duplicate = mrisr_tf.upscale(filled, acquired_matrix=(20, 24))
    assert duplicate.shape == (40, 48, 3)
    np.testing.assert_array_equal(read_voxels("out.nii"), duplicate.dataobj)


@pytest.mark.parametrize(("command", "shape"), [("upscale", (40, 24, 5)), ("degrade", (10, 24, 5))])
def test_a_series_is_picked_from_a_dicom_directory(mrisr, tmp_path, command, shape):
    directory = write(
        classic(number=3) + classic(number=4, SeriesDescription="FLAIR"), tmp_path / "in"
    )
    options = ("--series", "flair", "--factor", "2,1,1")
    assert mrisr(command, directory, tmp_path / "out.nii", *options).status == 0
    duplicate = getattr(mrisr_tf, command)(directory, series="4", factor=(2, 1, 1))
    assert duplicate.shape == shape
    np.testing.assert_array_equal(read_voxels(tmp_path / "out.nii"), duplicate.dataobj)


def test_labels_follow_their_image(mrisr, scan, mask, tmp_path):
    mrisr("upscale", scan, "sharp.nii", "--factor", "3")
    assert mrisr("upscale", mask, "out.nii", "--labels", "--like", "sharp.nii").status == 0
    expected = read_voxels(mask).repeat(3, 0).repeat(3, 1)
    np.testing.assert_array_equal(read_voxels("out.nii"), expected, strict=True)
    np.testing.assert_allclose(nib.load("out.nii").affine, nib.load("sharp.nii").affine)
    assert read_json(tmp_path / "out.json")["Operation"] == "labels"
    from_arrays = mrisr_tf.upscale(read_voxels(mask), labels=True, like=read_voxels("sharp.nii"))
    np.testing.assert_array_equal(from_arrays, expected, strict=True)
    options = ("--labels", "--like", "sharp.nii", "--overwrite")
    mrisr("upscale", mask, "sharp.nii", *options).assert_refused("never replaced")


def test_labels_are_refused_as_an_image(mrisr, mask):
    mrisr("upscale", mask, "out.nii").assert_refused("--labels")
    with pytest.raises(mrisr_tf.InputError, match="--labels"):
        mrisr_tf.upscale(mask)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--factor 2,2", "one number or three"),
        ("--factor 0.5", "at least 1"),
        ("--factor 2 --voxel-size 1", "only one"),
        ("--acquired-matrix 16", "two whole numbers"),
        ("--acquired-matrix 64,64", "up to the stored"),
        ("--like in.nii.gz --factor 2", "sets the grid"),
        ("--slice-thickness 0", "above 0 mm"),
        ("--slice-axis 3", "0, 1 or 2"),
        ("--image-type phase", "magnitude"),
        ("--labels --image-type map", "only one"),
        ("--labels", "whole numbers"),
        ("--labels --report page.html", "leave out --report"),
        ("--labels --acquired-matrix 8,8", "--like"),
        ("--labels --denoise", "no noise"),
        ("--device tpu", "gpu"),
        ("--report out.json", ".html"),
        ("--report nowhere/page.html", "does not exist"),
        ("--series 3", "not DICOM"),
        ("--participant-label 01", "whole study"),
        ("--model fast --server http://127.0.0.1", "not both"),
        ("--ca-file ca.pem", "without --server"),
    ],
)
def test_invalid_options_get_one_sentence_and_leave_nothing(mrisr, scan, options, words):
    mrisr("upscale", scan, "out.nii", *options.split()).assert_refused(words)
    assert names_in(scan.parent) == {scan.name}


def test_nothing_is_replaced_without_overwrite(mrisr, scan, tmp_path):
    (tmp_path / "page.html").write_text("mine")
    mrisr("upscale", scan, "out.nii", "--report", "page.html").assert_refused("--overwrite")
    assert mrisr("upscale", scan, "out.nii").status == 0
    mrisr("upscale", scan, "out.nii").assert_refused("--overwrite")
    assert mrisr("upscale", scan, "out.nii", "--overwrite").status == 0
    mrisr("upscale", scan, scan, "--overwrite").assert_refused("never replaced")


def test_one_nifti_scan_imports_no_slow_library(scan):
    script = (
        "import sys; from mrisr_tf.cli import main;"
        "assert main(['upscale', 'in.nii.gz', 'out.nii.gz']) == 0;"
        "slow = 'tensorflow scipy.fft scipy.ndimage scipy.io matplotlib pydicom jinja2 h5py rich';"
        "sys.exit(' '.join(set(slow.split()) & set(sys.modules)) or 0)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
