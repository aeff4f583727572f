"""Images in memory as scans, and scans as the kind of image that the caller gave."""

import os
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.arrays import convert_stack_to_scan, make_bare_scan
from mrisr_tf.io.companions import CompanionFinder
from mrisr_tf.io.finding import find_scans
from mrisr_tf.io.formats import METAIMAGE, get_scan_stem, nifti
from mrisr_tf.io.loading import load
from mrisr_tf.io.read_errors import translate_read_errors
from mrisr_tf.io.values import choose_stored_dtype, convert_voxels
from mrisr_tf.scan import Scan

# How ITK, ANTs, MONAI, TorchIO, xarray, pydicom and others expose an image's geometry.
_GEOMETRY_ATTRIBUTES = ("affine", "spacing", "GetSpacing", "origin", "coords", "PixelSpacing")
_INFINITE_CARDINALITY = -1


@dataclass(frozen=True)
class ScanSource:
    """A scan that is read on demand.

    Attributes:
        name: Its path, or "image 1" and so on for an image in memory.
        path: Its file or DICOM directory, if it has one.
        load: Reads it.
        has_independent_slices: Whether neighbouring slices are unrelated, as in a dataset.
    """

    name: str
    path: Path | None
    load: Callable[[], Scan] = field(repr=False)
    has_independent_slices: bool = False


def load_image(image: Any, *, series: str | None = None, labels: bool = False) -> Scan:
    """Return `image` as a scan, and leave it unchanged.

    Args:
        image: A path, a nibabel or SimpleITK image, a `Scan`, an `h5py.Dataset` of (slice, row,
            column), or an array of (row, column), (x, y, z) or (x, y, z, volume) with 1 mm voxels.
        series: One of several series, if `image` is a DICOM directory.
        labels: Keep the values in their stored type.

    Raises:
        InputError: For any other object that has a geometry, which an array would lose.
    """
    if isinstance(image, str | os.PathLike):
        return load(image, series=series, labels=labels)
    if series is not None:
        raise InputError("Only a DICOM directory has series; give its path, or leave out series.")
    return convert_voxels(_convert_to_scan(image), "The image", labels=labels)


def convert_like(scan: Scan, image: Any) -> Any:
    """Return `scan` as the kind of object that `image` is. A path gives a NIfTI image."""
    if isinstance(image, str | os.PathLike | SpatialImage):
        return nifti.convert_to_nibabel(scan)
    if isinstance(image, Scan):
        return scan
    if _is_from_package(image, "SimpleITK"):
        return METAIMAGE.load_module().convert_to_simpleitk(scan, like=image)
    dtype = np.asarray(image).dtype if scan.is_label_map else choose_stored_dtype(scan)
    voxels = scan.voxels.astype(dtype, copy=False)
    if _is_from_package(image, "h5py"):
        return np.moveaxis(voxels, 2, 0)
    return voxels[:, :, 0] if np.ndim(image) == 2 else voxels


def list_sources(scans: Any) -> list[ScanSource]:
    """List the scans to train on or to score, without reading any file's voxels.

    Args:
        scans: One or a sequence of: what `load_image` takes, a directory to search, a `ScanSource`,
            or a finite `tf.data.Dataset` of (row, column) or (row, column, 1) slices or of batches
            of them. An array counts as a stack of 2-D slices, since nothing says that its third
            axis has high resolution.

    Returns:
        One source for each scan, in order. A path that is named twice is listed once.
    """
    is_single = isinstance(scans, str) or not isinstance(scans, Sequence | Set | Iterator)
    sources: dict[Path | int, ScanSource] = {}
    for item in [scans] if is_single else scans:
        if isinstance(item, ScanSource):
            sources[len(sources)] = item
        elif isinstance(item, str | os.PathLike):
            sources |= {p: ScanSource(str(p), p, partial(load, p)) for p in find_scans(item)}
        else:
            is_dataset = hasattr(item, "as_numpy_iterator")
            for image in _read_dataset(item) if is_dataset else [item]:
                name, read = f"image {len(sources) + 1}", partial(_load_as_stack, image)
                sources[len(sources)] = ScanSource(name, None, read, is_dataset)
    if not sources:
        raise InputError("No scan was given; give at least one file, directory or image.")
    return list(sources.values())


def _convert_to_scan(image: Any) -> Scan:
    if isinstance(image, Scan):
        return image
    if isinstance(image, SpatialImage):
        return _convert_nibabel_image(image)
    if _is_from_package(image, "SimpleITK"):
        return METAIMAGE.load_module().convert_from_simpleitk(image, "The image")
    if found := [name for name in _GEOMETRY_ATTRIBUTES if hasattr(image, name)]:
        raise InputError(
            f"The {type(image).__name__} has a geometry ({found[0]}) that would be lost; give a "
            "nibabel or SimpleITK image, a path or a plain array."
        )
    check_size(np.shape(image) or (0,), "The array")
    if _is_from_package(image, "h5py"):
        return convert_stack_to_scan(np.asarray(image), "The HDF5 dataset")
    return make_bare_scan(np.asarray(image), "The array")


def _convert_nibabel_image(image: SpatialImage) -> Scan:
    if not (filename := image.get_filename()):
        return nifti.convert_from_nibabel(image)
    path = Path(filename)
    with translate_read_errors(path):
        scan = nifti.convert_from_nibabel(image, filename)
    return replace(CompanionFinder().find(path).attach_to(scan), name=get_scan_stem(path))


def _load_as_stack(image: Any) -> Scan:
    scan = load_image(image)
    is_bare = not scan.has_geometry and scan.encoding is None
    return replace(scan, encoding="2D", slice_axis=2) if is_bare else scan


def _read_dataset(dataset: Any) -> list[np.ndarray]:
    """One (row, column, slice) stack for each run of slices of one shape."""
    if dataset.cardinality() == _INFINITE_CARDINALITY:
        raise InputError("The dataset repeats without end; limit it with .take(count).")
    batches = map(_convert_to_batch, dataset.as_numpy_iterator())
    runs = groupby(batches, key=lambda batch: batch.shape[1:])
    return [np.moveaxis(np.concatenate(list(run)), 0, 2) for _, run in runs]


def _convert_to_batch(element: Any) -> np.ndarray:
    shape = getattr(element, "shape", ())
    shape = shape[:-1] if shape[-1:] == (1,) else shape
    if len(shape) not in (2, 3):
        raise InputError(
            "The dataset must yield high-resolution slices of (row, column) or (row, column, 1), "
            f"or batches of them; got {getattr(element, 'shape', type(element).__name__)}."
        )
    return element.reshape(-1, *shape[-2:])


def _is_from_package(image: Any, package: str) -> bool:
    """An `isinstance` check would import the package, which is slow."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(image).__mro__)
