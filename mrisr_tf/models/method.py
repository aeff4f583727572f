"""The whole method as one Keras model: `prepare`, `network` and `restore`."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from numpy.typing import ArrayLike

from mrisr_tf.errors import InputError
from mrisr_tf.layers import CoreDiscount, KernelLoss, Prepare, PrepareEdges, Restore, RestoreEdges
from mrisr_tf.layers.plain_acquisition import MODEL_INPUTS
from mrisr_tf.layers.prepare import CONTEXT_SHAPES, NETWORK_SHAPES
from mrisr_tf.layers.prepare_options import MAX_UPSAMPLING_FACTOR, record_prepare_options
from mrisr_tf.method.sampling import MIN_RESPONSE
from mrisr_tf.models.images import with_factor
from mrisr_tf.models.receptive_field import compute_feature_bytes, compute_tile_margin
from mrisr_tf.presets.model_spec import FORMAT_VERSION, PARTS, ModelSpec, PartsSpec


def make_model_inputs() -> dict[str, keras.KerasTensor]:
    """The inputs of every model. All but `slices` hold one entry a slice, or one for all."""
    return {
        name: keras.Input(shape, dtype=dtype, name=name)
        for name, (shape, dtype) in MODEL_INPUTS.items()
    }


def network_inputs(*, context: bool = False) -> dict[str, keras.KerasTensor]:
    """Make the inputs of a network, as `Prepare` describes them.

    Args:
        context: Add `neighbors` and `has_neighbors` to `image`, `detail`,
            `acquisition` and `noise`.

    Returns:
        A `keras.Input` for each name.

    Example:
        >>> inputs = network_inputs()
        >>> network = keras.Model(inputs, keras.layers.Conv2D(1, 1)(inputs["image"]))
    """
    shapes = NETWORK_SHAPES | (CONTEXT_SHAPES if context else {})
    return {name: keras.Input(shape, name=name) for name, shape in shapes.items()}


def make_default_prepare(
    *, most_factor: int | None = MAX_UPSAMPLING_FACTOR, **options: Any
) -> Prepare:
    """The `Prepare` of the presets, of `build_model` and of `make_dataset`'s patches."""
    options = {"equalised": bool(most_factor), "context": bool(most_factor), **options}
    return Prepare(most_factor=most_factor, name="prepare", **options)


def build_model(
    network: keras.Model,
    *,
    multiple: int = 8,
    most_factor: int | None = MAX_UPSAMPLING_FACTOR,
    flips: bool = False,
    context: bool = True,
    edges: str = "none",
    core_share: float = 0.5,
    factor: float | Sequence[float] | None = None,
) -> keras.Model:
    """Put `network` between zero-filling and data consistency.

    Args:
        network: Maps `network_inputs()`, or those that it names, to an image shaped like `image`.
        multiple: What the sides of `image` must be divisible by.
        most_factor: The network's grid has at most this many times the acquired lines. With None
            it is the output grid, and there is no `context`.
        flips: Average the predictions for four mirror images of each slice.
        context: Offer the network `neighbors` and `has_neighbors`.
        edges: "none", or the form in which `PrepareEdges` shows the network edges alone. That
            excludes `most_factor`, `flips` and `context`.
        core_share: With `edges`, the fraction of the acquired lines that is cut out.
        factor: Makes the result map images to images, as `with_factor` does.

    Returns:
        A whole model, which shares its weights with `network`.

    Example:
        >>> model = build_model(build_unet())
    """
    prepare = make_default_prepare(
        multiple=multiple,
        most_factor=most_factor,
        flips=flips,
        context=context and bool(most_factor),
    )
    restore = Restore(faintest=MIN_RESPONSE, flips=flips, name="restore")
    if edges != "none":
        prepare = PrepareEdges(
            multiple=multiple, edges=edges, core_share=core_share, name="prepare"
        )
        restore = RestoreEdges(core_share=core_share, name="restore")
    inputs = make_model_inputs()
    prepared = prepare(inputs)
    part = wrap_as_part(network)
    channels = prepared["image"].shape[3]
    available = [name for name in (*NETWORK_SHAPES, *CONTEXT_SHAPES) if name in prepared]
    if not part.input.keys() <= set(available) or part.output.shape[3:] != (channels,):
        raise InputError(
            f"The network must name its inputs from {', '.join(available)}, and return "
            f"(batch, row, column, {channels}); "
            f"got {', '.join(part.input)} and {part.output.shape}."
        )
    prediction = part({name: prepared[name] for name in part.input})
    result = restore({**inputs, **select_restore_inputs(prepared), "prediction": prediction})
    model = keras.Model(inputs, result, name="mrisr")
    record_prepare_options(model)
    return model if factor is None else with_factor(model, factor)


