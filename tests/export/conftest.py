"""An export takes seconds, so each model is exported once to each format."""

import contextlib
import io
import pickle
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import keras
import nibabel as nib
import numpy as np
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from mrisr_tf.cli import main
from mrisr_tf.export import export_model
from mrisr_tf.models import build_model, build_unet, load_model
from mrisr_tf.models.images import with_factor
from mrisr_tf.presets.model_directory import list_presets
from mrisr_tf.runtimes import open_runtime
from tests.export.cases import (
    GRIDS,
    STORED,
    find_snippet,
    make_request,
    run_keras,
    run_keras_stack,
)
from tests.phantoms import acquire, head, nifti


@dataclass
class Exports:
    """One model in each format, and what `mrisr export --format tflite` printed.

    `results` pairs requests to `full` with Keras's results, and `stack_results` those to `stack`.
    """

    model: keras.Model
    saved_model: Path
    tflite: Path
    stdout: str
    results: list
    stack_results: list


@pytest.fixture(scope="session")
def trained_model():
    """A small model that reads neighbours."""
    keras.utils.set_random_seed(0)
    network = build_unet(widths=(16,), blocks=(1,), context=True)
    # Independent slices leave this kernel untrained, so it gets the magnitude of a trained one.
    kernel = network.get_layer("stem_neighbors").kernel
    kernel.assign(0.1 * kernel)
    model = build_model(network)
    target = np.moveaxis(head((32, 32, 4)), 2, 0)
    request = make_request((4, 16, 16), (32, 32))
    inputs = {name: np.stack([value] * 4) for name, value in request.items()}
    inputs["slices"] = np.stack([acquire(image, (16, 16)) for image in target])
    model.compile(keras.optimizers.Adam(3e-3), "mae")
    losses = [model.train_on_batch(inputs, target) for _ in range(30)]
    assert losses[-1] < losses[0]
    return model


@pytest.fixture(scope="session")
def trained_runtime(trained_model):
    return open_runtime(trained_model)


@pytest.fixture(scope="session")
def repository(tmp_path_factory, trained_model):
    """Version 1 is the trained model, exported with a factor, and version 2 the default preset."""
    directory = tmp_path_factory.mktemp("serving") / "my models"
    export_model(with_factor(trained_model, 2), directory, format="serving")
    assert main(["export", "fast", str(directory), "--format", "serving"]) == 0
    return directory


@pytest.fixture(scope="session")
def documented_export(tmp_path_factory):
    """The directory in which the manual's example ran, and the example's variables."""
    directory, variables = tmp_path_factory.mktemp("documented"), {}
    (directory / "saved").mkdir()  # An empty directory counts as a new one.
    with contextlib.chdir(directory):
        exec(find_snippet("python", "export_model"), variables)
    return directory, variables


@pytest.fixture(scope="session")
def oldest_saved_model(tmp_path_factory):
    """A model of 0.1.0, exported now. It reads no neighbours."""
    directory = tmp_path_factory.mktemp("oldest") / "saved"
    return export_model(STORED / "0.1.0", directory, format="savedmodel")[0].path


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    nib.save(nifti(head((64, 72, 12))), directory / "head.nii.gz")
    nib.save(nifti(head((36, 32, 12), seed=1)), directory / "small.nii.gz")
    return directory


@pytest.fixture(scope="session", params=["trained", *list_presets()])
def exports(request, tmp_path_factory, repository, documented_export, trained_model, scans):
    name, directory = request.param, tmp_path_factory.mktemp("exports")
    saved_model = {
        "trained": repository / "mrisr/1",
        "fast": repository / "mrisr/2",
        "best": documented_export[0] / "saved",
    }[name]
    model = trained_model if name == "trained" else load_model(name)
    if name == "trained":
        name = str(directory / "trained.keras")
        model.save(name)
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        options = ["--format", "tflite", "--scans", str(scans)]
        assert main(["export", name, str(directory / "lite"), *options]) == 0
    requests = [make_request(*grid) for grid in GRIDS.values()]
    results = [(inputs, run_keras(model, inputs)) for inputs in requests]
    stacks = [make_request((7, 18, 31), (45, 40)), make_request((5, 2, 3), (3, 7))]
    stack_results = [(x, y) for x in stacks if (y := run_keras_stack(model, x)) is not None]
    return Exports(
        model, saved_model, directory / "lite", stdout.getvalue(), results, stack_results
    )


class CppLoader:
    """Runs SavedModels in a process that imports none of our code."""

    def __init__(self, process):
        self._process = process

    @staticmethod
    @cache
    def read_signatures(directory):
        saved = SavedModel.FromString((directory / "saved_model.pb").read_bytes())
        return saved.meta_graphs[0].signature_def

    def run(self, directory, name, inputs):
        """Return the signature's output, or the status code and message of its failure."""
        signature = self.read_signatures(directory)[name]
        (output,) = signature.outputs.values()
        assert inputs.keys() == set(signature.inputs)
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        pickle.dump((str(directory), feeds, output.name), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


@pytest.fixture(scope="session")
def cpp_loader():
    command = [sys.executable, "-I", Path(__file__).with_name("cpp_loader.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield CppLoader(process)
    assert process.returncode == 0
