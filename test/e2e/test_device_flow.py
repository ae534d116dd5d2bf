"""Branches, loops and sizes that depend on data, with no wait for the CPU."""

import json
import re

import capi
import numpy as np
import onnx
import onnxc as api
import pytest
from streams import Stream
from support import F16, HOST, check_folder, compile_model, normal, onnxc, parse, reference
from support import folder_with_reference as write

# Scores are filtered, the best boxes are picked, and a layer sees only those.
DETECTOR = """g (float[300, 4] corners, float[300] scores, float[300, 64] features) => (boxes, y) {
  passes = Greater (scores, half)
  where = NonZero (passes)
  kept = Squeeze (where, first)
  count = Shape (kept)
  k = Min (count, fifty)
  some = Gather (scores, kept)
  best, order = TopK (some, k)
  chosen = Gather (kept, order)
  candidates = Gather (corners, chosen)
  none = Equal (k, first)
  picks = If (none) <
    then_branch = a () => (u) { u = Slice (chosen, first, first) },
    else_branch = e () => (v) {
      batch = Unsqueeze (candidates, first)
      classes = Unsqueeze (best, pair)
      triples = NonMaxSuppression (batch, classes, fifty, half)
      places = Gather <axis = 1> (triples, two)
      v = Gather (chosen, places)
    }>
  boxes = Gather (corners, picks)
  rows = Gather (features, picks)
  y = MatMul (rows, weights)
}"""
# It appends its best token until that is the last one, and gives the logits of each step.
DECODER = """g (int64[1] prompt) => (tokens, history) {
  tokens, history = Loop (twenty, , prompt) <body = b (int64 i, bool go, int64[?] so_far)
      => (again, longer, logits) {
    table = Tanh (weights)
    embedded = Gather (table, so_far)
    state = ReduceSum (embedded, first)
    logits = MatMul (state, weights)
    next = ArgMax <axis = 1, keepdims = 0> (logits)
    longer = Concat <axis = 0> (so_far, next)
    rest = Mod (next, five)
    is_last = Equal (rest, first)
    again = Not (is_last)
  }>
}"""
UNTIL = """g (float[3] x, float[3] y, int64 rounds) => (p, q, r) {
  p, q, r = Loop (rounds, , x, y, x) <body = b (int64 i, bool go, float[3] a, float[3] c,
      float[3] same) => (again, d, e, f) {
    d = Identity (c)
    e = Identity (a)
    f = Identity (same)
    again = Less (i, twenty)
  }>
}"""
MATCHED = """g (float[n] x, float[m] y) => (z) {
  passes = Greater (x, half)
  some = Compress (x, passes)
  [sum] z = Add (some, y)
}"""
TOP = "g (float[8] x, int64[1] k) => (y, at) { [top] y, at = TopK (x, k) }"
PAIRS = """g (float[n] x) => (y) {
  passes = Greater (x, half)
  some = Compress (x, passes)
  column = Unsqueeze (some, second)
  y = Mul (column, some)
}"""
TWICE = """g (float[n] x) => (y) {
  passes = Greater (x, half)
  some = Compress (x, passes)
  bent = Sin (some)
  passes_again = Greater (bent, half)
  y = Compress (some, passes_again)
}"""
CUT = """g (float[n, 3] x, int64[1] start, int64[1] end, int64[1] step) => (y) {
  rows = Slice (x, start, end, first, step)
  y = Softmax <axis = 0> (rows)
}"""
LIMITS = [(1, 7, 1), (5, 2, 1), (-1, -99, -2), (0, 99, 3)]
WIDE = """g (float[n, 8] x, bool[n] flags, float[8, 32000] w) => (y) {
  rows = Compress <axis = 0> (x, flags)
  y = MatMul (rows, w)
}"""
FILLED = """g (float[9] x, int64 rounds) => (y) {
  y = Loop (rounds, , x) <body = b (int64 i, bool go, float[9] old) => (again, new) {
    again = Identity (go)
    at = Unsqueeze (i, first)
    mark = Unsqueeze (half, first)
    new = ScatterElements (old, at, mark)
  }>
}"""
BEST = """g (float[1, 3, 4] boxes, float[1, 2, 3] scores, int64[1] most) => (y) {
  y = NonMaxSuppression (boxes, scores, most)
}"""
# One value grows by the other's old elements, which the same round replaces.
GROWING = """g (float[3] x, float[2] start, int64 rounds) => (all, last, olds) {
  few = Min (rounds, twenty)
  all, last, olds = Loop (few, , start, x) <body = b (int64 i, bool go, float[?] so_far,
      float[3] old) => (go, longer, new, same) {
    longer = Concat <axis = 0> (so_far, old)
    new = Add (old, half)
    same = Identity (old)
  }>
}"""
INVARIANT = """g (float[n, 64] x, float[64] state, int64 rounds, int64[1] at) => (y) {
  y = Loop (rounds, , state) <body = b (int64 i, bool go, float[64] old) => (go, new) {
    keys = MatMul (x, weights)
    bent = Tanh (keys)
    scores = MatMul (bent, old)
    shares = Softmax (scores)
    mixed = MatMul (shares, x)
    row = Gather (weights, at)
    risky = ReduceMean (row)
    both = Add (mixed, risky)
    new = Squeeze (both, first)
  }>
}"""
COUNTED = "g (float[3] x, int64[1] n) => (y) { y = Tile (x, n) }"
CONSTANTS = {
    "half": np.float32(0.5),
    "first": [0],
    "second": [1],
    "pair": [0, 1],
    "fifty": [50],
    "two": 2,
    "five": 5,
    "twenty": 20,
    "weights": normal(64, 64),
}


