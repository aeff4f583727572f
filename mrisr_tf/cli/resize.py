"""`mrisr upscale` and `mrisr degrade`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrisr_tf.cli import options
from mrisr_tf.cli.imports import import_nibabel_alone
from mrisr_tf.cli.options import Argument, define_command
from mrisr_tf.cli.output import escape_control_characters, print_stderr, show_progress
from mrisr_tf.cli.study import run_study
from mrisr_tf.errors import InputError

if TYPE_CHECKING:
    from mrisr_tf.inference.plan import Plan


@define_command(
    Argument("source INPUT", "A scan, a DICOM directory or a study.", type=Path),
    Argument("target OUTPUT", f"{options.OUTPUT_HELP} A study needs a directory.", type=Path),
    Argument(
        "level participant",
        "The analysis level of a BIDS App, as in `participant --participant_label 01 02`.",
        nargs="*",
        default=(),
    ),
    *options.PLAN_SETTINGS,
    options.LIKE,
    options.Flag("--labels", "INPUT is a label map: carry it to the new grid."),
    options.REPORT,
    options.SERIES,
    options.PARTICIPANT_LABEL,
    options.NIFTI,
    options.OVERWRITE,
    *options.RUNTIME_SETTINGS,
)
def upscale(
    source: Path,
    target: Path,
    level: Sequence[str],
    like: Path | None = None,
    labels: bool = False,
    report: Path | None = None,
    series: str | None = None,
    participant_label: Sequence[str] = (),
    nifti: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> None:
    """Sharpen a scan or a whole study, by default to twice the acquired resolution."""
    participants = _parse_participants(level, participant_label)
    import_nibabel_alone()
    from mrisr_tf.inference.description import describe_mismatch, describe_plan
    from mrisr_tf.io.formats import get_format
    from mrisr_tf.jobs.files import upscale_file
    from mrisr_tf.jobs.settings import Upscaler

    upscaler, plans = Upscaler(**settings), []
    is_study = bool(level or participants or nifti)
    if is_study or (source.is_dir() and not get_format(target)):
        from mrisr_tf.jobs.study import Study, UpscalingRun

        study = Study(source, target, participants=participants, pattern=series, nifti=nifti)
        if is_study or not study.is_single_series():
            if labels or like:
                raise InputError(
                    "--labels takes one label map and --like one scan; name a file, not a study."
                )
            run_study(UpscalingRun(study, upscaler, report=report, overwrite=overwrite))
            return

    def announce(plan: "Plan") -> None:
        plans.append(plan)
        print_stderr(*describe_plan(plan))

    with show_progress("Upscaling") as progress:
        record = upscale_file(
            source,
            target,
            upscaler,
            series=series,
            labels=labels,
            like=like,
            report=report,
            overwrite=overwrite,
            announce=announce,
            progress=progress,
        )
    if upscaler.denoise and "NoiseTolerance" not in record:
        print_stderr("No noise could be measured, so --denoise changed nothing.")
    if plans:
        print_stderr(describe_mismatch(plans[0], record["MismatchPercent"]))
    if "Resampled" in record:
        print_stderr(f"The result was then resampled once, to the grid of {like}.")
    for path in filter(None, (target, report)):
        print(escape_control_characters(str(path)))


@define_command(
    options.SOURCE,
    Argument("target OUTPUT", options.OUTPUT_HELP, type=Path),
    options.make_factor_option(required=True),
    options.SERIES,
    options.OVERWRITE,
)
def degrade(source: Path, target: Path, **arguments: Any) -> None:
    """Simulate a faster scan, with fewer lines of k-space or thicker slices."""
    import_nibabel_alone()
    from mrisr_tf.inference.description import describe_degrading
    from mrisr_tf.jobs.files import degrade_file

    with show_progress("Degrading") as progress:
        degrade_file(
            source,
            target,
            announce=lambda plan: print_stderr(*describe_degrading(plan)),
            progress=progress,
            **arguments,
        )
    print(escape_control_characters(str(target)))


def _parse_participants(arguments: Sequence[str], labels: Sequence[str]) -> list[str]:
    """An option takes one value, so the 02 of `--participant_label 01 02` is an argument."""
    further = [argument for argument in arguments if argument != "participant"]
    if further and (not labels or "group" in further):
        raise InputError(
            f"Got the extra argument {further[0]!r}; give one INPUT and one OUTPUT. The only "
            "analysis level is participant."
        )
    return [label for text in [*labels, *further] for label in text.replace(",", " ").split()]
