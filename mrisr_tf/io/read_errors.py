"""Translating a parser's failure on a file into one sentence, and nothing else."""

import os
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mrisr_tf.errors import InputError, MrisrError

# What converting a missing or malformed header value to a number or an array raises.
HEADER_VALUE_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError)

_PARSER_PACKAGES = frozenset(
    ["gzip", "h5py", "isal", "nibabel", "nrrd", "PIL", "pydicom", "scipy", "SimpleITK", "tifffile"]
)


@contextmanager
def translate_read_errors(path: Path, *expected: type[Exception]) -> Iterator[None]:
    """Raise `InputError` for a failure to read `path`. A bug in this package keeps its traceback.

    A parser's errors and warnings can quote a patient's details, so neither is shown.

    Args:
        path: The file that the block reads.
        expected: Exception types that mean damage even when raised outside a parser library.
    """
    try:
        with filter_thread_warnings("ignore"):
            yield
    except (MrisrError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise _make_access_error(Path(error.filename), error.strerror) from error
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames}
        if isinstance(error, (OSError, *expected)) or packages & _PARSER_PACKAGES:
            raise make_damage_error(path) from error
        raise


@contextmanager
def filter_thread_warnings(action: str, text: str = "") -> Iterator[None]:
    """Apply a `warnings` action to this thread's warnings that contain `text`.

    `warnings.catch_warnings` would replace the filters of every thread.
    """
    filters: Any = warnings.filters
    thread_id = threading.get_ident()

    def match_message(message: str) -> bool:
        return threading.get_ident() == thread_id and text in message

    entry = (action, SimpleNamespace(match=match_message), Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        filters.remove(entry)


def check_exists(path: Path) -> None:
    """Raise `InputError` if `path` is missing or is a dangling link."""
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} is a dangling link; fetch its target, as with `datalad get`.")
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path.")


def check_byte_count(path: Path, declared_bytes: int, stored_bytes: int | None = None) -> None:
    """Raise `InputError` if `declared_bytes` exceeds `stored_bytes`, by default the file's size."""
    if declared_bytes > (path.stat().st_size if stored_bytes is None else stored_bytes):
        raise InputError(
            f"{path} is cut off or damaged: its header declares {declared_bytes:,} bytes, more "
            "than it holds; copy or convert the scan again."
        )


def make_damage_error(path: Path) -> InputError:
    """Return the error for a file that could not be parsed."""
    check_exists(path)
    if not os.access(path, os.R_OK):
        return _make_access_error(path, "Permission denied")
    return InputError(
        f"{path} is cut off, damaged or not what its name says; copy or convert the scan again."
    )


def _make_access_error(path: Path, reason: str | None) -> InputError:
    return InputError(f"{path} cannot be read ({reason}); check the path and its permissions.")
