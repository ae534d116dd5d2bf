"""What ONNX Runtime's optimizers write. Operators that it runs only on a GPU are compared with the
plain operators that they stand for."""

import math

import numpy as np
import onnx
import pytest
from contrib import check, operators, saved_by_session, softmax
from support import HOST, normal, onnxc, parse, reference

ACTIVATIONS = ["Relu", "Tanh", "Sigmoid", "LeakyRelu <alpha = 0.3>", "HardSigmoid <beta = 0.1>"]


def test_a_session_s_fused_layers(target, tmp_path):
    layers = [("Conv (x, w, b)", name) for name in ACTIVATIONS]
    layers += [
        ("Gemm <transB = 1> (m, v, b)", name)
        for name in [*ACTIVATIONS, "Selu <gamma = 2.0>", "Softsign", "Elu <alpha = 0.5>"]
    ]
    # Equal nodes would be merged, and not fused.
    body = "".join(
        f"p{i} = {layer.replace('b)', f'b{i})')} y{i} = {name} (p{i})\n"
        for i, (layer, name) in enumerate(layers)
    )
    outputs = ", ".join(f"y{i}" for i in range(len(layers)))
    text = f"""g (float[n, 3, 5, 5] x, float[n, 6] m) => ({outputs}, clipped) {{ {body}
      c = Conv (x, w) clipped = Clip (c, low, high) }}"""
    weights = {f"b{i}": normal(4, seed=i) for i in range(len(layers))}
    weights |= {"w": normal(4, 3, 2, 2), "v": normal(4, 6)}
    plain = parse(text, 17, low=np.float32(-1), high=np.float32(2), **weights)
    model = saved_by_session(plain, "ORT_ENABLE_EXTENDED", tmp_path)
    assert operators(model) == {"FusedConv", "FusedGemm"}
    check(model, [[normal(2, 3, 5, 5), normal(2, 6)]], tmp_path, target)


