"""Attention with causal and windowed masks, and with heads of any size."""

import json

import numpy as np
import onnx
import pytest
from support import (
    F16,
    HOST,
    check_folder,
    compile_model,
    folder_with_reference,
    normal,
    onnxc,
    parse,
)

LOWEST = np.finfo(np.float32).min
POSITIONS = """size = Shape <start = 2, end = 3> (q) n = Squeeze (size)
  total = Shape <start = 2, end = 3> (k) m = Squeeze (total) past = Sub (m, n)
  queries = Range (past, m, one) row = Unsqueeze (queries, second) column = Range (none, m, one)"""
MASKS = {
    "none": "z = Identity (s)",
    "triangle": """rows = Shape <start = 2> (s) ones = Expand (unit, rows)
        l = Trilu <upper = 0> (ones) hidden = Equal (l, zero)
        b = Where (hidden, fill, zero) z = Add (s, b)""",
    "positions": f"{POSITIONS} open = LessOrEqual (column, row) z = Where (open, s, fill)",
    "window": f"""{POSITIONS} far = Sub (row, reach) late = Greater (column, far)
        early = LessOrEqual (column, row) open = And (late, early)
        b = Where (open, zero, fill) z = Add (s, b)""",
    "padded": f"""{POSITIONS} early = LessOrEqual (column, row) real = Greater (column, reach)
        open = And (early, real) b = Where (open, zero, fill) z = Add (s, b)""",
    "constant": "z = Add (s, table)",
    "capped": f"""{POSITIONS} small = Div (s, cap) bent = Tanh (small) capped = Mul (bent, cap)
        open = LessOrEqual (column, row) z = Where (open, capped, fill)""",
    "capped-late": "biased = Add (s, table) bent = Tanh (biased) z = Mul (bent, cap)",
}


def attention(mask, queries, keys, size=16, fill=-np.inf, groups=1, table=None):
    """Two heads of keys, each of which serves `groups` heads of queries."""
    shapes = f"float[1, {2 * groups}, {queries}, {size}] q, " + ", ".join(
        f"float[1, 2, {keys}, {size}] {name}" for name in "kv"
    )
    repeat = (
        "{0}1 = Unsqueeze ({0}, third) {0}2 = Expand ({0}1, copies) {0}3 = Reshape ({0}2, heads)"
    )
    text = f"""g ({shapes}) => (y) {{
      {repeat.format("k")} {repeat.format("v")}
      t = Transpose <perm = [0, 1, 3, 2]> (k3) d = MatMul (q, t) s = Mul (d, scale) {MASKS[mask]}
      p = Softmax (z) y = MatMul (p, v3)
    }}"""
    floats = {"scale": size**-0.5, "zero": 0, "unit": 1, "fill": fill, "cap": 1.5}
    floats |= {} if table is None else {"table": table}
    integers = {"none": 0, "one": 1, "second": [1], "third": [2], "reach": 70}
    integers |= {"copies": [1, 1, groups, 1, 1], "heads": [1, 2 * groups, -1, size]}
    return parse(
        text,
        **{name: np.float32(value) for name, value in floats.items()},
        **{name: np.int64(value) for name, value in integers.items()},
    )


def inputs(queries, keys, size=16, groups=1):
    return [
        normal(1, 2 * groups, queries, size),
        *(normal(1, 2, keys, size, seed=s) for s in (1, 2)),
    ]


def graph_of(folder):
    return onnxc(folder / "model.onnx", "--emit", "graph", *HOST, *F16).stdout


@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
@pytest.mark.parametrize("mask", ["triangle", "positions", "window"])
def test_a_band_of_keys_needs_no_mask(mask, fill, target, tmp_path):
    sizes = [(200, 200), (150, 333), (1, 140), (3, 3)]
    model = attention(mask, "n", "m", fill=fill)
    folder_with_reference(tmp_path, model, *(inputs(*size) for size in sizes))
    check_folder(tmp_path, tmp_path, *target, *F16)
    # With more queries than keys, a finite fill could leave a row nothing else to attend to.
    if fill == -np.inf or mask == "triangle":
        assert " latest " in graph_of(tmp_path)
        assert " bias " not in graph_of(tmp_path)


@pytest.mark.parametrize(("fill", "is_band"), [(-np.inf, True), (LOWEST, False), (-1e4, False)])
def test_rows_that_padding_hides_whole_keep_their_meaning(fill, is_band, target, tmp_path):
    folder_with_reference(tmp_path, attention("padded", "n", "n", fill=fill), inputs(200, 200))
    check_folder(tmp_path, tmp_path, *target, *F16)
    assert (" latest " in graph_of(tmp_path)) == is_band


