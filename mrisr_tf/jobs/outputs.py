"""Claiming a job's output, and writing it together with its report."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mrisr_tf import io
from mrisr_tf._utils import files
from mrisr_tf.errors import InputError
from mrisr_tf.jobs.settings import Record
from mrisr_tf.scan import ScanBase


class Result(ABC):
    """What a job makes: the image `output`, and `record`, the fields to add to its sidecar."""

    output: ScanBase
    record: Record

    @abstractmethod
    def write_report(self, path: Path, *, title: str) -> None:
        """Write the page that shows this result to `path`, under `title`."""

    def save(self, target: Path, *, report: Path | None, title: str, **options: Any) -> None:
        """Write the image and its page, or neither.

        Args:
            target: The path of the image.
            report: The path of the page, or None for no page.
            title: The title of the page.
            **options: Passed to `io.save`.
        """
        with ExitStack() as stack:
            if report is not None:
                self.write_report(stack.enter_context(files.write_atomically(report)), title=title)
            io.save(self.output, target, provenance=self.record, **options)


@contextmanager
def claim_output(
    target: Path, sources: Sequence[Path], *, overwrite: bool, report: Path | None = None
) -> Iterator[None]:
    """Check a job's outputs before any work, and keep other jobs off them within the block.

    Args:
        target: The image to write.
        sources: The job's inputs, which are never replaced.
        overwrite: Whether an existing output may be replaced.
        report: The page to write, if any.

    Raises:
        InputError: If an output cannot be made, would destroy data, or is another job's.
    """
    with ExitStack() as locks:
        if report is not None:
            check_report_name(report)
            if report.parent.resolve() == target.resolve():
                raise InputError(
                    f"{target} is to hold one DICOM series alone; write {report.name} beside it."
                )
            locks.enter_context(files.lock_output(report))
            files.check_output(report, overwrite=overwrite)
        # out.nii and out.mgz share out.json, so the sidecar is what two jobs compete for.
        locks.enter_context(files.lock_output(io.get_sidecar_path(target)))
        for source in sources:
            io.check_output(target, source, overwrite=overwrite)
            if report is not None:
                files.check_output(report, source=source, overwrite=overwrite)
        yield


def check_report_name(path: Path) -> None:
    """Refuse a `path` that is not named as a web page."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so end its name with .html; got {path}.")
