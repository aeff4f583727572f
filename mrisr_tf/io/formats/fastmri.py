"""HDF5: raw k-space in fastMRI's layout, or one stack of images as (slice, row, column)."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.arrays import check_sampling, convert_stack_to_scan, transform_to_image
from mrisr_tf.io.formats import hdf5
from mrisr_tf.io.isolation import run_isolated
from mrisr_tf.io.read_errors import HEADER_VALUE_ERRORS, translate_read_errors
from mrisr_tf.io.values import validate_affine, validate_array
from mrisr_tf.scan import Scan

# Scanners round the oversampled matrix to an even size, so its pixel size is slightly off.
_PIXEL_SIZE_TOLERANCE = 0.02


def read(path: Path) -> Scan:
    """Return the images in an HDF5 file, or the magnitude of its k-space."""
    return run_isolated(_read_file, path)


def _read_file(path: Path) -> Scan:
    with h5py.File(path, locking=False) as file:
        datasets = hdf5.list_datasets(file)
        stacks = [dataset for dataset in datasets.values() if dataset.ndim in (3, 4)]
        kspace = datasets.get("kspace")
        if kspace is not None and kspace.ndim in (3, 4):
            return _read_kspace(kspace, datasets.get("ismrmrd_header"), path)
        if kspace is None and len(stacks) == 1 and stacks[0].dtype.kind in "iuf":
            hdf5.check_dataset(stacks[0], path)
            return convert_stack_to_scan(stacks[0][()], str(path))
    raise InputError(
        f"{path} has no dataset kspace of (slice, coil, row, column) or (slice, row, column), nor "
        "exactly one real stack of (slice, row, column); save it in the fastMRI layout."
    )


def _read_kspace(kspace: Any, header: Any, path: Path) -> Scan:
    hdf5.check_dataset(kspace, path)
    stored = np.array(kspace.shape[-2:])
    with translate_read_errors(path, ElementTree.ParseError, *HEADER_VALUE_ERRORS):
        root = ElementTree.fromstring("<none/>" if header is None else header[()])
        grid, matrix, voxel_size = _plan_reconstruction(root, stored)
    check_size((*grid, 1, len(kspace)), str(path))
    top, left = (grid - matrix) // 2
    image = _reconstruct(kspace, grid, str(path))[top : top + matrix[0], left : left + matrix[1]]
    lines = [int(n) if n < m else None for n, m in zip(matrix * stored / grid, matrix, strict=True)]
    return Scan(
        voxels=validate_array(image, str(path)),
        affine=validate_affine(np.diag([*voxel_size, 1]), str(path)),
        has_geometry=False,
        encoding="2D",
        slice_axis=2,
        acquired_lines=(lines[0], lines[1], None) if any(lines) else None,
    )


def _plan_reconstruction(root: ElementTree.Element, stored: np.ndarray) -> tuple[np.ndarray, ...]:
    """The grid to zero-fill k-space to, the matrix to crop its image to, and the voxel size."""
    encoded_mm = _read_vector(root, "encodedSpace", "fieldOfView_mm")
    recon_mm = _read_vector(root, "reconSpace", "fieldOfView_mm")
    if not ((encoded_mm > 0).all() and (recon_mm > 0).all()):
        return stored, stored, np.ones(3)
    pixel = encoded_mm[:2] / stored
    matrix = _read_vector(root, "reconSpace", "matrixSize")[:2]
    stated_pixel = recon_mm[:2] / matrix if (matrix > 0).all() else pixel
    ratio = pixel / stated_pixel
    grid = np.where(ratio > 1 + _PIXEL_SIZE_TOLERANCE, np.rint(stored * ratio), stored)
    # A stated matrix that is coarser than the measured one would discard data.
    pixel = np.where(ratio > 1 - _PIXEL_SIZE_TOLERANCE, stated_pixel, pixel)
    matrix = np.minimum(np.rint(recon_mm[:2] / pixel), grid)
    return grid.astype(int), matrix.astype(int), np.array([*pixel, recon_mm[2]])


def _reconstruct(kspace: Any, grid: np.ndarray, name: str) -> np.ndarray:
    """Slice by slice, as the root of the sum of the coils' squares."""
    slices, is_sampled = [], np.zeros(kspace.shape[-2:], bool)
    padding = [(0, 0), *((0, extra) for extra in grid - is_sampled.shape)]
    for stored in kspace:
        coils = hdf5.convert_complex_records(stored).reshape(-1, *is_sampled.shape)
        images = transform_to_image(np.pad(coils, padding), (1, 2), name)
        is_sampled |= coils.any(axis=0)
        slices.append(np.fft.fftshift(np.hypot.reduce(np.abs(images))))
    check_sampling(is_sampled, (0, 1), name)
    return np.dstack(slices) * float(np.sqrt(grid.prod() / is_sampled.size))


def _read_vector(root: ElementTree.Element, space: str, element: str) -> np.ndarray:
    paths = (f".//{{*}}{space}/{{*}}{element}/{{*}}{axis}" for axis in "xyz")
    return np.array([float(root.findtext(path) or 0) for path in paths])
