"""Writing a model directory, which `--model` takes as it is."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras

from mrisr_tf._utils.files import write_atomically, write_bytes_atomically
from mrisr_tf.export.tflite import to_tflite
from mrisr_tf.models import load_model
from mrisr_tf.models.method import describe_model
from mrisr_tf.models.signatures import make_part_signatures, make_signatures
from mrisr_tf.presets.model_directory import ModelDirectory


def save_model(
    model: str | os.PathLike[str] | keras.Model, folder: str | os.PathLike[str], **details: Any
) -> ModelDirectory:
    """Save a model for both Keras and LiteRT, so that `upscale` runs it without TensorFlow.

    Args:
        model: Whatever `load_model` takes. A factor is dropped.
        folder: The directory to write. It is created if need be, and a model in it is replaced.
        **details: Further fields for `model.json`.

    Returns:
        The directory, with the path of each of its files.

    Example:
        >>> save_model(build_model(build_unet()), "mine")
        >>> mrisr_tf.upscale("t2.nii.gz", model="mine")
    """
    model, saved = load_model(model), ModelDirectory(Path(folder))
    signatures = make_signatures(model) | make_part_signatures(model)
    spec = describe_model(model)
    if spec.parts:  # LiteRT then needs only `network`, and each graph slows the opening.
        signatures.pop("stack", None)
    content = to_tflite(model, signatures)
    saved.path.mkdir(parents=True, exist_ok=True)
    # Without a manifest, a directory whose two files differ is never taken for a model.
    saved.manifest_file.unlink(missing_ok=True)
    with write_atomically(saved.keras_file, suffix=".keras") as temporary:
        model.save(temporary)
    write_bytes_atomically(saved.tflite_file, content)
    versions = {package: version(package) for package in ("mrisr-tf", "keras", "tensorflow")}
    saved.write_manifest(
        spec, {"parameters": model.count_params(), "versions": versions, **details}
    )
    return saved
