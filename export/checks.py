"""Comparing an export with the Keras model that it was made from."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mrisr_tf.acquisition import forward_model
from mrisr_tf.errors import MrisrError
from mrisr_tf.models.signatures import Signatures, get_input_specs
from mrisr_tf.presets.model_spec import CONTEXT_PLANES
from mrisr_tf.runtimes.base import Settings, make_sample_request

# Runs the named signature on its inputs, and returns its only output.
Run = Callable[[str, Settings], np.ndarray]

_TOLERANCE = 1e-4
# (slice, row, column) and the output size: even, odd and non-square, and tiny.
_GRIDS = (((2, 24, 24), (48, 48)), ((3, 17, 26), (43, 39)), ((1, 2, 3), (5, 4)))


def check_agreement(reference: Signatures, run: Run) -> None:
    """Raise `MrisrError` unless `run` equals `reference` to 1e-4 of the peak on every signature."""
    run_reference = make_function_runner(reference)
    for name, signature in reference.items():
        for request in _make_requests():
            inputs = adapt_request(request, name, signature)
            expected = run_reference(name, inputs)
            error = np.abs(run(name, inputs).reshape(expected.shape) - expected).max()
            relative_error = error / np.abs(expected).max()
            if not relative_error <= _TOLERANCE:  # NaN fails too.
                raise MrisrError(
                    f"The export's {name} signature differs from the Keras model by "
                    f"{relative_error:.1e} of the peak, past {_TOLERANCE:.0e}, so nothing was "
                    "written."
                )


def make_function_runner(signatures: Signatures) -> Run:
    """Return a `Run` that calls `signatures` in TensorFlow."""

    def run(name: str, inputs: Settings) -> np.ndarray:
        (output,) = signatures[name](inputs).values()
        return output.numpy()

    return run


def adapt_request(request: Settings, name: str, signature: Any) -> Settings:
    """Return inputs for `signature`, called `name`, made from a `request` to `full`.

    For `volume`, the slices become a 2-D stack along axis 0, which is upscaled by 2 as well.
    """
    slices = request["slices"]
    if name == "volume":
        slice_count = 2 * len(slices) if len(slices) > 1 else 1
        return {
            "volume": slices,
            "size": np.array([slice_count, *request["size"]], np.int32),
            "voxel_size": np.array([4, 1, 1], np.float32),
            "acquired_matrix": np.array(slices.shape, np.int32),
            "slice_axis": np.array(0, np.int32),
            "slice_thickness": np.array(4, np.float32),
        }
    inputs = {key: request[key] for key in get_input_specs(signature)}
    return inputs | {"slices": add_context(slices)} if name == "stack" else inputs


def add_context(slices: np.ndarray) -> np.ndarray:
    """Return `slices` with `CONTEXT_PLANES` reflected planes at each end, as `stack` takes them."""
    return np.pad(slices, [(CONTEXT_PLANES, CONTEXT_PLANES), (0, 0), (0, 0)], "reflect")


def _make_requests() -> Iterator[Settings]:
    for shape, size in _GRIDS:
        yield make_sample_request(shape, size)
    signed = make_sample_request((2, 9, 20), (27, 20))
    yield signed | {
        "slices": signed["slices"] - 750,
        "row_response": forward_model.compute_slice_response(27, 1 / 9),
        "noise": np.array(5, np.float32),
        "signed": np.array(True),
    }
