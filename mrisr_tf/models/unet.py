"""The U-Net that adds the missing band to a zero-filled image."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers

from mrisr_tf.errors import InputError
from mrisr_tf.layers import Fold, Modulate, Unfold
from mrisr_tf.models.method import network_inputs

_DESCRIPTION_WIDTH = 32
# The image is far larger than its detail, and would dominate the first gradients.
_IMAGE_WEIGHT = 0.1
_MIXING_WIDTH = 64


def build_unet(
    *,
    widths: Sequence[int] = (32, 48, 64),
    blocks: Sequence[int] = (2, 1, 2),
    mixing: bool = True,
    context: bool = False,
) -> keras.Model:
    """Build a residual U-Net with a linear head, which starts out as the identity.

    Each level has half the resolution of the one above. The first is already at half the image's,
    where a zero-filled image loses nothing. Sides must be multiples of `2 ** len(widths)`. No
    convolution has a bias, so doubling the maps and `noise` doubles the result.

    Args:
        widths: The channels of each level.
        blocks: The residual blocks of each level, in the encoder and again in the decoder.
        mixing: A block has one 3 x 3 convolution and two of 1 x 1, in place of two of 3 x 3.
        context: The network also reads `neighbors` and `has_neighbors`.

    Returns:
        A network for `build_model`.

    Example:
        >>> network = build_unet(widths=(16, 32), blocks=(1, 1), context=True)
    """
    inputs = network_inputs(context=context)
    acquisition = inputs["acquisition"]
    if context:
        acquisition = layers.Concatenate()([acquisition, inputs["has_neighbors"]])
    dense = layers.Dense(_DESCRIPTION_WIDTH, activation="tanh", name="description")
    description = dense(acquisition)

    def apply_level(features: keras.KerasTensor, depth: int, name: str) -> keras.KerasTensor:
        width = widths[depth]
        for prefix in (f"{name}_block{index}" for index in range(blocks[depth])):
            change = _make_convolution(width, 3, f"{prefix}_in", activation="relu")(features)
            change = Modulate(name=f"{prefix}_gain")([change, description])
            if mixing:
                mix = _make_convolution(_MIXING_WIDTH, 1, f"{prefix}_mix", activation="relu")
                change = mix(change)
            change = _make_convolution(width, 1 if mixing else 3, f"{prefix}_out")(change)
            features = layers.Add()([features, change])
        return features

    features = _apply_stem(inputs, widths[0])
    skips = []
    for depth, width in enumerate(widths[1:]):
        features = apply_level(features, depth, f"encoder{depth}")
        skips.append(features)
        features = _make_convolution(width, 2, f"encoder{depth}_down", strides=2)(features)
    features = apply_level(features, len(widths) - 1, "bottom")
    for depth in reversed(range(len(skips))):
        # From zero, since random coarse features would at first only mask the fine ones.
        up = _make_convolution(
            4 * widths[depth], 1, f"decoder{depth}_up", kernel_initializer="zeros"
        )
        features = layers.Add()([Unfold()(up(features)), skips[depth]])
        features = apply_level(features, depth, f"decoder{depth}")

    correction = Unfold()(_make_convolution(4, 3, "head", kernel_initializer="zeros")(features))
    return keras.Model(inputs, layers.Add()([inputs["image"], correction]), name="network")


def copy_into_deeper(shallow: keras.Model, deep: keras.Model) -> None:
    """Make `deep`, the same U-Net with more blocks or `context`, compute what `shallow` does."""
    known = {layer.name: layer.get_weights() for layer in shallow.layers if layer.weights}
    if "description" in known and len(deep.inputs) > len(shallow.inputs):
        known["description"][0] = np.pad(known["description"][0], [(0, 1), (0, 0)])
    for layer in deep.layers:
        weights = known.pop(layer.name, None)
        if weights is None and layer.name.endswith(("_out", "_neighbors")):
            layer.set_weights([0 * kernel for kernel in layer.get_weights()])
        elif weights and [w.shape for w in weights] == [w.shape for w in layer.weights]:
            layer.set_weights(weights)
        elif weights:
            known[layer.name] = weights
    if known:
        raise InputError(
            f"The model to grow has a layer, {next(iter(known))}, with no match in the recipe's "
            "network; give the recipe its network and widths, and at least its blocks."
        )


def _apply_stem(inputs: dict[str, keras.KerasTensor], width: int) -> keras.KerasTensor:
    maps = layers.Concatenate()(
        [layers.Rescaling(_IMAGE_WEIGHT)(inputs["image"]), inputs["detail"]]
    )
    terms = [
        _make_convolution(width, 3, "stem")(Fold()(maps)),
        _make_convolution(width, 1, "stem_noise")(layers.Reshape((1, 1, 1))(inputs["noise"])),
    ]
    if "neighbors" in inputs:
        terms.append(_make_convolution(width, 1, "stem_neighbors")(Fold()(inputs["neighbors"])))
    return layers.Add()(terms)


def _make_convolution(width: int, size: int, name: str, **options: object) -> layers.Conv2D:
    return layers.Conv2D(width, size, padding="same", use_bias=False, name=name, **options)
