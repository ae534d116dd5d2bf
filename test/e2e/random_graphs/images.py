"""Convolutions and pools."""

from math import prod
from typing import Any

import numpy as np

from random_graphs.builder import SIZES, Dynamic, RandomGraph, Shape, Size, Value, pattern

HEIGHT, WIDTH = Dynamic((16, 7, 22, 3)), Dynamic((12, 19, 5, 4))


def halved(size: Size) -> Size:
    return Dynamic(tuple(map(halved, size.sizes))) if isinstance(size, Dynamic) else (size + 1) // 2


def window(g: RandomGraph, x: Value) -> tuple[dict[str, Any], Shape]:
    """Attributes, and the spatial sizes that they give."""
    g.forbid_empty(x.shape[1:])  # A window must fit in its input.
    kernel = [g.pick(1, 3) for _ in x.shape[2:]]
    strides = [g.pick(1, 1, 2) for _ in x.shape[2:]]
    sizes = [n if s == 1 else halved(n) for n, s in zip(x.shape[2:], strides, strict=True)]
    return {"kernel_shape": kernel, "strides": strides, "pads": [k // 2 for k in kernel] * 2}, sizes


def filters(g: RandomGraph, *shape: int) -> np.ndarray:
    return g.normal(shape, prod(shape[1:]) ** -0.5)


@pattern(3)
def conv(g: RandomGraph, x: Value) -> Value | None:
    if len(x.shape) < 3 or not x.is_fixed(1):
        return None
    attributes, sizes = window(g, x)
    groups = g.pick(1, 1, 1, x.shape[1])
    channels = groups if groups > 1 else g.pick(*SIZES)
    weight = filters(g, channels, x.shape[1] // groups, *attributes["kernel_shape"])
    weights = [weight, g.normal([channels])][: g.pick(1, 2)]
    y = g.add([x.shape[0], channels, *sizes], "Conv", x, *weights, group=groups, **attributes)
    if g.chance(0.7):
        return y
    statistics = [g.normal([channels]) for _ in range(3)]
    variance = g.constant(g.rng.uniform(0.5, 2, channels))
    return g.add(y.shape, "BatchNormalization", y, *statistics, variance)


@pattern()
def stem(g: RandomGraph, x: Value) -> Value:
    """A network's first layer, with a stride over few channels. The image's size may vary."""
    sizes = [HEIGHT, WIDTH] if g.is_dynamic else [g.pick(8, 15, 20), g.pick(9, 16)]
    image = g.new_input([g.pick(1, 2), g.pick(1, 3, 3), *sizes])
    channels, taps = g.pick(8, 16), g.pick(3, 3, 5, 7)
    shape = [image.shape[0], channels, *map(halved, sizes)]
    weight = filters(g, channels, image.shape[1], taps, taps)
    y = g.add(shape, "Conv", image, weight, strides=[2, 2], pads=[taps // 2] * 4)
    return g.add(shape, "Clip", y, 0.0, 6.0) if g.chance(0.5) else y


@pattern(0.5)
def padded_conv(g: RandomGraph, x: Value) -> Value | None:
    """Only zeros, on spatial axes, may move into the convolution."""
    if len(x.shape) < 3 or not x.is_fixed(1):
        return None
    g.forbid_empty(x.shape[1:])
    low, more = [g.pick(0, 1, 2) for _ in x.shape[2:]], g.pick(0, 0, 0, 1)
    pads = [0, more, *low, 0, 0, *(2 - n for n in low)]
    mode = g.pick("constant", "constant", "edge")
    padded = g.node("Pad", x, pads, g.pick(0.0, 0.0, 0.5), mode=mode)
    weight = filters(g, g.pick(1, 8), x.shape[1] + more, *[3] * len(low))
    return g.add([x.shape[0], len(weight), *x.shape[2:]], "Conv", padded, weight)


@pattern()
def pool(g: RandomGraph, x: Value) -> Value | None:
    if len(x.shape) < 3:
        return None
    attributes, sizes = window(g, x)
    if g.chance(0.2):
        return g.add([*x.shape[:2], *[1] * len(sizes)], "GlobalAveragePool", x)
    return g.add([*x.shape[:2], *sizes], g.pick("MaxPool", "AveragePool"), x, **attributes)


@pattern(0.7)
def padded_pool(g: RandomGraph, x: Value) -> Value | None:
    """A pool skips its own padding, which few fills are the same as."""
    if len(x.shape) < 3:
        return None
    g.forbid_empty(x.shape[1:])
    op, fill = g.pick(
        *(("MaxPool", fill) for fill in (0.0, 0.0, 0.5, -np.inf)),
        *(("AveragePool", fill) for fill in (0.0, 0.5)),
    )
    low = [g.pick(0, 1, 2) for _ in x.shape[2:]]
    pads = [0, 0, *low, 0, 0, *(2 - n for n in low)]
    padded = g.node("Pad", g.node(g.pick("Relu", "Neg"), x), pads, fill)
    return g.add(x.shape, op, padded, kernel_shape=[3] * len(low))


@pattern(0.5)
def upsample(g: RandomGraph, x: Value) -> Value | None:
    if len(x.shape) != 4:
        return None
    g.forbid_empty(x.shape)
    sizes = [
        Dynamic(tuple(2 * n for n in size.sizes)) if isinstance(size, Dynamic) else 2 * size
        for size in x.shape[2:]
    ]
    return g.add([*x.shape[:2], *sizes], "Resize", x, "", np.float32([1, 1, 2, 2]))
