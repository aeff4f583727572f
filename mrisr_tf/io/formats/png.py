"""One slice as an 8-bit or 16-bit PNG."""

from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.formats.picture import clip_to_dtype, convert_picture_to_scan, convert_to_greyscale
from mrisr_tf.io.read_errors import translate_read_errors
from mrisr_tf.io.values import check_label_range, compute_finest_step, compute_value_range
from mrisr_tf.scan import Scan, replace_nonfinite

_SCALE_KEY = "mrisr-tf slope and intercept"
_LEVELS = 2**16 - 1
# Rounding to whole numbers would coarsen a dimmer image too much.
_MIN_UNSCALED_PEAK = 255


def read(path: Path) -> Scan:
    """Return the slice in `path`, on its physical scale if the file states one."""
    with PngImagePlugin.PngImageFile(path) as picture:
        check_size(picture.size, str(path))
        picture.verify()  # Decoding alone skips the checksums.
    with PngImagePlugin.PngImageFile(path) as picture:
        if picture.mode in ("L", "I;16"):
            array = np.asarray(picture)
        elif ";16" in str(picture.tile[0].args):  # Pillow would keep only 8 bits.
            raise InputError(f"{path} has several 16-bit channels; save it as plain greyscale.")
        else:
            array = convert_to_greyscale(np.asarray(picture.convert("RGB")), path)
        if _SCALE_KEY in picture.info:
            with translate_read_errors(path, ValueError):
                slope, intercept = map(float, picture.info[_SCALE_KEY].split())
            array = array * slope + intercept
    return convert_picture_to_scan(array, path)


def check_writable(scan: Scan, path: Path) -> None:
    """Raise `InputError` unless `scan` is one slice whose labels, if any, fit."""
    check_label_range(scan, "uint16", "PNG")
    if scan.volume_count > 1 or 1 not in scan.shape:
        raise InputError(f"{path} can hold only one slice; name a file such as out.nii.gz.")


def write(scan: Scan, path: Path, name: str) -> None:
    """Write `scan` to `path`, at the depth of its source picture or in 16 bits."""
    values = replace_nonfinite(scan.voxels[:, :, 0]).astype(float)
    dtype, metadata = scan.picture_type, PngImagePlugin.PngInfo()
    if dtype is None or dtype.kind == "i":
        dtype = np.dtype(np.uint16)
        low, high = compute_value_range(scan)
        if low < 0 or high > _LEVELS or not (high >= _MIN_UNSCALED_PEAK or scan.is_label_map):
            slope = compute_finest_step(high - min(low, 0), _LEVELS - 1)
            intercept = float(np.floor(min(low, 0) / slope) * slope)
            values = (values - intercept) / slope
            metadata.add_text(_SCALE_KEY, f"{slope} {intercept}")
    Image.fromarray(clip_to_dtype(values, dtype)).save(path, "PNG", pnginfo=metadata)
