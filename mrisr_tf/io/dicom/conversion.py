"""Decoding a series' pixels with dcm2niix, which knows vendors' scales, mosaics and gradients."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import dcm2niix
from pydicom import dcmread
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from mrisr_tf.errors import InputError, MrisrError
from mrisr_tf.io.companions import CompanionFinder
from mrisr_tf.io.dicom.headers import Frame
from mrisr_tf.io.formats import nifti
from mrisr_tf.scan import Scan

# Ignore the user's defaults file, and leave the axes as columns, rows and slices.
_OPTIONS = ("-g", "i", "-x", "i", "-b", "y", "-z", "n", "-f", "scan")
_MIN_TIMEOUT_SECONDS, _TIMEOUT_SECONDS_PER_VOXEL = 20, 2e-6
_UNEVEN_WARNING = b"Interslice distance varies"
# Further outputs: a diffusion series with its trace image, overlays, and resampled copies.
_DERIVED_OUTPUT = re.compile(r"_(ADC|ROI\d*|Eq|Tilt)(_|$)")


def convert_series(
    frames: Sequence[Frame], name: str, *, renumber: bool = False, merge: bool = False
) -> tuple[Scan, dict[str, Any]]:
    """Return the scan that dcm2niix makes of the files of `frames`, and its whole sidecar.

    With `renumber`, it sees instance numbers in the order of `frames`. With `merge`, it keeps
    files together whose parameters differ. Errors start with `name`.
    """
    headers = [frame.header for frame in frames if frame.index == 0]
    voxel_count = headers[0].Columns * headers[0].Rows * len(frames)
    try:
        with tempfile.TemporaryDirectory(prefix="mrisr-") as temporary:
            directory = Path(temporary)
            for number, header in enumerate(headers, start=1):
                _copy_file(header, directory / f"{number:06}.dcm", number if renumber else None)
            timeout = _MIN_TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_VOXEL * voxel_count
            images = _run_dcm2niix(directory, timeout, merge=merge)
            if len(images) > 1:
                raise make_multiple_images_error(name, len(images))
            for image in images:
                with suppress(InputError):  # It would name the temporary file.
                    companions = CompanionFinder().find(image)
                    return companions.attach_to(nifti.read(image)), companions.read_fields()
    except OSError as error:
        raise MrisrError(f"Could not unpack DICOM in TMPDIR: {error.strerror}.") from error
    raise InputError(
        f"dcm2niix could not decode {name[0].lower()}{name[1:]}; check that TMPDIR has space, or "
        "export the series again uncompressed."
    )


def make_multiple_images_error(name: str, image_count: int) -> InputError:
    """Return the error for the series `name`, whose files do not separate its images."""
    return InputError(
        f"{name} holds {image_count} images, such as echoes, coils or Dixon contrasts; split it "
        "with dcm2niix and give one of them."
    )


def _copy_file(header: Any, path: Path, instance_number: int | None) -> None:
    """A copy, since Windows denies symbolic links to ordinary users."""
    is_deflated = header.file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian
    if not (is_deflated or instance_number):
        shutil.copyfile(header.filename, path)
        return
    image = dcmread(header.filename, force=True)
    if is_deflated:  # dcm2niix cannot inflate.
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    if instance_number:
        image.InstanceNumber = instance_number
    image.save_as(path)


def _run_dcm2niix(directory: Path, timeout: float, *, merge: bool) -> list[Path]:
    """The images that it made. What it prints can quote a patient's details, and is dropped."""
    command = [dcm2niix.bin, *_OPTIONS, *("-m", "y") * merge, "-o", ".", "."]
    try:
        run = subprocess.run(command, cwd=directory, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return []
    # After writing the image, it may fail to make a resampled copy, which is not needed.
    if run.returncode and not (run.returncode == 1 and _UNEVEN_WARNING in run.stdout + run.stderr):
        return []
    return [path for path in directory.glob("*.nii") if not _DERIVED_OUTPUT.search(path.stem)]
