"""A DICOM series as a directory lists it, and picking one of several."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mrisr_tf.errors import InputError

_MAX_LISTED_SERIES = 40


@dataclass(frozen=True, kw_only=True)
class Series:
    """The files of one image.

    A series with several echoes, Dixon contrasts or phase images is listed once for each, with
    `part` (such as "echo 2", "fat" or "phase") also at the end of its `description`.
    `patient` is a key that is the same for all of a patient's series and says nothing about them.
    `damaged_files` lie beside `files` and may belong with them. `cached_headers` spare
    `load_series` a second parse, and hold the patient's details.
    """

    number: int | None
    description: str
    part: str = ""
    files: tuple[Path, ...] = field(repr=False)
    damaged_files: tuple[Path, ...] = field(default=(), repr=False)
    cached_headers: Mapping[Path, Any] = field(default_factory=dict, repr=False, compare=False)
    modality: str
    image_type: tuple[str, ...]
    scanning_sequence: tuple[str, ...] = ()
    study_uid: str
    series_uid: str
    patient: str

    @property
    def label(self) -> str:
        """The number and description, for a message."""
        return f'{"?" if self.number is None else self.number} "{self.description}"'

    def matches(self, pattern: str) -> bool:
        """Return whether `pattern` is the series number, or else matches the description."""
        if pattern.isdecimal():
            return self.number == int(pattern)
        return matches_pattern(pattern, self.description)


def matches_pattern(pattern: str, text: str) -> bool:
    """Return whether `pattern` occurs in `text`, in any case, with * and ? as wildcards.

    A number that ends the pattern must be whole, so that "echo 1" does not match "echo 10".
    """
    ending = "[!0-9]*" if pattern[-1:].isdecimal() else "*"
    forms = (pattern.lower(), glob.escape(pattern.lower()))
    return any(fnmatchcase(f"{text.lower()}\0", f"*{form}{ending}") for form in forms)


def choose_series(found: Sequence[Series], pattern: str | None, source: Path) -> Series:
    """Return the one series of those `found` in `source` that `pattern` picks, or raise."""
    if not found:
        raise InputError(f"{source} holds no DICOM image; give a scan's file or directory.")
    chosen = [series for series in found if pattern is None or series.matches(str(pattern))]
    exact = [s for s in chosen if str(pattern).lower() in (s.description.lower(), s.part)]
    if len(exact or chosen) == 1:
        return (exact or chosen)[0]
    if not chosen:
        raise InputError(
            f"No series in {source} matches {pattern}; it holds {_format_labels(found)}."
        )
    raise InputError(
        f"{source} holds {len(chosen)} series{'' if pattern is None else f' matching {pattern}'} "
        f"({_format_labels(chosen)}); pick one by number or description with --series, or give "
        "each its own directory."
    )


def _format_labels(found: Sequence[Series]) -> str:
    labels = [series.label for series in found]
    return ", ".join(labels[:_MAX_LISTED_SERIES] + ["..."] * (len(labels) > _MAX_LISTED_SERIES))
