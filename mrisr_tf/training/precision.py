"""Mixed precision, where the hardware makes it faster."""

from pathlib import Path

import keras
import tensorflow as tf

from mrisr_tf.errors import InputError


def has_fast_bfloat16() -> bool:
    """Return whether the GPU, or without one the CPU, has bfloat16 instructions."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpus[0])
        return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "_bf16" in cpu.read_text()


def clone_for_training(network: keras.Model) -> keras.Model:
    """A copy of `network` to train, whose convolutions use bfloat16 if that is fast here.

    The original stays in float32, which is the only precision that converts to TFLite. Layers
    that touch the image itself, with its few channels, do too: the detail is about 1% of it.
    """
    mixed, channels = has_fast_bfloat16(), network.outputs[0].shape[-1]

    def clone_layer(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, keras.layers.Lambda):
            raise InputError(
                f"{layer.name} is a Lambda, which a saved model cannot load safely; "
                "make it a registered layer."
            )
        config = layer.get_config()
        widths = {output.shape[-1] for output in keras.tree.flatten(layer.output)}
        if mixed and isinstance(layer, keras.Layer) and channels not in widths:
            config["dtype"] = "mixed_bfloat16"
        return type(layer).from_config(config)

    trained = keras.models.clone_model(network, clone_function=clone_layer, recursive=True)
    trained.set_weights(network.get_weights())
    return trained
