"""The last part of a model: data consistency with the acquired k-space."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from mrisr_tf.layers.sampling import TENSORFLOW, resample_slices
from mrisr_tf.layers.tracing import share_trace
from mrisr_tf.method.flips import FLIP_AXES, average_flips
from mrisr_tf.method.restoration import Restoration


@keras.saving.register_keras_serializable("mrisr_tf")
class Restore(keras.layers.Layer):
    """Change a prediction as little as possible, so that degrading it gives the input back.

    A magnitude image has lost the sign of its Gibbs ringing, so each of `rounds` takes that sign
    from the estimate, corrects the acquired k-space and clips at zero. Where the aims conflict, a
    masked background stays zero, then magnitudes stay non-negative, then acquired k-space is kept.
    A residual whose RMS is within the `noise` input is left alone, as are lines with a response
    below `faintest`. With no `rounds`, the prediction is only clipped.

    It takes the model's inputs, `Prepare`'s `scale` and the network's `prediction`, and returns
    (slice, row, column) on the input's intensity scale. Given `Prepare`'s `grid`, it zero-fills the
    prediction from there. `flips` goes with `Prepare`'s.
    """

    def __init__(
        self, *, rounds: int = 4, faintest: float = 0.0, flips: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.rounds = rounds
        self.faintest = faintest
        self.flips = flips
        self.supports_jit = False  # XLA fails on the gradient of `resample_slices`.

    @share_trace
    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        restoration = Restoration(TENSORFLOW, inputs, rounds=self.rounds, faintest=self.faintest)
        measured = inputs["slices"] / inputs["scale"]
        return restoration.restore_slices(self._get_prediction(inputs), measured, inputs["scale"])

    def compute_output_spec(self, inputs: Mapping[str, Any]) -> keras.KerasTensor:
        return keras.KerasTensor((None, None, None))

    def get_config(self) -> dict[str, Any]:
        own = ("rounds", "faintest", "flips")
        return {**super().get_config(), **{name: getattr(self, name) for name in own}}

    def _get_prediction(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """(slice, row, column) on the output grid."""
        maps = inputs["prediction"]
        if self.flips:
            maps = average_flips(TENSORFLOW, tf.split(maps, len(FLIP_AXES)))
        grid = inputs.get("grid", inputs["size"])[0]
        slices = tf.squeeze(maps, 3)[:, : grid[0], : grid[1]]
        return resample_slices(slices, inputs["size"][0]) if "grid" in inputs else slices
