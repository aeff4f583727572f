"""Upscaling, degrading and inspecting one scan in a file."""

from collections.abc import Callable
from pathlib import Path

from mrisr_tf import io
from mrisr_tf._utils.cpus import limit_cpus
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.image_type import NotIntensityImageError, validate_intensity_image
from mrisr_tf.errors import InputError
from mrisr_tf.grid import PerAxis
from mrisr_tf.inference.degrading import DegradingPlan, plan_degrading, run_degrading
from mrisr_tf.inference.passes import Progress
from mrisr_tf.inference.plan import Plan, plan_upscaling
from mrisr_tf.jobs.outputs import claim_output
from mrisr_tf.jobs.settings import Record, Upscaler, make_base_record
from mrisr_tf.jobs.upscaling import Job, carry_labels, ignore_argument, plan_job


def upscale_file(
    source: io.PathLike,
    target: io.PathLike,
    upscaler: Upscaler | None = None,
    *,
    series: str | None = None,
    labels: bool = False,
    like: io.PathLike | None = None,
    report: io.PathLike | None = None,
    overwrite: bool = False,
    announce: Callable[[Plan], None] = ignore_argument,
    progress: Progress = ignore_argument,
) -> Record:
    """Do what `mrisr upscale` does to one scan.

    Args:
        source: A file in any format that `io.load` reads, or a DICOM directory.
        target: The file to write, whose suffix picks the format, or a directory for DICOM.
        upscaler: The settings. The default is `Upscaler()`.
        series: The number, or part of the description, of the DICOM series to take.
        labels: Whether `source` is a label map, to be resized by nearest neighbour.
        like: An image whose grid the output takes, by scanner coordinates.
        report: An HTML page to write.
        overwrite: Whether to replace an existing output. An input is never replaced.
        announce: Called with the plan before the work starts.
        progress: Called with each further fraction of the work that is done.

    Returns:
        The fields that the job added to the output's sidecar.

    Example:
        >>> record = mrisr_tf.upscale_file("t2.nii.gz", "sharp.nii.gz", report="sharp.html")
        >>> record["MismatchPercent"]
    """
    source, target, upscaler = Path(source), Path(target), upscaler or Upscaler()
    page = None if report is None else Path(report)
    if labels and page:
        raise InputError("A label map gains no detail to report; leave out --report.")
    sources = [source] if like is None else [source, Path(like)]
    with (
        claim_output(target, sources, overwrite=overwrite, report=page),
        limit_cpus(upscaler.threads),
    ):
        reference = None if like is None else io.load(like, streamed=True)
        if labels:
            label_map = io.load(source, series=series, labels=True)
            record = make_base_record("labels")
            io.save(carry_labels(label_map, upscaler, like=reference), target, provenance=record)
            return record
        scan = io.load(source, series=series, streamed=True)
        model = upscaler.open_model()
        plan = plan_job(scan, upscaler, name=str(source), target=target, like=reference)
        announce(plan)
        job = Job(plan=plan, model=model, like=reference).run(progress, with_self_check=bool(page))
        job.save(target, report=page, title=target.name)
        return job.record


def degrade_file(
    source: io.PathLike,
    target: io.PathLike,
    *,
    factor: PerAxis,
    series: str | None = None,
    overwrite: bool = False,
    announce: Callable[[DegradingPlan], None] = ignore_argument,
    progress: Progress = ignore_argument,
) -> Record:
    """Do what `mrisr degrade` does: simulate a faster scan.

    Args:
        source: A file in any format that `io.load` reads, or a DICOM directory.
        target: The file to write, whose suffix picks the format, or a directory for DICOM.
        factor: How many times fewer lines or slices to acquire: one number or three.
        series: The number, or part of the description, of the DICOM series to take.
        overwrite: Whether to replace an existing output. An input is never replaced.
        announce: Called with the plan before the work starts.
        progress: Called with each further fraction of the work that is done.

    Returns:
        The fields that the job added to the output's sidecar.

    Example:
        >>> mrisr_tf.degrade_file("t2.nii.gz", "quick.nii.gz", factor=2)
    """
    source, target = Path(source), Path(target)
    with claim_output(target, [source], overwrite=overwrite):
        scan = io.load(source, series=series, streamed=True)
        io.check_writable(scan, target)
        validate_intensity_image(scan, str(source))
        plan = plan_degrading(scan, factor=factor)
        announce(plan)
        record = make_base_record("degrade", band=plan.shape)
        io.save(run_degrading(plan, progress), target, provenance=record)
        return record


def inspect_file(
    source: io.PathLike, upscaler: Upscaler, *, series: str | None = None
) -> tuple[Plan, str | None]:
    """Return the plan of `upscale_file` for these arguments, and its refusal if it has one."""
    scan = io.load(source, series=series, streamed=True)
    try:
        return plan_job(scan, upscaler, name=str(source)), None
    except NotIntensityImageError as error:
        return plan_upscaling(scan, estimate_acquisition(scan, upscaler)), str(error)
