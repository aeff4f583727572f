"""What fusion gains, and what motion and artefacts cost it, on stacks cut from one 3-D scan.

python -m benchmarks.fusion [SCAN] [--picture FILE.png]
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure

import mrisr_tf
from mrisr_tf.fusion.pipeline import Fusion
from mrisr_tf.jobs.fusion import load_stacks, run_fusion
from tests.fusion import simulation

_SPACING, _THICKNESS = 5, 4
_SMALL_POSES = (
    simulation.make_pose((2, -1, 3), (1, -2, 1)),
    simulation.make_pose((-3, 2, 1), (2, 1, 2)),
)
_LARGE_POSES = (
    simulation.make_pose((9, -8, 9), (9, -9, 8)),
    simulation.make_pose((0, 15, 0), (0, 0, 15)),
)


def simulate_stacks(
    head: nib.Nifti1Image, poses: tuple = (None, None), thickness: float = _THICKNESS
) -> list:
    """Return an axial stack, then a coronal and a sagittal one after the motions in `poses`."""
    return [
        simulation.simulate_stack(head, axis, spacing=_SPACING, thickness=thickness, pose=pose)
        for axis, pose in zip((2, 1, 0), (None, *poses), strict=True)
    ]


def fuse_like(stacks: list, head: nib.Nifti1Image) -> Fusion:
    """Return the fusion of `stacks` on the grid of `head`."""
    like = mrisr_tf.io.load_image(head)
    return run_fusion(*load_stacks(stacks, ()), mrisr_tf.Upscaler(), like=like).fusion


def make_faults(head: nib.Nifti1Image, axial: nib.Nifti1Image) -> dict[str, nib.Nifti1Image]:
    """Return `axial` with each kind of fault."""
    voxels = axial.get_fdata()
    level, (rows, columns, slices) = (
        voxels[voxels > voxels.mean()].mean(),
        np.array(axial.shape) // 2,
    )
    noise = np.random.default_rng(0).rayleigh(0.5 * level, axial.shape[:2])
    band = np.s_[rows - 5 : rows + 5, :, slices - 2 : slices + 2]
    ghosts = 0.5 * level * np.cos(np.arange(axial.shape[1]) / columns * 12)[:, None]
    moved = simulation.simulate_stack(
        head, 2, spacing=_SPACING, thickness=_THICKNESS, pose=_SMALL_POSES[0]
    )
    faults = {
        "One slice of noise": (np.s_[..., slices], noise),
        "One slice without signal": (np.s_[..., slices], 0.02 * noise),
        "Flow ghosts in four slices": (band, np.abs(voxels[band] + ghosts)),
        "Odd slices moved by 4 degrees": (np.s_[..., 1::2], moved.get_fdata()[..., 1::2]),
    }
    return {name: simulation.replace_values(axial, *fault) for name, fault in faults.items()}


def print_lesion_contrasts(head: nib.Nifti1Image) -> None:
    """Add lesions of 3 mm in an axial slice and in the gaps of the other two stacks."""
    volume = head.get_fdata()
    level = volume[volume > volume.mean()].mean()
    centre = np.array(head.shape) // (2 * _SPACING) * _SPACING + (-0.5, -0.5, (_SPACING - 1) / 2)
    marked, balls = head, {}
    for contrast, offset in ((1, -3), (0.3, 0), (-0.5, 3)):
        position = centre + _SPACING * offset
        marked, balls[contrast] = simulation.add_lesion(marked, position, 3, contrast * level)
    before, after = (simulate_stacks(image, thickness=_SPACING / 2) for image in (head, marked))
    changes = (
        fuse_like(after, head).scan.voxels - fuse_like(before, head).scan.voxels,
        simulation.average_stacks(after, head) - simulation.average_stacks(before, head),
    )
    for contrast, ball in balls.items():
        fused, mean = (np.vdot(c, ball) / np.vdot(ball, ball) / contrast / level for c in changes)
        print(f"Lesion of {contrast:+.0%} in two gaps: {fused:.0%} kept, {mean:.0%} in the mean")


def draw_picture(path: Path, volumes: dict[str, np.ndarray]) -> None:
    """Save an axial and a coronal plane of each of `volumes`, the last of which is the truth."""
    figure = Figure(figsize=(2 * len(volumes), 4.3), layout="constrained", facecolor="white")
    axes = figure.subplots(2, len(volumes), subplot_kw={"xticks": [], "yticks": []})
    white = np.percentile([*volumes.values()][-1], 99.9)
    for column, (title, volume) in zip(axes.T, volumes.items(), strict=True):
        column[0].set_title(title)
        for panel, axis in zip(column, (2, 1), strict=True):
            plane = volume.take(volume.shape[axis] // 2, axis).T
            style = {"cmap": "gray", "vmin": 0, "vmax": white, "interpolation": "nearest"}
            panel.imshow(plane, origin="lower", extent=(0, 1, 0, 1), **style)
    axes[0, 0].set_ylabel("Axial plane")
    axes[1, 0].set_ylabel("Coronal plane")
    figure.savefig(path, dpi=90)


def main() -> None:
    """Print the table, and draw the picture if one is requested."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", help="an isotropic NIfTI; the default is a phantom")
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    head = simulation.make_head(130, 1.0)
    if arguments.scan:
        head = nib.as_closest_canonical(nib.load(arguments.scan))
    baseline = simulation.average_stacks(simulate_stacks(head), head)
    stacks = simulate_stacks(head, _SMALL_POSES)
    cases = {
        "Motion of 4 degrees and 3 mm": (stacks, _SMALL_POSES),
        "Motion of 15 degrees and 15 mm": (simulate_stacks(head, _LARGE_POSES), _LARGE_POSES),
    }
    for name, axial in make_faults(head, stacks[0]).items():
        cases[name] = ([axial, *stacks[1:]], _SMALL_POSES)
    for name, (images, poses) in cases.items():
        fusion = fuse_like(images, head)
        gain = simulation.compute_gain_db(fusion.scan.voxels, baseline, head)
        error = max(
            simulation.measure_pose_error(stack.pose, poses[stack.index - 1], head)
            for stack in fusion.stacks
            if stack.index
        )
        print(f"{name:32}{gain:+.2f} dB, pose error {error:.2f} mm", flush=True)
        if arguments.picture and images is stacks:
            titles = ("Axial stack", "Coronal stack", "Sagittal stack")
            volumes = {
                title: image.get_fdata() for title, image in zip(titles, stacks, strict=True)
            }
            volumes |= {"Their mean": baseline, "Fused": fusion.scan.voxels}
            draw_picture(arguments.picture, volumes | {"Truth": head.get_fdata()})
    print_lesion_contrasts(head)


if __name__ == "__main__":
    main()
