"""Ranks that depend on sizes, dimensions whose names do not hold, and slices at computed places."""

import numpy as np
import onnx
import pytest
from support import (
    F16,
    HOST,
    calls,
    check_folder,
    compile_model,
    folder_with_reference,
    normal,
    onnxc,
    parse,
    write_folder,
)

CONSTANTS = {
    "zero": np.float32(0),
    "origin": np.array([0]),
    "one": np.array([1]),
    "flat": np.array([-1]),
    "pairs": np.array([-1, 2]),
    "square": normal(4, 4),
}
SQUEEZE_IF = """s = Shape (x)  d = Gather (s, one)  c = Equal (d, one)
  r = If (c) <then_branch = t () => (a) { a = Squeeze (x, one) },
              else_branch = e () => (b) { b = Identity (x) }>"""
HITS = "m = Greater (x, zero)  n = NonZero (m)  t = Transpose (n)  i = Squeeze (t)"
SIGNS = [[np.float32(x)] for x in ([1, -2, 3], [-1, -2, -3], [-1, 2, -3])]
CHANNELS = [[normal(2, 1, 4)], [normal(2, 3, 4)]]


def model_of(text):
    return parse(f"g {text}", **{k: np.asarray(v) for k, v in CONSTANTS.items() if k in text})


def saved(text, folder):
    onnx.save(model_of(text), folder / "m.onnx")
    return folder / "m.onnx"


def rounds(*counts):
    return [[normal(5, 4), np.array(count)] for count in counts]


