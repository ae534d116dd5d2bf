"""Looks for cliffs: times the layers of layers.py in f16, beside eager PyTorch in a CUDA graph.

Prints a line of JSON for each layer. `gain` is PyTorch's time over onnxc's.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import capi
import layers
import peers
import torch
from torch import Tensor

Row = dict[str, Any]
FLAGS = ["--quiet", "--precision", "f16", "--io", "f16"]


def build(folder: Path, name: str) -> Row:
    torch.set_num_threads(1)
    layer, path = layers.draw(name), folder / f"{name}.onnx"
    torch.onnx.export(layer.model, layer.inputs, path, dynamo=False, opset_version=20)
    command: list[str | Path]
    command = [capi.BUILD / "bin/onnxc", path, "-o", path.with_suffix(".bin"), *FLAGS]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    row = {"layer": name, "about": layer.about}
    return row | {"failed": result.stderr} if result.returncode else row


def microseconds(run: Callable[[], object], capture: bool) -> float:
    for _ in range(3):
        run()
    if capture:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            run()
        run = graph.replay
    times, count = [], 1
    for _ in range(7):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(count):
            run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / count)
        count = max(1, min(20, int(5000 / times[-1])))
    return round(statistics.median(times[2:]), 1)


def bind(path: Path, inputs: list[Tensor], output: Tensor) -> Callable[[], None]:
    model = capi.Model(path)
    context = capi.Context(model)

    def view(tensor: Tensor) -> capi.Buffer:
        dtype = torch.empty(0, dtype=tensor.dtype).numpy().dtype
        return capi.Buffer(model, tensor.data_ptr(), dtype, tuple(tensor.shape))

    tensors = (*capi.describe([view(x) for x in inputs]), *capi.describe([view(output)]))
    return lambda: context.run_described(tensors, torch.cuda.current_stream().cuda_stream)


@torch.no_grad()
def race(folder: Path, name: str) -> Row:
    layer, capture = layers.draw(name), not name.startswith("recurrent")
    inputs = [(x.half() if x.is_floating_point() else x).cuda() for x in layer.inputs]
    exact = layer.model.cuda()(*(x.float() if x.is_floating_point() else x for x in inputs))
    result = torch.full(exact.shape, torch.nan, dtype=torch.half, device="cuda")
    ours = microseconds(bind(folder / f"{name}.bin", inputs, result), capture)
    peers.to_half(layer.model)
    peers.to_channels_last(layer.model)
    theirs = microseconds(lambda: layer.model(*inputs), capture)

    def error(got: Tensor) -> float:
        return float(f"{(got.float() - exact).norm() / exact.norm():.2g}")

    errors = {"error": error(result), "peer_error": error(layer.model(*inputs))}
    return {"gain": round(theirs / ours, 3), "us": ours, "peer_us": theirs} | errors


def main() -> None:
    families = [family.__name__ for family in layers.FAMILIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("last_seed", type=int)
    parser.add_argument("--families", nargs="+", choices=families, default=families)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.last_seed + 1)
    names = [f"{family}-{seed}" for seed in seeds for family in arguments.families]
    warnings.simplefilter("ignore")
    torch.backends.cudnn.benchmark = True
    peers.allow_tf32(False)
    with tempfile.TemporaryDirectory() as scratch:
        with multiprocessing.get_context("fork").Pool() as pool:  # Before CUDA is touched.
            rows = pool.map(partial(build, Path(scratch)), names, chunksize=1)
        with torch.cuda.stream(torch.cuda.Stream()):
            for row in rows:
                timings = {} if "failed" in row else race(Path(scratch), row["layer"])
                print(json.dumps(row | timings), flush=True)


if __name__ == "__main__":
    main()
