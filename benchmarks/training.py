"""How well the pipeline feeds `fit`, and what fine-tuning gains.

    python benchmarks/training.py pipeline SCANS...
    python benchmarks/training.py fine-tune TRAINING_SCANS WORK [--test TEST_SCANS]

`pipeline` times the default recipe on the real pipeline and on one cached batch, in turns. It does
so on the scans and on ten copies of them, each in a fresh process, whose peak memory it gives.

`fine-tune` trains a base model without one contrast, then fine-tunes it on that contrast under each
schedule of freezing. The control trains as long on the base's own scans, to show what more steps
gain. Choose by the validation column, whose subjects no run saw; the test column is for reporting.
Models and scores are kept in WORK, so the same command resumes.
"""

import argparse
import itertools
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import keras
import tensorflow as tf
from timing import print_header, print_row
from training_runs import (
    add_run_options,
    compute_once,
    format_difference,
    format_spread,
    open_store,
    select_shard,
    train_once,
)

from mrisr_tf import io, load_model
from mrisr_tf.data_pipeline.slice_store import SliceStore
from mrisr_tf.presets.recipe import choose_recipe, load_recipe
from mrisr_tf.training import ValidationGain
from mrisr_tf.training.building import build_feed, build_trainer, build_untrained_model
from mrisr_tf.training.validation import split_subjects

COPIES = (1, 10)
# Until then, `fit` may be tracing, or consuming prefetched batches.
UNTIMED_STEPS = 20
EPOCH_COUNT = 10
SCHEDULES = {
    "no-freezing": {"thaw_every": 0},
    "staged": {"thaw_every": 1, "thaw_rate": 1.0},
    "staged-lower-rate": {"thaw_every": 2, "thaw_rate": 0.3},
    "frozen-encoder": {"thaw_every": EPOCH_COUNT},
    "control": {"thaw_every": 0},
}


def measure_steps_per_second(trainer: Any, data: Any, steps: int, epoch_steps: int) -> float:
    """Each epoch waits for its first batch, so that wait is spread over an epoch's steps."""
    started = time.perf_counter()
    next(iter(data))
    wait = time.perf_counter() - started

    times: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: times.append(time.perf_counter())
    )
    total = UNTIMED_STEPS + steps
    trainer.fit(data, steps_per_epoch=total, callbacks=[clock], shuffle=False, verbose=0)
    return 1 / ((times[-1] - times[UNTIMED_STEPS - 1]) / steps + wait / epoch_steps)


def measure_pipeline(scans: list[Path], cache: Path, steps: int, rounds: int) -> list[str]:
    recipe, store = load_recipe("fast"), SliceStore(scans, cache)
    model = build_untrained_model(recipe)
    trainer = build_trainer(model, recipe, store)
    real = build_feed(model, recipe, store, seed=0).data
    cached = tf.data.Dataset.from_tensors(next(iter(real))).repeat()
    cached = cached.with_options(real.options())
    speeds = [
        [
            measure_steps_per_second(trainer, data, steps, recipe.steps_per_epoch)
            for data in (real, cached)
        ]
        for _ in range(rounds)
    ]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts KiB.
    return [
        f"{sum(path.stat().st_size for path in cache.iterdir()) / 1e6:.0f} MB",
        *(f"{median(column):.1f}" for column in zip(*speeds, strict=True)),
        f"{median(on_real / on_cached for on_real, on_cached in speeds):.0%}",
        f"{peak / 1e6:.0f} MB",
    ]


def compare_pipelines(options: argparse.Namespace, directory: Path) -> None:
    print_header(
        ["Scans", "Slice cache", "Steps/s", "Steps/s on a cached batch", "Ratio", "Peak memory"]
    )
    for copies in COPIES:
        corpus = directory / f"scans-{copies}"
        corpus.mkdir()
        for number, scan in enumerate(io.find_scans(options.scans) * copies):
            copy = shutil.copytree if scan.is_dir() else shutil.copyfile
            copy(scan, corpus / f"{number}-{scan.name}")
        scans = io.find_scans(corpus)
        job = (scans, directory / f"cache-{copies}", options.steps, options.rounds)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print_row([str(len(scans)), *process.submit(measure_pipeline, *job).result()])


