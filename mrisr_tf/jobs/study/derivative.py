"""What a BIDS derivative says about itself: its description, its methods and `SkullStripped`."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import mrisr_tf
from mrisr_tf._utils.files import write_bytes_atomically
from mrisr_tf._utils.limits import format_shape
from mrisr_tf.errors import InputError
from mrisr_tf.jobs.settings import Upscaler
from mrisr_tf.jobs.study.bids import DESCRIPTION_FILE
from mrisr_tf.jobs.study.entries import read_optional_json
from mrisr_tf.scan import ScanBase, estimate_tissue_intensity, replace_nonfinite

_GENERATOR = "mrisr-tf"
_METHODS_HEADER = f"<!-- Written by {_GENERATOR}, and replaced when it writes results. -->\n"
_METHODS = """
# Methods

Images were super-resolved {grid} with mrisr-tf {version} (model: {model}), which builds on the
U-Net of Jiang et al. (2022). A network predicted the k-space beyond each scan's acquired band, and
data consistency with the acquired k-space was then enforced.{details}
The added detail is predicted, not measured.
Each image's JSON sidecar records the acquisition that was assumed.

## References

- mrisr-tf {version}: brain MRI super-resolution [software].
- Jiang, Han, Zhu, Zhou and Yang (2022). Super-Resolution Using Enhanced U-Net for Brain MRI Images.
  Journal of Computer and Communications. doi:10.4236/jcc.2022.1011011
"""
# By the sidecar field that shows that a step was taken.
_METHOD_DETAILS = {
    "NoiseTolerance": "For denoising, acquired k-space could change by up to the estimated noise.",
    "SliceProfileWidth": "Across 2-D slices, consistency was enforced through the slice profile.",
    "SliceIntensityScales": "Intensity stripes between interleaved slices were corrected.",
    "Interpolation": "Time series were instead resampled by cubic interpolation.",
}
# The skull lies within this depth below the skin, and is darker than the scalp and the brain.
_SKULL_DEPTH_MM, _MAX_SKULL_CONTRAST = 25, 0.8


def check_derivative(directory: Path) -> None:
    """Refuse an output `directory` that is a BIDS dataset of another program."""
    path = directory / DESCRIPTION_FILE
    if os.path.lexists(path) and _GENERATOR not in str(read_optional_json(path).get("GeneratedBy")):
        raise InputError(f"{directory} is another BIDS dataset; name a new output directory.")


def write_description(root: Path, directory: Path) -> None:
    """Describe `directory` as a derivative of `root`, keeping the fields that people added.

    Every task of a job array writes the same bytes, so no lock is needed.
    """
    path = directory / DESCRIPTION_FILE
    description = read_optional_json(path) or {
        "Name": "Super-resolved images",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [],
        "DatasetLinks": {"source": Path(os.path.relpath(root, directory)).as_posix()},
    }
    generators = description["GeneratedBy"]
    if isinstance(generators, list) and repr(mrisr_tf.__version__) not in str(generators):
        generators.insert(0, {"Name": _GENERATOR, "Version": mrisr_tf.__version__})
        write_bytes_atomically(path, json.dumps(description, indent=2).encode() + b"\n")
    if not os.path.lexists(directory / ".bidsignore"):
        write_bytes_atomically(directory / ".bidsignore", b"*.html\n*_files\nlogs\n")


def write_methods(directory: Path, upscaler: Upscaler, records: Sequence[Mapping]) -> None:
    """Write a methods paragraph for the results with the sidecar `records` to logs/CITATION.md."""
    path = directory / "logs" / "CITATION.md"
    if os.path.lexists(path) and not path.read_bytes().startswith(_METHODS_HEADER.encode()[:24]):
        return
    grid = "to twice their acquired resolution"
    if upscaler.voxel_size is not None:
        grid = f"to a voxel size of {format_shape(np.ravel(upscaler.voxel_size).astype(float))} mm"
    elif upscaler.factor is not None:
        grid = f"by a factor of {format_shape(np.ravel(upscaler.factor).astype(float))}"
    keys = {key for record in records for key in record}
    text = _METHODS.format(
        grid=grid,
        version=mrisr_tf.__version__,
        model=", ".join(sorted({record["Model"] for record in records})),
        details="".join(f"\n{text}" for key, text in _METHOD_DETAILS.items() if key in keys),
    )
    path.parent.mkdir(exist_ok=True)
    write_bytes_atomically(path, (_METHODS_HEADER + text).encode())


def is_skull_stripped(scan: ScanBase) -> bool:
    """Return the `SkullStripped` field that BIDS requires: by the sidecar, the name or the voxels.

    Defacing and scanners also leave a background of zeros, but they leave the skull inside it.
    """
    if "SkullStripped" in scan.fields:
        return bool(scan.fields["SkullStripped"])
    if re.search(r"_desc-\w*?(brain|strip)", scan.name, re.IGNORECASE):
        return True
    volume = replace_nonfinite(scan.first_volume)
    if not 0 < np.count_nonzero(volume) < 0.7 * volume.size:  # A brain fills less of any image.
        return False
    # Left to right, a line crosses the skull at its thinnest and meets neither face nor neck.
    axes = [axis for axis in range(3) if scan.shape[axis] > 1]
    axis = min(axes, key=lambda axis: (scan.voxel_size[axis] > 3, scan.orientation[axis, 0]))
    lines = np.moveaxis(volume, axis, -1)[::2, ::2].reshape(-1, scan.shape[axis])
    is_tissue = lines > 0.3 * estimate_tissue_intensity(volume)
    lengths = is_tissue.sum(1)
    central = np.flatnonzero(lengths >= 0.8 * lengths.max())
    depths = np.arange(max(round(_SKULL_DEPTH_MM / scan.voxel_size[axis]), 1))
    indices = np.minimum(is_tissue[central].argmax(1)[:, None] + depths, lines.shape[1] - 1)
    profile = np.median(lines[central[:, None], indices], 0)
    outer, inner = np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]
    return not np.any(profile < _MAX_SKULL_CONTRAST * np.minimum(outer, inner))
