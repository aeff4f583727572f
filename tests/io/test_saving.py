import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mrisr_tf import io
from mrisr_tf._utils.cpus import limit_cpus
from mrisr_tf._utils.files import remove_path
from mrisr_tf.errors import InputError
from mrisr_tf.scan import Scan
from tests.io.samples import write_sample

OUTPUTS = ["a.nii", "b.nii.gz", "c.mgz", "d.nrrd", "e.hdr", "f.npy", "g.tif", "dicom"]
# Past the file size limit a write fails, as on a full disk.
FULL_DISK = """
import resource, sys
import numpy as np
from mrisr_tf import io
from mrisr_tf.errors import MrisrError
scan = io.load("classic")
scan = scan.replace_grid(np.random.default_rng(0).random((700, 700, 8), np.float32))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
for name in sys.argv[1:]:
    try:
        io.save(scan, f"out/{name}")
    except MrisrError as error:
        print(error)
"""
# Saves into directory 0, 1, ..., killed at the first, second, ... file that it opens or renames.
KILLED = """
import itertools, os, signal, sys
from dataclasses import replace
import numpy as np
from mrisr_tf import io
old = io.load("classic")
new = replace(old, voxels=old.voxels * 2, b_values=np.zeros(1))
for event_index in itertools.count():
    os.mkdir(str(event_index))
    path = f"{event_index}/{sys.argv[1]}"
    io.save(old, path, provenance={"Run": "old"})
    if not os.fork():
        events = itertools.count()
        def kill(event, _):
            if event in ("open", "os.rename", "os.remove") and next(events) == event_index:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        io.save(new, path, provenance={"Run": "new"})
        os._exit(0)
    status = os.wait()[1]
    print(status, flush=True)
    if not status:
        break
"""


def run_script(script, directory, *arguments):
    command = [sys.executable, "-B", "-c", script, *arguments]
    return subprocess.check_output(command, cwd=directory, text=True, timeout=100).splitlines()


def get_output_error(path, source, *, overwrite=True):
    with pytest.raises(InputError) as caught:
        io.check_output(path, source, overwrite=overwrite)
    return str(caught.value)


def test_a_full_disk_leaves_nothing(tmp_path):
    write_sample("classic", tmp_path)
    (tmp_path / "out").mkdir()
    messages = run_script(FULL_DISK, tmp_path, *OUTPUTS)
    assert len(messages) == len(OUTPUTS)
    assert all(re.fullmatch("Could not write .*: File too large.", message) for message in messages)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("name", ["out.nii.gz", "out.hdr", "out"])
def test_after_a_kill_an_image_is_whole_with_its_own_companions_or_absent(name, tmp_path):
    old = io.load(write_sample("classic", tmp_path))
    *killed, finished = run_script(KILLED, tmp_path, name)
    assert (set(killed), finished) == ({str(signal.SIGKILL.value)}, "0")
    seen = set()
    for event_index in range(len(killed) + 1):
        path = tmp_path / str(event_index) / name
        if not path.exists():
            seen.add("absent")
            continue
        is_new = '"new"' in io.get_sidecar_path(path).read_text()
        np.testing.assert_array_equal(io.load(path).voxels, old.voxels * (1 + is_new))
        assert (path.parent / "out.bval").exists() == is_new
        seen.add(is_new)
    assert seen == {False, "absent", True}


def test_many_runs_may_write_one_file_at_once(tmp_path):
    scan = io.load(write_sample("one.nii", tmp_path))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(io.save, [scan] * 16, [tmp_path / "out.nii.gz"] * 16))
    np.testing.assert_array_equal(io.load(tmp_path / "out.nii.gz").voxels, scan.voxels)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one.nii", "out.json", "out.nii.gz"]


