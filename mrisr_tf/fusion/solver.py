"""Solving for one volume, from each stack's upscaling and its forward model.

The mean of the upscaled stacks is the prior, and their local variance is its uncertainty. So the
solver changes nothing where they agree, or where there is only one. A Wiener filter first takes
each frequency from the stacks that measured it. Regularised least squares then removes the
aliasing between slices. Both count as noise what the stacks disagree on in the band that they all
resolve, so the result falls back to the mean around an artefact.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from mrisr_tf.acquisition.forward_model import transform_axes
from mrisr_tf.fusion.resampling import Grid, get_voxel_centres, sample_nearest
from mrisr_tf.fusion.stack import SliceOperator, Stack
from mrisr_tf.scan import Voxels

# In cycles per acquired voxel: where the error variance of an upscaled stack has doubled.
_CUTOFF_FREQUENCY = 0.25
# A stack's weight rises from zero over this many slice spacings inside its field of view.
_FEATHER_SPACINGS = 1.5
# In units of the tissue intensity: the error of the forward model, also for noise-free data.
_MIN_NOISE = 0.01
# The Gaussians of local statistics and of the band that all stacks resolve, in slice spacings.
_WINDOW_SIGMA, _COMMON_BAND_SIGMA = 0.3, 0.45
# The variance of an artefact, over the part of it that lies in that band.
_ARTEFACT_GAIN = 4.0
# The error variance of the mean, over the variance among the stacks, which share some errors.
_PRIOR_VARIANCE_GAIN = 1.5
# The result stays within the stacks' local range, after their deviations from the mean shrink to
# this fraction. That costs 0.1 dB, and removes most ringing beside vessels.
_RANGE_FRACTION = 0.8
# Rotated grids alias near the Nyquist frequency, where consistency would grow into stripes.
_CONSISTENCY_BAND_FRACTION = 1 / 1.2
# More iterations gain under 0.05 dB.
_ITERATION_COUNT = 3


@dataclass(frozen=True)
class UpscaledStack:
    """A stack on the grid of the result.

    Attributes:
        stack: The aligned stack.
        operator: Its forward model.
        volume: Its upscaling.
        weight: Its weight in the mean, which is 0 where it has no data.
    """

    stack: Stack
    operator: SliceOperator
    volume: Voxels
    weight: Voxels

    @classmethod
    def from_volume(cls, stack: Stack, volume: Voxels, grid: Grid) -> "UpscaledStack":
        """Return `stack` with `volume`, its upscaling on `grid`."""
        operator = SliceOperator(stack, grid, _CONSISTENCY_BAND_FRACTION)
        return cls(stack, operator, volume, _compute_weight(stack, volume, grid))

    @property
    def noise_variance(self) -> float:
        """The variance of a measured voxel, without artefacts."""
        return max(self.stack.acquisition.noise, _MIN_NOISE) ** 2


def solve_volume(stacks: Sequence[UpscaledStack], grid: Grid) -> Voxels:
    """Return the fused volume on the isotropic `grid`, and 0 where no stack covers it."""
    volume, total_weight = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, np.float32)
    for item in stacks:
        total_weight += item.weight
        volume += item.weight * item.volume
    is_covered = total_weight > 0
    total_weight[~is_covered] = 1
    volume /= total_weight

    window = _Window(grid, float(np.median([s.stack.acquired_voxel_size.max() for s in stacks])))
    detail_filter = _DetailFilter(grid)
    spread, artefacts = np.zeros((2, *window.grid.shape), np.float32)
    lowest, highest, reliabilities = np.zeros_like(volume), np.zeros_like(volume), []
    weight_sum = sum(item.stack.weight for item in stacks)
    for item in stacks:
        fraction, deviation = item.weight / total_weight, item.volume - volume
        weighted = fraction * deviation
        detail_filter.add_stack(item.stack, weighted)
        spread += window.compute_mean(weighted * deviation)
        artefacts += _ARTEFACT_GAIN * window.compute_common_band_power(weighted, fraction)
        # Relative to the other stacks, so that a border which they share loses no consistency.
        fraction *= weight_sum / item.stack.weight
        reliability = np.minimum(fraction, 1, out=fraction)
        reliabilities.append(sample_nearest(reliability, grid, item.operator.grid))
        deviation *= reliability
        np.minimum(lowest, deviation, out=lowest)
        np.maximum(highest, deviation, out=highest)
    del total_weight, fraction, reliability, deviation, weighted
    lowest = _dilate(volume + _RANGE_FRACTION * lowest, np.minimum)
    highest = _dilate(volume + _RANGE_FRACTION * highest, np.maximum)

    detail = detail_filter.compute_detail()
    # The filter's tails reach where there is only one stack, and wrap around the grid.
    power = window.compute_mean(np.square(detail)) * (spread > 1e-9)
    noise = float(np.mean([item.noise_variance for item in stacks]))
    volume += detail * window.upsample(power / (power + noise + artefacts))
    del detail, detail_filter

    spread *= _PRIOR_VARIANCE_GAIN
    residuals, variances, prior_variances = [], [], []
    for item, reliability in zip(stacks, reliabilities, strict=True):
        target = item.operator.grid
        # The upscaling stands for the slices, so that denoising and apodization carry over.
        residuals.append(item.operator.apply((item.volume - volume) * (item.weight > 0)))
        variance = item.noise_variance + sample_nearest(artefacts, window.grid, target)
        variances.append(variance / reliability.clip(1e-6))
        prior_variances.append(sample_nearest(spread, window.grid, target))
    _enforce_consistency(
        volume,
        window.upsample(spread) * is_covered,
        [item.operator for item in stacks],
        *(np.concatenate(arrays, axis=None) for arrays in (residuals, variances, prior_variances)),
    )
    np.clip(volume, lowest, highest, out=volume)
    volume *= is_covered
    return volume


def _dilate(volume: Voxels, extreme: np.ufunc) -> Voxels:
    """The `extreme` of each 3 x 3 x 3 neighbourhood, in place, and faster than SciPy's."""
    for axis in range(3):
        lines = np.moveaxis(volume, axis, 0)
        pairs = extreme(lines[:-1], lines[1:])
        lines[:-1] = pairs
        extreme(lines[1:], pairs, out=lines[1:])
    return volume


