"""Resampling between grids, against analytic images and SciPy."""

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mrisr_tf.fusion.resampling import Grid, Resampler, resample_volume
from mrisr_tf.jobs.like import resample_to_grid
from mrisr_tf.scan import Scan


def make_grid(shape, voxel_size, rotation_degrees=(0, 0, 0)):
    matrix = Rotation.from_rotvec(rotation_degrees, degrees=True).as_matrix() * voxel_size
    return Grid(shape, from_matvec(matrix, -matrix @ (np.array(shape) - 1) / 2))


def sample_wave_packet(grid):
    """A wave of 0.3 cycles/mm under a Gaussian window."""
    points = apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    wave = np.cos(points @ (1.5, 0.8, -0.8) + 1)
    return (wave * np.exp(-np.square(points).sum(-1) / 32)).astype(np.float32)


@pytest.mark.parametrize(
    "rotation", [(0, 0, 0), (3, -2, 4), (20, 10, -15), (0, 95, 0), (70, 70, 60)]
)
def test_fine_detail_is_kept_better_than_by_cubic_splines(rotation):
    source, target = make_grid((36, 38, 40), (1, -1, 1)), make_grid((30, 33, 31), 0.9, rotation)
    volume, expected = sample_wave_packet(source), sample_wave_packet(target)
    matrix = np.linalg.solve(source.affine, target.affine)
    spline = ndimage.affine_transform(volume, matrix, output_shape=target.shape)
    error = np.abs(Resampler(source, target).apply(volume) - expected).max()
    assert error < 0.5 * np.abs(spline - expected).max()


@pytest.mark.parametrize("rotation", [(0, 0, 0), (10, 80, -5), (100, 5, 20)])
def test_adjoint_satisfies_the_inner_product_identity(rotation):
    rng = np.random.default_rng(0)
    source, target = make_grid((9, 10, 11), 1), make_grid((8, 7, 12), 1.1, rotation)
    resampler = Resampler(source, target, rng.random((3, 12)))
    volume, slices = rng.random(source.shape, np.float32), rng.random((8, 7, 3), np.float32)
    assert np.vdot(resampler.apply(volume), slices) == pytest.approx(
        np.vdot(volume, resampler.apply_adjoint(slices)), rel=1e-4
    )


def test_cropping_and_reorienting_copy_the_voxels():
    volume = np.random.default_rng(0).random((8, 9, 10), np.float32)
    source = make_grid(volume.shape, (1, 2, 3), (10, 20, 30))
    change = np.array([[0, 0, -1, 7], [1, 0, 0, 2], [0, 1, 0, 0], [0, 0, 0, 1]])
    result = resample_volume(volume, source, Grid((5, 12, 8), source.affine @ change))
    np.testing.assert_allclose(result[:, :10], volume[::-1, 2:7].transpose(1, 2, 0), atol=1e-5)
    assert not result[:, 10:].any()


def test_masked_background_stays_zero_and_nan_does_not_spread():
    volume = np.pad(np.ones((8, 8, 8), np.float32), 4)
    volume[8, 8, 8] = np.nan
    result = resample_volume(volume, make_grid(volume.shape, 1), make_grid((16,) * 3, 1, (0, 0, 9)))
    assert np.isnan(result).sum() == 1
    assert np.nanmin(result) == 0
    assert not result[:3].any()


def test_series_gets_the_b_vectors_and_fields_of_the_new_axes():
    scan = Scan(
        voxels=np.ones((4, 4, 4, 2), np.float32) * np.float32([1, 2]),
        affine=make_grid((4, 4, 4), (-1, 1, 1)).affine,
        b_vectors=np.array([[0.0, 0], [1, 0], [0, 1]]),
        fields={"EchoTime": 0.1, "PhaseEncodingDirection": "j"},
    )
    grid = make_grid((4, 4, 4), (-1, 1, 1), (90, 0, 0))
    result = resample_to_grid(scan, grid, keeps_range=False)
    np.testing.assert_allclose(result.voxels, scan.voxels, atol=1e-5)
    np.testing.assert_allclose(result.b_vectors, [[0, 0], [0, 1], [-1, 0]], atol=1e-9)
    assert result.fields == {"EchoTime": 0.1}
