"""What a scan's values are: magnitudes, signed values, phase, a parametric map or labels."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from mrisr_tf.acquisition.band import select_signal_volumes
from mrisr_tf.acquisition.labels import has_label_values
from mrisr_tf.acquisition.spectrum import sample_rows
from mrisr_tf.errors import InputError
from mrisr_tf.scan import Scan, ScanBase, Voxels, replace_nonfinite

ImageType = Literal["magnitude", "signed", "phase", "map", "labels"]

# Values of DICOM's ImageType and ComplexImageComponent, which a sidecar repeats.
_CODE_PATTERNS: dict[ImageType, str] = {
    "phase": r"P|PHASE",
    "map": r".*MAP|E?ADC|FA|FIELDMAPHZ|B[01]",
    "signed": r"R|REAL|I|IMAGINARY",
}
# Whole words of a name. They cover the BIDS suffixes and those that dcm2niix, FSL and ANTs write.
# "FA 15" is a flip angle.
_NAME_PATTERNS: dict[ImageType, str] = {
    "phase": r"part phase|ph(a|ase|asediff)?\d?$",
    "labels": r"(\w*mask|[ad]?seg|segmentation|labels?|label ?map|aparc|roi|landmarks?)\d*$",
    "map": r"\w*map|(e|exp)?adc|(col)?fa(?! \d+\b)|[mr]d$|t1rho$|mtsat$|cb[fv]|mtt|qsm"
    r"|probseg|prob(ability)?|pve|\w*posteriors?\d*",
    "signed": r"part (real|imag)|(real|imaginary)$",
}
# Dixon's echoes and the phases of contrast enhancement are magnitudes.
_MAGNITUDE_PHASE = re.compile(
    r"(?i)\b(in|of|out|opp(osed)?|art(erial)?|ven(ous)?|portal|early|late|delay(ed)?|equilibrium"
    r"|pre|post|dyn(amic)?|dce|contrast) ph(ase)?\d*\b"
)
# What precedes a contrast names the subject or project ("MAP 012 T1w"), unless it is "FA to T1".
_SUBJECT_PREFIX = re.compile(r"(?i)^(?!.*\bpart ).*(?<!\bto )\b(t[12]w?|pdw?|flair|mprage)\b")
# Fractions of the peak and the RMS. Sinc interpolation of masked brains leaves up to 0.23 and 0.04.
_MAX_UNDERSHOOT, _MAX_UNDERSHOOT_RMS = 0.25, 0.06
# The ranges of phase that is not stored symmetrically about 0: radians, degrees and 12 bits.
_PHASE_RANGES = (2 * np.pi, 360, 4096)


class Classification(NamedTuple):
    """A scan's `image_type`, the `source` of that knowledge, and its `cause` as a clause."""

    image_type: ImageType
    source: Literal["option", "header", "estimate", "default"]
    cause: str


class NotIntensityImageError(InputError):
    """The scan is phase or labels, as `classification` says. A study skips it."""

    classification: Classification


def classify_metadata(name: str, codes: Iterable[str] = ()) -> Classification | None:
    """Classify a scan without reading its voxels.

    Args:
        name: The file's stem or the series description.
        codes: The values of DICOM's ImageType.

    Returns:
        The classification, or None if neither says anything but that it is a magnitude.
    """
    codes = [code.upper() for code in codes]
    for image_type, pattern in _CODE_PATTERNS.items():
        if code := next((code for code in codes if re.fullmatch(pattern, code)), None):
            return Classification(image_type, "header", f"its ImageType contains {code!r}")
    if name.startswith(("sub-", "tpl-")):  # The label of a BIDS entity is free text.
        name = "_".join(part for part in name.split("_") if re.fullmatch(r"(part-)?[^-]*", part))
    words = _SUBJECT_PREFIX.sub("", " ".join(re.findall(r"[A-Za-z0-9]+", name)))
    words = _MAGNITUDE_PHASE.sub("magnitude", words)
    for image_type, pattern in _NAME_PATTERNS.items():
        if match := re.search(rf"\b({pattern})\b", words, re.IGNORECASE):
            return Classification(image_type, "header", f"its name contains {match[0]!r}")
    return None


