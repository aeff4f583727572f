import hashlib

import nibabel as nib
import numpy as np
import pydicom
import pytest

import mrisr_tf
from tests.io.dicom_files import classic, write
from tests.jobs.study.scans import SHAPE, names_in, summarize_outcomes, write_scan
from tests.phantoms import head

OTHER_STUDY = "1.2.826.0.1.3680043.8.498.9"


@pytest.fixture
def export(tmp_path):
    """Two patients, in directories that bear their names."""
    first, second = tmp_path / "export/Hidden_Name", tmp_path / "export/Hidden_Other"
    write(classic(number=1, SeriesDescription="localizer"), first / "1")
    write(classic(number=3), first / "3")
    write(classic(number=4, SeriesDescription="b0", ScanningSequence="EP"), first / "4")
    write(classic(number=5, SeriesDescription="head", Modality="CT"), first / "5")
    other = {
        "PatientName": "Hidden^Other",
        "PatientID": "Hidden-2",
        "StudyInstanceUID": OTHER_STUDY,
    }
    write(classic(number=7, SeriesDescription="T1 Hidden", **other), second / "7")
    return tmp_path / "export"


def test_a_directory_is_mirrored_in_its_own_formats(tmp_path):
    root, out = tmp_path / "in", tmp_path / "out"
    write_scan(root / "a/t1.nii")
    write_scan(root / "b/t2.mgz")
    write_scan(root / "b/scout.nii.gz")
    write_scan(root / "b/7.nii.gz", ImageType=["ORIGINAL", "PRIMARY", "P"])
    write_scan(root / "b/8.nii.gz", ScanningSequence="SE_EP")
    write_scan(root / "b/run.nii.gz", np.stack([head(SHAPE)] * 2, -1))
    write_scan(root / "b/drawn.nii.gz", (head((22, 24, 3)) > 400).astype(np.uint8))
    (root / "b/figure.png").touch()
    (root / "b/t1.mnc").touch()
    assert summarize_outcomes(mrisr_tf.upscale_study(root, out)) == {
        "a/t1.nii": "upscaled",
        "b/t2.mgz": "upscaled",
        "b/scout.nii.gz": "a localiser",
        "b/7.nii.gz": "a phase image",
        "b/8.nii.gz": "echo-planar",
        "b/run.nii.gz": "a 4-D series",
        "b/drawn.nii.gz": "a label map or mask",
        "b/figure.png": "a picture",
        "b/t1.mnc": "not in a format that is read",
    }
    assert names_in(out) == {"a/t1.nii", "a/t1.json", "b/t2.mgz", "b/t2.json"}

    mrisr_tf.upscale_study(root, tmp_path / "chosen", series="b/[rt]*", nifti=True)
    assert names_in(tmp_path / "chosen", "*.gz") == {"b/run.nii.gz", "b/t2.nii.gz"}


def test_results_inside_the_input_are_never_upscaled_again(tmp_path):
    write_scan(tmp_path / "t1.nii")
    mrisr_tf.upscale_study(tmp_path, tmp_path / "x2")
    assert summarize_outcomes(mrisr_tf.upscale_study(tmp_path, tmp_path / "x2")) == {
        "t1.nii": "up to date"
    }
    assert summarize_outcomes(mrisr_tf.upscale_study(tmp_path, tmp_path / "x3")) == {
        "t1.nii": "upscaled",
        "x2/t1.nii": "an earlier result",
    }


def test_no_result_replaces_an_input_or_another_result(tmp_path):
    root = tmp_path / "in"
    for name in ("t1.nii", "t1.nii.gz", "in/t1.nii"):
        write_scan(root / name)
    original = (root / "t1.nii").read_bytes()
    found = summarize_outcomes(mrisr_tf.upscale_study(root, tmp_path, overwrite=True))
    assert found["t1.nii"] == "upscaled"
    assert "rename one" in found["t1.nii.gz"]
    assert "among the inputs" in found["in/t1.nii"]
    assert (root / "t1.nii").read_bytes() == original


def test_an_export_gives_dicom_whose_names_and_reports_hold_no_patient(mrisr, export, tmp_path):
    out = tmp_path / "out"
    outcome = mrisr("upscale", export, out, "--factor", 2, "--report", out / "index.html")
    assert outcome.status == 0
    assert all(word in outcome.out for word in ("a localiser", "echo-planar", "not an MR image"))
    assert "Hidden_" not in outcome.out + outcome.err
    images = [pydicom.dcmread(path) for path in out.rglob("000001.dcm")]
    assert {(image.PatientID, image.Rows) for image in images} == {
        ("Hidden-ID", 48),
        ("Hidden-2", 48),
    }
    for name in names_in(out):
        assert "Hidden" not in name
        assert name.endswith(".dcm") or "Hidden" not in (out / name).read_text()
    assert "2 up to date" in mrisr("upscale", export, out, "--factor", 2).err


