"""The forward model in NumPy: what a scanner measures along each axis. `Degrade` is its graph form.

A response holds the weight that the scanner gave each line of k-space along one axis, centred as
by `fftshift`. Its length is the number of lines, so a plain band of 128 lines is 128 ones.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from mrisr_tf.scan import Voxels

# The standard deviation of the Gaussian that softens a slice profile's sides, over its FWHM.
PROFILE_EDGE_SIGMA = 0.12


def get_line_numbers(lines: int) -> np.ndarray:
    """Return the frequency of each entry of a response of `lines`, in cycles per field of view."""
    return np.arange(lines) - lines // 2


def make_rectangular_response(lines: int) -> Voxels:
    """Return the response of a band of `lines` with no apodization."""
    return np.ones(lines, np.float32)


def compute_slice_response(lines: int, fwhm: float) -> Voxels:
    """Return the response of a slice profile: a box with soft sides, as a sinc pulse excites.

    Args:
        lines: The length of the response.
        fwhm: The profile's full width at half maximum, in fields of view.
    """
    cycles = fwhm * get_line_numbers(lines)
    edges = np.exp(-2 * (np.pi * PROFILE_EDGE_SIGMA * cycles) ** 2)
    return (np.sinc(cycles) * edges).astype(np.float32)


def compute_slice_profile(offsets: np.ndarray, fwhm: float) -> np.ndarray:
    """Return that profile in image space, at `offsets` from its centre in the units of `fwhm`."""
    return np.interp(np.abs(offsets) / fwhm, *_tabulate_slice_profile(), right=0)


def make_sampling_matrix(
    response: Voxels, *, fine: int, stored: int, indices: np.ndarray | None = None
) -> np.ndarray:
    """Return the complex (stored, fine) matrix that measures one axis through `response`.

    Both grids cover one field of view. Lines beyond the stored grid's own alias into it, as a slice
    profile's do. With `indices`, only those rows are computed.
    """
    lines = get_line_numbers(min(len(response), fine))
    centers = (np.arange(stored) if indices is None else indices) + 0.5
    spectra = np.zeros((len(centers), fine), np.complex64)
    phases = np.exp(2j * np.pi * np.outer(centers / stored - 0.5 / fine, lines))
    spectra[:, lines] = phases * response[lines + len(response) // 2]
    return np.fft.fft(spectra, norm="forward")


def transform_axes(volume: np.ndarray, matrices: Mapping[int, np.ndarray]) -> np.ndarray:
    """Apply each axis's (to, from) matrix to `volume`, starting with the one that shrinks most."""
    for axis in sorted(matrices, key=lambda axis: np.divide(*matrices[axis].shape)):
        matrix = matrices[axis]
        if np.iscomplexobj(matrix) and not np.iscomplexobj(volume):  # Avoids a complex copy.
            real, imaginary = np.split(
                _multiply(volume, np.r_[matrix.real, matrix.imag], axis), 2, axis
            )
            volume = real + 1j * imaginary
        else:
            volume = _multiply(volume, matrix, axis)
    return volume


def interpolate_spline(volume: Voxels, shape: Sequence[int], *, order: int) -> Voxels:
    """Return `volume` on a grid of `shape` by B-splines of `order`, with voxel edges aligned."""
    matrices = {
        axis: _make_spline_matrix(old, new, order)
        for axis, (old, new) in enumerate(zip(volume.shape, shape, strict=True))
        if old != new
    }
    return transform_axes(volume, matrices)


def resize_kspace(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Truncate or zero-fill the k-space of `image` to `shape`, with voxel edges aligned.

    The result is complex. This is a plain band's `make_sampling_matrix`, by FFT.
    """
    from scipy import fft  # Slow to import, and upscaling does not need it.

    for axis, (old, new) in enumerate(zip(image.shape, shape, strict=True)):
        if old == new:
            continue
        kept = get_line_numbers(min(old, new))
        shift = np.exp(1j * np.pi * kept * (1 / new - 1 / old)).astype(np.complex64)
        spectrum = fft.fft(np.moveaxis(image, axis, -1), norm="forward")
        resized = np.zeros((*spectrum.shape[:-1], new), np.complex64)
        resized[..., kept] = spectrum[..., kept] * shift
        image = np.moveaxis(fft.ifft(resized, norm="forward", overwrite_x=True), -1, axis)
    return image


@cache
def _tabulate_slice_profile() -> tuple[np.ndarray, list[float]]:
    """NumPy has no erf, and SciPy is slow to import."""
    offsets, scale = np.linspace(0, 1.2, 241), PROFILE_EDGE_SIGMA * math.sqrt(2)
    return offsets, [
        (math.erf((x + 0.5) / scale) - math.erf((x - 0.5) / scale)) / 2 for x in offsets
    ]


@lru_cache(maxsize=8)
def _make_spline_matrix(old: int, new: int, order: int) -> Voxels:
    from scipy import ndimage  # Slow to import, and most upscaling does not need it.

    identity = np.eye(old, dtype=np.float32)
    return ndimage.zoom(identity, (new / old, 1), order=order, mode="nearest", grid_mode=True)


def _multiply(volume: np.ndarray, matrix: np.ndarray, axis: int) -> np.ndarray:
    """A batched product in the volume's own memory order, where `tensordot` would copy it."""
    order = np.argsort(np.abs(volume.strides))[::-1]
    position = list(order).index(axis)
    ordered = volume.transpose(order)
    before, after = ordered.shape[:position], ordered.shape[position + 1 :]
    if after:
        product = matrix @ ordered.reshape(math.prod(before), -1, math.prod(after))
    else:
        product = ordered.reshape(math.prod(before), -1) @ matrix.T
    return product.reshape(*before, -1, *after).transpose(np.argsort(order))
