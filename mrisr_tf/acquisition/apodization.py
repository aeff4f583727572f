"""The apodization window with which a scanner tapers the edge of its band, to damp Gibbs ringing.

Headers do not state it, so it is fitted to the spectrum. Anatomy, blur and noise give a spectrum
that bends slowly. A window adds a knee, after which it drops to the edge of the band.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mrisr_tf.acquisition import forward_model
from mrisr_tf.acquisition.band import select_signal_volumes
from mrisr_tf.acquisition.spectrum import compute_shoulder, compute_tissue_spectrum, sample_rows
from mrisr_tf.scan import ScanBase, Voxels

_MIN_LINES = 48
# Scans with no window have shoulders of up to 2.5 dB. Undoing one sharpens, so it needs a margin.
_MIN_SHOULDER_DB = 4.0
# The RMS error past which the spectrum has some other shape than a raised cosine.
_MAX_ERROR_DB = 1.2
# Spline interpolation leaves more ripple than this, and Fourier interpolation less.
_MAX_RIPPLE = 0.08
# Weaker lines hold mostly what taking the magnitude leaked there, which undoing would amplify.
_MIN_WEIGHT = 0.22
# A real magnitude image's tapered lines are partly error, which rings from the scalp into the brain
# when amplified. So this much of their power counts as noise, and more where zero-filling has
# left the band's edge uncertain. Amplification is then at most 3.9 and 2 times.
_MIN_NOISE_FRACTION, _MIN_ZERO_FILLED_NOISE_FRACTION = 0.15, 0.55
# The candidate windows: knees, ends, and the floors that magnitudes, masks and rounding leave.
# A window with an earlier knee cannot be told from blur, and is undone only in part.
_CANDIDATES = (np.linspace(0.5, 0.9, 17), np.linspace(0.85, 1.25, 17), np.geomspace(0.005, 0.3, 7))
# The cost of explaining a drop as Gaussian blur, per dB² at the band's edge.
_BLUR_PENALTY = 0.002


class ApodizationWindow(NamedTuple):
    """A raised cosine that fits Tukey and Fermi windows.

    Attributes:
        knee: The frequency at which it leaves 1, as a fraction of the band's edge.
        end: The frequency at which it reaches 0. Past 1, the window stops above zero.
        level: The RMS of white noise that would be as strong as the scan is in mid-taper.
        noise_fraction: The part of that power which is treated as noise.
    """

    knee: float
    end: float
    level: float = np.inf
    noise_fraction: float = 0.0

    def compute_weights(self, lines: int) -> Voxels:
        """Return the weight of each of `lines` lines, centred as by `fftshift`."""
        frequency = np.abs(forward_model.get_line_numbers(lines)) * 2 / lines
        return _compute_raised_cosine(frequency, self.knee, self.end).astype(np.float32)

    def compute_response(self, lines: int, noise: float) -> Voxels:
        """Return the weights to undo. A line that is almost lost gets 0, so the model predicts it.

        The window is undone only as far as a Wiener filter would undo it, for a scan whose noise
        has the standard deviation `noise`.
        """
        weights = self.compute_weights(lines)
        noise_fraction = max(self.noise_fraction, (noise / self.level) ** 2)
        regularized = np.minimum(weights / max(1 - noise_fraction, _MIN_WEIGHT), 1)
        return np.where(weights < _MIN_WEIGHT, 0, regularized).astype(np.float32)


def estimate_apodization(
    scans: Sequence[ScanBase], bands: Sequence[int], axes: Sequence[int]
) -> dict[int, ApodizationWindow]:
    """Find the scanner's window along each axis, where nothing else explains the spectrum.

    Args:
        scans: One scan, or the echoes or repeats of one protocol, whose spectra are pooled.
        bands: The number of acquired lines along each stored axis.
        axes: The Fourier-encoded axes to search.

    Returns:
        The window of each axis that has one. Its `level` is that of the first volume with signal.
    """
    volumes = select_signal_volumes(scans)
    windows = {}
    for axis in (axis for axis in axes if bands[axis] >= _MIN_LINES):
        rows = sample_rows(volumes, axis)
        window = _fit_window(compute_tissue_spectrum(rows), bands[axis])
        if window and not _is_interpolated(rows):
            is_zero_filled = bands[axis] < rows.shape[1]
            fraction = _MIN_ZERO_FILLED_NOISE_FRACTION if is_zero_filled else _MIN_NOISE_FRACTION
            windows[axis] = window._replace(noise_fraction=fraction)
    return calibrate_windows(volumes[0], windows, bands)


def calibrate_windows(
    scan: ScanBase, windows: Mapping[int, ApodizationWindow], bands: Sequence[int]
) -> dict[int, ApodizationWindow]:
    """Return `windows` with each `level` measured in `scan`, whose acquired lines are `bands`."""
    return {
        axis: one._replace(level=_compute_taper_level(sample_rows([scan], axis), one, bands[axis]))
        for axis, one in windows.items()
    }


def _fit_window(levels: np.ndarray, lines: int) -> ApodizationWindow | None:
    """Fit the spectrum `levels` as a power law, times a slight blur, times a raised cosine."""
    levels = levels[: (lines + 1) // 2]
    if compute_shoulder(levels).max() < _MIN_SHOULDER_DB:
        return None
    # The head's outline dominates the first fifth of the band. The rest is averaged in 48 bins.
    numbers = np.arange(len(levels) // 5, len(levels))
    bins = np.array_split(numbers, min(len(numbers), 48))
    frequency, level = np.transpose(
        [(2 * part.mean() / lines, levels[part].mean()) for part in bins]
    )

    knee, end, floor = (grid.reshape(-1, 1) for grid in np.meshgrid(*_CANDIDATES))
    knee = np.minimum(knee, end - 0.05)
    anatomy = level - 10 * np.log10(_compute_raised_cosine(frequency, knee, end) ** 2 + floor**2)
    trend = np.stack([np.ones_like(frequency), np.log(frequency), frequency**2], 1)
    penalty = np.diag([0, 0, _BLUR_PENALTY * len(frequency)])
    terms = anatomy @ np.linalg.solve(trend.T @ trend + penalty, trend.T).T
    errors = np.sqrt(((anatomy - terms @ trend.T) ** 2).mean(1) + _BLUR_PENALTY * terms[:, 2] ** 2)
    if errors.min() > _MAX_ERROR_DB:
        return None
    # Undoing too much is worse than undoing too little, so the latest knee that fits wins.
    plausible = np.flatnonzero(errors <= 1.1 * errors.min())
    best = plausible[np.lexsort((errors[plausible], -knee[plausible, 0]))[0]]
    # Tapering the tissue's borders spreads the spectrum outwards by about one line.
    return ApodizationWindow(round(knee.item(best), 3), round(end.item(best) - 2 / lines, 3))


def _compute_taper_level(rows: np.ndarray, window: ApodizationWindow, lines: int) -> float:
    weights = window.compute_weights(lines)
    outward = weights[lines // 2 :]
    taper = np.arange(np.count_nonzero(outward > 0.75) - 1, np.count_nonzero(outward > 0.4))
    amplitudes = np.abs(np.fft.rfft(rows.astype(float))[:, taper]) / outward[taper]
    power = np.square(amplitudes).sum(0).mean() * np.square(weights).sum() / rows.shape[1]
    # Masked voxels hold no noise, so they must not dilute the signal either.
    return float(np.sqrt(power / np.count_nonzero(rows))) if power else np.inf


def _is_interpolated(rows: np.ndarray) -> bool:
    """Splines roll off as windows do, but leave a roughness that repeats with the old grid."""
    for order in (3, 4):  # Centred between voxels and on them, since a grid may be symmetric.
        roughness = np.abs(np.diff(rows / np.abs(rows).max(), order)).mean(0)
        ripple = np.abs(np.fft.rfft(roughness * np.hanning(len(roughness)), 4 * len(roughness)))
        if ripple[len(ripple) // 4 :].max() > _MAX_RIPPLE * ripple[0]:
            return True
    return False


def _compute_raised_cosine(
    frequency: np.ndarray, knee: np.ndarray | float, end: np.ndarray | float
) -> np.ndarray:
    return 0.5 + 0.5 * np.cos(np.pi * np.clip((frequency - knee) / (end - knee), 0, 1))
