"""onnxc as an execution provider of ONNX Runtime."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxc.ort
import onnxruntime
import pytest
from support import CASES, normal, parse, reference

WEIGHT = normal(8, 8)


def run(model, inputs, target, scratch):
    """Checks the results, and gives the operators that ran; ours are "onnxc"."""
    options = onnxc.ort.session_options(target="host" if target else None)
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    names = [value.name for value in session.get_inputs()]
    results = session.run(None, dict(zip(names, inputs, strict=True)))
    for result, expected in zip(results, reference(model, inputs), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, strict=True)
    events = [event["args"] for event in json.loads(Path(session.end_profiling()).read_text())]
    return sorted(
        "onnxc" if event["provider"] == onnxc.ort.PROVIDER else event["op_name"]
        for event in events
        if "provider" in event
    )


@pytest.mark.parametrize("case", ["conv_batchnorm_shared_weights", "conv_1x1x3x10"])
def test_a_whole_model_is_one_node(case, target, tmp_path):
    folder = next((CASES / "valid").glob(f"{case}*"))
    inputs = sorted(folder.glob("test_data_set_0/input_*.pb"))
    arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in inputs]
    assert run(onnx.load(folder / "model.onnx"), arrays, target, tmp_path) == ["onnxc"]


def test_a_missing_operator_stays_and_splits_the_graph(target, tmp_path, capfd):
    text = """g (float[n, 8, 8] x) => (float[n, 8, 8] y, float[n, 8, 8] a) {
        a = MatMul (x, w)
        [odd] b = com.microsoft.Inverse (a)
        c = Tanh (b)
        d = Mul (c, a)
        y = MatMul (d, w) }"""
    inputs = [normal(3, 8, 8, scale=0.1) + np.eye(8, dtype="f4")]
    ran = run(parse(text, w=WEIGHT * 0.1 + np.eye(8, dtype="f4")), inputs, target, tmp_path)
    assert ran == ["Inverse", "onnxc", "onnxc"]
    assert "unsupported operator: com.microsoft.Inverse" in capfd.readouterr().err


def test_a_node_that_the_compiler_refuses_stays(target, tmp_path):
    text = """g (float[4, 8] x, int64[1] axes) => (float[a, b] y) {
        e = Exp (x)
        y = ReduceSum (e, axes) }"""
    ran = run(parse(text), [normal(4, 8), np.array([1])], target, tmp_path)
    assert ran == ["ReduceSum", "onnxc"]


def test_strings_and_branches_stay(target, tmp_path):
    text = """g (string[2, 8] s, bool flag) => (float[2, 8] y) {
        x = Cast <to = 1> (s)
        t = Tanh (x)
        y = If (flag) <then_branch = a () => (float[2, 8] p) { p = MatMul (t, w) },
                       else_branch = b () => (float[2, 8] q) { q = Neg (t) }> }"""
    inputs = [normal(2, 8).astype(str).astype(object), np.array(True)]
    assert run(parse(text, w=WEIGHT), inputs, target, tmp_path) == ["Cast", "If", "onnxc", "onnxc"]


def test_threads_share_a_session_whose_shapes_depend_on_data(target):
    model = parse("g (float[n, 8] x) => (int64[2, k] y) { r = Relu (x) y = NonZero (r) }")
    options = onnxc.ort.session_options(target="host" if target else None)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)

    def check(rows):
        x = normal(rows, 8)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], np.nonzero(x > 0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(40)))


def test_a_fault_fails_its_run_alone(target):
    model = parse("g (int64[n] at) => (float[n, 8] y) { [embed] y = Gather (w, at) }", w=WEIGHT)
    options = onnxc.ort.session_options(target="host" if target else None)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    with pytest.raises(Exception, match=r'node "embed#\d+": the index 8 '):
        session.run(None, {"at": np.array([1, 8])})
    np.testing.assert_array_equal(session.run(None, {"at": np.array([7])})[0], WEIGHT[7:])


def test_a_wrong_option_is_an_error():
    model = parse("g (float[2] x) => (float[2] y) { y = Exp (x) }").SerializeToString()
    options = onnxc.ort.session_options(target="sm_91")
    with pytest.raises(Exception, match='there is no target "sm_91"'):
        onnxruntime.InferenceSession(model, options, enable_fallback=0)
