"""The BIDS sidecar fields that travel with a scan, and how they follow it to a new grid.

Free text can hold a person's name. So a field is carried only if the BIDS schema defines it for
MRI, and its value is numeric or comes from a closed vocabulary.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from typing import Any, TypeGuard

_MRI_RULE_GROUPS = ("anat", "asl", "dwi", "fmap", "func", "mri", "qmri")
# Numeric fields that dcm2niix or BIDS derivatives define, outside those groups.
_EXTRA_NUMERIC_FIELDS = (
    "EchoNumber",
    "EchoTrainLength",
    "ImagingFrequency",
    "NumberOfAverages",
    "SkullStripped",
)
# Closed vocabularies for strings that the schema leaves open or does not define.
_VOCABULARIES = {
    "BodyPart": r"(?i)BRAIN|HEAD|HEADNECK|NECK|ORBIT|SKULL|[CTL]?SPINE",
    "BolusCutOffTechnique": r"(?i)Q2TIPS|QUIPSS(II)?",
    "CoilCombinationMethod": r"(?i)rSOS|Sum of Squares|Adaptive( Combine)?",
    "Manufacturer": r"(?i)(Bruker|Canon|Fujifilm|GE|Hitachi|Hyperfine|Philips|Siemens|Toshiba|UIH)"
    r"([ _](Healthcare|Healthineers|Medical Systems|MEC))?",
    "MatrixCoilMode": r"(?i)CP|Dual|Triple|GRAPPA|m?SENSE|None",
    "Modality": r"MR",
    "ParallelAcquisitionTechnique": r"(?i)ARC|ASSET|CAIPIRINHA|GRAPPA|(CS|m)?SENSE|SMASH|SMS|PILS",
    "PartialFourierDirection": r"PHASE|FREQUENCY|SLICE_SELECT|COMBINATION",
    "PASLType": r"(?i)EPISTAR|FAIR|PICORE|PULSAR",
    "PatientPosition": r"[HF]F(S|P|DL|DR)",
    "PhaseEncodingAxis": r"[ijk]",
    "PulseSequenceType": r"(?i)((2D|3D|Fast|Turbo|Spoiled|Gradient|Spin|Echo|Planar|Multiband"
    r"|Inversion|Recovery|EPI|FLAIR|FLASH|FSE|GRASE|GRE|MP2?RAGE|SE|SPACE|SPGR|b?SSFP|TFE|TSE)"
    r"[-_ ]?){1,5}",
    "ScanningSequence": r"((SE|IR|GR|EP|RM)[\\_ ]?)+",
    "ScanOptions": r"((PER|RG|CG|PPG|FC|PFF|PFP|SP|FS|IR|MT|SAT\d)[\\_ ]?)+",
    "SequenceVariant": r"((SK|MTC|SS|TRSS|SP|MP|OSP|NONE)[\\_ ]?)+",
    "Units": r"arbitrary|rad|Hz|T|s|ms|1/s|ppm|mm\^2/s|mL/100g/min",
}
_READOUT_FIELDS = ("EffectiveEchoSpacing", "TotalReadoutTime")
_AXIS_FIELDS = (
    "AcquisitionVoxelSize",
    "PhaseEncodingAxis",
    "PhaseEncodingDirection",
    "SliceEncodingDirection",
    "SliceTiming",
)


def filter_allowed_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `fields` that are safe to carry into a result's sidecar."""
    return {name: value for name, value in fields.items() if _is_allowed(name, value)}


def is_number(value: Any) -> TypeGuard[float]:
    """Return whether a JSON value is a finite number or a boolean."""
    return isinstance(value, int | float) and abs(value) < math.inf


def parse_direction_axis(direction: Any) -> int | None:
    """Return the stored axis of a BIDS direction such as "j-", or None for any other value."""
    return {"i": 0, "j": 1, "k": 2}.get(str(direction).removesuffix("-"))


def get_phase_axis(fields: Mapping[str, Any]) -> int | None:
    """Return the stored phase-encoding axis that `fields` state, with or without its polarity."""
    direction = fields.get("PhaseEncodingDirection", fields.get("PhaseEncodingAxis"))
    return parse_direction_axis(direction)


def drop_grid_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `fields` that still hold on a grid with other axes."""
    return {k: v for k, v in fields.items() if k not in _AXIS_FIELDS + _READOUT_FIELDS}


def regrid_fields(
    fields: Mapping[str, Any], old: Sequence[int], new: Sequence[int], *, slice_axis: int
) -> dict[str, Any]:
    """Return `fields` for the same field of view with shape `new` in place of `old`."""
    kept = dict(fields)
    if old[slice_axis] != new[slice_axis]:
        kept.pop("SliceTiming", None)

    phase = get_phase_axis(fields)
    if all(old[axis] == new[axis] for axis in (range(3) if phase is None else [phase])):
        return kept
    # Distortion in voxels is off-resonance times readout time, so that grows with the matrix.
    # Tools derive the echo spacing from it.
    spacing, readout = (kept.pop(name, None) for name in _READOUT_FIELDS)
    if phase is not None and is_number(readout) and old[phase] > 1:
        spacing = readout / (old[phase] - 1)
    if phase is not None and is_number(spacing):
        kept["TotalReadoutTime"] = spacing * (new[phase] - 1)
    return kept


def _is_allowed(name: str, value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    if name in _VOCABULARIES:
        return all(isinstance(v, str) and re.fullmatch(_VOCABULARIES[name], v) for v in values)
    definition = _load_definitions().get(name)
    return definition is not None and all(_matches_definition(v, definition) for v in values)


def _matches_definition(value: Any, definition: Mapping[str, Any]) -> bool:
    if "anyOf" in definition or "items" in definition:
        options = definition.get("anyOf") or [definition["items"]]
        return any(_matches_definition(value, option) for option in options)
    if definition.get("type") in ("number", "integer", "boolean"):
        return is_number(value)
    return value in definition.get("enum", ())


@cache
def _load_definitions() -> dict[str, Any]:
    """Parse the schema's JSON, in 6 ms; `bidsschematools.schema.load_schema` takes 35 ms."""
    schema = json.loads((resources.files("bidsschematools") / "data/schema.json").read_bytes())
    groups, metadata = schema["rules"]["sidecars"], schema["objects"]["metadata"]
    rules = [rule for group in _MRI_RULE_GROUPS for rule in groups.get(group, {}).values()]
    extra = {name: {"type": "number"} for name in _EXTRA_NUMERIC_FIELDS}
    return {name: metadata[name] for rule in rules for name in rule.get("fields", ())} | extra
