"""`inference/plan.py` and `axis_changes.py` as a graph, for an acquisition with no estimates.

A served graph cannot call NumPy, so the rules are repeated here. A test holds both forms equal.
"""

from typing import NamedTuple

import tensorflow as tf

from mrisr_tf.acquisition.slice_profile import WIDTH_RANGE
from mrisr_tf.data_pipeline.protocols import compute_slice_response
from mrisr_tf.inference.axis_changes import MARGIN_TOLERANCE, MIN_MIRRORED_SLICES
from mrisr_tf.inference.plan import MAX_VIEW_ASPECT
from mrisr_tf.models.signatures import Tensors


class AxisChanges(NamedTuple):
    """An `AxisChange` for each axis, as tensors of shape (3,).

    Attributes:
        lines: The length of the response, margin included.
        fwhm: The slice profile's width, in fields of view with the margin. 0 is a plain band.
    """

    old: tf.Tensor
    new: tf.Tensor
    old_margin: tf.Tensor
    new_margin: tf.Tensor
    lines: tf.Tensor
    fwhm: tf.Tensor

    def select(self, is_changed: tf.Tensor, order: tf.Tensor) -> "AxisChanges":
        """Return the changes of one pass, in `order`. Other axes have and keep their new size."""
        identity = (self.new, self.new, 0, 0, self.new, 0.0)
        pairs = zip(self, identity, strict=True)
        return AxisChanges(*(tf.gather(tf.where(is_changed, *pair), order) for pair in pairs))

    def compute_response(self, axis: int) -> tf.Tensor:
        """Return the weight of each line of k-space along `axis`."""
        return compute_slice_response(self.lines[axis], self.fwhm[axis])


class Passes(NamedTuple):
    """Up to three passes, one in each row.

    Attributes:
        plane_axis: The axis across the planes that the model sees.
        is_changed: For each axis, whether the pass makes its change.
        is_other_view: Whether it repeats the last pass in mirrored planes, for their mean.
    """

    plane_axis: tf.Tensor
    is_changed: tf.Tensor
    is_other_view: tf.Tensor


def plan_axis_changes(inputs: Tensors) -> AxisChanges:
    """Return the change of each axis, for the `inputs` of the `volume` signature."""
    old, new, slice_axis = tf.shape(inputs["volume"]), inputs["size"], inputs["slice_axis"]
    is_slice_axis, is_resized = tf.equal(tf.range(3), slice_axis), tf.not_equal(old, new)
    # A size that changes only in plane asks for work within the slices alone.
    is_kept = is_slice_axis & ~is_resized & tf.reduce_any(is_resized)
    lines = tf.where(is_kept, old, inputs["acquired_matrix"])

    has_margin = is_slice_axis & is_resized & (inputs["slice_thickness"] > 0)
    has_profile = has_margin & (new > old)
    margins = _find_margins(old[slice_axis], new[slice_axis])
    old_margin, new_margin = (tf.where(has_margin, margin, 0) for margin in margins)
    width = tf.clip_by_value(inputs["slice_thickness"] / inputs["voxel_size"], *WIDTH_RANGE)
    return AxisChanges(
        old=old,
        new=new,
        old_margin=old_margin,
        new_margin=new_margin,
        lines=tf.where(has_profile, new + new_margin, lines + old_margin),
        fwhm=tf.where(has_profile, width / tf.cast(old + old_margin, tf.float32), 0.0),
    )


def plan_passes(inputs: Tensors, changes: AxisChanges) -> Passes:
    """Return the pass within the slices, then the side views, leaving out those with no work."""
    axes, slice_axis = tf.range(3), inputs["slice_axis"]
    has_work = tf.not_equal(changes.old, changes.new) | tf.not_equal(changes.old, changes.lines)
    is_3d = tf.equal(inputs["slice_thickness"], 0.0)
    # Any plane of a 3-D scan is as good as its slices, so two axes need only one pass.
    idle_axis = tf.reduce_max(tf.where(has_work, -1, axes))
    last_axis = tf.where(is_3d & has_work[slice_axis] & (idle_axis >= 0), idle_axis, slice_axis)
    is_last = tf.equal(axes, last_axis)

    # A side view holds the last axis and one partner, so its planes lie across the other partner.
    partners = tf.boolean_mask(axes, ~is_last)
    spacings = inputs["voxel_size"] * tf.cast(changes.old / changes.new, tf.float32)
    spacings = tf.gather(spacings, partners)
    has_one_view = is_3d | (changes.new < changes.old)[last_axis]
    is_usable = tf.where(
        has_one_view, [True, False], spacings < MAX_VIEW_ASPECT * tf.reduce_min(spacings)
    )
    views = tf.boolean_mask(partners[::-1], is_usable & has_work[last_axis])

    view_count = tf.size(views)
    first = tf.where(tf.reduce_any(has_work & ~is_last), 0, 1)
    return Passes(
        plane_axis=tf.concat([[last_axis], views], 0)[first:],
        is_changed=tf.stack([~is_last, is_last, is_last])[first : view_count + 1],
        is_other_view=tf.constant([False, False, True])[first : view_count + 1],
    )


def _find_margins(old: tf.Tensor, new: tf.Tensor) -> list[tf.Tensor]:
    """Return the shortest margin that is whole voxels on both grids: old ones, then new ones."""
    coarse, fine = tf.minimum(old, new), tf.maximum(old, new)
    counts = tf.range(tf.minimum(MIN_MIRRORED_SLICES, coarse), coarse + 1)
    remainders = tf.minimum(counts * fine % coarse, -counts * fine % coarse)
    is_whole = tf.cast(remainders, tf.float64) <= MARGIN_TOLERANCE * tf.cast(fine, tf.float64)
    margin = tf.reduce_min(tf.where(is_whole, counts, coarse))
    return [tf.cast(tf.round(margin * size / coarse), tf.int32) for size in (old, new)]
