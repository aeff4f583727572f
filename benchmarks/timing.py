"""What the timing scripts share: whole processes that take turns, sample scans and tables."""

import math
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np

PYTHON = shlex.quote(sys.executable)
MRISR = f"{PYTHON} -m mrisr_tf"


@dataclass
class Job:
    """`commands` run one after another. `{run}` in them is a number that no other run has."""

    name: str
    commands: Sequence[str]
    runs: int
    status: int = 0
    times: list[float] = field(default_factory=list)
    cpu_times: list[float] = field(default_factory=list)
    megabytes: float = 0
    has_failed: bool = False

    @property
    def seconds(self) -> float:
        """Not a number if a run failed, so that the other jobs' times are not lost."""
        return math.nan if self.has_failed else median(self.times)

    @property
    def busy_cpus(self) -> float:
        return sum(self.cpu_times) / sum(self.times)

    def run(self, directory: Path) -> None:
        """Through GNU `time`, since our own child's peak memory would start at ours."""
        # An installed package has its bytecode, so a checkout must be allowed to keep it too.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "TMPDIR": str(directory)}
        started, cpu_seconds = time.perf_counter(), 0.0
        for command in self.commands:
            words = shlex.split(command.replace("{run}", str(len(self.times))))
            done = subprocess.run(
                ["time", "-f", r"\n%U %S %M", *words],
                cwd=directory,
                env=environment,
                capture_output=True,
                text=True,
            )
            if done.returncode != self.status:
                print(f"`{command}` ended with {done.returncode}:\n{done.stderr}", file=sys.stderr)
                self.has_failed = True
            user, system, kibibytes = map(float, done.stderr.split()[-3:])
            cpu_seconds += user + system
            self.megabytes = max(self.megabytes, kibibytes * 1024 / 1e6)
        self.times.append(time.perf_counter() - started)
        self.cpu_times.append(cpu_seconds)


def run_interleaved(jobs: Sequence[Job], directory: Path) -> None:
    """Run each job in turn, so that all meet the same machine."""
    for turn in range(max(job.runs for job in jobs)):
        for job in jobs:
            if turn < job.runs:
                job.run(directory)
                print(f"{job.name}: {job.times[-1]:.2f} s", file=sys.stderr)


def warm_up(directory: Path) -> None:
    """One small job, untimed, that compiles our modules and brings the libraries off the disk."""
    write_sample_scan(directory / "warm.nii.gz", (32, 32, 4))
    Job("", [f"{MRISR} upscale warm.nii.gz warmer.nii.gz"], 1).run(directory)


def make_sample_voxels(shape: Sequence[int]) -> np.ndarray:
    """The demo's head slice, repeated with fresh noise, so that it packs as a scan does."""
    from mrisr_tf.acquisition import forward_model
    from mrisr_tf.report.demo import load_head_slice

    image = abs(forward_model.resize_kspace(load_head_slice().voxels[:, :, 0], shape[:2]))
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    return abs(image.reshape(*image.shape, *[1] * (len(shape) - 2)) + 0.02 * image.max() * noise)


def write_sample_scan(path: Path, shape: Sequence[int], *, thickness: float = 1) -> None:
    import nibabel as nib

    from mrisr_tf import io

    path.parent.mkdir(exist_ok=True)
    io.save(
        io.load_image(nib.Nifti1Image(make_sample_voxels(shape), np.diag([1, 1, thickness, 1]))),
        path,
    )


def print_header(titles: Sequence[str]) -> None:
    print()
    print_row(titles)
    print_row(["---"] * len(titles))


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
