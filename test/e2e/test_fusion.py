"""What must end in one call, and still be right."""

import json

import numpy as np
import onnx
import pytest
from layers import decode_step, gated_unit, masked_attention
from support import F16, HOST, PATHS, calls, check_folder, folder_with_reference, normal, onnxc


def attention_inputs(heads, length, width):
    mask = np.zeros((2, length), np.int64)
    mask[0, : length * 2 // 3] = 1
    return [*(normal(2, heads, length, width, seed=seed) for seed in range(3)), mask]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "precision", [[], F16, ["--precision", "bf16"]], ids=["f32", "f16", "bf16"]
)
@pytest.mark.parametrize("sizes", [(3, 24, 16), (2, 200, 64)], ids=str)
def test_a_fully_masked_row_gives_zeros(sizes, precision, path, target, tmp_path):
    folder_with_reference(tmp_path, masked_attention(*sizes), attention_inputs(*sizes))
    assert "fallback runs" not in check_folder(tmp_path, tmp_path, *target, *precision, *path)
    onnxc("run", tmp_path / "model.bin", tmp_path / "test_data_set_0", "-o", tmp_path)
    assert not np.load(tmp_path / "output_0.npy")[1].any()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "flags",
    [["--target", "sm_80", "--ptx"], ["--target", "sm_75", "--ptx"]],
    ids=["sm_80", "sm_75"],
)
def test_older_targets_run_as_ptx(flags, tmp_path):
    folder_with_reference(tmp_path, masked_attention(2, 200, 64), attention_inputs(2, 200, 64))
    check_folder(tmp_path, tmp_path, *flags, *F16, "--disable", "all")
    folder_with_reference(tmp_path / "test_data_set_0", gated_unit(rows=70), [normal(70, 256)])
    check_folder(tmp_path / "test_data_set_0", tmp_path, *flags, *F16, "--disable", "all")


def test_mask_and_nan_guard_join_the_softmax(tmp_path):
    onnx.save(masked_attention(3, 24, 16), tmp_path / "m.onnx")
    (softmax,) = [c for c in calls(tmp_path / "m.onnx", tmp_path, *HOST) if "softmax" in c["nodes"]]
    assert {"bias", "masked", "isnan", "where"} <= set(softmax["nodes"])


@pytest.mark.parametrize("precision", [[], F16], ids=["f32", "f16"])
@pytest.mark.parametrize("rows", [1, 3])
def test_norm_two_gemvs_and_gate_are_one_kernel(rows, precision, target, tmp_path):
    folder_with_reference(tmp_path, gated_unit(rows), [normal(rows, 256)])
    check_folder(tmp_path, tmp_path, *target, *precision)
    (call,) = json.loads(onnxc("inspect", tmp_path / "model.bin", "--json").stdout)["calls"]
    assert {"square", "mean", "scale", "gate", "up", "product"} <= set(call["nodes"])


@pytest.mark.parametrize("precision", [[], [*F16, "--io", "f16"]], ids=["f32", "f16"])
@pytest.mark.parametrize("alias", [[], ["--alias", "present_*=past_*"]], ids=["copied", "shared"])
def test_decoding_at_any_length(alias, precision, target, tmp_path):
    inputs = [
        [normal(1, 256), normal(1, 2, n, 32), normal(1, 2, n, 32, seed=1)]
        for n in (0, 5, 256, 2500)
    ]
    folder_with_reference(tmp_path, decode_step(), *inputs)
    check_folder(tmp_path, tmp_path, *target, *precision, *alias)


def test_a_decode_step_copies_its_cache_while_it_attends(tmp_path):
    onnx.save(decode_step(), tmp_path / "m.onnx")
    assert len(calls(tmp_path / "m.onnx", tmp_path, *HOST, *F16, "--io", "f16")) == 2
