"""Bad input gets its cause, the right exit status, and loses nothing."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from capi import LIBRARY
from support import HOST, ROOT, SANITIZED, compile_model, normal, onnxc, parse


@pytest.fixture
def model(tmp_path):
    text = "g (float[n, 4] x, float[n, 4] z) => (y) { [sum] y = Add (x, z) }"
    onnx.save(parse(text), tmp_path / "add.onnx")
    return tmp_path / "add.onnx"


@pytest.fixture
def binary(model):
    return compile_model(model, model.with_suffix(".bin"), *HOST, "--dim", "n=1..8")


def run_on(binary, *arrays, status=1):
    for index, array in enumerate(arrays):
        np.save(binary.parent / f"{index}.npy", array)
    files = [binary.parent / f"{index}.npy" for index in range(len(arrays))]
    return onnxc("run", binary, *files, "-o", binary.parent / "out", status=status).stderr


def test_missing_model(tmp_path):
    error = onnxc(tmp_path / "absent.onnx", "-o", tmp_path / "m.bin", *HOST, status=1).stderr
    assert "absent.onnx" in error
    assert "No such file" in error


def test_folder_as_model(tmp_path):
    assert str(tmp_path) in onnxc(tmp_path, "-o", tmp_path / "m.bin", *HOST, status=1).stderr


@pytest.mark.parametrize("last", ["Identity", "NonZero"], ids=["whole", "in segments"])
def test_shapes_that_no_input_can_have_are_refused(last, tmp_path):
    text = f"""g (float[a] x, float[b] w, float[3] c, float[5] d) => (z) {{
        [sum] s = Add (x, w) u = MatMul (x, c) v = MatMul (w, d) y = Sum (s, u, v)
        z = {last} (y) }}"""
    onnx.save(parse(text), tmp_path / "m.onnx")
    error = onnxc(tmp_path / "m.onnx", "-o", tmp_path / "m.bin", *HOST, status=1).stderr
    assert 'node "sum"' in error
    assert "no input shapes allow" in error


def test_failed_compile_keeps_the_earlier_file(binary, tmp_path):
    before = binary.read_bytes()
    text = "g (float[4] x) => (y) { a = StringSplit (x) y = ImageDecoder (a) }"
    onnx.save(parse(text), tmp_path / "bad.onnx")
    error = onnxc(tmp_path / "bad.onnx", "-o", binary, *HOST, status=1).stderr
    assert "unsupported operators: StringSplit, ImageDecoder" in error
    assert binary.read_bytes() == before


def test_unwritable_output(model, tmp_path):
    assert "absent/m.bin" in onnxc(model, "-o", tmp_path / "absent/m.bin", *HOST, status=1).stderr


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ([normal(2, 4)], 'input "z", float32[n, 4], is missing'),
        ([normal(2, 5), normal(2, 4)], "dimension 1 must be 4"),
        ([normal(2, 4), normal(3, 4)], "dimension 0 must be n = 2"),
        ([normal(9, 4), normal(9, 4)], "n = 9"),
        ([normal(4), normal(2, 4)], "rank 1"),
    ],
)
def test_wrong_input(binary, arrays, cause):
    assert cause in run_on(binary, *arrays)
    assert not (binary.parent / "out").exists()


def test_npy_as_users_save_it(binary):
    x, z = normal(3, 4), normal(3, 4, seed=1)
    run_on(binary, np.asfortranarray(x).astype(">f4"), z.astype(np.float64), status=0)
    assert np.array_equal(np.load(binary.parent / "out/output_0.npy"), x + z)


def test_missing_gpu(model):
    binary = compile_model(model, model.with_suffix(".bin"), "--target", "sm_90")
    error = onnxc("bench", binary, status=1, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}).stderr
    assert "is compiled for sm_90, but" in error


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:600] + b"?" + b[601:], lambda b: b""]
)
def test_damaged_binary(binary, damage):
    binary.write_bytes(damage(binary.read_bytes()))
    assert str(binary) in onnxc("bench", binary, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target", "sm_91"], "sm_90"),
        (["--precison", "f16"], "--precision"),
        ([*HOST, "--disable", "cudnn.pool"], "cudnn.conv"),
        ([*HOST, "--dim", "n=8..1"], "n=8..1"),
    ],
)
def test_wrong_usage(model, flags, cause):
    assert cause in onnxc(model, "-o", model.with_suffix(".bin"), *flags, status=2).stderr


def test_the_same_model_gives_the_same_bytes(tmp_path):
    source = ROOT / "test/e2e/cases/valid/conv_batchnorm_shared_weights/model.onnx"
    elsewhere = tmp_path / "ein ördner" / "copy.onnx"
    elsewhere.parent.mkdir()
    elsewhere.write_bytes(source.read_bytes())
    flags = ["--target", "sm_80,sm_90", "--precision", "f16"]
    first = compile_model(source, tmp_path / "a.bin", *flags, "-j", "1")
    assert (
        first.read_bytes()
        == compile_model(elsewhere, tmp_path / "b.bin", *flags, "-j", "4").read_bytes()
    )


@pytest.mark.skipif(SANITIZED, reason="instrumented code is larger")
def test_runtime_library_is_small_and_stands_alone():
    needed = subprocess.run(["ldd", LIBRARY], capture_output=True, text=True, check=True).stdout
    assert LIBRARY.stat().st_size < 3_000_000
    assert not any(name in needed for name in ("LLVM", "protobuf", "nvrtc", "libcu"))
