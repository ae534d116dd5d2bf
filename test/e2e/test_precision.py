"""Reduced precisions, and finding and mending what goes wrong in f16."""

import re
import shlex

import numpy as np
import onnxc as package
import pytest
from support import (
    F16,
    HOST,
    check_folder,
    compile_model,
    folder_with_reference,
    normal,
    onnxc,
    parse,
    reference,
)

LAYERS = """g (float[32, 64] x) => (y) {
  [first] a = MatMul (x, small) [relu] b = Relu (a)
  [huge] c = MatMul (b, large) [shrink] d = Div (c, e) [last] y = MatMul (d, small)
}"""


def layers(folder, scale):
    weights = {"small": normal(64, 64, scale=0.2), "large": normal(64, 64, seed=1, scale=scale)}
    model = parse(LAYERS, **weights, e=np.full((32, 1), scale, np.float32))
    folder_with_reference(folder, model, [normal(32, 64, scale=10 * scale)])
    return [folder / "model.onnx", folder / "test_data_set_0"]


def test_the_search_names_the_node_that_overflows_and_the_flag_that_mends_it(tmp_path):
    flags = [*HOST, "--prefer-libraries"]
    first, advice = onnxc("diagnose", *layers(tmp_path, 30), *flags, status=1).stdout.splitlines()
    assert first.startswith('node "huge" overflows')
    check_folder(tmp_path, tmp_path, *flags, *F16, *shlex.split(advice[advice.index("--keep") :]))


def test_a_sound_model_is_called_so(tmp_path):
    assert "f16 agrees" in onnxc("diagnose", *layers(tmp_path, 1), *HOST).stdout


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("[a] y = Conv <pads = [1, 1, 1, 1]> (x, w)", ["a"]),
        (
            """[a] k = Transpose <perm = [0, 1, 3, 2]> (x) [b] s = MatMul (x, k)
               [c] p = Softmax (s) [d] y = MatMul (p, x)""",
            ["a", "b", "c", "d"],
        ),
    ],
    ids=["convolution", "attention"],
)
def test_kept_nodes_are_as_exact_as_float32(text, nodes, tmp_path):
    model = parse(f"g (float[1, 8, 16, 64] x) => (y) {{ {text} }}", w=normal(8, 8, 3, 3))
    folder_with_reference(tmp_path, model, [normal(1, 8, 16, 64, scale=0.3)])
    check_folder(tmp_path, tmp_path, *HOST, *F16, "--keep-f32", *nodes, tolerance=1e-5)
    onnxc(
        tmp_path / "model.onnx", "--emit", "cuda", "--target", "sm_90", *F16, "--keep-f32", *nodes
    )


def test_an_unknown_node_is_refused(tmp_path):
    model, _ = layers(tmp_path, 1)
    assert (
        '"hugo"'
        in onnxc(model, "-o", tmp_path / "m.bin", *F16, "--keep-f32", "hugo", status=1).stderr
    )


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("g (float[64, 256] x) => (y) { y = MatMul (x, w) }", (256, 64)),
        ("g (float[1, 64, 256] x) => (y) { a = Conv (x, w) y = Conv (a, w) }", (64, 64, 3)),
    ],
    ids=["product", "convolutions"],
)
def test_tf32_rounds_its_factors_without_a_bias(text, weights, target, tmp_path):
    """With positive terms, cutting the factors off would give an error of 7e-4 a layer."""
    model = parse(text, w=np.abs(normal(*weights)))
    shape = [d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim]
    folder_with_reference(tmp_path, model, [np.abs(normal(*shape, seed=1))])
    flags = ["--precision", "tf32", "--disable", "all"]
    check_folder(tmp_path, tmp_path, *target, *flags, tolerance=1e-4)


def test_samples_mend_the_overflow_that_run_and_verify_point_to(target, tmp_path):
    model, data = layers(tmp_path, 30)
    flags = [*target, *F16, "--prefer-libraries"]
    binary = compile_model(model, tmp_path / "m.bin", *flags)
    assert "--samples" in onnxc("run", binary, data, "-o", tmp_path / "out").stderr
    assert "--samples" in onnxc("verify", binary, data, status=1).stderr
    done = onnxc(model, "-o", binary, *flags, "--samples", data)
    assert re.search(r'keeping . nodes in float32.*: "huge"', done.stderr)
    assert "--samples" not in onnxc("verify", binary, data).stderr


def test_samples_find_what_vanishes_and_the_product_that_reads_it(tmp_path):
    text = "g (float[32, 64] x) => (y) { a = MatMul (x, w) b = MatMul (a, w) y = Div (b, x) }"
    model, x = parse(text, w=np.abs(normal(64, 64, scale=0.02))), 1e-8 * np.exp(normal(32, 64))
    compiled = package.compile(model, target="host", precision="f16", samples=[x])
    np.testing.assert_allclose(compiled(x), reference(model, [x])[0], rtol=1e-2)


def test_samples_leave_masked_attention_in_f16(tmp_path):
    text = """g (float[1, 2, 16, 64] x, bool[1, 1, 1, 16] seen) => (y) {
        mask = Where (seen, zero, fill) k = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul (x, k)
        t = Add (s, mask) p = Softmax (t) y = MatMul (p, x) }"""
    model = parse(text, zero=np.float32(0), fill=np.float32(-1e9))
    folder_with_reference(tmp_path, model, [normal(1, 2, 16, 64), normal(1, 1, 1, 16) > 0])
    done = onnxc("explain", tmp_path / "model.onnx", *HOST, *F16, "--samples", tmp_path)
    assert "no node needs float32" in done.stderr


def test_keep_f32_takes_wildcards(tmp_path):
    model, _ = layers(tmp_path, 1)

    def kept(*nodes):
        return onnxc(model, "--emit", "graph", *HOST, *F16, "--keep-f32", *nodes).stdout

    assert kept("*st", "h?ge") == kept("first", "last", "huge") != kept("huge")
