"""Upscaling a study's scans, while one thread reads ahead and one writes behind."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from mrisr_tf import io
from mrisr_tf.acquisition.image_type import validate_intensity_image
from mrisr_tf.errors import InputError
from mrisr_tf.inference.description import list_warnings
from mrisr_tf.inference.passes import Progress
from mrisr_tf.jobs.settings import Upscaler
from mrisr_tf.jobs.study import derivative
from mrisr_tf.jobs.study.entries import Entry, Outcome, run_step
from mrisr_tf.jobs.study.label_maps import carry_label_maps, describe_grids
from mrisr_tf.jobs.study.listing import Study
from mrisr_tf.jobs.study.protocols import ProtocolStore
from mrisr_tf.jobs.study.results import compute_identity
from mrisr_tf.jobs.study.running import StudyRun
from mrisr_tf.jobs.upscaling import Job, ignore_argument, plan_job
from mrisr_tf.scan import VolumeSeries


def upscale_study(
    source: io.PathLike,
    target: io.PathLike,
    upscaler: Upscaler | None = None,
    *,
    participants: Sequence[str] = (),
    series: str | None = None,
    nifti: bool = False,
    report: io.PathLike | None = None,
    overwrite: bool = False,
    announce: Callable[[Outcome], None] = ignore_argument,
    progress: Progress = ignore_argument,
) -> list[Outcome]:
    """Do what `mrisr upscale` does to a study.

    Args:
        source: A BIDS dataset, a directory of scans or a PACS export.
        target: The output directory. It is created if need be.
        upscaler: The settings. The default is `Upscaler()`.
        participants: The BIDS participant labels to take. The default is all.
        series: Takes the scans whose path or description holds this pattern, in place of all
            anatomical ones.
        nifti: Whether to write .nii.gz, whatever the input's format.
        report: An HTML index to write, with a page for each scan.
        overwrite: Whether to redo every scan. Only unchanged results of mrisr are replaced.
        announce: Called with each outcome as it comes.
        progress: Called with each further fraction of the study that is done.

    Returns:
        An outcome for each image. A scan that fails raises nothing, so check each `status`.

    Raises:
        InputError: If an argument is at fault or every image is skipped. Nothing is then written.

    Example:
        >>> for outcome in mrisr_tf.upscale_study("bids/", "results/", participants=["01"]):
        ...     print(outcome.entry.label, outcome.status, outcome.reason)
    """
    study = Study(source, target, participants=participants, pattern=series, nifti=nifti)
    run = UpscalingRun(study, upscaler or Upscaler(), report=report, overwrite=overwrite)
    return run.run(announce, progress)


class UpscalingRun(StudyRun):
    """Upscales a study with three scans in memory, and then carries its label maps."""

    status, template = "upscaled", "study.html"

    def _process_entries(self, progress: Progress) -> Iterator[Outcome]:
        if not self.selected:  # No label map can be carried, so none is read.
            return iter(self.skipped)
        upscaled = self._upscale_entries(lambda fraction: progress(fraction / len(self.selected)))
        return carry_label_maps(chain(self.skipped, upscaled), self.results)

    def _write_summaries(self, outcomes: list[Outcome]) -> None:
        if all(outcome.status == "skipped" for outcome in outcomes):
            reasons = Counter(outcome.reason for outcome in outcomes)
            found = ", ".join(f"{text}: {count}" for text, count in reasons.items()) or "no scans"
            raise InputError(
                f"{self.study.root} has nothing to upscale ({found}); choose with --series."
            )
        records = [outcome.record for outcome in outcomes if "Model" in outcome.record]
        if self.study.is_bids and records:
            derivative.write_description(self.study.root, self.results.path)
            derivative.write_methods(self.results.path, self.upscaler, records)
        if self.report:
            self.report.write_index(outcomes, is_partial=self.study.is_partial)

    def _upscale_entries(self, progress: Progress) -> Iterator[Outcome]:
        """Yield the outcome of each entry in order. `progress` gets fractions of one scan."""
        protocols = ProtocolStore(self.study, self.selected, self.upscaler, self.results.overwrite)
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            readings = (_submit_step(reader, self._plan_entry, e, protocols) for e in self.selected)
            reading: Any = next(readings, None)
            writing: list[Future[Outcome]] = []
            for entry in self.selected:
                job, reading = reading.result(), next(readings, None)
                if isinstance(job, Outcome):
                    progress(1)
                job = run_step(self._run_job, entry, job, progress)
                if writing:
                    yield writing.pop().result()
                if isinstance(job, Job) and isinstance(job.plan.scan, VolumeSeries):
                    # Writing it runs the network, which Ctrl-C can stop only on this thread.
                    yield run_step(self._save_job, entry, job)
                else:
                    writing.append(_submit_step(writer, self._save_job, entry, job))
                del job  # Its voxels must be freed as soon as they are written.
            yield from (last.result() for last in writing)

    def _plan_entry(self, entry: Entry, protocols: ProtocolStore) -> Job | Outcome:
        model = self.upscaler.open_model()
        identity = compute_identity(entry, self.upscaler, model)
        if outcome := self._find_finished(entry, identity):
            return outcome

        scan, takes_series = entry.load(), self.study.is_bids or self.study.pattern is not None
        is_skipped_series = scan.volume_count > 1 and not takes_series
        if entry.is_named_as_labels or is_skipped_series:
            validate_intensity_image(scan, entry.label)  # --image-type is meant for the rest.
        if is_skipped_series:
            return Outcome(entry, "skipped", "a 4-D series")
        plan = plan_job(
            scan,
            self.upscaler,
            name=entry.label,
            target=self.results.path / entry.output,
            find_protocol=partial(protocols.find_protocol, entry),
        )
        self.results.check_replaceable(entry)
        fields = {**entry.fields, **describe_grids(scan, plan.shape), **identity}
        if self.study.is_bids:
            fields["SkullStripped"] = derivative.is_skull_stripped(scan)
        return Job(plan=plan, model=model, fields=fields)

    def _run_job(self, entry: Entry, job: Job, progress: Progress) -> Job:
        return job.run(progress, with_self_check=bool(self.report))

    def _save_job(self, entry: Entry, job: Job) -> Outcome:
        warnings = list_warnings(job.plan)
        outcome = self._save_result(
            entry,
            job,
            band=job.record["Band"],
            shape=job.output.shape,
            is_denoised=bool(job.plan.noise),
            is_interpolated=job.plan.is_interpolation,
            warnings=warnings,
            mismatch=job.record["MismatchPercent"],
            gain=job.self_check and job.self_check.gain_db,
        )
        return replace(outcome, warnings=warnings)


def _submit_step(pool: ThreadPoolExecutor, *arguments: Any) -> Future:
    """Submit `run_step(*arguments)` with this context, which holds the limit on CPUs."""
    return pool.submit(copy_context().run, partial(run_step, *arguments))
