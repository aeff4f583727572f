"""Training on several GPUs, or on several machines."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mrisr_tf.errors import InputError, MrisrError


def choose_strategy() -> tf.distribute.Strategy:
    """The cluster in `TF_CONFIG`, else every GPU. Call it before TensorFlow has run anything."""
    if _read_cluster_task():
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def is_chief() -> bool:
    """Whether this process is the one that writes. Without a cluster, it is."""
    task = _read_cluster_task()
    return task is None or task[0] == task[1]


def broadcast_from_chief(values: Any, strategy: tf.distribute.Strategy) -> np.ndarray:
    """The chief's `values`. Every worker must call this at the same point, with the same shape."""
    if not _is_multi_worker(strategy):
        return np.asarray(values)
    local = tf.cast(np.asarray(values), tf.float64)
    per_replica = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.zeros_like(local) if replica.replica_id_in_sync_group else local
    )
    return np.asarray(strategy.reduce("SUM", per_replica, axis=None))


def adapt_to_workers(model: keras.Model) -> None:
    """Let `fit` run under `MultiWorkerMirroredStrategy`, on a model compiled in its scope.

    Keras 3 fails there twice: it averages a nested batch over the workers to build the model, and
    it averages scalar logs along an axis. Under any other strategy this does nothing.

    Example:
        >>> adapt_to_workers(model)
        >>> model.fit(...)
    """
    if _is_multi_worker(model.distribute_strategy):
        step = model.train_step
        model._maybe_symbolic_build = lambda **_: None
        model.train_step = lambda batch: keras.tree.map_structure(
            lambda value: tf.reshape(value, [1]), step(batch)
        )


@contextmanager
def translate_worker_errors() -> Iterator[None]:
    """Raise the loss of another worker as an `MrisrError`."""
    try:
        yield
    except tf.errors.UnavailableError as error:
        raise MrisrError(
            "Another worker stopped or cannot be reached; start them all again to resume."
        ) from error


def _is_multi_worker(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def _read_cluster_task() -> tuple[str, str] | None:
    """The addresses of this process and of the chief, if `TF_CONFIG` names a cluster."""
    if not os.environ.get("TF_CONFIG"):
        return None
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        if not jobs:
            return None
        trainers = {job: jobs[job] for job in ("chief", "worker") if job in jobs}
        return trainers[resolver.task_type][resolver.task_id], next(iter(trainers.values()))[0]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            "TF_CONFIG must be JSON whose task is the chief or a worker of its cluster; "
            "correct it, or unset it to train on this machine alone."
        ) from error
