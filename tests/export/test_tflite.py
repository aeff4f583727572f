import subprocess
import venv
from importlib.metadata import distribution

import keras
import nibabel as nib
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from mrisr_tf import InputError, MrisrError
from mrisr_tf.export import export_model, flatbuffer, precisions, save_model
from mrisr_tf.models import build_model
from mrisr_tf.models.images import with_factor
from mrisr_tf.runtimes import open_runtime
from tests.export.cases import (
    GRIDS,
    ROOT,
    STORED,
    assert_agrees,
    build_interpolating_model,
    make_request,
    run_keras,
    select_default_inputs,
)
from tests.phantoms import gain_db, head, nifti, relative_error

PRECISIONS = ("float32", "float16", "int8")


def open_signature(exports, precision, signature="full"):
    interpreter = Interpreter(str(exports.tflite / f"model-{precision}.tflite"))
    run = interpreter.get_signature_runner(signature)
    return lambda inputs: run(**inputs)["slices"]


def test_float32_agrees_with_keras_as_one_interpreter_is_resized(exports):
    run_full, run_default = (
        open_signature(exports, "float32"),
        open_signature(exports, "float32", "serving_default"),
    )
    for request, expected in exports.results:
        assert_agrees(run_full(request), expected)
        assert_agrees(run_default(select_default_inputs(request)), expected)


@pytest.mark.parametrize(("precision", "max_loss_db"), [("float16", 0.01), ("int8", 0.1)])
def test_smaller_files_lose_little_on_an_unseen_scan(exports, precision, max_loss_db):
    request = make_request((6, 35, 30), (70, 60))
    target = np.moveaxis(head((70, 60, 6)), 2, 0)
    result = open_signature(exports, precision)(request)
    assert gain_db(run_keras(exports.model, request), result, target) < max_loss_db
    assert_agrees(
        open_signature(exports, precision, "serving_default")(select_default_inputs(request)),
        result,
    )


@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_smaller_files_take_any_size_and_keep_slices_independent(exports, precision):
    run = open_signature(exports, precision)
    for request, expected in exports.results:
        result = run(request)
        assert relative_error(result, expected) < 0.05
        assert_agrees(run(request | {"slices": request["slices"][:1]}), result[:1])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_files_hold_builtin_ops_only_and_the_precision_they_name(exports, precision):
    model = flatbuffer_utils.read_model(str(exports.tflite / f"model-{precision}.tflite"))
    assert [code.customCode for code in model.operatorCodes if code.customCode] == []
    kernels = {
        tensor.type
        for graph in model.subgraphs
        for tensor in graph.tensors
        if len(tensor.shape) == 4 and model.buffers[tensor.buffer].data is not None
    }
    assert getattr(schema.TensorType, precision.upper()) in kernels


def test_the_command_prints_each_size_and_loss(exports):
    rows = [line.split() for line in exports.stdout.splitlines()[1:]]
    files = [exports.tflite / f"model-{precision}.tflite" for precision in PRECISIONS]
    assert [row[:2] for row in rows] == [[str(f), f"{f.stat().st_size / 1e6:.2f}"] for f in files]
    assert abs(float(rows[0][2])) < 1e-3
    assert 0 < abs(float(rows[2][2])) < 0.1
    if exports.model.count_params() > 100_000:  # Below that, the graph outweighs the kernels.
        assert float(rows[0][1]) > 1.4 * float(rows[1][1]) > 1.6 * float(rows[2][1])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_stack_agrees_with_keras_however_it_is_split(exports, precision):
    signatures = Interpreter(str(exports.tflite / f"model-{precision}.tflite")).get_signature_list()
    assert ("stack" in signatures) == bool(exports.stack_results)
    for request, expected in exports.stack_results:
        run = open_signature(exports, precision, "stack")
        result = run(request)
        if precision == "float32":
            assert_agrees(result, expected)
        assert relative_error(result, expected) < 0.02
        assert_agrees(run(request | {"slices": request["slices"][-5:]}), result[-1:])


