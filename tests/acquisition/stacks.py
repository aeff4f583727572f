"""Simulated 2-D stacks, by arithmetic that shares no code with the package."""

from functools import cache

import numpy as np
from scipy import ndimage, special

from mrisr_tf.scan import Scan


@cache
def make_texture(shape=(96, 96, 96)):
    """Isotropic tissues with sharp borders that fill the array."""
    rng = np.random.default_rng(0)
    fields = [ndimage.gaussian_filter(rng.normal(size=shape), sd, mode="wrap") for sd in (2, 4, 7)]
    return ndimage.gaussian_filter(400.0 + sum(150 * (f > 0) for f in fields), 0.5).astype("f")


def simulate_stack(volume, *, spacing=4, width=1.0, noise=3, **header):
    """Return slices along axis 2 of a volume of 1 mm voxels. `width` is FWHM over `spacing`."""
    size = volume.shape[2]
    centres = (np.arange(size // spacing)[:, None] + 0.5) * spacing
    offsets = (np.arange(size) + 0.5 - centres) / (width * spacing)
    weights = special.ndtr((offsets + 0.5) / 0.12) - special.ndtr((offsets - 0.5) / 0.12)
    voxels = volume @ (weights / weights.sum(1, keepdims=True)).T
    voxels += np.random.default_rng(1).normal(0, noise, voxels.shape)
    return Scan(voxels=np.abs(voxels, dtype="f"), affine=np.diag([1, 1, spacing, 1.0]), **header)
