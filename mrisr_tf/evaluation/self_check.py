"""Scoring a model on a scan that has no ground truth, against measured data that it did not see."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mrisr_tf.acquisition.band import crop_to_band, select_signal_volumes
from mrisr_tf.evaluation.baselines import ZERO_FILLING
from mrisr_tf.evaluation.metrics import compute_psnr
from mrisr_tf.evaluation.scoring import degrade_and_restore
from mrisr_tf.inference.axis_changes import plan_slice_change
from mrisr_tf.inference.degrading import measure_volume
from mrisr_tf.inference.passes import run_plan
from mrisr_tf.inference.plan import Plan, plan_upscaling
from mrisr_tf.runtimes import Runtime
from mrisr_tf.scan import Scan, replace_nonfinite

_MIN_KEPT_COUNT = 4
# New voxels for each slice spacing. It is even, so that a left-out slice covers whole voxels.
_VOXELS_PER_SLICE = 4


@dataclass(frozen=True)
class SelfCheck:
    """The PSNR in dB of the `baseline` method and of the model, with part of a scan `left_out`."""

    left_out: Literal["every second slice", "the outer k-space lines"]
    baseline: Literal["cubic interpolation", "zero-filling"]
    baseline_db: float
    restored_db: float

    @property
    def gain_db(self) -> float:
        """The model's PSNR above that of the baseline."""
        return self.restored_db - self.baseline_db


def run_self_check(plan: Plan, runtime: Runtime) -> SelfCheck | None:
    """Leave out part of the first volume that holds signal, and predict it from the rest.

    Args:
        plan: The upscaling to check. Slices are left out if it restores across them.
        runtime: The model.

    Returns:
        The scores, or None if the model is not used or the scan is blank or too small.
    """
    (scan,) = select_signal_volumes([plan.scan], max_count=1)
    scan = scan.replace_voxels(replace_nonfinite(scan.voxels))
    if not plan.passes or not scan.voxels.any():
        return None
    if plan.slice_profile_mm and scan.shape[scan.find_slice_axis()] >= 2 * _MIN_KEPT_COUNT - 1:
        return _predict_slices(plan, scan, runtime)
    return _predict_lines(plan, scan, runtime)


def _predict_slices(plan: Plan, scan: Scan, runtime: Runtime) -> SelfCheck | None:
    from scipy.interpolate import CubicSpline  # Slow to import.

    acquisition, axis = plan.acquisition, scan.find_slice_axis()
    slices = np.moveaxis(scan.voxels / plan.broadcast_slice_scales(), axis, 0)
    kept, left_out = slices[::2], slices[1:-1:2]
    sparse = replace(
        scan,
        voxels=np.moveaxis(kept, 0, axis),
        affine=scan.affine * np.where(np.arange(4) == axis, 2, 1),
    )
    acquisition = replace(
        acquisition, acquired_matrix=sparse.shape, slice_scales=None, series_type=None
    )
    factor = [2 * _VOXELS_PER_SLICE if other == axis else 1 for other in range(3)]
    restored = run_plan(
        plan_upscaling(sparse, acquisition, factor=factor, side_view_count=1), runtime
    )

    # The sparse stack's field of view reaches half a slice further at each end.
    overhang = _VOXELS_PER_SLICE // 2
    fine = np.moveaxis(restored.voxels, axis, 0)[overhang:-overhang]
    width = (acquisition.slice_fwhm_mm or 0) / scan.voxel_size[axis]
    matrix = plan_slice_change(0, 2 * len(kept) - 1, len(fine), width=width).make_sampling_matrix()
    predicted = measure_volume(fine, {0: matrix[1::2]}, signed=True)
    interpolated = CubicSpline(np.arange(len(kept)), kept)(np.arange(len(left_out)) + 0.5)

    is_scored = np.all([v != acquisition.mask_value for v in (kept[:-1], left_out, kept[1:])], 0)
    if not left_out[is_scored].any():
        return None
    scores = (compute_psnr(v[is_scored], left_out[is_scored]) for v in (interpolated, predicted))
    return SelfCheck("every second slice", "cubic interpolation", *scores)


def _predict_lines(plan: Plan, scan: Scan, runtime: Runtime) -> SelfCheck | None:
    scan = scan.replace_voxels(scan.voxels / np.abs(scan.voxels).max())  # An FFT could overflow.
    truth = crop_to_band(scan, plan.bands)  # A zero-filled scan holds no truth beyond its band.
    factors, axes = np.ones(3), truth.find_fourier_axes()
    factors[axes] = np.maximum(np.divide(plan.shape, plan.bands), 1)[axes]
    factors[truth.shape / factors < _MIN_KEPT_COUNT] = 1
    if np.array_equal(np.rint(truth.shape / factors), truth.shape):
        return None
    _, results = degrade_and_restore(truth, factors.tolist(), {"model": runtime})
    scores = {name: compute_psnr(image, truth.voxels) for name, image in results}
    return SelfCheck(
        "the outer k-space lines", "zero-filling", scores[ZERO_FILLING], scores["model"]
    )
