"""Products, convolutions and attention in every number format, drawn by seed for fit_costs.py."""

import random
from dataclasses import dataclass, field

import numpy as np
import onnx

F16 = ("--precision", "f16", "--io", "f16")
FLAGS = {"f16": F16, "f32": (), "tf32": ("--precision", "tf32"), "int8": F16, "w4": F16}
WIDTHS = (64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192)
CHANNELS = (16, 24, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256, 384, 512, 1024, 2048)
MOST_PRODUCTS, MOST_WEIGHTS, MOST_RESULTS = 4e10, 2e7, 6e7
EPILOGUES = {
    "none": "e = Identity (p)",
    "relu": "a = Add (p, bias) e = Relu (a)",
    "gelu": "a = Add (p, bias) e = Gelu (a)",
    "residual": "a = Add (p, bias) d = Add (a, other) e = Relu (d)",
}
NOISE = np.random.default_rng(0).standard_normal(1_000_003, dtype=np.float32)


def noise(shape: tuple[int, ...], scale: float = 1) -> np.ndarray:
    return np.resize(NOISE * np.float32(scale), shape)


@dataclass
class Layer:
    kind: str
    number_format: str
    inputs: dict[str, tuple[int, ...]]
    result: tuple[int, ...]
    terms: int
    body: str = ""
    weights: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def dtype(self) -> str:
        return {"int8": "int8", "f32": "float32", "tf32": "float32"}.get(self.number_format, "half")

    @property
    def products(self) -> int:
        return int(np.prod(self.result)) * self.terms

    def is_moderate(self) -> bool:
        most = MOST_PRODUCTS / (4 if self.dtype == "float32" else 1)
        return 2e7 < self.products < most and int(np.prod(self.result)) < MOST_RESULTS

    def model(self) -> onnx.ModelProto:
        element = "int8" if self.number_format == "int8" else "float"
        inputs = ", ".join(f"{element}{list(shape)} {name}" for name, shape in self.inputs.items())
        header = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]>'
        model = onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ {self.body} }}")
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(value, name) for name, value in self.weights.items()
        )
        return model

    def finish(self, product: str, shape: tuple[int, ...], epilogue: str) -> "Layer":
        """`product` makes p of `first` and a weight w of that shape."""
        self.weights["bias"] = noise(self.result[-1:])
        self.inputs |= {"r": self.result} if epilogue == "residual" else {}
        read, write = "Identity ({})", "Identity (e)"
        if self.number_format == "int8":
            read, write = "DequantizeLinear ({}, s)", "QuantizeLinear (e, s, z)"
            product = f"w = DequantizeLinear (codes, t) {product}"
            self.weights |= {"codes": noise(shape, 30).astype(np.int8), "z": np.array(0, np.int8)}
            self.weights |= {"s": np.array(0.03, "f"), "t": np.array(self.terms**-0.5 / 30, "f")}
        elif self.number_format != "w4":
            self.weights["w"] = noise(shape, self.terms**-0.5)
        other = f"other = {read.format('r')}" if "r" in self.inputs else ""
        self.body = (
            f"first = {read.format('x')} {other} {product} {EPILOGUES[epilogue]} y = {write}"
        )
        return self


def matmul(rng: random.Random) -> Layer | None:
    number_format = rng.choice(["f16"] * 3 + ["f32", "tf32", "int8", "int8", "w4", "w4"])
    rows = rng.choice((16, 32, 64, 128, 197, 384, 512, 1024, 1500, 2048, 4096, 6304, 16384))
    terms, columns = rng.choices(WIDTHS[8:] if number_format == "w4" else WIDTHS, k=2)
    layer = Layer("matmul", number_format, {"x": (rows, terms)}, (rows, columns), terms)
    if terms * columns > MOST_WEIGHTS or not layer.is_moderate():
        return None
    product = "p = MatMul (first, w)"
    if number_format == "w4":
        block = rng.choice((32, 128))
        sizes = f"K = {terms}, N = {columns}, bits = 4, block_size = {block}"
        product = f"p = com.microsoft.MatMulNBits <{sizes}> (first, codes, scales)"
        layer.weights["codes"] = noise((columns, terms // block, block // 2), 1e4).astype(np.int32)
        layer.weights["codes"] = layer.weights["codes"].astype(np.uint8)
        layer.weights["scales"] = noise((columns * terms // block,), 0.01)
    elif number_format == "f16" and rng.random() < 0.25:
        product = "g = MatMul (first, w) u = MatMul (first, up) h = Gelu (g) p = Mul (h, u)"
        layer.kind, layer.weights["up"] = "gate", -noise((terms, columns), terms**-0.5)
        return layer.finish(product, (terms, columns), "none")
    return layer.finish(product, (terms, columns), rng.choice(list(EPILOGUES)))


def convolution(rng: random.Random) -> Layer | None:
    number_format = rng.choice(["f16"] * 3 + ["f32", "int8", "int8"])
    batch, size = rng.choice((1, 1, 4, 16, 64)), rng.choice((7, 14, 20, 28, 56, 80, 112, 256))
    given, made = rng.choices(CHANNELS, k=2)
    taps, stride = rng.choice((1, 3)), rng.choice((1, 1, 1, 2))
    result = (batch, -(-size // stride), -(-size // stride), made)
    inputs: dict[str, tuple[int, ...]] = {"x": (batch, size, size, given)}
    layer = Layer("convolution", number_format, inputs, result, given * taps * taps)
    if not layer.is_moderate() or max(given, made) > 8 * min(given, made) or given * size > 2**15:
        return None
    product = f"""image = Transpose <perm = [0, 3, 1, 2]> (first)
      c = Conv <pads = {[taps // 2] * 4}, strides = {[stride] * 2}> (image, w)
      p = Transpose <perm = [0, 2, 3, 1]> (c)"""
    return layer.finish(product, (made, given, taps, taps), rng.choice(list(EPILOGUES)))


def attention(rng: random.Random) -> Layer | None:
    batch, heads = rng.choice((1, 2, 8, 32)), rng.choice((6, 8, 12, 16))
    length, size = rng.choice((128, 197, 512, 1024, 1500, 4096)), rng.choice((40, 64, 64, 80, 128))
    shape = (batch, length, heads * size)
    layer = Layer("attention", "f16", dict.fromkeys("qkv", shape), shape, 2 * length)
    layer.body = f"y = Attention <q_num_heads = {heads}, kv_num_heads = {heads}> (q, k, v)"
    return layer if layer.is_moderate() else None


def draw(seed: int) -> Layer:
    rng = random.Random(seed)
    kinds = [matmul, convolution] * 5 + [attention]
    while not (layer := kinds[seed % len(kinds)](rng)):
        pass
    return layer
