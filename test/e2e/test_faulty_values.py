"""Each value that an operator cannot take is an error, and the nearest valid one is none."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxc as api
import pytest
from support import F16, HOST, normal, onnxc, parse, reference, results

TABLE, CUBE = normal(4, 3), normal(2, 3, 4)
LEAST = np.iinfo(np.int64).min
ANGLES = normal(6, 4)
ROTARY = {"x": normal(1, 1, 2, 8), "cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
CELL = {"x": normal(5, 2, 3), "w": normal(1, 4, 3), "r": normal(1, 4, 1)}
HEADS = {"q": normal(2, 3, 8), "k": normal(2, 3, 8, seed=1), "v": normal(2, 3, 8, seed=2)}


@dataclass
class Case:
    """The node "n" reads the input `a`. Each faulty value comes with a part of its message."""

    name: str
    input: str
    body: str
    valid: object
    faulty: list
    weights: dict = field(default_factory=dict)
    opset: int = 20
    has_reference: bool = True

    def model(self):
        model = parse(f"g ({self.input} a) => (y) {{ {self.body} }}", self.opset, **self.weights)
        element = model.graph.input[0].type.tensor_type.elem_type
        return model, onnx.helper.tensor_dtype_to_np_dtype(element)


CASES = [
    Case(
        "NonMaxSuppression",
        "float[1]",
        "[n] y = NonMaxSuppression (boxes, scores, most, a)",
        [1],
        [([45], "threshold 45"), ([-0.5], "threshold -0.5")],
        {"boxes": np.abs(normal(1, 5, 4)), "scores": normal(1, 1, 5), "most": np.int64([3])},
    ),
    Case(
        "Gather",
        "int64[k]",
        "[n] y = Gather (w, a)",
        [-4, 3, 0],
        [([0, 4], "index 4 .* of size 4"), ([-5], "index -5"), ([LEAST], f"index {LEAST}")],
        {"w": TABLE},
    ),
    Case(
        "Gather by positions",
        "float[k]",
        "k = Size (a)  at = Range (zero, k, one)  [n] y = Gather (w, at)",
        [0] * 4,
        [([0] * 5, "index 4")],
        {"w": TABLE, "zero": np.int64(0), "one": np.int64(1)},
    ),
    Case(
        "Gather of sizes",
        "int32",
        "s = Shape (w)  [n] y = Gather (s, a)",
        -2,
        [(2, "index 2")],
        {"w": TABLE},
    ),
    Case(
        "GatherElements",
        "int32[1, 3]",
        "[n] y = GatherElements <axis = 1> (w, a)",
        [[2, -3, 0]],
        [([[0, 3, 0]], "index 3 .* axis 1")],
        {"w": TABLE},
    ),
    Case(
        "GatherND",
        "int64[1, 2]",
        "[n] y = GatherND (w, a)",
        [[1, -3]],
        [([[2, 0]], "index 2 .* axis 0"), ([[0, 3]], "index 3 .* axis 1")],
        {"w": CUBE},
    ),
    Case(
        "an index cast from a float",
        "float[2]",
        "row = Cast <to = 7> (a)  at = Mul (row, two)  [n] y = Gather (w, at)",
        [1.9, -2.5],
        [([0, np.nan], "from nan"), ([-1e30, 0], "from -1e.30"), ([np.inf, 0], "from inf")],
        {"w": TABLE, "two": np.int64(2)},
    ),
    Case(
        "ScatterND",
        "int64[2, 1]",
        "[n] y = ScatterND (w, a, u)",
        [[3], [-4]],
        [([[4], [0]], "index 4")],
        {"w": TABLE, "u": normal(2, 3)},
    ),
    Case(
        "ScatterND that adds",
        "int64[1, 2]",
        '[n] y = ScatterND <reduction = "add"> (w, a, u)',
        [[3, 2]],
        [([[0, 3]], "index 3 .* axis 1")],
        {"w": TABLE, "u": normal(1)},
    ),
    Case(
        "ScatterElements of integers",
        "int32[2]",
        "[n] y = ScatterElements (w, a, u)",
        [2, -3],
        [([1, -4], "index -4")],
        {"w": np.arange(3), "u": np.array([7, 8])},
    ),
    Case(
        "MaxUnpool",
        "int64[1, 1, 2]",
        "[n] y = MaxUnpool <kernel_shape = [2], strides = [2]> (x, a)",
        [[[0, 3]]],
        [([[[0, 4]]], "index 4"), ([[[-1, 2]]], "index -1")],
        {"x": normal(1, 1, 2)},
    ),
    Case(
        "TensorScatter",
        "int64[2]",
        "[n] y = TensorScatter (w, u, a)",
        [1, 0],
        [([0, 2], "write index 2"), ([-1, 0], "write index -1")],
        {"w": CUBE, "u": normal(2, 2, 4)},
        opset=24,
    ),
    Case(
        "RotaryEmbedding",
        "int64[1, 2]",
        "[n] y = RotaryEmbedding (x, cos, sin, a)",
        [[0, 5]],
        [([[0, 6]], "position 6"), ([[-1, 0]], "position -1")],
        ROTARY,
        opset=23,
    ),
    Case(
        "ONNX Runtime's RotaryEmbedding",
        "int64[1]",
        "[n] y = com.microsoft.RotaryEmbedding (x, a, cos, sin)",
        [4],
        [([5], "position 6")],
        ROTARY,
    ),
    Case(
        "NegativeLogLikelihoodLoss",
        "int64[4]",
        "[n] y = NegativeLogLikelihoodLoss (w, a)",
        [0, 1, 2, 2],
        [([0, 1, 3, 2], "label 3"), ([0, -1, 0, 0], "label -1")],
        {"w": TABLE},
    ),
    Case(
        "SoftmaxCrossEntropyLoss",
        "int64[4]",
        "[n] y = SoftmaxCrossEntropyLoss <ignore_index = -100> (w, a, shares)",
        [0, -100, 2, 2],
        [([0, -100, -1, 2], "label -1")],
        {"w": TABLE, "shares": np.float32([1, 2, 3])},
    ),
    Case(
        "RoiAlign",
        "int64[1]",
        "[n] y = RoiAlign (x, boxes, a)",
        [1],
        [([2], "batch index 2"), ([-1], "batch index -1")],
        {"x": normal(2, 1, 4, 4), "boxes": np.float32([[0, 0, 3, 3]])},
    ),
    Case(
        "MaxRoiPool",
        "float[1, 5]",
        "[n] y = MaxRoiPool <pooled_shape = [1, 1]> (x, a)",
        [[1, 0, 0, 3, 3]],
        [([[2, 0, 0, 3, 3]], "batch index 2"), ([[np.nan, 0, 0, 3, 3]], "from nan")],
        {"x": normal(2, 1, 4, 4)},
    ),
    Case(
        "ReverseSequence",
        "int64[3]",
        "[n] y = ReverseSequence (w, a)",
        [4, 1, 2],
        [([5, 1, 2], "length 5"), ([1, -1, 2], "length -1")],
        {"w": TABLE},
    ),
    Case(
        "LSTM",
        "int32[2]",
        '[n] y = LSTM <hidden_size = 1> (x, w, r, "", a)',
        [5, 2],
        [([6, 2], "length 6"), ([5, -1], "length -1")],
        CELL,
    ),
    Case(
        "LSTM's last state",
        "int32[2]",
        '[n] all, y = LSTM <hidden_size = 1, direction = "reverse"> (x, w, r, "", a)',
        [5, 2],
        [([6, 2], "length 6")],
        CELL,
    ),
    Case(
        "Attention",
        "int64[2]",
        '[n] y = Attention <q_num_heads = 2, kv_num_heads = 2> (q, k, v, "", "", "", a)',
        [3, 1],
        [([4, 1], "length 4"), ([3, -1], "length -1")],
        HEADS,
        opset=24,
    ),
    Case(
        "MultiHeadAttention",
        "int32[2]",
        '[n] y = com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, v, "", a)',
        [3, 1],
        [([3, 4], "length 4")],
        HEADS,
    ),
    Case(
        "GroupQueryAttention",
        "int32[1]",
        """[n] y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
            (x, x, x, past, past, a, total)""",
        [4],
        [([5], "length 6"), ([-1], "length 0")],
        {"x": normal(1, 1, 8), "past": normal(1, 1, 4, 8), "total": np.int32(5)},
    ),
    Case(
        "EmbedLayerNormalization",
        "int32[1, k]",
        '[n] y, z = com.microsoft.EmbedLayerNormalization (a, "", w, places, "", scale, scale)',
        [[3, 0]],
        [([[4]], "token 4"), ([[-1]], "token -1"), ([[0, 0, 0]], "position 2")],
        {"w": TABLE, "places": normal(2, 3), "scale": normal(3)},
    ),
    Case(
        "Div",
        "int64[3]",
        "[n] y = Div (w, a)",
        [-1, 2, 7],
        [([1, 0, 1], "division by zero")],
        {"w": np.array([5, 6, 7])},
    ),
    Case(
        "Mod",
        "uint8",
        "[n] y = Mod (w, a)",
        4,
        [(0, "division by zero")],
        {"w": np.uint8([5, 6, 7])},
    ),
    Case(
        "Div by a size",
        "float[k]",
        "k = Size (a)  [n] y = Div (w, k)",
        [1, 1],
        [([], "division by zero.* k = 0")],
        {"w": np.array([5, 6, 7])},
    ),
    Case(
        "Pow",
        "int64[2]",
        "[n] y = Pow (a, w)",
        [0, 1],
        [([1, 0], "power -1")],
        {"w": np.array([2, -1])},
    ),
    Case("ReduceMean", "int32[k]", "[n] y = ReduceMean (a)", [3], [([], "k = 0")]),
    Case("ArgMax", "float[k]", "[n] y = ArgMax (a)", [3], [([], "must have elements.* k = 0")]),
    Case(
        "Slice",
        "int64[1]",
        "[n] y = Slice (w, zero, end, zero, a)",
        [2],
        [([0], "step is 0")],
        {"w": TABLE, "zero": np.array([0]), "end": np.array([4])},
    ),
    Case(
        "Range",
        "int64",
        "[n] y = Range (start, end, a)",
        -2,
        [(0, "delta must not be 0")],
        {"start": np.int64(5), "end": np.int64(0)},
    ),
    Case(
        "Range of floats",
        "float",
        "[n] y = Range (start, end, a)",
        -2,
        [(0, "delta must not be 0"), (np.nan, "nan elements")],
        {"start": np.float32(5), "end": np.float32(0)},
    ),
    Case(
        "Pad",
        "int64[2]",
        '[n] y = Pad <mode = "edge"> (w, a)',
        [0, 2],
        [([-3, 2], "leave 0 elements")],
        {"w": normal(3)},
    ),
    Case(
        "Resize",
        "float[1]",
        '[n] y = Resize (w, "", a)',
        [2],
        [([0], "scale is 0"), ([np.nan], "scale is nan")],
        {"w": normal(3)},
    ),
    Case(
        "SplitToSequence",
        "int64[2]",
        "[n] parts = SplitToSequence (w, a)  y = ConcatFromSequence <axis = 0> (parts)",
        [1, 3],
        [([1, 2], "add up to 3")],
        {"w": TABLE},
    ),
    Case("Cast", "float[2]", "[n] y = Cast <to = 2> (a)", [0, 255], [([0, np.nan], "nan is no")]),
    Case(
        "Bernoulli",
        "float[2]",
        "[n] y = Bernoulli (a)",
        [0, 1],
        [([0, 1.5], "probability 1.5")],
        has_reference=False,
    ),
    Case(
        "Dropout",
        "float",
        "[n] y = Dropout (w, a, trains)",
        0,
        [(1, "ratio 1")],
        {"w": TABLE, "trains": np.array(True)},
    ),
    Case(
        "Multinomial",
        "float[1, 2]",
        "[n] y = Multinomial (a)",
        [[-np.inf, 0]],
        [([[0, np.nan]], "is nan"), ([[-np.inf, -np.inf]], "is -inf")],
    ),
]


def build(model, target, **options):
    return api.compile(model, target="host" if target else None, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_faulty_value_is_named_with_its_node(case, target):
    source, dtype = case.model()
    model, valid = build(source, target), np.array(case.valid, dtype)
    expected = reference(source, [valid])[0] if case.has_reference else valid
    for values, message in case.faulty:
        with pytest.raises(api.Error, match=f'node "n": .*{message}'):
            model(np.array(values, dtype))
        np.testing.assert_allclose(model(valid), expected, rtol=1e-4, atol=1e-5)


# A node whose operands are constants, and its fault.
CONSTANT = [
    ("[n] p = Gather (x, nine)", "index 9"),
    ("[n] p = GatherElements (x, nine)", "index 9"),
    ("[n] p = ScatterElements (x, nine, half)", "index 9"),
    ("[n] q = Div (nine, zero)  p = Cast <to = 1> (q)", "division by zero"),
    ("[n] p = Slice (x, zero, nine, zero, zero)", "step is 0"),
    ("[n] p = Range (point, origin, origin)", "delta must not be 0"),
    ("[n] q = ArgMax (none)  p = Cast <to = 1> (q)", "must have elements"),
]
CONSTANTS = {
    "nine": np.array([9]),
    "zero": np.array([0]),
    "half": np.float32([0.5]),
    "point": np.float32(1),
    "origin": np.float32(0),
    "none": np.float32([]),
}


@pytest.mark.parametrize(("node", "message"), CONSTANT)
def test_a_constant_fault_fails_the_compile_only_if_it_surely_runs(node, message, target):
    with pytest.raises(api.Error, match=f'node "n".*{message}'):
        build(parse(f"g (float[3] x) => (p) {{ {node} }}", **CONSTANTS), target)

    text = f"""g (float[3] x, bool flag) => (y) {{
        [choose] y = If (flag) <then_branch = a () => (p) {{ {node} }},
                                else_branch = b () => (r) {{ r = Neg (x) }}> }}"""
    model, x = build(parse(text, **CONSTANTS), target), normal(3)
    with pytest.raises(api.Error, match=f'node "choose": inner node "n": .*{message}'):
        model(x, True)
    np.testing.assert_array_equal(model(x, False), -x)


def test_a_fault_ends_a_loop_that_would_not_end(target):
    """It follows links until one is 0, and the clamped last link leads to itself."""
    text = """g (int64[3] links, int64 start) => (y) {
        [walk] y = Loop ("", yes, start) <body = b (int64 i, bool go, int64 at) => (more, next) {
            [n] next = Gather (links, at)
            more = Greater (next, zero) }> }"""
    model = build(parse(text, yes=np.array(True), zero=np.int64(0)), target)
    with pytest.raises(api.Error, match='node "walk": inner node "n": the index 7'):
        model([0, 2, 7], 1)
    assert model([0, 2, 0], 1) == 0


def test_the_cause_is_named_and_not_its_effect(target):
    text = """g (int64[2] a) => (y) {
        [first] b = Gather (w, a)  [second] c = Div (a, b)  [third] y = Gather (w, c) }"""
    with pytest.raises(api.Error, match='node "first": the index 5'):
        build(parse(text, w=np.array([1, 1])), target)([0, 5])


def test_a_node_s_name_stays_text(target):
    model = parse("g (int64[1] a) => (y) { y = Gather (w, a) }", w=TABLE)
    model.graph.node[0].name = '{value}"{'
    with pytest.raises(api.Error, match=r'node "\{value\}\\"\{": the index 4'):
        build(model, target)([4])


@pytest.mark.parametrize("precision", ["", "f16"])
def test_padding_and_the_tails_of_tiles_raise_no_alarm(precision, target):
    """What is not there loads as 0, which is no divisor, and an index of -9 here."""
    text = """g (int64[k] a, int64[m] b) => (padded, joined, total, product) {
        q = Div (a, a)  at = Sub (b, nine)  rows = Gather (w, at)
        padded = Pad (q, pads)
        joined = Concat <axis = 0> (w, rows)
        total = ReduceSum (q)
        product = MatMul (rows, v) }"""
    weights = {
        "w": normal(4, 24),
        "v": normal(24, 40),
        "nine": np.int64(9),
        "pads": np.array([3, 2]),
    }
    source = parse(text, **weights)
    model = build(source, target, precision=precision)
    for k, m in [(1, 1), (37, 5), (0, 131), (1001, 0)]:
        inputs = [np.arange(k) + 1, np.arange(m) % 4 + 9]
        for result, expected in zip(model(*inputs), reference(source, inputs), strict=True):
            np.testing.assert_allclose(result, expected, atol=0.03 if precision else 1e-4)


def test_dividing_nothing_by_zero_is_no_fault(target):
    text = """g (int64[k] a, int64 by) => (y, z) {
        q = Div (a, by)  y = ReduceSum (q)  k = Size (a)  z = Div (a, k) }"""
    total, shares = build(parse(text), target)(np.zeros(0, int), 0)
    assert (total.tolist(), shares.tolist()) == ([0], [])


def test_a_model_may_itself_set_aside_what_no_integer_holds(target):
    """As T5 buckets distances: the logarithm of 0 is cast, and then not chosen."""
    text = """g (float[3] a) => (y) {
        far = Log (a)  bucket = Cast <to = 7> (far)  near = Less (a, one)
        at = Where (near, zero, bucket)  y = Gather (w, at) }"""
    model = build(parse(text, w=TABLE, one=np.float32(1), zero=np.int64(0)), target)
    np.testing.assert_array_equal(model([0.0, -1.0, 8.0]), TABLE[[0, 0, 2]])


@pytest.mark.parametrize(
    ("indices", "flags", "checks"),
    [
        ("at = Identity (a)", [], 1),
        ("k = Size (a)  at = Range (zero, k, one)", [], 1),
        ("k = Size (a)  at = Range (zero, k, one)", ["--dim", "k=1..4"], 0),
        ("k = Size (a)  at = Range (zero, k, one)", ["--dim", "k=1..5"], 1),
        ("at = Clip (a, zero, three)", [], 0),
        ("at = Mod (a, three)", [], 0),
        ("at = ArgMax <axis = 1, keepdims = 0> (x)", F16, 0),
    ],
)
def test_what_is_proved_has_no_check(indices, flags, checks, tmp_path):
    text = f"g (int64[k] a, float[k, 4] x) => (y) {{ {indices}  y = Gather (w, at) }}"
    numbers = {"zero": np.int64(0), "one": np.int64(1), "three": np.int64(3)}
    onnx.save(parse(text, w=TABLE, **numbers), tmp_path / "m.onnx")
    graph = onnxc(tmp_path / "m.onnx", "--emit", "graph", *HOST, *flags).stdout
    assert graph.count("graph.check") == checks


def test_a_range_of_floats_from_sizes_needs_no_wait(tmp_path):
    text = """g (float[k] a) => (y) {
        k = Size (a)  end = Cast <to = 1> (k)  y = Range (zero, end, one) }"""
    onnx.save(parse(text, zero=np.float32(0), one=np.float32(1)), tmp_path / "m.onnx")
    assert "waits" not in onnxc(tmp_path / "m.onnx", "--emit", "calls", *HOST).stdout


@pytest.mark.parametrize("batch", [1, 64])
def test_a_check_adds_no_call_and_keeps_equal_gathers_one(batch, tmp_path):
    text = f"""g (int64[{batch}, k] a) => (y) {{
        e = Gather (w, a)  again = Gather (w, a)  sum = Add (e, again)
        y = LayerNormalization (sum, scale) }}"""
    onnx.save(parse(text, w=normal(50, 768), scale=normal(768)), tmp_path / "m.onnx")
    kernels = onnxc(tmp_path / "m.onnx", "--emit", "kernels", "--target", "sm_90", *F16).stdout
    assert (kernels.count("plan.launch"), kernels.count("kernel.check")) == (1, 1)


@pytest.mark.parametrize(
    ("node", "points"),
    [
        ('GridSample <padding_mode = "border"> (x, a)', [[[[0, np.nan], [0.5, 0]]]]),
        ('GridSample <mode = "nearest"> (x, a)', [[[[np.nan, 0], [0.5, 0]]]]),
        ("RoiAlign <sampling_ratio = 2> (x, a, images)", [[0, np.nan, 2, 2], [0, 1, 2, 2]]),
    ],
)
def test_a_coordinate_that_is_no_number_gives_none(node, points, target, tmp_path):
    a = np.float32(points)
    text = f"g (float{list(a.shape)} a) => (y) {{ y = {node} }}"
    model = parse(text, x=np.ones((1, 1, 4, 4), np.float32), images=np.int64([0, 0]))
    np.testing.assert_allclose(results(model, [a], tmp_path, *target)[0].ravel(), [np.nan, 1])
