"""Index maps."""

from math import prod

from random_graphs.builder import SIZES, RandomGraph, Value, pattern


@pattern()
def transpose(g: RandomGraph, x: Value) -> Value | None:
    perm = g.rng.permutation(len(x.shape)).tolist()
    return g.add([x.shape[axis] for axis in perm], "Transpose", x, perm=perm) if perm else None


@pattern()
def reshape(g: RandomGraph, x: Value) -> Value | None:
    if (axis := g.fixed_axis(x)) is None:
        return None
    end = axis + (2 if x.is_fixed(axis + 1) and g.chance(0.5) else 1)
    size = prod(x.shape[axis:end])
    factor = g.pick(*[f for f in range(1, size + 1) if size % f == 0])
    middle = g.pick([size], [factor, size // factor])
    before, after = g.node("Shape", x, end=axis), g.node("Shape", x, start=end)
    sizes = g.node("Concat", before, middle, after, axis=0)
    return g.add([*x.shape[:axis], *middle, *x.shape[end:]], "Reshape", x, sizes, allowzero=1)


@pattern()
def part(g: RandomGraph, x: Value) -> Value | None:
    if (axis := g.fixed_axis(x)) is None:
        return None
    shape, step = list(x.shape), g.pick(1, 1, 2, -1)
    start = int(g.rng.integers(shape[axis]))
    end = int(g.rng.integers(start, shape[axis])) + 1 if step > 0 else -99_999
    shape[axis] = len(range(shape[axis])[start:end:step])
    return g.add(shape, "Slice", x, [start], [end], [axis], [step])


@pattern()
def concat(g: RandomGraph, x: Value) -> Value | None:
    if (axis := g.fixed_axis(x)) is None:
        return None
    other = list(x.shape)
    other[axis] = g.pick(other[axis], *SIZES[:5])
    shape = [*other[:axis], other[axis] + x.shape[axis], *other[axis + 1 :]]
    return g.add(shape, "Concat", *g.either_way(x, g.operand(other)), axis=axis)


@pattern(0.5)
def empty_part(g: RandomGraph, x: Value) -> Value | None:
    if (axis := g.fixed_axis(x)) is None:
        return None
    nothing = g.node("Neg", g.node("Slice", x, [1], [1], [axis]))
    return g.add(x.shape, "Concat", *g.either_way(x, nothing), axis=axis)


@pattern()
def pad(g: RandomGraph, x: Value) -> Value | None:
    if (axis := g.fixed_axis(x)) is None:
        return None
    shape, pads = list(x.shape), [g.pick(0, 1, 2), g.pick(0, 1)]
    mode = g.pick("constant", "constant", "edge", "reflect" if shape[axis] > 2 else "edge")
    shape[axis] += sum(pads)
    return g.add(shape, "Pad", x, pads, g.pick(0.0, 0.0, 1.5), [axis], mode=mode)


@pattern()
def gather(g: RandomGraph, x: Value) -> Value | None:
    if (axis := g.fixed_axis(x)) is None:
        return None
    size, shape = x.shape[axis], g.pick([], [3], [2, 4])
    if g.chance(0.3):
        indices = g.new_input(shape, lambda s: g.rng.integers(-size, size, s), g.pick("i4", "i8"))
    else:
        indices = g.rng.integers(-size, size, shape)
    return g.add([*x.shape[:axis], *shape, *x.shape[axis + 1 :]], "Gather", x, indices, axis=axis)


@pattern(0.5)
def expand(g: RandomGraph, x: Value) -> Value:
    size = g.pick(2, 3, 8)
    return g.add([size, *x.shape], "Expand", x, [size] + [1] * len(x.shape))


@pattern(2)
def index_chain(g: RandomGraph, x: Value) -> Value | None:
    """Neighbours that compose or cancel."""
    y: Value | None = x
    for step in g.pick(
        [transpose, transpose],
        [transpose, transpose],
        [transpose, reshape, transpose],
        [reshape, transpose, reshape],
        [part, part],
        [concat, part],
        [expand, g.pick(transpose, reshape, part)],
    ):
        y = y and step(g, y)
    return y
