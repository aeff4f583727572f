"""Nothing is lost, and only intact results of the same settings are up to date."""

import dataclasses
import os
import random
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pytest

import mrisr_tf
from mrisr_tf import Upscaler
from mrisr_tf.jobs.study import results
from mrisr_tf.presets.model_spec import ModelSpec
from mrisr_tf.runtimes import open_runtime, serving
from tests.jobs.study.scans import SHAPE, read_json, summarize_outcomes, write_scan
from tests.phantoms import head


@pytest.fixture
def run_study(tmp_path):
    """Run a study of in/a.nii, and return that scan's reason or status."""
    write_scan(tmp_path / "in/a.nii")

    def run(*arguments, **options):
        outcomes = mrisr_tf.upscale_study(tmp_path / "in", tmp_path / "out", *arguments, **options)
        return summarize_outcomes(outcomes)["a.nii"]

    return run


@pytest.mark.parametrize("seed", range(25))
def test_no_layout_of_directories_and_links_changes_an_input(tmp_path, seed):
    rng = random.Random(seed)
    directories = [tmp_path / name for name in ("a", "a/a", "a/b", "a/b/a", "b", "b/a", "b/b")]
    for directory in directories:
        directory.mkdir()
    names = ("t.nii", "t.nii.gz", "t.mgz", "u.nii")
    for index in range(5):
        sidecar = {"EchoTime": 0.01} if rng.random() < 0.5 else {}
        write_scan(rng.choice(directories) / rng.choice(names), head((12, 12, 2), index), **sidecar)
    scans = [path for path in sorted(tmp_path.rglob("?.*")) if path.suffix != ".json"]
    (rng.choice(directories) / "t.bval").write_text("0\n")
    with suppress(FileExistsError):
        (link := rng.choice(directories) / rng.choice("ab")).symlink_to(rng.choice(directories))
        directories.append(link)
    with suppress(FileExistsError):
        (rng.choice(directories) / rng.choice(names)).symlink_to(rng.choice(scans))
    with suppress(FileExistsError):
        (rng.choice(directories) / rng.choice(names)).hardlink_to(rng.choice(scans))
    paths = [Path(top, name) for top, _, files in os.walk(tmp_path) for name in files]
    before = {path: (path.is_symlink(), path.read_bytes()) for path in paths}

    source = rng.choice(directories[:1] + directories[4:5] + directories)
    for _ in range(2):  # The second run meets the results of the first.
        target, nifti = rng.choice([*directories, tmp_path]), rng.random() < 0.3
        with suppress(mrisr_tf.InputError):
            mrisr_tf.upscale_study(source, target, series="*", nifti=nifti, overwrite=True)
        assert {path: (path.is_symlink(), path.read_bytes()) for path in paths} == before


def test_a_result_that_an_input_links_to_is_not_replaced(run_study, tmp_path):
    run_study()
    (tmp_path / "in/b.nii").symlink_to(tmp_path / "out/a.nii")
    assert "never replaced" in run_study(Upscaler(factor=3), overwrite=True)


@pytest.mark.parametrize("length", [0, 2000])
def test_a_truncated_result_is_not_up_to_date(run_study, tmp_path, length):
    run_study()
    os.truncate(tmp_path / "out/a.nii", length)
    assert "empty or cut off" in run_study()
    assert (run_study(overwrite=True), run_study()) == ("upscaled", "up to date")


def test_an_edited_result_is_neither_up_to_date_nor_replaced(run_study, tmp_path):
    run_study()
    edited = write_scan(tmp_path / "out/a.nii", head((40, 48, 3), 7)).read_bytes()
    assert all("has changed" in run_study(overwrite=overwrite) for overwrite in (False, True))
    assert (tmp_path / "out/a.nii").read_bytes() == edited
    (tmp_path / "out/a.nii").unlink()
    assert run_study(Upscaler(factor=3)) == "upscaled"


def test_a_new_algorithm_version_makes_results_out_of_date(run_study, monkeypatch):
    run_study()
    monkeypatch.setattr(results, "ALGORITHM_VERSION", "next")
    assert "algorithm version" in run_study()


