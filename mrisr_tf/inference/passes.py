"""Carrying out a plan on a runtime: one volume, from its stored values to the result's."""

from collections.abc import Callable

import numpy as np

from mrisr_tf.acquisition.forward_model import interpolate_spline
from mrisr_tf.acquisition.image_type import is_signed
from mrisr_tf.acquisition.noise import estimate_noise
from mrisr_tf.acquisition.parameters import Acquisition
from mrisr_tf.acquisition.support import fill_mask, find_mask
from mrisr_tf.errors import MrisrError
from mrisr_tf.grid import get_nearest_indices
from mrisr_tf.inference.plan import Plan
from mrisr_tf.inference.planes import run_pass
from mrisr_tf.runtimes.base import Runtime
from mrisr_tf.scan import Scan, ScanBase, Voxels, replace_nonfinite

Progress = Callable[[float], None]

# Estimates vary by less than this, so the volumes of a steady series are all treated alike.
_MIN_NOISE_RATIO = 0.5
# Beyond 2 to the power of plus or minus this, the model's sums could leave float32's range.
_MAX_EXPONENT = 60
# A mirror doubles what touches a cut edge, and the model sharpens that into false spots. This much
# smoothing removes most of them, and costs 0.03 dB at the edge.
_CUT_EDGE_SMOOTHING = 0.2


def run_plan(plan: Plan, runtime: Runtime, progress: Progress = lambda fraction: None) -> Scan:
    """Return the upscaled scan, in memory.

    Args:
        plan: The result of `plan_upscaling`.
        runtime: The model.
        progress: Called with each further fraction of the work that is done.
    """
    return run_streamed(plan, runtime, progress).load_voxels()


def run_streamed(plan: Plan, runtime: Runtime, progress: Progress) -> ScanBase:
    """Return `run_plan`'s result, but upscale a `VolumeSeries`' later volumes as they are read."""
    return plan.scan.map_volumes(lambda v: _upscale_volume(plan, runtime, v, progress))


def _upscale_volume(plan: Plan, runtime: Runtime, source: Voxels, progress: Progress) -> Voxels:
    """Return the volume `source` on the plan's grid.

    Where aims conflict, a mask keeps its value, then values keep their range, then the acquired
    k-space is kept.
    """
    acquisition = plan.acquisition
    signed = is_signed_volume(acquisition, source)
    volume, mask = fill_support(acquisition, source, voxel_size=plan.scan.voxel_size, signed=signed)
    low, high = float(volume.min()), float(volume.max())
    exponent = int(np.frexp(max(high, -low))[1])
    exponent *= abs(exponent) > _MAX_EXPONENT
    noise = np.ldexp(_get_noise_tolerance(plan, source), -exponent)
    if exponent:
        volume = np.ldexp(volume, -exponent)
    if plan.slice_scales:
        volume = volume / plan.broadcast_slice_scales()
    if low < 0 and not signed and plan.passes:
        volume = volume.clip(0)

    if plan.passes:
        target = _run_passes(plan, runtime, volume, progress, signed=signed, noise=noise)
        _smooth_cut_edges(plan, target)
    else:
        target = np.array(interpolate_spline(volume, plan.shape, order=3), np.float32, order="F")
        if plan.is_interpolation and not signed:
            target.clip(0, out=target)

    if not np.isfinite([target.min(), target.max()]).all():
        raise MrisrError("The model returned NaN or infinity for finite input; check its weights.")
    if exponent:
        limit = float(np.finfo(np.float32).max)
        target[...] = np.ldexp(target, exponent, dtype=np.float64).clip(-limit, limit)
    if acquisition.image_type == "map":
        known = source[np.isfinite(source) if mask is None else np.isfinite(source) & ~mask]
        target.clip(known.min(initial=high), known.max(initial=low), out=target)
    if mask is not None:
        _apply_mask(plan, mask, target)
    return target


def is_signed_volume(acquisition: Acquisition, volume: Voxels) -> bool:
    """Return whether the negative values of `volume` are data, and not undershoot to clip."""
    if acquisition.image_type == "map":
        return bool(replace_nonfinite(volume).min() < 0)
    if acquisition.sources["image_type"] in ("option", "header"):
        return acquisition.image_type == "signed"
    return is_signed(volume)  # A later volume of a series can be a difference image.


def fill_support(
    acquisition: Acquisition, volume: Voxels, *, voxel_size: np.ndarray, signed: bool
) -> tuple[Voxels, np.ndarray | None]:
    """Return `volume` with its mask and any NaN filled in, and that mask if there is one."""
    if acquisition.mask_value is None and np.isfinite(volume).all():
        return volume, None
    value = acquisition.mask_value or 0
    mask = find_mask(volume, value, slice_axis=acquisition.slice_axis, is_signed=signed)
    return fill_mask(volume, mask, value=value, voxel_size=voxel_size), mask


def _smooth_cut_edges(plan: Plan, target: Voxels) -> None:
    """Move the outermost voxels of each restored cut axis towards their inner neighbours."""
    for axis in plan.acquisition.cut_axes:
        if plan.shape[axis] > plan.bands[axis]:
            planes = np.moveaxis(target, axis, 0)
            planes[[0, -1]] += _CUT_EDGE_SMOOTHING * (planes[[1, -2]] - planes[[0, -1]])


def _apply_mask(plan: Plan, mask: np.ndarray, target: Voxels) -> None:
    """Give the mask's value to each voxel of `target` whose centre lies in `mask`."""
    x, y, z = map(get_nearest_indices, mask.shape, plan.shape, plan.scan.orientation[:, 1])
    planes = mask.T.take(x, 2).take(y, 1)  # In the order of the output's memory.
    for plane, index in zip(target.T, z, strict=True):
        np.putmask(plane, planes[index], plan.acquisition.mask_value or 0)


def _run_passes(
    plan: Plan, runtime: Runtime, volume: Voxels, progress: Progress, *, signed: bool, noise: float
) -> Voxels:
    run_count = (len(plan.passes) + (plan.other_view is not None)) * plan.scan.volume_count
    shape = list(volume.shape)
    for step in plan.passes:
        shape[step.rows.axis], shape[step.columns.axis] = step.rows.new, step.columns.new
        resized = np.empty(shape, np.float32, "F")
        is_last = step is plan.passes[-1]
        settings = {"signed": np.array(signed), "noise": np.array(noise, np.float32)}
        for view in (step, plan.other_view) if is_last and plan.other_view else (step,):
            for fraction in run_pass(plan, view, runtime, settings, volume, resized):
                progress(fraction / run_count)
        volume, noise = resized, 0  # The first pass spends the whole tolerance.
    return volume


def _get_noise_tolerance(plan: Plan, volume: Voxels) -> float:
    """Return `plan.noise`, unless `volume` has far less: one on a smaller scale would be erased."""
    if not plan.noise or plan.scan.volume_count == 1:
        return plan.noise
    matrix, windows = plan.acquisition.acquired_matrix, plan.acquisition.apodization
    noise = estimate_noise(plan.scan.replace_voxels(volume), matrix, windows)
    return noise if noise < _MIN_NOISE_RATIO * plan.noise else plan.noise
