"""Augmentation of high-resolution slices, so that a small corpus covers other scanners too."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial

import tensorflow as tf

from mrisr_tf.data_pipeline.protocols import make_plain_protocol
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.data_pipeline.scanner import simulate_acquisition
from mrisr_tf.errors import InputError
from mrisr_tf.layers.levels import compute_normalization_scale
from mrisr_tf.layers.sampling import cast_to_float

_MIN_SHRUNK_SIDE = 96
_CONTRAST_KNOTS = (0.0, 0.3, 0.8, 1.5, 3.0)
_SHAPE_COUNT = 24


def select_augmentations(chosen: bool | Collection[str]) -> dict[str, float]:
    """Return the probability of every augmentation for True, of none, or of those `chosen`."""
    if not isinstance(chosen, Collection):
        chosen = AUGMENTATIONS if chosen else ()
    names = [chosen] if isinstance(chosen, str) else chosen
    for name in set(names) - AUGMENTATIONS.keys():
        raise InputError(f"The augmentations are {', '.join(AUGMENTATIONS)}; got {name!r}.")
    return {name: AUGMENTATIONS[name][0] for name in names}


def augment_slices(
    slices: tf.Tensor, rng: StatelessRandomGenerator, probabilities: Mapping[str, float]
) -> tf.Tensor:
    """Apply `AUGMENTATIONS` with the given `probabilities` to (slice, row, column) magnitudes."""
    for name, (_, augmentation) in AUGMENTATIONS.items():
        # Drawn even if unused, so that omitting one does not alter the others.
        is_applied, seed = rng.bernoulli(probabilities.get(name, 0.0)), rng.draw_seed()
        if name in probabilities:
            slices = tf.cond(
                is_applied,
                partial(_apply_augmentation, augmentation, slices, seed),
                partial(tf.identity, slices),
            )
            slices = tf.ensure_shape(slices, (None, None, None))
    return slices


Augmentation = Callable[[tf.Tensor, StatelessRandomGenerator], tf.Tensor]


def _apply_augmentation(
    augmentation: Augmentation, slices: tf.Tensor, seed: tf.Tensor
) -> tf.Tensor:
    return augmentation(slices, StatelessRandomGenerator(seed))


def _flip_slices(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    return tf.reverse(slices, tf.boolean_mask([0, 1, 2], [rng.bernoulli(0.5) for _ in range(3)]))


def _transpose_slices(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    return tf.transpose(slices, [0, 2, 1])


def _rotate_slices(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    """Rotate by three shears in k-space. Interpolation would blur the band to be learned."""
    angle = rng.uniform(-0.5, 0.5)
    image = tf.cast(slices, tf.complex64)
    for slope in (-tf.tan(angle / 2), tf.sin(angle), -tf.tan(angle / 2)):
        rows, columns = tf.unstack(tf.shape(image)[1:])
        shift = slope * (cast_to_float(tf.range(rows)) - cast_to_float(rows - 1) / 2)
        lines = cast_to_float((tf.range(columns) + columns // 2) % columns - columns // 2)
        phase = tf.expand_dims(shift, 1) * lines * (2 * math.pi / cast_to_float(columns))
        ramp = tf.complex(tf.cos(phase), tf.sin(phase))
        image = _transpose_slices(tf.signal.ifft(tf.signal.fft(image) * ramp), rng)
    return _transpose_slices(tf.abs(image), rng)


def _remap_contrast(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    """Give each range of intensity its own gain. Air stays dark; tissues may swap their order."""
    gains = tf.exp(0.4 * tf.random.stateless_normal([len(_CONTRAST_KNOTS)], rng.draw_seed()))
    levels = gains * _CONTRAST_KNOTS
    relative = tf.math.divide_no_nan(slices, _compute_scale(slices))
    remapped = gains[-1] * tf.nn.relu(relative - _CONTRAST_KNOTS[-1])
    for knot in range(len(_CONTRAST_KNOTS) - 1):
        low, high = _CONTRAST_KNOTS[knot : knot + 2]
        slope = (levels[knot + 1] - levels[knot]) / (high - low)
        remapped += slope * tf.clip_by_value(relative - low, 0, high - low)
    return tf.nn.relu(remapped)


def _invert_contrast(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    """Invert the head's contrast, as from T1 to T2. Air stays dark."""
    relative = tf.math.divide_no_nan(slices, _compute_scale(slices))
    head = tf.expand_dims(tf.minimum(2.5 * relative, 1.0), 3)
    for window in ((9, 1), (1, 9)):
        head = tf.nn.avg_pool2d(head, window, 1, "SAME")
    inside = tf.clip_by_value(4 * tf.squeeze(head, 3) - 2, 0.0, 1.0)
    inverted = tf.abs(rng.uniform(1.4, 2.2) - relative)
    return inside * inverted + (1 - inside) * relative


