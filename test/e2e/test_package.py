"""The archive, unpacked elsewhere, and the examples that are built against it."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import BUILD, HOST, ROOT, SANITIZED, blocks, normal, parse, reference, write_example

pytestmark = [
    pytest.mark.skipif(SANITIZED or not BUILD.exists(), reason="needs the ordinary build folder"),
    pytest.mark.xdist_group("package"),
]
BARE = {"PATH": os.defpath}


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    config = BUILD / "CPackConfig.cmake"
    run("cpack", "--config", config, "-B", folder, "-D", "CPACK_ARCHIVE_COMPRESSION_LEVEL=1")
    run("tar", "-xf", *folder.glob("*.tar.gz"), "-C", folder)
    return next(folder.glob("onnxc-*/")).rename(folder / "moved")


@pytest.fixture(scope="module")
def examples(prefix, tmp_path_factory):
    """Built as docs/embedding.md says."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "examples").symlink_to(ROOT / "examples")
    settings = {"PREFIX": str(prefix), "CC": "clang", "CXX": "clang++", "CMAKE_GENERATOR": "Ninja"}
    run("bash", "-ec", blocks("embedding.md", "sh")[0], cwd=folder, env=os.environ | settings)
    return folder


def test_the_readme_s_first_commands_run():
    demo, test = (shlex.split(line, True) for line in blocks("../README.md", "sh")[0].splitlines())
    result = run(*demo, cwd=ROOT)
    assert "1 of 1 output right" in result.stdout + result.stderr
    assert shlex.join(test) in (ROOT / ".ci/run").read_text().splitlines()


def test_the_archive_needs_nothing_from_where_it_was_built(prefix, tmp_path):
    for binary in [*prefix.glob("bin/*"), *prefix.glob("lib/*.so*")]:
        listing = run("ldd", binary, env=BARE).stdout
        assert os.environ["ONNXC_ENVIRONMENT"] not in listing
        assert str(ROOT) not in listing
        assert "not found" not in listing
    write_example(tmp_path)
    for target in ["sm_90", "host"]:
        command = [prefix / "bin/onnxc", "model.onnx", "-o", "model.bin", "--target", target]
        run(*command, cwd=tmp_path, env=BARE)
    run(prefix / "bin/onnxc", "verify", "model.bin", ".", cwd=tmp_path, env=BARE)


@pytest.mark.parametrize("by", ["cmake", "pkg-config"])
def test_a_c_program_links_the_runtime_alone(by, prefix, examples, tmp_path):
    write_example(tmp_path)
    run(prefix / "bin/onnxc", "model.onnx", "-o", "model.bin", *HOST, cwd=tmp_path)
    program = examples / "build-c/run_model"
    if by == "pkg-config":
        (tmp_path / "examples").symlink_to(ROOT / "examples")
        settings = BARE | {"PREFIX": str(prefix)}
        run("bash", "-ec", blocks("c-api.md", "sh")[0], cwd=tmp_path, env=settings)
        program = tmp_path / "run_model"
    assert "lib/onnxc" not in run("ldd", program).stdout
    scores = np.array(run(program, "model.bin", cwd=tmp_path).stdout.split(), float).reshape(-1, 10)
    ones = np.ones((len(scores), 3, 32, 32), np.float32)
    np.testing.assert_allclose(
        scores, *reference(onnx.load(tmp_path / "model.onnx"), [ones]), rtol=1e-4
    )


def test_a_foreign_pass_manager_folds_pads(examples):
    source = ROOT / "test/passes/graph/fold-pads.mlir"
    folded = run(examples / "build-embed/fold_pads", source).stdout
    run("FileCheck", source, input=folded)


def snake_model(attribute):
    model = parse(
        f"""g (float[1, 8, 16, 16] x) => (y) {{
          [plain] a = Conv <pads = [1, 1, 1, 1]> (x, w)
          [dilated] b = Conv <dilations = [2, 2], group = 2> (a, v)
          [snake] c = org.example.Snake <{attribute}> (b)
          [last] y = Conv (c, w)
        }}""",
        w=normal(8, 8, 3, 3, scale=0.1),
        v=normal(8, 4, 3, 3, scale=0.1),
    )
    model.opset_import.add(domain="org.example", version=1)
    return model


def test_a_tool_adds_an_operator_a_pass_a_guard_and_a_rule(prefix, examples, tmp_path):
    model = snake_model("alpha = 2.0")
    onnx.save(model, tmp_path / "m.onnx")
    result = run(
        examples / "build-embed/extended_compiler", "m.onnx", "m.bin", "host", cwd=tmp_path
    )
    assert 'node "dilated": this convolution is grouped' in result.stderr
    assert "we do not trust dilated convolutions" in result.stdout
    calls = json.loads(run(prefix / "bin/onnxc", "inspect", "m.bin", "--json", cwd=tmp_path).stdout)
    kinds = {node: call["kind"] for call in calls["calls"] for node in call["nodes"]}
    assert kinds["dilated"] == "kernel"
    assert "cudnn.conv" in kinds.values()
    assert "small-map" in [call.get("rule") for call in calls["calls"]]

    np.save(tmp_path / "x.npy", x := normal(1, 8, 16, 16))
    run(prefix / "bin/onnxc", "run", "m.bin", "x.npy", "-o", ".", cwd=tmp_path)
    snake = """<domain: "org.example", opset_import: ["" : 20]> Snake <alpha> (x) => (y) {
        a = Constant <value_float: float = @alpha> ()
        t = Mul (x, a)  s = Sin (t)  q = Mul (s, s)  d = Div (q, a)  y = Add (x, d) }"""
    model.functions.append(onnx.parser.parse_function(snake))
    np.testing.assert_allclose(
        np.load(tmp_path / "output_0.npy"), *reference(model, [x]), atol=1e-5
    )


@pytest.mark.parametrize(
    ("attribute", "cause"), [("alpha = 0.0", "must not be 0"), ("beta = 1.0", '"beta"')]
)
def test_an_added_operator_s_refusal_names_the_node(attribute, cause, examples, tmp_path):
    onnx.save(snake_model(attribute), tmp_path / "m.onnx")
    command = [examples / "build-embed/extended_compiler", "m.onnx", "m.bin", "host"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert 'node "snake"' in result.stderr
    assert cause in result.stderr
    assert not Path(tmp_path, "m.bin").exists()
