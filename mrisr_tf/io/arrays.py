"""A bare array as a scan: an image, a complex image or Cartesian k-space."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrisr_tf.errors import InputError
from mrisr_tf.io.values import convert_to_float32, validate_array
from mrisr_tf.scan import Scan

# In k-space the strongest hundredth of the samples holds most of the energy; in a head, a tenth.
_STRONGEST_FRACTION, _KSPACE_ENERGY = 0.01, 0.5
# The middle plane of 3-D k-space stands out from the rest as no slice of a head does.
_PEAK_OVER_MEAN, _PEAK_FRACTION = 3.0, 0.25
_MAX_GAP_COUNT = 2
_HEAD_LEVEL, _MIN_CENTRING = 0.5, 0.02

_log = logging.getLogger(__name__)


def make_bare_scan(array: np.ndarray, name: str, **header: Any) -> Scan:
    """Return `array` as a scan without geometry. `header` holds further attributes of `Scan`."""
    return Scan(voxels=validate_array(array, name), affine=np.eye(4), has_geometry=False, **header)


def convert_array_to_scan(array: np.ndarray, name: str, *, is_kspace: bool | None = None) -> Scan:
    """Return the image that `array` holds, or that its k-space gives. Errors start with `name`.

    Unless `is_kspace` is given, complex values are k-space if a few hold most of the energy.
    """
    scan = make_bare_scan(array, name)
    magnitude = convert_to_float32(scan.voxels, name)
    if is_kspace is None:
        is_kspace = array.dtype.kind == "c" and _is_peaked(magnitude)
    if not is_kspace:
        return scan
    if magnitude.shape[3:] not in ((), (1,)):
        raise InputError(
            f"{name} holds k-space of shape {array.shape}, in which coils and slices cannot be "
            "distinguished; save it as HDF5 in the fastMRI layout."
        )
    kspace = array.reshape(magnitude.shape[:3])
    energy = np.square(magnitude.reshape(kspace.shape), dtype=np.float64)
    peaks = [_compute_peak_to_mean(energy, axis) for axis in range(3)]
    slice_axis = 2 - int(np.argmin(peaks[::-1]))
    is_3d = peaks[slice_axis] > max(_PEAK_OVER_MEAN, _PEAK_FRACTION * kspace.shape[slice_axis])
    axes = [axis for axis in range(3) if is_3d or axis != slice_axis]
    image = np.abs(transform_to_image(kspace, axes, name))
    check_sampling(kspace != 0, axes, name)
    _log.warning("%s is read as %s k-space.", name, "3-D" if is_3d else "slices of 2-D")
    header = {"encoding": "3D"} if is_3d else {"encoding": "2D", "slice_axis": slice_axis}
    return make_bare_scan(_centre_image(image, axes), name, **header)


def convert_stack_to_scan(stack: np.ndarray, name: str) -> Scan:
    """Return a `stack` of (slice, row, column) or (slice, row, column, 1) as a 2-D scan."""
    if stack.ndim < 3 or stack.shape[3:] not in ((), (1,)):
        raise InputError(f"{name} has shape {stack.shape}; give a stack of (slice, row, column).")
    voxels = np.moveaxis(stack.reshape(stack.shape[:3]), 0, 2)
    return make_bare_scan(voxels, name, encoding="2D", slice_axis=2)


def transform_to_image(kspace: np.ndarray, axes: Sequence[int], name: str) -> np.ndarray:
    """Return the unitary inverse transform of `kspace` along `axes`, with its origin at index 0."""
    if kspace.dtype.kind != "c":
        raise InputError(f"{name} holds k-space with no imaginary part; save it as complex.")
    if not np.isfinite(kspace).all():
        raise InputError(f"{name} has NaN or infinity in its k-space; export it again.")
    return np.fft.ifftn(kspace, axes=axes, norm="ortho")


def check_sampling(is_sampled: np.ndarray, axes: Sequence[int], name: str) -> None:
    """Raise `InputError` if the mask `is_sampled` skips lines along `axes`.

    Zero-filling and partial Fourier leave a gap at the edge; parallel imaging leaves many.
    """
    for axis in axes:
        lines = _compute_profile(is_sampled, axis) > 0
        if (lines & ~np.roll(lines, 1)).sum() > _MAX_GAP_COUNT:
            raise InputError(
                f"{name} skips lines of k-space, so its image would alias; reconstruct it first, "
                "as with GRAPPA or SENSE."
            )


def _centre_image(image: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Scanners put the origin in the middle and `fft2` in the corner; the air is at the edge.

    The head is identified by its extent, since its brightest part may well be the scalp.
    """
    is_head = image > _HEAD_LEVEL * image.mean()
    for axis in axes:
        profile = _compute_profile(is_head, axis)
        at_edge = profile @ np.cos(2 * np.pi * np.arange(len(profile)) / len(profile))
        if at_edge > -_MIN_CENTRING * profile.sum():
            image = np.fft.fftshift(image, axis)
    return image


def _is_peaked(magnitude: np.ndarray) -> bool:
    # Neither a mask nor zero-filling may count.
    energy = np.square(magnitude[magnitude > 0], dtype=np.float64)
    count = int(len(energy) * _STRONGEST_FRACTION)
    strongest = np.partition(energy, -count)[-count:] if count else energy[:0]
    return bool(strongest.sum() > _KSPACE_ENERGY * energy.sum())


def _compute_peak_to_mean(energy: np.ndarray, axis: int) -> float:
    profile = _compute_profile(energy, axis)
    return float(profile.max() / profile.mean()) if profile.any() else 1.0


def _compute_profile(values: np.ndarray, axis: int) -> np.ndarray:
    return values.sum(tuple(other for other in range(values.ndim) if other != axis))
