"""Listing, locking and atomically writing files."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mrisr_tf.errors import InputError, MrisrError

_HIDDEN_PREFIX = ".mrisr-"
# The root of a mounted volume holds these, and only the system may read them.
_SYSTEM_DIRECTORIES = {"lost+found", "System Volume Information", "$RECYCLE.BIN"}


def check_output(path: Path, *, source: Path | None = None, overwrite: bool = False) -> None:
    """Refuse a `path` that cannot be created, is `source`, or exists without `overwrite`."""
    if path.is_dir():
        raise InputError(f"{path} is a directory; give the output file's name.")
    if path.exists() and source is not None and source.exists() and path.samefile(source):
        raise InputError(f"{path} is the input, which is never replaced; choose another name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists; pass --overwrite to replace it.")
    check_directory(path.parent)


def check_directory(directory: Path) -> None:
    """Refuse a `directory` in which no file can be created."""
    if not directory.is_dir():
        raise InputError(f"The directory {directory} does not exist; create it first.")
    if not os.access(directory, os.W_OK | os.X_OK):
        raise InputError(f"The directory {directory} is read-only; write somewhere else.")


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on the output `path`. The system releases it if the process dies.

    Raises:
        InputError: If another job holds the lock, or the directory is not writable.
    """
    import filelock

    check_directory(path.parent)
    # Case is folded, since macOS and Windows do not tell OUT.json from out.json.
    digest = hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()[:16]
    lock_path = path.with_name(f"{_HIDDEN_PREFIX}{digest}.lock")
    try:
        lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"Another job is writing {path}; choose another output.") from error
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # On Windows, filelock deletes the file after closing it.
                lock_path.unlink()


@contextmanager
def write_atomically(path: Path, *, suffix: str = ".partial") -> Iterator[Path]:
    """Yield a hidden path beside `path`, and rename it to `path` if the block succeeds.

    The block may create a file or a directory there. The hidden name ends with `suffix`.
    """
    if path.name.startswith(_HIDDEN_PREFIX) and path.name.endswith(suffix):
        # An enclosing call renames it, and gives its final name in any error.
        yield path
        return
    temporary = _make_hidden_path(path, suffix)
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise MrisrError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        _delete_path(temporary)


def write_bytes_atomically(path: Path, content: bytes) -> None:
    """Write `content` to the file `path`, which never holds only a part of it."""
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)


def remove_path(path: Path) -> None:
    """Delete the file or directory `path`, if it exists, leaving no part of it under that name."""
    hidden = _make_hidden_path(path, ".partial")
    with suppress(FileNotFoundError):
        path.replace(hidden)
    _delete_path(hidden)


def _refuse_unreadable(directory: Path) -> None:
    raise InputError(f"The directory {directory} cannot be read; check its permissions.")


def list_files(
    directory: Path, on_unreadable: Callable[[Path], None] = _refuse_unreadable
) -> list[Path]:
    """Return the files in and below `directory`, sorted. Links are followed, but not in cycles.

    Hidden names are skipped: they hold version control and macOS's `._` metadata.

    Args:
        directory: Where to start. If it does not exist, it holds no files.
        on_unreadable: Called with each directory that cannot be read. The default raises.
    """

    def walk(current: Path, ancestors: set[Path]) -> Iterator[Path]:
        try:
            (current / "..").stat()  # Listing alone does not need the right to enter.
            with os.scandir(current) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
        except OSError:
            on_unreadable(current)
            return
        for entry in entries:
            path = current / entry.name
            if not os.path.isdir(entry):  # noqa: PTH112 - false, not an error, for a broken link
                yield path
            elif entry.name not in _SYSTEM_DIRECTORIES and path.resolve() not in ancestors:
                yield from walk(path, ancestors | {path.resolve()})

    ancestors = {path.resolve() for path in (directory, *directory.parents)}
    return sorted(walk(directory, ancestors)) if directory.is_dir() else []


def hash_files(paths: Iterable[Path]) -> str:
    """Return the SHA-256 of the contents of `paths`, in order. Names and dates do not count."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _make_hidden_path(path: Path, suffix: str) -> Path:
    return path.with_name(f"{_HIDDEN_PREFIX}{secrets.token_hex(6)}{suffix}")


def _delete_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
