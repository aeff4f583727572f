"""The band of k-space that a scan fills: its acquired matrix.

Scanners often zero-fill before they store an image. Its spectrum then drops at the last acquired
line, onto a flat floor that rounding and taking the magnitude leave.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple

import numpy as np

from mrisr_tf._utils.limits import format_shape
from mrisr_tf.acquisition import forward_model
from mrisr_tf.acquisition.spectrum import compute_shoulder, compute_tissue_spectrum, sample_rows
from mrisr_tf.errors import InputError
from mrisr_tf.scan import Scan, ScanBase, replace_nonfinite

_MIN_SIZE = 32
# Scans that fill their grid have shoulders of up to 2.5 dB.
_MIN_SHOULDER_DB = 3.0
# The RMS beyond a band, over the tissue intensity: 1% as a rule, and up to 2% in scans that were
# sharpened after zero-filling. The larger limit needs a clearer drop than the skull's own spectrum
# or partial Fourier can cause.
_MAX_LEAKAGE, _MAX_LEAKAGE_AFTER_CLEAR_DROP, _CLEAR_DROP_DB = 0.01, 0.025, 6.0
# A box filter's spectrum has a zero, after which it rises again by more than this.
_MAX_REBOUND_DB = 6.0
# Only an edge with no apodization drops this far from one line to the next.
_MIN_STEP_DB = 4.0
# Fractions of the grid. Any nearer to its end, an edge is treated as an apodization window.
_MAX_STEP_BAND, _MAX_TAPERED_BAND = 0.92, 0.83


class Band(NamedTuple):
    """The number of k-space `lines` acquired along one axis, and the `source` of that number."""

    lines: int
    source: Literal["header", "estimate", "default"]


def select_signal_volumes(scans: Iterable[ScanBase], max_count: int = 4) -> list[Scan]:
    """Return the first `max_count` 3-D volumes of `scans` that are not uniform, as scans.

    No later volume or scan is read. If all are uniform, the result is the first volume alone.
    """
    volumes = (scan.replace_voxels(volume) for scan in scans for volume in scan.iterate_volumes())
    first = next(volumes)
    return list(islice(filter(_has_signal, chain([first], volumes)), max_count)) or [first]


def estimate_bands(scans: Sequence[ScanBase], *, estimate: bool = True) -> tuple[Band, ...]:
    """Find the acquired matrix: the header's, unless the voxels contradict it.

    Args:
        scans: One scan, or the echoes or repeats of one protocol, whose spectra are pooled.
        estimate: If false, the voxels are not read.

    Returns:
        The band of each stored axis. By default, and across 2-D slices, it is the stored size.
    """
    scan = scans[0]
    volumes = select_signal_volumes(scans) if estimate else []
    bands = [Band(size, "default") for size in scan.shape]
    for axis in scan.find_fourier_axes():
        header_lines = scan.acquired_lines[axis] if scan.acquired_lines else None
        if estimate and scan.shape[axis] >= _MIN_SIZE:
            bands[axis] = _estimate_band(sample_rows(volumes, axis), header_lines)
        elif header_lines:
            bands[axis] = Band(header_lines, "header")
    return tuple(bands)


def validate_acquired_matrix(scan: ScanBase, matrix: Sequence[int]) -> tuple[int, ...]:
    """Return the lines of all three axes, from a caller's `matrix` of three or the two in-plane."""
    lines = np.ravel(matrix).tolist()
    if len(lines) == 2:
        lines.insert(scan.find_slice_axis(), scan.shape[scan.find_slice_axis()])
    if len(lines) != 3 or not all(
        count in (range(2, size + 1) if axis in scan.find_fourier_axes() else [size])
        for axis, (count, size) in enumerate(zip(lines, scan.shape, strict=True))
    ):
        raise InputError(
            "The acquired matrix must be the whole number of lines along each Fourier-encoded "
            f"axis, from 2 up to the stored {format_shape(scan.shape)}; got {matrix}."
        )
    return tuple(map(int, lines))


