"""The one definition of each metric. The peak is always the truth's largest magnitude."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, ndimage

from mrisr_tf.acquisition.forward_model import get_line_numbers
from mrisr_tf.scan import Voxels

SSIM_WINDOW = 7
MIN_ERROR = float(np.finfo(np.float32).eps) ** 2
# How many lines were measured along each axis, or None for an axis that only stacks slices.
Lines = Sequence[int | None]


class KSpacePsnr(NamedTuple):
    """In dB, for all k-space, for the measured block and for what lies beyond it."""

    whole: float
    low: float
    high: float


def compute_psnr(image: Voxels, truth: Voxels) -> float:
    """Return the PSNR of `image` against `truth` in dB, capped by float32's precision."""
    return _convert_to_decibels(np.square((image - truth) / _get_peak(truth)))


def compute_kspace_psnr(image: Voxels, truth: Voxels, *, lines: Lines) -> KSpacePsnr:
    """Return the PSNR of the complex difference in k-space. All three use the peak of the whole."""
    squared = np.square(
        _compute_spectrum(image - truth, lines) / _compute_spectrum(truth, lines).max()
    )
    low = _make_acquired_mask(truth.shape, lines)
    return KSpacePsnr(
        _convert_to_decibels(squared),
        _convert_to_decibels(squared[low]),
        _convert_to_decibels(squared[~low]),
    )


def compute_resolution_rate(image: Voxels, *, lines: Lines) -> float:
    """Return the fraction of an image's degree of resolution that lies beyond the measured block.

    The degree is the magnitude of k-space, weighted by city-block distance from the centre and
    summed. Noise raises it as detail does, so read it beside the truth's and the high-band PSNR.
    """
    frequencies = np.ix_(*(np.fft.ifftshift(get_line_numbers(side)) for side in image.shape))
    distance = sum(abs(f).astype(np.float32) for f, n in zip(frequencies, lines, strict=True) if n)
    degree = _compute_spectrum(image, lines) * distance
    total = degree.sum(dtype=np.float64)
    return float(
        total and degree[~_make_acquired_mask(image.shape, lines)].sum(dtype=np.float64) / total
    )


def compute_ssim(image: Voxels, truth: Voxels, *, slice_axis: int) -> float:
    """Return the SSIM (Wang et al. 2004) in 7 x 7 windows, averaged over the slices."""
    peak = _get_peak(truth)
    pairs = zip(np.moveaxis(image, slice_axis, 0), np.moveaxis(truth, slice_axis, 0), strict=True)
    return float(np.mean([_compute_slice_ssim(x / peak, y / peak) for x, y in pairs]))


def compute_similarity(mean_x: Any, mean_y: Any, mean_squares: Any, mean_product: Any) -> Any:
    """Return each window's SSIM from its means of x, y, x² + y² and x y: arrays or tensors."""
    squared_means, product_of_means = mean_x**2 + mean_y**2, mean_x * mean_y
    unbiased = SSIM_WINDOW**2 / (SSIM_WINDOW**2 - 1)
    variances = unbiased * (mean_squares - squared_means)
    covariance = unbiased * (mean_product - product_of_means)
    luminance = (2 * product_of_means + 0.01**2) / (squared_means + 0.01**2)
    return luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)


def _compute_slice_ssim(x: Voxels, y: Voxels) -> float:
    inner = slice(SSIM_WINDOW // 2, -(SSIM_WINDOW // 2))
    moments = np.stack([x, y, x * x + y * y, x * y])
    means = ndimage.uniform_filter(moments, SSIM_WINDOW, axes=(1, 2))[:, inner, inner]
    return float(np.mean(compute_similarity(*means)))


def _compute_spectrum(image: Voxels, lines: Lines) -> Voxels:
    axes = [axis for axis, count in enumerate(lines) if count]
    return np.abs(fft.fftn(image, axes=axes, norm="forward"))


def _make_acquired_mask(shape: Sequence[int], lines: Lines) -> np.ndarray:
    block = np.zeros(shape, bool)
    kept = (get_line_numbers(count or side) for side, count in zip(shape, lines, strict=True))
    block[np.ix_(*kept)] = True
    return block


def _convert_to_decibels(squared_errors: np.ndarray) -> float:
    error = squared_errors.sum(dtype=np.float64) / max(squared_errors.size, 1)
    return float(-10 * np.log10(np.maximum(error, MIN_ERROR)))


def _get_peak(truth: Voxels) -> np.float32:
    return np.maximum(truth.max(), -truth.min())
