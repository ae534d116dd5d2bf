"""Branches and loops, whose bodies read values from outside."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
from onnx import helper

from random_graphs import arithmetic, layers
from random_graphs.builder import RandomGraph, Value, pattern


@contextmanager
def subgraph(g: RandomGraph) -> Iterator[onnx.GraphProto]:
    """Takes the nodes that are made meanwhile."""
    outer, g.nodes = g.nodes, []
    graph = helper.make_graph([], g.name("body"), [], [])
    yield graph
    graph.node.extend(g.nodes)
    g.nodes = outer


def step(g: RandomGraph, x: Value) -> Value:
    """Keeps the shape."""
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


@pattern(0.35)
def loop(g: RandomGraph, x: Value) -> Value:
    """A short count that is known has its rounds written out."""
    rounds = g.pick(1, 2, 3, 5)
    count = rounds if g.chance(0.6) else g.new_input([], lambda _: rounds, np.int64)
    with subgraph(g) as body:
        number, goes_on, state = (g.name(word) for word in ("round", "going", "state"))
        y = step(g, Value(state, x.shape)).name
        y = g.node("Tanh", g.node("Add", y, g.node("Mul", g.cast(number), 0.1)))
        again = g.node("Identity", goes_on) if g.chance(0.7) else g.node("Less", number, 2)
        body.input.extend(
            [g.port(number, np.int64, []), g.port(goes_on, bool, []), g.port(state, g.dtype, None)]
        )
        body.output.extend([g.port(again, bool, []), g.port(y, g.dtype, None)])
        if has_history := g.chance(0.4):
            body.output.append(g.port(g.node("Neg", y), g.dtype, None))
    last, *history = g.results(1 + has_history, "Loop", count, True, x, body=body)
    g.output(*history)
    return Value(last, x.shape)
