"""NIfTI-1 and NIfTI-2, as files and as nibabel images."""

import logging
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io import streams
from mrisr_tf.io.values import choose_stored_dtype, validate_affine, validate_array
from mrisr_tf.scan import Scan, ScanBase

# By the header's unit codes: metres and microns; seconds (also if unstated), ms and microseconds.
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_SECONDS = {0: 1.0, 8: 1.0, 16: 1e-3, 24: 1e-6}
_SPATIAL_UNIT_BITS, _TIME_UNIT_BITS = 0b111, 0b111000
_SLICE_TIMING_FIELDS = ("slice_code", "slice_start", "slice_end", "slice_duration")
_LABEL_INTENTS = (1002, 1003)
_MAX_NIFTI1_AXIS_LENGTH = 32767
# NIfTI has no field for 2-D or 3-D, and a new grid hides it, so it goes in the description.
_DESCRIPTION = re.compile(r"mrisr-tf; ([23]D) encoding")

_log = logging.getLogger(__name__)


def read(path: Path) -> Scan:
    """Return the scan at `path`, with its values in their stored type unless they are scaled."""
    return read_opened(_open_nifti(path), path)


def read_streamed(path: Path) -> ScanBase:
    """Return what `read` does, or for a 4-D file a `VolumeSeries` of float32 volumes."""
    image = _open_nifti(path)
    if len(image.shape) != 4 or image.shape[3] < 2:
        return read_opened(image, path)
    stream = partial(streams.read_volumes, image.dataobj, path)
    first = _make_scan(image, next(stream()), str(path))
    return first.extend_to_series(image.shape[3], stream)


def write(scan: ScanBase, path: Path, name: str) -> None:
    """Write `scan` to `path` one volume at a time, compressed if `name` ends in .gz."""
    header = make_header(scan)
    header.set_data_offset(header.single_vox_offset)
    with streams.create_stream(path, compress=name.lower().endswith(".gz")) as stream:
        stream.write(header.binaryblock.ljust(header.single_vox_offset, b"\0"))
        streams.write_voxels(scan, header.get_data_dtype(), stream)


def read_opened(image: Any, path: Path) -> Scan:
    """Return the scan of an opened nibabel `image`, whose voxels are in `path`."""
    return _make_scan(image, streams.read_voxels(image.dataobj, path), str(path))


def convert_from_nibabel(image: Any, name: str = "The image") -> Scan:
    """Return any nibabel `image` as a scan, and leave it unchanged. Errors start with `name`."""
    check_size(image.shape or (0,), name)
    return _make_scan(image, np.asanyarray(image.dataobj), name)


def convert_to_nibabel(scan: Scan) -> nib.Nifti1Image:
    """Return `scan` as a NIfTI image in memory."""
    header = make_header(scan)
    kind = nib.Nifti2Image if isinstance(header, nib.Nifti2Header) else nib.Nifti1Image
    return kind(
        scan.voxels.astype(header.get_data_dtype(), copy=False), header.get_best_affine(), header
    )


def make_header(scan: ScanBase) -> Any:
    """Return a new header for `scan`. It has no free text or extension of the source's."""
    source = scan.header if isinstance(scan.header, nib.Nifti1Header) else None
    is_nifti2 = isinstance(source, nib.Nifti2Header) or scan.volume_count > _MAX_NIFTI1_AXIS_LENGTH
    header: Any = nib.Nifti2Header() if is_nifti2 else nib.Nifti1Header()
    header.set_data_dtype(choose_stored_dtype(scan))
    header.set_data_shape(scan.array_shape)
    header.set_slope_inter(1, 0)
    header.set_intent("label" if scan.is_label_map else "none")
    header.set_xyzt_units("mm", "sec" if scan.repetition_time else None)
    header["pixdim"][4] = scan.repetition_time or 1
    qform_code = sform_code = int(scan.has_geometry)  # A placeholder is not the scanner's.
    if source is not None:
        for field in ("xyzt_units", "toffset", *_list_valid_axis_fields(source, scan)):
            header[field] = source[field]
        header["pixdim"][4] = source["pixdim"][4]
        qform_code, sform_code = int(source["qform_code"]), int(source["sform_code"])
        if _has_conflicting_forms(source):
            qform_code = sform_code
    header.set_dim_info(*header.get_dim_info()[:2], scan.slice_axis)
    header["descrip"] = f"mrisr-tf; {scan.encoding} encoding" if scan.encoding else "mrisr-tf"

    affine = scan.affine.copy()
    affine[:3] /= _get_mm_per_unit(source)
    header.set_qform(affine, qform_code)
    header.set_sform(affine, sform_code)
    if _has_conflicting_forms(header):  # A qform cannot hold a shear.
        header["qform_code"] = 0
    elif not np.allclose(header.get_best_affine(), affine, atol=1e-2):
        header.set_sform(affine, "aligned")  # No form was coded, yet the caller gave an affine.
    return header


