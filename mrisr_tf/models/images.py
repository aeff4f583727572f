"""Images in, images out: a whole model as a stock Keras model on arrays."""

from collections.abc import Sequence

import keras

from mrisr_tf.layers.plain_acquisition import PlainAcquisition


def with_factor(model: keras.Model, factor: float | Sequence[float]) -> keras.Model:
    """Wrap a whole model so that it maps low-resolution to high-resolution images.

    Args:
        model: A whole model, as `build_model` returns it. The result shares its weights.
        factor: How many times finer the output grid is: one number, or (rows, columns).

    Returns:
        A model from (batch, row, column, 1) to (batch, round(row * factor),
        round(column * factor), 1). It upscales each slice independently, on any intensity scale.

    Example:
        >>> model = with_factor(build_model(build_unet()), 2)
        >>> model.compile("adam", "mae")
        >>> model.fit(low_resolution, high_resolution)
    """
    images = keras.Input((None, None, 1), name="low_resolution")
    slices = model(PlainAcquisition(factor=factor, name="plain_acquisition")(images))
    return keras.Model(images, keras.ops.expand_dims(slices, 3), name=model.name)
