"""Norms, concats and resampling between convolutions, on images too large for one block."""

import json

import numpy as np
import onnx
import pytest
from support import (
    F16,
    HOST,
    PATHS,
    calls,
    check_folder,
    folder_with_reference,
    normal,
    onnxc,
    parse,
)

NORMS = {
    "instance": "n = InstanceNormalization (a, gain, shift)",
    "group": "n = GroupNormalization <num_groups = 4> (a, gain, shift)",
    "exported": """size = Shape (a) flat = Reshape (a, groups)
        standard = InstanceNormalization (flat, ones, zeros) n = Reshape (standard, size)""",
}


def normed(norm, shape, mean=0):
    text = f"""g (float[{shape}] x) => (y) {{
      a = Conv (x, first, mean) {NORMS[norm]}
      [gelu] g = Gelu (n) [leaky] l = LeakyRelu (g) y = Conv (l, last)
    }}"""
    return parse(
        text,
        opset=21,
        first=normal(16, 8, 1, 1),
        mean=np.full(16, mean, np.float32),
        last=normal(8, 16, 1, 1),
        gain=normal(16),
        shift=normal(16, seed=1),
        groups=np.array([0, 4, -1]),
        ones=np.ones(4, np.float32),
        zeros=np.zeros(4, np.float32),
    )


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(("flags", "mean"), [([], 100), (F16, 1)], ids=["f32", "f16"])
def test_statistics_in_chunks(norm, flags, mean, target, tmp_path):
    if norm == "group":  # ONNX defines it as mean(x^2) - mean(x)^2, which loses the digits.
        mean = 1
    images = [[normal(*shape)] for shape in [(2, 8, 64, 64), (1, 8, 37, 53), (1, 8, 1, 2)]]
    folder_with_reference(tmp_path, normed(norm, "n, 8, h, w", mean), *images)
    check_folder(tmp_path, tmp_path, *target, *flags, "--shape", "x=1..2x8x1..64x1..64")


@pytest.mark.parametrize("norm", NORMS)
def test_a_large_norm_and_what_follows_it_are_three_kernels(norm, tmp_path):
    onnx.save(normed(norm, "1, 8, 300, 300"), tmp_path / "m.onnx")
    steps = calls(tmp_path / "m.onnx", tmp_path, *HOST, *F16)
    between = [step for step in steps if not any("Conv" in node for node in step["nodes"])]
    assert len(between) == 3
    assert {"gelu", "leaky"} <= set(between[-1]["nodes"])


@pytest.mark.parametrize("path", PATHS[:2])
@pytest.mark.parametrize("growth", [8, 5])
def test_a_dense_block_grows_in_place(growth, path, target, tmp_path):
    text = """g (float[2, 8, 12, 11] x) => (y) {
      a = Conv (x, w0) p = Conv <pads = [1, 1, 1, 1]> (a, w1) b = LeakyRelu (p)
      [two] ab = Concat <axis = 1> (a, b) q = Conv <pads = [1, 1, 1, 1]> (ab, w2) c = LeakyRelu (q)
      [three] abc = Concat <axis = 1> (a, b, c) d = Conv <pads = [1, 1, 1, 1]> (abc, w3)
      y = Add (d, a)
    }"""
    weights = {"w0": normal(16, 8, 1, 1), "w1": normal(growth, 16, 3, 3, scale=0.1)}
    weights["w2"] = normal(growth, 16 + growth, 3, 3, scale=0.1)
    weights["w3"] = normal(16, 16 + 2 * growth, 3, 3, scale=0.1)
    folder_with_reference(tmp_path, parse(text, **weights), [normal(2, 8, 12, 11)])
    check_folder(tmp_path, tmp_path, *target, *F16, *path)
    if growth == 8 and not path:
        steps = json.loads(onnxc("inspect", tmp_path / "model.bin", "--json").stdout)["calls"]
        assert all(any("Conv" in node for node in step["nodes"]) for step in steps)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_between_convolutions_and_into_the_output(mode, target, tmp_path):
    text = f"""g (float[1, 8, 30, 33] x) => (y) {{
      a = Conv (x, first) b = Resize <mode = "{mode}"> (a, , twice) c = Conv (b, last)
      y = Resize <mode = "{mode}"> (c, , often)
    }}"""
    scales = {"twice": np.float32([1, 1, 2, 2]), "often": np.float32([1, 1, 4, 3.5])}
    model = parse(text, first=normal(16, 8, 1, 1), last=normal(7, 16, 1, 1), **scales)
    folder_with_reference(tmp_path, model, [normal(1, 8, 30, 33)])
    check_folder(tmp_path, tmp_path, *target, *F16)


@pytest.mark.parametrize(
    ("shape", "scales", "kernel", "pads"),
    [
        ("2, 8, 7, 9", [2, 2], [3, 3], [1, 1, 1, 1]),
        ("2, 8, 7, 9", [1, 2], [3, 5], [0, 3, 2, 1]),
        ("2, 8, 7, 9", [3, 2], [1, 1], [0, 0, 0, 0]),
        ("n, 8, h, v", [2, 2], [3, 3], [1, 1, 1, 1]),
    ],
)
def test_an_upsampling_folds_into_its_convolution(shape, scales, kernel, pads, target, tmp_path):
    text = f"""g (float[{shape}] x) => (y) {{
      u = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric",
                  nearest_mode = "floor"> (x, , scales)
      y = Conv <pads = {pads}> (u, w)
    }}"""
    model = parse(text, scales=np.float32([1, 1, *scales]), w=normal(16, 8, *kernel))
    folder_with_reference(tmp_path, model, [normal(2, 8, 7, 9)])
    check_folder(tmp_path, tmp_path, *target, *F16, tolerance=0.002)
    graph = onnxc(tmp_path / "model.onnx", "--emit", "graph", *HOST, *F16).stdout
    assert "graph.conv transposed" in graph


