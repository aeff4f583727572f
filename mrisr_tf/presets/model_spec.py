"""What a model takes and can do, as its manifest states it."""

import msgspec

FORMAT_VERSION = 2
# A network with neighbours sees this many planes on each side of its own.
CONTEXT_PLANES = 2
NEIGHBOR_OFFSETS = (-2, -1, 1, 2)
# The layers of a whole model. Only the second is local.
PARTS = ("prepare", "network", "restore")


class PartsSpec(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of a model's `Prepare` and `Restore`, with which both run in NumPy.

    Attributes:
        multiple, most_factor, equalised, flips: As in `Prepare`.
        rounds, faintest: As in `Restore`.
        tile_margin: The margin that a tile of the network needs, or None if it is not local.
        feature_bytes: The size of its largest feature map for each pixel, if that is known.
    """

    multiple: int
    most_factor: int | None
    equalised: bool
    flips: bool
    rounds: int
    faintest: float
    tile_margin: int | None
    feature_bytes: int | None = None


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True):
    """The defaults describe every model of format 1, whose manifest lacks these fields.

    Attributes:
        format_version: 1 for mrisr-tf 0.1 and 0.2; 2 since then.
        uses_neighbors: Whether the network reads neighbouring planes, given by `stack`.
        parts: None unless the model is a plain `Prepare`, a network and a plain `Restore`.
    """

    format_version: int
    uses_neighbors: bool = False
    parts: PartsSpec | None = None
