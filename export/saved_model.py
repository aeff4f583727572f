"""SavedModel: the whole method as a TensorFlow graph."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from mrisr_tf.errors import InputError
from mrisr_tf.export.checks import check_agreement
from mrisr_tf.export.guards import add_guards
from mrisr_tf.export.volume import make_volume_signature
from mrisr_tf.models.signatures import (
    Signatures,
    Tensors,
    get_input_specs,
    make_signatures,
    trace_function,
)
from mrisr_tf.runtimes.base import Settings
from mrisr_tf.runtimes.serving.connection import PACKED_SUFFIX, get_image_key, pack_request


def write_graph(model: keras.Model, signatures: Signatures, directory: Path) -> None:
    """Write `signatures`, which use the weights of `model`, as a SavedModel in `directory`."""
    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    concrete = {name: call.get_concrete_function() for name, call in signatures.items()}
    tf.saved_model.save(module, str(directory), signatures=concrete)


def write_saved_model(model: keras.Model, directory: Path) -> Signatures:
    """Write each signature with its guards and its `_bytes` variant, then check what was written.

    Returns:
        The signatures, without guards or variants.
    """
    reference = make_signatures(model)
    reference["volume"] = make_volume_signature(reference)
    plain = {name: add_guards(name, call) for name, call in reference.items()}
    packed = {name + PACKED_SUFFIX: _pack_signature(call) for name, call in plain.items()}
    write_graph(model, plain | packed, directory)
    _refuse_xla(directory)
    loaded = tf.saved_model.load(str(directory))

    def run_packed(name: str, inputs: Settings) -> np.ndarray:
        tensors = {key: tf.constant(value) for key, value in pack_request(inputs).items()}
        (output,) = loaded.signatures[name + PACKED_SUFFIX](**tensors).values()
        return np.frombuffer(output.numpy(), "<f4")

    check_agreement(reference, run_packed)  # Each variant calls its plain signature's function.
    return reference


def _pack_signature(signature: Any) -> Any:
    """Return `signature` with its image in and out as little-endian float32 bytes, and a `shape`.

    REST sends those far faster than JSON numbers.
    """
    settings = get_input_specs(signature)
    image_key = get_image_key(settings)
    packed_key = image_key + PACKED_SUFFIX
    del settings[image_key]

    def call(inputs: Tensors) -> Tensors:
        image = tf.reshape(tf.io.decode_raw(inputs[packed_key], tf.float32), inputs["shape"])
        result = signature({image_key: image, **{key: inputs[key] for key in settings}})[image_key]
        # TensorFlow has no inverse of `decode_raw`, but a serialised tensor ends with its values.
        length = tf.size(result) * result.dtype.size
        return {packed_key: tf.strings.substr(tf.io.serialize_tensor(result), -length, length)}

    specs = {
        packed_key: tf.TensorSpec((), tf.string, packed_key),
        "shape": tf.TensorSpec((3,), tf.int32, "shape"),
    }
    return trace_function(call, specs | settings)


def _refuse_xla(directory: Path) -> None:
    saved = SavedModel.FromString((directory / "saved_model.pb").read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    flags = (function.attr.get("_XlaMustCompile") for function in functions)
    if any(flag is not None and flag.b for flag in flags):
        raise InputError(
            "The model has a layer that needs XLA, such as a grouped convolution, and TF-Serving "
            "refuses those; replace it."
        )
