"""The tile programs, with each kind of tiling forced on them."""

import re
import subprocess

import numpy as np
import pytest
from support import F16, GENERATED, calls, check_folder, folder_with_reference, normal, onnxc, parse

FLAGS = [*F16, "--io", "f16", *GENERATED]


def convolution(shape, weight, attributes, op="Conv", sizes=None):
    """Channels come last in the input and the output, as they do inside a network."""
    rank = len(shape)
    first, last = [0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1]
    text = f"""g (float[{", ".join(map(str, shape))}] x) => (y) {{
      a = Transpose <perm = {first}> (x) c = {op} <{attributes}> (a, w) s = Tanh (c)
      y = Transpose <perm = {last}> (s)
    }}"""
    model = parse(text, w=normal(*weight, scale=np.prod(weight[1:]) ** -0.5))
    return model, [[normal(*size)] for size in sizes or [shape]]


def channels_first():
    model = parse(
        "g (float[2, 8, 15, 13] x) => (y) { y = Conv <strides = [2, 1]> (x, w, b) }",
        w=normal(72, 8, 3, 1, scale=0.2),
        b=normal(72),
    )
    return model, [[normal(2, 8, 15, 13)]]


def linear(rows, terms, columns, sizes=None):
    text = f"""g (float[{rows}, {terms}] x, float[{rows}, {columns}] r) => (y) {{
      m = MatMul (x, w) a = Add (m, b) t = Relu (a) y = Add (t, r)
    }}"""
    model = parse(text, w=normal(terms, columns, scale=terms**-0.5), b=normal(columns))
    return model, [[normal(n, terms), normal(n, columns, seed=1)] for n in sizes or [rows]]


def scores():
    text = """g (float[2, 150, 3, 40] q, float[2, 70, 3, 40] k) => (y) {
      a = Transpose <perm = [0, 2, 1, 3]> (q) b = Transpose <perm = [0, 2, 3, 1]> (k)
      y = MatMul (a, b)
    }"""
    return parse(text), [[normal(2, 150, 3, 40), normal(2, 70, 3, 40)]]


def gated(rows, terms, columns):
    text = f"""g (float[{rows}, {terms}] x) => (y) {{
      a = MatMul (x, gate) s = Sigmoid (a) t = Mul (a, s) b = MatMul (x, up) y = Mul (t, b)
    }}"""
    gate, up = (normal(terms, columns, scale=terms**-0.5, seed=seed) for seed in (1, 2))
    return parse(text, gate=gate, up=up), [[normal(rows, terms)]]


def normed(terms=136, columns=104):
    text = f"""g (float[n, {terms}] x) => (y) {{
      a = MatMul (x, first) h = Relu (a) n = SimplifiedLayerNormalization (h, gain)
      b = MatMul (n, up) c = MatMul (b, down) y = Add (c, h)
    }}"""
    sizes = {"first": (terms, terms), "up": (terms, columns), "down": (columns, terms)}
    weights = {name: normal(*size, scale=size[0] ** -0.5) for name, size in sizes.items()}
    model = parse(text, **weights, gain=normal(terms) + 4)
    return model, [[normal(rows, terms)] for rows in (20, 700)]


def attention(queries, keys, size, groups=1, causal=0, bias=None):
    heads = f"q_num_heads = {2 * groups}, kv_num_heads = 2, is_causal = {causal}"
    shapes = {"q": (2, queries, 2 * groups * size), "k": (2, keys, 2 * size)}
    shapes |= {"v": shapes["k"]} | ({"b": bias} if bias else {})
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    model = parse(f"g ({inputs}) => (y) {{ y = Attention <{heads}> ({', '.join(shapes)}) }}", 23)
    return model, [[normal(*shape, seed=seed) for seed, shape in enumerate(shapes.values())]]


