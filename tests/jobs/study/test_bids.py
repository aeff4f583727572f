import json
import os
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf.jobs.study import Study
from mrisr_tf.jobs.study.bids import make_output_name
from mrisr_tf.jobs.study.derivative import is_skull_stripped
from tests.jobs.study.scans import (
    SHAPE,
    names_in,
    read_json,
    summarize_outcomes,
    write_bids,
    write_scan,
)
from tests.phantoms import head

FIRST, SECOND = "sub-01/anat/sub-01", "sub-02/ses-a/anat/sub-02_ses-a"
MASK = (head(SHAPE) > 400).astype(np.uint8)
OTHERS = {
    "sub-01/anat/sub-01_T1map": "a derived map",
    "sub-01/anat/sub-01_acq-localizer_T1w": "a localiser",
    "sub-01/anat/sub-01_part-phase_T1w": "a phase image",
    "sub-01/anat/sub-01_MTsat": "a derived map",
    "sub-01/dwi/sub-01_dwi": "diffusion",
    "sub-01/fmap/sub-01_magnitude1": "a field map",
    "sub-01/func/sub-01_task-rest_bold": "BOLD",
}


@pytest.fixture
def raw(tmp_path):
    return write_bids(tmp_path / "raw", f"{FIRST}_T1w", f"{SECOND}_FLAIR", *OTHERS)


def test_anatomical_scans_are_mirrored_and_the_rest_listed(raw, tmp_path):
    out = tmp_path / "out"
    assert summarize_outcomes(mrisr_tf.upscale_study(raw, out)) == {
        f"{FIRST}_T1w.nii.gz": "upscaled",
        f"{SECOND}_FLAIR.nii.gz": "upscaled",
        **{f"{name}.nii.gz": reason for name, reason in OTHERS.items()},
    }
    stems = (f"{FIRST}_desc-superres_T1w", f"{SECOND}_desc-superres_FLAIR")
    scans = {stem + suffix for stem in stems for suffix in (".nii.gz", ".json")}
    assert names_in(out) == {*scans, "dataset_description.json", ".bidsignore", "logs/CITATION.md"}
    alone = mrisr_tf.upscale(raw / f"{FIRST}_T1w.nii.gz")
    np.testing.assert_array_equal(nib.load(out / f"{stems[0]}.nii.gz").dataobj, alone.dataobj)

    description = read_json(out / "dataset_description.json")
    sidecar = read_json(out / f"{stems[0]}.json")
    assert (description["DatasetType"], sidecar["SkullStripped"]) == ("derivative", False)
    _, dataset, path = sidecar["Sources"][0].split(":")
    assert (out / description["DatasetLinks"][dataset] / path).samefile(raw / f"{FIRST}_T1w.nii.gz")


def test_sidecars_are_inherited_and_the_nearest_wins(raw, tmp_path):
    shared = {"MRAcquisitionType": "3D", "EchoTime": 0.1, "FlipAngle": 8, "PatientName": "Hidden"}
    (raw / "T1w.json").write_text(json.dumps(shared))
    (raw / "acq-other_T1w.json").write_text(json.dumps({"FlipAngle": 90}))
    (raw / f"{FIRST}_T1w.json").write_text(json.dumps({"EchoTime": 0.2}))
    mrisr_tf.upscale_study(raw, tmp_path / "out", participants=["01"])
    result = tmp_path / "out" / f"{FIRST}_desc-superres_T1w.nii.gz"
    assert nib.load(result).shape == tuple(2 * size for size in SHAPE)
    sidecar = read_json(tmp_path / "out" / f"{FIRST}_desc-superres_T1w.json")
    assert (sidecar["EchoTime"], sidecar["FlipAngle"]) == (0.2, 8)
    assert "PatientName" not in sidecar


def test_a_pattern_takes_diffusion_with_its_inherited_gradients(raw, tmp_path):
    write_scan(raw / "sub-01/dwi/sub-01_dwi.nii.gz", np.stack([head(SHAPE)] * 2, -1))
    (raw / "dwi.bval").write_text("0 1000\n")
    (raw / "dwi.bvec").write_text("0 1\n0 0\n0 0\n")
    found = summarize_outcomes(mrisr_tf.upscale_study(raw, tmp_path / "out", series="DWI"))
    assert found.pop("sub-01/dwi/sub-01_dwi.nii.gz") == "upscaled"
    assert set(found.values()) == {"does not match --series"}
    assert (tmp_path / "out/sub-01/dwi/sub-01_desc-superres_dwi.bval").read_text() == "0 1000\n"