def select_restore_inputs(prepared: Mapping[str, Any]) -> dict[str, Any]:
    """Those results of `prepare` that go round the network."""
    return {name: x for name, x in prepared.items() if name not in NETWORK_SHAPES | CONTEXT_SHAPES}


def get_parts(model: keras.Model) -> list[keras.Layer]:
    """Return `prepare`, `network` and `restore`, or nothing if `model` is made of other layers."""
    parts = [layer for layer in model.operations if not isinstance(layer, keras.layers.InputLayer)]
    is_standard = tuple(part.name for part in parts) == PARTS and isinstance(parts[0], Prepare)
    return parts if is_standard else []


def describe_model(model: keras.Model) -> ModelSpec:
    """Return the `ModelSpec` of a whole model, for its manifest or where it has none."""
    parts = get_parts(model)
    if not parts:
        return ModelSpec(format_version=FORMAT_VERSION)
    prepare, network, restore = parts
    parts_spec = None
    if (type(prepare), type(restore)) == (Prepare, Restore):  # A subclass has no NumPy form.
        config = prepare.get_config() | restore.get_config()
        config["tile_margin"] = compute_tile_margin(network, multiple=prepare.multiple)
        config["feature_bytes"] = compute_feature_bytes(network)
        parts_spec = PartsSpec(**{name: config[name] for name in PartsSpec.__struct_fields__})
    uses_neighbors = "neighbors" in network.input
    return ModelSpec(format_version=FORMAT_VERSION, uses_neighbors=uses_neighbors, parts=parts_spec)


def with_kernel_loss(
    network: keras.Model, kernel: ArrayLike, *, weight: float = 1.0, phased: bool = False
) -> keras.Model:
    """Put a `KernelLoss` after `network`, for `fit`.

    Args:
        network: A model's network, whose weights the result shares.
        kernel: A 2-D kernel, such as `truncation_kernel` fits.
        weight: What multiplies the term in the loss.
        phased: The network predicts magnitudes of edges, so the loss needs their `phase`.

    Returns:
        A model that also takes `truth`, which `make_dataset(with_truth=True)` provides.

    Example:
        >>> trainer = with_kernel_loss(network, truncation_kernel(slices, factor=4))
    """
    inputs, prediction = _nest_network(network)
    names = ("truth", "phase") if phased else ("truth",)
    extra = {name: keras.Input(prediction.shape[1:], name=name) for name in names}
    checked = KernelLoss(kernel, weight=weight, name="kernel_loss")([prediction, *extra.values()])
    return keras.Model({**inputs, **extra}, checked)


def with_core_discount(network: keras.Model, *, weight: float) -> keras.Model:
    """Put a `CoreDiscount` after `network`, for `fit`.

    Args:
        network: A model's network, whose weights the result shares.
        weight: What multiplies the error within the acquired k-space.

    Returns:
        A model that also takes `truth` and `core`, which `make_dataset(with_core=True)` provides.

    Example:
        >>> trainer = with_core_discount(network, weight=0.3)
    """
    inputs, prediction = _nest_network(network)
    truth = keras.Input(prediction.shape[1:], name="truth")
    core = keras.Input((2, None), name="core")
    discounted = CoreDiscount(weight=weight)([prediction, truth, core])
    return keras.Model({**inputs, "truth": truth, "core": core}, discounted)


def _nest_network(network: keras.Model) -> tuple[dict[str, keras.KerasTensor], keras.KerasTensor]:
    """New inputs and their prediction, so the weights keep their order whatever a graph adds."""
    inputs = {x.name: keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in network.inputs}
    return inputs, wrap_as_part(network)(inputs)


def wrap_as_part(network: keras.Model) -> keras.Model:
    """Return `network` under that name, with its inputs in a dict and its first output."""
    return keras.Model({x.name: x for x in network.inputs}, network.outputs[0], name="network")
