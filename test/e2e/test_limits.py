"""Models past a limit, external data, and disks and devices that run out."""

import os
import resource
import signal
import struct
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper
from support import (
    HOST,
    ONNXC,
    cap_memory,
    check_folder,
    compile_model,
    folder_with_reference,
    normal,
    onnxc,
    parse,
)

LAYER = "g (float[2, 64] x) => (y) { y = MatMul (x, w) }"


def refusal(model, folder):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    flags = ["-o", folder / "m.bin", *HOST]
    return onnxc(folder / "m.onnx", *flags, status=1, preexec_fn=cap_memory).stderr


def calling(levels, calls_per_level):
    """Each function calls the next, some number of times."""
    model = parse("g (float[2] x) => (y) { y = local.f0 (x) }")
    model.opset_import.add(domain="local", version=1)
    for level in range(levels):
        op, domain = (f"f{level + 1}", "local") if level + 1 < levels else ("Neg", "")
        nodes = [
            helper.make_node(op, [f"v{n}"], [f"v{n + 1}"], domain=domain)
            for n in range(calls_per_level)
        ]
        ends = ["v0"], [f"v{calls_per_level}"]
        function = helper.make_function("local", f"f{level}", *ends, nodes, model.opset_import)
        model.functions.append(function)
    return model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (parse(f"g (float{[1] * 33} x) => (y) {{ y = Neg (x) }}"), "limit is 32"),
        (parse("g (float[1] x) => (y) { y = Unsqueeze (x, a) }", a=np.arange(40)), "limit is 32"),
        (parse("g (float[2] x, int64[122] s) => (y) { y = Reshape (x, s) }"), "for 122 axes"),
        (calling(70, 1), "nested more than 64"),
        (calling(40, 2), "more than 1000000 nodes"),
    ],
    ids=["input rank", "result rank", "shape length", "nesting", "expansion"],
)
def test_a_model_past_a_limit_is_refused(model, cause, tmp_path):
    assert cause in refusal(model, tmp_path)


def test_a_function_that_calls_itself_is_refused(tmp_path):
    model = calling(2, 1)
    model.functions[1].node[0].op_type, model.functions[1].node[0].domain = "f0", "local"
    assert "nested more than 64" in refusal(model, tmp_path)


def test_a_huge_constant_is_left_to_run(tmp_path):
    text = """g (int64[2] at) => (y) {
        all = Range (zero, many, one)  squares = Mul (all, all)  y = Gather (squares, at) }"""
    model = parse(text, zero=np.int64(0), many=np.int64(10**9), one=np.int64(1))
    onnx.save(model, tmp_path / "m.onnx")
    onnxc(tmp_path / "m.onnx", "-o", tmp_path / "m.bin", *HOST, preexec_fn=cap_memory)
    assert (tmp_path / "m.bin").stat().st_size < 1_000_000


@pytest.mark.parametrize("rank", [8, 16, 32])
@pytest.mark.parametrize("op", ["Reshape", "Expand", "Tile", "ConstantOfShape"])
def test_every_axis_may_take_its_size_from_data(op, rank, tmp_path):
    shape = np.array([2, *[1] * (rank - 3), 3, 4])
    x = normal(*shape) if op == "Tile" else normal(6, 4) if op == "Reshape" else normal(3, 1)
    operands = "s" if op == "ConstantOfShape" else "x, s"
    inputs = f"float{list(x.shape)} x, int64[{rank}] s"
    model = parse(f"g ({inputs}) => (y) {{ y = {op} ({operands}) }}")
    check_folder(folder_with_reference(tmp_path, model, [x, shape]), tmp_path, *HOST)


@pytest.mark.parametrize("rank", [9, 32])
def test_every_axis_of_an_input_may_be_dynamic(rank, tmp_path):
    names = ", ".join(f"d{axis}" for axis in range(rank))
    model = parse(f"g (float[{names}] x) => (y) {{ n = Neg (x)  y = Transpose (n) }}")
    x = normal(2, *[1] * (rank - 3), 3, 4)
    check_folder(folder_with_reference(tmp_path, model, [x]), tmp_path, *HOST)


