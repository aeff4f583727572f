"""Listing the images of a BIDS dataset, a directory of scans or a PACS export."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from mrisr_tf import io
from mrisr_tf._utils.files import list_files
from mrisr_tf.errors import InputError
from mrisr_tf.io.dicom import is_dicom, is_own_output
from mrisr_tf.io.formats import (
    MATLAB,
    PICTURES,
    get_format,
    get_image_files,
    replace_extension,
)
from mrisr_tf.jobs.study import bids, selection
from mrisr_tf.jobs.study.entries import Entry, is_result_record, read_optional_json

# Formats that are not read, and archives. A study names such files, so that none is overlooked.
_UNREAD_NAME = re.compile(r"(?i)(\.(mnc|par|mi[fh]|head|jpe?g|bmp|npz|zip|tar|tgz|7z)|^2dseq)$")
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_DICOM_SUFFIXES = (".dcm", ".ima")


class Study:
    """The images in `source`, to be written to `target`. It reads the directory once, on demand.

    Attributes:
        root: The resolved input directory.
        output_directory: The resolved output directory.
        participants: The BIDS participant labels to list. The default is all.
        is_partial: Whether other runs may take further participants.
        pattern: Selects scans by path or series description, in place of the default rules.
        nifti: Whether every output is a .nii.gz.
    """

    def __init__(
        self,
        source: io.PathLike,
        target: io.PathLike,
        *,
        participants: Sequence[str] = (),
        pattern: str | None = None,
        nifti: bool = False,
    ) -> None:
        self.root, self.output_directory = Path(source).resolve(), Path(target).resolve()
        self.participants = [participants] if isinstance(participants, str) else participants
        self.is_partial, self.pattern, self.nifti = bool(self.participants), pattern, nifti
        self._companion_finder = io.CompanionFinder()
        self._unreadable: list[Path] = []
        self._resolve_directory = cache(Path.resolve)

    @cached_property
    def is_bids(self) -> bool:
        """Whether the input is a BIDS dataset."""
        return (self.root / bids.DESCRIPTION_FILE).is_file() and bool(bids.list_subjects(self.root))

    def list_entries(self) -> list[Entry]:
        """Return an entry for every image, but for earlier results in the output directory."""
        series: list[io.Series] = []
        damaged: dict[Path, list[Path]] = {}
        if self.is_bids:
            paths = self._list_files(bids.select_subjects(self.root, self.participants))
            volumes = [path for path in paths if path.name.endswith((".nii", ".nii.gz"))]
        elif self.participants:
            raise InputError(
                f"{self.root} has no dataset_description.json and sub-* directories, so it is not "
                "BIDS; leave out --participant-label."
            )
        else:
            paths, volumes, (series, damaged) = self._paths, self._volumes, self._dicom
        entries = [*map(self._make_file_entry, volumes), *map(self._make_series_entry, series)]
        listed = {path for entry in entries for path in entry.files}
        unread = [path for path in paths if path not in listed and _is_image(path)]
        unreadable = [*damaged, *self._unreadable]
        for kind, found in (("unread-image", unread), ("unreadable", unreadable)):
            entries += [
                self._make_unread_entry(path, f"{kind}-{number}", damaged.get(path, []))
                for number, path in enumerate(found, 1)
            ]
        return [
            replace(entry, skip_reason="inside the output directory", is_named_as_labels=False)
            if self._is_in_output(entry.files[0])
            else entry
            for entry in entries
        ]

    def is_single_series(self) -> bool:
        """Return whether this is one DICOM series, or one exam of which `pattern` picks one."""
        if self.is_bids or self._volumes or self._unreadable:
            return False
        series, damaged = self._dicom
        if len({one.study_uid for one in series}) > 1:
            return False
        if self.pattern is not None and len(series) > 1:
            return sum(one.matches(self.pattern) for one in series) == 1
        return len(series) + len(damaged) <= 1

    @cached_property
    def _paths(self) -> list[Path]:
        return self._list_files([self.root])

    @cached_property
    def _volumes(self) -> list[Path]:
        return list(filter(_is_volume, self._paths))

    @cached_property
    def _dicom(self) -> tuple[list[io.Series], dict[Path, list[Path]]]:
        """The DICOM series, and the files of each directory in which every image is damaged."""
        by_directory, volumes = defaultdict(list), set(self._volumes)
        for path in self._paths:
            if path not in volumes and path.name != "DICOMDIR":
                by_directory[path.parent].append(path)
        found = {
            key: paths for key, paths in by_directory.items() if any(map(_may_be_dicom, paths))
        }
        series = _list_series([path for paths in found.values() for path in paths]) or []
        listed = {path.parent for one in series for path in one.files}
        return series, {
            key: list(filter(_may_be_dicom, paths))
            for key, paths in found.items()
            if key not in listed and _list_series(paths) is None
        }

    def _list_files(self, directories: Sequence[Path]) -> list[Path]:
        paths = (path for top in directories for path in list_files(top, self._unreadable.append))
        return [path for path in paths if not (self._is_in_output(path) and _is_result(path))]

    def _is_in_output(self, path: Path) -> bool:
        is_inside = self._resolve_directory(path.parent).is_relative_to(self.output_directory)
        return is_inside and not self.root.is_relative_to(self.output_directory)

    def _make_file_entry(self, path: Path) -> Entry:
        relative, stem, kind = path.relative_to(self.root), io.get_scan_stem(path), get_format(path)
        label, companions = relative.as_posix(), self._companion_finder.find(path)
        try:
            fields = companions.read_fields()
        except InputError:  # Loading the scan reports it.
            fields = {}
        added: dict[str, Any] = {}
        if self.is_bids:
            entities, suffix = io.parse_bids_name(stem)
            reason = selection.find_bids_skip_reason(path.parent.name, entities, suffix)
            output = relative.with_name(bids.make_output_name(entities, suffix))
            protocol = bids.get_protocol(entities, suffix)
            added = bids.make_fields(relative, entities)
        else:
            codes = str([fields.get("ImageType"), fields.get("ScanningSequence")])
            description = str(fields.get("SeriesDescription", ""))
            reason = (
                selection.find_file_skip_reason(stem)
                or selection.find_skip_reason(description, selection.split_codes(codes))
                or selection.DATATYPE_REASONS.get(relative.parent.name)
                or ("diffusion" if companions.b_values else None)
            )
            keeps_format = kind is not None and kind.is_writable and not self.nifti
            output = relative if keeps_format else replace_extension(relative, ".nii.gz")
            protocol = description or selection.remove_counters(stem)
        if self.pattern is not None:
            reason = None if io.matches_pattern(self.pattern, label) else selection.NO_MATCH
        elif is_result_record(fields):
            reason = selection.EARLIER_RESULT
        return Entry(
            label=label,
            output=output,
            files=(*get_image_files(path), *companions.paths),
            load=partial(io.load, path, streamed=True, companions=companions),
            skip_reason=reason,
            is_named_as_labels=selection.is_label_name(stem) and not is_result_record(fields),
            protocol_name=selection.make_protocol_name(protocol, fields),
            fields=added,
        )

    def _make_series_entry(self, series: io.Series) -> Entry:
        """An export's directories bear its patients' names, so the output is named from UIDs."""
        if self.pattern is not None:
            reason = None if series.matches(self.pattern) else selection.NO_MATCH
        elif is_own_output(series.files[0]) and not series.description.startswith("Degraded"):
            reason = selection.EARLIER_RESULT
        elif series.modality != "MR":
            reason = "not an MR image"
        else:
            codes = series.image_type + series.scanning_sequence
            reason = selection.find_skip_reason(series.description, codes)
        number, key = f"{series.number or 0:03}", _hash_uid(series.series_uid)
        name = "-".join(["series", number, key, *series.part.split()]) + ".nii.gz" * self.nifti
        # A NIfTI file does not say whose it is, so the terminal must say where it came from.
        origin = f" in {series.files[0].parent.relative_to(self.root)}" * self.nifti
        return Entry(
            label=f"series {series.label}{origin}",
            output=Path(f"study-{_hash_uid(series.study_uid)}", name),
            files=series.files + series.damaged_files,
            load=partial(io.load_series, series),
            skip_reason=reason,
            protocol_name=series.description.removesuffix(series.part).strip() or series.series_uid,
        )

    def _make_unread_entry(self, path: Path, name: str, damaged: list[Path]) -> Entry:
        """A file is skipped. A directory fails on listing its `damaged` files, or else itself.

        Outside BIDS, `name` stands for the path in the report.
        """
        relative, reason = path.relative_to(self.root), None
        if not path.is_dir():
            reason = "a picture" if get_format(path) in PICTURES else "not in a format that is read"
        return Entry(
            label=relative.as_posix(),
            output=relative if self.is_bids else Path(name),
            files=(path, *damaged),
            load=partial(io.list_series, damaged or path),
            skip_reason=reason,
        )


def _is_result(path: Path) -> bool:
    record = read_optional_json(io.get_sidecar_path(path))
    return is_result_record(record) or (os.access(path, os.R_OK) and is_own_output(path))


def _is_image(path: Path) -> bool:
    """A .mat that is not a volume is a transform, and a sound DICOM file is in a series."""
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path
    if inner.suffix.lower() in _DICOM_SUFFIXES:
        return not _may_be_dicom(path)
    return get_format(inner) not in (None, MATLAB) or bool(_UNREAD_NAME.search(inner.name))


def _is_volume(path: Path) -> bool:
    try:
        return io.is_volume(path)
    except InputError:  # Loading the scan reports it.
        return True


def _may_be_dicom(path: Path) -> bool:
    """A file that cannot be read may be a slice, unless it is named as something else."""
    if os.access(path, os.R_OK):
        return is_dicom(path)
    return not path.suffix[1:].isalpha() or path.suffix.lower() in _DICOM_SUFFIXES


def _list_series(paths: Sequence[Path]) -> list[io.Series] | None:
    """Return None if every DICOM image among `paths` is damaged."""
    try:
        return io.list_series(paths) if paths else []
    except InputError:
        return None


def _hash_uid(uid: str) -> str:
    return hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:8]
