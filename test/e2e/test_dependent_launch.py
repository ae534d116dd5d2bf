"""A kernel loads the model's inputs before its wait, so it must never overlap the caller's work."""

import numpy as np
import onnx
import pytest
from capi import Context, Model
from standin import count, on_stand_in
from streams import Stream
from support import GENERATED, calls, compile_model, normal, parse

PRODUCER = parse("g (float[4, 64] x) => (y) { y = Sin (x) }")
# One branch is a single kernel, and the other a chain. Both are long enough for a stream each.
CHAIN = " ".join(f"y{i + 1} = Softmax <axis = {i % 2}> (y{i})" for i in range(12))
BRANCHES = parse(f"g (float[n] u, float[4, 64] y0) => (q, y12) {{ q = Neg (u) {CHAIN} }}")
LONG = "--dim", "n=0..4000000:2400000"
USE_GRAPHS, USE_BRANCHES = 2, 4


def build(model, path, *flags):
    onnx.save(model, path.with_suffix(".onnx"))
    return compile_model(path.with_suffix(".onnx"), path, "--target", "sm_90", *flags)


def edges_in_a_capture(producer, consumer, length, branches, invited):
    """Whether each edge from the caller's kernel is programmatic, and each of the others."""
    first, second, stream = Model(producer), Model(consumer), Stream()
    x, y, p = (first.upload(normal(4, 64)) for _ in range(3))
    u, q = (first.upload(normal(length)) for _ in range(2))
    contexts, callers = [Context(first), Context(second)], []
    contexts[1].set(USE_BRANCHES, branches)
    contexts[0].warm([x])
    contexts[1].warm([u, y])

    def record():
        contexts[0].run([x], [y], stream.handle.value)
        callers.extend(stream.last_nodes())
        if invited:
            stream.let_next_start_early()
        contexts[1].run([u, y], [q, p], stream.handle.value)

    edges = stream.edges(stream.capture(record))
    return [[early for node, early in edges if (node in callers) == side] for side in (True, False)]


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chained")
    binaries = build(PRODUCER, folder / "a.bin"), build(BRANCHES, folder / "b.bin", *LONG)
    listed = calls(folder / "b.onnx", folder, *GENERATED, *LONG)
    assert {call["stream"] for call in listed} == {0, 1}
    return binaries


@pytest.mark.parametrize("driver", ["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("length", "branches", "invited"),
    [(256, True, False), (0, False, False), (256, True, True), (256, False, True)],
    ids=["second branch", "empty first step", "invited with branches", "invited"],
)
def test_no_programmatic_edge_leaves_the_callers_kernel(chained, length, branches, invited, driver):
    arguments = *chained, length, branches, invited
    from_caller, inner = (
        edges_in_a_capture(*arguments)
        if driver == "real"
        else on_stand_in(edges_in_a_capture, *arguments)
    )
    assert from_caller == [False] * (2 if branches else 1)
    assert inner and all(inner)


def early_starts_after_a_library_call(binary):
    model, stream = Model(binary), Stream()
    context, x, y = Context(model), model.upload(normal(64, 32)), model.empty((64, 48), np.float32)
    context.set(USE_GRAPHS, 0)
    context.run([x], [y])
    edges = stream.edges(
        stream.capture(lambda: [context.run([x], [y], stream.handle.value) for _ in range(2)])
    )
    return count("EarlyLaunches"), [early for _, early in edges]


def test_a_library_call_does_not_vouch_for_the_callers_work(tmp_path):
    text = """g (float[64, 32] x) => (y) {
        z = MatMul (x, w)  columns = Softmax <axis = 0> (z)  y = Softmax <axis = 1> (columns) }"""
    binary = build(parse(text, w=normal(32, 48)), tmp_path / "m.bin", "--prefer-libraries")
    launches, edges = on_stand_in(early_starts_after_a_library_call, binary)
    assert launches == 1
    # Nothing comes before the first of the two runs.
    assert edges == [True, True, False, False, True]
