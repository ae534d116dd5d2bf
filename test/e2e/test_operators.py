"""Operators at sizes and in forms that ONNX's own tests leave out, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from support import (
    F16,
    GENERATED,
    check_folder,
    compile_model,
    folder_with_reference,
    normal,
    onnxc,
    parse,
)


def ints(high, *shape, dtype=np.int64, low=0):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def case(name, text, *inputs, opset=20, **weights):
    return pytest.param(f"g {text}", inputs, opset, weights, id=name)


def recurrent(op, gates, attributes, outputs):
    return case(
        op,
        f"""(float[t, n, 5] x, int32[n] lengths) => ({outputs}) {{
          {outputs} = {op} <hidden_size = 6, {attributes}> (x, w, r, b, lengths) }}""",
        [normal(9, 3, 5), np.int32([9, 2, 5])],
        [normal(1, 1, 5), np.int32([1])],
        w=normal(2, gates * 6, 5),
        r=normal(2, gates * 6, 6, scale=0.4),
        b=normal(2, gates * 12),
    )


def grouped_query(batch, fresh, past):
    lengths = np.full(batch, past + fresh - 1, np.int32) - (np.arange(batch, dtype=np.int32) % 2)
    tensors = [normal(batch, fresh, 64), *(normal(batch, fresh, 32, seed=s) for s in (1, 2))]
    caches = [normal(batch, 2, past, 16, seed=seed) for seed in (3, 4)]
    return [*tensors, *caches, lengths, np.array(past + fresh, np.int32)]


BOTH = 'direction = "bidirectional"'
TABLES = {"cosines": np.cos(normal(40, 8)), "sines": np.sin(normal(40, 8))}
CASES = [
    recurrent("LSTM", 4, f"{BOTH}, clip = 2.5", "y, h, c"),
    recurrent("GRU", 3, f"{BOTH}, linear_before_reset = 1", "y, h"),
    recurrent("RNN", 1, f'{BOTH}, activations = ["Softsign", "Tanh"]', "y, h"),
    case(
        "long CumSum",
        "(int64[2, n] x) => (y) { y = CumSum <reverse = 1, exclusive = 1> (x, axis) }",
        *([ints(99, 2, n)] for n in (1, 65, 9000)),
        axis=np.array(1),
    ),
    case(
        "long TopK with ties",
        "(float[2, n] x) => (y, at) { y, at = TopK (x, k) }",
        *([ints(700, 2, n, dtype=np.float32)] for n in (40, 512, 3001)),
        k=np.array([40]),
    ),
    case(
        "long Unique",
        "(int64[n] x) => (y, at, back, counts) { y, at, back, counts = Unique <sorted = 0> (x) }",
        *([ints(300, n, low=-300)] for n in (1, 1500)),
    ),
    case(
        "ScatterElements that collide",
        """(int32[3, 8] x, int64[3, n] at, int32[3, n] values) => (sum, last) {
          sum = ScatterElements <axis = 1, reduction = "add"> (x, at, values)
          last = ScatterElements <axis = 1> (x, at, values) }""",
        *(
            [ints(9, 3, 8, dtype="i4"), ints(8, 3, n, low=-8), ints(99, 3, n, dtype="i4")]
            for n in (0, 500)
        ),
    ),
    case(
        "NonMaxSuppression",
        """(float[2, n, 4] boxes, float[2, 3, n] scores) => (y) {
          y = NonMaxSuppression (boxes, scores, most, overlap, least) }""",
        *([normal(2, n, 4), normal(2, 3, n)] for n in (60, 2)),
        most=np.array([20]),
        overlap=np.float32([0.3]),
        least=np.float32([-0.2]),
    ),
    case(
        "Resize at any size",
        """(float[1, 3, h, w] x) => (near, smooth) {
          near = Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">
              (x, , scales)
          smooth = Resize <mode = "linear"> (x, , scales) }""",
        [normal(1, 3, 10, 7)],
        [normal(1, 3, 3, 20)],
        scales=np.float32([1, 1, 0.7, 3]),
    ),
    case(
        "Einsum of three",
        """(float[n, 3, 4] a, float[4, 5, 5] b, float[n, 5] c) => (y) {
          y = Einsum <equation = "...ij,jkk,...k->i..."> (a, b, c) }""",
        [normal(2, 3, 4), normal(4, 5, 5), normal(2, 5)],
    ),
    *(
        case(
            f"Shrink of {dtype}",
            f"""({dtype}[n] x) => (y, z) {{ y = Shrink <lambd = 0.5, bias = {bias}> (x)
              z = Shrink <lambd = 2.5, bias = -0.25> (x) }}""",
            [np.arange(low, 9, dtype=dtype)],
        )
        for dtype, low, bias in [("int8", -9, 2.5), ("int64", -9, 3.0), ("uint8", 0, 1.5)]
    ),
    case(
        "thresholds that float16 does not hold",
        """(float16[n] x) => (y, z) {
          y = Shrink <lambd = 0.3> (x) z = ThresholdedRelu <alpha = 0.3> (x) }""",
        [np.float16([0.3, -0.3, 0.2998])],
    ),
    case("Det", "(float[2, n, n] x) => (y) { y = Det (x) }", [normal(2, 9, 9)], [normal(2, 1, 1)]),
    case(
        "RoiAlign and MaxRoiPool",
        """(float[2, 3, 9, 9] x) => (y, z) {
          y = RoiAlign <output_height = 2, output_width = 3> (x, boxes, owners)
          z = MaxRoiPool <pooled_shape = [2, 3]> (x, regions) }""",
        [normal(2, 3, 9, 9)],
        boxes=np.float32([[0, 1, 8, 8], [2, 2, 3, 4], [5, 5, 12, 12]]),
        owners=np.array([1, 0, 1]),
        regions=np.float32([[1, 0, 1, 8, 8], [0, 2, 2, 3, 4], [1, 5, 5, 14, 14]]),
    ),
    case(
        "MatMulNBits",
        """(float[n, 96] x) => (y) {
          y = com.microsoft.MatMulNBits <K = 96, N = 24, bits = 4, block_size = 32>
              (x, codes, scales, zeros) }""",
        *([normal(n, 96)] for n in (1, 3, 50)),
        codes=ints(256, 24, 3, 16, dtype=np.uint8),
        scales=normal(24, 3),
        zeros=ints(256, 24, 2, dtype=np.uint8),
    ),
    case(
        "Attention of ONNX Runtime",
        """(float[n, t, 16] x, int32[n] lengths) => (y) {
          y = com.microsoft.Attention <num_heads = 2, unidirectional = 1> (x, w, b, lengths) }""",
        [normal(2, 7, 16), np.int32([7, 4])],
        w=normal(16, 48, scale=0.3),
        b=normal(48),
    ),
    case(
        "MultiHeadAttention",
        """(float[n, s, 16] q, float[n, t, 16] k, float[n, t, 16] v, int32[n, t] mask) => (y) {
          y = com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, v, b, mask) }""",
        [
            normal(2, 3, 16),
            normal(2, 5, 16),
            normal(2, 5, 16, seed=1),
            np.int32([[1] * 5, [1, 0, 1, 1, 0]]),
        ],
        b=normal(48),
    ),
    case(
        "GroupQueryAttention",
        """(float[n, s, 64] q, float[n, s, 32] k, float[n, s, 32] v, float[n, 2, p, 16] old_k,
            float[n, 2, p, 16] old_v, int32[n] lengths, int32 total) => (y, all_k, all_v) {
          y, all_k, all_v = com.microsoft.GroupQueryAttention
              <num_heads = 4, kv_num_heads = 2, do_rotary = 1, local_window_size = 5>
              (q, k, v, old_k, old_v, lengths, total, cosines, sines) }""",
        grouped_query(1, 7, 0),
        grouped_query(2, 1, 9),
        **TABLES,
    ),
    case(
        "RotaryEmbedding of ONNX Runtime",
        """(float[n, t, 32] x, int64[n, t] at) => (y) {
          y = com.microsoft.RotaryEmbedding <interleaved = 1> (x, at, cosines, sines) }""",
        [normal(2, 5, 32), ints(40, 2, 5)],
        **TABLES,
    ),
    case(
        "EmbedLayerNormalization",
        """(int32[n, t] words, int32[n, t] kinds) => (y) {
          y, lengths = com.microsoft.EmbedLayerNormalization
              (words, kinds, w, w, w, gain, gain) }""",
        [ints(20, 2, 5, dtype="i4"), ints(2, 2, 5, dtype="i4")],
        w=normal(20, 8),
        gain=normal(8),
    ),
]


@pytest.mark.parametrize(("text", "inputs", "opset", "weights"), CASES)
def test_operator(text, inputs, opset, weights, target, tmp_path):
    folder_with_reference(tmp_path, parse(text, opset, **weights), *inputs)
    check_folder(tmp_path, tmp_path, *target)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("zeros", ["", ", zeros"], ids=["symmetric", "zero points"])
def test_4_bit_weights_are_merged_and_unpacked_inside_one_product(rows, zeros, target, tmp_path):
    text = f"""g (float[{rows}, 2048] x) => (y, sibling) {{
      sibling = com.microsoft.MatMulNBits <K = 2048, N = 600, bits = 4, block_size = 32>
          (x, other_codes, other_scales{zeros.replace("z", "other_z")})
      y = com.microsoft.MatMulNBits <K = 2048, N = 600, bits = 4, block_size = 32>
          (x, codes, scales{zeros}) }}"""
    weights = {
        "codes": ints(256, 600, 64, 16, dtype=np.uint8),
        "scales": normal(600, 64, scale=0.01),
        "zeros": ints(256, 600, 32, dtype=np.uint8),
    }
    model = parse(text, **weights, **{f"other_{name}": w[::-1] for name, w in weights.items()})
    folder_with_reference(tmp_path, model, [normal(rows, 2048)])
    check_folder(tmp_path, tmp_path, *target, *F16, "--io", "f16", tolerance=2e-3)
    summary = json.loads(onnxc("inspect", tmp_path / "model.bin", "--json").stdout)
    assert sum(call["flops"] > 0 for call in summary["calls"]) == 1
    assert summary["weight_bytes"] < 2.6 * weights["codes"].nbytes


def chain_of_4_bit_layers(rows, width, count):
    product = f"com.microsoft.MatMulNBits <K = {width}, N = {width}, bits = 4, block_size = 32>"
    layers = [f"[layer{i}] x{i + 1} = {product} (x{i}, codes{i}, scales{i})" for i in range(count)]
    weights = {}
    for i in range(count):
        weights[f"codes{i}"] = np.roll(ints(256, width, width // 32, 16, dtype=np.uint8), i)
        weights[f"scales{i}"] = normal(width, width // 32, scale=0.01)
    return parse(f"g (float[{rows}, {width}] x0) => (x{count}) {{ {' '.join(layers)} }}", **weights)


def summary_for_sm_90(model, folder):
    onnx.save(model, folder / "model.onnx")
    binary = compile_model(folder / "model.onnx", folder / "model.bin", "--target", "sm_90", *F16)
    return json.loads(onnxc("inspect", binary, "--json").stdout)


def test_small_4_bit_weights_stay_packed_and_each_call_names_its_own_node(tmp_path):
    summary = summary_for_sm_90(chain_of_4_bit_layers(1, 256, 3), tmp_path)
    assert summary["weight_bytes"] < 3 * 256 * 256 * 0.6
    assert [call["nodes"] for call in summary["calls"]] == [["layer0"], ["layer1"], ["layer2"]]


def test_weights_that_are_widened_for_many_rows_take_turns_in_the_arena(tmp_path):
    summary = summary_for_sm_90(chain_of_4_bit_layers(256, 2048, 6), tmp_path)
    assert summary["arena_bytes"] < 2 * 2048 * 2048 * 2


def test_a_nan_stays_within_the_windows_of_a_strided_float16_convolution(target, tmp_path):
    text = """g (float16[1, 3, 16, 16] x) => (y) {
        y = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w) }"""
    x = normal(1, 3, 16, 16).astype(np.float16)
    x[0, 0, 6, 6] = np.nan
    folder_with_reference(tmp_path, parse(text, w=normal(8, 3, 3, 3).astype(np.float16)), [x])
    check_folder(tmp_path, tmp_path, *target, *GENERATED, tolerance=2e-3)