def detections(seed, shift):
    low = normal(300, 2, seed=seed)
    corners = np.concatenate([low, low + 1], 1)
    return [corners, normal(300, seed=seed) + np.float32(shift), normal(300, 64, seed=seed)]


CASES = {
    "detector": (DETECTOR, [detections(0, 0), detections(1, -9), detections(2, -1.5)]),
    "decoder": (DECODER, [[np.array([token])] for token in (3, 17, 40, 9)]),
    "until": (UNTIL, [[normal(3), normal(3, seed=1), np.array(r)] for r in (3, 0, 2**63 - 1, -5)]),
    "matched": (MATCHED, [[np.float32([1, 0, 2]), normal(m)] for m in (2, 2, 2, 1)]),
    "twice": (TWICE, [[normal(n, scale=3)] for n in (9, 30_000, 0)]),
    "cut": (CUT, [[normal(9, 3), *np.array(limits)[:, None]] for limits in LIMITS]),
    "filled": (FILLED, [[normal(9), np.array(rounds)] for rounds in (3, 0, 9)]),
    "best": (BEST, [[normal(1, 3, 4), normal(1, 2, 3), np.array([k])] for k in (1, 2**63 - 1, 0)]),
    "growing": (GROWING, [[normal(3), normal(2), np.array(r)] for r in (5, 0, 1, 99)]),
    "invariant": (
        INVARIANT,
        [[normal(5, 64), normal(64), np.array(r), np.array([at])] for r, at in [(6, 1), (0, 99)]],
    ),
    "top": (TOP, [[normal(8), np.array([k])] for k in (3, 0, 8)]),
}


def model_of(text):
    return parse(text, **{k: np.asarray(v) for k, v in CONSTANTS.items() if k in text})


def load(text, target):
    return api.compile(model_of(text), target="host" if target else None)


def waits(text, scratch):
    onnx.save(model_of(text), scratch / "m.onnx")
    binary = compile_model(scratch / "m.onnx", scratch / "m.bin", *HOST)
    return json.loads(onnxc("inspect", binary, "--json").stdout)["waits"]


