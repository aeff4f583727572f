"""From a caller's factor or voxel size to the grid that a scan gets."""

import math
from collections.abc import Sequence

import numpy as np

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.scan import ScanBase

PerAxis = float | Sequence[float]
Shape = tuple[int, ...]

DEFAULT_FACTOR = 2


def resolve_factors(
    scan: ScanBase, *, factor: PerAxis | None, voxel_size: PerAxis | None
) -> list[float] | None:
    """Return three factors from `factor` or `voxel_size` (mm), or None if neither is given."""
    if factor is not None and voxel_size is not None:
        raise InputError("A factor and a voxel size both set the grid; give only one of them.")
    if voxel_size is None:
        return None if factor is None else expand_factors(scan, factor)
    numbers = _parse_numbers(voxel_size, "voxel size")
    if min(numbers) <= 0:
        raise InputError(f"A voxel size must be above 0 mm; got {min(numbers):g}.")
    axes = zip(scan.shape, scan.voxel_size.tolist(), numbers * (3 // len(numbers)), strict=True)
    return [1.0 if size == 1 else old / new for size, old, new in axes]


def expand_factors(scan: ScanBase, factor: PerAxis) -> list[float]:
    """Return three factors. A single `factor` goes to each Fourier-encoded axis of `scan`."""
    numbers = _parse_numbers(factor, "factor")
    if min(numbers) < 1:
        raise InputError(f"A factor must be at least 1; got {min(numbers):g}.")
    if len(numbers) == 3:
        return numbers
    return [numbers[0] if axis in scan.find_fourier_axes() else 1.0 for axis in range(3)]


def scale_shape(scan: ScanBase, factors: Sequence[float]) -> Shape:
    """Return the shape of `scan` times `factors`, rounded, if such a grid is possible."""
    sizes = np.rint([size * factor for size, factor in zip(scan.shape, factors, strict=True)])
    check_size([*sizes, *scan.array_shape[3:]], "The result")
    for old, new in zip(scan.shape, sizes, strict=True):
        if old != new and min(old, new) < 2:
            raise InputError(
                f"An axis needs at least 2 voxels to be resized; got {old} to {new:g}, "
                "so change the factor or voxel size for that axis."
            )
    return tuple(int(size) for size in sizes)


def sample_evenly(count: int, max_count: int) -> np.ndarray:
    """Return up to `max_count` of `count` indices, at even steps."""
    return get_nearest_indices(count, min(count, max_count))


def get_nearest_indices(old: int, new: int, direction: int = 1) -> np.ndarray:
    """Return, for each of `new` voxels along an axis, the one of `old` that holds its centre.

    A centre on a boundary goes to the same side of the head for either `direction` of storage.
    """
    indices = (2 * np.arange(new) + 1) * old // (2 * new)
    return indices if direction > 0 else old - 1 - indices[::-1]


def _parse_numbers(value: PerAxis, name: str) -> list[float]:
    try:
        numbers = [float(number) for number in np.ravel(value)]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise InputError(f"The {name} must be one finite number, or one an axis (3); got {value}.")
    return numbers
