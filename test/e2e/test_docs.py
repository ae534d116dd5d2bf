"""The manual says what the product does."""

import re
import shlex
import subprocess

import onnx
import pytest
from support import ONNXC, ROOT, blocks, onnxc, parse, write_example

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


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
    onnx.save(parse(blocks("scheduling.md", "onnx")[-1]), model := tmp_path / "m.onnx")
    printed = onnxc(model, "--emit", "schedule", "--target", "sm_90").stdout
    for line in blocks("scheduling.md", "mlir")[0].splitlines():
        assert f"#| {line}" in printed


@pytest.mark.parametrize("stage", ["graph", "kernels", "schedule", "cuda", "calls"])
def test_the_walkthrough_lists_what_is_printed(stage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "block.txt").write_text(blocks("walkthrough.md", "onnx")[0])
    exec(blocks("walkthrough.md", "python")[0], {})
    command = blocks("walkthrough.md", "text")[0].replace("STAGE", stage).split()[1:]
    rest = onnxc(*command, cwd=tmp_path).stdout
    for piece in re.split(r"\n|\.\.\.", blocks("walkthrough.md", stage)[0]):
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
