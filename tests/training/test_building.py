from dataclasses import replace

import keras
import numpy as np
import pytest

import mrisr_tf
from mrisr_tf.data_pipeline.slice_store import SliceStore
from mrisr_tf.export import save_model
from mrisr_tf.models.signatures import make_signatures
from mrisr_tf.presets.recipe import Recipe, load_recipe
from mrisr_tf.runtimes import tiled
from mrisr_tf.training.building import (
    build_feed,
    build_initial_model,
    build_trainer,
    build_untrained_model,
    check_recipe_compatibility,
    fit_recipe_kernel,
)
from tests.model_inputs import model_inputs
from tests.phantoms import acquire, head, relative_error

SMALL = {"widths": (4, 4), "patch_size": 32, "batch_size": 4, "steps_per_epoch": 2}


def build_random_model(recipe):
    """A head that starts at zero would hide the rest of the network."""
    model, rng = build_untrained_model(recipe), np.random.default_rng(0)
    model.set_weights([x + rng.normal(0, 0.05, x.shape) for x in model.get_weights()])
    return model


def test_the_papers_unet_has_the_papers_shape():
    network = build_untrained_model(load_recipe("paper-unet")).get_layer("network")
    assert round(network.count_params() / 1e6, 1) == 7.7
    assert network.layers[-1].kernel.shape == (3, 3, 64, 1)
    assert sum(isinstance(layer, keras.layers.MaxPooling2D) for layer in network.layers) == 3


def test_a_grown_model_starts_as_the_one_that_it_grew_from():
    recipe = Recipe(widths=(4, 8), blocks=(1, 1), context=False)
    start = build_random_model(recipe)
    grown = build_initial_model(replace(recipe, blocks=(2, 3), context=True, grow=True), start)
    inputs = model_inputs(np.moveaxis(head(), 2, 0), (96, 70))
    assert grown.count_params() > 2 * start.count_params()
    np.testing.assert_allclose(grown(inputs), start(inputs), atol=1e-2)
    for smaller in ({"blocks": (0, 1)}, {"widths": (4, 6)}):
        with pytest.raises(mrisr_tf.InputError, match="no match"):
            build_initial_model(replace(recipe, grow=True, **smaller), start)
    with pytest.raises(mrisr_tf.InputError, match="grow = true"):
        check_recipe_compatibility(start, replace(recipe, flips=True))
    with pytest.raises(mrisr_tf.InputError, match="edges = 'none'"):
        build_initial_model(replace(recipe, grow=True, edges="real"), start)
    with pytest.raises(mrisr_tf.InputError, match="no blocks to grow"):
        replace(recipe, grow=True, network="paper")


@pytest.fixture(scope="module")
def store():
    return SliceStore(head())


@pytest.mark.parametrize(("network", "weight"), [("mixing", 1), ("residual", 0.3)])
def test_the_recipe_and_not_the_model_selects_the_loss(store, network, weight):
    recipe = Recipe(widths=(4,), blocks=(1,), network=network, acquired_kspace_weight=weight)
    trainer = build_trainer(build_untrained_model(recipe), recipe, store)
    assert ("core" in trainer.input) == (weight < 1)


def test_a_network_with_neighbors_trains_all_but_its_frozen_encoder(store):
    options = {"context": True, "flips": True, "factor": 2}
    recipe = Recipe(**SMALL, **options, blocks=(1, 1), augment=False, thaw_every=1, weight_decay=0)
    model = build_random_model(recipe)
    trainer, feed = build_trainer(model, recipe, store), build_feed(model, recipe, store, seed=0)
    logs = trainer.fit(
        feed.data, steps_per_epoch=2, callbacks=feed.callbacks, verbose=0, shuffle=False
    ).history
    assert logs["loss"] == pytest.approx(logs["pixel_loss"])
    assert logs["kernel_loss"][0] > 0
    pairs = zip(model.get_layer("network").weights, trainer.get_weights(), strict=True)
    changed = {old.path.split("/")[0] for old, new in pairs if not np.array_equal(old, new)}
    assert {"decoder0_block0_in", "bottom_block0_in"} <= changed
    assert not [name for name in changed if name.startswith(("encoder", "stem"))]


def test_the_kernel_is_that_of_the_networks_grid(store, fast_model):
    by_2, by_4 = (fit_recipe_kernel(Recipe(factor=f), store, fast_model) for f in (2, 4))
    np.testing.assert_array_equal(by_4, by_2)


def test_a_recipe_with_every_part_of_the_paper_trains(store):
    changes = {"factor": 3, "kernel_weight": 2.0, "swap_every": 1, "thaw_every": 5}
    recipe = replace(load_recipe("paper-edge"), **SMALL, **changes)
    model = build_random_model(recipe)
    trainer = build_trainer(model, recipe, store)
    feed = build_feed(model, recipe, store, seed=0)
    logs = trainer.fit(
        feed.data, steps_per_epoch=2, callbacks=feed.callbacks, verbose=0, shuffle=False
    ).history

    assert logs["loss"][0] == pytest.approx(
        logs["pixel_loss"][0] + 2 * logs["kernel_loss"][0], 1e-4
    )
    assert abs(trainer.get_layer("kernel_loss").kernel.sum()) < 0.3  # A low-pass would sum to 1.
    pairs = zip(model.get_layer("network").weights, trainer.get_weights(), strict=True)
    for before, after in pairs:
        assert np.array_equal(before, after) == ("encoder" in before.path), before.path


@pytest.mark.parametrize("edges", ["none", "magnitude", "complex"])
def test_a_paper_model_upscales_on_litert_and_in_tiles(tmp_path, monkeypatch, edges):
    model = build_random_model(replace(load_recipe("paper-unet"), edges=edges, **SMALL))
    monkeypatch.setattr(  # The other signatures hold the same layers, and are slow to convert.
        "mrisr_tf.export.model_directory.make_signatures",
        lambda model: {"full": make_signatures(model)["full"]},
    )
    directory = save_model(model, tmp_path / "model")
    low_resolution = acquire(head((90, 75, 2)), (45, 25, 2)) + 100
    options = {"factor": (2, 3, 1)}
    expected = mrisr_tf.upscale(low_resolution, model=model, **options)
    assert (
        relative_error(mrisr_tf.upscale(low_resolution, model=directory.path, **options), expected)
        < 1e-5
    )

    sides, run_in_patches = [], tiled.run_in_patches

    def record_tile_sides(network, *arguments, **keywords):
        return run_in_patches(
            lambda x: sides.append(x["image"].shape[1]) or network(x), *arguments, **keywords
        )

    monkeypatch.setattr(tiled, "run_in_patches", record_tile_sides)
    monkeypatch.setattr(tiled, "MAX_UNTILED_PIXELS", 1000)
    monkeypatch.setattr(tiled, "_TILE_SIDE", 48)
    for source in (directory.path, model):
        sides.clear()
        assert (
            relative_error(mrisr_tf.upscale(low_resolution, model=source, **options), expected)
            < 1e-5
        )
        assert 0 < max(sides) <= 48
