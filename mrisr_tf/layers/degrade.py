"""The measurement that a model inverts."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from mrisr_tf.layers.sampling import TENSORFLOW, make_plane_sampling, measure_complex_slices
from mrisr_tf.layers.tracing import share_trace
from mrisr_tf.method.levels import broadcast_per_slice


@keras.saving.register_keras_serializable("mrisr_tf")
class Degrade(keras.layers.Layer):
    """Weight the k-space of `slices` by the responses, and store it on a grid of `size`.

    It takes a model's inputs without `noise`. The result is the magnitude or, where `signed`,
    the real part.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    @share_trace
    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        slices, signed = inputs["slices"], broadcast_per_slice(TENSORFLOW, inputs["signed"])
        rows, columns = make_plane_sampling(
            inputs, stored=inputs["size"][0], fine=tf.shape(slices)[1:]
        )
        real, imaginary = measure_complex_slices(slices, rows, columns)
        return signed * real + (1.0 - signed) * _hypot(real, imaginary)

    def compute_output_spec(self, inputs: Mapping[str, Any]) -> keras.KerasTensor:
        return keras.KerasTensor((None, None, None))


def _hypot(real: tf.Tensor, imaginary: tf.Tensor) -> tf.Tensor:
    larger = tf.maximum(tf.maximum(tf.abs(real), tf.abs(imaginary)), 1e-30)
    return larger * tf.sqrt(tf.square(real / larger) + tf.square(imaginary / larger))
