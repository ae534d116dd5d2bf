"""Matrices of floats or codes times a few vectors, on tensor cores."""

import re

import numpy as np
import onnx
import pytest
from contrib import codes
from support import (
    GENERATED,
    calls,
    check_folder,
    folder_with_reference,
    normal,
    onnxc,
    parse,
    results,
)

NORMS = {
    "none": "v = Identity (x)",
    "rms": "v = RMSNormalization (x, gain)",
    "layer": "v = LayerNormalization (x, gain, shift)",
}


def product(name, terms, columns, bits=16, block=None, zeros=False):
    """The text that makes `name` from v, and its weights."""
    seed = ord(name)
    if bits == 16:
        weight = normal(terms, columns, scale=terms**-0.5, seed=seed)
        return f"{name} = MatMul (v, {name}w)", {name + "w": weight}
    if not block:
        text = (
            f"{name}f = DequantizeLinear <axis = 1> ({name}w, {name}s) {name} = MatMul (v, {name}f)"
        )
        scales = (1 + abs(normal(columns, seed=seed))) / 128 * terms**-0.5
        return text, {name + "w": codes(terms, columns, dtype="i1", seed=seed), name + "s": scales}
    blocks = terms // block
    weights = {
        name + "w": codes(columns, blocks, block * bits // 8, seed=seed),
        name + "s": (1 + abs(normal(columns * blocks, seed=seed))) / 2**bits * terms**-0.5,
    }
    if zeros:
        weights[name + "z"] = codes(columns * ((blocks * bits + 7) // 8), seed=seed)
    sizes = f"K = {terms}, N = {columns}, bits = {bits}, block_size = {block}"
    return f"{name} = com.microsoft.MatMulNBits <{sizes}> (v, {', '.join(weights)})", weights


def layer(rows, terms, columns, norm="none", gated=False, **matrix):
    text, weights = product("a", terms, columns, **matrix)
    if gated:
        second, more = product("b", terms, columns, **matrix)
        text, weights = f"{text} {second} s = Sigmoid (a) p = Mul (s, b)", weights | more
    else:
        text, weights = f"{text} p = Add (a, bias)", weights | {"bias": normal(columns)}
    inputs = f"float[{rows}, {terms}] x, float[{rows}, {columns}] r"
    weights |= {name: 1 + normal(terms, seed=len(name)) / 4 for name in ("gain", "shift")}
    return parse(f"g ({inputs}) => (y) {{ {NORMS[norm]} {text} y = Add (p, r) }}", 23, **weights)


def write(folder, model, *rows):
    terms, columns = (x.type.tensor_type.shape.dim[1].dim_value for x in model.graph.input)
    return folder_with_reference(
        folder, model, *([normal(n, terms), normal(n, columns)] for n in rows)
    )


def rules(folder, *flags):
    return [call["rule"] for call in calls(folder / "model.onnx", folder, *flags)]


def forced(folder, flags, tiling):
    printed = onnxc(folder / "model.onnx", "--emit", "schedule", *flags).stdout
    (folder / "forced.txt").write_text(
        re.findall(r"^kernel \w+", printed, re.M)[-1] + f"\n{tiling}\n"
    )
    return [*flags, "--schedule", folder / "forced.txt"]


FLAGS = ["--precision", "f16", "--io", "f16", *GENERATED]
MATRICES = {
    "floats": {},
    "nibbles_32": {"bits": 4, "block": 32, "zeros": True},
    "nibbles_128": {"bits": 4, "block": 128},
    "bytes_32": {"bits": 8, "block": 32, "zeros": True},
    "bytes_by_column": {"bits": 8},
}


@pytest.mark.parametrize(
    ("rows", "norm", "gated", "tiling"),
    [
        (1, "rms", True, "columns=32 warps=2 packs=2"),
        (3, "layer", False, "columns=16 warps=3 packs=1"),
        (8, "none", False, "columns=48 warps=1 packs=4"),
    ],
)
@pytest.mark.parametrize("matrix", MATRICES)
def test_any_tiling_is_right(matrix, rows, norm, gated, tiling, target, tmp_path):
    write(tmp_path, layer(rows, 640, 70, norm, gated, **MATRICES[matrix]), rows)
    flags = forced(tmp_path, [*target, *FLAGS], "tensorize gemv " + tiling)
    check_folder(tmp_path, tmp_path, *flags, tolerance=0.002)


@pytest.mark.parametrize("matrix", ["floats", "nibbles_32", "bytes_by_column"])
def test_bf16_is_right(matrix, target, tmp_path):
    write(tmp_path, layer(5, 352, 200, "rms", **MATRICES[matrix]), 5)
    flags = [*target, "--precision", "bf16", *GENERATED]
    check_folder(
        tmp_path,
        tmp_path,
        *forced(tmp_path, flags, "tensorize gemv columns=16 warps=2 packs=2"),
        tolerance=0.02,
    )


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("kinds", ["i1 i1", "u1 i1", "u1 u1"])
def test_products_of_codes_are_exact(kinds, rows, target, tmp_path):
    left, right = kinds.split()
    text = f"g ({np.dtype(left)}[{rows}, 4112] x) => (y) {{ y = MatMulInteger (x, w) }}"
    x, w = codes(rows, 4112, dtype=left) | 96, codes(4112, 40, dtype=right) | 96
    (y,) = results(parse(text, w=w), [x], tmp_path, *target, *GENERATED)
    np.testing.assert_array_equal(y, x.astype("i4") @ w.astype("i4"))
    assert rules(tmp_path, *target, *GENERATED) == ["tensor-gemv"]


@pytest.mark.parametrize("to", ["int8", "fp8"])
def test_a_quantized_layer_is_one_call_with_its_norm(to, target, tmp_path):
    write(tmp_path, layer(3, 576, 130, "rms", True), 3)
    data, model = tmp_path / "test_data_set_0", tmp_path / "model.onnx"
    onnxc("quantize", model, data, "--to", to, "-o", tmp_path / "q.onnx", *target)
    write(tmp_path, onnx.load(tmp_path / "q.onnx"), 3)
    check_folder(tmp_path, tmp_path, *target, *GENERATED, tolerance=0.002)
    assert rules(tmp_path, *target, *GENERATED) == ["tensor-gemv"]


@pytest.mark.parametrize("gpu", ["sm_75", "sm_86", "sm_90"])
def test_a_dynamic_batch_is_one_call_with_its_norm(gpu, tmp_path):
    write(tmp_path, layer("n", 576, 130, "rms", True, **MATRICES["nibbles_32"]), 1, 2, 4, 5)
    check_folder(tmp_path, tmp_path, "--target", f"host:{gpu}", *FLAGS, tolerance=0.002)
    flags = ["--target", gpu, *FLAGS, "--dim", "n=4"]
    assert rules(tmp_path, *flags) == ["tensor-gemv"]


@pytest.mark.parametrize(
    ("rows", "tiling", "reason"),
    [
        (9, "columns=16 warps=2 packs=1", "the number of vectors, is at most 8"),
        (2, "columns=24 warps=2 packs=1", "a multiple of 16"),
        (2, "columns=64 warps=8 packs=8", "do not fit in shared memory"),
        (2, "columns=16 warps=2", "`packs` is missing"),
    ],
)
def test_a_tiling_that_cannot_run_is_refused(rows, tiling, reason, tmp_path):
    write(tmp_path, layer(rows, 256, 64))
    flags = forced(tmp_path, ["--target", "sm_90", *FLAGS], "tensorize gemv " + tiling)
    assert reason in onnxc(tmp_path / "model.onnx", "--emit", "cuda", *flags, status=1).stderr
