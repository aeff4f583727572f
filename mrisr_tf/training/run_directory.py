"""A run directory before it holds a model: its recipe, its scan list and its checkpoints."""

import csv
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from pathlib import Path

import filelock
import keras

from mrisr_tf._utils.files import remove_path
from mrisr_tf.errors import InputError
from mrisr_tf.presets.model_directory import ModelDirectory
from mrisr_tf.presets.recipe import Recipe, load_recipe
from mrisr_tf.training.checkpoint import STATE_FILE, has_progress

LOG_DIRECTORY = "logs"
_WORK_DIRECTORY = "unfinished"
_LOCK_FILE = "mrisr.lock"
_START_FILE = "start.sha256"
_IMAGES_FILE = "images.sha256"


@contextmanager
def lock_run_directory(
    directory: ModelDirectory,
    *,
    recipe: Recipe,
    training: Sequence[Path],
    validation: Sequence[Path],
    image_hashes: Sequence[str],
    start: keras.Model | None,
) -> Iterator[Path]:
    """Begin or resume a run in `directory`, which no other run may enter during the block.

    A run that raises `InputError` before its first epoch ends leaves nothing.

    Args:
        directory: Where the run is written.
        recipe: The settings, which a resumed run must repeat, like the arguments below.
        training: The scans to train on.
        validation: The scans to validate on.
        image_hashes: Those of the scans that are in memory, whose names do not identify them.
        start: The model to fine-tune, if any.

    Yields:
        The directory for checkpoints and cached slices, which is removed if the block succeeds.
    """
    path, existed = directory.path, directory.path.exists()
    work = path / _WORK_DIRECTORY
    scan_list, start_file, images_file = path / "scans.tsv", work / _START_FILE, work / _IMAGES_FILE
    records = {
        start_file: b"" if start is None else _hash_weights(start).encode(),
        images_file: "\n".join(image_hashes).encode(),
        directory.recipe_file: recipe.to_toml().encode(),
        scan_list: _format_scan_table(training, validation).encode(errors="backslashreplace"),
    }

    def has_changed(file: Path) -> bool:  # Older versions wrote fewer records.
        return file.exists() and file.read_bytes() != records[file]

    _check_unfinished(directory)
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(work / _LOCK_FILE).acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(
            f"Another run is training in {path}; wait for it, or name a new run directory."
        ) from error
    with lock:
        _check_unfinished(directory)  # The run that held the lock may have just ended.
        if not has_progress(work):
            (work / STATE_FILE).unlink(missing_ok=True)
            remove_path(path / LOG_DIRECTORY)
            for file, content in records.items():
                file.write_bytes(content)
        elif has_changed(start_file):
            raise _make_resume_error(path, "from another start", "its original --from, if any")
        elif load_recipe(directory.recipe_file) != recipe:
            raise _make_resume_error(path, "of another recipe", f"--recipe {directory.recipe_file}")
        elif has_changed(scan_list):
            raise _make_resume_error(path, "on other scans", f"those in {scan_list}")
        elif has_changed(images_file):
            raise _make_resume_error(path, "on other images", "the same images in the same order")
        try:
            yield work
        except InputError:
            if not has_progress(work):
                for file in records:
                    file.unlink()
                shutil.rmtree(work if existed else path, ignore_errors=True)
            raise
    shutil.rmtree(work)


def _check_unfinished(directory: ModelDirectory) -> None:
    path = directory.path
    if directory.manifest_file.exists():
        raise InputError(f"{path} already holds a finished model; name a new run directory.")
    # The work directory is deleted in the end, so a user's own of that name must be told from it.
    work = path / _WORK_DIRECTORY
    is_used = path.exists() and (not path.is_dir() or any(p != work for p in path.rglob("*")))
    if is_used and not any((work / name).exists() for name in (_LOCK_FILE, _START_FILE)):
        raise InputError(f"{path} exists and is not a training run; name a new run directory.")


def _make_resume_error(path: Path, difference: str, remedy: str) -> InputError:
    return InputError(
        f"{path} holds an unfinished run {difference}; resume it with {remedy}, "
        "or name a new run directory."
    )


def _format_scan_table(training: Sequence[Path], validation: Sequence[Path]) -> str:
    root = os.path.commonpath([scan.absolute().parent for scan in [*training, *validation]])
    text = StringIO()
    table = csv.writer(text, delimiter="\t", lineterminator="\n")
    table.writerow(["scan", "use"])
    for use, scans in (("training", training), ("validation", validation)):
        table.writerows([scan.absolute().relative_to(root).as_posix(), use] for scan in scans)
    return text.getvalue()


def _hash_weights(model: keras.Model) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in model.get_weights())).hexdigest()
