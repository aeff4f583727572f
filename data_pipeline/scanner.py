"""The scanner simulator: from high-resolution slices to the images that a scanner would store."""

import tensorflow as tf

from mrisr_tf.data_pipeline.protocols import Protocol
from mrisr_tf.layers.levels import compute_normalization_scale
from mrisr_tf.layers.sampling import cast_to_float, make_plane_sampling, measure_complex_slices


def simulate_acquisition(
    slices: tf.Tensor, protocol: Protocol, seed: tf.Tensor = (0, 0)
) -> dict[str, tf.Tensor]:
    """Acquire whole slices through the model's own forward model, on the GPU if there is one.

    Args:
        slices: High-resolution magnitudes, as (slice, row, column).
        protocol: How they are acquired and stored.
        seed: The seed of the noise.

    Returns:
        A model's inputs, whose `size` is the grid of `slices`.
    """
    with tf.device("/GPU:0" if tf.config.list_logical_devices("GPU") else "/CPU:0"):
        noise = protocol.noise * tf.reduce_mean(compute_normalization_scale(slices))
        real, imaginary = _measure_slices(slices, protocol, noise, seed)
        stored = tf.where(protocol.signed, real, tf.sqrt(tf.square(real) + tf.square(imaginary)))
        stored *= protocol.intensity_scales

    rows, columns = protocol.stated_responses or (protocol.row_response, protocol.column_response)
    settings = {
        "size": tf.shape(slices)[1:],
        "row_response": rows,
        "column_response": columns,
        "noise": noise,
        "signed": protocol.signed,
    }
    return {
        "slices": tf.ensure_shape(stored, (None, None, None)),
        **{name: tf.repeat([value], tf.shape(slices)[0], 0) for name, value in settings.items()},
    }


def _measure_slices(
    slices: tf.Tensor, protocol: Protocol, noise: tf.Tensor, seed: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Return the real and the imaginary part of the image on the stored grid."""
    size, rows, columns = tf.shape(slices)[1:], protocol.row_response, protocol.column_response
    responses = {"row_response": tf.stack([rows]), "column_response": tf.stack([columns])}
    axes = make_plane_sampling(responses, stored=protocol.stored, fine=size)

    def measure_with_phase_and_noise() -> tuple[tf.Tensor, ...]:
        phase = tf.image.resize(tf.expand_dims(protocol.phase, 2), size, "bicubic")[:, :, 0]
        parts = tf.concat([slices * tf.cos(phase), slices * tf.sin(phase)], 0)
        # White before apodization, with the standard deviation `noise` in the stored image.
        gain = tf.norm(rows) * tf.norm(columns) / tf.sqrt(cast_to_float(tf.reduce_prod(size)))
        parts += noise / gain * tf.random.stateless_normal(tf.shape(parts), seed)
        real, imaginary = (tf.split(part, 2) for part in measure_complex_slices(parts, *axes))
        return real[0] - imaginary[1], imaginary[0] + real[1]

    is_complex = (noise > 0) | tf.reduce_any(tf.not_equal(protocol.phase, 0.0))
    return tf.cond(
        is_complex, measure_with_phase_and_noise, lambda: measure_complex_slices(slices, *axes)
    )
