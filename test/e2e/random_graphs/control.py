"""Branches and loops, whose bodies read values from outside."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
from onnx import helper

from random_graphs import arithmetic, layers, selection
from random_graphs.builder import Dynamic, RandomGraph, Value, largest, pattern


@contextmanager
def subgraph(g: RandomGraph) -> Iterator[onnx.GraphProto]:
    """Takes the nodes that are made meanwhile."""
    outer, g.nodes = g.nodes, []
    graph = helper.make_graph([], g.name("body"), [], [])
    g.depth += 1
    yield graph
    g.depth -= 1
    graph.node.extend(g.nodes)
    g.nodes = outer


def step(g: RandomGraph, x: Value) -> Value:
    """Keeps the shape."""
    if g.depth < 3 and g.chance(0.25):
        return g.pick(branch, loop, selection.some_rows)(g, x) or x
    match g.pick("elementwise", "layer", "softmax", "maximum") if x.is_fixed(-1) else None:
        case "layer" if len(x.shape) > 1 and x.shape[-1] <= 64:
            x = layers.layer(g, x, x.shape[-1])
        case "softmax":
            return g.add(x.shape, "Softmax", x)
        case "maximum":
            return g.add(x.shape, "Sub", x, g.node("ReduceMax", x, [-1]))
    return g.pick(arithmetic.unary, arithmetic.binary)(g, x)


@pattern(0.35)
def branch(g: RandomGraph, x: Value) -> Value:
    g.varies_by_data = True
    match g.pick("input", "size", "data") if x.shape else "input":
        case "input":
            condition = g.new_input([], lambda _: g.chance(0.5), bool).name
        case "size":
            condition = g.node("Greater", g.node("Shape", x, start=-1), [4])
        case _:
            signal = g.node("ReduceMax", g.new_input([3], g.normal), [0])
            condition = g.node("Greater", g.node("Mul", signal, 1.3), 1.0)
    bodies = {}
    for name in "then_branch", "else_branch":
        with subgraph(g) as bodies[name]:
            bodies[name].output.append(g.port(step(g, x).name, g.dtype, None))
    return g.add(x.shape, "If", condition, **bodies)


def until(g: RandomGraph, number: str, rounds: Dynamic) -> str:
    """A condition that is data, and ends a loop after that many rounds."""
    g.varies_by_data = True
    flags = g.new_input([6], lambda _: np.arange(1, 7) < rounds.sizes[g.data_set], bool)
    return g.node("Gather", flags, number)


@pattern(0.35)
def loop(g: RandomGraph, x: Value) -> Value:
    """A short count that is known has its rounds written out."""
    rounds = g.pick(1, 2, 3, 5)
    count = rounds if g.chance(0.6) else g.new_input([], lambda _: rounds, np.int64)
    with subgraph(g) as body:
        number, goes_on, state = (g.name(word) for word in ("round", "going", "state"))
        y = step(g, Value(state, x.shape)).name
        y = g.node("Tanh", g.node("Add", y, g.node("Mul", g.cast(number), 0.1)))
        match g.pick("always", "always", "round", "data"):
            case "always":
                again = g.node("Identity", goes_on)
            case "round":
                again = g.node("Less", number, 2)
            case _:
                again = until(g, number, Dynamic((3, 1, 5, 2)))
        body.input.extend(
            [g.port(number, np.int64, []), g.port(goes_on, bool, []), g.port(state, g.dtype, None)]
        )
        body.output.extend([g.port(again, bool, []), g.port(y, g.dtype, None)])
        if has_history := g.depth == 1 and g.chance(0.4):
            body.output.append(g.port(g.node("Neg", y), g.dtype, None))
    last, *history = g.results(1 + has_history, "Loop", count, True, x, body=body)
    g.output(*history)
    return Value(last, x.shape)


@pattern(0.25)
def growing_loop(g: RandomGraph, x: Value) -> Value | None:
    """As a decoder's: each round appends what it makes of all the rows so far."""
    if not x.is_fixed(0) or largest(x.shape) > 2000:
        return None
    g.forbid_empty(x.shape)
    rounds, rest = Dynamic((2, 5, 1, 3)), x.shape[1:]
    with subgraph(g) as body:
        number, goes_on, state = (g.name(word) for word in ("round", "going", "state"))
        row = step(g, g.add([1, *rest], "ReduceMean", state, [0]))
        longer = g.node("Concat", state, g.node("Tanh", row), axis=0)
        body.input.extend(
            [g.port(number, np.int64, []), g.port(goes_on, bool, []), g.port(state, g.dtype, None)]
        )
        again = until(g, number, rounds)
        body.output.extend([g.port(again, bool, []), g.port(longer, g.dtype, None)])
    length = Dynamic(tuple(x.shape[0] + n for n in rounds.sizes))
    return g.add([length, *rest], "Loop", 6, True, x, body=body)
