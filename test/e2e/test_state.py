"""State in place: --alias on caches that are not a Concat."""

import re

import numpy as np
import onnx
import onnxc
import pytest
import support
from contrib import softmax
from support import F16, HOST, calls, normal, parse, reference
from test_decoder_operators import grouped as small_grouped
from test_decoder_operators import one_by_one, paged, pages

WIDTHS = [256, 128, 128]
HALF = {"precision": "f16", "io": "f16"}
PRECISIONS = pytest.mark.parametrize("options", [{}, HALF, {"precision": "f16"}], ids=str)


class Stateful:
    """Runs a model whose state stays in its buffers from one step to the next."""

    def __init__(self, model, on_host, alias="auto", **options):
        options = {"target": "host" if on_host else None, **options}
        self.model = onnxc.compile(model, alias=alias, **options)
        self.pairs = {
            number: port.shared_with
            for number, port in enumerate(self.model.outputs)
            if port.shared_with is not None
        }
        self.tolerance = 1e-2 if len(options) > 1 else 1e-5
        self.held = {}

    def step(self, inputs):
        """State is taken from the first step's inputs."""
        ports, out = self.model.inputs, []
        given = [
            self.model.to_device(x.astype(p.dtype)) for x, p in zip(inputs, ports, strict=True)
        ]
        for port in self.model.outputs:
            if (source := port.shared_with) is not None:
                given[source] = self.held.setdefault(source, given[source])
            out.append(None if source is None else given[source])
        named = {port.name: x for port, x in zip(ports, given, strict=True)}
        results = [x.numpy() for x in self.model.run(named, out).values()]
        self.model.check()
        return results

    def close(self, got, wanted):
        np.testing.assert_allclose(got, wanted, rtol=self.tolerance, atol=self.tolerance)

    def follow(self, model, steps):
        """Each step must give ONNX Runtime's outputs, which is fed its own state."""
        state = {}
        for inputs in steps:
            inputs = [state.get(number, x) for number, x in enumerate(inputs)]
            wanted = reference(model, inputs)
            for got, expected in zip(self.step(inputs), wanted, strict=True):
                self.close(got, expected)
            state = {source: wanted[number] for number, source in self.pairs.items()}


def grouped(attributes="", room="p"):
    text = f"""g (float[n, s, 256] q, float[n, s, 128] k, float[n, s, 128] v,
        float[n, 2, {room}, 64] old_k, float[n, 2, {room}, 64] old_v, int32[n] last, int32 total)
        => (y, all_k, all_v) {{
      y, all_k, all_v = com.microsoft.GroupQueryAttention
          <num_heads = 4, kv_num_heads = 2, do_rotary = 1{attributes}>
          (q, k, v, old_k, old_v, last, total, cosines, sines) }}"""
    return parse(text, cosines=np.cos(normal(3000, 32)), sines=np.sin(normal(3000, 32)))


def serve(model, stateful, room, pasts, counts):
    """Each row must get what it would alone. The unused part of the caches is NaN."""
    caches = np.full((2, len(pasts), 2, room, 64), np.nan, "f4")
    for row, past in enumerate(pasts):
        caches[:, row, :, :past] = normal(2, 2, past, 64, seed=row)
    for fresh in counts:
        new = [normal(len(pasts), fresh, w, seed=pasts[0] + w + i) for i, w in enumerate(WIDTHS)]
        ends = np.int32(pasts) + fresh
        y, *held = stateful.step([*new, *caches, ends - 1, ends.max()])
        for row, (past, end) in enumerate(zip(pasts, ends, strict=True)):
            own = [x[row : row + 1] for x in new] + [c[row : row + 1, :, :past] for c in caches]
            wanted, *grown = reference(model, [*own, end[None] - 1, np.array(end)])
            caches[:, row, :, :end] = np.concatenate(grown)
            stateful.close(y[row], wanted[0])
        stateful.close(held, caches)
        pasts = ends


