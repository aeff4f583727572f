import keras
import numpy as np
import pytest
from scipy import signal

from mrisr_tf.layers import KernelFilter, KernelLoss
from mrisr_tf.models import with_kernel_loss

RNG = np.random.default_rng(0)
KERNEL = RNG.normal(size=(3, 5))
IMAGES, TRUTH = RNG.normal(size=(2, 4, 9, 12, 2)).astype(np.float32)


def convolved(images):
    return signal.convolve(images, KERNEL[None, :, :, None], "valid")


def term(error):
    return np.sqrt(np.square(convolved(error)).mean((1, 2, 3))).mean()


def test_the_filter_is_a_convolution_of_each_channel():
    layer = KernelFilter(KERNEL)
    np.testing.assert_allclose(layer(IMAGES), convolved(IMAGES), atol=1e-5)
    np.testing.assert_allclose(layer(IMAGES[..., 0]), convolved(IMAGES)[..., 0], atol=1e-5)


def test_a_phase_is_applied_before_the_kernel():
    layer, phase = KernelLoss(KERNEL), np.sign(IMAGES[::-1])
    np.testing.assert_array_equal(layer([IMAGES, TRUTH, phase]), IMAGES)
    assert float(layer.losses[0]) == pytest.approx(term((IMAGES - TRUTH) * phase), rel=1e-5)


def test_the_term_is_weighted_logged_saved_and_trained_on(tmp_path):
    network = keras.Sequential(
        [keras.Input((None, None, 2), name="image"), keras.layers.Conv2D(2, 1)]
    )
    error = network(IMAGES).numpy() - TRUTH
    with_kernel_loss(network, KERNEL, weight=0.5).save(tmp_path / "own.keras")
    model, inputs = (
        keras.saving.load_model(tmp_path / "own.keras"),
        {"image": IMAGES, "truth": TRUTH},
    )

    model.compile(keras.optimizers.SGD(0.01), "mse")
    logs = model.evaluate(inputs, TRUTH, verbose=0, return_dict=True)
    assert logs["kernel_loss"] == pytest.approx(term(error), rel=1e-5)
    assert logs["loss"] == pytest.approx(np.square(error).mean() + 0.5 * term(error), rel=1e-5)

    model.compile(keras.optimizers.SGD(0.01), "mse", loss_weights=0.0)  # Only the term is left.
    history = model.fit(inputs, TRUTH, epochs=3, verbose=0).history["kernel_loss"]
    assert history[2] < history[1] < history[0]
