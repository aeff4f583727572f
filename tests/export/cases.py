"""Requests that every export must answer as the Keras model does."""

import re
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from mrisr_tf.models.method import make_model_inputs, select_restore_inputs
from tests.phantoms import acquire, head

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"
# (slice, row, column) and the output size.
GRIDS = {
    "even": ((2, 24, 24), (48, 48)),
    "odd": ((3, 21, 21), (63, 63)),
    "non-square": ((2, 18, 31), (45, 40)),
    "tiny": ((1, 2, 3), (3, 7)),
    "one pixel": ((1, 1, 1), (2, 2)),
}


def make_request(shape, size):
    """Return inputs for `full`, or for `stack` if there are at least five slices."""
    target = head((*np.maximum(size, 32), shape[0]))
    return {
        "slices": np.stack([acquire(image, shape[1:]) for image in np.moveaxis(target, 2, 0)]),
        "size": np.array(size, np.int32),
        "row_response": np.ones(shape[1], np.float32),
        "column_response": np.ones(shape[2], np.float32),
        "noise": np.zeros((), np.float32),
        "signed": np.array(False),
    }


def make_volume_request(volume, size, *, voxel_size=(1, 1, 1), lines=None, axis=2, thickness=0):
    return {
        "volume": volume,
        "size": np.int32(size),
        "voxel_size": np.float32(voxel_size),
        "acquired_matrix": np.int32(lines or volume.shape),
        "slice_axis": np.array(axis, np.int32),
        "slice_thickness": np.array(thickness, np.float32),
    }


def select_default_inputs(request):
    return {name: request[name] for name in ("slices", "size")}


def pack_inputs(inputs):
    key = "volume" if "volume" in inputs else "slices"
    packed = {f"{key}_bytes": inputs[key].tobytes(), "shape": np.int32(inputs[key].shape)}
    return packed | {name: value for name, value in inputs.items() if name != key}


def build_interpolating_model(layer):
    """Return a whole model that applies `layer` to interpolated slices. It is quick to trace."""

    class Interpolate(keras.layers.Layer):
        def call(self, inputs):
            images = tf.expand_dims(inputs["slices"], 3)
            return tf.image.resize(tf.concat([images, images], 3), inputs["size"][0])

        def compute_output_spec(self, inputs):
            return keras.KerasTensor((None, None, None, 2))

    inputs = make_model_inputs()
    return keras.Model(inputs, keras.ops.mean(layer(Interpolate()(inputs)), 3))


def run_keras(model, request):
    """Call the model eagerly, without the signatures that the exports are made of."""
    return model(_add_batch_axis(request)).numpy()


def run_keras_stack(model, request):
    """Return the result of `stack`, one slice at a time from the model's own layers."""
    if "neighbors" not in model.get_layer("network").input:
        return None
    prepare, network, restore = map(model.get_layer, ("prepare", "network", "restore"))
    results = []
    for start in range(len(request["slices"]) - 4):
        inputs = _add_batch_axis(request | {"slices": request["slices"][start : start + 5]})
        prepared = prepare.prepare_stack(inputs)
        prediction = network({name: prepared[name] for name in network.input})
        own = {"slices": inputs["slices"][2:3], "prediction": prediction}
        results.append(restore(inputs | select_restore_inputs(prepared) | own).numpy())
    return np.concatenate(results)


def assert_agrees(result, expected):
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= 1e-4 * np.abs(expected).max()


def find_snippet(language, text):
    """Return the one code block of the deployment page that holds `text`."""
    page = (ROOT / "docs/deployment.md").read_text()
    (code,) = (x for x in re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL) if text in x)
    return code


def _add_batch_axis(request):
    return {k: tf.constant(x if k == "slices" else x[np.newaxis]) for k, x in request.items()}
