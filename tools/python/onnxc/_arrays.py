"""Arrays on a model's device, and how each library's tensors get there and back."""

import math
import sys
from collections.abc import Sequence
from functools import partial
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
DEFAULT_STREAM, DLPACK_DEFAULT_STREAM, DLPACK_NO_STREAM = 0, 1, -1


class Uses:
    """The work on some memory of a GPU that streams other than the default one have been given.

    The default stream may always have some. The order of a captured graph's launches is up to
    whoever launches it.
    """

    def __init__(self) -> None:
        self.write: _core.Event | None = None
        self.reads: dict[int, _core.Event] = {}

    def precede(self, gpu: int, stream: int, writes: bool) -> None:
        events = [self.write, *self.reads.values()] if writes else [self.write]
        if stream not in (DEFAULT_STREAM, DLPACK_DEFAULT_STREAM):
            if _core.is_capturing(gpu, stream):
                return
            events.append(_core.Event(gpu, DEFAULT_STREAM))
        for event in filter(None, events):
            event.precede(stream)

    def add(self, event: _core.Event, stream: int, writes: bool) -> None:
        if writes:
            self.write, self.reads = event, {}
        else:
            self.reads[stream] = event


class DeviceArray:
    """Memory on a model's device. Any library can take it through DLPack."""

    def __init__(self, model: _core.Model, array: _core.Array, uses: Uses | None = None) -> None:
        self._model, self._array, self._uses = model, array, uses or Uses()
        self._device = model.device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[self._array.type]

    def narrow(self, axis: int, length: int) -> "DeviceArray":
        """The first `length` positions of an axis, in the same memory."""
        return DeviceArray(self._model, self._array.narrowed(axis, length), self._uses)

    def numpy(self) -> np.ndarray:
        """A copy, once the work on it is done."""
        self._precede(DEFAULT_STREAM, writes=False)
        return download(self._model, self._array)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """As the array API standard says. Without a stream, or for a copy, the CPU waits."""
        wanted = self._device if dl_device is None else (int(dl_device[0]), dl_device[1])
        moves = wanted != self._device
        if moves and (wanted != (CPU, 0) or copy is False):
            raise BufferError(
                f"the array is on the DLPack device {self._device}, and "
                + ("only a copy can be on the CPU" if wanted == (CPU, 0) else f"not on {wanted}")
            )
        if stream is not None and stream < DLPACK_NO_STREAM:
            raise ValueError(f"{stream} is no stream")

        array, copies = self._array, moves or bool(copy)
        if copies:
            self._precede(DEFAULT_STREAM, writes=False)
            array = array.copied(self._model, moves)
        elif stream is None:
            self._precede(DEFAULT_STREAM, writes=True)
            self._model.synchronize(DEFAULT_STREAM)
        elif stream != DLPACK_NO_STREAM:
            self._precede(stream, writes=True)
        is_versioned = max_version is not None and max_version[0] >= _core.DLPACK_VERSION[0]
        return array.exported(is_versioned, copies)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def _precede(self, stream: int, writes: bool) -> None:
        if self._device[0] != CPU:
            self._uses.precede(self._device[1], stream, writes)


def packed(values: np.ndarray) -> np.ndarray:
    """Its bytes, as the runtime holds them."""
    data, bits = values.ravel().view(np.uint8), TYPES[values.dtype][1]
    if bits < 8:
        data = np.packbits(np.unpackbits(data[:, None], 1, bits, "little"), bitorder="little")
    return data


def upload(model: _core.Model, values: np.ndarray) -> _core.Array:
    array = model.empty(values.shape, TYPES[values.dtype])
    model.upload(array, packed(values))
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

    def run_at_once(
        self, context: _core.Context, inputs: Sequence[Any], stream: int
    ) -> list[Any] | None:
        """Gives new outputs. None if the inputs must be taken one by one, which is slower."""
        return None

    def borrow(self, tensor: Any, writes: bool = False) -> _core.Array:
        """The stream waits for the work that the tensor has been given."""
        if isinstance(tensor, DeviceArray):
            tensor._precede(self.stream(), writes)
            return tensor._array
        # A tensor on another device has no use for our stream. The run refuses it by name.
        has_stream = self.model.device[0] != CPU and tensor.__dlpack_device__() == self.model.device
        stream = self.stream() or DLPACK_DEFAULT_STREAM if has_stream else None
        try:
            capsule = tensor.__dlpack__(
                stream=stream, max_version=_core.DLPACK_VERSION, copy=False if writes else None
            )
        except TypeError:  # How a library from before DLPack 1.0 answers.
            capsule = tensor.__dlpack__(stream=stream)
        return _core.Array.of_writable(capsule) if writes else _core.Array.of(capsule)

    def note_run(self, stream: int, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Of a run on a stream other than the default one."""
        event, gpu = None, self.model.device[1]
        for tensors, writes in [(inputs, False), (outputs, True)]:
            for tensor in tensors:
                if isinstance(tensor, DeviceArray) and not _core.is_capturing(gpu, stream):
                    event = event or _core.Event(gpu, stream)
                    tensor._uses.add(event, stream, writes)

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
        # JAX may free the inputs as soon as the call returns.
        self.model.synchronize(DEFAULT_STREAM)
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
        dtypes = (self.dtypes[DTYPES[port[1]]] for port in model.outputs)
        makers = tuple(partial(self.torch.empty, dtype=t, device=self.device) for t in dtypes)
        # Before 2.10, PyTorch has only capsules.
        has_exchange = hasattr(self.torch.Tensor, "__dlpack_c_exchange_api__")
        self.exchange = _core.Exchange(self.torch.Tensor, makers) if has_exchange else None

    def stream(self) -> int:
        if self.gpu is None:
            return DEFAULT_STREAM
        # What PyTorch's own compiled code calls. `current_stream` takes far longer.
        return self.torch._C._cuda_getCurrentRawStream(self.gpu)

    def run_at_once(
        self, context: _core.Context, inputs: Sequence[Any], stream: int
    ) -> list[Any] | None:
        return context.run_exchanged(self.exchange, inputs, stream) if self.exchange else None

    def borrow(self, tensor: Any, writes: bool = False) -> _core.Array:
        if not isinstance(tensor, self.torch.Tensor):
            return super().borrow(tensor, writes)
        # The run is on PyTorch's own stream, so there is nothing to wait for.
        return _core.Array.of(self.torch.to_dlpack(tensor))

    def empty(self, shape: Sequence[int], dtype: np.dtype) -> Any:
        return self.torch.empty(shape, dtype=self.dtypes[dtype], device=self.device)

    def adopt(self, result: Any) -> Any:
        return self.torch.from_dlpack(result) if isinstance(result, DeviceArray) else result


# By the package that a tensor's class is from.
LIBRARIES = {"torch": Torch, "cupy": CuPy, "jax": Jax, "jaxlib": Jax}
