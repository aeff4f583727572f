"""Running one 2-D pass over the planes of a volume, in bounded memory."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from mrisr_tf.inference.axis_changes import get_mirrored_indices
from mrisr_tf.inference.plan import Pass, Plan
from mrisr_tf.presets.model_spec import CONTEXT_PLANES
from mrisr_tf.runtimes.base import Runtime, Signature
from mrisr_tf.scan import Voxels

_MAX_VOXELS_GATHERED = 2**24
# Where slices run along the axis that is contiguous in memory, this many share a cache line.
_SLICES_PER_CACHE_LINE = 16


def run_pass(
    plan: Plan,
    step: Pass,
    runtime: Runtime,
    settings: dict[str, np.ndarray],
    source: Voxels,
    target: Voxels,
) -> Iterator[float]:
    """Write `target` or, for the plan's other view, average with it. Yield the fractions done."""
    rows, columns = step.rows, step.columns
    settings = settings | {
        "size": np.array([rows.new + rows.new_margin, columns.new + columns.new_margin], np.int32),
        "row_response": rows.response,
        "column_response": columns.response,
    }
    slices, results = (
        plan.scan.view_as_slices(v, rows.axis, columns.axis) for v in (source, target)
    )
    if step is plan.other_view:  # In a mirror the model errs differently, so more averages out.
        slices, results = slices[:, ::-1, ::-1], results[:, ::-1, ::-1]
    signature: Signature = "stack" if len(slices) > 1 else "full"
    batches = (
        batch[:, : rows.new, : columns.new]
        for part in (_gather_stacks(slices) if signature == "stack" else [slices])
        for batch in runtime.run_slices(signature, _append_margins(part, step), settings)
    )
    done, min_count = 0, _SLICES_PER_CACHE_LINE if _is_interleaved(results) else 1
    with closing(batches):  # A stored traceback would otherwise keep the runtime's workers running.
        for batch in _join_batches(batches, min_count):
            written = results[done : done + len(batch)]
            if step is plan.other_view:
                mean = np.empty_like(written)  # The target's memory order keeps the sum fast.
                mean[...] = batch
                mean *= 0.5
                written *= 0.5
                written += mean
            else:
                written[...] = batch
            done += len(batch)
            yield len(batch) / len(slices)


def _gather_stacks(slices: Voxels) -> Iterator[Voxels]:
    """Yield `slices` in parts, each with `CONTEXT_PLANES` more planes before and after it."""
    count = max(_MAX_VOXELS_GATHERED // slices[0].size, 1)
    indices = np.pad(np.arange(len(slices)), CONTEXT_PLANES, "reflect")
    for start in range(0, len(slices), count):
        yield slices[indices[start : start + count + 2 * CONTEXT_PLANES]]


def _join_batches(batches: Iterator[Voxels], min_count: int) -> Iterator[Voxels]:
    """`batches`, joined until each but the last has `min_count` slices."""
    held: list[Voxels] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= min_count:
            yield np.concatenate(held) if len(held) > 1 else batch
            held = []
    if held:
        yield np.concatenate(held)


def _is_interleaved(slices: Voxels) -> bool:
    return abs(slices.strides[0]) == slices.itemsize


def _append_margins(slices: Voxels, step: Pass) -> Voxels:
    """Append a mirror of the last voxels, then one of the first, which wraps round to them."""
    for axis, change in enumerate((step.rows, step.columns), 1):
        if change.old_margin:
            slices = slices.take(get_mirrored_indices(change.old, change.old_margin), axis)
    return slices
