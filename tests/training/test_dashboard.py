import json

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from tests.phantoms import gain_db
from tests.training.runs import TINY


@pytest.fixture(scope="module")
def events(finished_run):
    return EventAccumulator(str(finished_run / "logs")).Reload()


def read_series(events, tag):
    return {event.step: tf.make_ndarray(event.tensor_proto) for event in events.Tensors(tag)}


def read_panels(events, name, count):
    *_, last = read_series(events, f"pictures/{name}").values()
    return np.hsplit(tf.io.decode_png(last[2]).numpy()[..., 0].astype(float), count)


def test_the_loss_is_the_sum_of_its_terms_and_the_rate_decays(events):
    total, pixel, kernel, rate = (
        np.array(list(read_series(events, f"training/{name}").values()))
        for name in ("loss", "pixel_loss", "kernel_loss", "learning_rate")
    )
    np.testing.assert_allclose(total, pixel + TINY.kernel_weight * kernel, rtol=1e-3)
    assert rate[0] == pytest.approx(TINY.learning_rate)
    assert rate[0] > rate[1] > rate[2]


def test_validation_is_shown_from_before_the_first_step(events, finished_run):
    state = json.loads((finished_run / "model.json").read_text())["training"]
    gain, low, high = (
        read_series(events, f"validation/{name}")
        for name in ("gain_db", "low_band_psnr_db", "high_band_psnr_db")
    )
    assert list(gain) == list(low) == [0, 1, 2, 3]
    assert gain[0] == pytest.approx(state["start_gain_db"])
    assert gain[state["best_epoch"]] == pytest.approx(state["best_gain_db"])
    losses = read_series(events, "validation/loss")
    assert losses[3] < losses[0]
    assert high[3] > high[0] + 0.5


def test_the_images_show_the_added_detail_and_the_kernel(events):
    zero_filled, restored, truth = read_panels(events, "slice", 3)
    assert gain_db(restored, zero_filled, truth) > 0.5
    measured, predicted, _ = (spectrum[:8].mean() for spectrum in read_panels(events, "k-space", 3))
    assert predicted > measured + 20
    before, after = read_panels(events, "error", 2)
    assert after.mean() < before.mean()
    [kernel] = read_panels(events, "kernel", 1)
    assert kernel[len(kernel) // 2, len(kernel) // 2] == 255


def test_the_recipe_is_shown_as_hyperparameters(events):
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    shown = metadata.parse_session_start_info_plugin_data(content).hparams
    assert shown["learning_rate"].number_value == TINY.learning_rate
    assert shown["widths"].string_value == "(16,)"
