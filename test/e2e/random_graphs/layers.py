"""Products, reductions and norms."""

from random_graphs.builder import SIZES, RandomGraph, Value, largest, pattern


@pattern(3)
def matmul(g: RandomGraph, x: Value) -> Value | None:
    if len(x.shape) < 2:
        return None
    columns, batch = g.pick(*SIZES), g.pick([], [], x.shape[:-2])
    other = g.operand([*batch, x.shape[-1], columns], largest(x.shape[-1:]) ** -0.5)
    return g.add([*x.shape[:-1], columns], "MatMul", x, other)


def layer(g: RandomGraph, x: Value, columns: int) -> Value:
    """A product with a weight, then constant scales and shifts."""
    terms = x.shape[-1]
    if len(x.shape) == 2 and g.chance(0.5):
        y = g.node(
            "Gemm", x, g.normal([columns, terms], terms**-0.5), g.normal([columns]), transB=1
        )
    else:
        y = g.node("MatMul", x, g.normal([terms, columns], terms**-0.5))
    for _ in range(g.pick(0, 1, 1, 2, 3)):
        op = g.pick("Add", "Add", "Sub", "Mul", "Div")
        other = g.constant(g.rng.uniform(0.7, 1.4, g.pick([columns], [])))
        y = g.node(op, *([y, other] if op == "Div" else g.either_way(y, other)))
    return Value(y, [*x.shape[:-1], columns])


@pattern(1.5)
def sibling_layers(g: RandomGraph, x: Value) -> Value | None:
    if len(x.shape) < 2 or not x.is_fixed(-1):
        return None
    widths = [g.pick(*SIZES[:9]) for _ in range(g.pick(1, 2, 3))]
    layers = [layer(g, x, width) for width in widths]
    return g.add([*x.shape[:-1], sum(widths)], "Concat", *layers, axis=-1)


@pattern(0.3)
def deep_layer(g: RandomGraph, x: Value) -> Value:
    """Long enough for several tiles, a full pipeline and a split sum."""
    rows = g.new_input([g.pick(1, 4, 70, 130), g.pick(200, 256, 520)])
    return layer(g, rows, g.pick(40, 72, 136))


@pattern(1.5)
def reduce(g: RandomGraph, x: Value) -> Value | None:
    axes = [axis for axis in range(len(x.shape)) if g.chance(0.4)]
    if not axes:
        return None
    op = g.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
    if op == "ReduceMean":  # The mean of nothing is undefined.
        g.forbid_empty([x.shape[axis] for axis in axes])
    if g.chance(0.5):
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        return g.add(shape, op, x, axes, keepdims=0)
    return g.add(x.shape, "Sub", g.node("Mul", x, 3.0), g.node(op, x, axes))


@pattern()
def softmax(g: RandomGraph, x: Value) -> Value | None:
    if not x.shape:
        return None
    axis = g.pick(-1, -1, int(g.rng.integers(len(x.shape))))
    return g.add(x.shape, g.pick("Softmax", "LogSoftmax"), x, axis=axis)


@pattern()
def norm(g: RandomGraph, x: Value) -> Value | None:
    if not x.is_fixed(-1) or x.shape[-1] < 5:
        return None
    op, count = g.pick(("LayerNormalization", 2), ("RMSNormalization", 1))
    weights = [g.normal(x.shape[-1:]) for _ in range(count)]
    return g.add(x.shape, op, x, *weights, epsilon=g.pick(0.1, 1e-5))
