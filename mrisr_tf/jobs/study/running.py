"""What upscaling and fusing a study share: its checks, its results and its report."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mrisr_tf import io
from mrisr_tf._utils.cpus import limit_cpus
from mrisr_tf._utils.files import check_directory
from mrisr_tf.errors import InputError
from mrisr_tf.grid import resolve_factors
from mrisr_tf.inference.passes import Progress
from mrisr_tf.io.formats import get_format
from mrisr_tf.jobs.outputs import Result
from mrisr_tf.jobs.settings import Record, Upscaler
from mrisr_tf.jobs.study import derivative
from mrisr_tf.jobs.study.entries import Entry, Outcome, Status
from mrisr_tf.jobs.study.listing import Study
from mrisr_tf.jobs.study.results import ResultDirectory
from mrisr_tf.scan import Scan


class StudyRun(ABC):
    """One run of an operation over `study`. The arguments are those of `upscale_study`.

    Attributes:
        status: The status of an entry whose result this operation writes.
        template: The template of its report's index.
        selected: The entries that no name or header excludes.
        skipped: The outcomes of the other entries.

    Raises:
        InputError: If a directory, the report's path or a setting is unusable.
    """

    status: Status
    template: str

    def __init__(
        self, study: Study, upscaler: Upscaler, *, report: io.PathLike | None, overwrite: bool
    ) -> None:
        _validate_study(study, upscaler)
        self.study, self.upscaler, entries = study, upscaler, study.list_entries()
        self.selected = [entry for entry in entries if not entry.skip_reason]
        self.skipped = [Outcome(e, "skipped", e.skip_reason) for e in entries if e.skip_reason]
        self.results = ResultDirectory(study, entries, overwrite=overwrite)
        self.report = None
        if report is not None:
            from mrisr_tf.jobs.study.index import StudyReport  # SciPy and Jinja are slow to import.

            self.report = StudyReport(Path(report).resolve(), study.output_directory, self.template)

    def run(self, announce: Callable[[Outcome], None], progress: Progress) -> list[Outcome]:
        """Return every outcome, and `announce` each as it comes. A failed entry raises nothing."""
        outcomes = []
        with limit_cpus(self.upscaler.threads):
            for outcome in self._process_entries(progress):
                announce(outcome)
                outcomes.append(outcome)
        self._write_summaries(outcomes)
        return outcomes

    @abstractmethod
    def _process_entries(self, progress: Progress) -> Iterator[Outcome]:
        """Write the results, and yield an outcome for each of them and each other entry."""

    @abstractmethod
    def _write_summaries(self, outcomes: list[Outcome]) -> None:
        """Write the files that describe the whole run."""

    def _find_finished(self, entry: Entry, identity: Record) -> Outcome | None:
        """The outcome of `entry`, if its result has this `identity` and lacks no page."""
        record = self.results.find_current(entry, identity)
        if record and (self.report is None or self.report.has_page(entry, record)):
            return Outcome(entry, "up to date", record=record)
        return None

    def _save_result(self, entry: Entry, result: Result, **row: Any) -> Outcome:
        """Write `result`, or only its page if it is up to date, and its `row` of the index."""
        page = self.report.make_page_path(entry) if self.report else None
        is_current, title = entry.output in self.results.current_outputs, entry.output.as_posix()
        if is_current and page:
            result.write_report(page, title=title)
        else:
            with self.results.claim(entry) as target:
                result.save(target, report=page, title=title, checksum=True)
        if self.report:
            fingerprint = result.record["Fingerprint"]
            self.report.write_row(entry, status=self.status, fingerprint=fingerprint, **row)
        return Outcome(entry, "up to date" if is_current else self.status, record=result.record)


def _validate_study(study: Study, upscaler: Upscaler) -> None:
    """Refuse an input that is no directory, an unusable output directory or invalid settings."""
    root, directory = study.root, study.output_directory
    if not root.is_dir():
        raise InputError(f"{root} is not a directory, and these options are for a whole study.")
    if get_format(directory) is not None:
        raise InputError(f"{directory} is named as one scan; name a directory for a study.")
    if directory == root:
        raise InputError(f"{directory} is the input, which is never replaced; name another.")
    nearest = next(path for path in (directory, *directory.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; name a directory for the study's results.")
    check_directory(nearest)
    derivative.check_derivative(directory)
    # An invalid setting is one error, and not one for each scan.
    any_scan = Scan(voxels=np.zeros((2, 2, 2), np.float32), affine=np.eye(4))
    resolve_factors(any_scan, factor=upscaler.factor, voxel_size=upscaler.voxel_size)
    upscaler.open_model()