def _add_bias_field(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    knots = rng.uniform(0.1, 0.4) * tf.random.stateless_normal([4, 4, 1], rng.draw_seed())
    return slices * tf.exp(tf.image.resize(knots, tf.shape(slices)[1:], "bicubic")[:, :, 0])


def _add_shapes(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    """Add bright and dark ellipsoids, mostly as small as lesions and vessels."""
    draws = tf.unstack(tf.random.stateless_uniform([9, _SHAPE_COUNT, 1, 1, 1], rng.draw_seed()))
    top, left, size, stretch, angle, brightness, softness, depth, spacing = draws
    planes, rows, columns = (cast_to_float(tf.range(n)) for n in tf.unstack(tf.shape(slices), 3))
    # Planes are 1 to 6 pixels apart, so some shapes are in no neighbouring plane.
    plane_offset = (tf.reshape(planes - planes[-1] / 2, [-1, 1, 1]) + depth - 0.5) * 6 ** spacing[0]
    row_offset = tf.expand_dims(rows, 1) - (0.15 + 0.7 * top) * rows[-1]
    column_offset = columns - (0.15 + 0.7 * left) * columns[-1]
    cos, sin = tf.cos(math.pi * angle), tf.sin(math.pi * angle)
    along = (cos * row_offset + sin * column_offset) / (1 + 2 * tf.square(stretch))
    normal = cos * column_offset - sin * row_offset
    distance = tf.sqrt(tf.square(along) + tf.square(normal) + tf.square(plane_offset))
    radius = 1 + 11 * tf.pow(size, 3)
    inside = tf.clip_by_value(0.5 + (radius - distance) / (1 + 2 * softness), 0.0, 1.0)
    return slices * tf.exp(tf.reduce_sum(inside * (1.8 * brightness - 1), 0))


def _shrink_slices(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    """Enlarge the voxels, which gives less noise and a fuller spectrum."""
    shape = tf.shape(slices)[1:]
    aspect = tf.stack([rng.uniform(0.9, 1.15), rng.uniform(0.9, 1.15)])
    max_factors = cast_to_float(shape) / _MIN_SHRUNK_SIDE
    factors = tf.maximum(tf.minimum(rng.log_uniform(1.05, 1.6) * aspect, max_factors), 1.0)
    return simulate_acquisition(slices, make_plain_protocol(shape, factors))["slices"]


def _cut_edge(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    """Cut through the head and mirror a margin beyond the cut, as the planner pads such an edge."""
    axis = 1 + tf.cast(rng.bernoulli(0.5), tf.int32)
    side = cast_to_float(tf.shape(slices)[axis])
    cut = tf.cast(rng.uniform(0.6, 0.82) * side, tf.int32)
    indices = tf.range(cut + tf.cast(rng.uniform(0.08, 0.15) * side, tf.int32) + 1)
    return tf.gather(slices, tf.minimum(indices, 2 * cut - 1 - indices), axis=axis)


def _add_noise(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    return _add_rician_noise(slices, rng.log_uniform(0.01, 0.15) * _compute_scale(slices), rng)


def _erase_anatomy(slices: tf.Tensor, rng: StatelessRandomGenerator) -> tf.Tensor:
    """Leave only noise, on zero or on a smooth field: there is no detail to predict."""
    level = _compute_scale(slices)
    field = _add_bias_field(level * tf.ones_like(slices), rng) * cast_to_float(rng.bernoulli(0.7))
    return _add_rician_noise(field, rng.log_uniform(0.002, 0.3) * level, rng)


def _compute_scale(slices: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(compute_normalization_scale(slices))


def _add_rician_noise(
    slices: tf.Tensor, sigma: tf.Tensor, rng: StatelessRandomGenerator
) -> tf.Tensor:
    real, imaginary = (
        sigma * tf.random.stateless_normal(tf.shape(slices), rng.draw_seed()) for _ in range(2)
    )
    return tf.sqrt(tf.square(slices + real) + tf.square(imaginary))


# In the order of use, with the probability of each. A third of the slices are only flipped.
AUGMENTATIONS: dict[str, tuple[float, Augmentation]] = {
    "flip": (1.0, _flip_slices),
    "transpose": (0.2, _transpose_slices),
    "rotate": (0.06, _rotate_slices),
    "remap": (0.12, _remap_contrast),
    "invert": (0.04, _invert_contrast),
    "bias": (0.15, _add_bias_field),
    "shapes": (0.15, _add_shapes),
    "shrink": (0.2, _shrink_slices),
    "cut": (0.05, _cut_edge),
    "noise": (0.06, _add_noise),
    "erase": (0.015, _erase_anatomy),
}
