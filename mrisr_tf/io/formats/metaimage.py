"""SimpleITK's images, in memory and as MetaImage files: .mha, or .mhd with its data file."""

import math
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.formats import get_data_file, read_header_text
from mrisr_tf.io.isolation import run_isolated
from mrisr_tf.io.read_errors import check_byte_count, translate_read_errors
from mrisr_tf.io.values import LPS_TO_RAS, validate_affine, validate_array
from mrisr_tf.scan import Scan

_IS_COMPRESSED = re.compile(r"^CompressedData\s*=\s*[T1]", re.IGNORECASE | re.MULTILINE)


def read(path: Path) -> Scan:
    """Return the scan in a MetaImage file, with its values in their stored type."""
    return run_isolated(_read_file, path)


def convert_from_simpleitk(image: Any, name: str) -> Scan:
    """Return a 2-D, 3-D or 4-D SimpleITK `image` as a scan. Errors start with `name`."""
    _check_layout(image.GetSize(), image.GetNumberOfComponentsPerPixel(), image.GetPixelID(), name)
    dimension = image.GetDimension()
    spatial = min(dimension, 3)
    steps = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:spatial, :spatial] = steps[:spatial, :spatial]
    affine[:spatial, 3] = image.GetOrigin()[:spatial]
    return Scan(
        voxels=validate_array(sitk.GetArrayFromImage(image).T, name),
        affine=validate_affine(LPS_TO_RAS @ affine, name),
    )


def convert_to_simpleitk(scan: Scan, *, like: Any) -> Any:
    """Return `scan` as a SimpleITK image with the dimension, and any time axis, of `like`."""
    dimension = like.GetDimension()
    spatial = min(dimension, 3)
    voxels = scan.voxels[:, :, 0] if dimension == 2 else scan.voxels
    if scan.is_label_map:
        voxels = voxels.astype(sitk.GetArrayViewFromImage(like).dtype)
    affine, direction = LPS_TO_RAS @ scan.affine, np.eye(dimension)
    direction[:spatial, :spatial] = (affine[:3, :3] / scan.voxel_size)[:spatial, :spatial]
    image = sitk.GetImageFromArray(voxels.T, isVector=False)
    image.SetSpacing([*scan.voxel_size[:spatial], *like.GetSpacing()[3:]])
    image.SetOrigin([*affine[:spatial, 3], *like.GetOrigin()[3:]])
    image.SetDirection(direction.ravel().tolist())
    return image


def _read_file(path: Path) -> Scan:
    data_path = get_data_file(path)
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    _check_layout(reader.GetSize(), reader.GetNumberOfComponents(), reader.GetPixelID(), str(path))
    is_compressed = _IS_COMPRESSED.search(read_header_text(path))
    stored = _count_inflated_bytes(path, data_path) if is_compressed else data_path.stat().st_size
    width = sitk.GetArrayFromImage(sitk.Image((1, 1), reader.GetPixelID())).nbytes
    check_byte_count(path, math.prod(reader.GetSize()) * width, stored)
    return convert_from_simpleitk(reader.Execute(), str(path))


def _count_inflated_bytes(path: Path, data_path: Path) -> int:
    """This verifies the checksum too. ITK ignores it, and returns whatever it could inflate."""
    inflater, count = zlib.decompressobj(zlib.MAX_WBITS | 32), 0  # With a zlib or gzip header.
    with data_path.open("rb") as file, translate_read_errors(path, zlib.error):
        for line in file if data_path == path else ():
            if line.lstrip().startswith(b"ElementDataFile"):  # The header's last field.
                break
        while not inflater.eof and (chunk := file.read(2**16)):
            count += len(inflater.decompress(chunk))
    return count if inflater.eof else 0


def _check_layout(shape: tuple[int, ...], component_count: int, pixel_id: int, name: str) -> None:
    check_size(shape, name)
    if component_count > 1 and pixel_id not in (sitk.sitkComplexFloat32, sitk.sitkComplexFloat64):
        raise InputError(
            f"{name} has {component_count} components a voxel; give a greyscale image, with any "
            "volumes on a fourth axis."
        )
