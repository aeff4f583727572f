"""Exporting a model: build it in a temporary directory, check it against Keras, publish it."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras

from mrisr_tf import io
from mrisr_tf._utils.log_suppression import suppress_native_stderr
from mrisr_tf.errors import InputError
from mrisr_tf.export import repository
from mrisr_tf.export.precisions import write_precisions
from mrisr_tf.export.publishing import check_new_directory, publish_directory
from mrisr_tf.export.samples import read_slabs
from mrisr_tf.export.saved_model import write_saved_model
from mrisr_tf.models import load_model
from mrisr_tf.runtimes.keras import disable_tensor_float_32

FORMATS = ("savedmodel", "serving", "tflite")


@dataclass(frozen=True)
class Exported:
    """One result of `export_model`.

    Attributes:
        path: A SavedModel's directory, or a `.tflite` file.
        loss_db: For a `.tflite`, its loss of PSNR against the Keras model.
    """

    path: Path
    loss_db: float | None = None


def export_model(
    model: str | os.PathLike[str] | keras.Model,
    folder: io.PathLike,
    *,
    format: str,
    scans: io.PathLike | Sequence[io.PathLike] | None = None,
) -> list[Exported]:
    """Write the whole method in a format that runs without this package.

    Args:
        model: Whatever `load_model` takes. A factor is dropped, since each request has a size.
        folder: A new or empty directory or, for "serving", a model repository to add to.
        format: "savedmodel" makes `folder` a SavedModel, "serving" adds the next version to a
            TF-Serving repository, and "tflite" writes a float32 and a float16 file.
        scans: For "tflite", high-resolution scans or directories of them. They add an int8 file,
            which is calibrated on them.

    Returns:
        The SavedModel, or each `.tflite`.

    Raises:
        MrisrError: The export differs from the Keras model. Nothing is written then.

    Example:
        >>> [exported] = export_model("fast", "models", format="serving")
    """
    directory = Path(folder)
    if format not in FORMATS:
        raise InputError(f"The format must be one of {', '.join(FORMATS)}; got {format!r}.")
    if scans is not None and format != "tflite":
        raise InputError(f"Scans serve only to calibrate TFLite; leave them out for {format}.")
    (repository.check_repository if format == "serving" else check_new_directory)(directory)
    slabs = [] if scans is None else read_slabs(io.find_scans(scans))

    with (
        tempfile.TemporaryDirectory() as scratch,
        suppress_native_stderr(),
        disable_tensor_float_32(),  # Its error of 1e-3 would fail the comparison on a GPU.
    ):
        model, built = load_model(model), Path(scratch) / "export"
        if format == "tflite":
            losses = write_precisions(model, built, slabs)
            publish_directory(built, directory)
            return [Exported(directory / name, loss) for name, loss in losses.items()]
        signatures = write_saved_model(model, built)
        if format == "serving":
            repository.write_warm_up(built, signatures)
            return [Exported(repository.publish_version(built, directory))]
        publish_directory(built, directory)
        return [Exported(directory)]
