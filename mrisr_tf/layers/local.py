"""Layers of the U-Net that act on each pixel alone."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

Shape = tuple[int | None, ...]


@keras.saving.register_keras_serializable("mrisr_tf")
class Modulate(keras.layers.Layer):
    """Scale each channel by a gain learned from a description of the acquisition.

    It takes `[features, description]`. A gain, unlike a bias, leaves the network proportional to
    its image, so that it carries over to other intensities and contrasts.
    """

    def build(self, shapes: Sequence[Shape]) -> None:
        features, description = shapes
        self.kernel = self.add_weight(
            shape=(description[-1], features[-1]), initializer="zeros", name="kernel"
        )

    def call(self, inputs: Sequence[Any]) -> Any:
        features, description = inputs
        gain = 1 + ops.matmul(description, self.kernel)
        return features * ops.reshape(gain, (-1, 1, 1, self.kernel.shape[1]))

    def compute_output_shape(self, shapes: Sequence[Shape]) -> Shape:
        return shapes[0]


@keras.saving.register_keras_serializable("mrisr_tf")
class Fold(keras.layers.Layer):
    """Gather each 2 x 2 pixels into the channels of one."""

    def call(self, features: Any) -> Any:
        return ops.space_to_depth(features, 2)

    def compute_output_shape(self, shape: Shape) -> Shape:
        batch, rows, columns, channels = shape
        return batch, rows and rows // 2, columns and columns // 2, channels and 4 * channels


@keras.saving.register_keras_serializable("mrisr_tf")
class Unfold(keras.layers.Layer):
    """Spread each pixel's channels over 2 x 2 pixels, which undoes `Fold`."""

    def call(self, features: Any) -> Any:
        return ops.depth_to_space(features, 2)

    def compute_output_shape(self, shape: Shape) -> Shape:
        batch, rows, columns, channels = shape
        return batch, rows and 2 * rows, columns and 2 * columns, channels and channels // 4
