"""Finding the parts of a stack that other stacks contradict, and replacing them."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from mrisr_tf.fusion.consensus import Comparison, smooth_slices
from mrisr_tf.fusion.resampling import Resampler, sample_nearest
from mrisr_tf.fusion.stack import Stack

# A slice's mean error over the median slice's; it must also exceed `_MIN_ARTEFACT_CONTRAST`.
_MAX_ERROR_RATIO = 2.5
# A slice's high-frequency RMS over that of both neighbours, which show nearly the same anatomy.
_MAX_DETAIL_RATIO = 2.0
# Of the largest overlap of any slice. Less is too little to judge a whole slice by.
_MIN_AREA_FRACTION = 0.1
# In units of the tissue intensity: about what a reader would take for a lesion.
_MIN_ARTEFACT_CONTRAST = 0.12
# Ghosts run along a stored axis. An outlier must fill half of this length, which no lesion that
# could lie in the gaps of the other stacks does.
_ARTEFACT_WINDOW_MM = 30
# Above zero, which marks a mask.
_MIN_RELIABILITY = 1e-3


def reject_spoiled_slices(stack: Stack, comparison: Comparison, max_spacing: float) -> Stack:
    """Replace whole slices that are noise, have lost their signal or show another position.

    `max_spacing` is the largest slice spacing among all inputs, in mm.
    """
    head, measured, predicted = comparison.head, comparison.measured, comparison.predicted
    areas = head.sum((0, 1))
    if len(areas) < 3 or not areas.any():
        return stack

    def compute_slice_error(values: np.ndarray) -> np.ndarray:
        return (np.abs(values) * head).sum((0, 1)) / areas.clip(1)

    has_enough_overlap = areas > _MIN_AREA_FRACTION * areas.max()
    # Where the other stacks differ among themselves, one of them may hold the fault.
    differences = comparison.smooth_image(measured - predicted, 1)
    # Thicker slices cannot predict thinner ones, so a fault must also show at their resolution.
    ratio = round(max_spacing / stack.grid.voxel_size[2])
    blurred = ndimage.gaussian_filter(differences, 0.5 * max(ratio**2 - 1, 0) ** 0.5, axes=2)
    differences = np.minimum(np.abs(differences), np.abs(blurred))
    errors = compute_slice_error((differences - comparison.spread).clip(0))
    is_spoiled = errors > max(
        _MAX_ERROR_RATIO * np.median(errors[has_enough_overlap]), _MIN_ARTEFACT_CONTRAST
    )
    # Two parallel stacks contradict each other alike; the one unlike its own neighbours is wrong.
    neighbours = ndimage.correlate1d(measured, [0.5, 0, 0.5], mode="mirror")
    is_spoiled &= compute_slice_error(measured - neighbours) > compute_slice_error(
        predicted - neighbours
    )

    # Coarse pixels average noise away, so it is measured on the stored ones.
    detail = np.diff(stack.slices, 2, axis=0).std((0, 1))
    largest_neighbour = ndimage.maximum_filter(detail, footprint=[1, 0, 1], mode="mirror")
    is_spoiled |= detail > _MAX_DETAIL_RATIO * largest_neighbour
    is_spoiled &= has_enough_overlap
    rejected = tuple(stack.slice_indices[index] for index in np.flatnonzero(is_spoiled))
    return replace_rejected_slices(replace(stack, rejected_slices=rejected), comparison)


def replace_rejected_slices(stack: Stack, comparison: Comparison) -> Stack:
    """Fill `stack.rejected_slices` with the prediction, wherever another stack covers them."""
    is_rejected = np.isin(stack.slice_indices, stack.rejected_slices)
    return _replace_outliers(stack, comparison, comparison.overlap & is_rejected)


def reject_artefacts(stack: Stack, comparison: Comparison) -> Stack:
    """Replace extended regions in which two or more other stacks agree against this one."""
    predicted = comparison.predicted
    # The other stacks blur each edge, so the tolerance grows with the local range of values.
    local_range = ndimage.morphological_gradient(predicted, (3, 3, 1))
    tolerance = _MIN_ARTEFACT_CONTRAST + comparison.spread + 0.25 * local_range
    has_majority = comparison.stack_count > 1.5
    is_outlier = has_majority & (np.abs(comparison.measured - predicted) > tolerance)
    is_artefact = np.zeros_like(is_outlier)
    for axis in (0, 1):
        length = 2 * round(_ARTEFACT_WINDOW_MM / comparison.grid.voxel_size[axis] / 2) + 1
        fraction = ndimage.uniform_filter1d(is_outlier, length, axis, np.float32, "constant")
        is_artefact |= ndimage.maximum_filter1d(fraction > 0.5, length, axis)
    is_artefact = has_majority & ndimage.maximum_filter(is_artefact, (3, 3, 1))
    return _replace_outliers(stack, comparison, is_artefact)


def _replace_outliers(stack: Stack, comparison: Comparison, mask: np.ndarray) -> Stack:
    """The network would spread an outlier to adjacent slices, so a zero weight is not enough."""
    if not mask.any():
        return stack
    weight = sample_nearest(mask, comparison.grid, stack.grid)
    weight = smooth_slices(weight, stack.grid, comparison.grid.voxel_size[0] / 2)
    weight *= stack.reliability > 0
    predicted = Resampler(comparison.grid, stack.grid).apply(comparison.predicted)
    predicted = predicted.clip(min(stack.slices.min(), 0))
    repaired = stack.replace_slices(stack.slices + weight * (predicted - stack.slices))
    return replace(
        repaired, reliability=np.minimum(stack.reliability, (1 - weight).clip(_MIN_RELIABILITY))
    )
