"""What onnxc writes replaces nothing that it reads, and an interrupt leaves nothing behind."""

import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import onnxc as api
import pytest
from support import HOST, ONNXC, SANITIZED, compile_model, normal, onnxc, parse

FLAGS = [*HOST, "--bind", "z=z.npy", "--schedule", "plan.txt", "--timing-cache", "times.json"]
READ = {
    "model.onnx": "the model",
    "weights": "external data",
    "z.npy": 'bound to the input "z"',
    "plan.txt": "the schedule",
    "times.json": "the timing cache",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[4, 8] x, float[4, 8] z) => (y) { s = Add (x, z) y = Mul (s, w) }"
    model = parse(text, w=normal(4, 8))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.save("z.npy", normal(4, 8))
    (tmp_path / "plan.txt").write_text("")
    (tmp_path / "times.json").write_text('{"version": 1, "entries": []}')
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def other_name(folder, name, how):
    if how == "symbolic link":
        (folder / "link").symlink_to(name)
    elif how == "hard link":
        (folder / "link").hardlink_to(name)
    elif how == "linked folder":
        (folder / "link").symlink_to(folder)
        return f"link/../{folder.name}/./{name}"
    return name if how == "itself" else "link"


@pytest.mark.parametrize("how", ["itself", "symbolic link", "hard link", "linked folder"])
@pytest.mark.parametrize("name", READ)
def test_a_compile_replaces_no_file_that_it_reads(name, how, folder):
    output = other_name(folder, name, how)
    before = contents(folder)
    error = onnxc("model.onnx", "-o", output, *FLAGS, status=1).stderr
    assert f"would replace {name}" in error
    assert READ[name] in error
    assert contents(folder) == before


def test_the_file_behind_linked_external_data_is_kept(folder):
    (folder / "weights").rename("blob")
    (folder / "weights").symlink_to("blob")
    assert "would replace" in onnxc("model.onnx", "-o", "blob", *HOST, status=1).stderr


@pytest.mark.parametrize(
    "flags",
    [
        ["-o", "new", "--timing-cache", "./new"],
        ["--emit", "calls", "--schedule", "plan.txt", "--timing-cache", "plan.txt"],
    ],
)
def test_a_timing_cache_is_no_other_file(flags, folder):
    assert "would replace" in onnxc("model.onnx", *HOST, "--tune", *flags, status=1).stderr


@pytest.mark.parametrize("name", ["model.onnx", "weights", "plan.txt"])
def test_python_has_the_same_guard(name, folder):
    before = contents(folder)
    with pytest.raises(api.Error, match=READ[name]):
        api.compile(folder / "model.onnx", name, target="host", schedule="plan.txt")
    assert contents(folder) == before


def test_a_run_replaces_neither_its_input_nor_its_model(folder):
    binary = compile_model("model.onnx", folder / "model.bin", *HOST)
    np.save("output_0.npy", normal(4, 8).astype(float))
    (folder / "output_0.pb").hardlink_to(binary)
    before = contents(folder)
    assert "an input" in onnxc("run", binary, "z.npy", "x=output_0.npy", "-o", ".", status=1).stderr
    run = ["run", "output_0.pb", "z.npy", "z.npy", "-o", folder, "--format", "pb"]
    assert "the model" in onnxc(*run, status=1).stderr
    assert contents(folder) == before


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o775])
def test_a_replaced_file_keeps_its_mode(mode, folder):
    outputs = [folder / "model.bin", folder / "output_0.npy"]
    for path in outputs:
        path.touch()
        path.chmod(mode)
    compile_model("model.onnx", "model.bin", *FLAGS)
    onnxc("run", "model.bin", "z.npy", "-o", ".")
    assert all(path.stat().st_size > 0 and path.stat().st_mode & 0o777 == mode for path in outputs)


def test_a_new_file_follows_the_umask(folder):
    onnxc("model.onnx", "-o", "model.bin", *HOST, umask=0o027)
    assert (folder / "model.bin").stat().st_mode & 0o777 == 0o640


COMMANDS = {
    "compile": [ONNXC, "model.onnx", "-o", "model.bin", *HOST],
    "diagnose": [ONNXC, "diagnose", "model.onnx", "z.npy", "z.npy", *HOST],
    "python": [sys.executable, "-c", "import onnxc; onnxc.compile('model.onnx', target='host')"],
}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("command", COMMANDS)
def test_an_interrupt_leaves_no_temporary_file(command, number, folder):
    if command == "python" and SANITIZED:
        pytest.skip("Python needs the sanitizer preloaded")
    # In place of the C++ compiler, so that the signal comes while the temporary files exist.
    compiler = folder / "interrupts"
    compiler.write_text(
        f'#!/bin/sh\n[ -n "$(ls -A "$TMPDIR")" ] && kill -{number.value} $PPID\nexit 1'
    )
    compiler.chmod(0o755)
    (folder / "scratch").mkdir()
    before = set(folder.rglob("*"))
    environment = os.environ | {
        "TMPDIR": str(folder / "scratch"),
        "ONNXC_HOST_CXX": str(compiler),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    done = subprocess.run(
        COMMANDS[command],
        env=environment,
        capture_output=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert done.returncode == -number
    assert set(folder.rglob("*")) == before
