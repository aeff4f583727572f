"""Small kernels that imitate k-space truncation, for the kernel loss. NumPy only."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrisr_tf.acquisition import forward_model
from mrisr_tf.errors import InputError

_MAX_CHUNK_VALUES = 2**20


def fit_kernel(pairs: Iterable[tuple[np.ndarray, np.ndarray]], *, size: int = 13) -> np.ndarray:
    """Fit the kernel whose convolution with each image comes closest to its filtered version.

    The result is that of the Moore-Penrose pseudo-inverse of the design matrix, which has a row
    for every pixel. Only its Gram matrix is accumulated, so memory does not grow with the images.

    Args:
        pairs: (original, filtered) images, both (row, column) on one grid.
        size: The side of the kernel, which is odd.

    Returns:
        The kernel, as (size, size).

    Example:
        >>> kernel = fit_kernel([(image, scipy.ndimage.gaussian_filter(image, 2))], size=11)
    """
    if size < 1 or size % 2 == 0:
        raise InputError(f"The kernel needs a centre, so its size must be odd; got {size}.")
    gram, moment = np.zeros((size**2, size**2)), np.zeros(size**2)
    for original, filtered in pairs:
        if original.ndim != 2 or original.shape != filtered.shape or min(original.shape) < size:
            raise InputError(
                f"Each pair must be two 2-D images of one shape, at least {size} a side; "
                f"got {original.shape} and {filtered.shape}."
            )
        windows = sliding_window_view(original.astype(float), (size, size))[..., ::-1, ::-1]
        centers = sliding_window_view(filtered, (size, size))[..., size // 2, size // 2]
        step = max(_MAX_CHUNK_VALUES // windows[0].size, 1)
        for row in range(0, len(windows), step):
            design = windows[row : row + step].reshape(-1, size**2)
            gram += design.T @ design
            moment += design.T @ centers[row : row + step].ravel()
    if not gram.any():
        raise InputError("pairs holds no image that is not blank, so no kernel can be fitted.")
    return (np.linalg.pinv(gram, hermitian=True) @ moment).reshape(size, size).astype(np.float32)


def truncation_kernel(
    slices: Iterable[np.ndarray], *, factor: float, size: int = 13, core_share: float = 0.0
) -> np.ndarray:
    """Fit a finite approximation of the sinc with which k-space truncation convolves an image.

    Args:
        slices: High-resolution images, each (row, column).
        factor: The truncation keeps 1 / `factor` of the lines of each axis.
        size: The side of the kernel, which is odd.
        core_share: The central fraction of the kept lines to remove again, as in edge-to-edge
            training. The filter is then a band-pass.

    Returns:
        The kernel, as (size, size).

    Example:
        >>> kernel = truncation_kernel(volume.transpose(2, 0, 1), factor=4)
    """

    def filter_image(original: np.ndarray) -> np.ndarray:
        kept = _apply_low_pass(original, 1 / factor)
        return kept - _apply_low_pass(original, core_share / factor) if core_share else kept

    return fit_kernel(((original, filter_image(original)) for original in slices), size=size)


def _apply_low_pass(image: np.ndarray, fraction: float) -> np.ndarray:
    lines = [max(round(side * fraction), 1) for side in image.shape]
    return forward_model.resize_kspace(forward_model.resize_kspace(image, lines), image.shape).real
