"""Losses for training a network or a whole model."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable("mrisr_tf")
class RootMeanSquare(keras.losses.Loss):
    """The RMS error of each patch or slice.

    Within one image it has the optimum of PSNR. Between images, a hard one (a large factor, much
    noise) has no larger gradient than an easy one, unlike under the mean squared error.

    Example:
        >>> model.compile("adam", RootMeanSquare())
    """

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return compute_root_mean_square(y_pred - y_true)


def compute_root_mean_square(errors: Any) -> Any:
    """Return the RMS of each image in a batch of `errors`, as (batch,)."""
    squared = ops.reshape(ops.square(errors), (ops.shape(errors)[0], -1))
    return ops.sqrt(ops.mean(squared, axis=1) + 1e-10)
