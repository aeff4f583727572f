"""Running a model's three graphs in turn, with the network on one slice or tile at a time."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from mrisr_tf.runtimes.base import Settings
from mrisr_tf.tiling import run_in_patches

Arrays = dict[str, np.ndarray]
# Runs one part's signature on those of the named arrays that it takes.
RunPart = Callable[[str, Mapping[str, Any]], Arrays]

_TILE_SIDE = 512
MAX_UNTILED_PIXELS = _TILE_SIDE**2
# The planes of a slice beyond this size leave less memory for a tile.
_HUGE_PIXELS, _HUGE_TILE_SIDE = 2048 * 2048, 448


def run_in_parts(run_part: RunPart, restore_inputs: Collection[str], request: Settings) -> Arrays:
    """Return what `full` makes of `request`, in memory that the network bounds.

    Args:
        run_part: Runs a part's signature.
        restore_inputs: The names that `restore` takes.
        request: The inputs of `full`.
    """
    prepared = run_part("prepare", request)
    prepared["prediction"] = _predict_batch(run_part, prepared)
    # The network's inputs are released first, since `restore` sets the peak of memory.
    prepared = {name: value for name, value in prepared.items() if name in restore_inputs}
    return run_part("restore", {**prepared, **request})


def run_in_tiles(
    network: Callable[[Arrays], np.ndarray], inputs: Arrays, *, margin: int | None, multiple: int
) -> np.ndarray:
    """Return `network(inputs)` for one slice: in tiles if it is large, unless `margin` is None."""
    _, rows, columns, _ = next(x.shape for x in inputs.values() if x.ndim == 4)
    if margin is None or rows * columns <= MAX_UNTILED_PIXELS:
        return network(inputs)
    side = _HUGE_TILE_SIDE if rows * columns > _HUGE_PIXELS else _TILE_SIDE
    size = max(side // multiple * multiple, 4 * margin, multiple)
    return run_in_patches(network, inputs, size=size, margin=margin, multiple=multiple)


def _predict_batch(run_part: RunPart, prepared: Arrays) -> np.ndarray:
    """One slice's features stay in the CPU's cache, where a batch's would not."""
    margin, multiple = map(int, prepared["tiling"])
    count = next(len(x) for x in prepared.values() if x.ndim == 4)

    def run_network(inputs: Arrays) -> np.ndarray:
        return run_part("network", inputs)["prediction"]

    def predict_slice(index: int) -> np.ndarray:
        inputs = {
            name: x[index : index + 1] if x.shape[:1] == (count,) else x
            for name, x in prepared.items()
        }
        return run_in_tiles(run_network, inputs, margin=margin, multiple=multiple)

    return np.concatenate([predict_slice(index) for index in range(count)])
