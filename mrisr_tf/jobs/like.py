"""Putting an upscaled scan on the grid of another image, by their scanner coordinates.

The network restores the scan on its own axes, where its forward model holds, as finely as the other
grid can show. One sinc interpolation then rotates and shifts it.
"""

import itertools
import math
from functools import partial

import numpy as np

from mrisr_tf._utils.limits import check_size, format_shape
from mrisr_tf.errors import InputError
from mrisr_tf.fusion.resampling import Grid, assign_grid, resample_volume, sample_nearest
from mrisr_tf.scan import ScanBase, Voxels

# A grid that covers a small part of the scan finely must not make all of the scan that fine.
# The restored scan may have 256 MB, or this many times the voxels of the larger of the two images.
_MIN_VOXEL_BUDGET, _MAX_VOXEL_RATIO = 2**26, 8


def get_like_grid(scan: ScanBase, like: ScanBase) -> Grid:
    """Return the grid of `like`, or raise InputError if `scan` cannot be placed on it."""
    if not (scan.has_geometry or like.has_geometry):  # Two arrays share a field of view.
        return Grid.from_scan(scan).resize(like.shape)
    if scan.has_geometry != like.has_geometry:
        raise InputError(
            f"The {'--like image' if scan.has_geometry else 'input'} has no scanner coordinates, "
            "so the two cannot be aligned; give both as NIfTI or DICOM."
        )
    if _is_outside(scan, like) or _is_outside(like, scan):
        raise InputError(
            f"The --like image of {format_shape(like.shape)} voxels lies outside the input's field "
            "of view; give an image in the same scanner coordinates."
        )
    return Grid.from_scan(like)


def choose_voxel_size(scan: ScanBase, grid: Grid) -> list[float]:
    """Return the voxel size, in mm along the axes of `scan`, that holds what `grid` can show."""
    voxels_per_step = np.linalg.norm(np.linalg.solve(grid.affine, scan.affine)[:3, :3], axis=0)
    factors = np.maximum(voxels_per_step, 1)
    count = math.prod(scan.shape)
    budget = max(_MIN_VOXEL_BUDGET, _MAX_VOXEL_RATIO * max(count, math.prod(grid.shape)))
    while count * factors.prod() > budget:
        factors[factors.argmax()] *= 0.9
    return (scan.voxel_size / factors).tolist()


def resample_to_grid(scan: ScanBase, grid: Grid, *, keeps_range: bool) -> ScanBase:
    """Return `scan` on `grid`, a volume at a time. With `keeps_range`, no value overshoots."""
    if scan.shape == tuple(grid.shape) and np.allclose(scan.affine, grid.affine, 0, 1e-3):
        return scan
    check_size([*grid.shape, *scan.array_shape[3:]], "The result")
    source = Grid.from_scan(scan)

    def resample(volume: Voxels) -> Voxels:
        result = resample_volume(volume, source, grid)
        if keeps_range:
            low, high = np.nanmin(volume), np.nanmax(volume)
            # Voxels outside the field of view stay 0, even if that is out of range.
            is_inside = low <= 0 <= high or sample_nearest(np.ones(scan.shape, bool), source, grid)
            np.clip(result, low, high, out=result, where=is_inside)
        return result

    return scan.map_volumes(resample, partial(assign_grid, grid=grid))


def _is_outside(inner: ScanBase, outer: ScanBase) -> bool:
    """Whether every corner of `inner` is beyond one face of `outer`."""
    corners = np.array(list(itertools.product(*((-0.5, size - 0.5) for size in inner.shape), [1])))
    indices = (corners @ np.linalg.solve(outer.affine, inner.affine).T)[:, :3] + 0.5
    return bool(np.any(indices.max(0) <= 0) or np.any(indices.min(0) >= outer.shape))
