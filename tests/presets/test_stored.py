"""What a release wrote, kept under `stored/`, opens whole and gives the same numbers."""

import json
import shutil
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf.data_pipeline.slice_store import SliceStore
from mrisr_tf.presets.recipe import load_recipe
from mrisr_tf.runtimes import open_runtime
from mrisr_tf.training import ConvolutionMuon
from mrisr_tf.training.building import build_trainer, build_untrained_model
from mrisr_tf.training.checkpoint import Checkpoint
from tests.model_inputs import model_inputs
from tests.phantoms import head

pytestmark = pytest.mark.parametrize(
    "directory",
    sorted((Path(__file__).parents[1] / "stored").iterdir()),
    ids=lambda path: path.name,
)


def load_example(directory):
    stored = np.load(directory / "example.npz")
    responses = stored["row_response"], np.ones(stored["slices"].shape[2])
    size = stored["result"].shape[1:]
    return model_inputs(stored["slices"], size, responses=responses), stored["result"]


def test_a_stored_model_gives_its_stored_result(directory):
    inputs, result = load_example(directory)
    np.testing.assert_allclose(mrisr_tf.load_model(directory)(inputs), result, atol=1e-4)
    slices = inputs.pop("slices")
    settings = {name: np.asarray(value[0]) for name, value in inputs.items()}
    (on_litert,) = open_runtime(directory).run_slices("full", slices, settings)
    np.testing.assert_allclose(on_litert, result, atol=1e-4)


def test_a_stored_recipe_resumes_the_checkpoint_of_its_run(directory, tmp_path):
    recipe, stored = load_recipe(directory / "recipe.toml"), mrisr_tf.load_model(directory)
    built = build_untrained_model(recipe)
    assert built.get_layer("prepare").get_config() == stored.get_layer("prepare").get_config()
    if (directory / "unfinished").exists():  # The network lies within the loss layers of 0.2.0.
        shutil.copytree(directory / "unfinished", tmp_path, dirs_exist_ok=True)
        expected = list(np.load(tmp_path / "expected-weights.npz").values())
    else:  # Other versions save the bare network with its optimizer.
        network, expected = stored.get_layer("network"), stored.get_weights()
        network.compile(ConvolutionMuon())
        network.optimizer.apply(
            [1.0 + 0 * x for x in expected], list(map(keras.Variable, expected))
        )
        network.save_weights(tmp_path / "epoch-1.weights.h5")
        state = {"start_gain_db": 0, "best_gain_db": 1, "best_epoch": 1, "epoch": 1}
        (tmp_path / "state.json").write_text(json.dumps(state))

    trainer = build_trainer(built, recipe, SliceStore(head()))
    assert Checkpoint(tmp_path, trainer, score=lambda _: 0.0).state.epoch == 1
    for loaded, weights in zip(trainer.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(loaded, weights)
    with h5py.File(tmp_path / "epoch-1.weights.h5") as file:
        for index, variable in enumerate(trainer.optimizer.variables):
            np.testing.assert_array_equal(variable, file[f"optimizer/vars/{index}"][()])
    assert trainer.optimizer.iterations.numpy() > 0
