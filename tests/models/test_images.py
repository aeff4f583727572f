"""A model with a factor, and what `ModelCheckpoint` saves, as a Keras user meets them."""

import keras
import numpy as np
import pytest
from keras import layers

import mrisr_tf
from mrisr_tf.models import (
    build_model,
    build_unet,
    network_inputs,
    with_core_discount,
    with_kernel_loss,
)
from tests.model_inputs import model_inputs
from tests.phantoms import acquire, head, relative_error

HIGH_RESOLUTION = np.moveaxis(head((40, 48, 3)), 2, 0)[..., None]
LOW_RESOLUTION = acquire(HIGH_RESOLUTION, (3, 20, 24, 1))


def build_small_network():
    keras.utils.set_random_seed(0)
    image = keras.Input((None, None, 1), name="image")
    return keras.Model(image, image + 0.1 * layers.Conv2D(1, 3, padding="same")(image))


def test_a_model_with_a_factor_fits_pairs_saves_and_upscales(tmp_path):
    model = build_model(build_small_network(), factor=2)
    model.compile(keras.optimizers.Adam(0.01), "mae")
    losses = model.fit(LOW_RESOLUTION, HIGH_RESOLUTION, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "tuned.keras")

    predicted = keras.saving.load_model(tmp_path / "tuned.keras")(LOW_RESOLUTION).numpy()
    assert np.abs(predicted - HIGH_RESOLUTION).mean() < losses[-1]
    upscaled = mrisr_tf.upscale(LOW_RESOLUTION[0, ..., 0], factor=2, model=tmp_path / "tuned.keras")
    assert relative_error(upscaled, predicted[0, ..., 0]) < 0.01


@pytest.mark.parametrize(("factor", "size"), [(2, (40, 48)), ((1, 2.3), (20, 55))])
def test_each_slice_is_upscaled_alone_as_by_the_whole_model(fast_model, factor, size):
    predicted = mrisr_tf.load_model(fast_model, factor=factor)(LOW_RESOLUTION)
    assert predicted.shape == (3, *size, 1)
    expected = fast_model(model_inputs(LOW_RESOLUTION[1:2, ..., 0], size))
    np.testing.assert_allclose(predicted[1:2, ..., 0], expected, atol=0.01)


@pytest.mark.parametrize("factor", [0.5, np.nan, np.inf, "2", (2, 2, 1), True])
def test_an_invalid_factor_is_refused(fast_model, factor):
    with pytest.raises(mrisr_tf.InputError, match="factor must be"):
        mrisr_tf.load_model(fast_model, factor=factor)


@pytest.mark.parametrize(
    "add_loss",
    [
        lambda network: network,
        lambda network: with_core_discount(network, weight=0.3),
        lambda network: with_kernel_loss(network, np.ones((3, 3))),
    ],
    ids=["bare", "discounted", "kernel"],
)
def test_a_saved_network_loads_as_its_whole_model(tmp_path, add_loss):
    network = build_small_network()
    add_loss(network).save(tmp_path / "checkpoint.keras")
    loaded = mrisr_tf.load_model(tmp_path / "checkpoint.keras", factor=2)
    expected = build_model(network, factor=2)(LOW_RESOLUTION)
    np.testing.assert_array_equal(loaded(LOW_RESOLUTION), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"edges": "real", "core_share": 0.25},
        {"edges": "magnitude", "multiple": 2},
        {"most_factor": None, "flips": True},
        {"most_factor": 3},
    ],
    ids=str,
)
def test_a_saved_network_keeps_the_options_of_its_model(tmp_path, options):
    network = build_small_network()
    model = build_model(network, **options)
    trainer = with_kernel_loss(network, np.ones((3, 3)), phased="magnitude" in options.values())
    for saved in (network, model.get_layer("network"), trainer):
        saved.save(tmp_path / "checkpoint.keras")
        loaded = mrisr_tf.load_model(keras.saving.load_model(tmp_path / "checkpoint.keras"))
        for name in ("prepare", "restore"):
            assert loaded.get_layer(name).get_config() == model.get_layer(name).get_config()

    default = build_model(network).get_layer("prepare").get_config()
    assert mrisr_tf.load_model(network).get_layer("prepare").get_config() == default


@pytest.mark.parametrize(("level_count", "multiple"), [(1, 8), (4, 16)])
def test_a_bare_network_gets_the_multiple_that_it_needs(level_count, multiple):
    network = build_unet(widths=[2] * level_count, blocks=[0] * level_count, context=True)
    assert mrisr_tf.load_model(network).get_layer("prepare").multiple == multiple


def test_a_saved_network_with_a_list_of_inputs_loads(tmp_path):
    inputs = [network_inputs()[name] for name in ("detail", "image")]
    network = keras.Model(inputs, layers.Conv2D(1, 1)(layers.Concatenate()(inputs)))
    network.save(tmp_path / "checkpoint.keras")
    loaded = mrisr_tf.load_model(tmp_path / "checkpoint.keras", factor=2)
    expected = build_model(network, factor=2)(LOW_RESOLUTION)
    np.testing.assert_array_equal(loaded(LOW_RESOLUTION), expected)


def test_a_model_that_would_upscale_wrongly_is_refused(tmp_path):
    fixed = keras.Input((32, 32, 1), name="image")
    for model, cause in [
        (keras.Model(fixed, layers.Conv2D(1, 1)(fixed)), "any size"),
        (keras.Sequential([keras.Input((None, None, 1)), layers.Conv2D(1, 1)]), "build_model"),
        (with_kernel_loss(build_small_network(), np.ones((3, 3)), phased=True), "build_model"),
    ]:
        with pytest.raises(mrisr_tf.InputError, match=cause):
            mrisr_tf.load_model(model)

    diverged = build_model(build_small_network())
    diverged.weights[-1].assign([np.nan])
    diverged.save(tmp_path / "nan.keras")
    with pytest.raises(mrisr_tf.InputError, match=r"nan\.keras has NaN or infinity in .*bias"):
        mrisr_tf.upscale(head(), model=tmp_path / "nan.keras")