def _enforce_consistency(
    volume: Voxels,
    volume_variance: Voxels,
    operators: Sequence[SliceOperator],
    residual: Voxels,
    noise_variance: Voxels,
    prior_variance: Voxels,
) -> None:
    """Add C A^T (A C A^T + N)^-1 `residual` to `volume`, by preconditioned conjugate gradients.

    A stacks the `operators`, C is `volume_variance` and N is `noise_variance`. The last three
    arguments hold one value for each measured voxel; `prior_variance` is C there.
    """
    boundaries = np.cumsum([np.prod(operator.grid.shape) for operator in operators])[:-1]
    preconditioner = 1 / (noise_variance + prior_variance)
    direction, previous_norm = np.zeros_like(residual), 1.0
    for _ in range(_ITERATION_COUNT):
        preconditioned = preconditioner * residual
        norm = float(residual @ preconditioned)
        if not norm:
            return
        direction, previous_norm = preconditioned + norm / previous_norm * direction, norm
        update = np.zeros_like(volume)
        for operator, part in zip(operators, np.split(direction, boundaries), strict=True):
            update += operator.apply_adjoint(part.reshape(operator.grid.shape))
        update *= volume_variance
        product = np.concatenate([operator.apply(update) for operator in operators], axis=None)
        product += noise_variance * direction
        step = norm / float(direction @ product)
        volume += step * update
        residual = residual - step * product


