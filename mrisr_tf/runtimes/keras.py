"""Running a Keras model on TensorFlow, on the CPU or on a GPU."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from mrisr_tf.errors import InputError
from mrisr_tf.models import load_model
from mrisr_tf.models.method import describe_model
from mrisr_tf.models.signatures import get_input_specs, make_part_signatures, make_signatures
from mrisr_tf.runtimes import tiled
from mrisr_tf.runtimes.base import (
    Device,
    Settings,
    Signature,
    count_slice_pixels,
    resolve_signature,
    split_batches,
)
from mrisr_tf.runtimes.numpy_parts import NumpyParts
from mrisr_tf.scan import Voxels

_PIXELS_PER_BATCH = 8 * 256 * 256


class KerasRuntime:
    """`model` is whatever `load_model` takes. With no `device`, a GPU is taken if there is one."""

    def __init__(
        self, model: Any, *, threads: int | None = None, device: Device | None = None
    ) -> None:
        if threads:
            with suppress(RuntimeError):  # Once TensorFlow has run anything, its pool is fixed.
                tf.config.threading.set_intra_op_parallelism_threads(threads)
        gpus = [] if device == "cpu" else tf.config.list_logical_devices("GPU")
        if device == "gpu" and not gpus:  # TensorFlow would silently run on the CPU.
            raise InputError(
                "TensorFlow sees no GPU; check the driver and install tensorflow[and-cuda], or "
                "leave out --device gpu."
            )
        self._device = gpus[0].name if gpus else "CPU:0"
        with tf.device(self._device):
            self._model = load_model(model)
        self.spec = describe_model(self._model)
        self._signatures = make_signatures(self._model) | make_part_signatures(self._model)

    def hash_weights(self) -> str:
        """Of the weights as they are now, since the caller may go on training the model."""
        return hashlib.sha256(b"".join(w.tobytes() for w in self._model.get_weights())).hexdigest()

    def run_slices(
        self, signature: Signature, slices: Voxels, settings: Settings
    ) -> Iterator[Voxels]:
        signature, slices = resolve_signature(signature, slices, self.spec)
        is_large = count_slice_pixels(slices, settings) > tiled.MAX_UNTILED_PIXELS
        if is_large and self.spec.parts:
            parts = NumpyParts(self.spec.parts, self._run, signature, slices, settings)
            yield from map(parts.run_slice, parts.indices)
            return
        run, pixels = partial(self._run, signature), _PIXELS_PER_BATCH
        if is_large and signature == "full" and "restore" in self._signatures:
            restore_inputs = get_input_specs(self._signatures["restore"])
            run, pixels = partial(tiled.run_in_parts, self._run, restore_inputs), 0
        for batch in split_batches(signature, slices, settings, pixels=pixels):
            yield run({"slices": batch, **settings})["slices"]

    def _run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        call = self._signatures[signature]
        with tf.device(self._device), disable_tensor_float_32():
            results = call({name: tf.constant(inputs[name]) for name in get_input_specs(call)})
            return {name: value.numpy() for name, value in results.items()}


@contextmanager
def disable_tensor_float_32() -> Iterator[None]:
    """A GPU's TF32 keeps 10 bits, too few for data consistency. The caller's training keeps it."""
    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        if was_on:
            tf.config.experimental.enable_tensor_float_32_execution(True)
