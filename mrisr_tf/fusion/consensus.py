"""The mean and spread of aligned stacks on a coarse grid, with which each stack is compared.

Comparing each stack with running sums, and not with each other stack, takes linear time.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from mrisr_tf.fusion.resampling import Grid, Resampler, interpolate_volume, sample_nearest
from mrisr_tf.fusion.stack import FOREGROUND_LEVEL, SliceOperator, Stack
from mrisr_tf.scan import Voxels

# Along the longest field of view. For a head that gives voxels of about 2.5 mm.
_MIN_VOXEL_COUNT, _MAX_VOXEL_COUNT = 30, 96
_VOXELS_PER_SLICE = 2.5
# Twice the depth of the scalp and the skull.
_SCALP_WINDOW_MM = 32
# The weight of a stack's mirror image, which continues the mean where no stack covers the grid.
_MIRROR_WEIGHT = 1e-4
# The weight above which a voxel counts as covered; half of a split stack weighs 0.5.
MIN_COVERAGE = 0.25


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A stack's slices with coarse pixels, beside what other stacks predict for them.

    Attributes:
        grid: The grid of the arrays, which are (row, column, slice).
        measured: The stack's own values.
        predicted: The mean of the other stacks, seen through this stack's slice profile.
        spread: The standard deviation among the other stacks.
        stack_count: How many other stacks cover each voxel, or 0 where this stack has no data.
    """

    grid: Grid
    measured: Voxels
    predicted: Voxels
    spread: Voxels
    stack_count: Voxels

    @property
    def overlap(self) -> np.ndarray:
        """The mask of the voxels that another stack covers."""
        return self.stack_count > MIN_COVERAGE

    @property
    def head(self) -> np.ndarray:
        """The part of `overlap` that shows tissue in either image."""
        brightest = np.maximum(np.abs(self.measured), np.abs(self.predicted))
        return self.overlap & (brightest > FOREGROUND_LEVEL)

    @cached_property
    def interior(self) -> np.ndarray:
        """The part of `overlap` below the skull, or `head` if that is less than a tenth of it."""
        interior = self.overlap & find_interior(self.measured, self.grid, (0, 1))
        return interior if interior.sum() > 0.1 * self.head.sum() else self.head

    def smooth_image(self, image: np.ndarray, sigma: float) -> Voxels:
        """Return `image` smoothed within `overlap`, by `sigma` times the resolved scale."""
        pixel_size, _, spacing = self.grid.voxel_size
        sigma_mm = sigma * max(pixel_size, spacing / _VOXELS_PER_SLICE)
        total = smooth_slices(image * self.overlap, self.grid, sigma_mm)
        return total / smooth_slices(self.overlap, self.grid, sigma_mm).clip(1e-3)


@dataclass(frozen=True)
class Consensus:
    """Sums over stacks on `grid`: `moments` holds the weight, the values and their squares."""

    grid: Grid
    moments: Voxels

    @classmethod
    def from_stack(cls, stack: Stack, grid: Grid) -> "Consensus":
        """Return the consensus of `stack` alone."""
        slice_grid, slices = downsample_slices(stack, grid)
        values = interpolate_volume(slices, slice_grid, grid)
        weight = sample_nearest(stack.reliability, stack.grid, grid) + np.float32(_MIRROR_WEIGHT)
        weight /= stack.slice_indices.step  # The halves of one input share one vote.
        return cls(grid, np.stack([weight, weight * values, weight * values**2]))

    def __add__(self, other: "Consensus") -> "Consensus":
        return Consensus(self.grid, self.moments + other.moments)

    @property
    def mean(self) -> Voxels:
        """The weighted mean of the stacks."""
        return self.moments[1] / self.moments[0]

    def compare_stack(self, stack: Stack) -> Comparison:
        """Return `stack` beside this consensus, which should not include it."""
        grid, measured = downsample_slices(stack, self.grid)
        mean = self.mean
        spread = np.sqrt((self.moments[2] / self.moments[0] - mean**2).clip(0))
        has_data = sample_nearest(stack.reliability, stack.grid, grid) > 0
        return Comparison(
            grid=grid,
            measured=measured,
            predicted=SliceOperator(stack, self.grid).apply(mean),
            spread=sample_nearest(spread, self.grid, grid),
            stack_count=sample_nearest(self.moments[0], self.grid, grid) * has_data,
        )


