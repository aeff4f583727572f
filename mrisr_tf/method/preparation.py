"""From stored slices to a network's inputs, which `layers.Prepare` describes."""

from collections.abc import Sequence
from typing import NamedTuple

from mrisr_tf.method import Array, Arrays, Namespace
from mrisr_tf.method.levels import broadcast_per_slice, compute_normalization_scale
from mrisr_tf.method.sampling import make_plane_sampling
from mrisr_tf.presets.model_spec import NEIGHBOR_OFFSETS

RESPONSE_BINS = 12
# Bounds on a neighbour beside an almost empty plane, in units of that plane's scale.
_MAX_NEIGHBOR_DIFFERENCE, _MAX_SCALE_RATIO = 4.0, 1e6


class Planes(NamedTuple):
    """The `scale` of some slices and, divided by it, the slices and their zero-filled `image`."""

    scale: Array
    measured: Array
    image: Array


class Preparation:
    """The maps from slices shaped like those of `inputs` to the network's `grid`.

    The keywords are those of `layers.Prepare`.
    """

    def __init__(
        self,
        xp: Namespace,
        inputs: Arrays,
        *,
        multiple: int,
        most_factor: int | None,
        equalised: bool,
    ) -> None:
        self._xp, self._inputs = xp, inputs
        self.grid = compute_grid(xp, inputs, most_factor)
        stored = xp.shape(inputs["slices"])[1:]
        self._zero_filling, self._emphasis = [], []
        self._features = [xp.reshape(xp.to_float(inputs["signed"]), [-1, 1])]
        axes = make_plane_sampling(xp, inputs, stored=stored, fine=self.grid)
        for index, axis in enumerate(axes):
            weights = axis.make_high_pass() * (axis.make_equalizer() if equalised else 1.0)
            self._zero_filling.append(axis.make_zero_filling(multiple=multiple))
            self._emphasis.append(axis.make_zero_filling(weights, multiple=multiple))
            stored_fraction = xp.to_float(axis.stored) / xp.to_float(inputs["size"][0][index])
            self._features.append(axis.summarize_response(RESPONSE_BINS))
            self._features.append(xp.minimum(stored_fraction, 1.0))

    def zero_fill(self, slices: Array) -> Planes:
        """Return (slice, row, column) `slices` normalised and zero-filled."""
        scale = compute_normalization_scale(self._xp, slices)
        measured = slices / scale
        return Planes(scale, measured, self._xp.transform(measured, *self._zero_filling))

    def compute_details(self, planes: Planes) -> tuple[Array, Array]:
        """Return the image with the outer band stressed down the rows, and along them."""
        return (
            self._xp.transform(planes.measured, self._emphasis[0], self._zero_filling[1]),
            self._xp.transform(planes.measured, self._zero_filling[0], self._emphasis[1]),
        )

    def make_numbers(self, planes: Planes, *, has_neighbors: bool) -> dict[str, Array]:
        """Return the network's inputs that are no images, for `planes`."""
        xp = self._xp
        ones = xp.ones_like(xp.reshape(planes.scale, [-1, 1]))
        noise = broadcast_per_slice(xp, self._inputs["noise"]) / planes.scale
        return {
            "acquisition": xp.concat([ones * feature for feature in self._features], axis=1),
            "noise": xp.reshape(noise, [-1, 1]),
            # The TFLite converter would fold `ones * 0` into an empty constant.
            "has_neighbors": ones if has_neighbors else xp.zeros(xp.shape(ones), "float32"),
        }


def compute_grid(xp: Namespace, inputs: Arrays, most_factor: int | None) -> Array:
    """Return the rows and columns of the network's `image`, before it is continued."""
    if not most_factor:
        return inputs["size"][0]
    lines = xp.stack([xp.shape(inputs[f"{axis}_response"])[1] for axis in ("row", "column")])
    measured = xp.minimum(lines, xp.shape(inputs["slices"])[1:])
    return xp.minimum(inputs["size"][0], most_factor * measured)


def make_maps(
    xp: Namespace,
    planes: Planes,
    details: Sequence[Array],
    neighbors: Sequence[Planes],
    levels: tuple[Array, Array],
) -> dict[str, Array]:
    """Return the network's `image`, `detail` and `neighbors`, of whole slices or of one tile.

    Args:
        xp: The array namespace.
        planes, details: The results of `Preparation`'s `zero_fill` and `compute_details`.
        neighbors: The planes at each of `NEIGHBOR_OFFSETS`, or none for independent slices.
        levels: The result of `estimate_black_level`.
    """
    black, direction = levels  # Only `image` has a DC term, so `black` drops out of the others.

    def subtract_image(neighbor: Planes) -> Array:
        ratio = xp.minimum(neighbor.scale / planes.scale, _MAX_SCALE_RATIO)
        difference = (neighbor.image * ratio - planes.image) * direction
        return xp.clip(difference, -_MAX_NEIGHBOR_DIFFERENCE, _MAX_NEIGHBOR_DIFFERENCE)

    if neighbors:
        differences = xp.stack_channels([subtract_image(neighbor) for neighbor in neighbors])
    else:
        shape = xp.concat([xp.shape(planes.image), [len(NEIGHBOR_OFFSETS)]], axis=0)
        differences = xp.zeros(shape, "float32")
    return {
        "image": xp.expand_dims((planes.image - black) * direction, 3),
        "detail": xp.stack_channels([detail * direction for detail in details]),
        "neighbors": differences,
    }
