"""One training run, from scans to a model directory."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mrisr_tf import io
from mrisr_tf.data_pipeline.slice_store import SliceStore, hash_scan
from mrisr_tf.errors import InputError, MrisrError
from mrisr_tf.export import save_model, to_tflite
from mrisr_tf.models.signatures import make_signatures
from mrisr_tf.presets.model_directory import ModelDirectory
from mrisr_tf.presets.recipe import Recipe, choose_recipe
from mrisr_tf.training.building import (
    Feed,
    build_feed,
    build_initial_model,
    build_trainer,
    check_recipe_compatibility,
)
from mrisr_tf.training.callbacks import WarmUpAndDecay
from mrisr_tf.training.checkpoint import STATE_FILE, Checkpoint, RunState
from mrisr_tf.training.dashboard import Dashboard
from mrisr_tf.training.distribution import (
    adapt_to_workers,
    choose_strategy,
    is_chief,
    translate_worker_errors,
)
from mrisr_tf.training.progress import ProgressReporter, print_progress
from mrisr_tf.training.run_directory import LOG_DIRECTORY, lock_run_directory
from mrisr_tf.training.validation import FACTORS, ValidationGain, split_subjects

# Trained models gain 1 to 3 dB.
_MIN_USEFUL_GAIN_DB = 0.1


def train(
    scans: Any,
    run: io.PathLike,
    *,
    recipe: Recipe | io.PathLike | None = None,
    start: Any = None,
    minutes: float | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    strategy: tf.distribute.Strategy | None = None,
    verbose: bool = True,
) -> RunState:
    """Train a model, and save the weights that validate best. The same call resumes a stopped run.

    Args:
        scans: High-resolution scans, in any form that `make_dataset` takes.
        run: The model directory to write.
        recipe: A `Recipe`, a recipe's name or a TOML file.
        start: A model to fine-tune, which is left unchanged.
        minutes: A limit on the time spent in `fit`, into which the schedule is compressed.
        callbacks: Further Keras callbacks.
        strategy: By default the cluster in `TF_CONFIG`, else every GPU.
        verbose: Print the progress to stderr.

    Returns:
        The epoch counts, and the validation gains before and after.

    Raises:
        InputError: A scan or an argument is invalid.
        MrisrError: Training diverged, or a new model never validated better than untrained.

    Example:
        >>> train("scans/", "tuned/", start="fast", minutes=5).best_gain_db
    """
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"minutes must be a number above 0; got {minutes}.")
    recipe = choose_recipe(recipe, start=start)
    sources = {Path(source.name): source for source in io.list_sources(scans)}
    training, validation = split_subjects(
        list(sources), fraction=recipe.validation_share, seed=recipe.seed
    )
    strategy = strategy or choose_strategy()
    keras.utils.set_random_seed(recipe.seed)
    model = build_initial_model(recipe, start)
    check_recipe_compatibility(model, recipe)
    if isinstance(start, keras.Model) or str(start).endswith(".keras"):
        # Refuses now a network that could not be saved at the end.
        to_tflite(model, {"full": make_signatures(model)["full"]})

    with ExitStack() as stack, translate_worker_errors():
        stack.callback(model.set_weights, model.get_weights())
        # Other workers need a directory for their slices too, but must not touch the chief's.
        path = Path(run if is_chief() else stack.enter_context(tempfile.TemporaryDirectory()))
        work = stack.enter_context(
            lock_run_directory(
                ModelDirectory(path),
                recipe=recipe,
                training=training,
                validation=validation,
                image_hashes=[hash_scan(x.load()) for x in sources.values() if not x.path],
                start=None if start is None else model,
            )
        )
        store = SliceStore([sources[name] for name in training], work / "slices")
        gain = ValidationGain(
            model,
            [sources[name] for name in validation],
            factors=[recipe.factor] if recipe.factor else FACTORS,
            thick_share=0.0 if recipe.factor else recipe.thick_share,
        )
        if verbose:
            print_progress(_describe_split(training, validation))
        with strategy.scope():
            trainer = build_trainer(model, recipe, store)
        adapt_to_workers(trainer)

        checkpoint = Checkpoint(work, trainer, score=lambda copy: gain.measure(copy)["val_gain_db"])
        checkpoint.copy_from_chief()
        state = checkpoint.state
        checkpoint.schedule = schedule = WarmUpAndDecay(
            learning_rate=recipe.learning_rate,
            steps=recipe.epochs * recipe.steps_per_epoch,
            decay_share=recipe.decay_share,
            seconds=minutes and 60 * minutes,
            seconds_spent=state.seconds,
        )
        feed = _distribute_feed(strategy, model, recipe, store, schedule, epoch=state.epoch)
        monitors = [
            gain,
            Dashboard(path / LOG_DIRECTORY, gain, settings=asdict(recipe)),
            checkpoint,
        ]
        if verbose:
            monitors.append(ProgressReporter(schedule, checkpoint))
        trainer.fit(
            feed.data,
            initial_epoch=state.epoch,
            epochs=recipe.epochs,
            steps_per_epoch=recipe.steps_per_epoch,
            callbacks=[schedule, *feed.callbacks, *monitors, *callbacks],
            shuffle=False,
            verbose=0,
        )
        divergence = checkpoint.diverged_epoch and (
            f"Training diverged in epoch {checkpoint.diverged_epoch}; lower learning_rate from "
            f"{recipe.learning_rate:g}."
        )
        if start is None and state.best_epoch == 0:
            (work / STATE_FILE).unlink()  # Another run may then begin in this directory.
            cause = divergence or (
                f"After {schedule.step} steps, no epoch validated better than the untrained "
                f"network's {state.start_gain_db:+.2f} dB; train for longer, or check {path}/logs."
            )
            raise MrisrError(f"{cause} No model was saved.")
        if is_chief():
            checkpoint.load_epoch(state.best_epoch)
            model.get_layer("network").set_weights(trainer.get_weights())
            save_model(model, path, training=asdict(state))
    if verbose and start is None and state.best_gain_db < state.start_gain_db + _MIN_USEFUL_GAIN_DB:
        print_progress(
            f"Warning: after {schedule.step} steps the model gains under {_MIN_USEFUL_GAIN_DB} dB "
            "more than an untrained one; train for longer."
        )
    if divergence:
        raise MrisrError(f"{divergence} {run} holds the best weights from before then.")
    return state


def _describe_split(training: Sequence[Path], validation: Sequence[Path]) -> str:
    if training == validation:
        return "Training and validating on one scan, which overstates the gain."
    return f"Training on {len(training)} and validating on {len(validation)} of the scans."


def _distribute_feed(
    strategy: tf.distribute.Strategy,
    model: keras.Model,
    recipe: Recipe,
    store: SliceStore,
    schedule: WarmUpAndDecay,
    *,
    epoch: int,
) -> Feed:
    """The feed from `epoch` on. Each device takes a part of a batch, and each worker own seeds."""
    callbacks = []

    def make_batches(context: tf.distribute.InputContext) -> tf.data.Dataset:
        batch_size = -(-recipe.batch_size // context.num_replicas_in_sync)
        worker = recipe.seed * context.num_input_pipelines + context.input_pipeline_id
        feed = build_feed(
            model,
            replace(recipe, batch_size=batch_size),
            store,
            seed=worker * recipe.epochs + epoch,
            get_epoch=schedule.get_scheduled_epoch,
        )
        callbacks.extend(feed.callbacks)
        return feed.data

    return Feed(strategy.distribute_datasets_from_function(make_batches), callbacks)