def test_a_pool_that_also_stores_its_input_is_split_among_blocks(target, tmp_path):
    text = """g (float[1, 8, 160, 160] x) => (y) {
      a = Conv (x, first)  b = Conv (x, second)  gated = Mul (a, b)
      [pool] mean = GlobalAveragePool (gated)  scale = Conv (mean, last)
      scaled = Mul (gated, scale)  y = Conv <pads = [1, 1, 1, 1]> (scaled, wide)
    }"""
    weights = {"first": normal(16, 8, 1, 1), "second": normal(16, 8, 1, 1, seed=1)}
    model = parse(text, **weights, last=normal(16, 16, 1, 1), wide=normal(8, 16, 3, 3))
    check_folder(
        folder_with_reference(tmp_path, model, [normal(1, 8, 160, 160)]), tmp_path, *target
    )
    made = calls(tmp_path / "model.onnx", tmp_path, *target)
    assert [call["rule"] for call in made if "pool" in call["nodes"]] == ["split-reduction"]


def test_a_transposed_input_does_not_turn_the_residual_sums(tmp_path):
    blocks = " ".join(
        f"""n{i} = LayerNormalization (r{i}, gain)  p{i} = MatMul (n{i}, w)
        r{i + 1} = Add (r{i}, p{i})"""
        for i in range(4)
    )
    text = f"""g (float[4, 256, 300] x) => (r4) {{
      r0 = Transpose <perm = [0, 2, 1]> (x) {blocks} }}"""
    onnx.save(parse(text, gain=normal(256), w=normal(256, 256)), tmp_path / "m.onnx")
    rules = [call["rule"] for call in calls(tmp_path / "m.onnx", tmp_path, *HOST, *F16)]
    assert rules.count("row-reduction") == 3


@pytest.mark.parametrize("mode", ["CRD", "DCR"])
@pytest.mark.parametrize(("channels", "block"), [(8, 2), (16, 3), (3, 2)])
def test_a_pixel_shuffle_between_convolutions(channels, block, mode, target, tmp_path):
    text = f"""g (float[n, 8, h, w] x) => (y) {{
      a = Conv <pads = [1, 1, 1, 1]> (x, up, bias) p = PRelu (a, slope)
      s = DepthToSpace <blocksize = {block}, mode = "{mode}"> (p) y = Conv (s, last) }}"""
    wide = channels * block**2
    weights = {"up": normal(wide, 8, 3, 3), "bias": normal(wide), "slope": normal(wide, 1, 1)}
    model = parse(text, **weights, last=normal(8, channels, 3, 3))
    folder_with_reference(tmp_path, model, [normal(2, 8, 9, 7)])
    check_folder(tmp_path, tmp_path, *target, *F16)


def test_a_pool_reads_a_concat_that_is_written_in_place(target, tmp_path):
    text = """g (float[1, 8, 20, 20] x) => (y) {
      a = Conv (x, first) b = Conv <pads = [1, 1, 1, 1]> (x, second) c = Concat <axis = 1> (a, b)
      [pool] y = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (c) }"""
    model = parse(text, first=normal(16, 8, 1, 1), second=normal(8, 8, 3, 3))
    folder_with_reference(tmp_path, model, [normal(1, 8, 20, 20)])
    check_folder(tmp_path, tmp_path, *target, *F16)
    kernels = onnxc(tmp_path / "model.onnx", "--emit", "kernels", *HOST, *F16).stdout
    [pool] = [each for each in kernels.split("kernel.def") if "kernel.reduce max" in each]
    assert pool.count("kernel.load") == 1


@pytest.mark.parametrize("taps", [33, 87, 301])
def test_a_depthwise_convolution_of_many_taps(taps, target, tmp_path):
    text = f"""g (float[4, 64, 1000] x) => (y) {{
      a = Conv <group = 64, pads = [{taps // 2}, {taps // 2}]> (x, each) y = Conv (a, last) }}"""
    model = parse(text, each=normal(64, 1, taps, scale=0.1), last=normal(8, 64, 1))
    check_folder(
        folder_with_reference(tmp_path, model, [normal(4, 64, 1000)]), tmp_path, *target, *F16
    )
    assert "window" in [
        call["rule"] for call in calls(tmp_path / "model.onnx", tmp_path, *HOST, *F16)
    ]


def test_a_computed_filter_is_stored_as_tiles_need_it(tmp_path):
    text = """g (float[1, 64, 24, 24] x, float[2, 1, 32, 1, 1] style) => (y) {
      m = Mul (w, style) norm = ReduceL2 (m, inner) unit = Div (m, norm) f = Reshape (unit, flat)
      y = Conv <group = 2, pads = [1, 1, 1, 1]> (x, f) }"""
    sizes = {"inner": np.array([2, 3, 4]), "flat": np.array([32, 32, 3, 3])}
    model = parse(text, w=normal(1, 16, 32, 3, 3), **sizes)
    folder_with_reference(tmp_path, model, [normal(1, 64, 24, 24), normal(2, 1, 32, 1, 1)])
    check_folder(tmp_path, tmp_path, *HOST, *F16)
    schedule = onnxc(tmp_path / "model.onnx", "--emit", "schedule", *HOST, *F16).stdout
    assert schedule.count("tile.load copied") == 2
