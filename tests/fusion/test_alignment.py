"""Registration, intensity matching, outliers and refusals, none of which needs the network."""

import nibabel as nib
import numpy as np
import pytest

from mrisr_tf import InputError, io
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.fusion.alignment import align_stacks
from mrisr_tf.fusion.stack import Stack
from tests.fusion.simulation import (
    TISSUE_INTENSITY,
    make_head,
    make_pose,
    measure_pose_error,
    replace_values,
    simulate_stack,
)


def align_images(*images):
    scans = map(io.load_image, images)
    return align_stacks(
        [
            Stack.from_scan(scan, estimate_acquisition(scan), index=index, name=f"Stack {index}")
            for index, scan in enumerate(scans)
        ]
    )


def test_motion_of_15_degrees_and_15_mm_and_shading_are_recovered():
    head = make_head(80, 1.25)  # Its slices are 5 mm thick.
    pose = make_pose((9, -8, 9), (9, -9, 8))
    moved = simulate_stack(head, 1, pose=pose)
    shading = 3 * np.exp(np.linspace(-0.3, 0.3, moved.shape[0]))[:, None, None]
    first, second = align_images(
        simulate_stack(head, 2), replace_values(moved, ..., moved.get_fdata() * shading)
    )
    assert measure_pose_error(second.pose, pose, head) < 0.3
    is_tissue = moved.get_fdata() > 0.5 * TISSUE_INTENSITY
    ratios = first.restore_intensity(second.scan.voxels)[is_tissue] / moved.get_fdata()[is_tissue]
    assert np.percentile(np.abs(ratios - 1), 90) < 0.04


def test_odd_and_even_slices_that_moved_apart_get_their_own_poses(head, stacks):
    pose = make_pose((3, 0, 3), (2, 0, 2))
    moved = simulate_stack(head, 2, pose=pose).get_fdata()[..., 1::2]
    aligned = align_images(replace_values(stacks[0], np.s_[..., 1::2], moved), *stacks[1:])
    assert [stack.slice_selection for stack in aligned] == ["even", "odd", "all", "all"]
    for stack, expected in zip(aligned, (np.eye(4), pose, np.eye(4), np.eye(4)), strict=True):
        assert measure_pose_error(stack.pose, expected, head) < 0.8  # A tenth of a slice.


@pytest.mark.parametrize("noise_level", [0.01, 0.6])
def test_only_the_spoiled_slice_is_replaced(stacks, noise_level):
    noise = np.random.default_rng(0).rayleigh(noise_level * TISSUE_INTENSITY, (48, 48))
    first, second = align_images(replace_values(stacks[0], np.s_[..., 5], noise), stacks[1])
    assert (first.rejected_slices, second.rejected_slices) == ((5,), ())
    error = first.restore_intensity(first.slices[..., 5]) - stacks[0].get_fdata()[..., 5]
    assert np.linalg.norm(error) < 0.3 * np.linalg.norm(noise - stacks[0].get_fdata()[..., 5])


def test_flow_ghost_is_outvoted_and_a_small_bright_lesion_is_not(stacks):
    ghost, lesion = np.s_[16:20, 10:38, 4], np.s_[28:31, 22:25, 7]
    axial = stacks[0]
    for region in (ghost, lesion):
        axial = replace_values(axial, region, axial.get_fdata()[region] + TISSUE_INTENSITY)
    first, *others = align_images(axial, *stacks[1:])
    assert first.reliability[ghost].max() < 0.1
    assert first.reliability[lesion].min() == 1
    assert all(stack.reliability.mean() > 0.99 for stack in others)


def test_stack_that_overlaps_only_a_later_one_is_aligned_through_it(head, stacks):
    pose = make_pose(shift_mm=(5, 0, 0))
    upper = simulate_stack(head, 2, pose=pose).slicer[..., 6:]
    aligned = align_images(stacks[0].slicer[..., :6], upper, stacks[1])
    assert [stack.index for stack in aligned] == [0, 1, 2]
    assert measure_pose_error(aligned[1].pose, pose, head) < 2  # A quarter of a slice.


def test_somewhat_different_contrast_is_accepted(head, stacks):
    _, second = align_images(
        stacks[0], replace_values(stacks[1], ..., stacks[1].get_fdata() ** 0.7)
    )
    assert measure_pose_error(second.pose, np.eye(4), head) < 0.8


def test_different_contrast_is_refused(head, stacks):
    volume = head.get_fdata()
    inverted = replace_values(head, np.s_[11:37, 8:40, 10:38], 700 - volume[11:37, 8:40, 10:38])
    with pytest.raises(InputError, match="Stack 1 and Stack 0 have different contrasts"):
        align_images(stacks[0], simulate_stack(inverted, 1))


def test_different_head_is_refused_even_among_matching_stacks(stacks):
    with pytest.raises(InputError, match="Stack 2 and Stack 0 show different heads"):
        align_images(*stacks[:2], simulate_stack(make_head(seed=1), 0))


def test_failed_alignment_is_refused(head, stacks):
    with pytest.raises(InputError, match="alignment failed"):
        align_images(stacks[0], simulate_stack(head, 1, pose=make_pose((0, 0, 180))))


def test_stacks_that_do_not_overlap_are_refused(stacks):
    distant = nib.Nifti1Image(stacks[1].dataobj, make_pose(shift_mm=(0, 0, 1e5)) @ stacks[1].affine)
    with pytest.raises(InputError, match="do not overlap"):
        align_images(stacks[0], distant)


def test_empty_stack_is_refused(stacks):
    with pytest.raises(InputError, match="Stack 1 is uniform"):
        align_images(stacks[0], replace_values(stacks[1], ..., 0))
