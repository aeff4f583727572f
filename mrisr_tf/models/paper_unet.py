"""The U-Net of Jiang et al. (2022)."""

from collections.abc import Sequence

import keras
from keras import layers

from mrisr_tf.layers import Unfold
from mrisr_tf.models.method import network_inputs

# A ReLU head that starts below zero has no gradient, and would never recover.
_HEAD_BIAS = 0.1


def build_paper_unet(
    *, widths: Sequence[int] = (64, 128, 256, 512), channels: int = 1, head: str = "relu"
) -> keras.Model:
    """Build the 2015 U-Net without its final 1 x 1 convolution.

    Args:
        widths: The channels of each level. Sides must be multiples of `2 ** (len(widths) - 1)`.
        channels: Those of `image` and of the result: 2 for complex edges.
        head: The activation of the last convolution. Values of both signs need `"linear"`.

    Returns:
        A network for `build_model`, which reads `image` alone.

    Example:
        >>> network = build_paper_unet(widths=(8, 16), head="linear")
    """
    features = image = keras.Input((None, None, channels), name="image")
    skips = []
    for depth, width in enumerate(widths[:-1]):
        features = _make_convolution(width, f"encoder{depth}_in")(features)
        skips.append(_make_convolution(width, f"encoder{depth}_out")(features))
        features = layers.MaxPooling2D(2, name=f"encoder{depth}_down")(skips[-1])
    features = _make_convolution(widths[-1], "bottom_in")(features)
    level = "bottom"
    for depth in reversed(range(len(skips))):
        features = _make_convolution(widths[depth + 1], f"{level}_out")(features)
        level = f"decoder{depth}"
        # A 2 x 2 up-convolution, in the form that TFLite's float16 and int8 steps know.
        features = Unfold()(layers.Conv2D(4 * widths[depth], 1, name=f"{level}_up")(features))
        features = layers.Concatenate()([features, skips[depth]])
        features = _make_convolution(widths[depth], f"{level}_in")(features)
    prediction = layers.Conv2D(
        channels,
        3,
        padding="same",
        activation=head,
        kernel_initializer="zeros",
        bias_initializer=keras.initializers.Constant(_HEAD_BIAS if head == "relu" else 0),
        name="head",
    )(features)
    return keras.Model({**network_inputs(), "image": image}, prediction, name="network")


def _make_convolution(width: int, name: str) -> layers.Conv2D:
    return layers.Conv2D(
        width, 3, padding="same", activation="relu", kernel_initializer="he_normal", name=name
    )
