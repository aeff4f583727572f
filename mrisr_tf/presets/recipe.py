"""Recipes: every setting of a training run, as TOML. TensorFlow is not imported to validate one."""

import difflib
import os
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import tomli_w
from msgspec import Meta

from mrisr_tf.errors import InputError
from mrisr_tf.presets.model_directory import (
    DEFAULT_PRESET,
    ModelDirectory,
    find_model,
    list_presets,
)

# The forms in which a network can see edges, and the channel count of each.
EDGE_CHANNELS = {"magnitude": 1, "real": 1, "complex": 2}
_RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
# The peak learning rate of a run from scratch would first undo what a trained model has learned.
_MAX_FINE_TUNING_RATE = 0.0003
_MAX_FINE_TUNING_STEPS = 10_000
# A run writes every key, so a file that has all those of 0.1.0 was written by a run.
_KEYS_OF_0_1_0 = {
    *("widths", "blocks", "patch_size", "batch_size", "epochs", "steps_per_epoch", "seed"),
    *("learning_rate", "weight_decay", "decay_share", "validation_share", "network", "factor"),
    *("augment", "edges", "core_share", "kernel_size", "kernel_weight", "swap_every"),
    *("freeze_at", "thaw_every", "thaw_rate"),
}

_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_PositiveCount = Annotated[int, Meta(ge=1, lt=2**31)]
_Number = Annotated[float, Meta(ge=0, lt=2**31)]
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_PositiveFraction = Annotated[float, Meta(gt=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of a run. `docs/training.md` explains each key, and omitted ones keep these.

    Raises:
        InputError: A value has the wrong type or range, or contradicts another.

    Example:
        >>> mrisr_tf.train("scans/", "run/", recipe=Recipe(epochs=5, kernel_weight=0.5))
    """

    widths: Annotated[tuple[_PositiveCount, ...], Meta(min_length=1)] = (32, 48, 64)
    blocks: Annotated[tuple[_Count, ...], Meta(min_length=1)] = (2, 1, 2)
    patch_size: _PositiveCount = 64
    batch_size: _PositiveCount = 32
    epochs: _PositiveCount = 60
    steps_per_epoch: _PositiveCount = 1000
    learning_rate: Annotated[float, Meta(gt=0, lt=2**31)] = 0.002
    weight_decay: _Number = 0.05
    decay_share: _Fraction = 0.9
    validation_share: _PositiveFraction = 0.1
    seed: _Count = 0
    network: Literal["mixing", "residual", "paper"] = "mixing"
    context: bool = True
    linear_head: bool = False
    flips: bool = False
    grow: bool = False
    factor: _Number = 0.0
    thick_share: _Fraction = 0.3
    augment: bool = True
    edges: Literal["none", "magnitude", "real", "complex"] = "none"
    core_share: Annotated[float, Meta(gt=0, lt=1)] = 0.5
    # Above zero, since `Restore` takes the signs of a magnitude image from the prediction.
    acquired_kspace_weight: _PositiveFraction = 0.3
    kernel_size: _PositiveCount = 13
    kernel_weight: _Number = 0.0
    swap_every: _Count = 0
    freeze_at: _Count = 0
    thaw_every: _Count = 0
    thaw_rate: _PositiveFraction = 0.3

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _convert_value(field.name, getattr(self, field.name), field.type)
            object.__setattr__(self, field.name, value)
        if self.network != "paper" and len(self.blocks) != len(self.widths):
            raise InputError(
                f"blocks needs one number for each of the {len(self.widths)} widths; "
                f"got {list(self.blocks)}."
            )
        if self.patch_size % self.multiple:
            nearest = max(round(self.patch_size / self.multiple), 1) * self.multiple
            raise InputError(
                f"patch_size must be a multiple of {self.multiple}, such as {nearest}; "
                f"got {self.patch_size}."
            )
        if 0 < self.factor <= 1:
            raise InputError(f"factor must be above 1, or 0 for random ones; got {self.factor}.")
        if self.edges == "complex" and self.network != "paper":
            raise InputError(f'edges = "complex" needs network = "paper"; got {self.network!r}.')
        if self.flips and self.edges != "none":
            raise InputError(f'flips = true needs edges = "none"; got {self.edges!r}.')
        if self.grow and self.network == "paper":
            raise InputError('network = "paper" has no blocks to grow; set grow = false.')
        if self.kernel_size % 2 == 0 or (self.kernel_weight and self.kernel_size > self.patch_size):
            nearest = min(self.kernel_size, self.patch_size - 1) | 1
            raise InputError(
                f"kernel_size must be odd, and at most patch_size, such as {nearest}; "
                f"got {self.kernel_size}."
            )

    @property
    def multiple(self) -> int:
        """The number that must divide the sides of the U-Net's input."""
        return int(2 ** (len(self.widths) - (self.network == "paper")))

    def to_toml(self) -> str:
        """Return every key as TOML, which `load_recipe` reads back."""
        return tomli_w.dumps(asdict(self))


def list_named_recipes() -> dict[str, Path]:
    """Return the file of each named recipe: those of the presets, then those without weights."""
    of_presets = {name: directory.recipe_file for name, directory in list_presets().items()}
    return of_presets | {path.stem: path for path in sorted(_RECIPE_DIRECTORY.glob("*.toml"))}


def load_recipe(name: str | os.PathLike[str]) -> Recipe:
    """Return the recipe that `name` names, or that of the TOML file at that path."""
    named = list_named_recipes()
    path = named.get(name, Path(name)) if isinstance(name, str) else Path(name)
    if not path.is_file():
        raise InputError(
            f"There is no recipe {os.fspath(name)!r}; give one of {', '.join(named)}, "
            "or a TOML file."
        )
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not readable as UTF-8 TOML: {error}.") from error
    keys = [field.name for field in fields(Recipe)]
    for key in values.keys() - keys:
        raise InputError(f"{path} has the unknown key {key!r}; {_suggest_word(key, keys)}")
    return Recipe(**_migrate_recipe(values))


def choose_recipe(recipe: Recipe | str | os.PathLike[str] | None, *, start: Any = None) -> Recipe:
    """Return the recipe of a run.

    Args:
        recipe: A recipe, its name or its file, which is used unchanged. None takes the default.
        start: The model to fine-tune, if any. The default is then that model's own recipe, with
            fewer steps, a lower learning rate, and every layer trainable.
    """
    if recipe is not None:
        return recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    if start is None:
        return load_recipe(DEFAULT_PRESET)
    found = find_model(start) if isinstance(start, str | os.PathLike) else None
    stored = found.recipe_file if isinstance(found, ModelDirectory) else None
    base = load_recipe(stored if stored and stored.is_file() else DEFAULT_PRESET)
    return replace(
        base,
        grow=False,
        # Freezing gained less in `benchmarks/training.py`, and a period may exceed the shorter run.
        thaw_every=0,
        swap_every=0,
        learning_rate=min(base.learning_rate, _MAX_FINE_TUNING_RATE),
        epochs=min(base.epochs, -(-_MAX_FINE_TUNING_STEPS // base.steps_per_epoch)),
    )


def _migrate_recipe(values: dict[str, Any]) -> dict[str, Any]:
    """Complete a recipe that an older version stored, with the values that its run used."""
    if not values.keys() >= _KEYS_OF_0_1_0:
        return values
    was_discounted = values["network"] == "mixing" and not values["kernel_weight"]
    added_in_0_2_0 = {"flips": False, "grow": False, "thick_share": 0.3}
    added_in_0_3_0 = {
        "context": False,
        "linear_head": False,
        "acquired_kspace_weight": 0.3 if was_discounted else 1.0,
    }
    return added_in_0_2_0 | added_in_0_3_0 | values


def _convert_value(key: str, value: Any, annotation: Any) -> Any:
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        reason = f"{error}."
        if get_origin(annotation) is Literal:
            choices = get_args(annotation)
            reason = f"Expected one of {', '.join(choices)}; {_suggest_word(str(value), choices)}"
        raise InputError(f"The recipe has {key} = {value!r}. {reason}") from error


def _suggest_word(word: str, valid: Iterable[str]) -> str:
    return f"did you mean {difflib.get_close_matches(word, valid, 1, cutoff=0)[0]!r}?"
