"""The runtime's C API through ctypes, for benchmarks and tests that drive it run by run."""

import ctypes as c
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ONNXC_BUILD", ROOT if (ROOT / "lib").exists() else ROOT / "build"))
LIBRARY = BUILD / "lib/libonnxc_runtime.so.1"
OUT_OF_MEMORY, COLD_SHAPE, FAULT = 4, 5, 7
MAX_GRAPHS, MAX_PLANS = 0, 1
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
Sizes = c.POINTER(c.c_int64)


class Device(c.Structure):
    _fields_ = (("type", c.c_int32), ("id", c.c_int32))


class DataType(c.Structure):
    _fields_ = (("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16))


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", Device),
        ("ndim", c.c_int32),
        ("dtype", DataType),
        ("shape", Sizes),
        ("strides", Sizes),
        ("byte_offset", c.c_uint64),
    )


class Statistics(c.Structure):
    _fields_ = tuple(
        (name, c.c_uint64)
        for name in (
            *("launches", "weight_bytes", "arena_bytes", "workspace_bytes", "graphs", "plans"),
            *("graphs_built", "graphs_updated", "plans_built", "property_queries"),
        )
    )


class Description(c.Structure):
    _fields_ = (
        ("device", Device),
        ("target", c.c_char_p),
        *((name, c.c_size_t) for name in ("program", "num_inputs", "inputs")),
        *((name, c.c_size_t) for name in ("num_outputs", "outputs", "num_steps")),
    )


class StepProfile(c.Structure):
    _fields_ = (
        ("alternative", c.c_size_t),
        *((name, c.c_char_p) for name in ("kind", "name", "rule")),
        *((name, c.c_size_t) for name in ("num_nodes", "nodes")),
        *((name, c.c_int64) for name in ("launches", "flops", "bytes")),
        *((name, c.c_double) for name in ("ms", "repeated_ms")),
    )


class RuntimeFailure(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


library = c.CDLL(str(LIBRARY))
library.onnxc_last_error.restype = c.c_char_p
library.onnxc_model_describe.restype = c.POINTER(Description)


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library, f"onnxc_{name}")(*arguments):
        raise RuntimeFailure(status, library.onnxc_last_error().decode())


@dataclass
class Buffer:
    """Memory on the model's device."""

    model: "Model"
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]
    # The shape of the larger buffer that this is the start of.
    room: tuple[int, ...] | None = None

    def start(self, *shape: int) -> "Buffer":
        """The same memory as a smaller dense tensor."""
        return Buffer(self.model, self.address, self.dtype, shape)

    def corner(self, *shape: int) -> "Buffer":
        """The first positions along each axis."""
        return Buffer(self.model, self.address, self.dtype, shape, self.shape)

    def write(self, array: np.ndarray) -> None:
        array = np.ascontiguousarray(array, self.dtype)
        source = array.ctypes.data_as(c.c_void_p)
        call(
            "copy_to_device",
            self.model.handle,
            c.c_void_p(self.address),
            source,
            c.c_size_t(array.nbytes),
        )

    def read(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        target = array.ctypes.data_as(c.c_void_p)
        call(
            "copy_to_host",
            self.model.handle,
            target,
            c.c_void_p(self.address),
            c.c_size_t(array.nbytes),
        )
        return array

    def free(self) -> None:
        library.onnxc_free(self.model.handle, c.c_void_p(self.address))

    def describe(self) -> DLTensor:
        sizes = c.c_int64 * len(self.shape)
        strides = sizes(*np.cumprod([1, *self.room[:0:-1]])[::-1]) if self.room else None
        dtype = DataType(TYPE_CODES[self.dtype.kind], 8 * self.dtype.itemsize, 1)
        return DLTensor(
            self.address, self.model.device, len(self.shape), dtype, sizes(*self.shape), strides
        )


def describe(buffers: Sequence[Buffer]) -> tuple[Any, c.c_size_t]:
    """The two arguments that stand for a list of tensors."""
    return (DLTensor * len(buffers))(*(b.describe() for b in buffers)), c.c_size_t(len(buffers))


class Model:
    """It lasts until it is closed, and its buffers until they are freed."""

    def __init__(self, path: Path) -> None:
        self.handle = c.c_void_p()
        call("model_load", bytes(path), -1, c.byref(self.handle))
        self.description: Description = library.onnxc_model_describe(self.handle).contents
        self.device: Device = self.description.device

    def close(self) -> None:
        library.onnxc_model_destroy(self.handle)

    def empty(self, shape: Sequence[int], dtype: Any) -> Buffer:
        address, size = c.c_void_p(), int(np.prod(shape)) * np.dtype(dtype).itemsize
        call("allocate", self.handle, c.c_size_t(size), c.byref(address))
        return Buffer(self, address.value or 0, np.dtype(dtype), tuple(shape))

    def upload(self, array: np.ndarray) -> Buffer:
        buffer = self.empty(array.shape, array.dtype)
        buffer.write(array)
        return buffer

    def synchronize(self, stream: int = 0) -> None:
        call("synchronize", self.handle, c.c_void_p(stream))


class Context:
    def __init__(self, model: Model) -> None:
        self.model, self.handle = model, c.c_void_p()
        call("context_create", model.handle, c.byref(self.handle))

    def close(self) -> None:
        library.onnxc_context_destroy(self.handle)

    def set(self, option: int, value: int) -> None:
        call("context_set", self.handle, option, c.c_int64(value))

    def warm(self, inputs: Sequence[Buffer]) -> None:
        call("warm", self.handle, *describe(inputs))

    def run(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], stream: int = 0) -> None:
        self.run_described((*describe(inputs), *describe(outputs)), stream)

    def run_described(self, tensors: tuple[Any, ...], stream: int = 0) -> None:
        call("run", self.handle, *tensors, c.c_void_p(stream))

    def bounds(self, inputs: Sequence[Buffer], ranks: Sequence[int]) -> list[tuple[int, ...]]:
        shapes = [(c.c_int64 * rank)() for rank in ranks]
        rooms = (Sizes * len(ranks))(*(c.cast(shape, Sizes) for shape in shapes))
        call("output_bounds", self.handle, *describe(inputs), rooms, c.c_size_t(len(ranks)))
        return list(map(tuple, shapes))

    def run_bounded(
        self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], shapes: Buffer, stream: int = 0
    ) -> None:
        tensors = (*describe(inputs), *describe(outputs))
        call("run_bounded", self.handle, *tensors, c.c_void_p(shapes.address), c.c_void_p(stream))

    def profile(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> list[StepProfile]:
        steps = (StepProfile * self.model.description.num_steps)()
        tensors = (*describe(inputs), *describe(outputs))
        call("profile", self.handle, *tensors, steps, c.c_size_t(len(steps)))
        return list(steps)

    def check(self) -> None:
        call("context_check", self.handle)

    def statistics(self) -> Statistics:
        statistics = Statistics()
        call("context_statistics", self.handle, c.byref(statistics))
        return statistics
