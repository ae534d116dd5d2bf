"""Which code runs on which GPU. The driver is a stand-in."""

import json

import numpy as np
import onnx
import pytest
from standin import environment
from support import F16, compile_model, onnxc, parse

DECODING = parse(
    """g (float[1, 2, 1, 256] q, float[1, 2, 4096, 256] k, float[1, 2, 4096, 256] v) => (y) {
        y = Attention (q, k, v) }""",
    opset=23,
)
SMALL = parse("g (float[8] x) => (y) { y = Sin (x) }")


def build(model, folder, *flags):
    onnx.save(model, folder / "m.onnx")
    return compile_model(folder / "m.onnx", folder / "m.bin", *flags)


def programs(binary):
    return json.loads(onnxc("inspect", binary, "--json").stdout)["programs"]


def run(binary, status=0, **gpu):
    """With inputs of zeros. Gives the messages."""
    inputs = []
    for tensor in json.loads(onnxc("inspect", binary, "--json").stdout)["inputs"]:
        inputs.append(f"{tensor['name']}={binary.parent / tensor['name']}.npy")
        np.save(inputs[-1].partition("=")[2], np.zeros(tensor["shape"], tensor["type"]))
    arguments = "run", binary, *inputs, "-o", binary.parent / "results"
    return onnxc(*arguments, status=status, env=environment(**gpu)).stderr


@pytest.fixture(scope="module")
def default_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    onnx.save(DECODING, folder / "m.onnx")
    # A GPU that is no target gets the same build as no GPU does.
    onnxc(folder / "m.onnx", "-o", folder / "m.bin", *F16, env=environment(sm=130))
    return folder / "m.bin"


@pytest.mark.xdist_group("default_build")
@pytest.mark.parametrize("sm", [80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121, 130])
def test_the_default_build_runs_on_every_gpu_from_sm_80_on(default_build, sm):
    assert programs(default_build)[0]["needs"]["shared_bytes"] > 99 * 1024
    assert "warning" not in run(default_build, sm=sm)


@pytest.mark.xdist_group("default_build")
def test_only_ptx_needs_a_driver_as_new_as_nvrtc(default_build):
    machine_code, _, ptx, *_ = (p["needs"]["driver_version"] for p in programs(default_build))
    assert machine_code == 13000 <= ptx
    run(default_build, sm=89, driver=machine_code)
    refusal = run(default_build, status=1, sm=120, driver=ptx - 10)
    assert f"sm_90 (PTX) needs a driver for CUDA 13.{ptx % 1000 // 10}" in refusal
    assert "sm_90 needs a driver for CUDA 13.0, where it has one for 12.8" in run(
        default_build, status=1, sm=90, driver=12080
    )


def test_smaller_gpus_get_code_of_their_own_only_if_they_need_it(tmp_path):
    binary = build(SMALL, tmp_path, "--target", "sm_80,sm_90", "--ptx")
    assert [each["target"] for each in programs(binary)] == ["sm_80", "sm_90", "sm_90", "sm_80"]
    run(binary, sm=86)


def test_a_gpu_with_too_little_shared_memory_is_told_what_to_compile(tmp_path):
    binary = build(DECODING, tmp_path, "--target", "sm_80", *F16)
    wanted = programs(binary)[0]["needs"]["shared_bytes"]
    refusal = run(binary, status=1, sm=89)
    assert f"needs {wanted} bytes of shared memory, where it has 101376" in refusal
    assert "compile with --target sm_89" in refusal


def test_a_gpu_without_clusters_takes_older_code(tmp_path):
    binary = build(DECODING, tmp_path, "--target", "sm_90", *F16)
    blocks = programs(binary)[0]["needs"]["cluster_blocks"]
    assert f"needs clusters of {blocks} blocks" in run(binary, status=1, clusters=False)
    run(build(DECODING, tmp_path, "--target", "sm_80,sm_90", "--ptx", *F16), clusters=False)


@pytest.mark.parametrize(
    ("target", "own", "other", "cause"),
    [("sm_80", 86, 87, "does not run on a Tegra"), ("sm_87", 87, 89, "only on its own Tegra")],
)
def test_machine_code_does_not_cross_to_or_from_a_tegra(target, own, other, cause, tmp_path):
    binary = build(SMALL, tmp_path, "--target", target)
    run(binary, sm=own)
    assert cause in run(binary, status=1, sm=other)
