"""`mrisr fuse`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mrisr_tf.cli import options
from mrisr_tf.cli.imports import import_nibabel_alone
from mrisr_tf.cli.options import Argument, define_command
from mrisr_tf.cli.output import escape_control_characters, print_stderr, show_progress
from mrisr_tf.cli.study import run_study
from mrisr_tf.errors import InputError

_STACKS_HELP = "Two or more scans, one DICOM directory with --series, or a study's directory."
_SERIES_HELP = (
    "A DICOM series to fuse, by number or part of its description; give it once for each. "
    "Given once for a study, it selects the scans to consider."
)


@define_command(
    Argument("stacks STACK", _STACKS_HELP, type=Path, nargs="+"),
    Argument(
        "--output -o", f"{options.OUTPUT_HELP} A study needs a directory.", type=Path, required=True
    ),
    Argument("--series PATTERN", _SERIES_HELP, action="append"),
    options.VOXEL_SIZE,
    options.LIKE,
    options.DENOISE,
    options.SLICE_THICKNESS,
    options.REPORT,
    options.PARTICIPANT_LABEL,
    options.NIFTI,
    options.OVERWRITE,
    *options.RUNTIME_SETTINGS,
)
def fuse(
    stacks: list[Path],
    output: Path,
    series: Sequence[str] = (),
    like: Path | None = None,
    report: Path | None = None,
    participant_label: Sequence[str] = (),
    nifti: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> None:
    """Fuse thick-slice stacks of one contrast into one isotropic volume."""
    import_nibabel_alone()
    from mrisr_tf.io.formats import get_format
    from mrisr_tf.jobs.fusion import fuse_files
    from mrisr_tf.jobs.settings import Upscaler

    upscaler = Upscaler(**settings)
    participants = [label for text in participant_label for label in text.split(",")]
    shared: dict[str, Any] = {"report": report, "overwrite": overwrite}
    if len(stacks) == 1 and len(series) < 2 and stacks[0].is_dir() and not get_format(output):
        from mrisr_tf.jobs.study.fusion import FusionRun
        from mrisr_tf.jobs.study.listing import Study

        if like:
            raise InputError("--like sets the grid of one result; name the stacks, not a study.")
        pattern = next(iter(series), None)
        study = Study(stacks[0], output, participants=participants, pattern=pattern, nifti=nifti)
        run_study(FusionRun(study, upscaler, **shared))
        return
    if participants or nifti:
        raise InputError("--participant-label and --nifti are for a study; leave them out.")
    with show_progress("Fusing") as progress:
        record = fuse_files(
            stacks, output, upscaler, series=series, like=like, progress=progress, **shared
        )
    print_stderr(*map(_describe_stack, record["Stacks"]))
    for path in filter(None, (output, report)):
        print(escape_control_characters(str(path)))


def _describe_stack(record: dict[str, Any]) -> str:
    part = "" if record["Slices"] == "all" else f", {record['Slices']} slices"
    text = (
        f"Stack {record['Input']}{part}: moved {record['RotationDegrees']:.1f} degrees and "
        f"{record['TranslationMM']:.1f} mm, mismatch {record['MismatchPercent']:.1f}%"
    )
    if record["ReplacedPercent"]:
        text += f", {record['ReplacedPercent']:g}% replaced as outliers"
    if record["RejectedSlices"]:
        text += f" (slice index {', '.join(map(str, record['RejectedSlices']))})"
    return f"{text}."
