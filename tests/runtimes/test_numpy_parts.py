"""The method gives in NumPy what it gives in the layers, which run eagerly here."""

import msgspec
import numpy as np
import pytest
import tensorflow as tf

from mrisr_tf.layers import Prepare, Restore
from mrisr_tf.presets.model_spec import PartsSpec
from mrisr_tf.runtimes import numpy_ops, tiled
from mrisr_tf.runtimes.base import drop_context, make_sample_request
from mrisr_tf.runtimes.numpy_parts import NumpyParts

SPEC = PartsSpec(
    multiple=4, most_factor=2, equalised=True, flips=False, rounds=4, faintest=0.2, tile_margin=4
)


def run_network(inputs):
    """Reads every input, and is neither linear nor symmetric under a flip."""
    maps = np.concatenate([inputs[name] for name in ("image", "detail", "neighbors")], 3)
    numbers = np.concatenate([inputs[x] for x in ("acquisition", "noise", "has_neighbors")], 1)
    gain = np.sin(numbers @ np.linspace(0.2, 1, numbers.shape[1])).reshape(-1, 1, 1, 1)
    change = np.tanh(maps @ np.cos(np.arange(7.0))[:, None])
    shifted = np.pad(change, [(0, 0), (1, 0), (2, 0), (0, 0)])[:, :-1, :-2]
    return (maps[..., :1] + 0.2 * gain * shifted).astype(np.float32)


def run_layers(spec, signature, request):
    options = {name: getattr(spec, name) for name in ("multiple", "most_factor", "equalised")}
    prepare = Prepare(**options, flips=spec.flips, context=True)
    restore = Restore(rounds=spec.rounds, faintest=spec.faintest, flips=spec.flips)
    inputs = {name: tf.constant(x if name == "slices" else x[None]) for name, x in request.items()}
    prepared = (prepare.prepare_stack if signature == "stack" else prepare.call)(inputs)
    inputs["slices"] = drop_context(signature, inputs["slices"])
    return restore.call(prepared | inputs | {"prediction": run_network(prepared)}).numpy()


def assert_forms_agree(spec, signature, request):
    def run_part(name, inputs):
        return {"prediction": run_network(inputs)}

    parts = NumpyParts(spec, run_part, signature, request["slices"], request)
    result = np.concatenate([parts.run_slice(index) for index in parts.indices])
    assert result.dtype == np.float32
    for actual, expected in zip(result, run_layers(spec, signature, request), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("seed", range(24))
def test_random_requests_agree(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 2:
        monkeypatch.setattr(numpy_ops, "_MAX_MATRIX_ENTRIES", 0)
        monkeypatch.setattr(numpy_ops, "_VALUES_PER_FFT", 50)
    stored = rng.integers(1, 17, 2)
    size = np.ceil(stored * rng.choice([0.6, 1, 1, 1.5, 2, 3.3], 2)).astype(int)
    request = make_sample_request((6, *stored), size)
    for name, count in zip(("row_response", "column_response"), stored, strict=True):
        if rng.random() < 0.6:  # Zero-filled by the scanner, apodized or aliased.
            request[name] = rng.uniform(0.05, 1, rng.integers(1, 3 * count + 1)).astype(np.float32)
    signed = seed % 3 == 0
    slices = request["slices"]
    slices -= 500 if not signed else 750
    slices[3] = 250 - abs(slices[3]) ** 4 / 250**3 if signed else slices[3] ** 3 / 500**2
    slices[1] *= rng.choice([0, 1e-3, 1e9])
    slices[2, : rng.integers(6), : rng.integers(6)] = slices[2, -1, -1] = 0
    request |= {"signed": np.array(signed), "noise": np.array(rng.choice([0, 5]), np.float32)}
    spec = msgspec.structs.replace(
        SPEC,
        most_factor=[2, 2, 3, None][rng.integers(4)],
        equalised=bool(rng.random() < 0.7),
        flips=bool(rng.random() < 0.3),
        rounds=int(rng.choice([0, 1, 4, 4])),
        faintest=float(rng.choice([0, 0.2])),
    )
    assert_forms_agree(spec, "stack" if rng.random() < 0.7 else "full", request)


@pytest.mark.parametrize("flips", [False, True])
def test_tiles_agree_with_the_whole_slice(flips, monkeypatch):
    monkeypatch.setattr(tiled, "MAX_UNTILED_PIXELS", 0)
    monkeypatch.setattr(tiled, "_TILE_SIDE", 16)
    spec = msgspec.structs.replace(SPEC, flips=flips)
    assert_forms_agree(spec, "stack", make_sample_request((5, 19, 14), (38, 28)))
