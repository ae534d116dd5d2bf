"""The manual says what the product does."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from standin import environment
from support import BUILD, HOST, ONNXC, PAGES, ROOT, blocks, normal, onnxc, parse, write_example


def run_lines(block, folder, *flags, env=None):
    for line in block.splitlines():
        command, arrow, file = line.removeprefix("onnxc").partition(">")
        command = f"{shlex.quote(ONNXC)}{command} {shlex.join(flags)} {arrow}{file}"
        subprocess.run(command, shell=True, check=True, cwd=folder, env=env)


def test_the_operator_list_is_current():
    assert (ROOT / "docs/operators.md").read_text() == onnxc("operators").stdout


def test_every_flag_is_in_the_manual():
    commands = ["compile", "run", "verify", "bench", "inspect", "diagnose", "quantize", "refit"]
    flags = set(re.findall(r"--[a-z-]+", "".join(onnxc(c, "--help").stdout for c in commands)))
    assert flags <= set(re.findall(r"--[a-z-]+", (ROOT / "docs/cli.md").read_text()))


def test_the_command_line_examples_run(tmp_path):
    write_example(tmp_path)
    run_lines(blocks("cli.md", "sh")[0], tmp_path)


def test_a_printed_schedule_compiles(tmp_path):
    write_example(tmp_path)
    run_lines(blocks("scheduling.md", "text")[0], tmp_path, *HOST)


def test_the_plugin_s_command_runs(tmp_path):
    model = parse("g (float[2, 8, 4] x, float[8] a) => (y) { y = com.example.Snake (x, a) }")
    model.opset_import.add(domain="com.example", version=1)
    onnx.save(model, tmp_path / "model.onnx")
    shutil.copytree(ROOT / "examples/plugin", tmp_path, dirs_exist_ok=True)
    run_lines(blocks("plugins.md", "text")[0], tmp_path, *HOST)


@pytest.mark.parametrize("is_stand_in", [True, pytest.param(False, marks=pytest.mark.gpu)])
def test_the_tuning_commands_run(is_stand_in, tmp_path):
    write_example(tmp_path)
    env = environment(sm=90, timers=True) if is_stand_in else None
    run_lines(blocks("tuning.md", "text")[0], tmp_path, env=env)
    assert json.loads((tmp_path / "model.timings.json").read_text())["entries"]


def test_the_benchmark_s_command_runs(target, tmp_path):
    """On the example model as a finished export, since the zoo's need torchvision and minutes."""
    write_example(tmp_path / "models/convnet")
    python, *arguments = shlex.split(blocks("performance.md", "sh")[0])
    arguments += ["convnet", "--out", tmp_path, "--onnxc", ONNXC, *target]
    assert python == "python"
    subprocess.run([sys.executable, *arguments], check=True, cwd=ROOT)
    assert "convnet" in (tmp_path / "results.md").read_text()


def test_the_commands_for_random_graphs_run():
    """`./dev` would build first, so its arguments go where it sends them, with fewer seeds."""
    test, campaign = (shlex.split(x, True) for x in blocks("accuracy.md", "sh")[0].splitlines())
    assert test[:2] == ["./dev", "test"] and campaign[:3] == ["./dev", "exec", "python"]
    listing = [sys.executable, "-m", "pytest", "--collect-only", "-q", *test[2:]]
    listed = subprocess.check_output([*listing, "test/e2e/test_random_graphs.py"], cwd=ROOT)
    assert listed.count(b"test_random_graph[host-") == 300
    arguments = [re.sub(r"^0:\d+$", "0:2", word) for word in campaign[3:]]
    printed = subprocess.check_output([sys.executable, *arguments, "-j1"], cwd=ROOT)
    assert b"2 passed" in printed


@pytest.mark.parametrize(
    ("node", "value", "message"),
    [
        ("[embed] y = Gather (table, at)", 99999, blocks("faults.md", "text")[0]),
        ("[top] y, z = TopK (table, at)", 9, blocks("faults.md", "text")[1]),
    ],
    ids=["index", "size"],
)
def test_the_fault_is_the_one_that_is_printed(node, value, message, tmp_path):
    model = parse(f"g (int64[1] at) => (y) {{ {node} }}", table=normal(4, 8))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "at.npy", [value])
    onnxc("model.onnx", "-o", "model.bin", *HOST, cwd=tmp_path)
    result = onnxc("run", "model.bin", "at.npy", "-o", ".", status=1, cwd=tmp_path)
    assert message in result.stderr


