"""Positions, which need more digits than a narrow format has: each is a large part and a small."""

import numpy as np

from random_graphs.builder import Dynamic, RandomGraph, Shape, Value, pattern

BOXES = Dynamic((40, 5, 23, 1))


def predicted(g: RandomGraph, shape: Shape) -> str:
    """A layer's float32 result, from -1 to 1."""
    y = g.node("MatMul", g.new_input([*shape[:-1], 8], g.normal), g.normal([8, shape[-1]], 0.35))
    y = g.node("Tanh", y) if g.chance(0.5) else g.node("Clip", y, -1.0, 1.0)
    return y if g.dtype == np.float32 else g.cast(y, np.float32)


@pattern(0.4)
def suppression(g: RandomGraph, x: Value) -> Value:
    """torchvision's `batched_nms` moves each class's boxes far from the others'."""
    count, is_centred = BOXES if g.is_dynamic else g.pick(12, 50), g.pick(0, 0, 1)
    base = np.float32([20, 20, 30, 30] if is_centred else [10, 10, 40, 40])
    boxes = g.node("Add", g.node("Mul", predicted(g, [count, 4]), np.float32(9)), base)
    labels = g.new_input([count, 1], lambda sizes: g.rng.choice([0, 3, 7, 79], sizes), np.int64)
    apart = np.float32([1, 1, 0, 0] if is_centred else 1) * np.float32(g.pick(641, 7680))
    boxes = g.node("Add", boxes, g.node("Mul", g.cast(labels, np.float32), apart))
    scores = g.new_input([1, g.pick(1, 1, 2), count], g.rng.random, np.float32).name
    if g.chance(0.5):
        scores = g.node("Mul", scores, np.float32(0.9))
    limits = [[g.pick(5, 2**63 - 1)], np.float32([0.45]), np.float32([0.2])][: g.pick(2, 3)]
    boxes = g.node("Unsqueeze", boxes, [0])
    g.output(g.node("NonMaxSuppression", boxes, scores, *limits, center_point_box=is_centred))
    return x


@pattern(0.7)
def warp(g: RandomGraph, x: Value) -> Value:
    """A ramp plus a flow of about a pixel, over a wide image."""
    height, width = g.pick((2, 640), (1, 1920), (12, 20))
    image = g.new_input([1, 2, height, width], g.normal)
    ramp = np.stack(np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), -1)
    flow = g.node("Mul", predicted(g, [1, height, width, 2]), np.float32([2 / width, 1 / height]))
    grid = g.node("Add", *g.either_way(flow, ramp.astype("f4")))
    modes = {"align_corners": g.pick(0, 1), "padding_mode": g.pick("zeros", "border")}
    g.output((y := g.add(image.shape, "GridSample", image, grid, **modes)).name)
    return g.pick(x, y)


@pattern(0.5)
def regions(g: RandomGraph, x: Value) -> Value | None:
    """Anchors plus predicted offsets. ONNX gives the boxes the image's type."""
    if g.dtype != np.float32:
        return None
    width, scale, count = g.pick(40, 1200), g.pick(1.0, 0.25), g.pick(1, 6)
    image = g.new_input([2, 2, 8, width], g.normal)
    left = g.rng.uniform(2, width - 12, (count, 1))
    anchors = g.constant((left * [1, 0, 1, 0] + [0, 2, 8, 6]) / scale)
    boxes = g.node("Add", anchors, predicted(g, [count, 4]))
    sizes = {"output_height": 2, "output_width": 3, "sampling_ratio": g.pick(1, 2)}
    owners = g.rng.integers(2, size=count)
    y = g.add([count, 2, 2, 3], "RoiAlign", image, boxes, owners, spatial_scale=scale, **sizes)
    g.output(y.name)
    return y


@pattern(0.5)
def rotary(g: RandomGraph, x: Value) -> Value | None:
    """Angles from positions late in a long text."""
    if len(x.shape) < 2 or not x.is_fixed(-1):
        return None
    past = g.new_input([], lambda _: g.rng.integers(3000, 9000), np.int64)
    places = g.node("Unsqueeze", g.node("Add", g.positions(x, -2), past), [1])
    rates = np.float32(1e4 ** -np.linspace(0, 1, x.shape[-1]))
    waves = g.node(g.pick("Sin", "Cos"), g.node("Mul", g.cast(places, np.float32), rates))
    return g.add(x.shape, "Mul", x, waves if g.dtype == np.float32 else g.cast(waves))


@pattern(0.5)
def float_positions(g: RandomGraph, x: Value) -> Value | None:
    """Positions are compared with a length that is a float."""
    if not x.shape:
        return None
    first = g.pick(3000, 40_000, 100_000)
    places = g.cast(g.node("Add", g.positions(x), first), np.float32)
    length = np.float32(first + 2.5)
    limit = g.pick(length, g.new_input([], lambda _: length, np.float32))
    g.output(is_early := g.node("Less", places, limit))
    return g.add(x.shape, "Where", is_early, x, 0.0)


@pattern(0.5)
def bucket(g: RandomGraph, x: Value) -> Value:
    """A float becomes an index."""
    place = g.node("Mul", g.node("Sigmoid", x), g.pick(3.0, 7.0))
    g.output(g.cast(g.node(g.pick("Floor", "Round", "Identity"), place), np.int64))
    return x
