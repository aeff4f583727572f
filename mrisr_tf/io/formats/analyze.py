"""Pairs of .hdr and .img: Analyze 7.5, with SPM's scale and .mat, and NIfTI."""

from pathlib import Path
from typing import Any

import nibabel as nib

from mrisr_tf.errors import InputError
from mrisr_tf.io import streams
from mrisr_tf.io.formats import get_image_files, nifti, replace_extension
from mrisr_tf.scan import Scan


def read(path: Path) -> Scan:
    """Return the scan of which `path` is either half, with its values in their stored type."""
    if not (other := get_image_files(path)[1]).is_file():
        raise InputError(f"{path} is half of a pair; put {other.name} beside it.")
    header_path, data_path = (path, other) if path.suffix.lower() == ".hdr" else (other, path)
    image: Any = nifti.open_image(header_path)
    if image is None and replace_extension(path, ".mat").exists():
        from mrisr_tf.io.isolation import run_isolated  # It is slow to import.

        image = run_isolated(nib.load, path)  # SciPy parses the .mat.
    return nifti.read_opened(image or nib.load(path), data_path)


def write(scan: Scan, path: Path, name: str) -> None:
    """Write the half that `name` means of a NIfTI pair, which Analyze readers open."""
    header = nifti.make_header(scan)
    header["magic"] = header.pair_magic
    with path.open("wb") as file:
        if name.lower().endswith(".hdr"):
            file.write(header.binaryblock)
        else:
            streams.write_voxels(scan, header.get_data_dtype(), file)
