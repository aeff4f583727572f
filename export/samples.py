"""Samples of the user's scans, and the requests that would restore them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mrisr_tf import io
from mrisr_tf.acquisition import forward_model
from mrisr_tf.data_pipeline.slice_store import extract_training_stacks
from mrisr_tf.errors import InputError
from mrisr_tf.export.checks import Run, add_context
from mrisr_tf.grid import sample_evenly
from mrisr_tf.presets.model_spec import CONTEXT_PLANES
from mrisr_tf.runtimes.base import Settings, make_sample_request
from mrisr_tf.scan import Voxels

_MAX_SCAN_COUNT = 12
_SLAB_COUNT = 48
# The factor of the rows and of the columns, and whether the rows are thick 2-D slices.
_ACQUISITIONS = ((2, 2, False), (3, 3, False), (1.5, 1.5, False), (4, 1, True), (2, 1, False))


def read_slabs(scans: Sequence[Path]) -> list[Voxels]:
    """Return slabs from `scans`, spread evenly over them and through each head.

    A slab is one high-resolution slice between its neighbours, as `stack` takes it.
    """
    paths = [scans[index] for index in sample_evenly(len(scans), _MAX_SCAN_COUNT)]
    return [slab for path in paths for slab in _read_scan_slabs(path, _SLAB_COUNT // len(paths))]


def simulate_request(
    run: Run, slab: Voxels, row_factor: float = 2, column_factor: float = 2, is_thick: bool = False
) -> Settings:
    """Return the request to `stack` that restores `slab` from a scan coarser by these factors."""
    rows, columns = slab.shape[1:]
    stored = round(rows / row_factor), round(columns / column_factor)
    request = make_sample_request((1, *stored), (rows, columns))
    if is_thick:
        request["row_response"] = forward_model.compute_slice_response(rows, 1 / stored[0])
    degrade_inputs = request | {"slices": slab, "size": np.array(stored, np.int32)}
    del degrade_inputs["noise"]
    return request | {"slices": run("degrade", degrade_inputs)}


def simulate_calibration_requests(run: Run, slabs: Sequence[Voxels]) -> Iterator[Settings]:
    """Yield each slab under two acquisitions, since the network's activations depend on both."""
    for index in range(2 * len(slabs)):
        yield simulate_request(run, slabs[index // 2], *_ACQUISITIONS[index % len(_ACQUISITIONS)])


def _read_scan_slabs(path: Path, count: int) -> list[Voxels]:
    """Select slices as training does: one of noise alone would set far too wide a range."""
    scan = io.load(path)
    try:
        stack = next(
            extract_training_stacks(scan.replace_voxels(scan.first_volume), name=str(path))
        )
    except InputError as error:
        raise InputError(
            f"{path} is a label map, or blank or too small to calibrate on; leave it out."
        ) from error
    padded = add_context(np.ascontiguousarray(stack, np.float32))
    starts = sample_evenly(len(stack), count)
    return [padded[start : start + 2 * CONTEXT_PLANES + 1].copy() for start in starts]
