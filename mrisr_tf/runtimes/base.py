"""The one interface behind which a model runs."""

from collections.abc import Iterator, Mapping
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from mrisr_tf.acquisition import forward_model
from mrisr_tf.presets.model_spec import CONTEXT_PLANES, ModelSpec
from mrisr_tf.scan import Voxels

Device = Literal["cpu", "gpu"]
Signature = Literal["full", "stack"]
Settings = Mapping[str, np.ndarray]


@runtime_checkable
class Runtime(Protocol):
    """Runs a whole model on slices: LiteRT, Keras or TF-Serving. `spec` describes that model."""

    spec: ModelSpec

    def run_slices(
        self, signature: Signature, slices: Voxels, settings: Settings
    ) -> Iterator[Voxels]:
        """Yield the results for `slices` (slice, row, column) in order, a batch at a time.

        `settings` holds the signature's other inputs. For `stack`, the first and last
        `CONTEXT_PLANES` slices are neighbours only, and have no result. Every runtime takes
        `stack`; for a model without neighbours it equals `full` on the other slices.
        """


def make_sample_request(
    shape: tuple[int, int, int], size: tuple[int, int]
) -> dict[str, np.ndarray]:
    """Inputs for `full`. Far from zero, where rounding could flip the sign that `restore` picks."""
    return {
        "slices": np.random.default_rng(0).uniform(500, 1000, shape).astype(np.float32),
        "size": np.array(size, np.int32),
        "row_response": forward_model.make_rectangular_response(shape[1]),
        "column_response": forward_model.make_rectangular_response(shape[2]),
        "noise": np.zeros((), np.float32),
        "signed": np.array(False),
    }


def resolve_signature(
    signature: Signature, slices: Voxels, spec: ModelSpec
) -> tuple[Signature, Voxels]:
    """Return the signature and slices to run: `stack` is `full` for a model with no neighbours."""
    if signature == "stack" and not spec.uses_neighbors:
        return "full", drop_context(signature, slices)
    return signature, slices


def drop_context(signature: Signature, slices: Voxels) -> Voxels:
    """Return those of a request's `slices` that have a result."""
    return slices[CONTEXT_PLANES:-CONTEXT_PLANES] if signature == "stack" else slices


def split_batches(
    signature: Signature, slices: Voxels, settings: Settings, *, pixels: int
) -> list[Voxels]:
    """Return views of `slices`, each with its context, whose results have about `pixels` pixels."""
    step = max(pixels // count_slice_pixels(slices, settings), 1)
    count = len(drop_context(signature, slices))
    return [slices[start : start + step + len(slices) - count] for start in range(0, count, step)]


def count_slice_pixels(slices: Voxels, settings: Settings) -> int:
    """Return the pixels of one slice, on the larger of the stored and the output grid."""
    return int(max(np.prod(slices.shape[1:]), np.prod(settings["size"], dtype=int)))