PADDED = "pads = [1, 1, 1, 1]"
PLAIN = {
    "ragged": lambda: linear(1300, 136, 200),
    "odd_columns": lambda: linear(70, 64, 37),
    "odd_terms": lambda: linear(1300, 203, 260),
    "any_rows": lambda: linear("n", 72, 64, sizes=[1, 0, 700, 129]),
    "heads": scores,
    "channels_first": channels_first,
    "gated": lambda: gated(150, 72, 104),
    "strided": lambda: convolution((3, 19, 22, 24), (40, 24, 3, 3), f"{PADDED}, strides = [2, 2]"),
    "strided_unpadded": lambda: convolution((2, 21, 17, 16), (32, 16, 3, 2), "strides = [2, 3]"),
    "shortcut": lambda: convolution((3, 14, 14, 32), (48, 32, 1, 1), "strides = [2, 2]"),
}
WINDOWED = {
    "padded": lambda: convolution((5, 14, 14, 72), (40, 72, 3, 3), PADDED),
    "lopsided": lambda: convolution((1, 30, 41, 16), (24, 16, 2, 3), "pads = [0, 2, 1, 0]"),
    "unpadded": lambda: convolution((2, 20, 23, 16), (16, 16, 3, 3), "dilations = [2, 1]"),
    "grouped": lambda: convolution((2, 12, 13, 72), (48, 24, 3, 3), f"{PADDED}, group = 3"),
    "sound": lambda: convolution((2, 500, 32), (32, 32, 7), "pads = [9, 9], dilations = [3]"),
    "video": lambda: convolution((2, 5, 9, 10, 16), (16, 16, 3, 3, 3), f"pads = {[1] * 6}"),
    "flipped": lambda: convolution((2, 11, 12, 16), (16, 24, 3, 3), PADDED, "ConvTranspose"),
    "phases": lambda: convolution(
        (2, 9, 10, 16), (16, 24, 4, 4), f"{PADDED}, strides = [2, 2]", "ConvTranspose"
    ),
    "any_size": lambda: convolution(
        ("n", "h", "v", 16), (16, 16, 3, 3), PADDED, sizes=[(1, 1, 1, 16), (2, 33, 20, 16)]
    ),
}
ATTENTIONS = {
    "ragged": lambda: attention(150, 210, 72),
    "causal_groups": lambda: attention(140, 140, 32, groups=3, causal=1),
    "biased": lambda: attention(70, 136, 16, bias=(2, 1, 70, 136)),
    "one_step": lambda: attention(200, 24, 128),
}
TMA = (
    "rows={} columns={} depth={} stages={} groups={} persistent={} multicast={} split={} swapped={}"
)
RING = (
    "rows={} columns={} depth={} stages={} split={} row-groups={} column-groups={} depth-groups={}"
)
TILINGS = {
    "turns": "tma-matmul " + TMA.format(128, 64, 64, 3, 1, 1, 1, 1, 0),
    "turns_in_a_cluster": "tma-matmul " + TMA.format(64, 96, 32, 5, 1, 1, 2, 1, 0),
    "together_in_a_cluster": "tma-matmul " + TMA.format(256, 32, 16, 2, 2, 1, 2, 1, 0),
    "one_tile": "tma-matmul " + TMA.format(128, 48, 32, 4, 1, 0, 1, 1, 0),
    "split": "tma-matmul " + TMA.format(128, 48, 16, 3, 2, 0, 1, 6, 0),
    "swapped": "tma-matmul " + TMA.format(96, 64, 32, 3, 1, 0, 1, 2, 1),
    "ring": "matmul " + RING.format(48, 128, 32, 3, 2, 1, 1, 2),
}
WARPS = "attention row-warps={} key-warps={} warp-keys={} stages={} cluster={}"
ATTENTION_TILINGS = {
    "persistent": "tma-attention window=0 " + TMA.format(128, 80, 48, 3, 2, 1, 1, 1, 0),
    "three_groups": "tma-attention window=0 " + TMA.format(192, 64, 64, 2, 3, 1, 1, 1, 0),
    "one_tile": "tma-attention window=0 " + TMA.format(64, 128, 32, 2, 1, 0, 1, 1, 0),
    "overlapped": WARPS.format(4, 2, 32, 2, 2),
    "one_stage": WARPS.format(1, 2, 32, 1, 3),
}


@pytest.fixture
def hopper(target):
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    if not target and not subprocess.check_output(query, text=True).startswith("9.0"):
        pytest.skip("needs sm_90")
    return target


def forced(folder, target, tiling):
    text = onnxc(folder / "model.onnx", "--emit", "schedule", *target, *FLAGS).stdout
    tiled = re.findall(r"^(kernel \w+).*\n.*\n  tensorize (?:tma-)?(\S+) \w", text, re.MULTILINE)
    assert tiled, "no kernel is a tile program"
    entries = (
        f"{kernel}\ntensorize {tiling.replace('matmul', program)}\n"
        for kernel, program in set(tiled)
    )
    (folder / "forced.txt").write_text("".join(entries))
    return ["--schedule", folder / "forced.txt"]


