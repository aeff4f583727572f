"""Sinc resampling between two voxel grids in any relative orientation.

An affine map factors into three passes, each of which shifts and scales lines along one axis.
A pass evaluates each line's cosine series with matrix products, so it attenuates no frequency
that both grids hold, as linear and spline interpolation do, and it has an exact adjoint.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from nibabel.affines import apply_affine

from mrisr_tf.scan import Scan, ScanBase, Voxels, replace_nonfinite
from mrisr_tf.sidecar_fields import drop_grid_fields

# Affines are stored as float32, so grids that are meant to be parallel differ by about this much.
_TOLERANCE_VOXELS = 1e-3


@dataclass(frozen=True)
class Grid:
    """A voxel grid: its `shape`, and the `affine` that maps voxel indices to mm."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def from_scan(cls, scan: ScanBase) -> Self:
        """Return the grid of one volume of `scan`."""
        return cls(scan.shape, scan.affine)

    @property
    def voxel_size(self) -> np.ndarray:
        """The voxel size along each axis, in mm."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def resize(self, shape: Sequence[int] | np.ndarray) -> "Grid":
        """Return the grid of `shape` that has the same field of view."""
        step = np.divide(self.shape, shape)
        change = np.diag([*step, 1.0])
        change[:3, 3] = (step - 1) / 2
        return Grid(tuple(int(size) for size in shape), self.affine @ change)

    def get_points(self, mask: np.ndarray) -> np.ndarray:
        """Return the position in mm of each voxel of `mask`, as (point, 3)."""
        return apply_affine(self.affine, np.argwhere(mask))

    def get_indices(self, points: np.ndarray) -> np.ndarray:
        """Return the fractional voxel indices of `points`, which are (point, 3) in mm."""
        return apply_affine(np.linalg.inv(self.affine), points)

    def transform(self, matrix: np.ndarray) -> "Grid":
        """Return this grid moved by the 4 x 4 `matrix`, which maps mm to mm."""
        return Grid(self.shape, matrix @ self.affine)


class Resampler:
    """The linear operator that interpolates a volume on `source` at the voxels of `target`.

    The volume is mirrored beyond its field of view. Frequencies that `target` cannot hold are
    removed.

    Args:
        source: The grid of the input.
        target: The grid of the output.
        slice_weights: A (slice, index) matrix whose rows average `target` along its last axis.
            The average is taken in the first pass, so the other passes handle thin volumes.
    """

    def __init__(self, source: Grid, target: Grid, slice_weights: np.ndarray | None = None) -> None:
        matrix = np.linalg.solve(source.affine, target.affine)[:3]
        cosines = np.abs(matrix[:, :3] * source.voxel_size[:, None] / target.voxel_size)
        nearest = max(itertools.permutations(range(3)), key=lambda p: cosines[p, range(3)].prod())
        # The first pass loops over the outer axis of the source, so that BLAS gets unit strides.
        self._target_axes = [0, 1, 2] if nearest[0] < nearest[1] else [1, 0, 2]
        self._source_axes = [nearest[axis] for axis in self._target_axes]
        matrix = matrix[self._source_axes][:, [*self._target_axes, 3]]

        positions = [np.arange(source.shape[axis], dtype=float) for axis in self._source_axes]
        self._passes = []
        for axis in (2, 1, 0):
            # Express this source index by the source indices before it and the target's after it.
            known = np.vstack([matrix[:axis], np.eye(4)[axis:]])
            slopes = np.linalg.solve(known.T, matrix[axis])
            shifts = [slopes[other % 3] * positions[other % 3] for other in (axis + 1, axis + 2)]
            indices = np.arange(target.shape[self._target_axes[axis]], dtype=float)
            weights = slice_weights if axis == 2 else None
            samples = slopes[axis] * indices + slopes[3]
            self._passes.append(_LinePass(len(positions[axis]), samples, shifts, weights))
            positions[axis] = indices if weights is None else weights @ indices / weights.sum(1)

    def apply(self, volume: Voxels) -> Voxels:
        """Return `volume`, which lies on the source grid, on the target grid."""
        volume = np.ascontiguousarray(volume, np.float32).transpose(self._source_axes)
        for line_pass in self._passes:
            volume = line_pass.apply(volume)
        return volume.transpose(self._target_axes)

    def apply_adjoint(self, volume: Voxels) -> Voxels:
        """Return the transpose of `apply`, applied to `volume` on the target grid."""
        volume = volume.transpose(self._target_axes)
        for line_pass in reversed(self._passes):
            volume = line_pass.apply_adjoint(np.ascontiguousarray(volume, np.float32))
        return volume.transpose(np.argsort(self._source_axes))


class _LinePass:
    """Maps (a, b, size) to (sample, a, b), at `samples + shifts[0][a] + shifts[1][b]`."""

    def __init__(
        self, size: int, samples: np.ndarray, shifts: list[np.ndarray], weights: np.ndarray | None
    ) -> None:
        step = abs(samples[1] - samples[0]) if len(samples) > 1 else 1
        frequencies = np.pi * np.arange(max(round(size / max(step, 1)), 1)) / size
        analysis = np.cos(np.outer(np.arange(size) + 0.5, frequencies)) * 2 / size
        analysis[:, 0] /= 2
        synthesis = np.exp(-1j * np.outer(samples + 0.5, frequencies))
        if weights is not None:
            synthesis = weights @ synthesis
        self._phases = None
        if max(np.abs(shift).max() for shift in shifts) < _TOLERANCE_VOXELS:
            self._synthesis = (synthesis.real @ analysis.T).astype(np.float32)
            return
        self._analysis = analysis.astype(np.float32)
        # As interleaved floats, the real part of a complex product is one real matrix product.
        self._synthesis = synthesis.astype(np.complex64).view(np.float32)
        self._phases = [np.exp(1j * np.outer(s, frequencies)).astype(np.complex64) for s in shifts]

    def apply(self, volume: Voxels) -> Voxels:
        result = np.empty((len(self._synthesis), *volume.shape[:2]), np.float32)
        for index, lines in enumerate(volume):
            if self._phases is not None:
                spectra = self._phases[0][index] * self._phases[1]
                spectra *= lines @ self._analysis
                lines = spectra.view(np.float32)
            np.matmul(self._synthesis, lines.T, out=result[:, index])
        return result

    def apply_adjoint(self, volume: Voxels) -> Voxels:
        size = self._synthesis.shape[1] if self._phases is None else len(self._analysis)
        result = np.empty((*volume.shape[1:], size), np.float32)
        for index, samples in enumerate(volume.transpose(1, 2, 0)):
            lines = samples @ self._synthesis
            if self._phases is not None:
                spectra = lines.view(np.complex64).conj()
                spectra *= self._phases[0][index] * self._phases[1]
                lines = np.ascontiguousarray(spectra.real) @ self._analysis.T
            result[index] = lines
        return result


def get_voxel_centres(size: int, source_size: int) -> np.ndarray:
    """Return the centres of `size` voxels, as indices among `source_size` of the same extent."""
    return (np.arange(size) + 0.5) * source_size / size - 0.5


def interpolate_volume(volume: Voxels, source: Grid, target: Grid) -> Voxels:
    """Return the sinc interpolation of `volume` on `target`, mirrored outside `source`."""
    matrix = np.linalg.solve(source.affine, target.affine)[:3, :3]
    # A shear moves in-plane frequencies onto the slice axis, where thick slices would alias them.
    factors = source.voxel_size / max(source.voxel_size.min(), target.voxel_size.min())
    if np.count_nonzero(matrix.round(6)) > 3 and factors.max() >= 1.5:
        isotropic = source.resize(source.shape * factors.round().clip(1))
        volume, source = Resampler(source, isotropic).apply(volume), isotropic
    return Resampler(source, target).apply(volume)


def sample_nearest(volume: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Return the nearest voxel of `volume` for each voxel of `target`, or 0 outside `source`."""
    matrix = np.linalg.solve(source.affine, target.affine)[:3]
    padded = np.pad(volume, 1)
    limits = np.array(padded.shape, np.float32)[:, None, None] - 1
    in_plane = np.tensordot(matrix[:, 1:3], np.indices(target.shape[1:]), 1).astype(np.float32)
    result = np.empty(target.shape, volume.dtype)
    for index, plane in enumerate(result):
        origin = (matrix[:, 0] * index + matrix[:, 3] + 1.5).astype(np.float32)
        positions = np.minimum(np.maximum(in_plane + origin[:, None, None], 0), limits)
        plane[...] = padded[tuple(positions.astype(np.intp))]
    return result