def test_weights_for_one_cpu_are_refused_with_a_way_out(tmp_path):
    model = parse("g (float[1, 8, 2, 2] x) => (y) { y = com.microsoft.nchwc.ReorderInput (x) }")
    model.opset_import.add(domain="com.microsoft.nchwc", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    error = onnxc(tmp_path / "m.onnx", "--emit", "graph", *HOST, status=1).stderr
    assert "ORT_ENABLE_EXTENDED" in error


def test_the_operators_of_a_diffusion_model(target, tmp_path):
    inputs = "g (float[n, h, w, 8] x, float[n, 8] time) => (sum, normal, first, gated, added)"
    fused = """{
      c = com.microsoft.NhwcConv <pads = [1, 0, 1, 1], group = 2> (x, last, bias)
      normal, sum = com.microsoft.SkipGroupNorm <groups = 2, activation = 1>
          (c, gain, shift, time, bias)
      planes = Transpose <perm = [0, 3, 1, 2]> (x)
      first = com.microsoft.GroupNorm <groups = 4, activation = 0, channels_last = 0,
          epsilon = 0.1> (planes, gain, shift)
      gated = com.microsoft.BiasSplitGelu (x, bias)
      added = com.microsoft.BiasAdd (x, bias, c)
    }"""
    plain = """{
      planes = Transpose <perm = [0, 3, 1, 2]> (x)
      kernel = Transpose <perm = [0, 3, 1, 2]> (last)
      conv = Conv <pads = [1, 0, 1, 1], group = 2> (planes, kernel, bias)
      c = Transpose <perm = [0, 2, 3, 1]> (conv)
      middle = Constant <value_ints = [1, 2]> ()
      times = Unsqueeze (time, middle)
      sum = Sum (c, times, bias)
      s = Transpose <perm = [0, 3, 1, 2]> (sum)
      g = GroupNormalization <num_groups = 2> (s, gain, shift)
      step = Sigmoid (g)
      silu = Mul (g, step)
      normal = Transpose <perm = [0, 2, 3, 1]> (silu)
      first = GroupNormalization <num_groups = 4, epsilon = 0.1> (planes, gain, shift)
      biased = Add (x, bias)
      left, right = Split <axis = 3, num_outputs = 2> (biased)
      gelu = Gelu (right)
      gated = Mul (left, gelu)
      added = Add (biased, c)
    }"""
    weights = {name: normal(8, seed=i) for i, name in enumerate(["bias", "gain", "shift"])}
    fused, plain = (
        parse(inputs + b, 21, last=normal(8, 3, 2, 4), **weights) for b in (fused, plain)
    )
    check(fused, [[normal(2, 3, 5, 8), normal(2, 8)]], tmp_path, target, like=plain)


def test_relative_positions_and_biased_softmaxes(target, tmp_path):
    text = """g (int64 length, float[2, 3, 4] x) => (both, back, inner, outer) {
      both = com.microsoft.RelativePositionBias <max_distance = 128, is_bidirectional = 1>
          (table, length, length)
      back = com.microsoft.RelativePositionBias <max_distance = 128> (table, length, length)
      inner = com.microsoft.BiasSoftmax <axis = 2, is_inner_broadcast = 1> (x, two)
      outer = com.microsoft.BiasSoftmax <axis = 2, is_inner_broadcast = 0> (x, three)
    }"""
    table, two, three = normal(2, 32), normal(2, 1, 4), normal(1, 3, 4)

    def bucket(distance, count):
        exact = count // 2
        far = math.log2(max(distance, exact) / exact) / math.log2(128 / exact) * exact
        return min(distance, exact + int(far), count - 1)

    def wanted(length, x):
        ahead = np.arange(length) - np.arange(length)[:, None]
        both = np.vectorize(bucket)(abs(ahead), 16) + 16 * (ahead > 0)
        back = np.vectorize(bucket)(np.maximum(-ahead, 0), 32)
        return [table[None, :, both], table[None, :, back], softmax(x + two), softmax(x + three)]

    model = parse(text, table=table.reshape(32, 2), two=two, three=three)
    check(model, [[np.array(140), normal(2, 3, 4)]], tmp_path, target, like=wanted)


def test_the_statistics_of_norms(target, tmp_path):
    text = """g (float[n, 3, 8] x, float[n, 3, 8] skip) => (mean, inverse, sum, rms, alone, old) {
      y, mean, inverse, sum = com.microsoft.SkipLayerNormalization (x, skip, gain)
      z, unused, rms = com.microsoft.SkipSimplifiedLayerNormalization (x, skip, gain)
      w, alone = SimplifiedLayerNormalization <epsilon = 0.0> (x, gain)
      old = LayerNormalization <epsilon = 0.0> (x, gain)
    }"""

    def wanted(x, skip):
        def mean(values):
            return values.mean(2, keepdims=True)

        total = x + skip
        statistics = [mean(total), 1 / total.std(2, keepdims=True), total]
        statistics += [mean(values**2) ** -0.5 for values in (total, x)]
        return [*statistics, (x - mean(x)) / x.std(2, keepdims=True) * normal(8)]

    inputs = [normal(2, 3, 8), normal(2, 3, 8, seed=1)]
    check(parse(text, 14, gain=normal(8)), [inputs], tmp_path, target, like=wanted)


def test_retired_operators(target, tmp_path):
    text = """g (float[n, 2, 6, 7] x) => (a, b, c, d, e, f, h, i, j) {
      a = ImageScaler <scale = 0.5, bias = [1.0, -2.0]> (x)
      b = Crop <border = [1, 2, 3, 0]> (x)
      c = Crop <border = [1, 2, 0, 0], scale = [3, 4]> (x)
      d = Affine <alpha = 2.0, beta = 0.5> (x)
      e = ScaledTanh <alpha = 2.0, beta = 0.5> (x)
      f = ParametricSoftplus <alpha = 2.0, beta = 0.5> (x)
      h = ThresholdedRelu <alpha = 0.5> (x)
      i = Scale <scale = 3.0> (x)
      j = DynamicSlice (x, starts, ends)
    }"""
    model = parse(text, 8, starts=np.array([0, 1]), ends=np.array([-1, 9]))
    check(model, [[normal(2, 2, 6, 7)]], tmp_path, target)


def test_packing_mode_attends_as_the_padded_model_does(target, tmp_path):
    inputs = "g (float[n, s, 16] x, int32[n] counts) => (y)"
    packed = """{
      tokens, offsets, ends, longest = com.microsoft.RemovePadding (x, counts)
      a = com.microsoft.PackedAttention <num_heads = 2> (tokens, w, bias, offsets, ends)
      b = com.microsoft.PackedMultiHeadAttention <num_heads = 2>
          (a, tokens, a, bias, offsets, ends)
      y = com.microsoft.RestorePadding (b, offsets)
    }"""
    padded = """{
      a = com.microsoft.Attention <num_heads = 2> (x, w, bias, counts)
      y = com.microsoft.MultiHeadAttention <num_heads = 2> (a, x, a, bias, counts)
    }"""
    weights = {"w": normal(16, 48, scale=0.3), "bias": normal(48)}

    def wanted(x, counts):
        (y,) = reference(parse(inputs + padded, **weights), [x, counts])
        return [y * (np.arange(5)[:, None] < counts[:, None, None])]

    data = [normal(3, 5, 16), np.int32([2, 5, 1])]
    check(parse(inputs + packed, **weights), [data], tmp_path, target, like=wanted)


def test_attention_s_own_rotary_embedding(target, tmp_path):
    text = """g (float[n, s, 32] x) => (y) { y = com.microsoft.Attention
        <num_heads = 2, do_rotary = 1, rotary_embedding_dim = 8> (x, w) }"""
    w = normal(32, 96, scale=0.2)

    def wanted(x):
        q, k, v = (x @ w).reshape(2, 5, 3, 2, 16).transpose(2, 0, 3, 1, 4)
        turns = np.exp(1j * np.arange(5)[:, None] / 10000 ** (np.arange(4) / 4))
        for each in q, k:
            turned = (each[..., :4] + 1j * each[..., 4:8]) * turns
            each[..., :8] = np.concatenate([turned.real, turned.imag], -1)
        return [(softmax(q @ k.swapaxes(2, 3) / 4) @ v).swapaxes(1, 2).reshape(x.shape)]

    check(parse(text, w=w), [[normal(2, 5, 32)]], tmp_path, target, like=wanted)


@pytest.mark.parametrize("beams", ["", ", width, origins"], ids=["greedy", "beams"])
def test_a_step_in_a_shared_buffer(beams, target, tmp_path):
    text = f"""g (float[4, 1, 16] q, float[4, 1, 16] k, float[4, 1, 16] v, float[4, 2, 6, 8] old_k,
        float[4, 2, 6, 8] old_v, int32[1] past, int32[2, 2, 6] origins) => (y) {{
      y, all_k, all_v = com.microsoft.DecoderMaskedMultiHeadAttention
          <num_heads = 2, past_present_share_buffer = 1> (q, k, v, , , old_k, old_v, past{beams})
    }}"""

    def wanted(q, k, v, old_k, old_v, past, origins):
        rows = origins.reshape(4, 6) + np.array([[0], [0], [2], [2]]) if beams else np.c_[:4]
        k, v = (
            np.concatenate(
                [old[rows, :, np.arange(6)].swapaxes(1, 2)[:, :, :3], new.reshape(4, 2, 1, 8)], 2
            )
            for old, new in [(old_k, k), (old_v, v)]
        )
        weights = softmax(q.reshape(4, 2, 1, 8) @ k.swapaxes(2, 3) / math.sqrt(8))
        return [(weights @ v).reshape(q.shape)]

    inputs = [normal(4, 1, 16, seed=seed) for seed in range(3)]
    inputs += [normal(4, 2, 6, 8, seed=seed) for seed in range(2)]
    inputs += [np.int32([3]), (normal(2, 2, 6) > 0).astype("i4")]
    check(parse(text, width=np.int32([2])), [inputs], tmp_path, target, like=wanted)


def test_an_attribute_is_refused_only_away_from_its_default(tmp_path):
    text = """g (float[1, 16] x) => (y) {{ y = com.microsoft.MatMulNBits
        <K = 16, N = 1, block_size = 16, weight_prepacked = {}> (x, w, s) }}"""
    for value in 0, 1:
        model = parse(text.format(value), w=np.ones((1, 1, 8), "u1"), s=normal(1))
        onnx.save(model, tmp_path / "m.onnx")
        error = onnxc(tmp_path / "m.onnx", "--emit", "graph", *HOST, status=value).stderr
    assert "weight_prepacked is 1, and only 0 is supported" in error
