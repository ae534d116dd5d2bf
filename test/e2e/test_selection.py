"""What detectors do after their layers: suppression, sorting, and a loop over classes or boxes."""

import numpy as np
import onnx
import onnxc as api
import pytest
from support import HOST, Graph, check_folder, normal, onnxc, parse
from support import folder_with_reference as write

FIRST, SECOND, ALL = np.array([0]), np.array([1]), np.array([2**63 - 1])


def explain(model, scratch, *flags):
    onnx.save(model, scratch / "model.onnx")
    return onnxc("explain", scratch / "model.onnx", *HOST, *flags).stdout


def boxes(count, spread=6, seed=0):
    low = np.abs(normal(count, 2, seed=seed)) * spread
    return np.concatenate([low, low + 1], 1)


@pytest.mark.parametrize("spread", [1, 40], ids=["few kept", "most kept"])
@pytest.mark.parametrize("count", [3000, pytest.param(60_000, marks=pytest.mark.gpu)])
def test_many_blocks_suppress_one_class(count, spread, target, tmp_path):
    if target and count > 3000:
        pytest.skip("too slow on the host")
    text = """g (float[b, n, 4] boxes, float[b, c, n] scores) => (y, z) {
        y = NonMaxSuppression (boxes, scores, all, overlap)
        z = NonMaxSuppression (boxes, scores, some, overlap, least) }"""
    model = parse(
        text, all=ALL, some=np.array([300]), overlap=np.float32([0.3]), least=np.float32([-1])
    )
    inputs = [[boxes(n, spread)[None], normal(1, 1, n).round(2)] for n in (count, 256, 257, 1)]
    check_folder(write(tmp_path, model, *inputs), tmp_path, *target)


BEST = """g (float[1, 900, 4] boxes, float[1, 2, 900] scores, bool skip) => (y{others}) {{
  picks = If (skip) <
    then_branch = a () => (u) {{ u = Slice (second, first, first) }},
    else_branch = e () => (v) {{
      triples = NonMaxSuppression (boxes, scores, all)
      column = Gather <axis = 1> (triples, third)
      v = Squeeze (column, second)
    }}>
  y = Slice (picks, {limits})
  z = Shape (picks)
}}"""


@pytest.mark.parametrize(
    ("limits", "others", "most"),
    [
        ("second, ten", "", 10),
        ("second, ten", ", z", 900),
        ("back, all", "", 900),
        ("first, back", "", 900),
        ("ten, first, first, back", "", 900),
    ],
    ids=["first rows", "counted too", "last rows", "all but the last", "backwards"],
)
def test_suppression_stops_at_the_rows_that_are_used(limits, others, most, tmp_path):
    numbers = {"first": 0, "second": 1, "third": 2, "ten": 10, "back": -2, "all": 2**63 - 1}
    text = BEST.format(limits=limits, others=others)
    model = parse(text, **{k: np.array([v]) for k, v in numbers.items()})
    inputs = [[boxes(900, s)[None], normal(1, 2, 900), np.array(False)] for s in (30, 0.6)]
    check_folder(write(tmp_path, model, *inputs), tmp_path, *HOST)
    graph = onnxc(tmp_path / "model.onnx", *HOST, "--emit", "graph").stdout
    (line,) = (line for line in graph.splitlines() if "routine.suppress" in line)
    assert f"{most}" in line.split("->")[1].split("loc")[0]


def test_a_sort_that_is_sliced_only_selects(tmp_path):
    text = """g (float[9000] x) => (y) {
      k = Shape (x)  sorted, at = TopK <axis = 0> (x, k)  y = Slice (at, first, ten) }"""
    model = parse(text, first=FIRST, ten=np.array([10]))
    check_folder(write(tmp_path, model, [normal(9000).round(1)]), tmp_path, *HOST)
    assert "selectFromSpans" in onnxc(tmp_path / "model.onnx", *HOST, "--emit", "cuda").stdout


def per_class(classes, pick, rows=200):
    """As a loop over the classes is exported. `pick` chooses among the rows that pass."""
    g = Graph()
    scores, corners = g.input(np.float32, [rows, classes]), g.input(np.float32, [rows, 4])
    parts = []
    for label in range(classes):
        own = g.node("Gather", scores, np.array(label), axis=1)
        passes = g.node("Greater", own, np.float32(0.5))
        own, some = (
            g.node("GatherND", x, g.node("Transpose", g.node("NonZero", passes)))
            for x in (own, corners)
        )
        chosen = pick(g, own, some, label)
        labels = g.node("Expand", np.array(label), g.node("Shape", chosen))
        parts.append([g.node("Gather", some, chosen), g.node("Gather", own, chosen), labels])
    return g.model([g.node("Concat", *column, axis=0) for column in zip(*parts, strict=True)])


def top(g, scores, _boxes, _label, most=20, largest=1):
    k = g.node("Min", g.node("Shape", scores), np.array([most]))
    name = g.node("TopK", scores, k, largest=largest)
    g.nodes[-1].output.append(f"{name}_at")
    return f"{name}_at"


