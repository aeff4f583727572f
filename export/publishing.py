"""Publishing a finished export with one rename."""

import shutil
from pathlib import Path

from mrisr_tf._utils.files import check_directory, write_atomically
from mrisr_tf.errors import InputError


def check_new_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is new or empty, and can be written."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(
            f"{directory} already exists and is never replaced; choose a new directory."
        )
    if directory.resolve() == Path.cwd():  # The shell would be left in a deleted directory.
        raise InputError(
            f"An export needs a directory of its own; got the working directory, {directory}."
        )
    check_directory(directory.resolve().parent)


def publish_directory(source: Path, directory: Path) -> None:
    """Copy `source` to `directory` atomically. It fails if `directory` holds anything."""
    directory = directory.resolve()
    with write_atomically(directory) as temporary:
        shutil.copytree(source, temporary)
        if directory.exists():
            directory.rmdir()  # Windows does not rename onto an empty directory.
