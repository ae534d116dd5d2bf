"""A backend for Triton Inference Server, which runs on its Python backend.

`python -m onnxc.triton BACKENDS` adds it to the server's folder of backends.
"""

import argparse
import bisect
import json
import math
import sys
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from onnxc import _core
from onnxc._arrays import CPU, DEFAULT_STREAM, TYPES, DeviceArray
from onnxc._batching import obstacle_to_batching, run_requests
from onnxc._core import Error
from onnxc._model import Model, Port

Arrays = dict[str, _core.Array]
# For a model whose batch has no bound up to the second.
DEFAULT_MAX_BATCH, LARGEST_BOUND = 32, 4096
TRITON_TYPES = {
    "bool": "TYPE_BOOL",
    "bfloat16": "TYPE_BF16",
    **{f"float{bits}": f"TYPE_FP{bits}" for bits in (16, 32, 64)},
    **{
        f"{u}int{bits}": f"TYPE_{u.upper()}INT{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)
    },
}
LOADER = """import sys

sys.path += {folders!r}
from onnxc.triton import TritonPythonModel
"""


def largest_batch(model: Model) -> int:
    """The bound that `--dim` gave the first dimension."""

    def is_refused(rows: int) -> bool:
        arrays = [_core.Array.without_data([rows, *p[7][1:]], p[1]) for p in model._model.inputs]
        try:
            model._model.output_shapes(arrays)
        except Error:
            return True
        return False

    typical = model._model.inputs[0][7][0]
    if is_refused(typical) or not is_refused(LARGEST_BOUND + 1):
        return DEFAULT_MAX_BATCH
    return bisect.bisect(range(LARGEST_BOUND + 1), False, lo=typical, key=is_refused) - 1


def dims_of(port: Port, has_batch: bool) -> list[int]:
    """Triton has no scalars, so one is a tensor of one element."""
    return [size if isinstance(size, int) else -1 for size in port.shape[has_batch:]] or [1]


def describe(port: Port, has_batch: bool) -> dict[str, Any]:
    if port.is_sequence or port.is_optional or port.dtype.name not in TRITON_TYPES:
        kind = "sequences" if port.is_sequence else "optionals" if port.is_optional else port.dtype
        raise Error(f'Triton cannot carry "{port.name}", since it has no {kind}')
    dims = dims_of(port, has_batch)
    return {"name": port.name, "data_type": TRITON_TYPES[port.dtype.name], "dims": dims}


def complete(config: dict[str, Any], model: Model) -> None:
    """Adds what the configuration leaves out. Raises Error where it disagrees with the model."""
    if model._shares_buffers:
        raise Error("a model that was compiled with --alias needs its caller's buffers")
    obstacle = obstacle_to_batching(model)
    if obstacle and config["max_batch_size"]:
        raise Error(f"max_batch_size must be 0: {obstacle}")
    # Whoever lists the batch among an input's dimensions wants none of Triton's.
    ranks = {port.name: len(port.shape) for port in model.inputs}
    lists_batch = any(len(each["dims"]) == ranks.get(each["name"]) for each in config["input"])
    if not (obstacle or config["max_batch_size"] or lists_batch):
        config["max_batch_size"] = largest_batch(model)
    has_batch = config["max_batch_size"] > 0
    if has_batch and "sequence_batching" not in config:
        config.setdefault("dynamic_batching", {})

    for role, ports in ("input", model.inputs), ("output", model.outputs):
        given = {each["name"]: each for each in config[role]}
        if unknown := sorted(given.keys() - {port.name for port in ports}):
            raise Error(f"the model has no {role}s {unknown}, only {[p.name for p in ports]}")
        config[role] = [merge(given.get(p.name, {}), describe(p, has_batch)) for p in ports]


