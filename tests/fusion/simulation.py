"""A synthetic head and its thick-slice stacks, made with SciPy and no code of the package."""

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

TISSUE_INTENSITY = 500


def make_head(size=48, voxel_mm=2.0, seed=0):
    """Return an image of folded grey and white matter inside a skull and a scalp."""
    rng = np.random.default_rng(seed)
    x, y, z = np.ix_(*[np.linspace(-1, 1, size)] * 3)
    radius = np.sqrt((x / 0.72) ** 2 + (y / 0.88) ** 2 + (z / 0.78) ** 2)
    folds = ndimage.gaussian_filter(rng.normal(size=radius.shape), max(size / 32, 2))
    folds = np.abs(folds) / folds.std()
    brain = np.select([folds < 0.12, folds < 0.55], [0.3, 0.8], 1.2)
    head = np.select([radius < 0.82, radius < 0.91, radius < 1], [brain, 0.15, 1.5])
    voxels = TISSUE_INTENSITY * ndimage.gaussian_filter(head, 0.6)
    affine = from_matvec(voxel_mm * np.eye(3), [-voxel_mm * (size - 1) / 2] * 3)
    return nib.Nifti1Image(voxels.astype(np.float32), affine)


def make_pose(degrees=(0, 0, 0), shift_mm=(0, 0, 0)):
    """Return the rigid map for a rotation vector and a shift."""
    return from_matvec(Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift_mm)


def simulate_stack(head, axis, *, spacing=4, thickness=None, pose=None, tilt=None, noise=0.02):
    """Return the stack across `axis` of `head`, with `spacing` and `thickness` in voxels.

    `pose` is a motion of the head, which the header does not show, and `tilt` is a rigid map of
    the slices, which it shows.
    """
    volume, thickness = head.get_fdata(dtype=np.float32), thickness or spacing
    sigma = noise * volume[volume > volume.mean()].mean()
    affine = head.affine if tilt is None else tilt @ head.affine
    if pose is not None or tilt is not None:
        matrix = np.linalg.solve(head.affine, affine if pose is None else pose @ affine)
        volume = ndimage.affine_transform(volume, matrix, mode="nearest")
    size = volume.shape[axis]
    offsets = np.arange(size) - np.arange((spacing - 1) / 2, size - spacing / 2, spacing)[:, None]
    weights = special.ndtr((0.5 - np.abs(offsets) / thickness) / 0.12)
    weights /= weights.sum(1, keepdims=True)
    slices = np.moveaxis(np.tensordot(weights, volume, (1, axis)), 0, axis)
    real, imaginary = np.random.default_rng(axis).normal(0, sigma, (2, *slices.shape))
    change = np.eye(4)
    change[axis, [axis, 3]] = spacing, (spacing - 1) / 2
    return nib.Nifti1Image(np.hypot(slices + real, imaginary).astype(np.float32), affine @ change)


def replace_values(image, index, values):
    """Return a copy of `image` with `values` at `index`."""
    voxels = image.get_fdata(dtype=np.float32).copy()
    voxels[index] = values
    return nib.Nifti1Image(voxels, image.affine)


def add_lesion(head, centre, diameter_mm, contrast):
    """Return `head` with a ball added at the voxel `centre`, and the ball as fractions."""
    offsets = np.moveaxis(np.indices(head.shape), 0, -1) - centre
    voxel_mm = nib.affines.voxel_sizes(head.affine)
    distances = np.linalg.norm(offsets * voxel_mm, axis=-1)
    ball = np.clip((diameter_mm / 2 - distances) / voxel_mm.min() + 0.5, 0, 1)
    return replace_values(head, ..., head.get_fdata() + contrast * ball), ball


def average_stacks(stacks, head):
    """Return the mean of motionless `stacks` after cubic interpolation to the grid of `head`."""
    return np.mean(
        [
            ndimage.affine_transform(
                stack.get_fdata(),
                np.linalg.solve(stack.affine, head.affine),
                output_shape=head.shape,
                mode="nearest",
            )
            for stack in stacks
        ],
        0,
    )


def compute_gain_db(result, baseline, head):
    """Return how much closer `result` is to `head` than `baseline` is."""
    errors = [np.square(image - head.get_fdata()).sum() for image in (baseline, result)]
    return 10 * np.log10(errors[0] / errors[1])


def measure_pose_error(found, expected, head):
    """Return the RMS distance in mm between two poses, over the tissue of `head`."""
    volume = head.get_fdata()
    points = apply_affine(head.affine, np.argwhere(volume > volume.mean()))
    distances = apply_affine(np.array(found), points) - apply_affine(expected, points)
    return np.sqrt(np.square(distances).sum(1).mean())
