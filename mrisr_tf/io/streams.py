"""Files of raw voxels, gzipped or not, in little more memory than the voxels take."""

import io
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import igzip, igzip_threaded

from mrisr_tf._utils.cpus import count_usable_cpus
from mrisr_tf._utils.limits import check_size
from mrisr_tf.io.read_errors import (
    check_byte_count,
    check_exists,
    make_damage_error,
    translate_read_errors,
)
from mrisr_tf.io.values import check_numeric_dtype, convert_to_float32
from mrisr_tf.scan import ScanBase, Voxels

MAX_DEFLATE_RATIO = 1032

_CHUNK_VOXELS = 2**18
_MAX_UNCHECKED_BYTES = 2**27


def open_stream(path: Path) -> Any:
    """Open `path` for reading, decompressing it if it is gzipped."""
    return (igzip.open if _is_gzip(path) else open)(path, "rb")


def read_text(path: Path) -> str:
    """Return the text in `path`: UTF-8, or UTF-16 as PowerShell writes it.

    Bytes of any other encoding are replaced. They occur only in free text, which is never carried.
    """
    check_exists(path)
    with translate_read_errors(path):
        data = path.read_bytes()
    return data.decode(json.detect_encoding(data), errors="replace")


def read_voxels(proxy: Any, path: Path) -> np.ndarray:
    """Return the values of a nibabel array `proxy`: as stored in `path`, or float32 if scaled."""
    (voxels,) = _read_blocks(proxy, path, axes=len(proxy.shape) or 1)
    return voxels


def read_volumes(proxy: Any, path: Path) -> Iterator[Voxels]:
    """Yield the volumes of `proxy` as float32. Damage raises `InputError` when it is reached."""
    blocks = _read_blocks(proxy, path, axes=3)
    while True:
        with translate_read_errors(path):
            volume = next(blocks, None)
        if volume is None:
            return
        yield convert_to_float32(volume, str(path))


def _read_blocks(proxy: Any, path: Path, *, axes: int) -> Iterator[np.ndarray]:
    shape = [int(size) for size in proxy.shape] or [0]
    check_size(shape, str(path))
    check_numeric_dtype(proxy.dtype, str(path))
    width = proxy.dtype.itemsize
    declared_bytes = proxy.offset + math.prod(shape) * width
    if proxy.offset < 0:
        raise make_damage_error(path)
    if not _is_gzip(path):
        check_byte_count(path, declared_bytes)
    elif declared_bytes > _MAX_UNCHECKED_BYTES:
        check_gzip_byte_count(path, declared_bytes)

    is_scaled = (proxy.slope, proxy.inter) != (1, 0)
    dtype = np.float32 if is_scaled else proxy.dtype.newbyteorder("=")
    with open_stream(path) as stream:
        stream.seek(proxy.offset)
        for _ in range(math.prod(shape[axes:])):
            block = np.empty(math.prod(shape[:axes]), dtype)
            for start in range(0, len(block), _CHUNK_VOXELS):
                part = block[start : start + _CHUNK_VOXELS]
                stored = stream.read(len(part) * width)
                if len(stored) < len(part) * width:
                    check_byte_count(path, declared_bytes, stream.tell())
                values = np.frombuffer(stored, proxy.dtype)
                if is_scaled:
                    scaled = values * np.float64(proxy.slope) + np.float64(proxy.inter)
                    values = convert_to_float32(scaled, str(path))
                part[:] = values
            yield block.reshape(shape[:axes], order="F")
        stream.seek(0, io.SEEK_END)  # gzip checks its checksum only on reaching the end.


def write_voxels(scan: ScanBase, dtype: np.dtype, stream: BinaryIO) -> None:
    """Write the voxels of `scan` to `stream` as `dtype`, with x varying fastest."""
    for volume in scan.iterate_volumes():
        for plane in volume.T:
            stream.write(np.ascontiguousarray(plane, dtype).data.cast("B"))


def check_gzip_byte_count(path: Path, declared_bytes: int, *, start: int = 0) -> None:
    """Raise `InputError` if the gzip data from offset `start` unpack to under `declared_bytes`."""
    check_byte_count(path, declared_bytes, path.stat().st_size * MAX_DEFLATE_RATIO)
    with path.open("rb") as file:
        file.seek(-4, io.SEEK_END)  # gzip ends with the length of its contents.
        if int.from_bytes(file.read(), "little") != declared_bytes % 2**32:
            file.seek(start)
            with igzip.open(file) as stream:
                check_byte_count(path, declared_bytes, stream.seek(declared_bytes))


def create_stream(path: Path, *, compress: bool) -> Any:
    """Open `path` for writing, through gzip on all usable CPUs if `compress` is set."""
    if compress:
        return igzip_threaded.open(path, "wb", 1, threads=count_usable_cpus())
    return path.open("wb")


def _is_gzip(path: Path) -> bool:
    """By content, since browsers unpack a download and keep its name."""
    with path.open("rb") as file:
        return file.read(3) == b"\x1f\x8b\x08"
