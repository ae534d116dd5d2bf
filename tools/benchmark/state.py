"""Times a decoding step's attention over caches that are updated in place, in f16.

The layers are GroupQueryAttention with llama1b's heads. The rate counts only the live keys.
"""

import onnx
import onnx.parser
import onnxc
import torch
from peers import replay_ms

LAYERS, HEADS, KEY_HEADS, WIDTH = 4, 32, 8, 64
# The batch, and its shortest and longest row.
CASES = [(1, 256, 256), (1, 4000, 4000), (32, 100, 4000)]
ROOMS = [4096, 40960]


def build(batch: int, room: int) -> onnxc.Model:
    """Each layer's result is the next one's query, as in a decoder."""
    cache = f"float16[{batch}, {KEY_HEADS}, {room}, {WIDTH}]"
    layers = range(LAYERS)
    inputs = "".join(f", {cache} past_k{i}, {cache} past_v{i}" for i in layers)
    outputs = "".join(f", present_k{i}, present_v{i}" for i in layers)
    nodes = "".join(
        f"""q{i + 1}, present_k{i}, present_v{i} = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}>
            (q{i}, new, new, past_k{i}, past_v{i}, last, total) """
        for i in layers
    )
    text = f"""<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
        step (float16[{batch}, 1, {HEADS * WIDTH}] q0, float16[{batch}, 1, {KEY_HEADS * WIDTH}] new,
              int32[{batch}] last, int32 total{inputs}) => (q{LAYERS}{outputs}) {{ {nodes} }}"""
    return onnxc.compile(onnx.parser.parse_model(text), alias="auto")


def microseconds(model: onnxc.Model, lengths: torch.Tensor) -> float:
    inputs = {
        port.name: torch.randn(port.shape, dtype=torch.half, device="cuda") for port in model.inputs
    }
    inputs |= {"last": lengths - 1, "total": lengths.max()}
    out = [torch.empty_like(inputs["q0"]), *list(inputs.values())[4:]]
    model.run(inputs, out)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model.run(inputs, out)
    return replay_ms(graph.replay) * 1000 / LAYERS


def main() -> None:
    print("| batch | lengths | buffer | µs a layer | TB/s |\n" + "| --- " * 5 + "|")
    for batch, least, most in CASES:
        lengths = torch.linspace(least, most, batch, device="cuda").int()
        for room in ROOMS:
            time = microseconds(build(batch, room), lengths)
            rate = int(lengths.sum()) * KEY_HEADS * WIDTH * 4 / time / 1e6
            print(f"| {batch} | {least} to {most} | {room} | {time:.1f} | {rate:.2f} |", flush=True)


if __name__ == "__main__":
    main()
