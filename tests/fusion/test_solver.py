"""The fused volume, against the head from which its stacks were cut."""

import nibabel as nib
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf import fuse_stacks, io
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.parameters import AcquisitionOptions
from mrisr_tf.fusion.resampling import Grid, sample_nearest
from mrisr_tf.fusion.stack import SliceOperator, Stack
from tests.fusion.simulation import (
    TISSUE_INTENSITY,
    add_lesion,
    average_stacks,
    compute_gain_db,
    make_pose,
    replace_values,
    simulate_stack,
)


def fuse_like(images, head):
    return fuse_stacks(images, like=head).get_fdata()


@pytest.mark.parametrize("degrees", [(0, 0, 0), (25, 10, 0)])
def test_forward_model_matches_an_independent_simulation(head, degrees):
    scan = io.load_image(simulate_stack(head, 1, tilt=make_pose(degrees), noise=0))
    acquisition = estimate_acquisition(scan, AcquisitionOptions(slice_thickness=8, estimate=False))
    stack = Stack.from_scan(scan, acquisition, index=0, name="")
    slices = SliceOperator(stack, Grid(head.shape, head.affine)).apply(head.get_fdata())
    is_inside = sample_nearest(np.ones(head.shape), Grid(head.shape, head.affine), stack.grid) > 0
    slices, expected = slices[is_inside], stack.restore_intensity(stack.slices)[is_inside]
    assert np.linalg.norm(slices - expected) < 0.03 * np.linalg.norm(expected)


def test_moved_and_oblique_stacks_beat_the_mean_of_motionless_ones(head, stacks):
    coronal = simulate_stack(head, 1, pose=make_pose((2, -1, 3), (1, -2, 1)))
    sagittal = simulate_stack(head, 0, tilt=make_pose((0, 10, 10)))
    result = fuse_like([stacks[0], coronal, sagittal], head)
    assert compute_gain_db(result, average_stacks(stacks, head), head) > 4
    assert result.min() >= 0


def test_parallel_stacks_with_shifted_slices_beat_their_mean(head, stacks):
    images = [stacks[0], simulate_stack(head, 2, tilt=make_pose(shift_mm=(0, 0, 4)))]
    assert compute_gain_db(fuse_like(images, head), average_stacks(images, head), head) > 1


def test_thick_slices_do_not_outvote_thin_ones(head, stacks):
    thin = simulate_stack(head, 2, spacing=1)
    assert compute_gain_db(fuse_like([stacks[0], thin], head), thin.get_fdata(), head) > -1


def test_lesion_in_the_gaps_of_all_but_one_stack_keeps_its_contrast_in_the_mean(head):
    marked, ball = add_lesion(head, (23.5, 23.5, 25.5), 4, TISSUE_INTENSITY)
    before, after = (
        [simulate_stack(image, axis, thickness=2) for axis in (2, 1, 0)] for image in (head, marked)
    )
    fused = fuse_like(after, head) - fuse_like(before, head)
    mean = average_stacks(after, head) - average_stacks(before, head)
    assert np.vdot(fused, ball) > np.vdot(mean, ball) > 0


def test_region_of_one_stack_is_its_upscaling_and_has_no_seam(head, stacks):
    result = fuse_like([stacks[0], stacks[1].slicer[:, :6]], head)
    upscaled = mrisr_tf.upscale(stacks[0], voxel_size=2).get_fdata()
    np.testing.assert_allclose(result[:, 30:], upscaled[:, 30:], atol=0.002 * TISSUE_INTENSITY)
    errors = [np.square(image - head.get_fdata()).sum((0, 2)) for image in (result, upscaled)]
    assert (errors[0][18:28] < 1.05 * errors[1][18:28]).all()


def test_default_grid_is_isotropic_and_holds_the_head_of_every_stack(head, stacks):
    result = fuse_stacks([stacks[0].slicer[..., 3:9], stacks[1]])
    np.testing.assert_allclose(result.affine[:3, :3], head.affine[:3, :3], atol=1e-4)
    assert result.shape[:2] == head.shape[:2]
    assert result.get_fdata().sum() == pytest.approx(head.get_fdata().sum(), rel=0.06)


def test_masked_background_stays_zero_and_nan_does_not_spread(head, stacks):
    masked = []
    for stack, value in zip(stacks[:2], (0, np.nan), strict=True):
        points = nib.affines.apply_affine(stack.affine, np.moveaxis(np.indices(stack.shape), 0, -1))
        masked.append(replace_values(stack, np.linalg.norm(points, axis=-1) > 28, value))
    result = fuse_like(masked, head)
    assert np.isfinite(result).all()
    assert not result[:6].any()
    assert result[18:30, 18:30, 18:30].min() > 0
