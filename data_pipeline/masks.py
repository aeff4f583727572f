"""Masked scans, as a network sees them after the planner has filled the background."""

import tensorflow as tf

from mrisr_tf.data_pipeline.patches import Pair
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.layers.sampling import cast_to_float, resample_slices

# The planner's fill keeps its full value for 4 stored voxels, and fades to zero by 10.
_FULL_DISTANCE, _ZERO_DISTANCE = 4.0, 10.0


def simulate_filled_mask(pair: Pair, rng: StatelessRandomGenerator) -> Pair:
    """Mask the stored slices with a random ellipse, and extend its rim outwards.

    Args:
        pair: A model's inputs, and their target as (slice, row, column).
        rng: Draws the ellipse.

    Returns:
        The same pair with other slices. Outside the mask, the target only interpolates them.
    """
    inputs, target = pair
    center = tf.stack([rng.uniform(0.42, 0.58), rng.uniform(0.42, 0.58)])
    radii = tf.stack([rng.uniform(0.2, 0.4), rng.uniform(0.2, 0.4)])

    def project_into_mask(shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each voxel's position in the mask, and how far it moved, in voxels of `shape`."""
        indices = tf.meshgrid(tf.range(shape[0]), tf.range(shape[1]), indexing="ij")
        positions, sides = cast_to_float(tf.stack(indices, 2)) + 0.5, cast_to_float(shape)
        offsets = positions / sides - center
        excess = 1 - 1 / tf.maximum(tf.norm(offsets / radii, axis=2, keepdims=True), 1.0)
        shifts = offsets * excess * sides
        return positions - shifts, tf.norm(shifts, axis=2)

    positions, distances = project_into_mask(tf.shape(inputs["slices"])[1:])
    nearest = tf.gather_nd(tf.transpose(inputs["slices"], [1, 2, 0]), tf.cast(positions, tf.int32))
    fading = tf.clip_by_value(
        (_ZERO_DISTANCE - distances) / (_ZERO_DISTANCE - _FULL_DISTANCE), 0, 1
    )
    filled = tf.transpose(nearest, [2, 0, 1]) * fading

    size = tf.shape(target)[1:]
    is_outside = project_into_mask(size)[1] > 0
    target = tf.where(is_outside, resample_slices(filled, size), target)
    return {**inputs, "slices": filled}, tf.ensure_shape(target, (None, None, None))
