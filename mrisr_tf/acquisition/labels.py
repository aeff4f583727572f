"""Label maps and masks, which are resampled to a scan's new grid and never reach the network."""

from dataclasses import replace

import numpy as np

from mrisr_tf._utils.limits import check_size, format_shape
from mrisr_tf.errors import InputError
from mrisr_tf.grid import DEFAULT_FACTOR, PerAxis, expand_factors, resolve_factors, scale_shape
from mrisr_tf.scan import Scan, ScanBase, replace_nonfinite

# In an image, even an 8-bit one, noise makes most neighbours differ.
_MIN_EQUAL_FRACTION = 0.6
_MIN_DISTINCT_PLANES = 16
# In voxels: above the rounding error of a float32 affine, and below any real offset.
_COORDINATE_TOLERANCE = 2e-4


def resize_labels(
    scan: Scan,
    *,
    factor: PerAxis | None = None,
    voxel_size: PerAxis | None = None,
    like: ScanBase | None = None,
) -> Scan:
    """Resample a label map by nearest neighbour, in scanner coordinates.

    Args:
        scan: The labels: integers, or floats that hold integers. NaN counts as 0.
        factor: The upsampling factor, as for an image.
        voxel_size: The new voxel size in mm, as for an image.
        like: A scan whose grid the result gets. It may be cropped, reoriented or oblique, and
            gets 0 outside the label map.

    Returns:
        The label map on the new grid, with integer voxels.
    """
    labels = _convert_to_integers(scan.voxels)
    factors = resolve_factors(scan, factor=factor, voxel_size=voxel_size)
    if like is not None and factors is not None:
        raise InputError("--like sets the grid, so omit the factor and the voxel size.")
    scan = scan.resolve_geometry(factors or ())
    shape = (
        like.shape if like else scale_shape(scan, factors or expand_factors(scan, DEFAULT_FACTOR))
    )
    check_size([*shape, *labels.shape[3:]], "The result")
    voxels = np.zeros((*shape, *labels.shape[3:]), labels.dtype, order="F")
    result = replace(scan.replace_grid(voxels), is_label_map=True)
    # Two arrays have no scanner coordinates, and can only be assumed to share a field of view.
    if like and (like.has_geometry or scan.has_geometry):
        result = _adopt_grid(result, like)
    _sample_nearest(labels, scan, result)
    return result


def has_label_values(scan: Scan) -> bool:
    """Return whether the 3-D `scan` holds integers that are isolated or equal their neighbours."""
    spacing = np.where(np.greater(scan.shape, 1), scan.voxel_size, np.inf)
    volume = np.moveaxis(scan.voxels, int(spacing.argmin()), 0)
    rows = replace_nonfinite(volume[:, ::4, ::4])
    if np.count_nonzero(rows) < 1000 or rows.min() == rows.max():  # The sample can miss a lesion.
        rows = replace_nonfinite(volume)
    if rows.min() == rows.max() or not _is_integral(rows):
        return False
    rows = np.rint(rows)
    # Nearest-neighbour resampling repeats whole planes of an image. So does a box, but has few.
    is_new_plane = np.r_[True, (rows[1:] != rows[:-1]).any((1, 2))]
    if is_new_plane.sum() >= _MIN_DISTINCT_PLANES:
        rows = rows[is_new_plane]
    # The most frequent value is the background, which is uniform in a masked image too.
    values, counts = np.unique(rows, return_counts=True)
    is_foreground = rows != values[counts.argmax()]
    is_pair = is_foreground[1:] & is_foreground[:-1]
    are_landmarks = is_pair.sum() < is_foreground.sum() / 4
    equal_count = np.sum(is_pair & (rows[1:] == rows[:-1]))
    return bool(are_landmarks or equal_count > _MIN_EQUAL_FRACTION * is_pair.sum())


def _adopt_grid(result: Scan, like: ScanBase) -> Scan:
    if np.allclose(result.affine, like.affine, atol=0.01):
        return replace(result, affine=like.affine)
    if result.has_geometry != like.has_geometry:
        raise InputError(
            f"The {'--like image' if result.has_geometry else 'label map'} has no scanner "
            "coordinates, so the two cannot be aligned; give both as NIfTI or DICOM."
        )
    return replace(
        result, affine=like.affine, slice_axis=like.slice_axis, slice_thickness=None, fields={}
    )


def _sample_nearest(labels: np.ndarray, source: ScanBase, target: Scan) -> None:
    """Fill `target.voxels` from `labels`, which lie on the grid of `source`, slice by slice."""
    mapping = np.linalg.solve(source.affine, target.affine)[:3]
    # A centre on a boundary goes to the same side of the head, however the axis is stored.
    offsets = mapping[:, 3] + 0.5 + _COORDINATE_TOLERANCE * source.orientation[:, 1]
    in_plane = np.tensordot(mapping[:, :2], np.indices(target.shape[:2]), 1)
    limits, has_overlap = np.reshape(source.shape, (3, 1, 1)), False
    for index in range(target.shape[2]):
        coordinates = in_plane + (offsets + index * mapping[:, 2])[:, None, None]
        is_inside = ((coordinates >= 0) & (coordinates < limits)).all(0)
        plane = labels[tuple(coordinates.astype(np.intp) * is_inside)]
        plane[~is_inside] = 0
        target.voxels[:, :, index] = plane
        has_overlap |= bool(is_inside.any())
    if not has_overlap:
        raise InputError(
            f"The label map of {format_shape(source.shape)} voxels lies outside the field of view "
            "of the --like image; give labels in that image's scanner coordinates."
        )


def _convert_to_integers(voxels: np.ndarray) -> np.ndarray:
    if voxels.dtype.kind in "iu":
        return voxels
    values = replace_nonfinite(voxels)
    max_label = float(np.abs(values).max())
    if voxels.dtype.kind == "c" or not _is_integral(values) or max_label >= 2**63:
        raise InputError(
            f"A label map holds whole numbers, but these {voxels.dtype} values from "
            f"{values.min():g} to {values.max():g} are not; omit --labels."
        )
    # A signed type that holds the largest magnitude holds every label.
    return np.rint(values).astype(np.min_scalar_type(-int(max_label) - 2))


def _is_integral(voxels: np.ndarray) -> bool:
    """Allow for nibabel, which scales float labels to fill an int16 header and so rounds them."""
    tolerance = min(float(np.abs(voxels).max()) / 2**15, 0.1)
    return bool(np.abs(voxels - np.rint(voxels)).max() <= tolerance)