def merge(given: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration may fix a dimension that varies."""
    merged = {**own, **{k: v for k, v in given.items() if v not in ([], "TYPE_INVALID")}}
    sizes = list(map(int, merged["dims"]))
    fits = len(sizes) == len(own["dims"]) and all(
        wanted in (-1, size) for wanted, size in zip(own["dims"], sizes, strict=True)
    )
    if merged["data_type"] != own["data_type"] or not (fits or "reshape" in merged):
        raise Error(
            f'"{own["name"]}" is {own["data_type"]} {own["dims"]} in the model, but '
            f"{merged['data_type']} {sizes} in the configuration"
        )
    return merged


def run_on_device(model: Model, requests: Sequence[Arrays]) -> list[Arrays]:
    """Joins the requests' rows on the model's device, wherever they are, and leaves the results
    there. It waits, so that the server may free the inputs and read the outputs.
    """
    core, first = model._model, requests[0]
    inputs = {}
    for port in model.inputs:
        parts = [request[port.name] for request in requests]
        if any(part.type != TYPES[port.dtype] for part in parts):
            raise Error(f'input "{port.name}" is not of type {port.dtype}')
        shape = first[port.name].shape
        if len(parts) > 1:
            shape[0] = sum(part.shape[0] for part in parts)
        joined, offset = core.empty(shape, parts[0].type), 0
        for part in parts:
            core.copy(joined.part(offset, part.shape), part)
            offset += part.nbytes
        inputs[port.name] = DeviceArray(core, joined)
    outputs = {name: result._array for name, result in model.run(inputs).items()}
    core.synchronize(DEFAULT_STREAM)
    if len(requests) == 1:
        return [outputs]

    results, start = [], 0
    for request in requests:
        rows = request[model.inputs[0].name].shape[0]
        results.append({name: rows_of(array, start, rows) for name, array in outputs.items()})
        start += rows
    return results


def rows_of(array: _core.Array, start: int, count: int) -> _core.Array:
    row = array.shape[1:]
    return array.part(start * math.prod(row) * array.type[1] // 8, [count, *row])


def path_of(folder: Path, config: Mapping[str, Any]) -> Path:
    """Where the configuration names no file, the server makes up one of these."""
    name = config.get("default_model_filename", "")
    return folder / ("model.bin" if name in ("", "model.py", "model.onnxc") else name)


def parameter(config: Mapping[str, Any], name: str) -> str:
    return config.get("parameters", {}).get(name, {}).get("string_value", "")


def server() -> Any:
    """Only the server's own processes have this module."""
    import triton_python_backend_utils

    return triton_python_backend_utils


class TritonPythonModel:
    """One instance of a model. Triton gives each a process of its own."""

    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        settings = config.as_dict()
        folder = Path(server().get_model_dir())
        complete(settings, Model(path_of(folder, settings)))
        return config

    def initialize(self, arguments: Mapping[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        folder = Path(arguments["model_repository"], arguments["model_version"])
        is_on_gpu = arguments["model_instance_kind"] == "GPU"
        device = int(arguments["model_instance_device_id"]) if is_on_gpu else None
        self.model = Model(path_of(folder, config), device)
        self.has_batch = config["max_batch_size"] > 0
        # The server may have been told not to complete configurations.
        complete(config, self.model)
        self.keeps_outputs = parameter(config, "OUTPUTS_ON_GPU") == "yes"
        self.server = server()

    def read(self, request: Any) -> tuple[Arrays, bool]:
        """Also tells whether any input is on a GPU."""
        arrays, is_on_gpu = {}, False
        for port in self.model.inputs:
            tensor = self.server.get_input_tensor_by_name(request, port.name)
            if tensor is None:
                raise Error(f'input "{port.name}" is missing')
            is_on_gpu |= not tensor.is_cpu()
            array = _core.Array.of(tensor.to_dlpack())
            is_padded = len(port.shape) == self.has_batch and array.shape[self.has_batch :] == [1]
            arrays[port.name] = array.part(0, array.shape[:-1]) if is_padded else array
        return arrays, is_on_gpu

    def write(self, name: str, array: _core.Array, stays: bool) -> Any:
        core = self.model._model
        if len(array.shape) == self.has_batch:
            array = array.part(0, [*array.shape, 1])
        if not stays and core.device[0] != CPU:
            array = array.copied(core, True)
        return self.server.Tensor.from_dlpack(name, array.exported(False, False))

    def respond(self, request: Any, result: Arrays | Error, is_on_gpu: bool) -> Any:
        if isinstance(result, Error):
            error = self.server.TritonError(str(result), self.server.TritonError.INVALID_ARG)
            return self.server.InferenceResponse(error=error)
        stays = is_on_gpu or self.keeps_outputs
        names = request.requested_output_names() or result
        return self.server.InferenceResponse([self.write(n, result[n], stays) for n in names])

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        responses, valid = {}, {}
        for number, request in enumerate(requests):
            try:
                valid[number] = self.read(request)
            except Error as error:
                responses[number] = self.respond(request, error, False)
        results = run_requests(self.model, [arrays for arrays, _ in valid.values()], run_on_device)
        for (number, (_, is_on_gpu)), result in zip(valid.items(), results, strict=True):
            responses[number] = self.respond(requests[number], result, is_on_gpu)
        return [responses[number] for number in range(len(requests))]


def install(backends: str | PathLike[str]) -> Path:
    """Adds the backend `onnxc` beside the server's backend `python`."""
    if not Path(backends, "python").is_dir():
        raise Error(f"{backends} is not Triton's folder of backends: it has no backend `python`")
    file = Path(backends, "onnxc/model.py")
    file.parent.mkdir(exist_ok=True)
    # The server's Python knows nothing of a virtual environment.
    packages = (sys.modules[name].__file__ or "" for name in ("onnxc", "numpy", "ml_dtypes"))
    folders = sorted({str(Path(package).absolute().parents[1]) for package in packages})
    file.write_text(LOADER.format(folders=folders))
    return file


def main() -> None:
    parser = argparse.ArgumentParser("python -m onnxc.triton", description=install.__doc__)
    parser.add_argument("backends", nargs="?", default="/opt/tritonserver/backends")
    try:
        print(f"wrote {install(parser.parse_args().backends)}")
    except (Error, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
