import errno
from pathlib import Path

import pytest

import mrisr_tf
from tests.jobs.study.scans import names_in, summarize_outcomes, write_scan


@pytest.mark.parametrize("name", ["out.nii", "out.mgz", "OUT.nii.gz"])
def test_a_second_job_on_one_output_or_sidecar_is_refused(mrisr, tmp_path, name):
    scan, outcomes = write_scan(tmp_path / "in.nii"), []

    def start_second_job(plan):
        outcomes.append(mrisr("degrade", scan, tmp_path / name, "--factor", 2, "--overwrite"))

    mrisr_tf.upscale_file(scan, tmp_path / "out.nii", announce=start_second_job)
    outcomes[0].assert_refused("Another job")
    assert names_in(tmp_path) == {"in.nii", "out.nii", "out.json"}


def test_a_study_leaves_an_output_that_another_job_holds(tmp_path):
    scan, found = write_scan(tmp_path / "in/a.nii"), {}
    (tmp_path / "out").mkdir()

    def start_study(plan):
        found.update(summarize_outcomes(mrisr_tf.upscale_study(scan.parent, tmp_path / "out")))

    mrisr_tf.upscale_file(scan, tmp_path / "out/a.nii", announce=start_study)
    assert "Another job" in found["a.nii"]


def test_a_report_that_cannot_be_written_leaves_no_result(mrisr, tmp_path, monkeypatch):
    scan, write_bytes = write_scan(tmp_path / "in.nii"), Path.write_bytes

    def fail_on_pages(path, content):
        if b"<title>" in content:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_pages)
    outcome = mrisr("upscale", scan, tmp_path / "out.nii", "--report", tmp_path / "page.html")
    assert (outcome.status, "page.html: No space" in outcome.err) == (1, True)
    assert names_in(tmp_path) == {"in.nii"}


def test_a_report_inside_a_dicom_output_is_refused_with_that_cause(mrisr, tmp_path):
    scan, out = write_scan(tmp_path / "in.nii"), tmp_path / "out"
    mrisr("upscale", scan, out, "--report", out / "page.html").assert_refused("beside it")
