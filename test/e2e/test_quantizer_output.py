"""What ONNX Runtime's quantizer writes, in both of its formats."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from contrib import check, codes, operators, saved_by_session, with_defaults
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from support import normal, parse, reference, results

CONVNET = parse(
    """g (float[n, 3, 8, 8] x) => (float[n, 5] y) {
      c = Conv <pads = [1, 1, 1, 1]> (x, w, bias)
      r = Relu (c)
      d = Conv (r, v)
      leaky = LeakyRelu <alpha = 0.2> (d)
      sum = Add (leaky, r)
      gate = Sigmoid (sum)
      gated = Mul (gate, sum)
      means = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (gated)
      tops = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (gated)
      both = Concat <axis = 1> (means, tops)
      chosen = Where (checkered, both, floor)
      pooled = GlobalAveragePool (chosen)
      flat = Reshape (pooled, rows)
      logits = Gemm <transB = 1> (flat, u, shift)
      y = Softmax (logits)
    }""",
    17,
    w=normal(8, 3, 3, 3, scale=0.3),
    bias=normal(8),
    v=normal(8, 8, 1, 1, scale=0.3),
    checkered=normal(4, 4) > -1,
    floor=normal(16, 1, 1),
    rows=np.array([-1, 16]),
    u=normal(5, 16, scale=0.1),
    shift=normal(5, scale=0.3),
)
IMAGES = [[normal(n, 3, 8, 8)] for n in (3, 1)]
ENCODER = parse(
    """g (int32[n, s] ids, int32[n, s] kinds, int32[n, s] mask) => (float[n, s, 16] y) {
      e, ends = com.microsoft.EmbedLayerNormalization
          (ids, kinds, words, places, segments, gain, shift, mask)
      a = com.microsoft.Attention <num_heads = 2> (e, qkv, qkv_bias, ends)
      p = MatMul (a, w)
      h = Add (p, shift)
      left = MatMul (h, w)
      right = MatMul (h, v)
      y = Mul (left, right)
    }""",
    17,
    words=normal(20, 16),
    places=normal(9, 16),
    segments=normal(2, 16),
    gain=normal(16),
    shift=normal(16, seed=1),
    qkv=normal(16, 48, scale=0.3),
    qkv_bias=normal(48),
    w=normal(16, 16),
    v=normal(16, 16, seed=1),
)
TOKENS = np.int32([[3, 19, 0, 7, 7], [1, 2, 3, 4, 5]])
SENTENCES = [[TOKENS, TOKENS % 2, np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])]]
# A product of unsigned and signed codes saturates on CPUs without VNNI, unless these have 7 bits.
WEIGHTS = {"weight_type": QuantType.QInt8, "reduce_range": True}
# A value that falls between two codes may go either way.
ONE_CODE = 0.02


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": image} for (image,) in IMAGES]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantized(tool, model, scratch, *arguments, **options):
    onnx.save(model, scratch / "float.onnx")
    tool(scratch / "float.onnx", scratch / "quantized.onnx", *arguments, **options)
    return onnx.load(scratch / "quantized.onnx")


@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
def test_the_operator_format(activations, target, tmp_path):
    options = {"activation_type": activations, "per_channel": activations == QuantType.QInt8}
    options |= {"quant_format": QuantFormat.QOperator, **WEIGHTS}
    options["extra_options"] = {"ForceQuantizeNoInputCheck": True}
    model = quantized(quantization.quantize_static, CONVNET, tmp_path, Samples(), **options)
    fused = "Add AveragePool Concat GlobalAveragePool LeakyRelu Mul Sigmoid Softmax Where"
    assert {"QGemm", *("QLinear" + name for name in fused.split())} <= operators(model)
    check(model, IMAGES, tmp_path, target, tolerance=ONE_CODE)


def test_pairs_of_16_and_4_bits_before_opset_21(target, tmp_path):
    options = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt4}
    options |= {"per_channel": True, "extra_options": {"UseQDQContribOps": True}}
    model = quantized(quantization.quantize_static, CONVNET, tmp_path, Samples(), **options)
    assert "com.microsoft" in {node.domain for node in model.graph.node}
    check(model, IMAGES, tmp_path, target, tolerance=1e-3)


def test_pairs_that_a_session_has_fused_with_channels_last(target, tmp_path):
    options = {"activation_type": QuantType.QUInt8, **WEIGHTS}
    model = quantized(quantization.quantize_static, CONVNET, tmp_path, Samples(), **options)
    model = saved_by_session(model, "ORT_ENABLE_ALL", tmp_path)
    assert ("com.microsoft", "QLinearConv") in {(n.domain, n.op_type) for n in model.graph.node}
    check(model, IMAGES, tmp_path, target, tolerance=ONE_CODE)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_encoder(per_channel, target, tmp_path):
    options = {"per_channel": per_channel, "extra_options": {"DefaultTensorType": 1}, **WEIGHTS}
    model = quantized(quantization.quantize_dynamic, ENCODER, tmp_path, **options)
    model = saved_by_session(model, "ORT_ENABLE_EXTENDED", tmp_path)
    fused = {"QAttention", "QEmbedLayerNormalization", "DynamicQuantizeMatMul"}
    assert fused | {"MatMulIntegerToFloat"} <= operators(model)
    check(model, SENTENCES, tmp_path, target, tolerance=2e-3)


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_a_dynamically_quantized_lstm(direction, count, target, tmp_path):
    text = f"""g (float[t, n, 5] x, int32[n] lengths) => (float[t, ?, n, 6] y, float[?, n, 6] h) {{
      y, h = LSTM <hidden_size = 6, direction = "{direction}"> (x, w, r, b, lengths) }}"""
    weights = {"w": normal(count, 24, 5), "r": normal(count, 24, 6), "b": normal(count, 48)}
    options = {"per_channel": count == 2, **WEIGHTS}
    model = quantized(
        quantization.quantize_dynamic, parse(text, 17, **weights), tmp_path, **options
    )
    assert "DynamicQuantizeLSTM" in operators(model)
    inputs = [[normal(7, 3, 5), np.int32(lengths)] for lengths in ([7, 7, 7], [2, 6, 4])]
    check(model, inputs, tmp_path, target)


def test_a_tensor_of_zeros_is_quantized_with_a_scale_of_one(target, tmp_path):
    model = parse("g (float[n] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear (x) }")
    check(model, [[np.zeros(4, "f4")], [normal(99)], [-abs(normal(5))]], tmp_path, target)


@pytest.mark.parametrize("name", ["uint8", "int8"])
def test_each_fused_operator_gives_the_nearest_code(name, target, tmp_path):
    text = f"""g ({name}[2, 5, 6, 4] a, {name}[6, 4] b) => (sum, pool, top, old, gemm, real) {{
      sum = com.microsoft.QLinearAdd (a, s, z, b, t, z, u, z)
      pool = com.microsoft.QLinearAveragePool <kernel_shape = [3, 2], pads = [1, 0, 1, 1],
          channels_last = 1, count_include_pad = 1> (a, s, z, t, z)
      top = com.microsoft.NhwcMaxPool <kernel_shape = [2, 2], ceil_mode = 1, strides = [2, 2]> (a)
      old = com.microsoft.QLinearSoftmax <opset = 11, axis = 2> (a, s, z, fine, lowest)
      gemm = com.microsoft.QGemm <transA = 1, alpha = 0.01> (b, s, z, b, each, zeros, c, u, z)
      real = com.microsoft.QGemm <transB = 1> (b, s, z, b, t, z)
    }}"""
    scales = {"s": 0.021, "t": 0.013, "u": 0.037, "fine": 1 / 256, "each": [0.1, 0.2, 0.3, 0.4]}
    zeros = {"z": 9, "lowest": np.iinfo(name).min, "zeros": [9] * 4}
    weights = {key: np.array(value, "f4") for key, value in scales.items()}
    weights |= {key: np.array(value, name) for key, value in zeros.items()}
    model = parse(text, c=np.int32([5000, -5000, 0, 70]), **weights)
    inputs = [codes(2, 5, 6, 4, dtype=name), codes(6, 4, dtype=name)]
    made = results(with_defaults(model), inputs, tmp_path, *target)
    for result, wanted in zip(made, reference(model, inputs), strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(result.astype("f8"), wanted, atol=1)
        assert np.isclose(result, wanted).mean() > 0.98


def test_embeddings_in_blocks(target, tmp_path):
    text = """g (int64[n, 2] ids) => (signed, unsigned, along, packed, shifted, bytes) {
      signed = com.microsoft.GatherBlockQuantized <block_size = 16> (i4, ids, s, i4_zeros)
      unsigned = com.microsoft.GatherBlockQuantized <block_size = 16> (u4, ids, s)
      along = com.microsoft.GatherBlockQuantized <block_size = 16, gather_axis = 1> (u4, ids, s)
      packed = com.microsoft.GatherBlockQuantized <block_size = 16> (pairs, ids, s)
      shifted = com.microsoft.GatherBlockQuantized <block_size = 16> (pairs, ids, s, pair_zeros)
      bytes = com.microsoft.GatherBlockQuantized <block_size = 16, bits = 8> (u8, ids, s)
    }"""
    model = parse(
        text,
        21,
        s=normal(20, 4),
        i4=(codes(20, 56, dtype="i1") >> 4).astype(ml_dtypes.int4),
        i4_zeros=(codes(20, 4, dtype="i1") >> 4).astype(ml_dtypes.int4),
        u4=(codes(20, 56) >> 4).astype(ml_dtypes.uint4),
        pairs=codes(20, 32),
        pair_zeros=codes(20, 2),
        u8=codes(20, 64),
    )
    check(model, [[np.array([[0, 19], [-1, 17], [3, 3]])]], tmp_path, target)


def test_weights_of_bitsandbytes_and_in_reordered_groups(target, tmp_path):
    text = """g (float[n, 48] x) => (fp4, nf4, grouped) {
      fp4 = com.microsoft.MatMulBnb4 <K = 48, N = 5, block_size = 32, quant_type = 0> (x, w, tops)
      nf4 = com.microsoft.MatMulBnb4 <K = 48, N = 5, block_size = 32, quant_type = 1> (x, w, tops)
      grouped = com.microsoft.MatMulNBits <K = 48, N = 5, block_size = 16> (x, v, s, , groups)
    }"""
    groups = np.random.default_rng(0).permutation(48).astype("i4") // 16
    weights = {"w": codes(120), "tops": normal(8), "v": codes(5, 3, 8), "s": normal(5, 3)}
    model = parse(text, groups=groups, **weights)
    check(model, [[normal(3, 48)]], tmp_path, target)
