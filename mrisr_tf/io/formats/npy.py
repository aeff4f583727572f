"""NumPy's .npy: (row, column), (x, y, z) or (x, y, z, volume)."""

import math
from pathlib import Path

import numpy as np

from mrisr_tf._utils.limits import check_size
from mrisr_tf.io.arrays import convert_array_to_scan
from mrisr_tf.io.read_errors import check_byte_count, translate_read_errors
from mrisr_tf.io.streams import write_voxels
from mrisr_tf.io.values import check_numeric_dtype, choose_stored_dtype
from mrisr_tf.scan import Scan

# For format version 1, and for the later ones.
_HEADER_READERS = (np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0)


def read(path: Path) -> Scan:
    """Return the image or k-space in `path`. Objects are never unpickled."""
    # NumPy parses the header as Python source, which fails in many ways.
    with path.open("rb") as file, translate_read_errors(path, Exception):
        shape, _, dtype = _HEADER_READERS[np.lib.format.read_magic(file)[0] > 1](file)
    check_size(shape or (0,), str(path))
    check_numeric_dtype(dtype, str(path))
    check_byte_count(path, math.prod(shape) * dtype.itemsize)
    with translate_read_errors(path, ValueError):
        array = np.load(path, allow_pickle=False)
    return convert_array_to_scan(array, str(path))


def write(scan: Scan, path: Path, name: str) -> None:
    """Write `scan` to `path`. A single slice gets two axes."""
    dtype, shape = choose_stored_dtype(scan), scan.voxels.shape
    shape = shape[:2] if shape[2:] == (1,) else shape
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": True, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        write_voxels(scan, dtype, file)
