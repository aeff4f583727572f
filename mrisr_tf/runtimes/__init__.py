"""LiteRT, Keras and TF-Serving behind one small interface."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from mrisr_tf._utils.log_suppression import import_tensorflow
from mrisr_tf.errors import InputError
from mrisr_tf.presets.model_directory import ModelDirectory, find_model
from mrisr_tf.runtimes.base import Device, Runtime
from mrisr_tf.runtimes.litert import LiteRtRuntime

__all__ = ["Device", "Runtime", "hash_model_file", "open_runtime"]


def open_runtime(
    model: Any, *, threads: int | None = None, device: Device | None = None
) -> Runtime:
    """Open a model once, for many calls. The last few opened by name are cached.

    Args:
        model: A preset or a model directory, which runs on LiteRT; or a `.keras` file or a
            `keras.Model`, which runs on TensorFlow. An open runtime is returned as it is.
        threads: The number of CPUs to use. The default is all.
        device: "gpu" runs any model on TensorFlow. With None, TensorFlow takes any GPU.

    Returns:
        A runtime, which `upscale` and `evaluate` take as a model.

    Example:
        >>> runtime = open_runtime(keras_model)
        >>> results = [mrisr_tf.upscale(image, model=runtime) for image in images]
    """
    if threads is not None and threads < 1:
        raise InputError(f"The number of threads must be at least 1; got {threads}.")
    if isinstance(model, Runtime):
        return model
    if not isinstance(model, str | os.PathLike):
        return _open_keras(model, threads, device)
    path = find_model(model)
    if isinstance(path, ModelDirectory):
        path = path.keras_file if device == "gpu" else path.tflite_file
    return _open_file(path.absolute(), threads, device, hash_model_file(path))


def hash_model_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(f"{path} is missing or damaged; copy it again.") from error


@lru_cache(maxsize=4)
def _open_file(path: Path, threads: int | None, device: Device | None, digest: str) -> Runtime:
    if path.suffix == ".tflite":
        return LiteRtRuntime(path, ModelDirectory(path.parent).read_spec(), threads=threads)
    return _open_keras(path, threads, device)


def _open_keras(model: Any, threads: int | None, device: Device | None) -> Runtime:
    import_tensorflow()
    from mrisr_tf.runtimes.keras import KerasRuntime

    return KerasRuntime(model, threads=threads, device=device)