def test_the_fingerprint_covers_every_setting_but_where_the_model_runs():
    values = {
        "factor": 2,
        "voxel_size": 2,
        "denoise": True,
        "acquired_matrix": (2, 2),
        "slice_thickness": 2,
        "slice_axis": 2,
        "image_type": "map",
        "stripe_correction": False,
        "estimate": False,
    }
    runtime = {"model", "device", "threads", "server", "ca_file", "timeout"}
    assert {field.name for field in dataclasses.fields(Upscaler)} == {*values, *runtime}
    hashes = {results.hash_settings(Upscaler(**{name: value})) for name, value in values.items()}
    assert len(hashes - {results.hash_settings(Upscaler())}) == len(values)
    assert results.hash_settings(Upscaler(threads=3)) == results.hash_settings(Upscaler())


def test_a_server_that_reuses_a_version_number_is_noticed(run_study, monkeypatch):
    class StubRuntime:
        description, model, scale = "mrisr version 2", "fast", 1.0
        spec = ModelSpec(format_version=2)

        def run_slices(self, *arguments):
            return (self.scale * one for one in open_runtime(self.model).run_slices(*arguments))

    monkeypatch.setattr(serving, "open_server", lambda url, **options: StubRuntime())
    upscaler = Upscaler(server="http://127.0.0.1")
    assert run_study(upscaler) == "upscaled"
    StubRuntime.scale = 1.00001  # Another replica rounds differently.
    assert run_study(upscaler) == "up to date"
    StubRuntime.model = "best"
    assert "another input, model" in run_study(upscaler)


def test_an_unreadable_directory_fails_by_name_but_not_in_the_report(mrisr, tmp_path, monkeypatch):
    write_scan(tmp_path / "in/a.nii")
    locked, scandir = write_scan(tmp_path / "in/Hidden_Name/b.nii").parent, os.scandir

    def refuse_locked(path):  # Permissions do not bind root, which runs containers' tests.
        if Path(path) == locked:
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    arguments = ("upscale", tmp_path / "in", tmp_path / "out", "--report", tmp_path / "all.html")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse_locked)
        outcome = mrisr(*arguments)
    assert (outcome.status, "Hidden_Name" in outcome.out) == (1, True)
    page = (tmp_path / "all.html").read_text()
    assert ("1 failed" in page, "Hidden" in page) == (True, False)
    assert mrisr(*arguments).status == 0
    assert "0 failed" in (tmp_path / "all.html").read_text()


def test_the_index_links_only_to_pages_that_exist(run_study, tmp_path):
    index = tmp_path / "out/index.html"
    for name in ("b.nii", "c.nii"):
        write_scan(tmp_path / "in" / name)
    write_scan(tmp_path / "in/mask.nii", (head(SHAPE) > 400).astype("uint8"))
    run_study(report=index)
    (tmp_path / "in/b.nii").unlink()
    for name in ("b", "c"):
        (tmp_path / f"out/index_files/{name}.nii.html").unlink()
    run_study(report=index, series="a.nii")
    links = re.findall(r'<a href="([^"#]+)"', index.read_text())
    assert [(index.parent / unquote(link)).exists() for link in links] == [True]


def test_a_report_never_replaces_another_programs_page(run_study, tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    (tmp_path / "notes_files").mkdir()
    with pytest.raises(mrisr_tf.InputError, match="never replaced"):
        run_study(report=tmp_path / "notes.html", overwrite=True)


def test_a_sidecar_is_not_given_to_an_image_of_another_format(run_study, tmp_path):
    write_scan(tmp_path / "out/a.mgz")
    assert "never replaced" in run_study(overwrite=True)
    assert not (tmp_path / "out/a.json").exists()


def test_a_degraded_scan_is_an_input_and_is_not_replaced(run_study, tmp_path):
    (tmp_path / "out").mkdir()
    mrisr_tf.degrade_file(tmp_path / "in/a.nii", tmp_path / "out/a.nii", factor=2)
    assert "never replaced" in run_study(overwrite=True)
    assert read_json(tmp_path / "out/a.json")["Operation"] == "degrade"


def test_open_runtimes_of_two_models_are_told_apart(run_study):
    fast, best = (Upscaler(model=open_runtime(name)) for name in ("fast", "best"))
    assert (run_study(fast), run_study(fast)) == ("upscaled", "up to date")
    assert "another input, model" in run_study(best)
