import copy
import os
import shutil
import threading

import nibabel as nib
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf import Upscaler, io
from mrisr_tf.jobs.study import listing
from mrisr_tf.presets.model_spec import ModelSpec
from mrisr_tf.runtimes import open_runtime, serving
from tests.jobs.study.scans import (
    SHAPE,
    names_in,
    read_json,
    summarize_outcomes,
    write_bids,
    write_scan,
)
from tests.phantoms import head


@pytest.fixture
def root(tmp_path):
    for seed, name in enumerate("abc"):
        write_scan(tmp_path / "in" / f"{name}.nii", head(SHAPE, seed))
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


class StubRuntime:
    spec = ModelSpec(format_version=2)

    def hash_weights(self):
        return "stub"


def get_statuses(*arguments, **options):
    return [outcome.status for outcome in mrisr_tf.upscale_study(*arguments, **options)]


def test_a_bad_scan_is_listed_and_the_rest_go_on(mrisr, root, out):
    (root / "b.nii").write_bytes((root / "b.nii").read_bytes()[:900])
    outcome = mrisr("upscale", root, out)
    assert outcome.status == 1
    (row,) = (row for row in outcome.out.splitlines() if row.startswith("b.nii"))
    assert "failed" in row
    assert "cut off" in row
    assert names_in(out) == {"a.nii", "a.json", "c.nii", "c.json"}


def test_a_failure_in_the_model_or_the_disk_stops_one_scan_only(root, out, monkeypatch):
    class Flaky(StubRuntime):
        calls = 0

        def run_slices(self, *arguments):
            self.calls += 1
            if self.calls == 1:
                raise MemoryError
            return open_runtime("fast").run_slices(*arguments)

    def save(scan, path, real=io.save, **options):
        if path.name == "b.nii":
            raise OSError("No space left")
        real(scan, path, **options)

    monkeypatch.setattr(io, "save", save)
    found = summarize_outcomes(mrisr_tf.upscale_study(root, out, Upscaler(model=Flaky())))
    assert "memory" in found["a.nii"].lower()
    assert (found["b.nii"], found["c.nii"]) == ("OSError: No space left", "upscaled")


def test_a_rerun_goes_by_contents_and_does_only_what_is_missing(root, out, tmp_path):
    assert get_statuses(root, out, Upscaler(factor=2)) == ["upscaled"] * 3
    (out / "b.nii").unlink()
    duplicate = shutil.copytree(root, tmp_path / "copy")
    os.utime(duplicate / "a.nii", (0, 0))
    assert get_statuses(duplicate, out, Upscaler(factor=[2.0])) == [
        "up to date",
        "upscaled",
        "up to date",
    ]


def test_results_of_other_inputs_or_settings_are_kept_until_overwritten(root, out):
    get_statuses(root, out)
    before = (out / "a.nii").read_bytes()
    write_scan(root / "a.nii", head(SHAPE, 9))
    (root / "b.json").write_text('{"MRAcquisitionType": "3D"}')
    assert get_statuses(root, out) == ["failed", "failed", "up to date"]
    for outcome in mrisr_tf.upscale_study(root, out, Upscaler(factor=3)):
        assert "--overwrite" in outcome.reason
    assert (out / "a.nii").read_bytes() == before
    assert get_statuses(root, out, Upscaler(factor=3), overwrite=True) == ["upscaled"] * 3
    assert nib.load(out / "c.nii").shape == (60, 72, 3)


def test_a_file_of_the_users_is_not_replaced(root, out):
    before = write_scan(out / "a.nii").read_bytes()
    assert "already exists" in summarize_outcomes(mrisr_tf.upscale_study(root, out))["a.nii"]
    assert (out / "a.nii").read_bytes() == before


def test_a_later_report_adds_pages_and_leaves_the_results_alone(root, out):
    get_statuses(root, out)
    written = (out / "a.nii").stat().st_mtime_ns
    assert get_statuses(root, out, report=out / "index.html") == ["up to date"] * 3
    assert names_in(out / "index_files", "*.html") == {"a.nii.html", "b.nii.html", "c.nii.html"}
    assert (out / "a.nii").stat().st_mtime_ns == written


def test_the_next_scan_and_no_more_is_read_while_the_model_runs(root, out, monkeypatch):
    loaded, second_is_read, seen = [], threading.Event(), []

    def load(path, real=io.load, **options):
        loaded.append(path.name)
        if len(loaded) == 2:
            second_is_read.set()
        return real(path, **options)

    class Watching(StubRuntime):
        def run_slices(self, *arguments):
            assert second_is_read.wait(30)
            seen.append(len(loaded))
            return open_runtime("fast").run_slices(*arguments)

    monkeypatch.setattr(io, "load", load)
    fractions = []
    assert (
        get_statuses(root, out, Upscaler(model=Watching()), progress=fractions.append)
        == ["upscaled"] * 3
    )
    assert seen[0] == 2
    assert sum(fractions) == pytest.approx(1)


def test_each_scan_records_the_version_that_the_server_had_for_it(root, out, monkeypatch):
    versions = iter(range(9))

    def open_server(url, **options):
        runtime = copy.copy(open_runtime("fast"))
        runtime.description = f"version {next(versions)}"
        return runtime

    monkeypatch.setattr(serving, "open_server", open_server)
    get_statuses(root, out, Upscaler(server="http://127.0.0.1"))
    assert len({read_json(path)["Model"] for path in out.glob("*.json")}) == 3


def test_names_stay_text_in_the_table(mrisr, tmp_path, out):
    write_scan(tmp_path / "in" / "[red]t1\x1b[2J.nii")
    outcome = mrisr("upscale", tmp_path / "in", out)
    assert "[red]t1\\x1b[2J.nii" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err


def test_denoising_is_a_setting_that_a_rerun_compares(mrisr, root, out):
    assert mrisr("upscale", root, out, "--denoise").status == 0
    assert get_statuses(root, out, Upscaler(denoise=True)) == ["up to date"] * 3
    assert get_statuses(root, out) == ["failed"] * 3


def test_the_command_lists_a_directory_once(mrisr, root, out, monkeypatch):
    listed, real = [], listing.list_files
    monkeypatch.setattr(listing, "list_files", lambda *args: listed.append(args[0]) or real(*args))
    assert mrisr("upscale", root, out).status == 0
    assert listed == [root]


def test_a_slice_thickness_that_is_far_too_wide_is_a_warning_for_each_scan(mrisr, root, out):
    outcome = mrisr("upscale", root, out, "--factor", "1,1,2", "--slice-thickness", 15)
    assert (outcome.status, outcome.err.count("too wide")) == (0, 3)


def test_thick_slices_are_restored_in_both_side_views(root):
    upscaler, plans = Upscaler(voxel_size=2), []
    mrisr_tf.upscale_file(root / "a.nii", root / "iso.nii", upscaler, announce=plans.append)
    assert plans[0].other_view is not None


@pytest.mark.parametrize("is_bids", [False, True])
def test_a_study_whose_scans_are_all_skipped_on_loading_is_refused(mrisr, tmp_path, is_bids):
    root, out = tmp_path / "masks", tmp_path / "results"
    if is_bids:
        write_bids(root, "sub-01/anat/sub-01_T1w")
    write_scan(root / "sub-01/anat/sub-01_T1w.nii.gz", (head(SHAPE) > 400).astype(np.uint8))
    outcome = mrisr("upscale", root, out, "--report", out / "index.html")
    outcome.assert_refused("nothing to upscale (a label map or mask: 1)")
    assert not out.exists()
