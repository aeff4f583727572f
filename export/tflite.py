"""TFLite: the whole method in builtin ops, with inputs of any size."""

import tempfile
from pathlib import Path
from unittest import mock

import keras
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from mrisr_tf._utils.log_suppression import suppress_native_stderr
from mrisr_tf.errors import InputError
from mrisr_tf.export.saved_model import write_graph
from mrisr_tf.models.signatures import Signatures, make_signatures

_STOCK_UPSAMPLING_CALL = keras.layers.UpSampling2D.call


def to_tflite(model: keras.Model, functions: Signatures | None = None) -> bytes:
    """Convert a model to a float32 `.tflite`.

    Args:
        model: A whole model.
        functions: The signatures to convert, not yet traced. By default, `make_signatures(model)`.

    Returns:
        The content of the file.
    """
    with tempfile.TemporaryDirectory() as directory, suppress_native_stderr():
        with mock.patch.object(keras.layers.UpSampling2D, "call", _call_upsampling):
            write_graph(model, functions or make_signatures(model), Path(directory))
        converter = tf.lite.TFLiteConverter.from_saved_model(directory)
        # Keras's own export would fall back on Flex ops, which LiteRT cannot run.
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        try:
            return bytes(converter.convert())
        except ConverterError as error:
            raise InputError(
                "The model uses an op or a precision that TFLite has no builtin for; build it in "
                "float32 from plain layers, or export a SavedModel."
            ) from error


def _call_upsampling(layer: keras.layers.UpSampling2D, inputs: tf.Tensor) -> tf.Tensor:
    """Compute what `UpSampling2D.call` does, with one resize op.

    Keras uses `repeat` for "nearest". On a dynamic size the converter then loses the channel count,
    and cannot convert the next convolution.
    """
    if layer.data_format != "channels_last":
        return _STOCK_UPSAMPLING_CALL(layer, inputs)
    return tf.image.resize(inputs, tf.shape(inputs)[1:3] * layer.size, layer.interpolation)
