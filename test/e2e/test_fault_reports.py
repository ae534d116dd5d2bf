"""How a fault that a kernel meets reaches the caller: the command line, C and Python."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import onnx
import onnxc as api
import pytest
from capi import FAULT, Context, Model, RuntimeFailure
from onnxc._batching import run_joined, run_requests
from standin import count, on_stand_in
from streams import Stream
from support import compile_model, normal, onnxc, parse

TABLE = normal(4, 3)
EMBED = parse("g (int64[n] at) => (y) { [embed] y = Gather (w, at) }", w=TABLE)
MESSAGE = 'node "embed": the index 99999 must be in range for axis 0, of size 4'


def compile_to_file(model, scratch, *flags):
    onnx.save(model, scratch / "m.onnx")
    return compile_model(scratch / "m.onnx", scratch / "m.bin", *flags)


def run_and_wait(model, context, inputs, outputs):
    context.run(inputs, outputs)
    model.synchronize()


def test_the_command_line_fails_and_writes_nothing(target, tmp_path):
    binary = compile_to_file(EMBED, tmp_path, *target)
    np.save(tmp_path / "at.npy", np.array([1, 99999]))
    said = onnxc("run", binary, tmp_path / "at.npy", "-o", tmp_path / "results", status=1).stderr
    assert MESSAGE in said
    assert not (tmp_path / "results").exists()
    assert MESSAGE in onnxc("bench", binary, tmp_path / "at.npy", status=1).stderr


def test_inputs_that_bench_made_up_only_warn(target, tmp_path):
    model = parse("g (int64[n] at) => (y) { [embed] y = Gather (w, at) }", w=TABLE[:1])
    done = onnxc("bench", compile_to_file(model, tmp_path, *target), "--profile")
    assert done.stderr.count('node "embed": the index 1') == 1
    assert "median" in done.stdout


def test_floats_become_nan_and_the_context_goes_on(target, tmp_path):
    text = """g (int64[2] at) => (taken, put, added) {
        [embed] taken = Gather (w, at)
        put = ScatterElements (row, at, u)
        added = ScatterElements <reduction = "add"> (row, at, u) }"""
    source = parse(text, w=TABLE, row=np.float32([1, 2, 3, 4]), u=np.float32([10, 20]))
    model = Model(compile_to_file(source, tmp_path, *target))
    context = Context(model)
    outputs = [model.empty(shape, np.float32) for shape in [(2, 3), (4,), (4,)]]
    with pytest.raises(RuntimeFailure, match="the index 99999") as failure:
        run_and_wait(model, context, [model.upload(np.array([99999, 0]))], outputs)
    assert failure.value.status == FAULT
    context.check()
    np.testing.assert_array_equal(outputs[0].read(), [[np.nan] * 3, TABLE[0]])
    np.testing.assert_array_equal(outputs[1].read(), [np.nan, 2, 3, 4])
    np.testing.assert_array_equal(outputs[2].read(), [np.nan, 2, 3, 4])

    run_and_wait(model, context, [model.upload(np.array([3, 0]))], outputs)
    np.testing.assert_array_equal(outputs[1].read(), [20, 2, 3, 10])


def test_threads_get_their_own_faults(target):
    model = api.compile(EMBED, target="host" if target else None)

    def count_results(index):
        results = []
        for _ in range(50):
            with suppress(api.Error):
                results.append(model([index]))
        return len(results)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_results, [0, 3, 4, 9])) == [50, 50, 0, 0]


def test_of_a_batch_of_requests_only_the_faulty_one_fails(target):
    model = api.compile(EMBED, target="host" if target else None)
    requests = [{"at": np.array([at])} for at in [1, 99999, 2]]
    first, second, third = run_requests(model, requests, run_joined)
    assert MESSAGE in str(second)
    np.testing.assert_array_equal([first["y"][0], third["y"][0]], TABLE[1:3])


def message_of(call, *arguments):
    try:
        call(*arguments)
    except RuntimeFailure as failure:
        return str(failure)
    return None


def ask_in_turn(binary, is_stand_in):
    """What each way of asking hears of a run that only the caller has waited for."""
    model, stream = Model(binary), Stream()
    context, y, on = Context(model), model.empty((1, 3), np.float32), stream.handle.value
    good, bad = (model.upload(np.array([at])) for at in [2, 99999])
    heard = []
    for ask in [context.check, lambda: context.run([good], [y], on), lambda: model.synchronize(on)]:
        context.run([bad], [y], on)
        if is_stand_in:  # It runs no kernels.
            (ctypes.c_int64 * 2).from_address(count("PinnedAddress"))[:] = 99999, ~4
        stream.call("StreamSynchronize", stream.handle)
        with ThreadPoolExecutor(1) as pool:
            others = [pool.submit(message_of, model.synchronize, on).result()]
        others.append(message_of(model.synchronize))
        heard.append((others, message_of(ask), message_of(ask)))
    return heard


@pytest.mark.parametrize("is_stand_in", [True, pytest.param(False, marks=pytest.mark.gpu)])
def test_the_first_to_ask_takes_the_fault_but_no_other_thread_or_stream(is_stand_in, tmp_path):
    if is_stand_in:
        binary = compile_to_file(EMBED, tmp_path, "--target", "sm_90")
        heard = on_stand_in(ask_in_turn, binary, True, sm=90)
    else:
        heard = ask_in_turn(compile_to_file(EMBED, tmp_path), False)
    messages = [MESSAGE, f"an earlier run failed at {MESSAGE}", MESSAGE]
    assert heard == [([None, None], message, None) for message in messages]


@pytest.mark.gpu
def test_a_caller_s_graph_reports_and_a_new_context_leaves_its_capture_valid(tmp_path):
    model, stream = Model(compile_to_file(EMBED, tmp_path)), Stream()
    context, bad = Context(model), model.upload(np.array([99999]))
    y = model.empty((1, 3), np.float32)
    context.warm([bad])
    graph = stream.capture(lambda: (Context(model), context.run([bad], [y], stream.handle.value)))
    context.check()
    stream.launch(graph)
    assert message_of(context.check) == MESSAGE


@pytest.mark.gpu
def test_a_device_array_raises_when_it_is_read():
    model = api.compile(EMBED)
    result = model(model.to_device(np.array([99999])))
    with pytest.raises(api.Error, match=MESSAGE):
        result.numpy()
    model.check()
    assert np.isnan(result.numpy()).all()
