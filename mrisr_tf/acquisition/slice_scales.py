"""The intensity stripes of interleaved slices, which restoring across them would amplify.

Slices are excited in two to four interleaved groups, and cross-talk dims some groups. So the
scales repeat along the stack, which anatomy, a lesion and the coil's shading do not.
"""

import numpy as np

from mrisr_tf.scan import Voxels, estimate_tissue_intensity

_PERIODS = (2, 3, 4)
_MAX_LOG_SCALE = 0.1  # Real stripes reach about 3%.
_MIN_INTENSITY = 0.4  # Over the tissue intensity: darker pixels are mostly noise.
_MAX_SIDE = 64
_MIN_PIXELS = 32
# The scatter that anatomy alone gives a slice's log ratio to its neighbours.
_MIN_SCATTER = 0.008
# The F statistic of the periodic pattern. Stacks without stripes reach under half of this.
_MIN_EVIDENCE = 12


def estimate_slice_scales(stack: Voxels) -> np.ndarray | None:
    """Return the intensity scale of each slice, or None if `stack` shows no periodic pattern.

    Args:
        stack: Magnitudes as (slice, row, column), with a mask as zeros.
    """
    indices, ratios = _measure_log_ratios(stack)
    best_evidence, scales = _MIN_EVIDENCE, None
    for period in _PERIODS:
        groups = indices % period
        if np.bincount(groups, minlength=period).min() < period:
            continue
        pattern = np.array([np.median(ratios[groups == group]) for group in range(period)])
        deviation = np.abs(ratios - pattern[groups]).sum() / (len(ratios) - period)
        scatter = max(np.sqrt(np.pi / 2) * deviation, _MIN_SCATTER)
        evidence = len(ratios) * pattern.var() / scatter**2 / (period - 1)
        if evidence > best_evidence:
            # The ratios are second differences of the log scales.
            gains = 1 - np.cos(2 * np.pi * np.fft.rfftfreq(period))
            gains[0] = np.inf
            logs = np.fft.irfft(np.fft.rfft(pattern) / gains, period)
            best_evidence, scales = evidence, np.exp(logs.clip(-_MAX_LOG_SCALE, _MAX_LOG_SCALE))
    return None if scales is None else np.resize(scales, len(stack))


def broadcast_slice_scales(scales: np.ndarray | tuple[float, ...], slice_axis: int) -> Voxels:
    """Return `scales` shaped to multiply or divide a volume whose slices lie on `slice_axis`."""
    return np.moveaxis(np.array(scales, np.float32).reshape(-1, 1, 1), 0, slice_axis)


def _measure_log_ratios(stack: Voxels) -> tuple[np.ndarray, np.ndarray]:
    """Return the slices that hold tissue, and the median log ratio of each to its neighbours."""
    row_step, column_step = (max(size // _MAX_SIDE, 1) for size in stack.shape[1:])
    sample = stack[:, ::row_step, ::column_step].reshape(len(stack), -1)
    is_tissue = sample > _MIN_INTENSITY * estimate_tissue_intensity(sample)
    logs = np.log(np.where(is_tissue, sample, 1))
    ratios = logs[1:-1] - (logs[:-2] + logs[2:]) / 2
    is_valid = is_tissue[1:-1] & is_tissue[:-2] & is_tissue[2:]
    counts = is_valid.sum(1)
    # The few pixels at the top of the head change too fast from slice to slice.
    rows = np.flatnonzero(counts >= max(counts.max(initial=0) / 4, _MIN_PIXELS))
    return rows + 1, np.array([np.median(ratios[row, is_valid[row]]) for row in rows])
