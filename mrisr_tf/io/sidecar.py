"""The BIDS sidecar: a JSON file that says how a scan was acquired."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mrisr_tf.errors import InputError
from mrisr_tf.io.gradients import AnyScan
from mrisr_tf.io.streams import read_text
from mrisr_tf.io.values import LPS_TO_RAS, validate_affine
from mrisr_tf.scan import ScanBase
from mrisr_tf.sidecar_fields import (
    filter_allowed_fields,
    get_phase_axis,
    is_number,
    parse_direction_axis,
)

_MIN_ALIGNMENT = 0.99
_NO_CONTRAST_AGENT = re.compile(r"\W*(n|no|none|n/a|0|false)?\W*", re.IGNORECASE)


def read_sidecar(path: Path) -> dict[str, Any]:
    """Return every field of the sidecar at `path`, or raise `InputError`."""
    text = read_text(path)
    try:
        fields = json.loads(text, strict=False)  # Converters leave tabs in free text.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not readable JSON ({error}); correct or remove it.") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path} is not a BIDS sidecar; correct or remove it.")
    return fields


def attach_fields(scan: AnyScan, fields: Mapping[str, Any], path: Path) -> AnyScan:
    """Return `scan` with what the sidecar `fields` add. Errors name the sidecar `path`."""
    encoding: Any = str(fields.get("MRAcquisitionType")).strip().upper()
    normalised = {"MRAcquisitionType": encoding}
    if names_contrast_agent(fields.get("ContrastBolusAgent")):
        normalised["ContrastBolusIngredient"] = "UNKNOWN"  # The agent's name is free text.
    carried = filter_allowed_fields(normalised) | filter_allowed_fields(fields)
    thickness = fields.get("SliceThickness")
    if thickness is not None and not (is_number(thickness) and thickness >= 0):
        raise InputError(f"SliceThickness in {path} must be a number of mm; correct or remove it.")
    seconds = fields.get("RepetitionTime", 0)
    is_timed = len(scan.array_shape) == 4 and is_number(seconds) and seconds > 0
    slice_axis = parse_direction_axis(fields.get("SliceEncodingDirection"))
    if slice_axis is None and (plane := _get_slice_plane(fields)) is not None:
        slice_axis = _find_aligned_axis(scan, np.cross(*plane))
    scan = replace(scan, slice_axis=scan.slice_axis if slice_axis is None else slice_axis)
    return replace(
        scan if scan.has_geometry else _attach_geometry(scan, fields, path),
        encoding=encoding if encoding in ("2D", "3D") else scan.encoding,
        slice_thickness=thickness or scan.slice_thickness,
        repetition_time=seconds if is_timed else scan.repetition_time,
        acquired_lines=_get_acquired_lines(scan, fields) or scan.acquired_lines,
        image_type_codes=_get_image_type_codes(fields),
        fields={**scan.fields, **carried},
    )


def names_contrast_agent(text: Any) -> bool:
    """Return whether the free `text` of ContrastBolusAgent says that an agent was given."""
    return not _NO_CONTRAST_AGENT.fullmatch(str(text))


def format_sidecar(scan: ScanBase, provenance: Mapping[str, Any], *, holds_geometry: bool) -> str:
    """Return the JSON of `scan`'s safe fields, with its geometry unless the image holds that."""
    fields = filter_allowed_fields(scan.fields)
    if scan.repetition_time and not holds_geometry:
        fields.setdefault("RepetitionTime", round(scan.repetition_time, 6))
    if scan.slice_thickness:
        fields["SliceThickness"] = scan.slice_thickness
    if scan.has_geometry and not holds_geometry:
        fields["Affine"] = scan.affine
    elif not holds_geometry:
        fields["VoxelSize"] = scan.voxel_size
    return json.dumps(fields | dict(provenance), indent=2, default=lambda v: v.tolist()) + "\n"


def _attach_geometry(scan: AnyScan, fields: Mapping[str, Any], path: Path) -> AnyScan:
    """Only a sidecar can state the geometry of an array or a picture."""
    try:
        if "Affine" in fields:
            affine = validate_affine(fields["Affine"], str(path))
            return replace(scan, affine=affine, has_geometry=True)
        if "VoxelSize" in fields:
            affine = validate_affine(np.diag([*fields["VoxelSize"], 1]), str(path))
            return replace(scan, affine=affine)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{path} must give VoxelSize as three numbers of mm, or Affine as a 4 x 4 matrix."
        ) from error
    return scan


def _get_image_type_codes(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """Converters write ImageType as a list, or as one string with DICOM's backslashes."""
    codes: list[Any] = []
    for value in filter(None, map(fields.get, ("ImageType", "ComplexImageComponent"))):
        codes += value if isinstance(value, list) else str(value).split("\\")
    return tuple(str(code).strip().upper() for code in codes)


def _get_acquired_lines(scan: ScanBase, fields: Mapping[str, Any]) -> Any:
    """The matrix is stale unless ReconMatrixPE is the length of the phase axis.

    Where that axis is not stated, a value counts only if every possible phase axis gives it.
    """
    lines, size = fields.get("AcquisitionMatrixPE"), fields.get("ReconMatrixPE")
    if not (is_number(lines) and is_number(size) and 2 <= lines <= size):
        return None
    in_plane = {0, 1, 2} - {scan.find_slice_axis()}
    base, stated_axis = fields.get("BaseResolution"), _find_phase_axis(scan, fields)
    # Scanners that interpolate by 2 do so along both axes.
    is_interpolated = bool(fields.get("Interpolation2D")) or 2 * lines <= size

    def get_lines(axis: int, phase_axis: int) -> int | None:
        if axis == phase_axis:
            return int(lines)
        if axis in in_plane and type(base) is int and 2 <= base <= scan.shape[axis]:
            return base
        return scan.shape[axis] // 2 if axis in in_plane and is_interpolated else None

    possible = in_plane if stated_axis is None else {stated_axis}
    phase_axes = [axis for axis in possible if scan.shape[axis] == size]
    options = [{get_lines(axis, phase_axis) for phase_axis in phase_axes} for axis in range(3)]
    agreed = tuple(values.pop() if len(values) == 1 else None for values in options)
    return agreed if any(agreed) else None


def _find_phase_axis(scan: ScanBase, fields: Mapping[str, Any]) -> int | None:
    plane = _get_slice_plane(fields)
    direction = str(fields.get("InPlanePhaseEncodingDirectionDICOM"))[:3]
    if plane is None or direction not in ("ROW", "COL"):
        return get_phase_axis(fields)
    return _find_aligned_axis(scan, plane[int(direction == "COL")])


def _get_slice_plane(fields: Mapping[str, Any]) -> np.ndarray | None:
    """The directions of a slice's rows and columns in the scanner.

    They outrank any axis number: dcm2niix reorients a 3-D scan, but not its i, j and k.
    """
    cosines = fields.get("ImageOrientationPatientDICOM")
    is_stated = isinstance(cosines, list) and len(cosines) == 6 and all(map(is_number, cosines))
    return np.array(cosines, float).reshape(2, 3) @ LPS_TO_RAS[:3, :3] if is_stated else None


def _find_aligned_axis(scan: ScanBase, direction: np.ndarray) -> int | None:
    alignment = np.abs(direction @ scan.affine[:3, :3]) / scan.voxel_size
    is_aligned = scan.has_geometry and alignment.max() > _MIN_ALIGNMENT
    return int(alignment.argmax()) if is_aligned else None
