"""DICOM headers, with one view of the values that classic and enhanced files store differently."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.multival import MultiValue

# pydicom logs each malformed value, which may be a patient's name.
logging.getLogger("pydicom").propagate = False

_MAX_EAGER_VALUE_BYTES = 2**12
# By ImageType code. A Dixon image is a magnitude image too, so its codes come first.
_COMPONENTS = {
    "water": {"W", "WATER"},
    "fat": {"F", "FAT"},
    "inphase": {"IP", "IN_PHASE"},
    "outphase": {"OP", "OUT_PHASE", "OPP_PHASE", "OUT_OF_PHASE"},
    "phase": {"P", "PHASE"},
    "real": {"R", "REAL"},
    "imaginary": {"I", "IMAGINARY"},
}
_GE_IMAGE_TYPE_TAG, _GE_IMAGE_TYPES = 0x0043102F, {"1": "PHASE", "2": "REAL", "3": "IMAGINARY"}


@dataclass(frozen=True, eq=False)
class Frame:
    """One 2-D image: a classic file, or frame `index` of an enhanced one.

    `instance_order` sorts the frames of a series as a PACS does, by instance number first.
    """

    header: Any
    index: int = 0
    instance_order: tuple[float, ...] = ()

    def get_value(self, group: str, keyword: str) -> Any:
        """Return the frame's `keyword` in functional `group`, else the shared or classic one."""
        for groups in self._functional_groups:
            for item in groups.get(group) or []:
                if keyword in item:
                    return item.get(keyword)
        return self.header.get(keyword)

    @cached_property
    def _functional_groups(self) -> list[Any]:
        own = self.header.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.header.get("SharedFunctionalGroupsSequence") or []
        return [*own[self.index : self.index + 1], *shared]

    @cached_property
    def image_type(self) -> tuple[str, ...]:
        """The frame's ImageType codes, with any complex component that is stated elsewhere."""
        group = "MRImageFrameTypeSequence"
        codes = get_codes(self.get_value(group, "FrameType") or self.header.get("ImageType"))
        component = self.get_value(group, "ComplexImageComponent")
        is_ge = str(self.header.get("Manufacturer")).startswith("GE")
        if is_ge and _GE_IMAGE_TYPE_TAG in self.header:
            component = _GE_IMAGE_TYPES.get(str(self.header[_GE_IMAGE_TYPE_TAG].value))
        return tuple(code.upper() for code in codes + get_codes(component))

    @property
    def component(self) -> str:
        """The Dixon contrast or complex component, or "" for a plain magnitude image."""
        codes = set(self.image_type[2:])
        return next((name for name, known in _COMPONENTS.items() if codes & known), "")


@dataclass(frozen=True, kw_only=True)
class DicomSource:
    """The series that a scan was read from. Its headers hold a patient's details.

    Attributes:
        frames: The frame of each volume and slice, in the scan's order.
        affine: The scan's affine as it was read.
        value_scale: The scan's values over those that a viewer shows; 1 except for Philips.
    """

    frames: Sequence[Sequence[Frame]]
    affine: np.ndarray
    value_scale: float

    @property
    def header(self) -> Any:
        """The pydicom dataset of the first slice."""
        return self.frames[0][0].header


def read_header(path: Path) -> Any:
    """Return the dataset in `path`. Long values, such as the pixels, are read on demand."""
    return pydicom.dcmread(path, defer_size=_MAX_EAGER_VALUE_BYTES, force=True)


def get_frame_count(header: Any) -> int:
    """Return the number of frames in the file of `header`."""
    return int(header.get("NumberOfFrames") or 1)


def get_codes(value: Any) -> tuple[str, ...]:
    """Return the code strings of a `value` that may hold none, one or several."""
    return tuple(map(str, value if isinstance(value, MultiValue) else [value] * bool(value)))


def make_row_flip(row_count: int) -> np.ndarray:
    """Return the affine between DICOM's row indices and dcm2niix's, which start at the bottom."""
    flip = np.diag([1.0, -1.0, 1.0, 1.0])
    flip[1, 3] = row_count - 1
    return flip
