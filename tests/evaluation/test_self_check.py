import numpy as np
import pytest

from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.parameters import AcquisitionOptions
from mrisr_tf.evaluation.self_check import run_self_check
from mrisr_tf.inference.description import list_warnings
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes import open_runtime
from tests.acquisition.stacks import make_texture, simulate_stack
from tests.phantoms import folds

STACK = simulate_stack(folds((40, 44, 60)), spacing=3, slice_thickness=3)


def make_plan(stack, **options):
    acquisition = estimate_acquisition(stack, AcquisitionOptions(**options))
    return plan_upscaling(stack, acquisition, voxel_size=1)


def test_left_out_slices_are_predicted_better_than_by_cubic_interpolation():
    check = run_self_check(make_plan(STACK), open_runtime("fast"))
    assert (check.left_out, check.baseline) == ("every second slice", "cubic interpolation")
    assert check.gain_db > 0


def test_a_far_too_wide_profile_scores_lower():
    right, wrong = (
        run_self_check(make_plan(STACK, slice_thickness=thickness), open_runtime("fast")).gain_db
        for thickness in (3, 10)
    )
    assert wrong < right - 0.3


def test_the_check_fails_for_a_model_that_invents_detail():
    class NoisyRuntime:
        spec = open_runtime("fast").spec

        def run_slices(self, *arguments):
            for batch in open_runtime("fast").run_slices(*arguments):
                yield batch * np.random.default_rng(0).normal(1, 0.3, batch.shape).astype("f")

    assert run_self_check(make_plan(STACK), NoisyRuntime()).gain_db < 0


@pytest.mark.parametrize(("thickness", "count"), [(None, 0), (2, 0), (3.5, 0), (5, 1), (9, 1)])
def test_a_slice_thickness_that_the_voxels_contradict_gets_a_warning(thickness, count):
    plan = make_plan(simulate_stack(make_texture(), width=0.7), slice_thickness=thickness)
    assert len(list_warnings(plan)) == count


def test_the_check_of_a_denoised_time_series_scores_the_model():
    series = STACK.replace_voxels(np.stack([STACK.voxels] * 8, 3))
    checks = [
        run_self_check(plan_upscaling(scan, voxel_size=1, denoise=True), open_runtime("fast"))
        for scan in (series, STACK)
    ]
    assert checks[0].gain_db == pytest.approx(checks[1].gain_db, abs=0.01)
