"""Time `mrisr upscale` beside its peers, as whole processes, from `.nii.gz` to `.nii.gz`.

    python benchmarks/speed.py --volume SHARP_3D_SCAN --slice-axis 0 --stack THICK_SLICES

The volume is degraded by 2 within its slices, and each tool brings it back to its grid. The stack
is doubled within its slices as it is, and then made isotropic. Samples replace omitted scans.
Needs MRtrix and GNU `time`. It prints Markdown tables.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from timing import (
    MRISR,
    PYTHON,
    Job,
    print_header,
    print_row,
    run_interleaved,
    warm_up,
    write_sample_scan,
)

import mrisr_tf
from mrisr_tf import io
from mrisr_tf._utils.cpus import count_usable_cpus
from mrisr_tf._utils.limits import format_shape
from mrisr_tf._utils.log_suppression import import_tensorflow, suppress_native_stderr
from mrisr_tf.presets.model_directory import DEFAULT_PRESET, list_presets
from mrisr_tf.runtimes.base import make_sample_request

PEERS = shlex.quote(str(Path(__file__).resolve().with_name("peers.py")))


def join_with_commas(numbers: Iterable[float]) -> str:
    return ",".join(map(str, numbers))


def compare(
    title: str, source: Path, axis: int, options: argparse.Namespace, *, isotropic: bool = False
) -> None:
    """The other networks only double slices, so they sit out the isotropic case."""
    scan, name = io.load(source), source.name
    if isotropic:
        grid, shape = "--voxel-size 1", np.rint(scan.shape * scan.voxel_size).astype(int)
    else:
        factors = [1 if other == axis else 2 for other in range(3)]
        grid, shape = f"--factor {join_with_commas(factors)}", np.multiply(scan.shape, factors)
    plane = join_with_commas(other for other in range(3) if other != axis)
    size = join_with_commas(shape)
    mrtrix = [
        f"mrdegibbs -force -axes {plane} {name} unrung.mif",
        f"mrgrid -force unrung.mif regrid -interp sinc -size {size} mrtrix.nii.gz",
    ]
    ours = f"{MRISR} upscale {name} ours.nii.gz --overwrite {grid}"
    jobs = [
        Job("`mrisr upscale`", [ours], options.runs),
        Job("MRtrix `mrdegibbs`, then `mrgrid regrid -interp sinc`", mrtrix, options.runs),
    ]
    networks = {
        "rlfn": ("RLFN in PyTorch", options.torch_python and shlex.quote(options.torch_python)),
        "unet": ("The paper's U-Net through Keras `predict`", PYTHON),
    }
    for peer, (label, python) in networks.items():
        if python and options.slow_runs and not isotropic:
            command = f"{python} {PEERS} {peer} {name} {peer}.nii.gz {axis}"
            jobs.append(Job(f"{label}, random weights", [command], options.slow_runs))
    run_interleaved(jobs, source.parent)

    case = f"{title}: {format_shape(scan.shape)} to {format_shape(shape)}"
    print_header([case, "Runs", "Seconds", "Range", "Times ours", "Peak MB"])
    for job in jobs:
        spread = f"{min(job.times):.2f} to {max(job.times):.2f}" if job.runs > 1 else ""
        ratio = job.seconds / jobs[0].seconds
        cells = [str(job.runs), f"{job.seconds:.2f}", spread, f"{ratio:.1f}"]
        print_row([job.name, *cells, f"{job.megabytes:.0f}"])


def measure_peak_rate(work: Callable[[], object], operations: float) -> float:
    """GFLOP/s in the quickest of a few calls."""
    times = []
    for _ in range(6):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return operations / min(times) / 1e9


def print_rates(side: int = 2048, slices: int = 16) -> None:
    """The network's convolutions on all CPUs, against float32 matrix products on all CPUs."""
    import_tensorflow()
    import keras
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    cpus, path = count_usable_cpus(), str(list_presets()[DEFAULT_PRESET].tflite_file)
    with suppress_native_stderr():
        interpreters = [Interpreter(path, num_threads=1) for _ in range(cpus)]
        prepare = interpreters[0].get_signature_runner("prepare")
        prepared = prepare(**make_sample_request((1, 128, 128), (256, 256)))
    network = mrisr_tf.load_model().get_layer("network")
    inputs = {name: prepared[name] for name in network.input}
    layers = [layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D)]
    maps = keras.Model(network.input, [layer.output for layer in layers])(inputs)
    operations = sum(
        2.0 * np.prod(features.shape[:3]) * np.prod(layer.kernel.shape)
        for layer, features in zip(layers, maps, strict=True)
    )

    def run_network(interpreter: Interpreter) -> None:
        for _ in range(slices):
            interpreter.get_signature_runner("network")(**inputs)

    with ThreadPoolExecutor(cpus) as pool:
        ours = measure_peak_rate(
            lambda: list(pool.map(run_network, interpreters)), operations * slices * cpus
        )
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    tensor = tf.constant(matrix)
    products = {"TensorFlow": lambda: tensor @ tensor, "NumPy": lambda: matrix @ matrix}
    with tf.device("CPU"):
        rates = {name: measure_peak_rate(work, 2 * side**3) for name, work in products.items()}

    print_header([f"float32 on {cpus} CPUs", "GFLOP/s", "Share of the best matrix product"])
    rows = {f"{side} x {side} matrix product in {name}": rate for name, rate in rates.items()}
    rows[f"The network on LiteRT, at {operations / 1e9:.2f} GFLOP a 256 x 256 slice"] = ours
    for name, rate in rows.items():
        print_row([name, f"{rate:.0f}", f"{rate / max(rates.values()):.0%}"])


def main(directory: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--volume", type=Path, help="a sharp 3-D scan")
    parser.add_argument("--slice-axis", type=int, choices=range(3), default=2, help="of --volume")
    parser.add_argument("--stack", type=Path, help="a stack of thick slices")
    parser.add_argument("--runs", type=int, default=5, help="of ours and of MRtrix")
    parser.add_argument("--slow-runs", type=int, default=1, help="of the other networks; may be 0")
    parser.add_argument("--torch-python", default=sys.executable, help="has PyTorch and nibabel")
    options = parser.parse_args()

    if subprocess.run([options.torch_python, "-c", "import torch"], capture_output=True).returncode:
        print("RLFN is skipped: give --torch-python an interpreter that has PyTorch.")
        options.torch_python = None
    volume, stack = directory / "volume.nii.gz", directory / "stack.nii.gz"
    if options.volume:
        factors = [1 if axis == options.slice_axis else 2 for axis in range(3)]
        mrisr_tf.degrade_file(options.volume, volume, factor=factors)
    else:
        write_sample_scan(volume, (128, 128, 170))
    if options.stack:
        io.save(io.load(options.stack), stack)
    else:
        write_sample_scan(stack, (228, 256, 48), thickness=3)
    across = io.load(stack).find_slice_axis()

    warm_up(directory)
    compare("3-D scan, in plane", volume, options.slice_axis if options.volume else 2, options)
    compare("Thick slices, in plane", stack, across, options)
    compare("Thick slices, to 1 mm", stack, across, options, isotropic=True)
    print_rates()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
