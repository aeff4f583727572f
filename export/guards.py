"""Validating requests inside the graph, since TF-Serving runs whatever it is sent."""

from typing import Any

import tensorflow as tf

from mrisr_tf._utils.limits import MAX_SIDE_LENGTH
from mrisr_tf.models.signatures import Tensors, get_input_specs, trace_function
from mrisr_tf.presets.model_spec import CONTEXT_PLANES

# The network runs on all the slices of a request at once, but on a volume batch by batch.
_MAX_PIXELS = MAX_SIDE_LENGTH**2
_MAX_VOXELS = 512**3  # A cube of 256 mm at 0.5 mm.
# The network pads tiny slices, so a long batch of them is not small.
_MIN_COUNTED_SIDE = 16
_SIDE_RANGE = f"from 1 to {MAX_SIDE_LENGTH}"


def add_guards(name: str, signature: Any) -> Any:
    """Return `signature`, called `name`, behind checks that raise InvalidArgument first."""
    specs = get_input_specs(signature)

    def call(inputs: Tensors) -> Tensors:
        # A session feeds a tensor of any shape, whatever the signature declares.
        inputs = {key: tf.ensure_shape(inputs[key], spec.shape) for key, spec in specs.items()}
        rules = _make_volume_rules(inputs) if name == "volume" else _make_slice_rules(name, inputs)
        checks = [
            tf.debugging.Assert(tf.reduce_all(condition), [message])
            for message, condition in (rules | _make_value_rules(inputs)).items()
        ]
        with tf.control_dependencies(checks):
            return signature({key: tf.identity(value) for key, value in inputs.items()})

    return trace_function(call, specs)


def _make_value_rules(inputs: Tensors) -> Tensors:
    """Return each message, and the booleans that must all be true."""
    rules = {f"each side of size must be {_SIDE_RANGE}": _is_valid_side(inputs["size"])}
    for key, value in inputs.items():
        if value.dtype.is_floating:
            rules[f"{key} must hold no NaN or infinity"] = tf.math.is_finite(value)
        if key.endswith("_response"):
            rules[f"the length of {key} must be {_SIDE_RANGE}"] = _is_valid_side(tf.shape(value))
        if key in ("noise", "slice_thickness"):
            rules[f"{key} must not be negative"] = value >= 0
    return rules


def _make_slice_rules(name: str, inputs: Tensors) -> Tensors:
    shape = tf.shape(inputs["slices"])
    context = 2 * CONTEXT_PLANES if name == "stack" else 0
    # Context is not counted, so that `stack` takes every plane that `full` does.
    count = shape[0] - context
    pixels = tf.cast(count, tf.float64) * _count_elements(shape[1:], inputs["size"])
    neighbors = f" and {context} neighbours" if context else ""
    return {
        f"slices must hold at least one slice{neighbors}": count > 0,
        f"each side of slices must be {_SIDE_RANGE}": _is_valid_side(shape[1:]),
        f"a request may hold at most {_MAX_PIXELS} pixels on the larger grid; send fewer slices": (
            pixels <= _MAX_PIXELS
        ),
    }


def _make_volume_rules(inputs: Tensors) -> Tensors:
    shape, size, lines = tf.shape(inputs["volume"]), inputs["size"], inputs["acquired_matrix"]
    is_slice_axis = tf.equal(tf.range(3), inputs["slice_axis"])
    is_stack_axis = is_slice_axis & (inputs["slice_thickness"] > 0)
    return {
        f"each side of volume must be {_SIDE_RANGE}": _is_valid_side(shape),
        f"a volume may hold at most {_MAX_VOXELS} voxels on the larger grid": (
            _count_elements(shape, size) <= _MAX_VOXELS
        ),
        "slice_axis must be 0, 1 or 2": tf.reduce_any(is_slice_axis),
        "voxel_size must be positive": inputs["voxel_size"] > 0,
        "acquired_matrix must be from 1 to the shape of volume": (lines >= 1) & (lines <= shape),
        "along slice_axis, acquired_matrix must be the slice count; for a 3-D scan, "
        "slice_thickness is 0": ~is_stack_axis | tf.equal(lines, shape),
        "an axis of one voxel must be slice_axis, in both volume and size": (
            tf.not_equal(tf.minimum(shape, size), 1) | (is_slice_axis & tf.equal(shape, size))
        ),
    }


def _count_elements(shape: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    sides = tf.maximum(tf.maximum(shape, size), _MIN_COUNTED_SIDE)
    return tf.reduce_prod(tf.cast(sides, tf.float64))


def _is_valid_side(sides: tf.Tensor) -> tf.Tensor:
    return (sides >= 1) & (sides <= MAX_SIDE_LENGTH)
