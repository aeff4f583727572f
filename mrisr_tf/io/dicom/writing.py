"""A derived series of classic MR images, in the study and frame of reference of its source."""

import copy
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.orientations import io_orientation
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

import mrisr_tf
from mrisr_tf.errors import InputError
from mrisr_tf.io.dicom import IMPLEMENTATION_NAME
from mrisr_tf.io.dicom.acquisition import copy_acquisition
from mrisr_tf.io.dicom.headers import Frame, get_frame_count, make_row_flip
from mrisr_tf.io.dicom.rescaling import choose_encoding, format_decimals
from mrisr_tf.io.formats.picture import orient_upright
from mrisr_tf.io.read_errors import HEADER_VALUE_ERRORS, translate_read_errors
from mrisr_tf.io.values import LPS_TO_RAS, check_label_range, compute_value_range
from mrisr_tf.scan import Scan

# By operation: the start of the description, the derivation, and the series number's offset.
_OPERATIONS = {
    "upscale": ("Super-resolved", "Super-resolved: the added detail is predicted", 10_000),
    "degrade": ("Degraded", "Degraded to simulate a scan of lower resolution", 20_000),
    "labels": ("Labels", "Label map carried to another grid", 30_000),
    None: ("Derived", "Written again", 40_000),
    "fuse": ("Fused", "Fused from several stacks, of which the first is referenced", 50_000),
}
_MAX_DESCRIPTION_LENGTH = 64
_MAX_IN_PLANE_COSINE = 1e-3
_SLICE_INDEX_TOLERANCE = 0.01
_PATIENT_GROUPS = (0x0010, 0x0012)
_REQUIRED_KEYWORDS = [
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
    "Manufacturer",
    "PatientPosition",
]
_OPTIONAL_KEYWORDS = [
    "SpecificCharacterSet",
    "TimezoneOffsetFromUTC",
    "StudyInstanceUID",
    "StudyDescription",
    "FrameOfReferenceUID",
    "IssuerOfAccessionNumberSequence",
    "InstitutionName",
    "BodyPartExamined",
    "Laterality",
    "ProtocolName",
    "BurnedInAnnotation",
    "LossyImageCompression",
    "LossyImageCompressionRatio",
    "LossyImageCompressionMethod",
]


def check_writable(scan: Scan, path: Path) -> None:
    """Raise `InputError` unless `scan` came from a DICOM MR series and fits in `path`."""
    if scan.dicom is None:
        raise InputError(
            f"{path} means DICOM, which needs a DICOM input to take the study from; name a file "
            "such as out.nii.gz."
        )
    if scan.dicom.header.get("Modality") != "MR":
        raise InputError("Only an MR series is written as DICOM; name a file such as out.nii.gz.")
    if scan.b_values is not None and scan.b_values.any():
        raise InputError("DICOM output would lose the diffusion gradients; name a .nii.gz file.")
    if _is_one_file(path.name) and (1 not in scan.shape or scan.volume_count > 1):
        raise InputError(f"{path} can hold one slice; drop the .dcm to write a directory of them.")
    if scan.is_label_map:
        check_label_range(scan, "int16" if compute_value_range(scan)[0] < 0 else "uint16", "DICOM")
    with translate_read_errors(Path(scan.dicom.header.filename), *HEADER_VALUE_ERRORS):
        _copy_study(scan.dicom.header)


def write(scan: Scan, path: Path, name: str, *, provenance: Mapping[str, Any]) -> None:
    """Write `scan` to the directory `path`, or to one file if `name` ends in .dcm."""
    if not _is_one_file(name):
        path.mkdir()
    files = _encode_files(_orient_like_source(scan), provenance)
    for number, content in enumerate(files, start=1):
        (path if _is_one_file(name) else path / f"{number:06}.dcm").write_bytes(content)


def _is_one_file(name: str) -> bool:
    return name.lower().endswith(".dcm")


def _orient_like_source(scan: Scan) -> Scan:
    """A grid with other axes than the source's is stored as radiologists view it."""
    if np.array_equal(scan.orientation, io_orientation(scan.dicom.affine)):
        return scan
    upright = orient_upright(scan)  # As (row, column, slice), with the top row first.
    affine = upright.affine[:, [1, 0, 2, 3]] @ make_row_flip(upright.shape[0])
    return replace(upright, voxels=upright.voxels.swapaxes(0, 1)[:, ::-1], affine=affine)


