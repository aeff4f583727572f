"""The noise of a scan, measured in its flattest tissue and in the air around it.

Air measures noise best, but is often masked, cropped away or suppressed by the scanner. Tissue is
always there, but its texture adds to the estimate. So tissue sets a range, and air picks within it.
Both are measured within slices, so neither depends on their thickness.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from mrisr_tf.acquisition import forward_model
from mrisr_tf.acquisition.apodization import ApodizationWindow
from mrisr_tf.acquisition.image_type import is_signed
from mrisr_tf.grid import sample_evenly
from mrisr_tf.scan import ScanBase, Voxels, estimate_tissue_intensity, replace_nonfinite

# The sample: blocks of 8 x 8 acquired pixels, up to 32 x 32 of them in each of 12 slices.
_BLOCK_LINES, _MAX_BLOCKS_PER_SIDE, _MAX_SLICE_COUNT = 8, 32, 12
_MEDIAN_OF_SQUARED_NORMAL = 0.4549
# A fraction of the tissue intensity. Scans at 0.055 T have 4 to 7%, and most T1s at 3 T under 4%.
_NOISY_LEVEL = 0.04


def estimate_noise(
    scan: ScanBase, bands: Sequence[int], windows: Mapping[int, ApodizationWindow]
) -> float:
    """Estimate the Rician noise of a scan's first volume.

    Args:
        scan: The scan, with any mask still in it.
        bands: The number of acquired lines along each stored axis.
        windows: The apodization of each axis that has one. It and `bands` colour the noise.

    Returns:
        The standard deviation of each of the real and imaginary parts, or 0 if none is found.
    """
    plane = scan.find_in_plane_axes()
    slices = scan.view_as_slices(scan.first_volume, *plane)
    slices = replace_nonfinite(slices[sample_evenly(len(slices), _MAX_SLICE_COUNT)])
    (rows, row_gains), (columns, column_gains) = (
        _make_cosine_basis(scan.shape[axis], bands[axis], windows.get(axis)) for axis in plane
    )
    blocks = _sample_blocks(slices, (rows.shape[1], columns.shape[1]))
    signed = is_signed(slices)
    brightness = np.abs(
        blocks.mean((1, 2)) - (np.median(slices[:, [0, -1]].astype(float)) if signed else 0)
    )
    is_bright, is_usable = brightness >= brightness.mean(), _is_unclipped(blocks)
    cosines = rows @ blocks[is_bright & is_usable] @ columns.T
    in_tissue = _estimate_tissue_noise(np.square(cosines), np.outer(row_gains, column_gains))
    in_air = None if signed else _estimate_air_noise(blocks[~is_bright & is_usable], len(blocks))
    return in_tissue if in_air is None else float(np.clip(in_air, in_tissue / 2, in_tissue))


def is_noisy(scan: ScanBase, noise: float) -> bool:
    """Return whether to suggest denoising `scan`, whose `noise` is from `estimate_noise`."""
    return noise > _NOISY_LEVEL * estimate_tissue_intensity(scan.first_volume[::3, ::3, ::3])


def _estimate_tissue_noise(power: np.ndarray, gains: np.ndarray) -> float:
    """Use each block's squared cosine transform `power`, and the `gains` of unit noise there.

    Blocks are chosen by their low frequencies and measured by their high ones, so that the choice
    does not favour those where the noise happens to be weak.
    """
    order = np.add.outer(*(np.arange(count) / count for count in gains.shape))
    is_low = (order > 0) & (order < 0.8)
    # Where apodization has removed the most, rounding would be taken for noise.
    is_high = (order >= 1) & (gains > 0.5 * gains[order >= 1].max(initial=0))
    if not len(power) or not is_high.any():
        return 0.0
    # The flattest 5%, but enough blocks for a stable median.
    flattest = power[np.argsort(power[:, is_low].sum(1))[: max(len(power) // 20, 40)]]
    variance = np.median(flattest[:, is_high] / gains[is_high]) / _MEDIAN_OF_SQUARED_NORMAL
    return float(np.sqrt(variance))


def _estimate_air_noise(dark_blocks: np.ndarray, block_count: int) -> float | None:
    """Return None, unless a tenth of all blocks share one Rayleigh distribution, as air does."""
    mean, power = dark_blocks.mean((1, 2)), np.square(dark_blocks).mean((1, 2))
    sigmas = np.sqrt(power[np.abs(np.square(mean) / power - np.pi / 4) < 0.08] / 2)
    if len(sigmas) < block_count / 10:
        return None
    lower, middle, upper = np.quantile(sigmas, (0.25, 0.5, 0.75))
    return float(middle) if upper < 1.5 * lower else None


def _make_cosine_basis(
    size: int, lines: int, window: ApodizationWindow | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's (cosine, voxel) basis in the band, and each one's gain for unit noise."""
    weights = window.compute_weights(lines) if window else np.ones(lines, np.float32)
    count = min(_BLOCK_LINES, lines)
    side = round(count * size / lines)
    basis = np.cos(np.pi * np.outer(np.arange(count), np.arange(side) + 0.5) / side)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    spectra = np.fft.fft(basis, size)[:, forward_model.get_line_numbers(lines)]
    return basis, np.square(np.abs(spectra) * weights).sum(1) / np.square(weights).sum()


def _sample_blocks(slices: Voxels, shape: tuple[int, int]) -> np.ndarray:
    row_step, column_step = (
        max(side // 2, size // _MAX_BLOCKS_PER_SIDE, 1)
        for side, size in zip(shape, slices.shape[1:], strict=True)
    )
    blocks = np.lib.stride_tricks.sliding_window_view(slices, shape, (1, 2))
    return blocks[:, ::row_step, ::column_step].astype(np.float64).reshape(-1, *shape)


def _is_unclipped(blocks: np.ndarray) -> np.ndarray:
    """A block that is mostly masked or saturated has lost its noise."""
    lowest, highest = blocks.min((1, 2), keepdims=True), blocks.max((1, 2), keepdims=True)
    return ((blocks == lowest) | (blocks == highest)).mean((1, 2)) < 0.5