def pair_with_others(stacks: Sequence[Stack], grid: Grid) -> list[tuple[Stack, Consensus]]:
    """Return each stack with the consensus of the stacks that come from the other inputs."""
    parts = [Consensus.from_stack(stack, grid).moments for stack in stacks]
    total = sum(part.astype(np.float64) for part in parts)
    own = dict.fromkeys((stack.index for stack in stacks), np.zeros(1))
    for stack, part in zip(stacks, parts, strict=True):
        own[stack.index] = own[stack.index] + part
    return [(s, Consensus(grid, (total - own[s.index]).astype(np.float32))) for s in stacks]


def downsample_slices(stack: Stack, coarse_grid: Grid) -> tuple[Grid, Voxels]:
    """Return the grid and the values of `stack` with pixels as large as those of `coarse_grid`."""
    grid = stack.get_slice_grid(coarse_grid.voxel_size[0])
    return grid, Resampler(stack.grid, grid).apply(stack.slices)


def smooth_slices(slices: np.ndarray, grid: Grid, sigma_mm: float) -> Voxels:
    """Return `slices` after a Gaussian filter within each slice."""
    sigmas = sigma_mm / grid.voxel_size[:2]
    return ndimage.gaussian_filter(slices, sigmas, output=np.float32, axes=(0, 1), truncate=3)


def find_interior(volume: np.ndarray, grid: Grid, axes: Sequence[int]) -> np.ndarray:
    """Return the mask of what lies below the scalp and the skull, searching along `axes`."""
    is_tissue = np.abs(volume) > FOREGROUND_LEVEL
    enclosing_count = np.zeros(volume.shape, np.uint8)
    for axis in axes:
        is_behind = np.flip(np.logical_or.accumulate(np.flip(is_tissue, axis), axis), axis)
        enclosing_count += np.logical_or.accumulate(is_tissue, axis) & is_behind
    sizes = [2 * round(_SCALP_WINDOW_MM / grid.voxel_size[axis] / 2) + 1 for axis in axes]
    sizes = np.minimum(sizes, 2 * max(volume.shape)).tolist()
    return ndimage.uniform_filter(enclosing_count >= 2, sizes, np.float32, axes=axes) > 0.97


def make_coarse_grid(stacks: Sequence[Stack]) -> Grid:
    """Return a coarse isotropic grid that holds the field of view of every stack."""
    first = stacks[0].grid
    extent = max((stack.grid.voxel_size * stack.grid.shape).max() for stack in stacks)
    pixel_size = min(stack.acquired_voxel_size.min() for stack in stacks)
    corners = [
        apply_affine(grid.affine, list(itertools.product(*((0, size - 1) for size in grid.shape))))
        for grid in (stack.grid for stack in stacks)
    ]
    # Finer voxels would show the aliasing between slices, which biases registration.
    resolved_size = max(stack.grid.voxel_size.max() for stack in stacks) / _VOXELS_PER_SLICE
    voxel_size = np.clip(resolved_size, extent / _MAX_VOXEL_COUNT, extent / _MIN_VOXEL_COUNT)
    return extend_grid(first, max(voxel_size, pixel_size), np.vstack(corners))


def extend_grid(grid: Grid, voxel_size: float | np.ndarray, points: np.ndarray) -> Grid:
    """Return a grid with the axes of `grid` that holds its field of view and `points` (mm).

    Its voxels have `voxel_size` mm, and their edges line up with the first edge of `grid`.
    """
    axes = grid.affine[:3, :3] / grid.voxel_size
    # A tilted gantry shears a stack, and the result must have orthogonal axes.
    orthogonal, triangular = np.linalg.qr(axes)
    matrix = orthogonal * np.sign(np.diag(triangular)) * voxel_size
    origin = apply_affine(grid.affine, [-0.5] * 3) + matrix.sum(1) / 2
    shape = np.rint(grid.voxel_size * grid.shape / voxel_size).clip(1)
    indices = np.rint(Grid((), from_matvec(matrix, origin)).get_indices(points))
    start = indices.min(0, initial=0)
    stop = np.maximum(indices.max(0, initial=0) + 1, shape)
    shape = tuple(int(size) for size in stop - start)
    return Grid(shape, from_matvec(matrix, origin + matrix @ start))