def compare_schedules(options: argparse.Namespace, directory: Path) -> None:
    work, contrast = options.work, f"_{options.left_out}"
    work.mkdir(parents=True, exist_ok=True)
    scans = io.find_scans(options.scans)
    left_out = [scan for scan in scans if contrast in scan.name]
    tuning, validation = split_subjects(left_out, fraction=0.3, seed=0)
    held_out = {scan.name.split("_")[0] for scan in validation}
    others = [x for x in scans if x not in left_out and x.name.split("_")[0] not in held_out]
    print(
        f"Scans: {len(others)} for the base, {len(tuning)} to tune, {len(validation)} to validate."
    )
    columns = {"Validation": validation}
    if options.test:
        columns["Test"] = [scan for scan in io.find_scans(options.test) if contrast in scan.name]

    recipe = replace(load_recipe(options.recipe), epochs=EPOCH_COUNT)
    base = work / f"base-{options.base_steps}.keras"
    base_recipe = replace(recipe, steps_per_epoch=options.base_steps // EPOCH_COUNT)
    base_store, store = open_store(others, work), open_store(tuning, work)
    scored = train_once(base_recipe, base_store, base)
    scorers = {name: ValidationGain(scored, scans) for name, scans in columns.items()}
    rate = choose_recipe(None, start=base).learning_rate
    tuned = replace(recipe, learning_rate=rate, steps_per_epoch=options.steps // EPOCH_COUNT)

    def score_model(model: keras.Model) -> dict[str, float]:
        return {name: scorer.measure(model)["val_gain_db"] for name, scorer in scorers.items()}

    def score_run(name: str, seed: int, file: Path) -> dict[str, float]:
        run_recipe = replace(tuned, seed=seed, **SCHEDULES[name])
        slices = base_store if name == "control" else store
        return score_model(train_once(run_recipe, slices, file, start=base))

    gains: dict[str, list[dict[str, float]]] = {}
    runs = list(itertools.product(SCHEDULES, range(options.seeds)))
    for name, seed in select_shard(runs, options.shard):
        file = work / f"{name}-{options.base_steps}-{options.steps}-seed{seed}.keras"
        scores_file = file.with_suffix(f".{len(columns)}.json")
        scores = compute_once(scores_file, partial(score_run, name, seed, file))
        gains.setdefault(name, []).append(scores)
    if options.shard:
        return
    print_header([f"Gain on {options.left_out}, dB", *columns, "Validation minus no-freezing"])
    print_row(["base", *(f"{x:+.3f}" for x in score_model(load_model(base)).values()), ""])
    reference = [scores["Validation"] for scores in gains["no-freezing"]]
    for name, per_seed in gains.items():
        values = {column: [scores[column] for scores in per_seed] for column in columns}
        cells = [format_spread(column, "+.3f") for column in values.values()]
        print_row([name, *cells, format_difference(values["Validation"], reference)])


def main(directory: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    feeding = commands.add_parser("pipeline")
    feeding.add_argument("scans", nargs="+", help="a few single-file scans or DICOM directories")
    feeding.add_argument("--steps", type=int, default=100, help="timed steps a turn")
    feeding.add_argument("--rounds", type=int, default=3)
    feeding.set_defaults(run=compare_pipelines)
    tuning = commands.add_parser("fine-tune")
    tuning.add_argument("scans", help="a directory of scans, named as subject_T2.nii.gz")
    tuning.add_argument("work", type=Path)
    tuning.add_argument("--test", help="scans of other subjects, to report on")
    tuning.add_argument("--left-out", default="T2", help="the contrast that the base never sees")
    tuning.add_argument("--recipe", default="fast")
    tuning.add_argument("--base-steps", type=int, default=10_000)
    tuning.add_argument("--steps", type=int, default=1000, help="steps of fine-tuning")
    add_run_options(tuning, seed_count=2)
    tuning.set_defaults(run=compare_schedules)
    options = parser.parse_args()
    options.run(options, directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
