"""Edges that the scanner never measured: those of a mask, and those of a crop through the head.

Data consistency would take either for a sharp edge in the anatomy, and sharpen it into a rim.
"""

from collections.abc import Sequence

import numpy as np

from mrisr_tf.scan import Voxels, estimate_tissue_intensity, replace_nonfinite

_SAMPLED_ROWS_PER_SIDE = 32
# A smaller step onto the mask, over the tissue intensity, is that of air and makes no rim.
_MIN_MASK_STEP = 0.2
# The fraction of rows through the head that meet such a step. Defacing cuts several percent.
_MIN_MASKED_ROWS = 0.005
# Scanners clip bone and flow voids to zero too, in lines and spots. Unless most of the border of
# the zeros is bright, as after skull stripping, a mask must hold a square of 5 x 5 pixels.
# Dilating by these steps erodes with that square, and then restores it with its ragged border.
_EROSION_STEPS, _DILATION_STEPS = (1, 1), (1, 3)
# The weights of the layers that continue tissue into a mask. They fade, so as to add no new edge.
_LAYER_WEIGHTS = (1, 1, 1, 1, 0.9, 0.7, 0.5, 0.3, 0.1)
_MAX_DELAY = 5
# The ends of a Fourier axis meet as any neighbours do. A cut makes their step this much larger,
_MIN_CUT_RATIO = 1.3
# and matters only where its mean reaches this fraction of the tissue intensity.
_MIN_CUT_STEP = 0.05
# The two ends of a symmetric crop look alike, but aliasing never wraps this much tissue around.
_MAX_WRAPPED_INTENSITY = 0.6


def estimate_mask_value(volume: Voxels) -> float | None:
    """Return the value of a mask that cuts through tissue in `volume`, or None if there is none.

    It is 0 for a mask of zeros or NaN, and the minimum for a masked scan that was z-scored.
    """
    samples = [_sample_rows(volume, axis) for axis in range(3)]
    for value in dict.fromkeys((0.0, min(float(samples[0].min()), 0.0))):
        masked_count = row_count = 0
        for is_border, is_bright in (_find_border(s, value) for s in samples if s.shape[2] > 1):
            masked_count += (is_border & is_bright).any(2).sum()
            row_count += is_bright.any(2).sum()
        if masked_count > _MIN_MASKED_ROWS * row_count:
            return value
    return None


def find_mask(volume: Voxels, value: float, *, slice_axis: int, is_signed: bool) -> np.ndarray:
    """Return where `volume` holds `value` or no finite value, but for dark anatomy.

    Args:
        volume: One volume of the scan.
        value: The value of the mask.
        slice_axis: The axis across the slices. A mask is recognised by its shape within them.
        is_signed: Whether the values can cross `value`.
    """
    plane = [axis for axis in range(3) if axis != slice_axis]
    is_absent = volume == np.float32(value)
    borders = (_find_border(_sample_rows(volume, axis), value) for axis in plane)
    is_bright_border = np.concatenate([is_bright[is_border] for is_border, is_bright in borders])
    if is_bright_border.sum() < is_bright_border.size / 2:
        is_core = ~_dilate(~is_absent, plane, _EROSION_STEPS)
        for axis in plane:  # Padding can be a single row wide.
            np.moveaxis(is_core, axis, 0)[[0, -1]] = np.moveaxis(is_absent, axis, 0)[[0, -1]]
        is_absent &= _dilate(is_core, plane, _DILATION_STEPS)
    is_absent |= ~np.isfinite(volume)
    counts = np.zeros_like(volume, np.uint8)
    for axis in plane:
        absent, count = (np.moveaxis(array, axis, 0) for array in (is_absent, counts))
        count[1:] += absent[:-1]
        count[:-1] += absent[1:]
    # Signed integers cross zero along lines, so there a pair of zeros is no mask yet.
    return is_absent & (counts > is_signed)