def open_image(path: Path) -> Any:
    """Return the header in `path` as a nibabel image with no voxels read, or None if not NIfTI."""
    with streams.open_stream(path) as stream:
        block = stream.read(nib.Nifti2Header.sizeof_hdr)
    kinds = (nib.Nifti1Image, nib.Nifti2Image)
    kind: Any = next((k for k in kinds if k.header_class.may_contain_header(block)), None)
    if kind is None:
        return None
    # Not checked yet, since nibabel's check makes a voxel size of zero 1 mm.
    header = kind.header_class(block[: kind.header_class.sizeof_hdr], check=False)
    if not (header["sform_code"] or header["pixdim"][1:4][header["dim"][1:4] > 1].all()):
        raise InputError(f"{path} has a voxel size of zero; correct its header.")
    # As in the reference library, which reads a scale field that is not finite as zero.
    header["scl_inter"] = np.nan_to_num(header["scl_inter"], posinf=0, neginf=0)
    if header["magic"] == header.single_magic and not header["vox_offset"]:
        header["vox_offset"] = header.single_vox_offset
    header.check_fix()
    return kind(ArrayProxy(str(path), header), None, header)


def _open_nifti(path: Path) -> Any:
    if (image := open_image(path)) is None:
        raise InputError(f"{path} does not start with a NIfTI header; convert the scan to NIfTI.")
    return image


def _list_valid_axis_fields(source: Any, scan: ScanBase) -> tuple[str, ...]:
    """The fields of the header `source` that refer to its axes, and still hold for `scan`."""
    directions = source.get_best_affine()[:3, :3]
    cosines = (directions * scan.affine[:3, :3]).sum(0) / np.linalg.norm(directions, axis=0)
    if not np.allclose(cosines, scan.voxel_size, rtol=1e-4):
        return ()
    axis = source.get_dim_info()[2]
    has_same_slices = (
        axis is not None and axis == scan.slice_axis and source["dim"][axis + 1] == scan.shape[axis]
    )
    return ("dim_info", *_SLICE_TIMING_FIELDS * bool(has_same_slices))


def _make_scan(image: Any, array: np.ndarray, name: str) -> Scan:
    header = image.header if isinstance(image.header, nib.Nifti1Header) else None
    stated_affine = image.header.get_best_affine() if image.affine is None else image.affine
    affine = np.array(stated_affine, float)
    affine[:3] *= _get_mm_per_unit(header)
    scan = Scan(
        voxels=validate_array(array, name),
        affine=validate_affine(affine, name),
        # A plain Analyze header is kept too, as the evidence that the orientation is assumed.
        header=image.header if isinstance(image.header, nib.AnalyzeHeader) else None,
    )
    if scan.voxels.ndim == 4:
        scan = replace(scan, repetition_time=_get_repetition_time(image.header))
    if header is None:
        return scan
    if _has_conflicting_forms(header):
        _log.warning("%s has a qform and an sform that disagree; following the sform.", name)
    stated = _DESCRIPTION.match(header["descrip"].item().decode("latin-1"))
    encoding: Any = stated and stated[1]
    return replace(
        scan,
        slice_axis=header.get_dim_info()[2],
        encoding=encoding,
        is_label_map=header["intent_code"] in _LABEL_INTENTS,
    )


def _get_repetition_time(header: Any) -> float | None:
    unit = 1e-3 if isinstance(header, nib.freesurfer.mghformat.MGHHeader) else 1.0
    if isinstance(header, nib.Nifti1Header):
        unit = _SECONDS.get(int(header["xyzt_units"]) & _TIME_UNIT_BITS, 0.0)
    seconds = float(header.get_zooms()[3]) * unit
    return seconds if 0 < seconds < np.inf else None


def _has_conflicting_forms(header: Any) -> bool:
    if not (header["qform_code"] and header["sform_code"]):
        return False
    tolerance = 0.01 / _get_mm_per_unit(header)
    try:
        return not np.allclose(header.get_qform(), header.get_sform(), atol=tolerance)
    except ValueError:  # The qform's quaternion is no rotation.
        return True


def _get_mm_per_unit(header: Any) -> float:
    unit = 0 if header is None else int(header["xyzt_units"]) & _SPATIAL_UNIT_BITS
    return _MILLIMETRES.get(unit, 1.0)
