"""How one axis goes to its new size: the response that it was measured with, and its two ends."""

from dataclasses import dataclass, replace

import numpy as np

from mrisr_tf.acquisition import forward_model
from mrisr_tf.acquisition.parameters import Acquisition
from mrisr_tf.scan import ScanBase, Voxels

# Both ends together. The margin has a step in its middle, whose ringing must fade on the way.
MIN_MIRRORED_SLICES, MIN_MIRRORED_PIXELS = 6, 16
# How far, in stored voxels, a margin may be from a whole number of new voxels. An exact one can be
# as long as the axis itself, and would double the network's work.
MARGIN_TOLERANCE = 0.01


@dataclass(frozen=True, kw_only=True)
class AxisChange:
    """One axis going from `old` stored voxels to `new` ones.

    The ends of a stack of slices or of a cropped axis do not meet, as those of a Fourier axis do.
    So `old_margin` mirrored voxels are added first, and the `new_margin` voxels that they become
    are cut away. `response` is that of the axis with its margin.
    """

    axis: int
    old: int
    new: int
    response: Voxels
    old_margin: int
    new_margin: int

    @property
    def changes_nothing(self) -> bool:
        """Whether the axis keeps its grid, which its band fills."""
        return self.old == self.new == len(self.response)

    def make_sampling_matrix(self, indices: np.ndarray | None = None) -> np.ndarray:
        """Return the complex (old, new) matrix that measures the new grid, or rows `indices`."""
        padded = forward_model.make_sampling_matrix(
            self.response,
            fine=self.new + self.new_margin,
            stored=self.old + self.old_margin,
            indices=np.arange(self.old) if indices is None else indices,
        )
        matrix = np.zeros((len(padded), self.new), padded.dtype)
        np.add.at(matrix.T, get_mirrored_indices(self.new, self.new_margin), padded.T)
        return matrix


def get_mirrored_indices(size: int, margin: int) -> np.ndarray:
    """Return 0 to `size`, then `margin` more: a mirror of the last, then one of the first."""
    indices, first_count = np.arange(size), margin // 2
    return np.r_[indices, indices[::-1][: margin - first_count], indices[:first_count][::-1]]


def plan_axis_restoration(
    scan: ScanBase, acquisition: Acquisition, *, axis: int, new: int, lines: int
) -> AxisChange:
    """Return how `axis` is restored to `new` voxels from `lines` acquired lines or slices."""
    old = scan.shape[axis]
    if axis not in scan.find_fourier_axes():
        if new <= old:  # Nothing is to be recovered, so k-space is only truncated.
            return plan_axis_interpolation(axis, old, new)
        width = (acquisition.slice_fwhm_mm or 0) / scan.voxel_size[axis]
        return plan_slice_change(axis, old, new, width=width)
    is_mirrored = axis in acquisition.cut_axes and not old == new == lines
    change = _add_margins(axis, old, new, MIN_MIRRORED_PIXELS if is_mirrored else 0)
    padded_lines = round(lines * (old + change.old_margin) / old)
    if new > lines and (window := acquisition.apodization.get(axis)):
        return replace(change, response=window.compute_response(padded_lines, acquisition.noise))
    return replace(change, response=forward_model.make_rectangular_response(padded_lines))


def plan_axis_interpolation(axis: int, old: int, new: int) -> AxisChange:
    """Return the change from `old` to `new` voxels that assumes nothing but a plain band."""
    return _add_margins(axis, old, new, MIN_MIRRORED_SLICES if old != new else 0)


def plan_slice_change(axis: int, slice_count: int, new: int, *, width: float) -> AxisChange:
    """Return the change from 2-D slices to `new` voxels. `width` is FWHM over spacing."""
    change = _add_margins(axis, slice_count, new, MIN_MIRRORED_SLICES)
    fwhm = width / (slice_count + change.old_margin)
    response = forward_model.compute_slice_response(new + change.new_margin, fwhm)
    return replace(change, response=response)


def _add_margins(axis: int, old: int, new: int, min_margin: int) -> AxisChange:
    """Return a plain band with the shortest margin that is whole voxels on both grids."""
    coarse, fine = sorted((old, new))
    margin = next(
        count
        for count in range(min(min_margin, coarse), coarse + 1)
        if min(count * fine % coarse, -count * fine % coarse) <= MARGIN_TOLERANCE * fine
    )
    old_margin, new_margin = round(margin * old / coarse), round(margin * new / coarse)
    response = forward_model.make_rectangular_response(old + old_margin)
    return AxisChange(
        axis=axis, old=old, new=new, response=response, old_margin=old_margin, new_margin=new_margin
    )
