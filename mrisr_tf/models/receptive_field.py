"""What tiling must know of a network: how far it sees, and how large its feature maps are."""

import math
from typing import NamedTuple

import keras
from keras import layers

from mrisr_tf.layers import Fold, Modulate, Unfold

_POINTWISE = (
    *(Modulate, layers.Dense, layers.Rescaling, layers.BatchNormalization, layers.Dropout),
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.ELU, layers.Identity),
    *(layers.Add, layers.Subtract, layers.Multiply, layers.Average, layers.Concatenate),
)
_WINDOWED = (
    *(layers.Conv2D, layers.DepthwiseConv2D, layers.SeparableConv2D),
    *(layers.MaxPooling2D, layers.AveragePooling2D),
)


class _FeatureMap(NamedTuple):
    cell: float  # The side of one of its cells, in pixels.
    radius: float  # How far past a cell it sees, in pixels.
    channels: int


def compute_tile_margin(network: keras.Model, *, multiple: int) -> int | None:
    """The distance in pixels beyond which no input affects an output, rounded up to `multiple`.

    It is None if the network holds a layer that is not known to be local, or if tiles that start
    at multiples of `multiple` would shift its pooling.
    """
    maps = _trace_feature_maps(network)
    output = maps.get(id(network.outputs[0]))
    if output is None or any(multiple % feature_map.cell for feature_map in maps.values()):
        return None
    return math.ceil(output.radius / multiple) * multiple


def compute_feature_bytes(network: keras.Model) -> int | None:
    """Return the bytes of the largest feature map for each pixel, or None if that is unknown."""
    sizes = (4 * x.channels / x.cell**2 for x in _trace_feature_maps(network).values())
    return math.ceil(max(sizes, default=0)) or None


def _trace_feature_maps(network: keras.Model) -> dict[int, _FeatureMap]:
    """Return each spatial tensor by its `id`, or nothing if a layer is not known to be local."""
    images = (x for x in network.inputs if x.shape[1:3] == (None, None))
    maps = {id(x): _FeatureMap(1, 0, x.shape[-1]) for x in images}
    seen = {id(x) for x in network.inputs}
    for layer in network.operations:
        if isinstance(layer, layers.InputLayer):
            continue
        sources = [id(x) for x in keras.tree.flatten(layer.input)]
        if not seen.issuperset(sources):  # A layer that is called twice, or a nested model.
            return {}
        seen.add(id(layer.output))
        if spatial := [maps[source] for source in sources if source in maps]:
            if (step := _measure_layer(layer)) is None:
                return {}
            cell, radius, _ = map(max, zip(*spatial, strict=True))
            channels = layer.output.shape[-1]
            maps[id(layer.output)] = _FeatureMap(cell * step[0], radius + cell * step[1], channels)
    return maps


def _measure_layer(layer: keras.Operation) -> tuple[float, float] | None:
    """By what factor a layer grows a cell, and how many of the old cells it adds to the radius."""
    kind = type(layer)
    if kind in _POINTWISE:
        return 1, 0
    if kind in (Fold, Unfold):
        return (2, 0) if kind is Fold else (0.5, 0.5)
    if kind is layers.UpSampling2D and layer.size == (2, 2):
        return 0.5, 2.5
    if kind is layers.Conv2DTranspose and layer.strides == (2, 2) and layer.padding == "same":
        return 0.5, max(layer.kernel_size) / 2
    if kind in _WINDOWED and layer.strides[0] == layer.strides[1]:
        window = max(getattr(layer, "kernel_size", None) or layer.pool_size)
        overhang = (window - 1) * max(getattr(layer, "dilation_rate", [1])) + 1 - layer.strides[0]
        if layer.padding == "same" or overhang <= 0:
            return layer.strides[0], max(math.ceil(overhang / 2), 0)
    return None
