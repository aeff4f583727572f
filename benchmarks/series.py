"""What upscaling does to fractional anisotropy (FA) and to temporal SNR, in simulated series.

    python -m benchmarks.series T2_SCAN

Four slices of a T2-weighted scan give the anatomy. Each volume is acquired with half of k-space
along both in-plane axes and with complex noise, and is then restored to the original grid.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage, special

from benchmarks.fidelity import extract_middle_slab, print_table
from mrisr_tf import io
from mrisr_tf.acquisition.estimation import estimate_acquisition
from mrisr_tf.acquisition.forward_model import resize_kspace
from mrisr_tf.evaluation.baselines import cubic, zero_fill
from mrisr_tf.inference.passes import run_plan
from mrisr_tf.inference.plan import plan_upscaling
from mrisr_tf.runtimes import Runtime, open_runtime
from mrisr_tf.scan import Scan, estimate_tissue_intensity

SHAPE, ACQUIRED_SHAPE = (160, 192, 4), (80, 96, 4)
B_VALUES = np.r_[0, 0, np.full(30, 1000.0)]
IS_TASK = np.arange(40) // 5 % 2 == 1
ACTIVATION = 0.03


def restore_series(
    truth: np.ndarray, snr: float, runtime: Runtime, b_values: np.ndarray | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Acquire (x, y, z, volume) with tissue near 1, and yield each method's name and result."""
    kspace_limited = resize_kspace(truth, (*ACQUIRED_SHAPE, truth.shape[3]))
    noise = np.random.default_rng(1).normal(0, 1 / snr, (*kspace_limited.shape, 2)) @ (1, 1j)
    voxels = np.abs(kspace_limited + noise).astype(np.float32)
    scan = Scan(voxels=voxels, affine=np.diag([2.3, 2.3, 5, 1]), b_values=b_values)
    yield "Zero-filling", zero_fill(voxels, truth.shape)
    yield "Cubic", np.stack([cubic(volume, SHAPE) for volume in scan.volumes], 3)
    acquisition = estimate_acquisition(scan)
    for name, described in (
        ("Network, volume by volume", replace(acquisition, series_type=None)),
        ("`mrisr upscale`", acquisition),
    ):
        yield name, run_plan(plan_upscaling(scan, described, factor=2), runtime).voxels


def compute_fa(signals: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Fit a tensor to each row of (voxel, volume) by least squares, and return its FA."""
    outer = np.einsum("v,vi,vj->vij", -B_VALUES, directions, directions).reshape(-1, 9)
    design = np.c_[np.ones(len(outer)), outer]
    tensors = np.linalg.lstsq(design, np.log(signals.clip(1e-3)).T)[0][1:].T.reshape(-1, 3, 3)
    values = np.linalg.eigvalsh(tensors)
    return np.sqrt(1.5 * values.var(1) / np.square(values).mean(1))


def report_diffusion(anatomy: np.ndarray, brain: np.ndarray, runtime: Runtime) -> None:
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(len(B_VALUES), 3))
    fibres = ndimage.gaussian_filter(rng.normal(size=(*SHAPE, 3)), (6, 6, 0, 0))
    directions, fibres = (
        v / np.linalg.norm(v, axis=-1, keepdims=True) for v in (directions, fibres)
    )
    white_matter = special.expit((1 - ndimage.gaussian_filter(anatomy, (0.7, 0.7, 0))) / 0.06)
    fluid = np.clip((anatomy - 1.4) / 0.8, 0, 1)
    diffusivity, anisotropy = 0.8e-3 + 2.2e-3 * fluid, (0.06 + 0.36 * white_matter) * (1 - fluid)
    relative = 1 + anisotropy[..., None] * (3 * np.square(fibres @ directions.T) - 1)
    truth = anatomy[..., None] * np.exp(-B_VALUES * diffusivity[..., None] * relative)
    true_fa = compute_fa(truth[brain], directions)
    rows = [["Truth", f"{true_fa.mean():.3f}", ""]]
    for name, result in restore_series(truth, 15, runtime, B_VALUES):
        fa = compute_fa(result[brain], directions)
        rows.append([name, f"{fa.mean():.3f}", f"{np.sqrt(np.mean(np.square(fa - true_fa))):.3f}"])
    print_table("Diffusion, SNR 15 at b = 0", ["Method", "Mean FA", "RMS error of FA"], rows)


def report_fmri(anatomy: np.ndarray, brain: np.ndarray, runtime: Runtime) -> None:
    is_active = np.zeros(SHAPE, bool)
    is_active[50:56, 70:76] = is_active[100:108, 120:128] = True
    truth = anatomy[..., None] * (1 + ACTIVATION * is_active[..., None] * IS_TASK)
    rows = []
    for name, result in restore_series(truth, 60, runtime):
        resting, active = result[brain & ~is_active], result[is_active]
        effects = active[:, IS_TASK].mean(1) - active[:, ~IS_TASK].mean(1)
        snr = np.median(resting.mean(1) / resting.std(1).clip(1e-9))
        effect_size = np.median(effects / active[:, ~IS_TASK].std(1).clip(1e-9))
        rows.append([name, f"{snr:.0f}", f"{effect_size:.2f}"])
    print_table("fMRI, SNR 60", ["Method", "Temporal SNR", "Activation over its noise"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--model", default="fast")
    arguments = parser.parse_args()
    slab = extract_middle_slab(io.load(arguments.scan), SHAPE[2])
    anatomy = np.abs(resize_kspace(slab.voxels, SHAPE))
    is_head = ndimage.gaussian_filter(anatomy, (2, 2, 0)) > 0.25 * estimate_tissue_intensity(
        anatomy
    )
    brain = ndimage.minimum_filter(ndimage.maximum_filter(is_head, (9, 9, 1)), (39, 39, 1))
    runtime = open_runtime(arguments.model)
    for report in (report_diffusion, report_fmri):
        report(anatomy / np.median(anatomy[brain]), brain, runtime)


if __name__ == "__main__":
    main()
