"""Channels and columns that fill no whole pack are padded, and the padding reaches no result."""

import numpy as np
import pytest
from support import F16, calls, check_folder, folder_with_reference, normal, onnxc, parse

SM_90 = ["--target", "sm_90", *F16]


def kernels_of(folder, *flags):
    return onnxc(folder / "model.onnx", "--emit", "kernels", *SM_90, *flags).stdout


@pytest.mark.parametrize("channels", [18, 35, 60])
def test_a_residual_block_keeps_its_padding(channels, target, tmp_path):
    """The division makes NaN of the padding."""
    text = """g (float[2, 16, 12, 12] x) => (y) {
      a = Conv <pads = [1, 1, 1, 1]> (x, first) p = PRelu (a, slopes) d = Div (p, gains)
      b = Conv <pads = [1, 1, 1, 1]> (d, second) c = Conv (d, third) s = Add (b, d) t = Add (s, c)
      y = Conv (t, last) }"""
    sizes = {"first": (channels, 16, 3, 3), "second": (channels, channels, 3, 3)}
    sizes |= {"third": (channels, channels, 1, 1), "last": (16, channels, 1, 1)}
    weights = {name: normal(*size, scale=0.1) for name, size in sizes.items()}
    slopes = normal(channels, 1, 1)
    model = parse(text, **weights, slopes=slopes, gains=1 + np.abs(slopes))
    folder_with_reference(tmp_path, model, [normal(2, 16, 12, 12)])
    check_folder(tmp_path, tmp_path, *target, *F16)
    found = calls(tmp_path / "model.onnx", tmp_path, *SM_90)
    assert sum(call["flops"] == 0 for call in found) <= 1
    assert kernels_of(tmp_path).count("kernel.store") == len(found)


@pytest.mark.parametrize(("rows", "flags"), [("1100", []), ("n", ["--dim", "n=?:1100"])])
def test_layers_of_an_odd_width_store_whole_packs(rows, flags, target, tmp_path):
    text = f"""g (float[{rows}, 253] x) => (y) {{
      a = MatMul (x, first) b = Add (a, bias) c = Mul (b, x) d = Div (c, gains)
      e = MatMul (d, second) f = Add (e, d) y = MatMul (f, last) }}"""
    weights = {name: normal(253, 253, seed=len(name), scale=0.06) for name in ("first", "second")}
    weights |= {"last": normal(253, 256, scale=0.06), "bias": normal(253)}
    model = parse(text, **weights, gains=1 + np.abs(normal(253)))
    folder_with_reference(tmp_path, model, [normal(1100, 253)])
    check_folder(tmp_path, tmp_path, *target, *F16, *flags)
    stores = [line for line in kernels_of(tmp_path, *flags).splitlines() if "kernel.store" in line]
    assert len(stores) == 4
    assert all('["256*$i0 + $i1"]' in store for store in stores)


def test_a_result_of_an_odd_width_takes_no_copy(tmp_path):
    text = "g (float16[1100, 256] x) => (y) { a = MatMul (x, w) y = Relu (a) }"
    model = parse(text, w=normal(256, 253).astype("float16"))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert len(calls(tmp_path / "model.onnx", tmp_path, "--target", "sm_90")) == 1


def test_relative_positions_are_shifted_with_no_division(target, tmp_path):
    """As in a Conformer: the scores of 2n - 1 distances are padded, and read in shorter rows."""
    text = """g (float[2, 4, 150, 192] q, float[2, 4, 192, 299] p) => (y) {
      s = MatMul (q, p) wide = Pad (s, pads) tall = Reshape (wide, swapped)
      cut = Slice (tall, one, all, two) back = Reshape (cut, shape)
      y = Slice (back, none, half, three) }"""
    integers = {"pads": [0, 0, 0, 1, 0, 0, 0, 0], "swapped": [2, 4, 300, 150], "all": [300]}
    integers |= {"shape": [2, 4, 150, 299], "half": [150]}
    integers |= {"none": [0], "one": [1], "two": [2], "three": [3]}
    model = parse(text, **{name: np.int64(value) for name, value in integers.items()})
    folder_with_reference(tmp_path, model, [normal(2, 4, 150, 192), normal(2, 4, 192, 299)])
    check_folder(tmp_path, tmp_path, *target, *F16)
    assert "303*$i" in kernels_of(tmp_path)
