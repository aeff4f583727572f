import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from mrisr_tf import InputError, MrisrError
from mrisr_tf.export import export_model
from mrisr_tf.models import load_model
from tests.export.cases import (
    STORED,
    assert_agrees,
    build_interpolating_model,
    make_request,
    pack_inputs,
    run_keras,
    select_default_inputs,
)
from tests.phantoms import acquire

INVALID_ARGUMENT = 3


def test_the_cpp_loader_agrees_with_keras(exports, cpp_loader):
    for request, expected in exports.results:
        inputs = select_default_inputs(request)
        assert_agrees(cpp_loader.run(exports.saved_model, "serving_default", inputs), expected)
    assert ("stack" in cpp_loader.read_signatures(exports.saved_model)) == bool(
        exports.stack_results
    )
    for name, results in (("full", exports.results), ("stack", exports.stack_results)):
        for request, expected in results:
            assert_agrees(cpp_loader.run(exports.saved_model, name, request), expected)
            content = cpp_loader.run(exports.saved_model, f"{name}_bytes", pack_inputs(request))
            assert_agrees(np.frombuffer(content, "<f4").reshape(expected.shape), expected)


def test_a_model_of_the_first_release_exports(oldest_saved_model, cpp_loader):
    request = make_request((2, 18, 31), (45, 40))
    expected = run_keras(load_model(STORED / "0.1.0"), request)
    assert_agrees(cpp_loader.run(oldest_saved_model, "full", request), expected)
    assert "stack" not in cpp_loader.read_signatures(oldest_saved_model)


def test_nothing_needs_xla(exports):
    assert b"_XlaMustCompile" not in (exports.saved_model / "saved_model.pb").read_bytes()


def test_the_warm_up_requests_run_and_cover_every_signature(repository, cpp_loader):
    directory = repository / "mrisr/1"
    calls = []
    for record in tf.data.TFRecordDataset(
        [str(directory / "assets.extra/tf_serving_warmup_requests")]
    ):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        arrays = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        inputs = {name: a.item() if a.dtype == object else a for name, a in arrays.items()}
        calls.append((request.model_spec.signature_name, inputs))
    served = {name for name in cpp_loader.read_signatures(directory) if not name.startswith("__")}
    assert {name for name, _ in calls} == served >= {"stack_bytes", "volume_bytes"}
    for name, inputs in calls:
        result = cpp_loader.run(directory, name, inputs)
        values = np.frombuffer(result, "<f4") if name.endswith("_bytes") else result
        assert values.size == 128 * 128
        assert 500 < values.mean() < 1000


def test_a_slice_does_not_depend_on_its_neighbours_and_degrades_as_numpy_does(
    repository, cpp_loader
):
    request = make_request((1, 20, 22), (40, 44))
    alone = request["slices"]
    mixed = np.concatenate([1e6 * alone, alone, -alone, 0 * alone])
    degrade_inputs = make_request((1, 9, 8), (9, 8)) | {"slices": alone}
    del degrade_inputs["noise"]
    directory = repository / "mrisr/2"
    single, shared = (
        cpp_loader.run(directory, "serving_default", {"slices": batch, "size": request["size"]})
        for batch in (alone, mixed)
    )
    degraded = cpp_loader.run(directory, "degrade", degrade_inputs)
    assert_agrees(shared[1:2], single)
    assert shared[2].max() < 0.5 * single.max() < -shared[2].min()
    assert_agrees(degraded[0], acquire(alone[0], (9, 8)))


