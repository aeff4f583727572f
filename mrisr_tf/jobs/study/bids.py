"""The subjects of a BIDS dataset, and the names and fields of its derivative's images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mrisr_tf.errors import InputError

DESCRIPTION_FILE = "dataset_description.json"

# These entities count the subjects, repeats, echoes and contrasts of one protocol.
_COUNTING_ENTITIES = {"sub", "ses", "run", "echo", "part", "flip", "inv", "mt", "chunk"}


def list_subjects(root: Path) -> list[str]:
    """Return the names of the subject directories in `root`."""
    return [path.name for path in root.glob("sub-*") if path.is_dir()]


def select_subjects(root: Path, participants: Sequence[str]) -> list[Path]:
    """Return the directories of `participants`, or of all. `derivatives` is never among them."""
    subjects = list_subjects(root)
    requested = {f"sub-{label.removeprefix('sub-')}" for label in participants}
    if unknown := sorted(requested.difference(subjects)):
        raise InputError(f"{root} has no {', '.join(unknown)}; check --participant-label.")
    return [root / subject for subject in sorted(requested or subjects)]


def make_output_name(entities: Mapping[str, str], suffix: str, label: str = "superres") -> str:
    """Return the result's file name for `entities` and `suffix`, with `label` in its `desc-`."""
    kept = dict(entities)
    description = kept.pop("desc") + label.capitalize() if "desc" in kept else label
    if "res" in kept:  # It is false of the result, but may be all that tells two sources apart.
        description += f"FromRes{kept.pop('res')}"
    return "".join(f"{k}-{v}_" for k, v in kept.items()) + f"desc-{description}_{suffix}.nii.gz"


def make_fields(relative: Path, entities: Mapping[str, str]) -> dict[str, Any]:
    """Return the sidecar fields for the result of the image at `relative`, with `entities`."""
    task = {"TaskName": entities["task"]} if "task" in entities else {}  # BOLD requires it.
    return {"Sources": [f"bids:source:{relative.as_posix()}"]} | task


def get_protocol(entities: Mapping[str, str], suffix: str) -> str:
    """Return the part of a BIDS name that the echoes and repeats of a protocol share."""
    return repr([suffix, *(item for item in entities.items() if item[0] not in _COUNTING_ENTITIES)])
