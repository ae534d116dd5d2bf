"""What small calls do for the calls beside them: prefetches, carve-outs and spreading."""

import onnx
import pytest
from support import F16, calls, check_folder, folder_with_reference, normal, onnxc, parse

LAYERS = """g (float[24, 1024] x) => (y) {
  n = LayerNormalization (x, gain) [up] a = MatMul (n, up) r = Relu (a) [down] y = MatMul (r, down)
}"""


def layers(width):
    up, down = normal(1024, width, scale=0.03), normal(width, 1024, scale=0.02)
    return parse(LAYERS, gain=normal(1024), up=up, down=down)


def hints(model, folder):
    onnx.save(model, folder / "m.onnx")
    return calls(folder / "m.onnx", folder, "--target", "sm_90", *F16, "--io", "f16")


def test_a_product_after_a_norm_spreads_and_one_after_a_product_does_not(tmp_path):
    found = hints(layers(512), tmp_path)
    assert [call["spreads"] for call in found] == [False, True, False]
    assert all(call["keeps_shared"] for call in found)


@pytest.mark.parametrize(("width", "prefetching"), [(512, 0), (2560, 2)])
def test_only_weights_that_the_cache_loses_are_prefetched(width, prefetching, tmp_path):
    onnx.save(layers(width), tmp_path / "m.onnx")
    code = onnxc(tmp_path / "m.onnx", "--emit", "cuda", "--target", "sm_90", *F16).stdout
    assert code.count("prefetchShare(") == prefetching


def test_kernels_that_prefetch_are_right(target, tmp_path):
    folder_with_reference(tmp_path, layers(2560), [normal(24, 1024)])
    check_folder(tmp_path, tmp_path, *target, *F16)


def test_a_norm_lets_the_product_after_it_start_at_once(tmp_path):
    onnx.save(layers(512), tmp_path / "m.onnx")
    code = onnxc(tmp_path / "m.onnx", "--emit", "cuda", "--target", "sm_90", *F16).stdout
    assert code.count("letNextStart(") == 1


def test_what_attention_reads_from_waits_first(tmp_path):
    text = """g (float[1, 4, 256, 64] x) => (y) {
      n = LayerNormalization (x, gain) k = MatMul (n, w) y = Attention (n, k, k) }"""
    onnx.save(parse(text, opset=23, gain=normal(64), w=normal(64, 64)), tmp_path / "m.onnx")
    code = onnxc(tmp_path / "m.onnx", "--emit", "cuda", "--target", "sm_90", *F16).stdout
    assert "letNextStart(" not in code
