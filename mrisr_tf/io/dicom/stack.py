"""Fitting one evenly spaced stack to a series' slices. dcm2niix would close up a gap."""

from collections.abc import Sequence

import numpy as np

from mrisr_tf.errors import InputError
from mrisr_tf.io.dicom.headers import Frame

_SAME_POSITION_MM = 0.01
_SAME_DIRECTION = 1e-3
# A slice may lie off its position by this fraction of the spacing...
_SPACING_TOLERANCE = 0.05
# ...or by the error of rounding each coordinate to 0.1 mm.
_ROUNDING_TOLERANCE_MM = 0.05 * 3**0.5
# A missing slice doubles a gap, even where the slices are thinner than that tolerance.
_MAX_GAP_RATIO = 1.6


def fit_stack(frames: Sequence[Frame], name: str) -> tuple[list[list[Frame]], np.ndarray]:
    """Sort `frames` into slices, and fit a grid to all of their positions.

    Returns:
        The frames at each position along the slice normal, in their given order, and the affine
        from (column, row, slice) to DICOM's millimetres.

    Raises:
        InputError: If they are not one complete, evenly spaced stack. `name` starts the message.
    """
    positions = _read_vectors(frames, "PlanePositionSequence", "ImagePositionPatient", 3, name)
    cosines = _read_vectors(frames, "PlaneOrientationSequence", "ImageOrientationPatient", 6, name)
    spacings = _read_vectors(frames, "PixelMeasuresSequence", "PixelSpacing", 2, name)
    if np.ptp(cosines, axis=0).max() > _SAME_DIRECTION:
        raise InputError(
            f"{name} has slices that are not parallel, as a localiser has; give another series."
        )
    sizes = {(frame.header.Rows, frame.header.Columns) for frame in frames}
    if len(sizes) > 1 or not np.allclose(spacings, spacings[0], rtol=1e-3):
        raise InputError(f"{name} has slices of different sizes; give each size its own directory.")
    directions = cosines[0].reshape(2, 3)
    normal = np.cross(*directions)
    if spacings.min() <= 0 or abs(np.linalg.norm(normal) - 1) > 10 * _SAME_DIRECTION:
        raise InputError(f"{name} has no valid pixel spacing or orientation; export it again.")
    normal /= np.linalg.norm(normal)

    heights = positions @ normal
    order = np.argsort(heights)
    slices = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_POSITION_MM) + 1)
    slice_heights = heights[[indices[0] for indices in slices]]
    _check_spacing(slice_heights, name)
    repeats = np.array([len(indices) for indices in slices])
    if repeats.min() != repeats.max():
        raise InputError(
            f"{name} is missing slices: slice {repeats.argmin() + 1} has {repeats.min()} of "
            f"{repeats.max()} images; export the whole series again."
        )
    in_plane = positions - np.outer(heights, normal)
    shift = np.linalg.norm(in_plane - in_plane[0], axis=1).max()
    if shift > max(spacings.min() / 2, 2 * _ROUNDING_TOLERANCE_MM):
        raise InputError(
            f"{name} has slices shifted sideways by {shift:.3g} mm; give each stack its own "
            "directory."
        )

    spacing, start = 1.0, slice_heights[0]
    if len(slices) > 1:
        spacing, start = np.polyfit(range(len(slices)), slice_heights, 1)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    affine = np.eye(4)
    affine[:3, :2] = directions.T * spacings[0, ::-1]
    affine[:3, 2:] = np.column_stack([spacing * normal, in_plane.mean(0) + start * normal])
    return [[frames[index] for index in sorted(indices)] for indices in slices], affine


def _read_vectors(
    frames: Sequence[Frame], group: str, keyword: str, length: int, name: str
) -> np.ndarray:
    try:
        vectors = np.array([list(frame.get_value(group, keyword)) for frame in frames], float)
    except (TypeError, ValueError):
        vectors = np.empty(0)
    if vectors.shape != (len(frames), length) or not np.isfinite(vectors).all():
        raise InputError(f"{name} lacks a valid {keyword}; give the scanner's own series.")
    return vectors


def _check_spacing(heights: np.ndarray, name: str) -> None:
    if len(heights) < 3:
        return
    gaps = np.diff(heights)
    median = np.quantile(gaps, 0.5, method="lower")
    deviation = np.abs(heights - np.linspace(heights[0], heights[-1], len(heights))).max()
    # Twice the tolerance, since the end slices that define the line may be off as well.
    tolerance = 2 * max(_SPACING_TOLERANCE * gaps.mean(), _ROUNDING_TOLERANCE_MM)
    if deviation <= tolerance and gaps.max() < _MAX_GAP_RATIO * median:
        return
    steps, worst = gaps / median, int(np.abs(gaps - median).argmax())
    detail = f"slices {worst + 1} and {worst + 2} are {gaps[worst]:.4g} mm apart, not {median:.4g}"
    missing = int((np.rint(steps) - 1).sum())
    if missing > 0 and np.abs(steps - np.rint(steps)).max() * median < 2 * tolerance:
        raise InputError(
            f"{name} is missing {missing} slice{'s' * (missing > 1)}: {detail}; export the whole "
            "series again."
        )
    raise InputError(f"{name} has uneven slice spacing: {detail}; give one even stack at a time.")
