"""Running a `.tflite` on LiteRT, without TensorFlow."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from threadpoolctl import ThreadpoolController

from mrisr_tf._utils.cpus import count_usable_cpus
from mrisr_tf._utils.log_suppression import suppress_native_stderr
from mrisr_tf.errors import InputError
from mrisr_tf.presets.model_spec import ModelSpec
from mrisr_tf.runtimes import tiled
from mrisr_tf.runtimes.base import (
    Settings,
    Signature,
    count_slice_pixels,
    drop_context,
    resolve_signature,
    split_batches,
)
from mrisr_tf.runtimes.numpy_parts import NumpyParts
from mrisr_tf.scan import Voxels

# A batch shares the cost of building the graph's Fourier matrices, but should stay in the cache.
_PIXELS_PER_BATCH = 120_000
# Fitted to the presets: a worker holds an interpreter, about three of the network's largest feature
# map and its inputs for one tile, and about a dozen copies of its slice.
_INTERPRETER_BYTES, _BYTES_PER_TILE_PIXEL, _BYTES_PER_SLICE_PIXEL = 18e6, 210, 50
_DEFAULT_FEATURE_BYTES = 64
# With half the output's size, this keeps a job within twice its output plus 400 MB.
_MAX_WORKING_BYTES = 300e6
# An interpreter never frees its tensors, so one that holds more is closed after the request.
_MAX_KEPT_BYTES = 100e6

_blas_lock = threading.RLock()
_blas_limits: list[Any] = []


class LiteRtRuntime:
    """One interpreter a core, which beats one threaded interpreter: no core waits for another."""

    def __init__(self, path: Path, spec: ModelSpec, *, threads: int | None = None) -> None:
        self.spec, self._path, self._threads = spec, path, threads
        # By process, threads and signature: a forked child has none of its parent's threads.
        self._idle_runners: dict[tuple[int, int, str], list[Any]] = {}
        with self._translate_errors():
            self._content = path.read_bytes()
            signatures = Interpreter(model_content=self._content).get_signature_list()
            self._input_names = {name: entry["inputs"] for name, entry in signatures.items()}
            if "full" not in signatures:
                raise ValueError("The model has no `full` signature.")

    def run_slices(
        self, signature: Signature, slices: Voxels, settings: Settings
    ) -> Iterator[Voxels]:
        signature, slices = resolve_signature(signature, slices, self.spec)
        pixels, count = count_slice_pixels(slices, settings), len(drop_context(signature, slices))
        feature_bytes = self.spec.parts and self.spec.parts.feature_bytes
        pixel_bytes = _BYTES_PER_TILE_PIXEL + 3 * (feature_bytes or _DEFAULT_FEATURE_BYTES)
        workers, threads = self._divide_cpus(count, pixels, pixel_bytes)
        self._close_runners(except_threads=threads)
        # A long axis makes the matrices of a graph's Fourier steps large.
        matrix_entries = max(slices.shape[1:]) * int(max(settings["size"]))
        is_large = max(pixels, matrix_entries) > tiled.MAX_UNTILED_PIXELS
        run_part = partial(self._run_signature, threads=threads, is_large=is_large)

        run: Callable[[Any], Voxels]
        tasks: Sequence[Any]
        if self.spec.parts and "network" in self._input_names:
            parts = NumpyParts(
                self.spec.parts, run_part, signature, slices, settings, thread_count=workers
            )
            run, tasks = parts.run_slice, parts.indices
        else:
            run = partial(self._run_batch, run_part, signature, settings)
            batch_pixels = min(_PIXELS_PER_BATCH, pixels * math.ceil(count / workers))
            tasks = split_batches(signature, slices, settings, pixels=batch_pixels)
        with _limit_blas_to_one_thread():
            pool = ThreadPoolExecutor(workers)
            try:
                yield from pool.map(run, tasks)
            finally:
                pool.shutdown(cancel_futures=True)  # `map` cancels nothing while it submits.
                if pixels * pixel_bytes > _MAX_KEPT_BYTES:
                    self._close_runners()

    def _divide_cpus(self, slice_count: int, pixels: int, pixel_bytes: int) -> tuple[int, int]:
        """Return the number of workers that fit in memory, and the threads of each."""
        cpus = self._threads or count_usable_cpus()
        tile_bytes = pixel_bytes * min(pixels, tiled.MAX_UNTILED_PIXELS)
        worker_bytes = _INTERPRETER_BYTES + tile_bytes + _BYTES_PER_SLICE_PIXEL * pixels
        max_workers = max((_MAX_WORKING_BYTES + 2 * pixels * slice_count) // worker_bytes, 1)
        threads = math.ceil(cpus / min(slice_count, max_workers))
        return cpus // threads, threads

    def _close_runners(self, *, except_threads: int | None = None) -> None:
        for (process_id, threads, _), idle in list(self._idle_runners.items()):
            if process_id == os.getpid() and threads != except_threads:
                idle.clear()

    def _run_batch(
        self, run_part: tiled.RunPart, signature: Signature, settings: Settings, batch: Voxels
    ) -> Voxels:
        """Run a model whose `prepare` and `restore` have no NumPy form."""
        targets, request = drop_context(signature, batch), {"slices": batch, **settings}
        if not targets.any():  # A masked background stays zero, and stripped scans have much.
            return np.zeros((len(targets), *settings["size"]), np.float32)
        # One call is quicker, but only the parts bound a large slice's memory.
        max_pixels = min(_PIXELS_PER_BATCH, tiled.MAX_UNTILED_PIXELS)
        has_parts = signature == "full" and "restore" in self._input_names
        if has_parts and count_slice_pixels(batch, settings) > max_pixels:
            return tiled.run_in_parts(run_part, self._input_names["restore"], request)["slices"]
        return run_part(signature, request)["slices"]

    def _run_signature(
        self, signature: str, inputs: Mapping[str, np.ndarray], *, threads: int, is_large: bool
    ) -> tiled.Arrays:
        idle = self._idle_runners.setdefault((os.getpid(), threads, signature), [])
        try:
            runner = idle.pop()
        except IndexError:
            with self._translate_errors(), suppress_native_stderr():
                interpreter = Interpreter(model_content=self._content, num_threads=threads)
                interpreter.allocate_tensors()
                runner = interpreter.get_signature_runner(signature)
        names = self._input_names[signature]
        results = runner(**{name: np.asarray(inputs[name], order="C") for name in names})
        if signature == "network" or not is_large:
            idle.append(runner)
        return results

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"{self._path} is missing or damaged; copy it again.") from error


@contextmanager
def _limit_blas_to_one_thread() -> Iterator[None]:
    """Each worker has one core. The limit is process-wide, so the last request to end lifts it."""
    with _blas_lock:
        _blas_limits.append(_find_blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:  # Requests end in any order, but limits must be undone in reverse.
            _blas_limits.pop().restore_original_limits()


@cache
def _find_blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
