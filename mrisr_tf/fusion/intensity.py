"""Matching a stack's intensity to other stacks, by a smooth gain field."""

import numpy as np
from numpy.polynomial import legendre

from mrisr_tf.fusion.consensus import Comparison
from mrisr_tf.fusion.resampling import get_voxel_centres
from mrisr_tf.fusion.stack import FOREGROUND_LEVEL, Stack

# A cubic follows coil shading, and cannot follow anatomy or hide a different contrast.
_DEGREE = 3
_TERMS = np.indices([_DEGREE + 1] * 3).sum(0) <= _DEGREE
# Keeps the field flat along directions in which the overlap is too thin to determine it.
_RIDGE = 1e-3
# Relative residuals above this are artefacts or edges, not shading.
_RESIDUAL_SCALE = 0.05
# Less smoothing leaves the blur of the other stacks in the ratio, which dims the scalp.
_SIGMA = 2.5
_REWEIGHTING_COUNT = 4
_MAX_SAMPLE_COUNT = 20_000


def match_intensity(stack: Stack, comparison: Comparison) -> Stack:
    """Return `stack` times the gain field that brings it closest to `comparison.predicted`.

    Beyond the overlap the field continues with its value at the border, so it leaves no seam.
    """
    grid = comparison.grid
    measured, predicted = (
        comparison.smooth_image(slices, _SIGMA)
        for slices in (comparison.measured, comparison.predicted)
    )
    is_tissue = np.minimum(np.abs(measured), np.abs(predicted)) > FOREGROUND_LEVEL
    indices = np.argwhere(comparison.overlap & is_tissue)
    if not len(indices):
        return stack
    lowest, highest = indices.min(0) - 0.5, indices.max(0) + 0.5
    indices = indices[:: len(indices) // _MAX_SAMPLE_COUNT + 1]
    measured, predicted = measured[tuple(indices.T)], predicted[tuple(indices.T)]

    x, y, z = (2 * (indices - lowest) / (highest - lowest) - 1).T
    basis = legendre.legvander3d(x, y, z, [_DEGREE] * 3)[:, _TERMS.ravel()]
    design = basis * measured[:, None]
    penalty = np.diag(_RIDGE * np.arange(basis.shape[1]).clip(max=1))
    gains = np.full(len(measured), np.median(predicted / measured))
    for _ in range(_REWEIGHTING_COUNT):
        # Relative residuals, so that bright fat counts for no more than the brain.
        weights = 1 / (
            np.square(predicted) + ((gains * measured - predicted) / _RESIDUAL_SCALE) ** 2
        )
        weighted = design.T * (weights / weights.sum())
        solution = np.linalg.solve(weighted @ design + penalty, weighted @ predicted)
        gains = basis @ solution

    coefficients = np.zeros(_TERMS.shape)
    coefficients[_TERMS] = solution
    centres = map(get_voxel_centres, stack.grid.shape, grid.shape)
    x, y, z = (
        (2 * (axis - low) / (high - low) - 1).clip(-1, 1)
        for axis, low, high in zip(centres, lowest, highest, strict=True)
    )
    field = legendre.leggrid3d(x, y, z, coefficients)
    return stack.replace_slices(stack.slices * field.clip(gains.min(), gains.max()))