def save_with_data(folder, location="model.onnx.data"):
    model = parse(LAYER, w=normal(64, 64))
    folder_with_reference(folder, model, [normal(2, 64)])
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=location)
    return model


@pytest.mark.parametrize("location", ["../model.onnx.data", "a/../../model.onnx.data", "absolute"])
def test_external_data_cannot_leave_the_folder(location, tmp_path):
    model = save_with_data(tmp_path)
    (tmp_path / "inner/a").mkdir(parents=True)
    entry = model.graph.initializer[0].external_data[0]
    entry.value = str(tmp_path / "model.onnx.data") if location == "absolute" else location
    assert "outside the model's folder" in refusal(model, tmp_path / "inner")


def test_a_hugging_face_cache_loads(tmp_path):
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (tmp_path / "blobs").mkdir()
    save_with_data(snapshot)
    for number, name in enumerate(["model.onnx", "model.onnx.data"]):
        (snapshot / name).rename(tmp_path / f"blobs/{number}")
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    check_folder(snapshot, tmp_path, *HOST)


@pytest.mark.parametrize("is_killed", [False, True], ids=["full disk", "killed"])
def test_a_write_that_stops_leaves_the_earlier_file(is_killed, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    onnx.save(parse(LAYER, w=normal(64, 8192)), tmp_path / "m.onnx")
    binary = compile_model(tmp_path / "m.onnx", tmp_path / "m.bin", "--target", "sm_90")
    before = binary.read_bytes()
    command = [ONNXC, tmp_path / "m.onnx", "-o", binary, "--target", "sm_80"]
    result = subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True)
    assert binary.read_bytes() == before
    assert result.returncode == (-signal.SIGXFSZ if is_killed else 1)
    if not is_killed:
        assert f"cannot write {binary}: File too large" in result.stderr
        assert sorted(path.name for path in tmp_path.iterdir()) == ["m.bin", "m.onnx"]


def test_a_newer_format_is_refused_as_such(tmp_path):
    save_with_data(tmp_path)
    data = bytearray(compile_model(tmp_path / "model.onnx", tmp_path / "m.bin", *HOST).read_bytes())
    struct.pack_into("<I", data, 8, 999)
    (tmp_path / "m.bin").write_bytes(data)
    assert "format version 999" in onnxc("verify", tmp_path / "m.bin", tmp_path, status=1).stderr


@pytest.mark.gpu
def test_the_wrong_gpu_is_named(tmp_path):
    save_with_data(tmp_path)
    binary = compile_model(tmp_path / "model.onnx", tmp_path / "m.bin", "--target", "sm_75")
    assert "compile with --target sm_" in onnxc("verify", binary, tmp_path, status=1).stderr


@pytest.mark.gpu
def test_without_cudnn_the_fallback_runs_and_says_so(tmp_path):
    model = parse("g (float[1, 8, 16, 16] x) => (y) { y = Conv (x, w) }", w=normal(8, 8, 3, 3))
    folder_with_reference(tmp_path, model, [normal(1, 8, 16, 16)])
    binary = compile_model(tmp_path / "model.onnx", tmp_path / "m.bin", "--prefer-libraries")
    # Preloaded, it stands in for the real one under that name.
    stub = ["c++", "-shared", "-xc++", os.devnull, "-Wl,-soname,libcudnn.so.9"]
    subprocess.run([*stub, "-o", tmp_path / "libcudnn.so.9"], check=True)
    settings = os.environ | {"LD_PRELOAD": str(tmp_path / "libcudnn.so.9")}
    assert "libcudnn.so.9" in onnxc("verify", binary, tmp_path, env=settings).stderr
