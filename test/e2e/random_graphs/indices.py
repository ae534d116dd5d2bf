"""Heads that find a value's largest elements, and compare it with them."""

import numpy as np

from random_graphs.builder import (
    LENGTH,
    Dynamic,
    RandomGraph,
    Size,
    Value,
    largest,
    pattern,
    smallest,
)
from random_graphs.images import window

VOCABULARY = Dynamic((700, 33, 2100, 64))


def scores(g: RandomGraph, x: Value) -> Value:
    """Ends in an operator that is cheap to compute again, and whose result needs rounding."""
    if not x.shape or g.chance(0.15):
        x = g.new_input([g.pick(1, 3), VOCABULARY if g.is_dynamic else g.pick(80, 1000, 5000)])
    match g.pick("as is", "temperature", "confidence", "affine", "sigmoid", "ties"):
        case "temperature":
            return g.add(x.shape, g.pick("Div", "Mul"), x, 0.7)
        case "confidence":
            return g.add(x.shape, "Mul", x, g.operand([*x.shape[:-1], 1]))
        case "affine":
            return g.add(x.shape, "Add", g.node("Mul", x, 1.3), g.operand(x.shape[-1:]))
        case "sigmoid":
            return g.add(x.shape, "Sigmoid", x)
        case "ties":
            return g.add(x.shape, "Relu", x)
    return x


def class_axis(g: RandomGraph, x: Value) -> int:
    axis = g.pick(-1, -1, int(g.rng.integers(len(x.shape))))
    g.forbid_empty([x.shape[axis]])
    return axis


def resized(x: Value, axis: int, size: Size) -> list[Size]:
    shape = list(x.shape)
    shape[axis] = size
    return shape


@pattern(1.5)
def best_class(g: RandomGraph, x: Value) -> Value:
    """PyTorch's `x.max(dim)`."""
    y = scores(g, x)
    axis, end = class_axis(g, y), g.pick("Max", "Max", "Min")
    best = g.add(resized(y, axis, 1), f"Reduce{end}", y, [axis])
    keepdims = g.pick(0, 1, 1)
    index = g.node(f"Arg{end}", y, axis=axis, keepdims=keepdims, select_last_index=g.pick(0, 0, 1))
    g.output(index, *g.some(best.name, index, y.name))
    if keepdims and g.chance(0.5):
        g.output(g.node("Equal", g.node("GatherElements", y, index, axis=axis), best))
    return g.pick(x, best)


@pattern(1.5)
def own_maximum(g: RandomGraph, x: Value) -> Value:
    y = scores(g, x)
    axis = class_axis(g, y)
    end, order = g.pick(
        ("Max", "GreaterOrEqual"), ("Max", "GreaterOrEqual"), ("Min", "LessOrEqual")
    )
    best = g.node(f"Reduce{end}", y, [axis])
    if g.chance(0.5):
        g.output(best)
    if g.chance(0.3):
        g.output(below := g.node("Sub", y, best))
        return Value(below, y.shape)
    is_best = g.node(g.pick("Equal", order), y, best)
    g.output(is_best)
    return g.pick(x, g.add(y.shape, "Where", is_best, y, 0.0))


@pattern(1.5)
def top_k(g: RandomGraph, x: Value) -> Value:
    y = scores(g, x)
    axis = class_axis(g, y)
    k, descending = min(g.pick(1, 2, 5, 50), smallest(y.shape[axis])), g.pick(1, 1, 0)
    values, indices = g.results(2, "TopK", y, [k], axis=axis, largest=descending)
    g.output(*g.some(values, indices))
    match g.pick("plain", "gather", "filter", "nucleus", "route"):
        case "gather":
            g.output(g.node("Equal", g.node("GatherElements", y, indices, axis=axis), values))
        case "filter":  # Top-k sampling.
            last = g.node("Slice", values, [k - 1], [k], [axis])
            g.output(is_out := g.node("Less" if descending else "Greater", y, last))
            return g.add(y.shape, "Softmax", g.node("Where", is_out, -np.inf, y), axis=axis)
        case "nucleus":  # Top-p sampling.
            mass = g.node("CumSum", g.node("Softmax", values, axis=axis), axis)
            g.output(g.node("Greater", mass, 0.9))
        case "route":  # A mixture of experts.
            zeros = g.node("Expand", 0.0, g.node("Shape", y))
            shares = g.node("Softmax", values, axis=axis)
            return g.add(y.shape, "ScatterElements", zeros, indices, shares, axis=axis)
    return g.pick(x, Value(values, resized(y, axis, k)))


@pattern(0.5)
def lookup(g: RandomGraph, x: Value) -> Value:
    """Greedy decoding, or a codebook."""
    y = scores(g, x)
    g.forbid_empty(y.shape[-1:])
    table = g.normal([largest(y.shape[-1:]), g.pick(3, 8)])
    index = g.node("ArgMax", y, axis=-1, keepdims=0)
    return g.add([*y.shape[:-1], table.shape[1]], "Gather", table, index)


@pattern(1.5)
def pool_indices(g: RandomGraph, x: Value) -> Value | None:
    if len(x.shape) < 3 or len((y := scores(g, x)).shape) < 3:
        return None
    attributes, sizes = window(g, y)
    values, indices = g.results(2, "MaxPool", y, **attributes)
    g.output(indices, *g.some(values, indices))
    if g.chance(0.3) and not g.has_nonfinite:
        g.output(g.node("Equal", g.node("Gather", g.node("Reshape", y, [-1]), indices), values))
    if sizes == y.shape[2:]:  # The peaks of a heat map.
        g.output(g.node("Equal", y, values))
    return g.pick(x, Value(values, [*y.shape[:2], *sizes]))


@pattern(0.3)
def unique(g: RandomGraph, x: Value) -> Value | None:
    """Of a few levels that rounding keeps apart, though it changes them."""
    if g.dtype.name == "bfloat16":  # ONNX's Unique does not take it.
        return None
    levels = np.arange(-6, 7) * 0.37
    size = g.pick(LENGTH, VOCABULARY) if g.is_dynamic else g.pick(20, 300, 3000)
    y = g.new_input([size], lambda sizes: g.rng.choice(levels, sizes)).name
    if g.chance(0.6):
        y = g.node(g.pick("Mul", "Div", "Add"), y, 0.9)
    g.output(*g.some(*g.results(4, "Unique", y, sorted=g.pick(0, 1, 1))))
    return x
