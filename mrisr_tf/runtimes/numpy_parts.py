"""Running `mrisr_tf.method` in NumPy, around a network that runs on one slice or tile at a time.

The graphs of `prepare` and `restore` rebuild their matrices and zero-fill every neighbour on each
call, and LiteRT keeps each of their tensors. Here both are done once for a request.
"""

from functools import lru_cache

import numpy as np

from mrisr_tf.method.flips import FLIP_AXES, average_flips, flip_maps
from mrisr_tf.method.levels import estimate_black_level
from mrisr_tf.method.preparation import Planes, Preparation, make_maps
from mrisr_tf.method.restoration import Restoration
from mrisr_tf.method.sampling import make_resampling
from mrisr_tf.presets.model_spec import CONTEXT_PLANES, NEIGHBOR_OFFSETS, PartsSpec
from mrisr_tf.runtimes.base import Settings, Signature
from mrisr_tf.runtimes.numpy_ops import NUMPY
from mrisr_tf.runtimes.tiled import Arrays, RunPart, run_in_tiles
from mrisr_tf.scan import Voxels


class NumpyParts:
    """One request to `full` or `stack`. Several threads may call `run_slice` at once.

    Args:
        spec: The settings of the model's layers.
        run_part: Runs the model's `network` signature.
        signature, slices, settings: The request, as `Runtime.run_slices` takes it.
        thread_count: How many consecutive slices are run at once.

    Attributes:
        indices: Those of `slices` that have a result.
    """

    def __init__(
        self,
        spec: PartsSpec,
        run_part: RunPart,
        signature: Signature,
        slices: Voxels,
        settings: Settings,
        *,
        thread_count: int = 1,
    ) -> None:
        self._spec, self._run_part, self._slices = spec, run_part, slices
        self._signed, self._size = settings["signed"], settings["size"].tolist()
        context = CONTEXT_PLANES if signature == "stack" else 0
        self._offsets = NEIGHBOR_OFFSETS if context else ()
        self.indices = range(context, len(slices) - context)
        inputs = {name: np.expand_dims(x, 0) for name, x in settings.items()} | {"slices": slices}
        self._preparation = preparation = Preparation(
            NUMPY,
            inputs,
            multiple=spec.multiple,
            most_factor=spec.most_factor,
            equalised=spec.equalised,
        )
        self._restoration = Restoration(NUMPY, inputs, rounds=spec.rounds, faintest=spec.faintest)
        self._grid = preparation.grid.tolist()
        sides = zip(self._grid, self._size, strict=True)
        self._resampling = [make_resampling(NUMPY, old, new) for old, new in sides]

        @lru_cache(2 * context + thread_count if context else 0)
        def get_planes(index: int) -> Planes:
            return preparation.zero_fill(np.ascontiguousarray(slices[index : index + 1]))

        self._get_planes = get_planes

    # Ratios to the scale of an almost empty plane can overflow, as they do silently in the graph.
    @np.errstate(over="ignore")
    def run_slice(self, index: int) -> Voxels:
        """Return the result for `slices[index]`, as (1, row, column)."""
        if not self._slices[index].any():  # A masked background stays zero.
            return np.zeros((1, *self._size), np.float32)
        planes = self._get_planes(index)
        estimate = self._predict(planes, [self._get_planes(index + i) for i in self._offsets])
        planes = planes._replace(image=None)  # A large slice needs that memory now.
        estimate = np.ascontiguousarray(estimate[:, : self._grid[0], : self._grid[1], 0])
        if self._grid != self._size:
            estimate = NUMPY.transform(estimate, *self._resampling)
        return self._restoration.restore_slices(estimate, planes.measured, planes.scale)

    def _predict(self, planes: Planes, neighbors: list[Planes]) -> np.ndarray:
        levels = estimate_black_level(NUMPY, planes.measured, self._signed)
        numbers = self._preparation.make_numbers(planes, has_neighbors=bool(neighbors))

        def run_network(maps: Arrays, flip_axes: tuple[int, ...] = ()) -> np.ndarray:
            flipped = {name: flip_maps(NUMPY, values, flip_axes) for name, values in maps.items()}
            return self._run_part("network", flipped | numbers)["prediction"]

        def predict_tile(tile: Arrays) -> np.ndarray:
            """The network's inputs are assembled for one tile, never for a whole large slice."""
            image, row_detail, column_detail, *images = (x[..., 0] for x in tile.values())
            others = [x._replace(image=cut) for x, cut in zip(neighbors, images, strict=True)]
            details = row_detail, column_detail
            maps = make_maps(NUMPY, planes._replace(image=image), details, others, levels)
            if self._spec.flips:
                return average_flips(NUMPY, [run_network(maps, axes) for axes in FLIP_AXES])
            return run_network(maps)

        row_detail, column_detail = self._preparation.compute_details(planes)
        whole = {"image": planes.image, "row_detail": row_detail, "column_detail": column_detail}
        whole |= {f"neighbor{number}": x.image for number, x in enumerate(neighbors)}
        return run_in_tiles(
            predict_tile,
            {name: values[..., None] for name, values in whole.items()},
            margin=self._spec.tile_margin,
            multiple=self._spec.multiple,
        )
