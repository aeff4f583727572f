"""Validating the arrays and affines that files hold, and choosing how values are stored."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrisr_tf.errors import InputError
from mrisr_tf.scan import Scan, ScanBase, Voxels, replace_nonfinite

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

_MAX_FLOAT32_LABEL = 2**24 - 1
# Every volume format has the first three.
_LABEL_DTYPES = ("uint8", "int16", "int32", "int64", "uint64")
_MIN_VOXEL_SIZE_MM, _MAX_COORDINATE_MM = 1e-6, 1e7


def validate_array(array: np.ndarray, name: str) -> np.ndarray:
    """Return `array` as (x, y, z) or (x, y, z, volume), in its own dtype.

    Raises:
        InputError: If it is not a numeric slice, volume or series. `name` starts the message.
    """
    check_numeric_dtype(array.dtype, name)
    while array.ndim > 4 and array.shape[-1] == 1:
        array = array[..., 0]
    if not 2 <= array.ndim <= 4 or array.size == 0 or sorted(array.shape[:3])[-2] < 2:
        raise InputError(f"{name} has shape {array.shape}; give a slice, a volume or a 4-D series.")
    return np.atleast_3d(array)


def validate_affine(matrix: Any, name: str) -> NDArray[np.float64]:
    """Return `matrix` as a voxel-to-millimetre affine, or raise `InputError` about `name`."""
    affine = np.array(matrix, float)
    is_matrix = affine.shape == (4, 4) and (np.abs(affine) < _MAX_COORDINATE_MM).all()
    if not is_matrix or np.linalg.matrix_rank(affine[:3, :3], _MIN_VOXEL_SIZE_MM) < 3:
        raise InputError(
            f"{name} has a voxel size of zero or no valid geometry; correct its header."
        )
    return affine


def check_numeric_dtype(dtype: np.dtype, name: str) -> None:
    """Raise `InputError` about `name` unless `dtype` is boolean, integer, real or complex."""
    if dtype.kind not in "buifc":
        raise InputError(f"{name} holds {dtype} values; give a greyscale image of numbers.")


def convert_to_float32(values: np.ndarray, name: str) -> Voxels:
    """Return `values`, or the magnitude of complex ones, as float32. `name` is for errors."""
    try:
        with np.errstate(over="raise", invalid="ignore"):
            values = np.abs(values) if values.dtype.kind == "c" else values
            return values.astype(np.float32, copy=False)
    except FloatingPointError as error:
        raise InputError(f"{name} has values past float32's 3e38; scale them down.") from error


def convert_voxels(scan: Scan, name: str, *, labels: bool) -> Scan:
    """Return `scan` with float32 voxels or, for `labels`, its stored integers or floats."""
    dtype = scan.voxels.dtype
    if labels and dtype.kind in "iuf":
        return replace(scan, voxels=scan.voxels.astype(dtype.newbyteorder("="), copy=False))
    return replace(scan, voxels=convert_to_float32(scan.voxels, name))


def choose_stored_dtype(scan: ScanBase) -> np.dtype:
    """Return float32, or for a label map the smallest integer type that holds its labels."""
    is_float = scan.first_volume.dtype.kind == "f"
    if not scan.is_label_map or (
        is_float and not all((np.rint(v) == v).all() for v in scan.iterate_volumes())
    ):
        return np.dtype(np.float32)
    low, high = compute_value_range(scan)
    if is_float and max(-low, high) > _MAX_FLOAT32_LABEL:
        raise InputError(
            f"Labels past {_MAX_FLOAT32_LABEL:,} are not exact as floats; load them with "
            "labels=True, or renumber them."
        )
    limits = (np.iinfo(dtype) for dtype in _LABEL_DTYPES)
    return next(limit.dtype for limit in limits if limit.min <= low and high <= limit.max)


def check_label_range(scan: ScanBase, dtype: str, format_name: str) -> None:
    """Raise `InputError` if `scan` is a label map whose labels `dtype` cannot hold."""
    if scan.is_label_map:
        (low, high), limits = compute_value_range(scan), np.iinfo(dtype)
        if low < limits.min or high > limits.max:
            raise InputError(
                f"{format_name} holds labels from {limits.min:,} to {limits.max:,}, but these run "
                f"from {low:,.0f} to {high:,.0f}; name a file such as out.nii.gz."
            )


def compute_value_range(scan: ScanBase) -> tuple[float, float]:
    """Return the lowest and highest value of `scan`. NaN and infinity count as zero."""
    volumes = map(replace_nonfinite, scan.iterate_volumes())
    ends = [end.item() for volume in volumes for end in (volume.min(), volume.max())]
    return min(ends), max(ends)


def compute_finest_step(largest: float, level_count: int) -> float:
    """Return the smallest power of two that reaches `largest` in `level_count` steps."""
    return 2.0 ** math.ceil(math.log2(largest / level_count)) if largest else 1.0
