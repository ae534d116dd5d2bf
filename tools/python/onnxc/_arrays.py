"""Arrays on a model's device, and how each library's tensors get there and back."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy the narrow types' names.
import numpy as np

from onnxc import _core

# By DLPack's code and bits.
DTYPES = {
    (6, 8): np.dtype(bool),
    **{(0, bits): np.dtype(f"int{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{(1, bits): np.dtype(f"uint{bits}") for bits in (2, 4, 8, 16, 32, 64)},
    **{(2, bits): np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    (4, 16): np.dtype("bfloat16"),
    (10, 8): np.dtype("float8_e4m3fn"),
    (11, 8): np.dtype("float8_e4m3fnuz"),
    (12, 8): np.dtype("float8_e5m2"),
    (13, 8): np.dtype("float8_e5m2fnuz"),
    (14, 8): np.dtype("float8_e8m0fnu"),
    (17, 4): np.dtype("float4_e2m1fn"),
}
TYPES = {dtype: code for code, dtype in DTYPES.items()}
CPU = 1
DEFAULT_STREAM, DLPACK_DEFAULT_STREAM = 0, 1


class DeviceArray:
    """Memory on a model's device. Any library can take it through DLPack."""

    def __init__(self, model: _core.Model, array: _core.Array) -> None:
        self._model, self._array = model, array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[self._array.type]

    def narrow(self, axis: int, length: int) -> "DeviceArray":
        """The first `length` positions of an axis, in the same memory."""
        return DeviceArray(self._model, self._array.narrowed(axis, length))

    def numpy(self) -> np.ndarray:
        """A copy, once the work on it is done."""
        return download(self._model, self._array)

    def __dlpack__(self, **_: Any) -> Any:
        self._model.synchronize(DEFAULT_STREAM)
        return self._array.exported()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._model.device


def upload(model: _core.Model, values: np.ndarray) -> _core.Array:
    array = model.empty(values.shape, TYPES[values.dtype])
    data, bits = values.ravel().view(np.uint8), array.type[1]
    if bits < 8:
        data = np.packbits(np.unpackbits(data[:, None], 1, bits, "little"), bitorder="little")
    model.upload(array, data)
    return array


def download(model: _core.Model, array: _core.Array) -> np.ndarray:
    data, bits = np.empty(array.nbytes, np.uint8), array.type[1]
    model.download(data, array)
    if bits < 8:
        digits = np.unpackbits(data, count=math.prod(array.shape) * bits, bitorder="little")
        data = np.packbits(digits.reshape(-1, bits), 1, "little")
    return data.view(DTYPES[array.type]).reshape(array.shape)


def convert(values: Any, dtype: np.dtype, name: str) -> np.ndarray:
    """Floats may round, and integers must keep their values."""
    given = np.asarray(values)
    if given.dtype == dtype:
        return given
    is_float = "float" in given.dtype.name
    if given.dtype.newbyteorder("=") in TYPES and is_float == ("float" in dtype.name):
        with np.errstate(over="ignore"):
            result = given.astype(dtype)
        if (np.isinf(result) == np.isinf(given) if is_float else result == given).all():
            return result
    raise _core.Error(f'input "{name}" has {given.dtype} values that do not fit {dtype}')


class Library:
    """Results come in the library of the first input on the device. This one is our own."""

    def __init__(self, model: _core.Model) -> None:
        self.model = model

    def stream(self) -> int:
        return DEFAULT_STREAM

    def borrow(self, tensor: Any) -> _core.Array:
        if isinstance(tensor, DeviceArray):
            return tensor._array
        stream = None if self.model.device[0] == CPU else self.stream() or DLPACK_DEFAULT_STREAM
        return _core.Array.of(tensor.__dlpack__(stream=stream))

    def empty(self, shape: Sequence[int], dtype: np.dtype) -> Any:
        return DeviceArray(self.model, self.model.empty(shape, TYPES[dtype]))

    def adopt(self, result: Any) -> Any:
        """From what `empty` gave, or from a DeviceArray."""
        return result


class NumPy(Library):
    def adopt(self, result: Any) -> Any:
        return result.numpy()


class Jax(Library):
    def adopt(self, result: Any) -> Any:
        return sys.modules["jax"].numpy.from_dlpack(result)


class CuPy(Library):
    def stream(self) -> int:
        return sys.modules["cupy"].cuda.get_current_stream().ptr

    def empty(self, shape: Sequence[int], dtype: np.dtype) -> Any:
        return sys.modules["cupy"].empty(shape, dtype)

    def adopt(self, result: Any) -> Any:
        return (
            sys.modules["cupy"].from_dlpack(result) if isinstance(result, DeviceArray) else result
        )


class Torch(Library):
    def __init__(self, model: _core.Model) -> None:
        super().__init__(model)
        self.torch = sys.modules["torch"]
        kind, number = model.device
        self.device = self.torch.device("cpu" if kind == CPU else f"cuda:{number}")
        self.gpu = self.device.index
        self.dtypes = {dtype: getattr(self.torch, dtype.name, None) for dtype in TYPES}

    def stream(self) -> int:
        if self.gpu is None:
            return DEFAULT_STREAM
        # What PyTorch's own compiled code calls. `current_stream` takes far longer.
        return self.torch._C._cuda_getCurrentRawStream(self.gpu)

    def borrow(self, tensor: Any) -> _core.Array:
        if not isinstance(tensor, self.torch.Tensor):
            return super().borrow(tensor)
        # The run is on PyTorch's own stream, so there is nothing to wait for.
        return _core.Array.of(self.torch.to_dlpack(tensor))

    def empty(self, shape: Sequence[int], dtype: np.dtype) -> Any:
        return self.torch.empty(shape, dtype=self.dtypes[dtype], device=self.device)

    def adopt(self, result: Any) -> Any:
        return self.torch.from_dlpack(result) if isinstance(result, DeviceArray) else result


# By the package that a tensor's class is from.
LIBRARIES = {"torch": Torch, "cupy": CuPy, "jax": Jax, "jaxlib": Jax}