def test_int8_covers_every_wide_convolution_but_the_first(exports):
    def list_layers(precision):
        content = (exports.tflite / f"model-{precision}.tflite").read_bytes()
        return list(flatbuffer.find_convolutions(flatbuffer.read_model(content)))

    for original, layer in zip(list_layers("float32"), list_layers("int8"), strict=True):
        is_int8 = layer.graph.tensors[layer.kernel].type == schema.TensorType.INT8
        name = original.graph.tensors[original.target].name.decode().split(";")[0]
        assert is_int8 == ("/stem" not in name and "/head" not in name), name


def test_a_model_of_the_second_release_exports(tmp_path):
    float32, float16 = export_model(STORED / "0.2.0", tmp_path / "lite", format="tflite")
    assert abs(float16.loss_db) < 0.01
    request = make_request((2, 18, 31), (45, 40))
    result, expected = (
        Interpreter(str(path)).get_signature_runner("full")(**request)["slices"]
        for path in (float32.path, STORED / "0.2.0/model.tflite")
    )
    assert_agrees(result, expected)


def test_stock_upsampling_layers_are_saved_from_a_model_with_a_factor(tmp_path):
    image = keras.Input((None, None, 1), name="image")
    features = keras.layers.Conv2D(4, 3, strides=4, padding="same")(image)
    features = keras.layers.UpSampling2D()(features)
    features = keras.layers.Conv2DTranspose(4, 3, strides=2, padding="same")(features)
    detail = keras.layers.Conv2D(1, 3, padding="same")(features)
    model = build_model(keras.Model(image, keras.layers.Add()([image, detail])))
    runtime = open_runtime(save_model(with_factor(model, 2), tmp_path / "mine").path)
    for grid in ("even", "non-square"):
        request = make_request(*GRIDS[grid])
        expected = run_keras(model, request)
        batches = runtime.run_slices("full", request.pop("slices"), request)
        assert_agrees(np.concatenate(list(batches)), expected)


def test_a_broken_precision_is_not_published(tmp_path, monkeypatch):
    def inflate_kernels(content):
        model = flatbuffer.read_model(content)
        for layer in flatbuffer.find_convolutions(model):
            kernel = layer.add_constant(layer.kernel, 3 * layer.get_values(layer.kernel))
            layer.op.inputs = [layer.source, kernel, layer.bias]
        return flatbuffer.serialize_model(model)

    monkeypatch.setattr(precisions, "to_float16", inflate_kernels)
    average = keras.layers.Conv2D(2, 1, kernel_initializer=keras.initializers.Constant(0.5))
    with pytest.raises(MrisrError, match="float16 file loses"):
        export_model(build_interpolating_model(average), tmp_path / "lite", format="tflite")
    assert not list(tmp_path.iterdir())


def test_a_model_that_would_need_flex_ops_is_refused(tmp_path):
    mixed = build_interpolating_model(
        keras.layers.Conv2D(2, 3, padding="same", dtype="mixed_bfloat16")
    )
    with pytest.raises(InputError, match="no builtin"):
        export_model(mixed, tmp_path / "lite", format="tflite")
    assert not list(tmp_path.iterdir())


def test_the_example_runs_without_tensorflow(exports, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/python*/site-packages")
    for package in map(distribution, ("numpy", "ai-edge-litert")):
        for top in {file.parts[0] for file in package.files} - {".."}:
            (packages / top).symlink_to(package.locate_file(top))
    request, expected = exports.results[0]
    np.save(tmp_path / "slices.npy", request["slices"])

    def run_python(*arguments):
        command = [tmp_path / "env/bin/python", "-I", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    assert "No module named 'tensorflow'" in run_python("-c", "import tensorflow").stderr
    model_file = exports.tflite / "model-float32.tflite"
    process = run_python(
        ROOT / "examples/tflite_client.py", model_file, "slices.npy", "upscaled.npy", "2"
    )
    assert process.returncode == 0, process.stderr
    assert_agrees(np.load(tmp_path / "upscaled.npy"), expected)


@pytest.mark.parametrize("voxels", [np.zeros((32, 32, 3), np.float32), head((8, 8, 3))])
def test_a_scan_that_cannot_calibrate_is_refused(mrisr, tmp_path, voxels):
    nib.save(nifti(voxels), tmp_path / "poor.nii")
    options = ("--format", "tflite", "--scans", tmp_path)
    mrisr("export", "fast", tmp_path / "lite", *options).assert_refused("poor.nii", "blank or too")
    assert not (tmp_path / "lite").exists()
