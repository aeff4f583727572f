"""What thick slices cost a morphometry study, as DIPY's tissue classifier measures it.

    python benchmarks/segmentation.py T1_3D_SCAN... [--model NAME|PATH]... [--thickness MM]

Each scan is reduced to thick axial slices and restored. The original, cubic interpolation and each
model's result are then segmented separately, within one mask. Needs `pip install dipy`.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
from dipy.segment.tissue import TissueClassifierHMRF
from scipy import ndimage

import mrisr_tf
from mrisr_tf.scan import estimate_tissue_intensity

TISSUES = ("CSF", "grey matter", "white matter")
# The scalp and skull lie within this depth of the head's surface.
MASK_DEPTH_MM = 16
# The slab that is segmented, in mm below the top of the head: the cerebrum above the eyes.
SLAB_MM = (25, 85)
NOISE_FRACTION = 0.02


def make_brain_mask(voxels: np.ndarray, voxel_size: np.ndarray) -> np.ndarray:
    smooth = ndimage.gaussian_filter(voxels, 2 / voxel_size)
    head = smooth > 0.2 * estimate_tissue_intensity(voxels)
    top = np.flatnonzero(head.any((0, 1))).max()
    mask = np.zeros(voxels.shape, bool)
    for index in range(*(top - round(depth / voxel_size[2]) for depth in SLAB_MM[::-1])):
        outline = ndimage.binary_fill_holes(ndimage.binary_dilation(head[..., index], iterations=3))
        depth = ndimage.distance_transform_edt(np.pad(outline, 1), voxel_size[:2])[1:-1, 1:-1]
        mask[..., index] = depth > MASK_DEPTH_MM + 3 * voxel_size[0]
    return mask


def simulate_stack(image: nib.Nifti1Image, thickness: float) -> nib.Nifti1Image:
    source = nib.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)
    source.header.set_dim_info(slice=2)
    source.header["descrip"] = "mrisr-tf; 2D encoding"
    stack = mrisr_tf.degrade(source, factor=(1, 1, thickness / image.header.get_zooms()[2]))
    voxels = stack.get_fdata(dtype=np.float32)
    sigma = NOISE_FRACTION * estimate_tissue_intensity(voxels)
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *voxels.shape))
    return nib.Nifti1Image(np.hypot(voxels + real, imaginary), stack.affine, stack.header)


def segment_tissues(voxels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the label of each voxel in `mask`: 1, 2 or 3, in the order of `TISSUES`."""
    (box,) = ndimage.find_objects(mask.astype(np.uint8))
    np.random.seed(0)  # DIPY adds noise to the background.
    classifier = TissueClassifierHMRF(verbose=False)
    _, labels, _ = classifier.classify((voxels * mask)[box], len(TISSUES), 0.1, max_iter=10)
    return labels[mask[box]]


def print_scores(path: Path, models: list[str], thickness: float) -> None:
    image = nib.as_closest_canonical(nib.load(path))
    target, stack = image.get_fdata(dtype=np.float32), simulate_stack(image, thickness)
    mask = make_brain_mask(target, np.array(image.header.get_zooms()))
    factor = np.divide(target.shape, stack.shape)
    results = {"Cubic": ndimage.zoom(stack.get_fdata(), factor, mode="nearest", grid_mode=True)}
    for model in models:
        results[f"`{model}`"] = mrisr_tf.upscale(stack, factor=factor, model=model).get_fdata()
    expected = segment_tissues(target, mask)
    for name, voxels in results.items():
        labels = segment_tissues(voxels.clip(0), mask)
        pairs = [(labels == label, expected == label) for label in (1, 2, 3)]
        dice = [f"{2 * np.sum(a & b) / (a.sum() + b.sum()):.3f}" for a, b in pairs]
        volume_error = pairs[1][0].sum() / pairs[1][1].sum() - 1
        print("|", " | ".join([path.name, name, *dice, f"{volume_error:+.1%}"]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--model", action="append")
    parser.add_argument("--thickness", type=float, default=5)
    options = parser.parse_args()
    header = ["Scan", "Method", *(f"Dice: {name}" for name in TISSUES), "Grey-matter volume"]
    for row in (header, ["---"] * len(header)):
        print("|", " | ".join(row), "|")
    for path in options.scans:
        print_scores(path, options.model or ["fast"], options.thickness)


if __name__ == "__main__":
    main()
