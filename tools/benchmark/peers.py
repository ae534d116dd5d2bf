"""Times one of PyTorch's inference paths on one zoo model, as CUDA graph replays; prints JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import zoo
from processes import gpu_lock
from torch import Tensor, nn

Forward = Callable[..., Tensor | tuple[Tensor, ...]]
INDUCTOR_OPTIONS = {"freezing": True, "coordinate_descent_tuning": True}


def frozen(model: nn.Module, inputs: tuple[Tensor, ...]) -> Forward:
    """TorchScript with batch norms folded and cuDNN's fused conv+add+relu calls."""
    return torch.jit.optimize_for_inference(torch.jit.trace(model, inputs, check_trace=False))


PATHS: dict[str, Callable[[nn.Module, tuple[Tensor, ...]], Forward]] = {
    "eager": lambda model, _: model,
    "frozen": frozen,
    "compile": lambda model, _: torch.compile(model, options=INDUCTOR_OPTIONS),
    "max-autotune": lambda model, _: torch.compile(
        model, options=INDUCTOR_OPTIONS | {"max_autotune": True}
    ),
}


def first(outputs: Tensor | tuple[Tensor, ...]) -> Tensor:
    return outputs[0] if isinstance(outputs, tuple) else outputs


def allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = allowed
    torch.backends.cuda.matmul.allow_tf32 = allowed


def to_half(model: nn.Module) -> None:
    """Rotary frequencies stay in float32, as they do in a model loaded in float16."""
    frequencies = {m: m.inv_freq for m in model.modules() if hasattr(m, "inv_freq")}
    model.half()
    for module, exact in frequencies.items():
        module.inv_freq = exact


def to_channels_last(model: nn.Module) -> None:
    formats = {nn.Conv2d: torch.channels_last, nn.Conv3d: torch.channels_last_3d}
    for module in model.modules():
        if type(module) in formats:
            module.to(memory_format=formats[type(module)])


def replay_ms(replay: Callable[[], object]) -> float:
    """The median over 15 batches of the mean time of 20 back-to-back replays."""
    batches = []
    for _ in range(18):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(20):
            replay()
        end.record()
        end.synchronize()
        batches.append(start.elapsed_time(end) / 20)
    return statistics.median(batches[3:])


def count_kernels(graph: torch.cuda.CUDAGraph) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    return sum(event.device_type.name == "CUDA" for event in profile.events())


@torch.no_grad()
def measure(name: str, path: str, precision: str, lock: Path) -> dict[str, object]:
    work = zoo.load(name)
    with gpu_lock(lock, alone=False):
        model = work.model.cuda()
        inputs = tuple(t.cuda() for t in work.inputs)
        allow_tf32(False)
        exact = first(model(*inputs)).cpu()

        torch.backends.cudnn.benchmark = True
        allow_tf32(precision == "tf32")
        if precision == "f16":
            to_half(model)
            inputs = tuple(t.half() if t.is_floating_point() else t for t in inputs)
        if precision != "f32":
            to_channels_last(model)
        started = time.monotonic()
        forward = PATHS[path](model, inputs)
        for _ in range(4):
            forward(*inputs)
        torch.cuda.synchronize()
        compile_s = time.monotonic() - started
        torch.cuda.reset_peak_memory_stats()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = first(forward(*inputs))

    with gpu_lock(lock, alone=True):
        return {
            "path": path,
            "median_ms": replay_ms(graph.replay),
            "error": float((result.float().cpu() - exact).norm() / exact.norm()),
            "device_bytes": torch.cuda.max_memory_allocated(),
            "launches": count_kernels(graph),
            "compile_s": compile_s,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=zoo.ZOO)
    parser.add_argument("path", choices=PATHS)
    parser.add_argument("precision", choices=["f16", "tf32", "f32"])
    parser.add_argument("lock", type=Path)
    print(json.dumps(measure(**vars(parser.parse_args()))))
