"""Measures how the time and memory of sorts, scans and transforms grow with the length of a row."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import onnx
import onnx.parser
from dynamic import ONNXC

# ONNX's text form, from x, of `n` elements, to y.
MODELS = {
    "top 10": "k = Constant <value_ints = [10]> () y, at = TopK <axis = 1> (x, k)",
    "sort": "k = Constant <value_ints = [{n}]> () y, at = TopK <axis = 1> (x, k)",
    "Unique": "y, at, back, counts = Unique (x)",
    "CumSum": "axis = Constant <value_int = 1> () y = CumSum (x, axis)",
    "DFT": "y = DFT (x)",
}
LENGTHS = [10_000, 100_000, 1_000_000]


def measure(nodes: str, length: int, flags: list[str]) -> tuple[float, int]:
    """Microseconds, and the bytes of weights, arena and workspace."""
    text = f"""<ir_version: 10, opset_import: ["" : 20]>
        row (float[1, {length}, 1] x) => (y) {{ {nodes.format(n=length)} }}"""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(text), model := Path(folder) / "row.onnx")
        command = [str(ONNXC), "bench", str(model), "--json", "-q", "--seconds", "0.1", *flags]
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    used = sum(result[f"{part}_bytes"] for part in ("weight", "arena", "workspace"))
    return result["median_ms"] * 1000, used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to onnxc.")
    parser.add_argument("--lengths", type=int, nargs="+", default=LENGTHS)
    arguments, flags = parser.parse_known_args()
    print("| operator | length | µs | MB |\n| --- | --- | --- | --- |")
    for name, nodes in MODELS.items():
        for length in arguments.lengths:
            time, used = measure(nodes, length, flags)
            print(f"| {name} | {length:,} | {time:.1f} | {used / 1e6:.3f} |", flush=True)


if __name__ == "__main__":
    main()
