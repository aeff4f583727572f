"""What TensorBoard shows of a run."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

from mrisr_tf.layers import KernelLoss
from mrisr_tf.report.views import compute_spectrum_db
from mrisr_tf.training.validation import ValidationGain

# Images are far larger than scalars, so the epochs between them grow by this factor.
_IMAGE_SPACING = 1.2
_SPECTRUM_WINDOW_DB = (-95, -35)
_ERROR_GAIN = 8
_KERNEL_CELL = 16


class Dashboard(keras.callbacks.Callback):
    """Write each epoch's logs and learning rate for TensorBoard, with images of `validation`.

    Step 0 is the model before training. The kernel of a `KernelLoss` appears as an image.

    Args:
        folder: The log directory. The images in it show one validation scan.
        validation: The callback that scores the model, which is listed before this one.
        settings: What appears as hyperparameters.

    Example:
        >>> network.fit(..., callbacks=[validation, Dashboard("logs/", validation)])
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        validation: ValidationGain,
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.directory = folder
        self.validation = validation
        self.settings = settings

    def on_train_begin(self, logs: Any = None) -> None:
        self._writer = tf.summary.create_file_writer(os.fspath(self.directory))
        self._step = self._last_image_step = 0
        with self._writer.as_default(step=0):
            if self.settings:
                items = self.settings.items()
                hparams.hparams({key: x if np.isscalar(x) else str(x) for key, x in items})
            for layer in self.model.layers:
                if isinstance(layer, KernelLoss):
                    cells = np.kron(layer.kernel, np.ones((_KERNEL_CELL, _KERNEL_CELL)))
                    _write_image(
                        "kernel", [0.5 + cells / (2 * np.abs(cells).max())], "Grey is zero."
                    )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch == 0:
            self._write_scalars(self.validation.measure())
            self._write_images()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._step = epoch + 1
        self._write_scalars({"learning_rate": self.model.optimizer.learning_rate.numpy(), **logs})
        if self._step >= _IMAGE_SPACING * self._last_image_step:
            self._write_images()
        self._writer.flush()

    def on_train_end(self, logs: Any = None) -> None:
        if self._step > self._last_image_step:
            self._write_images()
        self._writer.close()

    def _write_scalars(self, logs: Mapping[str, float]) -> None:
        with self._writer.as_default(self._step):
            for name, value in logs.items():
                group = "validation" if name.startswith("val_") else "training"
                tf.summary.scalar(f"{group}/{name.removeprefix('val_')}", value)

    def _write_images(self) -> None:
        self._last_image_step = self._step
        example = self.validation.make_example()
        if not np.isfinite(example).all():
            return
        # Rotated as viewers show the usual NIfTI axes, with the front of the head at the top.
        images = np.rot90(example, axes=(1, 2)) / example[2].max()
        spectra = [
            np.interp(compute_spectrum_db(image), _SPECTRUM_WINDOW_DB, (0, 1)) for image in images
        ]
        errors = _ERROR_GAIN * np.abs(images[:2] - images[2])
        with self._writer.as_default(self._step):
            _write_image("slice", images, "Zero-filled, restored, true.")
            _write_image("k-space", spectra, "Zero-filled, restored, true.")
            _write_image("error", errors, f"Zero-filled and restored, times {_ERROR_GAIN}.")


def _write_image(name: str, panels: Sequence[np.ndarray] | np.ndarray, description: str) -> None:
    image = np.hstack(list(panels)).clip(0, 1)[np.newaxis, :, :, np.newaxis]
    tf.summary.image(f"pictures/{name}", image, description=description)
