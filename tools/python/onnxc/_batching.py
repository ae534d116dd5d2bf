"""Turns requests into inputs, and runs several as one batch where the model's shapes allow it."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from onnxc._arrays import convert
from onnxc._core import Error
from onnxc._model import Model

Tensors = dict[str, np.ndarray]
# Tensors by name, of any kind that has a shape.
Request = TypeVar("Request", bound=Mapping[str, Any])
MAX_UNPACKED_BYTES = 1 << 30
USER_DEFINED = 2
NPY_MAGIC, NPZ_MAGIC = b"\x93NUMPY", b"PK"


def parse_request(model: Model, body: Any) -> Tensors:
    """From JSON: an object with a nested list for each input. Raises Error."""
    names = [port.name for port in model.inputs]
    if not isinstance(body, dict) or body.keys() != set(names):
        raise Error(f"expected an object with the keys {names}")
    tensors = {}
    for port in model.inputs:
        try:
            values = np.asarray(body[port.name])
        except ValueError as error:
            raise Error(f'input "{port.name}" is not rectangular') from error
        # JSON does not tell 1 from 1.0.
        if values.dtype.kind in "iu" and "float" in port.dtype.name:
            values = values.astype(float)
        tensors[port.name] = convert(values, port.dtype, port.name)
    return tensors


def is_binary(body: bytes) -> bool:
    return body.startswith((NPY_MAGIC, NPZ_MAGIC))


def parse_binary_request(model: Model, body: bytes) -> Tensors:
    """From a .npz with an array for each input, or a .npy for the only one. Raises Error."""
    names = [port.name for port in model.inputs]
    try:
        loaded = np.load(io.BytesIO(body), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            loaded = {names[0]: loaded} if len(names) == 1 else {}
        elif sum(each.file_size for each in loaded.zip.infolist()) > MAX_UNPACKED_BYTES:
            raise Error(f"the .npz unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
        if set(loaded) != set(names):
            raise Error(f"expected a .npz with the arrays {names}")
        return {
            port.name: convert(loaded[port.name], port.dtype, port.name) for port in model.inputs
        }
    except Error:
        raise
    except Exception as error:  # NumPy, zipfile and the decompressors each have their own.
        raise Error(f"cannot read the request's tensors: {error}") from error


def format_binary(tensors: Tensors) -> bytes:
    """As a .npz. Types that NumPy lacks become float32 or int8."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, values in tensors.items():
            if values.dtype.isbuiltin == USER_DEFINED:
                values = values.astype(np.float32 if "float" in values.dtype.name else np.int8)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, values)
    return buffer.getvalue()


def obstacle_to_batching(model: Model) -> str | None:
    batch = model.inputs[0].shape[:1] if model.inputs else ()
    for port in (*model.inputs, *model.outputs):
        if not batch or isinstance(batch[0], int) or port.shape[:1] != batch:
            return f'"{port.name}" does not start with a varying dimension that all share'
        if any(isinstance(size, str) and size == batch[0] for size in port.shape[1:]):
            return f'"{port.name}" has the dimension {batch[0]} twice'
    return None


def run_joined(model: Model, requests: Sequence[Tensors]) -> list[Tensors]:
    if len(requests) == 1:
        return [model.run(requests[0])]
    joined = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
    ends = np.cumsum([len(each[model.inputs[0].name]) for each in requests])
    parts = {name: np.split(values, ends[:-1]) for name, values in model.run(joined).items()}
    return [{name: parts[name][i] for name in parts} for i in range(len(requests))]


def run_requests(
    model: Model,
    requests: Sequence[Request],
    run: Callable[[Model, Sequence[Request]], Sequence[Request]],
) -> list[Request | Error]:
    """Requests that differ only in their number of rows run together. A wrong one fails alone.

    `run` takes one request or several such, as `run_joined` does.
    """

    def attempt(batch: Sequence[Request]) -> Sequence[Request | Error]:
        try:
            return run(model, batch)
        except Error as error:
            if len(batch) == 1:
                return [error]
        half = len(batch) // 2
        return [*attempt(batch[:half]), *attempt(batch[half:])]

    can_batch = obstacle_to_batching(model) is None
    groups = defaultdict(list)
    results: dict[int, Request | Error] = {}
    for number, request in enumerate(requests):
        shapes = [tuple(request[port.name].shape) for port in model.inputs]
        rows = {shape[:1] for shape in shapes}
        joins = can_batch and len(rows) == 1 and () not in rows
        groups[tuple(shape[1:] for shape in shapes) if joins else number].append(number)
    for numbers in groups.values():
        results |= zip(numbers, attempt([requests[i] for i in numbers]), strict=True)
    return [results[number] for number in range(len(requests))]
