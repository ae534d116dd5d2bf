"""A context's memory as it grows, where addresses can be reserved and where they cannot."""

import numpy as np
import onnx
import pytest
from capi import OUT_OF_MEMORY, Context, Model, RuntimeFailure, library
from standin import count, on_stand_in
from streams import Stream
from support import compile_model, normal, parse

MIB = 1 << 20
# Its arena is as large as its input: 1 MiB for each 4,096 rows.
TWO_KERNELS = parse(
    """g (float[n, 64] x) => (y) {
        columns = Softmax <axis = 0> (x)  y = Softmax <axis = 1> (columns) }"""
)
ROWS = [64, 5000, 64, 40_000, 5000, 41_000, 200_000, 64]


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    """The stand-in sees the arguments only of PTX, so it has to be a later GPU."""
    folder = tmp_path_factory.mktemp("memory")
    onnx.save(TWO_KERNELS, folder / "m.onnx")
    return compile_model(folder / "m.onnx", folder / "m.bin", "--target", "sm_90", "--ptx")


def reserved_by_contexts(binary, contexts):
    model = Model(binary)
    x, y = (model.empty((64, 64), np.float32) for _ in range(2))
    held = 0
    for context in [Context(model) for _ in range(contexts)]:
        context.run([x], [y])
        held += context.statistics().arena_bytes + context.statistics().workspace_bytes
    return count("ReservedBytes"), held


def test_addresses_are_reserved_in_proportion_to_need(binary):
    reserved, held = on_stand_in(reserved_by_contexts, binary, 20, sm=100)
    assert 0 < held < reserved <= 4 * held


def grow(binary, check=lambda x, y: None):
    """Runs the context's graphs and the caller's at each size. Gives the context."""
    model, stream = Model(binary), Stream()
    x, y = model.upload(normal(max(ROWS), 64)), model.empty((max(ROWS), 64), np.float32)
    context, graphs = Context(model), {}
    for rows in ROWS:
        tensors = [x.start(rows, 64)], [y.start(rows, 64)], stream.handle.value
        for _ in range(2):
            context.run(*tensors)
        model.synchronize(stream.handle.value)
        check(tensors[0][0], tensors[1][0])
        if rows not in graphs:
            graphs[rows] = stream.capture(lambda tensors=tensors: context.run(*tensors))
        for captured, graph in graphs.items():
            y.start(captured, 64).write(np.zeros((captured, 64)))
            stream.launch(graph)
            check(x.start(captured, 64), y.start(captured, 64))
    return context


def left_after_growing(binary):
    context = grow(binary)
    arena = context.statistics().arena_bytes
    library.onnxc_context_destroy(context.handle)
    return arena, count("ReservedBytes"), count("Mappings"), count("AllocatedBytes")


@pytest.mark.parametrize(
    "limits",
    [{}, {"largest_reservation": 16 * MIB}, {"largest_reservation": 0}, {"virtual_memory": False}],
    ids=["any", "small", "none", "no virtual memory"],
)
def test_graphs_outlive_growth_whatever_may_be_reserved(binary, limits):
    arena, *left = on_stand_in(left_after_growing, binary, sm=100, **limits)
    tensor = max(ROWS) * 64 * 4
    assert tensor <= arena < 1.1 * tensor
    assert left == [0, 0, 2 * tensor]


@pytest.mark.gpu
def test_graphs_give_the_right_values_after_growth(binary):
    def softmax(x, axis):
        return np.exp(x) / np.exp(x).sum(axis, np.float64, keepdims=True)

    def check(x, y):
        np.testing.assert_allclose(y.read(), softmax(softmax(x.read(), 0), 1), rtol=2e-6)

    library.onnxc_context_destroy(grow(binary, check).handle)


def statuses_of_runs(binary, sizes):
    model = Model(binary)
    x, y = (model.empty((max(sizes), 64), np.float32) for _ in range(2))
    context, statuses = Context(model), []
    for rows in sizes:
        try:
            context.run([x.start(rows, 64)], [y.start(rows, 64)])
            statuses.append(0)
        except RuntimeFailure as failure:
            statuses.append(failure.status)
    return statuses


def test_an_allocation_that_grows_needs_no_room_for_its_old_self(binary):
    sizes = [4096 * mebibytes for mebibytes in (8, 9, 12, 8)]
    limits = {"virtual_memory": False, "free_bytes": (2 * 12 + 11) * MIB}
    statuses = on_stand_in(statuses_of_runs, binary, sizes, sm=100, **limits)
    assert statuses == [0, 0, OUT_OF_MEMORY, 0]
