"""Fusing the stacks that the caller names, in memory or from file to file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mrisr_tf import io
from mrisr_tf._utils.cpus import limit_cpus
from mrisr_tf.acquisition.image_type import validate_intensity_image
from mrisr_tf.errors import InputError
from mrisr_tf.fusion.pipeline import Fusion, fuse_scans
from mrisr_tf.grid import resolve_factors
from mrisr_tf.inference.passes import Progress
from mrisr_tf.jobs.like import get_like_grid
from mrisr_tf.jobs.outputs import Result, claim_output
from mrisr_tf.jobs.settings import Record, Upscaler, make_base_record
from mrisr_tf.jobs.upscaling import ignore_argument
from mrisr_tf.scan import Scan, ScanBase


@dataclass(frozen=True)
class FusionResult(Result):
    """The result of `fusion`, whose scan is `output`."""

    output: Scan
    record: Record
    fusion: Fusion

    def write_report(self, path: Path, *, title: str) -> None:
        from mrisr_tf.report.fusion import write_fusion_report  # Jinja is slow to import.

        write_fusion_report(path, self.fusion, self.record, title=title)


def fuse_stacks(
    stacks: Any, *, series: Sequence[str | int] = (), like: Any = None, **settings: Any
) -> Any:
    """Fuse thick-slice stacks of one head and one contrast into one isotropic volume.

    Args:
        stacks: Two or more paths, nibabel images or SimpleITK images, in any orientation. The
            first sets the result's frame and intensity scale. Or one DICOM directory.
        series: The numbers, or parts of the descriptions, of the DICOM series to take.
        like: An image whose grid the result takes, by the first stack's scanner coordinates.
        **settings: Any attributes of `Upscaler` but `factor`, such as `voxel_size`, `denoise` and
            `model`. The default `voxel_size` is the finest acquired pixel size.

    Returns:
        The same kind of object as the first stack, or a NIfTI image for a path.

    Raises:
        InputError: For different contrasts or heads, no overlap, or a failed alignment.

    Example:
        >>> volume = mrisr_tf.fuse_stacks([axial, coronal, sagittal], voxel_size=1)
    """
    images = list(stacks) if isinstance(stacks, list | tuple) else [stacks]
    upscaler = Upscaler(**settings)
    scans, names = load_stacks(images, series)
    reference = None if like is None else io.load_image(like)
    return io.convert_like(run_fusion(scans, names, upscaler, like=reference).output, images[0])


def fuse_files(
    sources: Sequence[Path],
    target: Path,
    upscaler: Upscaler,
    *,
    series: Sequence[str] = (),
    like: Path | None = None,
    report: Path | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_argument,
) -> Record:
    """Do what `mrisr fuse` does to the stacks in `sources`, and return the sidecar's new fields.

    The other arguments are those of `upscale_file`, and `series` is as for `fuse_stacks`.
    """
    inputs = [*sources, *([like] if like else [])]
    with claim_output(target, inputs, overwrite=overwrite, report=report):
        scans, names = load_stacks(sources, series)
        io.check_writable(scans[0], target)
        reference = None if like is None else io.load(like, streamed=True)
        result = run_fusion(scans, names, upscaler, like=reference, progress=progress)
        result.save(target, report=report, title=target.name)
        return result.record


def run_fusion(
    scans: Sequence[Scan],
    names: Sequence[str],
    upscaler: Upscaler,
    *,
    like: ScanBase | None = None,
    progress: Progress = ignore_argument,
) -> FusionResult:
    """Fuse `scans`, which error messages call `names`, on the grid of `like` or of `upscaler`."""
    if upscaler.factor is not None:
        raise InputError(
            f"Stacks share no factor; got factor={upscaler.factor}, so give voxel_size."
        )
    resolve_factors(scans[0], factor=None, voxel_size=upscaler.voxel_size)
    if like is not None and upscaler.voxel_size is not None:
        raise InputError("--like and --voxel-size both set the grid; give only one of them.")
    for scan, name in zip(scans, names, strict=True):
        validate_intensity_image(scan, name, image_type=upscaler.image_type)
    grid = None if like is None else get_like_grid(scans[0], like)
    model = upscaler.open_model()
    with limit_cpus(upscaler.threads):
        fusion = fuse_scans(
            scans,
            names,
            model.runtime,
            options=upscaler,
            voxel_size=upscaler.voxel_size,
            like=grid,
            denoise=upscaler.denoise,
            progress=progress,
        )
    record = make_base_record("fuse") | model.identity | {"Stacks": fusion.records}
    return FusionResult(fusion.scan, record, fusion)


def load_stacks(images: Sequence[Any], series: Sequence[str | int]) -> tuple[list[Scan], list[str]]:
    """Return the scans of `images`, or of the `series` in them, and their names for messages."""
    patterns: list[str | None] = [str(item) for item in np.ravel(series)]
    if len(images) == 1 and patterns:
        images = list(images) * len(patterns)
    if len(images) < 2:
        raise InputError(
            f"Fusion needs two or more stacks; got {len(images)}. Name each stack, give --series "
            "once for each in a DICOM directory, or name an output directory to fuse a study."
        )
    if patterns and len(patterns) != len(images):
        raise InputError(
            f"Got {len(images)} inputs and {len(patterns)} --series; give one DICOM directory, or "
            "one --series for each input."
        )
    scans, names = [], []
    for index, (image, pattern) in enumerate(
        zip(images, patterns or [None] * len(images), strict=True)
    ):
        scan = io.load_image(image, series=pattern)
        if pattern is not None:
            name = f"Series {pattern}"
        elif isinstance(image, str | os.PathLike):
            name, scan = str(image), append_description(scan, Path(image))
        else:
            name = f"Stack {index + 1}"
        scans.append(scan)
        names.append(name)
    return scans, names


def append_description(scan: Scan, path: Path) -> Scan:
    """Add the `SeriesDescription` of the sidecar of `path` to the name, which may show an agent."""
    if scan.dicom is not None:
        return scan
    description = io.CompanionFinder().find(path).read_fields().get("SeriesDescription", "")
    return replace(scan, name=f"{scan.name} {description}".strip())
