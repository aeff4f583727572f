"""Running a local network on patches of a slice, and joining its results. NumPy only."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mrisr_tf.errors import InputError

JOININGS = ("trimmed", "butted", "averaged")


def run_in_patches(
    network: Callable[[dict[str, np.ndarray]], Any],
    inputs: Mapping[str, np.ndarray],
    *,
    size: int,
    margin: int,
    multiple: int = 1,
    joining: str = "trimmed",
) -> np.ndarray:
    """Run `network` on patches of `inputs`, and join its results.

    Args:
        network: Maps a patch of `inputs` to (batch, row, column, channel).
        inputs: Those of (batch, row, column, channel) are cut, and the rest go to every patch.
        size: The largest side of a patch.
        margin: Half of the overlap between patches.
        multiple: What divides `size`, `margin` and the sides of `inputs`.
        joining: "trimmed" cuts the margins away, which equals the whole slice's result if they
            cover the receptive field. "butted" has no overlap, and leaves seams. "averaged" takes
            the mean of the patches that hold a pixel.

    Returns:
        The joined result, as (batch, row, column, channel).

    Example:
        >>> run_in_patches(network, {"image": image}, size=256, margin=48, multiple=8)
    """
    if joining not in JOININGS:
        raise InputError(f"The joining must be one of {', '.join(JOININGS)}; got {joining!r}.")
    margin = 0 if joining == "butted" else margin
    if not 0 <= 2 * margin < size or size % multiple or margin % multiple:
        raise InputError(
            f"A patch must be wider than its two margins, and both multiples of {multiple}; "
            f"got {size} and {margin}."
        )
    shape = next(value.shape[:3] for value in inputs.values() if value.ndim == 4)
    spans = [
        _make_spans(
            side,
            _balance_patch_size(side, size, margin, multiple) if joining == "trimmed" else size,
            margin,
        )
        for side in shape[1:]
    ]
    joined, counts = np.zeros(0, np.float32), np.zeros((*shape[1:], 1), np.float32)
    for rows, columns in itertools.product(*spans):
        cut = {name: x[:, rows, columns] if x.ndim == 4 else x for name, x in inputs.items()}
        patch = np.asarray(network(cut))
        if not joined.size:
            joined = np.zeros((*shape, patch.shape[3]), np.float32)
        if joining == "averaged":
            joined[:, rows, columns] += patch
            counts[rows, columns] += 1
        else:  # The far margins are overwritten by the patches that follow.
            top, left = (margin if span.start else 0 for span in (rows, columns))
            joined[:, rows, columns][:, top:, left:] = patch[:, top:, left:]
    return joined / counts if joining == "averaged" else joined


def _balance_patch_size(side: int, size: int, margin: int, multiple: int) -> int:
    """The smallest patch that needs no more patches than `size` does."""
    count = max(math.ceil((side - 2 * margin) / (size - 2 * margin)), 1)
    return math.ceil((side + 2 * margin * (count - 1)) / (count * multiple)) * multiple


def _make_spans(side: int, size: int, margin: int) -> list[slice]:
    """The last patch moves back to end with the slice, where the network pads as it does whole."""
    if side <= size:
        return [slice(0, side)]
    starts = [*range(0, side - size, size - 2 * margin), side - size]
    return [slice(start, start + size) for start in starts]
