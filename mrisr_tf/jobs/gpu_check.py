"""Checking and timing upscaling, scoring, training and export on a GPU.

It has never run on a GPU: its tests substitute the CPU for one.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import nibabel as nib
import numpy as np
import tensorflow as tf

from mrisr_tf.errors import InputError, MrisrError
from mrisr_tf.evaluation.scoring import evaluate
from mrisr_tf.export import export_model
from mrisr_tf.jobs.images import upscale
from mrisr_tf.presets.recipe import choose_recipe
from mrisr_tf.report.demo import load_head_slice
from mrisr_tf.runtimes import Runtime, open_runtime
from mrisr_tf.training import train

_SLICE_COUNT = 12
_TRAINING_STEPS = 30
# Over the peak. Float32 rounding stays far below it, and TensorFloat-32 reaches it.
_MAX_DIFFERENCE = 1e-3
_MAX_DIFFERENCE_DB = 0.01


@dataclass(frozen=True)
class StepResult:
    """The outcome of one step. `seconds` includes tracing, and `detail` is a figure or an error."""

    step: str
    has_passed: bool
    seconds: float
    detail: str


def run_gpu_check(model: str) -> Iterator[StepResult]:
    """Run each step on scans made from the demo's slice. A failure does not stop later steps.

    Args:
        model: A preset, a model directory or a `.keras` file. It is not changed.

    Raises:
        InputError: TensorFlow sees no GPU.
    """
    if not (gpus := tf.config.list_logical_devices("GPU")):
        raise InputError("TensorFlow sees no GPU; check the driver, and install mrisr-tf[cuda].")
    runtimes = [open_runtime(model, device=device) for device in ("gpu", "cpu")]
    scans = [_make_scan(step) for step in (1, -1)]
    with tempfile.TemporaryDirectory() as scratch:
        steps: dict[str, Callable[[], str]] = {
            "upscale": partial(_check_upscaling, scans[0], runtimes),
            "evaluate": partial(_check_scoring, scans[0], runtimes),
            "train": partial(_check_training, scans, model, Path(scratch, "run"), gpus[0].name),
            "export savedmodel": partial(_check_export, model, Path(scratch, "savedmodel")),
            "export tflite": partial(_check_export, model, Path(scratch, "tflite")),
        }
        for step, check in steps.items():
            start = time.perf_counter()
            try:
                has_passed, detail = True, check()
            except (MrisrError, tf.errors.OpError) as error:
                has_passed, detail = False, " ".join(str(error).split())
            yield StepResult(step, has_passed, time.perf_counter() - start, detail)


def _make_scan(step: int) -> nib.Nifti1Image:
    """Return a stack of copies of the demo's slice, each `step` rows past the one before."""
    image = load_head_slice().voxels[..., 0]
    voxels = np.stack([np.roll(image, step * index, 0) for index in range(_SLICE_COUNT)], 2)
    return nib.Nifti1Image(voxels, np.diag([1.0, 1.0, 4.0, 1.0]))


def _check_upscaling(scan: nib.Nifti1Image, runtimes: list[Runtime]) -> str:
    results, seconds = [], []
    for runtime in runtimes:
        run = partial(upscale, scan, factor=(1.5, 1.5, 2), model=runtime)
        run()  # The first call traces the graph.
        start = time.perf_counter()
        results.append(run().get_fdata())
        seconds.append(time.perf_counter() - start)
    difference = np.abs(results[0] - results[1]).max() / results[1].max()
    if not difference <= _MAX_DIFFERENCE:
        raise MrisrError(
            f"differs from the CPU by {difference:.1e} of the peak, past {_MAX_DIFFERENCE:.0e}"
        )
    return f"GPU {seconds[0]:.2f} s, CPU {seconds[1]:.2f} s; within {difference:.0e} of the peak"


def _check_scoring(scan: nib.Nifti1Image, runtimes: list[Runtime]) -> str:
    *_, on_gpu, on_cpu = evaluate([scan], models=runtimes, baselines=[])
    detail = f"gain {on_gpu.gain_db:+.3f} dB, and {on_cpu.gain_db:+.3f} dB on the CPU"
    if not abs(on_gpu.gain_db - on_cpu.gain_db) <= _MAX_DIFFERENCE_DB:
        raise MrisrError(detail)
    return detail


def _check_training(scans: list[Any], model: str, directory: Path, device: str) -> str:
    """`train` itself raises if the loss is not finite."""
    step_ends = []

    class Probe(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            step_ends.append(time.perf_counter())
            if not (actual := self.model.weights[0].value.device).endswith(device):
                raise MrisrError(f"the weights are on {actual}, not on {device}")

    recipe = replace(choose_recipe(None, start=model), epochs=1, steps_per_epoch=_TRAINING_STEPS)
    train(scans, directory, recipe=recipe, start=model, callbacks=[Probe()], verbose=False)
    return f"{1000 * np.median(np.diff(step_ends)):.0f} ms a step of {recipe.batch_size} patches"


def _check_export(model: str, directory: Path) -> str:
    """`export_model` itself raises if the result differs from Keras on the GPU."""
    export_model(model, directory, format=directory.name)
    return "agrees with Keras"
