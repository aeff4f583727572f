import keras
import numpy as np
import pytest
from keras import layers
from scipy import ndimage

import mrisr_tf
from mrisr_tf.models import build_paper_unet, build_unet
from mrisr_tf.models.method import describe_model
from mrisr_tf.models.receptive_field import compute_feature_bytes, compute_tile_margin
from mrisr_tf.runtimes import tiled
from mrisr_tf.tiling import run_in_patches
from tests.phantoms import head

RNG = np.random.default_rng(0)


def blur(inputs):
    return ndimage.uniform_filter(inputs["image"], 5, mode="constant", axes=(1, 2)) * inputs["gain"]


@pytest.mark.parametrize("shape", [(40, 40), (37, 9), (5, 3), (16, 17)])
def test_trimmed_patches_equal_the_whole_slice(shape):
    inputs = {"image": RNG.random((2, *shape, 3)), "gain": np.array(2)}
    np.testing.assert_allclose(run_in_patches(blur, inputs, size=16, margin=2), blur(inputs), 1e-6)


@pytest.mark.parametrize(
    ("joining", "expected"),
    [
        ("butted", [0, 0, 0, 0, 4, 4, 4, 4]),
        ("averaged", [0, 0, 1, 1, 3, 3, 4, 4]),
        ("trimmed", [0, 0, 0, 2, 2, 4, 4, 4]),
    ],
)
def test_each_joining_of_a_case_worked_by_hand(joining, expected):
    def start_of_patch(inputs):
        return np.full_like(inputs["image"], inputs["image"].min())

    ramp = {"image": np.arange(8.0).reshape(1, 1, 8, 1)}
    joined = run_in_patches(start_of_patch, ramp, size=4, margin=1, joining=joining)
    assert joined.ravel().tolist() == expected


def test_a_patch_of_nothing_but_margins_is_refused():
    with pytest.raises(mrisr_tf.InputError, match="wider than its two margins"):
        run_in_patches(blur, {"image": np.ones((1, 9, 9, 1))}, size=4, margin=2)


def test_the_default_model_gives_the_same_slice_in_tiles(fast_model, monkeypatch):
    stored, tile_heights = head((250, 21, 1)), []
    models = (fast_model, "fast")
    expected = [mrisr_tf.upscale(stored, factor=(2, 2, 1), model=model) for model in models]

    def run_and_record(network, inputs, **options):
        def run_tile(tile):
            tile_heights.append(tile["image"].shape[1])
            return network(tile)

        return run_in_patches(run_tile, inputs, **options)

    monkeypatch.setattr(tiled, "run_in_patches", run_and_record)
    monkeypatch.setattr(tiled, "MAX_UNTILED_PIXELS", 0)
    monkeypatch.setattr(tiled, "_TILE_SIDE", 0)  # The smallest tile is four margins.
    for model, whole in zip(models, expected, strict=True):
        tile_heights.clear()
        in_tiles = mrisr_tf.upscale(stored, factor=(2, 2, 1), model=model)
        np.testing.assert_allclose(in_tiles, whole, atol=1e-5 * whole.max())
        assert max(tile_heights) <= 4 * describe_model(fast_model).parts.tile_margin < 500


def test_feature_bytes_are_those_of_the_largest_map_for_each_pixel():
    network = build_unet(widths=[8, 80], blocks=[1, 1])
    assert compute_feature_bytes(network) == 4 * 64 // 2**2
    assert compute_feature_bytes(own_network(layers.GroupNormalization(1))) is None


def own_network(*middle):
    image = keras.Input((None, None, 1), name="image")
    features = image
    for layer in middle:
        features = layer(features)
    return keras.Model(image, layers.Conv2D(1, 1)(features))


def resampling_network():
    return own_network(
        layers.Conv2D(2, 3, strides=2, padding="same"),
        layers.Conv2D(2, 3, dilation_rate=3, padding="same"),
        layers.AveragePooling2D(2),
        layers.Conv2DTranspose(2, 3, strides=2, padding="same"),
        layers.UpSampling2D(interpolation="bilinear"),
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: build_unet(widths=[2, 2, 2]),
        lambda: build_paper_unet(widths=[2] * 4),
        resampling_network,
    ],
)
def test_the_margin_covers_what_a_network_sees_and_little_more(build):
    network = build()
    network.set_weights([np.full(x.shape, 1 / np.prod(x.shape[:-1])) for x in network.weights])
    # Each of the batch has one bright pixel, at each position within a cell of the deepest level.
    inputs = [
        np.zeros((8, 200, 8, x.shape[3]) if x.ndim == 4 else (8, x.shape[1]))
        for x in network.inputs
    ]
    dark = network(keras.tree.pack_sequence_as(network.input, inputs)).numpy()
    for image in (x for x in inputs if x.ndim == 4):
        image[range(8), range(96, 104)] = 1e30
    lit = network(keras.tree.pack_sequence_as(network.input, inputs)).numpy()
    index, row = np.nonzero((lit != dark).any((2, 3)))
    reach = abs(row - 96 - index).max()
    assert reach <= compute_tile_margin(network, multiple=8) < reach + 16


def test_a_network_that_is_not_local_is_never_tiled():
    assert compute_tile_margin(own_network(layers.ReLU()), multiple=8) == 0
    assert compute_tile_margin(own_network(layers.GroupNormalization(1)), multiple=8) is None
    assert compute_tile_margin(resampling_network(), multiple=2) is None
