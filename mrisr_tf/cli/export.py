"""`mrisr export`."""

from pathlib import Path
from typing import Literal

from mrisr_tf._utils.log_suppression import import_tensorflow
from mrisr_tf.cli.options import MODEL_HELP, Argument, define_command
from mrisr_tf.cli.output import escape_control_characters, print_stderr, print_table
from mrisr_tf.presets.model_directory import find_model


@define_command(
    Argument("model MODEL", MODEL_HELP),
    Argument("directory DIR", "A new directory, or a repository to add to.", type=Path),
    Argument(
        "--format",
        "A SavedModel, a version in a TF-Serving repository, or TFLite files.",
        choices=("savedmodel", "serving", "tflite"),
        required=True,
    ),
    Argument(
        "--scans PATH",
        "High-resolution scans to calibrate int8 on. May be repeated.",
        type=Path,
        action="append",
    ),
)
def export(
    model: str,
    directory: Path,
    format: Literal["savedmodel", "serving", "tflite"],
    scans: list[Path] | None = None,
) -> None:
    """Write a model for TensorFlow, TF-Serving or TFLite."""
    find_model(model)  # A mistyped name should not wait for TensorFlow.
    import_tensorflow()
    from mrisr_tf.export import export_model

    written = export_model(model, directory, format=format, scans=scans or None)
    if format == "tflite":
        rows = [
            (str(file.path), f"{file.path.stat().st_size / 1e6:.2f}", f"{file.loss_db:z.4f}")
            for file in written
        ]
        print_table(("file", "MB", "loss dB"), rows, text_columns=1)
    else:
        print(escape_control_characters(str(written[0].path)))
    if format == "serving":
        print_stderr(
            f"A running server loads it by itself; else run `docker compose up` in {directory}."
        )
    if format == "tflite" and not scans:
        print_stderr(
            "The loss is that on the demo's slice; --scans measures yours, and adds an int8 file."
        )
