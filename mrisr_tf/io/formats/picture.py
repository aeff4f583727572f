"""What PNG and TIFF share. A picture is (row, column, page)."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.orientations import apply_orientation, axcodes2ornt, inv_ornt_aff, ornt_transform

from mrisr_tf.errors import InputError
from mrisr_tf.io.arrays import make_bare_scan
from mrisr_tf.scan import Scan
from mrisr_tf.sidecar_fields import drop_grid_fields

# Where rows, columns and pages run in sagittal, coronal and axial views, as radiologists see them.
_VIEWS = ("IPL", "ILP", "PLS")


def convert_picture_to_scan(array: np.ndarray, path: Path) -> Scan:
    """Return the `array` of (row, column) or (row, column, page) from `path` as a 2-D scan."""
    has_depth = array.dtype.kind in "iu" and array.dtype.itemsize <= 2
    picture_type = array.dtype.newbyteorder("=") if has_depth else None
    return make_bare_scan(array, str(path), encoding="2D", slice_axis=2, picture_type=picture_type)


def convert_to_greyscale(channels: np.ndarray, path: Path) -> np.ndarray:
    """Return the grey level of `channels` (last axis), or raise `InputError` if it is in colour."""
    if channels.shape[-1] > 2 and (channels[..., 1:3] != channels[..., :1]).any():
        raise InputError(f"{path} is in colour; give a greyscale image.")
    return channels[..., 0]


def clip_to_dtype(voxels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return `voxels` as `dtype`. Values past an integer range are clipped, and never wrap."""
    if dtype.kind != "f" and voxels.dtype.kind == "f":
        voxels = np.rint(voxels).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return voxels.astype(dtype)


def orient_upright(scan: Scan) -> Scan:
    """Return `scan` as (row, column, slice), in radiological view if its geometry is known."""
    slice_axis, stored = scan.find_slice_axis(), scan.orientation
    if scan.has_geometry:
        transform = ornt_transform(stored, axcodes2ornt(_VIEWS[stored[slice_axis, 0]]))
    else:
        transform = np.column_stack([np.insert([0, 1], slice_axis, 2), [1, 1, 1]])
    return replace(
        scan,
        voxels=apply_orientation(scan.voxels, transform),
        affine=scan.affine @ inv_ornt_aff(transform, scan.shape),
        fields=drop_grid_fields(scan.fields),
        b_vectors=None,
    )
