"""A series as a scan: dcm2niix's voxels, on the grid that all of the headers state."""

import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.dicom.acquisition import get_acquired_lines, get_number, get_varying_fields
from mrisr_tf.io.dicom.conversion import convert_series, make_multiple_images_error
from mrisr_tf.io.dicom.headers import (
    DicomSource,
    Frame,
    get_frame_count,
    make_row_flip,
    read_header,
)
from mrisr_tf.io.dicom.pixels import check_pixels, read_uncompressed_frame
from mrisr_tf.io.dicom.series import Series
from mrisr_tf.io.dicom.stack import fit_stack
from mrisr_tf.io.read_errors import HEADER_VALUE_ERRORS, make_damage_error, translate_read_errors
from mrisr_tf.io.values import LPS_TO_RAS, convert_voxels
from mrisr_tf.scan import Scan

_ORDER_KEYWORDS = ("InstanceNumber", "AcquisitionNumber", "TemporalPositionIdentifier")
_PHILIPS_CREATOR_TAG = 0x20010010


def read_series(series: Series, *, labels: bool) -> Scan:
    """Return the scan of `series`, with float32 values unless `labels` is set."""
    if series.damaged_files:
        raise make_damage_error(series.damaged_files[0])
    directory = series.files[0].parent
    name = f"Series {series.number} in {directory}"
    frames = [f for path in series.files for f in _read_frames(series, path)]
    frames.sort(key=lambda frame: frame.instance_order)
    check_size((frames[0].header.Columns, frames[0].header.Rows, 1, len(frames)), name)
    with translate_read_errors(directory):
        if len(components := {f.component for f in frames if f.header is frames[0].header}) > 1:
            raise make_multiple_images_error(name, len(components))
        if "MOSAIC" in frames[0].image_type:
            scan, sidecar = convert_series(frames, name)
            volumes = [[frame] * scan.shape[2] for frame in frames]
        else:
            scan, sidecar, volumes = _read_stack(frames, name)
    source = DicomSource(frames=volumes, affine=scan.affine, value_scale=_get_value_scale(sidecar))
    with translate_read_errors(directory, *HEADER_VALUE_ERRORS):
        scan = replace(
            scan,
            name=series.description,
            image_type_codes=frames[0].image_type,
            slice_axis=2,
            acquired_lines=get_acquired_lines(frames[0], scan.shape),
            fields={**scan.fields, **get_varying_fields([volume[0] for volume in volumes])},
            dicom=source,
        )
    return convert_voxels(scan, name, labels=labels)


def _read_frames(series: Series, path: Path) -> list[Frame]:
    with translate_read_errors(path, AttributeError, *HEADER_VALUE_ERRORS):
        header = series.cached_headers.get(path)
        if header is None or header.timestamp != path.stat().st_mtime:
            header = read_header(path)
        # The other files must have the same size as the first.
        check_pixels(header, path, check_compressed=path == series.files[0])
        order = tuple(float(header.get(keyword) or 0) for keyword in _ORDER_KEYWORDS)
        return [Frame(header, index, (*order, index)) for index in range(get_frame_count(header))]


def _read_stack(frames: list[Frame], name: str) -> tuple[Scan, dict[str, Any], list[list[Frame]]]:
    """The scan, dcm2niix's sidecar, and the frames by volume and slice.

    dcm2niix shuffles or rejects the slices of a 4-D series that is not numbered volume by volume,
    so such files are renumbered. It sorts enhanced and Philips frames by fields of their own.
    """
    slices, affine = fit_stack(frames, name)
    is_enhanced = any(frame.index for frame in frames)
    is_self_sorting = is_enhanced or _PHILIPS_CREATOR_TAG in frames[0].header
    ordered = frames if is_self_sorting else _order_by_volume(slices, name)
    has_repeated_numbers = len({frame.instance_order[0] for frame in frames}) < len(frames)
    renumber = not is_self_sorting and (ordered != frames or has_repeated_numbers)
    # dcm2niix splits at any change, such as a gated scan's TR. Only repeats could be other images.
    merge = len({get_number(frame, "FlipAngle") for frame in slices[0]}) == len(slices[0])
    scan, sidecar = convert_series(ordered, name, renumber=renumber, merge=merge)
    scan, slices = _apply_stack(scan, slices, affine, name)
    syntax = frames[0].header.file_meta.get("TransferSyntaxUID")
    is_decodable = syntax and not (syntax.is_compressed or syntax.is_deflated)
    may_be_reordered = is_enhanced or (is_self_sorting and scan.volume_count > 1)
    if may_be_reordered and is_decodable and scan.b_values is None:
        planes = scan.voxels.reshape(*scan.shape, -1)[:, ::-1].transpose(2, 3, 1, 0)
        slices = [_match_frames(*pair, name) for pair in zip(slices, planes, strict=True)]
    return scan, sidecar, [list(volume) for volume in zip(*slices, strict=True)]


