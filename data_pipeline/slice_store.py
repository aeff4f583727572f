"""High-resolution slices on disk, cropped to their acquired matrix and read a few at a time."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mrisr_tf import io
from mrisr_tf._utils.files import write_bytes_atomically
from mrisr_tf.acquisition.band import crop_to_band
from mrisr_tf.acquisition.image_type import validate_intensity_image
from mrisr_tf.data_pipeline.random_generator import StatelessRandomGenerator
from mrisr_tf.errors import InputError
from mrisr_tf.presets.model_spec import CONTEXT_PLANES
from mrisr_tf.scan import Scan, Voxels

_CACHE_VERSION = 4
_SLICES_PER_FILE = 4
_MIN_SIDE = 32
# End slices with less than this fraction of the largest slice energy hold little but air.
_MIN_ENERGY_FRACTION = 0.1
# The cache's float16 cannot hold a smaller variation, relative to a volume's peak.
_MIN_CONTRAST = 1e-3
# A side view of a stack is one pixel thick, and of all slices only those of a 3-D scan are as thin.
_SIDE_VIEW_ODDS_OF_3D = 4.0
# Every other plane stands in for the neighbours of a scan that is coarser through plane.
_DOUBLE_STEP_PROBABILITY = 0.25
# The other draws teach a network to work on a lone slice. The planes of a real side view are one
# pixel apart, so one that is simulated on 2-D slices seldom gets its distant neighbours.
_NEIGHBOR_PROBABILITY, _DISTANT_NEIGHBOR_PROBABILITY = 0.85, 0.3

# A dataset outlives the store that made it, so these last until the process ends.
_temporary_directories: list[tempfile.TemporaryDirectory[str]] = []


class _Stack(NamedTuple):
    """The slices of one volume along one axis, as float16 in files `prefix`0, `prefix`1, ..."""

    prefix: str
    slice_count: int
    row_count: int
    column_count: int
    is_3d: bool
    has_neighbors: bool


class SliceStore:
    """Reads each scan once into a cache on disk, so that memory does not grow with the corpus.

    Args:
        scans: Whatever `io.list_sources` takes.
        cache: A directory that is reused while a scan is unchanged; by default a temporary one.
    """

    def __init__(self, scans: Any, cache: io.PathLike | None = None) -> None:
        sources = io.list_sources(scans)
        if cache is None:
            _temporary_directories.append(tempfile.TemporaryDirectory(prefix="mrisr-slices-"))
            cache = _temporary_directories[-1].name
        directory = Path(cache).resolve()
        directory.mkdir(parents=True, exist_ok=True)
        per_scan = [_cache_stacks(source, directory) for source in sources]
        stacks = [stack for group in per_scan for stack in group]
        self.slice_count = sum(stack.slice_count for stack in stacks)
        self._prefixes = [str(directory / stack.prefix) for stack in stacks]
        self._shapes = np.array([stack[1:4] for stack in stacks], np.int32)
        self._has_neighbors = [stack.has_neighbors and stack.slice_count > 1 for stack in stacks]
        # Long scans count for more, but less than in proportion.
        weights = [group[0].slice_count ** 0.5 / len(group) for group in per_scan for _ in group]
        self._logits = np.log([weights], dtype=np.float32)
        self._is_3d = [stack.is_3d for stack in stacks]
        odds = np.where(self._is_3d, _SIDE_VIEW_ODDS_OF_3D, 1)
        self._side_view_logits = self._logits + np.log(odds, dtype=np.float32)

    def draw_slices(
        self, count: int, rng: StatelessRandomGenerator, *, side_views: tf.Tensor = False
    ) -> tf.Tensor:
        """Draw `count` slices of one stack, as (count, row, column). Their volume peaks at 1.

        With `side_views`, 3-D scans are drawn more often.
        """
        stack, slice_count = self._draw_stack(rng, side_views)
        indices = tf.random.stateless_uniform([count], rng.draw_seed(), 0, slice_count, tf.int32)
        return self._read_slices(stack, indices)

    def draw_slab(
        self, rng: StatelessRandomGenerator, *, side_views: tf.Tensor = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Draw a slice amid `CONTEXT_PLANES` on each side, and whether a network sees them."""
        stack, slice_count = self._draw_stack(rng, side_views)
        center = tf.random.stateless_uniform([], rng.draw_seed(), 0, slice_count, tf.int32)
        step = tf.where(rng.bernoulli(_DOUBLE_STEP_PROBABILITY), 2, 1)
        indices = get_slab_indices(center, slice_count, step=step)
        is_distant = side_views & ~tf.gather(self._is_3d, stack)
        probability = tf.where(is_distant, _DISTANT_NEIGHBOR_PROBABILITY, _NEIGHBOR_PROBABILITY)
        has_neighbors = tf.gather(self._has_neighbors, stack) & rng.bernoulli(probability)
        return self._read_slices(stack, indices), has_neighbors

    def _draw_stack(
        self, rng: StatelessRandomGenerator, side_views: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        logits = tf.where(side_views, self._side_view_logits, self._logits)
        stack = tf.random.stateless_categorical(logits, 1, rng.draw_seed())[0, 0]
        return stack, tf.gather(self._shapes[:, 0], stack)

    def _read_slices(self, stack: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        prefix, shape = tf.gather(self._prefixes, stack), tf.gather(self._shapes[:, 1:], stack)
        paths = prefix + tf.as_string(indices // _SLICES_PER_FILE)
        byte_count = 2 * tf.reduce_prod(shape)
        files = tf.stack([tf.io.read_file(path) for path in tf.unstack(paths)])
        offsets = indices % _SLICES_PER_FILE * byte_count
        records = tf.strings.substr(files, offsets, byte_count * tf.ones_like(offsets))
        values = tf.cast(tf.io.decode_raw(records, tf.float16), tf.float32)
        return tf.reshape(values, (-1, shape[0], shape[1]))


def get_slab_indices(center: tf.Tensor, slice_count: tf.Tensor, *, step: Any = 1) -> tf.Tensor:
    """Return the indices of slice `center` and its context. The stack reflects at its ends."""
    offsets = tf.constant(list(range(-CONTEXT_PLANES, CONTEXT_PLANES + 1)))
    return reflect_indices(center + step * offsets, slice_count)


def reflect_indices(indices: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Map `indices` into `range(count)`, as `np.pad(..., "reflect")` does."""
    period = tf.maximum(2 * count - 2, 1)
    return tf.minimum(indices % period, -indices % period)


def extract_training_stacks(scan: Scan, *, name: str) -> Iterator[Voxels]:
    """Yield (slice, row, column) stacks that fill their grid: one for 2-D slices, three for 3-D.

    Raises:
        InputError: The scan, called `name`, holds nothing to learn from.
    """
    validate_intensity_image(scan, name)
    cropped = crop_to_band(scan)
    slice_axis = cropped.find_slice_axis()
    in_plane = [axis for axis in range(3) if axis != slice_axis]
    is_usable = False
    for volume in cropped.volumes:
        if volume.max() <= 0:
            continue
        volume = (volume / volume.max()).clip(0)
        for axis in [slice_axis, *in_plane] if cropped.find_encoding() == "3D" else [slice_axis]:
            # Laid out by anatomy, as the passes of a plan are.
            plane = sorted({0, 1, 2} - {axis}, key=lambda side: scan.orientation[side, 0])
            slices = volume.transpose(axis, *plane)
            if min(slices.shape[1:]) >= _MIN_SIDE and slices.std((1, 2)).max() >= _MIN_CONTRAST:
                is_usable = True
                energy = np.square(slices).mean((1, 2))
                kept = np.flatnonzero(energy >= _MIN_ENERGY_FRACTION * energy.max())
                yield slices[kept[0] : kept[-1] + 1]
    if not is_usable:
        raise InputError(
            f"{name} is blank or constant, or its acquired matrix {cropped.shape} has fewer than "
            f"{_MIN_SIDE} lines a side; remove it from the scans."
        )


def hash_scan(scan: Scan) -> str:
    """Return the SHA-256 of the voxels and the geometry of `scan`."""
    geometry = scan.shape, scan.affine.tolist(), scan.encoding, scan.slice_axis
    digest = hashlib.sha256(ascii(geometry).encode())
    digest.update(np.ascontiguousarray(scan.voxels).data)
    return digest.hexdigest()


def _cache_stacks(source: io.ScanSource, directory: Path) -> list[_Stack]:
    identity = hashlib.sha256(f"{_CACHE_VERSION} {source.has_independent_slices}".encode())
    if source.path:
        status = source.path.stat()
        identity.update(ascii((source.path.resolve(), status.st_size, status.st_mtime_ns)).encode())
    else:
        identity.update(hash_scan(source.load()).encode())
    key = identity.hexdigest()[:24]
    index_file = directory / f"{key}.json"
    if not index_file.exists():
        scan, stacks = source.load(), []
        flags = scan.find_encoding() == "3D", not source.has_independent_slices
        for index, slices in enumerate(extract_training_stacks(scan, name=source.name)):
            prefix = f"{key}-{index}-"
            stacks.append((prefix, *slices.shape, *flags))
            for start in range(0, len(slices), _SLICES_PER_FILE):
                path = directory / f"{prefix}{start // _SLICES_PER_FILE}"
                slices[start : start + _SLICES_PER_FILE].astype("<f2").tofile(path)
        write_bytes_atomically(index_file, json.dumps(stacks).encode())
    return [_Stack(*fields) for fields in json.loads(index_file.read_text())]
