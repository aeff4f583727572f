"""Loading Keras models."""

import os
import zipfile
from collections.abc import Sequence

import keras
import numpy as np

from mrisr_tf.errors import InputError
from mrisr_tf.models.images import with_factor
from mrisr_tf.models.unwrapping import extract_whole_model
from mrisr_tf.presets.model_directory import DEFAULT_PRESET, ModelDirectory, find_model


def load_model(
    model: str | os.PathLike[str] | keras.Model = DEFAULT_PRESET,
    *,
    factor: float | Sequence[float] | None = None,
) -> keras.Model:
    """Load a model as a `keras.Model`, ready to compile and fit.

    Args:
        model: A preset, a model directory, a `.keras` file or a Keras model. A bare network, as
            `ModelCheckpoint` saves it, is wrapped as `build_model` last wrapped it.
        factor: How many times finer the output grid is: one number, or (rows, columns).

    Returns:
        With a `factor`, a model that maps (batch, row, column, 1) images to finer ones. Without
        one, the whole model, which takes the acquisition and the output size as inputs too.

    Raises:
        InputError: The model is missing or damaged, or has weights that are not finite.

    Example:
        >>> high_resolution = load_model("fast", factor=2).predict(low_resolution)
    """
    if isinstance(model, keras.Model):
        name = f"The Keras model {model.name!r}"
    else:
        found = find_model(model)
        name = str(found.keras_file if isinstance(found, ModelDirectory) else found)
        try:
            model = keras.saving.load_model(name, compile=False)
        except (OSError, ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{name} is damaged or needs layers that are not registered; save it again, or "
                "load it yourself and pass the model."
            ) from error
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise InputError(
                f"{name} has NaN or infinity in {weight.path}, as after training diverges; use an "
                "earlier checkpoint, or train again with a lower learning rate."
            )
    model = extract_whole_model(model)
    return model if factor is None else with_factor(model, factor)
