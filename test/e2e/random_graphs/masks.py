"""Softmax and attention, with masks as models spell them."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from random_graphs.builder import (
    LENGTH,
    MAX_ELEMENTS,
    Filler,
    RandomGraph,
    Shape,
    Value,
    largest,
    pattern,
)


def lowest(g: RandomGraph) -> float:
    return float(ml_dtypes.finfo(g.dtype).min)


def fill_value(g: RandomGraph) -> float:
    return g.pick(-np.inf, lowest(g), -1e4, -3e4 if g.dtype == np.float16 else -1e9)


def visible(g: RandomGraph) -> Filler:
    """Some of its rows may hide everything."""
    hidden_rows = g.pick(0, 0.3, 0.3, 1)

    def fill(sizes: list[int]) -> np.ndarray:
        return (g.rng.random(sizes) < 0.7) & (g.rng.random([*sizes[:-1], 1]) >= hidden_rows)

    return fill


def visibility(g: RandomGraph, shape: Shape) -> str:
    return g.new_input(shape, visible(g), bool).name


def given_mask(g: RandomGraph, shape: Shape) -> Value:
    """The caller makes the floats, so the compiler cannot see how large they are."""
    sees, fill = visible(g), fill_value(g)
    return g.new_input(shape, lambda sizes: np.where(sees(sizes), 0, fill))


def causality(g: RandomGraph, scores: str) -> str:
    queries = g.node("Unsqueeze", g.positions(scores, -2), [1])
    return g.node("LessOrEqual", g.positions(scores), g.node("Add", queries, g.pick(0, 0, -1, 3)))


def selected(g: RandomGraph, scores: str, sees: str) -> str:
    if g.chance(0.5):
        return g.node("Where", sees, scores, fill_value(g))
    return g.node("Where", g.node("Not", sees), fill_value(g), scores)


def added(g: RandomGraph, scores: str, sees: str) -> str:
    return g.node("Add", *g.either_way(scores, g.node("Where", sees, 0.0, fill_value(g))))


def multiplied(g: RandomGraph, scores: str, sees: str) -> str:
    fill, hides = max(fill_value(g), lowest(g)), g.node("Sub", 1.0, g.cast(sees))
    op, sign = g.pick(("Add", 1), ("Sub", -1))
    return g.node(op, scores, g.node("Mul", hides, sign * fill))


def spelling(g: RandomGraph) -> Callable[[RandomGraph, str, str], str]:
    return g.pick(selected, selected, added, multiplied)


@pattern(1.5)
def masked_softmax(g: RandomGraph, x: Value) -> Value | None:
    if not x.shape:
        return None
    shape = x.shape[g.pick(0, -1) :]
    if g.chance(0.25):
        logits = g.node("Add", x, given_mask(g, shape))
    else:
        logits = spelling(g)(g, x.name, visibility(g, shape))
    match g.pick("plain", "scaled", "compared", "shown"):
        case "scaled":
            logits = g.node("Mul", logits, g.pick(128**-0.5, 0.7))
        case "compared":
            g.output(g.node("Greater", logits, -2e4 if g.dtype == np.float16 else -1e8))
        case "shown":
            g.output(logits)
    g.output((y := g.add(x.shape, "Softmax", logits)).name)
    return y


@pattern(0.5)
def low_logits(g: RandomGraph, x: Value) -> Value:
    """Far below zero without being masks, in steps that f16 holds."""
    shape = [g.pick(1, 5), LENGTH if g.is_dynamic else g.pick(4, 40)]
    logits = g.new_input(shape, lambda sizes: g.rng.integers(-230, -80, sizes) * 256)
    g.output(g.node("Softmax", logits))
    g.output(*g.some(g.node("ArgMax", logits, axis=-1), g.node("Neg", logits)))
    return x


def queries(g: RandomGraph, x: Value) -> Value:
    if len(x.shape) >= 3 and x.shape[-1] in (8, 16, 24, 64):
        return x
    rows = LENGTH if g.is_dynamic else g.pick(1, 8, 20, 70)
    return g.new_input([1, g.pick(1, 2, 4), rows, g.pick(8, 16, 32)])


def cache(g: RandomGraph, shape: Shape) -> tuple[Value, str]:
    """Keys of which the last third was never written, and the mask that hides those."""

    def is_written(sizes: list[int]) -> np.ndarray:
        return np.arange(sizes[0]) <= sizes[0] * 2 // 3

    def fill(sizes: list[int]) -> np.ndarray:
        return np.where(is_written(sizes[-2:])[:, None], g.normal(sizes).astype("f4"), np.nan)

    return g.new_input(shape, fill), g.new_input(shape[-2:-1], is_written, bool).name


@pattern(2)
def attention(g: RandomGraph, x: Value) -> Value | None:
    q = queries(g, x)
    *batch, rows, size = q.shape
    keys, rank = g.pick(rows, rows, 1, 7, 40, 130, 300), len(q.shape)
    if largest([*batch, keys]) * max(largest([rows]), size) > 2 * MAX_ELEMENTS:
        return None
    k, v = (g.operand([*batch, keys, size]) for _ in range(2))
    kind = g.pick("none", "bias", "given", "mask", "mask", "causal", "both", "cache")
    if kind == "cache":
        k, is_written = cache(g, [*batch, keys, size])
    k = g.node("Transpose", k, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = g.node("MatMul", q, k)
    scores = g.node(*g.pick(("Mul", scores, size**-0.5), ("Div", scores, size**0.5)))
    if kind == "bias":
        scores = g.node("Add", scores, g.operand([g.pick(1, rows), keys]))
    elif kind == "given":
        scores = g.node("Add", scores, given_mask(g, [g.pick(1, rows), keys]))
    elif kind == "cache":
        scores = selected(g, scores, is_written)
    elif kind != "none":
        causal = [causality(g, scores)] if kind != "mask" else []
        padding = [visibility(g, [g.pick(1, rows), keys])] if kind != "causal" else []
        sees = g.node("And", *causal, *padding) if kind == "both" else (causal + padding)[0]
        scores = spelling(g)(g, scores, sees)
    weights = g.node("Softmax", scores)
    if g.chance(0.2):  # PyTorch's guard for rows that see nothing.
        weights = g.node("Where", g.node("IsNaN", weights), 0.0, weights)
    g.output((y := g.add(q.shape, "MatMul", weights, v)).name)
    return y


@pattern(0.5)
def attention_operator(g: RandomGraph, x: Value) -> Value | None:
    q = queries(g, x)
    if len(q.shape) != 4 or not q.is_fixed(1):
        return None
    g.forbid_empty(q.shape)
    batch, heads, rows, size = q.shape
    shape = [batch, g.pick(1, heads), keys := g.pick(rows, 7, 40), size]
    k, v = (g.new_input(shape, g.normal) for _ in range(2))
    mask = visibility(g, [rows, keys])
    return g.add(q.shape, "Attention", q, k, v, mask, is_causal=g.pick(0, 1))