def check(layer, tiling, target, folder):
    model, inputs = layer()
    folder_with_reference(folder, model, *inputs)
    check_folder(folder, folder, *target, *FLAGS, *forced(folder, target, tiling), tolerance=0.002)


@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize("layer", PLAIN)
def test_a_product_is_right_in_any_tiles(layer, tiling, hopper, tmp_path):
    check(PLAIN[layer], f"{TILINGS[tiling]} window=0", hopper, tmp_path)


@pytest.mark.parametrize("tiling", TILINGS)
def test_a_product_takes_the_statistics_of_its_rows_in_any_tiles(tiling, hopper, tmp_path):
    flags = [*hopper, "--dim", "n=1..700:20"]
    check(normed, f"{TILINGS[tiling]} window=0", flags, tmp_path)
    assert (
        "tile.squares"
        in onnxc(tmp_path / "model.onnx", "--emit", "schedule", *flags, *FLAGS).stdout
    )


@pytest.mark.parametrize(
    ("tiling", "window"), [(name, int(name not in ("turns", "ring"))) for name in TILINGS]
)
@pytest.mark.parametrize("layer", WINDOWED)
def test_a_convolution_is_right_whether_or_not_its_taps_share_a_box(
    layer, tiling, window, hopper, tmp_path
):
    check(WINDOWED[layer], f"{TILINGS[tiling]} window={window}", hopper, tmp_path)


@pytest.mark.parametrize("tiling", ATTENTION_TILINGS)
@pytest.mark.parametrize("layer", ATTENTIONS)
def test_attention_is_right_in_any_tiles(layer, tiling, hopper, tmp_path):
    check(ATTENTIONS[layer], ATTENTION_TILINGS[tiling], hopper, tmp_path)


@pytest.mark.parametrize("gpu", ["sm_75", "sm_80", "sm_86", "sm_89", "sm_120"])
@pytest.mark.parametrize(
    "layer",
    [PLAIN["gated"], WINDOWED["padded"], ATTENTIONS["causal_groups"]],
    ids=["gated", "padded", "causal"],
)
def test_other_gpus_get_tiles_of_their_own(layer, gpu, tmp_path):
    model, inputs = layer()
    folder_with_reference(tmp_path, model, *inputs)
    check_folder(tmp_path, tmp_path, "--target", f"host:{gpu}", *FLAGS, tolerance=0.002)
    listed = calls(tmp_path / "model.onnx", tmp_path, "--target", gpu, *FLAGS)
    assert "f16" in {call["math"] for call in listed}


@pytest.mark.parametrize(
    ("tiling", "target", "reason"),
    [
        (TMA.format(128, 256, 64, 3, 1, 1, 1, 1, 0), "sm_90", "do not fit in the registers"),
        (TMA.format(128, 128, 64, 9, 1, 1, 1, 1, 0), "sm_90", "bytes of shared memory are more"),
        (TMA.format(64, 64, 64, 3, 2, 1, 1, 1, 0), "sm_90", "one of them of 64"),
        (TMA.format(1088, 16, 16, 2, 1, 1, 2, 1, 0), "sm_90", "at most 1024 rows"),
        (TMA.format(128, 64, 64, 3, 1, 1, 1, 1, 0), "sm_80", "needs sm_90"),
    ],
)
def test_tiles_that_cannot_run_are_refused(tiling, target, reason, tmp_path):
    folder_with_reference(tmp_path, PLAIN["ragged"]()[0])
    flags = [
        "--target",
        target,
        *forced(tmp_path, ["--target", target], f"tma-matmul {tiling} window=0"),
    ]
    assert (
        reason in onnxc(tmp_path / "model.onnx", "--emit", "cuda", *FLAGS, *flags, status=1).stderr
    )


@pytest.mark.parametrize(
    ("rows", "rule"), [(2, "low-batch-gemv"), (4, "tensor-gemv"), (7, "tensor-matmul")]
)
def test_several_vectors_meet_a_large_matrix_on_tensor_cores(rows, rule, target, tmp_path):
    model, inputs = linear(rows, 4096, 2048)
    check_folder(folder_with_reference(tmp_path, model, *inputs), tmp_path, *target, *FLAGS)
    assert [call["rule"] for call in calls(tmp_path / "model.onnx", tmp_path, *target, *FLAGS)] == [
        rule
    ]
