"""Data consistency inside training: errors that `Restore` will correct count for less."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from mrisr_tf.layers.sampling import cast_to_float, transform_slices


@keras.saving.register_keras_serializable("mrisr_tf")
class CoreDiscount(keras.layers.Layer):
    """Move a prediction towards its truth within the acquired k-space, as `Restore` will.

    It takes `[prediction, truth, core]`, of square patches. `core` (batch, 2, side) is the fraction
    that was acquired of each of a patch's cosine frequencies, down its rows and along them.

    Args:
        weight: The fraction of the error there that is left, so that the loss concentrates on the
            missing band.

    Example:
        >>> output = CoreDiscount(weight=0.3)([network(image), truth, core])
    """

    def __init__(self, *, weight: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.weight = weight

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        prediction, truth, core = inputs
        basis = _make_cosine_basis(tf.shape(core)[2])
        low_passes = (
            tf.matmul(basis, tf.expand_dims(fraction, 2) * basis, transpose_a=True)
            for fraction in tf.unstack(core, axis=1)
        )
        correction = transform_slices(tf.squeeze(prediction - truth, 3), *low_passes)
        return prediction - (1 - self.weight) * tf.expand_dims(correction, 3)

    def compute_output_shape(self, shapes: Any) -> Any:
        return shapes[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "weight": self.weight}


def _make_cosine_basis(side: tf.Tensor) -> tf.Tensor:
    """(1, frequency, pixel), orthonormal. Unlike a Fourier basis, it lets a patch's ends differ."""
    steps = cast_to_float(tf.range(side))
    waves = tf.cos(tf.expand_dims(steps, 1) * (steps + 0.5) * (math.pi / cast_to_float(side)))
    return tf.expand_dims(tf.math.l2_normalize(waves, 1), 0)
