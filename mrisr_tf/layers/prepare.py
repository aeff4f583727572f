"""The first part of a model: scale the stored slices and zero-fill them."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from mrisr_tf.layers.sampling import TENSORFLOW, resample_slices
from mrisr_tf.layers.tracing import share_trace
from mrisr_tf.method.flips import FLIP_AXES, flip_maps
from mrisr_tf.method.levels import estimate_black_level
from mrisr_tf.method.preparation import RESPONSE_BINS, Planes, Preparation, compute_grid, make_maps
from mrisr_tf.presets.model_spec import CONTEXT_PLANES, NEIGHBOR_OFFSETS

# The inputs of a network, without the batch axis.
NETWORK_SHAPES = {
    "image": (None, None, 1),
    "detail": (None, None, 2),
    "acquisition": (2 * (RESPONSE_BINS + 1) + 1,),
    "noise": (1,),
}
CONTEXT_SHAPES = {"neighbors": (None, None, len(NEIGHBOR_OFFSETS)), "has_neighbors": (1,)}


@keras.saving.register_keras_serializable("mrisr_tf")
class Prepare(keras.layers.Layer):
    """Turn a model's inputs into its network's inputs, and the scale that they were divided by.

    The result holds:

    - `image` (batch, row, column, 1): the zero-filled slices, with tissue near 1, and signed
      ones shifted to start at 0. Each side is continued periodically to a multiple of `multiple`,
      so that a U-Net can halve it.
    - `detail` (batch, row, column, 2): `image` with the outer part of its band stressed, down the
      rows and along them. That part says most about what lies beyond, but is faint in `image`.
    - `acquisition` (batch, 27): each axis's response on the grid of `image`, its stored fraction
      of the output grid, and whether values are signed.
    - `noise` (batch, 1): the noise tolerance on the scale of `image`.
    - `scale` (batch, 1, 1).

    `image` is on the output grid or, with a `most_factor`, on one at most that many times the
    measured lines, which the result holds as `grid` (1, 2). An `equalised` `detail` has most of
    the apodization undone. With `flips`, the network's inputs hold four mirror images of each
    slice, for `Restore(flips=True)` to average.

    With `context`, the result also holds:

    - `neighbors` (batch, row, column, 4): the zero-filled planes at offsets -2, -1, 1 and 2, minus
      `image`. They are zero in `call`, whose slices are independent; `prepare_stack` fills them.
    - `has_neighbors` (batch, 1): 0 or 1, accordingly.
    """

    def __init__(
        self,
        *,
        multiple: int = 8,
        most_factor: int | None = None,
        equalised: bool = False,
        flips: bool = False,
        context: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.multiple = multiple
        self.most_factor = most_factor
        self.equalised = equalised
        self.flips = flips
        self.context = context

    def call(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return self._prepare(inputs, margin=0)

    def prepare_stack(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """As `call`, for consecutive planes. It needs `context`.

        Args:
            inputs: A model's inputs, with one setting for all slices. The first and last two of
                `slices` serve only as neighbours.

        Returns:
            The results of `call` for the other slices, with their `neighbors`.
        """
        return self._prepare(inputs, margin=CONTEXT_PLANES)

    def make_target(
        self, high_resolution: tf.Tensor, inputs: Mapping[str, tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        """The network's target: `high_resolution`, on the grid and levels of `image`."""
        if self.most_factor:
            grid = compute_grid(TENSORFLOW, inputs, self.most_factor)
            high_resolution = resample_slices(high_resolution, grid)
        measured = inputs["slices"] / scale
        black, direction = estimate_black_level(TENSORFLOW, measured, inputs["signed"])
        return tf.expand_dims((high_resolution / scale - black) * direction, 3)

    def compute_output_spec(self, inputs: Mapping[str, Any]) -> dict[str, keras.KerasTensor]:
        shapes = NETWORK_SHAPES | (CONTEXT_SHAPES if self.context else {}) | {"scale": (1, 1)}
        specs = {name: keras.KerasTensor((None, *shape)) for name, shape in shapes.items()}
        return specs | ({"grid": keras.KerasTensor((None, 2), "int32")} if self.most_factor else {})

    def get_config(self) -> dict[str, Any]:
        own = ("multiple", "most_factor", "equalised", "flips", "context")
        return {**super().get_config(), **{name: getattr(self, name) for name in own}}

    @share_trace
    def _prepare(self, inputs: Mapping[str, tf.Tensor], *, margin: int) -> dict[str, tf.Tensor]:
        preparation = Preparation(
            TENSORFLOW,
            inputs,
            multiple=self.multiple,
            most_factor=self.most_factor,
            equalised=self.equalised,
        )
        stack = preparation.zero_fill(inputs["slices"])

        def select_planes(offset: int) -> Planes:
            return Planes(*(x[margin + offset : offset - margin or None] for x in stack))

        planes = select_planes(0) if margin else stack
        neighbors = [select_planes(offset) for offset in NEIGHBOR_OFFSETS if margin]
        levels = estimate_black_level(TENSORFLOW, planes.measured, inputs["signed"])
        maps = make_maps(TENSORFLOW, planes, preparation.compute_details(planes), neighbors, levels)
        numbers = preparation.make_numbers(planes, has_neighbors=bool(margin))
        if not self.context:
            del maps["neighbors"], numbers["has_neighbors"]
        if self.flips:
            maps = {
                name: tf.concat([flip_maps(TENSORFLOW, values, axes) for axes in FLIP_AXES], 0)
                for name, values in maps.items()
            }
            numbers = {name: tf.concat([x] * len(FLIP_AXES), 0) for name, x in numbers.items()}
        own_grid = {"grid": tf.expand_dims(preparation.grid, 0)} if self.most_factor else {}
        return {**maps, **numbers, "scale": planes.scale, **own_grid}
