"""A slice, or a stack with one slice a page, as TIFF."""

import logging
import sys
from io import BytesIO
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.formats.picture import clip_to_dtype, convert_picture_to_scan, convert_to_greyscale
from mrisr_tf.io.isolation import run_isolated
from mrisr_tf.io.read_errors import (
    HEADER_VALUE_ERRORS,
    check_byte_count,
    make_damage_error,
    translate_read_errors,
)
from mrisr_tf.io.values import choose_stored_dtype
from mrisr_tf.scan import Scan


def read(path: Path) -> Scan:
    """Return the pages in `path` as the slices of a scan."""
    return convert_picture_to_scan(run_isolated(_read_pages, path), path)


def check_writable(scan: Scan, path: Path) -> None:
    """Raise `InputError` if `scan` has several volumes."""
    if scan.volume_count > 1:
        raise InputError(f"{path} can hold only one volume; name a file such as out.nii.gz.")


def write(scan: Scan, path: Path, name: str) -> None:
    """Write `scan` to `path`, at the depth of its source picture if it had one."""
    pages = clip_to_dtype(scan.voxels, scan.picture_type or choose_stored_dtype(scan))
    encoded = BytesIO()  # Written straight to a full disk, it would fail without naming the cause.
    tifffile.imwrite(encoded, np.moveaxis(pages, 2, 0), photometric="minisblack", metadata=None)
    path.write_bytes(encoded.getbuffer())


def _read_pages(path: Path) -> np.ndarray:
    # tifffile only logs that a file is cut off, and then returns the pages that it has.
    log = BufferingHandler(capacity=sys.maxsize)
    log.setLevel(logging.ERROR)
    tifffile.logger().addHandler(log)
    try:
        with tifffile.TiffFile(path) as file, translate_read_errors(path, *HEADER_VALUE_ERRORS):
            stacks = [_read_stack(series, path) for series in file.series]
    finally:
        tifffile.logger().removeHandler(log)
    if log.buffer or not stacks:
        raise make_damage_error(path)
    if len({stack.shape[:2] for stack in stacks}) > 1:
        raise InputError(f"{path} has pages of different sizes; save one stack a file.")
    return np.dstack(stacks)


def _read_stack(series: Any, path: Path) -> np.ndarray:
    rows, columns = series.keyframe.imagelength, series.keyframe.imagewidth
    check_size((rows, columns, 1, series.size // (rows * columns)), str(path))
    if series.keyframe.compression == tifffile.COMPRESSION.NONE:
        check_byte_count(path, series.size * series.keyframe.bitspersample // 8)
    array = series.asarray()
    if "S" in series.axes:
        array = convert_to_greyscale(np.moveaxis(array, series.axes.index("S"), -1), path)
    if sum(size > 1 for size in array.shape) > 3:
        raise InputError(f"{path} has several channels or time points; save one stack a file.")
    return np.moveaxis(array.reshape(-1, rows, columns), 0, 2)
