"""Refusing stacks whose headers or names show another patient or another contrast."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from mrisr_tf.errors import InputError
from mrisr_tf.scan import ScanBase
from mrisr_tf.sidecar_fields import is_number

_MIN_SLICE_COUNT = 3
# For each field: the ratio, and the difference in seconds, beyond which the weighting differs.
# Protocols vary the repetition time with the number of slices, so its limit is the widest.
_TIMING_LIMITS = {"EchoTime": (2, 0.015), "RepetitionTime": (3, 0.3), "InversionTime": (1.5, 0.1)}
# In seconds. Spectral fat suppression states a shorter one.
_MIN_INVERSION_TIME = 0.12
_SUBJECT = re.compile(r"(?<![A-Za-z])sub-[A-Za-z0-9]+(?=_)")
_AGENT = (
    r"w?gd|gad[a-z]*|[ck]ontrast[eo]?|enhanced|ce|km|mdc|t1 (w ?)?ce?|\+ c|c \+"
    r"|dotarem|clariscan|magnevist|(pro|multi) ?hance|omniscan"
)
_NEGATION = r"pre|no|non|un|without|w ?o|ohne|sans|senza|sin"
# After "pre" or "post", these words name a treatment, a region or a filter, and no injection.
_OTHER_EVENT = r"(?! (op|oper[a-z]*|surg[a-z]*|treat[a-z]*|therapy|rt|tx|fossa|scan|proc[a-z]*)\b)"
# Whether each phrase means an agent. The first that a name holds decides, so "pre_T1Gd" has one.
_AGENT_PHRASES = {
    rf"({_NEGATION}) ?({_AGENT})|ce (no|none|false|pre)|({_AGENT}) pre{_OTHER_EVENT}": False,
    rf"{_AGENT}|post(con[a-z]*|ga?d[a-z]*)": True,
    rf"pre{_OTHER_EVENT}|native?": False,
    rf"post{_OTHER_EVENT}": True,
}
# BIDS labels that are free to choose, and hashes, whose letters can spell "ce".
_IDENTIFIER = re.compile(
    r"(?<![A-Za-z0-9])((sub|ses|space)-[A-Za-z0-9]+|[0-9a-f]{8,})(?![A-Za-z0-9])"
)


def validate_headers(scans: Sequence[ScanBase], names: Sequence[str]) -> None:
    """Refuse `scans`, which messages call `names`, unless their headers allow a fusion."""
    _validate_pairs(scans, names)
    # T1/ax.nii and T1Gd/cor.nii show the agent in the one directory name that tells them apart.
    directories = [
        () if scan.dicom else PurePath(name).parts[-2:-1]
        for scan, name in zip(scans, names, strict=True)
    ]
    if len(set(directories)) > 1:
        qualified = [
            replace(scan, name=" ".join([*directory, scan.name]))
            for scan, directory in zip(scans, directories, strict=True)
        ]
        _validate_pairs(qualified, names)


def _validate_pairs(scans: Sequence[ScanBase], names: Sequence[str]) -> None:
    for index, (scan, name) in enumerate(zip(scans, names, strict=True)):
        if reason := find_unusable_reason(scan):
            raise InputError(f"{name} {reason}.")
        for other, other_name in zip(scans[:index], names, strict=False):
            if conflict := find_header_conflict(other, scan):
                raise InputError(f"{other_name} and {name} {conflict}.")


def find_unusable_reason(scan: ScanBase) -> str | None:
    """Return why `scan` can be fused with nothing, as a predicate for its name, or None."""
    if not scan.has_geometry:
        return "has no scanner coordinates; give NIfTI, DICOM or another format that holds them"
    if scan.volume_count > 1:
        return f"has {scan.volume_count} volumes; give one 3-D volume for each stack"
    if min(scan.shape) < _MIN_SLICE_COUNT:
        return f"has shape {scan.shape}; give stacks of at least {_MIN_SLICE_COUNT} slices"
    return None


def find_header_conflict(first: ScanBase, second: ScanBase) -> str | None:
    """Return why two scans must not be fused, as a predicate for their names, or None."""
    patients = [str(s.dicom.header.get("PatientID") or "") for s in (first, second) if s.dicom]
    if len(set(patients) - {""}) > 1:
        return "show different heads: their PatientID differs; give stacks of one patient"
    subjects = {label for s in (first, second) for label in _SUBJECT.findall(s.name)[-1:]}
    if len(subjects) > 1:
        labels = " and ".join(sorted(subjects))
        return f"show different heads: their names hold {labels}; give stacks of one subject"
    cure = "fuse each contrast separately"
    if has_contrast_agent(first) != has_contrast_agent(second):
        return (
            "have different contrasts: by its header or name, only the "
            f"{'first' if has_contrast_agent(first) else 'second'} has a contrast agent; {cure}"
        )
    for field, (max_ratio, max_difference) in _TIMING_LIMITS.items():
        times = get_times(field, first, second)
        if times and max(times) > max(max_ratio * min(times), min(times) + max_difference):
            values = " and ".join(f"{1000 * time:g}" for time in times)
            return f"have different contrasts: their {field} is {values} ms; {cure}"
    for inverted, other in ((first, second), (second, first)):
        (time,) = get_times("InversionTime", inverted) or [0]
        states_timing = get_times("EchoTime", other) and get_times("RepetitionTime", other)
        if time > _MIN_INVERSION_TIME and states_timing and not get_times("InversionTime", other):
            return (
                f"have different contrasts: only one has an InversionTime, of {1000 * time:g} ms; "
                f"{cure}"
            )
    return None


def get_times(field: str, *scans: ScanBase) -> list[float] | None:
    """Return the sidecar `field` of each scan in seconds, or None unless all of them state it."""
    times = [scan.fields.get(field, 0) for scan in scans]
    return times if all(is_number(time) and time > 0 for time in times) else None


def has_contrast_agent(scan: ScanBase) -> bool:
    """Return whether the name or the header of `scan` shows a contrast agent.

    A name that denies one wins, since some scanners state the agent for a whole examination.
    """
    words = " ".join(split_words(_IDENTIFIER.sub("", scan.name)))
    for phrase, has_agent in _AGENT_PHRASES.items():
        if re.search(rf"(?<!\S)({phrase})(?!\S)", words):
            return has_agent
    return scan.fields.get("ContrastBolusIngredient", "NONE") != "NONE"


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`: "T1Gd-ax+C" gives t1, gd, ax, + and c."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"t[12](?!\d)|(?:(?!t[12](?!\d))[a-z])+|\d+|\+", spaced)
