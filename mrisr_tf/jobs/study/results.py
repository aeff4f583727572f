"""A study's output directory: which results are up to date, and which files may be replaced."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mrisr_tf import io
from mrisr_tf._utils.files import hash_files, lock_output
from mrisr_tf.errors import InputError
from mrisr_tf.inference.plan import ALGORITHM_VERSION
from mrisr_tf.io.formats import find_conflicting_images, get_image_files
from mrisr_tf.jobs.settings import OpenModel, Record, Upscaler
from mrisr_tf.jobs.study import derivative
from mrisr_tf.jobs.study.entries import Entry, is_result_record, read_optional_json
from mrisr_tf.jobs.study.listing import Study
from mrisr_tf.runtimes import Runtime
from mrisr_tf.runtimes.base import make_sample_request

# On values of 500 to 1000: above the rounding differences between a server's CPUs and GPUs.
_RESPONSE_TOLERANCE = 0.1


class ResultDirectory:
    """The results of `study`, which lists `entries`.

    Attributes:
        path: The output directory.
        overwrite: If true, no result is up to date. Even then only mrisr's own are replaced.
        current_outputs: The `output` of each entry that `find_current` found to be up to date.
    """

    def __init__(self, study: Study, entries: Sequence[Entry], *, overwrite: bool) -> None:
        self.path, self.overwrite, self._study = study.output_directory, overwrite, study
        self.current_outputs: set[Path] = set()
        self._inputs = {os.path.realpath(file) for entry in entries for file in entry.files}
        self._owners: dict[Path, Entry] = {}

    def find_current(self, entry: Entry, identity: Mapping[str, Any]) -> Record | None:
        """Return the sidecar of `entry`'s result, if that is intact and has this `identity`.

        Raises:
            InputError: If the result's path is another entry's, or lies among the inputs.
        """
        target, root = self.path / entry.output, self._study.root
        sidecar = io.get_sidecar_path(target.parent.resolve() / target.name)
        is_in_output = self.path.is_relative_to(root) and sidecar.is_relative_to(self.path)
        if sidecar.is_relative_to(root) and not is_in_output:
            raise InputError(
                "Its result would lie among the inputs; name another output directory."
            )
        if self._owners.setdefault(sidecar, entry) is not entry:
            raise InputError(
                f"Another scan's result has the sidecar {sidecar.name}; rename one of them."
            )
        record = read_optional_json(sidecar)
        if self.overwrite or record.get("Fingerprint") != identity["Fingerprint"]:
            return None
        old, new = (fields.get("ModelResponse", []) for fields in (record, identity))
        is_same_model = len(old) == len(new) and np.allclose(old, new, 0, _RESPONSE_TOLERANCE)
        if not (is_same_model and _is_intact(target, record)):
            return None
        self.current_outputs.add(entry.output)
        return record

    def check_replaceable(self, entry: Entry) -> None:
        """Refuse to write `entry`'s result, if that would destroy anything but an old result."""
        if entry.output in self.current_outputs:  # It will not be written.
            return
        target = self.path / entry.output
        record = read_optional_json(io.get_sidecar_path(target))
        others = find_conflicting_images(target)
        for path in filter(os.path.lexists, [*io.list_output_files(target), *others]):
            if os.path.realpath(path) in self._inputs or not is_result_record(record):
                raise InputError(
                    f"{path.name} already exists, and is an input or not a result of mrisr, so it "
                    "is never replaced; move it, or name another output directory."
                )
        if any(map(os.path.lexists, get_image_files(target))):
            # Version 0.2.0, and a job on one file, record no checksum.
            is_changed = "OutputSHA256" in record and not _is_intact(target, record)
            if is_changed and _is_readable(target):
                raise InputError(
                    "Its result has changed since mrisr wrote it, so it is never replaced; "
                    "delete it to redo the scan."
                )
            if not self.overwrite:
                cause = "was made from another input, model, settings or algorithm version"
                raise InputError(
                    f"Its result {'is empty or cut off' if is_changed else cause}; delete it, or "
                    "pass --overwrite."
                )
        if target.parent.exists():
            io.check_output(target, entry.files[0], overwrite=True)

    @contextmanager
    def claim(self, entry: Entry) -> Iterator[Path]:
        """Yield the path of `entry`'s result, locked and checked against other jobs' writes."""
        target = self.path / entry.output
        target.parent.mkdir(parents=True, exist_ok=True)
        with lock_output(io.get_sidecar_path(target)):
            self.check_replaceable(entry)
            if self._study.is_bids:
                derivative.write_description(self._study.root, self.path)
            yield target


def compute_identity(entry: Entry, upscaler: Upscaler, model: OpenModel) -> Record:
    """Return the sidecar fields that change if `entry`'s files, `upscaler` or `model` do."""
    weights = model.identity.get("ModelSHA256") or model.identity
    identity: Record = {"Fingerprint": compute_fingerprint(entry, weights, hash_settings(upscaler))}
    # A name does not identify weights: after a rollback, a server reuses a version number.
    if "ModelSHA256" not in model.identity:
        identity["ModelResponse"] = _sample_response(model.runtime)
    return identity


def compute_fingerprint(entry: Entry, *settings: Any) -> str:
    """Return a hash of `settings` and of `entry`'s files, by content: copying changes dates."""
    return hash_values(*settings, hash_files(filter(Path.is_file, entry.files)))


def hash_settings(upscaler: Upscaler) -> str:
    """Return a hash of the algorithm's version and `upscaler`'s settings, where 2 equals [2.0]."""
    settings = {
        name: value if value is None or isinstance(value, str) else np.ravel(value).astype(float)
        for name, value in upscaler.get_image_settings().items()
    }
    return hash_values(ALGORITHM_VERSION, settings)


def hash_values(*values: Any) -> str:
    """Return the SHA-256 of `values` as JSON."""
    text = json.dumps(values, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()


def _sample_response(runtime: Runtime) -> list[float]:
    request = make_sample_request((1, 16, 16), (32, 32))
    (answer,) = runtime.run_slices("full", request.pop("slices"), request)
    return [round(float(value), 2) for value in answer[0].diagonal()[::2]]


def _is_intact(target: Path, record: Mapping[str, Any]) -> bool:
    try:
        return target.exists() and io.hash_output(target) == record.get("OutputSHA256")
    except OSError:
        return False


def _is_readable(target: Path) -> bool:
    try:
        for _ in io.load(target, streamed=True).iterate_volumes():
            pass
    except InputError:
        return False
    return True
