"""The width of a 2-D stack's slice profile, which no header states exactly."""

import math

import numpy as np

from mrisr_tf.acquisition.forward_model import compute_slice_profile, transform_axes
from mrisr_tf.grid import sample_evenly
from mrisr_tf.scan import Voxels, estimate_tissue_intensity

# Widths are FWHMs over the slice spacing. The presets were trained on this range.
WIDTH_RANGE = (0.4, 1.4)
# Most protocols leave a gap of 10 to 30%, and too narrow a profile does no harm.
DEFAULT_WIDTH = 0.85
# About twice the standard deviation of the estimate, for slices with no gap.
WIDTH_TOLERANCE = 0.2
_TRIAL_WIDTHS = (1.6, 1.3, 1.0, 0.7, 0.3)
# With coarser pixels, an in-plane axis lacks the frequencies that alias into the slices.
_MIN_PIXELS_PER_SLICE = 1.8
_SAMPLE_COUNT, _MIN_ROWS, _MAX_OFFSETS = 150_000, 16, 4
# Over the tissue intensity. The skull, the outline of the head and a mask are far from isotropic,
# so a sample is left out if it is darker, or if over `_MAX_DARK` of it is half as bright.
_MIN_INTENSITY, _MAX_DARK = 0.3, 0.05
# That choice sees thin dark layers only in plane, and so narrows the estimate by up to twice this.
_SELECTION_BIAS = 0.05
# Fewer samples leave the estimate more scatter than the header has error.
_MIN_SAMPLES = 1000
_STENCIL = 5


def estimate_slice_width(
    stack: Voxels, *, pixels_per_slice: np.ndarray, acquired_fractions: np.ndarray
) -> float | None:
    """Estimate the FWHM of the slice profile over the slice spacing, or None on too little data.

    Brain texture is nearly isotropic. So an in-plane axis is cut into slices of each trial width,
    and the estimate is the width at which it is as rough as the slice axis of the same array.
    On simulated stacks of nine heads its standard deviation is 0.08 to 0.15.

    Args:
        stack: Magnitudes as (slice, row, column), after stripe correction, with a mask as zeros.
        pixels_per_slice: The slice spacing over the stored row spacing and column spacing.
        acquired_fractions: The acquired lines over the stored size, for rows and columns.
    """
    intensity = estimate_tissue_intensity(stack[:, ::4, ::4])
    excesses = [
        _compare_roughness(view, along, across, intensity)
        for view, (along, across), fraction in (
            (stack, pixels_per_slice, acquired_fractions[0]),
            (stack.swapaxes(1, 2), pixels_per_slice[::-1], acquired_fractions[1]),
        )
        if along * fraction >= _MIN_PIXELS_PER_SLICE
        and min(len(view), view.shape[1] / along - 2) > _STENCIL
    ]
    excesses = [excess for excess in excesses if np.isfinite(excess).all()]
    if not excesses:
        return None
    width = np.interp(0, np.maximum.accumulate(np.mean(excesses, 0)), _TRIAL_WIDTHS)
    # Against one axis alone, anatomy that runs along the slice axis passes for a wide profile.
    return float(min(width + _SELECTION_BIAS, np.inf if len(excesses) > 1 else 1.0))


def weigh_slice_width(prior: float, estimate: float | None) -> float:
    """Return the width to restore against, from the header's `prior` and the voxels' `estimate`.

    Too wide a profile oversharpens, which makes rims, while too narrow a one only leaves blur.
    So a narrower estimate always counts, and a wider one only beyond `WIDTH_TOLERANCE`.
    """
    width = prior = float(np.clip(prior, *WIDTH_RANGE))
    if estimate is not None and estimate < prior:
        width = (prior + estimate) / 2
    elif estimate is not None:
        excess = estimate - prior - WIDTH_TOLERANCE
        width = max(prior, min(prior + 2 * excess, estimate - WIDTH_TOLERANCE / 2))
    return float(np.clip(width, *WIDTH_RANGE))


def _compare_roughness(stack: Voxels, along: float, across: float, intensity: float) -> np.ndarray:
    """Return, for each trial width, the log of axis 1's roughness over axis 0's, or NaN.

    `along` and `across` are the pixels per slice spacing of axes 1 and 2.
    """
    # Averaging across both axes takes out most noise, which would pass for roughness.
    rows = _make_slicing_matrix(stack.shape[2], max(across / 2, 1), 1)
    row_count = max(int(_SAMPLE_COUNT * along / math.prod(stack.shape[:2])), _MIN_ROWS)
    # A stack of few slices has too few rows for that, so it is cut at several offsets.
    offset_count = min(-(-row_count // len(rows)), _MAX_OFFSETS)
    rows = rows[sample_evenly(len(rows), row_count // offset_count)]
    image = transform_axes(stack, {2: rows}) / np.float32(intensity or 1)

    def cut_slices(array: Voxels, width: float) -> Voxels:
        matrices = (
            _make_slicing_matrix(array.shape[1], along, width, offset=index / offset_count - 0.5)
            for index in range(offset_count)
        )
        return np.concatenate([matrix @ array for matrix in matrices], 2)

    trials = [cut_slices(image, width) for width in _TRIAL_WIDTHS]
    dark_fractions = cut_slices((image < _MIN_INTENSITY / 2).astype(np.float32), 1)
    is_tissue = (trials[_TRIAL_WIDTHS.index(1)] > _MIN_INTENSITY) & (dark_fractions < _MAX_DARK)
    is_inner = np.all(_get_stencils(is_tissue), (0, 1))
    if is_inner.sum() < _MIN_SAMPLES * offset_count:
        return np.array(np.nan)
    excesses = []
    for trial in trials:
        with np.errstate(divide="ignore", invalid="ignore"):
            through, within = (_measure_roughness(s, is_inner) for s in _get_stencils(trial))
            excesses.append(np.log(within / through))
    return np.array(excesses)


def _make_slicing_matrix(size: int, spacing: float, width: float, offset: float = 0) -> Voxels:
    centres = np.arange(spacing, max(size - spacing, spacing + 1), spacing) + offset * spacing
    weights = compute_slice_profile(np.arange(size) - centres[:, None], max(width * spacing, 1))
    return (weights / weights.sum(1, keepdims=True).clip(1e-6)).astype(np.float32)


def _get_stencils(array: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return views of each inner voxel's five neighbours along axis 0, and along axis 1."""
    shifts = [slice(start, start - _STENCIL + 1 or None) for start in range(_STENCIL)]
    inner = shifts[_STENCIL // 2]
    return [array[shift, inner] for shift in shifts], [array[inner, shift] for shift in shifts]


def _measure_roughness(stencil: list[np.ndarray], is_inner: np.ndarray) -> np.floating:
    """Fourth differences over second ones, which contrast cancels out of."""
    a, b, c, d, e = stencil
    second = b + d - 2 * c
    fourth = a + e - 2 * c - 4 * second
    # Square roots keep a few strong edges from outvoting the texture.
    return np.sqrt(np.abs(fourth[is_inner])).sum() / np.sqrt(np.abs(second[is_inner])).sum()
