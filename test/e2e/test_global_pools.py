"""A global pool in the kernel of the window before it, and the small layers after it in one."""

import json

import numpy as np
import onnx
import pytest
from support import F16, HOST, check_folder, folder_with_reference, normal, onnxc, parse

POOLS = {
    "average": "p = GlobalAveragePool (a)",
    "max": "p = GlobalMaxPool (a)",
    "both": "p1 = ReduceMean (a, spatial) p2 = ReduceMax (a, spatial) p = Add (p1, p2)",
    "flattened": "f = Reshape (a, flat) m = ReduceMean (f, last) p = Unsqueeze (m, last)",
}
LAYERS = {
    "conv": """s = Conv (p, squeeze, shift) t = Sigmoid (s) h = Mul (s, t)
        e = Conv (h, excite) gate = Sigmoid (e)""",
    "matmul": """v = Flatten (p) s = Gemm (v, squeeze_matrix, shift) h = Relu (s)
        e = MatMul (h, excite_matrix) k = HardSigmoid (e) gate = Unsqueeze (k, spatial)""",
}


def squeeze_and_excite(shape, channels, taps=3, stride=1, hidden=6, pool="average", layers="conv"):
    text = f"""g (float[{shape}] x) => (y) {{
      wide = Conv (x, first)
      [window] d = Conv <group = {channels}, pads = {[taps // 2] * 4}, strides = {[stride] * 2}>
          (wide, filter, bias)
      a = HardSwish (d) [pool] {POOLS[pool]} {LAYERS[layers]}
      scaled = Mul (a, gate) y = Conv (scaled, project)
    }}"""
    return parse(
        text,
        first=normal(channels, 8, 1, 1, scale=0.3),
        filter=normal(channels, 1, taps, taps, scale=1 / taps),
        bias=normal(channels),
        squeeze=normal(hidden, channels, 1, 1, scale=channels**-0.5),
        squeeze_matrix=normal(channels, hidden, scale=channels**-0.5),
        shift=normal(hidden),
        excite=normal(channels, hidden, 1, 1),
        excite_matrix=normal(hidden, channels),
        project=normal(8, channels, 1, 1, scale=channels**-0.5),
        spatial=np.array([2, 3]),
        flat=np.array([0, 0, -1]),
        last=np.array([2]),
    )


def check(model, shapes, folder, *flags):
    """Gives the nodes of each call."""
    folder_with_reference(folder, model, *([normal(*shape)] for shape in shapes))
    check_folder(folder, folder, *flags)
    steps = json.loads(onnxc("inspect", folder / "model.bin", "--json").stdout)["calls"]
    return [set(step["nodes"]) for step in steps]


def calls_from_window_on(steps):
    first = next(i for i, nodes in enumerate(steps) if "window" in nodes)
    assert "pool" in steps[first]
    return len(steps) - first


@pytest.mark.parametrize(
    ("batch", "height", "width", "channels", "taps", "stride", "flags"),
    [
        (1, 7, 7, 40, 5, 1, F16),
        (1, 28, 28, 144, 3, 2, F16),
        (3, 19, 13, 21, 3, 1, []),
        (2, 3, 300, 16, 7, 1, ["--precision", "bf16"]),
        (12, 14, 14, 488, 5, 1, F16),
        (6, 28, 56, 120, 3, 1, []),
    ],
)
def test_squeeze_and_excite_is_one_call(
    batch, height, width, channels, taps, stride, flags, target, tmp_path
):
    model = squeeze_and_excite(f"{batch}, 8, {height}, {width}", channels, taps, stride)
    steps = check(model, [(batch, 8, height, width)], tmp_path, *target, *flags)
    assert sum("pool" in nodes for nodes in steps) <= 2
    assert calls_from_window_on(steps) <= (3 if flags else 4)


@pytest.mark.parametrize(
    ("pool", "layers"), [("max", "conv"), ("both", "conv"), ("flattened", "matmul")]
)
@pytest.mark.parametrize("size", [6, 18])
def test_other_pools_and_layers(pool, layers, size, target, tmp_path):
    model = squeeze_and_excite(f"2, 8, {size}, {size}", 24, pool=pool, layers=layers)
    steps = check(model, [(2, 8, size, size)], tmp_path, *target, *F16)
    assert sum("window" in nodes for nodes in steps) == 1


def test_a_large_squeeze_merges_the_patches(target, tmp_path):
    model = squeeze_and_excite("1, 8, 14, 14", 480, hidden=120)
    assert calls_from_window_on(check(model, [(1, 8, 14, 14)], tmp_path, *target, *F16)) == 4


def test_a_dynamic_batch_and_height(target, tmp_path):
    model = squeeze_and_excite("n, 8, h, 20", 32)
    shapes = [(1, 8, 1, 20), (5, 8, 23, 20), (2, 8, 150, 20)]
    steps = check(model, shapes, tmp_path, *target, *F16, "--shape", "x=1..8x8x1..200x20")
    assert calls_from_window_on(steps) == 3


def test_only_the_pool_of_a_pool_is_stored(target, tmp_path):
    text = """g (float[2, 8, 31, 31] x) => (y) {
      a = Conv (x, w) [window] m = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (a)
      [pool] y = GlobalAveragePool (m)
    }"""
    steps = check(parse(text, w=normal(24, 8, 1, 1)), [(2, 8, 31, 31)], tmp_path, *target)
    assert calls_from_window_on(steps) == 2


def test_another_reader_splits_the_rows_in_another_way(target, tmp_path):
    text = """g (float[1, 8, 12, 12] x) => (y, z) {
      a = Conv (x, w) [window] d = Conv <group = 16, pads = [1, 1, 1, 1]> (a, filter)
      [pool] y = GlobalAveragePool (d) r = Reshape (d, windows) z = Relu (r)
    }"""
    weights = {"w": normal(16, 8, 1, 1), "filter": normal(16, 1, 3, 3)}
    model = parse(text, windows=np.array([16, 4, 3, 3, 4]), **weights)
    assert calls_from_window_on(check(model, [(1, 8, 12, 12)], tmp_path, *target)) == 2


def test_an_image_in_planes(target, tmp_path):
    text = """g (float[2, 6, 20, 20] x) => (y, d) {
      [window] d = Conv <group = 6, pads = [1, 1, 1, 1]> (x, filter) [pool] y = GlobalMaxPool (d)
    }"""
    model = parse(text, filter=normal(6, 1, 3, 3))
    assert calls_from_window_on(check(model, [(2, 6, 20, 20)], tmp_path, *target)) == 2


def test_a_dynamic_width_keeps_the_pool_apart(tmp_path):
    onnx.save(squeeze_and_excite("1, 8, 9, w", 16), tmp_path / "m.onnx")
    report = onnxc("explain", tmp_path / "m.onnx", *HOST).stdout
    assert "no patch of a fixed size is known to tile the image" in report
