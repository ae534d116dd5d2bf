"""The installed package, and the manual's examples for it."""

import ctypes
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import onnxc
import pytest
from support import ROOT, blocks, write_example

SCRIPT = Path(sysconfig.get_path("scripts"), "onnxc")


def test_the_command_finds_nvidia_s_wheels():
    versions = subprocess.run([SCRIPT, "--version"], check=True, capture_output=True, text=True)
    assert "NVRTC 13" in versions.stdout
    assert "cuDNN 9" in versions.stdout
    assert "cuBLASLt 13" in versions.stdout


def test_it_gives_help_with_the_system_s_c_plus_plus_library():
    assert "--precision" in subprocess.check_output([SCRIPT, "--help"], text=True)


def test_it_compiles_for_a_gpu(tmp_path):
    write_example(tmp_path)
    command = [SCRIPT, "model.onnx", "-o", "model.bin", "--target", "sm_90"]
    subprocess.run(command, check=True, cwd=tmp_path)
    assert (tmp_path / "model.bin").exists()


def run_the_readme_s_example(command, folder):
    write_example(folder)
    for line in re.findall(r"^\$ onnxc (.*)", blocks("../README.md", "console")[0], re.MULTILINE):
        environment = {"PATH": os.environ["PATH"]}
        subprocess.run([command, *line.split()], check=True, cwd=folder, env=environment)
    assert (folder / "results/output_0.npy").exists()


def test_it_runs_the_readme_s_example(tmp_path):
    run_the_readme_s_example(SCRIPT, tmp_path)


@pytest.mark.large
def test_pip_installs_the_last_commit_from_git(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    install = [tmp_path / "venv/bin/pip", "install", "--no-compile", f"git+{ROOT.as_uri()}"]
    subprocess.run(install, check=True, cwd=tmp_path)
    run_the_readme_s_example(tmp_path / "venv/bin/onnxc", tmp_path)


def test_no_other_protobuf_can_take_over_its_symbols():
    """conda's onnx loads one with RTLD_GLOBAL, which would then parse for ours, and crash."""
    shutdown = "_ZN6google8protobuf23ShutdownProtobufLibraryEv"
    with_its_libraries = ctypes.CDLL(onnxc._core.__file__)
    assert not hasattr(with_its_libraries, shutdown)
    assert hasattr(with_its_libraries, f"onnxc_{shutdown}")


def test_it_has_type_stubs():
    names = {path.name for path in Path(onnxc.__file__).parent.iterdir()}
    assert {"py.typed", "_core.pyi"} <= names


@pytest.mark.filterwarnings("error:onnxc leaves")
@pytest.mark.parametrize(
    "examples",
    [blocks("python.md", "python"), blocks("frameworks.md", "python")],
    ids=["python", "frameworks"],
)
def test_the_examples_run(examples, tmp_path, monkeypatch):
    write_example(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("".join(examples), {})