@pytest.mark.parametrize("graphs", ["1", "0"], ids=["one graph", "step by step"])
@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference_as_the_data_changes(name, graphs, target, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXC_GRAPHS", graphs)
    text, inputs = CASES[name]
    check_folder(write(tmp_path, model_of(text), *inputs), tmp_path, *target)


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_does_not_wait(name, tmp_path):
    assert waits(CASES[name][0], tmp_path) == 0


def test_one_mask_is_counted_once(tmp_path):
    text = """g (bool[90] mask, float[90] a, float[90] b) => (y) {
      p = NonZero (mask)  q = NonZero (mask)
      some = Gather (a, p)  others = Gather (b, q)  y = Add (some, others) }"""
    check_folder(
        write(tmp_path, parse(text), [normal(90) > 0, normal(90), -normal(90)]), tmp_path, *HOST
    )
    assert onnxc(tmp_path / "model.onnx", *HOST, "--emit", "calls").stdout.count("kernel scan") == 1


def test_a_loop_computes_once_what_does_not_change(tmp_path):
    onnx.save(model_of(INVARIANT), tmp_path / "m.onnx")
    calls = onnxc(tmp_path / "m.onnx", *HOST, "--emit", "calls").stdout
    assert [part.count("kernel matmul") for part in calls.split("the GPU decides")] == [1, 2]


def test_a_loop_writes_only_what_it_adds(tmp_path):
    onnx.save(model_of(GROWING), tmp_path / "m.onnx")
    graph = onnxc(tmp_path / "m.onnx", *HOST, *F16, "--emit", "graph").stdout
    (segment,) = (part for part in graph.split("// -----") if "graph.aliases = [[" in part)
    assert re.findall(r"graph.aliases = (.*?\]\])", segment)[0].count("graph.expr") == 2
    assert "f16>" not in segment


def test_loops_that_never_run_stack_nothing(target):
    text = """g (int64 n, float[3] x) => (y) {
      y = Loop (n, ) <body = b (int64 i, bool go) => (again, rows) {
        again = Identity (go)
        rows = Loop (n, ) <body = c (int64 j, bool on) => (more, row) {
          more = Identity (on)  row = Neg (x) }> }> }"""
    assert load(text, target)(np.array(-1), normal(3)).size == 0


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (PAIRS, 'a tensor of node "Mul:y" has two sizes whose bounds grow with the inputs'),
        (WIDE, 'with larger inputs, a tensor of node "MatMul:y" would have over'),
        (COUNTED, "the size 1 of Tile:y has no bound"),
    ],
    ids=["quadratic", "steep", "none"],
)
def test_it_waits_where_no_bound_is_of_use(text, reason, tmp_path):
    assert waits(text, tmp_path) == 1
    assert f"since {reason}" in onnxc("explain", tmp_path / "m.onnx", *HOST).stdout


def test_the_copy_engine_takes_rows_that_only_the_device_counts(target, tmp_path):
    text = """g (float[3000, 512] x, bool[3000] flags) => (y) {
      rows = Compress <axis = 0> (x, flags)  hidden = MatMul (rows, w)  y = MatMul (hidden, w) }"""
    model = parse(text, w=normal(512, 512, scale=0.05))
    write(tmp_path, model, *([normal(3000, 512), normal(3000) > t] for t in (1.5, 2.5, 9)))
    check_folder(tmp_path, tmp_path, *target, *F16)
    flags = "--emit", "schedule", "--target", "sm_90", *F16
    assert "tma-matmul" in onnxc(tmp_path / "model.onnx", *flags).stdout


@pytest.mark.parametrize(
    ("text", "bad", "good", "message"),
    [
        (
            MATCHED,
            [normal(9) + 9, normal(4)],
            [normal(4) + 9, normal(4)],
            '"sum".*here .size 1 of Compress:some. = 9',
        ),
        (
            TOP,
            [normal(8), np.array([9])],
            [normal(8), np.array([2])],
            '"top".*here .size 1 of top. = 9',
        ),
        (TOP, [normal(8), np.array([-1])], [normal(8), np.array([2])], '"top".*-1 must not be'),
    ],
)
def test_a_size_that_an_operator_cannot_take_is_a_fault(text, bad, good, message, target):
    model = load(text, target)
    for _ in range(3):
        with pytest.raises(api.Error, match=message):
            model(*bad)
        results = model.run({port.name: x for port, x in zip(model.inputs, good, strict=True)})
        for got, want in zip(results.values(), reference(model_of(text), good), strict=True):
            np.testing.assert_allclose(got, want)