@PRECISIONS
def test_rows_of_different_lengths_share_a_step(options, target):
    stateful = Stateful(grouped(), target, **options)
    serve(grouped(), stateful, 700, [0, 31, 255, 600], [1, 1, 70, 1])


@pytest.mark.parametrize("room", [64, 2500])
def test_a_cache_of_fixed_length_fills_up(room, target):
    stateful = Stateful(grouped(room=room), target, dims={"s": 1, "n": 3}, **HALF)
    serve(grouped(), stateful, room, [room - 2, 1, room // 3], [1, 1])


@pytest.mark.parametrize("attribute", ["local_window_size = 5", "softcap = 2.0"])
def test_windows_and_capped_scores(attribute, target):
    model = grouped(f", {attribute}")
    serve(model, Stateful(model, target, **HALF), 40, [3, 20], [1, 4])


@pytest.mark.parametrize("attribute", ["softcap = 50.0", "smooth_softmax = 1"])
def test_a_step_with_a_cap_or_a_sink_is_one_call(attribute, tmp_path):
    onnx.save(grouped(f", {attribute}", room=4096), model := tmp_path / "m.onnx")
    flags = [*F16, "--io", "f16", "--alias", "auto", "--dim", "s=1", "n=1", "--target", "sm_90"]
    assert [call["rule"] for call in calls(model, tmp_path, *flags)] == ["tensor-attention"]


@pytest.mark.parametrize("options", [{}, HALF], ids=["f32", "f16"])
@pytest.mark.parametrize(("room", "pasts"), [(200, [3, 20]), (2500, [1, 2400])])
def test_each_head_has_a_sink_of_its_own(room, pasts, options, target):
    """One sink outweighs every key, and one counts for nothing."""
    model = grouped()
    model.graph.node[0].input.extend(["", "", "", "", "sinks"])
    sinks = np.float32([1.5, 7, 200, -200])
    model.graph.initializer.append(onnx.numpy_helper.from_array(sinks, "sinks"))
    serve(model, Stateful(model, target, **options), room, pasts, [1, 70])


def test_only_the_rows_own_keys_are_read(tmp_path):
    onnx.save(grouped(room=4096), model := tmp_path / "m.onnx")
    flags = [*F16, "--io", "f16", "--alias", "auto", "--dim", "s=1", "n=1", "--target", "sm_90"]
    schedule = support.onnxc(model, "--emit", "schedule", *flags).stdout
    assert "band 0 to" in schedule
    assert len(re.findall(r"tile.load appended \d+ from", schedule)) == 2
    assert [call["rule"] for call in calls(model, tmp_path, *flags)] == ["tensor-attention"]


@pytest.mark.parametrize("sm", ["host:sm_75", "host:sm_86"])
def test_attention_updates_its_cache_on_other_gpus(sm):
    stateful = Stateful(grouped(), True, dims={"s": 1, "n": 2}, target=sm, **HALF)
    serve(grouped(), stateful, 300, [0, 270], [1, 1])


def test_many_rows_stream_their_keys(target):
    stateful = Stateful(grouped(), target, dims={"s": 1, "n": 67}, **HALF)
    serve(grouped(), stateful, 600, list(range(0, 600, 9)), [1])


def two_layers():
    """Its lengths come from a mask, as in a model of onnxruntime-genai's builder."""
    layers = "".join(
        f"""p{i} = MatMul (x{i}, w{i})
          x{i + 1}, all_k{i}, all_v{i} = com.microsoft.GroupQueryAttention
          <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
          (p{i}, , , k{i}, v{i}, last, total, cosines, sines) """
        for i in (0, 1)
    )
    caches = ", ".join(f"float[n, 2, p, 64] {name}" for name in ("k0", "v0", "k1", "v1"))
    text = f"""g (float[n, s, 256] x0, int32[n, t] mask, {caches})
        => (x2, all_k0, all_v0, all_k1, all_v1) {{
      count = ReduceSum <keepdims = 0> (mask, axis) last = Sub (count, one)
      total = ReduceMax <keepdims = 0> (count) {layers} }}"""
    weights = {f"w{i}": normal(256, 512, seed=i, scale=0.05) for i in (0, 1)}
    tables = {"cosines": np.cos(normal(64, 32)), "sines": np.sin(normal(64, 32))}
    return parse(text, axis=np.array([1]), one=np.array(1, "i4"), **weights, **tables)


def test_a_step_has_kernels_of_its_own(target):
    stateful = Stateful(two_layers(), target, **HALF)
    for users in (1, 3, 8, 9):
        stateful.held.clear()
        steps = [
            [
                normal(users, fresh, 256, seed=end),
                np.tile(np.arange(9) < end, (users, 1)).astype("i4"),
            ]
            + [np.zeros((users, 2, 9, 64), "f4")] * 4
            for fresh, end in [(5, 5), (1, 6), (1, 7)]
        ]
        stateful.follow(two_layers(), steps)


def test_a_step_folds_its_update_and_reads_its_lengths_early(tmp_path):
    onnx.save(two_layers(), model := tmp_path / "m.onnx")
    flags = [model, *F16, "--io", "f16", "--alias", "auto", "--target", "sm_90", "--emit"]
    _, *steps = support.onnxc(*flags, "calls").stdout.split("instead, in a step with ")
    assert [step.split(":")[0] for step in steps] == ["n=1, s=1", "n<=8, s=1", "s=1"]
    for step in steps:
        kinds = re.findall(r"kernel ([a-z]+)_", step)
        assert kinds[-3:] == ["attention", "matmul", "attention"]
        assert "scatter" not in kinds
    kernels = support.onnxc(*flags, "kernels").stdout.split("// -----")[1]
    first, second = re.findall(r"kernel.def @attention.*", kernels)
    assert "<read i64" in first
    assert "<read i64" not in second


@pytest.mark.parametrize("options", [{}, HALF], ids=str)
def test_a_length_past_the_cache_is_a_fault_and_writes_nothing(options, target):
    stateful = Stateful(grouped(), target, **options)
    caches = normal(2, 1, 2, 8, 64).astype("f2")
    new = [normal(1, 1, width) for width in WIDTHS]
    with pytest.raises(onnxc.Error, match="sequence length 9"):
        stateful.step([*new, *caches, np.int32([8]), np.int32(9)])
    np.testing.assert_array_equal([x.numpy() for x in stateful.held.values()], caches)


def test_pages_are_written_in_place(target):
    inputs, stateful = pages(), Stateful(paged(), target)
    wanted = one_by_one(small_grouped("scale = 0.25"))(*inputs)
    assert stateful.pairs == {1: 3, 2: 4}
    for got, expected in zip(stateful.step(inputs), wanted, strict=True):
        stateful.close(got, expected)


def test_one_token_finds_its_page(target):
    *new, old_k, old_v, _, past, table = pages()
    stateful, wanted = Stateful(paged(), target, **HALF), one_by_one(small_grouped("scale = 0.25"))
    for row, starts in enumerate(np.triu(np.ones((4, 5), "i4"), 1)):
        inputs = [*(x[row : row + 1] for x in new), old_k, old_v, starts, past, table]
        expected = wanted(*inputs)
        for got, each in zip(stateful.step(inputs), expected, strict=True):
            stateful.close(got, each)
        old_k, old_v = expected[1:]


@pytest.mark.parametrize(("width", "users"), [(64, 1), (96, 1), (40, 3)])
def test_long_rows_of_scattered_pages(width, users, target):
    cache = f"float[b, size, 2, {width}]"
    model = parse(f"""g (float[{users}, {4 * width}] q, float[{users}, {2 * width}] k,
        float[{users}, {2 * width}] v, {cache} old_k, {cache} old_v, int32[m] starts, int32[n] past,
        int32[n, w] table) => (y, all_k, all_v) {{
      y, all_k, all_v = com.microsoft.PagedAttention <num_heads = 4, kv_num_heads = 2>
          (q, k, v, old_k, old_v, starts, past, table) }}""")
    stateful, caches = Stateful(model, target, **HALF), normal(2, 200, 16, 2, width)
    for length, count in [(1, 4), (37, 4), (300, 20), (700, 60)]:
        table = np.random.default_rng(length).permutation(200)[: users * count].reshape(users, -1)
        if length == 300:
            # A ring of pages shows the new row at an earlier place too.
            table[:, 2] = table[:, (length - 1) // 16]
        q, *new = (
            normal(users, heads, width, seed=length + i) for i, heads in enumerate([4, 2, 2])
        )
        at = np.arange(length)
        inputs = [x.reshape(users, -1) for x in (4 * q, *new)]
        places = [np.arange(users + 1), np.full(users, length - 1), table]
        y, *_ = stateful.step([*inputs, *caches, *places])
        caches[:, table[:, at[-1] // 16], at[-1] % 16] = new
        k, v = caches[:, table[:, at // 16], at % 16].repeat(2, axis=3)
        weights = softmax(np.einsum("uhf,ukhf->uhk", 4 * q, k) / width**0.5)
        stateful.close(y, np.einsum("uhk,ukhf->uhf", weights, v).reshape(users, -1))


UPDATES = {
    "TensorScatter": "at = Slice (places, zero, one) starts = Expand (at, two) "
    "{all} = TensorScatter ({old}, {new}, starts)",
    "ScatterND": "rows = Unsqueeze (places, one) "
    "a = Transpose <perm = [2, 1, 0, 3]> ({old}) b = Transpose <perm = [2, 1, 0, 3]> ({new}) "
    "c = ScatterND (a, rows, b) {all} = Transpose <perm = [2, 1, 0, 3]> (c)",
    "ScatterElements": "rows = Unsqueeze (places, one) shape = Shape ({new}) "
    "at = Expand (rows, shape) {all} = ScatterElements <axis = 2> ({old}, at, {new})",
}


def static_cache(update):
    """As transformers exports one: a mask with a finite fill hides what is not there yet."""
    text = f"""g (float[2, 2, s, 64] q, float[2, 2, s, 64] k, float[2, 2, 300, 64] old,
        int64[s] places) => (y, all) {{
      {UPDATES[update].format(all="all", old="old", new="k")}
      column = Unsqueeze (places, one) open = LessOrEqual (keys, column)
      bias = Where (open, nothing, fill) turned = Transpose <perm = [0, 1, 3, 2]> (all)
      products = MatMul (q, turned) scaled = Mul (products, eighth) scores = Add (scaled, bias)
      weights = Softmax (scores) y = MatMul (weights, all) }}"""
    integers = {"zero": [0], "one": [1], "two": [2], "keys": range(300)}
    floats = {"nothing": 0, "fill": np.finfo("f4").min, "eighth": 0.125}
    weights = {name: np.array(x, "i8") for name, x in integers.items()}
    return parse(text, 24, **weights, **{name: np.array(x, "f4") for name, x in floats.items()})


@PRECISIONS
@pytest.mark.parametrize("update", UPDATES)
def test_a_static_cache(update, options, target):
    model, steps = static_cache(update), []
    for first, count in [(0, 70), (70, 1), (71, 1), (297, 3)]:
        new = [normal(2, 2, count, 64, seed=first + seed) for seed in (0, 1)]
        steps.append([*new, normal(2, 2, 300, 64), np.arange(first, first + count)])
    stateful = Stateful(model, target, **options)
    assert stateful.pairs == {1: 2}
    stateful.follow(model, steps)


@pytest.mark.parametrize("update", UPDATES)
def test_a_static_cache_is_neither_copied_nor_read_whole(update, tmp_path):
    onnx.save(static_cache(update), model := tmp_path / "m.onnx")
    flags = [*HOST, *F16, "--io", "f16", "--alias", "auto", "--dim", "s=1"]
    assert " lengths " in support.onnxc(model, "--emit", "graph", *flags).stdout
    assert max(call["bytes"] for call in calls(model, tmp_path, *flags)[:-1]) < 300 * 64


@pytest.mark.parametrize("update", ["TensorScatter", "ScatterElements"])
@pytest.mark.parametrize(("on", "precision"), [("host", "f16"), ("host:sm_75", "bf16")])
def test_a_new_row_may_lie_among_the_old(update, on, precision, tmp_path):
    keys = UPDATES[update].format(all="all_k", old="old_k", new="k")
    values = keys[keys.index("all_k") :].replace("_k", "_v").replace(" k", " v")
    model = parse(
        f"""g (float[2, 4, 1, 64] q, float[2, 2, 1, 64] k, float[2, 2, 1, 64] v, int64[1] places,
            float[2, 2, 300, 64] old_k, float[2, 2, 300, 64] old_v) => (y, all_k, all_v) {{
          {keys} {values} y = Attention (q, all_k, all_v) }}""",
        24,
        **{name: np.array([x]) for name, x in {"zero": 0, "one": 1, "two": 2}.items()},
    )
    onnx.save(model, tmp_path / "m.onnx")
    flags = ["--target", on, "--precision", precision, "--io", precision, "--alias", "auto"]
    assert "scatter" not in support.onnxc(tmp_path / "m.onnx", *flags, "--emit", "calls").stdout
    stateful = Stateful(model, True, target=on, precision=precision, io=precision)
    stateful.tolerance = 1e-2 if precision == "f16" else 3e-2
    old = list(normal(2, 2, 2, 300, 64))
    new = [[normal(2, h, 1, 64, seed=at + i) for i, h in enumerate([4, 2, 2])] for at in range(3)]
    steps = [[*x, np.array([at]), *old] for x, at in zip(new, [0, 299, 130], strict=True)]
    stateful.follow(model, steps)


def test_heads_are_not_repeated_behind_a_scale_of_the_transposed_keys(tmp_path):
    """As PyTorch exports its attention with fewer key heads than query heads."""
    text = """g (float[1, 4, s, 64] q, float[1, 2, 300, 64] k) => (y) {
      a = Unsqueeze (k, two) b = Expand (a, wide) all = Reshape (b, heads)
      turned = Transpose <perm = [0, 1, 3, 2]> (all) scaled = Mul (turned, eighth)
      scores = MatMul (q, scaled) weights = Softmax (scores) y = MatMul (weights, all) }"""
    shapes = {"two": [2], "wide": [1, 2, 2, 300, 64], "heads": [1, 4, 300, 64]}
    weights = {name: np.array(x) for name, x in shapes.items()}
    onnx.save(parse(text, eighth=np.array(0.125, "f4"), **weights), tmp_path / "m.onnx")
    assert len(calls(tmp_path / "m.onnx", tmp_path, *HOST, *F16, "--io", "f16")) == 1


@pytest.mark.parametrize("width", [20, 64])
def test_no_key_past_a_padded_length_is_read(width, target):
    text = f"""g (float[1, 2, 400, {width}] old, float[1, 2, 1, {width}] x, int64[1] at, int64[1] n)
        => (y, all) {{ all = TensorScatter (old, x, at) y = Attention (x, all, all, , , , n) }}"""
    inputs = [normal(1, 2, 400, width), normal(1, 2, 1, width), np.array([5]), np.array([6])]
    wanted = reference(parse(text, 24), inputs)[0]
    inputs[0][:, :, 6:] = np.nan
    stateful = Stateful(parse(text, 24), target)
    stateful.close(stateful.step(inputs)[0], wanted)


@pytest.mark.parametrize("dtype", ["float", "int32"])
def test_the_last_of_two_updates_wins(dtype, target):
    model = parse(f"""g ({dtype}[5, 3] old, int64[n, 1] at, {dtype}[n, 3] new) => (all) {{
      all = ScatterND (old, at, new) }}""")
    old, new = (np.arange(n * 3).reshape(n, 3).astype(dtype[0] + "4") for n in (5, 600))
    at = np.arange(600)[:, None] % 4 - 2
    Stateful(model, target).follow(model, [[old, at, new], [old, at[:0], new[:0]]])


def test_a_circular_cache_wraps(target):
    model = parse(
        """g (float[2, 5, 3] old, float[2, 2, 3] new, int64[2] at) => (all) {
          all = TensorScatter <mode = "circular"> (old, new, at) }""",
        24,
    )
    steps = [[normal(2, 5, 3), normal(2, 2, 3, seed=n), np.array([n, 2 * n])] for n in (0, 4, 7)]
    Stateful(model, target).follow(model, steps)


STREAMING = parse(
    """g (float[1, 32, n] x, float[1, 32, 6] context, float[1, 32] hidden) => (y, kept, next) {
      all = Concat <axis = 2> (context, x) kept = Slice (all, start, end, axis)
      c = Conv (all, w) mean = ReduceMean <keepdims = 0> (c, axis) h = MatMul (hidden, u)
      sum = Add (h, mean) next = Tanh (sum) gate = Unsqueeze (hidden, axis) y = Mul (c, gate) }""",
    **{name: np.array([x]) for name, x in {"start": -6, "end": 2**63 - 1, "axis": 2}.items()},
    w=normal(32, 32, 7, scale=0.05),
    u=normal(32, 32, scale=0.1),
)


@PRECISIONS
def test_shifting_and_recurrent_state(options, target):
    stateful = Stateful(STREAMING, target, ["auto", "next=hidden"], **options)
    assert stateful.pairs == {1: 1, 2: 2}
    state = [normal(1, 32, 6), normal(1, 32)]
    stateful.follow(STREAMING, [[normal(1, 32, n), *state] for n in (1, 2, 40, 3)])


def test_shapes_that_may_differ_are_checked_at_each_run(target):
    model = parse("g (float[n] x, float[m] old) => (new) { new = Relu (x) }")
    stateful = Stateful(model, target, "new=old")
    stateful.follow(model, [[normal(3), normal(3)]])
    with pytest.raises(onnxc.Error, match='must have the shape of the input "old"'):
        stateful.step([normal(4), normal(3)])


def test_state_that_is_read_beside_its_update_is_written_back(target):
    model = parse("""g (float[6, 4] old, float[6, 4] other, int64[1, 1] at, float[1, 4] new)
        => (all, swapped, y) {
      all = ScatterND (old, at, new) swapped = Identity (old) y = Sub (all, other) }""")
    stateful = Stateful(model, target, {"all": "old", "swapped": "other"})
    state = [normal(6, 4), normal(6, 4, seed=1)]
    stateful.follow(model, [[*state, np.array([[n]]), normal(1, 4, seed=n)] for n in (1, 4, 1)])


@pytest.mark.parametrize(
    ("alias", "cause"),
    [("auto", "name each pair"), ("m=n", "scalar"), ("y=i", "the input's int64")],
)
def test_what_cannot_share_a_buffer_is_refused(alias, cause):
    model = parse("g (float[3] x, float n, int64[3] i) => (y, m) { y = Identity (x) m = Neg (n) }")
    with pytest.raises(onnxc.Error, match=cause):
        onnxc.compile(model, target="host", alias=alias)


@pytest.mark.parametrize("pairs", [["kept=context,next=hidden"], ["kept=context", "next=hidden"]])
def test_one_flag_takes_several_pairs(pairs, tmp_path):
    onnx.save(STREAMING, model := tmp_path / "m.onnx")
    support.onnxc("--alias", *pairs, model, "-o", tmp_path / "m.bin", *HOST)
    listing = support.onnxc("inspect", tmp_path / "m.bin").stdout
    assert 'in the buffer of "context"' in listing
    assert 'in the buffer of "hidden"' in listing
    with pytest.raises(onnxc.Error, match="to_device"):
        inputs = {"x": normal(1, 32, 2), "context": normal(1, 32, 6), "hidden": normal(1, 32)}
        onnxc.load(tmp_path / "m.bin").run(inputs, [None] * 3)
