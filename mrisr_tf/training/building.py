"""From a recipe to what `fit` needs: a model, its trainer, its data and its callbacks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from mrisr_tf.data_pipeline import make_dataset
from mrisr_tf.data_pipeline.dataset import disable_autotuning
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.data_pipeline.slice_store import SliceStore
from mrisr_tf.errors import InputError
from mrisr_tf.kernels import truncation_kernel
from mrisr_tf.layers import CoreDiscount
from mrisr_tf.layers.prepare_options import MAX_UPSAMPLING_FACTOR, get_prepare_options
from mrisr_tf.losses import RootMeanSquare
from mrisr_tf.models import (
    build_model,
    build_paper_unet,
    build_unet,
    load_model,
    with_kernel_loss,
)
from mrisr_tf.models.method import describe_model
from mrisr_tf.models.unet import copy_into_deeper
from mrisr_tf.presets.recipe import EDGE_CHANNELS, Recipe
from mrisr_tf.training.optimizer import ConvolutionMuon
from mrisr_tf.training.precision import clone_for_training
from mrisr_tf.training.transfer import FreezeAndThaw, SwapTrainingSet

_KERNEL_SLICE_COUNT = 16
_DEFAULT_KERNEL_FACTOR = 2


class Feed(NamedTuple):
    """Endless batches, and the recipe's callbacks. List those after the learning rate's."""

    data: tf.data.Dataset
    callbacks: list[keras.callbacks.Callback]


def build_untrained_model(recipe: Recipe) -> keras.Model:
    """Return the whole model that `recipe` describes, with random weights."""
    mixing = recipe.network == "mixing"
    if recipe.network == "paper":
        network = build_paper_unet(
            widths=recipe.widths,
            channels=EDGE_CHANNELS.get(recipe.edges, 1),
            head="linear" if recipe.linear_head or recipe.edges in ("real", "complex") else "relu",
        )
    else:
        network = build_unet(
            widths=recipe.widths,
            blocks=recipe.blocks,
            mixing=mixing,
            context=mixing and recipe.context and recipe.edges == "none",
        )
    return build_model(
        network,
        multiple=recipe.multiple,
        most_factor=MAX_UPSAMPLING_FACTOR if mixing else None,
        context=recipe.context,
        flips=recipe.flips,
        edges=recipe.edges,
        core_share=recipe.core_share,
    )


def build_initial_model(recipe: Recipe, start: Any) -> keras.Model:
    """Return what a run of `recipe` begins with: a new model, `start`, or one grown from it."""
    if start is None:
        return build_untrained_model(recipe)
    if not recipe.grow:
        return load_model(start)
    shallow, model = load_model(start), build_untrained_model(recipe)
    if (edges := get_prepare_options(shallow).edges) != recipe.edges:
        raise InputError(f"The model to grow has edges = {edges!r}; give the recipe the same.")
    copy_into_deeper(shallow.get_layer("network"), model.get_layer("network"))
    return model


def check_recipe_compatibility(model: keras.Model, recipe: Recipe) -> None:
    """Raise `InputError` if `recipe` contradicts the `prepare` layer of `model`."""
    prepare = get_prepare_options(model)
    if recipe.edges not in ("none", prepare.edges):
        raise InputError(
            f"The recipe has edges = {recipe.edges!r}, but the model to fine-tune has "
            f"{prepare.edges!r}; train it from scratch instead."
        )
    if recipe.flips and not prepare.flips:
        raise InputError(
            "The recipe has flips, but the model to fine-tune has none; add grow = true, or set "
            "flips = false."
        )
    if recipe.patch_size % prepare.multiple:
        raise InputError(
            f"This model needs a patch_size that is a multiple of {prepare.multiple}; "
            f"got {recipe.patch_size}."
        )


def build_trainer(model: keras.Model, recipe: Recipe, store: SliceStore) -> keras.Model:
    """Return a compiled copy of the network of `model`, with the losses of `recipe` after it.

    It logs `pixel_loss` and `kernel_loss`, whose kernel is fitted on `store`. Its weights are the
    network's, in the same order, and its optimizer is built. Its `save` writes the whole model.
    """
    network = model.get_layer("network")
    trainer = with_kernel_loss(
        clone_for_training(network),
        fit_recipe_kernel(recipe, store, model),
        weight=recipe.kernel_weight,
        phased=get_prepare_options(model).edges == "magnitude",
    )
    if _is_discounted(model, recipe):
        inputs = trainer.input | {"core": keras.Input((2, None), name="core")}
        discount = CoreDiscount(weight=recipe.acquired_kspace_weight)
        trainer = keras.Model(inputs, discount([trainer.output, inputs["truth"], inputs["core"]]))
    optimizer = ConvolutionMuon(recipe.learning_rate, weight_decay=recipe.weight_decay)
    pixel_loss = keras.metrics.MeanMetricWrapper(RootMeanSquare(reduction=None), name="pixel_loss")
    trainer.compile(optimizer, RootMeanSquare(), metrics=[pixel_loss])
    optimizer.build(trainer.trainable_variables)

    def save_whole_model(*arguments: Any, **options: Any) -> None:
        network.set_weights(trainer.get_weights())
        model.save(*arguments, **options)

    # What `ModelCheckpoint` calls. The trainer has no `prepare`, and may be in bfloat16.
    trainer.save = save_whole_model
    return trainer


def build_feed(
    model: keras.Model,
    recipe: Recipe,
    store: SliceStore,
    *,
    seed: int,
    get_epoch: Callable[[int], int] = int,
) -> Feed:
    """Return what the trainer of `model` is fitted on.

    Args:
        model: The whole model.
        recipe: The settings of the data and of the transfer callbacks.
        store: The training slices.
        seed: That of the first epoch. Each further epoch takes the next.
        get_epoch: Maps the epoch of `fit` to that of the transfer callbacks.
    """

    @tf.autograph.experimental.do_not_convert
    def make_batches(seed: int | tf.Tensor) -> tf.data.Dataset:
        return make_dataset(
            store,
            patch_size=recipe.patch_size,
            batch_size=recipe.batch_size,
            seed=seed,
            factor=recipe.factor or None,
            thick_share=recipe.thick_share,
            augmented=recipe.augment,
            prepare=model.get_layer("prepare"),
            with_neighbors=describe_model(model).uses_neighbors,
            with_truth=True,
            with_core=_is_discounted(model, recipe),
        )

    steps = recipe.steps_per_epoch
    callbacks: list[keras.callbacks.Callback] = []
    if recipe.swap_every:
        swap = SwapTrainingSet(
            make_batches(seed),
            steps=steps,
            period=recipe.swap_every,
            seed=seed,
            get_epoch=get_epoch,
        )
        data, callbacks = swap.dataset, [swap]
    else:
        # An epoch does not depend on those before it, so a resumed run sees the same batches.
        make_epoch = tf.autograph.experimental.do_not_convert(lambda x: make_batches(x).take(steps))
        data = disable_autotuning(tf.data.Dataset.counter(seed).flat_map(make_epoch))
    if recipe.thaw_every:
        callbacks.append(
            FreezeAndThaw(
                freeze_at=recipe.freeze_at,
                thaw_every=recipe.thaw_every,
                thaw_rate=recipe.thaw_rate,
                get_epoch=get_epoch,
            )
        )
    return Feed(data, callbacks)


def _is_discounted(model: keras.Model, recipe: Recipe) -> bool:
    # An edge-to-edge network does not predict the acquired k-space in the first place.
    return recipe.acquired_kspace_weight < 1 and get_prepare_options(model).edges == "none"


def fit_recipe_kernel(recipe: Recipe, store: SliceStore, model: keras.Model) -> np.ndarray:
    """Fit the kernel of `recipe` on slices of `store`: a band-pass if `model` has `edges`."""
    prepare = get_prepare_options(model)
    seeds = (tf.constant([recipe.seed, index]) for index in range(_KERNEL_SLICE_COUNT))
    factor = recipe.factor or _DEFAULT_KERNEL_FACTOR
    return truncation_kernel(
        (store.draw_slices(1, StatelessRandomGenerator(seed))[0].numpy() for seed in seeds),
        factor=min(factor, prepare.most_factor or factor),  # That of the network's grid.
        size=min(recipe.kernel_size, recipe.patch_size - 1 | 1),
        core_share=prepare.core_share,
    )
