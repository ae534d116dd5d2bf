"""Flags as people type them, and the commands that take an ONNX file."""

import json
import os
import re
import sys

import numpy as np
import onnx
import onnxc as package
import pytest
from support import (
    HOST,
    ROOT,
    compile_model,
    folder_with_reference,
    normal,
    onnxc,
    parse,
    write_example,
)

WITH_RUNTIME = os.environ | {"ONNXC_PYTHON": sys.executable}


def adder():
    text = "g (float[n, m] x, float[n, 1] z) => (y) { [add] a = Add (x, z) [tanh] y = Tanh (a) }"
    return parse(text)


@pytest.fixture
def model(tmp_path):
    onnx.save(adder(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def graph(model, *flags):
    return onnxc(model, "--emit", "kernels", *flags).stdout


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("--precision FP16 --io half", "--precision f16 --io f16"),
        ("--precision fp32 --io f32", ""),
        ("--shape x:2x3,z:2x1", "--shape x=2x3"),
        ("--shape x=-1,3 z=[-1,1]", "--dim m=3"),
        ("--dim n=2,m=3", "--dim n=2 --dim m=3"),
    ],
)
def test_another_spelling_gives_the_same_kernels(typed, plain, model):
    assert graph(model, *HOST, *typed.split()) == graph(model, *HOST, *plain.split())


def test_targets_go_by_number_or_product(model):
    binary = compile_model(model, model.with_suffix(".bin"), "--target", "H100,8.0,SM_90")
    summary = json.loads(onnxc("inspect", binary, "--json", "--target", "A100").stdout)
    assert (summary["targets"], summary["target"]) == (["sm_90", "sm_80"], "sm_80")


def test_python_takes_the_same_spellings():
    bound = {"z": np.ones((2, 1))}
    model = package.compile(adder(), target="CPU", io="fp16", shapes={"x": (-1, 3)}, bind=bound)
    assert [(port.dtype, port.shape) for port in model.inputs] == [(np.float16, (2, 3))]
    np.testing.assert_allclose(model(np.zeros((2, 3))), np.tanh(1), rtol=1e-3)


def test_bind_converts_as_run_does(model, tmp_path):
    np.save(tmp_path / "z.npy", normal(2, 1).astype(np.float64))
    flags = *HOST, "--bind", f"z={tmp_path}/z.npy"
    assert "1 of 1 output right" in onnxc("verify", model, *flags, env=WITH_RUNTIME).stdout
    np.save(tmp_path / "z.npy", np.ones((2, 1), int))
    assert 'input "z": its type is int64' in onnxc("explain", model, *flags, status=1).stderr


def test_a_command_of_trtexec_is_answered_flag_by_flag():
    error = onnxc(
        "--onnx=a.onnx", "--saveEngine=a.plan", "--fp16", "--shapes=x:1x3", status=2
    ).stderr
    for ours in "onnxc a.onnx", "-o a.plan", "--precision f16", "--shape x:1x3":
        assert ours in error


def test_every_flag_of_trtexec_in_the_manual_is_answered():
    table = (ROOT / "docs/migrating.md").read_text().split("## ")[1]
    flags = [
        f for row in re.findall(r"^\| (.*?) \|", table, re.M) for f in re.findall(r"--\w+", row)
    ]
    error = onnxc(*flags, status=2).stderr
    assert len(flags) > 20
    assert [flag for flag in flags if f"{flag} is a flag of trtexec's" not in error] == []


def test_int8_as_a_precision_points_to_quantize(model):
    assert "onnxc quantize" in onnxc("explain", model, "--precision", "INT8", status=2).stderr


def test_bench_compiles_and_says_what_it_timed(model, target):
    done = onnxc("bench", model, *target, "--shape", "x=2,5", "--seconds", 0.01)
    assert 'random inputs: "x" float32[2, 5], "z" float32[2, 1]' in done.stdout
    assert list(model.parent.iterdir()) == [model]


def test_bench_takes_sizes_for_a_compiled_model(model):
    binary = compile_model(model, model.with_suffix(".bin"), *HOST, "--dim", "m=4")
    for flags in ["--dim", "n=7"], ["--shape", "x:7x-1"]:
        timed = json.loads(onnxc("bench", binary, *flags, "--json", "--seconds", 0.01).stdout)
        assert [tensor["shape"] for tensor in timed["inputs"]] == [[7, 4], [7, 1]]
    assert "[n, 4]" in onnxc("bench", binary, "--shape", "x=7x5", status=1).stderr
    assert "compiled already" in onnxc("bench", binary, "--precision", "f16", status=2).stderr


def test_verify_compares_with_onnx_runtime(model, target, tmp_path):
    np.savez(tmp_path / "in.npz", x=normal(3, 4), z=normal(3, 1))
    done = onnxc("verify", model, tmp_path / "in.npz", *target, env=WITH_RUNTIME)
    assert 'ONNX Runtime on "x" float32[3, 4]' in done.stderr
    narrow = "--io", "f16", "--tolerance", 1e-6
    done = onnxc("verify", model, *target, *narrow, env=WITH_RUNTIME, status=1)
    assert "0 of 1 output right" in done.stdout


def test_verify_needs_onnx_runtime_only_without_expected_outputs(model, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('not installed')")
    without = WITH_RUNTIME | {"PYTHONPATH": str(tmp_path)}
    assert "pip install onnxruntime" in onnxc("verify", model, *HOST, env=without, status=1).stderr
    folder_with_reference(tmp_path, adder(), [normal(3, 4), normal(3, 1)])
    onnxc("verify", model, tmp_path, *HOST, env=without)


def test_explain_starts_with_one_screen(tmp_path):
    layers = " ".join(f"[layer{i}] v{i + 1} = MatMul (v{i}, w)" for i in range(30))
    text = f"""g (double[n, 2048, 512] v0, int64[1] size) => (v30, y) {{
        {layers} [find] y = ConstantOfShape (size) }}"""
    onnx.save(parse(text, w=np.eye(512)), tmp_path / "m.onnx")
    explanation = onnxc("explain", tmp_path / "m.onnx", *HOST, "--disable", "all").stdout
    summary = explanation.split("\n\n")[0]
    assert len(summary.splitlines()) <= 24
    assert re.search(r"^ +30 contraction +32\.2 GFLOP", summary, re.M)
    assert 'waits for the GPU: at 1 place, first at "find"' in summary
    assert "scalar fallbacks: 30 calls\n  1.1 GFLOP in f64: call" in summary
    assert "largest buffers:\n  8.4 MB" in summary
    assert '"n" is usually 1' in summary


def test_a_long_compile_says_what_it_is_doing(model, tmp_path):
    slow = tmp_path / "slow"
    slow.write_text("#!/bin/sh\nsleep 6\nexit 1")
    slow.chmod(0o755)
    environment = os.environ | {"ONNXC_HOST_CXX": str(slow)}
    done = onnxc(model, "-o", tmp_path / "m.bin", *HOST, env=environment, status=1)
    assert re.search(r"\d+ s: compiling \d+ kernels for host", done.stderr)


def test_a_model_may_follow_a_list_of_nodes(tmp_path):
    write_example(tmp_path)
    flags = ["--target", "host", "--precision", "f16", "--keep-f32", "head"]
    onnxc("verify", *flags, tmp_path / "model.onnx", tmp_path)


def test_a_wrong_number_gets_a_short_message():
    error = onnxc("bench", "model.bin", "--seconds", "0", status=2).stderr
    assert '"0" is not a plain number above 0' in error
