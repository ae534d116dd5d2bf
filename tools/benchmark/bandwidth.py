"""Times memory-bound kernels in f16, on operands far above the L2 cache, beside PyTorch's."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.parser
import torch
from dynamic import ONNXC
from peers import replay_ms
from torch import Tensor


@dataclass
class Kernel:
    name: str
    shapes: list[tuple[int, ...]]
    # ONNX's text form, from the inputs a, b and c to the output y.
    nodes: str
    peer: Callable[..., Tensor]


ROWS, WIDTH = 32768, 4096
MATRIX = (ROWS, WIDTH)
KERNELS = [
    Kernel(
        "gemv, weights [n][k]",
        [(1, WIDTH), (4 * ROWS, WIDTH)],
        "y = Gemm <transB = 1> (a, b)",
        lambda a, b: a @ b.T,
    ),
    Kernel(
        "gemv, weights [k][n]", [(1, WIDTH), (WIDTH, 4 * ROWS)], "y = MatMul (a, b)", torch.matmul
    ),
    Kernel(
        "gemv, 4 vectors",
        [(4, WIDTH), (4 * ROWS, WIDTH)],
        "y = Gemm <transB = 1> (a, b)",
        lambda a, b: a @ b.T,
    ),
    Kernel("elementwise", [MATRIX, MATRIX], "y = Add (a, b)", torch.add),
    Kernel("softmax", [MATRIX], "y = Softmax (a)", lambda a: a.softmax(-1)),
    Kernel(
        "layer norm",
        [MATRIX, (WIDTH,), (WIDTH,)],
        "y = LayerNormalization (a, b, c)",
        lambda a, b, c: torch.layer_norm(a, (WIDTH,), b, c),
    ),
    Kernel(
        "column reduction",
        [MATRIX],
        "axes = Constant <value_ints = [0]> () y = ReduceSum (a, axes)",
        lambda a: a.sum(0),
    ),
    Kernel("transpose", [MATRIX], "y = Transpose (a)", lambda a: a.T.contiguous()),
]


def peer_ms(work: Callable[..., Tensor], inputs: list[Tensor]) -> float:
    work(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work(*inputs)
    return replay_ms(graph)


def our_ms(kernel: Kernel, folder: Path) -> float:
    inputs = ", ".join(
        f"float16{list(shape)} {name}" for name, shape in zip("abc", kernel.shapes, strict=False)
    )
    text = (
        f'<ir_version: 10, opset_import: ["" : 20]> kernel ({inputs}) => (y) {{ {kernel.nodes} }}'
    )
    onnx.save(onnx.parser.parse_model(text), folder / "kernel.onnx")
    binary = folder / "kernel.bin"
    subprocess.run(
        [ONNXC, folder / "kernel.onnx", "-o", binary, "-q", "--precision", "f16"], check=True
    )
    timing = subprocess.run(
        [ONNXC, "bench", binary, "--json", "--seconds", "0.3"], check=True, stdout=subprocess.PIPE
    )
    return json.loads(timing.stdout)["median_ms"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    source = torch.randn(MATRIX, dtype=torch.float16, device="cuda")
    copy_rate = 2 * source.nbytes / peer_ms(torch.clone, [source]) / 1e9
    print(f"A device copy moves {copy_rate:.2f} TB/s on {torch.cuda.get_device_name()}.\n")
    print("| kernel | MB | TB/s | of a copy | PyTorch, TB/s |\n| --- | --- | --- | --- | --- |")
    for kernel in KERNELS:
        inputs = [torch.randn(shape, dtype=torch.float16, device="cuda") for shape in kernel.shapes]
        moved = sum(tensor.nbytes for tensor in [*inputs, kernel.peer(*inputs)])
        peer_rate = moved / peer_ms(kernel.peer, inputs) / 1e9
        with tempfile.TemporaryDirectory() as folder:
            rate = moved / our_ms(kernel, Path(folder)) / 1e9
        print(
            f"| {kernel.name} | {moved / 1e6:.0f} | {rate:.2f} | {rate / copy_rate:.0%} |",
            f"{peer_rate:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