def _order_by_volume(slices: list[list[Frame]], name: str) -> list[Frame]:
    """Volume after volume, each in the spatial direction in which the instance numbers rise."""
    if any(len({frame.instance_order for frame in frames}) < len(frames) for frames in slices):
        raise InputError(
            f"{name} has {len(slices[0])} images a slice, but no instance or acquisition numbers "
            "that give their order; give each volume its own directory."
        )
    is_descending = slices[0][0].instance_order > slices[-1][0].instance_order
    volumes = zip(*(slices[::-1] if is_descending else slices), strict=True)
    return [frame for volume in volumes for frame in volume]


def _apply_stack(
    scan: Scan, slices: list[list[Frame]], affine: np.ndarray, name: str
) -> tuple[Scan, list[list[Frame]]]:
    """Give `scan` the fitted `affine`, and put `slices` in its order.

    dcm2niix takes the spacing from the first gap, and skips a file that it cannot read.
    """
    header, last = slices[0][0].header, len(slices) - 1
    affine = LPS_TO_RAS @ affine @ make_row_flip(header.Rows)
    ends = affine[:3, 3] + np.outer([0, last], affine[:3, 2])
    distances = np.linalg.norm(ends - scan.affine[:3, 3], axis=1)
    if not last:
        affine[:3, 2] = scan.affine[:3, 2]
    elif distances[1] < distances[0]:
        affine[:3, 2:], slices = np.column_stack([-affine[:3, 2], ends[1]]), slices[::-1]
    if (
        scan.shape != (header.Columns, header.Rows, len(slices))
        or (scan.b_values is None and scan.volume_count != len(slices[0]))
        or distances.min() > np.linalg.norm(affine[:3, :3], axis=0).max()
        or not np.allclose(scan.affine[:3, :2], affine[:3, :2], atol=scan.voxel_size.min() / 20)
    ):
        raise _make_contradiction_error(name)
    return replace(scan, affine=affine), slices


def _match_frames(frames: list[Frame], planes: np.ndarray, name: str) -> list[Frame]:
    """The `frames` of one slice, in the order of its `planes`. Equal ones keep their order."""
    candidates = defaultdict(list)
    for frame in reversed(frames):
        candidates[_hash_pattern(read_uncompressed_frame(frame))].append(frame)
    matched = [candidates[key].pop() for key in map(_hash_pattern, planes) if candidates[key]]
    if len(matched) < len(frames):
        raise _make_contradiction_error(name)
    return matched


def _make_contradiction_error(name: str) -> InputError:
    return InputError(f"{name} has headers that contradict each other; export it again.")


def _hash_pattern(plane: np.ndarray) -> int:
    """A hash of where the values rise, which no slope or intercept changes."""
    return zlib.crc32(np.packbits(plane[:, 1:] > plane[:, :-1]).tobytes())


def _get_value_scale(sidecar: dict[str, Any]) -> float:
    """dcm2niix gives Philips values on the floating-point scale, and not the displayed one."""
    product = sidecar.get("PhilipsRescaleSlope", 0) * sidecar.get("PhilipsScaleSlope", 0)
    return 1 / product if product > 0 else 1.0