def test_a_derivative_keeps_its_description_and_mask_state(tmp_path):
    root = write_bids(tmp_path / "prep", f"{FIRST}_desc-preproc_T1w")
    (root / f"{FIRST}_desc-preproc_T1w.json").write_text('{"SkullStripped": true}')
    mrisr_tf.upscale_study(root, tmp_path / "out")
    assert read_json(tmp_path / "out" / f"{FIRST}_desc-preprocSuperres_T1w.json")["SkullStripped"]


def test_derivatives_inside_the_input_are_not_read_again(raw):
    out = raw / "derivatives" / "mrisr"
    first, second = (summarize_outcomes(mrisr_tf.upscale_study(raw, out)) for _ in range(2))
    assert first.keys() == second.keys()
    assert second[f"{FIRST}_T1w.nii.gz"] == "up to date"


def test_tasks_of_a_job_array_share_one_directory_and_one_index(raw, tmp_path):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "mrisr_tf", "upscale", raw, out, "--report", out / "all.html"]
    tasks = [subprocess.Popen([*command, "--participant-label", n]) for n in ("01", "sub-02")]
    assert [task.wait(120) for task in tasks] == [0, 0]
    assert len(names_in(out, "*.nii.gz")) == 2
    assert f"2 upscaled, {len(OTHERS)} skipped, 0 failed" in (out / "all.html").read_text()
    assert not names_in(out, ".mrisr-*")


def test_faults_in_the_options_are_refused_before_anything_is_written(mrisr, raw, tmp_path):
    other, out = write_bids(tmp_path / "other", f"{FIRST}_T2w"), tmp_path / "out"
    before = names_in(tmp_path)
    mrisr("upscale", raw, out, "--participant-label", "01,03").assert_refused("has no sub-03")
    mrisr("upscale", raw, out, "--factor", "0.5").assert_refused("at least 1")
    mrisr("upscale", raw, out, "--model", "none").assert_refused("no model")
    mrisr("upscale", raw, out, "--series", "PDw").assert_refused("nothing to upscale")
    mrisr("upscale", raw, out, "--labels").assert_refused("one label map")
    mrisr("upscale", raw, out, "--report", tmp_path / "page.txt").assert_refused(".html")
    mrisr("upscale", raw, raw).assert_refused("is the input")
    mrisr("upscale", raw, other).assert_refused("another BIDS dataset")
    mrisr("upscale", raw, raw / "dataset_description.json").assert_refused("is a file")
    mrisr("upscale", raw / "sub-01", out, "--participant-label", "01").assert_refused("not BIDS")
    assert names_in(tmp_path) == before
    assert not out.exists()


