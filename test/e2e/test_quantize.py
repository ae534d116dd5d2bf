"""`onnxc quantize`: where the pairs go, what the numbers are, and what it takes as samples."""

import json
import re
import shlex
import subprocess

import ml_dtypes
import numpy as np
import onnx
import onnxc as package
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import HOST, ONNXC, blocks, normal, onnxc, parse, reference, results, write_example


def weights(**shapes):
    return {
        name: normal(*shape, seed=seed, scale=np.prod(shape[len(shape) > 2 :][:3]) ** -0.5)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def convnet():
    text = """g (float[n, 3, 12, 12] x) => (float[n, 16] y) {
      [stem] a = Conv <pads = [1, 1, 1, 1]> (x, w0) b = Relu (a)
      [pool] c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
      [first] d = Conv <pads = [1, 1, 1, 1]> (c, w1, bias) [skip] e = Add (d, c) f = Relu (e)
      [inner] g = Conv (f, w2) [outer] h = Conv (g, w2) [shortcut] i = Conv (f, w3)
      [norm] j = BatchNormalization (i, ones, bias, bias, ones) [meet] k = Add (h, j)
      [depthwise] l = Conv <group = 32> (k, w4) m = Relu (l) [join] o = Concat <axis = 1> (m, k)
      [up] p = ConvTranspose <strides = [2, 2]> (o, w5) q = GlobalAveragePool (p) r = Flatten (q)
      [head] y = Gemm <transB = 1> (r, w6) }"""
    square = (32, 32, 1, 1)
    return parse(
        text,
        **weights(w0=(32, 3, 3, 3), w1=(32, 32, 3, 3), w2=square, w3=square, w4=(32, 1, 1, 1)),
        **weights(w5=(64, 32, 2, 2), w6=(16, 32)),
        bias=normal(32, scale=0.1),
        ones=np.ones(32, np.float32),
    )


def transformer(dtype=np.float32, outlier=1):
    element = "float" if dtype == np.float32 else "float16"
    text = f"""g ({element}[n, 8, 64] x) => ({element}[n, 8, 64] y) {{
      a = LayerNormalization (x, gain)
      [q] q = MatMul (a, wq) [k] k = MatMul (a, wk) t = Transpose <perm = [0, 2, 1]> (k)
      [scores] s = MatMul (q, t) p = Softmax (s) [mix] m = MatMul (p, a) [skip] b = Add (a, m)
      flipped = Transpose (wo) [out] y = MatMul (b, flipped) }}"""
    gain = np.where(np.arange(64) == 5, outlier, 1)
    arrays = {
        name: w / (gain if name == "wo" else 2 * gain[:, None])
        for name, w in weights(wq=(64, 64), wk=(64, 64), wo=(64, 64)).items()
    }
    return parse(text, 17, **{n: a.astype(dtype) for n, a in (arrays | {"gain": gain}).items()})


def linear(terms=64, batch="n", opset=17, w=None):
    text = (
        f"g (float[{batch}, {terms}] x) => (float[{batch}, 16] y) {{ [layer] y = MatMul (x, w) }}"
    )
    return parse(text, opset, w=normal(terms, 16) if w is None else w)


class Quantized:
    def __init__(self, folder, model, samples, to, *flags):
        onnx.save(model, folder / "float.onnx")
        np.save(folder / "samples.npy", samples)
        self.report = quantize(folder, folder / "samples.npy", "--to", to, *flags)
        self.model = onnx.load(folder / "q.onnx")
        onnx.checker.check_model(self.model, full_check=True)
        self.nodes = {node.name: node for node in self.model.graph.node}
        self.producers = {node.output[0]: node for node in self.model.graph.node}
        self.arrays = {t.name: numpy_helper.to_array(t) for t in self.model.graph.initializer}
        self.pairs = {
            node.input[0]: (float(self.arrays[node.input[1]]), self.arrays[node.input[-1]].dtype)
            for node in self.model.graph.node
            if node.op_type == "QuantizeLinear"
        }
        self.error = self.report["outputs"][0]["error"]

    def reads(self, name):
        """For each input of the node, whether it is dequantized."""
        inputs = [self.producers.get(value) for value in self.nodes[name].input]
        return [node is not None and node.op_type == "DequantizeLinear" for node in inputs]

    def weight(self, name):
        node = self.producers[self.nodes[name].input[1]]
        return *(self.arrays[x] for x in node.input[:2]), {a.name: a.i for a in node.attribute}


def quantize(folder, *arguments, status=0):
    command = "quantize", folder / "float.onnx", *arguments, "-o", folder / "q.onnx", "--json"
    done = onnxc(*command, *HOST, status=status)
    return done.stderr if status else json.loads(done.stdout)


def optimized(path, x):
    """With ONNX Runtime's defaults. A processor without VNNI needs that entry for exact sums."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


def error_of(got, expected):
    return np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected.astype(float))


def test_a_convnet_stores_only_codes_between_its_layers(tmp_path):
    x = normal(4, 3, 12, 12)
    q = Quantized(tmp_path, convnet(), x, "int8", "--smoothing", "off")
    signed, unsigned = np.dtype(np.int8), np.dtype(np.uint8)
    types = {name: dtype for name, (_, dtype) in q.pairs.items() if not name.startswith("r")}
    assert types == dict.fromkeys("bcf", unsigned) | dict.fromkeys("gjkmo", signed)
    assert q.pairs["b"] == q.pairs["c"]
    assert q.pairs["m"] == q.pairs["k"] == q.pairs["o"]
    assert q.reads("first") == [True, True, False]
    assert q.reads("skip") == q.reads("meet") == [False, True]
    assert q.reads("join") == [True, True]
    assert not any(q.reads("stem") + q.reads("depthwise") + q.reads("norm"))
    assert [layer["name"] for layer in q.report["float_layers"]] == ["stem", "depthwise"]
    assert q.nodes["inner"].input[1] == q.nodes["outer"].input[1]
    assert [q.weight(name)[2]["axis"] for name in ("first", "up", "head")] == [0, 1, 0]
    assert not {"w1", "w2", "w5"} & q.arrays.keys()

    (theirs,), (expected,) = reference(q.model, [x]), reference(convnet(), [x])
    assert 0 < q.error < 0.03
    assert q.error == pytest.approx(error_of(theirs, expected), rel=0.1)
    # It cannot make those sums exact with shared weights, so only its loading is judged.
    onnxruntime.InferenceSession(tmp_path / "q.onnx")


def test_a_gate_and_a_narrow_layer_that_reads_it_stay_float(tmp_path):
    text = """g (float[n, 32, 6, 6] x) => (float[n, 32, 6, 6] y, float[n, 32, 4, 4] z) {
      m = GlobalAveragePool (x) [squeeze] s = Conv (m, w) r = Relu (s) [excite] e = Conv (r, w)
      gate = Sigmoid (e) v = Mul (x, gate) [narrow] y = Conv (v, w) [wide] z = Conv (v, taps) }"""
    model = parse(text, **weights(w=(32, 32, 1, 1), taps=(32, 32, 3, 3)))
    q = Quantized(tmp_path, model, normal(4, 32, 6, 6), "int8")
    assert [layer["name"] for layer in q.report["float_layers"]] == ["squeeze", "excite", "narrow"]


def test_a_convnet_in_fp8_survives_the_optimizer_of_onnx_runtime(tmp_path):
    x = normal(4, 3, 12, 12)
    q = Quantized(tmp_path, convnet(), x, "fp8")
    assert error_of(optimized(tmp_path / "q.onnx", x), reference(q.model, [x])[0]) < q.error / 3


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("to", "limit"), [("int8", 0.03), ("fp8", 0.08), ("int4", 0.2)])
def test_a_transformer_runs_alike_here_and_in_onnx_runtime(to, limit, dtype, target, tmp_path):
    model, x = transformer(dtype), normal(4, 8, 64).astype(dtype)
    onnx.save(model, tmp_path / "float.onnx")
    np.save(tmp_path / "x.npy", x)
    flags = "--to", to, "-o", tmp_path / "q.onnx", "--json", *target
    report = json.loads(
        onnxc("quantize", tmp_path / "float.onnx", tmp_path / "x.npy", *flags).stdout
    )
    assert report["quantized_layers"] == ["q", "k", "out"]
    quantized = onnx.load(tmp_path / "q.onnx")
    onnx.checker.check_model(quantized, full_check=True)
    (theirs,), (expected,) = reference(quantized, [x]), reference(model, [x])
    if (to, dtype) == ("int8", np.float16):  # ONNX Runtime 1.26 truncates, where 1.30 rounds.
        (theirs,) = ReferenceEvaluator(quantized).run(None, {"x": x})
    assert report["outputs"][0]["error"] == pytest.approx(error_of(theirs, expected), rel=0.1)
    assert error_of(theirs, expected) < limit
    # A value beside a tie may round the other way.
    assert error_of(results(quantized, [x], tmp_path, *target)[0], theirs) < limit / 3
    assert error_of(optimized(tmp_path / "q.onnx", x), expected) < limit


def test_smoothing_tames_an_outlier_and_leaves_the_residual_stream_float(tmp_path):
    model, x = transformer(outlier=60), normal(8, 8, 64)
    plain = Quantized(tmp_path, model, x, "int8", "--smoothing", "off")
    smooth = Quantized(tmp_path, model, x, "int8")
    assert smooth.error < plain.error / 4
    assert set(plain.pairs) == {"a", "b"}
    assert [smooth.producers[name].op_type for name in smooth.pairs] == ["Mul", "Mul"]
    assert smooth.nodes["q"].input[0] == smooth.nodes["k"].input[0]
    assert not any(smooth.reads("scores") + smooth.reads("mix") + smooth.reads("skip"))


def test_smoothing_does_not_clip_channels_that_few_samples_left_quiet(tmp_path):
    x = np.maximum(normal(2032, 256) + normal(256, scale=0.5, seed=1) - 1, 0)
    model = linear(terms=256)
    Quantized(tmp_path, model, x[:32], "int8")
    assert error_of(optimized(tmp_path / "q.onnx", x[32:]), reference(model, [x[32:]])[0]) < 0.03


def test_a_range_has_room_for_what_few_samples_did_not_show(tmp_path):
    x = np.random.default_rng(0).exponential(size=(2008, 64)).astype(np.float32)
    flags = "int8", "--smoothing", "off"
    q = Quantized(tmp_path, linear(), x[:8], *flags)
    assert error_of(optimized(tmp_path / "q.onnx", x[8:]), reference(linear(), [x[8:]])[0]) < 0.02
    assert 127 * q.pairs["x"][0] > 1.3 * x[:8].max()
    # Values that crowd at their bound show that there is one.
    assert 127 * Quantized(tmp_path, linear(), x[:8].clip(0, 1), *flags).pairs["x"][0] < 1.01


def test_each_channel_of_a_shortcut_fills_the_range(target, tmp_path):
    text = """g (float[2, 32, 16, 16] x) => (float[2, 32, 16, 16] y) { [shortcut] s = Conv (x, w)
        a = Conv (x, v)  b = Conv (a, u)  [meet] m = Add (b, s)  y = Div (m, gain) }"""
    gain = np.where(np.arange(32) == 21, 50, 1).astype(np.float32)[:, None, None]
    u, v, w = weights(**dict.fromkeys("uvw", (32, 32, 1, 1))).values()
    model, x = parse(text, w=w * gain[..., None], u=u, v=v, gain=gain), normal(2, 32, 16, 16)
    plain = Quantized(tmp_path, model, x, "int8", "--smoothing", "off")
    q = Quantized(tmp_path, model, x, "int8")
    assert q.error < plain.error / 4
    (expected,) = reference(model, [x])
    for got in optimized(tmp_path / "q.onnx", x), results(q.model, [x], tmp_path, *target)[0]:
        assert error_of(got, expected) == pytest.approx(q.error, rel=0.1)
    # The shortcut's kernel stores the codes, and the other one's epilogue reads them.
    explained = onnxc("explain", tmp_path / "q.onnx", "--target", "sm_90", "--precision", "f16")
    assert '"s/codes"' in explained.stdout.partition("largest buffers:")[2].partition("to try")[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_positive_factor_before_a_pair_joins_the_layer_s_scales(sign, target, tmp_path):
    text = """g (uint8[4, 32] x) => (y) {
        d = DequantizeLinear (x, step)  w = DequantizeLinear <axis = 1> (codes, scales)
        p = MatMul (d, w)  s = Add (p, bias)  r = Relu (s)  m = Mul (r, factors)
        y = QuantizeLinear (m, step, zero) }"""
    vectors = {"scales": 0.002 + np.abs(normal(16, scale=0.002)), "bias": normal(16, seed=1)}
    vectors["factors"] = np.linspace(sign * 0.5, 2, 16, dtype=np.float32)
    codes, x = normal(32, 16, scale=30).astype(np.int8), np.abs(normal(4, 32, scale=30)).astype("B")
    model = parse(text, codes=codes, step=np.float32(0.05), zero=np.int8(0), **vectors)
    np.testing.assert_allclose(
        results(model, [x], tmp_path, *target)[0].astype(int), reference(model, [x])[0], atol=1
    )
    kernels = onnxc(tmp_path / "model.onnx", "--emit", "kernels", "--target", "sm_90").stdout
    assert len(re.findall(r"kernel.load .*<weight f32, 16>", kernels)) == (2 if sign > 0 else 3)


def test_smoothing_goes_before_a_pool_and_spares_its_float_readers(tmp_path):
    text = """g (float[2, 32, 8, 8] x) => (float[2, 16, 4, 4] y, float[2, 32, 4, 4] p) {
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        y = Conv <group = 2, pads = [1, 1, 1, 1]> (p, w) }"""
    gain = np.where(np.arange(32) == 21, 50, 1).astype(np.float32)
    w = normal(16, 16, 3, 3) / np.repeat(gain.reshape(2, 16), 8, 0)[..., None, None]
    model = parse(text, w=w)
    x = normal(2, 32, 8, 8) * gain[:, None, None]
    plain = Quantized(tmp_path, model, x, "int8", "--smoothing", "off")
    smooth = Quantized(tmp_path, model, x, "int8")
    assert smooth.error < plain.error / 4
    assert smooth.report["outputs"][1]["error"] == 0
    assert smooth.pairs["x/smoothed"] == smooth.pairs["p/smoothed"]
    assert smooth.producers["p/smoothed"].op_type == "MaxPool"


@pytest.mark.parametrize(("to", "dtype"), [("int8", np.int8), ("fp8", ml_dtypes.float8_e4m3fn)])
def test_weights_round_to_the_nearest_code_of_their_channel(to, dtype, tmp_path):
    w = normal(512, 16) ** 5 * np.logspace(-3, 3, 16, dtype=np.float32)
    w[:, 3] = 0
    centred = np.stack([normal(512), -normal(512)])
    q = Quantized(tmp_path, linear(512, w=w), centred, to, "--smoothing", "off")
    codes, scales, _ = q.weight("layer")
    largest = 127 if to == "int8" else 448
    np.testing.assert_allclose(scales, np.abs(w).max(0) / largest, rtol=1e-6, atol=1e-17)
    assert (codes == (np.rint(w / scales) if to == "int8" else w / scales).astype(dtype)).all()


@pytest.mark.parametrize(
    ("terms", "flags", "block"),
    [(256, [], 128), (256, ["--block", 32], 32), (192, [], 64), (133, [], 128)],
)
def test_four_bits_come_in_blocks_and_need_no_samples(terms, flags, block, tmp_path):
    w = normal(17, terms)
    text = f"g (float[n, {terms}] x) => (float[n, 17] y) {{ y = Gemm <transB = 1> (x, w) }}"
    onnx.save(parse(text, 13, w=w), tmp_path / "float.onnx")
    assert quantize(tmp_path, "--to", "int4", *flags)["outputs"] == []
    model = onnx.load(tmp_path / "q.onnx")
    assert {a.name: a.i for a in model.graph.node[0].attribute} == {"axis": 1, "block_size": block}
    assert TensorProto.INT4 in [tensor.data_type for tensor in model.graph.initializer]
    assert error_of(reference(model, [np.eye(terms, dtype=np.float32)])[0], w.T) < 0.11


@pytest.mark.parametrize("to", ["int8", "fp8", "int4"])
def test_rounding_errors_cancel_for_the_mean_input(to, tmp_path):
    w, mean = normal(512, 16), 1 + normal(512, scale=0.3)
    x = mean + np.stack([normal(512, seed=1), -normal(512, seed=1)])
    q = Quantized(tmp_path, linear(512, w=w), x, to, "--smoothing", "off")
    codes, scales, _ = q.weight("layer")
    errors = codes.astype(float) * np.repeat(scales.reshape(-1, 16), 8192 // scales.size, 0) - w
    by_chance = errors.std() * np.linalg.norm(mean)
    assert (mean @ errors).std() < by_chance / 4


def test_rounding_errors_cancel_in_each_group_of_a_convolution(tmp_path):
    text = (
        "g (float[1, 64, 4, 4] x) => (float[1, 16, 2, 2] y) { [layer] y = Conv <group = 2> (x, w) }"
    )
    w, mean = normal(16, 32, 3, 3), normal(64)
    x = np.broadcast_to(mean[:, None, None], (1, 64, 4, 4))
    codes, scales, _ = Quantized(
        tmp_path, parse(text, w=w), x, "int8", "--smoothing", "off"
    ).weight("layer")
    errors = codes - w / scales[:, None, None, None]
    assert errors.std() < 0.3  # As for the nearest codes.
    biases = (errors.sum((2, 3)) * np.repeat(mean.reshape(2, 32), 8, 0)).sum(1)
    assert biases.std() < errors.std() * np.sqrt(w[0].size) / 4


def test_each_method_finds_its_range(tmp_path):
    x = np.random.default_rng(0).laplace(size=(1, 4096, 64)).astype(np.float32)
    x[0, 0, 0] = 40
    model = parse(
        "g (float[1, 4096, 64] x) => (float[1, 4096, 16] y) { y = MatMul (x, w) }", w=normal(64, 16)
    )

    def limit(*flags):
        return (
            127 * Quantized(tmp_path, model, x, "int8", "--smoothing", "off", *flags).pairs["x"][0]
        )

    assert limit("--ranges", "max") == pytest.approx(40)
    assert limit("--percentile", 99) == pytest.approx(np.percentile(np.abs(x), 99), rel=0.01)
    tried = np.linspace(5, 40, 71)
    losses = [
        np.square(np.clip(np.rint(x / t * 127), -127, 127) * t / 127 - x).sum() for t in tried
    ]
    assert limit("--ranges", "mse") == pytest.approx(tried[np.argmin(losses)], rel=0.15)
    assert np.percentile(np.abs(x), 99) < limit("--ranges", "entropy") < 20


def test_max_error_leaves_the_sensitive_layer_in_float(tmp_path):
    text = """g (float[n, 64] x) => (float[n, 64] y) { [a] a = MatMul (x, w) big = Add (a, offset)
        [b] b = MatMul (big, w) small = Sub (b, undo) [c] y = MatMul (small, w) }"""
    w, offset = normal(64, 64, scale=1 / 8), normal(64, scale=30)
    model = parse(text, w=w, offset=offset, undo=offset @ w)
    q = Quantized(tmp_path, model, normal(32, 64), "int8", "--max-error", 0.03)
    assert q.report["quantized_layers"] == ["a", "c"]
    assert q.reads("b") == [False, False]
    assert q.error <= 0.03
    before = (tmp_path / "q.onnx").read_bytes()
    flags = "--to", "int8", "--max-error", 1e-5
    assert "cannot be met" in quantize(tmp_path, tmp_path / "samples.npy", *flags, status=1)
    assert (tmp_path / "q.onnx").read_bytes() == before


def test_an_old_opset_keeps_its_meaning(tmp_path):
    text = """g (float[1, 32, 4, 4] x) => (float[1, 32, ?, ?] y) {
        a = Conv (x, w) b = Upsample <mode = "linear"> (a, twice) c = Softmax <axis = 2> (b)
        d = Pad <pads = [0, 0, 1, 1, 0, 0, 1, 1]> (c) e = Clip <min = 0.0, max = 0.03> (d)
        f = Slice <starts = [1], ends = [9], axes = [2]> (e) g = ReduceMean <axes = [3]> (f)
        y = Add (f, g) }"""
    model = parse(text, 9, w=normal(32, 32, 1, 1, scale=0.1), twice=np.float32([1, 1, 2, 2]))
    x = normal(1, 32, 4, 4)
    q = Quantized(tmp_path, model, x, "fp8")
    assert q.model.opset_import[0].version == 21
    assert error_of(reference(q.model, [x])[0], reference(model, [x])[0]) < 0.02


def test_functions_are_quantized_and_branches_are_named(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
      g (float[4, 64] x) => (float[4, 64] y) { a = local.Dense (x, w)
        s = ReduceSum <keepdims = 0> (x) zero = Constant <value = float {0}> () c = Less (s, zero)
        [branch] y = If (c) <then_branch = t () => (float[4, 64] u) { u = MatMul (a, w) },
                             else_branch = e () => (float[4, 64] v) { v = Neg (a) }> }
      <domain: "local", opset_import: ["" : 18]> Dense (i, m) => (o) { o = MatMul (i, m) }"""
    model, x = onnx.parser.parse_model(text), -np.abs(normal(4, 64))
    model.graph.initializer.append(numpy_helper.from_array(normal(64, 64), "w"))
    q = Quantized(tmp_path, model, x, "int4")
    assert len(q.report["quantized_layers"]) == 1
    assert q.report["float_layers"] == [{"name": "branch", "reason": "inside a branch or a loop"}]
    assert error_of(reference(q.model, [x])[0], reference(model, [x])[0]) < 0.2


def test_external_data_is_read_and_written(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    onnx.save(linear(256), source / "m.onnx", save_as_external_data=True, location="m.data")
    for name, flags in ("inside", []), ("beside", ["--external-data"]):
        onnxc("quantize", source / "m.onnx", "--to", "int4", "-o", tmp_path / name, *flags)
    assert (tmp_path / "beside").stat().st_size < 1000 < (tmp_path / "beside.data").stat().st_size
    inside, beside = (
        reference(onnx.load(tmp_path / n), [normal(2, 256)]) for n in ("inside", "beside")
    )
    assert np.array_equal(inside, beside)
    for victim in "m.onnx", "m", "m.data":
        command = "quantize", source / "m.onnx", "--to", "int4", "-o", source / victim
        assert "would replace" in onnxc(*command, status=1).stderr


def test_samples_as_users_save_them_give_the_same_file(tmp_path):
    onnx.save(linear(batch=1), tmp_path / "float.onnx")
    x, folder = normal(3, 64), tmp_path / "meine Proben"
    folder.mkdir()
    (folder / ".DS_Store").write_text("not a sample")
    np.save(tmp_path / "rows.npy", x)
    np.savez_compressed(tmp_path / "stack.npz", x=x[:, None].astype(np.float64))
    for number, row in enumerate(x):
        np.save(folder / f"{number}.npy", row)
    named = [f"x={path}" for path in sorted(folder.glob("*.npy"))]
    files = set()
    for samples in [tmp_path / "rows.npy"], [tmp_path / "stack.npz"], [folder], named:
        assert quantize(tmp_path, *samples, "--to", "INT8")["runs"] == 3
        files.add((tmp_path / "q.onnx").read_bytes())
    rows = ({"x": row[None]} for row in x)
    found = package.quantize(linear(batch=1), rows, tmp_path / "p.onnx", target="host")
    assert files == {(tmp_path / "p.onnx").read_bytes()}
    assert found.quantized_layers == ["layer"]
    assert 0 < found.errors["y"] < 0.02


@pytest.mark.parametrize(
    ("sample", "flags", "status", "cause"),
    [
        (None, ["--to", "int8"], 2, "need samples"),
        (None, ["--to", "int4", "--max-error", 0.1], 2, "needs samples"),
        (None, ["--to", "int4", "--block", 48], 2, "32, 64 and 128"),
        (None, ["--to", "int4", "--keep-float", "lay*"], 1, "none of the model's layers"),
        (None, ["--to", "int4", "--keep-float", "other"], 1, '"other"'),
        (None, ["absent.npy", "--to", "int8"], 1, "absent.npy"),
        (normal(2, 64), ["--to", "int8", "--percentile", 0.999], 2, "99.99"),
        (normal(2, 63), ["--to", "int8"], 1, "x.npy: input"),
        (normal(2, 64) * np.nan, ["--to", "int8"], 1, "x.npy: it makes"),
    ],
)
def test_bad_input_gets_its_cause_and_no_file(sample, flags, status, cause, tmp_path):
    onnx.save(linear(), tmp_path / "float.onnx")
    if sample is not None:
        np.save(tmp_path / "x.npy", sample)
    assert cause in quantize(tmp_path, *tmp_path.glob("*.npy"), *flags, status=status)
    assert not (tmp_path / "q.onnx").exists()


def test_python_raises_the_same_errors(tmp_path):
    with pytest.raises(package.Error, match="need samples"):
        package.quantize(linear(), None, tmp_path / "q.onnx")
    with pytest.raises(package.Error, match="no samples"):
        package.quantize(linear(), [], tmp_path / "q.onnx")


def test_the_manual_runs(tmp_path, monkeypatch):
    write_example(tmp_path)
    for line in blocks("quantization.md", "sh")[0].splitlines():
        command = shlex.quote(ONNXC) + line.removeprefix("onnxc")
        subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("quantization.md", "python")), {})
