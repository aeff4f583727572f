"""The data consistency error, or mismatch: how far a result, measured again, is from its input.

A small one shows that the result agrees with the input under the assumed forward model. It cannot
show that the model is right, or that the added detail is true.
"""

import numpy as np

from mrisr_tf.acquisition.forward_model import transform_axes
from mrisr_tf.grid import get_nearest_indices, sample_evenly
from mrisr_tf.inference.passes import fill_support, is_signed_volume
from mrisr_tf.inference.plan import Plan
from mrisr_tf.scan import ScanBase

# The voxels that are compared along each axis. One that the plan leaves alone gets the fewest.
_SAMPLE_COUNTS = (16, 64, 256)
_HEADROOM = 2  # Keeps the overshoot of values near the limit of float32 finite.


def measure_data_consistency_error(plan: Plan, result: ScanBase) -> float:
    """Return the norm of the difference as a percentage of the input's, in the first volume.

    It is taken outside any mask, on a regular sample of the input's voxels.
    """
    acquisition, source, restored = plan.acquisition, plan.scan.first_volume, result.first_volume
    signed = is_signed_volume(acquisition, source)
    scales = np.broadcast_to(plan.broadcast_slice_scales(), source.shape)
    matrices, indices = {}, [np.arange(size) for size in source.shape]
    changes = sorted(plan.changes, key=lambda change: (not change.changes_nothing, -change.axis))
    for change, count in zip(changes, _SAMPLE_COUNTS, strict=True):
        axis, chosen = change.axis, sample_evenly(change.old, count)
        if change.changes_nothing:
            planes = (slice(None),) * axis + (chosen,)
            source, restored, scales = source[planes], restored[planes], scales[planes]
            indices[axis] = np.arange(len(chosen))
        else:
            matrices[axis] = change.make_sampling_matrix(chosen) / _HEADROOM
            indices[axis] = chosen

    voxel_size = plan.scan.voxel_size * plan.scan.shape / source.shape
    filled, mask = fill_support(acquisition, source, voxel_size=voxel_size, signed=signed)
    measured = transform_axes(restored, matrices)
    is_compared = np.isfinite(source)
    if mask is not None:  # The scanner saw tissue there, for which the filling stands in.
        is_compared &= ~mask
        filling = np.where(mask, filled - np.float32(acquisition.mask_value or 0), 0) / scales
        for axis, matrix in matrices.items():
            old, direction = source.shape[axis], plan.scan.orientation[axis, 1]
            nearest = get_nearest_indices(old, plan.shape[axis], direction)
            matrices[axis] = np.zeros((len(matrix), old), matrix.dtype)
            np.add.at(matrices[axis].T, nearest, matrix.T)
        measured = measured + transform_axes(filling, matrices)

    sample = np.ix_(*indices)
    scales = scales[sample].astype(float) * _HEADROOM ** len(matrices)
    measured = (measured.real if signed or not matrices else np.abs(measured)) * scales
    expected = source[sample][is_compared[sample]].astype(float)
    signal, error = map(np.linalg.norm, (expected, measured[is_compared[sample]] - expected))
    return float(100 * error / signal) if signal else 0.0