def resample_volume(volume: Voxels, source: Grid, target: Grid) -> Voxels:
    """Interpolate one volume onto another grid, by scanner coordinates.

    Args:
        volume: The values on `source`.
        source: The grid of `volume`.
        target: The grid of the result.

    Returns:
        The values on `target`, and 0 outside `source`. Zero and non-finite voxels stay as they
        are, so a masked background does not ring, and a non-negative volume stays non-negative.
    """
    finite = replace_nonfinite(volume)
    result = interpolate_volume(finite, source, target)
    if finite.min() >= 0:
        np.maximum(result, 0, out=result)
    nearest = sample_nearest(volume, source, target)
    np.copyto(nearest, result, where=np.isfinite(nearest) & (nearest != 0))
    return nearest


def assign_grid(scan: ScanBase, voxels: Voxels, grid: Grid) -> Scan:
    """Return `voxels` on `grid`, with the header values of `scan` that hold on any grid."""
    b_vectors = scan.b_vectors
    if b_vectors is not None:
        directions = _get_fsl_axes(Grid.from_scan(scan)) @ b_vectors
        b_vectors = np.linalg.solve(_get_fsl_axes(grid), directions)
    return replace(
        scan.replace_voxels(voxels),
        affine=grid.affine,
        slice_axis=None,
        slice_thickness=None,
        acquired_lines=None,
        fields=drop_grid_fields(scan.fields),
        b_vectors=b_vectors,
    )


def _get_fsl_axes(grid: Grid) -> np.ndarray:
    """FSL's b-vectors refer to the voxel axes, with the first reversed if they are right-handed."""
    axes = grid.affine[:3, :3] / grid.voxel_size
    return axes * (-np.sign(np.linalg.det(axes)), 1, 1)