def test_bad_requests_are_invalid_arguments(repository, cpp_loader):
    good = make_request((2, 8, 8), (16, 16))
    faults = [
        ("slices must hold no NaN", {"slices": good["slices"] * np.nan}),
        ("slices must hold no NaN", {"slices": good["slices"] * np.inf}),
        ("at least one slice", {"slices": good["slices"][:0]}),
        ("each side of slices", {"slices": good["slices"][:, :0]}),
        ("each side of slices", {"slices": np.ones((1, 4097, 1), np.float32)}),
        ("each side of size", {"size": np.int32([16, 0])}),
        ("each side of size", {"size": np.int32([-16, -16])}),
        # Were anything allocated for this one, it would fail with another status.
        ("assertion failed", {"size": np.int32([2**31 - 1, 2**31 - 1])}),
        ("send fewer slices", {"size": np.int32([4096, 4096])}),
        ("send fewer slices", {"slices": np.ones((70_000, 1, 1), np.float32)}),
        ("shape", {"size": np.int32([16, 16, 16])}),
        ("shape", {"slices": good["slices"][0]}),
        ("shape", {"noise": np.float32([0, 0])}),
        ("row_response must hold no NaN", {"row_response": np.float32([1, np.nan])}),
        ("length of column_response", {"column_response": np.ones(10**6, np.float32)}),
        ("length of row_response", {"row_response": np.ones(0, np.float32)}),
        ("noise must not be negative", {"noise": np.array(-1, np.float32)}),
    ]
    cases = [(message, "full", good | fault) for message, fault in faults]
    cases += [(message, "full_bytes", pack_inputs(good | fault)) for message, fault in faults[:9]]
    cases += [
        (message, "serving_default", select_default_inputs(good | fault))
        for message, fault in faults[:12]
    ]
    cases += [
        ("reshape", "full_bytes", pack_inputs(good) | {"shape": np.int32([9, 4096, 4096])}),
        ("multiple of 4", "full_bytes", pack_inputs(good) | {"slices_bytes": b"12345"}),
    ]
    stack = make_request((6, 8, 8), (16, 16))
    cases += [
        ("at least one slice and 4 neighbours", "stack", stack | {"slices": stack["slices"][:4]}),
        ("slices must hold no NaN", "stack", stack | {"slices": stack["slices"] * np.nan}),
        ("send fewer slices", "stack_bytes", pack_inputs(stack | {"size": np.int32([4096, 4096])})),
    ]
    for message, signature, inputs in cases:
        result = cpp_loader.run(repository / "mrisr/1", signature, inputs)
        assert isinstance(result, tuple), (message, signature)
        assert (result[0], message in result[1]) == (INVALID_ARGUMENT, True), (message, result)


def test_the_documented_python_exports_and_runs(documented_export):
    directory, variables = documented_export
    request = make_request((2, 48, 64), (96, 128)) | {"slices": variables["slices"].numpy()}
    assert_agrees(variables["upscaled"].numpy(), run_keras(load_model("best"), request))
    assert [path.name for path in directory.iterdir()] == ["saved"]


def test_the_comparison_runs_without_tensor_float_32(tmp_path):
    is_enabled, states = tf.config.experimental.tensor_float_32_execution_enabled, []

    class Probe(keras.layers.Identity):
        def call(self, values):
            states.append(is_enabled())
            return values

    export_model(build_interpolating_model(Probe()), tmp_path / "saved", format="savedmodel")
    assert set(states) == {False}
    assert is_enabled()


def test_an_export_that_differs_from_keras_is_not_published(tmp_path):
    class Jitter(keras.layers.Layer):
        def call(self, values):
            # With no seed, whereas `tf.random` would repeat the global one's values in the export.
            return values + tf.raw_ops.RandomStandardNormal(
                shape=tf.shape(values), dtype=tf.float32
            )

    with pytest.raises(MrisrError, match="differs from the Keras model"):
        export_model(build_interpolating_model(Jitter()), tmp_path / "models", format="serving")
    assert not list(tmp_path.iterdir())


def test_a_model_that_needs_xla_is_refused(tmp_path):
    grouped = build_interpolating_model(keras.layers.Conv2D(2, 1, groups=2))
    with pytest.raises(InputError, match="needs XLA"):
        export_model(grouped, tmp_path / "saved", format="savedmodel")
    assert not list(tmp_path.iterdir())
