"""Elementwise operators."""

import numpy as np

from random_graphs.builder import RandomGraph, Value, largest, pattern


@pattern(3)
def unary(g: RandomGraph, x: Value) -> Value:
    op = g.pick("Relu", "Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Gelu", "LeakyRelu", "HardSwish")
    return g.add(x.shape, op, x)


@pattern(3)
def binary(g: RandomGraph, x: Value) -> Value:
    shape = g.pick(x.shape, [g.pick(1, size) for size in x.shape], x.shape[-1:], [])
    op = g.pick("Add", "Add", "Mul", "Sub", "Max", "Min")
    return g.add(x.shape, op, *g.either_way(x, g.operand(shape)))


@pattern(2)
def near_identity(g: RandomGraph, x: Value) -> Value:
    """Most of these change nothing, unless the value is zero, infinite or NaN."""
    op, other = g.pick(
        ("Mul", 1.0),
        ("Mul", 0.0),
        ("Add", 0.0),
        ("Sub", 0.0),
        ("Div", 1.0),
        ("Div", 4.0),
        ("Sub", x),
    )
    y = g.node(op, *([x, other] if op == "Div" else g.either_way(x, other)))
    return g.add(x.shape, "Add", y, g.operand(x.shape))


@pattern()
def gate(g: RandomGraph, x: Value) -> Value:
    return g.add(x.shape, "Mul", x, g.node("Sigmoid", x))


@pattern(0.5)
def power(g: RandomGraph, x: Value) -> Value:
    return g.add(x.shape, "Pow", g.node("Tanh", x), g.pick(1.0, 2.0, 3.0, 4.0))


@pattern()
def where(g: RandomGraph, x: Value) -> Value:
    if g.chance(0.5):
        sides = [g.pick(x, g.operand(x.shape)), g.pick(0.0, 0.3)]
    else:
        shape = x.shape[g.pick(0, -1) :]
        sides = [g.new_input(shape, lambda s: g.rng.integers(-2, 3, s), np.int32), np.int32(0)]
    condition = g.node(g.pick("Greater", "LessOrEqual", "Equal"), *sides)
    if g.chance(0.5):
        condition = g.node("Not", condition)
    return g.add(x.shape, "Where", condition, *g.either_way(x, g.operand(g.pick(x.shape, []))))


@pattern()
def position_mask(g: RandomGraph, x: Value) -> Value | None:
    """Compares positions with an end of their range, or with a number next to it."""
    if not x.shape:
        return None
    length = g.node("Squeeze", g.node("Shape", x, start=-1))
    near = g.pick(-2, -1, -1, 0, 0, 1)
    limit = near if g.chance(0.5) else g.node("Add", length, near)
    op = g.pick("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    condition = g.node(op, *g.either_way(g.node("Range", 0, length, 1), limit))
    return g.add(x.shape, "Where", condition, x, g.operand([]))


@pattern(0.5)
def position_table(g: RandomGraph, x: Value) -> Value | None:
    """Cut to the value's length. A table of one entry broadcasts to any length."""
    if not x.shape:
        return None
    longest = largest(x.shape[-1:])
    table = g.normal([g.pick(1, longest, longest + 3)])
    part = g.node("Slice", table, [0], g.node("Shape", x, start=-1))
    return g.add(x.shape, "Add", *g.either_way(x, part))


@pattern()
def mixed_types(g: RandomGraph, x: Value) -> Value:
    dtype = g.pick(np.int32, np.int64, np.int8, np.float16, np.float64)
    fill = None if np.issubdtype(dtype, np.floating) else lambda s: g.rng.integers(-20, 20, s)
    other = g.new_input(x.shape[g.pick(0, -1) :], fill, dtype).name
    if dtype in (np.int32, np.int64):
        other = g.node(g.pick("Add", "Mul", "Div", "Mod", "Max"), other, dtype(g.pick(3, -4, 8)))
    wide = g.pick(np.float32, np.float64)
    total = g.node("Add", g.cast(x, wide), g.node("Mul", g.cast(other, wide), wide(0.02)))
    return Value(g.cast(total), x.shape)
