"""Reading a scan of any format, with its companion files."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import overload

import numpy as np

from mrisr_tf.errors import InputError
from mrisr_tf.io import dicom
from mrisr_tf.io.companions import CompanionFinder, Companions
from mrisr_tf.io.dicom.series import choose_series
from mrisr_tf.io.finding import PathLike
from mrisr_tf.io.formats import DICOM, NIFTI, get_format, get_scan_stem, list_suffixes, nifti
from mrisr_tf.io.read_errors import check_exists, make_damage_error, translate_read_errors
from mrisr_tf.io.values import convert_voxels
from mrisr_tf.scan import Scan, ScanBase

_log = logging.getLogger(__name__)


@overload
def load(path: PathLike, *, series: str | None = None, labels: bool = False) -> Scan: ...
@overload
def load(
    path: PathLike,
    *,
    series: str | None = None,
    labels: bool = False,
    streamed: bool = False,
    companions: Companions | None = None,
) -> ScanBase: ...
def load(
    path: PathLike,
    *,
    series: str | None = None,
    labels: bool = False,
    streamed: bool = False,
    companions: Companions | None = None,
) -> ScanBase:
    """Read a file or a DICOM directory, with its own and its inherited sidecars and gradients.

    Args:
        path: An image file, or a directory of DICOM files.
        series: One of several DICOM series, by its number or a pattern in its description.
        labels: Keep the values in their stored type, since float32 would merge large labels.
        streamed: Read a 4-D NIfTI series one volume at a time, unless `labels` is set.
        companions: The image's companion files, if they have been found already.

    Returns:
        A `Scan`, or a `VolumeSeries` if it is streamed. Values are float32 unless `labels` is set.

    Raises:
        InputError: With one sentence on what is wrong with the file.

    Example:
        >>> scan = load("t2.nii.gz")
        >>> scan.voxels.shape, scan.voxel_size
    """
    path = Path(path)
    with translate_read_errors(path):
        check_exists(path)
        if not path.is_dir() and not path.stat().st_size:
            raise InputError(f"{path} is empty; copy or convert the scan again.")
        kind = get_format(path)
        if path.is_dir() or dicom.is_dicom(path, is_named_otherwise=kind not in (None, DICOM)):
            chosen = choose_series(dicom.list_series(path), series, path)
            return dicom.load_series(chosen, labels=labels)
        if kind is DICOM:
            raise make_damage_error(path)
        if kind is None:
            raise InputError(
                f"{path} is not DICOM or named as a known format; give one of {list_suffixes()}."
            )
        if series is not None:
            raise InputError(f"{path} is not DICOM, so it has no series; leave out --series.")
        is_streamed = streamed and kind is NIFTI and not labels
        scan = nifti.read_streamed(path) if is_streamed else kind.load_module().read(path)
    if isinstance(scan, Scan):
        scan = convert_voxels(scan, str(path), labels=labels)
    scan = (companions or CompanionFinder().find(path)).attach_to(scan)
    if not scan.has_geometry and np.array_equal(scan.affine, np.eye(4)):
        _log.warning("%s holds no voxel size, so 1 mm is assumed.", path)
    return replace(scan, name=get_scan_stem(path))
