import subprocess
import sys
import threading
import time
import tracemalloc

import nibabel as nib
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf import io
from tests.jobs.study.scans import SHAPE, names_in, write_scan
from tests.phantoms import head


@pytest.fixture
def series(tmp_path):
    volumes = np.stack([head(SHAPE, seed) - 50 * seed for seed in range(4)], 3)
    return write_scan(tmp_path / "in" / "series.nii.gz", volumes)


@pytest.mark.parametrize("name", ["out.nii.gz", "out.nii", "out.mgz", "out.nrrd", "out.npy"])
def test_a_streamed_series_equals_the_one_in_memory(series, tmp_path, name):
    fractions = []
    mrisr_tf.upscale_file(series, tmp_path / name, progress=fractions.append)
    np.testing.assert_array_equal(io.load(tmp_path / name).voxels, mrisr_tf.upscale(series).dataobj)
    assert sum(fractions) == pytest.approx(1)


def test_degrading_and_studies_stream_too(series, tmp_path):
    mrisr_tf.degrade_file(series, tmp_path / "low.nii", factor=2)
    expected = mrisr_tf.degrade(series, factor=2).dataobj
    np.testing.assert_array_equal(nib.load(tmp_path / "low.nii").dataobj, expected)
    out = tmp_path / "out"
    mrisr_tf.upscale_study(series.parent, out, series="*", report=out / "index.html")
    expected = mrisr_tf.upscale(series).dataobj
    np.testing.assert_array_equal(nib.load(out / series.name).dataobj, expected)


def test_ctrl_c_stops_a_study_within_a_series_and_leaves_nothing(series, tmp_path):
    fractions = []

    def interrupt_midway(fraction):
        fractions.append(fraction)
        # Python delivers the signal to the main thread alone.
        if sum(fractions) > 0.4 and threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mrisr_tf.upscale_study(
            series.parent, tmp_path / "out", series="*", progress=interrupt_midway
        )
    assert names_in(tmp_path) == {"in/series.nii.gz"}


def test_a_plain_kill_within_a_series_leaves_nothing(tmp_path):
    volumes = np.repeat(head((64, 64, 8))[..., None], 400, 3).astype(np.float32)
    source = write_scan(tmp_path / "in.nii", volumes)
    command = [sys.executable, "-m", "mrisr_tf", "upscale", source, tmp_path / "out.nii.gz"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(f.stat().st_size for f in tmp_path.glob(".*")):
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 143
    assert list(tmp_path.iterdir()) == [source]


def test_no_array_holds_the_whole_series(tmp_path):
    volumes = np.repeat(head((32, 32, 16))[..., None], 100, 3).astype(np.float32)
    source = write_scan(tmp_path / "in.nii", volumes)
    mrisr_tf.degrade_file(source, tmp_path / "warm.nii", factor=2)
    tracemalloc.start()
    mrisr_tf.degrade_file(source, tmp_path / "out.nii", factor=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < volumes.nbytes / 2


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-2000], lambda data: data[:-8] + b"!!!!" + data[-4:]]
)
def test_damage_in_a_late_volume_is_named_and_leaves_nothing(mrisr, series, tmp_path, corrupt):
    series.write_bytes(corrupt(series.read_bytes()))
    outcome = mrisr("upscale", series, tmp_path / "out.nii.gz")
    assert outcome.status == 2
    assert f"{series} is cut off" in outcome.err
    assert names_in(tmp_path) == {"in/series.nii.gz"}