def test_overwriting_leaves_no_stale_gradients_or_slices(tmp_path):
    scan = io.load(write_sample("classic", tmp_path))
    io.save(replace(scan, b_values=np.zeros(1)), tmp_path / "out")
    assert "--overwrite" in get_output_error(
        tmp_path / "out", tmp_path / "classic", overwrite=False
    )
    io.check_output(tmp_path / "out", tmp_path / "classic", overwrite=True)
    io.save(scan.replace_grid(scan.voxels[:, :, :3]), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["classic", "out", "out.json"]
    assert len(list((tmp_path / "out").iterdir())) == 3


@pytest.mark.parametrize("existing", ["out.hdr", "out.img", "out.json", "out.bvec"])
def test_an_existing_file_needs_overwrite(existing, tmp_path):
    (tmp_path / existing).touch()
    path, source = tmp_path / "out.hdr", tmp_path / "in.nii"
    assert f"{existing} already exists" in get_output_error(path, source, overwrite=False)
    io.check_output(path, source, overwrite=True)


def test_another_image_s_companions_are_never_replaced(tmp_path):
    write_sample("one.nii", tmp_path)
    (tmp_path / "one.bval").write_text("0")
    assert "share one.bval with one.nii" in get_output_error(
        tmp_path / "one.mgz", tmp_path / "in.nii"
    )
    io.check_output(tmp_path / "one.nii", tmp_path / "in.nii", overwrite=True)


def test_the_input_and_its_companions_are_never_replaced(tmp_path):
    source = write_sample("pair.img", tmp_path)
    (tmp_path / "link.nii").symlink_to(source)
    for name in ("pair.img", "pair.hdr", "link.nii"):
        assert "is the input" in get_output_error(tmp_path / name, source)
    assert "would share pair.json" in get_output_error(tmp_path / "pair.nii.gz", source)


def test_a_dicom_directory_never_replaces_other_files(tmp_path, monkeypatch):
    source = write_sample("classic", tmp_path)
    io.check_output(tmp_path / "classic.nii.gz", source, overwrite=False)
    assert "is the input" in get_output_error(source, source)
    assert "holds the input" in get_output_error(tmp_path, source)
    assert "not written by mrisr" in get_output_error(
        (write_sample("rle", tmp_path) / "IM0").rename(tmp_path / "a.dcm"), source
    )
    assert "holds other files" in get_output_error(tmp_path / "rle", source)
    (tmp_path / "empty").mkdir()
    io.check_output(tmp_path / "empty", source, overwrite=False)
    monkeypatch.chdir(tmp_path / "empty")
    assert "in use" in get_output_error(tmp_path / "empty", source)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("out.nii.gx", "end it with"),
        ("out.mat", "end it with"),
        ("nowhere/out.nii", "create it first"),
        ("nowhere/out", "create it first"),
    ],
)
def test_an_output_that_cannot_be_made_is_refused(name, cause, tmp_path):
    assert cause in get_output_error(tmp_path / name, tmp_path / "in.nii")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_full_disk_stops_a_streamed_series_at_once(name):
    volume, consumed = np.random.default_rng(0).random((256, 256, 16), np.float32), []
    volumes = (consumed.append(index) or volume for index in range(50))
    series = Scan(voxels=volume, affine=np.eye(4)).extend_to_series(50, lambda: volumes)
    with limit_cpus(2), pytest.raises(OSError, match="No space"):
        io.nifti.write(series, Path("/dev/full"), name)
    assert len(consumed) <= 3


@pytest.mark.parametrize("name", ["out.nii.gz", "out.hdr", "out"])
def test_the_companions_of_a_deleted_result_do_not_block_a_rerun(name, tmp_path):
    source, path = write_sample("classic", tmp_path), tmp_path / name
    scan = replace(io.load(source), b_values=np.zeros(1))
    io.save(scan, path, provenance={"Operation": "upscale", "Version": "1"})
    assert "already exists" in get_output_error(path, source, overwrite=False)
    assert "would share out.json" in get_output_error(tmp_path / "out.mgz", source, overwrite=False)
    for image in io.formats.get_image_files(path):
        remove_path(image)
    io.check_output(path, source, overwrite=False)


@pytest.mark.parametrize("name", ["out.nii", "out.img", "out"])
def test_the_checksum_covers_the_image_and_its_tables(name, tmp_path):
    scan = replace(io.load(write_sample("classic", tmp_path)), b_values=np.zeros(1))
    io.save(scan, tmp_path / name, checksum=True)
    stated = json.loads((tmp_path / "out.json").read_text())["OutputSHA256"]
    assert io.hash_output(tmp_path / name) == stated
    (tmp_path / "out.bval").write_text("5")
    assert io.hash_output(tmp_path / name) != stated


@pytest.mark.parametrize(("name", "text"), [("one.json", '{"TaskName": "a"}'), ("one.bval", "0")])
def test_converting_in_place_never_changes_the_source_s_companions(name, text, tmp_path):
    scan = io.load(write_sample("one.nii", tmp_path))
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"would share {name} with one.nii"):
        io.save(scan, tmp_path / "one.nrrd")
    assert (tmp_path / name).read_text() == text
    assert len(list(tmp_path.iterdir())) == 2


def test_an_output_that_was_not_fetched_needs_overwrite(tmp_path):
    path, source = tmp_path / "out.nii", tmp_path / "in.nii"
    path.symlink_to("annex/key")
    (tmp_path / "out.json").write_text('{"Operation": "upscale", "Version": "1"}')
    assert "dangling link" in get_output_error(path, source, overwrite=False)
    io.check_output(path, source, overwrite=True)
