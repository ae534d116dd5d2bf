"""Constants that are too small, too large or too precise for a narrow format."""

import numpy as np

from random_graphs.builder import RandomGraph, Value, pattern
from random_graphs.images import filters


def tiny(g: RandomGraph, x: Value) -> np.ndarray:
    """One number, or one for each column."""
    size = 1e-4 if g.dtype == np.float16 else g.pick(1e-7, 1e-9, 1e-12, 1e-20)
    return g.constant(
        size * g.rng.uniform(1, 2, x.shape[-1:] if x.is_fixed(-1) else g.pick([], [1]))
    )


@pattern()
def epsilon(g: RandomGraph, x: Value) -> Value:
    """Guards a logarithm or a quotient against zeros."""
    positive = g.node("Relu", x)
    guarded = g.node(g.pick("Add", "Max"), *g.either_way(positive, tiny(g, x)))
    if g.chance(0.5):
        y = g.add(x.shape, "Div", positive, guarded)
    else:
        y = g.add(x.shape, "Mul", g.node("Log", guarded), 0.1)
    g.output(y.name)
    return y


@pattern(0.5)
def tiny_threshold(g: RandomGraph, x: Value) -> Value:
    g.output(is_zero := g.node("Less", g.node("Relu", x), tiny(g, x)))
    return g.add(x.shape, "Where", is_zero, 1.0, x)


@pattern(0.7)
def standardize(g: RandomGraph, x: Value) -> Value | None:
    """A measurement whose mean is far larger than its spread."""
    if g.dtype != np.float32 or not x.is_fixed(-1):
        return None
    mean = g.constant(g.pick(2e3, 1e5) * g.rng.uniform(1, 1.1, g.pick(x.shape[-1:], [])))
    raw = g.new_input(x.shape, lambda sizes: mean + 3 * g.normal(sizes))
    centred = g.node(*g.pick(("Sub", raw, mean), ("Add", raw, -mean)))
    g.output((y := g.add(x.shape, "Div", centred, 3.0)).name)
    return y


@pattern()
def extreme_scale(g: RandomGraph, x: Value) -> Value | None:
    """Every result fits f16, but the weights do not, or would not with the scale in them."""
    if len(x.shape) < 2:
        return None
    size, weight, scale = g.pick((2e3, 1e-2, 1 / 60_000), (2e-3, 20, 1e4), (2e4, 1e-6, 50.0))
    y = g.node("Mul", g.node("Tanh", x), size)
    if len(x.shape) > 2 and x.is_fixed(1) and g.chance(0.5):
        g.forbid_empty(x.shape[1:])
        w = filters(g, 8, x.shape[1], *[1] * len(x.shape[2:]))
        y = g.add([x.shape[0], 8, *x.shape[2:]], "Conv", y, g.constant(w * weight))
    elif x.is_fixed(-1):
        w = g.normal([x.shape[-1], 16], weight * x.shape[-1] ** -0.5)
        y = g.add([*x.shape[:-1], 16], "MatMul", y, w)
    else:
        return None
    g.output(scaled := g.node(*g.pick(("Mul", y, scale), ("Div", y, 1 / scale))))
    return x if g.chance(0.5) else g.add(y.shape, "Mul", scaled, 1 / (size * weight * scale))


@pattern(0.5)
def round_by_shift(g: RandomGraph, x: Value) -> Value | None:
    """At 1.5 * 2^23, float32 holds only integers."""
    if g.dtype != np.float32:
        return None
    shift = 1.5 * 2**23
    g.output((y := g.add(x.shape, "Sub", g.node("Add", x, shift), shift)).name)
    return y


@pattern(0.3)
def open_clip(g: RandomGraph, x: Value) -> Value:
    """Exporters spell a missing bound as the largest float."""
    most = 65504.0 if g.dtype == np.float16 else 3e38
    return g.add(x.shape, "Clip", x, *g.pick((-most, 0.5), (-0.5, most), (-most, most)))
