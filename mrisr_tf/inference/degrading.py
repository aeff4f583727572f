"""Simulating a faster scan with the forward model: fewer lines of k-space, or thicker slices."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mrisr_tf.acquisition import forward_model
from mrisr_tf.acquisition.image_type import classify_image, is_signed
from mrisr_tf.grid import PerAxis, Shape, expand_factors, scale_shape
from mrisr_tf.inference.axis_changes import plan_slice_change
from mrisr_tf.inference.passes import Progress
from mrisr_tf.scan import ScanBase, Voxels, replace_nonfinite


@dataclass(frozen=True)
class DegradingPlan:
    """`scan` is measured again on a grid of `shape`, by a matrix for each axis that shrinks."""

    scan: ScanBase
    shape: Shape
    matrices: Mapping[int, np.ndarray]

    @property
    def voxel_size(self) -> np.ndarray:
        """The output's voxel size in mm."""
        return self.scan.voxel_size * self.scan.shape / self.shape


def plan_degrading(scan: ScanBase, *, factor: PerAxis) -> DegradingPlan:
    """Plan to acquire `scan` with `factor` times fewer lines, or thicker slices with no gap."""
    factors = expand_factors(scan, factor)
    scan = scan.resolve_geometry(factors)
    shape = scale_shape(scan, [1 / value for value in factors])
    matrices = {}
    for axis, (fine, stored) in enumerate(zip(scan.shape, shape, strict=True)):
        if fine != stored and axis in scan.find_fourier_axes():
            response = forward_model.make_rectangular_response(stored)
            matrices[axis] = forward_model.make_sampling_matrix(response, fine=fine, stored=stored)
        elif fine != stored:
            matrices[axis] = plan_slice_change(axis, stored, fine, width=1).make_sampling_matrix()
    return DegradingPlan(scan, shape, matrices)


def run_degrading(plan: DegradingPlan, progress: Progress = lambda fraction: None) -> ScanBase:
    """Return the degraded scan. A `VolumeSeries` gives one, whose volumes are made when read."""
    is_magnitude = classify_image(plan.scan, estimate=False).image_type == "magnitude"

    def degrade_volume(source: Voxels) -> Voxels:
        volume = replace_nonfinite(source)
        signed = is_signed(volume) if is_magnitude else bool(volume.min() < 0)
        measured = measure_volume(volume, plan.matrices, signed=signed)
        progress(1 / plan.scan.volume_count)
        return np.asfortranarray(measured, np.float32)

    result = plan.scan.map_volumes(degrade_volume)
    slice_axis = result.find_slice_axis()
    if slice_axis in plan.matrices and result.find_encoding() == "2D":
        return replace(result, slice_thickness=float(plan.voxel_size[slice_axis]))
    return result


def measure_volume(volume: Voxels, matrices: Mapping[int, np.ndarray], *, signed: bool) -> Voxels:
    """Return the magnitude of `volume` sampled by `matrices` or, if `signed`, its real part."""
    # Halving the values keeps the overshoot of those near float32's limit finite.
    halved = {axis: matrix / 2 for axis, matrix in matrices.items()}
    measured = forward_model.transform_axes(volume, halved)
    limit = np.finfo(np.float32).max / 2 ** len(halved)
    return (measured.real if signed else np.abs(measured)).clip(-limit, limit) * 2 ** len(halved)
