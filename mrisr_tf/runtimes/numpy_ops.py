"""The NumPy namespace of `mrisr_tf.method`. Short axes are mapped by matrices, long ones by FFT."""

from functools import cached_property, partial
from types import SimpleNamespace

import numpy as np

from mrisr_tf.method.sampling import AxisWeights
from mrisr_tf.scan import Voxels

# Up to this size a matrix is as quick as the FFTs. Beyond it, its time and memory outgrow the job.
_MAX_MATRIX_ENTRIES = 512 * 1024
_VALUES_PER_FFT = 2**16  # A block of this many stays in the CPU's cache.


class _AxisMap:
    """Resamples one axis from `old` to `new` voxels, and returns those at `indices`.

    `weights` (1, frequency) multiplies each Hartley component, and is centred on frequency 0.
    """

    def __init__(self, weights: np.ndarray, *, old: int, new: int, indices: np.ndarray) -> None:
        self._old, self._new, self._indices, self.growth = old, new, indices, new / old
        self._frequency = frequency = np.arange(weights.size) - weights.size // 2
        # The phases move each grid's origin from its first voxel's centre to that voxel's edge.
        self._analysis = ((1 + 1j) * np.exp(-1j * np.pi * frequency / old)).astype(np.complex64)
        synthesis = (1 - 1j) * np.exp(1j * np.pi * frequency / new) * weights * new
        self._synthesis = synthesis.astype(np.complex64)

    def apply(self, plane: Voxels, axis: int) -> Voxels:
        """Return the 2-D `plane` resampled along `axis`. An identity returns `plane` itself."""
        if self._old * self._new > _MAX_MATRIX_ENTRIES:
            return self._apply_fft(plane, axis)
        if self._matrix is None:
            return plane
        return plane @ self._matrix if axis else self._matrix.T @ plane

    @cached_property
    def _matrix(self) -> Voxels | None:
        """(old, new), or None for the identity, as along the unchanged axis of a side view."""
        identity = np.eye(self._old, dtype=np.float32)
        matrix = self._apply_fft(identity, 1)
        is_identity = matrix.shape == identity.shape and np.allclose(matrix, identity, 0, 1e-6)
        return None if is_identity else matrix

    def _apply_fft(self, plane: Voxels, axis: int) -> Voxels:
        length, count = len(self._indices), len(self._frequency)
        result = np.empty((len(plane), length) if axis else (length, plane.shape[1]), np.float32)
        sources, targets = (plane, result) if axis else (plane.T, result.T)
        step = max(_VALUES_PER_FFT // max(self._old, self._new), 1)
        first = self._frequency[0] % self._new
        period_count = -(-(first + count) // self._new)
        for start in range(0, len(sources), step):
            spectrum = np.fft.fft(sources[start : start + step].astype(np.complex64))
            components = (spectrum.take(self._frequency, 1, mode="wrap") * self._analysis).real
            # Frequencies that are a period of the new grid apart alias into one bin.
            periods = np.zeros((len(spectrum), period_count, self._new), np.complex64)
            periods.reshape(len(spectrum), -1)[:, first:][:, :count] = components * self._synthesis
            targets[start : start + step] = np.fft.ifft(periods.sum(1)).real.take(self._indices, 1)
        return result


class _AxisSampling(AxisWeights):
    def __init__(self, *, stored: int, fine: int, response: np.ndarray) -> None:
        super().__init__(NUMPY, stored=int(stored), fine=int(fine), response=response)

    def _map_to_stored(self, weights: np.ndarray) -> _AxisMap:
        return _AxisMap(weights, old=self.fine, new=self.stored, indices=np.arange(self.stored))

    def _map_to_fine(self, weights: np.ndarray, multiple: int) -> _AxisMap:
        indices = self._make_circular_indices(multiple)
        return _AxisMap(weights, old=self.stored, new=self.fine, indices=indices)


def _transform_slice(slices: Voxels, rows: _AxisMap, columns: _AxisMap) -> Voxels:
    """Apply a map along each axis of (1, row, column), first the one that leaves it smaller."""
    (plane,) = slices
    if rows.growth <= columns.growth:
        return columns.apply(rows.apply(plane, 0), 1)[None]
    return rows.apply(columns.apply(plane, 1), 0)[None]


NUMPY = SimpleNamespace(
    **vars(np),
    AxisSampling=_AxisSampling,
    transform=_transform_slice,
    measure=_transform_slice,
    to_float=partial(np.asarray, dtype=np.float32),
    to_mask=partial(np.asarray, dtype=np.uint8),
    clip_below=lambda values, floor: values.clip(floor, np.inf, out=values),
    stack_channels=partial(np.stack, axis=3),
)
