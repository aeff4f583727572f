"""Edge-to-edge: the network sees an image without the core of its k-space, which is put back."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from mrisr_tf.errors import InputError
from mrisr_tf.layers.prepare import Prepare
from mrisr_tf.layers.restore import Restore
from mrisr_tf.layers.sampling import AxisSampling, measure_complex_slices, transform_slices
from mrisr_tf.presets.recipe import EDGE_CHANNELS

Inputs = Mapping[str, tf.Tensor]
# Far below any edge. Where there is none, rounding must not pick the phase.
_PHASE_REGULARIZER = 0.005


@keras.saving.register_keras_serializable("mrisr_tf")
class PrepareEdges(Prepare):
    """`Prepare`, with the middle `core_share` of the measured lines cut out of `image`.

    What remains is complex. `image` holds its `"magnitude"`, its `"real"` part, or both parts
    (`"complex"`), as `edges` says. The result also holds the uncut image as `zero_filled` and, for
    a magnitude, the cosine of the lost `phase`.
    """

    def __init__(self, *, edges: str = "magnitude", core_share: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if edges not in EDGE_CHANNELS or not 0 < core_share < 1:
            raise InputError(
                f"edges must be one of {', '.join(EDGE_CHANNELS)}, and core_share between 0 and 1; "
                f"got {edges!r} and {core_share}."
            )
        self.edges = edges
        self.core_share = core_share

    def call(self, inputs: Inputs) -> dict[str, tf.Tensor]:
        prepared = super().call(inputs)
        zero_filled = tf.squeeze(prepared["image"], 3)
        cut = self._cut_core(zero_filled, inputs)
        prepared |= {"image": self._select_channels(cut), "zero_filled": zero_filled}
        if self.edges == "magnitude":
            softened = tf.sqrt(tf.square(prepared["image"]) + _PHASE_REGULARIZER**2)
            prepared["phase"] = tf.split(cut, 2, 3)[0] / softened
        return prepared

    def make_target(
        self, high_resolution: tf.Tensor, inputs: Inputs, scale: tf.Tensor
    ) -> tf.Tensor:
        whole = tf.squeeze(super().make_target(high_resolution, inputs, scale), 3)
        return self._select_channels(self._cut_core(whole, inputs))

    def compute_output_spec(self, inputs: Mapping[str, Any]) -> dict[str, keras.KerasTensor]:
        phase = {"phase": keras.KerasTensor((None, None, None, 1))}
        return {
            **super().compute_output_spec(inputs),
            "image": keras.KerasTensor((None, None, None, EDGE_CHANNELS[self.edges])),
            "zero_filled": keras.KerasTensor((None, None, None)),
            **(phase if self.edges == "magnitude" else {}),
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "edges": self.edges, "core_share": self.core_share}

    def _cut_core(self, images: tf.Tensor, inputs: Inputs) -> tf.Tensor:
        """(batch, row, column, 2): the real and imaginary part, continued as far as `images`."""
        size = inputs["size"][0]
        core = measure_complex_slices(
            images[:, : size[0], : size[1]], *_make_core_sampling(inputs, self.core_share)
        )
        for axis in range(2):
            continued = tf.math.floormod(tf.range(tf.shape(images)[axis + 1]), size[axis])
            core = tuple(tf.gather(part, continued, axis=axis + 1) for part in core)
        return tf.stack([images - core[0], -core[1]], 3)

    def _select_channels(self, cut: tf.Tensor) -> tf.Tensor:
        if self.edges == "magnitude":
            return tf.sqrt(tf.reduce_sum(tf.square(cut), 3, keepdims=True))
        return tf.split(cut, 2, 3)[0] if self.edges == "real" else cut


@keras.saving.register_keras_serializable("mrisr_tf")
class RestoreEdges(Restore):
    """`Restore` for predicted edges: it first gives them the input's phase and core.

    It also takes `PrepareEdges`'s `zero_filled`, and its `phase` if there is one.
    """

    def __init__(self, *, core_share: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.core_share = core_share

    def call(self, inputs: Inputs) -> tf.Tensor:
        size = inputs["size"][0]
        real = tf.unstack(inputs["prediction"] * inputs.get("phase", 1.0), axis=3)[0]
        edges, zero_filled = (x[:, : size[0], : size[1]] for x in (real, inputs["zero_filled"]))
        # In a real image, the even core's unpaired line is mixed with its mirror, so both return.
        rows, columns = _make_core_sampling(inputs, self.core_share, extra_lines=1)
        whole = edges + transform_slices(
            zero_filled - edges, rows.make_real_matrix(), columns.make_real_matrix()
        )
        return super().call({**inputs, "prediction": tf.expand_dims(whole, 3)})

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "core_share": self.core_share}


def _make_core_sampling(
    inputs: Inputs, fraction: float, *, extra_lines: int = 0
) -> list[AxisSampling]:
    """For each axis, what keeps an even block of the measured lines, on the output grid."""
    axes = []
    for axis, name in enumerate(("row_response", "column_response")):
        measured = tf.minimum(tf.shape(inputs[name])[1], tf.shape(inputs["slices"])[axis + 1])
        pairs = tf.cast(tf.cast(measured, tf.float32) * (fraction / 2) + 0.5, tf.int32)
        response = tf.ones((1, 2 * tf.maximum(pairs, 1) + extra_lines))
        side = inputs["size"][0][axis]
        axes.append(AxisSampling(stored=side, fine=side, response=response))
    return axes
