from dataclasses import replace

import numpy as np
import pytest

from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.parameters import AcquisitionOptions
from mrisr_tf.evaluation.scoring import score_scan
from mrisr_tf.inference.data_consistency import measure_data_consistency_error
from mrisr_tf.inference.degrading import plan_degrading, run_degrading
from mrisr_tf.inference.passes import run_plan
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes import open_runtime
from mrisr_tf.scan import Scan
from tests.acquisition.stacks import simulate_stack
from tests.phantoms import folds, relative_error

SHARP = Scan(voxels=folds((40, 44, 48)), affine=np.eye(4), slice_axis=2, encoding="2D")
STACK = run_degrading(plan_degrading(SHARP, factor=(1, 1, 4)))


@pytest.fixture(scope="module")
def runtime():
    return open_runtime("fast")


def test_degrading_applies_the_slice_profile_and_states_its_thickness():
    assert relative_error(STACK.voxels, simulate_stack(SHARP.voxels, noise=0).voxels) < 0.003
    assert STACK.slice_thickness == 4


def test_two_side_views_are_averaged_and_stay_consistent(runtime):
    plan, fractions = plan_upscaling(STACK, voxel_size=1, side_view_count=2), []
    result = run_plan(plan, runtime, fractions.append)
    first = run_plan(plan_upscaling(STACK, voxel_size=1, side_view_count=1), runtime).voxels
    axes = plan.other_view.rows.axis, plan.other_view.columns.axis
    mirror = replace(plan.scan, voxels=np.flip(STACK.voxels, axes))
    other = replace(plan, scan=mirror, passes=[plan.other_view], other_view=None)
    second = np.flip(run_plan(other, runtime).voxels, axes)
    assert relative_error(first, second) > 1e-3
    assert relative_error(result.voxels, (first + second) / 2) < 1e-6
    assert measure_data_consistency_error(plan, result) < 1
    assert sum(fractions) == pytest.approx(1)


def test_a_far_coarser_side_view_is_left_out():
    stack = replace(STACK, affine=np.diag([3, 1, 4, 1.0]))
    plan = plan_upscaling(stack, factor=(1, 1, 4), side_view_count=2)
    assert (plan.passes[0].rows.axis, plan.other_view) == (1, None)


def test_stripes_are_corrected_only_through_plane_and_stay_in_the_forward_model(runtime):
    scales = np.float32(1 + 0.03 * (-1) ** np.arange(12))
    striped = STACK.replace_voxels(np.stack([STACK.voxels * scales] * 2, 3))
    plan = plan_upscaling(striped, voxel_size=1)
    result, expected = (
        run_plan(plan, runtime),
        run_plan(plan_upscaling(STACK, voxel_size=1), runtime),
    )
    assert all(relative_error(volume, expected.voxels) < 0.01 for volume in result.volumes)
    assert measure_data_consistency_error(plan, result) < 1
    np.testing.assert_allclose(plan.record()["SliceIntensityScales"], scales, atol=0.01)
    assert plan_upscaling(striped).slice_scales is None

    acquisition = estimate_acquisition(striped, AcquisitionOptions(stripe_correction=False))
    uncorrected = run_plan(plan_upscaling(striped, acquisition, voxel_size=1), runtime)
    assert relative_error(uncorrected.first_volume, expected.voxels) > 0.02


@pytest.mark.parametrize(("count", "spacing"), [(23, 6.5), (20, 6.4), (31, 4.4), (19, 7.7), (5, 8)])
def test_a_mirrored_margin_moves_no_slice_by_over_a_hundredth(count, spacing):
    scan = Scan(voxels=np.ones((4, 4, count), np.float32), affine=np.diag([1, 1, spacing, 1.0]))
    change = plan_upscaling(scan, voxel_size=1).changes[2]
    step = (change.old + change.old_margin) / (change.new + change.new_margin)
    assert abs(change.new * step - count) <= 0.01
    assert min(count, 6) <= change.old_margin <= count


@pytest.mark.parametrize(("encoding", "factor"), [("2D", (1, 1, 4)), ("2D", (2, 2, 3)), ("3D", 2)])
def test_evaluation_covers_the_third_axis(runtime, encoding, factor):
    scan = replace(SHARP, encoding=encoding)
    *baselines, model = score_scan(scan, "scan", factor, {"model": runtime}, ["cubic"])
    assert all(model.psnr_db > baseline.psnr_db for baseline in baselines)
