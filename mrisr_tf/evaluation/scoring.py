"""Degrading high-resolution scans, restoring them by each method, and scoring the results."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from mrisr_tf import io
from mrisr_tf.acquisition.band import crop_to_band, select_signal_volumes
from mrisr_tf.acquisition.image_type import validate_intensity_image
from mrisr_tf.errors import InputError
from mrisr_tf.evaluation.baselines import BASELINES, ZERO_FILLING
from mrisr_tf.evaluation.metrics import (
    SSIM_WINDOW,
    compute_kspace_psnr,
    compute_psnr,
    compute_resolution_rate,
    compute_ssim,
)
from mrisr_tf.grid import PerAxis, expand_factors
from mrisr_tf.inference.degrading import plan_degrading, run_degrading
from mrisr_tf.inference.passes import run_plan
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.presets.model_directory import DEFAULT_PRESET
from mrisr_tf.runtimes import Runtime, open_runtime
from mrisr_tf.scan import Scan, Voxels


@dataclass(frozen=True)
class Score:
    """`gain_db` is the PSNR above that of zero-filling. `metrics.py` defines the rest."""

    scan: str
    method: str
    psnr_db: float
    gain_db: float
    ssim: float
    kspace_psnr_db: float
    low_band_psnr_db: float
    high_band_psnr_db: float
    resolution_rate: float
    true_resolution_rate: float


def evaluate(
    scans: Any,
    *,
    factor: PerAxis = 2,
    models: Any = DEFAULT_PRESET,
    baselines: str | Sequence[str] = tuple(BASELINES),
) -> list[Score]:
    """Degrade high-resolution scans, restore them by each baseline and model, and score them.

    A scan that was zero-filled is first cropped to its band, since it holds no truth beyond it.
    Of a 4-D series, the first volume that holds signal is scored.

    Args:
        scans: One or a sequence of: a file, a directory, a nibabel or SimpleITK image, an (x, y, z)
            array, a (slice, row, column) HDF5 dataset, or a `tf.data.Dataset` of slices.
        factor: One factor for the Fourier-encoded axes, or one for each axis.
        models: One or a sequence of: a preset, a model directory, a `.keras` file, a `keras.Model`
            or an open runtime.
        baselines: The methods that learn nothing. Zero-filling is always among them.

    Returns:
        A score for each scan and method.

    Example:
        >>> scores = mrisr_tf.evaluate("t2.nii.gz", factor=2, models="fast")
        >>> scores[-1].gain_db
    """
    baselines = _convert_to_sequence(baselines)
    for name in set(baselines) - BASELINES.keys():
        raise InputError(f"There is no baseline {name!r}; choose from {', '.join(BASELINES)}.")
    sources = io.list_sources(scans)
    runtimes: dict[str, Runtime] = {}
    for model in _convert_to_sequence(models):
        name = _get_model_name(model)
        is_taken = name in runtimes or name in BASELINES
        runtimes[f"{name} ({len(runtimes) + 1})" if is_taken else name] = open_runtime(model)
    return [
        score
        for source in sources
        for score in score_scan(source.load(), source.name, factor, runtimes, baselines)
    ]


def compute_mean_scores(scores: Sequence[Score]) -> list[Score]:
    """Return each method's mean over the scans of `scores`."""
    means = []
    for method in dict.fromkeys(score.method for score in scores):
        rows = [astuple(s)[2:] for s in scores if s.method == method]
        means.append(Score("mean", method, *map(fmean, zip(*rows, strict=True))))
    return means


def degrade_and_restore(
    truth: Scan, factor: PerAxis, runtimes: Mapping[str, Runtime], baselines: Sequence[str] = ()
) -> tuple[Scan, Iterator[tuple[str, Voxels]]]:
    """Return `truth` degraded by `factor`, and each method's name and result, zero-filling first.

    The models are told only what `upscale` would estimate from the degraded scan.
    """
    degrading = plan_degrading(truth, factor=factor)
    if not degrading.matrices:
        raise InputError(
            f"factor={factor} removes nothing from shape {truth.shape}; increase the factor."
        )
    degraded = run_degrading(degrading).load_voxels()

    def iterate_results() -> Iterator[tuple[str, Voxels]]:
        for name in dict.fromkeys([ZERO_FILLING, *baselines]):
            yield name, BASELINES[name](degraded.voxels, truth.shape)
        factors = np.divide(truth.shape, degraded.shape).tolist()
        for name, runtime in runtimes.items():
            yield name, run_plan(plan_upscaling(degraded, factor=factors), runtime).voxels

    return degraded, iterate_results()


def score_scan(
    scan: Scan,
    name: str,
    factor: PerAxis,
    runtimes: Mapping[str, Runtime],
    baselines: Sequence[str],
) -> list[Score]:
    """Return the scores of one high-resolution `scan`, called `name`, as `evaluate` does."""
    validate_intensity_image(scan, name)
    (scan,) = select_signal_volumes([scan], max_count=1)
    truth = crop_to_band(scan.resolve_geometry(expand_factors(scan, factor)))
    slice_axis = truth.find_slice_axis()
    sides = np.delete(truth.shape, slice_axis)
    if not truth.voxels.any() or min(sides) < SSIM_WINDOW:
        raise InputError(
            f"{name} is blank, or its slices are under {SSIM_WINDOW} pixels wide (shape "
            f"{truth.shape}); leave it out."
        )
    degraded, results = degrade_and_restore(truth, factor, runtimes, baselines)
    lines: list[int | None] = list(degraded.shape)
    if degraded.shape[slice_axis] == truth.shape[slice_axis]:
        lines[slice_axis] = None
    true_rate = compute_resolution_rate(truth.voxels, lines=lines)
    scores: list[Score] = []
    for method, result in results:
        psnr_db = compute_psnr(result, truth.voxels)
        scores.append(
            Score(
                name,
                method,
                psnr_db,
                psnr_db - scores[0].psnr_db if scores else 0.0,
                compute_ssim(result, truth.voxels, slice_axis=slice_axis),
                *compute_kspace_psnr(result, truth.voxels, lines=lines),
                compute_resolution_rate(result, lines=lines),
                true_rate,
            )
        )
    return scores


def _convert_to_sequence(value: Any) -> Sequence[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _get_model_name(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return getattr(model, "description", None) or getattr(model, "name", "model")
