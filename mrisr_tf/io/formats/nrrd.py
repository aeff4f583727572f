"""NRRD, as 3D Slicer and ITK write it."""

import math
import re
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io import streams
from mrisr_tf.io.formats import get_data_file
from mrisr_tf.io.read_errors import HEADER_VALUE_ERRORS, check_byte_count, translate_read_errors
from mrisr_tf.io.values import LPS_TO_RAS, choose_stored_dtype, validate_affine, validate_array
from mrisr_tf.scan import Scan

_SIGNS = {"r": 1, "l": -1, "a": 1, "p": -1, "s": 1}
_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001, "microns": 0.001}
# Slicer's segment table. An extent, and the conversion parameters, describe the old grid.
_SEGMENT_FIELD = re.compile(r"Segment\d+_(?!Extent)\w+|Segmentation_\w*Representation\w*")


def read(path: Path) -> Scan:
    """Return the scan in an .nrrd or .nhdr. Its `header` is the Slicer segment table, if any."""
    with path.open("rb") as file, translate_read_errors(path, *HEADER_VALUE_ERRORS):
        # pynrrd would drop the letters outside ASCII from segment names and file names.
        header = nrrd.read_header(line.decode(errors="surrogateescape") for line in file)
        order = _get_axis_order(header)
        check_size([int(header["sizes"][axis]) for axis in order], str(path))
        _check_contents(header, path, file.tell())
        array = nrrd.read_data(header, file, str(path)).transpose(order)
        affine, seconds = _compute_affine(header), float(header.get("RepetitionTime", 0))
    kinds = " ".join(header.get("kinds", [])).lower()
    if "color" in kinds:
        raise InputError(f"{path} is in colour; give a greyscale image.")
    if "complex" in kinds and array.shape[-1] == 2:
        array = np.hypot(array[..., 0], array[..., 1])
    elif array.ndim == 3 and np.isnan(_get_axis_steps(header)).all(1).sum() == 1:
        array = array[:, :, None]  # A series of single slices.
    segments = {key: value for key, value in header.items() if _SEGMENT_FIELD.fullmatch(key)}
    return Scan(
        voxels=validate_array(array, str(path)),
        affine=validate_affine(affine, str(path)),
        has_geometry="space directions" in header,
        repetition_time=seconds if 0 < seconds < math.inf else None,
        is_label_map="Segment0_ID" in header,
        header=segments or None,
    )


def write(scan: Scan, path: Path, name: str) -> None:
    """Write `scan` to `path`, gzipped, with the segment table of a Slicer segmentation."""
    affine, extra_axes = LPS_TO_RAS @ scan.affine, scan.voxels.ndim - 3
    header: dict[str, Any] = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([affine[:3, :3].T, np.full((extra_axes, 3), np.nan)]),
        "space origin": affine[:3, 3],
        "kinds": ["domain"] * 3 + ["list"] * extra_axes,
    }
    if scan.repetition_time:
        header["RepetitionTime"] = scan.repetition_time
    voxels = scan.voxels.astype(choose_stored_dtype(scan), copy=False)
    segments: dict[str, str] = {}
    if scan.is_label_map and isinstance(scan.header, dict):
        extent = " ".join(f"0 {size - 1}" for size in scan.shape)
        ids = [key for key in scan.header if key.endswith("_ID")]
        segments = scan.header | {key.removesuffix("ID") + "Extent": extent for key in ids}
        order = np.roll(range(voxels.ndim), extra_axes)  # Slicer needs the layers first.
        voxels = voxels.transpose(order)
        header |= {key: np.take(header[key], order, 0) for key in ("space directions", "kinds")}
    with path.open("wb") as file:
        # pynrrd writes only ASCII, so the table comes first, and its magic line becomes a comment.
        table = "".join(f"{key}:={value}\n" for key, value in segments.items())
        file.write(f"NRRD0005\n{table}# ".encode(errors="surrogateescape") if table else b"")
        nrrd.write(file, voxels, header, compression_level=1)


def _check_contents(header: Any, path: Path, start: int) -> None:
    if "DWMRI_b-value" in header:
        raise InputError(f"{path} keeps gradients in its header; convert it to NIfTI with a .bvec.")
    is_gzip = header["encoding"] in ("gzip", "gz")
    if not (is_gzip or header["encoding"] == "raw"):
        raise InputError(f"{path} has encoding {header['encoding']!r:.20}; save it raw or gzipped.")
    if {"data file", "datafile"} & set(header):
        path, start = get_data_file(path), 0
    width = nrrd.reader._determine_datatype(header).itemsize
    declared_bytes = math.prod(map(int, header["sizes"])) * width
    if is_gzip:
        streams.check_gzip_byte_count(path, declared_bytes, start=start)
    else:
        check_byte_count(path, declared_bytes, path.stat().st_size - start)


def _get_axis_steps(header: Any) -> np.ndarray:
    """Each axis's step in space, or NaN for an axis that is not in space."""
    if "space directions" in header:
        return np.array(header["space directions"], float)
    spacings = np.array(header.get("spacings", np.ones(header["dimension"])), float)
    in_space = np.flatnonzero(np.isfinite(spacings))[:3]
    steps = np.full((len(spacings), 3), np.nan)
    steps[in_space] = np.eye(3)[: len(in_space)] * spacings[in_space, None]
    return steps


def _get_axis_order(header: Any) -> list[int]:
    """ITK stores the volumes of a series on the first axis."""
    return np.argsort(np.isnan(_get_axis_steps(header)).all(1), kind="stable").tolist()


def _compute_affine(header: Any) -> np.ndarray:
    steps = _get_axis_steps(header)
    steps = steps[~np.isnan(steps).all(1)][:3, :3]
    origin = header.get("space origin", np.zeros(3))[:3]
    affine = np.eye(4)
    affine[: steps.shape[1], : len(steps)] = steps.T
    affine[: len(origin), 3] = origin
    unit = header.get("space units", ["mm"])[0]
    affine[:3] *= _MILLIMETRES.get(unit, 1.0)
    if len(steps) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    # "left-posterior-superior" or "LPS". ITK takes any other space as that too.
    space = header.get("space", "").lower()
    letters = "".join(word[0] for word in space.split("-")) if "-" in space else space
    if letters[:3] not in ("ras", "las"):
        letters = "lps" if "space directions" in header else "ras"
    return np.diag([*(_SIGNS[letter] for letter in letters[:3]), 1]) @ affine
