"""DICOM: pydicom reads the headers and writes, and dcm2niix reads the pixels.

pydicom is slow to import, so only these entry points load the modules that need it.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from mrisr_tf._utils.files import list_files
from mrisr_tf.io.dicom.series import Series
from mrisr_tf.scan import Scan

IMPLEMENTATION_NAME = "MRISR-TF"

# Old files lack the preamble, and start with one of the first elements of group 2 or 8.
_BARE_PREFIXES = (b"\x02\0\0\0", b"\x02\0\x01\0", b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0")


def list_series(folder: str | os.PathLike[str] | Iterable[Path]) -> list[Series]:
    """List the series of DICOM images, from their headers alone.

    Args:
        folder: A directory, which is searched to any depth, or one file, or several files.

    Returns:
        The series by patient, study and number. Each echo and each Dixon contrast is one.

    Example:
        >>> [series.description for series in list_series("export/")]
    """
    from mrisr_tf.io.dicom.index import index_series

    if not isinstance(folder, str | os.PathLike):
        return index_series(folder)
    path = Path(folder)
    return index_series(list_files(path) if path.is_dir() else [path])


def load_series(series: Series, *, labels: bool = False) -> Scan:
    """Read one series.

    Args:
        series: An item from `list_series`.
        labels: Keep the values in their stored type, and not as float32.

    Returns:
        The scan, with axes (column, row, slice) and perhaps volume.

    Raises:
        InputError: If a file is damaged, or the slices are not one evenly spaced stack.

    Example:
        >>> scan = load_series(list_series("export/")[0])
    """
    from mrisr_tf.io.dicom.reading import read_series

    return read_series(series, labels=labels)


def is_dicom(path: Path, *, is_named_otherwise: bool = False) -> bool:
    """Return whether `path` starts as DICOM. If it `is_named_otherwise`, it needs "DICM"."""
    start = _read_prefix(path, 132)
    return start[128:] == b"DICM" or (not is_named_otherwise and start.startswith(_BARE_PREFIXES))


def is_own_output(path: Path) -> bool:
    """Return whether this package wrote the file `path`, so that --overwrite may delete it."""
    return is_dicom(path) and IMPLEMENTATION_NAME.encode() in _read_prefix(path, 512)


def _read_prefix(path: Path, length: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(length)
