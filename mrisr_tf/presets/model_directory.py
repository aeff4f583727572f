"""Model directories: the presets, and what `mrisr train` writes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from mrisr_tf._utils.files import write_bytes_atomically
from mrisr_tf.errors import InputError
from mrisr_tf.presets.model_spec import FORMAT_VERSION, ModelSpec

DEFAULT_PRESET = "fast"
_PRESETS = Path(__file__).parent


@dataclass(frozen=True)
class ModelDirectory:
    """The same model as `.keras` and as `.tflite`, and a manifest that is written last."""

    path: Path

    @property
    def keras_file(self) -> Path:
        return self.path / "model.keras"

    @property
    def tflite_file(self) -> Path:
        return self.path / "model.tflite"

    @property
    def recipe_file(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def manifest_file(self) -> Path:
        return self.path / "model.json"

    def read_spec(self) -> ModelSpec:
        """Return the manifest's `ModelSpec`. Raise `InputError` if it is missing or too new."""
        try:
            spec = msgspec.json.decode(self.manifest_file.read_bytes(), type=ModelSpec)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(
                f"{self.path} has no readable model.json, so it is not a finished model; "
                "give a directory that `mrisr train` completed."
            ) from error
        if spec.format_version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {spec.format_version}, from a newer mrisr-tf; "
                "upgrade to use it."
            )
        return spec

    def read_manifest(self) -> dict[str, Any]:
        """Return every field of model.json, such as `parameters` and `training`."""
        self.read_spec()
        manifest: dict[str, Any] = json.loads(self.manifest_file.read_bytes())
        return manifest

    def write_manifest(self, spec: ModelSpec, fields: dict[str, Any]) -> None:
        """Write model.json atomically, with the fields of `spec` and then `fields`."""
        text = json.dumps(msgspec.to_builtins(spec) | fields, indent=2) + "\n"
        write_bytes_atomically(self.manifest_file, text.encode())


def list_presets() -> dict[str, ModelDirectory]:
    """The models that ship in the package, by name, the default first."""
    directories = [manifest.parent for manifest in _PRESETS.glob("*/model.json")]
    directories.sort(key=lambda directory: (directory.name != DEFAULT_PRESET, directory.name))
    return {directory.name: ModelDirectory(directory) for directory in directories}


def find_model(name: str | os.PathLike[str]) -> ModelDirectory | Path:
    """A preset or a model directory, or else the path of a bare `.keras` file."""
    if isinstance(name, str) and name in list_presets():
        return list_presets()[name]
    path = Path(name)
    if path.is_dir():
        ModelDirectory(path).read_spec()
        return ModelDirectory(path)
    if path.suffix == ".keras" and path.is_file():
        return path
    raise InputError(
        f"There is no model {os.fspath(name)!r}; give a preset ({', '.join(list_presets())}), "
        "a directory from `mrisr train`, or a .keras file."
    )
