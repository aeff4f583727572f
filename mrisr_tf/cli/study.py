"""Printing a study's progress and its summary."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from mrisr_tf._utils.limits import format_shape
from mrisr_tf.cli.output import duplicate_stderr, print_stderr, print_table, show_progress
from mrisr_tf.errors import InputError, MrisrError

if TYPE_CHECKING:
    from mrisr_tf.jobs.study.running import Outcome, StudyRun


def run_study(run: "StudyRun") -> None:
    """Execute `run`, print a table of its outcomes, and raise if any failed or all were skipped."""

    def announce(outcome: "Outcome") -> None:
        if outcome.status in (run.status, "failed"):
            print_stderr(f"{outcome.entry.label}: {outcome.status}", *outcome.warnings)

    is_fusion = run.status == "fused"
    with duplicate_stderr(), show_progress("Fusing" if is_fusion else "Upscaling") as progress:
        outcomes = run.run(announce, progress)
    if is_fusion:
        rows = [(o.entry.label, o.status, o.reason or str(o.entry.output)) for o in outcomes]
        print_table(("stacks", "status", "output, or reason"), rows, text_columns=3)
    else:
        header = ("scan", "status", "acquired band", "mismatch", "output, or reason")
        print_table(header, map(_format_row, outcomes), text_columns=len(header))
    counts = Counter(outcome.status for outcome in outcomes)
    statuses: tuple[Any, ...] = (run.status, "up to date", "skipped", "failed")
    summary = ", ".join(f"{counts[status]} {status}" for status in statuses if counts[status])
    if counts["failed"]:
        raise MrisrError(f"{summary}; the table gives the cause of each failure.")
    if is_fusion and counts["skipped"] == len(outcomes):
        raise InputError(
            "The study has no stacks to fuse; the table gives the cause for each scan."
        )
    print_stderr(f"{summary}.")


def _format_row(outcome: "Outcome") -> tuple[str, ...]:
    record = outcome.record
    return (
        outcome.entry.label,
        outcome.status,
        format_shape(record["Band"]) if "Band" in record else "",
        f"{record['MismatchPercent']:.2f}%" if "MismatchPercent" in record else "",
        outcome.reason or outcome.entry.output.as_posix(),
    )
