"""Branches, loops, sizes that depend on data, and random numbers."""

import numpy as np
import onnx
import onnxc as api
import pytest
from support import F16, HOST, check_folder, folder_with_reference, normal, onnxc, parse

GROWING = """g (float[n, 4] x, int64 rounds) => (y, trace) {
  [outer] y, trace = Loop (rounds, , x) <body = b (int64 i, bool go, float[?, 4] s)
      => (again, t, top) {
    last = ReduceMax (s, first)
    doubled = Add (last, last)
    t = Concat <axis = 0> (s, doubled)
    top = ReduceMax <keepdims = 0> (doubled)
    again = Less (top, limit)
  }>
}"""
NESTED = """g (float[n] x, int64 rounds) => (y) {
  scaled = Exp (x)
  y = Loop (rounds, , x) <body = b (int64 i, bool go, float[n] s) => (go, t) {
    parity = Mod (i, two)
    odd = Cast <to = 9> (parity)
    t = If (odd) <
      then_branch = a () => (u) {
        u = Loop (i, , s) <body = c (int64 j, bool on, float[n] v) => (on, w) {
          w = Add (v, scaled)
        }>
      },
      else_branch = e () => (r) { r = Tanh (s) }>
  }>
}"""
SWAPPING = """g (float[3] x, float[3] y, int64 rounds) => (p, q) {
  p, q = Loop (rounds, , x, y) <body = b (int64 i, bool go, float[3] a, float[3] c) => (go, d, e) {
    d = Identity (c)
    e = Sub (a, c)
  }>
}"""
BRANCH_SHAPES = """g (float[n] x, bool flag) => (y) {
  part = If (flag) <then_branch = a () => (u) { u = Reshape (x, pairs) },
                    else_branch = e () => (v) { v = Unsqueeze (x, first) }>
  y = Softmax (part)
}"""
FILTERING = """g (float[n, 5] x) => (y, count) {
  positive = Greater (x, nothing)
  where = NonZero (positive)
  rows = Transpose (where)
  values = GatherND (x, rows)
  roots = Sqrt (values)
  y = ScatterND (x, rows, roots)
  count = Shape (values)
}"""
SEQUENCES = """g (float[n, 3] x) => (y) {
  rows = SplitToSequence (x)
  last = SequenceAt (rows, back)
  fewer = SequenceErase (rows, zero)
  more = SequenceInsert (fewer, last, zero)
  y = ConcatFromSequence <axis = 1> (more)
}"""
CONSTANTS = {
    "first": np.array([0]),
    "limit": np.float32(300),
    "two": np.array(2),
    "pairs": np.array([-1, 2]),
    "nothing": np.float32(0),
    "back": np.array(-1),
    "zero": np.array(0),
}
CASES = {
    "growing": (GROWING, [[abs(normal(n, 4)), np.array(r)] for n, r in [(2, 3), (5, 99), (1, 1)]]),
    "nested": (NESTED, [[normal(n), np.array(r)] for n, r in [(3, 6), (9, 0), (4, 2)]]),
    "swapping": (SWAPPING, [[normal(3), normal(3, seed=1), np.array(r)] for r in (7, -1)]),
    "branch shapes": (BRANCH_SHAPES, [[normal(6), np.array(True)], [normal(7), np.array(False)]]),
    "filtering": (FILTERING, [[normal(400, 5)], [-abs(normal(2, 5))], [normal(1, 5)]]),
    "sequences": (SEQUENCES, [[normal(4, 3)], [normal(1, 3)]]),
}


def model_of(text):
    return parse(text, **{k: np.asarray(v) for k, v in CONSTANTS.items() if k in text})


def load(text, target):
    return api.compile(model_of(text), target="host" if target else None)


@pytest.mark.parametrize("precision", [[], [*F16, "--io", "f16"]], ids=["f32", "f16"])
@pytest.mark.parametrize("name", CASES)
def test_flow_matches_the_reference(name, precision, target, tmp_path):
    text, inputs = CASES[name]
    folder_with_reference(tmp_path, model_of(text), *inputs)
    check_folder(tmp_path, tmp_path, *target, *precision)


def test_explain_says_where_the_cpu_waits(tmp_path):
    onnx.save(model_of(GROWING), tmp_path / "m.onnx")
    text = onnxc("explain", tmp_path / "m.onnx", *HOST).stdout
    assert '"outer" (Loop)\n  the CPU waits for the GPU' in text


def test_a_branch_checks_its_sizes_only_when_taken_and_the_model_works_on(target):
    model = load(BRANCH_SHAPES, target)
    with pytest.raises(api.Error, match="must divide by 2"):
        model(normal(7), True)
    assert model(normal(7), False).shape == (1, 7)


def test_an_unknown_rank_offers_bind(tmp_path):
    onnx.save(
        parse("g (float[6] x, int64[n] s) => (y) { y = Reshape (x, s) }"), tmp_path / "m.onnx"
    )
    assert "--bind" in onnxc(tmp_path / "m.onnx", "--emit", "calls", *HOST, status=1).stderr


def test_random_numbers_are_new_in_each_run_and_repeat_with_a_seed(target):
    model = load(
        """g (float[1, 3] logits) => (n, u, m) {
          n = RandomNormal <shape = [40000], mean = 2.0, scale = 3.0, seed = 1.0> ()
          u = RandomUniform <shape = [40000], low = -1.0> ()
          m = Multinomial <sample_size = 40000> (logits)
        }""",
        target,
    )
    shares = np.array([[0.1, 0.3, 0.6]], np.float32)
    runs = [model(np.log(shares)) for _ in range(3)]
    n, u, m = runs[0]
    np.testing.assert_allclose([n.mean(), n.std(), u.mean(), u.var()], [2, 3, 0, 1 / 3], atol=0.05)
    np.testing.assert_allclose(np.bincount(m[0]) / 40000, shares[0], atol=0.01)
    assert abs(np.corrcoef([run[0] for run in runs] + [u]) - np.eye(4)).max() < 0.02
    model.seed(0)
    np.testing.assert_array_equal(model(np.log(shares))[0], n)
    model.seed(1)
    assert not np.array_equal(model(np.log(shares))[0], n)


def test_many_sizes_from_data_do_not_stall_the_analyzer(tmp_path):
    text = """g (float[8, n, 24, 8, 1] x, int64[4] sizes) => (y) {
        r = Reshape <allowzero = 1> (x, sizes)  y = LayerNormalization (r, scale, bias) }"""
    model = parse(text, scale=normal(8), bias=normal(8, seed=1))
    folder_with_reference(tmp_path, model, [normal(8, 3, 24, 8, 1), np.array([8, 3, -1, 8])])
    check_folder(tmp_path, tmp_path, *HOST)
