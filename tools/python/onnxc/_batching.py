"""Turns requests into inputs, and runs several as one batch where the model's shapes allow it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxc._arrays import convert
from onnxc._core import Error
from onnxc._model import Model

Tensors = dict[str, np.ndarray]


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


def obstacle_to_batching(model: Model) -> str | None:
    batch = model.inputs[0].shape[:1] if model.inputs else ()
    for port in (*model.inputs, *model.outputs):
        if not batch or isinstance(batch[0], int) or port.shape[:1] != batch:
            return f'"{port.name}" does not start with a varying dimension that all share'
        if any(isinstance(size, str) and size == batch[0] for size in port.shape[1:]):
            return f'"{port.name}" has the dimension {batch[0]} twice'
    return None


def run_alone(model: Model, request: Tensors) -> Tensors | Error:
    try:
        return model.run(request)
    except Error as error:
        return error


def run_together(model: Model, requests: Sequence[Tensors]) -> list[Tensors | Error]:
    joined = {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
    results = run_alone(model, joined)
    if isinstance(results, Error):
        return [run_alone(model, request) for request in requests]
    ends = np.cumsum([len(each[model.inputs[0].name]) for each in requests])
    parts = {name: np.split(values, ends[:-1]) for name, values in results.items()}
    return [{name: parts[name][i] for name in parts} for i in range(len(requests))]


def run_requests(model: Model, requests: Sequence[Tensors]) -> list[Tensors | Error]:
    """Requests that differ only in their number of rows run together. A wrong one fails alone."""
    can_batch = obstacle_to_batching(model) is None
    groups = defaultdict(list)
    results = {}
    for number, request in enumerate(requests):
        rows = {values.shape[:1] for values in request.values()}
        if can_batch and len(rows) == 1 and () not in rows:
            groups[tuple(values.shape[1:] for values in request.values())].append(number)
        else:
            results[number] = run_alone(model, request)
    for numbers in groups.values():
        results |= zip(numbers, run_together(model, [requests[i] for i in numbers]), strict=True)
    return [results[number] for number in range(len(requests))]
