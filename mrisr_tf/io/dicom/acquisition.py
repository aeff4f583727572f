"""The acquisition parameters in a classic or enhanced MR header: reading and copying them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydicom.valuerep import format_number_as_ds

from mrisr_tf.io.dicom.headers import Frame, get_codes
from mrisr_tf.io.sidecar import names_contrast_agent

_TIMING = "MRTimingAndRelatedParametersSequence"
# Each classic number, with the functional group and keyword that an enhanced file has for it.
_NUMBERS = {
    "RepetitionTime": (_TIMING, "RepetitionTime"),
    "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
    "InversionTime": ("MRModifierSequence", "InversionTimes"),
    "FlipAngle": (_TIMING, "FlipAngle"),
    "MagneticFieldStrength": (_TIMING, "MagneticFieldStrength"),
    "TriggerTime": ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
}
_COPIED_KEYWORDS = (
    "AcquisitionDate",
    "AcquisitionTime",
    "ContrastBolusAgent",
    "ContrastBolusStartTime",
    "ContrastBolusVolume",
    "EchoNumbers",
)
_GATING = {"CG", "PPG"}


def get_number(frame: Frame, keyword: str) -> float | None:
    """Return the parameter of `frame` that a classic file calls `keyword`, if it is one number."""
    value = frame.header.get(keyword) or frame.get_value(*_NUMBERS[keyword])
    return float(value) if isinstance(value, float) and math.isfinite(value) else None


def get_acquired_lines(frame: Frame, shape: Sequence[int]) -> Any:
    """Return the acquired matrix along the axes of a scan of `shape`, if `frame` states it."""
    get_value = partial(frame.get_value, "MRFOVGeometrySequence")
    # Two numbers each for frequency and phase, of which one is zero. Vendors differ on which.
    matrix = frame.header.get("AcquisitionMatrix") or (0, 0, 0, 0)
    frequency = max(matrix[:2]) or get_value("MRAcquisitionFrequencyEncodingSteps")
    phase = max(matrix[2:])
    if frequency and not phase:
        # Steps can leave out lines that parallel imaging or partial Fourier filled in.
        percentages = (
            get_value(key) or 0 for key in ("PercentSampling", "PercentPhaseFieldOfView")
        )
        sampled = round(frequency * math.prod(percentages) / 1e4)
        phase = max(get_value("MRAcquisitionPhaseEncodingStepsInPlane") or 0, sampled)
    direction = str(get_value("InPlanePhaseEncodingDirection"))[:3]
    if direction not in ("ROW", "COL") and frequency != phase:
        return None
    in_plane = (phase, frequency) if direction == "ROW" else (frequency, phase)
    lines = [min(n, size) if n else None for n, size in zip(in_plane, shape, strict=False)]
    return (*lines, None) if any(lines) else None


def get_varying_fields(frames: Sequence[Frame]) -> dict[str, Any]:
    """Return the sidecar fields that dcm2niix, which reads the first of the volumes, gets wrong.

    `frames` has one frame of each volume. A parameter that varies becomes a list.
    """
    fields: dict[str, Any] = {}
    for keyword, unit in (("InversionTime", 1000), ("FlipAngle", 1)):
        values = [get_number(frame, keyword) or 0 for frame in frames]
        if len(set(values)) > 1:
            fields[keyword] = [value / unit for value in values]
    if any(names_contrast_agent(_get_contrast_agent(frame)) for frame in frames):
        is_gadolinium = frames[-1].header.get("ContrastBolusIngredient") == "GADOLINIUM"
        fields["ContrastBolusIngredient"] = "GADOLINIUM" if is_gadolinium else "UNKNOWN"
    return fields


def copy_acquisition(frame: Frame, image: Any) -> None:
    """Copy the parameters of `frame` to the classic dataset `image`.

    The acquisition matrix is left out: a reader would take the new image for zero-filled.
    """
    source = frame.header
    sequence = list(get_codes(source.get("ScanningSequence")) or _infer_sequence(frame))
    if get_number(frame, "InversionTime") and "IR" not in sequence:
        sequence.append("IR")  # The standard allows an inversion time only with this code.
    image.ScanningSequence = sequence
    image.SequenceVariant = list(get_codes(source.get("SequenceVariant")) or ["NONE"])
    image.ScanOptions = source.get("ScanOptions")
    image.MRAcquisitionType = source.get("MRAcquisitionType")
    image.EchoTrainLength = frame.get_value(_TIMING, "EchoTrainLength")
    for keyword in _NUMBERS:
        value = get_number(frame, keyword)
        setattr(image, keyword, None if value is None else format_number_as_ds(value))
    if "IR" not in sequence:
        del image.InversionTime
    if not _GATING.intersection(get_codes(image.ScanOptions)):
        del image.TriggerTime
    values = {keyword: source.get(keyword) for keyword in _COPIED_KEYWORDS}
    values["ContrastBolusAgent"] = _get_contrast_agent(frame)
    if timestamp := str(frame.get_value("FrameContentSequence", "FrameAcquisitionDateTime") or ""):
        time = timestamp[8:].replace("-", "+").partition("+")[0]
        values |= {"AcquisitionDate": timestamp[:8], "AcquisitionTime": time}
    image.update({keyword: value for keyword, value in values.items() if value})


def _get_contrast_agent(frame: Frame) -> str | None:
    if frame.get_value("ContrastBolusUsageSequence", "ContrastBolusAgentAdministered") == "NO":
        return None
    agents = frame.header.get("ContrastBolusAgentSequence") or [{}]
    return frame.header.get("ContrastBolusAgent") or agents[0].get("CodeMeaning")


def _infer_sequence(frame: Frame) -> list[str]:
    echo = frame.header.get("EchoPulseSequence")
    found = {
        "SE": echo == "SPIN",
        "GR": echo in ("GRADIENT", "BOTH"),
        "IR": frame.get_value("MRModifierSequence", "InversionRecovery") == "YES",
        "EP": frame.header.get("EchoPlanarPulseSequence") == "YES",
    }
    return [code for code, is_used in found.items() if is_used] or ["RM"]
