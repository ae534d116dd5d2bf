"""Times ONNX Runtime's CUDA provider on one export, with bound tensors; prints JSON.

It tries the provider's settings for convolutions, and gives the time of the fastest.
It needs the package onnxruntime-gpu, which takes CUDA and cuDNN from PyTorch's wheels.
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from peers import replay_ms
from processes import gpu_lock

# isort: split
import onnxruntime  # After PyTorch, which has then loaded NVIDIA's libraries.
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

PROVIDER = "CUDAExecutionProvider"


def read(folder: Path, role: str, count: int) -> list[np.ndarray]:
    files = (folder / f"test_data_set_0/{role}_{index}.pb" for index in range(count))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def to_half(source: Path, target: Path) -> Path:
    # The converter would infer the shapes with all weights in the message, for seconds.
    model = onnx.shape_inference.infer_shapes(onnx.load(source, load_external_data=False))
    onnx.load_external_data_for_model(model, str(source.parent))
    model = convert_float_to_float16(model, keep_io_types=False, disable_shape_infer=True)
    OnnxModel(model).save_model_to_file(str(target), use_external_data_format=True)
    return target


def settings_for(source: Path, precision: str) -> list[dict[str, str]]:
    graph = onnx.load(source, load_external_data=False).graph
    ranks = {weight.name: len(weight.dims) for weight in graph.initializer}
    filters = {ranks.get(n.input[1]) for n in graph.node if n.op_type in ("Conv", "ConvTranspose")}
    choices = {
        # At 0, cuDNN keeps off the tensor cores wherever it can, also in f16.
        "use_tf32": "0" if precision == "f32" else "1",
        "prefer_nhwc": "10" if filters else "0",
        "cudnn_conv1d_pad_to_nc1d": "10" if 3 in filters else "0",
    }
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def open_session(model: Path, options: dict[str, str]) -> onnxruntime.InferenceSession:
    """With its own CUDA graph, unless it leaves nodes on the CPU."""

    def attempt(graph: str) -> onnxruntime.InferenceSession:
        providers = [(PROVIDER, options | {"enable_cuda_graph": graph})]
        return onnxruntime.InferenceSession(model, providers=providers, enable_fallback=0)

    try:
        return attempt("1")
    except Exception as error:  # Its errors share no base.
        print(f"without a CUDA graph: {error}", file=sys.stderr)
        return attempt("0")


def on_gpu(array: np.ndarray, port: onnxruntime.NodeArg) -> torch.Tensor:
    tensor = torch.tensor(array).cuda()
    return tensor.half() if port.type == "tensor(float16)" else tensor


def measure_with(settings: dict[str, str], model: Path, folder: Path, lock: Path) -> dict[str, Any]:
    with gpu_lock(lock, alone=False):
        stream, started = torch.cuda.Stream(), time.monotonic()
        session = open_session(model, settings | {"user_compute_stream": str(stream.cuda_stream)})
        if session.get_providers()[0] != PROVIDER:
            sys.exit("the CUDA provider did not start")
        binding, tensors = session.io_binding(), {}
        for role, ports, bind in [
            ("input", session.get_inputs(), binding.bind_input),
            ("output", session.get_outputs(), binding.bind_output),
        ]:
            tensors[role] = list(map(on_gpu, read(folder, role, len(ports)), ports))
            for port, tensor in zip(ports, tensors[role], strict=True):
                dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
                bind(port.name, "cuda", 0, dtype, tensor.shape, tensor.data_ptr())
        result = tensors["output"][0].zero_()
        torch.cuda.synchronize()
        for _ in range(4):
            session.run_with_iobinding(binding)
        compile_s = time.monotonic() - started

    without_waiting = onnxruntime.RunOptions()
    without_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")
    (exact,) = read(folder, "output", 1)
    with gpu_lock(lock, alone=True), torch.cuda.stream(stream):
        return {
            "path": "onnxruntime",
            "median_ms": replay_ms(lambda: session.run_with_iobinding(binding, without_waiting)),
            "error": float(
                np.linalg.norm(result.float().cpu().numpy() - exact) / np.linalg.norm(exact)
            ),
            "launches": None,
            "compile_s": compile_s,
        }


def measure(folder: Path, precision: str, lock: Path) -> dict[str, Any]:
    if PROVIDER not in onnxruntime.get_available_providers():
        sys.exit("this ONNX Runtime has no CUDA provider; install onnxruntime-gpu")
    source, results = folder / "model.onnx", []
    with tempfile.TemporaryDirectory() as scratch:
        model = to_half(source, Path(scratch, "model.onnx")) if precision == "f16" else source
        for settings in settings_for(source, precision):
            try:
                results.append(measure_with(settings, model, folder, lock))
                print(f"{settings}: {results[-1]}", file=sys.stderr)
            except Exception as error:  # Not every layer has a kernel in every layout.
                print(f"{settings}: {error}", file=sys.stderr)
    if not results:
        sys.exit("it failed with every setting")
    # A layout that gives other results is no candidate. NaN is the worst.
    errors = [np.nan_to_num(result["error"], nan=np.inf) for result in results]
    right = [x for x, error in zip(results, errors, strict=True) if error <= 10 * min(errors)]
    return min(right, key=lambda result: result["median_ms"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from export.py")
    parser.add_argument("precision", choices=["f16", "tf32", "f32"])
    parser.add_argument("lock", type=Path)
    print(json.dumps(measure(**vars(parser.parse_args()))))
