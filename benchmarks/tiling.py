"""Time and peak memory of one large slice on LiteRT, in tiles and whole, each in a fresh process.

python benchmarks/tiling.py [MODEL]
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from timing import make_sample_voxels

import mrisr_tf
from mrisr_tf.runtimes import tiled


def upscale(model: str, side: int, factor: int, in_tiles: bool) -> tuple[np.ndarray, str]:
    if not in_tiles:
        tiled.MAX_UNTILED_PIXELS = sys.maxsize
    stored = make_sample_voxels((side, side, 1))[
        :, :, 0
    ]  # Its noise fills the band, so the grid is whole.
    started = time.perf_counter()
    result = mrisr_tf.upscale(stored, factor=factor, model=model)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return result, f"{time.perf_counter() - started:.1f} s, {megabytes:.0f} MB"


def main(model: str = "fast") -> None:
    print(
        "| Slice | In tiles | Whole | Largest difference, of the peak |\n| --- | --- | --- | --- |"
    )
    for side, factor in ((880, 2), (1760, 2)):
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            (tiles, tiles_cost), (whole, whole_cost) = (
                pool.submit(upscale, model, side, factor, in_tiles).result()
                for in_tiles in (True, False)
            )
        difference = abs(tiles - whole).max() / whole.max()
        print(f"| {side} to {side * factor} | {tiles_cost} | {whole_cost} | {difference:.0e} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
