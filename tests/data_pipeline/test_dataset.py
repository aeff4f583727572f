import keras
import nibabel as nib
import numpy as np
import pytest
import tensorflow as tf

import mrisr_tf
from mrisr_tf import io
from mrisr_tf.data_pipeline import make_dataset
from mrisr_tf.data_pipeline.patches import cut_patches
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.data_pipeline.slice_store import SliceStore, extract_training_stacks
from mrisr_tf.losses import RootMeanSquare
from mrisr_tf.models import build_model, build_unet
from mrisr_tf.models.method import make_default_prepare
from mrisr_tf.scan import Scan
from tests.model_inputs import model_inputs
from tests.phantoms import acquire, head, nifti, oblique_affine, relative_error, resample


@pytest.fixture
def scans(tmp_path):
    (tmp_path / "scans").mkdir()
    for seed, shape in enumerate([(48, 56, 5), (64, 40, 3)]):
        nib.save(nifti(head(shape, seed)), tmp_path / "scans" / f"{seed}.nii.gz")
    return tmp_path / "scans"


def test_a_zero_filled_scan_is_cropped_to_its_band():
    measured = resample(head((128, 128, 4)), (65, 128, 4))
    stored = abs(resample(measured, (128, 128, 4))).astype(np.float32)
    (stack,) = extract_training_stacks(Scan(voxels=stored, affine=oblique_affine()), name="scan")
    assert stack.shape == (4, 65, 128)
    expected = np.moveaxis(abs(measured), 2, 0)
    assert relative_error(stack * expected.max(), expected) < 0.03


def test_only_a_3d_scan_is_sliced_three_ways():
    voxels = head((40, 44, 36))
    shapes = [
        s.shape for s in extract_training_stacks(Scan(voxels=voxels, affine=np.eye(4)), name="scan")
    ]
    assert [shape[1:] for shape in shapes] == [(40, 44), (44, 36), (40, 36)]
    assert (
        len(
            list(extract_training_stacks(Scan(voxels=voxels, affine=oblique_affine()), name="scan"))
        )
        == 1
    )


def test_the_cache_is_reused_until_the_scan_changes(scans, tmp_path):
    path, loaded = scans / "0.nii.gz", []
    source = io.ScanSource("scan", path, lambda: loaded.append(path) or io.load(path))
    for _ in range(2):
        store = SliceStore(source, tmp_path / "cache")
    assert loaded == [path]
    truth = np.moveaxis(head() / head().max(), 2, 0)
    for drawn in store.draw_slices(8, StatelessRandomGenerator((0, 0))).numpy():
        assert min(relative_error(drawn, original) for original in truth) < 1e-3

    nib.save(nifti(head((40, 40, 2))), path)
    for changed in (path, head((40, 40, 2))):
        store = SliceStore(changed, tmp_path / "cache")
        assert store.draw_slices(1, StatelessRandomGenerator((0, 0))).shape == (1, 40, 40)


@pytest.mark.parametrize(
    ("convert", "has_neighbors"),
    [
        (np.asarray, True),
        (nifti, True),
        (lambda x: tf.data.Dataset.from_tensor_slices(np.moveaxis(x, 2, 0)), False),
    ],
    ids=["array", "nibabel", "dataset"],
)
def test_a_slab_holds_consecutive_slices_unless_they_are_independent(convert, has_neighbors):
    levels = np.arange(10, 16) / 15
    voxels = head((40, 44, 1)) * levels.astype(np.float32)
    store, flags = SliceStore(convert(voxels)), []
    padded = np.pad(levels, 4, "reflect")
    slabs = [padded[i - 2 * step :: step][:5] for i in range(4, 10) for step in (1, 2)]
    for seed in range(20):
        slab, flag = store.draw_slab(StatelessRandomGenerator((seed, 0)))
        assert slab.shape == (5, 40, 44)
        assert np.abs(slabs - slab.numpy().max((1, 2))).max(1).min() < 1e-3
        flags.append(bool(flag))
    assert set(flags) == {False, has_neighbors}


def test_patches_hold_the_neighbors_of_their_own_pixels_most_of_the_time():
    levels = np.float32([0.8, 1, 0.8, 1])
    options = {"factor": 1.1, "augmented": ["flip"], "batch_size": 256}
    inputs, targets = next(
        make_dataset(head((48, 56, 1)) * levels, patch_size=32, **options).as_numpy_iterator()
    )
    assert relative_error(inputs["image"], targets) < 0.1
    has_neighbors = inputs["has_neighbors"][:, 0] == 1
    assert 0.7 < has_neighbors.mean() < 0.95
    assert not inputs["neighbors"][~has_neighbors].any()
    image, neighbors = (inputs[name][has_neighbors] for name in ("image", "neighbors"))
    ratios = 1 + neighbors.sum((1, 2), keepdims=True) / image.sum((1, 2), keepdims=True)
    np.testing.assert_allclose(neighbors, image * (ratios - 1), atol=0.01)
    found = set(map(tuple, ratios[:, 0, 0].astype(float).round(2)))
    assert found == {(1, 0.8, 0.8, 1), (1, 1.25, 1.25, 1), (1, 1, 1, 1)}


def cut_small_patches(inputs, high_resolution):
    options = {"size": 16, "coverage": 0.05, "prepare": make_default_prepare(flips=True)}
    return cut_patches(inputs, high_resolution, rng=StatelessRandomGenerator((0, 0)), **options)


