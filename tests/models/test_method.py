import subprocess
import sys

import keras
import numpy as np
import pytest
from scipy import signal

import mrisr_tf
from mrisr_tf.models import build_model, build_unet, network_inputs
from mrisr_tf.models.signatures import make_signatures
from mrisr_tf.presets.model_directory import list_presets
from mrisr_tf.runtimes import open_runtime
from tests.model_inputs import model_inputs
from tests.phantoms import acquire, filtered, head, nifti, relative_error, resample, tukey

SLICES = acquire(np.moveaxis(head((48, 56, 3)), 2, 0), (3, 24, 27))


def test_the_model_has_three_named_parts(fast_model):
    parts = [layer.name for layer in fast_model.layers if layer.name not in fast_model.input]
    assert parts == ["prepare", "network", "restore"]


@pytest.mark.parametrize("scale", [1e-20, 1e-6, 1e6, 1e20])
def test_the_result_is_proportional_to_the_input(fast_model, scale):
    expected = fast_model(model_inputs(SLICES, (48, 54))).numpy()
    scaled = fast_model(model_inputs(SLICES * scale, (48, 54))).numpy()
    assert relative_error(scaled / scale, expected) < 1e-4


def test_slices_do_not_affect_each_other(fast_model):
    mixed = SLICES * np.array([1, 0, 1e5])[:, None, None]
    together = fast_model(model_inputs(mixed, (50, 40))).numpy()
    alone = fast_model(model_inputs(SLICES[:1], (50, 40))).numpy()
    assert relative_error(together[0], alone[0]) < 1e-5
    assert not together[1].any()


def test_the_network_is_local(fast_model):
    network, rng = fast_model.get_layer("network"), np.random.default_rng(0)
    inputs = {
        name: rng.random((1, 256, 16, x.shape[3]) if x.ndim == 4 else (1, x.shape[1]), np.float32)
        for name, x in network.input.items()
    }
    inputs["acquisition"][:], inputs["noise"][:] = 1, 0
    before = network(inputs).numpy()
    inputs["image"][:, :8] *= 100
    change = abs(network(inputs).numpy() - before)
    assert change[:, 8:16].max() > 0.01
    assert change[:, 128:].max() < 1e-5


@pytest.mark.parametrize("name", list_presets())
@pytest.mark.parametrize(
    ("stored", "size"), [((24, 27), (48, 54)), ((24, 27), (85, 27)), ((3, 2), (7, 9))]
)
def test_each_shipped_tflite_matches_its_keras_file(name, stored, size):
    slices = SLICES[:, 8:, 8:][:, : stored[0], : stored[1]] if stored == (3, 2) else SLICES.copy()
    slices[0, :4, :4] = 0
    settings = {key: value[0] for key, value in model_inputs(slices, size, noise=2).items()}
    del settings["slices"]
    settings = {key: np.asarray(value) for key, value in settings.items()}
    expected = make_signatures(mrisr_tf.load_model(name))["full"]({"slices": slices, **settings})
    result = np.concatenate(list(open_runtime(name).run_slices("full", slices, settings)))
    np.testing.assert_allclose(result, expected["slices"], atol=1e-4 * slices.max())


def test_a_keras_model_and_a_bare_file_upscale_as_the_preset_does(fast_model):
    image = nifti(np.moveaxis(SLICES, 0, 2))
    expected = mrisr_tf.upscale(image).get_fdata()
    for model in (fast_model, list_presets()["fast"].keras_file):
        assert relative_error(mrisr_tf.upscale(image, model=model).get_fdata(), expected) < 1e-5


def test_an_untrained_unet_is_the_identity():
    inputs = {
        name: np.random.default_rng(0).random([size or 8 for size in tensor.shape], np.float32)
        for name, tensor in network_inputs().items()
    }
    np.testing.assert_array_equal(build_unet()(inputs), inputs["image"])


def random_network():
    network, rng = build_unet(widths=[4], blocks=[1]), np.random.default_rng(0)
    network.set_weights([x + rng.normal(0, 0.1, x.shape) for x in network.get_weights()])
    return network


def test_past_twice_the_band_the_prediction_is_zero_filled():
    model = build_model(random_network())
    # Signed, so that nothing is clipped; the gains would otherwise follow the output grid.
    model.get_layer("network").get_layer("description").kernel.assign(np.zeros((27, 32)))
    twice, more = (
        model(model_inputs(SLICES, size, signed=True)).numpy() for size in ((48, 54), (91, 108))
    )
    assert relative_error(twice, resample(SLICES, twice.shape).real) > 0.01
    filled = resample(resample(twice, (3, 91, 54)).real, more.shape).real
    assert relative_error(more, filled) < 1e-4


def test_flips_average_four_mirror_images():
    # Odd, since an even band has a line with no mirror image; and a grid that needs no padding.
    network, slices = random_network(), SLICES[:, :23]
    plain, flipped = (build_model(network, flips=flips) for flips in (False, True))
    views = [
        np.flip(plain(model_inputs(np.flip(slices, axes), (40, 48), signed=True)).numpy(), axes)
        for axes in ((), 1, 2, (1, 2))
    ]
    result = flipped(model_inputs(slices, (40, 48), signed=True)).numpy()
    assert relative_error(result, views[0]) > 0.01
    assert relative_error(result, np.mean(views, 0)) < 1e-5


def test_restoring_keeps_a_good_prediction_behind_a_filter_that_falls_to_zero():
    target = head((96, 96, 2))
    stored = np.moveaxis(abs(filtered(resample(target, (48, 48, 2)), tukey(0.5))), 2, 0)
    target, window = np.moveaxis(target, 2, 0), signal.windows.tukey(48, 0.5, sym=False)
    inputs = model_inputs(stored, (96, 96), responses=(window, window))
    inputs |= {"prediction": target[..., None], "scale": np.ones((2, 1, 1), np.float32)}
    restore = build_model(random_network()).get_layer("restore")
    assert relative_error(restore.call(inputs).numpy(), target) < 0.005


def test_a_model_with_its_own_network_survives_saving(tmp_path):
    inputs = network_inputs()
    network = keras.Model(inputs, keras.layers.Conv2D(1, 3, padding="same")(inputs["image"]))
    model = build_model(network, multiple=1)
    model.save(tmp_path / "own.keras")
    given = model_inputs(SLICES, (31, 40))
    np.testing.assert_array_equal(mrisr_tf.load_model(tmp_path / "own.keras")(given), model(given))


def test_keras_itself_loads_a_preset_in_safe_mode_though_imported_last():
    script = "import sys, mrisr_tf, keras; print(keras.saving.load_model(sys.argv[1]).name)"
    command = [sys.executable, "-c", script, list_presets()["fast"].keras_file]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "mrisr\n"


def test_a_damaged_file_is_refused(tmp_path):
    (tmp_path / "cut.keras").write_bytes(list_presets()["fast"].keras_file.read_bytes()[:5000])
    with pytest.raises(mrisr_tf.InputError, match="damaged"):
        mrisr_tf.load_model(tmp_path / "cut.keras")
