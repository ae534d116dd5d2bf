"""Threads share one model over many runs of mixed shapes. Checks each result, and prints memory."""

import argparse
import ctypes
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from capi import Context, Model
from dynamic import build, memory_mb

# A cuDNN and a cuBLASLt call, generated attention and reductions, and branches on two streams.
MODEL = """<ir_version: 10, opset_import: ["" : 20]>
mixed (float[batch, length, 64] x) => (y) {
  rows = Reshape (x, images)
  convolved = Conv <pads = [1, 1, 1, 1]> (rows, filter)
  shape = Shape (x)
  local = Reshape (convolved, shape)
  query = MatMul (x, weight)
  keys = Transpose <perm = [0, 2, 1]> (x)
  scores = MatMul (query, keys)
  shares = Softmax (scores)
  mixed = MatMul (shares, x)
  sum = Add (mixed, local)
  y = LayerNormalization (sum, scale)
}"""
MAX_BATCH, MAX_LENGTH, SHAPES, ROUNDS = 4, 96, 80, 5
NON_BLOCKING = 1


def write_model(folder: Path) -> Path:
    model, random = onnx.parser.parse_model(MODEL), np.random.default_rng(0)
    shapes = {"filter": (16, 16, 3, 3), "weight": (64, 64), "scale": (64,)}
    weights = {name: random.normal(0, 0.05, shape).astype("f4") for name, shape in shapes.items()}
    for name, array in (weights | {"images": np.array([-1, 16, 2, 2])}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def make_cases(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Inputs, with ONNX Runtime's results. There are more shapes than a context keeps graphs."""
    session, random = onnxruntime.InferenceSession(path), np.random.default_rng(1)
    sizes = random.integers(1, [MAX_BATCH + 1, MAX_LENGTH + 1], (SHAPES, 2))
    inputs = [random.normal(size=(*size, 64)).astype("f2") for size in sizes]
    return [(x, session.run(None, {"x": x.astype("f4")})[0]) for x in inputs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--runs", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        cases = make_cases(write_model(Path(scratch)))
        model = Model(build(Path(scratch), "load", "--prefer-libraries"))
    cuda, primary = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(primary), model.device.id)
    cuda.cuCtxSetCurrent(primary)
    inputs = [model.upload(x) for x, _ in cases]

    class Worker:
        def __init__(self, seed: int) -> None:
            self.context, self.random = Context(model), np.random.default_rng(seed)
            self.output = model.empty((MAX_BATCH, MAX_LENGTH, 64), np.float16)
            stream = ctypes.c_void_p()
            cuda.cuStreamCreate(ctypes.byref(stream), NON_BLOCKING)
            self.stream = stream.value or 0

        def count_wrong(self) -> int:
            wrong = 0
            for case in self.random.integers(
                SHAPES, size=options.runs // options.threads // ROUNDS
            ):
                y, expected = self.output.start(*inputs[case].shape), cases[case][1]
                self.context.run([inputs[case]], [y], self.stream)
                model.synchronize(self.stream)
                result = y.read()
                if (bits := result.tobytes()) != checked.get(case):
                    is_first = checked.setdefault(case, bits) == bits
                    wrong += not (is_first and np.allclose(result, expected, atol=2e-3))
            return wrong

    # A shape's first result is compared with the reference, and each later one with that.
    checked: dict[int, bytes] = {}
    workers, started, wrong = list(map(Worker, range(options.threads))), time.monotonic(), 0
    with ThreadPoolExecutor(options.threads) as pool:
        for done in range(1, ROUNDS + 1):
            wrong += sum(pool.map(Worker.count_wrong, workers))
            print(
                f"{options.runs * done // ROUNDS} runs in {time.monotonic() - started:.0f} s:",
                f"{wrong} wrong, MB in use {memory_mb()}",
                flush=True,
            )
    raise SystemExit(wrong > 0)


if __name__ == "__main__":
    main()
