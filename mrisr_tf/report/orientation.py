"""The radiological convention, and the letters that mark a picture's edges."""

from collections.abc import Sequence
from typing import NamedTuple

import nibabel as nib
import numpy as np

from mrisr_tf.scan import ScanBase

PLANE_NAMES = ("Sagittal", "Coronal", "Axial")
# For each world axis, its positive and its negative direction.
SIDE_NAMES = (("right", "left"), ("anterior", "posterior"), ("superior", "inferior"))
# An oblique edge gets a second letter from a tilt of 30 degrees.
_MIN_COSINE = 0.5


class EdgeMarks(NamedTuple):
    """The anatomical direction at each edge of a picture, such as "R" or, if oblique, "AS"."""

    left: str
    right: str
    top: str
    bottom: str


def has_orientation(scan: ScanBase) -> bool:
    """Return whether the source of `scan` states where the patient's left and right are."""
    header = scan.header
    if not isinstance(header, nib.AnalyzeHeader):
        return scan.has_geometry
    if isinstance(header, nib.Nifti1Header):
        return bool(header["qform_code"] or header["sform_code"])
    # Analyze states none, so any affine but nibabel's default is from SPM's .mat.
    return not np.allclose(scan.affine, header.get_best_affine())


def get_picture_axes(scan: ScanBase, normal_axis: int) -> tuple[int, int]:
    """Return the stored axes along the rows and columns of a slice across `normal_axis`."""
    order = np.argsort(-scan.orientation[:, 0]) if scan.has_geometry else range(3)
    row_axis, column_axis = (int(axis) for axis in order if axis != normal_axis)
    return row_axis, column_axis


def orient_slices(scan: ScanBase, volume: np.ndarray, normal_axis: int) -> np.ndarray:
    """Return `volume`, on the axes of `scan`, as (slice, row, column) across `normal_axis`.

    The patient's right, anterior and superior go to the left or the top. Without geometry, rows
    and columns stay as stored. The slices keep their order.
    """
    axes = get_picture_axes(scan, normal_axis)
    flipped = [axis for axis in axes if scan.has_geometry and scan.orientation[axis, 1] > 0]
    return np.flip(volume, tuple(flipped)).transpose(normal_axis, *axes)


def get_edge_marks(scan: ScanBase, normal_axis: int) -> EdgeMarks | None:
    """Return the marks for the pictures of `orient_slices`, or None if they are unknown."""
    if not has_orientation(scan):
        return None
    directions = scan.affine[:3, :3] / scan.voxel_size * scan.orientation[:, 1]
    up, left = (directions[:, axis] for axis in get_picture_axes(scan, normal_axis))
    return EdgeMarks(*map(_name_direction, (left, -left, up, -up)))


def _name_direction(cosines: Sequence[float]) -> str:
    axes = [axis for axis in np.argsort(-np.abs(cosines)) if abs(cosines[axis]) >= _MIN_COSINE]
    return "".join(SIDE_NAMES[axis][int(cosines[axis] < 0)][0] for axis in axes).upper()