@pytest.mark.skipif(
    not shutil.which("bids-validator-deno"), reason="the validator is not installed"
)
def test_the_bids_validator_finds_no_error(raw, tmp_path):
    out = tmp_path / "out"
    write_scan(raw / f"{FIRST}_res-2_desc-brain_mask.nii.gz", MASK)
    write_scan(raw / f"{FIRST}_dseg.nii.gz", 2 * MASK)
    mrisr_tf.upscale_study(raw, out, report=out / "report.html")
    run = subprocess.run(["bids-validator-deno", out, "--json"], capture_output=True, timeout=120)
    report = json.loads(run.stdout)
    assert sorted(report["summary"]["subjects"]) == ["01", "02"]
    assert [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"] == []


@pytest.mark.parametrize(
    "arguments",
    ["participant --participant_label 01 sub-03 --factor 2", "--participant-label 01,03"],
)
def test_the_bids_app_form_takes_several_labels(mrisr, tmp_path, arguments):
    root = write_bids(tmp_path / "raw", *(f"sub-0{n}/anat/sub-0{n}_T2w" for n in (1, 2, 3)))
    assert mrisr("upscale", root, tmp_path / "out", *arguments.split()).status == 0
    assert sorted(path.name for path in (tmp_path / "out").glob("sub-*")) == ["sub-01", "sub-03"]


@pytest.mark.parametrize("arguments", ["group", "01", "group --participant_label 01"])
def test_other_analysis_levels_are_refused(mrisr, raw, tmp_path, arguments):
    mrisr("upscale", raw, tmp_path / "out", *arguments.split()).assert_refused("participant")


def test_the_methods_follow_the_settings_but_a_users_text_is_kept(tmp_path):
    root, out = write_bids(tmp_path / "raw", f"{FIRST}_T1w"), tmp_path / "out"
    methods = out / "logs/CITATION.md"
    mrisr_tf.upscale_study(root, out)
    assert all(text in methods.read_text() for text in ("twice", "doi:", mrisr_tf.__version__))
    mrisr_tf.upscale_study(root, out, mrisr_tf.Upscaler(factor=1.5), overwrite=True)
    assert "factor of 1.5" in methods.read_text()
    methods.unlink()  # As after a run that was killed during its last scan's report.
    mrisr_tf.upscale_study(root, out, mrisr_tf.Upscaler(factor=1.5))
    assert "factor of 1.5" in methods.read_text()
    methods.write_text("Our own words.")
    mrisr_tf.upscale_study(root, out, overwrite=True)
    assert methods.read_text() == "Our own words."


def test_a_new_version_joins_the_description_and_keeps_its_authors(tmp_path):
    root, out = write_bids(tmp_path / "raw", f"{FIRST}_T1w"), tmp_path / "out"
    out.mkdir()
    old = {"Authors": ["A"], "GeneratedBy": [{"Name": "mrisr-tf", "Version": "0.2.0"}]}
    (out / "dataset_description.json").write_text(json.dumps(old))
    mrisr_tf.upscale_study(root, out)
    new = read_json(out / "dataset_description.json")
    assert new["Authors"] == ["A"]
    assert [one["Version"] for one in new["GeneratedBy"]] == [mrisr_tf.__version__, "0.2.0"]


def test_sources_at_two_resolutions_stay_apart_without_a_res_entity(tmp_path):
    root = write_bids(tmp_path / "prep", f"{FIRST}_res-1_T1w", f"{FIRST}_res-02_T1w")
    mrisr_tf.upscale_study(root, tmp_path / "out")
    names = names_in(tmp_path / "out", "*.nii.gz")
    assert len(names) == 2
    assert not any("_res-" in name for name in names)


@pytest.mark.parametrize(("radius", "expected"), [(0.74, True), (1.0, False)])
def test_skull_stripping_is_told_from_a_background_of_zeros(tmp_path, radius, expected):
    x, y = np.meshgrid(*[np.linspace(-1, 1, 72)] * 2, indexing="ij")
    support = np.hypot(x / 0.85, y / 0.9) < radius
    path = write_scan(tmp_path / "t1.nii", head((72, 72, 3)) * support[..., None])
    assert is_skull_stripped(mrisr_tf.io.load(path)) is expected


def test_listing_reads_each_directory_a_bounded_number_of_times(tmp_path, monkeypatch):
    def count_listed_names(subject_count):
        root = tmp_path / str(subject_count)
        for number in range(subject_count):
            (root / f"sub-{number}/anat").mkdir(parents=True)
            (root / f"sub-{number}/anat/sub-{number}_T1w.nii.gz").touch()
        (write_bids(root) / "T1w.json").write_text("{}")
        counts, listdir = [], os.listdir
        with monkeypatch.context() as patch:
            for name, function in (("scandir", os.scandir), ("listdir", listdir)):

                def count_and_list(path, real=function):
                    counts.append(len(listdir(path)))
                    return real(path)

                patch.setattr(os, name, count_and_list)
            entries = Study(root, tmp_path / "out").list_entries()
        assert all(root / "T1w.json" in entry.files for entry in entries)
        return sum(counts)

    Study(write_bids(tmp_path / "warm", f"{FIRST}_T1w"), tmp_path / "out").list_entries()
    assert 0 < count_listed_names(60) <= 3 * count_listed_names(20)


def test_a_fused_result_does_not_keep_the_resolution_entity_of_its_stacks():
    name = make_output_name({"sub": "01", "res": "low", "desc": "preproc"}, "T2w", "fused")
    assert name == "sub-01_desc-preprocFusedFromReslow_T2w.nii.gz"