def test_patches_are_cut_from_the_whole_zero_filled_slice():
    high_resolution = np.moveaxis(head((45, 51, 1)), 2, 0)
    stored = acquire(high_resolution, (1, 15, 17))
    inputs, targets = cut_small_patches(model_inputs(stored, (45, 51)), high_resolution)
    scale = np.sum(stored**2) / np.sum(stored)
    windows = [
        np.lib.stride_tricks.sliding_window_view(np.pad(image[0], (0, 15), "wrap"), (16, 16))
        for image in (
            resample(resample(x, (1, 30, x.shape[2])).real, (1, 30, 34)).real
            for x in (high_resolution, stored)
        )
    ]
    for image, target in zip(inputs["image"][..., 0] * scale, targets[..., 0] * scale, strict=True):
        distance = abs(windows[0] - target.numpy()).max((2, 3))
        assert distance.min() < 0.01
        corner = np.unravel_index(distance.argmin(), distance.shape)
        np.testing.assert_allclose(image, windows[1][corner], atol=0.01)
        assert corner[0] % 2 == corner[1] % 2 == 0


def test_a_patch_knows_the_core_that_will_be_put_back():
    high_resolution = np.moveaxis(head((40, 40, 1)), 2, 0)
    stored = acquire(high_resolution, (1, 21, 40))
    core = cut_small_patches(model_inputs(stored, (40, 40)), high_resolution)[0]["core"][0]
    np.testing.assert_allclose(core, [9 * [1] + 7 * [0], 16 * [1]], atol=0.01)
    assert not np.any(
        cut_small_patches(model_inputs(stored, (40, 40), noise=1), high_resolution)[0]["core"]
    )


def test_mirrored_batches_keep_each_patch_with_its_target(scans):
    data = make_dataset(scans, patch_size=16, factor=1.1, augmented=["flip"])
    for inputs, targets in data.take(8):
        assert relative_error(inputs["image"].numpy(), targets.numpy()) < 0.1
    with pytest.raises(mrisr_tf.InputError, match="'warp'"):
        make_dataset(scans, augmented=["warp"])


def test_the_seed_fixes_the_batches(scans):
    first, again, other = (
        next(iter(make_dataset(scans, batch_size=3, seed=seed)))[0]["slices"] for seed in (1, 1, 2)
    )
    assert len(first) == 3
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_fixed_factor_without_augmentation_is_plain_truncation(scans):
    data = make_dataset(scans / "0.nii.gz", factor=4, augmented=False, with_truth=True)
    inputs, high_resolution = next(data.as_numpy_iterator())
    originals = np.moveaxis(head() / head().max(), 2, 0)
    assert min(relative_error(high_resolution[0], original) for original in originals) < 1e-3
    np.testing.assert_allclose(inputs["slices"], acquire(high_resolution, (2, 12, 14)), atol=1e-5)
    np.testing.assert_array_equal(inputs["truth"], high_resolution)


@pytest.mark.parametrize("fraction", [0, 1])
def test_thick_share_sets_how_many_acquisitions_have_a_slice_profile(scans, fraction):
    for inputs, high_resolution in (
        make_dataset(scans, thick_share=fraction).take(6).as_numpy_iterator()
    ):
        lines = inputs["row_response"].shape[1], inputs["column_response"].shape[1]
        # Only a slice profile reaches past the stored grid.
        assert np.greater(lines, inputs["slices"].shape[1:]).any() == bool(fraction)
        assert np.less_equal(lines, high_resolution.shape[1:]).all()


def test_a_whole_model_trains_with_stock_keras(scans):
    model = build_model(build_unet(widths=[8], blocks=[1]))
    data = mrisr_tf.data_pipeline.make_dataset(scans).take(4).cache()
    model.compile(keras.optimizers.Adam(2e-3), RootMeanSquare())
    losses = model.fit(data, epochs=8, verbose=0, shuffle=False).history["loss"]
    assert losses[-1] < 0.99 * losses[0]


def test_a_whole_model_trains_where_keras_would_pick_xla(scans):
    model = build_model(build_unet(widths=[8], blocks=[1]))
    with pytest.warns(UserWarning, match="jit_compile"):
        model.compile("adam", RootMeanSquare(), jit_compile=True)
    assert model.train_on_batch(*next(iter(make_dataset(scans, factor=3)))) > 0


@pytest.mark.parametrize(
    "option",
    [
        *({"thick_share": value} for value in (-0.1, 30, np.nan)),
        *({name: value} for name in ("batch_size", "patch_size") for value in (0, -1, 2.5)),
        {"factor": 1},
    ],
    ids=str,
)
def test_an_invalid_option_is_named(option):
    with pytest.raises(mrisr_tf.InputError, match=f"{next(iter(option))} must be"):
        make_dataset(head(), **option)


def test_keras_warns_of_an_unused_truth_but_not_of_unused_network_inputs(recwarn):
    inputs, target = next(iter(make_dataset(head(), patch_size=8, factor=2, augmented=False)))
    network = build_unet(widths=[2], blocks=[0], context=False)
    network(inputs)
    network({**inputs, "truth": target})
    (message,) = (str(x.message) for x in recwarn if "Ignored fields" in str(x.message))
    assert "'truth'" in message


def test_a_blank_scan_is_named(scans):
    nib.save(nifti(np.zeros((40, 40, 3), np.float32)), scans / "blank.nii")
    with pytest.raises(mrisr_tf.InputError, match=r"blank\.nii is blank"):
        make_dataset(scans)
