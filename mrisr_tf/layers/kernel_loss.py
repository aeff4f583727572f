"""The kernel loss: a prediction and its truth should look alike once both are truncated."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from mrisr_tf import losses  # As a module: its own import of Keras may be what loads this one.
from mrisr_tf.errors import InputError
from mrisr_tf.layers.local import Shape


@keras.saving.register_keras_serializable("mrisr_tf")
class KernelFilter(keras.layers.Layer):
    """Convolve each channel of (batch, row, column[, channel]) with a fixed `kernel`.

    The result leaves out the border where the kernel would overhang.

    Args:
        kernel: A 2-D array.

    Example:
        >>> low_pass = KernelFilter(truncation_kernel(slices, factor=4))(images)
    """

    def __init__(self, kernel: ArrayLike, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.kernel = np.array(kernel, np.float32)
        if self.kernel.ndim != 2:
            raise InputError(f"The kernel must be 2-D; got the shape {self.kernel.shape}.")

    def call(self, images: Any) -> Any:
        # With all planes as the channels of one image, the CPU kernel is 20 times as fast.
        planes = ops.moveaxis(images, 0, -1)
        shape = ops.shape(planes)
        channels = ops.reshape(planes, (1, *shape[:2], -1))
        flipped = self.kernel[::-1, ::-1, np.newaxis, np.newaxis]
        filtered = ops.depthwise_conv(channels, flipped * ops.ones((ops.shape(channels)[3], 1)))
        return ops.moveaxis(ops.reshape(filtered, (*ops.shape(filtered)[1:3], *shape[2:])), -1, 0)

    def compute_output_shape(self, shape: Shape) -> Shape:
        sides = zip(shape[1:3], self.kernel.shape, strict=True)
        return shape[0], *(side and side - size + 1 for side, size in sides), *shape[3:]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "kernel": self.kernel.tolist()}


@keras.saving.register_keras_serializable("mrisr_tf")
class KernelLoss(KernelFilter):
    """Pass a prediction through, and add `weight` times its filtered RMS error to the loss.

    It takes `[prediction, truth]`. Where those are magnitudes of edges, a third input gives the
    cosine of their phase, since a band-pass means nothing on a magnitude. `fit` logs the term,
    before its weight, as `kernel_loss`.

    Args:
        kernel: A 2-D array, such as `truncation_kernel` fits.
        weight: What multiplies the term in the loss.

    Example:
        >>> output = KernelLoss(kernel, weight=0.5)([network(image), truth])
    """

    def __init__(self, kernel: ArrayLike, *, weight: float = 1.0, **kwargs: Any) -> None:
        super().__init__(kernel, **kwargs)
        self.weight = weight
        self.term = keras.metrics.Mean(name="kernel_loss")

    def call(self, inputs: Sequence[Any]) -> Any:
        prediction, truth, *phase = inputs
        error = (prediction - truth) * phase[0] if phase else prediction - truth
        distances = losses.compute_root_mean_square(super().call(error))
        self.term.update_state(distances)
        if self.weight:  # At zero the term is only logged, and needs no gradient.
            self.add_loss(self.weight * ops.mean(distances))
        return prediction

    def compute_output_shape(self, shapes: Any) -> Any:
        return shapes[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "weight": self.weight}
