"""Tracing a layer that has no weights once, for every signature and model of the process."""

import json
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from typing import Any

import keras
import tensorflow as tf


def share_trace(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make graphs call `method` as a function, which layers of an equal config share.

    The Fourier steps are thousands of ops, and tracing them anew for each signature would be the
    largest cost of an export. Grappler and the TFLite converter inline the function again.

    Args:
        method: Takes a layer, a mapping of tensors and Python keywords. It may read only those
            attributes of the layer that its config sets.

    Returns:
        A method that computes the same. In eager mode it calls `method` directly.
    """

    @cache
    def make_function(from_config: Callable[..., keras.Layer], config: str) -> Any:
        layer = from_config(json.loads(config))
        return tf.function(partial(method, layer), autograph=False)

    @wraps(method)
    def call(layer: keras.Layer, inputs: Mapping[str, tf.Tensor], **options: Any) -> Any:
        if tf.executing_eagerly():
            return method(layer, inputs, **options)
        function = make_function(
            layer.from_config, json.dumps(layer.get_config() | {"name": "shared"})
        )
        tensors = {name: tf.convert_to_tensor(value) for name, value in inputs.items()}
        # Calling `function` itself would warn of retracing after five sets of shapes.
        return function.get_concrete_function(tensors, **options)(tensors, **options)

    return tf.autograph.experimental.do_not_convert(call)