def fill_mask(
    volume: Voxels, mask: np.ndarray | None, *, value: float = 0.0, voxel_size: np.ndarray
) -> Voxels:
    """Return `volume` with tissue continued into `mask`, and into any other NaN or infinity.

    Each layer takes the mean of its known neighbours, weighted by `voxel_size`, and the layers fade
    to the mask's `value`. The work grows with the mask's surface and not with its volume.
    """
    is_missing = ~np.isfinite(volume) if mask is None else mask | ~np.isfinite(volume)
    if not is_missing.any():
        return volume
    contrast = np.where(is_missing, np.float32(0), volume - np.float32(value))
    padded = [np.pad(np.asfortranarray(array), 1) for array in (contrast, ~is_missing, is_missing)]
    values, is_known, is_pending = (array.ravel("F") for array in padded)
    offsets = np.outer(np.cumprod((1, *padded[0].shape[:2])), (-1, 1)).ravel()
    distances = np.repeat(voxel_size / voxel_size.min(), 2).astype(np.float32)
    # Across thick slices the layers start later, so that the nearest tissue in mm comes first.
    delays = np.rint(distances - 1).clip(max=_MAX_DELAY).astype(int)
    layer_weights = (1,) * delays.max() + _LAYER_WEIGHTS

    is_border = np.zeros_like(is_pending)
    for offset in offsets:
        is_border |= np.roll(is_pending, offset)
    border = np.flatnonzero(is_border & is_known)
    threshold = _MIN_MASK_STEP / 2 * estimate_tissue_intensity(contrast[::3, ::3])
    layers = [border[np.abs(values[border]) > threshold]]
    for index in range(len(layer_weights)):
        parts = []
        for offset, delay in zip(offsets, delays, strict=True):
            if index >= delay:
                reached = (np.concatenate(layers) if index == delay else layers[-1]) + offset
                parts.append(reached[is_pending[reached]])
                is_pending[parts[-1]] = False
        layers.append(layer := np.concatenate(parts))
        neighbours = layer[:, None] + offsets
        weights = is_known[neighbours] / distances**2
        values[layer] = np.einsum("ij,ij->i", values[neighbours], weights / weights.sum(1)[:, None])
        is_known[layer] = True
    for layer, weight in zip(layers[1:], layer_weights, strict=True):
        values[layer] *= weight
    return padded[0][1:-1, 1:-1, 1:-1] + np.float32(value)


def find_cut_axes(volume: Voxels, axes: Sequence[int]) -> tuple[int, ...]:
    """Return those of the Fourier-encoded `axes` whose ends do not meet, as after a crop."""
    intensity = estimate_tissue_intensity(volume[::4, ::4])
    cut_axes = []
    for axis in (axis for axis in axes if volume.shape[axis] > 2):
        ends = replace_nonfinite(np.moveaxis(volume, axis, 0)[[-2, -1, 0, 1]]).astype(float)
        before, across, after = np.abs(np.diff(ends, axis=0)).mean((1, 2))
        is_in_tissue = np.abs(ends).mean() > _MAX_WRAPPED_INTENSITY * intensity
        is_apart = across > _MIN_CUT_RATIO * max(before, after)
        if across > _MIN_CUT_STEP * intensity and (is_apart or is_in_tissue):
            cut_axes.append(axis)
    return tuple(cut_axes)


def _sample_rows(volume: Voxels, axis: int) -> Voxels:
    """Return a regular sample of the rows along `axis`, which comes last, with NaN as 0."""
    rows = np.moveaxis(volume, axis, 2)
    first, second = (max(size // _SAMPLED_ROWS_PER_SIDE, 1) for size in rows.shape[:2])
    return replace_nonfinite(rows[::first, ::second])


def _find_border(rows: Voxels, value: float) -> tuple[np.ndarray, np.ndarray]:
    """Return which voxels of `rows` border on a mask of `value`, and which are bright."""
    contrast = np.abs(rows - np.float32(value))
    # A lone zero is a dark voxel or a change of sign, so a mask has two in a row.
    is_zero = np.pad(contrast == 0, [(0, 0), (0, 0), (2, 2)], "edge")
    is_pair = is_zero[..., 1:] & is_zero[..., :-1]
    is_border = (contrast > 0) & (is_pair[..., :-3] | is_pair[..., 3:])
    return is_border, contrast > _MIN_MASK_STEP * estimate_tissue_intensity(contrast)


def _dilate(mask: np.ndarray, axes: Sequence[int], steps: Sequence[int]) -> np.ndarray:
    """Grow `mask` in place by `sum(steps)` voxels along `axes`. SciPy is slow to import."""
    for view in (np.moveaxis(mask, axis, 0) for axis in axes):
        for step in steps:
            view[step:] |= view[:-step]
            view[:-step] |= view[step:]
    return mask
