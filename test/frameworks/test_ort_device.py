"""The provider's memory, streams and copies: on a GPU, and on the stand-in driver.

The stand-in's kernels compute nothing, so there the host target gives the values.
"""

import ctypes as c
import gc
from types import SimpleNamespace

import numpy as np
import onnxc.ort
import onnxruntime
import pytest
from standin import count, on_stand_in
from streams import Stream
from support import blocks, normal, parse, reference
from test_ort import SPLIT, SPLIT_INPUTS, WEIGHT, check, session_of

LAYER = parse("g (float[n, 8] x) => (y) { a = MatMul (x, w) y = Tanh (a) }", w=WEIGHT)
X = normal(4, 8)


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def on_device(request):
    """Calls a function with the target to compile for."""
    return lambda f: f(None) if request.param == "gpu" else on_stand_in(f, "host")


class Memory:
    """The caller's own, on the GPU."""

    def __init__(self, stream, like, offset=0):
        self.stream, self.like, start = stream, like, c.c_uint64()
        stream.call("MemAlloc_v2", c.byref(start), c.c_size_t(like.nbytes + offset))
        self.address = start.value + offset
        self.copy(self.address, like.ctypes.data)

    def copy(self, to, source):
        sizes = c.c_uint64(to), c.c_uint64(source), c.c_size_t(self.like.nbytes)
        self.stream.call("MemcpyAsync", *sizes, self.stream.handle)
        self.stream.call("StreamSynchronize", self.stream.handle)

    def read(self):
        values = np.empty_like(self.like)
        self.copy(values.ctypes.data, self.address)
        return values


def bound(session, x, y):
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, x.like.dtype, x.like.shape, x.address)
    binding.bind_output("y", "cuda", 0, y.like.dtype, y.like.shape, y.address)
    return binding


def without_waiting():
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


def assert_is_layer(result, times=1):
    expected = X
    for _ in range(times):
        (expected,) = reference(LAYER, [expected])
    np.testing.assert_allclose(result, expected, atol=1e-4)


def bind_as_the_manual_does(target):
    model = parse("g (float[4, 8] image) => (probabilities) { probabilities = Neg (image) }")
    session, stream = session_of(model, onnxc.ort.session_options(target=target)), Stream()
    x, y = Memory(stream, X), Memory(stream, 0 * X)
    tensors = [SimpleNamespace(shape=X.shape, data_ptr=lambda m=m: m.address) for m in (x, y)]
    names = {"np": np, "session": session, "x": tensors[0], "y": tensors[1]}
    exec(blocks("frameworks.md", "py")[0], names)
    np.testing.assert_array_equal(y.read(), -X)


def feed_a_bound_input(target):
    options = onnxc.ort.session_options(target=target, bind={"gain": SPLIT_INPUTS[1]})
    session = session_of(SPLIT, options)
    with pytest.raises(Exception, match='"gain" has another value'):
        check(session, SPLIT, [SPLIT_INPUTS[0], -SPLIT_INPUTS[1]])
    check(session, SPLIT, SPLIT_INPUTS)


def test_the_manual_s_binding_runs(on_device):
    on_device(bind_as_the_manual_does)


def test_a_value_on_the_gpu_is_compared_with_the_one_that_was_bound(on_device):
    on_device(feed_a_bound_input)


def bind_anywhere(target):
    session, stream = session_of(LAYER, onnxc.ort.session_options(target=target)), Stream()
    for before, after in [(0, 0), (4, 0), (0, 4)]:
        x, y = Memory(stream, X, before), Memory(stream, 0 * X, after)
        session.run_with_iobinding(bound(session, x, y))
        assert_is_layer(y.read())
    session.run_with_iobinding(bound(session, x, x))
    assert_is_layer(x.read())


def test_bound_tensors_may_be_misaligned_or_one_and_the_same(on_device):
    on_device(bind_anywhere)


def chain_sessions(target):
    session = session_of(LAYER, onnxc.ort.session_options(target=target))
    first, second = session.io_binding(), session.io_binding()
    first.bind_cpu_input("x", X)
    first.bind_output("y", "cuda")
    session.run_with_iobinding(first, without_waiting())
    assert first.get_outputs()[0].device_name() == "cuda"
    second.bind_ortvalue_input("x", first.get_outputs()[0])
    second.bind_output("y", "cuda")
    session.run_with_iobinding(second, without_waiting())
    assert_is_layer(second.copy_outputs_to_cpu()[0], times=2)