C_PROGRAM = """#include <onnxc/runtime.h>
#include <stdio.h>
int main(void) {{
  _Alignas(16) float x[] = {{-1, 2, 3, -4}}, y[4];
  int64_t sizes[] = {{2, 2}};
  onnxc_tensor inputs[] = {{{{x, {{kDLCPU, 0}}, 2, {{kDLFloat, 32, 1}}, sizes}}}};
  onnxc_tensor outputs[] = {{{{y, {{kDLCPU, 0}}, 2, {{kDLFloat, 32, 1}}, sizes}}}};
  size_t num_inputs = 1, num_outputs = 1;
  onnxc_stream stream = NULL;
  {}
  if (onnxc_model_load("bounded.bin", ONNXC_DEFAULT_DEVICE, &model) != ONNXC_OK ||
      onnxc_context_create(model, &context) != ONNXC_OK)
    return 1;
  {}
  printf("%g %g, %d x %d", y[0], y[1], (int)shape[0], (int)shape[1]);
}}"""


@pytest.mark.skipif("ONNXC_SANITIZED" in os.environ, reason="the program has no sanitizer")
def test_the_c_examples_run(tmp_path):
    graphs = {"model": "y = Relu (x)", "bounded": "at = NonZero (x)  y = Cast <to = 1> (at)"}
    for name, nodes in graphs.items():
        onnx.save(parse(f"g (float[2, 2] x) => (y) {{ {nodes} }}"), tmp_path / "model.onnx")
        onnxc("model.onnx", "-o", f"{name}.bin", *HOST, cwd=tmp_path)
    run, run_bounded = blocks("c-api.md", "c")
    (tmp_path / "main.c").write_text(C_PROGRAM.format(run, run_bounded))
    headers = ROOT / "runtime/include", f"{sys.prefix}/include"
    flags = [*(f"-I{folder}" for folder in headers), f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib"]
    subprocess.run(["clang", "main.c", *flags, "-lonnxc_runtime"], check=True, cwd=tmp_path)
    assert subprocess.check_output("./a.out", cwd=tmp_path) == b"0 2, 2 x 4"


def test_the_readme_shows_what_is_printed(tmp_path):
    write_example(tmp_path)
    for exchange in blocks("../README.md", "console")[0].split("$ onnxc ")[1:]:
        command, shown = exchange.split("\n", 1)
        result = onnxc(*shlex.split(command), cwd=tmp_path)
        pattern = ".*".join(re.escape(piece.strip()) for piece in shown.split("..."))
        assert re.search(pattern, result.stdout + result.stderr, re.DOTALL)


def test_the_python_examples_run(tmp_path, monkeypatch):
    write_example(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("python.md", "python")), {})
    assert (tmp_path / "model.bin").exists()


def test_the_tile_program_is_the_one_that_is_printed(tmp_path):
    onnx.save(parse(blocks("scheduling.md", "onnx")[1]), model := tmp_path / "m.onnx")
    printed = onnxc(model, "--emit", "schedule", "--target", "sm_90").stdout
    for line in blocks("scheduling.md", "mlir")[0].splitlines():
        assert f"#| {line}" in printed


LISTINGS = {
    "graph": blocks("walkthrough.md", "graph")[0],
    "kernels": blocks("walkthrough.md", "kernels")[0],
    "schedule": blocks("walkthrough.md", "schedule")[0],
    "cuda": blocks("walkthrough.md", "cuda")[0],
    "calls": blocks("walkthrough.md", "calls")[0],
}


@pytest.mark.parametrize("stage", LISTINGS)
def test_the_walkthrough_lists_what_is_printed(stage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "block.txt").write_text(blocks("walkthrough.md", "onnx")[0])
    exec(blocks("walkthrough.md", "python")[0], {})
    command = blocks("walkthrough.md", "text")[0].replace("STAGE", stage).split()[1:]
    rest = onnxc(*command, cwd=tmp_path).stdout
    for piece in re.split(r"\n|\.\.\.", LISTINGS[stage]):
        assert piece.strip() in rest
        rest = rest[rest.index(piece.strip()) + len(piece.strip()) :]


def test_the_walkthrough_s_operator_is_in_the_source():
    source = (ROOT / "compiler/onnx/ops/Activations.cpp").read_text()
    assert all(piece.strip() in source for piece in blocks("walkthrough.md", "cpp")[0].split("..."))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        other = page.parent / path if path else page
        assert other.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", other.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
    folders = "compiler|examples|ir|passes|runtime|schedules|test|tools"
    for path in re.findall(rf"`((?:{folders})/[\w./-]*)[` ]", text):
        assert (ROOT / path).exists(), path
