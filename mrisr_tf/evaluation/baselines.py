"""Methods that learn nothing, on the same grid as the models: voxel edges line up."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mrisr_tf.acquisition import forward_model
from mrisr_tf.acquisition.forward_model import transform_axes
from mrisr_tf.scan import Voxels

ZERO_FILLING = "zero-filling"
_TV_ITERATIONS = 15
_TV_STEP = 0.005  # Relative to the brightest voxel.


def zero_fill(volume: Voxels, shape: Sequence[int]) -> Voxels:
    """Return `volume` on a grid of `shape` by sinc interpolation, as scanners do."""
    return _clip_like(volume, forward_model.resize_kspace(volume, shape).real)


def interpolate(volume: Voxels, shape: Sequence[int], *, order: int) -> Voxels:
    """Return `volume` on a grid of `shape` by B-splines of `order`."""
    return _clip_like(volume, forward_model.interpolate_spline(volume, shape, order=order))


nearest = partial(interpolate, order=0)
linear = partial(interpolate, order=1)
cubic = partial(interpolate, order=3)


def minimize_total_variation(volume: Voxels, shape: Sequence[int]) -> Voxels:
    """Lower the total variation of the zero-filled image, while its truncation stays `volume`.

    These are the primal-dual iterations of Chambolle and Pock (2011), over the axes that change.
    They stop early, since the exact minimum is a staircase.
    """
    truncate = {
        axis: forward_model.resize_kspace(np.eye(new, dtype=np.float32), (old, new)).real.copy()
        for axis, (old, new) in enumerate(zip(volume.shape, shape, strict=True))
        if old != new
    }
    fill = {axis: np.linalg.pinv(matrix, 1e-4) for axis, matrix in truncate.items()}
    step = _TV_STEP * float(np.abs(volume).max())
    image = leading = transform_axes(volume, fill)
    if not step or not truncate:
        return image
    duals = {axis: np.zeros_like(image) for axis in truncate}
    for _ in range(_TV_ITERATIONS):
        for axis, dual in duals.items():
            dual += (np.roll(leading, -1, axis) - leading) / (4 * len(duals) * step)
        length = np.sqrt(np.maximum(sum(np.square(dual) for dual in duals.values()), 1))
        for dual in duals.values():
            dual /= length
        moved = image + step * sum(dual - np.roll(dual, 1, axis) for axis, dual in duals.items())
        moved += transform_axes(volume - transform_axes(moved, truncate), fill)
        image, leading = moved, 2 * moved - image
    return _clip_like(volume, image)


BASELINES: dict[str, Callable[[Voxels, Sequence[int]], Voxels]] = {
    ZERO_FILLING: zero_fill,
    "nearest": nearest,
    "linear": linear,
    "cubic": cubic,
    "total-variation": minimize_total_variation,
}


def _clip_like(source: Voxels, result: Voxels) -> Voxels:
    return result if source.min() < 0 else result.clip(0)