@pytest.mark.parametrize("has_hole", [False, True])
def test_a_constant_mask_is_a_band_only_if_all_of_it_is(has_hole, target, tmp_path):
    table = np.triu(np.full((300, 300), LOWEST), 1)
    table[170, 250] *= not has_hole
    model = attention("constant", 300, 300, size=64, groups=3, table=table)
    folder_with_reference(tmp_path, model, inputs(300, 300, 64, groups=3))
    check_folder(tmp_path, tmp_path, *target, *F16)
    assert (" latest " in graph_of(tmp_path)) != has_hole


@pytest.mark.parametrize("size", [12, 36, 72, 160, 328, 512, 640])
def test_heads_of_any_size_use_tensor_cores(size, target, tmp_path):
    folder_with_reference(tmp_path, attention("none", 70, 150, size), inputs(70, 150, size))
    check_folder(tmp_path, tmp_path, *target, *F16, "--disable", "all")
    calls = json.loads(onnxc("inspect", tmp_path / "model.bin", "--json").stdout)["calls"]
    rules = {call["rule"] for call in calls}
    assert rules & {"tensor-attention", "tensor-matmul"}
    assert not rules & {"attention", "contraction", "fallback"}


@pytest.mark.parametrize("precision", [[], F16], ids=["f32", "f16"])
def test_no_scores_are_stored_at_a_great_length(precision, tmp_path):
    onnx.save(attention("triangle", 32768, 32768, 64, groups=4), tmp_path / "m.onnx")
    binary = compile_model(tmp_path / "m.onnx", tmp_path / "m.bin", "--target", "sm_90", *precision)
    assert json.loads(onnxc("inspect", binary, "--json").stdout)["arena_bytes"] < 400e6


def test_padding_beside_a_band_is_one_row_for_all_queries(tmp_path):
    text = """g (float[2, 2, 1100, 16] q, bool[2, 1, 1, 1100] real) => (y) {
      open = And (near, real) b = Where (open, zero, fill)
      t = Transpose <perm = [0, 1, 3, 2]> (q) s = MatMul (q, t) z = Add (s, b)
      p = Softmax (z) y = MatMul (p, q) }"""
    near = abs(np.arange(1100)[:, None] - np.arange(1100)) <= 64
    model = parse(text, near=near, zero=np.float32(0), fill=np.float32(-np.inf))
    real = np.arange(1100) < np.array([1100, 1070]).reshape(2, 1, 1, 1)
    folder_with_reference(tmp_path, model, [normal(2, 2, 1100, 16), real])
    check_folder(tmp_path, tmp_path, *HOST, *F16)
    made = json.loads(onnxc("inspect", tmp_path / "model.bin", "--json").stdout)
    assert made["arena_bytes"] + made["weight_bytes"] < near.size


@pytest.mark.parametrize("keys", [49, 197])
def test_a_table_of_biases_whose_rows_are_odd(keys, target, tmp_path):
    model = attention("constant", 70, keys, table=normal(1, 2, 70, keys, seed=3, scale=3))
    folder_with_reference(tmp_path, model, inputs(70, keys))
    check_folder(tmp_path, tmp_path, *target, *F16, "--disable", "all")


@pytest.mark.parametrize("slope", [1 / 128, 1 / 16, 1 / 4, -1 / 4])
def test_scores_that_keep_growing_are_rescaled_in_time(slope, target, tmp_path):
    model = attention("constant", 200, 640, size=64, table=np.arange(640) * slope)
    folder_with_reference(tmp_path, model, inputs(200, 640, 64))
    check_folder(tmp_path, tmp_path, *target, *F16, "--disable", "all")


@pytest.mark.parametrize("flags", [[], F16], ids=["f32", "f16"])
@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (600, 600)])
def test_a_soft_cap_stays_in_the_attention(queries, keys, flags, target, tmp_path):
    folder_with_reference(
        tmp_path, attention("capped", queries, keys, 64), inputs(queries, keys, 64)
    )
    check_folder(tmp_path, tmp_path, *target, *flags)
    assert " cap 1.5" in graph_of(tmp_path)


def test_a_cap_after_a_bias_is_not_taken_for_one_before_it(target, tmp_path):
    model = attention("capped-late", 40, 40, table=normal(40, 40))
    folder_with_reference(tmp_path, model, inputs(40, 40))
    check_folder(tmp_path, tmp_path, *target, *F16)
    assert "graph.attention" not in graph_of(tmp_path)
