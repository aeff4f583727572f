"""FreeSurfer's .mgh and .mgz."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib

from mrisr_tf.io import streams
from mrisr_tf.io.formats import nifti
from mrisr_tf.io.values import check_label_range, choose_stored_dtype
from mrisr_tf.scan import Scan
from mrisr_tf.sidecar_fields import is_number

# Each header field's BIDS name, and its units (ms, radians) for each of BIDS's (s, degrees).
_SEQUENCE_PARAMETERS = {
    "tr": ("RepetitionTime", 1000),
    "te": ("EchoTime", 1000),
    "ti": ("InversionTime", 1000),
    "flip_angle": ("FlipAngle", math.pi / 180),
}


def read(path: Path) -> Scan:
    """Return the scan at `path`, with its sequence parameters as sidecar fields."""
    with streams.open_stream(path) as stream:
        image: Any = nib.MGHImage.from_stream(stream)
    fields = {
        name: float(f"{float(image.header[key]) / unit:.7g}")
        for key, (name, unit) in _SEQUENCE_PARAMETERS.items()
        if 0 < image.header[key] < math.inf
    }
    return replace(nifti.read_opened(image, path), fields=fields)


def check_writable(scan: Scan, path: Path) -> None:
    """Raise `InputError` for labels that MGH cannot hold."""
    check_label_range(scan, "int32", "MGH")


def write(scan: Scan, path: Path, name: str) -> None:
    """Write `scan` to `path`, compressed if `name` ends in .mgz."""
    header: Any = nib.MGHImage.header_class()
    header.set_data_dtype(choose_stored_dtype(scan))
    voxels = scan.voxels if scan.volume_count > 1 else scan.first_volume
    header = nib.MGHImage(voxels, scan.affine, header).header
    fields = {**scan.fields}
    fields["RepetitionTime"] = scan.repetition_time or fields.get("RepetitionTime")
    for key, (field, unit) in _SEQUENCE_PARAMETERS.items():
        header[key] = fields[field] * unit if is_number(fields.get(field)) else 0
    block, start = header.binaryblock, header.get_data_offset()
    footer = header.template_dtype.fields["tr"][1]
    with streams.create_stream(path, compress=name.lower().endswith(".mgz")) as stream:
        stream.write(block[:footer].ljust(start, b"\0"))
        streams.write_voxels(scan, header.get_data_dtype(), stream)
        stream.write(block[footer:])
