"""The power spectrum of a scan's tissue along one axis, which shows its band and apodization.

Anatomy, Gaussian blur and noise all give a level in dB that is convex in the squared frequency.
The edge of a band and an apodization window do not, so each shows as a *shoulder*: a rise of the
spectrum above its lower convex hull.
"""

from collections.abc import Sequence

import numpy as np
from nibabel.orientations import apply_orientation

from mrisr_tf.scan import ScanBase, estimate_tissue_intensity, replace_nonfinite

_MAX_ROW_COUNT = 2048
# Below this fraction of the tissue intensity, taking the magnitude spreads signal out of the band.
_AIR_LEVEL = 0.15
# White noise of 0.1% of the tissue intensity, below any scanner's. It hides numerical residue.
_MIN_POWER = 1e-6


def sample_rows(scans: Sequence[ScanBase], axis: int) -> np.ndarray:
    """Return a fixed sample of the rows along `axis` of each scan's first volume.

    The result is (row, voxel), with NaN as 0, and does not depend on the order of the stored axes.
    """
    samples = []
    for scan in scans:
        orientation = scan.orientation
        rows = np.moveaxis(
            apply_orientation(scan.first_volume, orientation), orientation[axis, 0], 2
        )
        count = rows.shape[0] * rows.shape[1]
        # At random, since a regular step can alias with the grid and sample only air.
        indices = np.random.default_rng(0).choice(count, min(count, _MAX_ROW_COUNT), replace=False)
        samples.append(rows[np.unravel_index(np.sort(indices), rows.shape[:2])])
    return replace_nonfinite(np.concatenate(samples, dtype=np.float32))


def compute_tissue_spectrum(rows: np.ndarray) -> np.ndarray:
    """Return the mean power of `rows` away from air, masks and their ends, by line number.

    The unit is dB relative to white noise as strong as the tissue intensity. An even grid's last
    line is left out: it has no partner, so it is weaker than its neighbours.
    """
    size = rows.shape[1]
    rows = rows / (np.abs(rows).max() or 1)
    rows -= np.quantile(rows[::8], 0.01)  # Air is not 0 in a z-scored image.
    rows /= estimate_tissue_intensity(rows[::4]) or 1
    is_air = rows < _AIR_LEVEL
    has_tissue = ~is_air.all(1)
    rows, is_air = rows[has_tissue], is_air[has_tissue]
    window = _make_taper(is_air) * _make_taper(is_air[:, ::-1])[:, ::-1]
    # Differences have a flatter spectrum, so the window does not leak low frequencies outwards.
    spectra = np.fft.rfft(np.diff(rows, prepend=rows[:, :1]) * window)
    power = np.square(np.abs(spectra) / (2 * np.sin(np.pi * np.fft.rfftfreq(size).clip(1 / size))))
    energy = np.square(window).sum(1)
    # Without these weights, a few rows along the scalp would dominate the mean.
    weights = np.sqrt(energy / (power[:, size // 10 :].mean(1) + _MIN_POWER))
    mean_power = weights @ power[:, : (size + 1) // 2] / (weights @ energy or 1)
    return 10 * np.log10(mean_power + _MIN_POWER)


def compute_shoulder(levels: np.ndarray) -> np.ndarray:
    """Return the height in dB of the spectrum `levels` above its lower convex hull, by line."""
    # The highest level from each line on, so that a dip between two lobes is no edge.
    envelope = np.maximum.accumulate(levels[::-1])[::-1]
    x, y = (np.arange(len(levels)) ** 2).tolist(), envelope.tolist()
    hull: list[int] = []
    for c in range(max(len(x) // 10, 4), len(x)):  # The head's outline dominates the first lines.
        while len(hull) > 1:
            a, b = hull[-2:]
            if (y[b] - y[a]) * (x[c] - x[b]) < (y[c] - y[b]) * (x[b] - x[a]):
                break
            hull.pop()
        hull.append(c)
    return envelope - np.interp(x, np.take(x, hull), envelope[hull], left=np.inf).clip(max=envelope)


def _make_taper(is_air: np.ndarray) -> np.ndarray:
    """Return weights that rise smoothly from 0 to 1 after each row's start and each air voxel."""
    index = np.arange(is_air.shape[1], dtype=np.int32)
    distance = index - np.maximum.accumulate(is_air * index, 1)
    rise = np.linspace(0, np.pi / 2, max(len(index) // 10, 4), dtype=np.float32)
    return np.square(np.sin(rise)).take(distance, mode="clip")
