"""A model's inputs for slices that fill their grid, of which nothing else is known."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mrisr_tf.errors import InputError

# The shape and dtype of each input of a whole model, without the batch axis.
MODEL_INPUTS = {
    "slices": ((None, None), "float32"),
    "size": ((2,), "int32"),
    "row_response": ((None,), "float32"),
    "column_response": ((None,), "float32"),
    "noise": ((), "float32"),
    "signed": ((), "bool"),
}


@keras.saving.register_keras_serializable("mrisr_tf")
class PlainAcquisition(keras.layers.Layer):
    """Turn images (batch, row, column, 1) into the inputs of a model that upscales them.

    Args:
        factor: How many times finer the output grid is: one number, or (rows, columns).
    """

    def __init__(self, *, factor: float | Sequence[float], **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        values = np.ravel(factor)
        is_numeric = values.dtype.kind in "iuf" and len(values) in (1, 2)
        if not (is_numeric and all(1 <= value < math.inf for value in values)):
            raise InputError(
                f"factor must be a number of at least 1, or two for (rows, columns); got {factor}."
            )
        self.factor = values.astype(float).tolist()

    def call(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        slices = tf.squeeze(images, 3)
        # In float64, which rounds a size as `upscale` does.
        size = tf.round(tf.cast(tf.shape(slices)[1:], tf.float64) * self.factor)
        return make_plain_inputs(slices, tf.cast(size, tf.int32))

    def compute_output_spec(self, images: keras.KerasTensor) -> dict[str, keras.KerasTensor]:
        return {
            name: keras.KerasTensor((None, *shape), dtype)
            for name, (shape, dtype) in MODEL_INPUTS.items()
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "factor": self.factor}


def make_plain_inputs(slices: tf.Tensor, size: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return the inputs of a model that restores `slices` (slice, row, column) to `size` (2,)."""
    return {
        "slices": slices,
        "size": tf.expand_dims(size, 0),
        "row_response": tf.ones((1, tf.shape(slices)[1])),
        "column_response": tf.ones((1, tf.shape(slices)[2])),
        "noise": tf.zeros(1),
        "signed": tf.reduce_min(slices, [1, 2]) < 0,
    }
