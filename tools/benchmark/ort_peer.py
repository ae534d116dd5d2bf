"""Times ONNX Runtime's CUDA provider on one export, with bound tensors; prints JSON.

It needs the package onnxruntime-gpu, which takes CUDA and cuDNN from PyTorch's wheels.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import torch
from peers import replay_ms
from processes import gpu_lock

# isort: split
import onnxruntime  # After PyTorch, which has then loaded NVIDIA's libraries.
from onnxruntime.transformers.onnx_model import OnnxModel

PROVIDER = "CUDAExecutionProvider"


def read(folder: Path, role: str, count: int) -> list[np.ndarray]:
    files = (folder / f"test_data_set_0/{role}_{index}.pb" for index in range(count))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def to_half(source: Path, target: Path) -> Path:
    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=False)
    model.save_model_to_file(str(target), use_external_data_format=True)
    return target


def open_session(model: Path, precision: str, stream: int) -> onnxruntime.InferenceSession:
    """With its own CUDA graph, unless it leaves nodes on the CPU."""
    options = {
        "user_compute_stream": str(stream),
        "use_tf32": str(int(precision == "tf32")),
        "prefer_nhwc": str(int(precision != "f32")),
    }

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


def measure(folder: Path, precision: str, lock: Path) -> dict[str, object]:
    if PROVIDER not in onnxruntime.get_available_providers():
        sys.exit("this ONNX Runtime has no CUDA provider; install onnxruntime-gpu")
    with tempfile.TemporaryDirectory() as scratch, gpu_lock(lock, alone=False):
        model, stream = folder / "model.onnx", torch.cuda.Stream()
        if precision == "f16":
            model = to_half(model, Path(scratch, "model.onnx"))
        started = time.monotonic()
        session = open_session(model, precision, stream.cuda_stream)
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from export.py")
    parser.add_argument("precision", choices=["f16", "tf32", "f32"])
    parser.add_argument("lock", type=Path)
    print(json.dumps(measure(**vars(parser.parse_args()))))
