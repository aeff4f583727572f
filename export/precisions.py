"""Writing a `.tflite` in each precision, and measuring what each loses."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from mrisr_tf.errors import MrisrError
from mrisr_tf.evaluation.metrics import compute_psnr
from mrisr_tf.export.checks import Run, add_context, check_agreement, make_function_runner
from mrisr_tf.export.quantization import to_float16, to_int8
from mrisr_tf.export.samples import simulate_calibration_requests, simulate_request
from mrisr_tf.export.tflite import to_tflite
from mrisr_tf.models.signatures import Signatures, make_signatures
from mrisr_tf.presets.model_spec import CONTEXT_PLANES
from mrisr_tf.report.demo import load_head_slice
from mrisr_tf.runtimes.base import Settings, drop_context
from mrisr_tf.scan import Voxels

# Several times what each precision should cost, so exceeding one means that the file is broken.
_MAX_LOSS_DB = {"float32": 0.01, "float16": 0.05, "int8": 0.5}


def write_precisions(
    model: keras.Model, directory: Path, slabs: Sequence[Voxels]
) -> dict[str, float]:
    """Write a `.tflite` for each precision.

    Args:
        model: A whole model.
        directory: The new directory for the files.
        slabs: From `read_slabs`. Every other one calibrates int8, and the rest measure the loss.
            With none there is no int8 file, and the loss is that on the demo's slice.

    Returns:
        Each file's name, and its loss against the Keras model in dB of PSNR at factor 2.
    """
    reference = make_signatures(model)
    float32 = to_tflite(model, reference)
    run_float32 = _make_litert_runner(float32)
    check_agreement(reference, run_float32)
    files = {"float32": float32, "float16": to_float16(float32)}
    if slabs:
        requests = simulate_calibration_requests(run_float32, slabs[::2])
        files["int8"] = to_int8(float32, (c for r in requests for c in _list_calls(r, reference)))

    held_out = slabs[1::2] or slabs or [add_context(np.moveaxis(load_head_slice().voxels, 2, 0))]
    trials = [
        (call, slab[CONTEXT_PLANES])
        for slab in held_out
        for call in _list_calls(simulate_request(run_float32, slab), reference)
    ]

    def compute_mean_psnr(run: Run) -> float:
        return fmean(compute_psnr(run(*call)[0], target) for call, target in trials)

    keras_db = compute_mean_psnr(make_function_runner(reference))
    directory.mkdir()
    losses = {}
    for precision, content in files.items():
        loss = keras_db - compute_mean_psnr(_make_litert_runner(content))
        if not loss <= _MAX_LOSS_DB[precision]:  # NaN fails too.
            raise MrisrError(
                f"The {precision} file loses {loss:.2f} dB against the Keras model, past "
                f"{_MAX_LOSS_DB[precision]} dB, so nothing was written."
            )
        name = f"model-{precision}.tflite"
        (directory / name).write_bytes(content)
        losses[name] = loss
    return losses


def _list_calls(request: Settings, signatures: Signatures) -> list[tuple[str, Settings]]:
    """Return the calls that restore a slab's own slice: alone and, if possible, with neighbours."""
    calls = {
        "full": {**request, "slices": drop_context("stack", request["slices"])},
        "stack": request,
    }
    return [(name, inputs) for name, inputs in calls.items() if name in signatures]


def _make_litert_runner(content: bytes) -> Run:
    get_runner = cache(Interpreter(model_content=content).get_signature_runner)

    def run(name: str, inputs: Settings) -> np.ndarray:
        # LiteRT ignores strides.
        contiguous = {key: np.asarray(value, order="C") for key, value in inputs.items()}
        return get_runner(name)(**contiguous)["slices"]

    return run
