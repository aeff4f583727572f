"""`tf.data` datasets of training pairs."""

import math
import warnings
from collections.abc import Collection
from numbers import Integral
from typing import Any

import tensorflow as tf

from mrisr_tf import io
from mrisr_tf._utils.cpus import count_usable_cpus
from mrisr_tf.data_pipeline.augment import augment_slices, select_augmentations
from mrisr_tf.data_pipeline.masks import simulate_filled_mask
from mrisr_tf.data_pipeline.patches import Pair, cut_patches, mirror_batch
from mrisr_tf.data_pipeline.protocols import draw_protocol, make_plain_protocol
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.data_pipeline.scanner import simulate_acquisition
from mrisr_tf.data_pipeline.slice_store import SliceStore
from mrisr_tf.errors import InputError
from mrisr_tf.layers import Prepare
from mrisr_tf.layers.prepare import CONTEXT_SHAPES, NETWORK_SHAPES
from mrisr_tf.models.method import make_default_prepare
from mrisr_tf.presets.recipe import Recipe

# More patches from each slice save simulating, and the shuffle then separates them.
_COVERAGE = 2.0
_MAX_SHUFFLED_SLICES, _TYPICAL_SLICE_PIXELS = 100, 256 * 256
_MASK_PROBABILITY = 0.06
# Patches hold every input that a network may name, and Keras warns of those that it does not.
_NETWORK_INPUT_PATTERN = "|".join(NETWORK_SHAPES | CONTEXT_SHAPES)
_UNUSED_INPUTS_WARNING = rf".*Ignored fields: ('({_NETWORK_INPUT_PATTERN})'(, )?)+\.$"


def make_dataset(
    scans: Any,
    *,
    patch_size: int | None = None,
    batch_size: int | None = None,
    seed: int | tf.Tensor = 0,
    cache: io.PathLike | None = None,
    factor: float | None = None,
    thick_share: float = Recipe.thick_share,
    augmented: bool | Collection[str] = True,
    prepare: Prepare | None = None,
    with_neighbors: bool = True,
    with_truth: bool = False,
    with_core: bool = False,
) -> tf.data.Dataset:
    """Make an endless, shuffled dataset of augmented slices, each under a random acquisition.

    Args:
        scans: High-resolution scans, one or a sequence: files, directories, nibabel images,
            (x, y, z) arrays, HDF5 stacks, or a finite `tf.data.Dataset` of (row, column) slices.
            An array is sliced along z alone.
        patch_size: The side of square patches for a model's network, which trains much faster
            than the whole model does on whole slices.
        batch_size: By default 16 patches or 2 slices.
        seed: Fixes the batches.
        cache: The directory that keeps the slices between runs; by default a temporary one.
        factor: Replaces the random acquisitions with plain truncation by this factor.
        thick_share: The fraction of the acquisitions that have thick slices.
        augmented: Whether to augment, or the names of the augmentations to use.
        prepare: The model's `prepare` layer, if it is not the default of `build_model`.
        with_neighbors: Fill the `neighbors` of most patches. Without it they are zero, and
            simulating is faster.
        with_truth: Repeat the target among the inputs as `truth`, for a `KernelLoss`.
        with_core: Add `truth` and `core` to the inputs of patches, for a `CoreDiscount`.

    Returns:
        Batches of (inputs, target). `fit` needs `steps_per_epoch` with them.

    Raises:
        InputError: A scan or an argument is invalid.

    Example:
        >>> network.fit(make_dataset("scans/", patch_size=64), steps_per_epoch=100)
    """
    if factor is not None and not 1 < factor < math.inf:
        raise InputError(f"factor must be a number above 1; got {factor}.")
    if not 0 <= thick_share <= 1:
        raise InputError(f"thick_share must be between 0 and 1; got {thick_share}.")
    for name, count in {"patch_size": patch_size, "batch_size": batch_size}.items():
        if count is not None and not (isinstance(count, Integral) and count >= 1):
            raise InputError(f"{name} must be an integer of at least 1; got {count!r}.")
    warnings.filterwarnings("ignore", _UNUSED_INPUTS_WARNING)
    augmentations = select_augmentations(augmented)
    store = scans if isinstance(scans, SliceStore) else SliceStore(scans, cache)
    prepare = prepare or make_default_prepare()

    @tf.autograph.experimental.do_not_convert
    def draw_pair(index: tf.Tensor) -> Pair:
        rng = _make_generator(2 * seed, index)
        thick = rng.bernoulli(thick_share if factor is None else 0.0)
        has_neighbors = None
        if patch_size and with_neighbors and prepare.context:
            slices, has_neighbors = store.draw_slab(rng, side_views=thick)
        else:
            slices = store.draw_slices(1 if patch_size else batch_size or 2, rng, side_views=thick)
        inputs, target = _simulate_pair(slices, rng.draw_seed(), thick, factor, augmentations)
        if patch_size:
            inputs, target = cut_patches(
                inputs,
                target,
                size=patch_size,
                coverage=_COVERAGE,
                rng=rng,
                prepare=prepare,
                has_neighbors=has_neighbors,
            )
        omitted = {"core": not with_core, "phase": not with_truth}  # Only loss layers read them.
        return {name: x for name, x in inputs.items() if not omitted.get(name)}, target

    @tf.autograph.experimental.do_not_convert
    def finish_batch(index: tf.Tensor, batch: Pair) -> Pair:
        if patch_size and "flip" in augmentations:
            batch = mirror_batch(batch, _make_generator(-1 - seed, index))
        inputs, target = batch
        return ({**inputs, "truth": target} if with_truth or with_core else inputs), target

    data = tf.data.Dataset.counter().map(draw_pair, count_usable_cpus())
    if patch_size:
        pixels = min(store.slice_count, _MAX_SHUFFLED_SLICES) * _TYPICAL_SLICE_PIXELS * _COVERAGE
        buffer_size = math.ceil(pixels / patch_size**2)
        data = data.unbatch().shuffle(buffer_size, 1, reshuffle_each_iteration=False)
        data = data.batch(batch_size or 16, drop_remainder=True)
    return disable_autotuning(data.enumerate().map(finish_batch).prefetch(4))


def disable_autotuning(data: tf.data.Dataset) -> tf.data.Dataset:
    """Return `data` without the autotuner, which in TensorFlow 2.22 can hang the end of `fit`."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return data.with_options(options)


def _make_generator(seed: int | tf.Tensor, index: tf.Tensor) -> StatelessRandomGenerator:
    return StatelessRandomGenerator(tf.stack([tf.cast(seed, tf.int64), index]))


# Tracing this takes seconds, so the datasets of one process share it.
@tf.function(autograph=False, reduce_retracing=True)
def _simulate_pair(
    slices: tf.Tensor,
    seed: tf.Tensor,
    thick: tf.Tensor,
    factor: float | None,
    augmentations: dict[str, float],
) -> Pair:
    rng = StatelessRandomGenerator(seed)
    target = augment_slices(slices, rng, augmentations)
    shape = tf.shape(target)[1:]
    if factor is not None:
        return simulate_acquisition(target, make_plain_protocol(shape, float(factor))), target
    protocol = draw_protocol(shape, StatelessRandomGenerator(rng.draw_seed()), thick=thick)
    pair = simulate_acquisition(target, protocol, rng.draw_seed()), target
    is_masked = rng.bernoulli(_MASK_PROBABILITY)
    masked: Pair = tf.cond(is_masked, lambda: simulate_filled_mask(pair, rng), lambda: pair)
    return masked
