"""The `volume` signature: the passes of `inference/passes.py` and `planes.py`, as a graph."""

from typing import Any

import tensorflow as tf

from mrisr_tf.data_pipeline.slice_store import reflect_indices
from mrisr_tf.export.volume_plan import AxisChanges, plan_axis_changes, plan_passes
from mrisr_tf.models.signatures import Signatures, Tensors, trace_function
from mrisr_tf.presets.model_spec import CONTEXT_PLANES

_SPECS = {
    "volume": tf.TensorSpec((None, None, None), tf.float32, "volume"),
    "size": tf.TensorSpec((3,), tf.int32, "size"),
    "voxel_size": tf.TensorSpec((3,), tf.float32, "voxel_size"),
    "acquired_matrix": tf.TensorSpec((3,), tf.int32, "acquired_matrix"),
    "slice_axis": tf.TensorSpec((), tf.int32, "slice_axis"),
    "slice_thickness": tf.TensorSpec((), tf.float32, "slice_thickness"),
}
# This bounds the network's memory, whatever the size of the volume.
_PIXELS_PER_BATCH = 8 * 256 * 256


def make_volume_signature(signatures: Signatures) -> Any:
    """Return a function that upscales a volume as `mrisr upscale --no-estimate` does.

    Args:
        signatures: The model's `make_signatures`.

    Returns:
        A function of the tensors that `docs/deployment.md` lists. It returns `{"volume": ...}`.
    """

    def upscale_volume(inputs: Tensors) -> Tensors:
        changes = plan_axis_changes(inputs)
        passes = plan_passes(inputs, changes)
        signed = tf.reduce_min(inputs["volume"]) < 0

        def run_next_pass(index: tf.Tensor, previous: tf.Tensor, current: tf.Tensor) -> tuple:
            plane_axis, is_changed, is_other_view = (column[index] for column in passes)
            source = tf.cond(is_other_view, lambda: previous, lambda: current)
            order = tf.concat([[plane_axis], tf.where(plane_axis <= [0, 1], [1, 2], [0, 1])], 0)
            mirrored_axes = tf.range(1, tf.where(is_other_view, 3, 1))
            planes = tf.reverse(tf.transpose(source, order), mirrored_axes)
            planes = _run_pass(signatures, planes, changes.select(is_changed, order), signed)
            result = tf.transpose(
                tf.reverse(planes, mirrored_axes), tf.math.invert_permutation(order)
            )
            result = tf.cond(is_other_view, lambda: 0.5 * current + 0.5 * result, lambda: result)
            return index + 1, source, tf.ensure_shape(result, _SPECS["volume"].shape)

        *_, volume = tf.while_loop(
            lambda index, *_: index < tf.size(passes.plane_axis),
            run_next_pass,
            (0, inputs["volume"], inputs["volume"]),
            parallel_iterations=1,
        )
        return {"volume": volume}

    return trace_function(upscale_volume, _SPECS)


def _run_pass(
    signatures: Signatures, planes: tf.Tensor, changes: AxisChanges, signed: tf.Tensor
) -> tf.Tensor:
    """Return `planes` with axes 1 and 2 resized by `changes`, a batch at a time."""
    count, size = tf.shape(planes)[0], (changes.new + changes.new_margin)[1:]
    settings = {
        "size": size,
        "row_response": changes.compute_response(1),
        "column_response": changes.compute_response(2),
        "noise": tf.zeros(()),
        "signed": signed,
    }
    row_indices, column_indices = (
        _get_mirrored_indices(changes.old[axis], changes.old_margin[axis]) for axis in (1, 2)
    )
    pixels = tf.reduce_prod(tf.maximum(size, changes.old[1:]))
    batch_size = tf.maximum(_PIXELS_PER_BATCH // pixels, 1)
    batch_count = -(-count // batch_size)

    def run_planes(name: str, indices: tf.Tensor) -> tf.Tensor:
        slices = tf.gather(tf.gather(planes, indices), row_indices, axis=1)
        slices = tf.gather(slices, column_indices, axis=2)
        return signatures[name]({"slices": slices, **settings})["slices"]

    def run_batch(index: tf.Tensor, results: tf.TensorArray) -> tuple:
        start, stop = index * batch_size, tf.minimum((index + 1) * batch_size, count)
        if "stack" in signatures:
            with_context = tf.range(start - CONTEXT_PLANES, stop + CONTEXT_PLANES)
            result = tf.cond(
                count > 1,
                lambda: run_planes("stack", reflect_indices(with_context, count)),
                lambda: run_planes("full", tf.range(1)),
            )
        else:
            result = run_planes("full", tf.range(start, stop))
        return index + 1, results.write(index, result[:, : changes.new[1], : changes.new[2]])

    results = tf.TensorArray(
        tf.float32, batch_count, infer_shape=False, element_shape=_SPECS["volume"].shape
    )
    _, results = tf.while_loop(
        lambda index, _: index < batch_count, run_batch, (0, results), parallel_iterations=1
    )
    return results.concat()


def _get_mirrored_indices(size: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
    """As `axis_changes.get_mirrored_indices`."""
    first_count = margin // 2
    last = size - 1 - tf.range(margin - first_count)
    return tf.concat([tf.range(size), last, first_count - 1 - tf.range(first_count)], 0)
