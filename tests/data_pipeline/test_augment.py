import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from mrisr_tf.data_pipeline.augment import AUGMENTATIONS, augment_slices, select_augmentations
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from tests.phantoms import head, relative_error

SLICES = np.moveaxis(head((128, 128, 2)), 2, 0) / 1000


def apply_augmentation(name, slices=SLICES, seed=3):
    return AUGMENTATIONS[name][1](
        tf.constant(slices), StatelessRandomGenerator(tf.constant([seed, 0]))
    ).numpy()


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_change_gives_other_magnitudes_and_copes_with_a_blank_slice(name):
    results = [apply_augmentation(name, seed=seed) for seed in range(3)]
    assert all(result.min() >= 0 and np.isfinite(result).all() for result in results)
    assert any(x.shape != SLICES.shape or relative_error(x, SLICES) > 0.01 for x in results)
    assert not apply_augmentation(name, 0 * SLICES).any()


def test_rotation_matches_scipy_and_keeps_the_finest_detail():
    angle = np.degrees(float(StatelessRandomGenerator(tf.constant([3, 0])).uniform(-0.5, 0.5)))
    smooth = ndimage.gaussian_filter(np.pad(SLICES, ((0, 0), (16, 16), (24, 24))), (0, 1, 1))
    errors = [
        relative_error(
            apply_augmentation("rotate", smooth), ndimage.rotate(smooth, turn, (1, 2), False)
        )
        for turn in (angle, -angle)
    ]
    assert min(errors) < 0.01 < max(errors)
    noise = 10 + np.random.default_rng(0).normal(size=SLICES.shape).astype(np.float32)
    assert apply_augmentation("rotate", noise).std() > 0.95


def test_inversion_swaps_the_tissues_and_leaves_air_dark():
    inverted, brain = apply_augmentation("invert"), np.s_[:, 40:88, 40:88]
    assert np.corrcoef(inverted[brain].ravel(), SLICES[brain].ravel())[0, 1] < -0.99
    assert inverted[:, :6, :6].max() < 0.05


def test_only_the_named_changes_happen():
    for seed in range(20):
        result = augment_slices(
            tf.constant(SLICES),
            StatelessRandomGenerator(tf.constant([seed, 0])),
            select_augmentations(["flip", "transpose"]),
        )
        np.testing.assert_array_equal(np.sort(result, None), np.sort(SLICES, None))


@pytest.mark.parametrize("seed", range(3))
def test_a_cut_edge_is_mirrored_as_numpy_pads_it(seed):
    result = apply_augmentation("cut", seed=seed)
    original = SLICES
    if result.shape[2] == 128 and not np.array_equal(result[:, :, -1], SLICES[:, :, -1]):
        result, original = result.swapaxes(1, 2), SLICES.swapaxes(1, 2)
    cut = np.argmax(result[0, 64] != original[0, 64, : result.shape[2]])
    padding = [(0, 0), (0, 0), (0, result.shape[2] - cut)]
    np.testing.assert_array_equal(result, np.pad(original[:, :, :cut], padding, "symmetric"))