def bottom(g, scores, some, label):
    return top(g, g.node("Cast", g.node("Mul", scores, np.float32(9)), to=6), some, label, 20, 0)


def suppressed(g, scores, some, _label):
    batch = g.node("Unsqueeze", some, FIRST), g.node("Unsqueeze", scores, np.array([0, 1]))
    triples = g.node("NonMaxSuppression", *batch, np.array([15]), np.float32([0.2]))
    return g.node("Gather", triples, np.array(2), axis=1)


def near_the_best(g, scores, _boxes, _label):
    gap = g.node("Sub", g.node("ReduceMax", scores), scores)
    return g.node("Squeeze", g.node("NonZero", g.node("Less", gap, np.float32(0.7))), FIRST)


def unlike(g, scores, some, label):
    return top(g, scores, some, label, largest=label % 2)


def class_inputs(classes, rows=200):
    shifts = np.linspace(-4, 3, classes, dtype="f4")
    return [[normal(rows, classes).round(1) + s, boxes(rows, 2)] for s in (shifts, 0, -9)]


@pytest.mark.parametrize("pick", [top, bottom, suppressed, near_the_best, unlike])
def test_each_class_gives_its_own_rows(pick, target, tmp_path):
    check_folder(write(tmp_path, per_class(6, pick), *class_inputs(6)), tmp_path, *target)


def test_the_classes_may_have_any_number_of_rows(target, tmp_path):
    inputs = [class_inputs(6, rows)[0] for rows in (5, 2500)]
    check_folder(write(tmp_path, per_class(6, top, "n"), *inputs), tmp_path, *target)


@pytest.mark.parametrize("pick", [top, bottom, suppressed, near_the_best])
def test_more_classes_need_no_more_calls(pick, tmp_path):
    few, many = (explain(per_class(n, pick), tmp_path).split()[0] for n in (6, 40))
    assert int(many) <= int(few) + 2


@pytest.mark.parametrize("indices", ["wide", "column"])
def test_a_scatter_of_rows_finds_each_rows_last_writer_once(indices, target, tmp_path):
    op = "ScatterElements" if indices == "wide" else "ScatterND"
    text = f"""g (float[9, 7, 5] x, int64[n] at, float[n, 7, 5] rows) => (y) {{
      column = Unsqueeze (at, second)  deep = Unsqueeze (column, second)
      shape = Shape (rows)  wide = Expand (deep, shape)  y = {op} (x, {indices}, rows) }}"""
    model = parse(text, second=SECOND)
    inputs = [[normal(9, 7, 5), np.int64(at), normal(len(at), 7, 5)] for at in ([3, -1, 0], [])]
    check_folder(write(tmp_path, model, *inputs), tmp_path, *target)
    graph = onnxc(tmp_path / "model.onnx", *HOST, "--emit", "graph").stdout
    assert "-> !graph.tensor<[9], i64>" in graph.split("graph.scatter")[1].splitlines()[0]


# As Mask R-CNN pastes each mask into the image: at a size that its box gives.
PASTED = """g (float[n, 2] ends, float[4] mask) => (y) {
  clipped = Clip (ends, zero, twenty)
  grown = Mul (clipped, factor)
  whole = Cast <to = 7> (grown)
  count = Shape <end = 1> (ends)
  y = Loop (count, , none) <body = b (int64 i, bool go, float[?, 30] rows) => (go, more) {
    own = Gather (whole, i)
    start, end = Split <num_outputs = 2> (own)
    span = Sub (end, start)
    length = Max (span, second)
    resized = Resize (mask, , , length)
    before = ConstantOfShape (start)
    after = ConstantOfShape (thirty)
    long = Concat <axis = 0> (before, resized, after)
    cut = Slice (long, first, thirty)
    row = Unsqueeze (cut, first)
    more = Concat <axis = 0> (rows, row)
  }>
}"""


def pasted():
    floats = {"zero": 0, "twenty": 20, "factor": 1.3, "none": np.zeros((0, 30))}
    arrays = {name: np.asarray(x, "f4") for name, x in floats.items()}
    return parse(PASTED, first=FIRST, second=SECOND, thirty=np.array([30]), **arrays)


def test_a_clipped_float_bounds_a_size(target, tmp_path):
    ends = np.float32([[2, 9], [-5, np.inf], [20, 20], [9, 3], [0.9, 14.2]])
    inputs = [[ends[:count], normal(4)] for count in (5, 5, 2, 0)]
    check_folder(write(tmp_path, pasted(), *inputs), tmp_path, *target)
    assert "waits for the GPU: none" in explain(pasted(), tmp_path)


def test_nan_has_no_bound_and_is_a_fault(target):
    model = api.compile(pasted(), target="host" if target else None)
    with pytest.raises(api.Error, match="comes of casting NaN"):
        model(np.float32([[np.nan, 3]]), normal(4))
