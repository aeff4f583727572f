"""Time and memory for each deployment target and, given scans, what each TFLite precision loses.

    python benchmarks/targets.py --calibrate TRAINING_SCANS [TEST_SCANS...]

Each target runs in a fresh process, on all CPUs, one slice a call at factor 2. Imports are local,
so that a target's memory holds nothing that it does not need. It prints Markdown tables.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from timing import print_header, print_row

from mrisr_tf._utils.cpus import count_usable_cpus
from mrisr_tf._utils.log_suppression import import_tensorflow, suppress_native_stderr

SIDES = (64, 256, 512)
SECONDS_PER_SIDE = 1.0
Run = Callable[[dict[str, np.ndarray]], Any]


def open_keras(model: str) -> Run:
    import_tensorflow()
    from mrisr_tf.models import load_model
    from mrisr_tf.models.signatures import make_signatures

    return make_signatures(load_model(model))["full"]


def open_saved_model(directory: Path) -> Run:
    import_tensorflow()
    import tensorflow as tf

    loaded = tf.saved_model.load(str(directory))
    return lambda inputs: loaded.signatures["full"](**inputs)


def open_stub_server(repository: Path, protocol: str) -> Run:
    """The client and the tests' stub server in one process. It is not TF-Serving's speed."""
    import_tensorflow()
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.stub_server import StubServer

    server = StubServer(repository)
    run = open_client(server.urls[protocol])
    return lambda inputs: (server.calls.clear(), run(inputs))


def open_client(url: str) -> Run:
    from mrisr_tf.runtimes.serving import open_server

    runtime = open_server(url)
    return lambda inputs: list(runtime.run_slices("full", inputs["slices"], inputs))


def open_tflite(path: Path) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(str(path), num_threads=count_usable_cpus()).get_signature_runner("full")
    return lambda inputs: run(**inputs)


def measure_target(opener: Callable[..., Run], *arguments: Any) -> list[str]:
    """For each side in rising order, the median time a slice and the process's peak so far."""
    cells = []
    with suppress_native_stderr():
        run = opener(*arguments)
        for side in SIDES:
            half = side // 2
            inputs = {
                "slices": np.random.default_rng(0).random((1, half, half), np.float32),
                "size": np.array([side, side], np.int32),
                "row_response": np.ones(half, np.float32),
                "column_response": np.ones(half, np.float32),
                "noise": np.zeros((), np.float32),
                "signed": np.array(False),
            }
            run(inputs)
            times: list[float] = []
            while sum(times) < SECONDS_PER_SIDE:
                start = time.perf_counter()
                run(inputs)
                times.append(time.perf_counter() - start)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts KiB.
            cells.append(f"{1000 * median(times):.1f} ms, {peak / 1e6:.0f} MB")
    return cells


def print_losses(model: str, files: dict[str, Path], scans: Sequence[Path]) -> None:
    """Whole scans at factor 2, as `mrisr evaluate` scores them, against the Keras model."""
    import_tensorflow()
    from mrisr_tf import io, load_model
    from mrisr_tf.acquisition.band import crop_to_band
    from mrisr_tf.evaluation.metrics import compute_psnr
    from mrisr_tf.evaluation.scoring import degrade_and_restore
    from mrisr_tf.runtimes import open_runtime
    from mrisr_tf.runtimes.litert import LiteRtRuntime

    keras_runtime = open_runtime(load_model(model))
    runtimes = {name: LiteRtRuntime(path, keras_runtime.spec) for name, path in files.items()}
    all_runtimes = {"Keras": keras_runtime, **runtimes}
    scores = []
    for scan in map(io.load, io.find_scans(scans)):
        target_scan = crop_to_band(scan.replace_voxels(scan.first_volume))
        results = degrade_and_restore(target_scan, 2, all_runtimes)[1]
        scores.append({name: compute_psnr(voxels, target_scan.voxels) for name, voxels in results})
    print_header(["Precision", "Size", f"Mean loss on {len(scores)} scans", "Worst loss"])
    for name, path in files.items():
        losses = [score["Keras"] - score[name] for score in scores]
        size = f"{path.stat().st_size / 1e6:.2f} MB"
        print_row([name, size, f"{fmean(losses):z.4f} dB", f"{max(losses):z.4f} dB"])


def main(directory: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "scans", nargs="*", type=Path, help="high-resolution scans to measure the loss on"
    )
    parser.add_argument(
        "--calibrate", metavar="SCANS", help="high-resolution scans to calibrate int8 on"
    )
    parser.add_argument("--model", default="fast")
    parser.add_argument("--server", metavar="URL", help="also time the client of this TF-Serving")
    options = parser.parse_args()

    # In processes of their own, since a child's peak memory starts at its parent's.
    export = [sys.executable, "-m", "mrisr_tf", "export", options.model]
    calibration = ["--scans", options.calibrate] if options.calibrate else []
    for export_format, extra_options in (("serving", []), ("tflite", calibration)):
        command = [
            *export,
            str(directory / export_format),
            "--format",
            export_format,
            *extra_options,
        ]
        subprocess.run(command, stdout=sys.stderr, check=True)
    largest_first = sorted(directory.glob("tflite/*"), key=lambda path: -path.stat().st_size)
    files = {path.stem.removeprefix("model-"): path for path in largest_first}

    targets: dict[str, tuple[Any, ...]] = {
        "Keras": (open_keras, options.model),
        "SavedModel": (open_saved_model, directory / "serving/mrisr/1"),
        "Stub server and client, REST": (open_stub_server, directory / "serving", "rest"),
        "Stub server and client, gRPC": (open_stub_server, directory / "serving", "grpc"),
        **({"Client of --server": (open_client, options.server)} if options.server else {}),
        **{f"TFLite {name}": (open_tflite, path) for name, path in files.items()},
    }
    print_header(["Target", *(f"{side} x {side}" for side in SIDES)])
    for name, target in targets.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print_row([name, *process.submit(measure_target, *target).result()])
    if options.scans:
        print_losses(options.model, files, options.scans)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
