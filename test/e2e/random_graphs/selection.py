"""Sizes that depend on data. The other patterns take them as they take any dynamic size."""

import numpy as np

from random_graphs import arithmetic
from random_graphs.builder import Dynamic, RandomGraph, Value, largest, pattern, sizes_at


def mask_for(g: RandomGraph, x: Value, axis: int) -> tuple[Value, Dynamic]:
    """Flags for the axis, and how many are set in each data set."""
    g.varies_by_data = True
    lengths = [sizes_at(x.shape, number)[axis] for number in range(4)]
    some = int(g.rng.integers(1, lengths[0] + 1))
    kept = Dynamic((some, 1, lengths[2], g.pick(0, min(2, lengths[3]))))

    def fill(sizes: list[int]) -> np.ndarray:
        return g.rng.permutation(sizes[0]) < kept.sizes[g.data_set]

    return g.new_input([x.shape[axis]], fill, bool), kept


@pattern(0.7)
def selected(g: RandomGraph, x: Value) -> Value | None:
    if not x.shape or g.dtype.name == "bfloat16":  # ONNX's Compress does not take it.
        return None
    axis = int(g.rng.integers(len(x.shape)))
    mask, kept = mask_for(g, x, axis)
    shape = [*x.shape[:axis], kept, *x.shape[axis + 1 :]]
    if g.chance(0.5):
        return g.add(shape, "Compress", x, mask, axis=axis)
    return g.add(shape, "Gather", x, g.node("Squeeze", g.node("NonZero", mask), [0]), axis=axis)


@pattern(0.3)
def some_rows(g: RandomGraph, x: Value) -> Value | None:
    """As an expert does: it changes only the rows that are routed to it."""
    if not x.shape:
        return None
    g.forbid_empty(x.shape)
    mask, kept = mask_for(g, x, 0)
    at = g.node("Transpose", g.node("NonZero", mask), perm=[1, 0])
    rows = g.pick(arithmetic.unary, arithmetic.binary)(
        g, g.add([kept, *x.shape[1:]], "GatherND", x, at)
    )
    return g.add(x.shape, "ScatterND", x, at, rows)


@pattern(0.15)
def siblings(g: RandomGraph, x: Value) -> Value | None:
    """As a loop over classes: each selects rows of its own, and the same is done to all."""
    if not x.shape or largest(x.shape) > 2000:
        return None
    g.forbid_empty(x.shape)
    how = g.pick("plain", "centred", "summed", "turned", "first", "scaled")
    parts, counts = [], []
    for number in range(6):
        mask, kept = mask_for(g, x, 0)
        rows = g.node("GatherND", x, g.node("Transpose", g.node("NonZero", mask), perm=[1, 0]))
        match how:
            case "centred":
                rows = g.node("Sub", rows, g.node("ReduceMax", rows, [0]))
            case "summed":
                rows = g.node("Add", rows, g.node("ReduceSum", rows, [0]))
            case "turned":
                rows = g.node("Slice", rows, [-1], [-(2**62)], [0], [-1])
            case "first":
                rows = g.node("Slice", rows, [0], [2], [0])
                kept = Dynamic(tuple(min(size, 2) for size in kept.sizes))
            case "scaled":
                rows = g.node("Mul", rows, number / 4)
        parts.append(rows)
        counts.append(kept.sizes)
    total = Dynamic(tuple(map(sum, zip(*counts, strict=True))))
    return g.add([total, *x.shape[1:]], "Concat", *parts, axis=0)
