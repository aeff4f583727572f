"""The largest jobs that are taken. Anything larger is refused before memory is spent on it."""

import math
from collections.abc import Iterable, Sequence

from mrisr_tf.errors import InputError

MAX_SIDE_LENGTH = 4096
MAX_VOXEL_COUNT = 2**33


def check_size(shape: Sequence[float], name: str) -> None:
    """Refuse a `shape`, (x, y, z) or (x, y, z, volume), that is too large. `name` is its owner."""
    if min(shape) < 0:
        raise InputError(
            f"{name} has a negative dimension in header shape {format_shape(shape)}; "
            "correct the header."
        )
    if max(shape[:3]) > MAX_SIDE_LENGTH or math.prod(map(float, shape)) > MAX_VOXEL_COUNT:
        raise InputError(
            f"{name} would have {format_shape(shape)} voxels, past the limit of "
            f"{MAX_SIDE_LENGTH} a side and {MAX_VOXEL_COUNT:,} in all; use a smaller grid."
        )


def format_shape(values: Iterable[float], digits: int = 6) -> str:
    """Return `values` as "2 x 3 x 4", with `digits` significant digits."""
    return " x ".join(f"{value:.{digits}g}" for value in values)
