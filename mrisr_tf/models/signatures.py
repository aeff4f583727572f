"""A model's entry points, which every runtime and export shares."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from mrisr_tf._utils.limits import MAX_SIDE_LENGTH
from mrisr_tf.layers import Degrade
from mrisr_tf.layers.plain_acquisition import MODEL_INPUTS, make_plain_inputs
from mrisr_tf.models.method import describe_model, get_parts, select_restore_inputs
from mrisr_tf.models.receptive_field import compute_tile_margin
from mrisr_tf.presets.model_spec import CONTEXT_PLANES

_SPECS = {
    name: tf.TensorSpec((None, *shape) if name == "slices" else shape, dtype, name)
    for name, (shape, dtype) in MODEL_INPUTS.items()
}
Tensors = dict[str, tf.Tensor]
Function: TypeAlias = tf.types.experimental.PolymorphicFunction
Signatures = dict[str, Function]


def make_signatures(model: keras.Model) -> Signatures:
    """Return functions from named tensors to `{"slices": ...}`. One setting serves all slices.

    - `serving_default` takes `slices` and `size`, and assumes that the slices fill their grid.
    - `full` takes every input of the model.
    - `stack`, if the network reads neighbours, takes what `full` does. Its slices are consecutive
      planes, of which the first and last two serve only as neighbours and have no result.
    - `degrade` is the measurement that the model inverts. It takes all but `noise`.
    """
    degrade_layer = Degrade()

    def run_default(inputs: Tensors) -> tf.Tensor:
        return model(make_plain_inputs(inputs["slices"], inputs["size"]))

    def run_stack(inputs: Tensors) -> tf.Tensor:
        prepare, network, restore = get_parts(model)
        request = _add_batch_axis(inputs)
        prepared = prepare.prepare_stack(request)
        prediction = network({name: prepared[name] for name in network.input})
        inner = {"slices": inputs["slices"][CONTEXT_PLANES:-CONTEXT_PLANES]}
        return restore(
            request | inner | select_restore_inputs(prepared) | {"prediction": prediction}
        )

    stack = {"stack": _make_signature(run_stack, list(_SPECS))}
    return {
        **(stack if describe_model(model).uses_neighbors else {}),
        "serving_default": _make_signature(run_default, ["slices", "size"]),
        "full": _make_signature(lambda inputs: model(_add_batch_axis(inputs)), list(_SPECS)),
        "degrade": _make_signature(
            lambda inputs: degrade_layer(_add_batch_axis(inputs)),
            [n for n in _SPECS if n != "noise"],
        ),
    }


def make_part_signatures(model: keras.Model) -> Signatures:
    """Return `full` in three steps, so that a runtime can tile the second, if `model` has them.

    - `prepare` takes what `full` does. It adds `tiling` to the layer's results: the margin that
      a tile needs, and what its sides must be multiples of.
    - `network` takes those results that it needs, and returns a `prediction`.
    - `restore` takes what `full` does, the prediction and the other results of `prepare`.
    """
    if not (parts := get_parts(model)):
        return {}
    prepare, network, restore = parts
    margin = compute_tile_margin(network, multiple=prepare.multiple)
    if margin is None:  # No slice is longer than this, so none is tiled.
        margin = MAX_SIDE_LENGTH * prepare.multiple
    prepared = prepare.compute_output_spec(model.input)
    carried = _make_specs({**select_restore_inputs(prepared), "prediction": network.outputs[0]})

    def run_prepare(inputs: Tensors) -> Tensors:
        return prepare(_add_batch_axis(inputs)) | {
            "tiling": tf.constant([margin, prepare.multiple])
        }

    def run_restore(inputs: Tensors) -> Tensors:
        request = _add_batch_axis({name: inputs[name] for name in _SPECS})
        return {"slices": restore({**inputs, **request})}

    return {
        "prepare": trace_function(run_prepare, _SPECS),
        "network": trace_function(lambda x: {"prediction": network(x)}, _make_specs(network.input)),
        "restore": trace_function(run_restore, _SPECS | carried),
    }


def get_input_specs(signature: Any) -> dict[str, tf.TensorSpec]:
    """Return the specification of each input of `signature`, by name."""
    return dict(signature.input_signature[0])


def trace_function(
    compute: Callable[[Tensors], Tensors], specs: dict[str, tf.TensorSpec]
) -> Function:
    """Return `compute` as a graph function of one dict of tensors, traced on first use."""

    def call(inputs: Tensors) -> Tensors:
        return compute(inputs)

    return tf.function(call, input_signature=[specs], autograph=False)


def _make_signature(compute: Callable[[Tensors], tf.Tensor], names: list[str]) -> Function:
    specs = {name: _SPECS[name] for name in names}
    return trace_function(lambda inputs: {"slices": compute(inputs)}, specs)


def _make_specs(tensors: dict[str, keras.KerasTensor]) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in tensors.items()}


def _add_batch_axis(inputs: Tensors) -> Tensors:
    return {
        name: value if name == "slices" else tf.expand_dims(value, 0)
        for name, value in inputs.items()
    }
