"""Measures the compiler's time and memory on long graphs, and on a model with 5 GB of weights."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from dynamic import ONNXC
from onnx import helper, numpy_helper

FLOAT = onnx.TensorProto.FLOAT


def write_layers(folder: Path, layers: int, width: int) -> None:
    """A test folder of residual layers, four nodes each, with the weights as external data."""
    random = np.random.default_rng(0)
    first = random.standard_normal((1, width), np.float32)
    x: np.ndarray = first
    base = (random.random((width, width), np.float32) - 0.5) * np.float32(width**-0.5)
    nodes, weights = [], []
    with (folder / "weights").open("wb") as file:
        for n in range(layers):
            weight, scale = np.roll(base, n * 7 + 1), np.array(0.5 / layers, np.float32)
            x = x + np.tanh(x @ weight) * scale
            tensor = onnx.TensorProto(name=f"w{n}", data_type=FLOAT, dims=weight.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            weight.tofile(file)
            weights += [tensor, numpy_helper.from_array(scale, f"s{n}")]
            nodes += [
                helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"p{n}"]),
                helper.make_node("Tanh", [f"p{n}"], [f"t{n}"]),
                helper.make_node("Mul", [f"t{n}", f"s{n}"], [f"u{n}"]),
                helper.make_node("Add", [f"x{n}", f"u{n}"], [f"x{n + 1}"]),
            ]
    ends = ([helper.make_tensor_value_info(f"x{n}", FLOAT, x.shape)] for n in (0, layers))
    graph = helper.make_graph(nodes, "layers", next(ends), next(ends), weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "test_data_set_0").mkdir()
    for name, array in ("input", first), ("output", x):
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"test_data_set_0/{name}_0.pb")


def measure(layers: int, width: int, verify: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_layers(folder := Path(scratch), layers, width)
        started = time.monotonic()
        command = [ONNXC, folder / "model.onnx", "-o", folder / "model.bin", "--target", "sm_90"]
        _, status, usage = os.wait4(subprocess.Popen([*map(str, command), "-q"]).pid, 0)
        if status != 0:
            raise SystemExit("the compiler failed")
        print(
            f"{4 * layers} nodes, {(folder / 'weights').stat().st_size / 1e6:.0f} MB of weights:",
            f"{time.monotonic() - started:.1f} s, {usage.ru_maxrss * 1024 / 1e6:.0f} MB at most",
            flush=True,
        )
        if verify:
            subprocess.run([ONNXC, "verify", folder / "model.bin", folder], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verify", action="store_true", help="also run each model on the GPU")
    arguments = parser.parse_args()
    for size in (500, 32), (1500, 32), (5000, 32), (75, 4096):
        measure(*size, arguments.verify)
