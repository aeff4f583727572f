"""The whole model behind any Keras model that `fit` or `ModelCheckpoint` may have saved."""

from contextlib import suppress

import keras

from mrisr_tf.errors import InputError
from mrisr_tf.layers import CoreDiscount, KernelLoss, PlainAcquisition
from mrisr_tf.layers.plain_acquisition import MODEL_INPUTS
from mrisr_tf.layers.prepare_options import find_recorded_options, record_prepare_options
from mrisr_tf.models.method import build_model, get_parts, wrap_as_part

_MULTIPLES = (8, 16, 32, 64, 128)
_IGNORED_LAYERS = (keras.layers.InputLayer, CoreDiscount, KernelLoss)


def extract_whole_model(model: keras.Model) -> keras.Model:
    """Return the whole model that shares the weights of `model`.

    Args:
        model: A whole model, one with a factor, or a network with or without its loss layers. A
            network gets the options that `build_model` recorded in it, else the defaults.

    Raises:
        InputError: `model` is none of these.
    """
    names = {tensor.name for tensor in getattr(model, "inputs", ())}
    if names == MODEL_INPUTS.keys():
        if get_parts(model):
            record_prepare_options(model)  # Versions before 0.3.0 recorded none.
        return model
    options = find_recorded_options(model) if "image" in names else {}
    # Only magnitudes of edges have a phase, and the defaults would misread them.
    is_network = "image" in names and (options or "phase" not in names)
    match [op for op in getattr(model, "operations", ()) if not isinstance(op, _IGNORED_LAYERS)]:
        case [PlainAcquisition(), keras.Model() as whole, _]:
            return whole
        case [keras.Model() as network] if is_network and "truth" in names:
            return extract_whole_model(network)
    if is_network:
        return build_model(model, **options or {"multiple": _find_multiple(model)})
    raise InputError(
        f"The Keras model {model.name!r} has the inputs {sorted(names)}, not those of a whole "
        "model; wrap its network with mrisr_tf.models.build_model first."
    )


def _find_multiple(network: keras.Model) -> int:
    """Return the smallest of `_MULTIPLES` whose odd multiples `network` maps to the same size."""
    for multiple in _MULTIPLES:
        sides = (3 * multiple,) * 2
        inputs = {
            x.name: keras.KerasTensor((None, *sides, x.shape[3]), x.dtype) if x.ndim == 4 else x
            for x in network.inputs
        }
        with suppress(ValueError):  # Skip connections of unequal size.
            if wrap_as_part(network).compute_output_spec(inputs).shape[1:3] == sides:
                return multiple
    raise InputError(
        f"The network {network.name!r} must take an `image` of any size and return the same size; "
        f"got {network.inputs[0].shape} and {network.outputs[0].shape}."
    )