def _encode_files(scan: Scan, provenance: Mapping[str, Any]) -> Iterator[bytes]:
    """Each file's content, in the order of its instance number."""
    source, source_path = scan.dicom, Path(scan.dicom.header.filename)
    affine = LPS_TO_RAS @ scan.affine @ make_row_flip(scan.shape[1])
    source_slices = _find_source_slices(scan)
    order = _order_slices(source.frames[0], source_slices)
    planes = [
        (
            volume[:, ::-1, index].T,
            source.frames[min(number, len(source.frames) - 1)][source_slices[index]],
        )
        for number, volume in enumerate(scan.volumes)
        for index in order
    ]
    with translate_read_errors(source_path, *HEADER_VALUE_ERRORS):
        series, encoding = _copy_study(source.header), choose_encoding(scan, planes)
        _describe_series(series, scan, provenance)
    _set_geometry(series, scan, affine)
    for number, (plane, frames) in enumerate(planes):
        volume_index, rank = divmod(number, len(order))
        image, encoded = Dataset(dict(series.items())), BytesIO()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.file_meta.ImplementationVersionName = IMPLEMENTATION_NAME
        image.SOPInstanceUID, image.InstanceNumber = generate_uid(None), number + 1
        image.ImagePositionPatient = format_decimals((affine @ (0, 0, order[rank], 1))[:3])
        image.AcquisitionNumber = volume_index + 1
        if scan.volume_count > 1:
            image.TemporalPositionIdentifier = volume_index + 1
            image.NumberOfTemporalPositions = scan.volume_count
        with translate_read_errors(source_path, *HEADER_VALUE_ERRORS):
            copy_acquisition(frames[len(frames) // 2], image)
            _set_references(image, frames)
            encoding.set_pixels(image, plane, frames)
            image.save_as(encoded, enforce_file_format=True)
        yield encoded.getvalue()


def _find_source_slices(scan: Scan) -> list[slice]:
    """For each slice of `scan`, the source's slices that it lies on or between."""
    *steps, offset = (np.linalg.inv(scan.dicom.affine) @ scan.affine)[2]
    extents = np.multiply(steps[:2], np.subtract(scan.shape[:2], 1))
    corners = offset + steps[2] * np.arange(scan.shape[2])
    firsts = np.floor(corners + extents.clip(max=0).sum() + _SLICE_INDEX_TOLERANCE)
    lasts = np.ceil(corners + extents.clip(min=0).sum() - _SLICE_INDEX_TOLERANCE)
    bounds = np.clip([firsts, lasts], 0, len(scan.dicom.frames[0]) - 1).astype(int)
    return [slice(first, last + 1) for first, last in bounds.T.tolist()]


def _order_slices(frames: Sequence[Frame], source_slices: Sequence[slice]) -> list[int]:
    """The source's own order if the slices are its own; otherwise its direction."""
    indices, starts = range(len(source_slices)), [item.start for item in source_slices]
    if sorted(starts) == list(range(len(frames))):
        return sorted(indices, key=lambda index: frames[starts[index]].instance_order)
    is_descending = frames[0].instance_order > frames[-1].instance_order
    return sorted(
        indices, reverse=is_descending != (source_slices[0].stop > source_slices[-1].stop)
    )


def _copy_study(source: Any) -> Any:
    """Built from a list, since private and other fields describe the source's grid."""
    series: Any = Dataset()
    series.update(dict.fromkeys(_REQUIRED_KEYWORDS))
    series.StudyInstanceUID, series.FrameOfReferenceUID = generate_uid(None), generate_uid(None)
    patient = [tag for tag in source.keys() if tag.group in _PATIENT_GROUPS]  # noqa: SIM118
    for key in (*patient, *_REQUIRED_KEYWORDS, *_OPTIONAL_KEYWORDS):
        if key in source and not source[key].is_empty:
            series.add(copy.deepcopy(source[key]))
    if "BodyPartExamined" not in series:
        series.setdefault("Laterality", None)
    return series


def _describe_series(series: Any, scan: Scan, provenance: Mapping[str, Any]) -> None:
    """The voxel size and a checksum of the values tell two results apart in a series list."""
    prefix, derivation, offset = _OPERATIONS.get(provenance.get("Operation"), _OPERATIONS[None])
    size = "x".join(f"{length:.2g}" for length in scan.voxel_size)
    ending = f" {size}mm #{zlib.crc32(scan.voxels.ravel('K').data) & 0xFFFF:04x}"
    description = f"{prefix} {scan.name}"[: _MAX_DESCRIPTION_LENGTH - len(ending)]
    series.SeriesDescription = description.strip() + ending
    model = f", model {provenance['Model']!a:.200}" if "Model" in provenance else ""
    series.DerivationDescription = f"{derivation} (mrisr-tf {mrisr_tf.__version__}{model})"
    series.SeriesNumber = (int(scan.dicom.header.get("SeriesNumber") or 0) + offset) % 2**31
    series.SeriesInstanceUID = generate_uid(None)
    series.SOPClassUID, series.Modality = MRImageStorage, "MR"
    codes = [code for code in scan.image_type_codes[2:] if code != "MOSAIC"]
    series.ImageType = ["DERIVED", "SECONDARY", "OTHER", *codes * (not scan.is_label_map)]
    now = datetime.now()
    series.SeriesDate = series.ContentDate = now.strftime("%Y%m%d")
    series.SeriesTime = series.ContentTime = now.strftime("%H%M%S")


def _set_geometry(series: Any, scan: Scan, affine: np.ndarray) -> None:
    """`affine` maps (column, row, slice) to DICOM's millimetres."""
    width, height, _ = scan.voxel_size
    row, column = affine[:3, 0] / width, affine[:3, 1] / height
    if abs(row @ column) > _MAX_IN_PLANE_COSINE:
        raise InputError(
            f"DICOM cannot hold rows and columns at {np.degrees(np.arccos(row @ column)):.2f} "
            "degrees; name a file such as out.nii.gz."
        )
    spacing = abs(np.cross(row, column) @ affine[:3, 2])
    series.ImageOrientationPatient = format_decimals([*row, *column])
    series.PixelSpacing = format_decimals([height, width])
    series.SliceThickness, series.SpacingBetweenSlices = format_decimals(
        [scan.slice_thickness or spacing, spacing]
    )


def _set_references(image: Any, frames: Sequence[Frame]) -> None:
    items = []
    for _, group in groupby(frames, key=lambda frame: id(frame.header)):
        own, item = list(group), Dataset()
        item.ReferencedSOPClassUID = own[0].header.get("SOPClassUID")
        item.ReferencedSOPInstanceUID = own[0].header.get("SOPInstanceUID")
        if get_frame_count(own[0].header) > 1:
            item.ReferencedFrameNumber = [frame.index + 1 for frame in own]
        if item.ReferencedSOPClassUID and item.ReferencedSOPInstanceUID:
            items.append(item)
    if items:
        image.SourceImageSequence = items
