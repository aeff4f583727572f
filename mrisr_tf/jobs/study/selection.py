"""Telling anatomical magnitude images from the rest of a study, without reading their voxels."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from mrisr_tf.acquisition.image_type import classify_metadata

NO_MATCH = "does not match --series"
EARLIER_RESULT = "an earlier result"
LOCALISER = "a localiser"
# By the image types of `classify_metadata`, whose rules a single file follows too.
IMAGE_TYPE_REASONS = {
    "map": "a derived map",
    "phase": "a phase image",
    "signed": "not a magnitude image",
    "labels": "a label map or mask",
}
# By the datatype directories of BIDS, whose names are used outside it too.
DATATYPE_REASONS = {"dwi": "diffusion", "fmap": "a field map", "func": "BOLD", "perf": "perfusion"}

# No subject code contains these words, so they count wherever they stand in a name.
_LOCALISER_WORDS = r"locali[sz]er|(aa)?(head)?scout|(3|three|tri) ?plane?"
# By whole words of a file name or a series description. The first kind that fits is the reason.
_NAME_REASONS = {
    LOCALISER: rf"{_LOCALISER_WORDS}|loc|survey|calibration",
    "a field map": r"field ?map(ping)?|fmap|phasediff|b[01] ?map|tb1[a-z]*|topup",
    "a derived map": r"tracew?|tensor|mn?ip|uni(t1)?",
    "a transform": r"xfm|\w*affine|\w*warp",
    "diffusion": r"dwi|dti|dki|dmri|diff(usion)?|hardi",
    "BOLD": r"bold|(rs)?fmri|func|sbref|rest(ing)?|epi(?! ?\d\d)|ep2d",
    "perfusion": r"p?c?asl|perf(usion)?|dsc|m0scan",
}
# By the values of DICOM's ImageType and ScanningSequence, which a sidecar repeats.
_CODE_REASONS = {
    LOCALISER: {"LOCALIZER"},
    "a field map": {"FIELDMAP", "FIELDMAPHZ", "FIELD_MAP", "B0", "B1"},
    "a derived map": {"TRACEW", "TENSOR", "MIP", "PROJECTION IMAGE", "UNI", "SCREEN SAVE"},
    "a reformatted copy": {"MPR", "REFORMATTED"},
    "diffusion": {"DIFFUSION"},
    "BOLD": {"FMRI"},
    "perfusion": {"ASL", "PERFUSION"},
    "echo-planar": {"EP", "MOSAIC"},
}
_ANATOMICAL_WORD = r"\b(t[12](w|c|ce|gd|starw?)?|pdw?|flair|mp2?rage|f?spgr|bravo|swi|anat)\b"
_PROTOCOL_FIELDS = (
    "ProtocolName",
    "Manufacturer",
    "ManufacturersModelName",
    "MagneticFieldStrength",
    "InPlanePhaseEncodingDirectionDICOM",
    "PartialFourier",
    "PercentSampling",
)


def find_skip_reason(name: str, codes: Iterable[str] = ()) -> str | None:
    """Return what a scan is, if its `name` or header `codes` rule out an anatomical magnitude.

    A name that means labels is no reason, since the voxels must confirm it.
    """
    words, codes = _split_words(name), {code.upper() for code in codes}
    reasons = [
        *(kind for kind, text in _NAME_REASONS.items() if re.search(rf"\b({text})\d*\b", words)),
        *(kind for kind, values in _CODE_REASONS.items() if codes & values),
    ]
    classification = classify_metadata(name, sorted(codes))
    if classification and classification.image_type != "labels" and "a field map" not in reasons:
        return IMAGE_TYPE_REASONS[classification.image_type]
    return next(iter(reasons), None)


def find_file_skip_reason(stem: str) -> str | None:
    """Return `find_skip_reason` for a file's `stem`, which may start with a subject's code.

    Words before an anatomical suffix, as in DTI03_T1w, name the subject or the project.
    """
    words = _split_words(stem)
    anatomical = [match.start() for match in re.finditer(_ANATOMICAL_WORD, words)]
    if anatomical and not re.search(rf"\b({_LOCALISER_WORDS}|part (phase|real|imag))\d*\b", words):
        return find_skip_reason(words[anatomical[-1] :])
    return find_skip_reason(stem)


def find_bids_skip_reason(datatype: str, entities: Mapping[str, str], suffix: str) -> str | None:
    """Return why the BIDS image with this `datatype`, `entities` and `suffix` is not taken."""
    if datatype != "anat":
        return DATATYPE_REASONS.get(datatype, "not anatomical")
    if find_skip_reason(entities.get("acq", "")) == LOCALISER:
        return LOCALISER
    if suffix in _list_parametric_suffixes():
        return IMAGE_TYPE_REASONS["map"]
    return find_skip_reason(f"part-{entities.get('part', 'mag')}_{suffix}")


def is_label_name(stem: str) -> bool:
    """Return whether a file's `stem` says that it is a mask or a segmentation."""
    classification = classify_metadata(stem)
    return classification is not None and classification.image_type == "labels"


def make_protocol_name(name: str, fields: Mapping[str, Any]) -> str:
    """Return what echoes and repeats share, from a scan's `name` and its sidecar's `fields`."""
    return repr([name, *(fields.get(key) for key in _PROTOCOL_FIELDS)])


def remove_counters(stem: str) -> str:
    """Return a file's `stem` without the numbers that count echoes, runs and subjects."""
    words = re.sub(r"\b(e|echo|run) ?\d+\b", "", _split_words(stem))
    # Without an anatomical word, a number may be all that tells two contrasts apart.
    return re.sub(r"(?<!\bt)\d+", "", words) if re.search(_ANATOMICAL_WORD, words) else words


def split_codes(text: str) -> list[str]:
    """Return the DICOM codes in `text`, whole ("PROJECTION IMAGE") and in parts ("SE_EP")."""
    return re.findall(r"[A-Z0-9][A-Z0-9_ ]*", text) + re.findall(r"[A-Z0-9]+", text)


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", name.lower()))


@cache
def _list_parametric_suffixes() -> list[str]:
    from bidsschematools.schema import load_schema

    return load_schema().rules.files.raw.anat.parametric.suffixes
