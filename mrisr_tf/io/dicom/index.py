"""Sorting the DICOM files in a directory into series."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydicom.uid import UID

from mrisr_tf.errors import InputError
from mrisr_tf.io.dicom import is_dicom
from mrisr_tf.io.dicom.acquisition import get_number
from mrisr_tf.io.dicom.headers import Frame, get_codes, read_header
from mrisr_tf.io.dicom.series import Series
from mrisr_tf.io.read_errors import HEADER_VALUE_ERRORS, make_damage_error, translate_read_errors

_Key = tuple[str, str, int]
# Parsing is most of the time to read a series. At up to 200 kB each, not all headers can be kept.
_MAX_CACHED_HEADERS = 500
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


@dataclass(frozen=True, kw_only=True)
class _Image:
    """One file, as a series of its own. Files with the same `identity` are copies."""

    series: Series
    identity: str
    patient: str
    echo_time: float
    component: str


def index_series(paths: Iterable[Path]) -> list[Series]:
    """Return the series that the DICOM images among `paths` form."""
    groups: dict[_Key, dict[str, _Image]] = defaultdict(dict)
    unreadable, unassigned = [], {}
    for number, path in enumerate(paths):
        try:
            image = _read_image(path, cache_header=number < _MAX_CACHED_HEADERS)
        except InputError:
            unreadable.append(path)
            unassigned[path] = _list_name_patterns(path)
            continue
        if image:
            key = image.series.study_uid, image.series.series_uid, image.series.number or 0
            groups[key].setdefault(image.identity, image)
        elif not is_dicom(path):
            unassigned[path] = _list_name_patterns(path)[:-1]
    if unreadable and not groups:
        raise make_damage_error(unreadable[0])

    damaged = _assign_damaged_files(groups, unassigned)
    # A hash of a name or ID could be reversed by trying them all, so a study's UID is hashed.
    patients: dict[str, str] = {}
    found = []
    for key in sorted(groups):
        images = list(groups[key].values())
        study_key = hashlib.sha256(ascii(key[0]).encode()).hexdigest()[:8]
        patient = patients.setdefault(images[0].patient, study_key)
        found += [
            replace(s, patient=patient, damaged_files=tuple(damaged[key]))
            for s in _split_into_parts(images)
        ]
    return sorted(found, key=lambda series: (series.patient, series.study_uid, series.number or 0))


def _assign_damaged_files(
    groups: Mapping[_Key, Mapping[str, _Image]], unassigned: Mapping[Path, list[Path]]
) -> dict[_Key, list[Path]]:
    """The files that may belong to each series: a lost first or last slice leaves no gap.

    `unassigned` has the name patterns of each file, which goes to the series that shares the first
    possible one. One that is known to be DICOM falls back on every series in its directory.
    """
    keys_by_pattern: dict[Path, set[_Key]] = defaultdict(set)
    for key, images in groups.items():
        for image in images.values():
            for pattern in _list_name_patterns(image.series.files[0]):
                keys_by_pattern[pattern].add(key)
    attributed = defaultdict(list)
    for path, patterns in unassigned.items():
        for key in next(filter(None, map(keys_by_pattern.get, patterns)), ()):
            attributed[key].append(path)
    return attributed


def _list_name_patterns(path: Path) -> list[Path]:
    """A name without its last number, then without any, then its directory alone."""
    names = (re.sub(r"\d+(?=\D*$)", "#", path.name), re.sub(r"\d+", "*", path.name))
    return [*map(path.with_name, names), path.parent]


def _read_image(path: Path, *, cache_header: bool) -> _Image | None:
    """None for anything but an image: other files, a DICOMDIR, a report."""
    with translate_read_errors(path, *HEADER_VALUE_ERRORS):
        if not is_dicom(path):
            return None
        header = read_header(path)
        if any(keyword in header for keyword in _PIXEL_KEYWORDS):
            return _describe_image(header, path, cache_header=cache_header)
        kind = UID(str(header.file_meta.get("MediaStorageSOPClassUID") or header.SOPClassUID))
        is_image = "Image Storage" in kind.name or "PhotometricInterpretation" in header
        if is_image or not kind.is_valid:
            raise make_damage_error(path)
        return None


def _describe_image(header: Any, path: Path, *, cache_header: bool) -> _Image:
    number, frame = header.get("SeriesNumber"), Frame(header)
    series = Series(
        number=None if number in (None, "") else int(number),
        description=str(header.get("SeriesDescription") or ""),
        files=(path,),
        cached_headers={path: header} if cache_header else {},
        modality=str(header.get("Modality") or ""),
        image_type=get_codes(header.get("ImageType")),
        scanning_sequence=get_codes(header.get("ScanningSequence"))
        + ("EP",) * (header.get("EchoPlanarPulseSequence") == "YES"),
        study_uid=str(header.get("StudyInstanceUID") or ""),
        series_uid=str(header.get("SeriesInstanceUID") or ""),
        patient="",
    )
    # Some anonymisers give every file the same UID.
    identity = ("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient", "EchoTime", "ImageType")
    return _Image(
        series=series,
        identity=str([frame.component, *map(header.get, identity)]),
        patient=f"{header.get('PatientID') or series.study_uid} {header.get('PatientName')}",
        echo_time=round(get_number(frame, "EchoTime") or 0, 1),
        component=frame.component,
    )


def _split_into_parts(images: list[_Image]) -> list[Series]:
    """Echoes, Dixon contrasts and phase can share a series, but each is an image of its own."""
    echo_times = sorted({image.echo_time for image in images})
    is_mixed = len({image.component for image in images}) > 1
    parts = defaultdict(list)
    for image in sorted(images, key=lambda image: (image.component, image.echo_time)):
        echo = f"echo {echo_times.index(image.echo_time) + 1}" * (len(echo_times) > 1)
        component = (image.component or "magnitude") * is_mixed
        parts[f"{component} {echo}".strip()].append(image.series)
    return [
        replace(
            members[0],
            part=part,
            description=f"{members[0].description} {part}".strip(),
            files=tuple(member.files[0] for member in members),
            cached_headers={k: v for m in members for k, v in m.cached_headers.items()},
        )
        for part, members in parts.items()
    ]
