"""One stack of a fusion: its slices, where they lie in the head, and how they sample a volume."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from mrisr_tf.acquisition.forward_model import compute_slice_profile
from mrisr_tf.acquisition.parameters import Acquisition
from mrisr_tf.acquisition.slice_scales import broadcast_slice_scales
from mrisr_tf.acquisition.support import fill_mask, find_mask
from mrisr_tf.errors import InputError
from mrisr_tf.fusion.resampling import Grid, Resampler
from mrisr_tf.scan import Scan, Voxels, estimate_tissue_intensity

# The head's threshold, in units of the tissue intensity: above noise and ghosts, below grey matter.
FOREGROUND_LEVEL = 0.3
# The standard deviation of the artefacts that every real stack has, in the same units.
_ARTEFACT_LEVEL = 0.03
_MAX_SUBSLICE_COUNT = 6
_HEAD_SAMPLES_PER_SIDE = 64


@dataclass(frozen=True, kw_only=True)
class Stack:
    """A scan in units of its tissue intensity, without slice intensity scales.

    Attributes:
        index: The position of the scan among the inputs.
        name: What error messages call the stack.
        scan: The voxels, which are finite, in the stored axis order.
        acquisition: The forward model of `scan`.
        reliability: A weight from 0 to 1 for each voxel of `slices`.
        pose: The 4 x 4 rigid map from the scanner coordinates of `scan` to the first stack's.
        slice_indices: The slices of the input that `scan` holds: all, or every second one.
        intensity: The tissue intensity of the input, by which it was divided.
        offset: The value of the input's mask, which was subtracted first.
        rejected_slices: The slices of the input that were replaced as outliers.
    """

    index: int
    name: str
    scan: Scan
    acquisition: Acquisition
    reliability: Voxels
    slice_indices: range
    intensity: float
    offset: float
    pose: np.ndarray = field(default_factory=lambda: np.eye(4))
    rejected_slices: tuple[int, ...] = ()

    @classmethod
    def from_scan(cls, scan: Scan, acquisition: Acquisition, *, index: int, name: str) -> "Stack":
        """Return the stack of the 3-D `scan`, whose mask and non-finite voxels have no weight."""
        axis, offset = acquisition.slice_axis, acquisition.mask_value or 0.0
        is_missing = ~np.isfinite(scan.voxels)
        if acquisition.mask_value is not None:
            is_signed = acquisition.image_type != "magnitude"
            is_missing = find_mask(scan.voxels, offset, slice_axis=axis, is_signed=is_signed)
        voxels = fill_mask(scan.voxels - np.float32(offset), None, voxel_size=scan.voxel_size)
        voxels[is_missing & (acquisition.mask_value is not None)] = 0
        if acquisition.slice_scales is not None:
            voxels /= broadcast_slice_scales(acquisition.slice_scales, axis)
        intensity = estimate_tissue_intensity(voxels)
        if not intensity or np.ptp(voxels) == 0:
            raise InputError(f"{name} is uniform, so it shows no head; leave it out.")
        return cls(
            index=index,
            name=name,
            scan=replace(scan, voxels=voxels / np.float32(intensity)),
            acquisition=replace(
                acquisition,
                noise=acquisition.noise / intensity,
                slice_scales=None,
                mask_value=None if acquisition.mask_value is None else 0.0,
            ),
            reliability=np.moveaxis(~is_missing, axis, -1).astype(np.float32, order="C"),
            slice_indices=range(scan.shape[axis]),
            intensity=intensity,
            offset=offset,
        )

    @property
    def slice_selection(self) -> str:
        """Which slices of the input these are, counted from 0: "all", "even" or "odd"."""
        return "all" if self.slice_indices.step == 1 else ("even", "odd")[self.slice_indices.start]

    @property
    def axes(self) -> list[int]:
        """The stored axes, with the slice axis last."""
        slice_axis = self.acquisition.slice_axis
        return [*(axis for axis in range(3) if axis != slice_axis), slice_axis]

    @property
    def slices(self) -> Voxels:
        """The voxels as (row, column, slice)."""
        return self.scan.voxels.transpose(self.axes)

    @property
    def grid(self) -> Grid:
        """The grid of `slices`, in the first stack's coordinates."""
        return Grid(self.slices.shape, self.pose @ self.scan.affine[:, [*self.axes, 3]])

    @property
    def acquired_voxel_size(self) -> np.ndarray:
        """The voxel size of `slices` in mm, without the scanner's zero-filling."""
        sizes = self.scan.voxel_size * self.scan.shape / self.acquisition.acquired_matrix
        return sizes[self.axes]

    @property
    def weight(self) -> float:
        """The stack's weight in a mean: its slices per mm, over their variance."""
        variance = 1 + (self.acquisition.noise / _ARTEFACT_LEVEL) ** 2
        return float(1 / (variance * self.acquired_voxel_size[2]))

    def sample_head_points(self) -> np.ndarray:
        """Return positions throughout the head, as (point, 3) in the first stack's coordinates."""
        step = max(min(self.slices.shape[:2]) // _HEAD_SAMPLES_PER_SIDE, 1)
        magnitudes = ndimage.minimum_filter(np.abs(self.slices[::step, ::step]), (2, 2, 1))
        grid = Grid(magnitudes.shape, self.grid.affine * (step, step, 1, 1))
        return grid.get_points(magnitudes >= min(FOREGROUND_LEVEL, magnitudes.max()))

    def measure_distance(self, pose: np.ndarray) -> float:
        """Return the RMS distance in mm by which `pose`, in place of its own, moves the head."""
        points = self.sample_head_points()
        moved = apply_affine(pose @ np.linalg.inv(self.pose), points)
        return float(np.sqrt(np.square(moved - points).sum(1).mean()))

    def restore_intensity(self, volume: Voxels) -> Voxels:
        """Return `volume`, which is in this stack's units, on the scale of its input."""
        return volume * np.float32(self.intensity) + np.float32(self.offset)

    def replace_slices(self, slices: Voxels) -> "Stack":
        """Return this stack with other values, given as (row, column, slice)."""
        voxels = slices.astype(np.float32).transpose(np.argsort(self.axes))
        return replace(self, scan=replace(self.scan, voxels=voxels))

    def select_parity(self, parity: int) -> "Stack":
        """Return the even (0) or odd (1) slices, as a stack with twice the spacing."""
        axis = self.acquisition.slice_axis
        voxels = self.scan.voxels.take(range(parity, self.scan.shape[axis], 2), axis)
        change = np.eye(4)
        change[axis, [axis, 3]] = 2, parity
        matrix = list(self.acquisition.acquired_matrix)
        matrix[axis] = voxels.shape[axis]
        return replace(
            self,
            scan=replace(self.scan, voxels=voxels, affine=self.scan.affine @ change),
            acquisition=replace(self.acquisition, acquired_matrix=tuple(matrix)),
            reliability=self.reliability[..., parity::2],
            slice_indices=self.slice_indices[parity::2],
        )

    def get_slice_grid(self, pixel_size: float) -> Grid:
        """Return `grid` with pixels no finer than `pixel_size` mm, nor than the acquired ones."""
        extent = self.grid.voxel_size[:2] * self.grid.shape[:2]
        counts = np.rint(extent / self.acquired_voxel_size[:2].clip(pixel_size)).clip(2)
        return self.grid.resize([*counts, self.grid.shape[2]])


class SliceOperator:
    """The forward model of `stack`: it maps a volume on `source` to the slices that would show it.

    Attributes:
        grid: The grid of the slices, which holds at most `band_fraction` of the band of `source`.
    """

    def __init__(self, stack: Stack, source: Grid, band_fraction: float = 1.0) -> None:
        voxel_size = source.voxel_size.min()
        self.grid = stack.get_slice_grid(voxel_size / band_fraction)
        fwhm = stack.acquisition.slice_fwhm_mm
        if fwhm is None:  # A 3-D scan is band-limited along every axis.
            self._subslice_count, self._resampler = 1, Resampler(source, self.grid)
            return
        spacing, slice_count = self.grid.voxel_size[2], self.grid.shape[2]
        oversampling = math.ceil(spacing / min(voxel_size, fwhm / 2) - 0.01)
        positions = (np.arange(slice_count * oversampling) + 0.5) / oversampling - 0.5
        offsets = (positions - np.arange(slice_count)[:, None]) * spacing
        profiles = compute_slice_profile(offsets, fwhm)
        cumulative = np.cumsum(profiles, 1) / profiles.sum(1, keepdims=True)

        # The resampler averages along an axis of `source`, not along the slice normal. A tilted
        # slice is therefore the sum of subslices, within which the two differ by under a voxel.
        normal = np.abs(np.linalg.solve(source.affine[:3, :3], self.grid.affine[:3, 2]))
        tangent = np.hypot(*np.sort(normal)[:2]) / normal.max()
        count = int(np.clip(math.ceil(1.5 * fwhm * tangent / voxel_size), 1, _MAX_SUBSLICE_COUNT))
        parts = (cumulative[:, None] - np.arange(count)[:, None] / count).clip(0, 1 / count)
        weights = np.diff(parts, prepend=0).reshape(-1, len(positions))
        oversampled = self.grid.resize([*self.grid.shape[:2], len(positions)])
        self._subslice_count, self._resampler = count, Resampler(source, oversampled, weights)

    def apply(self, volume: Voxels) -> Voxels:
        """Return the slices of `volume`, as (row, column, slice)."""
        subslices = self._resampler.apply(volume)
        return subslices.reshape(*self.grid.shape, self._subslice_count).sum(-1)

    def apply_adjoint(self, slices: Voxels) -> Voxels:
        """Return the transpose of `apply`, applied to `slices`."""
        return self._resampler.apply_adjoint(slices.repeat(self._subslice_count, -1))
