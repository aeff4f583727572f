"""Finding the stacks of one session that share a contrast."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mrisr_tf import io
from mrisr_tf.fusion.headers import (
    find_header_conflict,
    find_unusable_reason,
    get_times,
    split_words,
)
from mrisr_tf.jobs.study.entries import Entry
from mrisr_tf.scan import Scan

_PLANE_WORD = re.compile(r"ax(ial)?|tra(ns(vers(e|al))?)?|cor(onal)?|sag(ittal)?|obl(ique)?")
_CONTRAST_WORD = re.compile(
    r"t[12]|pdw?|flair|stir|tirm|swi|fs|fat(sat)?|spa?ir|water|(in|out)phase"
)
# These BIDS entities tell the stacks of one contrast apart.
STACK_ENTITIES = ("acq", "run", "chunk")
# Stacks that nobody named as a group need closer times than those that a user fuses on purpose.
_MAX_TIME_RATIOS = {"EchoTime": 1.3, "RepetitionTime": 2.0}
# A scan with thinner slices than this, over its pixels, gains nothing from another plane.
_MIN_ASPECT_RATIO = 1.5


@dataclass(frozen=True)
class Candidate:
    """A study's `entry`, with its `scan`."""

    entry: Entry
    scan: Scan

    @property
    def plane(self) -> int:
        """The world axis across the slices: 0 for sagittal, 1 for coronal and 2 for axial."""
        return int(self.scan.orientation[self.scan.find_slice_axis(), 0])

    @property
    def words(self) -> tuple[str, ...]:
        """The words of the name, without those for the plane."""
        return tuple(w for w in split_words(self.scan.name) if not _PLANE_WORD.fullmatch(w))

    @property
    def bids_key(self) -> tuple | None:
        """The parts of a BIDS name that the stacks of a group share, or None for other names."""
        entities, suffix = io.parse_bids_name(self.scan.name.partition(" ")[0])
        if self.scan.dicom is not None or "sub" not in entities:
            return None
        return suffix, *(item for item in entities.items() if item[0] not in STACK_ENTITIES)


def find_exclusion_reason(scan: Scan) -> str | None:
    """Return why a study does not consider `scan` for any group, or None."""
    if reason := find_unusable_reason(scan):
        return reason.partition(";")[0]
    is_thick = scan.voxel_size.max() >= _MIN_ASPECT_RATIO * scan.voxel_size.min()
    return None if is_thick else "not a stack of thick slices"


def group_candidates(session: Sequence[Candidate]) -> Iterator[tuple[list[Candidate], str | None]]:
    """Yield each group of one `session`, axial first, with the reason not to fuse it, or None."""
    groups: list[list[Candidate]] = []
    for candidate in sorted(session, key=lambda candidate: -candidate.plane):
        matches = (g for g in groups if all(_have_same_contrast(candidate, other) for other in g))
        if group := next(matches, None):
            group.append(candidate)
        else:
            groups.append([candidate])
    for group in groups:
        by_name = defaultdict(list)
        for candidate in group:
            by_name[candidate.words if _is_ambiguous(group) else ()].append(candidate)
        for part in by_name.values():
            yield part, _find_skip_reason(part, is_part=len(by_name) > 1)


def _have_same_contrast(first: Candidate, second: Candidate) -> bool:
    if first.bids_key != second.bids_key or find_header_conflict(first.scan, second.scan):
        return False
    if len({frozenset(filter(_CONTRAST_WORD.fullmatch, c.words)) for c in (first, second)}) > 1:
        return False
    are_close = [
        max(times) <= max_ratio * min(times)
        for field, max_ratio in _MAX_TIME_RATIOS.items()
        if (times := get_times(field, first.scan, second.scan))
    ]
    has_same_name = first.bids_key is not None or first.words == second.words
    return all(are_close) and (has_same_name or len(are_close) == len(_MAX_TIME_RATIOS))


def _is_ambiguous(group: Sequence[Candidate]) -> bool:
    """A plane is usually repeated after an injection. Only a BIDS name must say so."""
    return group[0].bids_key is None and len({c.plane for c in group}) < len(group)


def _find_skip_reason(group: Sequence[Candidate], *, is_part: bool) -> str | None:
    if _is_ambiguous(group) or (is_part and len(group) == 1):
        return (
            "a plane of this contrast is repeated, perhaps after a contrast agent or for another "
            "person; name the stacks to fuse"
        )
    if len(group) == 1:
        return "no other stack of the session has the same contrast, by its name or its TE and TR"
    return None
