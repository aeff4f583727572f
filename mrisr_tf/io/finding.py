"""Finding the scans in directories."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from mrisr_tf._utils.files import list_files
from mrisr_tf.errors import InputError
from mrisr_tf.io import dicom
from mrisr_tf.io.formats import (
    ANALYZE,
    DICOM,
    MATLAB,
    PICTURES,
    get_format,
    get_image_files,
    replace_extension,
)
from mrisr_tf.io.read_errors import check_exists, translate_read_errors

PathLike = str | os.PathLike[str]

_NUMBERS_AS_TEXT = re.compile(rb"[-+.\da-fpx\s]+", re.IGNORECASE)


def find_scans(sources: PathLike | Sequence[PathLike]) -> list[Path]:
    """Return the named files, and each volume and DICOM directory below the named directories."""
    found: list[Path] = []
    for source in map(Path, [sources] if isinstance(sources, str | os.PathLike) else sources):
        check_exists(source)
        scans = _find_scans_below(source) if source.is_dir() else [source]
        if not scans:
            raise InputError(
                f"{source} holds no NIfTI, DICOM or other volume; give a directory of scans."
            )
        found += scans
    if not found:
        raise InputError("No scan was given; name at least one file or directory.")
    return list(dict.fromkeys(found))


def _find_scans_below(directory: Path) -> list[Path]:
    found = set()
    for path in list_files(directory):
        if is_volume(path):
            found.add(path)
        elif path.parent not in found and path.name != "DICOMDIR":
            with translate_read_errors(path):
                if dicom.is_dicom(path):
                    found.add(path.parent)
    return sorted(found)


def is_volume(path: Path) -> bool:
    """Return whether a search of a directory takes the file at `path` for a scan.

    Pictures among scans are mostly figures, and a .mat beside an image is its transform.
    """
    kind = get_format(path)
    if kind is ANALYZE:
        return path.suffix.lower() == ".img" and get_image_files(path)[1].exists()
    if kind is MATLAB:
        has_image = any(
            replace_extension(path, suffix).exists() for suffix in (".img", ".nii", ".nii.gz")
        )
        with translate_read_errors(path), path.open("rb") as file:  # FSL's transforms are text.
            return not has_image and not _NUMBERS_AS_TEXT.fullmatch(file.read(64))
    return kind not in (None, DICOM, *PICTURES)
