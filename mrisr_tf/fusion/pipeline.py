"""The steps of a fusion: describe each stack, align them, upscale each, and solve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from mrisr_tf._utils.limits import check_size
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.parameters import AcquisitionOptions
from mrisr_tf.fusion.alignment import align_stacks
from mrisr_tf.fusion.compatibility import validate_zero_levels
from mrisr_tf.fusion.consensus import extend_grid
from mrisr_tf.fusion.headers import validate_headers
from mrisr_tf.fusion.resampling import Grid, Resampler, assign_grid, resample_volume, sample_nearest
from mrisr_tf.fusion.solver import UpscaledStack, solve_volume
from mrisr_tf.fusion.stack import Stack
from mrisr_tf.grid import PerAxis
from mrisr_tf.inference.passes import Progress, run_plan
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes.base import Runtime
from mrisr_tf.scan import Scan, Voxels

# Of a job's time, for its progress: alignment and the solver. Upscaling takes the rest.
_ALIGNMENT_FRACTION, _SOLVER_FRACTION = 0.2, 0.3


@dataclass(frozen=True)
class Fusion:
    """A fused volume.

    Attributes:
        scan: The volume, in the first input's frame and on its scale.
        stacks: The aligned stacks, in the order of the inputs.
        records: The sidecar's fields for each of `stacks`: its motion and its mismatch.
    """

    scan: Scan
    stacks: list[Stack]
    records: list[dict[str, Any]]


def fuse_scans(
    scans: Sequence[Scan],
    names: Sequence[str],
    runtime: Runtime,
    *,
    options: AcquisitionOptions,
    voxel_size: PerAxis | None,
    like: Grid | None,
    denoise: bool,
    progress: Progress,
) -> Fusion:
    """Fuse stacks of one head and one contrast.

    Args:
        scans: Two or more 3-D scans.
        names: What error messages call each of them.
        runtime: The model that upscales each stack.
        options: What the caller states about the acquisition of every stack.
        voxel_size: The result's voxel size along the first scan's three axes, in mm. The default
            is the finest acquired pixel size.
        like: The result's grid, in place of `voxel_size`.
        denoise: Whether each stack may change by its noise when it is upscaled.
        progress: Called with each further fraction done.

    Returns:
        The volume, and what was found of each stack.

    Raises:
        InputError: If the headers or the voxels do not show one head with one contrast.
    """
    validate_headers(scans, names)
    scans = [scan.replace_voxels(scan.first_volume) for scan in scans]  # (x, y, z, 1) is 3-D.
    stacks = [
        Stack.from_scan(scan, estimate_acquisition(scan, options), index=index, name=name)
        for index, (scan, name) in enumerate(zip(scans, names, strict=True))
    ]
    validate_zero_levels(stacks)
    stacks = [_update_slice_profile(stack, options) for stack in align_stacks(stacks)]
    progress(_ALIGNMENT_FRACTION)

    finest = min(stack.acquired_voxel_size.min() for stack in stacks)
    sizes = like.voxel_size if like else np.resize(finest if voxel_size is None else voxel_size, 3)
    first = Grid.from_scan(scans[0])
    points = np.vstack([np.empty((0, 3)), *(s.sample_head_points() for s in stacks if s.index)])
    grid = extend_grid(first, sizes.min(), points)
    check_size(grid.shape, "The result")
    target = like or extend_grid(first, sizes, points)

    upscaling_fraction = (1 - _ALIGNMENT_FRACTION - _SOLVER_FRACTION) / len(stacks)
    upscaled = []
    for stack in stacks:
        plan = plan_upscaling(
            stack.scan,
            stack.acquisition,
            voxel_size=sizes.min(),
            denoise=denoise,
        )
        result = run_plan(plan, runtime, lambda fraction: progress(fraction * upscaling_fraction))
        volume = resample_volume(result.voxels, Grid.from_scan(result).transform(stack.pose), grid)
        del result
        upscaled.append(UpscaledStack.from_volume(stack, volume, grid))
    volume = solve_volume(upscaled, grid)
    if all(stack.slices.min() >= 0 for stack in stacks):
        np.maximum(volume, 0, out=volume)
    records = [_describe_stack(item, volume, grid) for item in upscaled]
    del upscaled

    if target.shape != grid.shape or not np.allclose(target.affine, grid.affine, atol=1e-4):
        volume = resample_volume(volume, grid, target)
    scan = assign_grid(scans[0], stacks[0].restore_intensity(volume), target)
    progress(_SOLVER_FRACTION)
    return Fusion(_remove_encoding(scan), stacks, records)


def _update_slice_profile(stack: Stack, options: AcquisitionOptions) -> Stack:
    """A spoiled slice passes for through-plane detail, and so for a narrow profile."""
    if not stack.rejected_slices or stack.slice_indices.step > 1:
        return stack
    fwhm = estimate_acquisition(stack.scan, options).slice_fwhm_mm
    return replace(stack, acquisition=replace(stack.acquisition, slice_fwhm_mm=fwhm))


def _remove_encoding(scan: Scan) -> Scan:
    """The result is no 2-D stack, whose slice profile a later job would undo."""
    fields = {name: value for name, value in scan.fields.items() if name != "MRAcquisitionType"}
    return replace(scan, encoding=None, fields=fields)


def _describe_stack(item: UpscaledStack, volume: Voxels, grid: Grid) -> dict[str, Any]:
    stack, operator = item.stack, item.operator
    is_measured = sample_nearest(item.weight, grid, operator.grid) > 0.01 * stack.weight
    measured = Resampler(stack.grid, operator.grid).apply(stack.slices)[is_measured]
    error = operator.apply(volume)[is_measured] - measured
    mismatch = np.linalg.norm(error) / (np.linalg.norm(measured) + 1e-6)
    centre = stack.sample_head_points().mean(0)
    translation = centre - apply_affine(np.linalg.inv(stack.pose), centre)
    degrees = np.degrees(Rotation.from_matrix(stack.pose[:3, :3]).magnitude())
    is_replaced = (stack.reliability > 0) & (stack.reliability < 0.5)
    return {
        "Input": stack.index + 1,
        "Slices": stack.slice_selection,
        "RotationDegrees": round(float(degrees), 2),
        "TranslationMM": round(float(np.linalg.norm(translation)), 2),
        "Transform": (stack.pose.round(6) + 0.0).tolist(),
        "MismatchPercent": round(100 * float(mismatch), 2),
        "RejectedSlices": list(stack.rejected_slices),
        "ReplacedPercent": round(100 * float(is_replaced.mean()), 2),
    }