CASES = {
    "an output of either rank": (
        f"(float[n, c, 4] x) => (y, z) {{ {SQUEEZE_IF} y = Relu (r) z = Neg (x) }}",
        CHANNELS,
    ),
    "every axis may go": (
        "(float[a, b, c] x) => (y) { s = Squeeze (x) y = Exp (s) }",
        [[normal(*shape)] for shape in [(1, 1, 1), (2, 1, 3), (2, 0, 2), (1, 4, 1)]],
    ),
    "one hit": (f"(float[3] x) => (y) {{ {HITS} p = Gather (x, i) y = Reshape (p, flat) }}", SIGNS),
    "the shape of a squeeze": (
        """(float[n, 4] x, float[m] z) => (y) { s = Squeeze (x) d = Shape (s)
          f = Reshape (z, d) e = Add (f, s) y = Reshape (e, pairs) }""",
        [[normal(n, 4), normal(4 * n)] for n in (1, 3)],
    ),
    "two squeezes meet": (
        """(float[n, 1] x, float[m, 1] z) => (y) {
          a = Squeeze (x) b = Squeeze (z) y = Add (a, b) }""",
        [[normal(n, 1), normal(m, 1)] for n, m in [(1, 1), (3, 1), (1, 2), (2, 2)]],
    ),
    "a squeeze leaves its branch": (
        """(float[n, 4] x, bool flag) => (y) {
          r = If (flag) <then_branch = t () => (a) { a = Squeeze (x) },
                         else_branch = e () => (b) { b = ReduceSum <keepdims = 0> (x, origin) }>
          y = Neg (r) }""",
        [[normal(n, 4), np.array(flag)] for n in (1, 3) for flag in (True, False)],
    ),
    "a squeeze in each round": (
        f"""(float[k, 3] rows, int64 count) => (y) {{
          y = Loop (count, , zero) <body = b (int64 j, bool go, float s) => (go, u) {{
            x = Gather (rows, j) {HITS} p = Gather (x, i)
            q = ReduceSum <keepdims = 0> (p) u = Add (s, q) }}> }}""",
        [[np.concatenate(SIGNS), np.array(3)]],
    ),
    "a sum that starts as a scalar": (
        """(float[k, 4] x, int64 count) => (y, trace) {
          y, trace = Loop (count, , zero) <body = b (int64 i, bool go, s) => (go, t, float[4] u) {
            r = Gather (x, i) t = Add (s, r) u = Neg (t) }> }""",
        rounds(5, 1, 0),
    ),
    "a rank that settles late": (
        """(float[k, 4] x, int64 count) => (y) {
          y, z = Loop (count, , zero, zero) <body = b (int64 i, bool go, s, t) => (go, u, v) {
            r = Gather (x, i) u = Add (s, t) v = Add (t, r) }> }""",
        rounds(5, 2),
    ),
    "between offsets": (
        """(float[n, 4] x, int64[m] offsets, int64[1] i) => (y, z) {
          j = Add (i, one) k = Add (j, one) s = Slice (offsets, i, j) e = Slice (offsets, j, k)
          y = Slice (x, s, e) shape = Concat <axis = 0> (e, flat) z = Reshape (x, shape) }""",
        [[normal(8, 4), np.array([0, 2, 8]), np.array([i])] for i in (0, 1)],
    ),
    "one name for all": (
        """(float[None, 4, None] x, float[None, None, None] z) => (y) {
          p = MatMul (square, x) s = Add (p, z) y = MatMul (square, s) }""",
        [[normal(2, 4, 5), normal(*shape)] for shape in [(1, 1, 5), (2, 4, 1)]],
    ),
    "names that no operator needs": (
        """(float[n, n] x, float[n, 4] z, float[n] unused) => (y, w) {
          y = ReduceSum (x) w = Concat <axis = 0> (z, square) }""",
        [[normal(2, 3), normal(5, 4), normal(1)]],
    ),
    "a name that broadcasts": (
        "(float[n, 4] x, float[n, 4] z) => (y) { s = Add (x, z) y = MatMul (s, square) }",
        [[normal(a, 4), normal(b, 4)] for a, b in [(3, 3), (3, 1), (1, 2)]],
    ),
    "a mask that is longer than its name": (
        """(float[n, s, 4] x, float[n, p, 4] past, float[n, s, 1] mask) => (y) {
          h = MatMul (x, square) all = Concat <axis = 1> (past, h)
          kept = Mul (all, mask) y = MatMul (kept, square) }""",
        [[normal(2, 1, 4), normal(2, 3, 4), normal(2, 4, 1)]],
    ),
    "a dummy cache": (
        """(float[n, s, 4] x, float[n, s, 4] past, bool flag) => (y) {
          h = MatMul (x, square)
          y = If (flag) <then_branch = t () => (a) { u = Add (h, past) a = MatMul (u, square) },
                         else_branch = e () => (b) { b = Neg (h) }> }""",
        [
            [normal(2, 3, 4), normal(2, 3, 4), np.array(True)],
            [normal(2, 3, 4), normal(1, 0, 4), np.array(False)],
        ],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_model_runs_as_in_onnx_runtime(name, target, tmp_path):
    text, inputs = CASES[name]
    check_folder(folder_with_reference(tmp_path, model_of(text), *inputs), tmp_path, *target)


def test_an_output_of_either_rank_is_narrowed(target, tmp_path):
    text, inputs = CASES["an output of either rank"]
    folder_with_reference(tmp_path, model_of(text), *inputs)
    check_folder(tmp_path, tmp_path, *target, *F16, "--io", "f16")


def refusal(text, inputs, folder, *flags):
    write_folder(folder, model_of(text), [(inputs, [])])
    binary = compile_model(folder / "model.onnx", folder / "model.bin", *HOST, *flags)
    return onnxc("run", binary, folder / "test_data_set_0", "-o", folder / "y", status=1).stderr


def test_a_rank_that_is_not_valid_costs_no_branch(tmp_path):
    text = f"(float[n, c, 4] x) => (y) {{ {SQUEEZE_IF} [layer] y = Gemm (r, square) }}"
    assert "segment" not in onnxc("explain", saved(text, tmp_path), *HOST).stdout
    assert 'another rank leads to an error: node "layer"' in refusal(text, CHANNELS[1], tmp_path)


def test_a_branch_ends_where_the_ranks_agree(tmp_path):
    steps = "".join(
        f"s{i} = Squeeze (x{i}) r{i} = Reshape (s{i}, shape) x{i + 1} = MatMul (r{i}, square)\n"
        for i in range(8)
    )
    path = saved(f"(float[n, 4] x0) => (x8) {{ shape = Shape (x0) {steps} }}", tmp_path)
    assert onnxc(path, "--emit", "graph", *HOST).stdout.count("graph.matmul") <= 8


RESIDUAL = """(float[n, s, 4] x, float[n, s, 4] z) => (y) {
  p = MatMul (x, square) r = Add (p, z) y = MatMul (r, square) }"""


def test_names_keep_the_fast_path_between_products(tmp_path):
    def count(text):
        return len(calls(saved(text, tmp_path), tmp_path, *HOST, "--prefer-libraries"))

    assert count(RESIDUAL) == count(RESIDUAL.replace("[n, s, 4]", "[2, 3, 4]"))
    assert "must be n = 2" in refusal(RESIDUAL, [normal(2, 3, 4), normal(1, 3, 4)], tmp_path)


def test_the_layers_of_a_decoder_share_the_length_of_their_caches(tmp_path):
    inputs = "".join(f", float[n, 2, p, 4] c{i}" for i in range(4))
    layers = "".join(
        f"k{i} = Concat <axis = 2> (c{i}, x{i}) x{i + 1} = ReduceMax (k{i}, axis)\n"
        for i in range(4)
    )
    text = f"(float[n, 2, 1, 4] x0{inputs}) => (x4) {{ axis = Add (one, one) {layers} }}"
    assert "p@" not in onnxc(saved(text, tmp_path), "--emit", "graph", *HOST).stdout


def test_a_name_can_be_doubted(target, tmp_path):
    folder_with_reference(tmp_path, model_of(RESIDUAL), [normal(2, 3, 4), normal(1, 3, 4)])
    check_folder(tmp_path, tmp_path, *target, "--dim", "n=?")


def test_shapes_may_contradict_a_name(tmp_path):
    path = saved("(float[n, n] x, float[m] z, float[m] w) => (x, z, w) {}", tmp_path)
    text = onnxc(path, "--emit", "graph", *HOST, "--shape", "x=2x3", "--shape", "z=5").stdout
    assert "@" not in text.replace("@main", "")
