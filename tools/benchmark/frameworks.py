"""Checks and times an exported zoo model through C, Python, ONNX Runtime and torch.compile.

A path that fails prints its traceback, and the others go on. The exit status is then 1.
"""

import argparse
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import capi
import numpy as np
import onnxc
import onnxc.ort
import onnxc.torch
import onnxruntime
import torch
import zoo
from processes import gpu_lock

F16: dict[str, Any] = {"precision": "f16"}
WITHOUT_GUARDS = {"guard_filter_fn": torch.compiler.skip_guard_on_all_nn_modules_unsafe}


@dataclass
class Call:
    start: Callable[[], Any]
    waits: bool = False


def time_us(call: Call) -> tuple[float, float]:
    """From the call until it returns, and until its result is there, by the CPU's clock."""
    returns, ends = [], []
    for _ in range(1000):
        started = time.perf_counter()
        call.start()
        returns.append(time.perf_counter() - started)
        if not call.waits:
            torch.cuda.synchronize()
        ends.append(time.perf_counter() - started)
    return statistics.median(returns) * 1e6, statistics.median(ends) * 1e6


class Paths:
    def __init__(self, folder: Path) -> None:
        self.folder, self.source, self.work = folder, folder / "model.onnx", zoo.load(folder.name)
        self.expected = self.work.model(*self.work.inputs).numpy()
        self.arrays = [x.numpy() for x in self.work.inputs]
        self.halves = [x.astype("f2") if x.dtype == "f4" else x for x in self.arrays]
        self.tensors = [x.cuda() for x in self.work.inputs]

    @cached_property
    def model(self) -> onnxc.Model:
        return onnxc.compile(self.source, self.folder / "frameworks.bin", io="f16", **F16)

    def c(self) -> Call:
        dtype = self.model.outputs[0].dtype
        model = capi.Model(self.folder / "frameworks.bin")
        context, output = capi.Context(model), model.empty(self.expected.shape, dtype)
        tensors = (*capi.describe(list(map(model.upload, self.halves))), *capi.describe([output]))

        def start() -> capi.Buffer:
            context.run_described(tensors)
            return output

        return Call(start)

    def python(self) -> Call:
        return Call(partial(self.model, *(torch.from_numpy(x).cuda() for x in self.halves)))

    def session(self, **options: Any) -> onnxruntime.InferenceSession:
        settings = onnxc.ort.session_options(**options)
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return onnxruntime.InferenceSession(self.source, settings, enable_fallback=0)

    def ort(self, **options: Any) -> Call:
        session = self.session(**options)
        feeds = {port.name: x for port, x in zip(session.get_inputs(), self.arrays, strict=True)}
        return Call(lambda: session.run(None, feeds)[0], waits=True)

    def ort_bound(self, **options: Any) -> Call:
        session, output = self.session(**options), torch.empty(self.expected.shape, device="cuda")
        binding = session.io_binding()
        for port, x, tensor in zip(session.get_inputs(), self.arrays, self.tensors, strict=True):
            binding.bind_input(port.name, "cuda", 0, x.dtype, x.shape, tensor.data_ptr())
        name = session.get_outputs()[0].name
        binding.bind_output(name, "cuda", 0, np.float32, output.shape, output.data_ptr())

        def start() -> torch.Tensor:
            session.run_with_iobinding(binding)
            return output

        return Call(start, waits=True)

    def compiled(self, **options: Any) -> Call:
        # A model that was compiled before gets the graph and guards of these options alone.
        torch.compiler.reset()
        model = torch.compile(self.work.model.cuda(), backend=onnxc.torch.backend, options=options)
        return Call(partial(model, *self.tensors))

    def captured(self, **options: Any) -> Call:
        call, graph = self.compiled(**options), torch.cuda.CUDAGraph()
        call.start()
        with torch.cuda.graph(graph):
            output = call.start()

        def start() -> torch.Tensor:
            graph.replay()
            return output

        return Call(start)


PATHS: dict[str, Callable[[Paths], Call]] = {
    "C, f16": Paths.c,
    "Python with CUDA tensors, f16": Paths.python,
    "ONNX Runtime, f16, bound tensors": partial(Paths.ort_bound, **F16),
    "ONNX Runtime, f16, from and to the CPU": partial(Paths.ort, **F16),
    "ONNX Runtime, f32, bound tensors": Paths.ort_bound,
    "torch.compile, f16, frozen": partial(Paths.compiled, freeze=True, **F16),
    "torch.compile, f16, frozen, no guards": partial(
        Paths.compiled, freeze=True, **F16, **WITHOUT_GUARDS
    ),
    "torch.compile, f16, frozen, captured": partial(Paths.captured, freeze=True, **F16),
    "torch.compile, f32": Paths.compiled,
}


def to_numpy(result: Any) -> np.ndarray:
    if isinstance(result, capi.Buffer):
        return result.read()
    return result.cpu().numpy() if isinstance(result, torch.Tensor) else result


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from export.py, such as EXPORTS/resnet50-b1")
    parser.add_argument("--only", default="", metavar="TEXT", help="the paths whose names hold it")
    parser.add_argument("--gpu-lock", type=Path, help="a file held with flock while timing")
    options = parser.parse_args()
    warnings.filterwarnings("error", "onnxc leaves")
    paths, has_failed = Paths(options.folder), False
    print("| through | result, us | return, us | error | first result, s |\n" + "| --- " * 5 + "|")
    for name in filter(lambda name: options.only in name, PATHS):
        try:
            started = time.monotonic()
            call = PATHS[name](paths)
            call.start()
            first_s = time.monotonic() - started
            with gpu_lock(options.gpu_lock or options.folder / "gpu.lock", alone=True):
                returns, ends = time_us(call)
            result = to_numpy(call.start())
        except Exception:
            traceback.print_exc()
            has_failed = True
            continue
        error = np.linalg.norm(result - paths.expected) / np.linalg.norm(paths.expected)
        print(f"| {name} | {ends:.0f} | {returns:.0f} | {error:.1e} | {first_s:.1f} |", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
