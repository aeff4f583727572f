"""The options that decide what a network's inputs and targets mean."""

from collections.abc import Iterator
from typing import Any

import keras
import msgspec

# Nothing past twice the measured band can be predicted, so a finer grid would only cost time.
MAX_UPSAMPLING_FACTOR = 2


class PrepareOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The arguments of `build_model` that a `prepare` layer holds.

    Attributes:
        multiple: What the sides of the network's maps are divisible by.
        most_factor: The limit on the network's grid, in acquired lines; None for the output grid.
        flips: Whether four mirror images are averaged.
        edges: "none", or the form in which the network sees edges.
        core_share: The fraction of the acquired lines that `edges` cuts out; 0 without it.
    """

    multiple: int
    most_factor: int | None
    flips: bool
    edges: str = "none"
    core_share: float = 0.0


@keras.saving.register_keras_serializable("mrisr_tf")
class AnnotatedInitializer(keras.Initializer):
    """Delegate to `initializer`, and store the fields of a `PrepareOptions` beside it.

    Keras has no metadata field. An initializer has no effect on a built layer, yet every copy and
    checkpoint of any model that shares the layer keeps it.
    """

    def __init__(self, initializer: Any, options: dict[str, Any]) -> None:
        self.initializer = keras.initializers.get(initializer)
        self.options = options

    def __call__(self, shape: Any, dtype: Any = None) -> Any:
        return self.initializer(shape, dtype=dtype)

    def get_config(self) -> dict[str, Any]:
        initializer = keras.initializers.serialize(self.initializer)
        return {"initializer": initializer, "options": self.options}


def get_prepare_options(model: keras.Model) -> PrepareOptions:
    """Return the options of the `prepare` layer of a whole `model`."""
    return msgspec.convert(model.get_layer("prepare").get_config(), PrepareOptions)


def record_prepare_options(model: keras.Model) -> None:
    """Store the options of a whole `model` in its network's layers, for a bare checkpoint.

    A network on the default grid, which excludes `edges`, keeps stock initializers.
    """
    options = msgspec.structs.asdict(get_prepare_options(model))
    for layer, name, initializer in _list_initializers(model):
        if isinstance(initializer, AnnotatedInitializer):
            initializer = initializer.initializer
        if options["most_factor"] != MAX_UPSAMPLING_FACTOR:
            initializer = AnnotatedInitializer(initializer, options)
        setattr(layer, name, initializer)


def find_recorded_options(network: keras.Model) -> dict[str, Any]:
    """Return the arguments of `build_model` that `record_prepare_options` stored, if any."""
    initializers = (initializer for _, _, initializer in _list_initializers(network))
    return next((x.options for x in initializers if isinstance(x, AnnotatedInitializer)), {})


def iterate_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Yield the layers of `model`, and those of the models nested in it."""
    for layer in model.layers:
        yield layer
        if isinstance(layer, keras.Model):
            yield from iterate_layers(layer)


def _list_initializers(model: keras.Model) -> list[tuple[keras.Layer, str, keras.Initializer]]:
    """Return (layer, attribute name, initializer) for each initializer in `model`."""
    return [
        (layer, name, value)
        for layer in iterate_layers(model)
        for name, value in vars(layer).items()
        if isinstance(value, keras.Initializer)
    ]
