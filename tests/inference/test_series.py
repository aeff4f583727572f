"""Series that are analysed voxel by voxel must not get more noise than interpolation gives."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from mrisr_tf.inference.description import describe_plan
from mrisr_tf.inference.passes import run_plan
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes import open_runtime
from mrisr_tf.scan import Scan
from tests.phantoms import head, relative_error, resample

TRUTH = head((64, 72, 1))
NOISE = np.random.default_rng(0).normal(0, 25, (32, 36, 1, 10, 2)) @ (1, 1j)
VOLUMES = np.abs(resample(TRUTH, (32, 36, 1))[..., None] + NOISE).astype("f")
SERIES = Scan(voxels=VOLUMES, affine=np.diag([2, 2, 4, 1.0]))
CUBIC = ndimage.zoom(VOLUMES, (2, 2, 1, 1), mode="nearest", grid_mode=True).clip(0)


def test_a_time_series_is_interpolated_unless_it_is_denoised():
    plan = plan_upscaling(SERIES)
    assert relative_error(run_plan(plan, open_runtime("fast")).voxels, CUBIC) < 1e-4
    assert plan.record()["Interpolation"] == "cubic"
    assert "temporal SNR" in describe_plan(plan)[-1]
    assert plan_upscaling(SERIES, denoise=True).passes
    assert plan_upscaling(replace(SERIES, voxels=VOLUMES[..., :4])).passes


def test_isotropic_diffusion_varies_no_more_between_directions_than_by_cubic_interpolation():
    plan = plan_upscaling(replace(SERIES, b_values=np.full(10, 1000.0)))
    result, tissue = run_plan(plan, open_runtime("fast")).voxels, TRUTH > 400
    assert result[tissue].std(1).mean() < CUBIC[tissue].std(1).mean()
    assert relative_error(result.mean(3), TRUTH) < relative_error(CUBIC.mean(3), TRUTH)
    assert "--voxel-size" not in " ".join(describe_plan(plan))


def test_many_echoes_or_contrasts_are_no_time_series():
    decay = np.exp(-0.05 * np.arange(10), dtype="f")
    assert plan_upscaling(replace(SERIES, voxels=VOLUMES * decay)).passes
    assert plan_upscaling(replace(SERIES, fields={"InversionTime": list(range(10))})).passes
    assert not plan_upscaling(replace(SERIES, fields={"EchoTime": [0.03] * 10})).passes
    settling = np.float32(1 + 0.3 ** np.arange(1, 11))
    assert not plan_upscaling(replace(SERIES, voxels=VOLUMES * settling)).passes
