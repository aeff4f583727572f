"""Rigid registration of a stack's slices to the consensus of other stacks, with SimpleITK."""

import math
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from nibabel.affines import from_matvec
from scipy import ndimage

from mrisr_tf.fusion.consensus import (
    MIN_COVERAGE,
    Consensus,
    downsample_slices,
    find_interior,
    smooth_slices,
)
from mrisr_tf.fusion.resampling import Grid, sample_nearest
from mrisr_tf.fusion.stack import FOREGROUND_LEVEL, Stack

# The Gaussian of each level, in coarse voxels. The first reaches about 30 mm and 30 degrees.
GLOBAL_SIGMA, LOCAL_SIGMA = 3.0, 0.9
# Over the median below the scalp. Fat in the orbits and the skull base is brighter.
_MAX_BRAIN_INTENSITY = 1.3
# About 0.1 litres. With less, the brain's pose has more error than the scalp causes.
_MIN_BRAIN_VOXEL_COUNT = 6000
# In coarse voxels: the scatter of a pose from the brain alone, which has fewer and weaker edges.
_BRAIN_POSE_TOLERANCE = 0.1
_MAX_ITERATIONS = 100
_MAX_SAMPLE_COUNT = 12_000


class Registration:
    """Registers stacks to one consensus.

    Args:
        consensus: The reference.
        sigma: The Gaussian filter for both images, in voxels of `consensus`.
        is_multimodal: Whether to maximise mutual information in place of correlation.
    """

    def __init__(self, consensus: Consensus, sigma: float, *, is_multimodal: bool = False) -> None:
        self._is_multimodal = is_multimodal
        self._grid = consensus.grid
        self._sigma_mm = sigma * self._grid.voxel_size[0]
        self._smooth = ndimage.gaussian_filter(consensus.mean, sigma, truncate=3)
        self._is_covered = consensus.moments[0] > MIN_COVERAGE
        self._moving = _convert_to_image(self._smooth, self._grid)
        self._moving_mask = _convert_to_image(self._is_covered, self._grid)

    def register_brain(self, stack: Stack) -> Stack:
        """Return the registered `stack` with the pose of its brain alone, if that differs.

        Chemical shift displaces fat by about a millimetre, in another direction in each stack, and
        fat is bright enough to decide the correlation.
        """
        brain = _find_brain(self._smooth, self._is_covered, self._grid)
        if brain is None:
            return stack
        by_brain = self.register_stack(stack, brain)
        distance = stack.measure_distance(by_brain.pose) / self._grid.voxel_size[0]
        return by_brain if distance > _BRAIN_POSE_TOLERANCE else stack

    def register_stack(self, stack: Stack, region: np.ndarray | None = None) -> Stack:
        """Return `stack` with the pose that best matches the reference, starting from its own.

        With `region`, a mask on the reference's grid, only that part is matched. The pose stays as
        it is if the images stop overlapping, which the caller then detects.
        """
        grid, slices = downsample_slices(stack, self._grid)
        slices = smooth_slices(slices, grid, self._sigma_mm)
        # A slice is already an average over its profile; wider filters also run across slices.
        variance = self._sigma_mm**2 - (grid.voxel_size[2] / 2) ** 2
        if variance > 0:
            slices = ndimage.gaussian_filter1d(slices, np.sqrt(variance) / grid.voxel_size[2])
        mask = sample_nearest(stack.reliability, stack.grid, grid) > 0.5
        mask &= ndimage.maximum_filter(np.abs(slices) > FOREGROUND_LEVEL, (5, 5, 1))
        if region is not None:
            mask &= sample_nearest(region, self._grid, grid)
        if not mask.any():
            return stack
        # SimpleITK's own sampling would jitter the points off the slice planes.
        step = math.ceil(math.sqrt(mask.sum() / _MAX_SAMPLE_COUNT))
        slices, mask = slices[::step, ::step], mask[::step, ::step]
        grid = Grid(mask.shape, grid.affine * (step, step, 1, 1))
        points = grid.get_points(mask)
        transform = sitk.Euler3DTransform(points.mean(0))
        radius = float(np.linalg.norm(points.std(0)))

        method = sitk.ImageRegistrationMethod()
        method.SetNumberOfWorkUnits(1)  # The order of a parallel sum would change the result.
        if self._is_multimodal:
            method.SetMetricAsMattesMutualInformation(24)
        else:
            method.SetMetricAsCorrelation()
        method.SetMetricFixedMask(_convert_to_image(mask, grid))
        method.SetMetricMovingMask(self._moving_mask)
        method.MetricUseFixedImageGradientFilterOff()
        method.MetricUseMovingImageGradientFilterOff()
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(
            learningRate=self._sigma_mm / 3,
            minStep=self._sigma_mm / 80,
            relaxationFactor=0.65,
            numberOfIterations=_MAX_ITERATIONS,
            gradientMagnitudeTolerance=1e-10,
        )
        method.SetOptimizerScales([radius**2] * 3 + [1] * 3)
        method.SetInitialTransform(transform, inPlace=True)
        were_warnings_on = sitk.ProcessObject.GetGlobalWarningDisplay()
        # ITK warns of each lost overlap on stderr.
        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        try:
            method.Execute(_convert_to_image(slices, grid), self._moving)
        except RuntimeError:
            return stack
        finally:
            sitk.ProcessObject.SetGlobalWarningDisplay(were_warnings_on)
        rotation = np.reshape(transform.GetMatrix(), (3, 3))
        motion = from_matvec(rotation, transform.TransformPoint((0, 0, 0)))
        return replace(stack, pose=motion @ stack.pose)


def _find_brain(volume: np.ndarray, is_covered: np.ndarray, grid: Grid) -> np.ndarray | None:
    """Return what lies below the skull and away from bright tissue, or None if that is little."""
    brain = is_covered & find_interior(volume, grid, (0, 1, 2))
    if brain.any():
        is_bright = volume > _MAX_BRAIN_INTENSITY * np.median(volume[brain])
        brain &= ndimage.uniform_filter(is_bright, 5, np.float32) < 0.05
    return brain if brain.sum() >= _MIN_BRAIN_VOXEL_COUNT else None


def _convert_to_image(volume: np.ndarray, grid: Grid) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.T.astype(np.uint8 if volume.dtype == bool else "f4"))
    image.SetSpacing(grid.voxel_size)
    image.SetDirection((grid.affine[:3, :3] / grid.voxel_size).ravel())
    image.SetOrigin(grid.affine[:3, 3])
    return image
