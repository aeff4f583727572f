import numpy as np
import pytest
import tensorflow as tf

from mrisr_tf.layers import PrepareEdges, RestoreEdges
from tests.model_inputs import model_inputs
from tests.phantoms import acquire, head, resample

SHARP = np.moveaxis(head((45, 52, 2)), 2, 0)
STORED = acquire(SHARP, (2, 15, 20))
INPUTS = {name: tf.constant(value) for name, value in model_inputs(STORED, (45, 52)).items()}
SCALE = (STORED**2).sum((1, 2), keepdims=True) / STORED.sum((1, 2), keepdims=True)
ZERO_FILLED = resample(STORED, SHARP.shape).real / SCALE


def without_core(images):
    """Half of the 15 x 20 measured lines is a core of 8 x 10."""
    spectrum = np.fft.fftshift(np.fft.fft2(images), (1, 2))
    spectrum[:, 18:26, 21:31] = 0
    return np.fft.ifft2(np.fft.ifftshift(spectrum, (1, 2)))


@pytest.mark.parametrize(
    ("edges", "parts"), [("magnitude", [abs]), ("real", [np.real]), ("complex", [np.real, np.imag])]
)
def test_the_core_is_cut_from_the_input_and_the_target(edges, parts):
    def shown(images):
        return np.stack([part(without_core(images)) for part in parts], 3)

    prepare = PrepareEdges(edges=edges, multiple=8)
    continued = np.pad(shown(ZERO_FILLED), [(0, 0), (0, 3), (0, 4), (0, 0)], "wrap")
    np.testing.assert_allclose(prepare(INPUTS)["image"], continued, atol=1e-4)
    target = prepare.make_target(tf.constant(SHARP), INPUTS, SCALE)
    np.testing.assert_allclose(target, shown(SHARP / SCALE), atol=1e-4)


@pytest.mark.parametrize("edges", ["magnitude", "real", "complex"])
def test_a_prediction_gets_the_phase_and_the_core_of_the_input(edges):
    prepared = PrepareEdges(edges=edges, multiple=1)(INPUTS)
    prediction = np.random.default_rng(0).uniform(0, 0.2, prepared["image"].shape).astype("f4")
    inputs = {**INPUTS, **prepared, "prediction": tf.constant(prediction)}
    result = RestoreEdges(rounds=0)(inputs).numpy() / SCALE

    cut = without_core(ZERO_FILLED)
    phase = cut.real / np.hypot(abs(cut), 0.005) if edges == "magnitude" else 1
    expected = np.fft.fftshift(np.fft.fft2(prediction[..., 0] * phase), (1, 2))
    core = np.s_[:, 18:27, 21:32]
    expected[core] = np.fft.fftshift(np.fft.fft2(ZERO_FILLED), (1, 2))[core]
    expected = np.fft.ifft2(np.fft.ifftshift(expected, (1, 2))).real
    np.testing.assert_allclose(result, expected.clip(0), atol=1e-3)
