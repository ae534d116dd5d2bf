"""Sorts, scans, transforms and recurrent layers, around each size that changes a kernel."""

import json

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
    results,
    write_folder,
)

TYPES = {"f2": "float16", "f4": "float", "f8": "double", "i1": "int8", "u1": "uint8"}
TYPES |= {"i4": "int32", "u4": "uint32", "i8": "int64", "u8": "uint64"}


def declared(dtype, shape):
    return f"{TYPES[dtype]}[{', '.join(map(str, shape))}]"


def with_ties(dtype, *shape):
    """Many values repeat, and the type's extremes are among them."""
    rng = np.random.default_rng(shape)
    if dtype[0] == "f":
        extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
        pool = np.array([*extremes, *rng.standard_normal(400)], dtype)
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = np.append(rng.integers(least, most, 400, dtype), np.array([least, most], dtype))
    return rng.choice(pool, shape)


def top_k(x, k, axis, largest):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    return [np.take_along_axis(x, order, axis), order]


@pytest.mark.parametrize(
    ("dtype", "shape", "k", "axis", "largest"),
    [
        ("f4", (70, 5), 3, 1, 1),
        ("f2", (7, 64), 8, 1, 1),
        ("f4", (5, 17), 16, 1, 0),
        ("f8", (3, 300), 5, 1, 1),
        ("u8", (2, 40, 3), 16, 1, 0),
        ("f2", (3, 100, 2), 100, 1, 0),
        ("f4", (2, 1000), 128, 1, 1),
        ("f4", (2, 4100), 10, 1, 0),
        ("f4", (1, 33000), 50, 1, 1),
        ("f8", (2, 4500), 7, 1, 1),
        ("i8", (1, 2100), 2100, 1, 1),
        ("u8", (1, 300), 200, 1, 0),
        ("i1", (1, 17000), 300, 1, 1),
        ("u4", (2049, 1), 2049, 0, 0),
    ],
)
def test_top_k_is_stable_and_ranks_nan_highest(dtype, shape, k, axis, largest, target, tmp_path):
    text = f"""g ({declared(dtype, shape)} x) => (y, at) {{
        y, at = TopK <axis = {axis}, largest = {largest}> (x, k) }}"""
    x = with_ties(dtype, *shape)
    got = results(parse(text, k=np.array([k])), [x], tmp_path, *target)
    for actual, expected in zip(got, top_k(x, k, axis, largest), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_top_k_of_any_length_and_any_k(target, tmp_path):
    text = """g (float[m, n] x, int64[1] k) => (y, at, few, places) {
        y, at = TopK (x, k) few, places = TopK (x, three) }"""
    sets = []
    for rows, length, k in [(3, 3, 0), (0, 9, 2), (2, 2049, 2049), (1, 17000, 2500)]:
        # In order, the best are all in one span.
        x = np.sort(normal(rows, length).round(2))
        sets.append(([x, np.array([k])], top_k(x, k, 1, True) + top_k(x, 3, 1, True)))
    check_folder(write_folder(tmp_path, parse(text, three=np.array([3])), sets), tmp_path, *target)


def running(x, axis, exclusive, reverse):
    x = np.flip(x, axis) if reverse else x
    sums = np.cumsum(x, axis, x.dtype) - (x if exclusive else 0)
    return np.flip(sums, axis) if reverse else sums


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "exclusive", "reverse"),
    [
        ("f4", (37, 17), 1, 0, 0),
        ("f4", (3, 131), 1, 1, 1),
        ("f8", (2, 5001), 1, 0, 1),
        ("i4", (1, 12289), 1, 1, 0),
        ("i8", (2, 100, 35), 1, 0, 0),
        ("u4", (8200, 3), 0, 0, 0),
        ("f2", (5, 20, 2), 1, 1, 0),
    ],
)
def test_running_sums(dtype, shape, axis, exclusive, reverse, target, tmp_path):
    text = f"""g ({declared(dtype, shape)} x) => (y) {{
        y = CumSum <exclusive = {exclusive}, reverse = {reverse}> (x, axis) }}"""
    x = (
        normal(*shape, scale=3).round().astype(dtype)
        if dtype[0] == "f"
        else with_ties(dtype, *shape)
    )
    [y] = results(parse(text, axis=np.array(axis)), [x], tmp_path, *target)
    np.testing.assert_array_equal(y, running(x, axis, exclusive, reverse))