def classify_image(
    scan: ScanBase, *, image_type: ImageType | None = None, estimate: bool = True
) -> Classification:
    """Classify a scan by the option, its header, its name and its values, in that order.

    Args:
        scan: The scan. A series is judged by its first volume that holds signal.
        image_type: The caller's choice, which overrides all else.
        estimate: If false, the values are not searched for phase wraps.

    Returns:
        The type of the values, with its source and cause.
    """
    if image_type is not None:
        return Classification(image_type, "option", f"the image type is given as {image_type}")
    if scan.is_label_map:
        return Classification("labels", "header", "its header says so")
    if scan.fields.get("Units") == "rad":
        return Classification("phase", "header", "its sidecar's Units are rad")
    (volume,) = select_signal_volumes([scan], max_count=1)
    named = classify_metadata(scan.name, scan.image_type_codes)
    if named and named.image_type == "phase":
        return named
    # Only values show labels: FreeSurfer's "brainmask" is an image, and a "tissue map" is not.
    if has_label_values(volume):
        return Classification("labels", "estimate", "its values are integers in uniform regions")
    if named and named.image_type != "labels":
        return named
    if estimate and _has_phase_wraps(volume):
        return Classification("phase", "estimate", "its values wrap around their range")
    if is_signed(volume.voxels):
        return Classification("signed", "estimate", "it has large negative values")
    return Classification("magnitude", "default", "nothing shows another image type")


def validate_intensity_image(
    scan: ScanBase, name: str, *, image_type: ImageType | None = None
) -> Classification:
    """Return `classify_image(scan, image_type=image_type)`, if the network can take such values.

    Raises:
        NotIntensityImageError: The scan, called `name` in the message, is phase or labels.
    """
    classification = classify_image(scan, image_type=image_type)
    message = {
        "phase": "{} is a phase image ({}), whose wraps would be sharpened as edges; give its "
        "magnitude image, or override this with --image-type.",
        "labels": "{} is a label map or mask ({}), whose values must not be blended; "
        "`mrisr upscale --labels` resamples it, and --image-type overrides this.",
    }.get(classification.image_type)
    if message is None:
        return classification
    error = NotIntensityImageError(message.format(name, classification.cause))
    error.classification = classification
    raise error


def is_signed(volume: Voxels) -> bool:
    """Return whether `volume` has negative values beyond those that interpolation leaves."""
    if volume.min() >= 0:
        return False
    values = replace_nonfinite(volume).ravel("K")
    if -values.min() > _MAX_UNDERSHOOT * values.max():
        return True
    values = values / (values.max() or 1)  # Squares of float32 can overflow.
    return bool(np.linalg.norm(values.clip(max=0)) > _MAX_UNDERSHOOT_RMS * np.linalg.norm(values))


def _has_phase_wraps(scan: Scan) -> bool:
    """Return whether the values span one cycle, and vary smoothly but for jumps across it."""
    rows = sample_rows([scan], scan.find_fourier_axes()[0]).astype(float)
    low, span = rows.min(), np.ptp(rows)
    if not span or not np.isclose(span, (-2 * low, *_PHASE_RANGES), rtol=0.02, atol=0).any():
        return False
    # A step onto a mask of zeros is no wrap.
    steps = np.abs(np.diff(rows))[(rows[:, 1:] != 0) & (rows[:, :-1] != 0)] / span
    # Of uniform noise, 10% of the steps are this small; a magnitude has none this large.
    small_count, wrap_count = np.sum(steps < 0.05), np.sum(steps > 0.75)
    return bool(small_count > 0.2 * steps.size and wrap_count > 0.001 * steps.size)
