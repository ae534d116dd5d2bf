"""Models of any size, of the kinds whose compiles could grow faster than they do.

Each function gives a model and a list of inputs for it.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper
from support import Graph, normal, parse

Case = tuple[onnx.ModelProto, list[np.ndarray]]


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def wide(op: str, count: int, shapes: Sequence[list[int | str]], **attributes: int) -> Case:
    """One node of many inputs. They take turns with the shapes, and each has its own symbols."""
    g, arrays = Graph(), []
    for n in range(count):
        shape = shapes[n % len(shapes)]
        g.input("f4", [f"{size}{n}" if isinstance(size, str) else size for size in shape])
        length = n % 3 if op == "Concat" else 1 + n % 2 * 2
        arrays.append(
            normal(*[length if isinstance(size, str) else size for size in shape], seed=n)
        )
    return g.model([g.node(op, *[x.name for x in g.inputs], **attributes)]), arrays


def concat(count: int) -> Case:
    return wide("Concat", count, [[1, 8]], axis=0)


def concat_of_widths(count: int) -> Case:
    widths = np.random.default_rng(0).integers(1, 9, count)
    return wide("Concat", count, [[2, int(width)] for width in widths], axis=1)


def concat_of_lengths(count: int) -> Case:
    return wide("Concat", count, [["n", 8]], axis=0)


def total(count: int) -> Case:
    return wide("Sum", count, [[2, 8]])


def total_of_lengths(count: int) -> Case:
    return wide("Sum", count, [["n", 8]])


def appends(count: int) -> Case:
    g = Graph()
    y, *others = [g.input("f4", [f"n{n}", 4]) for n in range(count)]
    for x in others:
        y = g.node("Concat", y, x, axis=0)
    return g.model([y]), [normal(n % 3, 4, seed=n) for n in range(count)]


def split(count: int) -> Case:
    g = Graph()
    parts = [f"y{n}" for n in range(count)]
    x = g.input("f4", ["b", 4 * count])
    g.nodes.append(helper.make_node("Split", [x], parts, axis=1, num_outputs=count))
    return g.model(parts), [normal(3, 4 * count)]


def tables(count: int) -> Case:
    g = Graph()
    ids = g.input("i8", ["b", count])
    rows = [
        g.node("Gather", normal(5 + n % 7, 4, seed=n), g.node("Gather", ids, np.int64(n), axis=1))
        for n in range(count)
    ]
    y = g.node("MatMul", g.node("Concat", *rows, axis=1), normal(4 * count, 2))
    return g.model([y]), [np.random.default_rng(0).integers(-5, 5, (3, count))]


def towers(count: int) -> Case:
    """Each feature is a bag of its own length, and has a layer of its own."""
    g, rows = Graph(), []
    for n in range(count):
        bag = g.node("Gather", normal(5 + n, 8, seed=n), g.input("i8", ["b", f"n{n}"]))
        mean = g.node("ReduceMean", bag, ints(1), keepdims=0)
        rows.append(g.node("Relu", g.node("MatMul", mean, normal(8, 4, seed=n))))
    rng = np.random.default_rng(0)
    ids = [rng.integers(0, 5, (2, 1 + n % 3)) for n in range(count)]
    return g.model([g.node("Concat", *rows, axis=1)]), ids


def crops(count: int) -> Case:
    g = Graph()
    x, w = g.input("f4", ["b", 8, "h"]), g.weight(normal(8, 8, 3, scale=0.2))
    for _ in range(count):
        x = g.node("Slice", g.node("Conv", x, w, pads=[2, 2]), ints(1), ints(-2), ints(2))
    return g.model([x]), [normal(2, 8, count + 5)]


def resamplings(count: int) -> Case:
    """No size follows simply from the one before it."""
    g = Graph()
    x = g.input("f4", ["b", 2, "h"])
    for n in range(count):
        x = g.node(
            "Slice", g.node("Tile", x, ints(1, 1, 3)), ints(n % 3), ints(-1), ints(2), ints(2)
        )
        x = g.node("Sin", g.node("Slice", x, ints(1), ints(40 + n % 5), ints(2)))
    return g.model([x]), [normal(2, 2, 9)]


def size_arithmetic(count: int) -> Case:
    g = Graph()
    x = g.input("f4", ["h"])
    size = g.node("Shape", x)
    for n in range(count):
        third = g.node("Div", g.node("Sub", size, ints(7)), ints(3))
        size = g.node("Add", third, g.node("Mod", g.node("Mul", size, size), ints(11 + n % 5)))
    return g.model([g.node("Tile", x, g.node("Abs", size)), size]), [normal(5)]


def shuffles(count: int) -> Case:
    """Each transpose scrambles the index further."""
    g = Graph()
    x = g.input("f4", [6, 35])
    for n in range(count):
        x = g.node("Reshape", g.node("Transpose", x), ints(*[(10, 21), (14, 15), (6, 35)][n % 3]))
    return g.model([x]), [normal(6, 35)]


def shuffled_product(count: int) -> Case:
    """The same after a product, whose kernel could store each step."""
    g = Graph()
    x = g.node("MatMul", g.input("f4", [42, 3]), normal(3, 5))
    for n in range(count):
        x = g.node("Reshape", g.node("Transpose", x), ints(*[(10, 21), (14, 15), (6, 35)][n % 3]))
        x = g.node("Sin", x)
    return g.model([x]), [normal(42, 3)]


def reflections(count: int) -> Case:
    g = Graph()
    x = g.input("f4", ["b", "h"])
    for _ in range(count):
        x = g.node("Pad", x, ints(0, 1, 0, 2), mode="reflect")
    return g.model([x]), [normal(2, 5)]


def filters(count: int) -> Case:
    g = Graph()
    x = g.input("f4", ["n"])
    for _ in range(count):
        x = g.node("Sin", g.node("Compress", x, g.node("Greater", x, np.float32(-0.6)), axis=0))
    return g.model([x]), [normal(300)]


def nested_loops(depth: int, rounds: int = 4, grows: bool = False) -> Case:
    """With `grows`, the carried tensor gets longer, and each loop has a scan output too."""
    step = "Concat <axis = 0> (x{0}, one)" if grows else "Add (x{0}, one)"
    body = f"y{depth} = {step.format(depth)}"
    for n in reversed(range(depth)):
        scan, output, node = (
            (f", s{n}", f", t{n}", f"t{n} = Cast <to = 1> (i{n})") if grows else [""] * 3
        )
        body = f"""y{n}{scan} = Loop (rounds, "", x{n}) <body = b{n} (int64 i{n}, bool c{n},
            float[?] x{n + 1}) => (k{n}, y{n + 1}{output}) {{
              k{n} = Identity (c{n}) {node} {body} }}>"""
    text = f"g (float[4] x0) => (y0) {{ {body} }}"
    return parse(text, rounds=np.int64(rounds), one=np.ones(1, "f4")), [normal(4)]


class Network(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.image = self.input("f4", ["N", 3, "H", "W"])
        self.channels = {self.image: 3}

    def node(self, op: str, *inputs: str | np.ndarray | np.generic, **attributes: object) -> str:
        name: str = super().node(op, *inputs, **attributes)
        self.channels[name] = self.channels.get(str(inputs[0]), 0)
        return name

    def conv(self, x: str, channels: int, size: int = 1, stride: int = 1, **given: object) -> str:
        depth = 1 if "group" in given else self.channels[x]
        scale = (1.5 / depth / size**2) ** 0.5
        weight = normal(channels, depth, size, size, seed=len(self.nodes), scale=scale)
        attributes = {"strides": [stride] * 2, "pads": [size // 2] * 4} | given
        y = self.node("Conv", x, weight, normal(channels, scale=0.1), **attributes)
        self.channels[y] = channels
        return y

    def up(self, x: str, channels: int) -> str:
        weight = normal(self.channels[x], channels, 2, 2, scale=self.channels[x] ** -0.5)
        y = self.node("ConvTranspose", x, weight, strides=[2, 2])
        self.channels[y] = channels
        return y

    def join(self, *parts: str) -> str:
        y = self.node("Concat", *parts, axis=1)
        self.channels[y] = sum(self.channels[part] for part in parts)
        return y

    def relu6(self, x: str) -> str:
        return self.node("Clip", x, np.float32(0), np.float32(6))

    def inverted_residual(self, x: str, expansion: int, channels: int, stride: int) -> str:
        hidden = self.channels[x] * expansion
        y = self.relu6(self.conv(x, hidden)) if expansion > 1 else x
        y = self.conv(self.relu6(self.conv(y, hidden, 3, stride, group=hidden)), channels)
        return self.node("Add", x, y) if stride == 1 and channels == self.channels[x] else y

    def upsample(self, x: str, scale: int) -> str:
        scales = np.array([1, 1, scale, scale], "f4")
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.node("Resize", x, "", scales, **modes)


MOBILENET_V2 = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1),
                (6, 160, 3, 2), (6, 320, 1, 1)]  # fmt: skip


def mobilenet(stages: int = 7) -> Case:
    g = Network()
    x = g.relu6(g.conv(g.image, 32, 3, 2))
    for expansion, channels, repeats, stride in MOBILENET_V2[:stages]:
        for n in range(repeats):
            x = g.inverted_residual(x, expansion, channels, 1 if n else stride)
    x = g.node("Flatten", g.node("GlobalAveragePool", g.relu6(g.conv(x, 1280))))
    return g.model([g.node("MatMul", x, normal(1280, 16, scale=0.03))]), [normal(2, 3, 45, 38)]


def text_detector(levels: int = 4) -> Case:
    """Strided stages, a feature pyramid, and transposed convolutions back to the image's size."""
    g = Network()
    x, features = g.node("HardSwish", g.conv(g.image, 8, 3, 2)), []
    for level in range(levels):
        x = g.inverted_residual(g.inverted_residual(x, 3, 16 + 8 * level, 2), 3, 16 + 8 * level, 1)
        gate = g.node("HardSigmoid", g.conv(g.node("GlobalAveragePool", x), g.channels[x]))
        features.append(g.conv(x := g.node("Mul", x, gate), 32))
    for level in reversed(range(levels - 1)):
        features[level] = g.node("Add", features[level], g.upsample(features[level + 1], 2))
    heads = [g.conv(x, 8, 3) for x in features]
    x = g.join(*[g.upsample(x, 2**level) if level else x for level, x in enumerate(heads)])
    x = g.up(g.node("Relu", g.up(g.node("Relu", g.conv(x, 8, 3)), 8)), 1)
    return g.model([g.node("Sigmoid", x)]), [normal(2, 3, 64, 96)]


def unet(levels: int = 4) -> Case:
    """Its convolutions have no padding, so each skip connection is cropped around its centre."""
    g = Network()

    def block(x: str, channels: int) -> str:
        for _ in range(2):
            x = g.node("Relu", g.conv(x, channels, 3, pads=[0] * 4))
        return x

    x, skips = g.image, []
    for level in range(levels):
        skips.append(block(x, 8 << level))
        x = g.node("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = block(x, 8 << levels)
    for skip in reversed(skips):
        x = g.up(x, g.channels[skip])
        small, large = g.node("Shape", x, start=2), g.node("Shape", skip, start=2)
        start = g.node("Div", g.node("Sub", large, small), ints(2))
        crop = g.node("Slice", skip, start, g.node("Add", start, small), ints(2, 3))
        x = block(g.join(crop, x), g.channels[skip])
    side = 12 << levels
    return g.model([g.conv(x, 2)]), [normal(1, 3, side + 3, side + 10)]
