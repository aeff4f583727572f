"""Synthetic scans, and k-space arithmetic that shares no code with the package."""

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation


def head(shape=(48, 56, 5), seed=0):
    """A bright scalp, a dark skull and blobs of tissue, with sharp edges and a little noise."""
    rng = np.random.default_rng(seed)
    x, y, _ = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    radius = np.hypot(x / 0.85, y / 0.9)
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), min(shape[:2]) / 16) > 0
    tissue = np.select([radius < 0.75, radius < 0.87, radius < 1], [500 + 250 * blobs, 80, 1000])
    tissue = ndimage.gaussian_filter(tissue.astype(float), (0.5, 0.5, 0))
    return np.hypot(tissue + rng.normal(0, 3, shape), rng.normal(0, 3, shape)).astype(np.float32)


def oblique_affine(voxel_size=(1.5, 2.0, 6.0)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", (12, -7, 20), degrees=True).as_matrix() * voxel_size
    affine[:3, 3] = (-40, 25, 10)
    return affine


def nifti(voxels, affine=None):
    affine = oblique_affine() if affine is None else affine
    image = nib.Nifti1Image(voxels, affine)
    image.set_qform(affine, "scanner")
    return image


def resample(image, shape):
    """The complex Fourier series of the central lines, summed directly at the new voxel centres."""
    for axis, (old, new) in enumerate(zip(image.shape, shape, strict=True)):
        lines = np.fft.fftfreq(min(old, new), 1 / min(old, new))
        analyse = np.exp(-2j * np.pi * np.outer(lines, (np.arange(old) + 0.5) / old)) / old
        synthesise = np.exp(2j * np.pi * np.outer((np.arange(new) + 0.5) / new, lines))
        image = np.moveaxis(np.tensordot(synthesise @ analyse, image, (1, axis)), 0, axis)
    return image


def acquire(image, shape):
    return np.abs(resample(image, shape)).astype(np.float32)


def filtered(image, window):
    """Weight k-space within the slices by `window`, a function of the share of the band's edge."""
    rows, columns = (window(2 * abs(np.fft.fftfreq(size))) for size in image.shape[:2])
    spectrum = np.fft.fft2(image, axes=(0, 1)) * np.outer(rows, columns)[..., None]
    return np.fft.ifft2(spectrum, axes=(0, 1))


def tukey(taper):
    return lambda frequency: np.cos(np.pi / 2 * np.clip((frequency - 1) / taper + 1, 0, 1)) ** 2


def with_noise(image, sigma):
    return image + np.random.default_rng(1).normal(0, sigma, (*image.shape, 2)) @ (1, 1j)


def folds(shape, seed=0):
    """A ball of tissues folded at several scales, whose spectrum is as smooth as a brain's."""
    rng = np.random.default_rng(seed)
    x, y, _ = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    fields = [ndimage.gaussian_filter(rng.normal(size=shape), scale) for scale in (3, 5, 8)]
    tissue = 300 + sum(200 * (field > 0) for field in fields)
    inside = np.hypot(x, y) < 0.8 + 0.03 * fields[2] / fields[2].std()
    return (ndimage.gaussian_filter(1.0 * tissue * inside, 0.5) + 1).astype(np.float32)


def zero_fill(image, shape):
    return resample(image, shape).real.clip(0).astype(np.float32)


def relative_error(image, truth):
    return np.linalg.norm((image - truth).ravel()) / np.linalg.norm(truth.ravel())


def gain_db(image, baseline, truth):
    return 20 * np.log10(relative_error(baseline, truth) / relative_error(image, truth))
