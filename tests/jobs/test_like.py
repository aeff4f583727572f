import math

import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_from_to
from scipy.spatial.transform import Rotation

import mrisr_tf
from mrisr_tf import io
from mrisr_tf.fusion.resampling import Grid
from mrisr_tf.jobs.like import choose_voxel_size
from tests.jobs.study.scans import SHAPE, read_json, write_scan
from tests.phantoms import acquire, gain_db, head, nifti, relative_error, zero_fill


@pytest.fixture
def scan(tmp_path):
    return write_scan(tmp_path / "in.nii", acquire(head((40, 48, 3)), SHAPE))


def test_the_grid_of_an_upscaled_image_needs_no_resampling(mrisr, scan, tmp_path):
    mrisr("upscale", scan, tmp_path / "x2.nii", "--factor", 2)
    assert mrisr("upscale", scan, tmp_path / "out.nii", "--like", tmp_path / "x2.nii").status == 0
    assert (tmp_path / "out.nii").read_bytes() == (tmp_path / "x2.nii").read_bytes()


def test_a_cropped_and_reoriented_grid_gets_the_same_voxels(mrisr, scan, tmp_path):
    expected = (
        mrisr_tf.upscale(scan).slicer[4:30, 6:].as_reoriented(np.array([[2, 1], [0, -1], [1, 1]]))
    )
    nib.save(expected, tmp_path / "like.nii")
    outcome = mrisr("upscale", scan, tmp_path / "out.nii", "--like", tmp_path / "like.nii")
    assert "resampled once" in outcome.err
    result = nib.load(tmp_path / "out.nii")
    for affine in (result.get_sform(), result.get_qform()):
        np.testing.assert_allclose(affine, expected.affine, atol=1e-3)
    assert relative_error(result.get_fdata(), expected.get_fdata()) < 1e-4
    assert read_json(tmp_path / "out.json")["Resampled"]


def test_a_rotated_grid_keeps_the_gain():
    fine_affine = np.diag([1.0, 1, 6, 1])
    target = nifti(head((64, 64, 3)), fine_affine)
    coarse_affine = fine_affine @ nib.affines.from_matvec(np.diag([2.0, 2, 1]), [0.5, 0.5, 0])
    scan = nifti(acquire(target.get_fdata(), (32, 32, 3)), coarse_affine)
    rotation = Rotation.from_euler("z", 20, degrees=True).as_matrix()
    like = nifti(
        np.zeros((44, 44, 3)), nib.affines.from_matvec(rotation, [18.3, 4.2, 0]) @ fine_affine
    )
    baseline = nifti(zero_fill(scan.get_fdata(), target.shape), fine_affine)
    images = (mrisr_tf.upscale(scan), baseline, target)
    resampled = [resample_from_to(image, like, order=5, mode="reflect") for image in images]
    # Only voxels whose centres lie in the field of view are compared.
    is_inside = resample_from_to(target, like, order=0).get_fdata()[..., 1:2].repeat(3, 2) > 0
    expected, *references = (image.get_fdata()[is_inside] for image in resampled)
    result = mrisr_tf.upscale(scan, like=like).get_fdata()[is_inside]
    assert gain_db(result, *references) > gain_db(expected, *references) - 0.1 > 0.2


def test_a_diffusion_series_keeps_its_directions_in_the_scanner(scan, tmp_path):
    series = write_scan(tmp_path / "dwi.nii", np.stack([head(SHAPE), head(SHAPE) / 2], -1))
    (tmp_path / "dwi.bval").write_text("0 1000\n")
    (tmp_path / "dwi.bvec").write_text("0 0\n0 1\n0 0\n")
    nib.save(nib.load(scan).as_reoriented([[1, 1], [2, 1], [0, 1]]), tmp_path / "like.nii")
    mrisr_tf.upscale_file(series, tmp_path / "out.nii", like=tmp_path / "like.nii")
    first, second = np.moveaxis(nib.load(tmp_path / "out.nii").get_fdata(), 3, 0)
    assert first.shape == (3, 20, 24)
    assert relative_error(2 * second, first) < 1e-3
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.bvec")[:, 1], [0, 0, 1], atol=1e-5)


def test_a_map_keeps_its_range_on_a_shifted_grid(scan):
    image = nib.load(scan)
    probability = nifti(np.clip(image.get_fdata() / 700, 0.1, 1), image.affine)
    like = nifti(
        image.get_fdata(), image.affine @ nib.affines.from_matvec(np.eye(3), [0.4, 0.4, 0])
    )
    result = mrisr_tf.upscale(probability, like=like, image_type="map").get_fdata()
    assert (result.min(), result.max()) == pytest.approx((0.1, 1))


def test_grids_that_cannot_be_aligned_are_refused(scan):
    image = nib.load(scan)
    distant = nifti(image.get_fdata(), nib.affines.from_matvec(np.eye(3), [500, 0, 0]))
    with pytest.raises(mrisr_tf.InputError, match="outside"):
        mrisr_tf.upscale(image, like=distant)
    with pytest.raises(mrisr_tf.InputError, match="no scanner coordinates"):
        mrisr_tf.upscale(image, like=image.get_fdata())
    assert mrisr_tf.upscale(image.get_fdata(), like=np.zeros((30, 30, 3))).shape == (30, 30, 3)


def test_a_small_fine_grid_does_not_make_the_whole_scan_that_fine(scan):
    loaded = io.load(scan)
    sizes = choose_voxel_size(loaded, Grid((8, 8, 8), np.diag([0.01, 0.01, 0.01, 1])))
    assert math.prod(loaded.voxel_size * loaded.shape / sizes) <= 2**26