def test_nifti_results_can_be_traced_to_their_series(mrisr, export, tmp_path):
    outcome = mrisr("upscale", export, tmp_path / "out", "--nifti", "--series", "7", "--factor", 2)
    (name,) = names_in(tmp_path / "out", "*.nii.gz")
    assert name.startswith(f"study-{hashlib.sha256(OTHER_STUDY.encode()).hexdigest()[:8]}/")
    assert any("Hidden_Other/7" in row and name in row for row in outcome.out.splitlines())
    assert nib.load(tmp_path / "out" / name).shape == (40, 48, 5)


def test_broken_series_fail_alone_and_keep_their_paths_off_the_index(mrisr, export, tmp_path):
    (export / "Hidden_Name/3/IM2").unlink()
    for path in write(classic(number=8), export / "Hidden_Other/8").iterdir():
        path.write_bytes(path.read_bytes()[:400])
    outcome = mrisr("upscale", export, tmp_path / "out", "--report", tmp_path / "index.html")
    assert outcome.status == 1
    assert "1 upscaled, 3 skipped, 2 failed" in outcome.err
    page = (tmp_path / "index.html").read_text()
    assert all(
        words in text for words in ("missing 1 slice", "damaged") for text in (page, outcome.out)
    )
    assert "Hidden" not in page


@pytest.mark.parametrize(("directory", "options"), [("3", ()), ("", ("--series", "3"))])
def test_one_series_is_one_scan_and_not_a_study(mrisr, export, tmp_path, directory, options):
    assert (
        mrisr("upscale", export / "Hidden_Name" / directory, tmp_path / "out", *options).status == 0
    )
    assert names_in(tmp_path / "out") == {f"00000{number}.dcm" for number in range(1, 6)}


def test_several_series_into_one_file_are_listed(mrisr, export, tmp_path):
    outcome = mrisr("upscale", export / "Hidden_Name", tmp_path / "out.nii")
    outcome.assert_refused("T2 axial", "--series")


def test_linked_directories_are_followed_once_and_transforms_are_no_scans(tmp_path):
    root = tmp_path / "in"
    for path in ("in/p1/t2.nii", "in/p1/fmap/run1.nii", "store/t2.nii"):
        write_scan(tmp_path / path)
    (root / "p2").symlink_to(tmp_path / "store")
    (root / "p1/back").symlink_to(root)
    np.savetxt(root / "p1/t2_to_mni.mat", np.eye(4))
    assert summarize_outcomes(mrisr_tf.upscale_study(root, tmp_path / "out")) == {
        "p1/t2.nii": "upscaled",
        "p1/fmap/run1.nii": "a field map",
        "p2/t2.nii": "upscaled",
    }


@pytest.mark.parametrize("output", ["in/site", "link"])
def test_overwrite_never_replaces_a_raw_scan_in_the_output_directory(tmp_path, output):
    write_scan(tmp_path / "in/t1.nii")
    raw = write_scan(tmp_path / "in/site/t1.nii", head(SHAPE, 5), EchoTime=0.01)
    (tmp_path / "link").symlink_to(raw.parent)
    before = {path: path.read_bytes() for path in raw.parent.iterdir()}
    found = summarize_outcomes(
        mrisr_tf.upscale_study(tmp_path / "in", tmp_path / output, overwrite=True)
    )
    assert "never replaced" in found["t1.nii"]
    assert found["site/t1.nii"] == "inside the output directory"
    assert {path: path.read_bytes() for path in raw.parent.iterdir()} == before


def test_compressed_images_archives_and_empty_dicom_files_are_named(tmp_path):
    root = tmp_path / "in"
    write_scan(root / "t1.nii")
    write_scan(root / "7.nii", ImageType=["DERIVED", "PRIMARY", "PROJECTION IMAGE"])
    unread = ("a.nii.bz2", "b.mgh.gz", "c.ZIP", "d.tar.gz", "e.dcm.gz", "f.dcm", "2dseq")
    for name in (*unread, "events.tsv.gz"):
        (root / name).touch()
    outcomes = mrisr_tf.upscale_study(root, tmp_path / "out")
    expected = dict.fromkeys((*unread, "7.nii"), "skipped") | {"t1.nii": "upscaled"}
    assert {one.entry.label: one.status for one in outcomes} == expected


def test_a_damaged_file_above_sound_series_fails_and_is_not_named_in_the_index(export, tmp_path):
    damaged = (export / "Hidden_Other/7/IM2").read_bytes()[:400]
    (export / "Hidden_Other/Hidden Other.MR.0001.IMA").write_bytes(damaged)
    (export / "Hidden_Name/Hidden Name.MR.0001.IMA").write_bytes(damaged)
    (export / "lone").mkdir()
    (export / "lone/Hidden Name.MR.0002.IMA").write_bytes(damaged)
    index = tmp_path / "index.html"
    found = summarize_outcomes(mrisr_tf.upscale_study(export, tmp_path / "out", report=index))
    assert all("damaged" in found[name] for name in ("Hidden_Name", "Hidden_Other", "lone"))
    assert "Hidden" not in index.read_text()
