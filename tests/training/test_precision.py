import keras
import numpy as np
import pytest
from keras import layers

import mrisr_tf
from mrisr_tf.training import precision


def build_custom_model():
    """Nested, with a plain operator, and with weights that are not trained."""
    image = keras.Input((None, None, 1), name="image")
    body = keras.Sequential(
        [
            keras.Input((None, None, 1)),
            layers.Conv2D(8, 3, padding="same", name="inner"),
            layers.BatchNormalization(),
            layers.Conv2D(1, 1),
        ],
        name="body",
    )
    return mrisr_tf.models.build_model(keras.Model(image, image + 0.01 * body(image)))


@pytest.mark.parametrize(("is_fast", "dtype"), [(True, "bfloat16"), (False, "float32")])
def test_features_take_the_hardwares_precision_and_the_image_keeps_its_own(
    monkeypatch, is_fast, dtype
):
    monkeypatch.setattr(precision, "has_fast_bfloat16", lambda: is_fast)
    network = build_custom_model().get_layer("network")
    trained = precision.clone_for_training(network)
    assert trained.get_layer("body").get_layer("inner").compute_dtype == dtype
    assert network.get_layer("body").get_layer("inner").compute_dtype == "float32"
    inputs = {"image": np.random.default_rng(0).uniform(1, 2, (1, 8, 8, 1))}
    np.testing.assert_allclose(trained(inputs), network(inputs), atol=1e-3)
