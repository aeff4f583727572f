"""Checking that a file holds the pixels that its header declares. dcm2niix takes it on trust."""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.encaps import generate_fragments, get_frame
from pydicom.pixels import as_pixel_options, get_decoder, pixel_array

from mrisr_tf._utils.limits import check_size
from mrisr_tf.errors import InputError
from mrisr_tf.io.dicom.headers import Frame, get_frame_count, read_header
from mrisr_tf.io.read_errors import check_byte_count, filter_thread_warnings, make_damage_error

_MAX_PADDING_BYTES = 256
_READABLE_SYNTAXES = (
    *uid.UncompressedTransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    uid.RLELossless,
)
# Where a greyscale frame states its size: rows and columns in JPEG and JPEG-LS, the reverse in
# JPEG 2000.
_CODED_SIZE = re.compile(rb"\xff[\xc0-\xc3\xf7]\0\x0b.(.{4})\x01|\xff\x4f\xff\x51.{4}(.{8})", re.S)


def check_pixels(header: Any, path: Path, *, check_compressed: bool) -> None:
    """Raise `InputError` unless `path` holds the greyscale pixels that its `header` declares.

    Compressed frames are checked only if `check_compressed`, since that reads them.
    """
    if "PixelData" not in header:
        raise InputError(f"{path} has floating-point pixels; convert it to NIfTI first.")
    if header.get("PhotometricInterpretation") != "MONOCHROME2":
        raise InputError(f"{path} is in colour or inverted grey; give the scanner's own series.")
    frames = get_frame_count(header)
    check_size((header.Columns, header.Rows, 1, frames), str(path))
    if frames > 1 and frames != len(header.get("PerFrameFunctionalGroupsSequence") or ()):
        raise InputError(
            f"{path} declares {frames} frames, but does not say where each lies; export it again."
        )
    syntax = header.file_meta.get("TransferSyntaxUID")
    if syntax and syntax not in _READABLE_SYNTAXES:
        raise InputError(
            f"{path} is encoded as {syntax.name!r:.80}, which is not supported; export it again "
            "uncompressed."
        )
    if syntax and syntax.is_compressed:
        if check_compressed and not _has_declared_frames(read_header(path)):
            raise make_damage_error(path)
        return
    pixels = header.get_item("PixelData", keep_deferred=True)
    stored_bytes = pixels.length
    if not (syntax and syntax.is_deflated):
        stored_bytes = min(stored_bytes, path.stat().st_size - pixels.value_tell)
    declared_bytes = header.Columns * header.Rows * frames * header.BitsAllocated // 8
    check_byte_count(path, declared_bytes, stored_bytes)
    if stored_bytes > declared_bytes + _MAX_PADDING_BYTES:
        raise InputError(
            f"{path} holds {stored_bytes:,} bytes of pixels, but its header declares "
            f"{declared_bytes:,}; export it again."
        )


def read_uncompressed_frame(frame: Frame) -> np.ndarray:
    """Return the stored values of `frame`, without parsing its header again."""
    header = frame.header
    decoder = get_decoder(header.file_meta.TransferSyntaxUID)
    options = as_pixel_options(header, pixel_keyword="PixelData")
    with Path(header.filename).open("rb") as file:
        file.seek(header.get_item("PixelData", keep_deferred=True).value_tell)
        return decoder.as_array(file, index=frame.index, **options)[0]


def _has_declared_frames(image: Any) -> bool:
    frames, size = get_frame_count(image), (image.Rows, image.Columns)
    if sum(1 for _ in generate_fragments(image.PixelData)) <= frames:  # One is the offset table.
        return False
    if image.file_meta.TransferSyntaxUID == uid.RLELossless:
        with filter_thread_warnings("error", "padding"):
            pixel_array(image, index=0)  # It raises if pixels are lacking, and warns of more.
        return True
    coded = _CODED_SIZE.search(get_frame(image.PixelData, 0, number_of_frames=frames))
    if coded is None:
        return False
    jpeg, jpeg_2000 = coded.groups()
    return size == (struct.unpack(">2H", jpeg) if jpeg else struct.unpack(">2I", jpeg_2000)[::-1])
