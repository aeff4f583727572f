"""The option for each field of `Upscaler`, and other arguments that commands share."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mrisr_tf.presets.model_directory import DEFAULT_PRESET

Command = Callable[..., None]

MODEL_HELP = "A preset, a directory from `mrisr train`, or a .keras file."
OUTPUT_HELP = "The file to write, whose suffix picks the format, or a directory for DICOM."


class Argument:
    """An argument or option, with the `names` and `keywords` for `ArgumentParser.add_argument`.

    Args:
        usage: Its names, then any placeholder for its value: "--threads N".
        text: Its help.
        **keywords: Passed to `add_argument`.
    """

    def __init__(self, usage: str, text: str, **keywords: Any) -> None:
        self.names, self.keywords = usage.split(), keywords | {"help": text}
        if len(self.names) > 1 and not self.names[-1].startswith("-"):
            self.keywords["metavar"] = self.names.pop()


def define_command(*arguments: Argument) -> Callable[[Command], Command]:
    """Return a decorator that stores a subcommand's `arguments` on its function.

    The function gets only the arguments that the user gave, so its own defaults apply.
    """

    def decorate(function: Command) -> Command:
        vars(function)["arguments"] = arguments
        return function

    return decorate


def _parse_numbers(text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) not in (1, 3):
        raise ArgumentTypeError(f"give one number or three, as in 1.5 or 2,2,1; got {text!r}")
    return numbers


def _parse_matrix(text: str) -> list[int]:
    parts = text.replace("x", ",").split(",")
    if len(parts) not in (2, 3) or not all(part.strip().isdecimal() for part in parts):
        raise ArgumentTypeError(f"give two whole numbers or three, as in 256,192; got {text!r}")
    return [int(part) for part in parts]


def make_factor_option(*, required: bool = False) -> Argument:
    """Return `--factor`, which a command may make `required`."""
    text = "One number for each Fourier-encoded axis, or three for the stored axes: 2,2,1."
    return Argument("--factor F", text, type=_parse_numbers, required=required)


Flag = partial(Argument, action="store_true")

SOURCE = Argument("source INPUT", "A scan, or a DICOM directory.", type=Path)
OVERWRITE = Flag("--overwrite", "Replace an existing output.")
NIFTI = Flag("--nifti", "Write a study as .nii.gz, whatever its formats.")
AS_JSON = Flag("--json", "Print JSON, not a table.", dest="as_json")
REPORT = Argument("--report FILE.html", "Write a page of the result.", type=Path)
LIKE = Argument("--like IMAGE", "Take this image's grid, in scanner space.", type=Path)
SERIES = Argument(
    "--series PATTERN",
    "The DICOM series to take: its number, or part of its description, with * and ?. "
    "In a study, part of a path too.",
)
PARTICIPANT_LABEL = Argument(
    "--participant-label --participant_label LABEL",
    "The BIDS participants to take, as in 01,02.",
    action="append",
)

VOXEL_SIZE = Argument(
    "--voxel-size MM", "The voxel size: one number or three.", type=_parse_numbers
)
DENOISE = Flag("--denoise", "Let acquired k-space change, by no more than the noise.")
SLICE_THICKNESS = Argument("--slice-thickness MM", "The FWHM of the slice profile.", type=float)
# The settings that decide the plan, and so apply to `mrisr inspect` too.
PLAN_SETTINGS = (
    make_factor_option(),
    VOXEL_SIZE,
    DENOISE,
    Argument(
        "--acquired-matrix N,N",
        "The lines acquired, in plane or along all three axes.",
        type=_parse_matrix,
    ),
    SLICE_THICKNESS,
    Argument("--slice-axis N", "The stored slice axis: 0, 1 or 2.", type=int),
    Argument("--image-type", "What the values are.", choices=("magnitude", "signed", "map")),
    Argument(
        "--no-stripe-correction",
        "Keep the intensity stripes of interleaved slices.",
        action="store_false",
        dest="stripe_correction",
    ),
    Argument(
        "--no-estimate",
        "Describe the acquisition from options and headers alone.",
        action="store_false",
        dest="estimate",
    ),
)
RUNTIME_SETTINGS = (
    Argument("--model NAME|PATH", f"{MODEL_HELP} The default is {DEFAULT_PRESET}."),
    Argument("--device", "By default only a .keras file takes a GPU.", choices=("cpu", "gpu")),
    Argument("--threads N", "CPUs to use. The default is all.", type=int),
    Argument("--server URL", "Run on TF-Serving, with MRISR_AUTHORIZATION."),
    Argument("--ca-file FILE", "Certificates to trust for --server.", type=Path),
    Argument("--timeout SECONDS", "For each request; 60 by default.", type=float),
)
