"""Editing the graphs of a `.tflite`."""

import copy
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from numpy.typing import ArrayLike, DTypeLike


class Convolution:
    """One convolution of one signature's graph.

    Attributes:
        source, kernel, bias, target: Indices of the graph's tensors.
        key: The kernel's buffer, which identifies the layer across signatures.
        is_first: Whether no other convolution lies between the model's inputs and this one.
    """

    def __init__(self, model: Any, graph: Any, op: Any, *, is_first: bool) -> None:
        self._model, self.graph, self.op, self.is_first = model, graph, op, is_first
        self.source, self.kernel, self.bias = op.inputs
        (self.target,) = op.outputs
        self.key = int(graph.tensors[self.kernel].buffer)

    def get_values(self, tensor: int) -> np.ndarray:
        """Return the float32 constant in `tensor`."""
        constant = self.graph.tensors[tensor]
        content = self._model.buffers[constant.buffer].data
        return np.frombuffer(content, "<f4").reshape(constant.shape)

    def add_tensor(
        self, tensor: int, dtype: DTypeLike, *, scale: ArrayLike | None = None, zero_point: int = 0
    ) -> int:
        """Add a tensor shaped like `tensor`, whose values mean `scale * (value - zero_point)`."""
        added = copy.copy(self.graph.tensors[tensor])
        added.name += f"/{len(self.graph.tensors)}".encode()
        added.type, added.buffer = getattr(schema.TensorType, np.dtype(dtype).name.upper()), 0
        if scale is not None:
            added.quantization = schema.QuantizationParametersT()
            added.quantization.scale = np.ravel(scale).astype(np.float32)
            added.quantization.zeroPoint = np.full(np.size(scale), zero_point, np.int64)
        self.graph.tensors.append(added)
        return len(self.graph.tensors) - 1

    def add_constant(
        self, tensor: int, values: np.ndarray, *, scale: ArrayLike | None = None
    ) -> int:
        """Add a tensor shaped like `tensor` that holds `values`, and return its index."""
        added = self.add_tensor(tensor, values.dtype, scale=scale)
        self.graph.tensors[added].buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT())
        self._model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        return added

    def add_conversion(self, name: str, source: int, target: int, *, after: bool = False) -> None:
        """Add a QUANTIZE or DEQUANTIZE beside the convolution."""
        code, codes = getattr(schema.BuiltinOperator, name), self._model.operatorCodes
        if all(known.builtinCode != code for known in codes):
            codes.append(schema.OperatorCodeT())
            codes[-1].builtinCode = codes[-1].deprecatedBuiltinCode = code
            codes[-1].version = 3 if name == "DEQUANTIZE" else 1  # The first to take float16.
        op = schema.OperatorT()
        op.opcodeIndex = [known.builtinCode for known in codes].index(code)
        op.inputs, op.outputs = [source], [target]
        self.graph.operators.insert(self.graph.operators.index(self.op) + after, op)


class _SharedTable:
    """A table that is written once. Each signature would otherwise repeat every channel's scale."""

    def __init__(self, table: Any) -> None:
        self.Pack = cache(table.Pack)


def read_model(content: bytes) -> Any:
    """Return the editable object tree of a `.tflite`."""
    return flatbuffer_utils.convert_bytearray_to_object(content)


def find_convolutions(model: Any) -> Iterator[Convolution]:
    """Yield the convolutions of each graph, in execution order."""
    for graph in model.subgraphs:
        features: set[int] = set()  # The tensors downstream of a convolution.
        for op in list(graph.operators):
            is_convolution = _get_code(model, op) == schema.BuiltinOperator.CONV_2D
            is_first = features.isdisjoint(op.inputs)
            if is_convolution or not is_first:
                features.update(op.outputs)
            if is_convolution:
                yield Convolution(model, graph, op, is_first=is_first)


def serialize_model(model: Any) -> bytes:
    """Serialise `model` without the constants that no op reads, and with equal ones stored once."""
    stored: dict[bytes, int] = {}
    tables: dict[bytes, _SharedTable] = {}
    for graph in model.subgraphs:
        op_inputs = {int(tensor) for op in graph.operators for tensor in op.inputs}
        for index, tensor in enumerate(graph.tensors):
            if (table := tensor.quantization) and table.scale is not None:
                tensor.quantization = tables.setdefault(
                    table.scale.tobytes() + table.zeroPoint.tobytes(), _SharedTable(table)
                )
            data = model.buffers[tensor.buffer].data
            if data is not None:
                is_used = index in op_inputs
                tensor.buffer = stored.setdefault(bytes(data), tensor.buffer) if is_used else 0
    used_buffers = {*stored.values(), *(entry.buffer for entry in model.metadata)}
    for index, buffer in enumerate(model.buffers):
        if index not in used_buffers:
            buffer.data = None
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _get_code(model: Any, op: Any) -> int:
    return int(model.operatorCodes[op.opcodeIndex].builtinCode)