def test_an_output_stays_on_the_gpu_for_the_next_run(on_device):
    on_device(chain_sessions)


def mix_with_the_cpu(target):
    for mode in onnxruntime.ExecutionMode.ORT_SEQUENTIAL, onnxruntime.ExecutionMode.ORT_PARALLEL:
        options = onnxc.ort.session_options(target=target)
        options.execution_mode = mode
        session = session_of(SPLIT, options)
        for rows in 3, 1, 3, 2:
            check(session, SPLIT, [SPLIT_INPUTS[0][:rows], SPLIT_INPUTS[1]])
    text = """g (float[2, 8] x, int64 rounds) => (y, found) {
        t = Tanh (x)
        y = Loop (rounds, , t) <body = b (int64 i, bool go, float[2, 8] p) => (bool on, q) {
            on = Identity (go)
            m = MatMul (p, w)
            q = Add (m, t) }>
        positive = Relu (y)
        found = NonZero (positive) }"""
    model = parse(text, w=WEIGHT * 0.3)
    session = session_of(model, onnxc.ort.session_options(target=target))
    check(session, model, [normal(2, 8), np.array(3)])


def test_nodes_and_loops_on_the_cpu_get_their_copies(on_device):
    on_device(mix_with_the_cpu)


def use_own_stream(target):
    onnxc.ort.devices()  # It starts the driver.
    stream = Stream()
    x, y = Memory(stream, X), Memory(stream, 0 * X)
    for handle in stream.handle.value, 0:
        session = session_of(LAYER, onnxc.ort.session_options(target=target, stream=handle))
        y.copy(y.address, X.ctypes.data)
        session.run_with_iobinding(bound(session, x, y), without_waiting())
        stream.call("StreamSynchronize", c.c_void_p(handle))
        assert_is_layer(y.read())


def test_runs_go_on_the_caller_s_stream(on_device):
    on_device(use_own_stream)


def count_the_driver_s_work():
    def costs(run):
        for _ in range(3):
            run()
        names = "Allocations", "Copies", "Synchronizations"
        before = list(map(count, names))
        run()
        return tuple(count(name) - earlier for name, earlier in zip(names, before, strict=True))

    stream = Stream()
    options = onnxc.ort.session_options(stream=stream.handle.value, disable="all")
    session = session_of(LAYER, options)
    binding = bound(session, Memory(stream, X), Memory(stream, X))
    assert costs(lambda: session.run_with_iobinding(binding)) == (0, 0, 1)
    assert costs(lambda: session.run_with_iobinding(binding, without_waiting())) == (0, 0, 0)
    assert count("GraphStream") == stream.handle.value

    held = count("AllocatedBytes")
    other = session_of(LAYER, onnxc.ort.session_options(disable="all"))
    assert costs(lambda: other.run(None, {"x": X}))[:2] == (0, 2)
    assert count("GraphStream") != stream.handle.value
    other = None
    gc.collect()
    assert count("AllocatedBytes") == held


def test_a_bound_run_copies_and_allocates_nothing():
    on_stand_in(count_the_driver_s_work)


def meet_a_fault():
    model = parse("g (int64[n] at) => (float[n, 8] y) { [embed] y = Gather (w, at) }", w=WEIGHT)
    session, feed = session_of(model, onnxc.ort.session_options()), {"at": np.array([1])}
    session.run(None, feed)

    @c.CFUNCTYPE(None)
    def write_fault():
        (c.c_int64 * 2).from_address(count("PinnedAddress"))[:] = 8, ~8

    c.CDLL("libcuda.so.1").standInOnSynchronize(write_fault)
    # After any other status, ONNX Runtime would move the session to the CPU.
    with pytest.raises(Exception, match=r'INVALID_ARGUMENT : node "embed#\d+": the index 8 '):
        session.run(None, feed)
    session.run(None, feed)


def test_a_fault_fails_the_run_that_waits_for_it():
    on_stand_in(meet_a_fault)


def run_out_of_memory():
    session = session_of(LAYER, onnxc.ort.session_options(disable="all"))
    with pytest.raises(Exception, match=r"[aA]lloc|memory"):
        session.run(None, {"x": np.zeros((1 << 20, 8), "f4")})
    # The second fits only if the first one's blocks are given back.
    for rows in 1 << 16, 5 << 14:
        session.run(None, {"x": np.zeros((rows, 8), "f4")})


def test_a_full_gpu_fails_the_run_alone():
    on_stand_in(run_out_of_memory, free_bytes=6 << 20)
