"""The C API over many runs: new shapes, moving buffers, shared caches and stream capture."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from capi import COLD_SHAPE, MAX_GRAPHS, MAX_PLANS, OUT_OF_MEMORY, Context, Model, RuntimeFailure
from layers import decode_step
from standin import on_stand_in
from streams import Stream
from support import calls, compile_model, normal, onnxc, parse, reference

WEIGHT = normal(32, 48)
LAYER = parse("g (float[n, 32] x) => (y) { z = MatMul (x, w) y = Tanh (z) }", w=WEIGHT)


def load(model, scratch, *flags):
    onnx.save(model, scratch / "m.onnx")
    return Model(compile_model(scratch / "m.onnx", scratch / "m.bin", *flags))


def check_run(model, context, rows, seed=0):
    x, y = normal(rows, 32, seed=seed), model.empty((rows, 48), np.float32)
    context.run([model.upload(x)], [y])
    model.synchronize()
    np.testing.assert_allclose(y.read(), np.tanh(x @ WEIGHT), atol=2e-5)


def test_new_shapes_and_moved_buffers_are_never_stale(target, tmp_path):
    model = load(LAYER, tmp_path, *target)
    context = Context(model)
    context.set(MAX_GRAPHS, 2)
    context.set(MAX_PLANS, 3)
    check_run(model, context, 5)
    queries = context.statistics().property_queries
    for seed, rows in enumerate([5, 5, 0, 300, 300, 7, 5, 5, 300, *range(20, 40), 1, 1]):
        check_run(model, context, rows, seed)
    assert context.statistics().property_queries == queries
    assert context.statistics().graphs <= 2
    assert context.statistics().plans <= 2 + 3


@pytest.mark.gpu
def test_new_sizes_reuse_a_graph(tmp_path):
    model = load(LAYER, tmp_path, "--disable", "all")
    context = Context(model)
    for rows in range(100, 140):
        check_run(model, context, rows)
    assert context.statistics().graphs_built == 1


def test_a_context_works_after_a_refusal(target, tmp_path):
    model = load(LAYER, tmp_path, *target)
    context, x, y = Context(model), model.upload(normal(2, 32)), model.empty((4, 48), np.float32)
    misaligned, absent = y.start(2, 48), y.start(2, 48)
    misaligned.address += 4
    absent.address = 0
    for inputs, outputs, cause in [
        ([], [y], "1 input"),
        ([model.empty((2, 32), np.int32)], [y], "int32"),
        ([x], [y], "dimension 0 must be n = 2"),
        ([x], [misaligned], "misaligned"),
        ([x], [absent], "null pointer"),
    ]:
        with pytest.raises(RuntimeFailure, match=cause):
            context.run(inputs, outputs)
        check_run(model, context, 2)


def test_threads_share_a_model(target, tmp_path):
    model = load(LAYER, tmp_path, *target)

    def serve(thread):
        context = Context(model)
        for run in range(25):
            check_run(model, context, 1 + (thread + run) % 9, seed=thread)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))


def test_a_decoder_appends_to_its_cache_in_place(target, tmp_path):
    step = decode_step()
    model = load(step, tmp_path, *target, "--alias", "present_*=past_*")
    context, y = Context(model), model.empty((1, 2, 2, 32), np.float32)
    caches = [model.upload(np.full((1, 2, 9, 32), 7, np.float32)) for _ in range(2)]
    expected = [None, normal(1, 2, 0, 32), normal(1, 2, 0, 32)]

    def at(length):
        return [cache.corner(1, 2, length, 32) for cache in caches]

    for length in range(6):
        x = normal(1, 256, seed=length)
        context.run([model.upload(x), *at(length)], [y, *at(length + 1)])
        model.synchronize()
        expected = reference(step, [x, *expected[1:]])
        np.testing.assert_allclose(y.read(), expected[0], atol=1e-5)
    np.testing.assert_allclose(caches[0].read()[:, :, :6], expected[1], atol=1e-5)
    assert (caches[1].read()[:, :, 6:] == 7).all()

    x = model.upload(x)
    with pytest.raises(RuntimeFailure, match="must start at the same address"):
        context.run([x, *at(3)], [y, *reversed(at(4))])
    with pytest.raises(RuntimeFailure, match=r"present_key.*buffer of shape \[1, 2, 9, 32\]"):
        context.run([x, *at(9)], [y, *at(10)])


def test_a_cache_that_grows_in_place_takes_no_blocks_for_its_old_rows(tmp_path):
    text = """g (float16[1, 4, 1, 64] q, float16[1, 4, 1, 64] k, float16[1, 4, 1, 64] v,
      float16[1, 4, p, 64] old_k, float16[1, 4, p, 64] old_v) => (y, all_k, all_v) {
      all_k = Concat <axis = 2> (old_k, k) all_v = Concat <axis = 2> (old_v, v)
      y = Attention (q, all_k, all_v) }"""
    onnx.save(parse(text, opset=23), path := tmp_path / "m.onnx")
    flags = ["--target", "sm_90", "--alias", "all_k=old_k", "all_v=old_v", "--dim", "p=?:4000"]
    (call,) = calls(path, tmp_path, *flags)
    assert call["grid"][0] <= 5 * 8


@pytest.mark.parametrize(
    ("alias", "cause"),
    [
        ("y=x", "not a Concat"),
        ("present_key=past_value", "not a Concat"),
        ("present_key=absent", 'no input "absent"'),
        ("absent=x", "no such output"),
    ],
)
def test_an_alias_that_would_change_the_result_is_refused(alias, cause, tmp_path):
    onnx.save(decode_step(), tmp_path / "m.onnx")
    assert cause in onnxc(tmp_path / "m.onnx", "--emit", "calls", "--alias", alias, status=1).stderr


def capture_after_warming(binary):
    """The status of a run with a new shape, the graph of it and a warm one, and what that needs."""
    model, stream, statuses = Model(binary), Stream(), [0]
    context, x, y = Context(model), model.upload(normal(64, 32)), model.empty((64, 48), np.float32)
    context.warm([x.start(16, 32)])

    def record():
        try:
            context.run([x], [y], stream.handle.value)
        except RuntimeFailure as refusal:
            statuses[0] = refusal.status
        context.run([x.start(16, 32)], [y.start(16, 48)], stream.handle.value)

    graph = stream.capture(record)
    return statuses[0], graph, (stream, context, x, y)


def status_of_a_new_shape(binary):
    return capture_after_warming(binary)[0]


# A library call needs a plan for each shape. This layer's generated kernel needs nothing.
NEW_SHAPES = pytest.mark.parametrize(
    ("flags", "status"), [(["--prefer-libraries"], COLD_SHAPE), ([], 0)]
)


@NEW_SHAPES
def test_a_capture_refuses_only_a_shape_that_needs_preparing(flags, status, tmp_path):
    onnx.save(LAYER, tmp_path / "m.onnx")
    binary = compile_model(tmp_path / "m.onnx", tmp_path / "m.bin", "--target", "sm_90", *flags)
    assert on_stand_in(status_of_a_new_shape, binary) == status


@pytest.mark.gpu
@NEW_SHAPES
def test_a_warm_run_joins_a_capture_and_a_cold_one_leaves_it_valid(flags, status, tmp_path):
    onnx.save(LAYER, tmp_path / "m.onnx")
    binary = compile_model(tmp_path / "m.onnx", tmp_path / "m.bin", *flags)
    found, graph, (stream, _context, x, y) = capture_after_warming(binary)
    assert found == status
    later = normal(64, 32, seed=1)
    x.write(later)
    stream.launch(graph)
    np.testing.assert_allclose(y.read()[:16], np.tanh(later[:16] @ WEIGHT), atol=2e-5)


def test_a_context_works_after_running_out_of_memory(target, tmp_path):
    text = """g (float[n, 1] x) => (y) {
        t = Transpose (x)  all = Add (x, t)  sums = CumSum (all, axis)
        y = ReduceMax <keepdims = 0> (sums) }"""
    model = load(parse(text, axis=np.int64(0)), tmp_path, *target)
    context, y = Context(model), model.empty((), np.float32)
    with pytest.raises(RuntimeFailure, match="memory") as refusal:
        # The CPU's memory may be overcommitted, so there it must exceed the address space.
        context.run([model.empty((8_000_000 if target else 300_000, 1), np.float32)], [y])
    assert refusal.value.status == OUT_OF_MEMORY
    context.run([model.upload(np.ones((3, 1), np.float32))], [y])
    assert y.read() == 6


def test_the_same_input_gives_the_same_bits(target, tmp_path):
    text = "g (float[n, 32] x) => (y) { z = MatMul (x, w) y = ReduceSum <keepdims = 0> (z) }"
    model = load(parse(text, w=WEIGHT), tmp_path, *target)
    x, y, results = model.upload(normal(20_000, 32)), model.empty((), np.float32), set()
    for context in [Context(model), Context(model)] * 5:
        context.run([x], [y])
        results.add(y.read().tobytes())
    assert len(results) == 1
