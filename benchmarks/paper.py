"""The comparison of docs/paper.md: train the paper's recipes, and test the paper's claims.

    python benchmarks/paper.py TRAINING_SCANS TEST_SCANS WORK

It prints Markdown tables, and draws figures in WORK. Models and scores are kept there, so the same
command resumes. Every run keeps its last weights, so no scan takes part in a choice. A scan's
contrast is read from its name, as in `subject_T1.nii.gz`.
"""

import argparse
import itertools
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import keras
import numpy as np
import paper_figures
import tensorflow as tf
from scipy import signal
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

import mrisr_tf
from mrisr_tf import io
from mrisr_tf.acquisition.band import crop_to_band
from mrisr_tf.acquisition.forward_model import resize_kspace
from mrisr_tf.data_pipeline.protocols import make_plain_protocol
from mrisr_tf.data_pipeline.scanner import simulate_acquisition
from mrisr_tf.data_pipeline.slice_store import SliceStore
from mrisr_tf.evaluation.metrics import compute_psnr
from mrisr_tf.models.method import get_parts, select_restore_inputs
from mrisr_tf.models.receptive_field import compute_tile_margin
from mrisr_tf.presets.recipe import Recipe, load_recipe
from mrisr_tf.scan import Scan, Voxels
from mrisr_tf.tiling import JOININGS, run_in_patches
from mrisr_tf.training.building import fit_recipe_kernel

