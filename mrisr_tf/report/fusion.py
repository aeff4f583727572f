"""The page of a fusion: the result in three planes, beside each aligned stack."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from PIL import Image

from mrisr_tf.fusion.pipeline import Fusion
from mrisr_tf.fusion.resampling import Grid, sample_nearest
from mrisr_tf.report.orientation import get_edge_marks
from mrisr_tf.report.pages import write_page

# For each plane, the world axes that run down and across its picture.
_PLANES = {"Axial": (1, 0), "Coronal": (2, 0), "Sagittal": (2, 1)}
_WHITE_PERCENTILE = 99.5
_MAX_PICTURE_SIDE = 512


def write_fusion_report(
    path: Path, fusion: Fusion, record: Mapping[str, Any], *, title: str
) -> None:
    """Write the page of `fusion`, whose sidecar fields are `record`, to `path` under `title`."""
    planes = {
        name: [_encode_png(picture) for picture in pictures]
        for name, pictures in render_planes(fusion).items()
    }
    scan, stored_axes = fusion.scan, np.argsort(fusion.scan.orientation[:, 0])
    marks = {
        name: get_edge_marks(scan, int(stored_axes[3 - sum(axes)]))
        for name, axes in _PLANES.items()
    }
    write_page(
        path, "fusion.html", title=title, record=record, scan=scan, planes=planes, marks=marks
    )


def render_planes(fusion: Fusion) -> dict[str, list[np.ndarray]]:
    """Return, for each plane, a picture of each stack and then of the result, from 0 to 1.

    The planes follow the result's axes, and cross a little off the centre of the first stack's
    head, where the midline would show no brain. Each pixel is the nearest voxel.
    """
    scan, first = fusion.scan, fusion.stacks[0]
    grid = Grid.from_scan(scan)
    images = [(first.restore_intensity(stack.slices), stack.grid) for stack in fusion.stacks]
    images.append((scan.voxels, grid))
    black, white = np.percentile(images[0][0], (0.5, _WHITE_PERCENTILE))
    black = min(black, 0)

    stored_axes = np.argsort(scan.orientation[:, 0])
    directions = (scan.affine[:3, :3] / scan.voxel_size * scan.orientation[:, 1])[:, stored_axes]
    extents = (scan.voxel_size * scan.shape)[stored_axes]
    pixel_size = max(scan.voxel_size.min(), extents.max() / _MAX_PICTURE_SIDE)
    centre = apply_affine(scan.affine, np.subtract(scan.shape, 1) / 2)
    head = (first.sample_head_points() - centre) @ directions
    crossing = np.clip(head.mean(0) + head.std(0) * (0.3, 0, 0.4), -0.4 * extents, 0.4 * extents)

    planes = {}
    for name, (down, across) in _PLANES.items():
        normal = 3 - down - across
        shape = (1, *(max(round(extents[axis] / pixel_size), 1) for axis in (down, across)))
        affine = np.eye(4)
        affine[:3, :3] = directions[:, [normal, down, across]] * (1, -pixel_size, -pixel_size)
        affine[:3, 3] = centre + affine[:3, :3] @ (crossing[normal], *np.subtract(1, shape[1:]) / 2)
        planes[name] = [
            np.interp(
                sample_nearest(values, source, Grid(shape, affine))[0], (black, white), (0, 1)
            )
            for values, source in images
        ]
    return planes


def _encode_png(picture: np.ndarray) -> bytes:
    stream = BytesIO()
    Image.fromarray(np.rint(255 * picture).astype(np.uint8)).save(stream, "png")
    return stream.getvalue()