def test_a_failed_requirement_ends_the_loop_around_it(target):
    text = """g (float[4] x, float[3] y) => (z) {
      z = Loop (, always, y) <body = b (int64 i, bool go, float[3] s) => (again, t) {
        passes = Greater (x, half)
        some = Compress (x, passes)
        t = Add (some, s)
        top = ReduceMax <keepdims = 0> (t)
        again = Less (top, limit)
      }>
    }"""
    graph = parse(text, always=np.array(True), half=np.float32([0.5]), limit=np.array(9, "f4"))
    model = api.compile(graph, target="host" if target else None)
    ones = np.ones(3, "f4")
    assert model(np.float32([2, 2, 0, 2]), ones).tolist() == [9] * 3
    with pytest.raises(api.Error, match="must broadcast together"):
        model(np.float32([2, 0, 0, 2]), ones)


def bounded_results(outputs, shapes):
    sizes = iter(shapes.numpy())
    for output in outputs:
        shape = [next(sizes) for _ in output.shape]
        yield output.numpy().ravel()[: np.prod(shape)].reshape(shape)


@pytest.mark.parametrize("name", ["detector", "decoder"])
def test_outputs_of_the_bounds_size_need_no_wait(name, target):
    text, input_lists = CASES[name]
    model = load(text, target)
    bounds = model.warm(*input_lists[0])
    assert bounds == ([(50, 4), (50, 64)] if name == "detector" else [(21,), (20, 1, 64)])
    shapes = model.empty([4], np.int64)
    for inputs in input_lists:
        given = {p.name: model.to_device(x) for p, x in zip(model.inputs, inputs, strict=True)}
        results = bounded_results(model.run(given, shapes=shapes).values(), shapes)
        for got, want in zip(results, reference(model_of(text), inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-3)
    with pytest.raises(api.Error, match="must have the shape of its bound"):
        model.run(given, [model.empty([1] * len(p.shape), p.dtype) for p in model.outputs], shapes)
    with pytest.raises(api.Error, match="of length 4"):
        model.run(given, shapes=model.empty([3], np.int64))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["detector", "decoder"])
def test_it_runs_inside_a_callers_graph(name, tmp_path):
    text, input_lists = CASES[name]
    onnx.save(model_of(text), tmp_path / "m.onnx")
    model = capi.Model(compile_model(tmp_path / "m.onnx", tmp_path / "m.bin"))
    context, stream = capi.Context(model), Stream()
    inputs = list(map(model.upload, input_lists[0]))
    types = [x.dtype for x in reference(model_of(text), input_lists[0])]
    outputs = list(
        map(model.empty, context.bounds(inputs, [2, 2] if name == "detector" else [1, 3]), types)
    )
    shapes = model.empty([4], np.int64)
    graph = stream.capture(
        lambda: context.run_bounded(inputs, outputs, shapes, stream.handle.value)
    )
    for arrays in input_lists:
        for buffer, array in zip(inputs, arrays, strict=True):
            buffer.write(array)
        stream.launch(graph)
        expected = reference(model_of(text), arrays)
        assert shapes.read().tolist() == [size for x in expected for size in x.shape]
        for buffer, want in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(buffer.start(*want.shape).read(), want, atol=1e-3)


@pytest.mark.parametrize("rounds", [3, 7])
def test_each_round_draws_other_numbers(rounds, target):
    text = """g (float[1] x) => (y, noise) {
      y, noise = Loop (rounds, , x) <body = b (int64 i, bool go, float[1] s) => (go, s, n) {
        n = RandomUniform <shape = [2]> ()
      }>
    }"""
    model = api.compile(parse(text, rounds=np.array(rounds)), target="host" if target else None)
    model.warm([1])
    runs = [model(normal(1))[1] for _ in range(3)]
    assert len(np.unique(runs)) == 3 * rounds * 2
    model.seed(0)
    np.testing.assert_array_equal(model(normal(1))[1], runs[0])
