"""Scans are zero-filled from slightly different matrices, to stand for an estimator's scatter."""

import nibabel as nib
import pytest

import mrisr_tf
from tests.jobs.study.scans import read_json, write_bids, write_scan
from tests.phantoms import acquire, folds, with_noise, zero_fill


@pytest.fixture(scope="module")
def volumes():
    """By acquired lines."""
    sharp = abs(with_noise(folds((160, 160, 3)), 8))
    return {n: zero_fill(acquire(sharp, (n, n, 3)), (160, 160, 3)) for n in (60, 100, 102)}


def read_shapes(directory):
    return [nib.load(path).shape for path in sorted(directory.rglob("*.nii*"))]


def test_alone_the_scans_get_different_grids(volumes, tmp_path):
    paths = [write_scan(tmp_path / f"{lines}.nii", volumes[lines]) for lines in (100, 102)]
    assert len({mrisr_tf.inspect_acquisition(path).acquired_matrix for path in paths}) == 2


def test_echoes_get_one_description_and_another_contrast_its_own(volumes, tmp_path):
    for name, lines in (("gre_e1", 100), ("gre_e2", 102), ("tse", 60)):
        write_scan(tmp_path / f"in/{name}.nii", volumes[lines])
    mrisr_tf.upscale_study(tmp_path / "in", tmp_path / "out")
    first, second, other = (read_json(p)["Band"] for p in sorted((tmp_path / "out").glob("*.json")))
    assert first == second != other


def test_tasks_of_a_job_array_share_a_grid_unless_the_voxels_contradict_it(volumes, tmp_path):
    root = tmp_path / "raw"
    for label, lines in (("1", 100), ("2", 102), ("3", 60)):
        write_scan(root / f"sub-{label}/anat/sub-{label}_T2w.nii", volumes[lines])
    for label in "213":
        mrisr_tf.upscale_study(write_bids(root), tmp_path / "out", participants=label)
    first, second, third = read_shapes(tmp_path / "out")
    assert first == second != third


def test_a_repeat_that_is_added_later_gets_the_first_ones_grid(volumes, tmp_path):
    for name, lines in (("p2_T2", 100), ("p1_T2", 102)):
        write_scan(tmp_path / f"in/{name}.nii", volumes[lines])
        mrisr_tf.upscale_study(tmp_path / "in", tmp_path / "out")
    first, second = read_shapes(tmp_path / "out")
    assert first == second


def test_masks_with_their_scans_names_do_not_shape_the_protocol(volumes, tmp_path):
    for subject, lines in (("p1", 100), ("p2", 102)):
        write_scan(tmp_path / f"in/{subject}/image/t2.nii", volumes[lines])
    expected = [
        one.record["Band"] for one in mrisr_tf.upscale_study(tmp_path / "in", tmp_path / "a")
    ]
    for rater in range(3):
        mask = (volumes[100] > volumes[100].mean() + rater).astype("uint8")
        write_scan(tmp_path / f"in/p1/rater{rater}/t2.nii", 100 * mask)
    outcomes = mrisr_tf.upscale_study(tmp_path / "in", tmp_path / "b")
    first, second = (one.record["Band"] for one in outcomes if "Band" in one.record)
    assert first == second
    assert first == pytest.approx(expected[0], rel=0.02)
