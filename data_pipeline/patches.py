"""Patches for training a network alone. They are cut after truncation: ringing is not local."""

from collections.abc import Mapping

import tensorflow as tf

from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.layers import Prepare
from mrisr_tf.layers.sampling import cast_to_float, make_plane_sampling
from mrisr_tf.presets.model_spec import CONTEXT_PLANES

Pair = tuple[dict[str, tf.Tensor], tf.Tensor]

# Even, so that stored voxels keep their positions in a patch: aliasing depends on them.
_STRIDE = 4
# A smaller slice counts as this large, or simulating it would cost more than training on it.
_MIN_AREA = 144 * 144


def cut_patches(
    inputs: Mapping[str, tf.Tensor],
    high_resolution: tf.Tensor,
    *,
    size: int,
    coverage: float,
    rng: StatelessRandomGenerator,
    prepare: Prepare,
    has_neighbors: tf.Tensor | None = None,
) -> Pair:
    """Cut patches from one slice. They are centred where zero-filling is most wrong, not on air.

    Args:
        inputs: A model's inputs.
        high_resolution: Their target, as (slice, row, column).
        size: The side of a patch.
        coverage: The patches' total area over the slice's.
        rng: Draws their positions.
        prepare: The layer that makes the network's inputs.
        has_neighbors: None for a lone slice. Otherwise the slice comes amid its context planes,
            and this boolean says whether the network sees them.

    Returns:
        The network's inputs, with the `core` of a `CoreDiscount`, and its targets.
    """
    plain = type(prepare).from_config({**prepare.get_config(), "multiple": 1, "flips": False})
    if has_neighbors is None:
        prepared = plain.call(inputs)
    else:
        slab = inputs["slices"]
        inputs = {name: x[CONTEXT_PLANES:-CONTEXT_PLANES] for name, x in inputs.items()}
        high_resolution = high_resolution[CONTEXT_PLANES:-CONTEXT_PLANES]
        prepared = plain.prepare_stack({**inputs, "slices": slab})
        for name in ("neighbors", "has_neighbors"):
            prepared[name] *= cast_to_float(has_neighbors)
    specs = {name: x for name, x in plain.compute_output_spec(inputs).items() if name != "grid"}
    maps = {
        name: tf.ensure_shape(prepared[name], spec.shape)[0]
        for name, spec in specs.items()
        if spec.ndim == 4
    }
    image, target = maps["image"], plain.make_target(high_resolution, inputs, prepared["scale"])[0]
    grid = tf.shape(image)[:2]
    area = cast_to_float(tf.maximum(tf.reduce_prod(grid), _MIN_AREA))
    count = tf.cast(tf.math.ceil(area * coverage / size**2), tf.int32)

    error = tf.abs(target - image)[::_STRIDE, ::_STRIDE, 0]
    logits = tf.math.log(tf.reshape(error, [1, -1]) + 1e-9)
    centers = tf.random.stateless_categorical(logits, count, rng.draw_seed(), dtype=tf.int32)[0]
    shifts = tf.random.stateless_uniform([2, count], rng.draw_seed(), 0, _STRIDE // 2, tf.int32)
    corners = tf.unravel_index(centers, tf.shape(error)) * _STRIDE + 2 * (shifts - size // 4)

    # k-space makes a slice periodic, so a patch may wrap around its edge.
    rows, columns = (
        (tf.expand_dims(corners[axis], 1) + tf.range(size)) % grid[axis] for axis in range(2)
    )
    pixels = tf.expand_dims(rows, 2) * grid[1] + tf.expand_dims(columns, 1)

    def gather_patches(layer: tf.Tensor) -> tf.Tensor:
        channels = layer.shape[2]
        patches = tf.gather(tf.reshape(layer, [-1, channels]), pixels)
        return tf.ensure_shape(patches, (None, size, size, channels))

    per_slice = {name: prepared[name] for name, spec in specs.items() if spec.ndim == 2}
    per_slice["core"] = _compute_acquired_fractions(inputs, grid, size)
    return {
        **{name: gather_patches(layer) for name, layer in maps.items()},
        **{name: tf.repeat(values, count, 0) for name, values in per_slice.items()},
    }, gather_patches(target)


def mirror_batch(batch: Pair, rng: StatelessRandomGenerator) -> Pair:
    """Mirror a batch at random, so that the overlapping patches of one slice teach more."""
    axes = tf.boolean_mask([1, 2], [rng.bernoulli(0.5), rng.bernoulli(0.5)])
    mirrored: Pair = tf.nest.map_structure(
        lambda x: tf.ensure_shape(tf.reverse(x, axes), x.shape) if x.shape.rank == 4 else x, batch
    )
    return mirrored


def _compute_acquired_fractions(
    inputs: Mapping[str, tf.Tensor], grid: tf.Tensor, size: int
) -> tf.Tensor:
    """(1, 2, size). Where noise is declared, `Restore` leaves the core to the network."""
    axes = make_plane_sampling(inputs, stored=tf.shape(inputs["slices"])[1:], fine=grid)
    fractions = [x.compute_acquired_fraction(tf.range(size) * x.fine // (2 * size)) for x in axes]
    is_kept = cast_to_float(tf.equal(inputs["noise"][0], 0.0))
    return tf.ensure_shape(tf.stack(fractions, 1) * is_kept, (1, 2, size))
