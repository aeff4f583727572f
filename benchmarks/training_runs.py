"""Resumable training runs and their statistics, for `paper.py` and `training.py`."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import filelock
import keras

from mrisr_tf import load_model
from mrisr_tf._utils.files import write_atomically, write_bytes_atomically
from mrisr_tf.data_pipeline.slice_store import SliceStore
from mrisr_tf.presets.recipe import Recipe
from mrisr_tf.training import WarmUpAndDecay, building


def add_run_options(parser: argparse.ArgumentParser, *, seed_count: int) -> None:
    parser.add_argument("--seeds", type=int, default=seed_count, help="runs of each variant")
    parser.add_argument(
        "--shard",
        type=int,
        nargs=2,
        metavar=("INDEX", "COUNT"),
        help="do only every COUNT-th run and print no table, for parallel processes",
    )


def select_shard(runs: Sequence[Any], shard: Sequence[int] | None) -> Sequence[Any]:
    return runs[shard[0] :: shard[1]] if shard else runs


def open_store(scans: Sequence[Path], work: Path) -> SliceStore:
    with filelock.FileLock(work / "slices.lock"):  # Shards share one cache.
        return SliceStore(scans, work / "slices")


def train_once(recipe: Recipe, store: SliceStore, file: Path, start: Any = None) -> keras.Model:
    """Return the last weights of a run, which `file` keeps. A stopped run resumes.

    Unlike `mrisr train`, this neither validates nor converts, and it shares the slice cache.
    """
    with filelock.FileLock(file.with_suffix(".lock")):
        if file.exists():
            return load_model(file)
        started = time.process_time()
        keras.utils.set_random_seed(recipe.seed)
        model = building.build_initial_model(recipe, start)
        trainer = building.build_trainer(model, recipe, store)
        feed = building.build_feed(model, recipe, store, seed=recipe.seed * recipe.epochs)
        steps = recipe.epochs * recipe.steps_per_epoch
        schedule = WarmUpAndDecay(
            learning_rate=recipe.learning_rate, steps=steps, decay_share=recipe.decay_share
        )
        backup = keras.callbacks.BackupAndRestore(file.with_suffix(".backup"))
        trainer.fit(
            feed.data,
            epochs=recipe.epochs,
            steps_per_epoch=recipe.steps_per_epoch,
            callbacks=[backup, schedule, *feed.callbacks],
            shuffle=False,
            verbose=0,
        )
        with write_atomically(file, suffix=".keras") as temporary:
            trainer.save(temporary)
    print(f"{file.stem}: {time.process_time() - started:.0f} CPU seconds", file=sys.stderr)
    return model


def compute_once(file: Path, compute: Callable[[], Any]) -> Any:
    """Return what `compute` returns, which `file` keeps as JSON."""
    if not file.exists():
        write_bytes_atomically(file, json.dumps(compute()).encode())
    return json.loads(file.read_text())


def format_spread(values: Sequence[float], style: str = "+.2f") -> str:
    """Return the mean over the seeds, and the standard deviation if there are several."""
    spread = f" ± {stdev(values):{style.lstrip('+')}}" if len(values) > 1 else ""
    return f"{fmean(values):{style}}{spread}"


def format_difference(values: Sequence[float], reference: Sequence[float]) -> str:
    """Return `format_spread` of the differences between runs of the same seed."""
    return format_spread([x - y for x, y in zip(values, reference, strict=True)], "+.3f")
