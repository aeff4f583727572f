"""Arrays in HDF5, which both fastMRI and MATLAB 7.3 use."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.read_errors import check_byte_count


def list_datasets(file: h5py.File) -> dict[str, Any]:
    """Return the top-level datasets of `file` by name, without links to other files."""
    names = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
    return {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}


def check_dataset(dataset: Any, path: Path) -> None:
    """Raise `InputError` unless `path` stores all of `dataset`. HDF5 reads gaps as zeros."""
    check_size(dataset.shape[::-1] or (0,), str(path))
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{path} keeps its data in other files; save it as one file.")
    stored_bytes = min(dataset.id.get_storage_size(), path.stat().st_size)
    if dataset.chunks:
        chunk_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize
        stored_bytes = dataset.id.get_num_chunks() * chunk_bytes
    check_byte_count(path, dataset.nbytes, stored_bytes)


def convert_complex_records(values: np.ndarray) -> np.ndarray:
    """Return `values`, as complex numbers if they are the records of MATLAB or ISMRMRD."""
    if values.dtype.names == ("real", "imag"):
        return values["real"] + np.complex64(1j) * values["imag"]
    return values
