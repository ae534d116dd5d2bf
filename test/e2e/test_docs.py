"""The manual says what the product does."""

import re
import shlex
import subprocess

import onnx
from support import ONNXC, ROOT, blocks, onnxc, parse, write_example


def test_the_operator_list_is_current():
    assert (ROOT / "docs/operators.md").read_text() == onnxc("operators").stdout


def test_every_flag_is_in_the_manual():
    commands = ["compile", "run", "verify", "bench", "inspect", "diagnose", "quantize", "refit"]
    flags = set(re.findall(r"--[a-z-]+", "".join(onnxc(c, "--help").stdout for c in commands)))
    assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/cli.md").read_text()))


def test_the_command_line_examples_run(tmp_path):
    write_example(tmp_path)
    for line in "".join(blocks("cli.md", "sh")).splitlines():
        command = shlex.quote(ONNXC) + line.removeprefix("onnxc")
        subprocess.run(command, shell=True, check=True, cwd=tmp_path)


def test_the_python_examples_run(tmp_path, monkeypatch):
    write_example(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("python.md", "python")), {})
    assert (tmp_path / "model.bin").exists()


def test_the_tile_program_is_the_one_that_is_printed(tmp_path):
    onnx.save(parse(blocks("scheduling.md", "onnx")[-1]), model := tmp_path / "m.onnx")
    printed = onnxc(model, "--emit", "schedule", "--target", "sm_90").stdout
    for line in blocks("scheduling.md", "mlir")[0].splitlines():
        assert f"#| {line}" in printed
