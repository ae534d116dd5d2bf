"""onnxc as an execution provider of ONNX Runtime."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxc.ort
import onnxruntime
import pytest
from onnx import helper
from support import CASES, normal, parse, reference

WEIGHT = normal(8, 8)


def options_for(target, **keywords):
    return onnxc.ort.session_options(target="host" if target else None, **keywords)


def session_of(model, options):
    source = model if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, enable_fallback=0)


def results_of(session, inputs):
    return session.run(None, {v.name: x for v, x in zip(session.get_inputs(), inputs, strict=True)})


def check(session, model, inputs):
    for result, expected in zip(results_of(session, inputs), reference(model, inputs), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, strict=True)


def run(model, inputs, target, scratch, **keywords):
    """Checks the results, and gives the operators that ran but for copies; ours are "onnxc"."""
    options = options_for(target, **keywords)
    options.enable_profiling, options.profile_file_prefix = True, str(scratch / "profile")
    session = session_of(model, options)
    check(session, model, inputs)
    events = [event["args"] for event in json.loads(Path(session.end_profiling()).read_text())]
    return sorted(
        "onnxc" if event["provider"] == onnxc.ort.PROVIDER else event["op_name"]
        for event in events
        if "provider" in event and not event["op_name"].startswith("Memcpy")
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
    session = session_of(model, options_for(target))

    def run_with(rows):
        x = normal(rows, 8)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], np.nonzero(x > 0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_with, range(40)))


def test_a_fault_fails_its_run_alone(target):
    model = parse("g (int64[n] at) => (float[n, 8] y) { [embed] y = Gather (w, at) }", w=WEIGHT)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options_for(target))
    with pytest.raises(Exception, match=r'node "embed#\d+": the index 8 '):
        session.run(None, {"at": np.array([1, 8])})
    assert session.get_providers()[0] == onnxc.ort.PROVIDER
    np.testing.assert_array_equal(session.run(None, {"at": np.array([7])})[0], WEIGHT[7:])


def test_the_attributes_that_onnx_runtime_spells_out_are_taken(target, tmp_path):
    text = """g (float[1, 3, 32] x, float[1, 1, p, 16] k0, float[1, 1, p, 16] v0, int32[1] lengths,
                 int32 total) => (y, k1, v1) {
        k = com.microsoft.MatMulNBits <K = 32, N = 16, bits = 4, block_size = 32> (x, codes, scales)
        v = Neg (k)
        y, k1, v1 = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1> (
            x, k, v, k0, v0, lengths, total) }"""
    codes = np.random.default_rng(0).integers(256, size=(16, 1, 16), dtype=np.uint8)
    model = parse(text, codes=codes, scales=normal(16, scale=0.05))
    past = normal(1, 1, 2, 16)
    inputs = [normal(1, 3, 32), past, -past, np.array([4], "i4"), np.array(5, "i4")]
    assert run(model, inputs, target, tmp_path) == ["onnxc"]


def with_stale_shape(shape):
    """ONNX Runtime cannot infer `s`, and so believes what the file says."""
    text = """g (float[n, 8] x, int64[k] axes) => (y) {
        s = ReduceSum <keepdims = 0> (x, axes)
        t = Tanh (s)
        y = Mul (t, w) }"""
    model = parse(text, w=WEIGHT[0, :1])
    model.graph.value_info.append(helper.make_tensor_value_info("s", onnx.TensorProto.FLOAT, shape))
    return model


@pytest.mark.parametrize("declared", [[8], [2, 4]])
def test_a_stale_shape_on_an_inner_value_costs_only_a_compile(declared, target, capfd):
    model = with_stale_shape(declared)
    session = session_of(model, options_for(target))
    for rows, axis in [(3, 0), (5, 1), (7, 1), (3, 0)]:
        check(session, model, [normal(rows, 8), np.array([axis])])
    assert capfd.readouterr().err.count("onnxc compiles it again") == 1


def test_dimensions_of_one_name_may_differ_as_in_onnx_runtime(target):
    model = parse("g (float[n, 8] a, float[n, 8] b) => (y) { y = Concat <axis = 0> (a, b) }")
    session = session_of(model, options_for(target))
    for rows in 2, 3:
        check(session, model, [normal(2, 8), normal(rows, 8)])


def test_what_imports_but_does_not_compile_stays(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("ONNXC_HOST_CXX", "false")
    model = parse("g (float[3] x) => (y) { y = Cosh (x) }")
    assert run(model, [normal(3)], True, tmp_path) == ["Cosh"]
    assert "onnxc leaves to ONNX Runtime" in capfd.readouterr().err


SPLIT = parse(
    """g (float[n, 8, 8] x, float[m] gain) => (y) {
        [first] a = MatMul (x, w)
        b = com.microsoft.Inverse (a)
        [second] c = MatMul (b, w)
        y = Mul (c, gain) }""",
    w=WEIGHT * 0.1 + np.eye(8, dtype="f4"),
)
SPLIT_INPUTS = [normal(3, 8, 8, scale=0.1) + np.eye(8, dtype="f4"), normal(8)]


def test_each_group_gets_the_options_that_are_about_it(target, tmp_path):
    keywords = {"dims": {"n": "1..4"}, "bind": {"gain": SPLIT_INPUTS[1]}, "disable": ["all"]}
    keywords |= {"precision": "f16", "keep_f32": ["first", "second"], "threads": 1}
    assert run(SPLIT, SPLIT_INPUTS, target, tmp_path, **keywords) == ["Inverse", "onnxc", "onnxc"]
    session = session_of(SPLIT, options_for(target, shapes={"x": (3, 8, 8)}))
    with pytest.raises(Exception, match="dimension 0 must be 3"):
        results_of(session, [SPLIT_INPUTS[0][:2], SPLIT_INPUTS[1]])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "sm_91"}, 'there is no target "sm_91"'),
        ({"precission": "f16"}, 'no option "precission"; it has alias, bind'),
        ({"threads": "many"}, 'option threads: "many" is not a number'),
        ({"io": "f16"}, "changes the model's inputs and outputs"),
        ({"dims": {"batch": 2}}, r'"batch=2", but the model.s dimensions are \["n", "m"\]'),
        ({"shapes": {"z": [2]}}, '"z=2", but the model.s inputs'),
        ({"keep_f32": "third"}, "no such node"),
    ],
)
def test_a_wrong_option_is_an_error(keywords, message):
    with pytest.raises(Exception, match=message):
        session_of(SPLIT, onnxc.ort.session_options(**{"target": "host"} | keywords))


def write_context(model, folder, target, is_embedded):
    options = options_for(target)
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(folder / "context.onnx"))
    options.add_session_config_entry("ep.context_embed_mode", str(int(is_embedded)))
    folder.mkdir()
    session_of(model, options)
    return folder / "context.onnx"


@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_second_session_compiles_nothing(is_embedded, target, tmp_path, capfd):
    write_context(SPLIT, tmp_path / "written", target, is_embedded)
    path = (tmp_path / "written").rename(tmp_path / "moved") / "context.onnx"
    operators = sorted(node.op_type for node in onnx.load(path).graph.node)
    assert operators == ["EPContext", "EPContext", "Inverse"]
    assert len(list(path.parent.glob("*.bin"))) == (0 if is_embedded else 2)
    capfd.readouterr()
    # A compile would fail with this option, and say so.
    options = onnxc.ort.session_options(schedule=tmp_path / "missing")
    check(session_of(path, options), SPLIT, SPLIT_INPUTS)
    assert "onnxc" not in capfd.readouterr().err


def test_a_bound_input_must_be_fed_its_value(target, tmp_path):
    options = options_for(target, bind={"gain": SPLIT_INPUTS[1]})
    compiler = onnxruntime.ModelCompiler(options, SPLIT.SerializeToString())
    compiler.compile_to_file(str(tmp_path / "context.onnx"))
    for source, settings in (SPLIT, options), (tmp_path / "context.onnx", options_for(target)):
        session = session_of(source, settings)
        for other in SPLIT_INPUTS[1] + 1, SPLIT_INPUTS[1][:1]:
            with pytest.raises(Exception, match=r'INVALID_ARGUMENT.*"gain" has another value'):
                results_of(session, [SPLIT_INPUTS[0], other])
        check(session, SPLIT, SPLIT_INPUTS)


def test_the_model_compiler_writes_one_and_branches_stay_uncompiled(target, tmp_path, capfd):
    text = """g (float[2, 8] x, bool flag) => (float[2, 8] y) {
        s = Sin (x)
        t = Tanh (s)
        y = If (flag) <then_branch = a () => (float[2, 8] p) { p = Exp (t) },
                       else_branch = b () => (float[2, 8] q) { q = Neg (t) }> }"""
    model = parse(text)
    compiler = onnxruntime.ModelCompiler(options_for(target), model.SerializeToString())
    compiler.compile_to_file(str(tmp_path / "context.onnx"))
    operators = [node.op_type for node in onnx.load(tmp_path / "context.onnx").graph.node]
    assert sorted(operators) == ["EPContext", "If", "Tanh"]
    capfd.readouterr()
    options = options_for(target, schedule=tmp_path / "missing")
    check(session_of(tmp_path / "context.onnx", options), model, [normal(2, 8), np.array(True)])
    assert "onnxc" not in capfd.readouterr().err


@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_context_model_outlives_a_stale_shape(is_embedded, target, tmp_path):
    model = with_stale_shape([8])
    path = write_context(model, tmp_path / "written", target, is_embedded)
    check(session_of(path, options_for(target)), model, [normal(5, 8), np.array([1])])


def test_a_context_model_s_file_must_be_whole_and_in_its_folder(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Exp (x) }")
    path = write_context(model, tmp_path / "written", True, is_embedded=False)
    (binary,) = path.parent.glob("*.bin")
    with pytest.raises(Exception, match="came without a path"):
        session_of(onnx.load(path), options_for(True))
    outside = onnx.load(path)
    (name,) = (a for a in outside.graph.node[0].attribute if a.name == "ep_cache_context")
    name.s = b"../written/" + name.s
    onnx.save(outside, path.with_name("outside.onnx"))
    with pytest.raises(Exception, match="outside the model's folder"):
        session_of(path.with_name("outside.onnx"), options_for(True))
    binary.write_bytes(binary.read_bytes()[:-9])
    with pytest.raises(Exception, match=binary.name):
        session_of(path, options_for(True))


def test_a_context_model_may_be_for_another_machine(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Exp (x) }").SerializeToString()
    compiler = onnxruntime.ModelCompiler(onnxc.ort.session_options(target="sm_75"), model)
    compiler.compile_to_file(str(tmp_path / "context.onnx"))
    with pytest.raises(Exception, match="compiled for sm_75"):
        session_of(tmp_path / "context.onnx", onnxc.ort.session_options())
