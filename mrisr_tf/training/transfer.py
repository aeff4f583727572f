"""Transfer learning: start from a model, freeze, unfreeze by stages, and swap the training set."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mrisr_tf.data_pipeline.dataset import disable_autotuning
from mrisr_tf.errors import InputError
from mrisr_tf.layers.prepare_options import iterate_layers
from mrisr_tf.models import load_model


class StartFrom(keras.callbacks.Callback):
    """Begin with the weights of `source`, unless `fit` resumes with an `initial_epoch`.

    Args:
        source: A network, or anything that `load_model` takes.

    Example:
        >>> network.fit(..., callbacks=[StartFrom("fast")])
    """

    def __init__(self, source: str | os.PathLike[str] | keras.Model) -> None:
        super().__init__()
        self.source = source if isinstance(source, keras.Model) else load_model(source)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch > 0:
            return
        weights = self.source.get_weights()
        if [x.shape for x in weights] != [tuple(x.shape) for x in self.model.weights]:
            raise InputError(
                "The model to start from has other layers or widths than the one in training; "
                "build both alike."
            )
        self.model.set_weights(weights)


class FreezeAndThaw(keras.callbacks.Callback):
    """Freeze the layers of all `stages` at epoch `freeze_at`, then unfreeze one every few epochs.

    List it after the callbacks that set or read the learning rate, such as Keras's `TensorBoard`.
    It logs `frozen_layer_count` and the `learning_rate` in use. When `fit` ends, every stage is
    trainable again.

    Args:
        stages: Lists of layer names; by default the encoder's levels, deepest first.
        thaw_every: The epochs until each further stage is unfrozen.
        freeze_at: The epochs before freezing.
        thaw_rate: What multiplies the learning rate once the first stage is unfrozen.
        get_epoch: Maps the epoch of `fit` to that of this schedule, as
            `WarmUpAndDecay.get_scheduled_epoch` does under a time limit.

    Example:
        >>> network.fit(..., callbacks=[StartFrom("fast"), FreezeAndThaw(thaw_every=2)])
    """

    def __init__(
        self,
        stages: Sequence[Sequence[str]] | None = None,
        *,
        thaw_every: int,
        freeze_at: int = 0,
        thaw_rate: float = 0.3,
        get_epoch: Callable[[int], int] = int,
    ) -> None:
        super().__init__()
        if thaw_every < 1:
            raise InputError(f"thaw_every must be at least 1 epoch; got {thaw_every}.")
        self.stages = stages
        self.thaw_every = thaw_every
        self.freeze_at = freeze_at
        self.thaw_rate = thaw_rate
        self.get_epoch = get_epoch

    def on_train_begin(self, logs: Any = None) -> None:
        layers = {layer.name: layer for layer in iterate_layers(self.model)}
        stages = _find_encoder_stages(self.model) if self.stages is None else self.stages
        unknown = [name for stage in stages for name in stage if name not in layers]
        if unknown or not stages:
            raise InputError(
                f"The model has no layer {(unknown or ['encoder0'])[0]!r} to freeze; give stages "
                "as lists of its layers' names."
            )
        has_schedule = isinstance(self.model.optimizer.get_config().get("learning_rate"), dict)
        if has_schedule and self.thaw_rate != 1:
            raise InputError(
                "A learning-rate schedule cannot be lowered by thaw_rate; give the optimizer a "
                "number, or pass thaw_rate=1."
            )
        self._layers = [[layers[name] for name in stage] for stage in stages]
        self._set_frozen_from(len(stages))
        # An optimizer takes no new variables later, so it must meet them all before any freezes.
        if not self.model.optimizer.built:
            with self.model.distribute_strategy.scope():
                self.model.optimizer.build(self.model.trainable_variables)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        elapsed = self.get_epoch(epoch) - self.freeze_at
        unfrozen_count = elapsed // self.thaw_every
        self._is_rate_lowered = unfrozen_count > 0 and self.thaw_rate != 1
        self._lowered_rate: float | None = None
        self._set_frozen_from(unfrozen_count if elapsed >= 0 else len(self._layers))

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Another callback may set the rate before each step, or only between epochs.
        if self._is_rate_lowered and self._read_rate() != self._lowered_rate:
            self.model.optimizer.learning_rate = self._read_rate() * self.thaw_rate
            self._lowered_rate = self._read_rate()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["frozen_layer_count"] = sum(not x.trainable for stage in self._layers for x in stage)
        logs["learning_rate"] = self._lowered_rate or self._read_rate()
        if self._is_rate_lowered:
            self.model.optimizer.learning_rate = self._read_rate() / self.thaw_rate

    def on_train_end(self, logs: Any = None) -> None:
        self._set_frozen_from(len(self._layers))

    def _read_rate(self) -> float:
        return float(self.model.optimizer.learning_rate)

    def _set_frozen_from(self, first: int) -> None:
        changed = False
        for index, stage in enumerate(self._layers):
            for layer in stage:
                changed |= layer.trainable != (index < first)
                layer.trainable = index < first
        if changed:  # The traced step holds its list of variables, and ignores the flags.
            self.model.make_train_function(force=True)


class SwapTrainingSet(keras.callbacks.Callback):
    """Train on one set of `steps` batches, and swap it for the next every `period` epochs.

    Args:
        source: Gives the sets in turn, and restarts if it ends. One set is held in memory.
        steps: The batches in a set.
        period: The epochs on each set.
        seed: Fixes the order of batches within an epoch.
        get_epoch: As for `FreezeAndThaw`.

    Example:
        >>> swap = SwapTrainingSet(patches, steps=80, period=500)
        >>> network.fit(swap.dataset, epochs=3000, steps_per_epoch=80, callbacks=[swap])
    """

    def __init__(
        self,
        source: tf.data.Dataset,
        *,
        steps: int,
        period: int,
        seed: int = 0,
        get_epoch: Callable[[int], int] = int,
    ) -> None:
        super().__init__()
        if min(steps, period) < 1:
            raise InputError(f"steps and period must be at least 1; got {steps} and {period}.")
        self.steps = steps
        self.period = period
        self.get_epoch = get_epoch
        self._source = iter(source.repeat())
        self._rng = np.random.default_rng(seed)
        self._load_next_set()
        self._period_index: int | None = None
        self._order = self._iterate_shuffled()
        self._specs = source.element_spec
        # `from_generator` would retune the whole process's allocator, and slow every step.
        fetch = tf.autograph.experimental.do_not_convert(lambda _: self._fetch_batch())
        self.dataset = disable_autotuning(tf.data.Dataset.counter().map(fetch))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        period_index = self.get_epoch(epoch) // self.period
        if self._period_index not in (None, period_index):
            self._load_next_set()
        self._period_index = period_index

    def _load_next_set(self) -> None:
        self._batches = [next(self._source) for _ in range(self.steps)]

    def _iterate_shuffled(self) -> Iterator[list[tf.Tensor]]:
        while True:
            for index in self._rng.permutation(self.steps):
                yield tf.nest.flatten(self._batches[index])

    def _fetch_batch(self) -> Any:
        """The next batch, read when its step asks for it: no old one leaks into a new period."""
        specs = tf.nest.flatten(self._specs)
        values = tf.py_function(lambda: next(self._order), [], [spec.dtype for spec in specs])
        shaped = [tf.ensure_shape(x, spec.shape) for x, spec in zip(values, specs, strict=True)]
        return tf.nest.pack_sequence_as(self._specs, shaped)


def _find_encoder_stages(model: keras.Model) -> list[list[str]]:
    """Return the layer names of each level of a U-Net's encoder, deepest first."""
    levels: dict[int, list[str]] = {}
    for name in (layer.name for layer in iterate_layers(model)):
        if found := re.match(r"encoder(\d+)|stem", name):
            levels.setdefault(int(found[1] or 0), []).append(name)
    return [levels[depth] for depth in sorted(levels, reverse=True)]