WIDTHS = (8, 16, 32, 64)
SLICES_PER_SCAN = 8
CONTRASTS = ("T1", "T2", "FLAIR")
# Each variant's recipe, its changes to that, and the variant that it is compared with.
VARIANTS: dict[str, tuple[str, dict[str, Any], str]] = {
    "unet": ("paper-unet", {}, "unet"),
    "transfer": ("paper-transfer", {}, "unet"),
    "kernel": ("paper-kernel", {}, "unet"),
    "edge": ("paper-edge", {}, "unet"),
    "whole": ("paper", {}, "unet"),
    "edge-kernel": ("paper-edge", {"kernel_weight": 1.0}, "edge"),
    "edge-real": ("paper-edge", {"edges": "real"}, "edge"),
    "edge-pairs": ("paper-edge", {"edges": "complex"}, "edge"),
    "unet-T1": ("paper-unet", {}, "unet"),
    "edge-T1": ("paper-edge", {}, "edge"),
}
COLUMNS = {
    "Gain": ("gain_db", "+.2f"),
    "SSIM": ("ssim", ".3f"),
    "Low": ("low_band_psnr_db", ".2f"),
    "High": ("high_band_psnr_db", ".2f"),
    "Rate": ("resolution_rate", ".1%"),
    "Gain, restored": ("restored_gain_db", "+.2f"),
}
# One dictionary for each test scan, in order.
Scores = list[dict[str, Any]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("training", "test", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=20, help="rounds in each of the six periods")
    parser.add_argument("--steps", type=int, default=80, help="steps a round")
    parser.add_argument("--batch-size", type=int, default=16, help="patches a step")
    parser.add_argument("--factors", type=int, nargs="+", default=[4, 10])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    add_run_options(parser, seed_count=2)
    options = parser.parse_args()
    work = options.work
    work.mkdir(parents=True, exist_ok=True)
    training = io.find_scans(options.training)
    store = open_store(training, work)
    t1_store = open_store([scan for scan in training if "_T1" in scan.name], work)
    truths = {path.name: read_central_slices(path) for path in io.find_scans(options.test)}
    references = [VARIANTS[variant][2] for variant in options.variants]
    variants = [name for name in VARIANTS if name in options.variants + references]

    def get_file(factor: int, variant: str, seed: int, suffix: str) -> Path:
        size = f"{options.rounds}x{options.steps}x{options.batch_size}"
        return work / f"{variant}-x{factor}-{size}-seed{seed}{suffix}"

    def train_variant(factor: int, variant: str, seed: int) -> keras.Model:
        recipe = replace(scale_recipe(variant, options), factor=factor, seed=seed)
        slices = t1_store if variant.endswith("-T1") else store
        return train_once(recipe, slices, get_file(factor, variant, seed, ".keras"))

    def score_variant(factor: int, variant: str, seed: int) -> Scores:
        return score_model(train_variant(factor, variant, seed), truths, factor)

    runs = list(itertools.product(options.factors, variants, range(options.seeds)))
    scores = {
        run: compute_once(get_file(*run, ".json"), partial(score_variant, *run))
        for run in select_shard(runs, options.shard)
    }
    if options.shard:
        return
    example = next(scan for name, scan in truths.items() if "_T2" in name)
    example = example.voxels.take(-2, example.find_slice_axis())
    for factor in options.factors:
        print(f"\n### x{factor}\n")
        seeds = range(options.seeds)
        print_scores({x: [scores[factor, x, seed] for seed in seeds] for x in variants}, truths)
        print_baselines(truths, factor)
        models = {x: train_variant(factor, x, 0) for x in ("unet", "edge") if x in variants}
        compare_kernels(store, models, truths, factor, work / f"kernels-x{factor}.png")
        compare_images(example, models, factor, work)


def scale_recipe(variant: str, options: argparse.Namespace) -> Recipe:
    """Return the recipe of `variant` with a smaller network and shorter periods."""
    name, changes, _ = VARIANTS[variant]
    recipe = load_recipe(name)
    keys = ("epochs", "swap_every", "freeze_at", "thaw_every")
    rounds = {key: getattr(recipe, key) * options.rounds // recipe.swap_every for key in keys}
    sizes = {"widths": WIDTHS, "steps_per_epoch": options.steps, "batch_size": options.batch_size}
    return replace(recipe, **sizes, **rounds, **changes)


def read_central_slices(path: Path) -> Scan:
    """Return a stack of 2-D slices, spread over the middle half of a scan."""
    scan = io.load(path)
    axis = scan.find_slice_axis()
    indices = (np.linspace(0.25, 0.75, SLICES_PER_SCAN) * scan.shape[axis]).astype(int)
    voxels = scan.volumes[0].take(indices, axis)
    return crop_to_band(replace(scan, voxels=voxels, slice_axis=axis, encoding="2D"))


def score_model(model: keras.Model, truths: dict[str, Scan], factor: int) -> Scores:
    """Score `model` as published, and add its gain with data consistency."""
    evaluate = partial(mrisr_tf.evaluate, list(truths.values()), factor=factor, baselines=())
    tf.config.run_functions_eagerly(True)  # A model runs too few times to repay tracing.
    restored = evaluate(models=model)[1::2]
    model.get_layer("restore").rounds = 0
    published = evaluate(models=model)[1::2]
    tf.config.run_functions_eagerly(False)
    pairs = zip(published, restored, strict=True)
    return [asdict(score) | {"restored_gain_db": other.gain_db} for score, other in pairs]


def print_scores(scores: dict[str, list[Scores]], truths: dict[str, Scan]) -> None:
    """`scores` holds each variant's runs, one for each seed."""

    def average(variant: str, key: str, contrast: str = "") -> list[float]:
        is_included = [f"_{contrast}" in name for name in truths]
        return [
            fmean(x[key] for x in itertools.compress(run, is_included)) for run in scores[variant]
        ]

    print_header(["Variant", *COLUMNS])
    for variant in scores:
        cells = [format_spread(average(variant, key), style) for key, style in COLUMNS.values()]
        print_row([variant, *cells])
    print()
    columns = {"Gain": ("gain_db", ""), "Low": ("low_band_psnr_db", "")}
    for contrast in CONTRASTS:
        if any(f"_{contrast}" in name for name in truths):
            columns[f"Gain on {contrast}"] = "gain_db", contrast
    print_header(["Difference, dB", *columns])
    for variant in scores:
        if (reference := VARIANTS[variant][2]) != variant:
            pairs = [(average(variant, *x), average(reference, *x)) for x in columns.values()]
            print_row([f"{variant} - {reference}", *itertools.starmap(format_difference, pairs)])
    print()


def print_baselines(truths: dict[str, Scan], factor: int) -> None:
    scores = mrisr_tf.evaluate(list(truths.values()), factor=factor, models=[])
    columns = dict(list(COLUMNS.items())[:-1])
    print_header(["Baseline", *columns])
    for method in dict.fromkeys(score.method for score in scores):
        rows = [asdict(score) for score in scores if score.method == method]
        print_row([method, *(f"{fmean(x[k] for x in rows):{s}}" for k, s in columns.values())])
    print(f"\nThe truth's rate is {fmean(score.true_resolution_rate for score in scores):.1%}.\n")


def compare_kernels(
    store: SliceStore,
    models: dict[str, keras.Model],
    truths: dict[str, Scan],
    factor: int,
    figure: Path,
) -> None:
    """Print each kernel's distance from true truncation, on slices that it was not fitted on."""
    recipe = replace(load_recipe("paper-kernel"), factor=factor)
    plain = models["unet"]
    kernels = {
        f"{size} x {size}": fit_recipe_kernel(replace(recipe, kernel_size=size), store, plain)
        for size in (11, 13)
    }
    errors: dict[str, list[float]] = {name: [] for name in kernels}
    for truth in truths.values():
        for image in np.moveaxis(truth.voxels, truth.find_slice_axis(), 0):
            lines = [round(side / factor) for side in image.shape]
            expected = resize_kspace(resize_kspace(image, lines), image.shape).real[6:-6, 6:-6]
            for name, kernel in kernels.items():
                error = signal.fftconvolve(image, kernel, "same")[6:-6, 6:-6] - expected
                errors[name].append(float(np.linalg.norm(error) / np.linalg.norm(expected)))
    print_header(["Kernel", "Error"])
    for name, values in errors.items():
        print_row([name, f"{fmean(values):.2%}"])
    print()
    if "edge" in models:
        kernels["13 x 13, band-pass"] = fit_recipe_kernel(recipe, store, models["edge"])
    paper_figures.draw_kernels(kernels, factor=factor, path=figure)


def compare_images(truth: Voxels, models: dict[str, keras.Model], factor: int, work: Path) -> None:
    """Draw one slice's errors, and compare each way of joining patches with the whole slice."""
    inputs = simulate_acquisition(truth[np.newaxis], make_plain_protocol(truth.shape, factor))
    images = {"zero-filling": resize_kspace(inputs["slices"][0].numpy(), truth.shape).real.clip(0)}
    seams = {}
    print_header(["PSNR against the whole slice", *JOININGS])
    for name, model in models.items():
        whole, *joined = run_joinings(model, inputs)
        print_row([name, *(f"{compute_psnr(image, whole):.1f}" for image in joined)])
        images[name] = whole
        seams[name] = {x: (y - whole) / whole.max() for x, y in zip(JOININGS, joined, strict=True)}
    paper_figures.draw_errors(images, truth, work / f"kspace-errors-x{factor}.png")
    paper_figures.draw_seams(seams, work / f"seams-x{factor}.png")


def run_joinings(model: keras.Model, inputs: dict[str, tf.Tensor]) -> Sequence[Voxels]:
    """Return the result as published: for the whole slice, then from 64 x 64 patches.

    They overlap by half when averaged, and have margins when trimmed.
    """
    prepare, network, restore = get_parts(model)
    restore.rounds = 0
    prepared, margin = prepare(inputs), compute_tile_margin(network, multiple=prepare.multiple)
    maps = {name: prepared[name].numpy() for name in network.input}
    predictions = [network(maps)]
    for joining in JOININGS:
        size, overlap = (64 + 2 * margin, margin) if joining == "trimmed" else (64, 16)
        options = {"size": size, "margin": overlap, "multiple": prepare.multiple}
        predictions.append(tf.constant(run_in_patches(network, maps, **options, joining=joining)))
    carried = inputs | select_restore_inputs(prepared)
    return [restore(carried | {"prediction": x})[0].numpy() for x in predictions]


if __name__ == "__main__":
    main()