def test_running_sums_of_any_shape(target, tmp_path):
    model = parse("g (int32[a, n, c] x) => (y) { y = CumSum (x, axis) }", axis=np.array(1))
    shapes = [(2, 0, 3), (0, 5, 1), (1, 1, 1), (2, 70, 40), (1, 4096, 1), (1, 4097, 2)]
    sets = [([x], [running(x, 1, 0, 0)]) for x in (with_ties("i4", *shape) for shape in shapes)]
    check_folder(write_folder(tmp_path, model, sets), tmp_path, *target)


def test_what_is_not_finite_reaches_only_later_sums(target, tmp_path):
    text = "g (float[300] x) => (y) { y = CumSum <exclusive = 1> (x, axis) }"
    x = np.ones(300, np.float32)
    x[[130, 200]] = np.inf, np.nan
    [y] = results(parse(text, axis=np.array(0)), [x], tmp_path, *target)
    np.testing.assert_array_equal(y, np.append(0, np.cumsum(x)[:-1]))


def spectrum(x, length, inverse, onesided):
    numbers = x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)
    y = (np.fft.ifft if inverse else np.fft.fft)(numbers.astype(complex), length, axis=1)
    y = y[:, : length // 2 + 1] if onesided else y
    return np.stack([y.real, y.imag], -1)


@pytest.mark.parametrize(
    ("dtype", "shape", "length", "inverse", "onesided"),
    [
        ("f4", (7, 400, 1), 400, 0, 1),
        ("f4", (2, 100, 1), 128, 1, 0),
        ("f4", (2, 1100, 2), 7 * 11 * 13, 0, 0),
        ("f4", (1, 4096, 2), 4096, 1, 0),
        ("f4", (2, 75, 3, 1), 75, 0, 1),
        ("f4", (2, 6000, 1), 6000, 0, 1),
        ("f4", (2, 101, 2), 101, 1, 0),
        ("f4", (1, 4099, 1), 4099, 0, 1),
        ("f8", (1, 4096, 2), 4096, 0, 0),
        ("f8", (2, 34 * 3, 1), 102, 0, 0),
    ],
)
def test_fourier_transforms(dtype, shape, length, inverse, onesided, target, tmp_path):
    text = f"""g ({declared(dtype, shape)} x) => (y) {{
        y = DFT <inverse = {inverse}, onesided = {onesided}> (x, length, axis) }}"""
    x = normal(*shape).astype(dtype)
    [y] = results(parse(text, length=np.array(length), axis=np.array(1)), [x], tmp_path, *target)
    expected = spectrum(x, length, inverse, onesided)
    limit = 20 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(y, expected, rtol=0, atol=limit)


def test_fourier_transforms_of_any_length(target, tmp_path):
    model = parse("g (float[m, n, 2] x) => (y) { y = DFT (x) }")
    inputs = [normal(*shape, 2) for shape in [(2, 1), (3, 5), (0, 8), (1, 700)]]
    sets = [([x], [spectrum(x, x.shape[1], 0, 0).astype("f4")]) for x in inputs]
    check_folder(write_folder(tmp_path, model, sets), tmp_path, *target)


def test_a_spectrogram_of_any_number_of_frames(target, tmp_path):
    text = "g (float[m, n, 1] x) => (y) { y = STFT (x, step, window) }"
    window, sets = np.hanning(400).astype("f4"), []
    for x in normal(2, 1500, 1), normal(1, 400, 1):
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, 1)[:, ::160]
        y = np.fft.rfft(frames.astype("f8") * window)
        sets.append(([x], [np.stack([y.real, y.imag], -1).astype("f4")]))
    model = parse(text, step=np.array(160), window=window)
    check_folder(write_folder(tmp_path, model, sets), tmp_path, *target)


def test_running_products(target, tmp_path):
    model = parse("g (float[2, 9000] x) => (y) { y = CumProd (x, axis) }", 26, axis=np.array(1))
    x = np.where(normal(2, 9000) < 0, -1, 1).astype("f4")
    x[:, ::500] *= 2
    np.testing.assert_array_equal(results(model, [x], tmp_path, *target)[0], np.cumprod(x, 1))