class _DetailFilter:
    """Averages the stacks' deviations from their mean, each frequency by its precision."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._shape = [fft.next_fast_len(size, real=True) for size in grid.shape]
        frequencies = [*map(fft.fftfreq, self._shape[:2]), fft.rfftfreq(self._shape[2])]
        self._frequencies = np.ix_(*(axis.astype(np.float32) for axis in frequencies))
        self._spectrum = np.zeros([len(axis) for axis in frequencies], np.complex64)
        self._precision = np.zeros(self._spectrum.shape, np.float32)
        self._weight = 0.0

    def add_stack(self, stack: Stack, weighted_deviation: Voxels) -> None:
        axes = stack.grid.affine[:3, :3] * stack.acquired_voxel_size / stack.grid.voxel_size
        axes = np.linalg.solve(self._grid.affine[:3, :3], axes) / _CUTOFF_FREQUENCY
        x, y, z = self._frequencies
        squared = sum(np.square(a * x + b * y + c * z) for a, b, c in axes.T.tolist())
        precision = 1 / (1 + squared * np.sqrt(squared))
        self._spectrum += precision * fft.rfftn(weighted_deviation, self._shape)
        self._precision += stack.weight * precision
        self._weight += stack.weight

    def compute_detail(self) -> Voxels:
        detail = fft.irfftn(self._spectrum * (self._weight / self._precision), self._shape)
        return detail[tuple(map(slice, self._grid.shape))]


class _Window:
    """Local statistics of volumes on `grid`, which `self.grid` holds at half the resolution."""

    def __init__(self, grid: Grid, slice_spacing_mm: float) -> None:
        self.grid = grid.resize([(size + 1) // 2 for size in grid.shape])
        spacing = slice_spacing_mm / grid.voxel_size[0]
        self._common_band_sigma = _COMMON_BAND_SIGMA * spacing / 2
        sigma = max(_WINDOW_SIGMA * spacing, 1)
        sizes = list(enumerate(zip(self.grid.shape, grid.shape, strict=True)))
        self._down = {axis: _make_gaussian_matrix(n, m, sigma) for axis, (n, m) in sizes}
        self._up = {axis: _make_gaussian_matrix(m, n, 0.5) for axis, (n, m) in sizes}

    def compute_mean(self, volume: Voxels) -> Voxels:
        return transform_axes(volume, self._down)

    def compute_common_band_power(self, weighted: Voxels, weight: Voxels) -> Voxels:
        def smooth(volume: Voxels) -> Voxels:
            return ndimage.gaussian_filter(volume, self._common_band_sigma, truncate=3)

        low_pass = smooth(self.compute_mean(weighted))
        return smooth(np.square(low_pass) / self.compute_mean(weight).clip(0.1))

    def upsample(self, volume: Voxels) -> Voxels:
        return transform_axes(volume, self._up)


def _make_gaussian_matrix(output_size: int, input_size: int, sigma: float) -> Voxels:
    """Resize an axis through a Gaussian of `sigma` input voxels."""
    centres = get_voxel_centres(output_size, input_size)
    distances = (np.arange(input_size) - centres[:, None]) / sigma
    weights = np.exp(-0.5 * distances**2) * (np.abs(distances) < 4)  # Subnormal floats are slow.
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _compute_weight(stack: Stack, volume: Voxels, grid: Grid) -> Voxels:
    """The stack's reliability on `grid`, feathered at its borders so that they leave no seam."""
    *plane, slice_count = stack.grid.shape
    fine_count = slice_count * max(round(stack.grid.voxel_size[2] / grid.voxel_size[0]), 1)
    source = stack.grid.resize([*plane, fine_count])
    matrices = {2: _make_gaussian_matrix(fine_count, slice_count, 0.35)}
    weight = transform_axes(stack.reliability * np.float32(stack.weight), matrices)
    steps = source.voxel_size / (_FEATHER_SPACINGS * stack.acquired_voxel_size.max())
    centres = np.ix_(*(np.arange(size, dtype=np.float32) + 0.5 for size in source.shape))
    for centre, step in zip(centres, steps.tolist(), strict=True):
        weight *= (np.minimum(centre, centre.size - centre) * step).clip(max=1)
    weight = sample_nearest(weight, source, grid)
    return weight if stack.acquisition.mask_value is None else weight * (volume != 0)
