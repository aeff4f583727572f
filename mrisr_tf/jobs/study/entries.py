"""A scan as a study lists it, and its outcome."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mrisr_tf.acquisition.image_type import NotIntensityImageError
from mrisr_tf.errors import InputError, MrisrError
from mrisr_tf.io.sidecar import read_sidecar
from mrisr_tf.jobs.study.selection import IMAGE_TYPE_REASONS

Status = Literal["upscaled", "fused", "up to date", "skipped", "failed"]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One image of a study.

    Attributes:
        label: The input's name for the terminal alone, since a series description is free text.
        output: The result's path within the output directory. It holds nothing from a header.
        files: Every file that the result depends on, the image first.
        load: Reads the scan. With `labels=True`, it keeps the stored data type.
        skip_reason: Why the scan is not upscaled, if its name or header shows that.
        is_named_as_labels: Whether its name says that it is a mask or a segmentation.
        protocol_name: A value that the echoes and repeats of one protocol share.
        fields: Fields to add to the result's sidecar.
    """

    label: str
    output: Path
    files: tuple[Path, ...]
    load: Callable[..., Any]
    skip_reason: str | None = None
    is_named_as_labels: bool = False
    protocol_name: str = field(default="", repr=False)
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """What a study did with one image.

    Attributes:
        entry: The image. `entry.label` names it, and `entry.output` is its result's path.
        status: "upscaled" ("fused" for `mrisr fuse`), "up to date", "skipped" or "failed".
        reason: Why it was skipped or failed.
        record: The fields of its result's sidecar, if it has a result.
        warnings: A sentence for each setting that the scan's voxels contradict.
    """

    entry: Entry
    status: Status
    reason: str = ""
    record: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def run_step(step: Callable[..., Any], entry: Entry, *arguments: Any) -> Any:
    """Return `step(entry, *arguments)`, or the outcome for its exception.

    If the first argument is the outcome of an earlier step, `step` does not run and it is returned.
    """
    if arguments and isinstance(arguments[0], Outcome):
        return arguments[0]
    try:
        return step(entry, *arguments)
    except NotIntensityImageError as error:
        return Outcome(entry, "skipped", IMAGE_TYPE_REASONS[error.classification.image_type])
    except MrisrError as error:
        return Outcome(entry, "failed", str(error))
    except Exception as error:  # One failure must not stop the study.
        return Outcome(entry, "failed", f"{type(error).__name__}: {error}")


def read_optional_json(path: Path) -> dict[str, Any]:
    """Return the fields of the JSON file at `path`, or none if it is missing or damaged."""
    try:
        return read_sidecar(path)
    except InputError:
        return {}


def is_result_record(fields: Mapping[str, Any]) -> bool:
    """Return whether these sidecar `fields` are a result's. A degraded scan is an input."""
    return fields.get("Operation") in ("upscale", "labels", "fuse")
