"""Showing a network each slice four ways, so that the errors peculiar to each average out."""

from collections.abc import Sequence

from mrisr_tf.method import Array, Namespace

FLIP_AXES = ((), (1,), (2,), (1, 2))


def flip_maps(xp: Namespace, maps: Array, axes: Sequence[int]) -> Array:
    """Return (batch, row, column, channel) `maps` mirrored along `axes`, one of `FLIP_AXES`."""
    for axis in axes:  # Older TFLite runtimes reverse one axis at a time.
        maps = xp.flip(maps, (axis,))
    return maps


def average_flips(xp: Namespace, predictions: Sequence[Array]) -> Array:
    """Return the mean of the `predictions` for each of `FLIP_AXES`, each mirrored back."""
    first, *others = (flip_maps(xp, *pair) for pair in zip(predictions, FLIP_AXES, strict=True))
    return sum(others, first) * (1 / len(FLIP_AXES))
