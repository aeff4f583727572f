"""Smaller copies of a float32 `.tflite`, in which only the convolutions lose precision.

The converter's own float16 and int8 modes also round the constants and matrices of the Fourier
steps, which need float32. So the converted graph is edited instead.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from mrisr_tf.export import flatbuffer
from mrisr_tf.export.flatbuffer import Convolution
from mrisr_tf.runtimes.base import Settings

# The first convolutions and the narrow ones touch the image itself, whose detail is below the
# resolution of 8 bits. They cost little.
_MIN_INT8_CHANNELS = 16
_SAMPLES_PER_CALL = 40_000
_RANGE_FRACTIONS = np.geomspace(1, 0.1, 31)
_MIN_SCALE = 1e-6
# The scale and the zero point: an int8 value means `scale * (value - zero_point)`.
Quantization = tuple[float, int]


def to_float16(content: bytes) -> bytes:
    """Return the `.tflite` in `content` with float16 kernels. A CPU still computes in float32."""
    model = flatbuffer.read_model(content)
    for layer in flatbuffer.find_convolutions(model):
        half = layer.add_constant(layer.kernel, layer.get_values(layer.kernel).astype(np.float16))
        widened = layer.add_tensor(layer.kernel, np.float32)
        layer.add_conversion("DEQUANTIZE", half, widened)
        layer.op.inputs = [layer.source, widened, layer.bias]
    return flatbuffer.serialize_model(model)


def to_int8(content: bytes, calls: Iterable[tuple[str, Settings]]) -> bytes:
    """Return the `.tflite` in `content` with its inner convolutions in int8.

    The sums between them stay in float32, so that rounding errors do not accumulate.

    Args:
        content: A float32 `.tflite`.
        calls: Names of signatures with their inputs, which set the range of each activation.
    """
    ranges = _calibrate_activations(content, calls)
    model = flatbuffer.read_model(content)
    for layer in _find_inner_convolutions(model):
        _quantize_layer(layer, ranges[f"{layer.key}/source"], ranges[f"{layer.key}/target"])
    return flatbuffer.serialize_model(model)


def _find_inner_convolutions(model: Any) -> list[Convolution]:
    def is_wide(layer: Convolution) -> bool:
        shape = layer.get_values(layer.kernel).shape
        return min(shape[0], shape[3]) >= _MIN_INT8_CHANNELS

    return [x for x in flatbuffer.find_convolutions(model) if is_wide(x) and not x.is_first]


def _quantize_layer(layer: Convolution, source: Quantization, target: Quantization) -> None:
    kernel = layer.get_values(layer.kernel)
    scales = np.maximum(np.abs(kernel).max((1, 2, 3), keepdims=True) / 127, _MIN_SCALE)
    bias_scales = scales.ravel() * source[0]
    bias = np.rint(layer.get_values(layer.bias) / bias_scales).astype(np.int32)
    int8_source = layer.add_tensor(layer.source, np.int8, scale=source[0], zero_point=source[1])
    int8_target = layer.add_tensor(layer.target, np.int8, scale=target[0], zero_point=target[1])
    layer.op.inputs = [
        int8_source,
        layer.add_constant(layer.kernel, np.rint(kernel / scales).astype(np.int8), scale=scales),
        layer.add_constant(layer.bias, bias, scale=bias_scales),
    ]
    layer.op.outputs = [int8_target]
    layer.add_conversion("QUANTIZE", layer.source, int8_source)
    layer.add_conversion("DEQUANTIZE", int8_target, layer.target, after=True)


def _calibrate_activations(
    content: bytes, calls: Iterable[tuple[str, Settings]]
) -> dict[str, Quantization]:
    """Run a copy of the model that also returns each convolution's input and output."""
    model = flatbuffer.read_model(content)
    layers = _find_inner_convolutions(model)
    for signature in model.signatureDefs:
        graph = model.subgraphs[signature.subgraphIndex]
        for layer in (layer for layer in layers if layer.graph is graph):
            for role, tensor in (("source", layer.source), ("target", layer.target)):
                output = schema.TensorMapT()
                output.name, output.tensorIndex = f"{layer.key}/{role}", tensor
                signature.outputs.append(output)
        graph.outputs = sorted({output.tensorIndex for output in signature.outputs})
    interpreter = Interpreter(model_content=flatbuffer.serialize_model(model))

    samples = defaultdict(list)
    for seed, (signature_name, inputs) in enumerate(calls):
        for name, values in interpreter.get_signature_runner(signature_name)(**inputs).items():
            # One seed a call, so that a tensor between two convolutions is rounded only once.
            rng = np.random.default_rng(seed)
            samples[name].append(rng.choice(values.ravel(), _SAMPLES_PER_CALL))
    return {name: _fit_quantization(np.concatenate(parts)) for name, parts in samples.items()}


def _fit_quantization(values: np.ndarray) -> Quantization:
    """Minimise the squared error, which clips rare extremes to gain finer steps."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    max_scale = max((high - low) / 255, _MIN_SCALE)
    zero_point = round(-128 - low / max_scale)

    def compute_error(scale: float) -> float:
        rounded = np.rint(values / scale).clip(-128 - zero_point, 127 - zero_point) * scale
        return float(np.square(rounded - values).mean())

    return min((max_scale * _RANGE_FRACTIONS).tolist(), key=compute_error), zero_point
