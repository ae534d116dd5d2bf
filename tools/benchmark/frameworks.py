"""Checks and times an exported zoo model through C, Python, ONNX Runtime and torch.compile."""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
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
from dynamic import build
from processes import gpu_lock


def latency_us(call: Callable[[], Any]) -> float:
    """From the call until its result is there, by the CPU's clock."""
    samples = []
    for _ in range(500):
        started = time.perf_counter()
        call()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - started)
    return statistics.median(samples) * 1e6


def through_c(binary: Path, inputs: list[np.ndarray], like: np.ndarray) -> Callable[[], Any]:
    model = capi.Model(binary)
    context, output = capi.Context(model), model.empty(like.shape, np.float16)
    tensors = (*capi.describe([model.upload(x) for x in inputs]), *capi.describe([output]))

    def call() -> capi.Buffer:
        context.run_described(tensors)
        return output

    return call


def through_ort(path: Path, inputs: list[np.ndarray], **options: Any) -> Callable[[], Any]:
    settings = onnxc.ort.session_options(**options)
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(path, settings, enable_fallback=0)
    feeds = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feeds)[0]


def through_torch(work: zoo.Workload, **options: Any) -> Callable[[], Any]:
    inputs = [x.cuda() for x in work.inputs]
    compiled = torch.compile(work.model.cuda(), backend=onnxc.torch.backend, options=options)
    return lambda: compiled(*inputs)


def to_numpy(result: Any) -> np.ndarray:
    if isinstance(result, capi.Buffer):
        return result.read()
    return result.cpu().numpy() if isinstance(result, torch.Tensor) else result


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from export.py, such as EXPORTS/resnet50-b1")
    parser.add_argument("--gpu-lock", type=Path, help="a file held with flock while timing")
    options = parser.parse_args()
    warnings.filterwarnings("error", "onnxc leaves")
    work, source = zoo.load(options.folder.name), options.folder / "model.onnx"
    expected, arrays = work.model(*work.inputs).numpy(), [x.numpy() for x in work.inputs]
    halves = [x.astype("f2") if x.dtype == "f4" else x for x in arrays]
    binary = build(options.folder, "frameworks")
    model, tensors = onnxc.load(binary), [torch.from_numpy(x).cuda() for x in halves]
    paths = {
        "C, f16": through_c(binary, halves, expected),
        "Python with CUDA tensors, f16": lambda: model(*tensors),
        "ONNX Runtime, f32": through_ort(source, arrays),
        "ONNX Runtime, f16": through_ort(source, arrays, precision="f16"),
        "torch.compile, f32": through_torch(work),
        "torch.compile, f16, frozen": through_torch(work, precision="f16", freeze=True),
    }
    results = {name: to_numpy(call()) for name, call in paths.items()}
    with gpu_lock(options.gpu_lock or options.folder / "gpu.lock", alone=True):
        for name, call in paths.items():
            error = np.linalg.norm(results[name] - expected) / np.linalg.norm(expected)
            print(f"| {options.folder.name} | {name} | {latency_us(call):.0f} us | {error:.1e} |")


if __name__ == "__main__":
    main()
