"""MATLAB's .mat, of any version, holding one image or its k-space."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.arrays import convert_array_to_scan
from mrisr_tf.io.formats import hdf5
from mrisr_tf.io.isolation import run_isolated
from mrisr_tf.io.read_errors import check_byte_count
from mrisr_tf.io.streams import MAX_DEFLATE_RATIO
from mrisr_tf.scan import Scan

_KSPACE_NAME = re.compile(r"k_?(sp|space|data)", re.IGNORECASE)
_IMAGE_NAME = re.compile(r"im|img|image", re.IGNORECASE)
_NUMERIC_CLASS = re.compile(r"double|single|logical|u?int\d+")
# Smaller matrices are transforms and settings.
_MIN_SIDE_LENGTH = 5
_HEADER_BYTES = 128


def read(path: Path) -> Scan:
    """Return the one image in `path`, or the magnitude of its k-space."""
    name, array = run_isolated(_read_hdf5 if h5py.is_hdf5(path) else _read_classic, path)
    is_kspace = bool(_KSPACE_NAME.fullmatch(name))
    has_known_name = is_kspace or _IMAGE_NAME.fullmatch(name)
    return convert_array_to_scan(array, str(path), is_kspace=is_kspace if has_known_name else None)


def _read_hdf5(path: Path) -> tuple[str, np.ndarray]:
    with h5py.File(path, locking=False) as file:
        datasets = hdf5.list_datasets(file)
        name = _choose_variable({name: dataset.shape for name, dataset in datasets.items()}, path)
        hdf5.check_dataset(datasets[name], path)
        return name, hdf5.convert_complex_records(datasets[name][()]).T


def _read_classic(path: Path) -> tuple[str, np.ndarray]:
    import scipy.io  # Only the worker process needs it.

    _check_lengths(path)
    variables = scipy.io.whosmat(path)
    shapes = {name: shape for name, shape, kind in variables if _NUMERIC_CLASS.fullmatch(kind)}
    name = _choose_variable(shapes, path)
    check_size(shapes[name], str(path))
    check_byte_count(path, math.prod(shapes[name]), path.stat().st_size * MAX_DEFLATE_RATIO)
    return name, scipy.io.loadmat(path, variable_names=[name])[name]


def _check_lengths(path: Path) -> None:
    """Each variable starts with its length. SciPy finds one cut off only after reading it."""
    with path.open("rb") as file:
        is_little_endian = file.read(_HEADER_BYTES).endswith(b"IM")
        while is_little_endian and len(tag := file.read(8)) == 8:
            check_byte_count(path, file.seek(int.from_bytes(tag[4:], "little"), os.SEEK_CUR))


def _choose_variable(shapes: Mapping[str, Sequence[int]], path: Path) -> str:
    images = [
        name for name, shape in shapes.items() if sum(n >= _MIN_SIDE_LENGTH for n in shape) > 1
    ]
    # Beside other arrays, "im" may be only the imaginary part.
    named = [name for name in images if name.lower() == "image"]
    names = [name for name in images if _KSPACE_NAME.fullmatch(name)] or named or images
    if len(names) != 1:
        raise InputError(
            f"{path} holds {len(names)} arrays that could be the scan; save one image, or complex "
            "k-space named kspace, as a variable of its own."
        )
    return names[0]
