"""A file of each released format version still opens. Never write those in released/ again."""

import json
from pathlib import Path

import pytest
from support import HOST, check_folder, onnxc

pytestmark = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "released").iterdir()), ids=lambda path: path.name
)


def test_a_model_bin_runs(folder, target):
    """Where sm_75.bin has no PTX for later GPUs, portable.bin does."""
    for_gpu = next(folder.glob("portable.bin"), folder / "sm_75.bin")
    onnxc("verify", folder / "host.bin" if target else for_gpu, folder)


def test_a_gpu_model_bin_is_read_whole(folder):
    summary = json.loads(onnxc("inspect", folder / "sm_75.bin", "--json").stdout)
    assert {call["kind"] for call in summary["calls"]} == {"cudnn.conv", "cublas.matmul", "kernel"}


@pytest.mark.parametrize(
    ("flag", "file"), [("--schedule", "schedule.txt"), ("--timing-cache", "timings.json")]
)
def test_a_choice_of_schedule_applies(folder, flag, file, tmp_path):
    flags = [*HOST, flag, folder / file]
    chosen = onnxc(folder / "model.onnx", "--emit", "schedule", *flags)
    assert "split i0 4 guard -> released_block released_thread" in chosen.stdout
    assert chosen.stderr == ""
    check_folder(folder, tmp_path, *flags)