def crop_to_band(scan: Scan, bands: Sequence[int] | None = None) -> Scan:
    """Return `scan` on the grid of `bands` (by default its estimated ones), with NaN as zero."""
    scan = scan.resolve_geometry()
    bands = bands or [band.lines for band in estimate_bands([scan])]
    voxels = replace_nonfinite(scan.voxels)
    cropped = forward_model.resize_kspace(voxels, (*bands, *voxels.shape[3:]))
    return scan.replace_grid(cropped.real if voxels.min() < 0 else np.abs(cropped))


def _has_signal(scan: Scan) -> bool:
    # Any few voxels of an image differ, so only a blank volume or a small mask is read in full.
    parts = map(replace_nonfinite, (scan.voxels[::7, ::7], scan.voxels))
    return any(part.min() < part.max() for part in parts)


def _estimate_band(rows: np.ndarray, header_lines: int | None) -> Band:
    size, levels = rows.shape[1], compute_tissue_spectrum(rows)
    edge = _find_edge(rows, levels)
    if edge is None:
        if header_lines:
            first = header_lines // 2 + 1
            before, after = levels.take([round(0.75 * first), round(1.1 * first)], mode="clip")
            if not _has_detail(levels[first:], size, drop_db=before - after):
                return Band(header_lines, "header")
        return Band(size, "default")
    lines, is_exact = edge
    # Apodization makes a band seem narrower, and distortion correction spreads its edge outwards.
    if header_lines and 0.85 <= lines / header_lines <= (1.05 if is_exact else 1.3):
        return Band(header_lines, "header")
    return Band(lines, "estimate")


def _find_edge(rows: np.ndarray, levels: np.ndarray) -> tuple[int, bool] | None:
    """Find the spectrum's highest shoulder, if a floor follows it.

    Returns:
        The number of lines up to it and whether that number is exact, or None.
    """
    size, shoulder = rows.shape[1], compute_shoulder(levels)
    top = int(shoulder.argmax())
    # Two thirds of the way down, where the slope is still steep, and at most at a weight of 1/4.
    foot = top + int(np.argmax(shoulder[top:] <= max(shoulder[top] / 3, shoulder[top] - 12)))
    floor = levels[foot:]
    if (
        shoulder[: top + 1][-4:].mean() < _MIN_SHOULDER_DB  # One line alone can stand out.
        or _has_detail(floor, size, drop_db=shoulder[top])
        or (floor - np.minimum.accumulate(floor)).max() > _MAX_REBOUND_DB
    ):
        return None
    # Whole rows locate a step exactly. Tissue alone blurs it, but shows it behind a mask too.
    power = np.square(np.abs(np.fft.rfft(rows / np.abs(rows).max()))).mean(0)
    lines = _find_step(10 * np.log10(power + 1e-12), top - 1, foot + 1)
    if lines and lines <= _MAX_STEP_BAND * size:
        return lines, lines < 1.1 * (2 * top + 1)  # A taper's tail can have steps too.
    lines = _find_step(levels, top - 1, foot + 1) or 2 * foot - 1
    if abs(lines / (size / 2) - 1) < 0.05:  # This is inexact, and most scanners zero-fill by 2.
        lines = size // 2
    return (lines, False) if lines <= _MAX_TAPERED_BAND * size else None


def _find_step(levels: np.ndarray, first: int, last: int) -> int | None:
    """Return the number of lines before the largest step from line `first` to `last`, if any."""
    drops = -np.diff(levels, append=levels[-1])
    step = first + int(drops[first:last].argmax())
    if drops[step] < _MIN_STEP_DB:
        return None
    # An even band's last line has no partner, so it is 6 dB weaker: one step becomes two.
    before, after = drops.take([step - 1, step + 1], mode="clip")
    if max(before, after) < 3:
        return 2 * step + 1
    return 2 * (step + int(after > before))


def _has_detail(floor: np.ndarray, size: int, *, drop_db: float) -> bool:
    """Return whether the levels `floor`, which follow a drop, hold too much to be zero-filling."""
    limit = _MAX_LEAKAGE_AFTER_CLEAR_DROP if drop_db > _CLEAR_DROP_DB else _MAX_LEAKAGE
    return bool(np.sqrt(2 * np.sum(10 ** (floor / 10)) / size) > limit)
