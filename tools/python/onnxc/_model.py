import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from os import PathLike
from typing import Any

import numpy as np

from onnxc import _core
from onnxc._arrays import DTYPES, LIBRARIES, TYPES, DeviceArray, Library, NumPy, convert, upload
from onnxc._core import Error
from onnxc._refit import Weights, refit


@dataclass(frozen=True)
class Port:
    """An input or output. A dimension that varies is a string."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...]
    is_sequence: bool
    is_optional: bool
    shared_with: int | None = None
    """The position of the output or input that `alias` gives the same buffer."""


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
            tuple(
                Port(port[0], DTYPES[port[1]], *port[2:5], port[6] if port[6] >= 0 else None)
                for port in ports
            )
            for ports in (self._model.inputs, self._model.outputs)
        )
        self._dtypes = [port.dtype for port in self.outputs]
        self._depends_on_data = any(port[5] for port in self._model.inputs + self._model.outputs)
        self._shares_buffers = any(port.shared_with is not None for port in self.outputs)
        self._libraries: dict[type, Library] = {}
        self._local = threading.local()
        # With their threads. A caller's graph may use them for as long as the model lives.
        self._captured: list[tuple[int, _core.Context]] = []
        self._seed = 0

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Gives the one output, or a tuple of several."""
        results = self._run(self._in_order(inputs, named), None)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, inputs: Mapping[str, Any], out: Sequence[Any] | None = None, shapes: Any = None
    ) -> dict[str, Any]:
        """Gives the outputs by name. With `out`, they are written into those tensors.

        `out` has an entry for each output, in order. One that is None is allocated.

        With `shapes`, a tensor of int64, the call does not wait for shapes that depend on data.
        The outputs then have the shapes that `warm` gives, with the results at their start, and
        `shapes` gets the real dimensions of them all.
        """
        if isinstance(out, Mapping):
            raise Error("`out` is a list, in the order of the outputs")
        results = self._run(self._in_order((), inputs), out, shapes=shapes)
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def warm(self, /, *inputs: Any, **named: Any) -> list[tuple[int, ...]]:
        """Prepares this thread's calls with such inputs, and runs nothing. Each may be a shape.

        The first call is then as quick as the others, and may be captured in a CUDA graph. Gives
        the outputs' shapes, in which a dimension that depends on data has its bound.
        """
        values = self._in_order(inputs, named)
        library = self._library_for([x for x in values if is_tensor(x)])
        arrays = [
            library.borrow(x)
            if is_tensor(x)
            else _core.Array.without_data(getattr(x, "shape", x), TYPES[port.dtype])
            for x, port in zip(values, self.inputs, strict=True)
        ]
        return list(map(tuple, self._context(library.stream()).warm(arrays)))

    def empty(self, shape: Sequence[int], dtype: Any) -> DeviceArray:
        return DeviceArray(self._model, self._model.empty(shape, TYPES[np.dtype(dtype)]))

    def to_device(self, array: np.ndarray) -> DeviceArray:
        return DeviceArray(self._model, upload(self._model, array))

    def refit(self, *weights: Weights) -> None:
        """Takes new values for some or all weights, without compiling.

        They are .onnx, .safetensors or .npz files and LoRA adapters, which apply in order, or else
        arrays by name. Calls that have begun finish on the old weights. After an Error, nothing
        has changed.
        """
        refit(self._model, weights)

    def seed(self, seed: int) -> None:
        """Random operators start anew from this number, in every thread."""
        self._seed, self._local = seed, threading.local()

    def check(self) -> None:
        """Raises Error if a call of this thread met a fault, such as an index out of range.

        It is for calls that do not wait, and does not wait either: synchronize their stream first.
        """
        for context in self._local.__dict__.values():
            context.check()
        for context in self._captured_here() if self._captured else ():
            context.check()

    def _in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        if not named and len(inputs) == len(self.inputs):
            return inputs
        rest = [port.name for port in self.inputs[len(inputs) :]]
        if len(inputs) > len(self.inputs) or named.keys() != set(rest):
            raise Error(
                f"the model's inputs are {[port.name for port in self.inputs]}, but it got "
                f"{len(inputs)} by position and {list(named)} by name"
            )
        return [*inputs, *(named[name] for name in rest)]

    def _library_for(self, values: Sequence[Any]) -> Library:
        if values and (library := self._libraries.get(type(values[0]))):
            return library
        tensors = (x for value in values for x in (value if isinstance(value, list) else [value]))
        kind = next((type(x) for x in tensors if is_tensor(x)), None)
        if kind is None:
            return NumPy(self._model)
        if kind not in self._libraries:
            known = (LIBRARIES.get(base.__module__.partition(".")[0]) for base in kind.__mro__)
            self._libraries[kind] = next(filter(None, known), Library)(self._model)
        return self._libraries[kind]

    def _context(self, stream: int) -> _core.Context:
        """Runs of one context must not overlap, so each thread has one for each stream."""
        contexts: dict[Any, _core.Context] = self._local.__dict__
        if stream not in contexts:
            contexts[stream] = _core.Context(self._model)
            contexts[stream].seed(self._seed)
        return contexts[stream]

    def _captured_here(self) -> list[_core.Context]:
        return [context for thread, context in self._captured if thread == threading.get_ident()]

    def _take(self, library: Library, value: Any, port: Port) -> _core.Array:
        if is_tensor(value):
            return library.borrow(value)
        if port.shared_with is not None:
            raise Error(
                f'input "{port.name}" is updated in place, and a NumPy array would be copied; '
                "use `to_device`"
            )
        return upload(self._model, convert(value, port.dtype, port.name))

    def _run_values(
        self, context: _core.Context, library: Library, stream: int, inputs: Sequence[Any]
    ) -> list[Any]:
        values = [
            None
            if x is None
            else [self._take(library, t, p) for t in (x if p.is_sequence else [x])]
            for x, p in zip(inputs, self.inputs, strict=True)
        ]
        results = []
        made = context.run_values(values, stream)
        for arrays, port in zip(made, self.outputs, strict=True):
            tensors = [library.adopt(DeviceArray(self._model, array)) for array in arrays or []]
            results.append(None if arrays is None else tensors if port.is_sequence else tensors[0])
        return results

    def _run(
        self,
        inputs: Sequence[Any],
        out: Sequence[Any] | None,
        library: Library | None = None,
        shapes: Any = None,
    ) -> Sequence[Any]:
        """A small model takes a hundred microseconds, so each one here counts."""
        library = library or self._library_for([*inputs, *out] if out else inputs)
        stream = library.stream()
        context = self._context(stream)
        try:
            results = self._run_in(context, library, stream, inputs, out, shapes)
        except _core.ColdShape:
            results = self._join_capture(library, stream, inputs, out, shapes)
        while warning := context.next_warning():
            warnings.warn(warning, stacklevel=3)
        return results

    def _run_in(
        self,
        context: _core.Context,
        library: Library,
        stream: int,
        inputs: Sequence[Any],
        out: Sequence[Any] | None,
        shapes: Any,
    ) -> Sequence[Any]:
        if out is None and shapes is None:
            if self._depends_on_data:
                return self._run_values(context, library, stream, inputs)
            if self._shares_buffers:
                raise Error("outputs of this model share their inputs' buffers, so it needs `out`")
            if results := library.run_at_once(context, inputs, stream):
                return results
        arrays = list(map(self._take, repeat(library), inputs, self.inputs))
        made = list(out or [None] * len(self.outputs))
        missing = [number for number, x in enumerate(made[: len(self.outputs)]) if x is None]
        ask = self._model.output_shapes if shapes is None else context.warm
        sizes = ask(arrays) if missing else []
        for number in missing:
            made[number] = library.empty(sizes[number], self._dtypes[number])
        outputs = list(map(library.borrow, made, repeat(True)))
        if shapes is None:
            context.run(arrays, outputs, stream)
        else:
            context.run_bounded(arrays, outputs, library.borrow(shapes, True), stream)
        if stream:
            library.note_run(stream, inputs, made if shapes is None else [*made, shapes])
        for number in missing:
            made[number] = library.adopt(made[number])
        return made

    def _join_capture(
        self,
        library: Library,
        stream: int,
        inputs: Sequence[Any],
        out: Sequence[Any] | None,
        shapes: Any,
    ) -> Sequence[Any]:
        """A graph is often captured on a stream of its own, after a call on another one.

        So the graph takes over the context that is warm. Calls on that context's stream then get a
        new one, since they may overlap the graph's launches.
        """
        contexts: dict[Any, _core.Context] = self._local.__dict__
        for key, context in [*contexts.items(), *zip(repeat(None), self._captured_here())]:
            with suppress(_core.ColdShape):
                results = self._run_in(context, library, stream, inputs, out, shapes)
                if key is not None:
                    self._captured.append((threading.get_ident(), contexts.pop(key)))
                return results
        raise Error(
            "the stream is being captured, but this thread has not prepared the model for these "
            "shapes; call it, or `warm`, with them before capturing"
        )


def load(path: str | PathLike[str], device: int | None = None) -> Model:
    """Loads a model.bin on the GPU of that number, or else on the current one."""
    return Model(path, device)
