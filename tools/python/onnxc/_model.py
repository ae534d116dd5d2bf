import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from onnxc import _core
from onnxc._arrays import DTYPES, LIBRARIES, TYPES, DeviceArray, Library, convert, upload
from onnxc._core import Error


@dataclass(frozen=True)
class Port:
    """An input or output. A dimension that varies is a string."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...]
    is_sequence: bool
    is_optional: bool


def is_tensor(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


class Model:
    """A compiled model on a device. Call it with its inputs, by position or by name.

    NumPy arrays are copied to the device, and give NumPy arrays. Tensors of PyTorch, CuPy or JAX
    and DeviceArrays are used where they are, and give their own kind. A sequence is a list, and an
    optional without a value is None. Any number of threads may call it.
    """

    def __init__(self, path: str | PathLike[str], device: int | None = None) -> None:
        self._model = _core.Model(path, -1 if device is None else device)
        self.target = self._model.target
        self.inputs, self.outputs = (
            tuple(Port(port[0], DTYPES[port[1]], *port[2:5]) for port in ports)
            for ports in (self._model.inputs, self._model.outputs)
        )
        self._depends_on_data = any(port[5] for port in self._model.inputs + self._model.outputs)
        self._shares_buffers = any(port[6] >= 0 for port in self._model.outputs)
        self._libraries: dict[type, Library] = {}
        self._local = threading.local()
        self._seed = 0

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Gives the one output, or a tuple of several."""
        results = self._run(self._in_order(inputs, named), None)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Mapping[str, Any], out: Sequence[Any] | None = None) -> dict[str, Any]:
        """Gives the outputs by name. With `out`, they are written into those tensors."""
        results = self._run(self._in_order((), inputs), out)
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def empty(self, shape: Sequence[int], dtype: Any) -> DeviceArray:
        return DeviceArray(self._model, self._model.empty(shape, TYPES[np.dtype(dtype)]))

    def to_device(self, array: np.ndarray) -> DeviceArray:
        return DeviceArray(self._model, upload(self._model, array))

    def seed(self, seed: int) -> None:
        """Random operators start anew from this number, in every thread."""
        self._seed, self._local = seed, threading.local()

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        rest = [port.name for port in self.inputs[len(inputs) :]]
        if len(inputs) > len(self.inputs) or named.keys() != set(rest):
            raise Error(
                f"the model's inputs are {[port.name for port in self.inputs]}, but it got "
                f"{len(inputs)} by position and {list(named)} by name"
            )
        return [*inputs, *(named[name] for name in rest)]

    def _library_for(self, inputs: Sequence[Any]) -> Library:
        tensors = (x for value in inputs for x in (value if isinstance(value, list) else [value]))
        kind = next((type(x) for x in tensors if is_tensor(x)), np.ndarray)
        if kind not in self._libraries:
            known = (LIBRARIES.get(base.__module__.partition(".")[0]) for base in kind.__mro__)
            self._libraries[kind] = next(filter(None, known), Library)(self._model)
        return self._libraries[kind]

    def _context(self, stream: int) -> _core.Context:
        """Runs of one context must not overlap, so each thread has one for each stream."""
        contexts = vars(self._local)
        if (key := str(stream)) not in contexts:
            contexts[key] = _core.Context(self._model)
            contexts[key].seed(self._seed)
        return contexts[key]

    def _run(self, inputs: Sequence[Any], out: Sequence[Any] | None) -> Sequence[Any]:
        library = self._library_for([*inputs, *(out or [])])
        stream = library.stream()
        context = self._context(stream)

        def take(value: Any, port: Port) -> _core.Array:
            if is_tensor(value):
                return library.borrow(value)
            return upload(self._model, convert(value, port.dtype, port.name))

        def adopt(arrays: list[_core.Array] | None, port: Port) -> Any:
            tensors = [library.adopt(DeviceArray(self._model, array)) for array in arrays or []]
            return None if arrays is None else tensors if port.is_sequence else tensors[0]

        given = zip(inputs, self.inputs, strict=True)
        if self._depends_on_data and out is None:
            values = [
                None if x is None else [take(each, p) for each in (x if p.is_sequence else [x])]
                for x, p in given
            ]
            results = list(map(adopt, context.run_values(values, stream), self.outputs))
        else:
            if self._shares_buffers and out is None:
                raise Error("outputs of this model share their inputs' buffers, so it needs `out`")
            arrays = [take(value, port) for value, port in given]
            shapes = zip(self._model.output_shapes(arrays), self.outputs, strict=True)
            made = out or [library.empty(shape, port.dtype) for shape, port in shapes]
            context.run(arrays, [library.borrow(tensor) for tensor in made], stream)
            results = list(out or map(library.adopt, made))
        while warning := context.next_warning():
            warnings.warn(warning, stacklevel=3)
        return results


def load(path: str | PathLike[str], device: int | None = None) -> Model:
    """Loads a model.bin on the GPU of that number, or else on the current one."""
    return Model(path, device)
