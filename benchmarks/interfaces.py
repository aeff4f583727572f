"""Time everything else that users call, as whole processes, on sample scans.

    python benchmarks/interfaces.py [--runs N] [--only WORD]

Needs GNU `time` and the test dependencies. It prints Markdown tables.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from timing import (
    MRISR,
    PYTHON,
    Job,
    make_sample_voxels,
    print_header,
    print_row,
    run_interleaved,
    warm_up,
    write_sample_scan,
)

from mrisr_tf._utils.limits import format_shape
from mrisr_tf.presets.model_directory import list_presets

FIRST_STEP = (
    "import os, keras, mrisr_tf;"
    "stop = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **logs: os._exit(0));"
    "mrisr_tf.train('study', 'run{run}', callbacks=[stop])"
)
# By name: the shape, and the thickness of slices whose pixels are 1 mm.
SCANS = {
    "few": ((120, 144, 12), 4),
    "many": ((120, 144, 120), 4),
    "wide": ((380, 455, 12), 4),
    "stack": ((200, 232, 30), 5),
    "cube": ((88, 112, 104), 1),
    "short": ((72, 72, 24, 4), 3),
    "long": ((72, 72, 24, 40), 3),
    "176": ((176, 176, 1), 1),
    "880": ((880, 880, 1), 1),
    "narrow": ((2048, 8, 1), 1),
    "1760": ((1760, 1760, 1), 1),
    **{f"study/scan{number}": ((200, 232, 30), 5) for number in range(5)},
}


@dataclass
class Row:
    """`job` may take `max_ratio` times as long as `base`. `output` is the shape that it writes."""

    job: Job
    output: Sequence[int] = ()
    base: "Row | None" = None
    max_ratio: float | None = None


def list_rows(runs: int, slow_runs: int) -> list[Row]:
    def command(name: str, text: str, runs: int = runs, status: int = 0) -> Job:
        return Job(name, [f"{MRISR} {text}"], runs, status)

    def python(name: str, text: str, runs: int = runs) -> Job:
        return Job(name, [f'{PYTHON} -c "{text}"'], runs)

    def upscale(
        name: str,
        scan: str,
        options: str = "",
        factors: Sequence[float] = (2, 2, 1),
        runs: int = runs,
        **comparison: object,
    ) -> Row:
        shape = SCANS[scan][0]
        output = [*np.multiply(shape[:3], factors), *shape[3:]]
        text = f"upscale {scan}.nii.gz out.nii.gz --overwrite {options}"
        return Row(command(f"{name}: {format_shape(shape)}", text, runs), output, **comparison)

    def arrays(name: str, call: str) -> Job:
        start = "import numpy, mrisr_tf; stack = numpy.load('slices.npy');"
        return python(f"Python, {name}", start + call)

    quick = 3 * runs
    imports = Row(python("`import numpy, nibabel`", "import numpy, nibabel", quick))
    few, stack = upscale("Few slices", "few"), upscale("A stack", "stack")
    short = upscale("A 4-D series, denoised", "short", "--denoise")
    one_call = Row(arrays("100 slices in one call", "mrisr_tf.upscale(stack, factor=(2, 2, 1))"))
    each_call = arrays("100 slices, one a call", "[mrisr_tf.upscale(x.T) for x in stack.T]")
    refusal = command("A cut-off input, refused", "upscale cut.nii.gz no.nii", quick, status=2)
    study = command("A study of five such stacks", "upscale study results --overwrite", slow_runs)
    in_dicom = "upscale --overwrite dicom"
    rows = [
        imports,
        Row(command("`mrisr --help`", "--help", quick), base=imports, max_ratio=2),
        Row(refusal, base=imports, max_ratio=2),
        few,
        upscale("Ten times the slices", "many", base=few, max_ratio=11),
        upscale("Ten times the pixels", "wide", base=few, max_ratio=11),
        short,
        upscale(
            "Ten times the volumes", "long", "--denoise", runs=slow_runs, base=short, max_ratio=11
        ),
        upscale("One slice by 10", "176", "--factor 10", (10, 10, 1)),
        upscale("One slice by 2", "880"),
        upscale("One slice by 2", "1760", runs=slow_runs),
        upscale("One slice by 2", "narrow", "--factor 2"),
        upscale("A 3-D scan by 2 on three axes", "cube", factors=(2, 2, 2)),
        stack,
        upscale("With `--threads 1`", "stack", "--threads 1", base=stack),
        upscale("With `--denoise`", "stack", "--denoise", base=stack),
        upscale("With `--report`", "stack", "--report page.html", base=stack),
        upscale("With `--voxel-size 1`", "stack", "--voxel-size 1", (1, 1, 5), base=stack),
        *(
            upscale(
                f"With `--model {name}`", "stack", f"--model {name}", runs=slow_runs, base=stack
            )
            for name in list_presets()
            if name == "best"
        ),
        Row(command("That stack, DICOM to NIfTI", f"{in_dicom} out.nii.gz"), stack.output, stack),
        Row(command("That stack, DICOM to DICOM", f"{in_dicom} series"), stack.output, stack),
        Row(study, base=stack),
        Row(arrays("one slice of 120 x 144", "mrisr_tf.upscale(stack[:, :, 0])")),
        one_call,
        Row(each_call, base=one_call),
        Row(
            command("`degrade` the stack", "degrade stack.nii.gz low.nii.gz --factor 2 --overwrite")
        ),
        Row(command("`evaluate` the stack", "evaluate stack.nii.gz", slow_runs)),
        Row(python("`train` on five stacks, to the end of the first step", FIRST_STEP, slow_runs)),
    ]
    for form in ("savedmodel", "serving", "tflite"):
        text = f"export fast {form}{{run}} --format {form}"
        rows.append(Row(command(f"`export --format {form}`", text, slow_runs)))
    return rows


def write_inputs(directory: Path) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from tests.io.dicom_files import classic, write

    for name, (shape, thickness) in SCANS.items():
        write_sample_scan(directory / f"{name}.nii.gz", shape, thickness=thickness)
    (directory / "cut.nii.gz").write_bytes((directory / "stack.nii.gz").read_bytes()[:100_000])
    np.save(directory / "slices.npy", make_sample_voxels((120, 144, 100)))
    voxels = make_sample_voxels(SCANS["stack"][0])
    write(classic((voxels * (4000 / voxels.max())).astype(np.uint16)), directory / "dicom")


def print_rows(rows: Sequence[Row]) -> None:
    print_header(["Job", "Seconds", "Ratio", "Busy CPUs", "Peak MB", "Twice the output + 400 MB"])
    for row in rows:
        job, ratio = row.job, ""
        if row.base:
            ratio = f"{job.seconds / row.base.job.seconds:.1f} x {row.base.job.name.split(':')[0]}"
        if row.max_ratio:
            ratio += f" (target {row.max_ratio})"
        budget = f"{2 * 4e-6 * math.prod(row.output) + 400:.0f}" if len(row.output) else ""
        figures = [f"{job.seconds:.2f}", ratio, f"{job.busy_cpus:.1f}", f"{job.megabytes:.0f}"]
        print_row([job.name, *figures, budget])


def main(directory: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--slow-runs", type=int, default=1, help="of the longer jobs; may be 0")
    parser.add_argument("--only", metavar="WORD", default="", help="jobs whose name holds this")
    options = parser.parse_args()

    every = list_rows(options.runs, options.slow_runs)
    chosen = [row for row in every if row.job.runs and options.only in row.job.name]
    rows = [row for row in every if any(row is one or row is one.base for one in chosen)]
    if not rows:
        parser.error(f"no job's name holds {options.only!r}")
    write_inputs(directory)
    warm_up(directory)
    run_interleaved([row.job for row in rows], directory)
    print_rows(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
