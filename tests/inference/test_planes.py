"""Neighbouring planes reach the network, however a scan is cut into parts and batches."""

import numpy as np
import pytest

import mrisr_tf
from mrisr_tf.inference import planes
from mrisr_tf.models import build_model, build_unet
from mrisr_tf.runtimes import keras as keras_runtime
from mrisr_tf.runtimes import open_runtime, tiled
from tests.phantoms import head, relative_error

VOLUME = head((20, 24, 7))


@pytest.fixture(scope="module")
def runtime():
    network, rng = build_unet(widths=[4], blocks=[1], context=True), np.random.default_rng(0)
    network.set_weights([x + rng.normal(0, 0.1, x.shape) for x in network.get_weights()])
    return open_runtime(build_model(network))


def upscale_slices(volume, runtime):
    options = {"factor": (2, 2, 1), "estimate": False, "slice_axis": 2}
    return mrisr_tf.upscale(volume, model=runtime, **options)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (planes, "_MAX_VOXELS_GATHERED"),
        (keras_runtime, "_PIXELS_PER_BATCH"),
        (tiled, "MAX_UNTILED_PIXELS"),
    ],
)
def test_parts_of_one_plane_give_the_same_image(runtime, monkeypatch, module, name):
    expected = upscale_slices(VOLUME, runtime)
    monkeypatch.setattr(module, name, 1)
    assert relative_error(upscale_slices(VOLUME, runtime), expected) < 1e-5


def test_a_plane_affects_two_planes_each_way(runtime):
    changed = VOLUME.copy()
    changed[5:12, 5:12, 3] *= 1.5
    difference = abs(upscale_slices(changed, runtime) - upscale_slices(VOLUME, runtime))
    assert (difference.max((0, 1)) > 1e-4 * VOLUME.max()).tolist() == [0, 1, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_fewer_planes_than_the_context_are_upscaled(runtime, count):
    volume = VOLUME[..., 3 : 3 + count]
    result = upscale_slices(volume, runtime)
    assert result.shape == (40, 48, count)
    np.testing.assert_allclose(result.mean((0, 1)), volume.mean((0, 1)), rtol=0.02)
