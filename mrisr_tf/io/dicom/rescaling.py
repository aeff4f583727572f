"""Storing a result's values in 16 bits, on the scale and with the window of its source."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom.valuerep import format_number_as_ds

from mrisr_tf.io.dicom.headers import Frame
from mrisr_tf.io.values import compute_finest_step, compute_value_range
from mrisr_tf.scan import Scan, replace_nonfinite

_RESCALE, _WINDOW = "PixelValueTransformationSequence", "FrameVOILUTSequence"
# Ringing overshoots by less than this fraction of the stored range; other values are off scale.
_MAX_OVERSHOOT = 0.5
_PHILIPS_BLOCK, _PHILIPS_SCALE_SLOPE = (0x2005, "Philips MR Imaging DD 001"), 0x0E

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PixelEncoding:
    """How one series stores its values.

    Attributes:
        dtype: Little-endian, 16-bit, signed or not.
        value_range: The lowest and highest value, as a viewer shows them.
        value_scale: The scan's values over those that a viewer shows.
        slope: The slope of every slice, or None for each to take its source's scale and window.
    """

    dtype: np.dtype
    value_range: tuple[float, float]
    value_scale: float = 1.0
    slope: float | None = None

    def set_pixels(self, image: Any, plane: np.ndarray, frames: Sequence[Frame]) -> None:
        """Store `plane`, as (row, column), in the dataset `image`. It derives from `frames`."""
        low, high = self.value_range
        window = format_decimals([(low + high) / 2, max(high - low, 1)])
        if self.slope is None:
            frame = max(frames, key=_get_rescale)
            slope, intercept = _get_rescale(frame)
            has_slope = frame.get_value(_RESCALE, "RescaleSlope") is not None
            stated = [frame.get_value(_WINDOW, key) for key in ("WindowCenter", "WindowWidth")]
            window = window if None in stated else stated
        else:
            slope, intercept, has_slope = self.slope, 0.0, self.slope != 1
        image.WindowCenter, image.WindowWidth = window
        if has_slope or intercept:
            image.RescaleSlope, image.RescaleIntercept = format_decimals([slope, intercept])
            image.RescaleType = "US"
        if self.value_scale != 1:  # Converters then give the same values as for the source.
            block = image.private_block(*_PHILIPS_BLOCK, create=True)
            block.add_new(_PHILIPS_SCALE_SLOPE, "FL", 1 / (self.value_scale * slope))
        stored = np.rint((replace_nonfinite(plane) / self.value_scale - intercept) / slope)
        limits = np.iinfo(self.dtype)
        pixels = stored.clip(limits.min, limits.max).astype(self.dtype)
        image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)


def choose_encoding(
    scan: Scan, planes: Sequence[tuple[np.ndarray, Sequence[Frame]]]
) -> PixelEncoding:
    """Return the encoding of `scan`, given each of its `planes` with the frames it derives from.

    It is the source's own, unless the values are labels or are far off the source's scale.
    """
    low, high = compute_value_range(scan)
    if scan.is_label_map:
        return PixelEncoding(_choose_dtype(low, high)[0], (low, high), slope=1.0)
    scale, ends = scan.dicom.value_scale, []
    for plane, frames in planes:
        (slope, intercept), values = max(map(_get_rescale, frames)), replace_nonfinite(plane)
        ends += [(float(end) / scale - intercept) / slope for end in (values.min(), values.max())]
    dtype, excess = _choose_dtype(min(ends), max(ends))
    if excess > _MAX_OVERSHOOT * 2**16 or 0 < max(ends) - min(ends) < 1:
        dtype = np.dtype("<i2" if low < 0 else "<u2")
        slope = compute_finest_step(max(-low, high), np.iinfo(dtype).max)
        return PixelEncoding(dtype, (low, high), slope=slope)
    if excess > 1:
        _log.warning("Values up to %d steps past the source's 16-bit range are clipped.", excess)
    return PixelEncoding(dtype, (low / scale, high / scale), scale)


def format_decimals(numbers: Any) -> list[Any]:
    """Return `numbers` as DICOM decimal strings, which hold 16 characters."""
    return [format_number_as_ds(float(number)) for number in numbers]


def _choose_dtype(low: float, high: float) -> tuple[np.dtype, float]:
    """The 16-bit type that clips the range least, and by how much it does."""
    limits = (np.iinfo(dtype) for dtype in ("<u2", "<i2"))
    excess = {t.dtype: max(t.min - round(low), round(high) - t.max, 0) for t in limits}
    return min(excess.items(), key=lambda item: item[1])


def _get_rescale(frame: Frame) -> tuple[float, float]:
    slope = frame.get_value(_RESCALE, "RescaleSlope")
    return float(slope or 1), float(frame.get_value(_RESCALE, "RescaleIntercept") or 0)