def test_suppression_over_several_tiles_of_candidates(target, tmp_path):
    text = """g (float[2, n, 4] boxes, float[2, 2, n] scores) => (y, z) {
        y = NonMaxSuppression <center_point_box = 1> (boxes, scores, all, overlap)
        z = NonMaxSuppression (boxes, scores, some, overlap, least) }"""
    weights = {"all": np.array([2**40]), "some": np.array([70])}
    model = parse(text, overlap=np.float32([0.3]), least=np.float32([0.5]), **weights)
    scattered = np.abs(normal(2, 1700, 4)) * np.float32([6, 6, 1, 1])
    # Each of these overlaps only its neighbours, so each decision depends on the one before.
    chain = np.float32([[[0.4 * i, 0, 1, 1] for i in range(600)]] * 2)
    falling = np.broadcast_to(np.linspace(1, 0, 600, dtype="f4"), (2, 2, 600))
    folder_with_reference(
        tmp_path, model, [scattered, normal(2, 2, 1700).round(1)], [chain, falling]
    )
    check_folder(tmp_path, tmp_path, *target)


def layer(op, hidden, direction, batch="n"):
    gates, directions = {"LSTM": 4, "GRU": 3, "RNN": 1}[op], 1 + (direction == "bidirectional")
    states = ["h", "c"][: 1 + (op == "LSTM")]
    inputs = "".join(f", float[{directions}, {batch}, {hidden}] {name}0" for name in states)
    outputs = ", ".join(["y", *states])
    extra = {"GRU": ", linear_before_reset = 1", "RNN": ', activations = ["Relu"]'}.get(op, "")
    model = parse(
        f"""g (float[t, {batch}, 16] x, int32[{batch}] lengths{inputs}) => ({outputs}) {{
          {outputs} = {op} <hidden_size = {hidden}, direction = "{direction}"{extra}>
              (x, w, r, b, lengths, {", ".join(f"{name}0" for name in states)}) }}""",
        w=normal(directions, gates * hidden, 16, scale=0.25),
        r=normal(directions, gates * hidden, hidden, scale=hidden**-0.5),
        b=normal(directions, 2 * gates * hidden, scale=0.3),
    )

    def inputs_for(lengths):
        shape = (directions, len(lengths), hidden)
        initial = [normal(*shape, seed=seed, scale=0.5) for seed in range(len(states))]
        return [normal(max(lengths), len(lengths), 16), np.int32(lengths), *initial]

    return model, inputs_for


@pytest.mark.parametrize(
    ("op", "hidden", "direction", "flags"),
    [
        ("LSTM", 21, "bidirectional", []),
        ("LSTM", 21, "reverse", F16),
        ("GRU", 70, "bidirectional", []),
        ("GRU", 170, "forward", F16),
        ("RNN", 40, "reverse", ["--precision", "bf16"]),
        ("LSTM", 512, "forward", F16),
    ],
)
def test_a_recurrent_layer_is_one_kernel(op, hidden, direction, flags, target, tmp_path):
    model, inputs_for = layer(op, hidden, direction)
    many = [3, 1] if hidden > 200 else [5, 1, 3, 5, 2, 4, 5, 5, 1]
    folder_with_reference(tmp_path, model, inputs_for(many), inputs_for([1]))
    check_folder(tmp_path, tmp_path, *target, *flags)
    summary = json.loads(onnxc("inspect", tmp_path / "model.bin", "--json").stdout)
    assert [call.get("rule") for call in summary["calls"]].count("routine") == 1


@pytest.mark.parametrize("flags", [[], F16])
def test_without_clusters_a_block_reads_some_weights_at_each_step(flags, tmp_path):
    model, inputs_for = layer("LSTM", 176, "forward", batch=2)
    folder_with_reference(tmp_path, model, inputs_for([3, 2]))
    check_folder(tmp_path, tmp_path, "--target", "host:sm_75", *flags)
    assert "tensorize recurrent" in emitted_schedule(tmp_path, "--target", "sm_75", *flags)


def emitted_schedule(folder, *flags):
    return onnxc(folder / "model.onnx", "--emit", "schedule", *flags).stdout


