"""Run a SavedModel through TensorFlow's C++ loader, as TF-Serving does, with only NumPy imported.

    python -I cpp_loader.py

It reads pickled calls from stdin and writes a pickled result for each. A call is (SavedModel
directory, {tensor name: array or bytes}, the output's tensor name). Its result is an array, bytes,
or (status code, message).
"""

import ctypes
import pickle
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

_DATA_TYPES = {"float32": 1, "int32": 3, "bool": 10}
_STRING, _STRING_BYTES = 7, 24
_library = ctypes.CDLL(str(Path(find_spec("tensorflow").origin).parent / "libtensorflow_cc.so.2"))


class Port(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


class Pointer(c_void_p):
    """ctypes would turn a plain `c_void_p` result into an int, and pass that back as 32 bits."""


def call(name, *arguments, result=Pointer):
    function = getattr(_library, f"TF_{name}")
    function.restype = result
    return function(*arguments)


def to_tensor(value):
    if isinstance(value, bytes):
        tensor = call("AllocateTensor", _STRING, None, 0, c_size_t(_STRING_BYTES))
        call("StringInit", call("TensorData", tensor))
        call("StringCopy", call("TensorData", tensor), value, c_size_t(len(value)))
        return tensor
    shape, kind = (c_int64 * value.ndim)(*value.shape), _DATA_TYPES[value.dtype.name]
    tensor = call("AllocateTensor", kind, shape, value.ndim, c_size_t(value.nbytes))
    ctypes.memmove(call("TensorData", tensor), value.tobytes(), value.nbytes)
    return tensor


def from_tensor(tensor):
    data = call("TensorData", tensor)
    if call("TensorType", tensor, result=c_int) == _STRING:
        length = call("StringGetSize", data, result=c_size_t)
        return ctypes.string_at(call("StringGetDataPointer", data), length)
    rank = call("NumDims", tensor, result=c_int)
    shape = [call("Dim", tensor, axis, result=c_int64) for axis in range(rank)]
    return np.ctypeslib.as_array(ctypes.cast(data, POINTER(ctypes.c_float)), shape).copy()


def get_failure(status):
    code = call("GetCode", status, result=c_int)
    return code and (code, call("Message", status, result=c_char_p).decode())


@cache
def load_session(directory):
    graph, status, tags = call("NewGraph"), call("NewStatus"), (c_char_p * 1)(b"serve")
    arguments = call("NewSessionOptions"), None, directory.encode(), tags, 1, graph, None, status
    session = call("LoadSessionFromSavedModel", *arguments)
    assert not get_failure(status), get_failure(status)
    return graph, session, status


def run_session(directory, feeds, fetch):
    graph, session, status = load_session(directory)

    def find_port(name):
        operation, index = name.split(":")
        return Port(call("GraphOperationByName", graph, operation.encode()), int(index))

    count, output = len(feeds), Pointer()
    ports = (Port * count)(*map(find_port, feeds))
    values = (Pointer * count)(*map(to_tensor, feeds.values()))
    fetches = byref(find_port(fetch)), byref(output), 1
    call("SessionRun", session, None, ports, values, count, *fetches, None, 0, None, status)
    return get_failure(status) or from_tensor(output)


if __name__ == "__main__":
    while sys.stdin.buffer.peek():
        result = run_session(*pickle.load(sys.stdin.buffer))
        assert not {"mrisr_tf", "keras", "tensorflow"} & sys.modules.keys()
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.flush()
