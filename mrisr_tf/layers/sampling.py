"""The TensorFlow namespace of `mrisr_tf.method`, whose axis maps are matrices built in the graph.

TFLite has no builtin FFT that takes any size, but it has matrix products, and at the size of a
slice they are as fast. Everything here is plain TensorFlow that converts to builtin ops.
"""

import math
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace

import tensorflow as tf

from mrisr_tf.method import sampling

_BASIS_BLOCK_SIZE = 32


class AxisSampling(sampling.AxisWeights):
    """The maps of `AxisWeights` as matrices: (batch or 1, to, from)."""

    def __init__(self, *, stored: tf.Tensor, fine: tf.Tensor, response: tf.Tensor) -> None:
        super().__init__(TENSORFLOW, stored=stored, fine=fine, response=response)
        self._stored_basis = _make_hartley_basis(self._frequency, stored)
        self._fine_basis = _make_hartley_basis(self._frequency, fine)

    def make_imaginary_matrix(self) -> tf.Tensor:
        """Fine to stored: what an asymmetric band adds, such as an even one's unpaired line."""
        weights = (self._response - self._symmetrize(self._response)) / cast_to_float(self.fine)
        return _join_bases(self._stored_basis, weights, tf.reverse(self._fine_basis, [1]))

    def _map_to_stored(self, weights: tf.Tensor) -> tf.Tensor:
        return _join_bases(self._stored_basis, weights, self._fine_basis)

    def _map_to_fine(self, weights: tf.Tensor, multiple: int) -> tf.Tensor:
        matrix = _join_bases(self._fine_basis, weights, self._stored_basis)
        if multiple == 1:
            return matrix
        return tf.gather(matrix, self._make_circular_indices(multiple), axis=1)


def resample_slices(slices: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Zero-fill or truncate real (slice, row, column) to a grid of `size`."""

    def resample_axis(axis: int, images: tf.Tensor) -> tf.Tensor:
        old, new = tf.shape(images)[axis], size[axis - 1]

        def apply_matrix() -> tf.Tensor:
            matrix = sampling.make_resampling(TENSORFLOW, old, new)
            if axis == 1:
                return multiply_matrices(matrix, images)
            return multiply_matrices(images, matrix, adj_y=True)

        return tf.cond(tf.equal(old, new), lambda: images, apply_matrix)

    return resample_axis(2, resample_axis(1, tf.convert_to_tensor(slices)))


def transform_slices(slices: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Apply one matrix along each axis of (slice, row, column)."""
    return multiply_matrices(multiply_matrices(rows, slices), columns, adj_y=True)


def _measure_slices(slices: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Transform to a smaller grid. Columns go first: in most side views, they alone shrink."""
    return multiply_matrices(rows, multiply_matrices(slices, columns, adj_y=True))


def measure_complex_slices(
    slices: tf.Tensor, rows: AxisSampling, columns: AxisSampling
) -> tuple[tf.Tensor, ...]:
    """The real and the imaginary part of what the scanner measures of real `slices`."""
    real = multiply_matrices(slices, columns.make_real_matrix(), adj_y=True)
    imaginary = multiply_matrices(slices, columns.make_imaginary_matrix(), adj_y=True)
    rows_real, rows_imaginary = rows.make_real_matrix(), rows.make_imaginary_matrix()
    return (
        multiply_matrices(rows_real, real) - multiply_matrices(rows_imaginary, imaginary),
        multiply_matrices(rows_real, imaginary) + multiply_matrices(rows_imaginary, real),
    )


def multiply_matrices(left: tf.Tensor, right: tf.Tensor, **transposed: bool) -> tf.Tensor:
    """`tf.matmul` goes to oneDNN, which takes longer to plan each new shape than to multiply."""
    return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=tf.float32, **transposed)


def _make_hartley_basis(frequency: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """(1, frequency, voxel): cosine plus sine at the voxel centres, a real Fourier basis."""

    def compute_angles(half_steps: tf.Tensor) -> tf.Tensor:
        # Whole turns come off in integers: float32 would lose the angle on a large grid.
        remainder = tf.math.floormod(tf.expand_dims(frequency, 1) * half_steps, 2 * size)
        return cast_to_float(remainder) * (math.pi / cast_to_float(size))

    # The angle-sum identity needs one cosine a block and one an offset, not one a voxel.
    starts = tf.expand_dims(compute_angles(2 * tf.range(0, size, _BASIS_BLOCK_SIZE)), 2)
    offsets = tf.expand_dims(compute_angles(2 * tf.range(_BASIS_BLOCK_SIZE) + 1) - math.pi / 4, 1)
    blocks = multiply_matrices(
        tf.concat([tf.cos(starts), -tf.sin(starts)], 2) * math.sqrt(2),
        tf.concat([tf.cos(offsets), tf.sin(offsets)], 1),
    )
    return tf.reshape(blocks, tf.stack([1, tf.size(frequency), -1]))[:, :, :size]


def _join_bases(target_basis: tf.Tensor, weights: tf.Tensor, source_basis: tf.Tensor) -> tf.Tensor:
    return multiply_matrices(target_basis, tf.expand_dims(weights, 2) * source_basis, adj_x=True)


def _stack_channels(planes: Sequence[tf.Tensor]) -> tf.Tensor:
    """LiteRT copies value by value to stack on the last axis, but transposes in SIMD."""
    return tf.transpose(tf.stack(planes), [1, 2, 3, 0])


def cast_to_float(values: tf.Tensor) -> tf.Tensor:
    """Return `values` as float32."""
    return tf.cast(values, tf.float32)


_SAME_NAMES = (
    *("concat", "equal", "expand_dims", "maximum", "minimum", "ones", "ones_like", "pad"),
    *("reshape", "shape", "sign", "size", "sqrt", "square", "stack", "zeros"),
)
TENSORFLOW = SimpleNamespace(
    # NumPy's functions, under NumPy's names.
    **{name: getattr(tf, name) for name in _SAME_NAMES},
    **{name: getattr(tf, f"reduce_{name}") for name in ("max", "mean", "min", "sum")},
    arange=tf.range,
    clip=tf.clip_by_value,
    flip=tf.reverse,
    take=tf.gather,
    # What each namespace does in its own way. `clip_below` may overwrite its argument.
    AxisSampling=AxisSampling,
    transform=transform_slices,
    measure=_measure_slices,
    to_float=cast_to_float,
    to_mask=cast_to_float,
    clip_below=tf.maximum,
    stack_channels=_stack_channels,
)
make_plane_sampling = partial(sampling.make_plane_sampling, TENSORFLOW)