def test_too_large_a_cell_is_a_loop(tmp_path):
    onnx.save(layer("LSTM", 300, "forward")[0], tmp_path / "model.onnx")
    assert "tensorize recurrent" not in emitted_schedule(tmp_path, "--target", "sm_80", *F16)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_a_layer_in_the_models_own_type(dtype, target, tmp_path):
    text = f"""g ({declared(dtype, (6, 3, 5))} x) => (y) {{
        y = RNN <hidden_size = 67> (x, w, r) }}"""
    w, r = normal(1, 67, 5).astype(dtype), normal(1, 67, 67, scale=0.1).astype(dtype)
    x, states = normal(6, 3, 5).astype(dtype), [np.zeros((3, 67))]
    for step in x.astype("f8"):
        states.append(np.tanh(step @ w[0].T + states[-1] @ r[0].T))
    [y] = results(parse(text, w=w, r=r), [x], tmp_path, *target)
    np.testing.assert_allclose(y[:, 0], states[1:], atol=20 * np.finfo(dtype).eps)


def test_a_layer_of_no_steps_keeps_its_states(target, tmp_path):
    model, inputs_for = layer("LSTM", 8, "bidirectional")
    inputs = inputs_for([0, 0])
    y, h, c = results(model, inputs, tmp_path, *target)
    assert y.shape == (0, 2, 2, 8)
    np.testing.assert_array_equal([h, c], inputs[2:])


def test_a_scan_takes_its_neighbours_in(tmp_path):
    text = "g (float[512, 512] x) => (y) { e = Exp (x) y = CumSum (e, axis) }"
    onnx.save(parse(text, axis=np.array(1)), tmp_path / "model.onnx")
    assert (
        len(calls(tmp_path / "model.onnx", tmp_path, "--target", "sm_90", *F16, "--io", "f16")) == 1
    )


def test_a_routine_has_one_schedule(tmp_path):
    model, file = tmp_path / "model.onnx", tmp_path / "model.schedule"
    onnx.save(parse("g (float[4, 99] x) => (y) { y = CumSum (x, axis) }", axis=np.array(1)), model)
    flags = ["--target", "sm_90", "--schedule", file]
    file.write_text(emitted_schedule(tmp_path, *flags[:2]))
    compile_model(model, tmp_path / "model.bin", *flags)
    file.write_text(file.read_text().replace("tensorize scan", "occupy 2"))
    refusal = onnxc(model, "-o", tmp_path / "model.bin", *flags, status=1).stderr
    assert "only one schedule, which is `tensorize scan`" in refusal


@pytest.mark.parametrize(
    "body", ["y, at = TopK <axis = 1> (x, k)", "y = DFT (x)", "y = CumSum (x, one)"]
)
def test_memory_grows_no_faster_than_the_row(body, tmp_path):
    def arena(length):
        text = f"g (float[4, {length}, 1] x) => (y) {{ {body} }}"
        onnx.save(parse(text, k=np.array([length]), one=np.array(1)), tmp_path / "model.onnx")
        binary = compile_model(tmp_path / "model.onnx", tmp_path / "model.bin", "--target", "sm_90")
        summary = json.loads(onnxc("inspect", binary, "--json").stdout)
        return summary["arena_bytes"] + summary["weight_bytes"]

    assert arena(65536) < 10_000_000
    assert arena(655360) <= 10 * arena(65536)


def test_routines_on_constants_give_what_their_kernels_do(tmp_path):
    body = "y, at = TopK <axis = 1> (x, k) sums = CumSum (x, one) bins = DFT (x)"
    weights = {"k": np.array([70]), "one": np.array(1)}
    x = normal(2, 80, 2).round(1)
    outputs = "(y, at, sums, bins)"
    (tmp_path / "run").mkdir()
    model = parse(f"g (float[2, 80, 2] x) => {outputs} {{ {body} }}", **weights)
    run = results(model, [x], tmp_path / "run", *HOST)
    folded = results(parse(f"g () => {outputs} {{ {body} }}", x=x, **weights), [], tmp_path, *HOST)
    for actual, expected in zip(folded, run, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert "routine" not in emitted_schedule(tmp_path, *HOST)


def test_scatters_update_a_dead_input_in_place(target, tmp_path):
    text = """g (float[n, 8] x, int64[4, 8] at, float[4, 8] u) => (y) { p = MatMul (x, w)
        once = ScatterElements <reduction = "add"> (p, at, u)
        y = ScatterElements <reduction = "max"> (once, at, u) }"""
    at = np.arange(32).reshape(4, 8) % 3
    folder_with_reference(tmp_path, parse(text, w=normal(8, 8)), [normal(5, 8), at, normal(4, 8)])
    check_folder(tmp_path, tmp_path, *target)
    assert len(calls(tmp_path / "model.onnx", tmp_path, *target)) == 3
